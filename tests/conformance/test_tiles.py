"""Operations that move elements about a tile, which on a GPU moves them between threads.

The values are small whole numbers, so every result is exact in any order.
"""

import numpy as np
import pytest

import ctilec
from harness import assert_same, bits, integers, is_float, normal, poison

from . import expected
from .bodies import check, check_expressions, compute, whole
from .precision import exact, has, typed
from .views import lay_out

pytestmark = pytest.mark.conformance


def threads(count):
    """Every GPU takes 64 to 256 threads; 0 leaves the choice to the compiler."""
    return {"threads": count}


def along(x, axis):
    keep = {"axis": axis, "keepdims": True}
    return {
        f"sum(t, {axis})": np.sum(x, **keep),
        f"amax(t, {axis})": np.fmax.reduce(x, **keep),
        f"amin(t, {axis})": np.fmin.reduce(x, **keep),
        f"argmax(t, {axis})": np.expand_dims(expected.argmax(x, axis), axis),
        f"argmin(t, {axis})": np.expand_dims(expected.argmax(-exact(x), axis), axis),
        f"cumsum(t, {axis})": np.cumsum(x, axis),
        f"any(t > 29, {axis})": np.any(x > 29, **keep),
        f"all(t > 0, {axis})": np.all(x > 0, **keep),
    }


@pytest.mark.spread(2)
@pytest.mark.parametrize(
    ("shape", "layout", "count"),
    [
        ((1,), "dense", 0),
        ((2,), "dense", 128),
        ((32,), "dense", 0),
        ((256,), "spaced", 64),
        ((4096,), "dense", 256),
        ((1, 64), "dense", 0),
        ((64, 1), "dense", 0),
        ((2, 2), "dense", 64),
        ((4, 512), "dense", 128),
        ((512, 4), "dense", 0),
        ((16, 16), "columns", 256),
        ((64, 32), "columns", 64),
        ((8, 128), "shifted", 256),
        ((4, 8, 16), "dense", 0),
        ((16, 2, 32), "interleaved", 128),
        ((2, 4, 2, 8), "columns", 64),
        ((2, 2, 4, 2, 4), "dense", 0),
    ],
    ids=str,
)
def test_along_each_axis(device, shape, layout, count):
    x = lay_out(integers(shape, "f32", low=-1, high=31), layout)
    expressions = {}
    for axis in range(x.ndim):
        items = list(along(exact(x), axis).items())
        share = max(x.ndim - 1, 1)  # a kernel has room for only so many results
        expressions |= items[axis % share :: share]
    check_expressions(
        device, f"let t = x[{whole(shape)}];", expressions, x=x, options=threads(count)
    )


@pytest.mark.devices("cuda*", "vulkan*", "sim:sm_80")
@pytest.mark.parametrize("count", [32, 512, 1024])
def test_fewest_and_most_threads(device, count):
    x = integers((32, 64), "f32", low=-1, high=31)
    expressions = along(exact(x), 0) | along(exact(x), 1) | {"transpose(t)": x.T}
    check_expressions(
        device, "let t = x[0 +: 32, 0 +: 64];", expressions, x=x, options=threads(count)
    )


@pytest.mark.spread(2)
@pytest.mark.parametrize("dtype", [name for name in ctilec.TYPES if name not in ("bool", "f32")])
def test_along_an_axis_in_each_type(device, dtype):
    """Sums of narrow types outgrow them, and those of wide integers wrap."""
    dtype = dtype if has(device, dtype) else "f32"
    if is_float(dtype):
        x = typed(integers((8, 64), low=-3, high=8) * (2048 if "16" in dtype else 32), dtype)
        values, result = exact(x), "f32"
    else:
        info = np.iinfo(ctilec.TYPES[dtype])
        edges = np.array([info.min, info.min + 1, 0, 1, info.max // 2, info.max], info.dtype)
        x, result = edges[integers((8, 64), low=0, high=6)], dtype if info.bits >= 32 else "i32"
        values = x.astype(ctilec.TYPES[result])
    expressions = {}
    for axis in (0, 1):
        keep = {"axis": axis, "keepdims": True}
        expressions |= {
            f"sum(t, {axis})": np.sum(values, dtype=values.dtype, **keep),
            f"amax(t, {axis})": np.max(values, **keep),
            f"argmin(t, {axis})": np.argmin(values, **keep),
        }
    expressions |= {"cumsum(t, 1)": np.cumsum(values, 1, values.dtype), "transpose(t)": values.T}
    check_expressions(device, "let t = x[0 +: 8, 0 +: 64];", expressions, result, x=x)


@pytest.mark.spread(4)
@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_reductions_skip_nan(device, dtype):
    x = integers((16, 64), dtype)
    x[integers(x.shape, seed=1) > 2] = np.nan
    x[1], x[2], x[3] = np.nan, -np.inf, np.inf
    x[4, :60], x[4, 60:] = np.nan, -np.inf
    x[5, :60], x[5, 60:] = np.nan, np.inf
    x[:, 7] = np.nan
    with np.errstate(invalid="ignore"):
        expressions = along(exact(x), 0) | along(exact(x), 1)
    check_expressions(device, "let t = x[0 +: 16, 0 +: 64];", expressions, x=x)


SHAPES = [
    ("f32", 32, 64, "dense", 0),
    ("f16", 64, 32, "dense", 128),
    ("bf16", 8, 8, "columns", 256),
    ("i8", 16, 128, "dense", 64),
    ("i64", 4, 32, "spaced", 0),
    ("i32", 128, 4, "columns", 64),
]
each_shape = pytest.mark.parametrize(("dtype", "m", "n", "layout", "count"), SHAPES)


def check_moves(device, expressions, dtype, m, n, layout, count):
    """`expressions` is a function of the tiles t[M, N] and u[N, M]."""
    x, y = (integers(shape, dtype, 1, -100, 100) for shape in [(m, n), (n, m)])
    body = "let t = x[0 +: M, 0 +: N]; let u = y[0 +: N, 0 +: M];"
    arguments = {"x": lay_out(x, layout), "y": y, "M": m, "N": n, "options": threads(count)}
    check_expressions(device, body, expressions(exact(x), exact(y)), **arguments)


@pytest.mark.spread(3)
@each_shape
def test_reshape_transpose_and_broadcast(device, dtype, m, n, layout, count):
    def expressions(t, u):
        cube = t.reshape(2, m // 2, n)
        return {
            "max(transpose(t), u)": np.maximum(t.T, u),
            "min(reshape(t, N, M), u)": np.minimum(t.reshape(n, m), u),
            "reshape(transpose(t), M * N)": t.T.reshape(-1),
            "transpose(reshape(t, 2, M / 2, N))": cube.swapaxes(1, 2),
            "reshape(transpose(reshape(t, M * N / 2, 2)), M, N)": t.reshape(-1, 2).T.reshape(m, n),
            "permute(reshape(t, 2, M / 2, N), 1, 2, 0)": cube.transpose(1, 2, 0),
            "permute(reshape(t, 2, M / 2, 4, -1), 2, 1, 0, 3)": np.swapaxes(
                t.reshape(2, m // 2, 4, -1), 0, 2
            ),
            "broadcast(t, 2, M, N)": np.stack([t, t]),
            "broadcast(reshape(t, M, 1, N), M, 2, N)": np.stack([t, t], 1),
            "transpose(t > 0) ? u : transpose(t)": np.where(t.T > 0, u, t.T),
            "transpose(broadcast(iota(N), M, N)) * 2 + iota(M)": np.add.outer(
                np.arange(n) * 2, np.arange(m)
            ),
        }

    check_moves(device, expressions, dtype, m, n, layout, count)


@pytest.mark.spread(3)
@each_shape
def test_slices_and_concat(device, dtype, m, n, layout, count):
    def expressions(t, u):
        swapped = "concat(t[0 +: M, N / 2 +: N / 2], t[0 +: M, 0 +: N / 2], 1)"
        pairs = "concat(reshape(t, M, N, 1), reshape(transpose(u), M, N, 1), 2)"
        return {
            "t[M / 2 +: M / 2, 0 +: N]": t[m // 2 :],
            "t[2 +: 2, N - 2 +: 2]": t[2:4, -2:],
            "max(t[0 +: M, 3 +: 1], t[M - 1 +: 1, 0 +: N])": np.maximum(t[:, 3:4], t[-1:]),
            "max(t, t[1 +: 1, 1 +: 1])": np.maximum(t, t[1, 1]),
            "concat(t, transpose(u), 0)": np.concatenate([t, u.T]),
            f"min({swapped}, t)": np.minimum(np.roll(t, n // 2, 1), t),
            f"reshape({pairs}, M, 2 * N)": np.stack([t, u.T], 2).reshape(m, -1),
            "concat(amax(t, 1), transpose(amin(u, 0)), 1)": np.stack([t.max(1), u.min(0)], 1),
            "concat(iota(M), iota(M) * 3, 0)": np.concatenate([np.arange(m), np.arange(m) * 3]),
        }

    check_moves(device, expressions, dtype, m, n, layout, count)


@pytest.mark.spread(3)
@each_shape
def test_reductions_feed_broadcasts(device, dtype, m, n, layout, count):
    def expressions(t, u):
        rows, columns = t.sum(1, keepdims=True), t.sum(0, keepdims=True)
        groups = t.reshape(m, -1, 4)
        return {
            "t - sum(t, 1) - sum(t, 0)": t - rows - columns,
            "sum(t, 1) * sum(t, 0)": rows * columns,
            "u + transpose(sum(t, 1))": u + rows.T,
            "u + reshape(sum(t, 0), N, 1)": u + columns.T,
            "t - sum(sum(t, 0), 1)": t - t.sum(),
            "sum(broadcast(amax(t, 1), M, N), 1)": t.max(1, keepdims=True) * n,
            "cumsum(broadcast(amax(t, 0), M, N), 0)": np.outer(np.arange(m) + 1, t.max(0)),
            "cumsum(transpose(cumsum(t, 1)), 1)": t.cumsum(1).T.cumsum(1),
            "sum(reshape(t, M, N / 4, 4), 2)": groups.sum(2, keepdims=True),
            "argmax(sum(t, 1), 0)": rows.argmax(0, keepdims=True),
        }

    check_moves(device, expressions, dtype, m, n, layout, count)


@pytest.mark.spread(5)
def test_tiles_carried_through_loops_and_branches(device):
    body = """
        var a = x[0 +: 32, 0 +: 32];
        var b = transpose(a);
        var rows = zeros(i32, 32, 1);
        for k in 0..trips {
            let old = a;
            a = b;
            b = old;
            if k % 3 == 0 { a = transpose(a) + 1; } else if k % 3 == 1 { rows += sum(b, 1); }
            else { b = cumsum(b, 0) % 7; }
        }
        var steps = 0;
        while amax(amax(a, 0), 1) < 40 {
            a += amax(abs(b), 0);
            steps += 1;
        }"""
    x = integers((32, 32))
    for trips in (0, 1, 7):
        a, b, rows, steps = x, x.T, np.zeros((32, 1)), 0
        for k in range(trips):
            a, b = b, a
            if k % 3 == 0:
                a = a.T + 1
            elif k % 3 == 1:
                rows += b.sum(1, keepdims=True)
            else:
                b = np.fmod(b.cumsum(0), 7)
        while a.max() < 40:
            a, steps = a + np.abs(b).max(0), steps + 1
        expressions = {"a": a, "b": b, "rows": rows, "steps": steps}
        check_expressions(device, body, expressions, "i32", x=x, trips=trips)


@pytest.mark.spread(5)
def test_programs_take_different_branches(device):
    body = """
        grid i in 0..X0;
        let row = x[i, 0 +: 256];
        var result = row;
        if sum(row, 0) > 0 {
            for k in 0..i % 3 { result -= amax(result, 0); }
        } else {
            result = cumsum(row, 0);
        }
        y[i, 0 +: 256] = result + sum(result, 0);"""
    x = integers((12, 256))
    y = np.where(np.arange(12)[:, None] % 3, x - x.max(1, keepdims=True), x)
    y = np.where(x.sum(1, keepdims=True) > 0, y, x.cumsum(1))
    check(device, body, {"y": (y + y.sum(1, keepdims=True)).astype(np.int32)}, x=x)


@pytest.mark.spread(3)
def test_a_kernel_repeats_its_bits(device):
    body = """
        grid i in 0..X0 by 16;
        let t = x[i +: 16, 0 +: 128];
        y[i +: 16, 0 +: 16] = dot(t, transpose(t)) + sum(t, 1) + amax(cumsum(t, 1), 1);"""
    x, y = normal((100, 128)), poison((100, 16), "f32")
    first, second = (compute(device, body, ["y"], x=x, y=y)["y"] for _ in range(2))
    assert np.isfinite(first).all()
    assert_same(bits(first), bits(second))
