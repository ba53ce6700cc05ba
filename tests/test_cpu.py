"""The device `cpu`: its architectures, the C compiler, the cache and the pool of threads."""

import concurrent.futures
import hashlib
import os
import signal
import stat
import threading
import warnings

import numpy as np
import pytest

import ctilec
import harness
from ctilec import Status
from harness import assert_same, command, integers, run

SOURCE = """kernel increment(x: in i32[N], y: out i32[N]) {
    grid i in 0..N by 64;
    y[i +: 64] = x[i +: 64] + 1;
}"""
X = np.arange(1000, dtype=np.int32)


class Machine:
    """Runs the command with a cache, a folder for temporary files and a compiler of its own."""

    def __init__(self, folder):
        self.folder, self.entries = folder, folder / "cache" / "cpu"
        self.log, self.temporary = folder / "compilations", folder / "temporary"
        self.temporary.mkdir()
        self.log.touch()
        (folder / "increment.tile").write_text(SOURCE)
        np.save(folder / "x.npy", X)
        self.env = os.environ | {
            "TILEC_CACHE": str(folder / "cache"),
            "TMPDIR": str(self.temporary),
        }
        self.set_compiler(f'echo >> "{self.log}"; exec "{harness.tool("cc")}" "$@"')

    def set_compiler(self, script):
        path = self.folder / "my cc"
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o700)
        self.env["TILEC_CC"] = str(path)

    def run(self, out="out", status=0, **options):
        words = ["run", "increment.tile", "--device", "cpu", "--out", out, "x=x.npy"]
        done = command(*words, status=status, env=self.env, cwd=self.folder, **options)
        if status == 0:
            assert_same(np.load(self.folder / out / "y.npy"), X + 1)
        return done.stderr

    @property
    def compilations(self):
        return len(self.log.read_text())


@pytest.fixture
def machine(tmp_path):
    made = Machine(tmp_path)
    yield made
    assert not list(made.temporary.iterdir())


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


# ---- The compiler ----


def test_a_missing_compiler_is_named(machine):
    machine.env["TILEC_CC"] = "no such cc; true"
    assert "TILEC_CC is 'no such cc; true'" in machine.run(status=1)
    del machine.env["TILEC_CC"]
    machine.env["PATH"] = str(machine.temporary)
    assert "no 'cc' on PATH" in machine.run(status=1)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo 'out of cheese' >&2; exit 3", "failed with status 3:\nout of cheese"),
        ("kill -9 $$", "was ended by signal 9"),
        ("true", "made nothing"),
        ('while [ "$1" != -o ]; do shift; done; echo text > "$2"', "cannot load"),
    ],
    ids=["fails", "dies", "idles", "babbles"],
)
def test_a_failing_compiler_is_reported(machine, script, message):
    machine.set_compiler(script)
    said = machine.run(status=1)
    assert message in said
    assert "my cc" in said
    assert not list(machine.entries.iterdir())


def test_a_host_may_ignore_its_children(machine):
    machine.run(preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN))
    assert machine.compilations == 1


def test_clang_serves_too(monkeypatch):
    monkeypatch.setenv("TILEC_CC", harness.tool("clang"))
    a, b = integers((150, 70), "f16"), integers((90, 70), "f16")
    c = run(ctilec.Device("cpu"), harness.KERNELS / "linear.tile", a=a, b=b)["c"]
    assert_same(c, a.astype(np.float64) @ b.T.astype(np.float64))


# ---- The cache ----


def test_an_entry_is_private_sealed_and_reused(machine):
    machine.run()
    machine.run()
    assert machine.compilations == 1
    (entry,) = machine.entries.iterdir()
    assert stat.S_IMODE(machine.entries.stat().st_mode) == 0o700
    assert stat.S_IMODE(entry.stat().st_mode) == 0o600
    data = entry.read_bytes()
    assert data[-32:] == hashlib.sha256(entry.name.encode() + b"\0" + data[:-32]).digest()


def test_a_changed_compiler_gets_entries_of_its_own(machine):
    machine.run()
    machine.set_compiler(f'exec "{harness.tool("cc")}" "$@"')
    machine.run()
    assert len(list(machine.entries.iterdir())) == 2


def test_a_damaged_entry_is_rebuilt(machine):
    machine.run()
    (entry,) = machine.entries.iterdir()
    good = entry.read_bytes()
    for count, bad in enumerate([b"", good[:3000], good[:4200] + bytes(len(good) - 4200)], 2):
        entry.write_bytes(bad)
        machine.run()
        assert machine.compilations == count
    machine.run()
    assert machine.compilations == 4


def test_processes_may_race(machine):
    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        list(pool.map(machine.run, [f"out{i}" for i in range(16)]))
    assert len(list(machine.entries.iterdir())) == 1


def test_an_unusable_cache_only_costs_time(machine):
    machine.env["TILEC_CACHE"] = str(machine.folder / "x.npy")
    machine.run()
    machine.run()
    assert machine.compilations == 2


def test_a_folder_that_others_can_write_is_not_trusted(machine):
    machine.run()
    machine.entries.chmod(0o777)
    machine.run()
    assert machine.compilations == 2


@pytest.mark.parametrize(("name", "below"), [("XDG_CACHE_HOME", ""), ("HOME", ".cache")])
def test_the_default_folder(machine, name, below):
    del machine.env["TILEC_CACHE"]
    machine.env.pop("XDG_CACHE_HOME", None)
    machine.env[name] = str(machine.folder / "home")
    machine.run()
    assert len(list((machine.folder / "home" / below / "tilec" / "cpu").glob("*.so"))) == 1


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
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if child == 0:
        status = 1
        try:
            signal.alarm(60)
            check_each_program_runs_once(device, (7, 11, 13))
            status = 0 if len(os.listdir("/proc/self/task")) == device.cores else 2
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    check_each_program_runs_once(device, (7, 11, 13))
