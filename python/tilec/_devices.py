"""Devices, streams and events, and the choice of the stream for a launch."""

from __future__ import annotations

import contextvars
import functools
import os
import threading
from typing import Any, NamedTuple

from . import _core
from ._errors import ArgumentError

DLPACK_HOST = 1, 0
_DLPACK_GPUS = {"cuda": 2, "vulkan": 7, "metal": 8}

# CUDA's handles for its default streams. The legacy one is in order with each thread's own.
_NULL_STREAM, _LEGACY_STREAM, _PER_THREAD_STREAM = 0, 1, 2


class Device:
    """A place where kernels run. Only `tilec.device` makes one."""

    name: str
    description: str
    target: str
    memory_bytes: int
    cores: int
    stream: Stream
    """The stream of launches that name no other. On CUDA it is the legacy default stream."""

    def __init__(self, handle: _core.Handle) -> None:
        self._handle = handle
        facts = _core.device_describe(handle)
        self.name, self.description, self.target, self.memory_bytes, self.cores = facts
        driver, _, rest = self.name.partition(":")
        self._place, self._dlpack = _core.HOST, DLPACK_HOST
        if driver in _DLPACK_GPUS:
            number = int(rest.partition(":")[0])
            self._place = number if driver == "cuda" else _core.UNKNOWN
            self._dlpack = _DLPACK_GPUS[driver], number
        known = self._place != _core.UNKNOWN
        self._addresses = _core.buffer_of_addresses(handle) if known else None
        self.stream = Stream(self, borrowed=_NULL_STREAM if driver == "cuda" else None)

    @property
    def compilations(self) -> int:
        """How many variants of kernels have been compiled from source for this device."""
        return _core.device_statistics(self._handle)[0]

    @property
    def loads(self) -> int:
        """How many have come ready, from the disk cache or a bundle."""
        return _core.device_statistics(self._handle)[1]

    @property
    def used_bytes(self) -> int:
        """The memory of tilec's own arrays, and its scratch."""
        return _core.device_statistics(self._handle)[2]

    @property
    def kept_bytes(self) -> int:
        """The memory of arrays that have gone, which a GPU keeps for new ones."""
        return _core.device_statistics(self._handle)[3]

    def trim(self) -> None:
        """Gives the kept memory back to the driver."""
        _core.device_trim(self._handle)

    def __repr__(self) -> str:
        return f"tilec.device({self.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (self.name,)


_opened: dict[str, Device] = {}


def device(name: str | Device | None = None, *, threads: int | None = None) -> Device:
    """The device of this name, which is opened once. None means $TILEC_DEVICE, or else "auto".

    `threads` is how many the CPU uses, and must come before its first use. The default is
    $TILEC_THREADS, or else the cores that the process may use. Other devices ignore it.
    """
    if isinstance(name, Device):
        found = name
    else:
        name = str(name or os.environ.get("TILEC_DEVICE") or "auto")  # a torch.device will do
        if name not in _opened:
            # Two names, or two threads, may open one device. The first to finish is kept.
            made = Device(_core.device_open(name, threads or 0, threading.main_thread().ident))
            _opened[name] = _opened.setdefault(made.name, made)
        found = _opened[name]
    if threads and threads != found.cores and found.name.startswith("cpu"):
        raise ArgumentError(
            f"{found.name} is open already, with {found.cores} threads; "
            "give 'threads' before its first use, or set TILEC_THREADS"
        )
    return found


open_device = device  # for where a parameter hides it


def devices() -> list[str]:
    """The names of this machine's devices, best first."""
    return _core.device_list()


@functools.cache
def device_at(place: int) -> Device:
    """The device whose memory is at this place."""
    return device("cpu" if place == _core.HOST else f"cuda:{place}")


class Lane(NamedTuple):
    """What the extension needs of a stream."""

    handle: _core.Handle
    addresses: _core.Handle | None
    place: int
    recorded: list[tuple[_core.Handle, dict[str, Any]]] | None = None


class Stream:
    """A queue of work that runs in order. Launches in a `with` block go to it.

    `borrowed` is the handle of a CUDA stream of your own, which must outlive this one.
    `scratch_limit` bounds the bytes that the library's operations may hold for their own use.
    """

    device: Device
    _lane: Lane
    _lender: object = None

    def __init__(
        self,
        device: str | Device | None = None,
        *,
        borrowed: int | None = None,
        scratch_limit: int = 0,
    ) -> None:
        self.device = open_device(device)
        handle = _core.stream_create(self.device._handle, borrowed, scratch_limit)
        self._lane = Lane(handle, self.device._addresses, self.device._place)

    def wait(self) -> None:
        """Waits for all queued work, prints what its kernels print, and raises what went wrong."""
        _core.stream_wait(self._lane.handle)

    def record(self) -> Event:
        """Marks the moment at which the stream reaches this point."""
        return Event(self)

    def follow(self, event: Event) -> None:
        """Makes this stream's later work wait for an event of any stream."""
        _core.stream_follow(self._lane.handle, event._handle)

    def __enter__(self) -> Stream:
        _entered.set((self, *_entered.get()))
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.set(_entered.get()[1:])

    def __repr__(self) -> str:
        return f"<tilec.Stream on {self.device.name}>"


class Event:
    """A moment in a stream. Only `Stream.record` makes one."""

    def __init__(self, stream: Stream) -> None:
        self._handle = _core.event_create(stream.device._handle)
        _core.event_record(stream._lane.handle, self._handle)

    @property
    def reached(self) -> bool:
        return _core.event_query(self._handle)

    def wait(self) -> None:
        _core.event_wait(self._handle)

    def seconds_until(self, end: Event) -> float:
        """Waits for both events, and gives the device's time between them."""
        return _core.event_seconds(self._handle, end._handle)


# ---- The stream of a launch ----

# The streams of the `with` blocks around this point, innermost first.
_entered: contextvars.ContextVar[tuple[Stream, ...]] = contextvars.ContextVar("entered", default=())


def current_device(device: str | Device | None) -> Device:
    """Where a new array goes."""
    entered = _entered.get()
    return entered[0].device if entered and device is None else open_device(device)


def current_stream(device: Device) -> Stream:
    for stream in _entered.get():
        if stream.device is device:
            return stream
    return device.stream


@functools.lru_cache(maxsize=64)
def borrow(place: int, native: Any, device: Device | None) -> Stream:
    """`native` is a CUDA stream's handle, or an object that owns one and gives it as an int."""
    device = device or device_at(place)
    if int(native) in (_NULL_STREAM, _LEGACY_STREAM, _PER_THREAD_STREAM):
        return device.stream
    stream = Stream(device, borrowed=int(native))
    stream._lender = native
    return stream


def choose_stream(leader: Any, device: str | Device | None, stream: Stream | None) -> Stream:
    """`leader` is the array that decides: a tilec.Array, or None for host arrays. For another
    library's array on a GPU, it is that GPU's number and the library's current stream."""
    if device is not None:
        device = open_device(device)
    if stream is not None:
        if not isinstance(stream, Stream):
            raise ArgumentError(f"'stream' must be a tilec.Stream, not {type(stream).__name__}")
        if device not in (None, stream.device):
            raise ArgumentError(f"the stream is on {stream.device.name}, not on {device.name}")
        return stream

    entered = _entered.get()
    if type(leader) is tuple and (device is None or device._place == leader[0]):
        for stream in entered:
            if stream.device._place == leader[0] and device in (None, stream.device):
                return stream
        return borrow(leader[0], leader[1], device)
    if device is None:
        if leader is not None:
            device = leader.device
        elif entered:
            return entered[0]
        else:
            device = open_device(_core.default_device() or "cpu")
    return current_stream(device)
