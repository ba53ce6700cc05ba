"""The benchmarks, on tiny sizes: that they run, and that a wrong result gets no time."""

import dataclasses
import importlib
import json
import re
import sys
import textwrap

import pytest

import harness
import tilec
from project.test_examples import run


def test_the_cpu_benchmark_checks_each_workload_and_outlives_failures(tmp_path):
    script = f"""
        import os, sys
        sys.path.insert(0, {str(harness.ROOT / "bench")!r})
        import cpu
        import compare

        cpu.SIDE, cpu.ATTENTION, cpu.ROWS, cpu.Cpu.pause_seconds = 48, (1, 2, 40, 16), (6, 100), 0
        cpu.WEIGHTS, cpu.LONG_ROWS = (8, 256), (2, 40000)
        cpu.BASE, cpu.MILLION = (1100, 16), 2000

        def crash():
            os._exit(1)

        def wrong():
            workload = cpu.softmax(long=False)
            workload.expected[5] *= 1.001
            return workload

        def wrong_ids():
            workload = cpu.knn(1, 10)
            workload.arguments["base"][:] = workload.arguments["base"][::-1].copy()
            return workload

        workloads = dict(crash=crash, wrong=wrong, wrong_ids=wrong_ids, **cpu.SUITE.workloads)
        left_out = cpu.RANDOM | cpu.ROUNDED | cpu.NARROW
        workloads = {{name: each for name, each in workloads.items() if name not in left_out}}
        sys.exit(compare.main(compare.Suite(cpu.machine, workloads), None))
    """
    report = tmp_path / "report.json"
    line = ("-c", textwrap.dedent(script), "--json", report, "--variant", "NO_SUCH=1", "--rounds=1")
    assert "FAILED" in run(sys.executable, *line, status=1)
    results = {(r["workload"], r["side"]): r for r in json.loads(report.read_text())["results"]}

    assert "crashed" in results["crash", ""]["failure"]
    assert "wrong result" in results["wrong", "tilec"]["failure"]
    assert results["wrong", "tilec"]["seconds"] is None
    assert "neighbour 0 of query 0" in results["wrong_ids", "tilec"]["failure"]
    for name in {name for name, _ in results} - {"crash", "wrong", "wrong_ids"}:
        assert results[name, "tilec"]["error"] < 1e-5
        assert "NO_SUCH" in results[name, "tilec NO_SUCH=1"]["failure"]
    ours, copy = results["swiglu", "tilec"], results["swiglu", "copy"]
    assert ours["rate"] == pytest.approx(3 * 6 * 100 * 4 / ours["seconds"])
    assert ours["ratio"] == pytest.approx(ours["rate"] / copy["rate"])


def test_the_compile_benchmark():
    text = run(harness.BUILD / "bench" / "compile")
    assert len(re.findall(r" ms .* MB at peak, [1-9]\d{3,} bytes of PTX", text)) == 4


@pytest.fixture
def bench(monkeypatch):
    """Imports a benchmark that needs PyTorch."""
    harness.package("torch")
    monkeypatch.syspath_prepend(harness.ROOT / "bench")
    return importlib.import_module


def test_the_sweep_reports_the_worst_case_first(bench, tmp_path):
    report, plot = tmp_path / "report.json", tmp_path / "plot.svg"
    words = "cpu", "relu", "sum:0", "--cases=200", "--scale=0.02", "--rounds=1"
    text = run(
        sys.executable, harness.ROOT / "bench/sweep.py", *words, "--json", report, "--plot", plot
    )
    cases = json.loads(report.read_text())["cases"]
    assert {case["case"] for case in cases} == {"relu:0", "relu:1", "sum:0"}
    assert 0 < cases[0]["ratio"] <= cases[1]["ratio"] <= cases[2]["ratio"]
    assert cases[0]["case"] in text.splitlines()[0]
    assert "relu" in plot.read_text()


@pytest.mark.parametrize("name", ["matmul:0", "argmax:0", "topk:0", "scatter_rows:0"])
def test_the_sweep_passes_a_right_result_and_no_other(bench, monkeypatch, name):
    compare, sweep = bench("compare"), bench("sweep").Sweep("cpu", seed=1, scale=0.02)
    monkeypatch.setattr(type(sweep), "machine", lambda _: bench("cpu").Cpu())
    monkeypatch.setattr(bench("cpu").Cpu, "pause_seconds", 0)

    def failure(workload):
        suite = compare.Suite(sweep.machine, {name: lambda: workload})
        return compare.measure(suite, name, [{}], rounds=1)[0].failure

    workload = sweep.workload(name)
    assert sweep.draw(name)[2] == workload.note
    assert failure(workload) is None
    assert "wrong result" in failure(
        dataclasses.replace(workload, expected=workload.expected * 1.02)
    )


def test_the_users_kernels_give_their_workloads_results(bench, monkeypatch):
    users, torch = bench("users"), harness.package("torch")
    sizes = {"IMAGES": (2, 5, 18, 8), "EXPERTS": (300, 3, 16), "SIDE": 128, "WEIGHTS": (8, 256)}
    for name, size in (sizes | {"ATTENTION": {128: (1, 2, 140, 16)}}).items():
        monkeypatch.setattr(users, name, size)
    monkeypatch.setattr(
        users, "normal", lambda *shape, dtype=torch.bfloat16: torch.randn(shape).to(dtype)
    )
    for file, entry, make in users.ROWS.values():
        if file.parent == users.KERNELS:
            work = make(tilec.load(file)[entry])
            work.arguments.pop("fast_math", None)
            work.kernel(**work.arguments, device="ref")
            assert bench("compare").worst_row_error(work.output, work.expected) < 1e-2, entry
