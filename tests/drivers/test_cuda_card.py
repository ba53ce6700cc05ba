"""The caller's own streams and captures on a real card. cuda/mocked.py has them without one."""

import ctypes
import functools
from ctypes import byref, c_size_t, c_uint64, c_void_p

import numpy as np
import pytest

import ctilec
import harness
from ctilec import Arguments

pytestmark = pytest.mark.devices("cuda*")


@functools.cache
def driver():
    return ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    assert getattr(driver(), name)(*arguments) == 0, name


def address(tensor):
    return c_uint64(tensor.buffer.expose().address)


@pytest.fixture
def theirs(device):
    """A side stream of the caller's, in the card's primary context."""
    card, context, handle = int([*device.name.split(":"), 0][1]), c_void_p(), c_void_p()
    call("cuDevicePrimaryCtxRetain", byref(context), card)
    call("cuCtxPushCurrent_v2", context)
    call("cuStreamCreate", byref(handle), 1)
    yield handle
    call("cuStreamDestroy_v2", handle)
    call("cuCtxPopCurrent_v2", byref(context))
    call("cuDevicePrimaryCtxRelease_v2", card)


def test_work_is_ordered_with_the_callers_stream(device, theirs):
    stream = ctilec.Stream(device, borrowed=theirs.value)
    large = device.empty((1 << 28,), "f32")
    x, result = (device.tensor(np.zeros(1024, np.float32)) for _ in range(2))
    for _ in range(2):
        for _ in range(50):
            call("cuMemsetD32Async", address(large), 0, c_size_t(1 << 28), theirs)
        call("cuMemsetD32Async", address(x), 0x40400000, c_size_t(1024), theirs)
        stream.launch(ctilec.operation("add"), Arguments(x, x, x))
        call("cuMemcpyDtoDAsync_v2", address(result), address(x), c_size_t(4096), theirs)
        harness.assert_same(result.numpy(stream), np.full(1024, 6))
    stream.release()


def test_a_capture_keeps_its_scratch_though_it_was_cold_and_the_stream_is_gone(device, theirs):
    device = ctilec.Device(device.name)
    stream, matmul = ctilec.Stream(device, borrowed=theirs.value), ctilec.operation("matmul")
    a, b = harness.integers((16, 4096), "f16"), harness.integers((4096, 64), "f16")
    tensors = [device.tensor(a), device.tensor(b), device.empty((16, 64), "f32")]
    stream.launch(ctilec.operation("copy"), Arguments(tensors[0], device.allocate(tensors[0])))
    dropped, before = device.empty((100,), "f32"), device.statistics().used_bytes

    other = ctilec.Device(device.name)
    harness.run(other, "relu", x=a)
    graph, executable = c_void_p(), c_void_p()
    call("cuStreamBeginCapture_v2", theirs, 0)
    stream.launch(matmul, Arguments(*tensors, SPLITS=4))
    for owner in (dropped.buffer, other.stream, other):
        owner.release()
    dropped = device.empty((100,), "f32")
    call("cuStreamEndCapture", theirs, byref(graph))
    call("cuGraphInstantiateWithFlags", byref(executable), graph, c_uint64(0))
    call("cuGraphDestroy", graph)
    stream.release()
    device.trim()
    assert device.statistics().used_bytes > before

    for factor in (1, 2):
        tensors[0].buffer.write(a * np.float16(factor))
        call("cuGraphLaunch", executable, theirs)
        call("cuStreamSynchronize", theirs)
        harness.assert_same(tensors[2].numpy(), factor * a.astype(np.float64) @ b)
    call("cuGraphExecDestroy", executable)
    call("cuCtxSynchronize")
    while device.statistics().used_bytes > before:  # the driver tells us from a thread of its own
        device.trim()
