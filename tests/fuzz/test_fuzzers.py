"""Runs each fuzzer's checks on its seeds, with no libFuzzer."""

import subprocess

import pytest

import harness
from fuzz.seeds import SEEDS, program, write_seeds


@harness.needs_linux
@pytest.mark.parametrize("name", SEEDS)
def test_the_seeds_pass(name, tmp_path):
    seeds = write_seeds(name, tmp_path)
    done = subprocess.run(
        [program(name), *seeds], capture_output=True, text=True, errors="replace", check=False
    )
    assert done.returncode == 0, done.stdout[-1000:] + done.stderr[-4000:]
    assert len(done.stdout.splitlines()) == len(seeds) > 3
