"""matmul, on each side of every choice that its route and its kernel make."""

import numpy as np
import pytest

import ctilec
from harness import assert_same, integers, normal, poison, run

from . import expected
from .precision import LIBRARY_TYPES, assert_rounded, exact
from .views import lay_out

pytestmark = pytest.mark.conformance

each_type = pytest.mark.parametrize("dtype", LIBRARY_TYPES)
fast_devices = pytest.mark.devices("cpu*", "cuda*", "vulkan*")


def check_matmul(device, dtype, a_shape, b_shape, layouts="dense dense dense"):
    for_a, for_b, for_c = layouts.split()
    a, b = lay_out(normal(a_shape, dtype, 1), for_a), lay_out(normal(b_shape, dtype, 2), for_b)
    result, bound = expected.matmul(a, b)
    c = run(device, "matmul", a=a, b=b, c=lay_out(poison(result.shape, dtype), for_c))["c"]
    assert_rounded(c, result, bound, f"{a_shape} x {b_shape}")


@each_type
def test_matmul(device, dtype):
    check_matmul(device, dtype, (136, 136), (136, 72))


@pytest.mark.spread(2)
@pytest.mark.parametrize(
    ("dtype", "a", "b", "layouts"),
    [
        ("f32", (131, 71), (71, 67), "dense dense dense"),
        ("f16", (131, 71), (71, 67), "dense dense dense"),
        ("bf16", (33, 257), (257, 129), "dense columns dense"),
        ("f32", (1, 1), (1, 1), "dense dense dense"),
        ("bf16", (1, 512), (512, 264), "dense dense dense"),
        ("f16", (1, 512), (512, 264), "dense columns dense"),
        ("f32", (7, 300), (300, 40), "dense columns dense"),
        ("f16", (16, 256), (256, 136), "dense dense dense"),
        ("bf16", (17, 256), (256, 136), "dense columns dense"),
        ("f16", (200, 72), (72, 1), "dense dense dense"),
        ("bf16", (70, 1), (1, 70), "dense dense dense"),
        ("f16", (0, 8), (8, 8), "dense dense dense"),
        ("bf16", (8, 8), (8, 0), "dense dense dense"),
        ("f16", (24, 0), (0, 24), "dense dense dense"),
        ("f32", (0, 3, 4), (4, 5), "dense dense dense"),
        ("f16", (72, 136), (136, 80), "columns dense dense"),
        ("bf16", (72, 136), (136, 80), "columns columns columns"),
        ("f32", (72, 72), (72, 80), "columns dense columns"),
        ("f16", (67, 133), (133, 75), "padded padded padded"),
        ("bf16", (64, 128), (128, 64), "shifted shifted shifted"),
        ("f32", (64, 64), (64, 64), "dense shifted dense"),
        ("f16", (40, 72), (72, 48), "spaced odd_pitch spaced"),
        ("f32", (40, 72), (72, 48), "same_rows same_rows odd_pitch"),
        ("bf16", (40, 72), (72, 48), "same_columns same_columns dense"),
        ("f16", (3, 40, 72), (3, 72, 48), "dense dense dense"),
        ("bf16", (3, 40, 72), (72, 48), "interleaved columns interleaved"),
        ("f32", (20, 24), (3, 24, 17), "dense padded dense"),
        ("f16", (2, 1, 24, 40), (1, 3, 40, 16), "dense dense dense"),
        ("bf16", (2, 2, 3, 5, 24), (2, 1, 24, 8), "padded columns padded"),
    ],
    ids=str,
)
def test_matmul_shapes_and_layouts(device, dtype, a, b, layouts):
    check_matmul(device, dtype, a, b, layouts)


@pytest.mark.devices("ref", "cpu*", "cuda*", "vulkan*", "sim:sm_80", "sim:sm_90a")
@pytest.mark.parametrize(("dtype", "for_b"), [("bf16", "dense"), ("f16", "columns")])
def test_matmul_through_the_stages(device, dtype, for_b):
    check_matmul(device, dtype, (256, 576), (576, 512), f"dense {for_b} dense")


@fast_devices
@pytest.mark.parametrize(
    ("dtype", "for_b"),
    [("f32", "dense"), ("f32", "columns"), ("bf16", "dense"), ("f16", "columns")],
)
def test_matmul_with_more_tiles_than_cores(device, dtype, for_b):
    a, b = integers((2568, 648), dtype, 1), lay_out(integers((648, 2312), dtype, 2), for_b)
    assert_rounded(run(device, "matmul", a=a, b=b)["c"], exact(a) @ exact(b))


@pytest.mark.spread(3)
@each_type
def test_matmul_keeps_nan_and_infinity_in_their_rows(device, dtype):
    a, b = integers((20, 37), dtype, 1, low=1), integers((37, 19), dtype, 2, low=1)
    a[3, 36], a[19, 0], b[36, 18] = np.inf, np.nan, np.inf
    with np.errstate(invalid="ignore"):
        result = np.sum(exact(a)[:, :, None] * exact(b), axis=1)
    assert_rounded(run(device, "matmul", a=a, b=b)["c"], result)


# ---- Options and types ----


@pytest.mark.spread(2)
@pytest.mark.parametrize(
    ("dtype", "for_bias", "activation", "rows", "splits"),
    [
        ("f32", "f32", "none", 70, 1),
        ("f16", "f16", "relu", 130, 1),
        ("bf16", "f32", "silu", 3, 1),
        ("f16", "bf16", "gelu", 16, 3),
        ("f32", None, "gelu_tanh", 17, 2),
        ("bf16", "bf16", "relu", 1, 9),
    ],
)
def test_bias_and_activation(device, dtype, for_bias, activation, rows, splits):
    a, b = normal((2, rows, 200), dtype, 1, scale=0.2), normal((2, 200, 72), dtype, 2)
    bias = for_bias and lay_out(normal((72,), for_bias), "spaced" if splits > 1 else "dense")
    number = ctilec.operation("matmul").choice("activation", activation)
    c = run(device, "matmul", a=a, b=b, bias=bias, activation=number, SPLITS=splits)["c"]
    assert_rounded(c, *expected.matmul(a, b, bias, activation))


@pytest.mark.spread(3)
def test_bias_of_an_empty_product(device):
    bias = np.full(3, 5, np.float32)
    c = run(device, "matmul", a=normal((2, 0)), b=normal((0, 3)), bias=bias)["c"]
    assert_same(c, np.full((2, 3), 5))


@pytest.mark.spread(2)
@pytest.mark.parametrize(
    ("dtype", "a", "b", "layouts"),
    [
        ("bf16", (1, 1088), (1088, 1066), "dense columns dense"),
        ("f32", (1, 1001), (1001, 37), "spaced columns spaced"),
        ("f16", (2, 3, 1, 256), (3, 256, 9), "shifted columns padded"),
        ("f32", (1, 0), (0, 5), "dense columns dense"),
    ],
    ids=str,
)
def test_one_row_by_dense_columns(device, dtype, a, b, layouts):
    check_matmul(device, dtype, a, b, layouts)


@pytest.mark.devices("cuda*", "sim:sm_90a")
def test_one_long_row_with_its_tuned_tile(device):
    a, b = normal((1, 2056), "bf16", 1), lay_out(normal((2056, 5), "bf16", 2), "columns")
    assert_rounded(run(device, "matmul", a=a, b=b, SPLITS=1)["c"], *expected.matmul(a, b))


@pytest.mark.spread(2)
@pytest.mark.parametrize(("dtype", "result"), [("bf16", "bf16"), ("f8e4m3", "f32")])
def test_one_row_with_bias_and_activation(device, dtype, result):
    a, b = normal((1, 300), dtype, 1, scale=0.2), lay_out(normal((300, 21), dtype, 2), "columns")
    bias, silu = normal((21,)), ctilec.operation("matmul").choice("activation", "silu")
    c = run(device, "matmul", a=a, b=b, c=poison((1, 21), result), bias=bias, activation=silu)["c"]
    assert_rounded(c, *expected.matmul(a, b, bias, "silu"))


@pytest.mark.spread(2)
@pytest.mark.parametrize(
    ("dtype", "a", "b", "layouts"),
    [
        ("bf16", (1, 1023), (1023, 40), "dense columns dense"),
        ("bf16", (1, 1024), (1024, 40), "dense columns dense"),
        ("f16", (16, 2100), (2100, 70), "dense dense padded"),
        ("f32", (2, 1, 5, 1100), (2, 1100, 9), "padded columns spaced"),
        ("f16", (64, 1024), (1024, 24), "dense columns columns"),
        ("f16", (65, 1024), (1024, 24), "dense columns columns"),
    ],
    ids=str,
)
def test_few_rows_and_a_long_sum(device, dtype, a, b, layouts):
    check_matmul(device, dtype, a, b, layouts)


@pytest.mark.spread(2)
@pytest.mark.parametrize(
    ("rows", "depth", "for_b"), [(70, 144, "columns"), (33, 71, "dense"), (2, 2304, "columns")]
)
def test_integers_are_exact(device, rows, depth, for_b):
    """At the greatest depth, one sum passes 2^24 and is odd, so no f32 holds it."""
    a, b = integers((rows, depth), "i8", 1, -128, 128), integers((depth, 40), "i8", 2, -128, 128)
    a[0], b[:, 0] = -128, -128
    a[0, -1], b[-1, 0] = 127, 127
    bias = integers((40,), "i32", 3, -(2**29), 2**29)
    c = run(device, "matmul", a=a, b=lay_out(b, for_b), bias=bias)["c"]
    assert c.dtype == np.int32
    assert_same(c, a.astype(np.int64) @ b + bias)


@pytest.mark.spread(2)
@pytest.mark.parametrize(
    ("dtype", "result", "rows", "for_b"),
    [
        ("f8e4m3", "f32", 70, "columns"),
        ("f8e5m2", "bf16", 5, "dense"),
        ("f8e4m3", "f16", 1, "padded"),
    ],
)
def test_8_bit_floats(device, dtype, result, rows, for_b):
    a, b = normal((rows, 144), dtype, 1), lay_out(normal((144, 48), dtype, 2), for_b)
    c = run(device, "matmul", a=a, b=b, c=poison((rows, 48), result))["c"]
    assert_rounded(c, *expected.matmul(a, b))


@pytest.mark.devices("sim:sm_90a", "cuda*")
@pytest.mark.parametrize(("rows", "columns"), [(256, 272), (272, 256)])
def test_8_bit_floats_of_which_only_one_is_copied(device, rows, columns):
    a, b = normal((rows, 256), "f8e4m3", 1), lay_out(normal((256, columns), "f8e4m3", 2), "columns")
    c = run(device, "matmul", a=a, b=b, c=poison((rows, columns), "f32"))["c"]
    assert_rounded(c, *expected.matmul(a, b))


@pytest.mark.spread(1)
@pytest.mark.devices("sim:*", "gpu")
@pytest.mark.parametrize(
    ("dtype", "a", "b", "layouts"),
    [
        ("f16", (256, 257), (257, 259), "dense dense dense"),
        ("bf16", (33, 259), (259, 2000), "dense columns dense"),
        ("f16", (255, 257), (257, 259), "dense dense dense"),
        ("bf16", (2, 257, 256), (256, 256), "columns spaced padded"),
        ("f32", (256, 258), (2, 258, 256), "spaced columns dense"),
    ],
    ids=str,
)
def test_misaligned_operands_that_are_worth_copying(device, dtype, a, b, layouts):
    check_matmul(device, dtype, a, b, layouts)
