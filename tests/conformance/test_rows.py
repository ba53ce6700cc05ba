"""The operations along the last axis, on each side of every choice that they make."""

import numpy as np
import pytest

import ctilec
from harness import assert_close, assert_same, generator, integers, normal, poison, raises, run

from . import expected
from .precision import LIBRARY_TYPES, assert_rounded, exact, typed
from .views import lay_out

pytestmark = pytest.mark.conformance

each_type = pytest.mark.parametrize("dtype", LIBRARY_TYPES)
fast_devices = pytest.mark.devices("cpu*", "cuda*", "vulkan*")

# ---- Norms, softmaxes and reductions ----


def check_rows(device, name, x, for_y="dense", stream=None, **more):
    """`for_y` may also be "in_place"."""
    inputs = {"x": x} | more
    if name in ("rms_norm", "layer_norm"):
        inputs["weight"] = normal(x.shape[-1:], x.dtype, 2)
    result = getattr(expected, name)(**inputs)
    if name in ("argmin", "argmax"):
        assert_same(run(device, name, x=x, stream=stream)["ids"], result, f"ids for {x.shape}")
        return
    if name != "sum":
        inputs["y"] = x if for_y == "in_place" else lay_out(poison(x.shape, x.dtype), for_y)
    assert_rounded(run(device, name, stream=stream, **inputs)["y"], *result, f"y for {x.shape}")


NORMS = ["rms_norm", "layer_norm", "l2_normalize"]
SHARED = ["softmax", "log_softmax", "sum", "argmin", "argmax"]  # long rows are shared by programs
each_operation = pytest.mark.parametrize("name", NORMS + SHARED)


@pytest.mark.spread(3)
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
@pytest.mark.parametrize("name", [*NORMS, "softmax", "log_softmax", "sum"])
def test_rows_of_no_elements(device, name):
    check_rows(device, name, normal((3, 0)))


@pytest.mark.devices("cpu", "sim:sm_80", "gpu")
@pytest.mark.parametrize("name", [*NORMS, "softmax"])
def test_many_rows_that_lie_across_memory(device, name):
    check_rows(device, name, lay_out(normal((1060, 520), "bf16", scale=3), "columns"))


@fast_devices
@each_operation
def test_many_rows(device, name):
    """More than a GPU grid's second axis holds."""
    check_rows(device, name, normal((70001, 24), "f16"))


@pytest.mark.spread(1)
@pytest.mark.parametrize(("width", "limit"), [(16384, 0), (16385, 0), (16385, 1), (50000, 512)])
@pytest.mark.parametrize("name", SHARED)
def test_long_rows_with_and_without_scratch(device, name, width, limit):
    stream = ctilec.Stream(device, scratch_limit=limit)
    check_rows(device, name, normal((1, width), "bf16", scale=3), stream=stream)


@fast_devices
@pytest.mark.parametrize("shape", [(1, 5_000_003), (3, 2, 150_000), (300, 16392)], ids=str)
@pytest.mark.parametrize("name", SHARED)
def test_huge_rows(device, name, shape):
    """Whole numbers, since the bound on so long a sum would let anything through."""
    x = integers(shape, "f32", low=-3, high=4)
    x[..., -2], x[..., -1] = -4, 4
    if name == "sum":
        assert_same(run(device, name, x=x)["y"], exact(x).sum(-1))
    elif name.endswith("softmax"):
        y = getattr(expected, name)(x)[0]
        assert_close(run(device, name, x=x)["y"], y, 1e-3 * np.abs(y))
    else:
        check_rows(device, name, x)


@pytest.mark.spread(2)
@pytest.mark.parametrize("width", [100, 20000])
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_of_large_values_and_scales(device, name, width):
    x = normal((3, width), scale=10) + np.float32([[0], [1000], [-1000]])
    x[0, : width // 2] = -np.inf
    check_rows(device, name, x, scale=0.25)
    check_rows(device, name, x[1:], scale=-2.0)
    check_rows(device, name, x[1:], scale=0.0)


@pytest.mark.spread(2)
@pytest.mark.parametrize("width", [127, 8193, 40000])
def test_softmax_of_minus_infinity(device, width):
    x = np.full((2, width), -np.inf, np.float32)
    x[1, -1] = 0
    assert_close(run(device, "softmax", x=x)["y"], np.exp(x), 1e-4 * np.exp(x))
    assert_close(run(device, "log_softmax", x=x)["y"], x, 1e-4)


@pytest.mark.spread(2)
def test_a_long_row_that_is_masked_throughout(device):
    """A product that is fused into the difference is not the one that the top was taken from."""
    y = run(device, "softmax", x=np.full((1, 40000), -1e9, np.float32), scale=0.3)["y"]
    assert_close(y, np.full(y.shape, 1 / 40000), 1e-4 / 40000)


@pytest.mark.spread(2)
@pytest.mark.parametrize("width", [4096, 40000])
def test_sum_is_kept_in_f32(device, width):
    x = np.full((2, width), 100, np.float16)
    assert_same(run(device, "sum", x=x, U="f32")["y"], [100 * width] * 2)


@pytest.mark.spread(2)
@pytest.mark.parametrize("width", [16, 5000, 40000])
def test_layer_norm_when_the_mean_dwarfs_the_spread(device, width):
    x = np.float32([np.resize([10000.5, 9999.5], width), 3e6 + np.arange(width) % 7, [1e9] * width])
    y = run(device, "layer_norm", x=x, weight=np.ones(width, np.float32))["y"]
    assert_close(y, expected.layer_norm(x, 1)[0], 2e-4)


@pytest.mark.spread(1)
def test_layer_norm_of_narrow_rows_far_from_zero(device):
    check_rows(device, "layer_norm", typed(normal((11, 384)) + 1000 * np.eye(11, 1), "f16"))


@pytest.mark.spread(2)
@pytest.mark.parametrize(("dtype", "width"), [("f16", 100), ("bf16", 20000)])
def test_layer_norm_with_a_bias_and_a_drifting_row(device, dtype, width):
    x = typed(normal((2, width)) + np.linspace(-9, 9, width), dtype)
    more = {"x": x, "weight": normal((width,), seed=1), "bias": normal((width,), seed=2), "eps": 2}
    assert_rounded(run(device, "layer_norm", **more)["y"], *expected.layer_norm(**more))


@pytest.mark.spread(2)
@pytest.mark.parametrize(("dtype", "width"), [("f32", 100), ("bf16", 20000), ("f16", 384)])
def test_l2_normalize_of_zero_tiny_and_huge_rows(device, dtype, width):
    scales = [0, 2**-20, 2**13] if dtype == "f16" else [0, 2.0**-100, 2.0**-70, 2.0**70, 2.0**120]
    x = typed(exact(integers((len(scales), width))) * np.array(scales)[:, None], dtype)
    check_rows(device, "l2_normalize", x)


@pytest.mark.parametrize(("dtype", "width"), [("f32", 4), ("bf16", 4096), ("f32", 20000)])
@pytest.mark.parametrize("name", ["rms_norm", "layer_norm"])
def test_norms_of_tiny_and_huge_rows(device, name, dtype, width):
    """Their squares leave the range of f32, and so do the differences in the last row."""
    scales = np.array([[1e19], [1], [1e-27], [1e-37], [8e37]])
    x = typed(np.resize([3, -1, 2, -4], width) * scales, dtype)
    check_rows(device, name, x, "in_place", eps=0.0)
    x[1] = 1e30
    check_rows(device, name, x, "in_place", eps=2.0**-100)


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


@pytest.mark.spread(2)
@pytest.mark.parametrize(("dtype", "width"), [("f16", 37), ("bf16", 1000), ("f32", 40000)])
def test_extremes_with_ties_nan_and_infinities(device, dtype, width):
    x = integers((7, width), dtype, low=-9, high=-1)
    x[1, ::2] = np.nan
    x[2] = np.nan
    x[3] = -np.inf
    x[4, :-2], x[4, -2:] = np.nan, -np.inf
    x[5, -1] = np.inf
    x[6, width // 2], x[6, -1] = -0.0, 0.0
    for rows in (x[:2], x[2:4], x[4:6], x[6:]):  # few enough to be shared on any device
        check_rows(device, "argmax", rows)
        check_rows(device, "argmin", -rows)


# ---- topk ----


def check_topk(device, x, k, largest, layout="dense", stream=None):
    shape = (*x.shape[:-1], k)
    values, ids = (lay_out(poison(shape, dtype), layout) for dtype in (x.dtype, "i64"))
    got = run(device, "topk", x=x, values=values, ids=ids, largest=largest, stream=stream)
    order = np.argsort(-exact(x) if largest else exact(x), -1, kind="stable")[..., :k]
    assert_same(got["ids"], order, "ids")
    assert_same(got["values"], np.take_along_axis(x, order, -1), "values")


@pytest.mark.spread(1)
@pytest.mark.parametrize(
    ("dtype", "shape", "k", "largest", "layout"),
    [
        ("f32", (1,), 1, True, "dense"),
        ("f16", (3, 0), 0, True, "dense"),
        ("bf16", (37, 8), 2, True, "dense"),
        ("f16", (2, 3, 50), 50, False, "interleaved"),
        ("f32", (3, 256), 7, True, "columns"),
        ("f32", (2, 257), 257, True, "spaced"),
        ("bf16", (2, 1024), 1, False, "dense"),
        ("bf16", (1025,), 300, True, "shifted"),
        ("f16", (2, 8500), 3, True, "odd_pitch"),
    ],
    ids=str,
)
def test_topk(device, dtype, shape, k, largest, layout):
    check_topk(device, lay_out(normal(shape, dtype), layout), k, largest, layout)


@pytest.mark.spread(1)
@pytest.mark.parametrize(("width", "largest"), [(40, True), (600, False), (600, True)])
def test_topk_with_ties_nan_and_infinities(device, width, largest):
    choices = np.float32([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1])
    x = generator(width).choice(choices, (2, width))
    x[1] = np.nan
    check_topk(device, x, width, largest)


@fast_devices
@pytest.mark.parametrize(("shape", "k"), [((3, 151936), 50), ((300000,), 300000)], ids=str)
def test_topk_of_long_rows(device, shape, k):
    check_topk(device, normal(shape, "bf16"), k, True)


@pytest.mark.devices("sim:sm_90a", "sim:apple8", "gpu")
@pytest.mark.spread(1)
@pytest.mark.parametrize("step", [2.0**-20, 1])
def test_topk_of_a_row_that_programs_share(device, step):
    """With whole numbers, ties crowd the bins of a bucket sort."""
    check_topk(device, np.round(normal((17000,)) / step) * np.float32(step), 200, False)


@pytest.mark.in_turn
@pytest.mark.parametrize(("length", "k"), [(9000, 5), (5000, 300)])
def test_topk_of_rows_that_mislead_a_sample(device, length, k):
    """In order, in reverse, all equal, and with the best in one lane or in the first tile."""
    at = np.arange(length, dtype=np.float32)
    rows = [
        at,
        -at,
        0 * at,
        np.where(at % 256 == 0, at, -at),
        np.where(at < k // 2, 1, at - length),
    ]
    check_topk(device, np.float32(rows), k, True)


@pytest.mark.spread(2)
def test_a_stream_goes_on_after_its_scratch_limit_is_passed(device):
    stream = ctilec.Stream(device, scratch_limit=1 << 20)
    with raises(ctilec.Status.OUT_OF_MEMORY, "kmeans: it needs", "scratch_limit is 1048576"):
        run(device, "kmeans", x=normal((300000, 1)), k=2, stream=stream)
    x = np.float32([1, 2, 3, 4])
    assert_same(run(device, "add", a=x, b=x, stream=stream)["y"], [2, 4, 6, 8])
    check_topk(device, normal((300,)), 5, True, stream=stream)


# ---- rope ----


def check_rope(device, dtype, shape, for_x="dense", for_y="dense", latest=50, **more):
    x = lay_out(normal(shape, dtype), for_x)
    more = {"positions": integers((*shape[:-3], shape[-2]), "i32", low=0, high=latest)} | more
    y = x if for_y == "in_place" else lay_out(poison(shape, dtype), for_y)
    assert_rounded(run(device, "rope", x=x, y=y, **more)["y"], *expected.rope(x, **more))


@pytest.mark.spread(1)
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(
    ("dtype", "shape", "for_x", "for_y", "more"),
    [
        ("bf16", (2, 3, 19, 128), "dense", "dense", {}),
        ("f16", (2, 4, 1, 64), "dense", "in_place", {"base": 500000}),
        ("f32", (1, 2, 5, 80), "interleaved", "in_place", {"dims": 20}),
        ("bf16", (2, 7, 97), "shifted", "odd_pitch", {"dims": 32}),
        ("f32", (1, 1, 3, 600), "columns", "spaced", {}),
        ("f16", (1, 9, 512, 8), "interleaved", "dense", {"dims": 6}),
        ("f32", (2, 2, 1, 3, 2), "padded", "columns", {}),
        ("f16", (1, 1, 3, 5), "dense", "dense", {"dims": 0}),
        ("f32", (1, 2, 0, 8), "dense", "dense", {}),
    ],
    ids=str,
)
def test_rope(device, dtype, shape, for_x, for_y, more, interleaved):
    check_rope(device, dtype, shape, for_x, for_y, interleaved=interleaved, **more)


@pytest.mark.spread(2)
def test_rope_with_frequencies_and_shared_positions(device):
    frequencies = np.abs(normal((12,)))
    positions = np.int64([7, 0, -3, 1000])
    check_rope(device, "f16", (3, 2, 4, 32), frequencies=frequencies, positions=positions, dims=24)


@pytest.mark.spread(3)
def test_rope_at_late_positions(device):
    check_rope(device, "f32", (1, 1, 40, 128), latest=131072, base=1e6)


@pytest.mark.spread(3)
def test_rope_keeps_the_length_of_each_pair_at_any_position(device):
    x = normal((1, 1, 40, 128))
    positions = np.geomspace(1e6, 2e9, 40).astype(np.int32)[None]
    y = run(device, "rope", x=x, positions=positions)["y"]
    assert_close(np.hypot(*np.split(y, 2, -1)), np.hypot(*np.split(x, 2, -1)), 1e-3)
    check_rope(device, "f32", x.shape, positions=positions // 500)


# ---- Rows of a table ----

each_table = pytest.mark.parametrize(
    ("dtype", "other", "index", "batch", "width", "layouts"),
    [
        ("bf16", "bf16", "i32", (2, 9), 128, "dense dense"),
        ("f16", "f32", "i64", (7,), 4100, "dense dense"),
        ("f8e4m3", "bf16", "i64", (3, 2, 3), 33, "padded interleaved"),
        ("u8", "u8", "i32", (37,), 5, "shifted odd_pitch"),
        ("f32", "f16", "i32", (12,), 40, "columns spaced"),
        ("i64", "i64", "i64", (), 64, "dense dense"),
        ("f32", "f32", "i32", (0,), 8, "dense dense"),
    ],
    ids=str,
)


def some_ids(batch, index, rows):
    """All different, and some outside the table; those of i64 would be inside it if narrowed."""
    ids = generator(batch).permutation(np.arange(1, rows))[: np.prod(batch, dtype=int)]
    ids[1:6] = [-1, rows, -rows, 2**31 - 1, 2**32 if index == "i64" else -(2**31)][: len(ids[1:6])]
    return ids.astype(ctilec.to_dtype(index)).reshape(batch), (ids >= 0) & (ids < rows)


@pytest.mark.spread(2)
@each_table
def test_gather_rows(device, dtype, other, index, batch, width, layouts):
    for_table, for_y = layouts.split()
    table = lay_out(integers((40, width), dtype, low=1, high=16), for_table)
    ids, inside = some_ids(batch, index, len(table))
    y = lay_out(poison((*batch, width), other), for_y)
    rows = np.zeros((ids.size, width))
    rows[inside] = exact(table)[ids.ravel()[inside]]
    assert_same(run(device, "gather_rows", table=table, ids=ids, y=y)["y"], rows.reshape(y.shape))


@pytest.mark.spread(2)
@each_table
def test_scatter_rows(device, dtype, other, index, batch, width, layouts):
    for_table, for_x = layouts.split()
    table = lay_out(integers((40, width), dtype, low=1, high=8), for_table)
    ids, inside = some_ids(batch, index, len(table))
    x = lay_out(integers((*batch, width), other, low=8, high=16), for_x)
    result = exact(table)
    result[ids.ravel()[inside]] = exact(x).reshape(-1, width)[inside]
    assert_same(run(device, "scatter_rows", table=table, ids=ids, x=x)["table"], result)


@pytest.mark.spread(1)
def test_gather_rows_of_an_empty_table(device):
    y = run(device, "gather_rows", table=normal((0, 8)), ids=np.int32([0, 1]))["y"]
    assert_same(y, np.zeros((2, 8)))
