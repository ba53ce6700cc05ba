"""The hunt with random programs finds faults that are planted in the compiler, and shrinks them."""

import os
import re
import subprocess
import sys

import pytest

import harness
from harness import ROOT
from planting import plant

pytestmark = [pytest.mark.unsanitized, harness.needs_linux]

# The file, its right text, the wrong one, and what the hunt must then report.
FAULTS = {
    "dropped_barrier": (
        "src/gpu/lower/barriers.c",
        "order_before(r, &own, false);",
        "",
        "data race|unwritten memory",
    ),
    "wrong_swizzle": (
        "src/gpu/layout.c",
        "swizzle_offset((uint32_t)offset, panels.swizzle)",
        "swizzle_offset((uint32_t)offset, panels.swizzle / 2)",
        "elements are wrong",
    ),
    "missing_guard": (
        "src/gpu/lower/global.c",
        "if (!w->interior) address.inside",
        "if (!w->interior && axis != 1) address.inside",
        "out of bounds|elements are wrong|may not write",
    ),
}


def hunt(*arguments, **environment):
    words = [sys.executable, ROOT / "tests/support/programs", "sim:sm_90a", *arguments]
    return subprocess.run(
        words, env=os.environ | environment, capture_output=True, text=True, check=False
    )


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found_and_shrunk(fault, tmp_path):
    *change, symptom = FAULTS[fault]
    done = hunt("--count", "100", TILEC_LIBRARY=str(plant(tmp_path, *change)))
    print(done.stdout, done.stderr)
    assert done.returncode == 1
    assert re.search(symptom, done.stdout)
    program = re.search(r"^// threads.*?^}$", done.stdout, re.MULTILINE | re.DOTALL)[0]
    assert program.count(";") <= 6
    (tmp_path / "small.tile").write_text(program)
    assert hunt("--file", tmp_path / "small.tile").stdout == "sim:sm_90a: 1 agreed\n"
