"""The searches that take more than one launch: knn of a base on the host, and range_search."""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any

from . import _core
from ._arrays import asarray
from ._devices import Device, Stream
from ._errors import ArgumentError
from ._guests import eagerly
from ._launch import Visit
from ._library import Operation

_POSITIONAL = ("queries", "base", "ids", "scores")
_ROWS = ("base", "allow", "norms")
_MAX_EXTENT = 2**31 - 1
_FIRST_ROOM = 2**22  # at most, for the results of range_search


class Search(Operation):
    """knn streams a base on the host through the device, and so can search one of any size."""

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


class RangeSearch(Operation):
    """range_search makes room for all its results, unless the call gives `ids`, `scores` or `R`."""

    def __call__(
        self,
        /,
        *args: Any,
        device: str | Device | None = None,
        stream: Stream | None = None,
        **named: Any,
    ) -> Any:
        _core.name_arguments(self._handle, args, named)
        launch = functools.partial(super().__call__, device=device, stream=stream, **named)
        if named.keys() & {"ids", "scores", "R"}:
            return launch()
        pairs = math.prod(
            n for x in ("queries", "base") for n in getattr(named.get(x), "shape", ())[:1]
        )
        starts, ids, scores = launch(R=min(pairs, 4096 + pairs // 64, _FIRST_ROOM))
        if stream is not None:
            stream.wait()
        total = int(asarray(starts)[-1].item())
        if total > _MAX_EXTENT:
            raise ArgumentError(
                f"range_search: {total} rows are in range; give fewer queries at once"
            )
        if total > len(ids):
            return launch(R=total)
        trimmed = ids[:total], scores[:total]
        # A short slice would keep all the room alive.
        return starts, *(
            part.clone() if hasattr(part, "clone") else copy.copy(part) for part in trimmed
        )


SPECIAL: dict[str, type[Operation]] = {"knn": Search, "range_search": RangeSearch}
