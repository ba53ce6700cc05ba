"""Constant tables at compile time. tests/conformance/test_tables.py runs them on each device."""

import pytest

import harness
from ctilec import Status
from harness import run

from .language import cases, compile_all, in_kernel, refused

TABLES = """const SIZES = i32[4, 8, 2 * 8,];
const PAIRS = u8[[1, 2], [3, 4], [5, 6]];
const WORDS = u64[0x0807060504030201, 0xff00000000000000];
fn powers(T, base) { return T[1, base, base * base]; }
"""


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("SIZES[2]", 16),
        ("SIZES[1 + 2] + PAIRS[0, 2] + PAIRS[3, 0] + PAIRS[1, -1]", 0),
        ("pad(SIZES[3], 7)", 7),
        ("PAIRS[2, 1]", 6),
        ("extent(PAIRS, 0) * 10 + extent(PAIRS, -1) + 100 * rank(PAIRS)", 232),
        ("type_of(PAIRS)(257)", 1),
        ("powers(i16, 3)[2]", 9),
        ("view(WORDS, u8, 2, 8)[0, 5] + view(WORDS, i8, 16)[15]", 5),
        ("view(PAIRS, u16, 1)[1, 0]", 0x0403),
    ],
)
def test_a_known_index_gives_a_known_value(ref, expression, expected):
    source = f"{TABLES} kernel k(y: out i32[]) {{ const VALUE = {expression}; y[] = VALUE; }}"
    assert run(ref, source)["y"] == expected


def test_entries_shape_tiles_and_serve_as_defaults(ref):
    source = f"""{TABLES} kernel k(y: out i32[3], n: i32 = SIZES[1]) {{
        for const i in 0..extent(SIZES, 0) {{ y[i] = sum(full(i32, n, SIZES[i]), 0); }}
    }}"""
    assert run(ref, source)["y"].tolist() == [32, 64, 128]


def test_a_view_keeps_wide_entries_from_the_device():
    source = TABLES + "kernel k(y: out u8[8], n: i32) { y[0 +: 8] = view(WORDS, u8, 2, 8)[n, :]; }"
    compile_all(source, "vulkan1.2")


@cases("""
    let a = @i8[];                          => at least one entry
    let a = i8[1, @128];                    => 128 does not fit i8
    let a = i8[1, @0.5];                    => float literal
    let a = i32[1, @n];                     => an entry of a table => at compile time
    let a = i8[@0 +: 4];                    => must be a number
    let a = @bool[true];                    => not bools
    let a = i8[[1, 2], @[3]];               => has 1 entries, but the first has 2
    let a = i8[[1, 2], @3];                 => a row in brackets
    let a = i8[1, @[2]];                    => must be a number
    let a = @[1, 2];                        => starts with its type
    let a = @i8[1, 2][0, 0];                => a table of 2 i8 has rank 1
    let a = @i8[[1, 2]] + 1;                => a table of 1 by 2 i8
    const A = @i8[1, 2][N];                 => only at run time
    const A = i8[1, 2]; @A[0] = 1;          => only tensors take stores
    const A = i32[1]; atomic_add(@A[0], 1); => constant
    let a = @view(i8[1, 2, 3], i16, 1);     => the 3 bytes
    let a = view(i8[1, 2], i8, @N);         => at compile time
""")
def test_mistakes(source, words):
    refused(in_kernel(source), *words)


def test_the_limit_on_a_table():
    compile_all(in_kernel(f"let a = u64[{'0,' * 8192}];"))
    with harness.raises(Status.COMPILE_ERROR, "65536 bytes"):
        compile_all(in_kernel(f"let a = u64[{'0,' * 8193}];"))
