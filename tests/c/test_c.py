"""Counts each cmocka case of tests/c/test_*.c as a test. Each program runs once."""

import functools
import os
import re
import subprocess

import pytest

import harness

SOURCES = sorted((harness.ROOT / "tests/c").glob("test_*.c"))


def cases_in(source):
    return list(dict.fromkeys(re.findall(r"\bcmocka_unit_test\w*\(\s*(\w+)", source.read_text())))


def on_one_worker(source, *values):
    name = "::".join([source.stem, *values])
    return pytest.param(source, *values, id=name, marks=pytest.mark.xdist_group(source.stem))


@functools.cache
def outcome(source):
    """The finished process, and whether each case that it ran passed."""
    program = harness.BUILD / "tests/c" / source.stem
    if not program.exists():
        harness.unavailable(f"{program.name} (built with cmocka and -DTILEC_TESTS=ON)")
    done = subprocess.run(
        [program],
        cwd=harness.ROOT,
        env=os.environ | {"CMOCKA_MESSAGE_OUTPUT": "STDOUT"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    lines = re.findall(r"^\[ +(OK|FAILED|SKIPPED) +\] (\w+)$", done.stdout, re.MULTILINE)
    return done, {case: verdict for verdict, case in lines}


@pytest.mark.parametrize(
    ("source", "case"), [on_one_worker(s, case) for s in SOURCES for case in cases_in(s)]
)
def test_case(source, case):
    done, verdicts = outcome(source)
    if verdicts.get(case) == "SKIPPED":
        pytest.skip(f"{source.stem} skipped {case}")
    assert verdicts.get(case) == "OK", done.stdout[-4000:]


@pytest.mark.parametrize("source", [on_one_worker(source) for source in SOURCES])
def test_program_ends_cleanly(source):
    """Catches what no single case shows: a leak, or a case whose name a macro made."""
    done, verdicts = outcome(source)
    assert verdicts
    assert done.returncode == 0, done.stdout[-4000:]
