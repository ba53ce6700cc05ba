"""The block formats, against the `gguf` package: decoders, quantisers and matmul_quant."""

import ml_dtypes
import numpy as np
import pytest

import ctilec
import formats
from ctilec import Status
from harness import assert_close, assert_same, generator, normal, open_device, poison, raises, run
from quantized import FORMATS, WRITABLE, blocks_of, decoded, encoded, offsets, random_rows

from .precision import ULP, assert_rounded, exact
from .views import lay_out

pytestmark = pytest.mark.conformance

each_format = pytest.mark.parametrize("name", FORMATS)
each_writable_format = pytest.mark.parametrize("name", WRITABLE)


def number(name):
    return ctilec.operation("matmul_quant").choice("format", name)


def test_what_follows_from_the_rows_is_up_to_date():
    for path, text in formats.files().items():
        assert path.read_text() == text, "run tools/formats.py"


# ---- Decoding ----


@pytest.mark.spread(2)
@each_format
def test_gather_rows_decodes(device, name):
    table = random_rows(name, 5, 768)
    ids = np.int64([[4, 0, -1], [2**32, 2, 5]])
    rows = decoded(name, table)[ids % 5] * ((ids >= 0) & (ids < 5))[..., None]
    assert_same(run(device, "gather_rows", table=table, ids=ids, format=number(name))["y"], rows)


@each_format
def test_rows_may_start_at_any_multiple_of_the_alignment(name):
    dense, alignment = random_rows(name, 2, 40, 256), FORMATS[name].alignment
    w = np.zeros((2, 41, dense.shape[-1] + alignment), np.uint8)[:, 1:, alignment:]
    w[...] = dense
    y = run(open_device("ref"), "dequantize_rows", w=w, format=number(name))["y"]
    assert y.dtype == np.float32
    assert_same(y, decoded(name, dense))


@pytest.mark.spread(1)
@pytest.mark.parametrize(("name", "depth"), [("q5_0", 96), ("q3_k", 256), ("nvfp4", 576)])
def test_decoded_rows_are_rounded_to_their_type(device, name, depth):
    w = random_rows(name, 2, 3, depth)
    y = run(device, "dequantize_rows", w=w, format=number(name), T="bf16")["y"]
    assert_rounded(y, decoded(name, w))


@pytest.mark.spread(2)
@pytest.mark.parametrize(("name", "flushed"), [("mxfp4", 2.0**-122), ("nvfp4", 0)])
def test_every_scale_of_eight_bits(device, name, flushed):
    w = random_rows(name, 256, 64)
    w[:, 0] = np.arange(256)
    with np.errstate(over="ignore"):
        expected = decoded(name, w)
    y = run(device, "dequantize_rows", w=w, format=number(name))["y"]
    assert_close(y, expected, np.where(w[:, :1] < 2, flushed, 0))


@pytest.mark.devices("ref")
@pytest.mark.parametrize("name", ["q8_0", "q4_0", "q4_k", "q5_k", "q6_k"])
def test_the_decoders_that_have_names(device, name):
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


ONE_BLOCK = """
    import "quants.tile";
    kernel one_block(w: in u8[N, R], y: out f32[N, K], const format: Format) {
        const BK = block_weights(format);
        grid n in 0..N, k in 0..K by BK;
        let codes, scales, offsets = decode_integers(format, w, K, n + iota(1), k, 1, BK);
        y[n, k +: BK] = reshape(f32(i8(codes)) * scales - offsets, BK);
    }"""


@pytest.mark.devices("ref")
@each_format
def test_integer_codes_fit_a_byte(device, name):
    w = random_rows(name, 16, 512)
    assert_same(run(device, ONE_BLOCK, w=w, K=512, format=number(name))["y"], decoded(name, w))


@pytest.mark.spread(1)
@pytest.mark.parametrize(("name", "axes"), [("q4_0", 1), ("q5_1", 2), ("q8_0", 3)])
def test_leading_axes_take_scalars_and_tiles(device, name, axes):
    extents, indices = ", ".join("ABC"[:axes]), ", ".join(["pages[0 +: 4]", "1", "2"][:axes])
    source = f"""
        import "quants.tile";
        kernel swap(w: inout u8[{extents}, N, R], pages: in i32[4], x: in f32[4, 64],
                    y: out f32[4, 64]) {{
            y[0 +: 4, 0 +: 64] = dequantize(Format.{name}, w, 64, iota(4), 0, 4, 64, {indices});
            quantize(Format.{name}, w, 64, 4 + iota(4), 0, x[0 +: 4, 0 +: 64], {indices});
        }}"""
    w, x = random_rows(name, *[3] * axes, 8, 64), normal((4, 64))
    made = run(device, source, w=w, pages=np.int32([2, 0, 1, 3]), x=x)
    at = ([2, 0, 1], 1, 2)[:axes]
    assert_same(made["y"], np.vstack([decoded(name, w[(*at, [0, 1, 2])]), np.zeros(64)]))
    w[(*at, [4, 5, 6])] = encoded(name, x[:3])
    assert_same(made["w"], w)


# ---- Quantising ----


def hard_rows():
    """Blocks of many magnitudes. Some have extremes that tie, and most have values on the borders
    between two codes, where any other rounding of a scale or a product would show."""
    random = generator("hard")
    x = np.float32(random.standard_normal((6, 96, 32)))
    x[1] = random.integers(-8, 9, x[1].shape)
    for part, (low, high) in zip(x[2:], [(-254, 254), (-32, 32), (0, 30), (0, 62)], strict=True):
        part[:] = random.integers(low, high, part.shape)
        part[:, :2] = [high, low]
    x *= np.float32(10 ** random.uniform(-6, 2, (6, 96, 1)))
    x[0, :2] = [[0], [1.5]]
    return x.reshape(2, 32, 288)


@pytest.mark.spread(2)
@each_writable_format
def test_quantised_rows_have_the_bytes_of_the_reference(device, name):
    x = hard_rows()
    w = run(device, "quantize_rows", x=x, format=number(name))["w"]
    assert_same(w, encoded(name, x))


@pytest.mark.spread(1)
@pytest.mark.parametrize(("name", "dtype"), [("q8_0", "f16"), ("q4_0", "bf16"), ("q5_1", "f32")])
def test_scatter_rows_quantises(device, name, dtype):
    table, ids = random_rows(name, 6, 96), np.int64([[4, -1, 0], [2**32 + 1, 6, 3]])
    x = lay_out(normal((2, 3, 96), dtype), "padded")
    made = run(device, "scatter_rows", table=table, ids=ids, x=x, format=number(name))["table"]
    table[[4, 0, 3]] = encoded(name, x[[0, 0, 1], [0, 2, 2]])
    assert_same(made, table)


@pytest.mark.devices("ref", "gpu")
@each_writable_format
def test_a_nan_spoils_its_own_block(device, name):
    x = normal((96,))
    x[40] = np.nan
    w = run(device, "quantize_rows", x=x, format=number(name))["w"]
    assert np.isnan(decoded(name, w)[32:64]).all()
    assert_same(blocks_of(name, w)[::2], encoded(name, x.reshape(3, 32)[::2]))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"x": normal((256,)), "format": 3}, "q4_k can only be read; the formats that can be"),
        ({"x": normal((40,)), "format": 1}, "'x' is f32[40], but q8_0 has blocks of 32 weights"),
        ({"x": normal((32,)), "format": 0}, "'format' must say what 'w' holds"),
        ({"x": normal((64,)), "w": poison(34, "u8"), "format": 1}, "hold 32 weights of q8_0"),
        ({"x": normal((2, 32)), "w": poison((2, 22), "u8")[:, :20], "format": 6}, "of 4 bytes"),
    ],
)
def test_what_cannot_be_quantised_is_refused(arguments, words):
    with raises(Status.INVALID_ARGUMENT, words):
        run(open_device("ref"), "quantize_rows", **arguments)


# ---- matmul_quant ----


def check(device, name, dtype, shape, columns, layouts="dense dense dense", result=None):
    for_a, for_w, for_c = layouts.split()
    a, w = normal(shape, dtype), random_rows(name, columns, shape[-1])
    c = lay_out(poison((*shape[:-1], columns), result or dtype), for_c)
    a = lay_out(a, for_a)
    c = run(device, "matmul_quant", a=a, w=lay_out(w, for_w), c=c, format=number(name))["c"]

    weights, info = decoded(name, w), ml_dtypes.finfo(a.dtype)
    error = (shape[-1] + 4) * ULP * (np.abs(weights) + 2 * offsets(name, w))
    if a.size > 3 * shape[-1]:  # the weights may be rounded to a's type
        error += np.abs(weights) * float(info.eps) / 2 + float(info.smallest_subnormal) / 2
    assert_rounded(c, exact(a) @ weights.T, np.abs(exact(a)) @ error.T)


@pytest.mark.in_turn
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
        ("q4_k", "f16", (2, 1280), 70, "padded dense columns"),
        ("q5_k", "f32", (3, 512), 33, "dense dense padded"),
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
    w = encoded("q4_0", np.ones((columns, depth)))
    c = run(device, "matmul_quant", a=np.ones((1, depth), np.float16), w=w, format=number("q4_0"))
    assert_same(c["c"], np.full((1, columns), depth))


@pytest.mark.devices("sim:sm_80", "sim:apple8", "gpu")
@pytest.mark.parametrize(("batch", "columns", "limit"), [((2, 1), 40, 0), ((), 2100, 100_000)])
def test_many_rows_with_room_for_all_weights_or_some(device, batch, columns, limit):
    a, w = normal((*batch, 130, 32), "f16"), random_rows("q5_0", *batch, columns, 32)
    bias, weights = normal((columns,)), decoded("q5_0", w)
    stream = ctilec.Stream(device, scratch_limit=limit)
    arguments = {"a": a, "w": w, "bias": bias, "format": number("q5_0"), "activation": 1}
    c = run(device, "matmul_quant", stream=stream, U="f32", **arguments)["c"]
    error = np.abs(exact(a)) @ (np.abs(weights) * 2.0**-10 + 2.0**-25).mT + 1e-5
    assert_close(c, np.maximum(exact(a) @ weights.mT + bias, 0), error)


# ---- Weights that may be decoded in 16 bits ----


def by_rounded_weights(device, name, a, w):
    arguments = {"a": a, "w": w, "format": number(name), "allow_rounding": 1, "U": "f32"}
    return run(device, "matmul_quant", **arguments)["c"]


@pytest.mark.in_turn
@pytest.mark.devices("sim:sm_90a", "sim:sm_80", "sim:apple8", "sim:vulkan1.3*", "gpu")
@each_format
@pytest.mark.parametrize(("dtype", "rows"), [("f16", 8), ("bf16", 19)])
def test_each_format_with_rounding(device, name, dtype, rows):
    """A row of `a` that has a single 1 shows each weight that it meets."""
    w, places = random_rows(name, 72, 512), generator(name).permutation(512)[:rows]
    a, weights = np.eye(512, dtype=ctilec.to_dtype(dtype))[places], decoded(name, w)
    info = ml_dtypes.finfo(a.dtype)
    sizes = np.abs(weights) + 2 * offsets(name, w)
    if np.any(offsets(name, w)):
        sizes = sizes.reshape(72, -1, 16).max(2).repeat(16, 1)
    error = 2 * float(info.eps) * sizes + 128 * float(info.smallest_subnormal)
    assert_close(by_rounded_weights(device, name, a, w), weights.T[places], error.T[places])


@pytest.mark.devices("sim:sm_90a", "sim:sm_80", "sim:apple8", "gpu")
@pytest.mark.parametrize("scale", [0x7FFF, 0xFFFF, 0x7C01])
def test_a_scale_that_is_nan_shows_with_rounding(device, scale):
    w = random_rows("q4_0", 64, 256)
    w.view(np.uint16)[5, 9] = scale
    c = by_rounded_weights(device, "q4_0", normal((8, 256), "bf16"), w)
    assert_same(np.isnan(c), np.broadcast_to(np.arange(64) == 5, c.shape))


# ---- A few rows, which may be rounded to 8 bits ----


def by_few_rows(device, name, a, w):
    """The rows of `w` are a multiple of 16 bytes apart, as a model's mostly are."""
    padded = np.zeros((len(w), w.shape[1] + -w.shape[1] % 16), np.uint8)[:, : w.shape[1]]
    padded[...] = w
    arguments = {"w": padded, "format": number(name), "allow_int8": 1, "U": "f32"}
    return run(device, "matmul_quant", a=np.atleast_2d(a), **arguments)["c"].reshape(
        *a.shape[:-1], -1
    )


@pytest.mark.devices("sim:sm_90a", "sim:sm_80", "gpu")
@each_format
def test_a_row_that_8_bits_hold_exactly(device, name):
    random, w = generator(name), random_rows(name, 37, 1280)
    codes = random.integers(-127, 128, (40, 32))
    codes[np.arange(40), random.integers(0, 32, 40)] = 127
    codes[7] = 0
    a = np.float32(codes * 2.0 ** random.integers(-9, -3, (40, 1))).ravel()
    weights = decoded(name, w)
    error = 100 * ULP * (np.abs(weights) + 2 * offsets(name, w)) @ np.abs(a)
    assert_close(by_few_rows(device, name, a, w), weights @ a, error)


@pytest.mark.devices("sim:sm_90a", "sim:sm_80", "gpu")
@pytest.mark.parametrize(("name", "rows"), [("q4_k", 2), ("q4_0", 3), ("iq4_xs", 4)])
def test_each_of_a_few_rows_is_rounded_by_itself(device, name, rows):
    a = normal((rows, 1280)) * np.float32(100) ** np.arange(rows, dtype=np.float32)[:, None]
    steps = np.abs(exact(a)).reshape(rows, -1, 32).max(2).repeat(32, 1) / 127
    w = random_rows(name, 37, 1280)
    weights = decoded(name, w).T
    assert_close(by_few_rows(device, name, a, w), exact(a) @ weights, steps @ np.abs(weights) / 2)


@pytest.mark.in_turn
@pytest.mark.parametrize(
    ("name", "dtype", "columns", "depth", "size"),
    [
        ("q4_0", "f16", 9000, 64, 1),
        ("q4_k", "f32", 3, 16384, 1e30),
        ("q6_k", "bf16", 33, 2304, 1e-30),
        ("q8_0", "f32", 2, 16416, 1),
    ],
)
def test_a_row_is_rounded_by_at_most_half_a_step(device, name, dtype, columns, depth, size):
    a, w = normal((depth,), dtype, scale=size), random_rows(name, columns, depth)
    steps = np.abs(exact(a)).reshape(-1, 32).max(1).repeat(32) / 127
    weights = decoded(name, w)
    assert_close(by_few_rows(device, name, a, w), weights @ exact(a), np.abs(weights) @ steps / 2)


@pytest.mark.spread(2)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_rounding_hides_no_nan(device, value):
    a = normal((512,))
    a[77] = value
    assert not np.isfinite(by_few_rows(device, "q4_0", a, random_rows("q4_0", 5, 512))).any()


# ---- Rows that are no multiple of 16 bytes apart ----


@pytest.mark.devices("sim:sm_90a", "gpu")
@pytest.mark.parametrize(
    ("name", "rows", "columns", "depth"),
    [
        ("q6_k", 1, 264, 768),
        ("mxfp4", 1, 528, 96),
        ("q4_0", 5, 264, 1120),
        ("q6_k", 70, 1040, 256),
        ("q4_1", 20, 132, 96),
    ],
)
def test_odd_rows_with_a_bias_and_a_bad_neighbour(device, name, rows, columns, depth):
    a, w, bias = normal((rows, depth), "f16"), random_rows(name, columns, depth), normal((columns,))
    weights = decoded(name, w)
    w[9] = 0xFF  # scales that are not finite
    c = run(device, "matmul_quant", a=a, w=w, bias=bias, format=number(name), U="f32")["c"]
    error = np.abs(exact(a)) @ (np.abs(weights) * 2.0**-10 + 2.0**-25).T + 1e-5
    assert_close(*(np.delete(x, 9, 1) for x in (c, exact(a) @ weights.T + bias, error)))
