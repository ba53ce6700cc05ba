"""The command is killed, or its disk fills, at each step of writing each kind of file."""

import itertools
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

import harness
from runtime.test_cache import Machine

pytestmark = [harness.needs_linux, pytest.mark.unsanitized]

both_ways = pytest.mark.parametrize("kills", [False, True], ids=["full", "killed"])

SOURCE = """kernel scale(x: inout f32[N], by: f32 = 2.0) {
    const B = tune(64);
    grid i in 0..N by B;
    x[i +: B] = x[i +: B] * by;
}"""

# A command, and what makes it write the older files and the newer.
WRITERS = {
    "results": ("run topk x=base.npy --device ref --out out", "k=2", "k=3"),
    "neighbours": ("search base.npy base.npy --device ref --out out", "-k 2", "-k 3"),
    "bundle": ("build scale.tile --target apple8 -o out/scale.bundle --embed", "relu", "sum"),
}


def interrupt(words, step, kills, folder, environment=os.environ):
    """Gives the finished process, or None if it had no such step."""
    disk = {"LD_PRELOAD": str(harness.BUILD / "tests/runtime/failures/libfailing-disk.so")}
    disk |= {"DISK_STEP": str(step)} | ({"DISK_KILLS": "1"} if kills else {})
    done = subprocess.run(
        [harness.COMMAND, *words],
        env={**environment, **disk},
        cwd=folder,
        capture_output=True,
        text=True,
        check=False,
    )
    if "The disk has stopped" not in done.stderr:
        assert (done.returncode, step > 0) == (0, True), done.stderr
        return None
    assert (done.returncode == -signal.SIGKILL) == kills
    assert done.returncode != 1 or "No space left on device" in done.stderr
    return done


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "scale.tile").write_text(SOURCE)
    np.save(tmp_path / "base.npy", harness.normal((5, 4)))
    return tmp_path


@both_ways
@pytest.mark.parametrize(
    ("writer", "linked"), [("results", False), ("neighbours", True), ("bundle", False)]
)
def test_outputs_are_old_or_new_and_change_together(folder, writer, linked, kills):
    line, older, newer = (words.split() for words in WRITERS[writer])
    out, real = folder / "out", folder / ("real" if linked else "out")
    harness.command(*line, *newer, cwd=folder)
    new = contents(out)
    harness.command(*line, *older, cwd=folder)
    old = contents(out)
    assert all(old[name] != new[name] for name in new)
    if linked:
        out.rename(real)
        out.mkdir()
        for name in old:
            (out / name).symlink_to(f"../real/{name}")

    mixtures = 0
    for step in itertools.count():
        for name in old:
            (real / name).write_bytes(old[name])
        if not (done := interrupt([*line, *newer], step, kills, folder)):
            break
        found = contents(real)
        assert done.returncode
        assert kills or found.keys() == old.keys()
        assert all(found[name] in (old[name], new[name]) for name in old)
        mixtures += any(found[name] == new[name] for name in old)
    assert mixtures == len(old) - 1, "only between the renames at the very end"
    assert contents(real).items() >= new.items()
    assert all((out / name).is_symlink() == linked for name in old)


@both_ways
def test_a_new_output_is_whole_or_absent(folder, kills):
    """Also behind a link that leads nowhere yet."""
    (folder / "link").symlink_to("out/code")
    words = ["emit", "scale.tile", "--target", "sm_80", "-o", "link"]
    for step in itertools.count():
        if not interrupt(words, step, kills, folder):
            break
        assert not (folder / "link").exists()
    assert (folder / "out" / "code").read_text() == harness.command(*words[:4], cwd=folder).stdout


def test_standard_output_is_written_in_place(folder):
    with (folder / "code").open("w+") as file:
        words = [harness.COMMAND, "emit", "scale.tile", "--target", "sm_80", "-o", "/dev/stdout"]
        subprocess.run(words, cwd=folder, stdout=file, check=True)
        file.seek(0)
        assert ".entry" in file.read()


@both_ways
def test_a_tuning_file_keeps_its_rows(folder, kills):
    table, old = folder / "tuning.txt", "tilec tuning 1\nother * -> B=64 inferred\n"
    words = ["tune", "scale.tile", "--device", "cpu", "x=random:64"]
    harness.command(*words, cwd=folder)  # so that the cache has the kernel
    for step in itertools.count():
        table.write_text(old)
        if not interrupt(words, step, kills, folder):
            break
        assert table.read_text() == old
        assert kills or not list(folder.glob("tuning.txt?*"))
    assert table.read_text().startswith(f"{old}scale ")


# ---- The cache ----


@pytest.fixture
def machine(tmp_path):
    """Its compiler copies what the real one made the first time."""
    made = Machine(tmp_path)
    made.set_compiler(f'"{harness.tool("cc")}" "$@" && cp "$3" "{tmp_path}/made"')
    made.run()
    made.set_compiler(f'cp "{tmp_path}/made" "$3"')
    return made


@both_ways
def test_the_cache_holds_nothing_that_spoils_the_next_run(machine, kills):
    words = ["run", "increment.tile", "--device", "cpu", "x=x.npy"]
    printed = harness.command(*words, cwd=machine.folder, env=machine.env).stdout
    for step in itertools.count():
        shutil.rmtree(machine.cache)
        if not (done := interrupt(words, step, kills, machine.folder, machine.env)):
            break
        assert done.returncode or done.stdout == printed
        assert kills or not [*machine.cache.glob("*.so.*"), *machine.temporary.iterdir()]
        machine.run()


def test_a_linker_that_is_killed_is_noticed_by_a_host_that_ignores_its_children(machine):
    said = "collect2: fatal error: ld terminated with signal 9"
    machine.set_compiler(f'head -c 2000 "{machine.folder}/made" > "$3"; echo {said}; exit 1')
    shutil.rmtree(machine.cache)
    ignore = lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # noqa: E731
    assert said in machine.run(status=1, preexec_fn=ignore)
    assert not machine.entries


def test_a_limit_on_the_size_of_files_does_not_end_the_host(tmp_path):
    """The command ignores the signal for that, but other programs do not."""
    script = """
import ctilec, resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
ctilec.Bundle().add(ctilec.operation("relu"), ctilec.Device("cpu").target)
"""
    variables = {"PYTHONPATH": str(harness.ROOT / "tests/support"), "TILEC_CACHE": str(tmp_path)}
    words = [sys.executable, "-B", "-c", script]
    done = subprocess.run(words, env=os.environ | variables, capture_output=True, check=False)
    assert done.returncode == 1
    assert b"File too large" in done.stderr
