"""Products that a CPU makes with its instructions for bytes and for bf16, against NumPy."""

import numpy as np
import pytest

from harness import SEEDS, assert_close, assert_same, generator, integers, normal, run
from programs.decoders import Decoder
from quantized import FORMATS, decoded, offsets, random_rows

from .precision import ULP, exact

pytestmark = [pytest.mark.conformance, pytest.mark.devices("cpu", "cpu:x86-64-*")]


@pytest.mark.parametrize(
    ("m", "n", "k", "order"), [(70, 100, 700, "C"), (9, 70, 130, "F"), (130, 300, 64, "F")]
)
def test_bytes_are_exact_at_their_extremes(device, m, n, k, order):
    a, b = (
        generator(str(m)).choice(np.int8([-128, -127, -1, 3, 127]), shape)
        for shape in [(m, k), (k, n)]
    )
    a[:2], b[:, :2] = [[-128], [127]], [-128, 127]
    assert_same(run(device, "matmul", a=a, b=np.array(b, order=order))["c"], np.int64(a) @ b)


@pytest.mark.parametrize(("m", "n", "k", "order"), [(70, 100, 700, "C"), (17, 70, 33, "F")])
def test_bf16_sums_in_f32(device, m, n, k, order):
    a, b = (
        integers((m, k), "bf16", low=-100, high=100),
        integers((k, n), "bf16", 1, low=-100, high=100),
    )
    assert_same(
        run(device, "matmul", a=a, b=np.array(b, order=order), U="f32")["c"], exact(a) @ exact(b)
    )


def test_attention_in_bf16(device):
    q, k, v = (normal((1, 2, 150, 64), "bf16", seed) for seed in range(3))
    weights = np.tril(np.exp(exact(q) @ exact(k).mT / 8))
    weights /= weights.sum(-1, keepdims=True)
    o = run(device, "attention", q=q, k=k, v=v, causal=True)["o"]
    assert_close(o, weights @ exact(v), 2**-7 * weights @ np.abs(exact(v)))


@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_random_formats_with_a_row_in_each_lane(device, seed):
    decoder = Decoder.draw(seed)
    arguments, expected = decoder.inputs(seed, rounded=False)
    assert_same(run(device, decoder.source_by_lanes(), **arguments)["c"], expected)


@pytest.mark.parametrize(
    ("dtype", "m", "n", "k"),
    [("f32", 3, 3, 3), ("f16", 1, 5, 7), ("i8", 4, 2, 9), ("f32", 2, 2, 0)],
)
def test_many_tiny_products(device, dtype, m, n, k):
    a, b = integers((2, 150, m, k), dtype), integers((150, k, n), dtype, 1)
    bias = integers((n,), "i32" if dtype == "i8" else dtype)
    assert_same(run(device, "matmul", a=a, b=b, bias=bias)["c"], exact(a) @ exact(b) + bias)


@pytest.mark.parametrize(
    ("statement", "finish"),
    [
        ("atomic_add(y[0 +: 16], sums);", lambda sums: sums + 1),
        ("y[0 +: 16] = cumsum(sums, 0);", np.cumsum),
        ("y[0 +: 16] = take(sums, 15 - iota(16), 0);", np.flip),
    ],
)
def test_sums_of_bytes_that_are_used_one_at_a_time(device, statement, finish):
    source = f"""
        kernel p(w: in i8[8, 16], x: in i8[8], y: inout i32[16]) {{
            let sums = reshape(sum(i32(w[0 +: 8, 0 +: 16]) * i32(x[0 +: 8])[:, none], 0), 16);
            {statement}
        }}"""
    w, x = (integers(shape, "i8", low=-128, high=127) for shape in [(8, 16), (8,)])
    y = run(device, source, w=w, x=x, y=np.ones(16, np.int32))["y"]
    assert_same(y, finish(np.int64(x) @ w))


# ---- Activations that may be rounded to 8 bits ----


def held_by_8_bits(*shape):
    """Each 32 values are a power of two times integers, of which the largest is 127 or 0."""
    random, blocks = generator(str(shape)), np.prod(shape) // 32
    codes = random.integers(-127, 128, (blocks, 32))
    codes[np.arange(blocks), random.integers(0, 32, blocks)] = random.choice([-127, 127], blocks)
    codes[0], codes[1], codes[-1] = 127, -127, 0
    return np.float32(codes * 2.0 ** random.integers(-9, -3, (blocks, 1))).reshape(shape)


def check_product(device, name, rows, columns, depth, error=100 * ULP, **more):
    a, w = held_by_8_bits(rows, depth), random_rows(name, columns, depth)
    weights, bias = decoded(name, w), normal((columns,))
    c = run(
        device,
        "matmul_quant",
        a=a,
        w=w,
        format=FORMATS[name].number,
        allow_int8=1,
        bias=bias,
        **more,
    )["c"]
    size = np.abs(a) @ (np.abs(weights) + 2 * offsets(name, w)).T + np.abs(bias)
    assert_close(c, a @ weights.T + bias, error * size)


@pytest.mark.parametrize("name", FORMATS)
def test_every_format(device, name):
    check_product(device, name, 1 + 4 * (FORMATS[name].number % 2), 37, 1280)


@pytest.mark.parametrize(
    ("name", "rows", "columns", "depth"),
    [("q4_0", 1, 5, 96), ("q8_0", 2, 70, 384), ("q6_k", 67, 33, 512), ("iq4_nl", 3, 64, 576)],
)
def test_ragged_tiles(device, name, rows, columns, depth):
    check_product(device, name, rows, columns, depth)


@pytest.mark.parametrize("name", ["q4_k", "q5_0"])
def test_many_rows_may_meet_in_bf16(device, name):
    check_product(device, name, 70, 100, 512, error=2**-8, allow_rounding=1)


@pytest.mark.parametrize(("name", "slots"), [("q4_k", 1), ("mxfp4", 3)])
def test_experts(device, name, slots):
    a, w = held_by_8_bits(2, slots, 512), random_rows(name, 4, 37, 512)
    ids = np.int64([[3, -1, 0], [2**32, 4, 3]])
    chosen = decoded(name, w)[ids % 4] * ((ids >= 0) & (ids < 4))[..., None, None]
    c = run(device, "matmul_experts", a=a, w=w, ids=ids, format=FORMATS[name].number, allow_int8=1)[
        "c"
    ]
    assert_close(
        c,
        (chosen @ a[..., None])[..., 0],
        300 * ULP * (np.abs(chosen) @ np.abs(a[..., None]))[..., 0],
    )
