"""The ways in which a tensor can lie in memory, and what a kernel sees through a window."""

import numpy as np

# A layout that a kernel may write has no zero stride.
WRITABLE = ("dense", "columns", "spaced", "padded", "odd_pitch", "shifted", "interleaved")
LAYOUTS = (*WRITABLE, "same_rows", "same_columns")


def _strides(shape, order, first=1, pitch=lambda length: length):
    """Strides for axes in this order, innermost first."""
    strides, step = [0] * len(shape), first
    for axis in order:
        strides[axis] = step
        step *= max(shape[axis], 1)
        step = pitch(step) if axis == order[0] else step
    return strides


def lay_out(array, how):
    """The same values in another layout; the last two repeat the first row or column instead.

    dense        row-major
    columns      the last two axes change places
    spaced       no axis has unit stride
    padded       rows start at multiples of 16 elements, with a gap between them
    odd_pitch    a row starts an odd number of elements after the last one
    shifted      dense, one element past an aligned address
    interleaved  the two axes before the last change places, as heads do in [batch, length, head, :]
    """
    shape, order = array.shape, list(reversed(range(array.ndim)))
    if how in ("same_rows", "same_columns"):
        axis = max(array.ndim - (2 if how == "same_rows" else 1), 0)
        return np.broadcast_to(array[(slice(None),) * axis + (slice(0, 1),)].copy(), shape)
    strides = {
        "dense": _strides(shape, order),
        "columns": _strides(shape, order[:2][::-1] + order[2:]),
        "spaced": _strides(shape, order, first=3),
        "padded": _strides(shape, order, pitch=lambda length: (length // 16 + 1) * 16),
        "odd_pitch": _strides(shape, order, pitch=lambda length: (length + 1) | 1),
        "shifted": _strides(shape, order),
        "interleaved": _strides(shape, order[:1] + order[1:3][::-1] + order[3:]),
    }[how]
    offset = int(how == "shifted")
    count = offset + 1 + sum(max(n - 1, 0) * step for n, step in zip(shape, strides, strict=True))
    size = array.itemsize
    memory = np.zeros(count * size, np.uint8)
    view = np.ndarray(shape, array.dtype, memory, offset * size, [step * size for step in strides])
    view[...] = array
    return view


def load(array, *indices, pad=0, until=None):
    """array[indices] in float64, with `pad` outside. `until` has an end for each axis."""
    indices = np.broadcast_arrays(*indices)
    ends = np.minimum(array.shape, array.shape if until is None else until)
    inside = np.all([(i >= 0) & (i < end) for i, end in zip(indices, ends, strict=True)], axis=0)
    result = np.full(inside.shape, pad, np.float64)
    result[inside] = array[tuple(index[inside] for index in indices)]
    return result


def window(array, starts, sizes, **how):
    """array[start +: size, ...]"""
    ranges = [start + np.arange(size) for start, size in zip(starts, sizes, strict=True)]
    return load(array, *np.ix_(*ranges), **how)
