"""Groups that run many programs, products that are not waited for, and units that cannot transpose.

The values are small whole numbers, so every result is exact in any order.
"""

import itertools

import numpy as np
import pytest

import ctilec
from harness import SEEDS, assert_same, find_kernel, generator, integers, open_device, poison, run

from .views import lay_out

pytestmark = [pytest.mark.conformance, pytest.mark.devices("sim:sm_90a", "cuda*")]


def wide(array):
    return array.astype(np.float64)


@pytest.mark.parametrize(("batch", "rows", "end"), [(67, 130, "K"), (89, 257, "i / 128 * 16 + 16")])
def test_more_programs_than_cores(device, batch, rows, end):
    """Where the loop grows along the last axis, an odd number of programs is taken in pairs."""
    source = f"""
        kernel p(a: in f16[B, M, K], b: in f16[B, 16, K], c: out f16[B, M, 16]) {{
            grid n in 0..B, i in 0..M by 128;
            var acc = zeros(f32, 128, 16);
            for k in 0..{end} by 16 {{
                acc += dot(a[n, i +: 128, k +: 16], transpose(b[n, 0 +: 16, k +: 16]));
            }}
            c[n, i +: 128, 0 +: 16] = f16(acc);
        }}"""
    a, b = integers((batch, rows, 48), "f16", 1), integers((batch, 16, 48), "f16", 2)
    c = run(device, source, a=a, b=b, options={"threads": 256})["c"]
    seen = np.arange(48) < (48 if end == "K" else np.arange(rows)[:, None] // 128 * 16 + 16)
    assert_same(c, (wide(a) * seen) @ wide(b).mT)


@pytest.mark.parametrize("stages", [2, 3])
@pytest.mark.parametrize("depth", [0, 32, 200])
def test_a_late_product_behind_two_others(device, depth, stages):
    source = """
        kernel p(a: in f16[64, 208], b: in f16[64, 208], c: out f32[3, 64, 64], depth: i32) {
            var own = zeros(f32, 64, 64);
            var faded = zeros(f32, 64, 64);
            var top = zeros(f32, 64, 64);
            for k in 0..depth by 32 {
                let x = a[0 +: 64, k +: 32];
                let y = b[0 +: 64, k +: 32];
                own += dot(x, transpose(x));
                top = max(top, dot(y, transpose(y)));
                faded = -faded + dot(x, transpose(y));
            }
            c[0, 0 +: 64, 0 +: 64] = own;
            c[1, 0 +: 64, 0 +: 64] = faded;
            c[2, 0 +: 64, 0 +: 64] = top;
        }"""
    a, b = integers((64, 208), "f16", 1), integers((64, 208), "f16", 2)
    own, faded, top = np.zeros((3, 64, 64))
    for k in range(0, depth, 32):
        x, y = wide(a[:, k : k + 32]), wide(b[:, k : k + 32])
        own, faded, top = own + x @ x.T, x @ y.T - faded, np.maximum(top, y @ y.T)
    c = run(device, source, a=a, b=b, depth=depth, options={"stages": stages})["c"]
    assert_same(c, np.stack([own, faded, top]))


def test_two_warpgroups_take_turns_when_the_first_product_has_a_computed_operand(device):
    """The barrier for that operand may not stand inside a turn."""
    source = """
        kernel p(q: in f16[128, 16], k: in f16[48, 16], v: in f16[48, 16], o: out f32[128, 16]) {
            let query = q[0 +: 128, 0 +: 16];
            var acc = zeros(f32, 128, 16);
            for j in 0..48 by 16 {
                let scores = dot(query, transpose(-k[j +: 16, 0 +: 16]));
                acc += dot(f16(scores), v[j +: 16, 0 +: 16]);
            }
            o[0 +: 128, 0 +: 16] = acc;
        }"""
    q, k, v = (integers((rows, 16), "f16", seed) for seed, rows in enumerate((128, 48, 48)))
    assert_same(run(device, source, q=q, k=k, v=v)["o"], wide(q) @ -wide(k).T @ wide(v))


@pytest.mark.parametrize(
    ("dtype", "shape", "layouts", "flags"),
    [
        ("i8", (70, 144, 272), "dense columns", 0),
        ("i8", (257, 259, 261), "columns dense", 0),
        ("f8e4m3", (130, 264, 144), "dense columns", ctilec.FAST_MATH),
        ("f8e5m2", (256, 256, 272), "dense dense", ctilec.FAST_MATH),
        ("f8e4m3", (256, 256, 272), "dense columns", 0),
        ("f32", (256, 264, 260), "dense dense", ctilec.TF32),
    ],
    ids=str,
)
def test_units_that_cannot_transpose(device, dtype, shape, layouts, flags):
    (m, n, k), (for_a, for_b) = shape, layouts.split()
    a, b = lay_out(integers((m, k), dtype, 1), for_a), lay_out(integers((k, n), dtype, 2), for_b)
    c = poison((m, n), "i32" if dtype == "i8" else "f32")
    assert_same(
        run(device, "matmul", a=a, b=b, c=c, options={"flags": flags})["c"], wide(a) @ wide(b)
    )


@pytest.mark.parametrize(("rows", "columns"), [(128, 256), (128, 128), (64, 128), (64, 64)])
def test_each_tile_of_a_split_product(device, rows, columns):
    a, b = integers((130, 200), "bf16", 1), integers((200, 264), "bf16", 2)
    c = run(device, "matmul", a=a, b=b, c=poison((130, 264), "f32"), BM=rows, BN=columns, SPLITS=3)
    assert_same(c["c"], wide(a) @ wide(b))


@pytest.mark.devices("sim:sm_90a", "cuda:?")
def test_tf32_keeps_11_bits_and_only_on_request(device):
    if "sm_90a" not in device.target:
        pytest.skip("the card has no such unit")
    a = np.full((64, 64), 1 + 2**-10 + 2**-12, np.float32)
    b = lay_out(np.ones((64, 64), np.float32), "columns")
    for flags, total in ((0, 64.078125), (ctilec.TF32, 64.0625)):
        c = run(device, "matmul", a=a, b=b, options={"flags": flags})["c"]
        assert_same(c, np.full((64, 64), total))


@pytest.mark.parametrize(("threads", "start"), [(128, 0), (256, -64), (256, 3)])
def test_products_that_are_added_to_a_tensor_atomically(device, threads, start):
    source = f"""
        kernel p(a: in f16[M, K], b: in f16[N, K], c: inout f32[M, N]) {{
            grid k in 0..K by 32, i in 0..M by 128;
            for j in {start}..N by 64 {{
                let part = dot(a[i +: 128, k +: 32], transpose(b[j +: 64, k +: 32]));
                atomic_add(c[i +: 128, j +: 64], part);
            }}
            let narrow = dot(a[i +: 128, k +: 32], transpose(b[0 +: 16, k +: 32]));
            atomic_add(c[i +: 128, 0 +: 16], narrow);
        }}"""
    a, b, c = (
        integers((130, 72), "f16", 1),
        integers((140, 72), "f16", 2),
        integers((130, 140), "f32"),
    )
    times = (np.arange(140) >= start) * 1 + (np.arange(140) < 16)
    made = run(device, source, a=a, b=b, c=c, options={"threads": threads})["c"]
    assert_same(made, c + wide(a) @ wide(b).T * times)


# ---- Stream-K ----

TWO_SUMS = """
    kernel p<T>(a: in T[M, K], b: in T[2, 16, K], bias: in f32[M], c: out f32[M, 16], low: i32) {
        grid i in 0..M by 128;
        let row_bias = bias[i +: 128][:, none];
        var x = zeros(accum(T), 128, 16);
        var y = zeros(accum(T), 128, 16);
        for k in low * 16..K by 128 {
            let left = a[i +: 128, k +: 128];
            x += dot(left, transpose(b[0, 0 +: 16, k +: 128]));
            y += dot(left, transpose(b[1, 0 +: 16, k +: 128]));
        }
        c[i +: 128, 0 +: 16] = max(f32(x), 0.0) - f32(y) + row_bias;
    }"""


def two_sums(a, b, bias, low):
    x, y = (wide(a[:, 16 * low :]) @ wide(matrix[:, 16 * low :]).T for matrix in b)
    return np.maximum(x, 0) - y + bias[:, None]


@pytest.mark.parametrize(
    ("dtype", "rows", "depth", "low"),
    [("f16", 100, 4096, 0), ("f16", 300, 1680, 3), ("i8", 300, 2960, 1), ("f16", 130, 64, 9)],
)
def test_programs_that_are_cut_along_their_loop(device, dtype, rows, depth, low):
    """Few programs with long loops are cut into equal parts, or into shares that straddle two."""
    a, b = integers((rows, depth), dtype, 1), integers((2, 16, depth), dtype, 2)
    bias = integers((rows,), "f32", 3)
    for _ in range(2):  # the first launch must leave all as it found it
        c = run(device, TWO_SUMS, a=a, b=b, bias=bias, low=low, options={"threads": 256})["c"]
        assert_same(c, two_sums(a, b, bias, low))


def test_a_graph_whose_cut_programs_outgrow_their_memory(device):
    kernel, options = find_kernel(TWO_SUMS), ctilec.Options(threads=256)
    b, graph, steps = integers((2, 16, 4096), "f16", 2), ctilec.Graph(device.stream), []
    for rows in (20, 400):
        a, bias = integers((rows, 4096), "f16", rows), integers((rows,), "f32", 3)
        c = device.empty((rows, 16), "f32")
        tensors = (device.tensor(x) for x in (a, b, bias))
        graph.recorder.launch(kernel, ctilec.Arguments(*tensors, c, 0), options)
        steps.append((c, two_sums(a, b, bias, 0)))
    for low in (300, 0):
        graph.update(0, low=low)
        graph.replay(device.stream)
    for c, expected in steps:
        assert_same(c.numpy(), expected)


@pytest.mark.parametrize("seed", range(SEEDS // 4))
def test_random_products_on_a_few_cores(seed):
    """With few cores, small products have whole waves, and groups that take several last parts."""
    random = generator(seed)
    cores, (rows, columns) = random.integers(3, 8), random.integers((1, 1), (130, 520))
    a = integers((2, rows, 64 * random.integers(40, 70) + 8 * random.integers(8)), "f16", seed)
    b, bias = (
        integers((a.shape[-1], columns // 8 * 8 + 8), "f16", 1),
        integers((columns // 8 * 8 + 8,), "f32"),
    )
    device = open_device(f"sim:sm_90a+cores{cores}")
    c = run(device, "matmul", a=a, b=b, bias=bias, U="f32", BM=128, BN=128, SPLITS=1)["c"]
    assert_same(c, wide(a) @ wide(b) + bias)


CHAIN = """
kernel chain(k: in f16[128, 64], q: in f16[L, 64], bias: in f32[L], by_q: inout f32[L, 64],
             by_k: out f32[128, 64]) {
    let keys = k[0 +: 128, 0 +: 64];
    var sums = zeros(f32, 128, 64);
    for i in 0..L by 128 {
        let queries = q[i +: 128, 0 +: 64];
        let s = f16(dot(keys, transpose(queries)) + bias[i +: 128]);
        sums += dot(s, queries);
        let share = dot(transpose(s), keys);
        sums += dot(s + s, queries);
        atomic_add(by_q[i +: 128, 0 +: 64], share);
    }
    by_k[0 +: 128, 0 +: 64] = sums;
}"""


@pytest.mark.devices("sim:sm_90a", "cuda*")
@pytest.mark.parametrize("stages", [1, 2, 4])
def test_products_that_run_past_barriers_and_releases(device, stages):
    k, q, bias = (
        integers((128, 64), "f16", 1),
        integers((600, 64), "f16", 2),
        integers((600,), "f32"),
    )
    by_q = np.ones((600, 64), np.float32)
    made = run(device, CHAIN, k=k, q=q, bias=bias, by_q=by_q, options={"stages": stages})
    s = k.astype(np.float64) @ q.T + bias
    assert_same(made["by_k"], 3 * s @ q)
    assert_same(made["by_q"], 1 + s.T @ k)


@pytest.mark.parametrize(("window", "channels"), [((4, 16), 64), ((2, 2, 16), 128), ((32, 16), 16)])
def test_a_reshaped_window_feeds_a_product(device, window, channels):
    """It starts before the tensor, and ends past it. The last has too many rows for one TMA box."""
    images, height, width = (1, *window)[-3:]
    image = f"n +: {images}" if len(window) == 3 else "n"
    source = f"""
        kernel p(x: in f16[B, H, W, C], w: in f16[16, C], y: out f32[B, R, 16]) {{
            grid n in 0..B;
            var acc = zeros(f32, {np.prod(window)}, 16);
            for shift in -1..2 {{
                let pixels = x[{image}, shift +: {height}, -shift +: {width}, 0 +: {channels}];
                acc += dot(reshape(pixels, -1, {channels}), transpose(w[0 +: 16, 0 +: {channels}]));
            }}
            y[n, 0 +: {np.prod(window)}, 0 +: 16] = acc;
        }}"""
    x, w = integers((2, 3, 15, channels - 8), "f16", 1), integers((16, channels - 8), "f16", 2)
    y = run(device, source, x=x, w=w, R=int(np.prod(window)))["y"]
    padded = np.pad(wide(x), [(0, 1), (1, height), (1, width), (0, 0)])
    for n in range(2):
        parts = (padded[n : n + images, 1 + s :, 1 - s :][:, :height, :width] for s in (-1, 0, 1))
        assert_same(y[n], sum(parts).reshape(-1, channels - 8) @ wide(w).T)


@pytest.mark.parametrize("threads", [128, 256])
def test_windows_whose_place_comes_from_a_tile(device, threads):
    """The second program leaves at once, and the third searches again between its loops."""
    source = """
        kernel p(a: in f16[128, K], b: in f16[E, 16, K], scores: in i32[P, 8],
                 c: inout f32[P, 128, 16]) {
            grid n in 0..P;
            let own = scores[n, 0 +: 8];
            if !any(own > 0, 0) { return; }
            var acc = zeros(f32, 128, 16);
            let best = argmax(own, 0)[0];
            for k in 0..K by 32 {
                acc += dot(a[0 +: 128, k +: 32], transpose(b[best, 0 +: 16, k +: 32]));
            }
            if n == 2 {
                let worst = argmin(own, 0)[0];
                for k in 0..sum(own, 0)[0] by 32 {
                    acc += dot(a[0 +: 128, k +: 32], transpose(b[worst, 0 +: 16, k +: 32]));
                }
            }
            c[n, 0 +: 128, 0 +: 16] = acc;
        }"""
    a, b = integers((128, 320), "f16", 1), integers((8, 16, 320), "f16", 2)
    scores = np.int32([[1, 2, 3, 9, 0, 0, 0, 0], [0] * 8, [5, 5, 5, 5, 5, 1, 33, 5]])
    before = np.ones((3, 128, 16), np.float32)
    c = run(device, source, a=a, b=b, scores=scores, c=before, options={"threads": threads})["c"]
    third = wide(a) @ wide(b[6]).T + wide(a[:, :64]) @ wide(b[5, :, :64]).T
    assert_same(c, np.stack([wide(a) @ wide(b[3]).T, np.ones((128, 16)), third]))


# ---- Loops that the workers feed ----


@pytest.mark.devices("sim:sm_90a", "sim:sm_80", "cuda*")
@pytest.mark.parametrize(("taps", "low"), [(3, 16), (2, 100), (0, 0)])
def test_a_nest_of_loops_around_a_gathered_operand(device, taps, low):
    """The scales ride a step ahead, and the rows' places are divided outside the loops."""
    source = """
        kernel p(a: in f16[M, K], b: in f16[N, K], scales: in f32[M, K], c: out f32[M, N],
                 taps: i32, low: i32, by: i32) {
            let rows = iota(64) * 7 % by;
            var acc = zeros(f32, 64, 32);
            for r in -1..taps - 1 {
                for s in 0..4 by 2 {
                    for k in low / 16 * 16..K by 32 {
                        let left = a[rows + r * s, k +: 32];
                        acc += dot(left, transpose(b[s +: 32, k +: 32])) * scales[0 +: 64, k +: 1];
                    }
                }
            }
            c[0 +: 64, 0 +: 32] = acc;
        }"""
    a, b, scales = (
        integers((64, 96), "f16", 1),
        integers((32, 96), "f16", 2),
        integers((64, 96), "f32"),
    )
    left, right = np.pad(wide(a), ((0, 8), (0, 32))), np.pad(wide(b), ((0, 2), (0, 32)))
    expected = np.zeros((64, 32))
    for r, s, k in itertools.product(range(-1, taps - 1), (0, 2), range(low // 16 * 16, 96, 32)):
        rows = left[np.arange(64) * 7 % 50 + r * s, k : k + 32]
        expected += rows @ right[s : s + 32, k : k + 32].T * scales[:, k : k + 1]
    made = run(device, source, a=a, b=b, scales=scales, taps=taps, low=low, by=50)
    assert_same(made["c"], expected)


@pytest.mark.parametrize("rows", [16, 48, 160])
def test_products_whose_rows_become_the_units_columns(device, rows):
    a, b = integers((170, 1032), "f16", 1), integers((1032, 136), "f16", 2)
    c = run(device, "matmul", a=a, b=b, U="f32", BM=rows, BN=128, SPLITS=1)["c"]
    assert_same(c, wide(a) @ wide(b))
