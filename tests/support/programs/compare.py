"""Runs a program's source on a device and on `ref`, with the arguments that its signature names."""

import functools
import re

import numpy as np
import pytest

import ctilec
import harness
from conformance.precision import typed
from conformance.views import lay_out

TENSOR = re.compile(r"(\w+): (in|out|inout) (\w+)\[(.*)\], // (\w+)( wild)?")
REFUSALS = (ctilec.Status.UNSUPPORTED, ctilec.Status.TOO_LARGE)


def _data(name, dtype, shape, wild):
    random = harness.generator(name)
    small = harness.integers(shape, dtype, name, -3, 4)
    if wild:
        odd = random.choice([np.nan, np.inf, -np.inf, -0.0, 0.5, 2.5, 65520, 3e9, -1e19], shape)
        fractions = random.integers(-20000, 20000, shape) / 64
        return typed(np.where(random.random(shape) < 0.1, odd, fractions), dtype)
    if dtype == "bool":
        return np.asarray(random.random(shape) < 0.5)
    if harness.is_float(dtype):
        return small
    info = np.iinfo(small.dtype)
    ends = np.array([info.min, info.max], small.dtype)
    large = random.integers(info.min, info.max, shape, small.dtype)
    dice = random.random(shape)
    return np.where(dice < 0.9, small, np.where(dice < 0.95, large, random.choice(ends, shape)))


@functools.lru_cache(maxsize=2)
def _arguments(source):
    arguments = {name: int(name[1:]) for name in re.findall(r"(n\d+): i32", source)}
    for name, access, dtype, extents, layout, wild in TENSOR.findall(source):
        shape = tuple(map(int, re.findall(r"\d+", extents)))
        data = harness.poison(shape, dtype) if access == "out" else _data(name, dtype, shape, wild)
        arguments[name] = lay_out(np.asarray(data), layout)
    return arguments


def _options(source):
    return {name: int(n) for name, n in re.findall(r"(threads|stages)=(\d+)", source)}


def _run(device, source):
    return harness.run(device, source, options=_options(source), **_arguments(source))


def emit(target, source):
    """The code for these arguments. A refusal skips the test."""
    layouts = {
        name: x if isinstance(x, int) else ctilec.Tensor.like(None, x)
        for name, x in _arguments(source).items()
    }
    options = ctilec.Options(**harness.within_limits(target, _options(source)))
    try:
        return harness.find_kernel(source).emit_bytes(target, ctilec.Arguments(**layouts), options)
    except ctilec.Error as error:
        if error.status not in REFUSALS:
            raise
        pytest.skip(error.message.splitlines()[0])


@functools.lru_cache(maxsize=2)
def expected(source):
    return _run(harness.open_device("ref"), source)


def check(device, source):
    """Fails unless the results are those of `ref`. Gives the reason if the device refuses it."""
    __tracebackhide__ = True
    results = expected(source)
    try:
        got = _run(device, source)
    except ctilec.Error as error:
        if error.status not in REFUSALS:
            raise
        return error.message
    for name, result in results.items():
        harness.assert_same(
            got[name], harness.bits(result) if result.dtype == bool else result, name
        )
    return None
