"""`tilec selftest` on a sound device. tests/drivers/test_metal.py plants faults for it to find."""

import os
import re

import pytest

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


@pytest.mark.unsanitized
def test_speeds_are_shares_of_the_devices_own_rates():
    """With no C compiler, nothing has to be built first."""
    no_compiler = os.environ | {"TILEC_CC": "none"}
    report = command("selftest", "speed", "--device", "cpu", env=no_compiler).stdout
    lines = re.findall(r"^(.+?) +([\d.]+) (\S+/s)(?:, (\d+)% of (.*))?$", report, re.MULTILINE)
    rates = {label: (float(rate), unit) for label, rate, unit, _, _ in lines}
    assert len(rates) == 10
    for _, rate, unit, share, bound in lines[3:]:
        peak, its_unit = rates[bound]
        assert unit == its_unit
        assert abs(int(share) / 100 * peak - float(rate)) <= 0.06 + (0.06 * int(share) + peak) / 100


def test_wrong_usage():
    assert "softmin" in command("selftest", "softmin", status=1).stderr
    assert "NAME=VALUE" in command("selftest", "T=f16", status=2).stderr
    assert "nowhere" in command("selftest", "--device", "nowhere", status=1).stderr
