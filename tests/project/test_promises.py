"""What the last release's manual shows goes on working, and what users have stored still opens.

tests/runtime/test_bundles.py opens the stored bundle, and test_structure.py checks that the library
exports just the headers' functions.
"""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import ctilec
import harness
from ctilec import Arguments, Options

TESTS = harness.ROOT / "tests/project"

# ---- The interface ----


def unannounced(broken, changelog):
    """Those of the broken facts whose subject no entry about a break names in backquotes."""
    unreleased = changelog.partition("\n## Unreleased\n")[2].split("\n## ")[0]
    entries = unreleased.partition("### Changes that can break a program")[2].split("\n### ")[0]
    named = set(re.findall(r"[\w-]+", " ".join(re.findall(r"`[^`]+`", entries))))
    return [fact for fact in broken if re.findall(r"\w+", fact.split()[1])[-1] not in named]


@pytest.mark.unsanitized
def test_what_the_last_release_showed_holds_or_has_an_upgrade_step():
    words = [sys.executable, TESTS / "interface.py", harness.COMMAND, harness.tool("clang")]
    found = subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    _, *promised = (TESTS / "interface.txt").read_text().splitlines()
    broken = [fact for fact in promised if fact not in found]
    if silent := unannounced(broken, (harness.ROOT / "CHANGELOG.md").read_text()):
        pytest.fail("\n".join(["Keep these, or give the upgrade step in CHANGELOG.md:", *silent]))


CHANGELOG = """
## Unreleased
### Changes that can break a program
- `a.view(t)` and `tilec_sum` are gone, unlike the device. Use...
### Added
- `tilec.zeros`
## 0.1.0
### Changes that can break a program
- `softmax`
"""


def test_only_an_unreleased_entry_that_names_a_break_announces_it():
    named = ["python Array.view() 0 dtype", "function tilec_sum: int (void)"]
    others = ["python device()", "python zeros()", "operation softmax 0 x: in"]
    assert unannounced(named + others, CHANGELOG) == others


# ---- The stored tuning file ----

# Never write it again. It has rows in each form that a user may write, to which `tilec tune` has
# added its own, for magnitude.tile and for an operation.
ROWS = TESTS / "tuning" / "format1.txt"
SOURCE = TESTS / "tuning" / "magnitude.tile"


@pytest.mark.parametrize(
    ("target", "call", "steps", "options"),
    [
        ("x86-64", {"N": 1024}, 1, {}),
        ("x86-64", {"N": 512}, None, {}),
        ("x86-64", {"T": "f16", "N": 1025, "negate": True}, 1, {}),
        ("x86-64-v3", {"N": 1024}, None, {}),
        ("aarch64", {"N": 5001}, 500, {}),
        ("sm_89", {"T": "f16", "N": 4096}, 500, {"threads": 64, "stages": 2}),
        ("sm_75", {"N": 7}, 1, {}),
        ("sm_90a", {"N": 100000}, 1000, {}),
        ("apple10+tensor_ops", {"N": 64, "negate": True}, 500, {}),
        ("apple10", {"N": 64, "negate": True}, 1, {}),
    ],
    ids=str,
)
def test_each_stored_row_means_what_it_did(target, call, steps, options):
    tuned, plain = ctilec.Module(path=SOURCE), ctilec.Module(path=SOURCE).kernel()
    tuned.add_tuning(ROWS.read_text())
    code = tuned.kernel().emit(target, Arguments(**call))
    assert (code != plain.emit(target, Arguments(**call))) == bool(steps)
    if steps:
        assert code == plain.emit(target, Arguments(**call, STEPS=steps), Options(**options))


def test_the_stored_rows_serve_the_command_and_take_more(tmp_path):
    rows, x = shutil.copy(ROWS, tmp_path), harness.integers((6000,), "f32")
    np.save(tmp_path / "x.npy", x)
    words = ("--device=cpu", "--tuning", rows, "x=x.npy")
    for what, result in ((SOURCE, np.abs(x)), ("sum", x.sum())):
        harness.command("run", what, *words, "--out=.", cwd=tmp_path)
        harness.assert_same(np.load(tmp_path / "y.npy"), result)
    harness.command("tune", SOURCE, *words, "STEPS=1", cwd=tmp_path)
    assert set(ROWS.read_text().splitlines()) <= set((tmp_path / ROWS.name).read_text().split("\n"))


@pytest.mark.parametrize(
    ("conditions", "choices", "call"),
    [
        (
            "T=f32 U=f32 activation=0 rows=0 columns=0 uncast=false P=1 Q=1 4<M<=8 32<K<=64",
            "BM=16 BN=16 BK=64",
            "matmul M=8 K=64 N=64",
        ),
        ("T=f32 SHORT=0 TALL=0 32<D<=64", "BM=16 BN=32", "attention L=100 D=64"),
    ],
)
def test_a_stored_row_applies_without_the_parameters_that_are_gone(
    tmp_path, conditions, choices, call
):
    row = f"{call.split()[0]}  x86-64-v3  {conditions}  ->  {choices}  measured"
    (tmp_path / "rows.txt").write_text(f"tilec tuning 1\n{row}\n")
    words = (*call.split(), "--target=x86-64-v3", "--tuning=rows.txt")
    assert f"Choices: {choices}" in harness.command("explain", *words, cwd=tmp_path).stdout


STALE = """tilec tuning 1
sum * -> GONE=1 measured
sum * GONE=1 -> WIDEST=1024 measured
sum * N=f32 -> WIDEST=1024 measured
sum * T=1 -> WIDEST=1024 measured
sum * x=1 -> WIDEST=1024 measured
sum * -> N=1 measured
sum * -> WIDEST=256 measured
"""


def test_rows_for_another_releases_library_are_passed_over(tmp_path):
    def emit(what, *more):
        return harness.command("emit", what, "--target=sm_80", "N=9000", *more, cwd=tmp_path).stdout

    rows, tuning = tmp_path / "rows.txt", "--tuning=rows.txt"
    rows.write_text(STALE)
    harness.command("build", "sum", "--target=apple8", "-o", "sum.bundle", tuning, cwd=tmp_path)
    assert emit("sum", tuning) == emit("sum.bundle") == emit("sum", "WIDEST=256") != emit("sum")
    harness.command("tune", "sum", "--device=cpu", tuning, "x=random:4x8", cwd=tmp_path)
    assert set(STALE.splitlines()) < set(rows.read_text().splitlines())
