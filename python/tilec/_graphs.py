"""Graphs: launches that are recorded once, and replayed."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from . import _arrays, _core, _guests
from ._devices import Device, Stream, choose_stream, current_device, current_stream
from ._errors import ArgumentError
from ._parameters import parameters_of

_Launches = list[tuple["_core.Handle", dict[str, Any]]]


class _Loans:
    """What a replay owes to the libraries whose memory the graph uses."""

    def __init__(self, launches: _Launches) -> None:
        read: dict[_guests.Loan, None] = {}
        written: dict[_guests.Loan, None] = {}
        self._on_gpu: tuple[int, Any] | None = None
        for kernel, arguments in launches:
            for p in parameters_of(kernel):
                array = arguments.get(p.name)
                if isinstance(array, _arrays.Array) and (loan := array._memory.loan):
                    (read if p.kind == "in" else written)[loan] = None
                    if loan.source is not None and array.device._place != _core.HOST:
                        self._on_gpu = self._on_gpu or (array.device._place, loan.source)
        self.movable = [loan for loan in read | written if loan.lender]
        self._aliases = [loan.lender[0] for loan in written if loan.lender]
        self._tensors = [
            _guests.tensors_among({id(loan.source): loan.source for loan in loans}.values())
            for loans in (read, written)
        ]
        self._history: list[Any] = []

    def leader(self) -> Any:
        """For `choose_stream`, as in a call."""
        if self._on_gpu is None:
            return None
        place, array = self._on_gpu
        return place, _guests.library_of(array).current_stream(array) or 0

    def before(self) -> None:
        for loan in self.movable:
            loan.check()
        _guests.autograd().before("a graph", *self._tensors)

    def after(self) -> None:
        autograd = _guests.autograd()
        autograd.count_writes(self._aliases)
        autograd.after_replay(*self._tensors, self._history)


class Graph:
    """Launches on one device. It keeps their arrays' memory, and has scratch memory of its own."""

    device: Device

    def __init__(self, device: str | Device | None = None) -> None:
        self.device = current_device(device)
        like = current_stream(self.device)
        self._handle = _core.graph_create(like._lane.handle)
        self._launches: _Launches = []
        self._loans: _Loans | None = None  # until a replay has looked at the launches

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
        try:
            with recorder:
                yield
        finally:
            self._loans = None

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
        changed = [*named.values(), *map(arguments.get, named)]
        if any(isinstance(it, _arrays.Array) and it._memory.loan for it in changed):
            self._loans = None
        arguments |= named

    def replay(self, stream: Stream | None = None) -> None:
        """Queues the launches in order. Replays on different streams must not overlap."""
        loans = self._loans = self._loans or _Loans(self._launches)
        stream = stream or choose_stream(loans.leader(), self.device, None)
        if loans.movable:
            loans.before()
        _core.graph_replay(stream._lane.handle, self._handle)
        if loans.movable:
            loans.after()
        if self.device._place == _core.HOST:
            stream.wait()  # for what its kernels print and assert
