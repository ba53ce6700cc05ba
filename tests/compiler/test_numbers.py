"""The narrow formats in full, through tilec_convert, against NumPy and ml_dtypes."""

import ctypes

import numpy as np
import pytest

import ctilec
from ctilec import TYPES, Status
from harness import bits, raises

NARROW_FLOATS = ["f8e4m3", "f8e5m2", "f16", "bf16"]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def every(dtype):
    size = TYPES[dtype].itemsize
    return np.arange(256**size, dtype=f"u{size}").view(TYPES[dtype])


def rounded(x, dtype):
    """For f32 inputs, which the libraries round once. Their f8e4m3 does not saturate."""
    return (np.clip(x, -448, 448) if dtype == "f8e4m3" else x).astype(TYPES[dtype])


def assert_same_bits(got, expected):
    nan = np.isnan(expected.astype(np.float64))
    np.testing.assert_array_equal(np.isnan(got.astype(np.float64)), nan)
    np.testing.assert_array_equal(bits(got)[~nan], bits(expected)[~nan])


@pytest.mark.parametrize("source", ["i8", "u8", "i16", "u16", *NARROW_FLOATS])
def test_every_value_converts_to_each_float(source):
    x = every(source)
    for target in [*NARROW_FLOATS, "f32", "f64"]:
        assert_same_bits(ctilec.convert(x, target), rounded(x.astype(np.float32), target))


@pytest.mark.parametrize("source", NARROW_FLOATS)
def test_every_float_truncates_and_saturates(source):
    x = every(source)
    whole = np.trunc(np.nan_to_num(x.astype(np.float64)))
    for target in ["i8", "u8", "i16", "u16", "i32", "u32"]:
        info = np.iinfo(TYPES[target])
        expected = np.clip(whole, info.min, info.max)
        np.testing.assert_array_equal(ctilec.convert(x, target), expected)


@pytest.mark.parametrize("source", ["f32", "f64"])
@pytest.mark.parametrize("target", NARROW_FLOATS)
def test_every_tie_and_its_neighbours_round_once(source, target):
    values = every(target)
    values = values[np.isfinite(values.astype(np.float64)) & ~np.signbit(values.astype(np.float64))]
    low, high = values[:-1], values[1:]
    ties = ((low.astype(np.float64) + high.astype(np.float64)) / 2).astype(TYPES[source])
    x = np.concatenate([np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf)])
    expected = np.concatenate([low, np.where(bits(low) % 2, high, low), high])
    assert x.dtype == TYPES[source]
    assert_same_bits(ctilec.convert(x, target), expected)
    assert_same_bits(ctilec.convert(-x, target), -expected)


@pytest.mark.parametrize("target", NARROW_FLOATS)
def test_f32_of_every_size(target):
    x = np.arange(0, 2**32, 16381, dtype=np.uint64).astype(np.uint32).view(np.float32)
    assert_same_bits(ctilec.convert(x, target), rounded(x, target))


def test_bad_arguments_are_named():
    convert, memory = ctilec.library().tilec_convert, ctypes.create_string_buffer(8)
    with raises(Status.INVALID_ARGUMENT, "99 is not an element type"):
        ctilec.check(convert(99, memory, 1, memory, ctypes.c_size_t(1)))
    with raises(Status.INVALID_ARGUMENT, "'from' is NULL"):
        ctilec.check(convert(1, memory, 1, None, ctypes.c_size_t(1)))
    assert convert(1, None, 1, None, ctypes.c_size_t(0)) == Status.OK
