"""Rounding as the language defines it, and the comparison that is built on it.

A test gives the exact result and a bound on the error of computing it in f32. Rounding is
monotonic, so the stored value must lie between the roundings of the two ends of that interval.
No tolerance is chosen for the narrow types at all.
"""

import ml_dtypes
import numpy as np

import ctilec
import harness

FLOATS = ("f8e4m3", "f8e5m2", "f16", "bf16", "f32", "f64")
INTEGERS = ("i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64")
LIBRARY_TYPES = ("f32", "f16", "bf16")

ULP = 2.0**-23  # of f32, relative. Tensor cores truncate, so a sum may lose this much at each term
DIVIDE = 4 * ULP  # also sqrt
FUNCTION = 3e-5
SMALLEST_NORMAL = 2.0**-126  # of f32; a device may flush what is smaller


def exact(array):
    with np.errstate(invalid="ignore"):
        return np.asarray(array).astype(np.float64)


def round_to(values, dtype):
    """Rounds float64 values once, to nearest even, and gives them as float64."""
    dtype, values = ctilec.to_dtype(dtype), exact(values)
    if dtype == np.float64:
        return values
    info = ml_dtypes.finfo(dtype)
    largest = float(info.max)
    beyond = largest if dtype == ctilec.TYPES["f8e4m3"] else np.inf
    with np.errstate(invalid="ignore", over="ignore"):
        step = np.ldexp(1.0, np.maximum(np.frexp(values)[1] - 1, info.minexp) - info.nmant)
        rounded = np.rint(values / step) * step
    return np.where(np.abs(rounded) > largest, np.copysign(beyond, values), rounded)


def typed(values, dtype):
    """An array of a float type, with the values nearest to these."""
    with np.errstate(invalid="ignore"):
        return round_to(values, dtype).astype(ctilec.to_dtype(dtype))


def is_subnormal(values):
    return (values != 0) & (np.abs(values) < SMALLEST_NORMAL)


def assert_rounded(actual, result, bound=0.0, label="result", inputs=()):
    """Each element is the rounding of some value within `bound` of the exact `result`."""
    __tracebackhide__ = True
    result, got = exact(result), exact(actual)
    assert got.shape == result.shape, label
    with np.errstate(invalid="ignore", over="ignore"):
        bound = np.where(np.isfinite(result), bound, 0.0)
        low, high = (round_to(result + side * bound, actual.dtype) for side in (-1, 1))
        right = ((low <= got) & (got <= high)) | (np.isnan(got) & np.isnan(result))
        if actual.dtype != np.float64:
            right |= (got == 0) & (np.abs(result) - bound < SMALLEST_NORMAL)
    harness.assert_none(~right, got, result, label, bound, inputs)


def has(device, dtype):
    """Whether the device must take this type: only portable GPUs lack one."""
    if dtype in ("i64", "u64") and device.target.startswith("vulkan"):
        return "+i64" in device.target
    portable = device.target.startswith(("apple", "vulkan")) and "+f64" not in device.target
    return dtype != "f64" or not portable
