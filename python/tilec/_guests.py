"""What differs between the libraries whose arrays tilec takes, none of which this imports."""

import functools
import importlib
import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ._errors import ArgumentError
from ._layout import Shape
from ._types import LONG_NAMES, NARROW, Type


class Loan:
    """Keeps another library's memory where it is, for as long as an Array shares it."""

    lender: tuple[Any, ...] = ()
    """For PyTorch, a tensor of our own on the same storage, and the address that it had."""

    def __init__(self, source: Any, capsule: Any, pin: object = None) -> None:
        self.source, self._kept = source, (capsule, pin)

    def check(self) -> None:
        """Raises if the memory is no longer there."""

    def count_write(self) -> None:
        """Tells the library that the memory has changed."""


class _TensorLoan(Loan):
    """Nothing can stop PyTorch from resizing a storage, so each use first looks."""

    def __init__(self, source: Any, capsule: Any, alias: Any) -> None:
        super().__init__(source, capsule)
        self.lender = alias, alias.data_ptr()

    def check(self) -> None:
        alias, address = self.lender
        if alias.data_ptr() != address:
            raise ArgumentError("a tensor whose memory tilec shares has been resized or moved")

    def count_write(self) -> None:
        autograd().count_writes(self.lender[:1])


class Library:
    """Any library that speaks DLPack. Nothing is known of its streams or how it allocates."""

    mutable = True

    def takes_short_way(self, kind: type) -> bool:
        """Whether the extension may read arrays of this class with DLPack's table of functions."""
        return True

    def lend(self, array: Any) -> tuple[Any, Loan]:
        """A DLPack capsule, and what keeps its memory."""
        capsule = self.export(array)
        return capsule, Loan(array, capsule)

    def export(self, array: Any, **options: Any) -> Any:
        """A library that has a `current_stream` is asked to order nothing."""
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

    def stands_for(self, dtype: Type, wanted: Type | None) -> bool:
        """Whether the library has only this narrower type for the one that a kernel wants."""
        return False

    def wrap(self, model: Any, array: Any) -> Any:
        if hasattr(model, "__array_namespace__"):
            return model.__array_namespace__().from_dlpack(array)
        return array


class NumPy(Library):
    def lend(self, array: Any) -> tuple[Any, Loan]:
        """Even with refcheck=False, NumPy resizes no array to which there is a weak reference."""
        capsule, owner = self.export(array), array
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        return capsule, Loan(array, capsule, weakref.ref(owner))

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
        autograd()

    def takes_short_way(self, kind: type) -> bool:
        """A class that dispatches by itself, as FakeTensor does, need not use its memory."""
        return bool(kind.__torch_dispatch__ is self.torch.Tensor.__torch_dispatch__)  # type: ignore[attr-defined]

    def _check(self, tensor: Any) -> None:
        torch = self.torch
        if not self.takes_short_way(type(tensor)):
            raise BufferError("its class keeps its values elsewhere; pass an ordinary tensor")
        if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            raise BufferError("it belongs to a torch.func transform, which cannot see a plain call")
        if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
            raise BufferError("it is sparse, nested or quantised; pass an ordinary tensor")
        if tensor.is_neg():
            raise BufferError("it is only marked as negated; call resolve_neg first")
        if tensor.numel() and tensor.data_ptr() in (0, tensor.storage_offset() * tensor.itemsize):
            raise BufferError("it has no memory")

    def lend(self, array: Any) -> tuple[Any, Loan]:
        """The alias keeps the storage when the tensor is given another, as by `layer.half()`."""
        self._check(array)
        autograd().check_untraced("a use of a tensor by tilec")
        alias = array.detach()
        with self.torch.cuda.device_of(array):  # it exports only from its current GPU
            capsule = self.export(alias, stream=-1 if array.is_cuda else None)
        return capsule, _TensorLoan(array, capsule, alias)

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
    """Unless jax_enable_x64 is set, it has no types of 64 bits, and narrows what it is given."""

    mutable = False

    def _narrows(self, dtype: Type) -> bool:
        return dtype.itemsize == 8 and not sys.modules["jax"].config.jax_enable_x64

    def stands_for(self, dtype: Type, wanted: Type | None) -> bool:
        return wanted is not None and self._narrows(wanted) and dtype.name == f"{wanted.name[0]}32"

    def wrap(self, model: Any, array: Any) -> Any:
        wrapped = super().wrap(model, array)
        if self._narrows(array.dtype) and not np.array_equal(wrapped, array, equal_nan=True):
            raise ArgumentError(
                f"an output of {array.dtype} has values that JAX's 32-bit mode would change; "
                "set jax_enable_x64, or pass a NumPy array for the output"
            )
        return wrapped


_LIBRARIES = {"numpy": NumPy, "torch": PyTorch, "cupy": CuPy, "jax": Jax, "jaxlib": Jax}
_by_class: dict[type, Library] = {}

EXCHANGES: dict[type, object] = {}
"""For the extension: DLPack's table of C functions, for each class met so far that may use one."""


def autograd() -> Any:
    """The module that imports PyTorch."""
    return importlib.import_module("._autograd", __package__)


def eagerly(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps torch.compile out of the function, without the seconds that importing it takes."""
    hidden = functools.cache(lambda: sys.modules["torch"].compiler.disable(function))

    def call(*args: Any) -> Any:
        return (hidden() if "torch._dynamo" in sys.modules else function)(*args)

    return call


def tensors_among(values: Iterable[Any]) -> list[Any]:
    return [value for value in values if is_array(value) and type(library_of(value)) is PyTorch]


def library_of(array: Any) -> Library:
    """The library of the array's class, or of a class from which that derives."""
    kind = type(array)
    if kind not in _by_class:
        packages = (base.__module__.partition(".")[0] for base in kind.__mro__)
        library = _by_class[kind] = next(filter(None, map(_LIBRARIES.get, packages)), Library)()
        table = getattr(kind, "__dlpack_c_exchange_api__", None)
        if table is not None and library.takes_short_way(kind):
            EXCHANGES[kind] = table
    return _by_class[kind]


def is_array(value: Any) -> bool:
    return hasattr(type(value), "__dlpack__")


def usable(array: Any) -> Any:
    """The array, or a copy if it is NumPy's and reversed, misaligned or in another byte order."""
    if not isinstance(array, np.ndarray):
        return array
    if type(array) is not np.ndarray and np.ma.is_masked(array):
        raise ArgumentError("tilec would ignore this array's mask; pass its filled(...) or data")
    steps = (
        stride for stride, extent in zip(array.strides, array.shape, strict=True) if extent > 1
    )
    regular = all(step >= 0 and step % max(array.itemsize, 1) == 0 for step in steps)
    if regular and array.flags.aligned and array.dtype.isnative:
        return array
    copy = np.array(array, array.dtype.newbyteorder("="), order="C")
    copy.flags.writeable = array.flags.writeable
    return copy
