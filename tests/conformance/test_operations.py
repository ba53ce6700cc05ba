"""The library's operations, on each side of every choice that their kernels make."""

import numpy as np
import pytest

from harness import assert_same, integers, normal, poison, run

from . import expected
from .precision import LIBRARY_TYPES, assert_rounded, exact, typed
from .views import lay_out

pytestmark = pytest.mark.conformance

each_type = pytest.mark.parametrize("dtype", LIBRARY_TYPES)
fast_devices = pytest.mark.devices("cpu*", "cuda*", "vulkan*")

# ---- matmul ----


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
def test_matmul_round_the_ring(device, dtype, for_b):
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


# ---- attention ----


def check_attention(device, dtype, q_shape, kv_shape, layouts="dense dense dense dense", **more):
    for_q, for_k, for_v, for_o = layouts.split()
    q = lay_out(normal(q_shape, dtype, 1, scale=2), for_q)
    k, v = lay_out(normal(kv_shape, dtype, 2), for_k), lay_out(normal(kv_shape, dtype, 3), for_v)
    o = run(device, "attention", q=q, k=k, v=v, o=lay_out(poison(q_shape, dtype), for_o), **more)
    assert_rounded(o["o"], *expected.attention(q, k, v, **more), label=f"{q_shape}, {kv_shape}")


@pytest.mark.parametrize(("dtype", "causal"), [("f32", False), ("f16", False), ("bf16", True)])
def test_attention(device, dtype, causal):
    check_attention(device, dtype, (1, 2, 70, 64), (1, 1, 150, 64), causal=causal)


@pytest.mark.spread(2)
@pytest.mark.parametrize(
    ("dtype", "q", "kv", "causal", "layouts"),
    [
        ("f32", (2, 6, 9, 16), (2, 2, 40, 16), True, "dense dense dense dense"),
        ("f16", (2, 4, 1, 128), (2, 1, 300, 128), True, "dense dense dense dense"),
        ("bf16", (1, 1, 140, 64), (1, 1, 50, 64), True, "dense dense dense dense"),
        ("f16", (1, 1, 129, 32), (1, 1, 129, 32), True, "dense dense dense dense"),
        ("bf16", (1, 2, 33, 80), (1, 2, 35, 80), False, "dense dense dense dense"),
        ("f16", (1, 1, 20, 256), (1, 1, 70, 256), True, "dense dense dense dense"),
        ("f32", (1, 1, 20, 256), (1, 1, 40, 256), False, "dense dense dense dense"),
        ("f32", (1, 1, 17, 3), (1, 1, 19, 3), False, "dense dense dense dense"),
        ("bf16", (1, 1, 1, 1), (1, 1, 1, 1), False, "dense dense dense dense"),
        ("f16", (1, 2, 5, 16), (1, 1, 0, 16), False, "dense dense dense dense"),
        ("bf16", (1, 2, 0, 16), (1, 1, 5, 16), True, "dense dense dense dense"),
        ("f32", (0, 2, 5, 16), (0, 1, 5, 16), False, "dense dense dense dense"),
        ("f32", (1, 2, 5, 0), (1, 1, 5, 0), False, "dense dense dense dense"),
        ("f16", (2, 9, 16), (1, 20, 16), True, "dense dense dense dense"),
        ("bf16", (2, 2, 2, 9, 16), (2, 2, 1, 20, 16), False, "dense dense dense dense"),
        ("f16", (2, 4, 40, 64), (2, 2, 136, 64), True, "interleaved " * 4),
        ("bf16", (1, 2, 40, 32), (1, 1, 136, 32), False, "dense columns columns dense"),
        ("f32", (1, 1, 40, 32), (1, 1, 72, 32), True, "columns dense dense columns"),
        ("bf16", (1, 1, 40, 21), (1, 1, 70, 21), True, "padded padded padded padded"),
        ("f16", (1, 1, 40, 32), (1, 1, 70, 32), False, "shifted shifted shifted shifted"),
        ("f16", (1, 1, 20, 16), (1, 1, 70, 16), True, "odd_pitch spaced odd_pitch spaced"),
        ("f32", (1, 1, 20, 16), (1, 1, 70, 16), False, "same_columns same_rows dense dense"),
    ],
    ids=str,
)
def test_attention_shapes_and_layouts(device, dtype, q, kv, causal, layouts):
    check_attention(device, dtype, q, kv, layouts, causal=causal)


@pytest.mark.spread(3)
@pytest.mark.parametrize("causal", [False, True])
def test_attention_takes_any_scale(device, causal):
    for scale in (0.0, -0.5, 30.0):
        check_attention(device, "f16", (1, 1, 20, 16), (1, 1, 150, 16), scale=scale, causal=causal)


@pytest.mark.devices("ref", "cpu*", "cuda*", "vulkan*", "sim:sm_80", "sim:sm_90a")
@pytest.mark.parametrize(("dtype", "causal"), [("f16", False), ("bf16", True)])
def test_attention_round_the_ring(device, dtype, causal):
    check_attention(device, dtype, (1, 1, 256, 128), (1, 1, 1152, 128), causal=causal)


@fast_devices
@pytest.mark.parametrize(("dtype", "causal"), [("f16", True), ("bf16", False)])
def test_attention_with_more_tiles_than_cores(device, dtype, causal):
    check_attention(device, dtype, (4, 16, 392, 128), (4, 4, 392, 128), causal=causal)


# ---- Operations on rows and elements ----


def check_rows(device, name, x, for_y="dense", **more):
    """`for_y` may also be "in_place"."""
    if name == "argmax":
        assert_same(run(device, name, x=x)["ids"], expected.argmax(x), f"ids for {x.shape}")
        return
    if name == "rms_norm":
        inputs = {"x": x, "weight": normal(x.shape[-1:], x.dtype, 2)}
    elif name == "swiglu":
        inputs = {"gate": x, "up": normal(x.shape, x.dtype, 2)}
    else:
        inputs = {"x": x}
    y = x if for_y == "in_place" else lay_out(poison(x.shape, x.dtype), for_y)
    y = run(device, name, **inputs, y=y, **more)["y"]
    assert_rounded(y, *getattr(expected, name)(**inputs, **more), label=f"y for {x.shape}")


each_operation = pytest.mark.parametrize(
    "name", ["rms_norm", "softmax", "swiglu", "l2_normalize", "argmax"]
)


@pytest.mark.spread(4)
@each_type
@each_operation
def test_rows(device, name, dtype):
    check_rows(device, name, normal((11, 384), dtype, scale=3))


@pytest.mark.spread(1)
@pytest.mark.parametrize(
    ("dtype", "shape", "for_x", "for_y"),
    [
        ("f16", (3, 1), "dense", "dense"),
        ("f32", (70, 7), "dense", "in_place"),
        ("bf16", (129,), "dense", "dense"),
        ("bf16", (3, 4096), "dense", "in_place"),
        ("f16", (2, 20001), "dense", "in_place"),
        ("f32", (1, 70000), "dense", "dense"),
        ("f16", (0, 16), "dense", "dense"),
        ("f32", (40, 48), "columns", "dense"),
        ("bf16", (40, 48), "columns", "columns"),
        ("f16", (5, 101), "padded", "padded"),
        ("bf16", (5, 256), "shifted", "odd_pitch"),
        ("f32", (5, 100), "spaced", "spaced"),
        ("f16", (5, 64), "same_rows", "shifted"),
        ("f32", (5, 64), "same_columns", "columns"),
        ("bf16", (2, 3, 4, 40), "interleaved", "dense"),
    ],
    ids=str,
)
@each_operation
def test_rows_shapes_and_layouts(device, name, dtype, shape, for_x, for_y):
    check_rows(device, name, lay_out(normal(shape, dtype, scale=3), for_x), for_y)


@pytest.mark.spread(1)
@pytest.mark.parametrize("name", ["rms_norm", "softmax", "swiglu", "l2_normalize"])
def test_rows_of_no_elements(device, name):
    check_rows(device, name, normal((3, 0)))


@fast_devices
@each_operation
def test_many_rows(device, name):
    """More than a GPU grid's second axis holds."""
    check_rows(device, name, normal((70001, 24), "f16"))


@pytest.mark.spread(2)
@pytest.mark.parametrize("width", [100, 20000])
def test_softmax_of_large_values_and_scales(device, width):
    x = normal((3, width), scale=10) + np.float32([[0], [1000], [-1000]])
    x[0, : width // 2] = -np.inf
    check_rows(device, "softmax", x, scale=0.25)
    check_rows(device, "softmax", x[1:], scale=-2.0)
    check_rows(device, "softmax", x[1:], scale=0.0)


@pytest.mark.spread(2)
@pytest.mark.parametrize(("dtype", "width"), [("f32", 100), ("bf16", 20000), ("f16", 384)])
def test_l2_normalize_of_zero_tiny_and_huge_rows(device, dtype, width):
    scales = [0, 2**-20, 2**13] if dtype == "f16" else [0, 2.0**-100, 2.0**-70, 2.0**70, 2.0**120]
    x = typed(exact(integers((len(scales), width))) * np.array(scales)[:, None], dtype)
    check_rows(device, "l2_normalize", x)


@pytest.mark.spread(2)
@pytest.mark.parametrize(
    ("dtype", "width", "in_place"),
    [("f16", 384, False), ("bf16", 100, True), ("f32", 20000, True), ("bf16", 20001, False)],
)
def test_rms_norm_with_a_residual(device, dtype, width, in_place):
    x, residual = (integers((3, width), dtype, seed, -60, 60) for seed in (1, 2))
    weight = normal((width,), dtype)
    y, total = (x, residual) if in_place else (poison(x.shape, dtype), poison(x.shape, dtype))
    got = run(device, "rms_norm", x=x, weight=weight, residual=residual, y=y, total=total, eps=9.0)
    assert_same(got["total"], exact(x) + exact(residual), "total")
    assert_rounded(got["y"], *expected.rms_norm(exact(x) + exact(residual), weight, 9.0))


@pytest.mark.spread(3)
def test_swiglu_far_from_zero(device):
    gate = np.float32([-1e30, -200, -89, -80, -20, -1e-30, 0, 1e-30, 20, 89, 200, 1e30])
    check_rows(device, "swiglu", gate)


@pytest.mark.spread(2)
@pytest.mark.parametrize(("dtype", "width"), [("f16", 37), ("bf16", 1000), ("f32", 40000)])
def test_argmax_with_ties_nan_and_infinities(device, dtype, width):
    x = integers((7, width), dtype, low=-9, high=-1)
    x[1, ::2] = np.nan
    x[2] = np.nan
    x[3] = -np.inf
    x[4, :-2], x[4, -2:] = np.nan, -np.inf
    x[5, -1] = np.inf
    x[6, width // 2], x[6, -1] = -0.0, 0.0
    check_rows(device, "argmax", x)
