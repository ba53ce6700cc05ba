"""No command writes over a file that it reads, or writes one file twice."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import harness
from harness import command

SOURCE = """import "parts/near.tile";
kernel k(x: in f32[N], y: out f32[N], z: out f32[N]) {
    const B = tune(4, 8);
    grid i in 0..N by B;
    y[i +: B] = twice(x[i +: B]);
    z[i +: B] = x[i +: B];
}"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILEC_DEVICE", "ref")
    os.mkdir("parts")
    os.mkdir("out")
    Path("k.tile").write_text(SOURCE)
    Path("parts/near.tile").write_text('import "far.tile"; import "empty.tile";')
    Path("parts/far.tile").write_text("fn twice(x) { return 2.0 * x; }")
    Path("parts/empty.tile").touch()
    Path("rows.txt").write_text("tilec tuning 1\nk * -> B=8 measured\n")
    np.save("x.npy", np.ones(4, np.float32))
    np.save("base.npy", np.ones((4, 4), np.float32))


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(line, *words):
    before = contents()
    said = command(*line.split(), status=1).stderr
    assert all(word in said for word in ("will not write", *words)), said
    assert contents() == before


OF_A_KERNEL = ["k.tile", "parts/near.tile", "parts/far.tile", "rows.txt", "x.npy"]
OF_A_SEARCH = ["base.npy", "x.npy", "rows.txt"]
CALL, SEARCH = "k.tile:k x=x.npy --tuning rows.txt", "search base.npy x.npy --tuning rows.txt"
BUILD = f"build {CALL} --target apple8 --embed -o b.bundle"


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize(
    ("line", "output", "inputs"),
    [
        (f"emit {CALL} --target sm_80 -o code", "code", OF_A_KERNEL),
        (f"run {CALL} --out out", "out/z.npy", OF_A_KERNEL),
        (f"run {CALL} --trace trace", "trace", OF_A_KERNEL),
        (f"bench {CALL} --trace trace", "trace", OF_A_KERNEL),
        (f"{SEARCH} --out out", "out/scores.npy", OF_A_SEARCH),
        (f"{SEARCH} --trace trace", "trace", OF_A_SEARCH),
        (BUILD, "b.bundle", ["parts/empty.tile", "k.tile"]),
        (BUILD, "b.h", ["parts/empty.tile", "rows.txt"]),
        (BUILD, "b.c", ["parts/empty.tile", "x.npy"]),
        ("tune k.tile x=x.npy --device cpu", "tuning.txt", ["parts/empty.tile"]),
    ],
    ids=lambda value: value.split()[0] if isinstance(value, str) else "",
)
def test_no_output_replaces_an_input(line, output, inputs, link):
    for name in inputs:
        link(os.path.abspath(name), output)
        assert_refused(line, output)
        os.remove(output)


def test_an_import_under_its_own_name():
    assert_refused("emit k.tile --target sm_80 -o parts/far.tile", "imported")


def test_a_bundle_that_is_read():
    command("build", "k.tile", "relu", "--target=apple8", "-o", "b.bundle")
    assert_refused("build b.bundle:relu --target apple8 -o ./b.bundle")
    assert_refused("emit b.bundle:relu --target apple8 -o b.bundle")
    assert_refused("run b.bundle:relu x=x.npy --trace b.bundle")


def test_two_outputs_with_one_name():
    assert_refused(f"run {CALL} --out new --trace new/../new/y.npy", "'y'", "the trace")
    assert_refused(f"{SEARCH} --out newer --trace newer/ids.npy", "ids", "the trace")
    os.symlink("y.npy", "out/z.npy")
    assert_refused(f"run {CALL} --out out", "'y'", "'z'")
    os.symlink("b.h", "b.c")
    assert_refused(BUILD, "header")
    command(*f"run {CALL} --out new --trace new/trace.json".split())


def test_standard_output_is_an_output_too():
    def run_into_log(trace):
        with open("log", "a") as log:
            words = [harness.COMMAND, *f"run {CALL} --trace {trace}".split()]
            return subprocess.run(words, stdout=log, stderr=subprocess.PIPE, check=False)

    Path("log").write_text("earlier\n")
    assert b"standard output" in run_into_log("log").stderr
    assert run_into_log("/dev/stdout").returncode == 0
    printed = "earlier\n" + command(*f"run {CALL}".split()).stdout
    assert Path("log").read_text().startswith(printed)
    assert "traceEvents" in Path("log").read_text()
