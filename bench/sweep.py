"""Looks for cliffs: times every operation on shapes, types, strides and options drawn from a seed.

Each result is checked against float64, and then timed beside the fastest way in which PyTorch does
the same work. Where PyTorch has no single kernel for work that memory bounds, the peer is a copy of
as many bytes. The worst cases are printed first. Needs PyTorch and gguf, and matplotlib for --plot.

A seed whose cases have guided a change proves nothing about it, so report on a new one.
"""

import argparse
import collections
import concurrent.futures
import contextlib
import ctypes
import dataclasses
import functools
import importlib
import json
import multiprocessing
import os
import statistics
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

# Or PyTorch's threads would still spin on our cores after the short pause between the sides.
os.environ["KMP_BLOCKTIME"] = "5"

import torch

sys.path.append(str(Path(__file__).resolve().parent.parent / "build" / "python"))
import compare
import tilec
from cases.draw import Case, Draw
from cases.families import FAMILIES
from compare import Side, Workload

BUDGETS = {"cuda": (2**27, 5e11), "cpu": (2**23, 4e9)}  # elements of a tensor, and operations
ROUNDINGS = 4  # how many times its own rounding error a result may be wrong by
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # glibc's options for mallopt


@dataclasses.dataclass(frozen=True)
class Sweep:
    """A case is named by its operation and a number, and depends on nothing but these fields."""

    device: str
    seed: int
    scale: float

    def draw(self, name: str) -> tuple[tilec.Kernel, Case, str]:
        operation = name.partition(":")[0]
        elements, flops = (limit * self.scale for limit in BUDGETS[self.device])
        draw = Draw(f"{self.seed} {name}", self.device, elements, flops)
        return tilec.library[operation], FAMILIES[operation][1](draw), " ".join(draw.notes)

    @functools.cache  # noqa: B019
    def machine(self) -> compare.Machine:
        suite = importlib.import_module("gpu" if self.device == "cuda" else "cpu")
        machine: compare.Machine = suite.machine()
        machine.pause_seconds /= 10  # there are many cases, and most are short
        if sys.platform == "linux":  # or a peer that allocates its result would fault in each page
            ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)
            ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**30)
        return machine

    def compile(self, names: Sequence[str]) -> None:
        """Fills the cache, on all cores. What fails here will fail again when it is measured."""

        def launch(name: str) -> None:
            kernel, case, _ = self.draw(name)
            kernel(**case.arguments)

        torch.set_num_threads(1)
        with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as threads:
            concurrent.futures.wait([threads.submit(launch, name) for name in names])

    def fastest(self, peers: Sequence[Side]) -> Side:
        seconds = {}
        for peer in peers:
            with contextlib.suppress(RuntimeError):  # it does not take these arguments
                peer.launch()
                seconds[peer] = min(self.machine().burst(peer.launch))
        return min(seconds, key=seconds.__getitem__)

    def copy_of(self, work: float) -> Side:
        source = torch.ones(max(int(work) // 8, 1), dtype=torch.int32, device=self.device)
        return Side("copy", functools.partial(source.clone().copy_, source), work)

    def workload(self, name: str) -> Workload:
        kernel, case, note = self.draw(name)
        names = [p.name for p in kernel.parameters if p.kind == "out" and not p.optional]
        try:
            made = kernel(**case.arguments)
        except tilec.Error as error:
            raise RuntimeError(f"{note}: {error}") from error
        outputs = dict(zip(names, made if len(names) > 1 else [made], strict=False))
        written = (x for key, x in outputs.items() if key != "ids" or len(outputs) == 1)
        output = next(written) if outputs else case.arguments["table"]

        exact, rounded = case.exact(), output.is_floating_point() and bool(outputs)
        rounding = compare.worst_row_error(exact.to(output.dtype), exact)
        peers = case.peers or [self.copy_of(case.work)]
        return Workload(
            kernel,
            case.arguments | outputs,
            output,
            exact,
            case.work,
            case.unit,
            self.fastest(peers) if len(peers) > 1 else peers[0],
            functools.partial(case.mistake, outputs),
            tolerance=case.slack + ROUNDINGS * rounding if rounded else 0,
            unwritten=torch.nan if rounded else 0,
            note=note,
        )


def case_names(chosen: Sequence[str], count: int) -> Iterator[str]:
    """Each of `chosen` is a case, or an operation that stands for its share of the cases."""
    for name in chosen or FAMILIES:
        if ":" in name:
            yield name
        else:
            yield from (f"{name}:{n}" for n in range(-(-count * FAMILIES[name][0] // 100)))


# ---- The report ----


@dataclasses.dataclass(frozen=True)
class Row:
    case: str
    note: str
    failure: str | None
    ratio: float = 0
    seconds: float = 0
    peer: str = ""

    @staticmethod
    def of(results: list[compare.Result]) -> "Row":
        ours = results[0]
        if ours.ratio is None or ours.seconds is None:
            return Row(ours.workload, ours.note, ours.failure)
        return Row(ours.workload, ours.note, None, ours.ratio, ours.seconds, results[-1].side)

    def __str__(self) -> str:
        if self.failure:
            return f"FAILED {self.case:<16} {self.note} {self.failure}"
        time = f"{self.seconds * 1e6:9.1f} us"
        return f"{self.ratio:6.2f} {self.case:<16} {time}  {self.note}  / {self.peer}"


def by_operation(rows: Sequence[Row]) -> dict[str, list[float]]:
    """The ratios of each, with the worst operation first."""
    ratios = collections.defaultdict(list)
    for row in rows:
        if not row.failure:
            ratios[row.case.partition(":")[0]].append(row.ratio)
    return dict(sorted(ratios.items(), key=lambda item: min(item[1])))


def report(rows: Sequence[Row], shown: int) -> Iterator[str]:
    failed = sum(bool(row.failure) for row in rows)
    yield from map(str, rows[: failed + shown])
    yield f"\n{'operation':<14} {'cases':>5} {'geometric mean':>15} {'worst':>6} {'best':>6}"
    groups = by_operation(rows)
    for name, ratios in (groups | {"all": [row.ratio for row in rows[failed:]]}).items():
        if ratios:
            mean = statistics.geometric_mean(ratios)
            yield f"{name:<14} {len(ratios):5} {mean:15.2f} {min(ratios):6.2f} {max(ratios):6.2f}"
    below = (f"{sum(0 < row.ratio < bar for row in rows)} under {bar}" for bar in (0.6, 0.75, 1))
    yield f"\n{len(rows)} cases: {failed} failed, {', '.join(below)}"
    if left_out := [name for name in tilec.library if name not in FAMILIES]:
        yield f"No case is drawn for {', '.join(left_out)}."


def plot(rows: Sequence[Row], title: str, path: Path) -> None:
    import matplotlib.pyplot as plt

    groups = by_operation(rows)
    figure, axes = plt.subplots(figsize=(9, 1.5 + len(groups) / 4), layout="constrained")
    for name, ratios in groups.items():
        colours = ["#2a7ab0" if ratio >= 1 else "#c8553d" for ratio in ratios]
        axes.scatter(ratios, [name] * len(ratios), 18, colours, alpha=0.6, linewidths=0)
    axes.axvline(1, color="black", linewidth=0.6)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.set_xlabel("tilec's speed as a multiple of its peer's")
    axes.set_title(title, fontsize=8)
    figure.savefig(path)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("device", choices=list(BUDGETS))
    add("only", nargs="*", metavar="NAME", help="operations, or cases such as topk:3")
    add("--seed", type=int, default=1)
    add("--cases", type=int, default=300, help="for all operations together (default: 300)")
    add("--scale", type=float, default=1, help="multiplies the size of the largest case")
    add("--rounds", type=int, default=3, help="bursts for each side (default: 3)")
    add("--worst", type=int, default=40, help="how many cases to print (default: 40)")
    add("--json", type=Path, metavar="FILE", help="write every case there")
    add("--plot", type=Path, metavar="FILE", help="draw every case there")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.only if name.partition(":")[0] not in FAMILIES]:
        parser.error(f"there is no operation {unknown[0]}; choose from {' '.join(FAMILIES)}")
    if min(options.cases, options.rounds) < 1 or options.scale < 2**-6:
        parser.error("--cases and --rounds must be positive, and --scale at least 1/64")
    return options


def main() -> int:
    options = parse()
    warnings.simplefilter("ignore")  # PyTorch explains each kernel that it cannot use
    sweep = Sweep(options.device, options.seed, options.scale)
    names = list(case_names(options.only, options.cases))

    compiler = multiprocessing.get_context("fork").Process(target=sweep.compile, args=[names])
    compiler.start()
    compiler.join(60 + len(names))
    compiler.kill()

    workloads = {name: functools.partial(sweep.workload, name) for name in names}
    suite = compare.Suite(sweep.machine, workloads)
    machine, rows = "", []
    for description, results in compare.run(suite, names, [{}], options.rounds, limit=60):
        machine = machine or description
        rows.append(Row.of(results))
    rows.sort(key=lambda row: row.ratio)

    title = f"Seed {options.seed} on {machine}"
    print(*report(rows, options.worst), title, sep="\n")
    if options.json:
        everything = {"title": title, "cases": list(map(dataclasses.asdict, rows))}
        options.json.write_text(json.dumps(everything, indent=2) + "\n")
    if options.plot:
        plot(rows, title, options.plot)
    return 1 if rows[0].failure else 0


if __name__ == "__main__":
    sys.exit(main())
