"""Kernels, and the things that can be done with one and its arguments."""

from __future__ import annotations

import inspect
import keyword
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Literal

from . import _core
from ._arrays import adopt
from ._devices import Device, Stream
from ._errors import ArgumentError
from ._guests import eagerly, is_array
from ._launch import Visit
from ._parameters import Parameter, bits_of, parameters_of

Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Trial:
    """A candidate that the tuner has tried."""

    kernel: str
    choices: str
    failure: str | None
    seconds: float


@dataclass(frozen=True)
class Tuning:
    """What the tuner found. The times are those of one launch."""

    seconds_before: float
    seconds_after: float
    complete: bool
    """There was time for every candidate."""
    table: str
    """The new rows, as the text of a tuning file."""


@dataclass(frozen=True, eq=False)
class Origin:
    """A module's handle, or None for the library's. Its pickle has the source and all imports."""

    handle: _core.Handle | None

    def __reduce__(self) -> tuple[Any, ...]:
        if self.handle is None:
            return Origin, (None,)
        return _from_bundle, (_core.module_sources(self.handle),)


def _from_bundle(bundle: bytes) -> Origin:
    return Origin(_core.module_from_bundle(bundle))


class Kernel:
    """A kernel or an operation, which only a Module makes. A call launches it."""

    name: str
    parameters: tuple[Parameter, ...]

    def __init__(
        self,
        origin: Origin,
        name: str,
        options: tuple[int, int, int, int] = (0, 0, 0, 0),
    ) -> None:
        self.name = self.__name__ = name
        self._origin, self._options = origin, options
        self._handle = _core.kernel_find(origin.handle, name, options)
        self.parameters = parameters_of(self._handle)
        self._is_operation = not origin.handle or any("..." in p.extents for p in self.parameters)

    def with_options(
        self,
        *,
        threads: int = 0,
        stages: int = 0,
        debug_info: bool = False,
        fast_math: bool = False,
        truncate_bf16: bool = False,
        report_dropped_stores: bool = False,
        tf32: bool = False,
        optimize: Literal["speed", "size"] = "speed",
    ) -> Kernel:
        """The same kernel with these compile options, which tilec.h describes."""
        if optimize not in ("speed", "size"):
            raise ArgumentError(f"'optimize' is {optimize!r}; the choices are speed, size")
        switches = (debug_info, fast_math, truncate_bf16, report_dropped_stores, tf32)
        flags = sum(bool(on) << bit for bit, on in enumerate(switches))
        return type(self)(self._origin, self.name, (threads, stages, flags, optimize == "size"))

    def __call__(
        self,
        /,
        *args: Any,
        device: str | Device | None = None,
        stream: Stream | None = None,
        **named: Any,
    ) -> Any:
        """Queues the kernel, and gives its `out` tensors: None, one, or a tuple."""
        outputs = _core.launch(self._handle, args, named, device, stream, None)
        if outputs is not NotImplemented:
            return outputs
        return self._visit(named, device, stream)

    @eagerly
    def _visit(
        self, named: dict[str, Any], device: str | Device | None, stream: Stream | None
    ) -> Any:
        """The long way."""
        return self._launch(Visit(self._handle, self.parameters, named, device, stream))

    def _fill(
        self,
        named: dict[str, Any],
        fresh: Collection[str],
        device: str | Device | None = None,
        stream: Stream | None = None,
    ) -> Any:
        """A call in which the outputs of these names are new, though the caller has made them."""
        outputs = _core.launch(
            self._handle, (), named, device, stream, bits_of(self.parameters, fresh)
        )
        if outputs is not NotImplemented:
            return outputs
        return self._launch(Visit(self._handle, self.parameters, named, device, stream, fresh))

    def _launch(self, visit: Visit) -> Any:
        visit.add_outputs()
        fresh = bits_of(self.parameters, visit.fresh)
        with visit.on_device() as placed:
            _core.launch(self._handle, (), placed, None, visit.stream, fresh)
        return visit.outputs()

    def tune(
        self,
        /,
        *args: Any,
        device: str | Device | None = None,
        stream: Stream | None = None,
        path: Path | None = None,
        seconds: float = 30,
        tolerance: float | None = None,
        progress: Callable[[Trial], object] | None = None,
        **named: Any,
    ) -> Tuning:
        """Finds the fastest choices for this call, which later calls then use. No array changes.

        `path` is a tuning file to make or merge into. No candidate is begun after `seconds`.
        `tolerance` is how far a candidate's results may differ, and by default goes by the types.
        """
        _core.name_arguments(self._handle, args, named)
        visit = Visit(self._handle, self.parameters, named, device, stream)
        visit.add_outputs()
        report = None if progress is None else lambda *trial: progress(Trial(*trial))
        options = None if path is None else os.fsencode(path), seconds, tolerance or 0, report
        with visit.on_device(writes=False) as placed:
            return Tuning(*_core.tune(self._handle, placed, visit.stream._lane.handle, *options))

    def emit(self, target: str, /, *args: Any, **named: Any) -> bytes:
        """The code for an architecture such as "sm_90a", which needs no device. Types and extents
        may stand in for the arrays."""
        return _core.emit(self._handle, self._samples(args, named), target)

    def explain(self, target: str, /, *args: Any, **named: Any) -> str:
        """Says which tiles, units and copies the compiler chooses, and why. It takes the arguments
        of `emit`."""
        return _core.explain(self._handle, self._samples(args, named), target)

    def _samples(self, args: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        _core.name_arguments(self._handle, args, named)
        return named | {name: adopt(value) for name, value in named.items() if is_array(value)}

    @property
    def __signature__(self) -> inspect.Signature:
        """For `help` and editors. A kernel's names need not be Python's, so it may have none."""
        Python = inspect.Parameter
        in_order, by_name, defaults = [], {}, False
        for parameter in self.parameters:
            if keyword.iskeyword(parameter.name) or parameter.name in ("device", "stream", "more"):
                raise AttributeError("__signature__")
            if parameter.keyword_only:
                needed = not parameter.optional and parameter.kind != "out"
                by_name[parameter.name] = Python.empty if needed else None
                continue
            defaults |= parameter.optional or parameter.kind == "out"
            default = None if defaults else Python.empty
            in_order.append(Python(parameter.name, Python.POSITIONAL_OR_KEYWORD, default=default))
        by_name |= {"device": None, "stream": None}
        last = [Python(name, Python.KEYWORD_ONLY, default=its) for name, its in by_name.items()]
        return inspect.Signature([*in_order, *last, Python("more", Python.VAR_KEYWORD)])

    def __deepcopy__(self, memo: object) -> Kernel:
        """Nothing in it changes, so copies of a model may share it."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._origin, self.name, self._options)

    def __repr__(self) -> str:
        return f"<tilec.Kernel {self.name}({', '.join(p.name for p in self.parameters)})>"
