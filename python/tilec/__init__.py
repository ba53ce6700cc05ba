"""Write a compute kernel once, and run it on NVIDIA, Vulkan, Metal and CPU.

    >>> import numpy as np, tilec
    >>> twice = tilec.compile('''kernel twice(x: in f32[N], y: out f32[N]) {
    ...     grid i in 0..N by 256;
    ...     y[i +: 256] = 2.0 * x[i +: 256];
    ... }''')
    >>> twice(np.arange(3, dtype=np.float32))
    array([0., 2., 4.], dtype=float32)

Each operation of the library is a function here, such as `tilec.matmul` and `tilec.knn`.
"""

from . import _core
from ._arrays import Array, asarray, empty, zeros
from ._devices import Device, Event, Stream, device, devices
from ._errors import (
    ArgumentError,
    CompileError,
    DeviceError,
    Error,
    FileError,
    KernelAssertionError,
    OutOfMemoryError,
    UnsupportedError,
)
from ._graphs import Graph
from ._kernels import Kernel, Trial, Tuning
from ._modules import Module, compile, load
from ._parameters import Parameter
from ._types import Type

__version__ = _core.VERSION

bool, i8, u8, i16, u16 = Type.bool, Type.i8, Type.u8, Type.i16, Type.u16
i32, u32, i64, u64 = Type.i32, Type.u32, Type.i64, Type.u64
f8e4m3, f8e5m2, f16, bf16, f32, f64 = (
    Type.f8e4m3,
    Type.f8e5m2,
    Type.f16,
    Type.bf16,
    Type.f32,
    Type.f64,
)

library = Module(None)
"""The operations, as the kernels of a module."""


def __getattr__(name: str) -> Kernel:
    """An operation's source is parsed when it is first asked for."""
    if name not in library:
        raise AttributeError(f"module 'tilec' has no attribute '{name}'")
    globals()[name] = library[name]
    return library[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *library})


__all__ = [
    "ArgumentError", "Array", "CompileError", "Device", "DeviceError", "Error", "Event",
    "FileError", "Graph", "Kernel", "KernelAssertionError", "Module", "OutOfMemoryError",
    "Parameter", "Stream", "Trial", "Tuning", "Type", "UnsupportedError",
    "asarray", "compile", "device", "devices", "empty", "load", "zeros",
]  # fmt: skip
