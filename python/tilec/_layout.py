"""The arithmetic of views: from one offset, shape and strides to another."""

import math
import operator
from typing import Any, NamedTuple

from ._errors import ArgumentError

Shape = tuple[int, ...]


class Layout(NamedTuple):
    offset: int  # in bytes
    shape: Shape
    strides: Shape  # in elements


def dense(shape: Shape, offset: int = 0) -> Layout:
    if any(extent < 0 for extent in shape):
        raise ArgumentError(f"the shape {shape} has a negative extent")
    return Layout(offset, shape, tuple(math.prod(shape[i + 1 :]) for i in range(len(shape))))


def is_dense(layout: Layout) -> bool:
    axes = zip(layout.shape, layout.strides, dense(layout.shape).strides, strict=True)
    return 0 in layout.shape or all(extent == 1 or its == wanted for extent, its, wanted in axes)


def span(layout: Layout, itemsize: int, start: int) -> tuple[int, int]:
    """The first byte, and the one past the last, where offset 0 lies at `start`."""
    last = sum((n - 1) * stride for n, stride in zip(layout.shape, layout.strides, strict=True))
    return start + layout.offset, start + layout.offset + (last + 1) * itemsize


def index(layout: Layout, key: Any, itemsize: int) -> Layout:
    parts = list(key) if isinstance(key, tuple) else [key]
    rest = len(layout.shape) - sum(part is not None and part is not ... for part in parts)
    dots = [i for i, part in enumerate(parts) if part is ...] or [len(parts)]
    if rest < 0 or len(dots) > 1:
        raise IndexError(f"too many indices for the shape {layout.shape}")
    parts[dots[0] : dots[0] + 1] = [slice(None)] * rest

    offset, shape, strides = layout.offset, [], []
    axes = zip(layout.shape, layout.strides, strict=True)
    for part in parts:
        extent, stride = (1, 0) if part is None else next(axes)
        if part is None or isinstance(part, slice):
            taken = range(extent)[part or slice(None)]
            if taken.step < 0:
                raise IndexError("the step of a slice must be positive")
            start = taken.start if taken else 0
            shape.append(len(taken))
            strides.append(stride * taken.step if len(taken) > 1 else stride)
        else:
            start = _position(part, extent)
        offset += start * stride * itemsize
    return Layout(offset, tuple(shape), tuple(strides))


def _position(part: Any, extent: int) -> int:
    if isinstance(part, bool) or not hasattr(part, "__index__"):
        raise IndexError(f"an index is an integer, a slice, ... or None, not {type(part).__name__}")
    if not -extent <= operator.index(part) < extent:
        raise IndexError(f"the index {part} is outside an axis of extent {extent}")
    return operator.index(part) % extent


def reshape(layout: Layout, wanted: Shape) -> Layout:
    size, known = math.prod(layout.shape), math.prod(n for n in wanted if n != -1)
    shape = wanted
    if wanted.count(-1) == 1 and known > 0:
        shape = tuple(size // known if n == -1 else n for n in wanted)
    if math.prod(shape) != size or min(shape, default=0) < 0:
        raise ArgumentError(f"the shape {layout.shape} cannot become {wanted}")
    if is_dense(layout):
        return dense(shape, layout.offset)

    # From the last axis, each new one is cut from a run of elements with a single stride.
    old = [axis for axis in zip(layout.shape, layout.strides, strict=True) if axis[0] > 1]
    strides, run, stride = [], 1, 1
    for extent in reversed(shape):
        if run == 1 and extent > 1:
            run, stride = old.pop()
        while run % extent:
            if old[-1][1] != run * stride:
                raise ArgumentError(
                    f"no view of the shape {layout.shape} with strides {layout.strides} has the "
                    f"shape {shape}; reshape a tilec.copy of it"
                )
            run *= old.pop()[0]
        strides.append(stride)
        run, stride = run // extent, stride * extent
    return Layout(layout.offset, shape, tuple(reversed(strides)))


def transpose(layout: Layout, order: Shape) -> Layout:
    rank = len(layout.shape)
    if sorted(axis + rank if axis < 0 else axis for axis in order) != list(range(rank)):
        raise ArgumentError(f"{order} is no order of the axes of the shape {layout.shape}")
    shape, strides = (tuple(values[axis] for axis in order) for values in layout[1:])
    return Layout(layout.offset, shape, strides)


def broadcast(layout: Layout, shape: Shape) -> Layout:
    missing = len(shape) - len(layout.shape)
    own, strides = (1,) * missing + layout.shape, (0,) * missing + layout.strides
    if missing < 0 or any(its not in (1, n) for its, n in zip(own, shape, strict=True)):
        raise ArgumentError(f"the shape {layout.shape} does not broadcast to {shape}")
    strides = tuple(0 if its == 1 else stride for its, stride in zip(own, strides, strict=True))
    return Layout(layout.offset, shape, strides)


def retype(layout: Layout, old_size: int, new_size: int) -> Layout:
    if old_size == new_size:
        return layout
    offset, shape, strides = layout
    in_bytes = [n * old_size for n in (*strides[:-1], *shape[-1:])]
    contiguous = shape and (strides[-1] == 1 or shape[-1] <= 1)
    if not contiguous or any(n % new_size for n in (offset, *in_bytes)):
        raise ArgumentError(
            f"elements of {new_size} bytes need a contiguous last axis, and its length, the other "
            f"strides and the start to be whole elements; the shape is {shape}, strides {strides}"
        )
    *outer, last = (n // new_size for n in in_bytes)
    return Layout(offset, (*shape[:-1], last), (*outer, 1))
