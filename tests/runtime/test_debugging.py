"""What a kernel can tell the host, on each kind of device, lavapipe included."""

import numpy as np
import pytest

import ctilec
import harness
from ctilec import Arguments, Status

pytestmark = pytest.mark.few_devices

REPORTING = {"flags": 8}  # TILEC_REPORT_DROPPED_STORES


def test_lines_and_the_first_failure_come_with_the_wait(device):
    source = """kernel k(x: in i32[4], tag: i32) {
        print("x", x[0 +: 4] * tag);
        assert(tag != 2, "not two");
        assert(tag != 3, "not three");
    }"""
    lines, x = [], device.tensor(np.int32([1, -2, 3, 4]))
    stream = ctilec.Stream(device, on_print=lines.append)
    for tag in (1, 2, 3):
        stream.launch(harness.find_kernel(source), Arguments(x, tag))
    assert not lines
    with harness.raises(Status.ASSERTION_FAILED, "test.tile:3:9", "not two"):
        stream.wait()
    assert lines == ["x: [1, -2, 3, 4]", "x: [2, -4, 6, 8]", "x: [3, -6, 9, 12]"]
    stream.wait()


def test_dropped_stores_are_counted_for_each_store_and_program(device):
    source = """kernel k(ids: in i32[4], y: inout i32[M, N], z: inout i32[L]) {
        grid i in 0..M by 2;
        y[i +: 2, -1 +: 8] = 1;
        y[i +: 2 until M, 0 +: 8 until N + 1] = 2;
        atomic_add(z[ids[0 +: 4]], 1);
        if i == 0 { z[L] = 3; }
        y[i, 0 +: 4] = 4;
    }"""
    given = {"ids": np.int32([0, -1, 3, 2**31 - 1]), "z": np.zeros(3, np.int32)}
    given["y"], lines = np.zeros((3, 5), np.int32), []
    reported = harness.run(device, source, options=REPORTING, printed=lines, **given)
    expected = [
        *((0, "3:9", "y", 2 * 3), (1, "3:9", "y", 3 + 8)),
        *((0, "4:9", "y", 2), (1, "4:9", "y", 1)),
        *((0, "5:20", "z", 3), (1, "5:20", "z", 3)),
        (0, "6:21", "z", 1),
    ]
    form = "({}) test.tile:{}: elements dropped outside '{}': {}"
    assert sorted(lines) == sorted(form.format(*line) for line in expected)

    lines.clear()
    for name, plain in harness.run(device, source, printed=lines, **given).items():
        harness.assert_same(reported[name], plain)
    assert not lines


def test_each_thread_reports_its_own_dropped_stores(device):
    source = """kernel k(y: out i32[N]) threads(8) {
        shared s: i32[6];
        s[thread_id()] = 1;
        y[thread_id()] = 1;
    }"""
    lines = []
    harness.run(device, source, options=REPORTING, printed=lines, y=np.zeros(5, np.int32))
    assert (
        sorted(line.partition("outside ")[2] for line in lines) == ["'s': 1"] * 2 + ["'y': 1"] * 3
    )
