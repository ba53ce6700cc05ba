"""What a file defines: constants, enums, and functions with the ways to call and pass them."""

import numpy as np
import pytest

import ctilec
import harness
from ctilec import Status
from harness import assert_same, run

from .language import array, cases, evaluate, refused, write_files

# ---- Constants ----


def test_constants_are_imported_and_come_in_any_order(ref, tmp_path):
    files = {
        "sizes.tile": "const SIDE = twice(HALF); const HALF = 2; const N = 99; const T = i64;"
        "fn twice(n) { return 2 * n; }",
        "main.tile": """import "sizes.tile";
        const HALF = 100;
        const TENTH = 0.1;
        const UNUSED = not_checked();
        kernel k(x: in i32[N], y: out f64[3]) {
            y[0] = f64(T(sum(iota(SIDE), 0) + HALF) << 32);
            y[1] = TENTH;
            let SIDE = 5;
            y[2] = f64(N + SIDE);
        }""",
    }
    y = run(ref, write_files(tmp_path, files), x=np.zeros(2, "i4"))["y"]
    assert_same(y, [106 << 32, 0.1, 7])


def test_constants_in_a_signature(ref):
    source = """const BLOCK = 2 * 2; const SCALE = 1.5; enum Size { half, whole }
    kernel k(x: in f32[N, BLOCK], y: out f32[N*BLOCK / (size == Size.half ? 2 : 1)],
             scale: f32 = max(SCALE, 1), const size: Size = Size.half) {
        y[0 +: 16] = scale;
    }"""
    assert_same(run(ref, source, x=np.zeros((3, 4), "f4"))["y"], [1.5] * 6)
    with harness.raises(Status.INVALID_ARGUMENT, "'x' has extent 5 on axis 1, but must have 4"):
        run(ref, source, x=np.zeros((3, 5), "f4"))
    with harness.raises(Status.INVALID_ARGUMENT, "N*4 / (size == 0 ? 2 : 1)"):
        run(ref, source, x=np.zeros((3, 4), "f4"), y=np.zeros(5, "f4"))


def test_a_constant_may_depend_on_the_device(ref):
    source = "const B = device.cpu ? tune(4, 2) : 8; kernel k(y: out i32[]) { y[] = B + B; }"
    assert run(ref, source)["y"] == 8


# ---- Enums ----

ACTIVATE = """enum Activation { none, relu, f16, }
fn activate(x, kind) {
    if kind == Activation.relu { return max(x, 0); }
    if Activation.none != kind { return f32(f16(x)); }
    return x;
}
kernel k(x: in f32[2], y: out f32[3], const kind: Activation = Activation.relu) {
    y[0 +: 2] = activate(x[0 +: 2], kind);
    y[2] = f32(kind);
}"""


def test_an_enum_names_the_values_of_a_parameter(ref):
    x, kernel = array([-1, 2049], "f32"), harness.find_kernel(ACTIVATE)
    assert kernel.params[2].choices == ("none", "relu", "f16")
    assert_same(run(ref, kernel, x=x)["y"], [0, 2049, 1])
    assert_same(run(ref, kernel, x=x, kind=0)["y"], [-1, 2049, 0])
    assert_same(run(ref, kernel, x=x, kind=2)["y"], [-1, 2048, 2])
    for number in (-1, 3):
        with harness.raises(Status.INVALID_ARGUMENT, f"is {number}", "none (0), relu (1), f16 (2)"):
            run(ref, kernel, x=x, kind=number)


def test_python_and_the_command_take_a_members_name(tmp_path):
    path, x = write_files(tmp_path, {"main.tile": ACTIVATE}), array([-1, 2049], "f32")
    tilec = harness.package("tilec")
    assert_same(tilec.load(path).k(x, kind="f16", device="ref"), [-1, 2048, 2])
    np.save(tmp_path / "x.npy", x)
    words = ("--device", "ref", "--out", tmp_path)
    harness.command("run", path, f"x={tmp_path / 'x.npy'}", "kind=none", *words)
    assert_same(np.load(tmp_path / "y.npy"), [-1, 2049, 0])


def test_enum_is_still_a_name(ref):
    assert evaluate(ref, "i32", "enum", "let enum = 3;") == 3


# ---- Calls ----

FUNCTIONS = """const STEP = 10;
fn affine(x, scale = 2, shift = scale * STEP) { return x * scale + shift; }
fn twice(f, x) { return f(f(x)); }
fn fourfold(x) { return twice(affine, x); }
fn choose(first) { if first { return abs; } return affine; }
fn along(reduce, x) { return reduce(x, axis = 0); }
fn maybe(x, f = none) { return has(f) ? f(x) : x; }
const DEFAULT = affine;
fn span(low, size) { return low, low + size; }
fn last(range) { let low, high = range; return high - 1; }
fn past(range) { return last(range) + 1; }
"""


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("affine(1)", 22),
        ("affine(1, 3)", 33),
        ("affine(shift = 5, x = 1)", 7),
        ("affine(1, shift = 0, scale = 4)", 4),
        ("twice(affine, 1)", 64),
        ("twice(fourfold, 1)", 316),
        ("twice(popcount, 7)", 2),
        ("twice(u8, 300)", 44),
        ("choose(true)(-3) + choose(false)(-3) + DEFAULT(0)", 37),
        ("along(sum, iota(4)) + along(amax, iota(4))", 9),
        ("last(span(3, 4)) * past(range = span(1, 1))", 12),
        ("maybe(-1) + maybe(-5, f = abs)", 4),
        ("sum(take(axis = 0, ids = 3, x = iota(4)), 0)", 3),
        ("scan(true ? max : min, 0, 2 - iota(4))[3]", 2),
    ],
)
def test_calls(ref, expression, expected):
    source = f"{FUNCTIONS} kernel k(y: out i32[]) {{ y[] = {expression}; }}"
    assert run(ref, source)["y"] == expected


def test_arguments_are_evaluated_as_they_are_written(ref):
    source = """fn less(a, b) { return a - b; }
    kernel k(y: inout i32[]) { y[] = less(b = atomic_add(y[], 5), a = atomic_add(y[], 5)); }"""
    assert run(ref, source, y=np.zeros((), "i4"))["y"] == 5


@cases("""
    const A = B; const B = @A; kernel k() { let a = A; }    => 'A' is defined by itself => used at
    const A = @iota(2); kernel k() { let a = A; }           => only at run time
    const A = 1; kernel k() { @A = 2; }                     => only a 'var'
    const A = 1; fn @A() {}                                 => constant 'A' is already defined
    kernel k(x: in f32[@A]) {} const A = 4;                 => before this kernel
    const A = 0.5; kernel k(x: in f32[@A]) {}               => must be an integer
    const A = @device.cores; kernel k(x: in f32[A]) {}      => same for every launch
    const A = @tune(1, 2); kernel k(n: i32 = A) {}          => same for every launch
    enum E {@}                                              => expected a name
    enum E { a, @a }                                        => twice
    enum E { a, b } kernel k() { let e = @E.c; }            => no member 'c' => a, b
    enum E { a } kernel k() { let e = @E; }                 => such as E.a
    enum E { a } kernel k(@e: E) {}                         => 'const e: E'
    enum E { a } kernel k(const e: E = @0) {}               => a member of E
    enum E { a } kernel k() { if E.a == @0 {} }             => a member of E => the literal 0
    enum E { a } enum F { a } kernel k() { if E.a == @F.a {} }  => a member of E => but is F.a
    enum E { a } kernel k() { let e = @E.a + 1; }           => is given E.a
    fn f(a, b = 1) {} kernel k() { @f(b = 2); }             => no value for 'a'
    fn f(a, b = 1) {} kernel k() { f(1, @a = 2); }          => 'a' is given twice
    fn f(a, b = 1) {} kernel k() { f(1, @c = 2); }          => no parameter 'c'
    fn f(a, b = 1) {} kernel k() { f(a = 1, @2); }          => follows one with a name
    fn f(a = @b, b = 1) {} kernel k() { f(); }              => unknown name 'b'
    fn p() { return 1, 2; } fn f(a) { exp(@a); } kernel k() { f(p()); }  => name stands for 2
    fn p() {} fn f(a) {} kernel k() { f(@p()); }            => gives 0
    kernel k() { sum(iota(2), @dim = 0); }                  => no parameter 'dim'
    kernel k() { @sum(axis = 0); }                          => sum(x, axis)
    kernel k() { exp(@x = 1.0); }                           => no parameter 'x'
    kernel k() { scan(@sum, 0, iota(2)); }                  => elementwise
    kernel k(c: bool) { let f = @c ? exp : log; }           => at compile time
    fn f(g) { @g(g); } kernel k() { f(f); }                 => recursive
""")
def test_mistakes(source, words):
    refused(source, *words)


def test_the_limit_on_members():
    with harness.raises(Status.COMPILE_ERROR, "256 members"):
        ctilec.Module(f"enum E {{ {', '.join(f'm{i}' for i in range(257))} }}")


def test_several_values_go_under_one_name():
    source = """
        fn read(place, scale) { let x, i, WIDTH = place; return x[i +: WIDTH] * scale; }
        fn ends(x) { return x[0], x[3]; }
        kernel k(x: in f32[4], y: out f32[2], const swap: bool) {
            let a, b = ends(x);
            let a, b = b, a;
            let place = x, 1, 2;
            let c, d = swap ? ends(x) : ends(x);
            y[0 +: 2] = read(place, a - b) + c * d;
        }"""
    y = run(harness.open_device("ref"), source, x=np.float32([1, 2, 3, 5]), swap=True)["y"]
    assert y.tolist() == [13, 17]
