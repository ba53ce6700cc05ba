"""What the benchmarks share: checking a workload, timing it beside its peer, and reporting.

A result is checked before it is timed, and a wrong one gets no time. Then all sides take turns at
short bursts under one timer, with a pause before each, so that they meet the same clocks and the
same neighbours. A side's time is the median of its bursts' medians.
"""

import argparse
import concurrent.futures
import dataclasses
import functools
import inspect
import json
import multiprocessing
import signal
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

import tilec

Array = NDArray[Any]
Launch = Callable[[], object]

COMPILE_OPTIONS = inspect.signature(tilec.Kernel.with_options).parameters


@dataclasses.dataclass(frozen=True)
class Side:
    name: str
    launch: Launch
    work: float  # in floating-point operations or in bytes


@dataclasses.dataclass(frozen=True)
class Workload:
    kernel: tilec.Kernel | str  # or the name of an operation
    arguments: dict[str, Any]  # with the machine's own arrays as tensors, and compile options
    output: Any  # the array among them that is checked
    expected: Any  # in float64
    work: float
    unit: str  # "FLOP" or "B"
    peer: Side | None
    mistake: Callable[[], str | None] = lambda: None  # checks other outputs, and names a fault
    other_outputs: tuple[Any, ...] = ()
    missing_peer: str | None = None  # one that is not installed
    tolerance: float | None = None  # in place of the machine's
    unwritten: float = float("nan")  # what the output holds before the launch
    note: str = ""  # for the report


class Machine(Protocol):
    description: str
    stream: tilec.Stream
    tolerance: float
    pause_seconds: float

    def borrow(self, array: Any) -> tilec.Array: ...

    def collect(self, array: Any) -> None:
        """Waits until the array holds what launches have written since it was last borrowed."""

    def burst(self, launch: Launch) -> list[float]:
        """The seconds that each of a few launches takes."""


@dataclasses.dataclass
class Result:
    workload: str
    side: str
    note: str = ""
    failure: str | None = None
    skipped: bool = False
    scratch: int = 0  # bytes
    error: float | None = None
    seconds: float | None = None
    rate: float | None = None  # units per second
    unit: str | None = None
    ratio: float | None = None  # of this rate to the peer's


@dataclasses.dataclass(frozen=True)
class Suite:
    """Functions, so that nothing touches a device before the worker process does."""

    machine: Callable[[], Machine]
    workloads: Mapping[str, Callable[[], Workload]]
    limit: int = 30  # seconds for each variant of a workload
    # Each name stands for its workloads, and gets the geometric mean and the worst of their ratios.
    groups: Mapping[str, list[str]] = dataclasses.field(default_factory=dict)


# ---- In the worker ----


def parse_variant(text: str) -> dict[str, int]:
    return {name: int(value) for name, value in (word.split("=") for word in text.split())}


def prepare(
    machine: Machine, workload: Workload, variant: Mapping[str, int]
) -> functools.partial[object]:
    """Does all that can be done before a launch."""
    workload.output[...] = workload.unwritten
    named: dict[str, Any] = {
        name: machine.borrow(value) if hasattr(value, "shape") else value
        for name, value in workload.arguments.items()
    }
    named |= variant
    options = {name: named.pop(name) for name in COMPILE_OPTIONS if name in named}
    kernel = tilec.library[workload.kernel] if isinstance(workload.kernel, str) else workload.kernel
    return functools.partial(kernel.with_options(**options), **named, stream=machine.stream)


def scratch_bytes(device: tilec.Device, launch: functools.partial[object]) -> int:
    """What a new stream holds after one launch."""
    stream, before = tilec.Stream(device), device.used_bytes
    launch(stream=stream)
    stream.wait()
    return device.used_bytes - before


def worst_row_error(actual: Any, expected: Any) -> float:
    """The largest relative L2 error of any row; NaN if an element was left unwritten."""
    squared_lengths = (expected**2).sum(-1) + sys.float_info.min
    return float((((actual - expected) ** 2).sum(-1) / squared_lengths).max() ** 0.5)


def error_of(machine: Machine, workload: Workload, launch: Launch) -> float:
    launch()
    for output in (workload.output, *workload.other_outputs):
        machine.collect(output)
    return worst_row_error(workload.output, workload.expected)


def take_turns(machine: Machine, sides: list[Side], rounds: int) -> list[float]:
    bursts: list[list[float]] = [[] for _ in sides]
    for first in range(rounds):
        for turn in range(len(sides)):
            index = (first + turn) % len(sides)
            time.sleep(machine.pause_seconds)
            bursts[index].append(statistics.median(machine.burst(sides[index].launch)))
    machine.stream.wait()
    return [statistics.median(seconds) for seconds in bursts]


def measure(suite: Suite, name: str, variants: list[dict[str, int]], rounds: int) -> list[Result]:
    machine, workload = suite.machine(), suite.workloads[name]()
    results, sides = [], []
    for variant in variants:
        label = " ".join(["tilec", *(f"{key}={value}" for key, value in variant.items())])
        result = Result(name, label, workload.note)
        results.append(result)
        try:
            launch = prepare(machine, workload, variant)
            error = error_of(machine, workload, launch)
        except tilec.Error as refusal:
            result.failure = str(refusal)
            if isinstance(refusal, tilec.DeviceError):
                return [failed for failed in results if failed.failure]
            continue
        close = error <= (machine.tolerance if workload.tolerance is None else workload.tolerance)
        mistake = workload.mistake() if close else f"a row has a relative error of {error:.2g}"
        if mistake:
            result.failure = f"wrong result: {mistake}"
        else:
            result.error, result.scratch = error, scratch_bytes(machine.stream.device, launch)
            sides.append(Side(label, launch, workload.work))

    if workload.peer:
        workload.peer.launch()  # its first call loads libraries and makes plans
        results.append(Result(name, workload.peer.name))
        sides.append(workload.peer)
    times = take_turns(machine, sides, rounds)
    timed = [result for result in results if not result.failure]
    for result, side, seconds in zip(timed, sides, times, strict=True):
        result.seconds, result.rate, result.unit = seconds, side.work / seconds, workload.unit
        if workload.peer:
            result.ratio = result.rate / (workload.peer.work / times[-1])
    if workload.missing_peer:
        results.append(Result(name, workload.missing_peer, skipped=True))
    return results


def measure_within(
    limit: int, suite: Suite, name: str, variants: list[dict[str, int]], rounds: int
) -> tuple[str, list[Result]]:
    signal.alarm(limit)  # ends the process, which is the only way out of a kernel that hangs
    try:
        return suite.machine().description, measure(suite, name, variants, rounds)
    except Exception as error:
        return "", [Result(name, "", failure=f"{type(error).__name__}: {error}")]
    finally:
        signal.alarm(0)


# ---- In the parent ----


def run(
    suite: Suite, names: list[str], variants: list[dict[str, int]], rounds: int, limit: int
) -> Iterator[tuple[str, list[Result]]]:
    """A GPU that has faulted refuses all work from that process, so a failure brings a new one."""
    names, limit = list(names), limit * len(variants)
    while names:
        context = multiprocessing.get_context("fork")
        with concurrent.futures.ProcessPoolExecutor(1, context) as worker:
            while names:
                name = names.pop(0)
                job = worker.submit(measure_within, limit, suite, name, variants, rounds)
                try:
                    description, results = job.result()
                except concurrent.futures.BrokenExecutor:
                    failure = f"crashed, or took more than {limit} s"
                    description, results = "", [Result(name, "", failure=failure)]
                yield description, results
                if any(result.failure for result in results):
                    break


def format_row(result: Result) -> str:
    start = f"{result.workload:<26} {result.side:<40}"
    if result.skipped:
        return f"{start} skipped: it is not installed"
    if result.seconds is None or result.rate is None:
        return f"{start} FAILED: {result.failure}"
    prefix, scale = ("T", 1e12) if result.unit == "FLOP" and result.rate >= 1e13 else ("G", 1e9)
    rate = f"{result.rate / scale:7.1f} {prefix}{result.unit}/s"
    ratio = "" if result.ratio is None else f"{result.ratio:.2f}"
    error = "" if result.error is None else f"{result.error:.1e}"
    scratch = f"{result.scratch / 1e6:7.2f} MB" if result.scratch else ""
    seconds = f"{result.seconds * 1e3:9.4f} ms"
    return f"{start} {seconds} {rate:<15} {ratio:>5} {error:>8} {scratch}".rstrip()


def summarise(suite: Suite, results: list[Result]) -> Iterator[str]:
    ratios = {each.workload: each.ratio for each in results if each.side == "tilec" and each.ratio}
    for group, names in suite.groups.items():
        if all(name in ratios for name in names):
            mean = statistics.geometric_mean(ratios[name] for name in names)
            worst = min(names, key=ratios.__getitem__)
            yield f"{group}: geometric mean {mean:.2f}; worst {ratios[worst]:.2f}, on {worst}"


def main(suite: Suite, about: str | None, arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument(
        "workloads", nargs="*", metavar="WORKLOAD", help=f"default: {' '.join(suite.workloads)}"
    )
    parser.add_argument(
        "--variant",
        action="append",
        default=[],
        type=parse_variant,
        metavar='"BM=64 threads=128 stages=3"',
        help="also time these tune values and compile options; may be repeated",
    )
    parser.add_argument("--rounds", type=int, default=5, help="bursts for each side (default: 5)")
    parser.add_argument(
        "--limit",
        type=int,
        default=suite.limit,
        help="seconds for each variant of a workload (default: %(default)s)",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results there")
    options = parser.parse_intermixed_args(arguments)
    options.workloads = [each for w in options.workloads for each in suite.groups.get(w, [w])]
    if unknown := [name for name in options.workloads if name not in suite.workloads]:
        parser.error(f"there is no workload {unknown[0]}; choose from {' '.join(suite.workloads)}")
    if options.rounds < 1 or options.limit < 1:
        parser.error("--rounds and --limit must be positive")

    machine = ""
    everything: list[Result] = []
    figures = f"{'time':>12} {'rate':>7} {'ratio':>13} {'error':>8} {'scratch':>10}"
    print(f"{'workload':<26} {'side':<40} {figures}")
    names = options.workloads or list(suite.workloads)
    variants: list[dict[str, int]] = [{}, *options.variant]
    for description, results in run(suite, names, variants, options.rounds, options.limit):
        machine = machine or description
        everything += results
        print(*map(format_row, results), sep="\n")
        sys.stdout.flush()
    print(*summarise(suite, everything), machine, sep="\n")
    if options.json:
        report = {"machine": machine, "results": list(map(dataclasses.asdict, everything))}
        options.json.write_text(json.dumps(report, indent=2) + "\n")
    return 1 if any(result.failure for result in everything) else 0
