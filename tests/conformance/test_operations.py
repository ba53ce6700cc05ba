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
