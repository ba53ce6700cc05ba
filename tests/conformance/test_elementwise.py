"""The elementwise operations, in every shape of tile and with every kind of broadcast."""

import itertools

import numpy as np
import pytest

import ctilec
from harness import assert_same, bits, generator, integers, normal, poison, run

from . import expected
from .precision import DIVIDE, FLOATS, INTEGERS, LIBRARY_TYPES, ULP, assert_rounded, exact, has
from .views import lay_out

pytestmark = pytest.mark.conformance

ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
ACTIVATIONS = ["relu", "silu", "gelu", "gelu_tanh"]
GATED = ["swiglu", "geglu"]


def check(device, name, first, second, for_y="dense"):
    """An activation ignores `second`. `for_y` may also be "in_place"."""
    if name in ARITHMETIC:
        inputs = {"a": first, "b": second}
        result = ARITHMETIC[name](exact(first), exact(second))
        bound = np.abs(result) * (DIVIDE if name == "div" else ULP / 2)
    else:
        inputs = {"gate": first, "up": second} if name in GATED else {"x": first}
        result, bound = getattr(expected, name)(**inputs)
    y = first if for_y == "in_place" else lay_out(poison(result.shape, first.dtype), for_y)
    assert_rounded(run(device, name, **inputs, y=y)["y"], result, bound, name, inputs.values())


@pytest.mark.spread(2)
@pytest.mark.parametrize("dtype", LIBRARY_TYPES)
@pytest.mark.parametrize("name", [*ARITHMETIC, *ACTIVATIONS, *GATED])
def test_values(device, name, dtype):
    check(device, name, normal((3, 1500), dtype, 1, scale=3), normal((3, 1500), dtype, 2))


@pytest.mark.spread(1)
@pytest.mark.parametrize(
    ("dtype", "shape", "for_first", "for_y"),
    [
        ("f32", (), "dense", "dense"),
        ("f16", (3, 0), "dense", "dense"),
        ("bf16", (3, 4096), "dense", "in_place"),
        ("f32", (300, 7), "padded", "in_place"),
        ("f16", (5, 64), "padded", "odd_pitch"),
        ("f16", (35, 65), "padded", "padded"),
        ("bf16", (2, 2048), "odd_pitch", "shifted"),
        ("bf16", (2, 2049), "shifted", "padded"),
        ("f32", (70, 72), "columns", "dense"),
        ("bf16", (40, 48), "columns", "columns"),
        ("f32", (5, 100), "spaced", "spaced"),
        ("f16", (5, 64), "same_rows", "shifted"),
        ("f32", (5, 64), "same_columns", "columns"),
        ("bf16", (2, 3, 4, 40), "interleaved", "dense"),
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["sub", "gelu_tanh", "swiglu"])
def test_shapes_and_layouts(device, name, dtype, shape, for_first, for_y):
    first = lay_out(normal(shape, dtype, 1, scale=3), for_first)
    check(device, name, first, normal(shape, dtype, 2), for_y)


@pytest.mark.spread(1)
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((70, 136), (136,)),
        ((70, 136), (70, 1)),
        ((), (5000,)),
        ((33, 1), (1, 17)),
        ((2, 1, 3, 1, 2, 1), (4, 1, 2, 1, 5)),
        ((0, 1), (3,)),
    ],
    ids=str,
)
@pytest.mark.parametrize(("name", "dtype"), [("sub", "bf16"), ("div", "f32")])
def test_broadcasting(device, name, dtype, a, b):
    check(device, name, normal(a, dtype, 1), normal(b, dtype, 2))


@pytest.mark.spread(1)
@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("name", ARITHMETIC)
def test_integers(device, name, dtype):
    dtype = ctilec.to_dtype(dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = [n for n in (low, low + 1, -7, -2, -1, 0, 1, 2, 7, 100, high - 1, high) if n >= low]

    def compute(a, b):
        quotient = abs(a) // abs(b) * (-1 if a * b < 0 else 1) if b else 0
        whole = {"add": a + b, "sub": a - b, "mul": a * b, "div": quotient}[name]
        return (whole - low) % (high - low + 1) + low

    result = np.array([[compute(a, b) for b in values] for a in values], dtype)
    values = np.array(values, dtype)
    assert_same(run(device, name, a=values[:, None].copy(), b=values)["y"], result)


@pytest.mark.spread(2)
@pytest.mark.parametrize("name", ACTIVATIONS + GATED)
def test_activations_far_from_zero(device, name):
    sizes = np.float32([0, 1e-30, 5, 14, 21, 44, 80, 89, 200, 1000, 1e30, np.nan])
    x = np.concatenate([sizes, -sizes])
    check(device, name, x, normal(x.shape))


@pytest.mark.devices("cpu*", "cuda*", "vulkan*")
def test_more_tiles_than_cores(device):
    check(device, "add", normal((70001, 40), "f16"), normal((40,), "f16"))


# ---- copy ----

TYPES = ("bool", *INTEGERS, *FLOATS)


@pytest.mark.spread(1)
@pytest.mark.parametrize("step", [1, 4, 9])
@pytest.mark.parametrize("source", TYPES)
def test_copy_converts(device, source, step):
    target = TYPES[(TYPES.index(source) + step) % len(TYPES)]
    source, target = (dtype if has(device, dtype) else "f32" for dtype in (source, target))
    x = integers((9, 35), source, low=0, high=9)
    result = exact(x) != 0 if target == "bool" else exact(x)
    assert_same(run(device, "copy", x=x, U=target)["y"], result)


@pytest.mark.spread(2)
def test_copy_rounds_to_nearest_even(device):
    x = np.uint32([0x3F80C000, 0x3F808000, 0x3F818000, 0x7F800001]).view(np.float32)
    y = run(device, "copy", x=x, U="bf16")["y"]
    assert bits(y)[:3].tolist() == [0x3F81, 0x3F80, 0x3F82]
    assert np.isnan(exact(y)[3])


@pytest.mark.spread(2)
@pytest.mark.parametrize("dtype", ["f8e4m3", "f16", "f32", "u64"])
@pytest.mark.parametrize("layout", ["shifted", "columns"])
def test_copy_keeps_every_bit(device, dtype, layout):
    dtype = ctilec.to_dtype(dtype)
    noise = generator(layout).integers(0, 256, (80, 144 * dtype.itemsize), np.uint8)
    x = lay_out(noise.view(f"u{dtype.itemsize}"), layout).view(dtype)
    assert_same(bits(run(device, "copy", x=x)["y"]), bits(x))


@pytest.mark.spread(1)
@pytest.mark.parametrize(
    "order", [*itertools.permutations(range(3)), (3, 1, 0, 2), (4, 3, 2, 1, 0)], ids=str
)
def test_copy_permutes(device, order):
    x = normal((5, 3, 18, 2, 3)[: len(order)], "f16").transpose(order)
    assert_same(run(device, "copy", x=x, U="f32")["y"], x)
