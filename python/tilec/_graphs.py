"""Graphs: launches that are recorded once, and replayed."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from . import _arrays, _core, _guests
from ._devices import Device, Stream, current_device, current_stream
from ._errors import ArgumentError


class Graph:
    """Launches on one device. It keeps their arrays, and has scratch memory of its own."""

    device: Device

    def __init__(self, device: str | Device | None = None) -> None:
        self.device = current_device(device)
        like = current_stream(self.device)
        self._handle = _core.graph_create(like._lane.handle)
        self._launches: list[tuple[_core.Handle, dict[str, Any]]] = []

    def __len__(self) -> int:
        """The count of launches, which is the index that the next will have."""
        return len(self._launches)

    @contextmanager
    def record(self) -> Iterator[None]:
        """Launches in this block are compiled and recorded, but not run. They replace any from
        before, and the driver is told only of what differs."""
        self._launches = []
        recorder = Stream.__new__(Stream)
        recorder.device, recorder._lender = self.device, self
        recorder._lane = self.device.stream._lane._replace(
            handle=_core.graph_recorder(self._handle), recorded=self._launches
        )
        _core.graph_rewind(self._handle)
        with recorder:
            yield

    def update(self, index: int, /, **named: Any) -> None:
        """Replaces or adds arguments of one launch, for the replays that follow."""
        index = range(len(self))[index]
        for name, value in named.items():
            if _guests.is_array(value):
                usable = _guests.usable(value) is value
                named[name] = _arrays.share(_arrays.adopt(value), self.device) if usable else None
                if named[name] is None:
                    raise ArgumentError(f"{self.device.name} cannot use '{name}' where it is")
        kernel, arguments = self._launches[index]
        _core.graph_update(self._handle, index, kernel, named)
        arguments |= named

    def replay(self, stream: Stream | None = None) -> None:
        """Queues the launches in order. Replays on different streams must not overlap."""
        stream = stream or current_stream(self.device)
        _core.graph_replay(stream._lane.handle, self._handle)
        if self.device._place == _core.HOST:
            stream.wait()  # for what its kernels print and assert
