"""conv1d and conv2d, against sums of shifted slices in float64."""

import numpy as np
import pytest

from ctilec import Status
from harness import assert_same, integers, open_device, raises, run

pytestmark = pytest.mark.conformance


def convolved(x, filters, stride, padding, dilation):
    """Each of the last three has a value for each axis of the image."""
    x = np.pad(np.float64(x), [(0, 0), (0, 0), *((p, p) for p in padding)])
    reach = [(size - 1) * d + 1 for size, d in zip(filters.shape[2:], dilation, strict=True)]
    patches = np.lib.stride_tricks.sliding_window_view(x, reach, (2, 3))
    patches = patches[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
    groups = x.shape[1] // filters.shape[1]
    pairs = zip(np.split(patches, groups, 1), np.split(np.float64(filters), groups), strict=True)
    return np.concatenate([np.einsum("bcpqrs,ocrs->bopq", *pair) for pair in pairs], 1)


@pytest.mark.spread(2)
@pytest.mark.parametrize(
    ("dtype", "x", "filters", "options"),
    [
        ("f16", (2, 8, 13, 12), (70, 8, 3, 3), {"padding": 1}),
        ("f32", (1, 6, 9, 20), (9, 2, 2, 5), {"stride": 2, "stride_x": 3, "dilation_x": 2}),
        ("bf16", (1, 4, 7, 7), (4, 1, 3, 3), {"padding": 4, "padding_x": 0, "dilation": 2}),
    ],
)
def test_conv2d(device, dtype, x, filters, options):
    x, filters, bias = integers(x, dtype), integers(filters, dtype, 1), integers(filters[:1], "f32")
    usual = {"stride": 1, "padding": 0, "dilation": 1} | options
    each = [
        (usual[name], usual.get(f"{name}_x", usual[name]))
        for name in ("stride", "padding", "dilation")
    ]
    y = run(device, "conv2d", x=x, filters=filters, bias=bias, U="f32", **options)["y"]
    assert_same(y, convolved(x, filters, *each) + bias[:, None, None])


@pytest.mark.spread(2)
def test_conv1d(device):
    x, filters = integers((2, 6, 300), "f16"), integers((4, 3, 5), "f16", 1)
    y = run(device, "conv1d", x=x, filters=filters, stride=2, padding=3, dilation=2)["y"]
    assert_same(y, convolved(x[:, :, None], filters[:, :, None], (1, 2), (0, 3), (1, 2))[:, :, 0])


@pytest.mark.parametrize(
    ("filters", "options", "words"),
    [
        ((2, 3, 2), {}, "C / F groups"),
        ((2, 4, 9), {}, "spans 9 places"),
        ((2, 4, 2), {"stride": 0}, "from 1"),
    ],
)
def test_bad_geometry_is_refused(filters, options, words):
    with raises(Status.INVALID_ARGUMENT, words):
        run(
            open_device("ref"),
            "conv1d",
            x=integers((4, 8), "f32"),
            filters=integers(filters, "f32"),
            **options,
        )
