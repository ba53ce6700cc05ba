"""matmul_quant and its decoders, against the decoder of the `gguf` package."""

import gguf
import ml_dtypes
import numpy as np
import pytest

import ctilec
from harness import assert_same, generator, normal, poison, run

from .precision import ULP, assert_rounded, exact
from .views import lay_out

pytestmark = pytest.mark.conformance

# Where each format's blocks have their f16 factors.
FACTORS = {"q8_0": [0], "q4_0": [0], "q4_k": [0, 2], "q5_k": [0, 2], "q6_k": [208]}
each_format = pytest.mark.parametrize("name", FACTORS)


def kind(name):
    return gguf.GGMLQuantizationType[name.upper()]


def number(name):
    return ctilec.operation("matmul_quant").choice("format", name)


def random_rows(name, rows, depth):
    """Every bit is random, but for the factors, which have both signs and some are subnormal."""
    weights, size = gguf.GGML_QUANT_SIZES[kind(name)]
    blocks = generator(name, rows).integers(0, 256, (rows, depth // weights, size), np.uint8)
    for at in FACTORS[name]:
        blocks[..., at : at + 2] = normal((*blocks.shape[:2], 1), "f16", at, 1e-3).view(np.uint8)
    return blocks.reshape(rows, depth // weights * size)


def decoded(name, w):
    return exact(gguf.quants.dequantize(w, kind(name)))


def minima(name, w):
    """How large the part of each weight is that does not depend on its code."""
    if len(FACTORS[name]) == 1:
        return 0
    blocks = w.reshape(len(w), -1, gguf.GGML_QUANT_SIZES[kind(name)][1]).copy()
    blocks[..., :2] = 0
    return np.abs(decoded(name, blocks.reshape(w.shape)))


@pytest.mark.spread(2)
@each_format
def test_a_kernel_of_ones_own_can_use_each_decoder(device, name):
    source = f"""
        import "quants.tile";
        kernel look_up(w: in u8[N, R], ids: in i32[4], y: out f32[4, K]) {{
            grid k in 0..K by 512;
            let codes, scales, offsets = {name}(w, K, ids[0 +: 4], k, 4, 512);
            y[0 +: 4, k +: 512] = reshape(codes * scales - offsets, 4, 512);
        }}"""
    w = random_rows(name, 5, 768)
    y = run(device, source, w=w, ids=np.int32([4, 0, -1, 2]), K=768)["y"]
    assert_same(y, decoded(name, w)[[4, 0, 0, 2]] * [[1], [1], [0], [1]])


@pytest.mark.spread(2)
@each_format
def test_gather_rows_decodes(device, name):
    table = random_rows(name, 5, 768)
    ids = np.int64([[4, 0, -1], [2**32, 2, 5]])
    rows = decoded(name, table)[ids % 5] * ((ids >= 0) & (ids < 5))[..., None]
    arguments = {"table": table, "ids": ids, "format": number(name)}
    assert_same(run(device, "gather_rows", **arguments)["y"], rows)
    assert_rounded(run(device, "gather_rows", **arguments, U="bf16")["y"], rows)


def check(device, name, dtype, shape, columns, layouts="dense dense dense", result=None):
    for_a, for_w, for_c = layouts.split()
    a, w = normal(shape, dtype), random_rows(name, columns, shape[-1])
    c = lay_out(poison((*shape[:-1], columns), result or dtype), for_c)
    a = lay_out(a, for_a)
    c = run(device, "matmul_quant", a=a, w=lay_out(w, for_w), c=c, format=number(name))["c"]

    weights, info = decoded(name, w), ml_dtypes.finfo(a.dtype)
    error = (shape[-1] + 4) * ULP * (np.abs(weights) + 2 * minima(name, w))
    if a.size > 3 * shape[-1]:  # the weights may be rounded to a's type
        error += np.abs(weights) * float(info.eps) / 2 + float(info.smallest_subnormal) / 2
    assert_rounded(c, exact(a) @ weights.T, np.abs(exact(a)) @ error.T)


@pytest.mark.spread(2)
@each_format
@pytest.mark.parametrize(("dtype", "rows", "depth"), [("bf16", 1, 2304), ("f16", 4, 512)])
def test_each_format(device, name, dtype, rows, depth):
    check(device, name, dtype, (rows, depth), 19, result="f32")


@pytest.mark.spread(1)
@pytest.mark.parametrize(
    ("name", "dtype", "shape", "columns", "layouts"),
    [
        ("q4_0", "f32", (3, 32), 1, "dense dense dense"),
        ("q8_0", "f16", (2, 96), 9, "shifted padded columns"),
        ("q4_k", "f32", (3, 256), 8, "columns padded spaced"),
        ("q6_k", "f16", (2, 1, 256), 7, "padded padded padded"),
        ("q4_0", "bf16", (16, 96), 65, "dense dense dense"),
        ("q8_0", "bf16", (17, 160), 33, "odd_pitch dense padded"),
        ("q4_0", "f16", (65, 96), 130, "dense dense dense"),
        ("q4_k", "bf16", (65, 512), 72, "dense dense dense"),
        ("q5_k", "f32", (2, 3, 5, 256), 9, "interleaved dense dense"),
        ("q6_k", "bf16", (64, 256), 40, "dense dense columns"),
    ],
    ids=str,
)
def test_shapes_and_layouts(device, name, dtype, shape, columns, layouts):
    check(device, name, dtype, shape, columns, layouts)


@pytest.mark.spread(1)
@pytest.mark.parametrize("rows", [0, 1, 5])
def test_no_weights(device, rows):
    a, w = np.zeros((rows, 0), np.float16), np.zeros((3, 0), np.uint8)
    c = run(device, "matmul_quant", a=a, w=w, format=number("q4_k"))["c"]
    assert_same(c, np.zeros((rows, 3)))


@pytest.mark.spread(2)
@pytest.mark.parametrize(
    ("depth", "columns"), [(1024, 32), (1024, 96), (4096, 1), (4096, 4), (4096, 33)]
)
def test_every_column_is_written(device, depth, columns):
    w = gguf.quants.quantize(np.ones((columns, depth), np.float32), kind("q4_0"))
    c = run(device, "matmul_quant", a=np.ones((1, depth), np.float16), w=w, format=number("q4_0"))
    assert_same(c["c"], np.full((1, columns), depth))
