"""The parts of a launch that are written in Python: what the extension calls, and the long way."""

from __future__ import annotations

import numbers
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from . import _arrays, _core, _guests
from ._arrays import Array
from ._devices import Device, Stream, _entered, borrow, choose_stream
from ._errors import ArgumentError
from ._layout import Shape
from ._parameters import Parameter
from ._types import Type, find_type

_BY_NUMBER = {int(dtype): dtype for dtype in Type}


def plain_value(name: str, value: Any, choices: tuple[str, ...]) -> Any:
    """An int, a float or a Type. For an array, NotImplemented."""
    if isinstance(value, str) and choices:
        if value in choices:
            return choices.index(value)
        raise ArgumentError(f"'{name}' is {value!r}; the choices are {', '.join(choices)}")
    if isinstance(value, np.bool_ | numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real) or (
        isinstance(value, np.generic) and find_type(value.dtype)
    ):
        return float(value)
    if _guests.is_array(value):
        return NotImplemented
    if dtype := find_type(value):
        return dtype
    shown = repr(value) if isinstance(value, str) else f"a {type(value).__name__}"
    raise ArgumentError(f"'{name}' must be an array, a number or an element type, but is {shown}")


def allocate(model: Any, stream: Stream, number: int, shape: Shape) -> Any:
    """An output of the model's kind and on its device, or an Array if its library has no way."""
    dtype = _BY_NUMBER[number]
    if model is None or type(model) is Array:
        made = _arrays.empty(shape, dtype, stream.device)
    elif (made := _guests.library_of(model).empty(model, dtype, shape)) is None:
        made = _arrays.empty(shape, dtype, _arrays.adopt(model).device)
    if stream._lane.recorded is not None:
        _clear_now(_arrays.adopt_when_ready(made))
    return made


def _clear_now(array: Array) -> None:
    """A graph writes its outputs only when it is replayed, and they can be read before that."""
    with array.device.stream as stream:
        array._clear()
        stream.wait()


_core.connect(
    Array,
    Type,
    np.ndarray,
    plain_value,
    choose_stream,
    allocate,
    _guests.EXCHANGES,
    (_entered.get, borrow),
)


def _overlaps_itself(array: np.ndarray[Any, Any]) -> bool:
    """Two elements that meet differ in some first axis, and can be moved to 0 on those before."""
    inner = (array[(0,) * axis] for axis in range(array.ndim if array.size else 0))
    return any(np.shares_memory(part[:1], part[1:]) for part in inner)


class Visit:
    """The arrays of one call, of any library and anywhere, as Arrays on its stream's device."""

    def __init__(
        self,
        kernel: _core.Handle,
        parameters: Sequence[Parameter],
        named: dict[str, Any],
        device: str | Device | None,
        stream: Stream | None,
        fresh: Collection[str] = (),
    ) -> None:
        self._kernel, self._parameters = kernel, parameters
        self._given = {p.name: named[p.name] for p in parameters if p.name in named} | named
        self._usable: dict[str, Any] = {}
        self.fresh = list(fresh)  # the outputs that are new
        self._unordered = False  # some library's work on a GPU is on a stream that we do not know
        self._leader: Any = None
        self.arrays: dict[str, Array] = {}
        for name, value in self._given.items():
            if _guests.is_array(value):
                self._receive(name)
        self._widen()
        self._model = next((named[name] for name in self.arrays), None)
        self.stream = choose_stream(self._leader, device, stream)

    def _receive(self, name: str) -> None:
        try:
            value = self._usable[name] = _guests.usable(self._given[name])
            self.arrays[name] = _arrays.adopt(value)
        except ArgumentError as error:
            raise ArgumentError(f"'{name}': {error}") from error
        if isinstance(value, Array):
            self._leader = value if self._leader is None else self._leader
            return
        place = self.arrays[name].device._place
        if place != _core.HOST:
            native = _guests.library_of(value).current_stream(value)
            self._unordered |= native is None
            if type(self._leader) is not tuple:
                self._leader = place, native or 0

    def _widen(self) -> None:
        """An output that its library narrowed can come back as an input."""
        for p in self._parameters:
            array, library = self.arrays.get(p.name), _guests.library_of(self._given.get(p.name))
            if p.kind == "in" and array is not None and library.stands_for(array.dtype, p.dtype):
                self.arrays[p.name] = _arrays.asarray(self._given[p.name], p.dtype)

    def add_outputs(self, **instead: Any) -> None:
        """Allocates those that are left out, as if these arguments were given instead."""
        forms = _core.kernel_outputs(self._kernel, self._given | self.arrays | instead)
        for name, (dtype, shape) in forms.items():
            self._given[name] = allocate(self._model, self.stream, dtype, shape)
            self.fresh.append(name)
            self._receive(name)

    def must_send(self, name: str) -> bool:
        """Whether it is another library's host array, and the device cannot use it there."""
        stays = isinstance(self._given[name], Array) and name not in self.fresh
        array = self.arrays[name]
        on_host = array.device._place == _core.HOST
        return on_host and not stays and _arrays.share(array, self.stream.device) is None

    def _place(self, name: str, may_send: bool) -> Array:
        array, device = self.arrays[name], self.stream.device
        send = self.must_send(name)
        if self.stream._lane.recorded is not None and (send or self._was_copied(name)):
            raise ArgumentError(f"a graph cannot use '{name}' where it is; use tilec.asarray")
        if not (send and may_send):
            shared = None if array is self._given[name] else _arrays.share(array, device)
            return array if shared is None else shared  # the launch refuses one that is elsewhere
        sent = _arrays.empty(array.shape, array.dtype, device)
        if name not in self.fresh:
            sent[...] = array
        return Array(device, sent.dtype, sent._layout, sent._memory, array.read_only)

    def _was_copied(self, name: str) -> bool:
        return self._usable[name] is not self._given[name]

    def _check_copies(self) -> None:
        """The launch will refuse writes that overlap, but cannot see those that go to copies."""
        written = {
            name: self._given[name] if self._was_copied(name) else self.arrays[name]._in_place()
            for name in self._present("out", "inout")
            if self.arrays[name]._is_on_host and name not in self.fresh
        }
        for name, array in written.items():
            if not (self.must_send(name) or self._was_copied(name)):
                continue
            if _overlaps_itself(array):
                raise ArgumentError(f"'{name}' is written, but some of its elements overlap")
            for other in written.keys() - {name}:
                if np.shares_memory(array, written[other]):
                    raise ArgumentError(f"'{name}' and '{other}' are both written, but overlap")

    def _tensors(self, *kinds: str) -> list[Any]:
        return _guests.tensors_among(self._given[name] for name in self._present(*kinds))

    @contextmanager
    def on_device(
        self, writes: bool = True, unsent: Collection[str] = ()
    ) -> Iterator[dict[str, Any]]:
        """Gives the arguments for the launch, and afterwards brings back what it has written."""
        self._check_copies()
        tensors = self._tensors("in"), self._tensors("out", "inout")
        watched, kernel = writes and any(tensors), _core.kernel_name(self._kernel)
        if watched:
            _guests.autograd().before(kernel, *tensors)
        with self.stream:
            placed = {name: self._place(name, name not in unsent) for name in self.arrays}
            if self._unordered:
                self.stream.device.stream.wait()  # which DLPack has put after their work
            yield self._given | placed
            if self._unordered or any(map(self.must_send, placed)):
                self.stream.wait()
            for name in self._present("out", "inout") if writes else ():
                if self.must_send(name):
                    self.arrays[name][...] = placed[name]
                if self._was_copied(name):
                    self._given[name][...] = self._usable[name]
        if watched:
            _guests.autograd().after(kernel, *tensors)

    def _present(self, *kinds: str) -> list[str]:
        return [p.name for p in self._parameters if p.kind in kinds and p.name in self.arrays]

    def outputs(self) -> Any:
        """None, one, or a tuple."""
        results = []
        for name in self._present("out"):
            value = self._given[name]
            ours = name in self.fresh and isinstance(value, Array)
            results.append(
                _guests.library_of(self._model).wrap(self._model, value) if ours else value
            )
        return tuple(results) if len(results) > 1 else next(iter(results), None)
