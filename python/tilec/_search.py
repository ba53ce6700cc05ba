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
from ._kernels import Kernel
from ._launch import Visit

_POSITIONAL = ("queries", "base", "ids", "scores")
_ROWS = ("base", "allow", "norms")
_MAX_EXTENT = 2**31 - 1
_FIRST_ROOM = 2**22  # at most, for the results of range_search


class Search(Kernel):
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
        _core.name_arguments(self._handle, args, named)
        shape: tuple[int, ...] = getattr(named.get("base"), "shape", ())
        in_chunks = len(shape) == 2 and (progress or chunk_bytes or shape[0] > _MAX_EXTENT)
        if not in_chunks:
            outputs = _core.launch(self._handle, (), named, device, stream, None)
            if outputs is not NotImplemented:
                return outputs
        return self._search(named, device, stream, in_chunks, chunk_bytes, progress)

    @eagerly
    def _search(
        self,
        named: dict[str, Any],
        device: str | Device | None,
        stream: Stream | None,
        in_chunks: bool,
        chunk_bytes: int,
        progress: Callable[[int, int], object] | None,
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


class RangeSearch(Kernel):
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


SPECIAL: dict[str, type[Kernel]] = {"knn": Search, "range_search": RangeSearch}
