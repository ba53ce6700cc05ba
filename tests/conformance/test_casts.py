"""Every cast from one type to another, on the values at which rounding and saturation decide."""

import math

import ml_dtypes
import numpy as np
import pytest

import ctilec
from ctilec import Status
from harness import assert_none, assert_same, bits, generator, is_float, poison, raises

from .bodies import compute, literal
from .precision import FLOATS, assert_rounded, exact, has, is_subnormal, typed

pytestmark = pytest.mark.conformance

TYPES = list(ctilec.TYPES)


def turning_points():
    """Ties and limits of every float type, and the limits of every integer type."""
    points = [0.0, 0.5, 0.75, 1.5, 2.5, 100.1, 1e30]
    points += [2.0**power for power in (7, 8, 15, 16, 31, 32, 63, 64)]
    for dtype in FLOATS[:-1]:
        info = ml_dtypes.finfo(ctilec.TYPES[dtype])
        eps, least, most = float(info.eps), float(info.smallest_subnormal), float(info.max)
        top = 2.0 ** math.floor(math.log2(most))
        points += [least / 2, least, least * 1.5, least * 2.5, float(info.tiny) - least / 2]
        points += [most, most + top * eps / 2]
        scales = (1, 2 / eps, 2.0**30, 2.0**62)
        points += [scale * (1 + eps * step) for scale in scales for step in (0.5, 1.5)]
    return np.array(points)


def sources(dtype, extra):
    """Each turning point and its neighbours in this type, and `extra` random patterns of bits."""
    element = ctilec.TYPES[dtype]
    unsigned = np.dtype(f"u{element.itemsize}")
    points = np.concatenate([turning_points(), -turning_points()])
    if is_float(dtype):
        near = bits(typed([*points, np.inf, -np.inf, np.nan], dtype))
    else:
        near = np.array([int(point) % 256**element.itemsize for point in points], unsigned)
    noise = np.frombuffer(generator(dtype).bytes(extra * element.itemsize), unsigned)
    x = np.unique(np.concatenate([near - 1, near, near + 1, noise])).view(element)
    return x[~is_subnormal(exact(x))] if dtype in ("f32", "bf16") else x


def sticky(integer):
    """A float64 that rounds to any narrower type as the integer itself does."""
    spare = max(abs(integer).bit_length() - 53, 0)
    kept = abs(integer) >> spare | bool(abs(integer) % (1 << spare))
    return math.copysign(kept << spare, integer)


def check_cast(got, x, target):
    label = f"{x.dtype} to {target}"
    x = (bits(x) != 0).astype(np.uint8) if x.dtype == bool else x
    if target == "bool":
        assert_same(got, exact(x) != 0, label, [x])
    elif is_float(target):
        plain = is_float(x.dtype) or target == "f64"
        result = exact(x) if plain else np.array([sticky(value) for value in x.tolist()])
        assert_rounded(got, result, 0, label, [x])
        wrong = ~np.isnan(result) & (np.signbit(exact(got)) != np.signbit(result))
        assert_none(wrong, got, result, f"the sign of {label}")
    elif is_float(x.dtype):
        info = np.iinfo(got.dtype)
        values = np.nan_to_num(exact(x)).tolist()
        result = [min(max(int(value), info.min), info.max) for value in values]
        assert_same(got, np.array(result, got.dtype), label, [x])
    else:
        assert_same(got, x.astype(got.dtype), label, [x])


def check_casts(device, x, targets, start, places):
    """`places` pairs an index of the results with the expression whose casts go there."""
    out = {f"to_{target}": poison(x.shape, target) for target in targets}
    stores = [f"to_{t}[{index}] = {t}({value});" for t in targets for index, value in places]
    got = compute(device, "\n".join([start, *stores]), out, x=x, **out)
    for target in targets:
        check_cast(got[f"to_{target}"], x, target)


@pytest.mark.parametrize(
    "width",
    [
        pytest.param(256, marks=pytest.mark.spread(5)),
        pytest.param(1, marks=pytest.mark.devices("cpu")),
    ],
)
@pytest.mark.parametrize("dtype", TYPES)
def test_casts(device, dtype, width):
    place = f"i +: {width}" if width > 1 else "i"
    targets = [target for target in TYPES if has(device, target)]
    how = (targets, f"grid i in 0..X0 by {width};", [(place, f"x[{place}]")])
    if has(device, dtype):
        check_casts(device, sources(dtype, 2000), *how)
    else:
        with raises(Status.UNSUPPORTED, dtype):
            check_casts(device, sources(dtype, 0), *how)


@pytest.mark.devices("ref")
@pytest.mark.parametrize("dtype", TYPES)
def test_folded_casts(device, dtype):
    x = np.array([False, True]) if dtype == "bool" else sources(dtype, 0)
    # A cast of literals alone must fit its type, so each value is given a name first.
    names = "\n".join(f"let v{i} = {literal(value, dtype)};" for i, value in enumerate(x))
    for target in TYPES:
        check_casts(device, x, [target], names, [(i, f"v{i}") for i in range(x.size)])


@pytest.mark.devices("ref")
@pytest.mark.parametrize("dtype", TYPES)
def test_casts_on_the_host(device, dtype):
    x = sources(dtype, 2000)
    for target in TYPES:
        check_cast(ctilec.convert(x, target), x, target)


@pytest.mark.spread(3)
@pytest.mark.parametrize("size", [1, 2, 4, 8])
def test_bitcasts_keep_every_bit(device, size):
    types = [t for t in TYPES[1:] if ctilec.TYPES[t].itemsize == size and has(device, t)]
    x = np.frombuffer(generator(size).bytes(512 * size), f"u{size}").copy()
    floats = [x.view(ctilec.TYPES[t]) for t in types if is_float(t)]
    for view in floats:  # the payload of a NaN is left open
        x[np.isnan(exact(view))] = 1
    inputs = {f"from_{t}": x.view(ctilec.TYPES[t]).copy() for t in types}
    out = {f"to_{t}": poison((len(types), x.size), t) for t in types}
    stores = [
        f"to_{target}[{index}, 0 +: 512] = bitcast({target}, from_{source}[0 +: 512]);"
        for target in types
        for index, source in enumerate(types)
    ]
    for name, got in compute(device, "\n".join(stores), out, **inputs, **out).items():
        assert_same(bits(got), np.tile(x, (len(types), 1)), name)
