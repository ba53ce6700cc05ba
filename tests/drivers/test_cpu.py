"""The device `cpu`: its architectures and the pool of threads."""

import concurrent.futures
import itertools
import json
import os
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest

import ctilec
import harness
from ctilec import Status
from ctilec_structs import DeviceOptions, Interrupted, Parallel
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
    suffixes = {
        "aarch64": {"asimddp": "+dot", "bf16": "+bf16"},
        "x86-64-v3": {"avx_vnni": "+vnni"},
        "x86-64-v4": {"avx512_vnni": "+vnni", "avx512_bf16": "+bf16", "amx_bf16": "+amx"},
    }.get(expected, {})
    expected += "".join(
        suffixes[flag] for flag in itertools.takewhile(flags.__contains__, suffixes)
    )
    assert harness.open_device("cpu").target == expected


def test_other_architectures_are_refused():
    own = harness.open_device("cpu").target
    foreign = "x86-64" if own.startswith("aarch64") else "aarch64"
    with harness.raises(Status.NO_DEVICE, foreign, own):
        ctilec.Device(f"cpu:{foreign}")
    with harness.raises(Status.INVALID_ARGUMENT, "sm_80", own):
        ctilec.Device("cpu:sm_80")


# ---- How many threads ----


@harness.needs_linux
def test_cores_are_those_of_the_affinity_mask(monkeypatch):
    monkeypatch.delenv("TILEC_THREADS", raising=False)
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        device = ctilec.Device("cpu")
    finally:
        os.sched_setaffinity(0, allowed)
    assert device.cores == 1
    assert_same(run(device, SOURCE, x=X)["y"], X + 1)


@pytest.fixture(scope="module")
def container(tmp_path_factory):
    made = tmp_path_factory.mktemp("container") / "container.so"
    source = Path(__file__).with_name("container.c")
    words = [harness.tool("cc"), "-shared", "-fPIC", "-D_GNU_SOURCE", source, "-o", made]
    subprocess.run(words, check=True)
    return {"LD_PRELOAD": str(made), "TILEC_THREADS": "", "TILEC_CC": "none"}


V2 = "30 20 0:26 {root} {mount}/v2 rw,nosuid shared:4 - cgroup2 cgroup2 rw\n"
V1 = """31 20 0:27 {root} {mount}/set rw - cgroup cgroup rw,cpuset
32 20 0:28 {root} {mount}/v1 rw - cgroup cgroup rw,cpu,cpuacct
"""
IN_V1 = "5:cpuset:/other\n4:cpu,cpuacct:/a/b\n0::/other\n"

# The process's groups, the mounts and the group at their root, each group's quota, and the cores.
QUOTAS = {
    "v2": ("0::/\n", V2, "/", {"v2": 200}, 2),
    "none": ("0::/\n", V2, "/", {"v2": None}, 16),
    "rounded up": ("0::/\n", V2, "/", {"v2": 250}, 3),
    "under one": ("0::/\n", V2, "/", {"v2": 10}, 1),
    "over all": ("0::/\n", V2, "/", {"v2": 6400}, 16),
    "a parent's": ("0::/a/b:c\n", V2, "/", {"v2/a": 300, "v2/a/b:c": None, "v2/d": 100}, 3),
    "its own": ("0::/a/b:c\n", V2, "/", {"v2/a": 500, "v2/a/b:c": 400}, 4),
    "v1": (IN_V1, V2 + V1, "/", {"v1": None, "v1/a": 200, "v1/a/b": None, "v2/other": 100}, 2),
    "v1 in a container": (IN_V1, V1, "/a/b", {"v1": 500, "v1/a/b": 100, "set": 100}, 5),
    "another's mount": ("0::/ab\n", V2, "/a", {"v2": 100}, 16),
    "no cgroups": ("", "", "/", {}, 16),
}


@harness.needs_linux
@pytest.mark.unsanitized
@pytest.mark.parametrize("case", QUOTAS)
def test_a_cgroups_quota_limits_the_cores(container, tmp_path, case):
    groups, mounts, root, percents, cores = QUOTAS[case]
    mount = tmp_path / "sys fs"
    (tmp_path / "cgroup").write_text(groups)
    escaped = str(mount).replace(" ", r"\040")
    (tmp_path / "mountinfo").write_text(mounts.format(root=root, mount=escaped))
    for name, percent in percents.items():
        (group := mount / name).mkdir(parents=True, exist_ok=True)
        if name.startswith("v2"):
            (group / "cpu.max").write_text(f"{500 * percent if percent else 'max'} 50000\n")
        else:
            (group / "cpu.cfs_quota_us").write_text(f"{500 * percent if percent else -1}\n")
            (group / "cpu.cfs_period_us").write_text("50000\n")
    listed = harness.command("devices", "--json", env=os.environ | container, cwd=tmp_path).stdout
    assert [row["cores"] for row in json.loads(listed) if row["name"] == "cpu"] == [cores]


@harness.needs_linux
def test_the_option_wins_over_the_variable(monkeypatch):
    monkeypatch.setenv("TILEC_THREADS", "3")
    for options, threads in ((None, 3), (DeviceOptions(threads=5), 5)):
        device = ctilec.Device("cpu", options)
        before = set(os.listdir("/proc/self/task"))
        assert_same(run(device, SOURCE, x=X)["y"], X + 1)
        assert device.cores == threads == 1 + len(set(os.listdir("/proc/self/task")) - before)


def test_a_bad_number_of_threads_is_refused(monkeypatch):
    with harness.raises(Status.INVALID_ARGUMENT, "threads", "-1"):
        ctilec.Device("cpu", DeviceOptions(threads=-1))
    for text in ("two", "-1", "2.5", "99999999999999999999"):
        monkeypatch.setenv("TILEC_THREADS", text)
        with harness.raises(Status.INVALID_ARGUMENT, f"TILEC_THREADS is '{text}'"):
            ctilec.Device("cpu")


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


def test_the_caller_can_interrupt_a_launch():
    answers = [1]
    interrupted = Interrupted(lambda _user: answers.pop() if answers else 0)
    device = ctilec.Device("cpu", DeviceOptions(interrupted=interrupted))
    with harness.raises(Status.CANCELLED, "interrupted"):
        check_each_program_runs_once(device, (7, 11, 13))
    check_each_program_runs_once(device, (7, 11, 13))


@pytest.mark.parametrize("lent", [0, 1, 2, 9])
def test_the_caller_can_lend_its_threads_or_decline(lent):
    asked = []

    def parallel(_user, work, task, threads):
        asked.append(threads)
        others = [threading.Thread(target=work, args=[task]) for _ in range(lent - 1)]
        for thread in others:
            thread.start()
        if lent:
            work(task)
        for thread in others:
            thread.join()
        return min(lent, 1)

    options = DeviceOptions(threads=3, parallel=Parallel(parallel))
    check_each_program_runs_once(ctilec.Device("cpu", options), (7, 11, 13))
    assert asked == [3]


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
