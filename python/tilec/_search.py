"""knn, which streams a base on the host through the device, and so can search one of any size."""

from collections.abc import Callable
from typing import Any

from . import _core
from ._devices import Device, Stream
from ._guests import eagerly
from ._launch import Visit
from ._library import Operation

_POSITIONAL = ("queries", "base", "ids", "scores")
_ROWS = ("base", "allow", "norms")
_MAX_EXTENT = 2**31 - 1


class Search(Operation):
    def __call__(
        self,
        /,
        *args: Any,
        device: str | Device | None = None,
        stream: Stream | None = None,
        progress: Callable[[int, int], object] | None = None,
        chunk_bytes: int = 0,
        **named: Any,
    ) -> Any:
        """`progress` is told the rows done and the rows in all, after each chunk of the base."""
        shape: tuple[int, ...] = getattr(args[1] if args[1:] else named.get("base"), "shape", ())
        if len(shape) != 2 or not (progress or chunk_bytes or shape[0] > _MAX_EXTENT):
            return super().__call__(*args, device=device, stream=stream, **named)
        _core.name_arguments(self._handle, args, named)
        return self._visit(named, device, stream, True, chunk_bytes, progress)

    @eagerly
    def _visit(
        self,
        named: dict[str, Any],
        device: str | Device | None,
        stream: Stream | None,
        in_chunks: bool = False,
        chunk_bytes: int = 0,
        progress: Callable[[int, int], object] | None = None,
    ) -> Any:
        shape: tuple[int, ...] = getattr(named.get("base"), "shape", ())
        visit = Visit(self._handle, self.parameters, named, device, stream)
        if len(shape) != 2 or not (in_chunks or visit.must_send("base")):
            return self._launch(visit)
        visit.add_outputs(base=visit.arrays["base"][:0], allow=None, norms=None)
        with visit.on_device(unsent=_ROWS) as placed:
            views = tuple(placed[name]._view for name in _POSITIONAL)
            more = {name: value for name, value in placed.items() if name not in _POSITIONAL}
            lane = visit.stream._lane
            _core.knn_streamed(self._handle, more, lane.handle, views, chunk_bytes, progress)
        return visit.outputs()
