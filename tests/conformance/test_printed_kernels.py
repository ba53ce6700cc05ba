"""The three kernels of the language manual, as a user would write them."""

import pytest

from harness import KERNELS, normal, poison, run

from . import expected
from .precision import LIBRARY_TYPES, assert_rounded
from .views import lay_out

pytestmark = pytest.mark.conformance

each_type = pytest.mark.parametrize("dtype", LIBRARY_TYPES)
# The simulator takes seconds for these sizes, so it runs them only where a ring of stages exists.
with_rings = pytest.mark.devices("ref", "cpu*", "cuda*", "vulkan*", "sim:sm_80", "sim:sm_90a")


def check_linear(device, dtype, sizes, layouts="dense dense dense", **more):
    (m, n, k), (for_a, for_b, for_c) = sizes, layouts.split()
    a, b = lay_out(normal((m, k), dtype, 1), for_a), lay_out(normal((n, k), dtype, 2), for_b)
    c = lay_out(poison((m, n), dtype), for_c)
    c = run(device, KERNELS / "linear.tile", a=a, b=b, c=c, **more)["c"]
    assert_rounded(c, *expected.matmul(a, b.T), label=f"c for {sizes}")


@each_type
def test_linear(device, dtype):
    check_linear(device, dtype, (136, 72, 136))
    check_linear(device, dtype, (1, 8, 8))


@pytest.mark.spread(3)
@each_type
def test_linear_ragged(device, dtype):
    check_linear(device, dtype, (131, 67, 71))


@pytest.mark.spread(2)
@pytest.mark.parametrize("sizes", [(0, 16, 16), (16, 0, 16), (5, 16, 0), (1, 1, 1)], ids=str)
def test_linear_empty_or_tiny(device, sizes):
    check_linear(device, "f16", sizes)


@pytest.mark.spread(2)
@pytest.mark.parametrize(
    ("dtype", "sizes", "layouts"),
    [
        ("f16", (72, 80, 136), "columns dense dense"),
        ("bf16", (72, 80, 136), "dense columns dense"),
        ("f16", (72, 80, 136), "columns columns columns"),
        ("f32", (72, 80, 72), "columns columns dense"),
        ("bf16", (67, 75, 133), "padded padded padded"),
        ("f32", (67, 75, 69), "padded padded padded"),
        ("f16", (64, 64, 128), "shifted dense dense"),
        ("bf16", (64, 64, 128), "dense shifted shifted"),
        ("f32", (64, 64, 64), "shifted shifted shifted"),
        ("f16", (40, 48, 72), "odd_pitch dense odd_pitch"),
        ("bf16", (40, 48, 72), "spaced spaced spaced"),
        ("f32", (40, 48, 72), "spaced columns spaced"),
        ("f16", (40, 48, 72), "same_rows same_columns dense"),
        ("bf16", (40, 48, 72), "same_columns same_rows columns"),
    ],
    ids=str,
)
def test_linear_layouts(device, dtype, sizes, layouts):
    check_linear(device, dtype, sizes, layouts)


@with_rings
@pytest.mark.parametrize(
    ("dtype", "sizes", "tiles", "stages"),
    [
        ("bf16", (256, 512, 704), {"BM": 128, "BN": 256, "BK": 64}, 0),
        ("f16", (248, 264, 840), {"BM": 128, "BN": 128, "BK": 64}, 3),  # all that sm_89 holds
        ("f16", (256, 128, 352), {"BM": 256, "BN": 64, "BK": 32}, 2),
        ("bf16", (768, 768, 96), {"BM": 64, "BN": 64, "BK": 32}, 4),  # more tiles than cores
    ],
    ids=["128x256", "128x128", "256x64", "64x64"],
)
def test_linear_through_the_stages(device, dtype, sizes, tiles, stages):
    check_linear(device, dtype, sizes, options={"stages": stages}, **tiles)


def check_rms(device, dtype, shape, layouts="dense dense dense", **more):
    for_x, for_weight, for_y = layouts.split()
    x = lay_out(normal(shape, dtype, 1, scale=3), for_x)
    weight = lay_out(normal(shape[1:], dtype, 2), for_weight)
    y = lay_out(poison(shape, dtype), for_y)
    y = run(device, KERNELS / "rms.tile", x=x, weight=weight, y=y, **more)["y"]
    assert_rounded(y, *expected.rms_norm(x, weight, **more))


@each_type
def test_rms(device, dtype):
    check_rms(device, dtype, (5, 384))
    check_rms(device, dtype, (2, 512), eps=0.5)


@pytest.mark.spread(2)
@pytest.mark.parametrize(
    ("dtype", "shape", "layouts"),
    [
        ("f32", (0, 8), "dense dense dense"),
        ("f16", (3, 0), "dense dense dense"),
        ("bf16", (3, 1), "dense dense dense"),
        ("f16", (7, 33), "dense dense dense"),
        ("bf16", (3, 4096), "dense dense dense"),
        ("f32", (2, 4099), "dense dense dense"),
        ("f16", (8, 64), "columns dense columns"),
        ("bf16", (4, 100), "spaced spaced spaced"),
        ("f16", (4, 101), "padded dense padded"),
        ("f32", (4, 256), "shifted shifted dense"),
        ("bf16", (4, 256), "dense dense shifted"),
        ("f32", (4, 40), "same_rows same_columns odd_pitch"),
    ],
    ids=str,
)
def test_rms_shapes_and_layouts(device, dtype, shape, layouts):
    check_rms(device, dtype, shape, layouts)


def check_attend(device, dtype, sizes, causal, layouts="dense dense dense dense", **more):
    batch, heads, groups, length, keys, size = sizes
    for_q, for_k, for_v, for_o = layouts.split()
    q = lay_out(normal((batch, heads, length, size), dtype, 1), for_q)
    k = lay_out(normal((batch, groups, keys, size), dtype, 2), for_k)
    v = lay_out(normal((batch, groups, keys, size), dtype, 3), for_v)
    o = lay_out(poison(q.shape, dtype), for_o)
    scale = 2 / size**0.5  # sharp enough that one wrong key shows
    tensors = {"q": q, "k": k, "v": v, "o": o}
    o = run(device, KERNELS / "attend.tile", **tensors, scale=scale, CAUSAL=causal, **more)["o"]
    assert_rounded(
        o, *expected.attention(q, k, v, scale=scale, causal=causal), label=f"o for {sizes}"
    )


@pytest.mark.parametrize(("dtype", "causal"), [("f32", True), ("f16", True), ("bf16", False)])
def test_attend(device, dtype, causal):
    check_attend(device, dtype, (1, 2, 1, 70, 150, 32), causal)


@pytest.mark.spread(2)
@pytest.mark.parametrize(
    ("dtype", "sizes", "causal", "layouts"),
    [
        ("f32", (2, 2, 2, 9, 40, 16), False, "dense dense dense dense"),
        ("f16", (2, 4, 2, 1, 130, 64), False, "dense dense dense dense"),
        ("bf16", (1, 1, 1, 140, 50, 64), True, "dense dense dense dense"),
        ("f16", (1, 2, 2, 33, 35, 80), True, "dense dense dense dense"),
        ("bf16", (1, 1, 1, 17, 19, 5), True, "dense dense dense dense"),
        ("f16", (1, 1, 1, 3, 3, 1), False, "dense dense dense dense"),
        ("f16", (1, 2, 1, 5, 0, 16), False, "dense dense dense dense"),
        ("bf16", (1, 2, 1, 0, 5, 16), True, "dense dense dense dense"),
        ("f32", (0, 2, 1, 5, 5, 16), True, "dense dense dense dense"),
        ("bf16", (2, 2, 2, 40, 136, 64), True, "interleaved interleaved interleaved interleaved"),
        ("f16", (1, 2, 1, 40, 136, 32), False, "columns columns columns columns"),
        ("f16", (1, 1, 1, 40, 70, 21), True, "padded padded padded padded"),
        ("bf16", (1, 1, 1, 40, 70, 32), False, "shifted dense shifted dense"),
        ("f16", (1, 1, 1, 40, 70, 32), True, "dense shifted dense shifted"),
        ("f32", (1, 1, 1, 20, 70, 16), True, "spaced odd_pitch spaced odd_pitch"),
        ("bf16", (1, 1, 1, 20, 70, 16), False, "same_rows same_columns same_rows spaced"),
    ],
    ids=str,
)
def test_attend_shapes_and_layouts(device, dtype, sizes, causal, layouts):
    check_attend(device, dtype, sizes, causal, layouts)


@with_rings
@pytest.mark.parametrize(
    ("dtype", "sizes", "causal", "tiles"),
    [
        ("bf16", (1, 1, 1, 256, 1152, 128), False, {}),
        ("f16", (1, 2, 1, 264, 1160, 64), True, {"BM": 128, "BN": 128}),
        ("f16", (1, 1, 1, 384, 384, 128), True, {"BM": 64, "BN": 32}),
    ],
    ids=["full", "causal", "small tiles"],
)
def test_attend_through_the_stages(device, dtype, sizes, causal, tiles):
    check_attend(device, dtype, sizes, causal, **tiles)
