"""The device's time in each kernel."""

from __future__ import annotations

from dataclasses import dataclass

from . import _core
from ._devices import Device, current_device
from ._errors import ArgumentError

_TABLE, _TRACE = 1, 2


@dataclass(frozen=True)
class KernelTime:
    launches: int
    seconds: float
    least_seconds: float
    most_seconds: float


class Profile:
    """Times every kernel on a device during a `with` block. It then prints as a table."""

    device: Device

    def __init__(self, device: str | Device | None = None) -> None:
        self.device = current_device(device)
        self._handle: _core.Handle | None = None

    def __enter__(self) -> Profile:
        _core.profile_start(self.device._handle)
        return self

    def __exit__(self, *exception: object) -> None:
        self._handle = _core.profile_stop(self.device._handle)

    def _finished(self) -> _core.Handle:
        if self._handle is None:
            raise ArgumentError("a profile has its results only after its `with` block")
        return self._handle

    @property
    def kernels(self) -> dict[str, KernelTime]:
        """By name, in the order of their first launches."""
        return {row[0]: KernelTime(*row[1:]) for row in _core.profile_kernels(self._finished())}

    def trace(self) -> str:
        """Each launch, as JSON that Perfetto opens."""
        return _core.profile_text(self._finished(), _TRACE)

    def __str__(self) -> str:
        return _core.profile_text(self._finished(), _TABLE)
