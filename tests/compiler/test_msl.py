"""The MSL emitter, and the choice of variants for Apple's GPUs. The conformance suite has the
values of every operation; these tests are about the text, and run it where that is the point."""

import re

import numpy as np
import pytest

import ctilec
import harness
from ctilec import Arguments, Options, Status
from doubles.metal.shaders import Library, ShaderError
from harness import assert_close, assert_same, bits, integers, normal, raises, run

FAST_MATH, TRUNCATE_BF16 = 2, 4


def emit(what, target="apple8", options=None, **arguments):
    kernel = harness.find_kernel(what)
    return kernel.emit(target, Arguments(**arguments), Options(**(options or {})))


def run_on(target, what, **arguments):
    if not harness.is_stood_in("metal"):
        pytest.skip("it needs the Metal stand-in")
    harness.tool("clang")
    return run(harness.open_device(f"metal:0:{target}"), what, **arguments)


# ---- Targets and limits ----


@pytest.mark.parametrize("target", ["apple9+tensor_ops", "apple10+tensor", "apple7+", "apple6"])
def test_unknown_targets_and_features(target):
    with raises(Status.INVALID_ARGUMENT, "the choices are"):
        emit("softmax", target)


def sum_of_tensors(count):
    inputs = [f"x{i}" for i in range(count - 1)]
    parameters = "".join(f"{name}: in i32[N], " for name in inputs)
    terms = " + ".join(f"{name}[0 +: 8]" for name in inputs)
    source = f"kernel many({parameters}y: out i32[N]) {{ y[0 +: 8] = {terms}; }}"
    return source, {name: integers((5,), seed=i) for i, name in enumerate(inputs)}


def test_the_limit_on_buffer_slots():
    source, inputs = sum_of_tensors(30)
    assert_same(run_on("apple8", source, **inputs)["y"], sum(inputs.values()))
    with raises(Status.UNSUPPORTED, "needs 32 buffer slots", "is 31"):
        emit(sum_of_tensors(31)[0])


def test_the_limit_on_threadgroup_memory():
    source = """kernel last(y: out i32[1], const COUNT: i32) threads(32) {
        shared cells: i32[COUNT];
        cells[COUNT - 1 - thread_id()] = thread_id();
        barrier();
        y[thread_id()] = cells[COUNT - 8];
    }"""
    assert run_on("apple8", source, COUNT=8192)["y"] == [7]
    with raises(Status.TOO_LARGE, "the limit is 32768"):
        emit(source, COUNT=8193)


# ---- The text ----


def test_names_and_comments_cannot_disturb_the_code():
    source = """kernel main(device_: in f32[N], half: in f32[N], messages: out f32[N], float: f32,
                args: i32, half_extent0: bool) {
        let t = device_[0 +: 8] * float; // é */ ??/
        assert(args == 3, "wrong"); // \\
        messages[0 +: 8] = half_extent0 ? t + half[0 +: 8] : t;
    }"""
    text = emit(source)
    assert text.isascii()
    assert "device const float *t_half [[buffer(1)]]" in text
    assert "// 3: let t = device_[0 +: 8] * float;" in text
    x = integers((7,), "f32")
    scalars = {"float": 2.0, "args": 3, "half_extent0": True}
    assert_same(run_on("apple8", source, device_=x, half=x, **scalars)["messages"], 3 * x)


def test_scalars_of_every_size_reach_the_kernel():
    types = ["bool", "i64", "u8", "f16", "i8", "f32", "bf16", "u64", "i16"]
    parameters = "".join(f", s{i}: {name}" for i, name in enumerate(types))
    stores = "".join(f"y[{i}] = f32(y[9] == 0.0 ? s{i} : {t}(s0));" for i, t in enumerate(types))
    values = [True, -(2**40), 200, 1.5, -7, 0.25, -96.0, 2**62, -300]
    scalars = {f"s{i}": value for i, value in enumerate(values)}
    source = f"kernel scalars(y: inout f32[10]{parameters}) {{ {stores} }}"
    y = run_on("apple8", source, y=np.zeros(10, "f4"), **scalars)["y"]
    assert_same(y[:9], np.array(values, "f4"))


def test_a_value_is_read_before_its_variable_changes():
    source = """kernel turn(y: out i32[3], turns: i32) {
        var a = 1;
        var b = 2;
        var c = 3;
        for i in 0..turns {
            let first = a;
            a = b;
            b = c + first;
            c = first * 2 + i;
        }
        y[0] = a;
        y[1] = b;
        y[2] = c;
    }"""
    a, b, c = 1, 2, 3
    for i in range(9):
        a, b, c = b, c + a, a * 2 + i
    assert_same(run_on("apple8", source, turns=9)["y"], np.array([a, b, c], "i4"))


@harness.needs_standin
def test_tensors_in_one_place_share_one_pointer():
    """Metal's compiler takes two slots never to overlap."""
    source = """kernel trade(a: in i32[8], b: in i32[8], x: out i32[8] may_alias(a, b),
                             y: out i32[8] may_alias(a, b)) {
        let difference = a[0 +: 8] - b[0 +: 8];
        x[0 +: 8] = difference;
        y[0 +: 8] = 2 * difference;
    }"""
    harness.tool("clang")
    device, kernel = harness.open_device("metal:0:apple8"), harness.find_kernel(source)
    first, second = integers((8,)), integers((8,), seed=1)
    for crossed in (False, True):
        a, b = device.tensor(first), device.tensor(second)
        x, y = (b, a) if crossed else (a, b)
        pointers = re.findall(r"(.*) \[\[buffer", emit(source, a=a, b=b, x=x, y=y))
        assert pointers == ["    device int *t_a", "    device int *t_b"]
        device.stream.launch(kernel, Arguments(a, b, x, y))
        assert_same(x.numpy(), first - second)
        assert_same(y.numpy(), 2 * (first - second))


def test_a_thread_may_read_as_one_type_what_it_wrote_as_another():
    source = """kernel pun(x: inout f32[N], y: out i32[N]) threads(32) {
        let t = thread_id();
        x[t] = f32(t);
        y[t] = view(x, i32, N)[t];
    }"""
    assert re.findall(r"at<(.*)>\(t_x", emit(source, N=32)) == ["punned<float>", "punned<int>"]
    y = run_on("apple8", source, x=np.zeros(32, "f4"))["y"]
    assert_same(y, np.arange(32, dtype="f4").view("i4"))


def test_only_a_product_with_one_use_may_be_fused():
    source = """kernel k(x: in f32[3], y: out f32[1]) {
        let shared = x[0] * x[1];
        y[0] = (shared + x[2]) / (shared - x[2]);
    }"""
    text = emit(source)
    assert "#pragma clang fp contract(on)" in text
    assert re.search(r"float \w+ = \w+ \* \w+;", text)
    assert "#pragma" not in emit(source, options={"flags": FAST_MATH})


ROW_SUM = "kernel total(x: in f32[256], y: out f32[1]) { y[0] = sum(x[0 +: 256], 0); }"
REVERSE = "kernel reverse(x: inout f32[256]) { x[255 - iota(256)] = x[0 +: 256]; }"
CENTRE = REVERSE.replace(";", " - sum(x[0 +: 256], 0);")


@pytest.mark.parametrize(
    ("source", "threads", "wanted"),
    [
        (ROW_SUM, 32, set()),
        (ROW_SUM, 64, {"threadgroup_barrier(mem_flags::mem_threadgroup)"}),
        (REVERSE, 32, {"simdgroup_barrier(mem_flags::mem_device)"}),
        (REVERSE, 64, {"threadgroup_barrier(mem_flags::mem_device)"}),
        (CENTRE, 64, {"threadgroup_barrier(mem_flags::mem_device | mem_flags::mem_threadgroup)"}),
    ],
    ids=lambda value: value.split("(")[0] if isinstance(value, str) else None,
)
def test_barriers_have_the_narrowest_scope(source, threads, wanted):
    options = {"threads": threads}
    assert set(re.findall(r"\w+_barrier\(.*\)", emit(source, options=options))) == wanted
    x = integers((256,), "f32")
    expected = {ROW_SUM: x.sum(keepdims=True), REVERSE: x[::-1], CENTRE: x[::-1] - x.sum()}[source]
    (result,) = run_on("apple8", source, x=x, options=options).values()
    assert_same(result, expected)


@harness.needs_standin
def test_each_barrier_is_missed_when_it_is_taken_out():
    source = """kernel cube(x: inout f32[32, 32]) {
        let t = x[0 +: 32, 0 +: 32];
        x[0 +: 32, 0 +: 32] = dot(t, transpose(dot(t, t)));
    }"""
    text = emit(source, options={"threads": 128})
    assert re.findall(r"    (\w+) (\w+);\n};", text) == [("long", "t_x_stride0")]
    x, stride = integers((32, 32), "f32"), np.array([32], "i8")
    expected = x @ (x @ x).T
    Library(text).run("tilec_cube", x, stride, threads=128)
    assert_same(x, expected)
    barriers = list(re.finditer(r"threadgroup_barrier.*", text))
    assert len(barriers) >= 2
    for barrier in barriers:
        library = Library(text[: barrier.start()] + text[barrier.end() :])
        with pytest.raises(ShaderError, match="a race in"):
            library.run("tilec_cube", x, stride, threads=128)


def test_only_a_whole_butterfly_of_sums_becomes_one_call():
    source = "kernel rows(x: in f32[M, N], y: out f32[M, 1], const W: i32) {"
    source += "y[0 +: 1, 0 +: 1] = %s(x[0 +: 1, 0 +: W], 1); }"
    for reduction, width, whole in [("sum", 128, True), ("sum", 16, False), ("amax", 128, False)]:
        text = emit(source % reduction, options={"threads": 32}, W=width)
        assert ("simd_sum(" in text, "simd_shuffle_xor(" in text) == (whole, not whole)


# ---- Products ----


@pytest.mark.parametrize(
    ("target", "dtype", "tensors"),
    [
        ("apple10", "f16", False),
        ("apple10+tensor_ops", "f16", True),
        ("apple10+tensor_ops", "bf16", True),
        ("apple10+tensor_ops", "f32", False),
    ],
)
def test_tensor_operations_are_opt_in(target, dtype, tensors):
    a, b = integers((40, 50), dtype, low=-2, high=3), integers((50, 60), dtype, 1, low=-2, high=3)
    text = emit("matmul", target, T=ctilec.to_dtype(dtype), M=40, K=50, N=60)
    assert ("matmul2d" in text, "simdgroup_multiply_accumulate" in text) == (tensors, not tensors)
    assert_same(run_on(target, "matmul", a=a, b=b)["c"], (a.astype("f8") @ b).astype(a.dtype))


def test_a_matrix_is_never_filled_with_one_lanes_value():
    """Here each lane's two sums start as one value of its own."""
    source = """kernel shifted(a: in f16[16, 16], y: out f32[16, 16]) {
        let tile = a[0 +: 16, 0 +: 16];
        y[0 +: 16, 0 +: 16] = broadcast(f32(reshape(iota(16), 16, 1)), 16, 16) + dot(tile, tile);
    }"""
    assert "make_filled" not in emit(source)
    a = integers((16, 16), "f16")
    assert_same(run_on("apple8", source, a=a)["y"], a.astype("f8") @ a + np.arange(16)[:, None])


def test_opaque_code_never_looks_inside_a_matrix():
    assert "thread_elements" in emit("attention", "apple8")
    text = emit("attention", "apple8+opaque")
    assert "simdgroup_multiply_accumulate" in text
    assert "thread_elements" not in text


# ---- The shipped table ----


def attention_variant(text):
    """The pitches of the tiles in threadgroup memory, and how many tiles the loop reads."""
    loop = text[text.index("for (") :]
    read = set(re.findall(r"simdgroup_load\(\w+, at<\w+>\((shared\d+)", loop))
    return set(map(int, re.findall(r", pitch (\d+)", text))), len(read)


HELD, RELOADED = ({136}, 2), ({132}, 3)


@pytest.mark.parametrize("dtype", ["bf16", "f16", "f32"])
@pytest.mark.parametrize("family", [7, 8, 9, 10])
def test_attention_is_chosen_by_family_and_type(family, dtype):
    text = emit("attention", f"apple{family}", T=ctilec.to_dtype(dtype), D=128, L=512)
    assert attention_variant(text) == (RELOADED if dtype == "bf16" and family <= 8 else HELD)


def test_the_table_is_not_applied_to_a_users_kernel_of_the_same_name():
    source = harness.ROOT / "kernels" / "attention.tile"
    kernel = harness.find_kernel(source, "attention")
    text = kernel.emit(
        "apple8",
        Arguments(
            **dict.fromkeys("TXYU", ctilec.to_dtype("bf16")), D=128, KC=128, V=128, VC=128, L=512
        ),
    )
    assert attention_variant(text)[0] == {136}


@pytest.mark.parametrize("target", ["apple8", "apple9"])
def test_both_variants_of_attention_are_right(target):
    q, k, v = (normal((1, 1, 70, 128), "bf16", seed) for seed in range(3))
    o = run_on(target, "attention", q=q, k=k, v=v, scale=0.1)["o"]
    weights = np.exp(0.1 * q[0, 0].astype("f8") @ k[0, 0].astype("f8").T)
    assert_close(o[0, 0], weights / weights.sum(1, keepdims=True) @ v[0, 0].astype("f8"), 2**-6)


# ---- Truncating stores ----


@pytest.mark.devices("cpu", "sim:sm_80", "metal*")
def test_only_a_cast_that_is_just_stored_may_truncate(device):
    source = """kernel narrow(x: in f32[64], stored: out bf16[64], reused: out f32[64]) {
        stored[0 +: 64] = bf16(x[0 +: 64]);
        reused[0 +: 64] = f32(bf16(-x[0 +: 64]));
    }"""
    x = normal((64,))
    rounded = x.astype(ctilec.to_dtype("bf16"))
    truncated = (bits(x) >> 16).astype("u2")
    assert (bits(rounded) != truncated).any()
    for flags, wanted in [(0, bits(rounded)), (TRUNCATE_BF16, truncated)]:
        results = run(device, source, x=x, options={"flags": flags})
        assert_same(bits(results["stored"]), wanted)
        assert_same(results["reused"], -rounded.astype("f4"))
