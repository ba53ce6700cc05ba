"""The disk cache and the C compiler, through the device `cpu`.

tests/doubles/cuda/mocked.py and tests/doubles/vulkan/mocked.py check what those drivers keep, and
conformance/test_faults.py has the race between processes.
"""

import ctypes
import hashlib
import os
import shutil
import signal
import stat
import subprocess

import numpy as np
import pytest

import ctilec
import harness
from harness import assert_same, command, integers, run

SOURCE = """kernel increment(x: in i32[N], y: out i32[N]) {
    grid i in 0..N by 64;
    y[i +: 64] = x[i +: 64] + 1;
}"""
STEPPING = """import "step.tile";
kernel increment(x: in i32[N], y: out i32[N], const size: i32 = 1) {
    const WIDTH = tune(64, 128);
    grid i in 0..N by WIDTH;
    y[i +: WIDTH] = x[i +: WIDTH] + step(size);
}"""
X = np.arange(1000, dtype=np.int32)


def lose_privileges():
    """Makes permissions count for root too, in the program that this process becomes."""
    if harness.LINUX and os.geteuid() == 0:
        drop_capability, override_permissions = 24, 1
        assert ctypes.CDLL(None).prctl(drop_capability, override_permissions, 0, 0, 0) == 0


class Machine:
    """Runs the command with a cache, a folder for temporary files and a compiler of its own."""

    def __init__(self, folder):
        self.folder, self.cache = folder, folder / "cache" / f"user-{os.geteuid()}"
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

    def run(self, out="out", *more, by=1, status=0, **options):
        words = ["run", "increment.tile", "--device", "cpu", "--out", out, "x=x.npy", *more]
        done = command(*words, status=status, env=self.env, cwd=self.folder, **options)
        if status == 0:
            assert_same(np.load(self.folder / out / "y.npy"), X + by)
        return done.stderr

    @property
    def entries(self):
        return sorted(self.cache.glob("*.so*"))

    @property
    def compilations(self):
        return len(self.log.read_text())


@pytest.fixture
def machine(tmp_path):
    made = Machine(tmp_path)
    yield made
    assert not list(made.temporary.iterdir())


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
    assert not machine.entries


def test_a_host_may_ignore_its_children(machine):
    machine.run(preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN))
    assert machine.compilations == 1


def test_clang_serves_too(monkeypatch):
    monkeypatch.setenv("TILEC_CC", harness.tool("clang"))
    a, b = integers((150, 70), "f16"), integers((90, 70), "f16")
    c = run(ctilec.Device("cpu"), harness.KERNELS / "linear.tile", a=a, b=b)["c"]
    assert_same(c, a.astype(np.float64) @ b.T.astype(np.float64))


# ---- Temporary files ----


@pytest.mark.parametrize("cache", ["cache", "x.npy"])
@pytest.mark.parametrize("name", ["missing", "x.npy", "read-only"])
def test_a_tmpdir_that_cannot_be_written(machine, name, cache):
    (machine.folder / "read-only").mkdir(0o500)
    machine.env["TMPDIR"] = str(machine.folder / name)
    machine.env["TILEC_CACHE"] = str(machine.folder / cache)
    machine.set_compiler(
        f'touch "$TMPDIR/own" && rm "$TMPDIR/own" && exec "{harness.tool("cc")}" "$@"'
    )
    machine.run(preexec_fn=lose_privileges)
    assert not list(machine.cache.glob("tilec-*"))


@harness.needs_linux
@pytest.mark.parametrize("room", ["size=4k", "size=source", "nr_inodes=3"])
def test_a_full_tmpdir(machine, room):
    """There is no room for the source, or for what the compiler makes of it. Nor is there a /tmp
    for the compiler, so it must work in the cache."""
    target = f"--target={harness.open_device('cpu').target}"
    source = command("emit", "increment.tile", target, "x=x.npy", cwd=machine.folder).stdout
    room = room.replace("source", str(len(source) + 4096))
    mount = f'mount -t tmpfs -o {room} none "$TMPDIR" && exec "$@"'
    private = [harness.tool("unshare"), "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run([*private, "true"], env=machine.env, check=False).returncode:
        pytest.skip("this user may not mount a file system of their own")
    machine.set_compiler(f'case $TMPDIR in /tmp/tilec-*) exit 1; esac; "{harness.tool("cc")}" "$@"')
    words = [harness.COMMAND, "run", "increment.tile", "--device=cpu", "--out=out", "x=x.npy"]
    subprocess.run([*private, *words], env=machine.env, cwd=machine.folder, check=True)
    assert_same(np.load(machine.folder / "out/y.npy"), X + 1)


# ---- The cache ----


def test_an_entry_is_private_sealed_and_reused(machine):
    machine.run()
    machine.run()
    assert machine.compilations == 1
    (entry,) = machine.entries
    assert stat.S_IMODE(machine.cache.stat().st_mode) == 0o700
    assert stat.S_IMODE(entry.stat().st_mode) == 0o600
    data = entry.read_bytes()
    assert data[-32:] == hashlib.sha256(entry.name.encode() + b"\0" + data[:-32]).digest()


def test_a_changed_compiler_gets_entries_of_its_own(machine):
    machine.run()
    machine.set_compiler(f'exec "{harness.tool("cc")}" "$@"')
    machine.run()
    assert len(machine.entries) == 2


def test_a_damaged_entry_is_rebuilt(machine):
    machine.run()
    (entry,) = machine.entries
    good = entry.read_bytes()
    for count, bad in enumerate([b"", good[:3000], good[:4200] + bytes(len(good) - 4200)], 2):
        entry.write_bytes(bad)
        machine.run()
        assert machine.compilations == count
    machine.run()
    assert machine.compilations == 4


def test_an_unusable_cache_only_costs_time(machine):
    machine.env["TILEC_CACHE"] = str(machine.folder / "x.npy")
    machine.run()
    machine.run()
    assert machine.compilations == 2


def test_a_folder_that_others_can_write_is_not_trusted(machine):
    machine.run()
    machine.cache.chmod(0o777)
    machine.run()
    assert machine.compilations == 2


@pytest.mark.parametrize(("name", "below"), [("XDG_CACHE_HOME", ""), ("HOME", ".cache")])
def test_the_default_folder(machine, name, below):
    del machine.env["TILEC_CACHE"]
    machine.env.pop("XDG_CACHE_HOME", None)
    machine.env[name] = str(machine.folder / "home")
    machine.run()
    assert len(list((machine.folder / "home" / below / "tilec").glob("user-*/*.so"))) == 1


def test_all_that_shapes_the_code_is_in_the_key(machine):
    (machine.folder / "increment.tile").write_text(STEPPING)

    def define(expression):
        (machine.folder / "step.tile").write_text(f"fn step(size) {{ return {expression}; }}")

    def check(by, *more):
        before = machine.compilations
        for _ in range(2):
            machine.run("out", *more, by=by)
        assert machine.compilations == before + 1

    define("size")
    check(1)
    check(5, "size=5")
    check(1, "WIDTH=128")
    define("size + 1")
    check(2)
    if harness.open_device("cpu").target.startswith("x86-64-"):
        check(2, "--device", "cpu:x86-64")


@pytest.mark.unsanitized
def test_builds_from_other_sources_share_nothing(machine):
    def identity(root):
        made = machine.folder / "identity.c"
        words = [harness.tool("cmake"), f"-DOUTPUT={made}", "-P", root / "cmake/identity.cmake"]
        subprocess.run(words, check=True)
        return made.read_text()

    copy = machine.folder / "copy"
    for part in ("cmake", "include", "src"):
        shutil.copytree(harness.ROOT / part, copy / part)
    assert identity(copy) == identity(harness.ROOT)
    with (copy / "src/ir/ops.def").open("a") as file:
        file.write("\n")
    assert identity(copy) != identity(harness.ROOT)

    own = (harness.BUILD / "identity.c").read_text().split('"')[-2].encode()
    other = machine.folder / "other"
    other.write_bytes(harness.COMMAND.read_bytes().replace(own, own[::-1]))
    other.chmod(0o700)
    machine.run()
    words = [other, "run", "increment.tile", "--device", "cpu", "x=x.npy"]
    subprocess.run(words, check=True, env=machine.env, cwd=machine.folder, capture_output=True)
    assert (machine.compilations, len(machine.entries)) == (2, 2)


def test_the_entries_unused_the_longest_make_room(machine):
    machine.run()
    (used,) = machine.entries
    os.utime(used, (1, 1))
    machine.run()
    for age in range(40):
        stale = machine.cache / f"{age:064x}.so{'.Ab12Cd' if age % 2 else ''}"
        stale.write_bytes(bytes(32768))
        os.utime(stale, (1000 - age, 1000 - age))
    foreign = machine.cache / "notes.txt"
    foreign.write_bytes(bytes(1 << 20))
    os.utime(foreign, (0, 0))
    (machine.cache / "tally").unlink()

    machine.env["TILEC_CACHE_LIMIT"] = "400K"
    machine.set_compiler(f'exec "{harness.tool("cc")}" "$@"')
    machine.run()
    ages = [int(entry.name[:64], 16) for entry in machine.entries if entry.name < "000001"]
    assert ages == list(range(len(ages)))
    assert 200 << 10 < sum(entry.stat().st_size for entry in machine.entries) <= 400 << 10
    assert used.exists()
    assert foreign.exists()


def test_the_limit_holds_after_every_write(machine):
    machine.run()
    (entry,) = machine.entries
    limit = 4 * entry.stat().st_size
    machine.env["TILEC_CACHE_LIMIT"] = str(limit)
    for turn in range(12):
        machine.set_compiler(f'cp "{entry.name}" "$3" # {turn}')
        if not turn:
            shutil.copy(entry, machine.folder)
        machine.run()
        assert 0 < sum(each.stat().st_size for each in machine.entries) <= limit


@pytest.mark.parametrize("limit", ["0", "4K"])
def test_a_limit_with_no_room_only_costs_time(machine, limit):
    machine.env["TILEC_CACHE_LIMIT"] = limit
    machine.run()
    assert not machine.entries


def test_a_cache_that_cannot_be_written_is_still_read(machine):
    machine.run()
    machine.cache.chmod(0o500)
    machine.run(preexec_fn=lose_privileges)
    assert machine.compilations == 1
    entries = machine.entries
    machine.set_compiler(f'exec "{harness.tool("cc")}" "$@"')
    machine.run(preexec_fn=lose_privileges)
    assert machine.entries == entries
    machine.cache.chmod(0o700)
