"""A launch is refused exactly when a written tensor shares memory, with another or with itself."""

import dataclasses

import numpy as np
import pytest

import ctilec
import harness
from ctilec import Arguments, Status

NOTHING = "kernel k<T, U>(x: in T[A, B, C], y: out U[D, E, F]) {}"


def accepts(device, x, y):
    try:
        device.stream.launch(harness.find_kernel(NOTHING), Arguments(x, y))
    except ctilec.Error as error:
        refusal = error
    else:
        return True
    assert refusal.status == Status.INVALID_ARGUMENT
    assert "share memory" in refusal.message
    assert "irregular" not in refusal.message
    return False


def places(view):
    """The offset of each byte of each element."""
    size = view.dtype.itemsize
    starts = np.tensordot(view.strides, np.indices(view.shape), 1) * size + view.offset
    return (starts[..., None] + np.arange(size)).ravel()


def test_random_views_against_a_list_of_their_bytes():
    device, random = harness.open_device("ref"), harness.generator("overlap")
    buffer, verdicts = ctilec.Buffer(device, 4096), []

    def draw():
        dtype = np.dtype(random.choice(["u1", "i2", "f4"]))
        shape, strides = random.integers(1, 4, 3).tolist(), random.integers(1, 30, 3).tolist()
        return ctilec.Tensor(buffer, dtype, tuple(shape), tuple(strides))

    for _ in range(300):
        x, y = draw(), draw()
        for _ in range(8):  # the same layouts again, as a stream remembers its launches
            x, y = (dataclasses.replace(v, offset=16 * int(random.integers(6))) for v in (x, y))
            written = places(y)
            apart = len(set(written)) == len(written) and not set(written) & set(places(x))
            assert accepts(device, x, y) == apart, (x, y)
            verdicts.append(apart)
    assert 0.2 < np.mean(verdicts) < 0.8


@pytest.mark.parametrize(
    ("first", "second", "apart"),
    [
        (np.s_[:, :, ::2], np.s_[:, :, 1::2], True),
        (np.s_[:, :, :300], np.s_[:, :, 300:], True),
        (np.s_[::2, :, :300], np.s_[::3, :, 300:], True),
        (np.s_[:, ::4], np.s_[:, 1::6], True),
        (np.s_[:, :500], np.s_[:, 500:], True),
        (np.s_[:, :, :301], np.s_[:, :, 300:], False),
        (np.s_[::7, ::4], np.s_[1::5, 2::6], False),
        (np.s_[-1:, -1:, -1:], np.s_[:, :, :], False),
    ],
)
def test_slices_of_a_huge_array(first, second, apart):
    device = harness.open_device("ref")
    whole = np.lib.stride_tricks.as_strided(
        np.zeros(1, np.uint8), (10**7, 1001, 999), (1001 * 999, 999, 1)
    )
    everything = ctilec.Buffer.of_addresses(device)
    x, y = (
        ctilec.Tensor.like(everything, view, view.ctypes.data)
        for view in (whole[first], whole[second])
    )
    assert accepts(device, x, y) == apart


@pytest.mark.few_devices
def test_an_operation_checks_its_whole_tensors(device):
    x = harness.normal((5, 64))
    with harness.raises(Status.INVALID_ARGUMENT, "share memory", "copy"):
        harness.run(device, "sub", a=x, b=x[1], y=x)
    with harness.raises(Status.INVALID_ARGUMENT, "share memory"):
        harness.run(device, "relu", x=x[:-1], y=x[1:])


@pytest.mark.few_devices
def test_interleaved_views_work_each_time(device):
    before = harness.normal((4, 64))
    for _ in range(4):
        whole = device.tensor(before)
        even = dataclasses.replace(whole, shape=(4, 32), strides=(64, 2))
        odd = dataclasses.replace(even, offset=even.offset + 4)
        device.stream.launch(harness.find_kernel("relu"), Arguments(x=odd, y=even))
        harness.assert_same(whole.numpy()[:, ::2], np.maximum(before[:, 1::2], 0))
        harness.assert_same(whole.numpy()[:, 1::2], before[:, 1::2])
