"""Operands of unlike types, vectors in matmul, and the options of the row operations."""

import numpy as np
import pytest

from ctilec import Status
from harness import assert_close, assert_same, integers, normal, open_device, raises, run
from quantized import FORMATS, decoded, encoded, random_rows

from .test_attention import some_mask

pytestmark = [pytest.mark.conformance, pytest.mark.spread(2)]


def assert_product(c, a, b, epsilon):
    a, b = np.float64(a), np.float64(b)
    assert_close(c, a @ b, epsilon * (np.abs(a) @ np.abs(b)))


@pytest.mark.parametrize(
    ("left", "right", "rows", "epsilon"),
    [
        ("f32", "f16", 1, 0),
        ("f32", "bf16", 40, 0),
        ("f16", "bf16", 17, 0),
        ("f32", "f8e4m3", 1, 0),
        ("f32", "f8e5m2", 20, 2**-8),
        ("f32", "f16", 5, 2**-11),
        ("f32", "bf16", 270, 2**-8),
        ("f16", "f32", 70, 2**-11),
    ],
)
def test_matmul_rounds_only_when_it_may(device, left, right, rows, epsilon):
    a, b = normal((rows, 264), left), normal((260, 264), right).T
    c = run(device, "matmul", a=a, b=b, allow_rounding=epsilon > 0)["c"]
    assert c.dtype == np.float32
    assert_product(c, a, b, epsilon + 2e-6)


@pytest.mark.parametrize(("a", "b"), [((70,), (2, 70, 9)), ((2, 9, 70), (70,)), ((70,), (70,))])
def test_matmul_takes_vectors_as_numpy_does(device, a, b):
    a, b = integers(a, "f32"), integers(b, "f32", 1)
    assert_same(run(device, "matmul", a=a, b=b)["c"], a @ b)


@pytest.mark.parametrize(("name", "rows"), [("q4_k", 1), ("q4_0", 7), ("q6_k", 40), ("q5_1", 130)])
def test_batched_weights_with_rounding_and_a_bias(device, name, rows):
    """The activations are too large for f16 on a device that has bf16."""
    large = 1e6 if device.target in ("sm_80", "sm_89", "sm_90a", "ref") else 1
    a, w, bias = (
        normal((2, 1, rows, 2048), scale=large),
        random_rows(name, 2, 24, 2048),
        normal((24,)),
    )
    c = run(
        device,
        "matmul_quant",
        a=a,
        w=w,
        format=FORMATS[name].number,
        allow_rounding=True,
        bias=bias,
    )["c"]
    exact = np.float64(a) @ decoded(name, w).mT + bias
    assert np.linalg.norm(c - exact) < 2**-7 * np.linalg.norm(exact)


@pytest.mark.parametrize("name", ["q4_1", "q5_1"])
def test_rounding_errors_do_not_add_up_over_activations_of_one_sign(device, name):
    a, w = abs(normal((13, 1024))) + 1, encoded(name, normal((64, 1024)))
    c = run(device, "matmul_quant", a=a, w=w, format=FORMATS[name].number, allow_rounding=True)["c"]
    exact = np.float64(a) @ decoded(name, w).T
    assert np.linalg.norm(c - exact) < 2**-7 * np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [("f32", "f16", None), ("f16", "bf16", None), ("f16", "f16", "f32")],
)
def test_elementwise_results_are_rounded_once(device, left, right, result):
    a, b = normal((3, 70), left), normal((70,), right)
    y = run(device, "mul", a=a, b=b, **({"U": result} if result else {}))["y"]
    assert_same(y, np.float32(a) * np.float32(b))


@pytest.mark.parametrize("name", ["add", "matmul"])
def test_integers_do_not_mix(name):
    with raises(Status.INVALID_ARGUMENT, "'a' is i8[2, 2]", "'b' is f32[2, 2]"):
        run(open_device("ref"), name, a=integers((2, 2), "i8"), b=normal((2, 2)))


def test_norms_need_no_weight(device):
    x = np.float64(given := normal((3, 70)))
    y = run(device, "rms_norm", x=given, U="f16")["y"]
    assert y.dtype == np.float16
    assert_close(y, x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6), 2e-3)
    expected = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    assert_close(run(device, "layer_norm", x=given)["y"], expected, 2e-4)


@pytest.mark.parametrize(("length", "kind"), [(70, "bool"), (70, "f16"), (20000, "f32")])
def test_softmax_with_a_mask(device, length, kind):
    x, mask = normal((2, 2, length)), some_mask((2, length), kind)
    mask[1] = False if kind == "bool" else -np.inf
    powers = np.exp(0.5 * np.float64(x)) * (mask if kind == "bool" else np.exp(np.float64(mask)))
    expected = powers / np.maximum(powers.sum(-1, keepdims=True), 1e-300)
    assert_close(run(device, "softmax", x=x, mask=mask, scale=0.5)["y"], expected, 1e-4 * expected)


def test_argmax_gives_i32_on_request(device):
    x = normal((3, 70))
    ids = run(device, "argmax", x=x, I="i32")["ids"]
    assert ids.dtype == np.int32
    assert_same(ids, x.argmax(1))


def test_rope_along_several_axes_with_a_scale(device):
    x, coordinates = normal((2, 5, 20)), integers((5, 3), low=0, high=50)
    axes = np.int32([0, 0, 0, 1, 1, 2, 2, 2])
    y = run(device, "rope", x=x, coordinates=coordinates, axes=axes, dims=16, scale=1.25)["y"]
    turns = 1.25 * np.exp(1j * coordinates[:, axes] * 10000.0 ** (-np.arange(8) / 8))
    turned = (x[..., :8] + 1j * x[..., 8:16]) * turns
    assert_close(y, np.concatenate([turned.real, turned.imag, x[..., 16:]], -1), 3e-4)
    with raises(Status.INVALID_ARGUMENT, "either 'positions', or"):
        run(device, "rope", x=x)
