"""The device `cpu`: its architectures and the pool of threads."""

import concurrent.futures
import os
import threading

import numpy as np
import pytest

import ctilec
import harness
from ctilec import Status
from harness import assert_same, run

SOURCE = """kernel increment(x: in i32[N], y: out i32[N]) {
    grid i in 0..N by 64;
    y[i +: 64] = x[i +: 64] + 1;
}"""
X = np.arange(1000, dtype=np.int32)


# ---- Architectures ----


@harness.needs_linux
def test_the_best_architecture_is_chosen():
    with open("/proc/cpuinfo") as info:
        flags = set(info.read().split())
    expected = "aarch64"
    if os.uname().machine == "x86_64":
        expected = "x86-64-v3" if {"avx2", "fma", "f16c", "bmi2", "movbe"} <= flags else "x86-64"
        expected = "x86-64-v4" if {"avx512bw", "avx512dq", "avx512vl"} <= flags else expected
    assert harness.open_device("cpu").target == expected


def test_other_architectures_are_refused():
    own = harness.open_device("cpu").target
    foreign = "x86-64" if own == "aarch64" else "aarch64"
    with harness.raises(Status.NO_DEVICE, foreign, own):
        ctilec.Device(f"cpu:{foreign}")
    with harness.raises(Status.INVALID_ARGUMENT, "sm_80", own):
        ctilec.Device("cpu:sm_80")


@harness.needs_linux
def test_cores_are_those_of_the_affinity_mask():
    allowed = os.sched_getaffinity(0)
    assert ctilec.Device("cpu").cores == len(allowed)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        device = ctilec.Device("cpu")
    finally:
        os.sched_setaffinity(0, allowed)
    assert device.cores == 1
    assert_same(run(device, SOURCE, x=X)["y"], X + 1)


# ---- The pool ----

COUNT = """kernel count(seen: inout i32[A, B, C], total: inout f32[1]) {
    grid a in 0..A, b in 0..B, c in 0..C;
    atomic_add(seen[a, b, c], 1);
    atomic_add(total[0], 1.0);
}"""


def check_each_program_runs_once(device, shape):
    result = run(device, COUNT, seen=np.zeros(shape, np.int32), total=np.zeros(1, np.float32))
    assert_same(result["seen"], np.ones(shape))
    assert_same(result["total"], [np.prod(shape)])


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 1, 2), (3, 1, 1), (7, 11, 13), (101, 53, 47)])
def test_each_program_runs_once(shape):
    check_each_program_runs_once(harness.open_device("cpu"), shape)


def test_threads_may_launch_at_once():
    device, kernel = harness.open_device("cpu"), harness.find_kernel(SOURCE)
    start = threading.Barrier(4)

    def increment_often(size):
        stream, arrays = ctilec.Stream(device), [X[:size].copy(), X[:size].copy()]
        x, y = map(device.borrow, arrays)
        there, back = ctilec.Arguments(x=x, y=y), ctilec.Arguments(x=y, y=x)
        start.wait()
        for _ in range(500):
            stream.launch(kernel, there)
            stream.launch(kernel, back)
        assert_same(arrays[0], X[:size] + 1000)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(increment_often, [10, 130, 500, 1000]))


@harness.needs_linux
def test_a_forked_child_can_launch():
    device = ctilec.Device("cpu")
    check_each_program_runs_once(device, (7, 11, 13))

    def launch_with_new_threads():
        check_each_program_runs_once(device, (7, 11, 13))
        assert len(os.listdir("/proc/self/task")) == device.cores

    assert harness.holds_in_a_fork(launch_with_new_threads, seconds=60)
    check_each_program_runs_once(device, (7, 11, 13))
