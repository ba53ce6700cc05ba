"""What differs between the libraries whose arrays tilec takes, none of which this imports."""

import importlib
import sys
from typing import Any, NamedTuple

import numpy as np

from ._errors import ArgumentError
from ._layout import Shape
from ._types import LONG_NAMES, NARROW, Type


class Library:
    """Any library that speaks DLPack. Nothing is known of its streams or how it allocates."""

    mutable = True

    def export(self, array: Any, **options: Any) -> Any:
        """A DLPack capsule. A library that has a `current_stream` is asked to order nothing."""
        try:
            return array.__dlpack__(max_version=(1, 3), **options)
        except TypeError:  # from before DLPack 1.0
            return array.__dlpack__(**options)

    def current_stream(self, array: Any) -> Any:
        """Something whose int is the CUDA stream that orders work on the array, or None."""
        return None

    def empty(self, model: Any, dtype: Type, shape: Shape) -> Any:
        """A new array where the model is, or None to have one made by tilec and `wrap` it."""
        return None

    def wrap(self, model: Any, array: Any) -> Any:
        if hasattr(model, "__array_namespace__"):
            return model.__array_namespace__().from_dlpack(array)
        return array


class NumPy(Library):
    def empty(self, model: Any, dtype: Type, shape: Shape) -> Any:
        if dtype in NARROW:
            try:
                importlib.import_module("ml_dtypes")  # which teaches NumPy the name
            except ImportError:
                raise ArgumentError(f"a NumPy array of {dtype} needs ml_dtypes") from None
        return np.empty(shape, LONG_NAMES[dtype])


class PyTorch(Library):
    def __init__(self) -> None:
        self.torch = sys.modules["torch"]
        self.dtypes = {t: getattr(self.torch, name) for t, name in LONG_NAMES.items()}

    def export(self, array: Any, **options: Any) -> Any:
        if array.is_neg():
            raise BufferError("it is only marked as negated; call resolve_neg first")
        with self.torch.cuda.device_of(array):  # it exports only from its current GPU
            return super().export(array.detach(), stream=-1 if array.is_cuda else None)

    def current_stream(self, array: Any) -> Any:
        return self.torch.cuda.current_stream(array.device).cuda_stream if array.is_cuda else None

    def empty(self, model: Any, dtype: Type, shape: Shape) -> Any:
        # By position, the shape would first be tried as an integer, which takes a microsecond.
        return self.torch.empty(size=shape, dtype=self.dtypes[dtype], device=model.device)


class _Owned(NamedTuple):
    """CuPy destroys a stream with its object, so whoever uses the handle keeps both."""

    handle: int
    owner: object

    def __int__(self) -> int:
        return self.handle

    def __hash__(self) -> int:
        return self.handle


class CuPy(Library):
    def export(self, array: Any, **options: Any) -> Any:
        return super().export(array, stream=-1)

    def current_stream(self, array: Any) -> Any:
        stream = sys.modules["cupy"].cuda.get_current_stream(array.device.id)
        return _Owned(stream.ptr, stream)

    def empty(self, model: Any, dtype: Type, shape: Shape) -> Any:
        with model.device:
            return sys.modules["cupy"].empty(shape, LONG_NAMES[dtype])


class Jax(Library):
    mutable = False


_LIBRARIES = {"numpy": NumPy, "torch": PyTorch, "cupy": CuPy, "jax": Jax, "jaxlib": Jax}
_by_class: dict[type, Library] = {}


def library_of(array: Any) -> Library:
    """The library of the array's class, or of a class from which that derives."""
    kind = type(array)
    if kind not in _by_class:
        packages = (base.__module__.partition(".")[0] for base in kind.__mro__)
        _by_class[kind] = next(filter(None, map(_LIBRARIES.get, packages)), Library)()
    return _by_class[kind]


def is_array(value: Any) -> bool:
    return hasattr(type(value), "__dlpack__")


def usable(array: Any) -> Any:
    """The array, or a copy if it is NumPy's and reversed, misaligned or in another byte order."""
    if not isinstance(array, np.ndarray):
        return array
    steps = (
        stride for stride, extent in zip(array.strides, array.shape, strict=True) if extent > 1
    )
    regular = all(step >= 0 and step % max(array.itemsize, 1) == 0 for step in steps)
    if regular and array.flags.aligned and array.dtype.isnative:
        return array
    copy = np.array(array, array.dtype.newbyteorder("="), order="C")
    copy.flags.writeable = array.flags.writeable
    return copy
