"""An error that comes from a habit of Triton or NumPy says what to write instead."""

import pytest

import harness
from ctilec import Status

from .language import cases, compile_all, in_kernel, refused


@cases("""
    let a = @where(t > 0, t, 0);            => condition ? a : b
    let a = @tl.where(t > 0, t, 0);         => condition ? a : b
    let a = t@ if n > 0 else t;             => condition ? a : b
    let a = @tl.exp(t);                     => call it as exp(...)
    let a = @t.sum(0);                      => call it as sum(...)
    let a = @np.arange(4);                  => iota(n)
    let a = @tl.program_id(0);              => 'grid i in
    let a = @tl.load(x);                    => x[i +: B]
    let a = @t.to(f16);                     => f16(x)
    let a = x[0, 0]@.to(f16);               => f16(x)
    let a = (t + t)@.mean();                => no methods
    let a = @t.shape[0];                    => extent(x, axis)
    let a = zeros(@tl.float32, 4);          => f16 bf16 f32
    let a = zeros(f32, @[4, 4]);            => zeros(f32, 4, 8)
    let a = t[:, @None];                    => true, false and none
    let a = @tl.max(t, 1);                  => amax(x, axis)
    let a = max(t, @axis = 1);              => amax(x, axis)
    let a = @max(t);                        => amax(x, axis)
    let a = sum(t, @dim = 1);               => 'axis'
    let a = sum(t, 1, @keepdims = true);    => always keeps
    let a = x[0, 0@:4];                     => start +: size
    let a = N@ // 2;                        => '/' divides integers
    let a = t *@* 2;                        => pow(x, y)
    let a = n > 0@ and n < 4;               => &&
    if n > 0 @or n < 4 {}                   => ||
    if not @has(b) {}                       => and !
    if true {} @elif false {}               => 'else if'
    for i in @range(N) {}                   => low..high
    @# a comment                            => starts with //
    let a = @uniform(1, n);                 => random.tile
""")
def test_habits(source, words):
    refused(in_kernel(source), *words)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def add(a, b):", "write 'kernel'"),
        ("@triton.jit", "no decorator"),
        (in_kernel("if n > 0:\n y[0] = 1;"), "in braces"),
        (in_kernel("y[N // 2] = 1;\n y[0] = 1;"), "'/' divides integers"),
    ],
)
def test_habits_that_span_lines(source, words):
    with harness.raises(Status.COMPILE_ERROR, words):
        compile_all(source)


@cases("""
    let a = N@ // the length                => expected ';' before '}'
    let a = @t.nonsense;                    => unknown name 't.nonsense'
""")
def test_other_mistakes_get_no_hint(source, words):
    assert refused(in_kernel(source)).splitlines()[0].endswith(words[0])
