"""What each feature of the kernel language means, against NumPy or plain Python.

The front end is the same for every device, so most cases run on `ref` and on one other in turn.
"""

import locale
import re
import subprocess

import numpy as np
import pytest

import ctilec
import harness
from ctilec import Status
from harness import assert_same, integers, run

from .language import array, evaluate, spread, tile_ir, wide, write_files

# ---- Literals and operators ----


@pytest.mark.parametrize(
    ("dtype", "expression", "expected"),
    [
        ("i32", "1 + 2 * 3 - 8 / 2 % 3", 6),
        ("i32", "1 << 2 + 1", 8),
        ("i32", "6 & 3 | 8 ^ 1", 11),
        ("i32", "10 - 3 - 2", 5),
        ("i32", "- -3 + +4 + ~0", 6),
        ("i32", "false ? 1 : true ? 2 : 3", 2),
        ("bool", "1 < 2 == 3 >= 3 && !(2 <= 1) || false", True),
        ("bool", "true || false && false", True),
        ("bool", "nan == nan || !isnan(nan)", False),
        ("i32", "-2147483648", -(2**31)),
        ("i32", "2147483647 + 1", -(2**31)),
        ("i64", "2147483647 + 1", 2**31),
        ("i32", "1 << 33", 2),
        ("i64", "1 << 33", 2**33),
        ("u32", "~0x0F", 2**32 - 16),
        ("u64", "0xffffffffffffffff / 3", (2**64 - 1) // 3),
        ("i64", "-9223372036854775808", -(2**63)),
        ("i8", "-128", -128),
        ("u8", "u8(300)", 44),
        ("u32", "u32(-1)", 2**32 - 1),
        ("i32", "i32(0xffffffff)", -1),
        ("i32", "i32(-2.9)", -2),
        ("i32", "i32(1e300)", 2**31 - 1),
        ("i32", "i32(true) + i32(bool(0.5))", 2),
        ("f32", "7 / 2", 3.0),
        ("f32", "7 / 2.0", 3.5),
        ("f32", "1 << 40", 2.0**40),
        ("f32", ".5e1 + 25E-1", 7.5),
        ("f32", "16777216.0 + 1.0 - 16777216.0", 0.0),
        ("f64", "16777216.0 + 1.0 - 16777216.0", 1.0),
        ("f64", "0.1", 0.1),
        ("f64", "sqrt(2)", 2**0.5),
        ("f64", "4.9406564584124654e-324", 5e-324),
        # Just above a tie of f32, which f64 would round onto the tie.
        ("f32", "1.000000059604644775390625000000000001", 1 + 2**-23),
        ("f32", "0." + "0" * 400 + "1e401", 1.0),
        ("f32", "1e-99999999999999999999", 0.0),
        ("f16", "-inf", -np.inf),
        ("f16", "65519", 65504.0),
        ("f16", "f16(1e6)", np.inf),
        ("f8e4m3", "f8e4m3(1000)", 448.0),
        ("f32", "bitcast(f32, 0xff800000)", -np.inf),
        ("u32", "bitcast(u32, 1.0)", 0x3F800000),
        ("u32", "min(cdiv(10, 4), pow2(5)) + clamp(9, 0, 4)", 7),
    ],
)
def test_literals(ref, dtype, expression, expected):
    assert evaluate(ref, dtype, expression) == expected


def test_a_const_literal_stays_untyped_and_a_let_does_not(ref):
    assert evaluate(ref, "f64", "a", "const a = 0.1;") == 0.1
    assert evaluate(ref, "f64", "a", "let a = 0.1;") == float(np.float32(0.1))


@pytest.mark.parametrize(
    ("a", "operator", "b", "result"),
    [
        ("u8", "+", "u8", "i32"),
        ("i8", "*", "u16", "i32"),
        ("u8", "-", "u32", "u32"),
        ("i32", "+", "u32", "i64"),
        ("u32", "+", "u64", "u64"),
        ("u32", "<<", "i64", "u32"),
        ("u8", ">>", "u64", "i32"),
        ("f16", "+", "f16", "f16"),
        ("f16", "+", "bf16", "f32"),
        ("f8e4m3", "*", "f8e5m2", "f16"),
        ("f8e5m2", "*", "bf16", "bf16"),
        ("f32", "/", "f64", "f64"),
        ("bool", "^", "bool", "bool"),
        ("f16", "<", "f32", "bool"),
    ],
)
def test_result_types(a, operator, b, result):
    source = f"kernel k(a: {a}, b: {b}) {{ let x = zeros(a {operator} b); }}"
    with harness.raises(Status.COMPILE_ERROR, f"must be a type, but is {result}\n"):
        tile_ir(source)


@wide
def test_signed_and_unsigned_compare_by_value(device):
    source = "kernel k(a: i32, b: u32, y: out bool[]) { y[] = a < b; }"
    assert run(device, source, a=-1, b=1)["y"]


@spread
def test_narrow_floats_round_after_each_operation(device):
    source = "kernel k(x: in f16[4], y: out f32[4]) { let v = x[0 +: 4]; y[0 +: 4] = v + 1 - v; }"
    x = array([1, 2048, 4096, 0.1], "f16")
    assert_same(run(device, source, x=x)["y"], x + np.float16(1) - x)


@spread
def test_updates(device):
    source = """kernel k(x: in i32[8], y: inout i32[8]) {
        var v = x[0 +: 8];
        v += 90; v -= 2; v *= 3; v /= 2; v %= 100; v <<= 3; v >>= 1; v &= 0xfd; v |= 2; v ^= 9;
        y[0 +: 8] *= v;
    }"""
    x, y = integers((8,)), integers((8,), seed=1)
    v = ((((x + 88) * 3 // 2 % 100) << 3 >> 1) & 0xFD | 2) ^ 9
    assert_same(run(device, source, x=x, y=y)["y"], y * v)


@spread
def test_cdiv_and_pow2_at_their_edges(device):
    source = """kernel k(a: in i32[N], b: in i32[N], q: out i32[N], p: out i32[N]) {
        q[0 +: 16] = cdiv(a[0 +: 16], b[0 +: 16]);
        p[0 +: 16] = pow2(a[0 +: 16]);
    }"""
    top = 2**31 - 1
    a = [top, top, 7, -7, 7, -7, 0, 8, 5, 1, 2**29 + 1, -top - 1]
    b = [2, top, 2, 2, -2, -2, 3, 4, 0, 1, 2**20, 3]
    got = run(device, source, a=array(a, "i32"), b=array(b, "i32"))
    assert_same(got["q"], [-(-x // y) if y else 0 for x, y in zip(a, b, strict=True)])
    assert_same(got["p"], [min(1 << (max(x, 1) - 1).bit_length(), 2**30) for x in a])


@spread
def test_logic_and_choice_are_elementwise(device):
    source = """kernel k(a: in i32[4, 1], b: in f32[8], y: out f32[4, 8]) {
        let u = a[0 +: 4, 0 +: 1];
        let v = b[0 +: 8];
        y[0 +: 4, 0 +: 8] = (u > 0 && v >= 0 || !(v != 2)) == (u != 1) ? clamp(v, -1, 2) : f32(u);
    }"""
    a, b = array([[-1], [0], [1], [3]], "i32"), np.arange(-3, 5, dtype="f4")
    expected = np.where(((a > 0) & (b >= 0) | (b == 2)) == (a != 1), b.clip(-1, 2), a)
    assert_same(run(device, source, a=a, b=b)["y"], expected)


# ---- Tiles ----

SHAPES = [
    ("reshape(t, 8, 2, 4)", lambda t: t.reshape(8, 2, 4)),
    ("transpose(t)", lambda t: t.swapaxes(1, 2)),
    ("broadcast(t[0 +: 2, 1 +: 1, 0 +: 8], 2, 2, 8)", lambda t: t[:, [1, 1]]),
    ("t[1 +: 1, 2 +: 2, 4 +: 4]", lambda t: t[1:, 2:, 4:]),
    ("t[1, 0 +: 4, 5]", lambda t: t[1, :, 5]),
    ("concat(t, t * 2, 1)", lambda t: np.concatenate([t, t * 2], 1)),
    ("t + iota(8) + full(i32, 3, 4, 1) + zeros(i8, 2, 1, 1)", lambda t: t + np.arange(8) + 3),
    ("sum(t, -1)", lambda t: t.sum(-1, keepdims=True)),
    ("amax(t, 0) - amin(t, 1)", lambda t: t.max(0, keepdims=True) - t.min(1, keepdims=True)),
    ("argmax(t, 1)", lambda t: t.argmax(1, keepdims=True)),
    ("argmin(i8(t), 2)", lambda t: t.argmin(2, keepdims=True)),
    ("i32(any(t > 3, 2))", lambda t: (t > 3).any(2, keepdims=True)),
    ("i32(all(t > -3, 1))", lambda t: (t > -3).all(1, keepdims=True)),
    ("cumsum(t, 1)", lambda t: t.cumsum(1)),
    ("sum(i8(t * 30), 2)", lambda t: (t * 30).sum(2, keepdims=True)),
    ("dot(i8(t[0, 0 +: 4, 0 +: 8]), transpose(t[1, 0 +: 4, 0 +: 8]))", lambda t: t[0] @ t[1].T),
]


@spread
@pytest.mark.parametrize(("expression", "function"), SHAPES, ids=[case[0] for case in SHAPES])
def test_tile_functions(device, expression, function):
    x = integers((2, 4, 8))
    expected = function(x)
    window = ", ".join(f"0 +: {extent}" for extent in expected.shape)
    source = f"""kernel k(x: in i32[2, 4, 8], y: out i32{list(expected.shape)}) {{
        let t = x[0 +: 2, 0 +: 4, 0 +: 8];
        y[{window}] = {expression};
    }}"""
    assert_same(run(device, source, x=x)["y"], expected)


@spread
def test_a_tile_of_one_element_serves_as_a_scalar(device):
    source = """kernel k(x: in i32[4], y: out i32[8]) {
        let total = sum(x[0 +: 4], 0);
        var count = 0;
        count += total;
        for i in 0..total { count += 1; }
        if total > 2 { y[total +: 4 until total + 2] = full(i32, reshape(total, 1, 1), 4); }
        y[0] = count + reshape(total, 1, 1);
    }"""
    y = run(device, source, x=array([1, 0, 2, 0], "i32"), y=np.zeros(8, "i4"))["y"]
    assert_same(y, [9, 0, 0, 3, 3, 0, 0, 0])


# ---- Memory ----


@spread
@pytest.mark.parametrize(("start", "end"), [(-2, 9), (1, 3), (3, -5), (2**31 - 2, 2**31 - 1)])
def test_windows_are_cut_on_each_side(device, start, end):
    source = """kernel k(x: in f32[N], y: out f32[8], z: out f32[N], start: i32, end: i32) {
        y[0 +: 8] = pad(x[start +: 8 until end], -1);
        z[start +: 8 until end] = 7;
    }"""
    x = np.arange(5, dtype="f4") + 10
    got = run(device, source, x=x, z=np.zeros(5, "f4"), start=start, end=end)
    inside = range(max(start, 0), min(start + 8, end, 5))
    assert_same(got["y"], [x[i] if i in inside else -1 for i in range(start, start + 8)])
    assert_same(got["z"], [7 * (i in inside) for i in range(5)])


@wide
@pytest.mark.parametrize(
    ("dtype", "outside"),
    [("i8", -1), ("u32", 2**32 - 1), ("i64", 2**32 + 1), ("i64", 1 - 2**32), ("u64", 2**63 + 1)],
)
def test_an_index_is_checked_before_it_is_narrowed(device, dtype, outside):
    source = """kernel k<I>(x: in f32[4], ids: in I[2], y: out f32[3, 2]) {
        y[0, 0 +: 2] = x[ids[0 +: 2]];
        y[1, 0 +: 2] = x[ids[1] +: 2] + x[0x100000001];
        y[2, 0 +: 2] = x[0 +: 2 until ids[1]];
    }"""
    got = run(device, source, x=array([1, 2, 3, 4], "f32"), ids=array([2, outside], dtype))
    assert_same(got["y"], [[3, 0], [0, outside == -1], [1, 2] if outside > 0 else [0, 0]])


@spread
def test_index_tiles_stand_at_the_first_ones_place(device):
    source = """kernel k(x: in i32[A, B, C, D], r: in i32[4], c: in i32[2],
                         y: out i32[2, 4, 2, 4]) {
        y[0 +: 2, 0 +: 4, 0 +: 2, 0 +: 4] = x[0 +: 2, reshape(r[0 +: 4], 4, 1), 0 +: 4, c[0 +: 2]];
    }"""
    x = np.arange(240, dtype="i4").reshape(2, 5, 4, 6)
    r, c = array([4, 0, 0, 2], "i32"), array([5, 1], "i32")
    expected = x[:, r[:, None], :, c].transpose(2, 0, 1, 3)
    assert_same(run(device, source, x=x, r=r, c=c)["y"], expected)


@spread
def test_a_scatter_broadcasts_and_widens_its_value(device):
    source = """kernel k(ids: in u8[2], row: in f16[4], y: out f32[3, 3]) {
        y[ids[0 +: 2], 0 +: 4] = row[0 +: 4];
    }"""
    arguments = {"ids": array([2, 200], "u8"), "row": array([1, 2, 3, 4], "f16")}
    y = run(device, source, y=np.zeros((3, 3), "f4"), **arguments)["y"]
    assert_same(y, [[0, 0, 0], [0, 0, 0], [1, 2, 3]])


@spread
def test_atomics_return_the_old_values(device):
    source = """kernel k(x: inout i32[6], old: out i32[6]) {
        old[0] = atomic_add(x[0], 3);
        old[1] = atomic_min(x[1], 3);
        old[2] = atomic_max(x[2], 30);
        old[3] = atomic_swap(x[3], 3);
        old[4 +: 2] = atomic_cas(x[4 +: 2], 14, 99);
    }"""
    x = np.arange(10, 16, dtype="i4")
    got = run(device, source, x=x)
    assert_same(got["old"], x)
    assert_same(got["x"], [13, 3, 30, 3, 99, 15])


@spread
def test_an_updates_index_is_evaluated_once(device):
    source = "kernel k(at: inout i32[], y: inout i32[3]) { y[atomic_add(at[], 1)] += 5; }"
    got = run(device, source, at=array(1, "i32"), y=array([1, 2, 3], "i32"))
    assert (got["at"].item(), got["y"].tolist()) == (2, [1, 7, 3])


# ---- Control ----

TOP = 2**31 - 1


@pytest.mark.few_devices
@pytest.mark.parametrize(
    ("low", "high", "step"),
    [
        (-3, 8, 4),
        (5, 5, 1),
        (9, 2, 1),
        (0, 9, 0),
        (9, 0, -1),
        (-TOP - 1, TOP, TOP),
        (1, TOP, 2**30),
    ],
)
def test_ranges(device, low, high, step):
    source = """kernel k(y: inout i32[4], low: i32, high: i32, step: i32) {
        grid i in low..high by step;
        atomic_add(y[0], 1);
        atomic_add(y[1], i);
        for j in low..high by step { atomic_add(y[2], 1); atomic_max(y[3], j); }
    }"""
    points = range(low, high, step) if step > 0 else []
    y = run(device, source, y=np.zeros(4, "i4"), low=low, high=high, step=step)["y"]
    assert_same(
        y, np.array([len(points), sum(points), len(points) ** 2, max([0, *points])]).astype("i4")
    )


@wide
@pytest.mark.parametrize(("dtype", "low"), [("u32", 2**32 - 9), ("i64", 2**63 - 9), ("u8", 247)])
def test_counters_of_other_types(device, dtype, low):
    source = """kernel k<I>(y: out I[3, 3], low: I) {
        grid i in low..low + 8 by 3;
        for j in low..low + 8 by 3 { y[(i - low) / 3, (j - low) / 3] = I(max(i, j)); }
    }"""
    points = array([low, low + 3, low + 6], dtype)
    assert_same(run(device, source, I=dtype, low=low)["y"], np.maximum.outer(points, points))


@spread
def test_a_grid_of_four_axes(device):
    source = """kernel k(y: out i32[A, B, 1, 3]) {
        grid a in 0..A, b in 0..B, c in 0..1, d in 0..3;
        y[a, b, c, d] = (a * B + b) * 3 + d;
    }"""
    assert_same(run(device, source, A=2, B=5)["y"], np.arange(30).reshape(2, 5, 1, 3))


@spread
def test_loops_and_branches_carry_vars(device):
    source = """kernel k(x: in i32[N], y: out i32[N, 2]) {
        grid i in 0..N;
        var n = x[i];
        var steps = 0;
        var peak = n;
        while n != 1 {
            if n % 2 == 0 { n /= 2; } else { n = 3 * n + 1; if n > peak { peak = n; } }
            var steps_too = steps;
            for j in 0..2 { var steps = 100; steps += j; steps_too += j; }
            steps = steps_too;
        }
        y[i, 0] = steps;
        y[i, 1] = peak;
    }"""
    y = run(device, source, x=array([1, 6, 27], "i32"))["y"]
    assert_same(y, [[0, 1], [8, 16], [111, 9232]])


@spread
@pytest.mark.parametrize("arms", [3, 8, 9, 16, 40])
def test_a_chain_takes_its_first_true_arm_and_tests_no_more(device, arms):
    chain = " else ".join(
        f"if false {{ wrong(); }} else if atomic_add(tests[i], 1) >= i {{ y = {arm}; }}"
        if arm == 5
        else f"if atomic_add(tests[i], 1) >= i {{ y = {arm}; }}"
        for arm in range(arms)
    )
    source = f"""kernel k(tests: inout i32[N], taken: out i32[N]) {{
        grid i in 0..N;
        var y = -2;
        {chain} else {{ y = -1; }}
        taken[i] = y;
    }}"""
    got = run(device, source, tests=np.zeros(arms + 1, "i4"))
    assert_same(got["taken"], [*range(arms), -1])
    assert_same(got["tests"], [*range(1, arms + 1), arms])


def test_long_chains_do_not_nest(ref):
    arms = " else ".join(f"if n == {i} {{ y[0] = {i}; }}" for i in range(5000))
    terms = " + ".join(["n"] * 50000)
    source = f"kernel k(n: i32, y: out i32[2]) {{ {arms} y[1] = {terms}; }}"
    assert_same(run(ref, source, n=4321)["y"], [4321, 4321 * 50000])


def test_only_assigned_vars_are_carried():
    source = """kernel k(x: in f32[N], y: out f32[]) {
        var scale = x[0];
        var total = 0.0;
        for i in 0..N { var scale_too = scale; scale_too *= x[i]; total += scale_too; }
        y[] = total * scale;
    }"""
    assert re.findall(r"yield (.*)", tile_ir(source))[0].count("%") == 1


# ---- Functions and imports ----


@spread
def test_functions_take_anything(device):
    source = """
    fn ends(t) { return amin(t, 0), amax(t, 0); }
    fn put(y, at, T, value, bias) { y[at] = has(bias) ? T(value) + bias[] : T(value); }
    fn twice(n) { return 2 * n; }
    kernel k(x: in i32[N], bias: in f32[], y: out f32[2]) {
        const B = twice(pow2(N) / 2);
        let low, high = ends(x[0 +: B]);
        put(y, 0, f32, low, bias);
        put(y, 1, accum(f16), high, none);
    }"""
    y = run(device, source, x=array([3, -9, 8, 1], "i32"), bias=array(0.5, "f32"))["y"]
    assert_same(y, [-8.5, 8])


def test_unreserved_words_and_built_in_names_are_free(ref):
    source = """
    fn exp(by) { return by + 1; }
    kernel in<out>(until: in out[by], in: out, shared: out out[1], threads: i32 = 2) {
        let sum = sum(until[0 +: 4 until by], 0);
        let device = sum(sum, 0);
        var float = device;
        for in in 0..by by threads { float += 100; }
        shared[0] = exp(float) + in;
    }"""
    assert run(ref, source, until=array([1, 2, 3], "i32"), **{"in": 10})["shared"] == 217


def test_imports_are_relative_read_once_and_may_be_cyclic(ref, tmp_path):
    main = """import "lib/a.tile"; import "lib/../lib/a.tile"; import "main.tile";
              fn abs(x) { return 1000; }
              fn seven() { return 7; }
              kernel k(y: out i32[]) { y[] = a() + b() + abs(0); }"""
    files = {
        "main.tile": main,
        "lib/a.tile": 'import "b.tile"; import "c.tile"; fn a() { return c(); } kernel other() {}',
        "lib/b.tile": 'import "a.tile"; import "../main.tile"; fn b() { return seven(); }',
        "lib/c.tile": "fn c() { return abs(-20); }",
    }
    assert run(ref, write_files(tmp_path, files))["y"] == 1027


# ---- Signatures ----


def test_extents_by_expression_by_name_and_by_default():
    kernel = harness.find_kernel(
        """kernel k<T, U>(x: in T[N], y: out U[cdiv(N, BLOCK), K, N / 2 + count, pow2(N), 3],
                          count: i32 = 1 << 2, const BLOCK: u8 = 4) {}"""
    )
    x = ctilec.Tensor.dense(None, (9,), "f16")
    y = kernel.output("y", x=x, K=7, U="i8")
    assert (y.dtype, y.shape, y.strides) == (np.int8, (3, 7, 8, 16, 3), (2688, 384, 48, 3, 1))
    assert kernel.output("y", x=x, K=0, U="i8", BLOCK=9, count=-4).shape == (1, 0, 0, 16, 3)


def test_every_axis_may_have_a_name_of_its_own(ref):
    tensors = [f"x{i}: in u8[{', '.join(f'{c}{i}' for c in 'ABCDEF')}]" for i in range(62)]
    source = f"kernel k({', '.join(tensors)}, y: out i32[F61]) {{ y[1] = A0 + F61; }}"
    arguments = {f"x{i}": np.zeros((1, 1, 1, 1, 1, i), "u1") for i in range(62)}
    assert run(ref, source, **arguments)["y"][1] == 62


def test_positional_arguments_come_first(ref):
    kernel = harness.find_kernel("kernel k(y: out i32[], a: i32, b: i32) { y[] = a - b; }")
    y = ref.empty((), "i32")
    ref.stream.launch(kernel, ctilec.Arguments(y, 7, b=2))
    assert y.numpy() == 5


@spread
@pytest.mark.parametrize(
    ("dtype", "value"),
    [("bool", True), ("i8", -128), ("u16", 65535), ("u32", 2**32 - 1), ("f16", 0.1), ("bf16", -3)],
)
def test_scalars_of_each_type(device, dtype, value):
    source = "kernel k<T>(y: out T[2], a: T, const B: T) { y[0] = a; y[1] = B; }"
    y = run(device, source, T=dtype, a=value, B=value)["y"]
    assert_same(y, array([value, value], dtype))


def test_defaults(ref):
    source = """kernel k<T>(y: out f64[4], a: T = 0.1, b: f32 = -inf, c: f64 = 1 / sqrt(4),
                            const D: bool = !false) {
        y[0] = a; y[1] = b; y[2] = c; y[3] = f64(D);
    }"""
    assert_same(run(ref, source, T="f16")["y"], [np.float16(0.1), -np.inf, 0.5, 1])


def test_optional_tensors(ref):
    source = """kernel k<U>(x: in f32[N], bias: in U[B] = none, y: out f32[N],
                            z: out f32[N] = none) {
        var v = x[0 +: 2];
        if has(bias) && B > 0 { v += f32(bias[0]); }
        y[0 +: 2] = v;
        if N > 0 && has(z) { z[0 +: 2] = -v; }
    }"""
    x = array([1, 2], "f32")
    assert_same(run(ref, source, x=x, bias=None)["y"], x)
    assert_same(run(ref, source, x=x, bias=array([5], "i8"), z=x.copy())["z"], [-6, -7])


def test_an_output_may_alias_several(ref):
    source = """kernel k(a: in i32[2], b: in i32[2], y: out i32[2] may_alias(a, b)) {
        y[0 +: 2] = a[0 +: 2] - b[0 +: 2];
    }"""
    a, b = array([5, 6], "i32"), array([1, 3], "i32")
    for y in (a, b):
        assert_same(run(ref, source, a=a, b=b, y=y)["y"], [4, 3])


# ---- Compile time ----


def test_a_const_follows_the_extents_from_launch_to_launch(ref):
    source = """kernel k(x: in u8[N], y: out i32[2]) {
        const B = pow2(N);
        const LONG = N > 12;
        y[0] = sum(full(i32, 1, B), 0);
        if LONG { y[1] = N; } else { y[1] = -N; }
    }"""
    for n, size in [(5, 8), (7, 8), (9, 16), (13, 16), (5, 8), (0, 1)]:
        assert_same(run(ref, source, x=np.zeros(n, "u1"))["y"], [size, n if n > 12 else -n])


def test_extents_stay_run_time_values():
    source = """kernel k(x: in f32[M, N], y: out f32[M, N]) {
        require M != 3;
        const B = pow2(N);
        grid i in 0..M;
        y[i, 0 +: B] = x[i, 0 +: B] / f32(M + N);
    }"""
    assert tile_ir(source, M=5, N=40) == tile_ir(source, M=900, N=64) != tile_ir(source, M=5, N=65)


def test_only_the_side_that_counts_is_checked(ref):
    before = "const T = f16; var n = 0; if T == f32 { n = 1.5; } else if T != f16 { no(); }"
    expression = "(false && no()) || (true || no()) ? n + 1 : no"
    assert evaluate(ref, "i32", expression, before) == 1


def test_require_is_checked_at_every_launch(ref):
    source = "kernel k(y: out i32[N], g: i32) { const ONE = 1; require N % g == ONE - 1; }"
    run(ref, source, N=6, g=3)
    with harness.raises(Status.INVALID_ARGUMENT, "test.tile:1:50:", "N = 6, g = 4, ONE = 1"):
        run(ref, source, N=6, g=4)


def test_made_up_arguments_do_not_fail_a_require():
    source = "kernel k(y: out i32[N]) { require N % 1000 == 0; y[0] = N; }"
    assert "store" in tile_ir(source)
    with harness.raises(Status.INVALID_ARGUMENT, "N = 7"):
        tile_ir(source, N=7)


def test_tune(ref):
    source = """kernel k(x: in u8[N], y: out i32[2]) {
        const HUGE = tune(1 << 30, 1 << 21, 4, 2);
        const B = tune(8, pow2(N));
        y[0] = sum(full(i32, 1, HUGE), 0);
        y[1] = B;
    }"""
    x = np.zeros(20, "u1")
    assert_same(run(ref, source, x=x)["y"], [4, 8])
    assert_same(run(ref, source, x=x, HUGE=2, B=32)["y"], [2, 32])
    with harness.raises(Status.INVALID_ARGUMENT, "B is given as 32, but the choices are 8, 64"):
        run(ref, source, x=np.zeros(40, "u1"), HUGE=2, B=32)


@pytest.mark.parametrize(
    ("target", "condition"),
    [
        ("sm_90a", "device.subgroup == 32 && device.matrix(bf16) == 2 && device.cores > 1"),
        ("sm_75", "device.shared_bytes == 65536 && device.matrix(i64) == 0"),
        ("vulkan1.1", "device.subgroup == 1 && !device.cpu"),
        ("aarch64", "device.subgroup == 1 && device.cpu"),
        ("sm_75", "device.pairs(f16) && !device.pairs(bf16) && !device.pairs(f32)"),
        ("sm_80", "device.register_operands(bf16) && !device.register_operands(f32)"),
        ("vulkan1.1", "!device.pairs(f16) && !device.register_operands(f16)"),
    ],
)
def test_device_properties(target, condition):
    kernel = harness.find_kernel(f"kernel k() {{ if {condition} {{ reached(); }} }}")
    with harness.raises(Status.COMPILE_ERROR, "unknown function 'reached'"):
        kernel.emit(target)


# ---- Debugging ----


@pytest.mark.few_devices
def test_print(device):
    source = r"""kernel k(x: in f16[2, 2]) {
        grid i in 0..2, j in 0..1;
        if i == 1 { print("tile \"x\" 100%s é", x[0 +: 2, 0 +: 2]); }
        print("flags", iota(2) == i);
        print("small", i8(-i));
    }"""
    lines = []
    run(device, source, printed=lines, x=array([[0.5, -2.5], [np.inf, 0.25]], "f16"))
    assert sorted(lines) == [
        "(0, 0) flags: [true, false]",
        "(0, 0) small: 0",
        "(1, 0) flags: [false, true]",
        "(1, 0) small: -1",
        '(1, 0) tile "x" 100%s é: [[0.5, -2.5], [inf, 0.25]]',
    ]


@wide
def test_print_keeps_all_64_bits(device):
    lines = []
    run(device, 'kernel k() { print("n", i64(iota(2)) - (1 << 40)); }', printed=lines)
    assert lines == [f"n: [{-(2**40)}, {1 - 2**40}]"]


def test_print_counts_the_lines_that_it_loses(ref):
    lines = []
    run(ref, 'kernel k() { for i in 0..9 { print("z", zeros(u8, 1 << 16)); } }', printed=lines)
    assert lines == [f"z: {[0] * 2**16}"] * 3 + ["the log is full; lines lost: 6"]


@pytest.mark.few_devices
def test_assert_reports_the_first_failure(device):
    source = """kernel k(x: in i32[2, 4]) {
        assert(x[0 +: 2, 0 +: 4] >= 0, "none is negative");
        assert(x[1, 3] > 0, "the last is positive");
    }"""
    x = np.ones((2, 4), "i4")
    for last, words in [
        (0, "3:9: assertion failed: the last"),
        (-1, "2:9: assertion failed: none"),
    ]:
        x[1, 3] = last
        with harness.raises(Status.ASSERTION_FAILED, words):
            run(device, source, x=x)
    run(device, source, x=np.ones((2, 4), "i4"))


# ---- Source text ----


def test_a_byte_order_mark_crlf_tabs_and_utf8(ref):
    source = (
        "\ufeff// größe\r\nkernel k(y: out i32[]) {\r\n\ty[] = /* 漢\r\n😀 */ 3; // end\r\n} //"
    )
    assert run(ref, source)["y"] == 3


@harness.needs_linux
def test_the_locale_changes_nothing(ref, tmp_path, monkeypatch):
    definition = 'LC_NUMERIC\ndecimal_point ","\nthousands_sep "."\ngrouping 3\nEND LC_NUMERIC\n'
    (tmp_path / "definition").write_text(definition)
    words = [harness.tool("localedef"), "-c", "-i", tmp_path / "definition", tmp_path / "comma"]
    subprocess.run(words, capture_output=True, check=False)  # it warns of the other categories
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    source = 'kernel k(x: f32, y: out f32[]) { y[] = x * 2.5; print("x", x / 8); }'
    targets = ("sm_80", "x86-64", "vulkan1.2+i64", "apple8")
    code = list(map(harness.find_kernel(source).emit_bytes, targets))
    lines = []
    try:
        locale.setlocale(locale.LC_NUMERIC, "comma")
        assert locale.localeconv()["decimal_point"] == ","
        kernel = ctilec.Module(source, "test.tile").kernel()
        assert run(ref, kernel, x=2, printed=lines)["y"] == 5
        assert list(map(kernel.emit_bytes, targets)) == code
    finally:
        locale.setlocale(locale.LC_NUMERIC, "C")
    assert lines == ["x: 0.25"]
