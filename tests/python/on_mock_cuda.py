"""Which CUDA stream a launch takes, on the mock driver, which runs no kernel."""

import contextlib
import sys
import types
from ctypes import byref, c_void_p

import numpy as np
import pytest

import tilec
from doubles.cuda.mocked import last_launch, mock, variable
from python.test_arrays import Stranger
from python.test_calls import X, kernels


class CudaStream:
    def __init__(self):
        tilec.device("cuda").stream.wait()
        context, handle = c_void_p(), c_void_p()
        mock.cuDevicePrimaryCtxRetain(byref(context), 0)
        mock.cuCtxPushCurrent_v2(context)
        assert mock.cuStreamCreate(byref(handle), 1) == 0
        mock.cuCtxPopCurrent_v2(byref(context))
        self.ptr = handle.value


class CuPyArray(contextlib.nullcontext):
    """As much of cupy.ndarray, and of its device, as tilec uses."""

    __module__ = "cupy"
    id = 0

    def __init__(self, shape, dtype):
        self.array, self.device, self.enter_result = tilec.empty(shape, dtype, "cuda"), self, None

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


@pytest.fixture
def side(monkeypatch):
    """CuPy's current stream."""
    stream = CudaStream()
    cuda = types.SimpleNamespace(get_current_stream=lambda gpu: stream)
    monkeypatch.setitem(sys.modules, "cupy", types.SimpleNamespace(cuda=cuda, empty=CuPyArray))
    return stream


def test_a_library_with_streams_gets_its_current_one_and_no_wait(side):
    x = CuPyArray((3, 4), "float32")
    kernels.axpy(x)
    waits = variable("waits").value
    assert type(kernels.axpy(x)) is CuPyArray
    assert (last_launch()["stream"], variable("waits").value) == (side.ptr, waits)
    kernels.axpy(x, b=tilec.empty(4, device="cuda"), device="cuda")
    assert last_launch()["stream"] == side.ptr
    assert type(kernels.axpy(X, b=CuPyArray(4, "float32"))) is np.ndarray


def test_the_legacy_default_stream_stands_for_each_threads_own(side):
    side.ptr = 2
    kernels.axpy(CuPyArray((3, 4), "float32"))
    assert last_launch()["stream"] == 0


def test_asarray_and_assignment_wait_for_the_librarys_stream(side):
    x, ours = CuPyArray((3, 4), "float32"), tilec.empty((3, 4), device="cuda")
    theirs = tilec.Stream("cuda", borrowed=side.ptr)
    for read in (tilec.asarray, lambda x: ours.__setitem__(..., x)):
        y = kernels.axpy(x)
        assert not theirs.record().reached
        read(y)
        assert theirs.record().reached
    assert ours.device.stream.record().reached  # so CuPy may use y's memory again


def test_a_stream_of_ours_comes_first(side):
    x, own = CuPyArray((3, 4), "float32"), CudaStream()
    stream = tilec.Stream("cuda", borrowed=own.ptr)
    kernels.axpy(x, stream=stream)
    assert last_launch()["stream"] == own.ptr
    kernels.axpy(x.array)
    assert last_launch()["stream"] == 0
    with stream:
        kernels.axpy(x)
    assert last_launch()["stream"] == own.ptr


def test_any_other_library_is_waited_for():
    x = Stranger(tilec.empty((3, 4), device="cuda"))
    kernels.axpy(x)
    assert last_launch()["stream"] == 0
    assert tilec.device("cuda").stream.record().reached
    with pytest.raises(tilec.ArgumentError, match="another device: cuda:0, not ref"):
        kernels.axpy(x, device="ref")
