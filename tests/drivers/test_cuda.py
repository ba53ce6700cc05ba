"""The CUDA driver without a card: against NVIDIA's header, and against a mock built from it."""

import os
import subprocess
from pathlib import Path

import pytest

import harness

TESTS = harness.ROOT / "tests"
FOLDER = TESTS / "doubles/cuda"


def compiler():
    """A command that compiles C against the cuda.h of the toolkit that ptxas is from."""
    ptxas = Path(harness.tool("ptxas"))
    headers = [
        header
        for prefix in (ptxas.parent.parent, ptxas.resolve().parent.parent)
        for pattern in ("include/cuda.h", "targets/*/include/cuda.h")
        for header in prefix.glob(pattern)
    ]
    if not headers:
        harness.unavailable("cuda.h")
    flags = ["-std=c11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror"]
    return [harness.tool("cc"), *flags, "-isystem", headers[0].parent, "-I", harness.ROOT / "src"]


def test_declarations_are_those_of_the_official_header():
    subprocess.run([*compiler(), "-fsyntax-only", FOLDER / "declarations.c"], check=True)


def on_the_mock(folder, *more):
    """The environment for a process of its own, because a library that is once loaded stays."""
    mock = folder / "libcuda.so.1"
    subprocess.run(
        [*compiler(), "-shared", "-fPIC", FOLDER / "mock.c", *more, "-o", mock], check=True
    )
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    return os.environ | {"LD_LIBRARY_PATH": path, "TILEC_PTXAS": "none"}


@pytest.mark.parametrize("tests", ["doubles/cuda/mocked.py", "python/on_mock_cuda.py"])
def test_against_a_mock_driver(tests, tmp_path):
    harness.run_tests(on_the_mock(tmp_path), TESTS / tests)


@pytest.mark.unsanitized
def test_the_ptx_in_an_interpreter():
    """This mock stays in the build's folder, for longer runs."""
    folder = harness.BUILD / "interpreting-cuda"
    folder.mkdir(exist_ok=True)
    more = [
        "-DMOCK_RUNS",
        "-O1",
        "-fno-semantic-interposition",
        *TESTS.glob("doubles/ptx/*.c"),
        "-lm",
    ]
    harness.run_tests(on_the_mock(folder, *more), TESTS / "doubles/ptx/interpreted.py")


@harness.needs_linux
def test_a_driver_that_cannot_be_used_is_no_device(tmp_path):
    source = tmp_path / "old.c"
    source.write_text("int cuInit(unsigned flags) { return (int)flags; }\n")
    library = tmp_path / "libcuda.so.1"
    subprocess.run([harness.tool("cc"), "-shared", "-fPIC", source, "-o", library], check=True)
    words = ("run", "softmax", "--device", "cuda", "x=random:4x4")
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    assert "driver is too old" in harness.command(*words, status=1, env=environment).stderr
    library.write_text("not a library")
    assert "no NVIDIA driver" in harness.command(*words, status=1, env=environment).stderr
