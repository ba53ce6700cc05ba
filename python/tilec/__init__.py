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

import importlib as _importlib
import typing as _typing

from . import _core, _kernels
from ._arrays import Array as Array, asarray as asarray, empty as empty, zeros as zeros
from ._devices import (
    Device as Device,
    Event as Event,
    Stream as Stream,
    device as device,
    devices as devices,
)
from ._errors import (
    ArgumentError as ArgumentError,
    AutogradError as AutogradError,
    CompileError as CompileError,
    DeviceError as DeviceError,
    Error as Error,
    FileError as FileError,
    KernelAssertionError as KernelAssertionError,
    KernelWarning as KernelWarning,
    OutOfMemoryError as OutOfMemoryError,
    UnsupportedError as UnsupportedError,
)
from ._graphs import Graph as Graph
from ._ivf import IVFIndex as IVFIndex
from ._kernels import Kernel as Kernel, Trial as Trial, Tuning as Tuning
from ._modules import Module as Module, compile as compile, load as load
from ._parameters import Parameter as Parameter
from ._profiles import KernelTime as KernelTime, Profile as Profile
from ._types import Type as Type

__version__ = _core.VERSION

bool, i8, u8, i16, u16 = Type.bool, Type.i8, Type.u8, Type.i16, Type.u16
i32, u32, i64, u64 = Type.i32, Type.u32, Type.i64, Type.u64
f8e4m3, f8e5m2 = Type.f8e4m3, Type.f8e5m2
f16, bf16, f32, f64 = Type.f16, Type.bf16, Type.f32, Type.f64

library = Module(_kernels.Origin(None))
"""The operations, as the kernels of a module."""


if _typing.TYPE_CHECKING:
    from ._operations import *  # noqa: F403
else:

    def __getattr__(name):
        """An operation's source is parsed, and PyTorch is imported, only when it is asked for."""
        if name in ("torch", "distributed", "transformers"):
            return _importlib.import_module(f"{__name__}.{name}")
        if name not in library:
            raise AttributeError(f"module 'tilec' has no attribute '{name}'")
        globals()[name] = library[name]
        return library[name]

    def __dir__():
        return sorted({*globals(), *library})
