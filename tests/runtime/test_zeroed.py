"""The launch option `zeroed`: no old memory shows, and outputs that are filled cost no time."""

import dataclasses

import numpy as np
import pytest

import ctilec
import harness
from ctilec import Arguments, Status

SHAPES = [(1, 1), (8, 16), (5, 17), (9, 40)]

# Bodies that write 1 to y[M, N], and whether the compiler should see when they write all of it.
BODIES = [
    ("grid i in 0..M by 4, j in 0..N by 8; y[i +: 4, j +: 8] = 1;", True),
    ("grid i in 0..M; for j in 0..N by 8 { y[i, j +: 8] = 1; }", True),
    ("const B = pow2(N); grid i in 0..M; y[i, 0 +: B] = 1;", True),
    ("grid i in 0..M, b in 0..cdiv(N, 8); y[i, b * 8 + iota(8)] = 1;", True),
    ("grid j in 0..N by 8; y[reshape(iota(8), 8, 1), j + iota(8)] = 1;", True),
    ("grid i in 0..M, j in 0..N by 16; for k in 0..16 by 4 { y[i, j + k +: 4] = 1; }", True),
    ("y[0 +: 8, 0 +: 16] = 1;", True),
    ("grid i in 0..M by 4, j in 0..N by 16; y[i +: 4, j +: 8] = 1;", True),
    ("grid i in 0..M - 1, j in 0..N; y[i, j] = 1;", True),
    ("grid i in 0..M, j in 0..N, r in 0..N - 16; y[i, j] = 1;", True),
    ("grid i in 0..M, j in 0..N; for r in 0..17 - N { y[i, j] = 1; }", True),
    ("grid i in 0..max(M, N); y[i, i] = 1;", False),
    ("y[iota(64), iota(64)] = 1;", False),
    ("grid i in 0..M; y[i, 0 +: 64 until 16] = 1;", False),
    ("grid i in 0..M; y[i, 0 +: 64 by 2] = 1;", False),
    ("grid i in 0..M; y[i, 1 +: 64] = 1;", False),
    ("grid i in 0..M; if i != 3 { y[i, 0 +: 64] = 1; }", False),
    ("grid i in 0..M; for j in 0..i + 1 { y[i, j] = 1; }", False),
    ("grid i in 0..M; for j in 1..N { y[i, j] = 1; }", False),
    ("grid i in 0..M; var k = 0; for j in 0..N { y[i, k] = 1; k += 2; }", False),
]


def launch(device, source, shape, zeroed):
    """Gives y, which starts as sevens, and how many kernels ran."""
    y = device.tensor(np.full(shape, 7, np.int32))
    device.start_profile()
    try:
        device.stream.launch(
            harness.find_kernel(source), Arguments(y), ctilec.Options(zeroed=zeroed)
        )
    finally:
        profile = ctilec.Profile(device)
    return y.numpy(), sum(time.launches for time in profile.kernels().values())


def check(device, source, seen):
    for shape in SHAPES:
        plain, launches = launch(device, source, shape, 0)
        result, more = launch(device, source, shape, 1)
        harness.assert_same(result, np.where(plain == 7, 0, plain), str(shape))
        assert more == launches or not seen or (plain == 7).any()


@pytest.mark.parametrize(("body", "seen"), BODIES)
def test_only_outputs_that_may_have_gaps_are_cleared(body, seen):
    check(harness.open_device("ref"), f"kernel k(y: out i32[M, N]) {{ {body} }}", seen)


def test_a_thread_kernel():
    body = "grid i in 0..M, j in 0..N by 16; y[i, j + thread_id()] = 1;"
    for threads in (8, 16):
        source = f"kernel k(y: out i32[M, N]) threads({threads}) {{ {body} }}"
        check(harness.open_device("ref"), source, seen=True)


FOUR = "kernel k(x: in u8[N], y: out u8[N] may_alias x) { y[0 +: 4] = x[0 +: 4]; }"


@pytest.mark.few_devices
def test_each_launch_and_each_replay_clears(device):
    kernel, options = harness.find_kernel(FOUR), ctilec.Options(zeroed=2)
    x, expected = device.tensor(np.ones(20_001, np.uint8)), np.arange(20_001) < 4
    for _ in range(3):
        y = device.tensor(np.full(20_001, 7, np.uint8))
        device.stream.launch(kernel, Arguments(x, y), options)
        harness.assert_same(y.numpy(), expected)
    graph = ctilec.Graph(device.stream)
    graph.recorder.launch(kernel, Arguments(x, y), options)
    y.buffer.write(np.full(20_001, 7, np.uint8))
    graph.replay(device.stream)
    harness.assert_same(y.numpy(), expected)


def test_what_cannot_be_cleared_is_refused_and_left_alone():
    device, kernel = harness.open_device("ref"), harness.find_kernel(FOUR)
    x, wide = (device.tensor(np.ones(size, np.uint8)) for size in (8, 16))
    gappy = dataclasses.replace(wide, shape=(8,), strides=(2,))
    for y, zeroed, words in [(x, 2, "no alias"), (gappy, 2, "no gaps"), (gappy, 1, "no out")]:
        with harness.raises(Status.INVALID_ARGUMENT, words):
            device.stream.launch(kernel, Arguments(x, y), ctilec.Options(zeroed=zeroed))
    assert x.numpy().all()
    assert wide.numpy().all()
