"""The parts of a launch that are written in Python: what the extension calls, and the long way."""

import numbers
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from . import _arrays, _core, _guests
from ._arrays import Array
from ._devices import Device, Stream, choose_stream
from ._errors import ArgumentError
from ._layout import Shape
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
        return _arrays.empty(shape, dtype, stream.device)
    made = _guests.library_of(model).empty(model, dtype, shape)
    if made is None:
        return _arrays.empty(shape, dtype, _arrays.adopt(model).device)
    return made


_core.connect(Array, Type, np.ndarray, plain_value, choose_stream, allocate)


class Visit:
    """The arrays of one call, of any library and anywhere, as Arrays on the device of its stream.

    `named` has the arguments in the order of the parameters.
    """

    def __init__(
        self, named: dict[str, Any], device: str | Device | None, stream: Stream | None
    ) -> None:
        self.given = dict(named)
        self.arrays: dict[str, Array] = {}
        self._usable: dict[str, Any] = {}
        self._fresh: list[str] = []
        self._unordered = False  # some library's work on a GPU is on a stream that we do not know
        self._leader: Any = None
        for name, value in named.items():
            if _guests.is_array(value):
                self._receive(name)
        self._model = next((named[name] for name in self.arrays), None)
        self.stream = choose_stream(self._leader, device, stream)

    def _receive(self, name: str) -> None:
        value = self._usable[name] = _guests.usable(self.given[name])
        if isinstance(value, Array):
            self.arrays[name] = value
            self._leader = value if self._leader is None else self._leader
            return
        native = _guests.library_of(value).current_stream(value)
        try:
            self.arrays[name] = _arrays.adopt(value, **({} if native is None else {"stream": -1}))
        except ArgumentError as error:
            raise ArgumentError(f"'{name}': {error}") from error
        place = self.arrays[name].device._place
        if place != _core.HOST:
            self._unordered |= native is None
            if type(self._leader) is not tuple:
                self._leader = place, native or 0

    def add_outputs(self, forms: dict[str, tuple[int, Shape]]) -> None:
        for name, (dtype, shape) in forms.items():
            self.given[name] = allocate(self._model, self.stream, dtype, shape)
            self._fresh.append(name)
            self._receive(name)

    def _place(self, name: str) -> Array:
        array, device = self.arrays[name], self.stream.device
        if isinstance(self.given[name], Array) and name not in self._fresh:
            return array
        shared = _arrays.share(array, device)
        in_place = shared is not None and self._usable[name] is self.given[name]
        if self.stream._lane.recorded is not None and not in_place:
            raise ArgumentError(f"a graph cannot use '{name}' where it is; use tilec.asarray")
        if shared is not None:
            return shared
        if array.device._place != _core.HOST:
            raise ArgumentError(f"'{name}' is on {array.device.name}, and not on {device.name}")
        sent = _arrays.empty(array.shape, array.dtype, device)
        if name not in self._fresh:
            sent[...] = array
        return Array(device, sent.dtype, sent._layout, sent._buffer, read_only=array.read_only)

    @contextmanager
    def on_device(
        self, written: Collection[str], stay: Collection[str] = ()
    ) -> Iterator[dict[str, Any]]:
        """Gives the arguments for the launch, and afterwards brings back what it has written."""
        with self.stream:
            placed = {n: self.arrays[n] if n in stay else self._place(n) for n in self.arrays}
            if self._unordered:
                self.stream.device.stream.wait()
            yield self.given | placed
            if self._unordered:
                self.stream.wait()
            for name in placed.keys() & written:
                if placed[name]._owner is None and placed[name] is not self.arrays[name]:
                    self.arrays[name][...] = placed[name]
                if self._usable[name] is not self.given[name]:
                    self.given[name][...] = self._usable[name]

    def result(self, name: str) -> Any:
        value = self.given[name]
        if name in self._fresh and isinstance(value, Array):
            return _guests.library_of(self._model).wrap(self._model, value)
        return value
