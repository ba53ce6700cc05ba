"""The library's kernels under NVIDIA's compute-sanitizer, which needs a card."""

import os
import re
import subprocess
import sys

import pytest

import harness

pytestmark = pytest.mark.devices("cuda*")
FOR_A_CPU = {"matmul_small", "matmul_experts_rounded", "matmul_quant_rounded", "topk_heapsort"}


def under(tool, *arguments):
    watcher = [harness.tool("compute-sanitizer"), "--tool", tool, "--error-exitcode", "99"]
    words = [*watcher, sys.executable, harness.ROOT / "tests/drivers/every_kernel.py", *arguments]
    paths = [str(harness.ROOT / folder) for folder in ("tools", "tests", "tests/support")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([*paths, os.environ["PYTHONPATH"]])}
    return subprocess.run(words, env=environment, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("dtype", ["bf16", "f16", "f32"])
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_every_kernel_is_clean(device, tool, dtype):
    done = under(tool, device.name, dtype)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"SUMMARY: 0 (errors|hazards)", done.stdout), done.stdout

    sources = "".join(path.read_text() for path in (harness.ROOT / "kernels").glob("*.tile"))
    ran = re.search(r"^ran (.*)", done.stdout, re.MULTILINE)[1].split()
    assert set(ran) == set(re.findall(r"^kernel (\w+)", sources, re.MULTILINE)) - FOR_A_CPU


@pytest.mark.parametrize(
    ("tool", "fault", "words"),
    [("memcheck", "overrun", "Invalid __global__"), ("racecheck", "race", "Race reported")],
)
def test_a_planted_fault_is_found(device, tool, fault, words):
    assert words in under(tool, device.name, fault).stdout
