"""The code for x86-64's newer instructions, for which tests/doubles/cpu stands in."""

import os
import subprocess
import sys

import pytest

import harness
from harness import ROOT
from planting import plant

pytestmark = [pytest.mark.unsanitized, harness.needs_standin]


@pytest.mark.parametrize(
    ("target", "tests"),
    [
        ("x86-64-v4", "ragged_tiles and q8_0"),
        ("x86-64-v4+vnni+bf16", "extremes or sums_in_f32"),
        (
            "x86-64-v4+vnni+bf16+amx",
            "extremes or sums_in_f32 or ragged_tiles or many_rows and q4_k",
        ),
    ],
)
def test_narrow_products(target, tests, tmp_path):
    library = plant(
        tmp_path, "src/driver/cpu/processor.c", "= find_instructions();", "= AMX | AVX_VNNI;"
    )
    variables = {
        "TILEC_LIBRARY": str(library),
        "TILEC_CC": str(ROOT / "tests/doubles/cpu/cc"),
        "TILEC_TEST_DEVICES": f"cpu:{target}",
    }
    chosen = ROOT / "tests/conformance/test_narrow_products.py", "-k", tests
    words = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *chosen]
    done = subprocess.run(
        words, env=os.environ | variables, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
