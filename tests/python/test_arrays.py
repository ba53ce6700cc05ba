"""tilec.Array against NumPy, and DLPack against its official header and other libraries."""

import ctypes
import gc
import subprocess
import sys
import types
import weakref
from ctypes import c_char_p, c_int, c_int32, c_int64, c_uint32, c_uint64, c_void_p, py_object

import ml_dtypes
import numpy as np
import pytest

import harness
import tilec
from python.test_calls import everywhere, same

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
    (lambda a: setattr(a, "shape", (6, 24)), AttributeError),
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


@everywhere
def test_comparison_is_by_element(where):
    zero, block = tilec.zeros(1, device=where), tilec.asarray(BLOCK[0, 0], device=where)
    assert (zero[0] == 0, zero[0] != 0, 0 in zero, 1 in zero) == (True, False, True, False)
    same(block == block[0], BLOCK[0, 0] == BLOCK[0, 0, 0])
    assert not zero
    with pytest.raises(ValueError, match="neither true nor false"):
        bool(block)


# ---- DLPack ----


class Stranger:
    """A library of which tilec knows nothing, from before DLPack 1.0."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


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


@pytest.mark.parametrize("through", [tilec.asarray, np.from_dlpack])
def test_a_copy_sees_that_memory_which_was_lent_overlaps(through):
    ours = tilec.asarray(np.arange(3000.0), tilec.i32, "cpu")
    ours[2::2] = through(np.from_dlpack(ours)[:1499])
    ours[1:] = through(np.from_dlpack(ours)[:-1])
    theirs = np.arange(3000, dtype=np.int32)
    theirs[2::2] = theirs[:1499].copy()
    theirs[1:] = theirs[:-1].copy()
    same(ours.numpy(), theirs)


def test_read_only_memory_is_lent_as_such():
    block = tilec.asarray(BLOCK)
    assert not np.from_dlpack(block).flags.writeable
    assert tilec.asarray(BLOCK.astype(ml_dtypes.bfloat16)).read_only is False
    with pytest.raises(BufferError, match="read-only"):
        block.__dlpack__()


@everywhere
def test_any_library_that_speaks_dlpack_will_do(where):
    x, y = np.float32([[-1, 2], [3, -4]]).T, Stranger(np.zeros((2, 2), np.float32))
    assert tilec.relu(Stranger(x), y=y, device=where) is y
    same(y.array, np.maximum(x, 0))
    same(tilec.relu(Stranger(x), device=where).numpy(), np.maximum(x, 0))


class JaxArray(Stranger):
    """As much of JAX as tilec uses. test_on_cuda.py has the same test with the real one."""

    __module__ = "jaxlib"

    def __array__(self, dtype=None, copy=None):
        return self.array

    def __array_namespace__(self):
        return self

    def from_dlpack(self, array):
        array = np.from_dlpack(array)
        return JaxArray(array.astype(np.int32) if array.dtype == np.int64 else array)


def check_32_bit_mode(make):
    shift = "kernel k(x: in i32[1], y: out i64[1]) { y[0] = i64(1) << i64(x[0]); }"
    assert np.asarray(tilec.compile(shift)(make(np.int32([30])))).tolist() == [2**30]
    with pytest.raises(tilec.ArgumentError, match="jax_enable_x64"):
        tilec.compile(shift)(make(np.int32([40])))
    base = make(np.float32([[0], [5], [9]]))
    ids, scores = tilec.knn(make(np.float32([[6]])), base, 2)
    merged, _ = tilec.knn_merge(*(make(np.array(it)[None]) for it in (ids, scores)), k=1)
    assert np.asarray(merged).tolist() == [[1]]


def test_jax_narrows_no_value(monkeypatch):
    jax = types.SimpleNamespace(config=types.SimpleNamespace(jax_enable_x64=False))
    monkeypatch.setitem(sys.modules, "jax", jax)
    monkeypatch.setenv("TILEC_DEVICE", "ref")
    check_32_bit_mode(JaxArray)


READ_ONLY, IS_COPIED = 1, 2
new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
open_capsule = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Versioned(ctypes.Structure):
    """DLManagedTensorVersioned, flattened."""

    _fields_ = (
        *(("version", c_uint32 * 2), ("context", c_void_p), ("deleter", c_void_p)),
        *(("flags", c_uint64), ("data", c_void_p), ("device", c_int32 * 2), ("ndim", c_int32)),
        *(("dtype", ctypes.c_uint8 * 4), ("shape", c_void_p), ("strides", c_void_p)),
        ("byte_offset", c_uint64),
    )


def lent(array, **options):
    capsule = array.__dlpack__(max_version=(1, 0), **options)
    return Versioned.from_buffer_copy(
        Versioned.from_address(open_capsule(capsule, b"dltensor_versioned"))
    )


def test_a_loan_says_what_it_is():
    ours = tilec.zeros((3, 4), device="ref")
    assert [lent(ours, copy=copy).flags for copy in (None, False, True)] == [0, 0, IS_COPIED]
    assert lent(tilec.asarray(BLOCK), copy=True).flags == IS_COPIED
    assert lent(ours[1:]).data == lent(ours).data + 16
    assert lent(ours[1:1]).data is None
    assert np.from_dlpack(ours[1:1]).shape == (0, 4)


@everywhere
def test_any_array_can_be_copied_to_a_consumer_on_the_host(where):
    ours = tilec.asarray(BLOCK.copy(), device=where)[1].T
    same(np.from_dlpack(ours, device="cpu"), BLOCK[1].T)
    with pytest.raises(BufferError):
        lent(ours, dl_device=(10, 0))
    if ours.__dlpack_device__() != (1, 0):
        assert lent(ours, dl_device=(1, 0)).flags == IS_COPIED
        with pytest.raises(BufferError):
            lent(ours, dl_device=(1, 0), copy=False)


class Bare:
    """The last six of eight floats as [2, 3], with no strides and no deleter."""

    def __init__(self, **changes):
        self.array, self.shape = np.arange(8, dtype=np.float32) - 4, (c_int64 * 2)(2, 3)
        fields = {"version": (1, 1), "data": self.array.ctypes.data, "byte_offset": 8}
        fields |= {"device": (1, 0), "ndim": 2, "dtype": (2, 32, 1, 0)}
        self.managed = Versioned(shape=ctypes.addressof(self.shape), **fields | changes)

    def __dlpack__(self, **options):
        return new_capsule(ctypes.addressof(self.managed), b"dltensor_versioned", None)


class Tabled(Bare):
    """With DLPack's table of C functions too."""

    @ctypes.PYFUNCTYPE(c_int, py_object, ctypes.POINTER(c_void_p))
    def lend(self, out):
        out[0] = ctypes.addressof(self.managed)
        return 0

    @ctypes.PYFUNCTYPE(c_int, py_object, c_void_p)
    def describe(self, out):
        ctypes.memmove(out, ctypes.addressof(self.managed) + Versioned.data.offset, 48)
        return 0

    table = (c_void_p * 7)(
        3 << 32 | 1, 0, 0, ctypes.cast(lend, c_void_p), 0, ctypes.cast(describe, c_void_p), 0
    )
    __dlpack_c_exchange_api__ = new_capsule(table, b"dlpack_exchange_api", None)


@pytest.mark.parametrize("kind", [Bare, Tabled])
def test_each_member_of_a_producers_tensor_counts(kind):
    expected, y = np.float32([[0, 0, 0], [1, 2, 3]]), kind()
    tilec.relu(kind(flags=READ_ONLY), y=y, device="ref")
    same(y.array, np.float32([-4, -3, *expected.flat]))
    same(tilec.relu(kind(flags=IS_COPIED), device="ref").numpy(), expected)
    for changes, message in [
        ({"flags": READ_ONLY}, "read-only"),
        ({"flags": IS_COPIED}, "read-only"),
        ({"version": (2, 0)}, "version 2 of DLPack"),
        ({"device": (10, 0)}, "neither on the host nor on CUDA"),
        ({"dtype": (2, 32, 4, 0)}, "128 bits"),
        ({"ndim": -1}, "has -1"),
        ({"data": None, "byte_offset": 0}, "address 0|no memory"),
    ]:
        with pytest.raises(tilec.ArgumentError, match=message):
            tilec.relu(expected, y=kind(**changes), device="ref")


@pytest.mark.unsanitized
def test_declarations_are_those_of_the_official_header():
    headers = harness.ROOT / ".tools/torch/include"
    if not (headers / "dlpack/dlpack.h").exists():
        harness.unavailable("dlpack.h")
    source = harness.ROOT / "tests/python/dlpack_declarations.c"
    subprocess.run([harness.tool("cc"), "-fsyntax-only", "-isystem", headers, source], check=True)
