"""Arrays on any device: views, copies to and from the host, and DLPack in both directions."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core, _guests, _layout
from ._devices import (
    DLPACK_HOST,
    Device,
    borrow,
    current_device,
    current_stream,
    device_at,
    open_device,
)
from ._errors import ArgumentError
from ._layout import Layout, Shape
from ._types import NARROW, STORAGE, Type, as_type


@dataclasses.dataclass(slots=True, eq=False)
class Memory:
    """What the views of one array share."""

    buffer: _core.Handle | None
    loan: _guests.Loan | None = (
        None  # of another library's memory, in which an offset is an address
    )
    start: int | None = None  # the address of offset 0, if another library knows it

    def check(self) -> None:
        if self.loan:
            self.loan.check()


class Array:
    """A view of a device's memory. Only `tilec.empty`, `tilec.zeros` and `tilec.asarray` make one.

    Indexing, `reshape`, `transpose` and `view` never copy.
    """

    __slots__ = ("__weakref__", "_device", "_dtype", "_layout", "_memory", "_read_only", "_view")

    def __init__(
        self, device: Device, dtype: Type, layout: Layout, memory: Memory, read_only: bool = False
    ) -> None:
        self._device, self._dtype, self._layout = device, dtype, layout
        self._memory, self._read_only = memory, read_only
        lender = memory.loan.lender if memory.loan else ()
        self._view = _core.view_create(memory.buffer, dtype, *layout, read_only, *lender)

    @property
    def device(self) -> Device:
        return self._device

    @property
    def dtype(self) -> Type:
        return self._dtype

    @property
    def shape(self) -> Shape:
        return self._layout.shape

    @property
    def strides(self) -> Shape:
        """In elements."""
        return self._layout.strides

    @property
    def read_only(self) -> bool:
        return self._read_only

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ArgumentError(f"{self} has {self.size} elements, so it is neither true nor false")
        return bool(self.item())

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __eq__(self, other: Any) -> Any:
        """Element by element, on the host, with NumPy's result."""
        return self.numpy() == (asarray(other).numpy() if _guests.is_array(other) else other)

    def __ne__(self, other: Any) -> Any:
        return np.logical_not(self == other)

    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle has elements of its own, on the device of the same name."""
        return _restore, (self._download(), self.dtype, self.device)

    def __repr__(self) -> str:
        return f"<tilec.Array {self.dtype}{list(self.shape)} on {self.device.name}>"

    # ---- Views ----

    def _with(self, layout: Layout, dtype: Type | None = None) -> Array:
        return Array(self._device, dtype or self._dtype, layout, self._memory, self._read_only)

    def __getitem__(self, index: Any) -> Array:
        """Takes integers, slices with positive steps, `...` and None."""
        return self._with(_layout.index(self._layout, index, self.dtype.itemsize))

    def reshape(self, *shape: Any) -> Array:
        """One extent may be -1. If no strides can describe the result, it is an error."""
        return self._with(_layout.reshape(self._layout, _integers(*shape)))

    def transpose(self, *axes: Any) -> Array:
        """The axes in this order, or reversed."""
        order = _integers(*axes) if axes else tuple(reversed(range(self.ndim)))
        return self._with(_layout.transpose(self._layout, order))

    @property
    def T(self) -> Array:
        """With all axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> Array:
        """With the last two axes exchanged."""
        return self.transpose(*range(self.ndim - 2), -1, -2)

    def view(self, dtype: Any) -> Array:
        """The same bits as another type. If that has another size, the last axis changes."""
        to = as_type(dtype)
        return self._with(_layout.retype(self._layout, self.dtype.itemsize, to.itemsize), to)

    # ---- Copies ----

    def numpy(self) -> NDArray[Any]:
        """Waits for the stream, and gives a copy on the host. bf16 and f8 come as float32."""
        dtype = Type.f32 if self.dtype in NARROW else self.dtype
        return _convert(self._download(), self.dtype, dtype)

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self.numpy().item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("this makes a copy; numpy.from_dlpack makes none")
        return np.asarray(self.numpy(), dtype)

    def __setitem__(self, index: Any, value: Any) -> None:
        """Copies from any array, list or number, which is broadcast and cast as in a kernel."""
        target, source = self[index], adopt_when_ready(value)
        if self.read_only:
            raise ArgumentError(f"{self} is read-only")
        self._memory.check()
        foreign, overlaps = source is not value, source._overlaps(target)
        if source.device is self.device and not (foreign and source._is_on_host):
            target._copy(source._dense_copy() if overlaps else source)
            if foreign:  # its library may change it, or give its memory away
                current_stream(self.device).wait()
        else:
            held = source._in_place() if source._is_on_host and not overlaps else source._download()
            target._upload(_convert(held, source.dtype, self.dtype))

    @property
    def _is_on_host(self) -> bool:
        return self._memory.loan is not None and self.device._place == _core.HOST

    def _in_place(self) -> NDArray[Any]:
        """NumPy's view of the bits of an array that `_is_on_host`."""
        interface = {
            "version": 3,
            "shape": self.shape,
            "typestr": STORAGE[self.dtype].str,
            "data": (self._layout.offset or 1, self.read_only),  # an empty one may have no address
            "strides": tuple(stride * self.dtype.itemsize for stride in self.strides),
        }
        return np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=self))

    def _overlaps(self, other: Array) -> bool:
        if self._memory is not other._memory and None in (self._memory.start, other._memory.start):
            return False
        first, second = (
            _layout.span(a._layout, a.dtype.itemsize, a._memory.start or 0) for a in (self, other)
        )
        return first[0] < second[1] and second[0] < first[1]

    def _copy(self, source: Array) -> None:
        wide = source._with(_layout.broadcast(source._layout, self.shape))
        _core.launch(_copy_kernel(), (wide,), {"y": self}, None, None, None)

    def _dense_copy(self) -> Array:
        dense = empty(self.shape, self.dtype, self.device)
        dense._copy(self)
        return dense

    def _transfer(self, host: NDArray[Any], writes: bool) -> None:
        stream, buffer = current_stream(self.device)._lane.handle, self._memory.buffer
        assert buffer is not None
        if self.size:
            address = host.ctypes.data
            _core.buffer_copy(stream, buffer, self._layout.offset, address, host.nbytes, writes)

    def _download(self) -> NDArray[Any]:
        self._memory.check()
        if self._is_on_host:
            return self._in_place().copy()
        dense = self if _layout.is_dense(self._layout) else self._dense_copy()
        current_stream(self.device).wait()
        host = np.empty(self.shape, STORAGE[self.dtype])
        dense._transfer(host, writes=False)
        return host

    def _upload(self, host: NDArray[Any]) -> None:
        _layout.broadcast(Layout(0, host.shape, host.strides), self.shape)
        if self._is_on_host and current_stream(self.device)._lane.recorded is None:
            self._in_place()[...] = host
        elif host.size == self.size and _layout.is_dense(self._layout):
            self._transfer(np.ascontiguousarray(host), writes=True)
        else:
            staged = empty(host.shape, self.dtype, self.device)
            staged._upload(host)
            self._copy(staged)
        if self._memory.loan:
            self._memory.loan.count_write()

    def _clear(self) -> None:
        self._upload(np.zeros(self.shape, STORAGE[self.dtype]))

    # ---- DLPack ----

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device._dlpack

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """The host waits for the array's work, which puts that before any stream's."""
        array = self._for_consumer(self.device._dlpack if dl_device is None else dl_device, copy)
        versioned, copied = max_version is not None and max_version[0] >= 1, array is not self
        if array.read_only and not versioned:
            raise BufferError("DLPack before 1.0 cannot say that an array is read-only")
        if stream != -1 or copied:
            current_stream(array.device).wait()
        address = array._expose() if array.size else 0
        where = array.device._dlpack
        return _core.dlpack_write(array, array._view, address, where, versioned, copied)

    def _for_consumer(self, where: tuple[int, int], copy: bool | None) -> Array:
        if tuple(where) == self.device._dlpack and self.device._place != _core.UNKNOWN:
            return self._dense_copy() if copy else self
        if tuple(where) == DLPACK_HOST and copy is not False:
            return adopt(self._download()).view(self.dtype)
        raise BufferError(
            f"{self} can only be shared where it is, on the host or CUDA, or copied to the host"
        )

    def _expose(self) -> int:
        memory = self._memory
        memory.check()
        if memory.start is None:
            assert memory.buffer is not None
            memory.start = _core.buffer_expose(memory.buffer)
        return memory.start + self._layout.offset


def _integers(*given: Any) -> Shape:
    """From several integers, or one sequence of them."""
    if len(given) == 1 and isinstance(given[0], Iterable):
        given = tuple(given[0])
    return tuple(map(operator.index, given))


@functools.cache
def _copy_kernel() -> _core.Handle:
    return _core.kernel_find(None, "copy", (0, 0, 0, 0))


def _convert(host: NDArray[Any], its: Type, to: Type) -> NDArray[Any]:
    if its is to:
        return host
    dense, converted = np.ascontiguousarray(host), np.empty(host.shape, STORAGE[to])
    _core.convert(to, converted.ctypes.data, its, dense.ctypes.data, host.size)
    return converted


# ---- New arrays ----


def empty(
    shape: int | Iterable[int], dtype: Any = Type.f32, device: str | Device | None = None
) -> Array:
    """A row-major array with undefined contents. The device is by default that of the stream whose
    `with` block this is in, or else as for `tilec.device`."""
    layout, dtype, device = _layout.dense(_integers(shape)), as_type(dtype), current_device(device)
    size = min(math.prod(layout.shape) * dtype.itemsize, 2**64 - 1)
    return Array(device, dtype, layout, Memory(_core.buffer_create(device._handle, size)))


def zeros(
    shape: int | Iterable[int], dtype: Any = Type.f32, device: str | Device | None = None
) -> Array:
    """As `empty`, filled with zeros."""
    array = empty(shape, dtype, device)
    array._clear()
    return array


def _restore(bits: NDArray[Any], dtype: Type, device: Device) -> Array:
    array = empty(bits.shape, dtype, device)
    array._upload(bits)
    return array


def asarray(value: Any, dtype: Any = None, device: str | Device | None = None) -> Array:
    """An array, a list or a number as an Array, by default of its own type and where it is.

    It shares the memory if it can: if the type stays, and the device can use the memory.
    """
    array = adopt_when_ready(value)
    if array is not value and array._memory.loan:
        array._memory.loan.source = None  # so an Array takes no part in autograd
    dtype = array.dtype if dtype is None else as_type(dtype)
    device = array.device if device is None else open_device(device)
    if dtype is array.dtype and (shared := share(array, device)) is not None:
        return shared
    copy = empty(array.shape, dtype, device)
    copy[...] = value
    return copy


def share(array: Array, device: Device) -> Array | None:
    """The same memory as an array of this device, if that can be."""
    if array.device is device:
        return array
    if array._memory.loan is None or array.device._place != device._place:
        return None
    memory = Memory(device._addresses, array._memory.loan, 0)
    return Array(device, array.dtype, array._layout, memory, array.read_only)


def adopt(value: Any) -> Array:
    """An Array that shares another library's memory. That library's work on it may still be queued:
    on its current stream if that is known, and otherwise before CUDA's legacy default stream."""
    if isinstance(value, Array):
        value._memory.check()
        return value
    if isinstance(value, np.ndarray) or not _guests.is_array(value):
        host = np.asarray(_guests.usable(np.asanyarray(value)))
        dtype = as_type(host.dtype)
        array = _from_dlpack(host.view(STORAGE[dtype]))
        return array.view(dtype) if dtype in NARROW else array
    return _from_dlpack(value)


def adopt_when_ready(value: Any) -> Array:
    array = adopt(value)
    if array is not value and array.device._place != _core.HOST:
        native = _guests.library_of(value).current_stream(value)
        borrow(array.device._place, native or 0, None).wait()
    return array


def _from_dlpack(value: Any) -> Array:
    library = _guests.library_of(value)
    try:
        capsule, loan = library.lend(value)
        place, address, dtype, shape, strides, read_only = _core.dlpack_read(capsule)
        if place == _core.UNKNOWN:
            raise BufferError("it is neither on the host nor on CUDA")
        if not address and 0 not in shape:
            raise BufferError("it has no memory")
    except (BufferError, RuntimeError, ValueError) as error:
        raise ArgumentError(f"tilec cannot use this {type(value).__name__}: {error}") from error
    device, layout = device_at(place), Layout(address, shape, strides)
    memory = Memory(device._addresses, loan, 0)
    return Array(device, Type(dtype), layout, memory, read_only or not library.mutable)
