"""Extents as values, and the short ways to give a tile another shape."""

import itertools

import numpy as np
import pytest

from harness import assert_same, integers, run

from .language import cases, in_kernel, refused


def check(device, expression, function):
    x = integers((2, 4, 8), high=100)
    expected = np.asarray(function(x))
    window = ", ".join(f"0 +: {extent}" for extent in expected.shape)
    source = f"""kernel k(x: in i32[2, 4, 8], y: out i32{list(expected.shape)}) {{
        let t = x[0 +: 2, 0 +: 4, 0 +: 8];
        var result = zeros(i32, {", ".join(map(str, expected.shape))});
        result = {expression};
        y[{window}] = result;
    }}"""
    assert_same(run(device, source, x=x)["y"], expected)


@pytest.mark.parametrize(
    ("expression", "function"),
    [
        ("reshape(t, -1, 4)", lambda x: x.reshape(-1, 4)),
        ("reshape(t, extent(t, 0), -1)", lambda x: x.reshape(2, -1)),
        ("reshape(t, 64, -1)", lambda x: x.reshape(64, -1)),
        ("t[1, :, :]", lambda x: x[1]),
        ("t[:, none, 3, 4 +: 4, none]", lambda x: x[:, None, 3, 4:, None]),
        ("iota(4)[:, none] * t[0, 0, none, :]", lambda x: np.arange(4)[:, None] * x[0, :1]),
        ("full(type_of(x), rank(t) + rank(1), extent(x, -1))", lambda x: np.full(8, 3)),
        ("permute(t, -1, 0, 1)", lambda x: x.transpose(2, 0, 1)),
        ("t[argmax(t[:, 0, 0], 0), :, :]", lambda x: x[x[:, 0, 0].argmax()]),
        ("x[argmax(t[:, 0, 0], 0), 1, 0 +: 8]", lambda x: x[x[:, 0, 0].argmax(), 1]),
    ],
)
def test_shapes(ref, expression, function):
    check(ref, expression, function)


@pytest.mark.parametrize("shape", [(2, 4, 2, 4), (4, 1, 2, 1, 8)])
def test_every_permutation(ref, shape):
    for axes in itertools.permutations(range(len(shape))):
        expression = f"permute(reshape(t, {str(shape)[1:-1]}), {str(axes)[1:-1]})"
        check(ref, expression, lambda x, axes=axes: x.reshape(shape).transpose(axes))


@pytest.mark.devices("ref", "sim:apple8")
def test_a_tensors_extents(device):
    source = """fn row_sum(x, row) {
        const B = pow2(extent(x, -1));
        return sum(x[row, 0 +: B], 0);
    }
    kernel k(x: in i32[M, N], y: out i32[M + 1], n: i32) {
        let halves = view(x, i16, n, 2);
        grid i in 0..extent(halves, 0);
        y[i] = row_sum(x, i);
        y[M] = extent(y, 0) + 10 * extent(halves, 1) + 100 * sum(iota(extent(halves, 2)), 0);
    }"""
    x = integers((3, 5))
    assert_same(run(device, source, x=x, n=5)["y"], [*x.sum(1), 154])


@cases("""
    let a = reshape(t, -1, @-1);            => only one extent
    let a = @reshape(t, 64, -1);            => cannot reshape
    let a = @t[:, none];                    => an index for each axis
    let a = t[:, :, none, none, none, @none];  => at most 5 axes
    let a = x[0, @:];                       => start +: size
    let a = @permute(t, 1);                 => each of the 2 axes
    let a = permute(t, 1, @-1);             => axis 1 is given twice
    let a = t[0, @iota(2)];                 => take(x, ids, axis)
    let a = cumsum(t, 0, reverse = @n > 0); => at compile time
    let a = scan(max, 0, t, reverse = @1);  => true or false
    let a = extent(x, @2);                  => the tensor 'x' has no axis 2
    let a = extent(@n, 0);                  => must be a tile
    let a = iota(@extent(x, 0));            => give it a name with 'const'
""")
def test_mistakes(source, words):
    refused(in_kernel(source), *words)
