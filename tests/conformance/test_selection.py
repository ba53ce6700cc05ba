"""The forms for quantised, sorting and recurrent kernels."""

import numpy as np
import pytest

import ctilec
import harness
from ctilec import Status

from .bodies import check, check_expressions, whole

pytestmark = [pytest.mark.conformance, pytest.mark.spread(3)]


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((256,), 0, "f32"),
        ((8, 32), 1, "bf16"),
        ((16, 8), 0, "i8"),
        ((2, 4, 4), 1, "u32"),
        ((4, 1), 1, "f32"),
    ],
)
def test_sort_is_stable_with_nan_last(device, shape, axis, dtype):
    x = harness.integers(shape, dtype)
    if harness.is_float(dtype):
        x.reshape(-1)[::3] = np.resize([np.nan, -0.0, np.inf, -np.nan, -np.inf], len(x.flat[::3]))
    wide = x.astype(np.float64)
    order = np.argsort(wide, axis, kind="stable")
    expressions = {
        f"argsort(t, {axis})": order,
        f"sort(t, {axis})": np.take_along_axis(wide, order, axis),
    }
    check_expressions(device, f"let t = x[{whole(shape)}];", expressions, x=x)


@pytest.mark.parametrize("dtype", ["f32", "f16", "u8", "bool"])
def test_take(device, dtype):
    x = harness.integers((16, 64), dtype)
    ids = harness.integers((16, 128), low=-3, high=70)
    wide = x.astype(np.float64)

    def taken(ids, axis):
        inside = (ids >= 0) & (ids < x.shape[axis])
        return np.take_along_axis(wide, np.where(inside, ids, 0), axis) * inside

    expressions = {
        "take(t, ids[0 +: 16, 0 +: 128], 1)": taken(ids, 1),
        "take(t, ids[0 +: 4, 0 +: 64], 0)": taken(ids[:4, :64], 0),
        "take(t, ids[0, 0 +: 2], -1)": taken(ids[:1, :2], 1),
        "take(t, 63 - iota(64), 1)": wide[:, ::-1],
        "take(t, at, 0)": wide[5:6],
        "flip(t, 0)": wide[::-1],
        "t[at, :]": wide[5],
        "t[at, -at]": 0,
        "t[8 +: 8, argmax(ids[0, 0 +: 64], 0)]": wide[8:, ids[0, :64].argmax()],
    }
    check_expressions(device, "let t = x[0 +: 16, 0 +: 64];", expressions, x=x, ids=ids, at=5)


RECURRENCE = """
    fn chain(a1, b1, a2, b2) { return a1 * a2, a2 * b1 + b2; }
    kernel recur(a: in i32[M, N], b: in i32[M, N], h: out i32[M, N], top: out i32[M, N],
                 const AXIS: i32) {
        let gains, states = scan(chain, AXIS, a[0 +: 8, 0 +: 256], b[0 +: 8, 0 +: 256]);
        h[0 +: 8, 0 +: 256] = states;
        top[0 +: 8, 0 +: 256] = scan(max, AXIS, b[0 +: 8, 0 +: 256]);
    }"""


@pytest.mark.parametrize("axis", [0, 1])
def test_scan_of_a_function_that_does_not_commute(device, axis):
    a = harness.integers((7, 250), low=-1, high=2) | 1
    b = harness.integers((7, 250), seed=1, low=-999, high=999)
    expected = np.moveaxis(b.copy(), axis, 0)
    for t in range(1, len(expected)):
        expected[t] += np.moveaxis(a, axis, 0)[t] * expected[t - 1]
    got = harness.run(device, RECURRENCE, a=a, b=b, AXIS=axis)
    harness.assert_same(got["h"], np.moveaxis(expected, 0, axis))
    harness.assert_same(got["top"], np.maximum.accumulate(b, axis))


@pytest.mark.parametrize("axis", [0, 1])
def test_scans_from_the_end(device, axis):
    source = f"""fn first_that_is_set(a, b) {{ return a != 0 ? a : b; }}
    kernel k(x: in i8[8, 64], y: out i32[2, 8, 64]) {{
        let t = x[0 +: 8, 0 +: 64];
        y[0, 0 +: 8, 0 +: 64] = cumsum(t * 25, {axis}, reverse = true);
        y[1, 0 +: 8, 0 +: 64] = scan(first_that_is_set, {axis}, t / 4, reverse = true);
    }}"""
    x = harness.integers((8, 64), "i8")
    flipped = np.flip(x, axis).astype(np.int32)
    first = np.frompyfunc(lambda a, b: a or b, 2, 1).accumulate(np.trunc(flipped / 4), axis)
    expected = np.flip([np.cumsum(flipped * 25, axis), first.astype(int)], axis + 1)
    harness.assert_same(harness.run(device, source, x=x)["y"], expected)


@pytest.mark.parametrize("dtype", ["i8", "u16"])
def test_updates_of_narrow_integers_wrap(device, dtype):
    body = f"""
        y[0 +: 8] += x[0 +: 8];
        y[0 +: 8] <<= count;
        var v = x[0 +: 8];
        v *= {dtype}(100);
        v &= ~1;
        y[0 +: 8] -= v;"""
    x, y = (harness.integers((8,), dtype, seed, 0, 127) for seed in (0, 1))
    expected = (((y.astype(int) + x) << 3) - (x.astype(int) * 100 & ~1)).astype(x.dtype)
    check(device, body, {"y": expected}, x=x, y=y, count=3)


@pytest.mark.parametrize("dtype", ["u8", "i16", "u32", "i64"])
def test_bitcast_between_widths(device, dtype):
    x = harness.integers((4, 256), "u8", high=256).view(ctilec.to_dtype(dtype))
    results = {name: x.view(ctilec.to_dtype(name[3:])) for name in ("as_i8", "as_u16", "as_i32")}
    body = f"let t = x[{whole(x.shape)}];" + "".join(
        f"{name}[{whole(value.shape)}] = bitcast({name[3:]}, t);" for name, value in results.items()
    )
    check(device, body, results, x=x)


def test_bf16_truncate(device):
    x = harness.normal((64,))
    expected = (x.view(np.uint32) & 0xFFFF0000).view(np.float32)
    check_expressions(device, "", {"bf16_truncate(x[0 +: 64])": expected}, x=x)


@pytest.mark.parametrize(
    ("start", "step"), [(1, 3), (-5, 2), (90, -7), (4, 0), (3, 2**30), (-(2**31), 2**30 + 1)]
)
def test_strided_windows(device, start, step):
    x = harness.integers((100, 16), "f32", low=1, high=99)
    at = start + step * np.arange(32)
    rows = np.where(((at >= 0) & (at < 100))[:, None], x[np.clip(at, 0, 99)], 0)
    expressions = {
        "x[start +: 32 by step, 0 +: 16]": rows,
        "x[start +: 32 by step until 50, 1 +: 4 by 4]": rows[:, 1::4] * (at < 50)[:, None],
    }
    check_expressions(device, "", expressions, x=x, start=start, step=step)


def test_unrolled_loop_slices_tiles_and_stores_with_a_step(device):
    x = harness.integers((4, 16), "f32")
    body = """
        let t = x[0 +: 4, 0 +: 16];
        var total = zeros(f32, 16);
        for const n in 0..4 { total += t[n, 0 +: 16] * f32(n); y[n +: 16 by 4] = total; }"""
    expected = np.cumsum(x * np.arange(4)[:, None], 0).T.reshape(-1)
    check(device, body, {"y": expected}, x=x)


@pytest.mark.parametrize(("left", "right", "dtype"), [(4, 4, "f16"), (1, 2, "f32"), (2, 1, "i8")])
def test_batched_dot(device, left, right, dtype):
    a, b = harness.integers((left, 16, 32), dtype), harness.integers((right, 32, 16), dtype)
    expected = a.astype(np.float64) @ b.astype(np.float64)
    expression = f"dot(a[{whole(a.shape)}], b[{whole(b.shape)}])"
    check_expressions(device, "", {expression: expected}, a=a, b=b)


UNPACK = """
    kernel unpack(w: in u8[N, BYTES], y: out f32[N, BYTES / 34 * 32]) {
        let scales = view(w, f16, BYTES / 34, 17);
        let values = view(w, i8, BYTES / 34, 34);
        grid n in 0..N, block in 0..BYTES / 34;
        y[n, block * 32 +: 32] = f32(scales[n, block, 0]) * f32(values[n, block, 2 +: 32]);
    }"""


@pytest.mark.parametrize(("rows", "blocks"), [(3, 8), (5, 3), (0, 2)])
def test_views_of_blocks(device, rows, blocks):
    packed = np.zeros((rows, blocks), [("scale", "<f2"), ("values", "i1", 32)])
    packed["scale"] = harness.integers((rows, blocks), "f16")
    packed["values"] = harness.integers((rows, blocks, 32), "i8", low=-128, high=128)
    expected = packed["scale"].astype(np.float64)[..., None] * packed["values"]
    y = harness.run(device, UNPACK, w=packed.view(np.uint8))["y"]
    harness.assert_same(y, expected.reshape(rows, blocks * 32))


def test_a_store_through_a_view_is_seen_through_the_tensor(device):
    x = harness.integers((1024,), "u32", high=2**31)
    body = """
        let bytes = view(x, u8, X0, 4);
        bytes[1023 - iota(1024), 1] = u8(7);
        y[0 +: 1024] = x[0 +: 1024];"""
    expected = x & 0xFFFF00FF | 0x700
    check(device, body, {"x": expected, "y": expected}, x=x)


@pytest.mark.devices("ref", "sim:sm_90a", "cuda*", "vulkan*")
def test_a_view_is_compiled_for_its_own_alignment(device):
    body = "y[0 +: 4, 0 +: 16] = view(x, f32, 4, width)[0 +: 4, 0 +: 16];"
    source = f"kernel k(x: in f32[N], y: out f32[4, 16], width: i32) {{ {body} }}"
    for width in (16, 15, 12):
        x = harness.integers((4 * width,), "f32", low=1)
        expected = np.pad(x.reshape(4, width), ((0, 0), (0, 16 - width)))
        harness.assert_same(harness.run(device, source, x=x, width=width)["y"], expected)


@pytest.mark.devices("ref")
@pytest.mark.parametrize(
    ("w", "words"),
    [
        (np.zeros((2, 70), np.uint8), "'w' has 70 bytes"),
        (np.zeros((2, 69), np.uint8)[:, :68], "multiples of that type's size"),
        (np.zeros((2, 70), np.uint8)[:, 1:69], "multiples of that type's size"),
        (np.zeros((2, 136), np.uint8)[:, ::2], "stride 1"),
    ],
)
def test_views_are_checked_at_each_launch(device, w, words):
    harness.run(device, UNPACK, w=np.zeros((2, 68), np.uint8))
    with harness.raises(Status.INVALID_ARGUMENT, "test.tile:3:", words):
        harness.run(device, UNPACK, w=w)
