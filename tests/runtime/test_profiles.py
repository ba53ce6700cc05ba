"""Profiles on each kind of device, lavapipe included, and through the command."""

import collections
import itertools
import json
import re
import time

import numpy as np
import pytest

import ctilec
import harness
from ctilec import Arguments, Profile, Status

pytestmark = pytest.mark.few_devices

SOURCE = """
kernel quick(x: inout u32[1]) { x[0] = x[0] + 1; }
kernel slow(x: inout u32[1], trips: i32) {
    var noise = x[0];
    for k in 0..trips { noise = (noise ^ (noise >> 7)) * 2654435761 + 1; }
    x[0] = noise;
}
"""


def spans_in(trace):
    return [event for event in json.loads(trace)["traceEvents"] if event["ph"] == "X"]


def test_each_kernel_has_its_launches_and_its_time(device):
    module, other = ctilec.Module(SOURCE), ctilec.Stream(device)
    x, y = device.empty((1,), "u32"), device.empty((1,), "u32")
    trips = 200 if device.name.startswith("sim") else 20_000
    graph = ctilec.Graph(device.stream)
    graph.recorder.launch(module.kernel("quick"), Arguments(x))
    graph.recorder.launch(module.kernel("slow"), Arguments(x, trips))
    graph.replay(device.stream)

    start = time.perf_counter()
    device.start_profile()
    for _ in range(3):
        graph.replay(device.stream)
        device.stream.wait()
    other.launch(module.kernel("quick"), Arguments(y))
    del graph, module
    profile = Profile(device)
    elapsed = time.perf_counter() - start

    times = profile.kernels()
    assert [(name, each.launches) for name, each in times.items()] == [("quick", 4), ("slow", 3)]
    slow = times["slow"]
    assert 0 < slow.least_seconds <= slow.seconds / 3 <= slow.most_seconds < slow.seconds < elapsed

    header, *rows = (line.split() for line in profile.text(Profile.TABLE).splitlines())
    assert header[:2] == ["kernel", "launches"]
    assert {row[0]: int(row[1]) for row in rows} == {"quick": 4, "slow": 3}
    assert float(rows[0][2]) >= float(rows[1][2])
    for name, _, milliseconds, *_ in rows:
        assert float(milliseconds) == pytest.approx(1e3 * times[name].seconds, abs=6e-4)

    spans = spans_in(profile.text(Profile.TRACE))
    assert [span["name"] for span in spans] == ["quick", "slow"] * 3 + ["quick"]
    assert len({span["tid"] for span in spans[:6]} - {spans[6]["tid"]}) == 1
    assert all(a["ts"] + a["dur"] < b["ts"] for a, b in itertools.pairwise(spans[:6]))
    assert sum(span["dur"] for span in spans[1:6:2]) == pytest.approx(1e6 * slow.seconds, abs=0.01)


def test_more_launches_than_may_hold_events():
    device, kernel = ctilec.Device("ref"), harness.find_kernel(SOURCE, "quick")
    arguments = Arguments(device.empty((1,), "u32"))
    device.start_profile()
    for _ in range(5000):
        device.stream.launch(kernel, arguments)
    starts = [span["ts"] for span in spans_in(Profile(device).text(Profile.TRACE))]
    assert len(starts) == 5000
    assert starts == sorted(starts)


def test_a_profile_may_be_empty_misused_or_abandoned(device):
    device = ctilec.Device(device.name)
    with harness.raises(Status.INVALID_ARGUMENT, "is not being profiled"):
        Profile(device)
    device.start_profile()
    with harness.raises(Status.INVALID_ARGUMENT, "already"):
        device.start_profile()
    profile = Profile(device)
    assert (profile.kernels(), spans_in(profile.text(Profile.TRACE))) == ({}, [])
    with harness.raises(Status.INVALID_ARGUMENT, "no format 3"):
        profile.text(3)
    device.start_profile()
    harness.run(device, SOURCE, entry="quick", x=harness.integers((1,), "u32"))


def test_compilations_are_counted_apart_from_loads(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEC_CACHE", str(tmp_path))
    for counts in ((1, 0), (0, 1)):
        device = ctilec.Device("cpu")
        for _ in range(2):
            harness.run(device, SOURCE, entry="quick", x=harness.integers((1,), "u32"))
        statistics = device.statistics()
        assert (statistics.compilations, statistics.loads) == counts


def test_the_command_shows_a_table_and_saves_a_trace(tmp_path):
    np.save(tmp_path / "x.npy", harness.normal((20, 8)))
    options = ("--device", "ref", "--profile", "--trace", "trace.json")
    for words in (
        ("run", "softmax", "x=x.npy"),
        ("bench", "softmax", "x=x.npy", "--json"),
        ("search", "x.npy", "x.npy", "-k", "1"),
    ):
        done = harness.command(*words, *options, cwd=tmp_path)
        _, *rows, variants = done.stderr[done.stderr.index("kernel ") :].splitlines()
        names = [span["name"] for span in spans_in((tmp_path / "trace.json").read_text())]
        assert names
        assert {row.split()[0]: int(row.split()[1]) for row in rows} == collections.Counter(names)
        assert re.fullmatch(r"variants: [1-9]\d* compiled, 0 loaded ready", variants)
        assert "launches  " not in done.stdout
        refusal = harness.command(*words, *options[:-1], "x.npy", cwd=tmp_path, status=1)
        assert "will not write x.npy" in refusal.stderr
