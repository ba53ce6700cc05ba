"""A wheel, built from this checkout and installed in a clean environment outside it."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import harness
import tilec

pytestmark = [pytest.mark.unsanitized, pytest.mark.xdist_group("wheel")]

PROGRAM = """
import numpy as np, sys, tilec
source = "kernel twice(x: in f32[N], y: out f32[N]) { grid i in 0..N; y[i] = 2 * x[i]; }"
base = tilec.compile(source)(np.arange(8, dtype=np.float32)).reshape(4, 2)
ids, scores = tilec.knn(np.float32([[9, 10]]), base, k=2, metric="sql2")
print(tilec.__file__.startswith(sys.prefix), ids.tolist(), scores.tolist())
"""

TYPED = """
import numpy as np, tilec
ids, scores = tilec.knn(tilec.zeros((1, 2), tilec.f16), np.ones((3, 2)), k=2, metric="dot")
reveal_type(ids)
tilec.knn(ids, ids, k="two")
"""


def run(*words, folder, status=0):
    unset = ("PYTHONPATH", "TILEC_")
    clean = {name: value for name, value in os.environ.items() if not name.startswith(unset)}
    clean |= {"TILEC_CACHE": str(folder / "cache"), "TILEC_BUILD": str(harness.BUILD)}
    done = subprocess.run(words, cwd=folder, env=clean, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """With no baseline builds, which would take minutes."""
    folder = tmp_path_factory.mktemp("wheel")
    defined = ("CMAKE_C_FLAGS_RELEASE=-O0", "TILEC_BASELINE=OFF", harness.REUSE_OBJECTS)
    settings = [f"--config-settings=cmake.define.{each}" for each in defined]
    words = ["wheel", "--no-index", "--no-deps", "--no-build-isolation", *settings, harness.ROOT]
    run(sys.executable, "-m", "pip", *words, folder=folder)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def environment(wheel):
    """It has the wheel and NumPy, and nothing else."""
    folder = wheel.parent / "environment"
    run(sys.executable, "-m", "venv", "--without-pip", folder, folder=wheel.parent)
    words = ["--python", folder / "bin/python", "install", "--no-index", "--no-deps", wheel]
    run(sys.executable, "-m", "pip", *words, folder=folder)
    (site,) = folder.glob("lib/python*/site-packages")
    for path in Path(np.__file__).parent.parent.glob("numpy*"):
        (site / path.name).symlink_to(path)
    return folder


def test_one_wheel_serves_every_python_and_holds_only_the_package(wheel):
    assert wheel.name.startswith(f"tilec-{tilec.__version__}-cp310-abi3-")
    with zipfile.ZipFile(wheel) as archive:
        tops = {name.split("/")[0] for name in archive.namelist()}
    assert tops == {"tilec", f"tilec-{tilec.__version__}.dist-info"}


def test_it_runs_a_users_kernel_and_a_search(environment):
    said = run(environment / "bin/python", "-c", PROGRAM, folder=environment)
    assert said == "True [[2, 3]] [[1.0, 25.0]]\n"


def test_it_has_the_command(environment):
    command = environment / "bin/tilec"
    assert "cpu" in run(command, "devices", folder=environment)
    run(command, "nonsense", folder=environment, status=2)


def test_a_type_checker_knows_the_operations(environment):
    words = ["--strict", "--python-executable", environment / "bin/python", "-c", TYPED]
    said = run(sys.executable, "-m", "mypy", *words, folder=environment, status=1).splitlines()
    assert 'Revealed type is "tilec._arrays.Array"' in said[0]
    assert 'Argument "k" to "knn"' in said[1]
    assert said[2].startswith("Found 1 error")
