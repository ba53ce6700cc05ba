"""`tilec selftest` on a sound device. tests/drivers/test_metal.py plants faults for it to find."""

import os
import re

import ctilec
from harness import command


def test_every_operation_is_tested():
    """One whose inputs must differ in shape or type needs rows of its own in cli/selftest.c."""
    report = command("selftest", "--device", "sim:apple7").stdout
    assert report.startswith(f"version  tilec {ctilec.version()}\nsystem   {os.uname().sysname} ")
    assert "\ntarget   apple7\n" in report
    lines = re.findall(r"^(\w+) +ok, (\d+) cases$", report, re.MULTILINE)
    assert [name for name, _ in lines] == ctilec.operation_names()
    assert min(int(cases) for _, cases in lines) >= 3


def test_wrong_usage():
    assert "softmin" in command("selftest", "softmin", status=1).stderr
    assert "NAME=VALUE" in command("selftest", "T=f16", status=2).stderr
    assert "nowhere" in command("selftest", "--device", "nowhere", status=1).stderr
