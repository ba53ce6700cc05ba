"""Runs each case of tests/c/test_*.c in a process of its own."""

import re
import subprocess

import pytest

import harness

CASES = [
    (source.stem, case)
    for source in sorted((harness.ROOT / "tests/c").glob("test_*.c"))
    for case in re.findall(r"^TEST\w*\(\s*(\w+)", source.read_text(), re.MULTILINE)
]


@pytest.mark.parametrize(("program", "case"), CASES)
def test_case(program, case):
    subprocess.run([harness.BUILD / "tests/c" / program, case], cwd=harness.ROOT, check=True)
