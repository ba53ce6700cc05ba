"""The device `cpu` with no C compiler: the baseline, and the interpreter behind it."""

import json
import os
import re

import numpy as np
import pytest

import ctilec
import harness
from harness import assert_same, command, integers, run

BASELINE = re.search(r"TILEC_BASELINE:\w+=(.*)", (harness.BUILD / "CMakeCache.txt").read_text())[1]


@pytest.fixture
def bare(monkeypatch, tmp_path):
    monkeypatch.delenv("TILEC_CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    return ctilec.Device("cpu")


def install_cc(folder, script):
    (folder / "cc").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "cc").chmod(0o700)


def cpu_row():
    listed = json.loads(command("devices", "--json").stdout)
    (line,) = (line for line in command("devices").stdout.splitlines() if line.startswith("cpu"))
    return {row["name"] for row in listed if row["baseline_only"]}, "no C compiler" in line


def test_devices_says_when_there_is_no_compiler(request):
    assert cpu_row() == (set(), False)
    request.getfixturevalue("bare")
    assert cpu_row() == ({"cpu"}, True)


def test_a_kernel_of_ones_own_is_interpreted_only_on_request(bare, monkeypatch):
    source = "kernel seven(y: out i32[1]) { y[0] = 7; }"
    with harness.raises(ctilec.Status.UNSUPPORTED, "no 'cc' on PATH"):
        run(bare, source)
    monkeypatch.setenv("TILEC_CC", "none")
    assert_same(run(bare, source)["y"], [7])
    assert bare.statistics().interpreted == 1


@pytest.mark.parametrize("failure", ["exit 1", "kill -SEGV $$", "exit 0"])
def test_a_cc_that_always_fails_counts_as_none(bare, tmp_path, failure):
    calls = tmp_path / "calls"
    install_cc(tmp_path, f'echo >> "{calls}"; echo no developer tools; {failure}')
    assert_same(run(bare, "relu", x=np.float32([1, -3]))["y"], [1, 0])
    so_far = calls.read_text()
    assert_same(run(bare, "add", a=np.int8([1]), b=np.int8([2]))["y"], [3])
    assert calls.read_text() == so_far
    assert cpu_row() == ({"cpu"}, True)
    with harness.raises(ctilec.Status.UNSUPPORTED, "does not work", "no developer tools"):
        run(bare, "kernel seven(y: out i32[1]) { y[0] = 7; }")
    said = command("tune", "sum", "x=random:4x8", "--device=cpu", status=1, cwd=tmp_path).stderr
    assert "needs a C compiler" in said


@pytest.mark.parametrize(
    ("script", "status"),
    [
        (
            'read -r line < "$1"; case $line in *probe*) echo > "$3";; *) exit 1;; esac',
            "DEVICE_ERROR",
        ),
        ("kill -INT $$", "CANCELLED"),
    ],
    ids=["fails on the kernel", "Ctrl-C"],
)
def test_other_failures_do_not_settle_on_slower_code(bare, tmp_path, script, status):
    install_cc(tmp_path, script)
    for _ in range(2):
        with harness.raises(ctilec.Status[status], "the C compiler"):
            run(bare, "relu", x=np.float32([1, -3]))


def test_the_command_says_when_it_interprets(bare):
    words = ["run", "copy", "--device", bare.name, "x=random:2:f8e5m2", "U=u16"]
    assert "interpreted" in command(*words).stderr


def askew(shape, dtype):
    """A view with no stride of 1, which starts one element into its memory."""
    memory = integers((*shape[:-1], 2 * shape[-1] + 1), dtype)
    return memory[..., 1::2]


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_the_baseline_serves_any_strides_and_sizes(bare, dtype):
    if BASELINE == "OFF" or bare.target < BASELINE:
        pytest.skip("this build has no baseline for this processor")
    a, b = askew((3, 37, 70), dtype), integers((45, 70), dtype).T
    wide = a.astype(np.float64)
    assert_same(run(bare, "matmul", a=a, b=b)["c"], (wide @ b.astype(float)).astype(a.dtype))
    assert_same(run(bare, "sum", x=a)["y"], wide.sum(-1))
    rows = askew((5, 3001), dtype)
    assert_same(run(bare, "argmax", x=rows)["ids"], rows.astype(np.float64).argmax(-1))
    x = integers((7001,), dtype)
    assert_same(run(bare, "add", a=x, b=x, y=x)["y"], 2 * x.astype(np.float64))
    assert bare.statistics().interpreted == 0


def test_the_baseline_has_code_for_every_operation():
    if BASELINE == "OFF":
        pytest.skip("this build has no baseline")
    index = (harness.BUILD / "baseline" / "index.c").read_text()
    assert re.findall(r"^/\* (\w+): [1-9]", index, re.MULTILINE) == ctilec.operation_names()


@pytest.mark.unsanitized
def test_conformance():
    """A share of the cases. With TILEC_CC=none and TILEC_TEST_DEVICES=cpu, pytest runs them all."""
    env = os.environ | {"TILEC_CC": "none", "TILEC_TEST_DEVICES": "cpu"}
    share = ["-m", "conformance", "--share", "0/17", "-k", "not share_a_cache"]
    harness.run_tests(env, harness.ROOT / "tests/conformance", *share)
