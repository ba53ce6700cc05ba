"""Each diagnostic of the front end: its status, its place and its key words.

In a case's source, @ marks the character that the error must point to.
"""

import random
import re
import sys

import numpy as np
import pytest

import ctilec
import harness
from ctilec import Status

from .language import cases, compile_all, in_kernel, refused

sys.path.append(str(harness.ROOT / "bench"))
import limits


@cases(r"""
    kernel k() { let a = 1 @# 2; }          => unexpected character '#'
    kernel k() { let a = @€1; }             => U+20AC
    kernel k() { @/* open                   => never closed
    kernel k() { print(@"open, 1); }        => not closed
    kernel k() { print("a@\n", 1); }        => escapes
    kernel k() { let a = 1@.; }             => needs a digit
    kernel k() { let a = 1.5@f; }           => no suffix
    kernel k() { let a = @010; }            => octal
    kernel k() { let a = @18446744073709551616; }  => 64 bits
    kernel k() { let a = @-9223372036854775809; }  => 64 bits
    kernel k() { let a = @1e309; }          => does not fit f64

    @let a = 1;                             => expected 'kernel', 'fn', 'const'
    import @lib;                            => path in quotes
    import @"absent.tile";                  => cannot find => absent.tile
    kernel k() { let a = 1@ }               => expected ';'
    kernel k() { let a = @; }               => expected an expression => ';'
    kernel k() { let a = (1@; }             => expected ')'
    kernel k() { f(1 @2); }                 => expected ',' or ')'
    kernel k() {@                           => expected '}' => end of the file
    kernel k() { @kernel j() {}             => expected '}'
    kernel k() { let @grid = 1; }           => reserved
    kernel k() { let @f16 = 1; }            => reserved
    kernel k() { let a@: f32 = 1; }         => type from its value
    kernel k() { let a, @a = f(); }         => twice
    kernel k() { @pass; }                   => expected a statement
    kernel k() { @f() = 1; }                => can be assigned
    kernel k() { x[0@:4] = 1; }             => start +: size
    kernel k() { for i @of 0..1 {} }        => expected 'in'
    fn f(a@: f32) {}                        => generic
    fn f(a, @a) {}                          => twice
    fn f() {} fn @f() {}                    => already defined
    kernel k() {} kernel @k() {}            => already defined
    fn f() { @grid i in 0..1; }             => directly in a kernel
    kernel k() { if true { @grid i in 0..1; } }  => directly in a kernel
    kernel k() { grid a in 0..1, b in 0..1, c in 0..1, d in 0..1, @e in 0..1; }  => at most 4
""")
def test_syntax(source, words):
    refused(source, *words)


@cases("""
    kernel k(x: @f32[N]) {}                 => 'in', 'out' or 'inout'
    kernel k(x: in @T[N]) {}                => unknown type 'T' => k<T>
    kernel k(x: @3) {}                      => expected a type
    kernel k(x: i32, @x: f32) {}            => twice
    kernel k<T>(@T: f32) {}                 => twice
    kernel k(const @x: in f32[N]) {}        => not a tensor
    kernel k(x: in f32[N] = @0) {}          => expected 'none'
    kernel k(x: in u8[1, 1, 1, 1, 1, 1, @1]) {}  => at most 6
    kernel k(x: in f32[2 * @N]) {}          => nothing binds 'N'
    kernel k(x: in f32[@s], s: f32) {}      => not an integer
    kernel k(x: in f32[@1.5]) {}            => made of integers
    kernel k(x: in f32[@tune(1, 2)]) {}     => made of integers
    kernel k(x: in f32[@-1]) {}             => from 0 to 2^31 - 1
    kernel k(x: in f32[@2147483648]) {}     => from 0 to 2^31 - 1
    kernel k(x: in f32[N] may_alias @y, y: out f32[N]) {}  => that is written
    kernel k(y: out f32[N] may_alias @N) {} => another tensor
    kernel k(x: in f32[N], s: i32 = @N) {}  => must be a constant
    kernel k(s: u8 = @256) {}               => does not fit u8
    kernel k(s: f32 = @none) {}             => the default
    kernel k(n: i32 = @1[0 +: 2]) {}        => what is indexed
    kernel k<T>(s: T = @true) {}            => a literal
""")
def test_signatures(source, words):
    refused(source, *words)


@cases("""
    let a = @z;                             => unknown name 'z'
    if true { let z = 1; } let a = @z;      => unknown name 'z'
    let a = @device.threads;                => unknown name 'device.threads'
    @frobnicate(t);                         => unknown function 'frobnicate'
    let a = @exp + 1;                       => the function 'exp'
    let a = @device.cores();                => must be a function or a type
    let a = @t(1);                          => a function or a type => f32[4, 8]
    let a = @exp(t, t);                     => takes 1 argument, but is given 2
    let a = @sum(t);                        => sum(x, axis)
    var a = @pair();                        => 2 values, for 1 name
    let a = pair(); y[0] = @a;              => this name stands for 2
    let a, b = 1, @pair();                  => this call gives 2
    let a, z = @t;                          => 1 value, for 2 names
    let a = 1 + @nothing();                 => this call gives 0

    let a = t @+ n;                         => cannot mix f32[4, 8] and i32
    let a = u64(n) @< n;                    => cannot mix u64 and i32
    let a = (n > 0) @+ 1;                   => takes numbers => bool
    let a = t @& t;                         => takes integers or bools
    let a = t @<< 1;                        => takes integers
    let a = n @<< 1.0;                      => takes integers
    let a = 1.0 @| 1;                       => takes integers
    let a = @!n;                            => takes bools => i32
    let a = @exp(n);                        => takes floats => i32
    let a = @exp(f64(t));                   => no wider than f32 => f64[4, 8]
    let a = t @* x[0, 0 +: 4];              => cannot broadcast f32[4, 8] and f32[4]
    let a = @x + 1;                         => the tensor 'x'
    let a = @n && true;                     => must be bool, but is i32
    let a = @t ? 1 : 2;                     => must be bool, but is f32[4, 8]
    let a = n > 0 @? t : n;                 => cannot mix
    let a = @N > 0 ? f32 : f16;             => at compile time => const
    let a = n * @0.5;                       => float literal 0.5 => i32
    let a = u32(n) + @-1;                   => -1 does not fit u32
    let a = @3000000000;                    => does not fit i32
    let a = f16(t) * @1e5;                  => does not fit f16
    let a = t * @1e39;                      => does not fit f32
    let a = full(f8e4m3, @500, 2);          => does not fit f8e4m3
    let a = full(bool, @0, 2);              => true or false
    let a = -1 @+ 0xffffffffffffffff;       => no type fits
    let a = @bitcast(u16, n);               => last axis => u16 and i32
    let a = @bitcast(f64, t[0 +: 4, 0 +: 1]);  => whole elements => f64 and f32[4, 1]
    let a = @bitcast(bool, t);              => needs numbers
    let a = @take(t, iota(8) < 3 ? reshape(iota(8), 8, 1) : 0, 1);  => other axes => f32[4, 8]
    let a = take(t, @t, 1);                 => an integer
    let a = scan(@3, 0, t);                 => must be a function
    let a = scan(@pair, 0, t);              => takes 0 arguments
    let a = scan(max, 0, t, @iota(4));      => one shape => f32[4, 8] and i32[4]
    let a = t[0, 0 +: 2 by @2];             => 'by' is for tensors
    let a = view(@t, u8, 4);                => a tensor
    let a = view(x, u8, @c[0]);             => an extent of a view
    let a = view(@view(x, u8, 4 * N), u8, 4 * N);  => a view already
    for const i in 0..@n {}                 => a part of a range
    @for const i in 0..1 << 30 {}           => limit

    let a = iota(@0);                       => positive, but is 0
    let a = iota(@2.0);                     => must be an integer
    let a = iota(@N);                       => at compile time => give it a name with 'const'
    let a = iota(@n);                       => scalar parameter
    var v = 4; let a = iota(@v);            => only at run time
    let a = zeros(@4, 4);                   => must be a type
    let a = zeros(u8, 1, 1, 1, 1, 1, @1);   => at most 5 axes
    let a = full(f32, @t, 4, 8);            => must be a scalar
    let a = @reshape(t, 4, 4);              => f32[4, 8] to [4, 4]
    let a = @broadcast(t, 8, 8);            => f32[4, 8] to [8, 8]
    let a = transpose(@iota(4));            => rank 2 => i32[4]
    let a = @concat(t, transpose(t), 0);    => f32[4, 8] and f32[8, 4]
    let a = @dot(t, t);                     => f32[4, 8] and f32[4, 8]
    let a = sum(t, @2);                     => f32[4, 8] has no axis 2
    let a = sum(@n, 0);                     => must be a tile
    let a = sum(@t > 0, 0);                 => of numbers => bool[4, 8]
    let a = any(@t, 0);                     => of bools
    let a = t[@1 +: 2, 0 +: 8];             => aligned
    let a = t[0 +: 4, @8 +: 1];             => outside axis 1 of f32[4, 8]
    let a = t[@n +: 1, 0];                  => at compile time
    let a = t[0 +: 4 until @2, 0];          => for tensors
    let a = @t[0];                          => an index for each axis

    let a = @x[0];                          => rank 2 => 1 index
    let a = @n[0];                          => must be a tensor, but is i32
    let a = x[0, @0.5];                     => must be an integer
    let a = x[0, @iota(2) +: 2];            => must be a scalar, but is i32[2]
    let a = x[iota(2), @iota(4)];           => [2] and [4]
    let a = @y[0];                          => 'out' tensor
    @y[0] += 1;                             => 'out' tensor
    @x[0, 0] = 1;                           => 'in' tensor
    let a = @b[0];                          => left out => has(b)
    y[0 +: 8] = @x[0, 0 +: 8];              => must be f16, but is f32[8] => f16(...)
    y[0 +: 8] = @f16(t);                    => f16[4, 8] => f16[8]
    @y = 1;                                 => y[...]
    @t[0, 0] = 1;                           => only tensors
    let a = pad(@t, 0);                     => tensor[...]
    let a = pad(c[0], @t);                  => must be a scalar
    atomic_add(@y[0], 1);                   => 'inout'
    let a = n > 0 ? @atomic_add(c[0], 1) : 0;  => an atomic => '?:'
    let a = n > 0 && @atomic_add(c[0], 1) > 0; => an atomic => '&&'

    @t = t;                                 => is a 'let'
    @n = 1;                                 => is a parameter
    for i in 0..4 { @i += 1; }              => is a counter
    @z = 1;                                 => unknown name 'z'
    var v = 0; v @+= iota(4);               => 'v' is i32 => i32[4]
    var v = f16(t); v *= @t;                => right side of '*=' must be f16, but is f32[4, 8]
    var v = i16(n); v += @n;                => right side of '+=' must be i16 => i16(...)
    var v = @x;                             => a scalar or a tile
    const A = @n + 1;                       => scalar parameter
    const A = @t;                           => only at run time
    const A = tune(1, @n);                  => a choice of 'tune'
    if @n {}                                => must be bool, but is i32
    if @t > 0 {}                            => must be a scalar, but is bool[4, 8]
    while @true {}                          => never ends
    for i in 0..@1.5 {}                     => must be an integer
    for i in 0..N by @0 {}                  => other than 0, but is 0
    for i in 0..N by @32 << 29 {}           => other than 0, but is 0 in i32
    for const i in 0..9 by @3 << 30 {}      => its type holds, but is -1073741824 in i32
    grid i in 0..N by @65536 * 65536;       => other than 0, but is 0 in i32
    for @i in 0..u64(n) {}                  => u64
    grid i in 0..@c[0];                     => to the host
    grid i in 0..N, j in 0..@i;             => to the host
    grid i in 0..N; @grid j in 0..N;        => only one
    @c[0] = 1; grid i in 0..N;              => before 'grid' (line 5)
    let a = @c[0]; grid i in 0..N;          => before 'grid'
    require @c[0] > 0;                      => to the host
    require @N;                             => must be bool
    if n > 0 { @require N > 0; }            => run-time loop or condition
    print(@t, t);                           => a string
    print("a", @zeros(u8, 1 << 17));        => 65536 elements
    assert(@n, "text");                     => must be bool
""")
def test_bodies(source, words):
    refused(in_kernel(source), *words)


def test_the_whole_form_of_a_message():
    source = (
        "\ufefffn half(v) {\r\n\t/* é */ return v * 0.5;\r\n}\r\nkernel k<T>(n: T) { half(n); }"
    )
    with harness.raises(Status.COMPILE_ERROR) as caught:
        compile_all(source, T="i32")
    assert caught.value.message.split("\n") == [
        "test.tile:2:21: the float literal 0.5 meets the integer type i32; convert one side",
        "\t/* é */ return v * 0.5;",
        "\t" + " " * 19 + "^",
        "in 'half', called at test.tile:4:21",
        "with T = i32",
    ]


@pytest.mark.parametrize("ends", [["\n"], ["\r\n"], ["\r"], ["\n", "\r\n", "\r"]], ids=repr)
def test_places_are_alike_with_any_line_ends(ends):
    lines = ["// é", "kernel k() { /* a", "  ", "\tlonger é */ let a = b;", "}"]
    source = "".join(line + ends[i % len(ends)] for i, line in enumerate(lines))
    with harness.raises(Status.COMPILE_ERROR, "test.tile:4:22: ", f"\n{lines[3]}\n"):
        compile_all(source)


def test_what_only_absent_tensors_have():
    source = "kernel k<U>(b: in U[B] = none, n: i32) { let a = @B; }"
    refused(source, "'B' has no value")


def test_a_store_in_a_function_counts_as_inside_its_caller():
    refused(
        "fn f(y) { @y[] = 1; return 1; } kernel k(y: out i32[], c: bool) { let a = c ? f(y) : 0; }",
        "a store",
        "in 'f'",
    )


def test_recursion():
    refused("fn a() { b(); } fn b() { @a(); } kernel k() { a(); }", "'a' is recursive", "in 'b'")


def test_a_false_require_comes_before_the_errors_that_it_would_cause():
    source = "kernel k(const B: i32) { @require B == pow2(B); let a = iota(B); }"
    refused(source, "B = 48", status=Status.INVALID_ARGUMENT, B=48)


def test_types_that_atomics_lack():
    source = "kernel k<T>(c: inout T[]) { @atomic_max(c[], 1); }"
    refused(source, "32 or 64 bits", "f16", T="f16")
    refused(source, "atomics on i64", status=Status.UNSUPPORTED, target="vulkan1.2+i64", T="i64")


@cases("""
    kernel k(@x: in f64[N]) {}                              => no f64
    kernel k(y: out f32[], s: f32) { y[] = f32(sqrt(@f64(s))); }  => no f64
""")
def test_types_that_a_target_lacks(source, words):
    refused(source, "apple8", *words, status=Status.UNSUPPORTED, target="apple8")


def test_the_host_may_use_types_that_the_target_lacks():
    source = "kernel k(y: out f32[N]) { require f64(N) < 1e9; grid i in 0..N; y[i] = 0.1 * 3; }"
    compile_all(source, "apple8")


# ---- Imports and encodings ----


def test_imports(tmp_path):
    for name, text in {"a": "fn f() {}", "b": "fn f() {}", "c": "fn g() {\n  f(); }"}.items():
        (tmp_path / f"{name}.tile").write_text(text)
    (tmp_path / "folder").mkdir()

    def use(names, body):
        imports = "".join(f'import "{name}";' for name in names)
        compile_all(f"{imports} kernel k() {{ {body} }}", path=tmp_path / "main.tile")

    use(["a.tile", "b.tile"], "")
    with harness.raises(Status.COMPILE_ERROR, "'f' is ambiguous", "a.tile", "b.tile"):
        use(["a.tile", "b.tile"], "f();")
    with harness.raises(Status.COMPILE_ERROR, "c.tile:2:3: unknown function 'f'"):
        use(["a.tile", "c.tile"], "g();")
    with harness.raises(Status.FILE_ERROR, "main.tile:1:8:", "folder"):
        use(["folder"], "")


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("kernel k() {}".encode("utf-16"), "1:1: the source is UTF-16"),
        ("kernel k() {}".encode("utf-16-be"), "1:1: the source is UTF-16"),
        ("kernel k() {}\n// größe".encode("latin-1"), "2:6: the source is not UTF-8 text"),
        (b"kernel k() {}\0more", "byte 0x00"),
        (b"\x7fELF\x02\x01", "byte 0x7f"),
        (b"// \xc0\x80", "byte 0xc0"),
        (b"// \xe6\xbc", "byte 0xe6"),
    ],
)
def test_files_that_are_not_utf8(tmp_path, data, words):
    (tmp_path / "bad.tile").write_bytes(data)
    with harness.raises(Status.COMPILE_ERROR, words) as caught:
        ctilec.Module(path=tmp_path / "bad.tile")
    assert "\ufffd" not in caught.value.message
    with harness.raises(Status.COMPILE_ERROR, "bad.tile", words):
        ctilec.Module('import "bad.tile";', tmp_path / "main.tile")


# ---- Limits ----


@pytest.mark.parametrize("limit", limits.MISTAKES)
def test_limits(limit):
    source, words = limits.MISTAKES[limit]
    with harness.raises(Status.COMPILE_ERROR, words):
        compile_all(source)


@harness.needs_linux
@pytest.mark.unsanitized
@pytest.mark.parametrize("limit", limits.MISTAKES | limits.MISFITS)
def test_limits_are_met_before_memory_runs_out(limit):
    source, words = (limits.MISTAKES | limits.MISFITS)[limit]
    message, _ = limits.refusal(harness.COMMAND, source)
    assert words in message


def test_the_limit_on_files(tmp_path):
    for i in range(64):
        (tmp_path / f"{i}.tile").write_text(f'import "{(i + 1) % 64}.tile";')
    ctilec.Module(path=tmp_path / "0.tile")
    with harness.raises(Status.COMPILE_ERROR, "64 files"):
        ctilec.Module('import "0.tile";', tmp_path / "main.tile")


@cases("""
    let a = iota(@1 << 40);                                     => 1099511627776
    let a = x[0 +: 2048, 0 +: @1024];                           => [2048, 1024]
    let a = iota(2048) @+ zeros(i32, 1024, 1);                  => [1024, 2048]
    let a = @dot(zeros(f32, 2048, 1), zeros(f32, 1, 1024));     => [2048, 1024]
    let a = @concat(iota(1 << 20), iota(1 << 20), 0);           => 2097152
""")
def test_the_limit_on_tiles(source, words):
    refused(in_kernel(source), "limit of 1048576", *words, status=Status.TOO_LARGE)


def test_damaged_kernels_compile_or_are_refused():
    chance = random.Random(1)
    sources = [path.read_text() for path in sorted(harness.KERNELS.glob("*.tile"))]
    kernels = [
        re.findall(r"\w+|\+:|\.\.|[<>=!+*]=|&&|\|\||\S", re.sub("//.*", "", s)) for s in sources
    ]
    outcomes = set()
    for _ in range(1500):
        tokens = list(chance.choice(kernels))
        at = chance.randrange(len(tokens))
        alike = [t for t in tokens if t.isalnum() == tokens[at].isalnum()]
        tokens[at] = chance.choice([*alike, "", "none", "1.5", "true", "u8", '"s"'])
        try:
            compile_all(" ".join(tokens))
            outcomes.add(Status.OK)
        except ctilec.Error as error:
            if error.status == Status.INTERNAL_ERROR:
                raise
            outcomes.add(error.status)
    assert {Status.OK, Status.COMPILE_ERROR} <= outcomes


# ---- Arguments ----

BOUND = """kernel k<T>(a: in T[M, K], b: in T[K], half: in u8[K / step, 2], y: out T[M, E],
                       step: i32 = 2, small: u8 = 0, flag: bool = false, scale: f16 = 1) {
    const B = tune(16, 32);
}"""


def tensor(shape, dtype="f32"):
    return ctilec.Tensor.dense(None, shape, dtype)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"b": tensor((7,))}, "K is 7 in 'b' (axis 0), but 6 in 'a' (axis 1)"),
        ({"K": 5}, "K is 6 in 'a' (axis 1), but given as 5"),
        ({"b": tensor((6,), "f16")}, "T is f16 in 'b', but f32 in 'a'"),
        ({"T": "i8"}, "T is f32 in 'a', but is given as i8"),
        ({"step": 3}, "3 on axis 0, but must have 2, which is K / step; K is 6 in 'a' (axis 1)"),
        ({"step": -1}, "K / step in 'half' is -6"),
        ({"half": tensor((3, 1), "u8")}, "'half' has extent 1 on axis 1, but must have 2"),
        ({"half": tensor((3, 2), "i8")}, "'half' must have elements of type u8, but has i8"),
        ({"b": tensor((6, 1))}, "'b' must have rank 1, but has rank 2"),
        ({"a": tensor((2**31, 6))}, "'a' has 2147483648 on axis 0"),
        ({"E": -1}, "E is given as -1"),
        ({"E": ...}, "no argument decides E"),
        ({"b": ...}, "the tensor 'b' is missing"),
        ({"b": None}, "the tensor 'b' is missing"),
        ({"b": 1}, "'b' must be a tensor, but is given an integer"),
        ({"step": "f32"}, "'step' must be a scalar, but is given a type"),
        ({"T": 1.0}, "'T' must be a type, but is given a float"),
        ({"B": 1.5}, "'B' must be an integer"),
        ({"step": 2.5}, "'step' is the float 2.5, which does not fit i32"),
        ({"step": 2**63}, "does not fit i32"),
        ({"small": 256}, "'small' is 256, which does not fit u8"),
        ({"small": -1}, "'small' is -1, which does not fit u8"),
        ({"flag": 2}, "does not fit bool"),
        ({"scale": 1e5}, "does not fit f16"),
        ({"sclae": 1}, "there is no argument 'sclae'; the names are T, a, b, half"),
    ],
)
def test_arguments_that_do_not_suit(changes, words):
    good = {"a": tensor((4, 6)), "b": tensor((6,)), "half": tensor((3, 2), "u8"), "E": 1}
    kernel = harness.find_kernel(BOUND)
    assert kernel.output("y", **good).shape == (4, 1)
    arguments = {name: value for name, value in (good | changes).items() if value is not ...}
    with harness.raises(Status.INVALID_ARGUMENT, words):
        kernel.output("y", **arguments)


@pytest.mark.parametrize(
    ("positional", "named", "words"),
    [
        ((1, 2), {"T": "i32"}, "too many arguments"),
        ((1,), {"n": 2}, "'n' is given twice"),
        ((), {"T": "i32"}, "the scalar 'n' is missing"),
        ((1,), {}, "no argument decides T"),
    ],
)
def test_argument_lists(positional, named, words):
    kernel = harness.find_kernel("kernel k<T>(n: T) {}")
    with harness.raises(Status.INVALID_ARGUMENT, words):
        harness.open_device("ref").stream.launch(kernel, ctilec.Arguments(*positional, **named))


def test_an_extent_that_overflows_matches_nothing():
    source = "kernel k(x: in u8[n * n], n: i64) {}"
    with harness.raises(Status.INVALID_ARGUMENT, "n * n of 'x' overflows", "'n' is 4294967296"):
        harness.run(harness.open_device("ref"), source, x=np.zeros(0, "u1"), n=2**32)


@cases("""
    if t < 40 { s[t] = t; @barrier(); }       => every thread of the group => 'if' on line 3
    for i in 0..t { y[0] = @group_sum(i); }             => every thread of the => 'for'
    var i = 0; while i < 4 { @barrier(); i += t; }      => the group => 'while'
    var i = 0; if t == 0 { i = 1; } if i == 0 { @barrier(); }  => the group
    if y[0] > 0 { @barrier(); }                         => the group
    if subgroup_id() == 0 { @barrier(); }               => the group
    if lane_id() == 0 { y[0] = @shuffle(t, 1); }        => the subgroup
    let a = @iota(4);                                   => a scalar => i32[4]
    @y[0 +: 4] = 0;                                     => no windows
    shared big: f32[@1 << 30];                          => 16 MiB
    shared flat: @f32;                                  => type and extents
    shared sized: f32[@t];                              => an extent of a shared array
""")
def test_thread_kernels(source, words):
    start = "kernel k(y: inout i32[N]) threads(64) {\n shared s: i32[64]; let t = thread_id();\n"
    refused(start + source + "}", *words)


def test_threads_need_a_thread_kernel():
    refused(in_kernel("@barrier();"), "thread kernels", "threads(N)")
    refused(in_kernel("@shared s: f32[4];"), "thread kernels")
    refused("kernel k() threads(@0) {}", "from 1 to 1024")
    refused("kernel k() threads(@512) {}", "256", status=Status.TOO_LARGE, target="vulkan1.2")
