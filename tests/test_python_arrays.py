"""tilec.Array against NumPy, and DLPack against its official header and other libraries."""

import gc
import subprocess
import weakref
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import harness
import tilec
from test_python import everywhere, same

BLOCK = np.arange(2 * 3 * 4 * 6, dtype=np.int32).reshape(2, 3, 4, 6)
BLOCK.flags.writeable = False


def random_index(rng, shape):
    parts = []
    for extent in shape:
        start, stop = (int(n) for n in rng.integers(-extent - 1, extent + 2, 2))
        choices = [slice(None), slice(start, stop, int(rng.integers(1, 4))), slice(start, None)]
        choices += [int(rng.integers(-extent, extent))] * (extent > 0) + [slice(None)]
        parts += [None] * (rng.random() < 0.1) + [choices[rng.integers(len(choices))]]
    cut = sorted(rng.integers(len(parts) + 1, size=2))
    return (*parts[: cut[0]], ..., *parts[cut[1] :]) if rng.random() < 0.3 else (*parts, ...)


def random_shape(rng, size):
    shape = []
    for _ in range(rng.integers(4)):
        shape.append(int(rng.choice([n for n in range(1, size + 1) if size % n == 0] or [2])))
        size //= shape[-1]
    return (*shape, size if rng.random() < 0.5 else -1)


def test_views_are_those_of_numpy():
    rng, refused = np.random.default_rng(0), 0
    for _ in range(600):
        ours, theirs = tilec.asarray(BLOCK), BLOCK
        if rng.random() < 0.5:
            order = rng.permutation(4) - 4 * rng.integers(2, size=4)
            ours, theirs = ours.transpose(order), theirs.transpose(order)
        index = random_index(rng, theirs.shape)
        ours, theirs = ours[index], theirs[index]
        same(ours.numpy(), theirs)
        shape = random_shape(rng, theirs.size)
        try:
            theirs = theirs.reshape(shape, copy=False)
        except ValueError:
            refused += 1
            with pytest.raises(tilec.ArgumentError, match="no view"):
                ours.reshape(shape)
        else:
            same(ours.reshape(*shape).numpy(), theirs)
    assert 50 < refused < 400


def test_bits_are_seen_as_another_type():
    block = tilec.asarray(BLOCK)
    for dtype in (np.uint8, np.float32, np.int64):
        same(block[1, :, 1:, 2:].view(dtype).numpy(), BLOCK[1, :, 1:, 2:].view(dtype))
    assert tilec.asarray(np.uint16([0x3FC0])).view(tilec.bf16).item() == 1.5
    same(block.mT.numpy(), BLOCK.mT)
    same(np.asarray(block.T), BLOCK.T)


BAD_VIEWS = [
    (lambda a: a[2], IndexError),
    (lambda a: a[0, 0, 0, 0, 0], IndexError),
    (lambda a: a[..., ...], IndexError),
    (lambda a: a[::-1], IndexError),
    (lambda a: a[[0, 1]], IndexError),
    (lambda a: a[True], IndexError),
    (lambda a: a[(None,) * 5], ValueError),
    (lambda a: a.reshape(5, -1), ValueError),
    (lambda a: a.reshape(-1, -1), ValueError),
    (lambda a: a.reshape(-12, -12), ValueError),
    (lambda a: a.transpose(0, 0, 1, 2), ValueError),
    (lambda a: a[0, 0, 0].mT, ValueError),
    (lambda a: a.T.view(np.uint8), ValueError),
    (lambda a: a[..., 1:5].view(np.int64), ValueError),
    (lambda a: a.__setitem__(0, 1), ValueError),
    (lambda a: tilec.empty(-1), ValueError),
    (lambda a: tilec.empty(3, "half", "ref"), ValueError),
    (lambda a: tilec.empty((2**40, 2**40), device="ref"), MemoryError),
    (lambda a: tilec.empty(3, device="ref").__setitem__(..., [1, 2]), ValueError),
]


@pytest.mark.parametrize(("call", "error"), BAD_VIEWS)
def test_what_no_view_can_be_is_refused(call, error):
    with pytest.raises(error):
        call(tilec.asarray(BLOCK))


@everywhere
def test_copies_convert_and_broadcast(where):
    ours, theirs = tilec.zeros((4, 6), tilec.bf16, where), np.zeros((4, 6), np.float32)
    for array in (ours, theirs):
        array[1] = BLOCK[0, 0, 1, ::-1]
        array[2:, ::2] = [0.5, 1.5, 2.5]
        array[0, 0] = 9
        array[1:, 1:] = array[:-1, :-1]
    same(ours.numpy(), theirs)
    same(ours[:, 1].numpy(), theirs[:, 1])
    same(tilec.asarray(ours, tilec.i32, "cpu").numpy(), theirs.astype(np.int32))
    same(tilec.asarray(ours[:0]).numpy(), theirs[:0])


def test_every_type_has_its_number_and_size():
    for dtype in tilec.Type:
        theirs = harness.ctilec.to_dtype(dtype.name)
        array = tilec.asarray(np.ones(1, theirs))
        assert (array.dtype, array.nbytes, array.item()) == (dtype, theirs.itemsize, 1)
        assert getattr(tilec, dtype.name) is dtype


# ---- DLPack ----


def test_memory_is_shared_both_ways_and_kept():
    source = np.arange(12.0).reshape(3, 4).copy()
    alive = weakref.ref(source)
    back = np.from_dlpack(tilec.asarray(source[1:])[:, 1::2].T)
    source[2, 3] = -1
    del source
    gc.collect()
    assert back.tolist() == [[5, 9], [7, -1]]
    assert alive() is not None
    del back
    assert alive() is None


def test_an_array_of_our_own_is_lent():
    ours = tilec.zeros((3, 4), tilec.i16, "ref")
    theirs, copy = np.from_dlpack(ours[1:, 1::2]), np.from_dlpack(ours, copy=True)
    ours[2, 3] = 7
    del ours
    assert (theirs.tolist(), copy.any()) == ([[0, 0], [0, 7]], False)


def test_read_only_memory_is_lent_as_such():
    block = tilec.asarray(BLOCK)
    assert not np.from_dlpack(block).flags.writeable
    assert tilec.asarray(BLOCK.astype(ml_dtypes.bfloat16)).read_only is False
    with pytest.raises(BufferError, match="read-only"):
        block.__dlpack__()


class Stranger:
    """A library of which tilec knows nothing, from before DLPack 1.0."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@everywhere
def test_any_library_that_speaks_dlpack_will_do(where):
    x, y = np.float32([[-1, 2], [3, -4]]).T, Stranger(np.zeros((2, 2), np.float32))
    assert tilec.relu(Stranger(x), y=y, device=where) is y
    same(y.array, np.maximum(x, 0))
    same(tilec.relu(Stranger(x), device=where).numpy(), np.maximum(x, 0))


@pytest.mark.unsanitized
def test_declarations_are_those_of_the_official_header():
    headers = Path(harness.package("torch").__file__).parents[4] / "include"
    if not (headers / "dlpack/dlpack.h").exists():
        harness.unavailable("dlpack.h")
    source = harness.ROOT / "tests/python/dlpack_declarations.c"
    subprocess.run([harness.tool("cc"), "-fsyntax-only", "-isystem", headers, source], check=True)
