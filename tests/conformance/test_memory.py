"""Windows, gathers, scatters, atomics and grids. Nothing is ever out of bounds."""

import numpy as np
import pytest

import ctilec
from ctilec import Status
from harness import assert_same, generator, integers, poison, raises, run

from .bodies import check, check_expressions, compute
from .precision import INTEGERS, exact, has
from .views import lay_out, load, window

pytestmark = pytest.mark.conformance

LEAST, MOST = -(2**31), 2**31 - 1
STARTS = [(0, 0), (3, 8), (-3, -5), (15, 37), (-8, 0), (0, 40), (MOST - 2, 0), (1, MOST - 7)]
STARTS += [(LEAST, 0), (2, LEAST), (2**30, 2**30)]

each_layout = pytest.mark.parametrize(
    ("dtype", "layout"),
    [
        ("f32", "dense"),
        ("f16", "dense"),
        ("u8", "padded"),
        ("bf16", "columns"),
        ("i64", "shifted"),
        ("i16", "spaced"),
    ],
)


def counting(shape, dtype, layout="dense"):
    """Elements that differ from their neighbours, from zero, and from any padding."""
    values = np.arange(np.prod(shape, dtype=int)).reshape(shape) % 97 + 10
    return lay_out(values.astype(ctilec.TYPES[dtype]), layout)


# ---- Windows ----


@pytest.mark.spread(3)
@each_layout
def test_loads_from_anywhere(device, dtype, layout):
    x = counting((16, 40), dtype, layout)
    for (i, j), end in zip(STARTS, [21, 5, 0, MOST, -4, LEAST, 13, 40, 9, 9, 9], strict=True):
        place = (x, (i, j), (8, 32))
        expressions = {
            "x[i +: 8, j +: 32]": window(*place),
            "pad(x[i +: 8, j +: 32], 5)": window(*place, pad=5),
            "x[i +: 8, j +: 32 until end]": window(*place, until=(16, end)),
            "pad(x[i +: 8 until end, j +: 32], T(end & 7))": window(
                *place, pad=end & 7, until=(end, 40)
            ),
            "x[i, j +: 32]": window(*place)[0],
            "pad(x[i +: 8, j], 3)": window(*place, pad=3)[:, 0],
            "pad(x[i, j], 2)": window(*place, pad=2)[0, 0],
        }
        check_expressions(device, "", expressions, T=dtype, x=x, i=i, j=j, end=end)


@pytest.mark.spread(3)
@each_layout
def test_stores_to_anywhere(device, dtype, layout):
    body = """
        y[0, i +: 8, j +: 32] = x[0 +: 8, 0 +: 32];
        y[1, i +: 8, j +: 32 until end] = x[0, 0 +: 32];
        y[2, i +: 8 until end, j +: 32] = x[0 +: 8, 0 +: 1];
        y[3, i, j +: 32] = 7;
        y[4, i, j] = 7;
        y[5, i +: 8, j +: 32] = 7;
        y[-1, i +: 8, j +: 32] = 7;"""
    x, before = counting((8, 32), dtype), lay_out(np.ones((5, 16, 40), ctilec.TYPES[dtype]), layout)
    rows, columns = np.ix_(np.arange(16), np.arange(40))
    for (i, j), end in zip(STARTS, [21, 5, 0, MOST, -4, LEAST, 13, 40, 9, 9, 9], strict=True):
        values = [x, np.tile(x[0], (8, 1)), np.tile(x[:, :1], 32), np.full((1, 32), 7), [[7]]]
        y = np.stack([load(np.array(value), rows - i, columns - j, pad=1) for value in values])
        y[1, :, max(end, 0) :] = y[2, max(end, 0) :] = 1
        got = compute(device, body, ["y"], x=x, y=before, i=i, j=j, end=end)["y"]
        assert_same(got, y, f"y for {i}, {j} until {end}")


@pytest.mark.spread(2)
@pytest.mark.parametrize("dtype", ctilec.TYPES)
def test_copies_of_each_type(device, dtype):
    body = "grid i in 0..X0 by 4, j in 0..X1 by 64; y[i +: 4, j +: 64] = x[i +: 4, j +: 64];"
    dtype = dtype if has(device, dtype) else "f32"
    for columns in (144, 77):
        x = lay_out(integers((9, columns), dtype), "padded")
        y = lay_out(poison(x.shape, dtype), "padded")
        assert_same(compute(device, body, ["y"], x=x, y=y)["y"], x)


@pytest.mark.spread(4)
def test_ranks_from_0_to_6(device):
    body = """
        grid a in 0..X0, b in 0..X1, c in 0..X2 by 2, d in 0..X3;
        y[a, b, c +: 2, d, 0 +: 4, 0 +: 8] = x[a, b, c +: 2, d, 0 +: 4, 0 +: 8] * factor[];
        corner[] = x[1, 2, 2, 1, 2, 4];"""
    x = counting((2, 3, 3, 2, 3, 5), "i32", "interleaved")
    check(device, body, {"y": x * 3, "corner": x[1, 2, 2, 1, 2, 4]}, x=x, factor=np.array(3, "i4"))


# ---- Grids and loops ----


@pytest.mark.spread(4)
def test_grid_visits_each_point_once(device):
    body = """
        grid a in low..high by step, b in 2..7 by 2;
        atomic_add(visits[a - low, b], 1);"""
    for low, high, step in [(0, 9, 1), (-7, 5, 3), (4, 4, 1), (5, -5, 2), (MOST - 9, MOST, 4)]:
        zeros, visits = np.zeros((2, 16, 8), np.int32)
        visits[: max(high - low, 0) : step, 2:7:2] = 1
        check(device, body, {"visits": visits}, visits=zeros.copy(), low=low, high=high, step=step)


@pytest.mark.devices("ref", "cpu*", "cuda*", "vulkan*", "sim:vulkan1.2+i64+subgroup4")
def test_more_programs_than_one_dispatch_holds(device):
    y = np.arange(2 * 66000, dtype=np.int32).reshape(2, -1)
    check(device, "grid i in 0..Y0, j in 0..Y1; y[i, j] = i * Y1 + j;", {"y": y})


@pytest.mark.spread(4)
def test_loop_counters_never_wrap(device):
    body = """
        var trips = 0;
        var last = -1;
        for k in low..high by step { trips += 1; last = k; }"""
    cases = [
        (MOST - 5, MOST, 4),
        (LEAST, MOST, 2**30),
        (0, MOST, MOST),
        (3, 3, 1),
        (MOST, LEAST, 1),
    ]
    for low, high, step in cases:
        counts = range(low, high, step)
        expressions = {"trips": len(counts), "last": counts[-1] if counts else -1}
        check_expressions(device, body, expressions, "i32", low=low, high=high, step=step)


# ---- Gathers and scatters ----


@pytest.mark.spread(3)
@each_layout
def test_gathers(device, dtype, layout):
    x, cube = counting((20, 40), dtype, layout), counting((6, 5, 24), dtype, layout)
    r, c = integers((16,), "i32", 1, -2, 23), integers((16,), "i32", 2, -4, 44)
    s, down = np.fmod(r, 7), np.arange(16)[:, None]
    body = "let r = rows[0 +: 16]; let c = columns[0 +: 16]; let s = r % 7;"
    expressions = {
        "x[r, 8 +: 32]": load(x, r[:, None], 8 + np.arange(32)),
        "x[8 +: 16, c]": load(x, 8 + down, c),
        "pad(x[r, c], 1)": load(x, r, c, pad=1),
        "x[reshape(r, 16, 1), c]": load(x, r[:, None], c),
        "x[reshape(r, 4, 4), 0 +: 16 until 11]": load(
            x, r.reshape(4, 4, 1), np.arange(16), until=(20, 11)
        ),
        "cube[s, 0 +: 4, c]": load(cube, s[:, None], np.arange(4), c[:, None]),
        "cube[0 +: 8, s, 0 +: 8]": load(cube, down[:8, None], s[:, None], np.arange(8)),
        "x[3, 39 - iota(64)]": load(x, 3, 39 - np.arange(64)),
        "x[rows[s], 2]": load(x, load(r, s).astype(int), 2),
        "x[reshape(argmax(r, 0), 1), 0 +: 8]": load(x, [[r.argmax()]], np.arange(8)),
        "sum(x[r, 0 +: 64], 0)": load(x, r[:, None], np.arange(64)).sum(0, keepdims=True),
    }
    check_expressions(device, body, expressions, x=x, cube=cube, rows=r, columns=c)


@pytest.mark.spread(2)
@pytest.mark.parametrize("dtype", INTEGERS)
def test_an_index_is_checked_before_it_is_narrowed(device, dtype):
    info = np.iinfo(ctilec.TYPES[dtype])
    values = [2, info.max, info.min, info.max // 2 + 3, 2**32 + 1, -(2**32) + 1, -1, 200]
    values = [value if info.min <= value <= info.max else 5 for value in values]
    body = """
        grid i in 0..8;
        gathered[0 +: 8] = x[ids[0 +: 8]];
        single[i] = x[ids[i]];
        windows[i, 0 +: 4] = x[ids[i] +: 4];
        clipped[i, 0 +: 8] = x[0 +: 8 until ids[i]];
        atomic_add(counts[ids[0 +: 8]], 1);"""
    x = counting((256,), "i32")
    inside = np.array([min(max(value, -100), 1000) for value in values])
    results = {
        "gathered": load(x, inside),
        "single": load(x, inside),
        "windows": load(x, inside[:, None] + np.arange(4)),
        "clipped": np.where(np.arange(8) < inside[:, None], x[:8], 0),
        "counts": 8 * (inside[:, None] == np.arange(256)).sum(0),
    }
    results = {name: result.astype(np.int32) for name, result in results.items()}
    ids = np.array(values, info.dtype)
    check(device, body, results, x=x, ids=ids, counts=np.zeros(256, np.int32))


@pytest.mark.spread(3)
@each_layout
def test_scatters(device, dtype, layout):
    body = """
        let r = rows[0 +: 16];
        let c = columns[0 +: 32];
        let t = x[0 +: 16, 0 +: 32];
        y[0, r, 0 +: 32] = t;
        y[1, 0 +: 16, c] = t;
        y[2, reshape(r, 16, 1), c] = t;
        y[3, r, columns[0 +: 16]] = reshape(amax(t, 1), 16);"""
    x, before = (
        counting((16, 32), dtype),
        lay_out(np.ones((4, 20, 40), ctilec.TYPES[dtype]), layout),
    )
    r, c = generator(1).permutation(24)[:16] - 2, generator(2).permutation(44)[:32] - 2
    y = np.ones((4, 24, 44))  # with a margin for what is dropped, which negative indices reach too
    y[0, r, :32], y[1][:16, c], y[2, r[:, None], c] = exact(x), exact(x), exact(x)
    y[3, r, c[:16]] = exact(x).max(1)
    got = compute(device, body, ["y"], x=x, rows=r.astype("i4"), columns=c.astype("i4"), y=before)
    assert_same(got["y"], y[:, :20, :40])


@pytest.mark.spread(4)
def test_one_of_colliding_stores_stays(device):
    body = "grid i in 0..X0 by 128; let v = x[i +: 128]; y[v % 5] = v;"
    x = generator(0).permutation(512).astype(np.int32) * 65537
    y = compute(device, body, ["y"], x=x, y=poison((5,), "i32"))["y"]
    assert np.isin(y, x).all()
    assert_same(y % 5, np.arange(5))


# ---- A program's own stores ----


@pytest.mark.parametrize("dtype", ["f32", pytest.param("f16", marks=pytest.mark.spread(4))])
def test_loads_and_stores_keep_their_order(device, dtype):
    """Each access pairs elements with other threads than the one before it."""
    body = """
        grid p in 0..X0;
        let back = 31 - iota(32);
        x[p, 0 +: 32, 0 +: 32] = transpose(x[p, 0 +: 32, 0 +: 32]);
        let flipped = x[p, back, 0 +: 32];
        x[p, 0 +: 32, 0 +: 32] = flipped + 1;
        x[p, 5, 0 +: 32] = x[p, 0 +: 32, 9];
        x[p, 0 +: 32, 2] = 3;
        for k in 1..4 {
            x[p, 0 +: 32, k +: 32] = x[p, 0 +: 32, 0 +: 32];
            x[p, k, 0] = x[p, 31, 31];
        }
        y[p, 0 +: 32, 0 +: 32] = f32(x[p, 0 +: 32, back]);"""
    before = counting((3, 32, 32), dtype)
    x = exact(before).swapaxes(1, 2)[:, ::-1] + 1
    x[:, 5] = x[:, :, 9].copy()
    x[:, :, 2] = 3
    for k in range(1, 4):
        x[:, :, k:] = x[:, :, :-k].copy()
        x[:, k, 0] = x[:, 31, 31]
    check(device, body, {"x": x, "y": x[:, :, ::-1]}, x=before)


@pytest.mark.spread(4)
def test_scalar_updates_happen_once(device):
    body = """
        grid p in 0..X0;
        for k in 0..5 { x[p, 0] = x[p, 0] * 2 + 1; }
        x[p, 1 +: 2] = x[p, 1 +: 2] + x[p, 0];
        while x[p, 3] < 50 { x[p, 3] = x[p, 3] + 9; }
        atomic_add(x[p, 4], x[p, 3]);
        x[p, 5] = x[p, 4];"""
    before = counting((4, 6), "i32")
    x = before.copy()
    x[:, 0] = x[:, 0] * 32 + 31
    x[:, 1:3] += x[:, :1]
    x[:, 3] += -((x[:, 3] - 50) // 9) * 9
    x[:, 5] = x[:, 4] = x[:, 4] + x[:, 3]
    check(device, body, {"x": x}, x=before)


@pytest.mark.spread(4)
def test_in_place_through_may_alias(device):
    source = """
        kernel reverse(x: in f32[M, N], y: out f32[M, N] may_alias x) {
            grid i in 0..M;
            let row = x[i, N - 1 - iota(512)];
            y[i, 0 +: 512] = row;
        }"""
    x = counting((3, 500), "f32")
    assert_same(run(device, source, x=x, y=x)["y"], x[:, ::-1])


# ---- Atomics ----


def has_atomics(device, dtype):
    portable = device.target.startswith(("apple", "vulkan")) and "+atomic_i64" not in device.target
    return "64" not in dtype or not portable


ATOMIC_TYPES = ["i32", "u32", "f32", "i64", "u64"]


@pytest.mark.spread(4)
@pytest.mark.parametrize("dtype", [*ATOMIC_TYPES, "f16"])
def test_colliding_atomic_adds_all_apply(device, dtype):
    body = """
        grid i in 0..X0 by 128;
        atomic_add(bins[ids[i +: 128]], x[i +: 128]);
        atomic_add(bins[1 +: 8], x[i +: 8]);
        atomic_add(bins[0], x[i]);"""
    x, ids = integers((700,), dtype, 1), integers((700,), "i32", 2, -2, 13)
    arguments = {"x": x, "ids": ids, "bins": lay_out(np.ones(11, x.dtype), "shifted")}
    if not has_atomics(device, dtype):
        with raises(Status.UNSUPPORTED):
            compute(device, body, inout=["bins"], **arguments)
        return
    bins = 1 + exact(x) @ (ids[:, None] == np.arange(11))
    bins[1:9] += load(x, np.arange(0, 700, 128)[:, None] + np.arange(8)).sum(0)
    bins[0] += exact(x[::128]).sum()
    check(device, body, {"bins": bins}, **arguments)


@pytest.mark.spread(3)
@pytest.mark.parametrize("shape", [(1, 1), (2, 4), (16, 64)], ids=str)
@pytest.mark.parametrize("dtype", ATOMIC_TYPES[:4])
def test_atomics_return_the_old_values(device, dtype, shape):
    """A tile smaller than the group lies in several threads, of which only one may act."""
    body = """
        let v = x[0 +: M, 0 +: N];
        old[0, 0 +: N, 0 +: M] = transpose(atomic_add(cells[0, 0 +: M, 0 +: N], v));
        old[1, 0 +: N, 0 +: M] = transpose(atomic_min(cells[1, 0 +: M, 0 +: N], v));
        old[2, 0 +: N, 0 +: M] = transpose(atomic_max(cells[2, 0 +: M, 0 +: N], v));
        old[3, 0 +: N, 0 +: M] = transpose(atomic_swap(cells[3, 0 +: M, 0 +: N], v));
        old[4, 0 +: N, 0 +: M] = transpose(atomic_cas(cells[4, 0 +: M, 0 +: N], v, v + 9));
        old[5, 0 +: N, 0 +: M] = transpose(atomic_add(cells[5, 0 +: M, 0 +: N], v));"""
    dtype = dtype if has_atomics(device, dtype) else "i32"
    x, before = integers(shape, dtype, 1, -2, 3), integers((5, *shape), dtype, 2, -2, 3)
    if dtype == "u32":
        x, before = x << 30, before << 30
    swapped = np.where(before[4] == x, x + 9, before[4])
    cells = [before[0] + x, np.minimum(before[1], x), np.maximum(before[2], x), x, swapped]
    old = np.concatenate([before, np.zeros_like(before[:1])]).swapaxes(1, 2)
    results = {"cells": np.stack(cells), "old": old}
    check(device, body, results, x=x, cells=before, M=shape[0], N=shape[1])


def test_atomics_hand_out_each_ticket_once(device):
    body = """
        grid p in 0..TICKETS0;
        let first = atomic_add(counters[0], 256);
        blocks[first +: 256] = first + iota(256);
        tickets[p, 0 +: 64] = atomic_add(counters[full(i32, 1, 64)], 1);
        if atomic_cas(counters[2], 0, p + 1) == 0 { atomic_add(counters[3], 1); }"""
    out = {"blocks": poison((9 * 256,), "i32"), "tickets": poison((9, 64), "i32")}
    got = compute(device, body, out, ["counters"], counters=np.zeros(4, np.int32), **out)
    assert_same(got["blocks"], np.arange(9 * 256))
    assert_same(np.sort(got["tickets"], None), np.arange(9 * 64))
    assert_same(got["counters"][[0, 1, 3]], [9 * 256, 9 * 64, 1])


@pytest.mark.spread(4)
def test_float_atomic_min_and_max_order_signs_and_skip_nan(device):
    body = """
        let v = reshape(x[0 +: 8], 8, 1);
        atomic_min(least[0 +: 8, 0 +: 8], v);
        atomic_max(most[0 +: 8, 0 +: 8], v);"""
    x = np.float32([-np.inf, -5, -1, -0.0, 1, 5, np.inf, np.nan])
    results = {"least": np.fmin(x[:, None], x), "most": np.fmax(x[:, None], x)}
    check(device, body, results, x=x, least=np.tile(x, (8, 1)), most=np.tile(x, (8, 1)))


# ---- Reports to the host ----


@pytest.mark.spread(5)
def test_assert_and_print(device):
    body = """
        grid i in 0..X0 by 64;
        print("start", i);
        assert(x[i +: 64] >= 0, "a negative id");"""
    x, lines = integers((200,), low=0), []
    compute(device, body, printed=lines, x=x)
    assert sorted(int(line.split()[-1]) for line in lines if "start" in line) == [0, 64, 128, 192]
    x[133] = -1
    with raises(Status.ASSERTION_FAILED, "a negative id"):
        compute(device, body, x=x)
    compute(device, body, x=x[:100])
