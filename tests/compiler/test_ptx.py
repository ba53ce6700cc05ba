"""NVIDIA's assembler takes the PTX of every operation without complaint, and the PTX has the
instructions that make each architecture fast. cuda/interpreted.py checks what it computes."""

import re
import subprocess

import pytest

import ctilec
import every_operation
import harness
from ctilec import Status
from programs import compare
from programs.statements import generate

ARCHITECTURES = ("sm_75", "sm_80", "sm_89", "sm_90a")
FLOATS = ("f32", "f16", "bf16")

architectures = pytest.mark.parametrize("target", ARCHITECTURES)


def emit(what, target, **arguments):
    return harness.find_kernel(what).emit(target, ctilec.Arguments(**arguments))


@pytest.fixture
def assemble(tmp_path):
    """Gives the bytes spilled. ptxas reports a slowed wgmma only as information (C75xx)."""

    def run(code, target, *options):
        source = tmp_path / "kernel.ptx"
        source.write_text(code)
        words = [harness.tool("ptxas"), "-v", "-arch", target, *options, source]
        done = subprocess.run(words, capture_output=True, text=True, check=False, cwd=tmp_path)
        report = done.stdout + done.stderr
        assert done.returncode == 0, report
        assert not re.search(r"C75\d\d|warning", report), report
        return int(re.search(r"(\d+) bytes spill stores", report)[1])

    return run


@pytest.mark.parametrize("seed", range(harness.SEEDS // 8))
def test_random_programs_assemble(seed, tmp_path):
    """They may be as slow as they like."""
    target = ARCHITECTURES[-1 - seed % len(ARCHITECTURES)]
    (tmp_path / "random.ptx").write_bytes(compare.emit(target, str(generate(seed))))
    words = [harness.tool("ptxas"), "-O0", "-arch", target, "random.ptx"]
    subprocess.run(words, check=True, cwd=tmp_path)


# ---- The library and the manual's kernels ----

ROWS = (16384, 4096)
SQUARE = (4096, 4096)
HEADS = (4, 16, 4096, 128)

# A kernel, the shapes of its inputs, and its other arguments.
STREAMING = {
    "rms_norm": ("rms_norm", {"x": ROWS, "weight": ROWS[1:]}, {}),
    "softmax": ("softmax", {"x": ROWS}, {}),
    "swiglu": ("swiglu", {"gate": ROWS, "up": ROWS}, {}),
    "l2_normalize": ("l2_normalize", {"x": ROWS}, {}),
    "argmax": ("argmax", {"x": ROWS}, {}),
    "rms": (harness.KERNELS / "rms.tile", {"x": ROWS, "weight": ROWS[1:]}, {}),
}
PRODUCTS = {
    "matmul": ("matmul", dict.fromkeys("ab", SQUARE), {}),
    "linear": (harness.KERNELS / "linear.tile", dict.fromkeys("ab", SQUARE), {}),
    "attention": ("attention", dict.fromkeys("qkv", HEADS), {"causal": True}),
    "attend": (harness.KERNELS / "attend.tile", dict.fromkeys("qkv", HEADS), {"scale": 0.1}),
}


def emit_case(case, target, dtype):
    what, shapes, others = case
    tensors = {name: ctilec.Tensor.dense(None, shape, dtype) for name, shape in shapes.items()}
    return emit(what, target, **tensors, **others)


def product_instructions(target, dtype):
    if dtype == "f32" or (target, dtype) == ("sm_75", "bf16"):
        return ["fma.rn.f32"]
    if target == "sm_75":
        return ["mma.sync.aligned.m16n8k8", "ldmatrix"]
    if target == "sm_90a":
        return ["wgmma.mma_async", ".shared::cluster.global.mbarrier", ".global.shared::cta.bulk"]
    return ["mma.sync.aligned.m16n8k16", "ldmatrix", "cp.async.cg"]


@architectures
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", STREAMING)
def test_streaming_kernels_move_16_bytes_at_a_time(assemble, name, dtype, target):
    code = emit_case(STREAMING[name], target, dtype)
    assert assemble(code, target) == 0
    assert re.search(r"ld\.global(\.nc)?\.v4\.b32", code)
    assert "st.global.v4.b32" in code or name == "argmax"


@architectures
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", PRODUCTS)
def test_products_use_the_architecture(assemble, name, dtype, target):
    code = emit_case(PRODUCTS[name], target, dtype)
    # sm_75 also carries each operand through registers on its way to shared memory.
    assert assemble(code, target) <= (64 if target == "sm_75" else 0)
    for instruction in product_instructions(target, dtype):
        assert instruction in code
    assert "mma" not in code or dtype != "f32"


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize(
    ("a", "b"),
    [((512, 1), (1, 512)), ((1, 512), (512, 1)), ((513, 1), (1, 513))],
    ids=["b transposed", "a transposed", "misaligned"],
)
def test_other_layouts_assemble(assemble, a, b, target):
    a, b = (ctilec.Tensor(None, ctilec.to_dtype("f16"), (512, 512), strides) for strides in (a, b))
    code = emit("matmul", target, a=a, b=b)
    assert "mma" in code
    assemble(code, target)


@pytest.mark.parametrize(
    ("heads", "length", "more", "threads"),
    [
        (128, 4096, {}, 640),
        (128, 4096, {"causal": True}, 640),
        (128, 1024, {"causal": True}, 384),
        (128, 4096, {"window": 512}, 384),
        (8, 2048, {}, 384),
    ],
)
def test_small_heads_get_four_warpgroups_where_that_pays(assemble, heads, length, more, threads):
    case = "attention", dict.fromkeys("qkv", (1, heads, length, 64)), more
    code = emit_case(case, "sm_90a", "bf16")
    assert f".maxntid {threads}," in code
    assert assemble(code, "sm_90a") == 0


def test_the_code_is_the_same_each_time():
    first, second = (emit_case(PRODUCTS["attention"], "sm_90a", "bf16") for _ in range(2))
    assert first == second


# ---- Every operation on every type ----

EVERYTHING = every_operation.kernels()


@architectures
@pytest.mark.parametrize("name", EVERYTHING)
def test_every_operation_assembles(assemble, name, target):
    assemble(emit(EVERYTHING[name], target), target, "-O0")


# ---- Choices that ptxas would accept either way ----


def emit_statements(statements, target="sm_80", to="f32"):
    head = f"kernel k(x: in f32[N], y: out {to}[2, N]) {{ grid i in 0..N by 1024;"
    return emit(f"{head} let a = x[i +: 1024]; {statements} }}", target)


def test_only_a_product_with_one_use_may_be_fused():
    once = emit_statements("y[0, i +: 1024] = a * a + 1.0;")
    twice = emit_statements("let p = a * a; y[0, i +: 1024] = p + 1.0; y[1, i +: 1024] = p;")
    assert "mul.rn.f32" not in once
    assert "mul.rn.f32" in twice
    assert "mul.f32" not in twice


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_narrow_floats_are_converted_in_pairs(dtype):
    code = emit_statements(f"y[0, i +: 1024] = {dtype}(a);", to=dtype)
    assert f"cvt.rn.{dtype}x2.f32" in code
    assert f"cvt.rn.{dtype}.f32" not in code


@pytest.mark.parametrize("dtype", ["i32", "i64"])
def test_integer_abs_is_not_left_to_ptxas(dtype):
    """It folds `abs(x) >= 0` to true, which is wrong for the minimum."""
    assert "abs." not in emit_statements(f"y[0, i +: 1024] = abs({dtype}(a));", to=dtype)


def test_division_by_a_power_of_two_is_a_shift():
    code = emit_statements("y[0, i +: 1024] = i32(a) / 8 + i32(a) % 16;", to="i32")
    assert not re.search(r"\b(div|rem)\.", code)


def test_a_tensor_that_may_change_is_not_read_through_the_constant_cache():
    source = "kernel k(x: inout f32[N]) { grid i in 0..N by 128; x[i +: 128] = -x[i +: 128]; }"
    code = emit(source, "sm_80")
    assert "ld.global" in code
    assert ".nc" not in code


def test_a_loop_keeps_the_bound_that_it_started_with():
    """The bound has no register of its own here, and the variable may not take that one."""
    source = """kernel k(x: in f32[1], y: out f32[1]) {
        var v = x[0] + 1.0;
        for n in 0..bitcast(i32, v) { v = v * 3.0; }
        y[0] = v;
    }"""
    loop = re.search(r"\$loop\d+:(.*)setp.lt.s32 [^;]*, (%r\d+);", emit(source, "sm_80"), re.DOTALL)
    assert loop[2] not in re.findall(r"^\s*\S+ (%r\d+),", loop[1], re.MULTILINE)


OPERAND_IN_REGISTERS = """
kernel k(q: in f16[64, 64], v: in f16[N, 64], s: in f32[N], y: out f32[64, 64]) {
    let weights = dot(q[0 +: 64, 0 +: 64], q[0 +: 64, 0 +: 64]);
    var sums = zeros(f32, 64, 64);
    for j in 0..N by 64 { sums += dot(f16(weights * s[j]), v[j +: 64, 0 +: 64]); }
    y[0 +: 64, 0 +: 64] = sums;
}"""


def test_a_product_is_waited_for_before_its_operands_registers_are_written_again():
    code = emit(OPERAND_IN_REGISTERS, "sm_90a")
    assert re.search(r"wgmma.mma_async\S* {[^}]*}, {", code)
    assert set(re.findall(r"wgmma.wait_group\S* (\d)", code)) == {"0"}


def test_too_many_arguments_are_refused():
    shape = ", ".join(["N + 1"] * 6)
    tensors = ", ".join(f"x{n}: in f32[{shape}]" for n in range(62))
    total = " + ".join(f"x{n}[1, 1, 1, 1, 1, 1]" for n in range(62))
    with harness.raises(Status.TOO_LARGE, "arguments", "4096"):
        emit(f"kernel k(y: inout f32[N], {tensors}) {{ y[0] = {total}; }}", "sm_80", N=1)
