"""Prints what AMD's, Intel's and Apple's GPUs make of our kernels, by Mesa's compilers.

It needs `make ggml` but no GPU, and measures no speed. By default it sets the main loops of our
back end beside those of ggml's Vulkan shaders. With --spills it compiles a wider range of work, and
the exit status is 1 if any of our kernels spills, or if anything fails to compile.
"""

import argparse
import math
import os
import queue
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import ggml_vulkan
import machine_code
from machine_code import LOADS, STORES, Shader
from mesa import FOLDER, Mesa
from vendor_cases import CALLS, COMPARED, GRAPHS, MARK, PROMPT

BENCH = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Compiler:
    driver: str
    stub: str
    chooser: str  # the variable that names the GPU to the stub
    variable: str  # and the one that asks for reports
    figures: str
    listings: str
    read: Callable[[str], Iterable[Shader]]


AMD = Compiler(
    *("radeon", "amdgpu", "AMDGPU_GPU_ID", "RADV_DEBUG", "shaderstats", "shaderstats,cs,nir,asm"),
    machine_code.amd_shaders,
)
INTEL = Compiler(
    *("intel", "intel", "INTEL_STUB_GPU_PLATFORM", "INTEL_DEBUG", "cs", "cs"),
    machine_code.intel_shaders,
)
ASAHI = Compiler(
    *("asahi", "asahi", "", "AGX_MESA_DEBUG", "shaderdb", "shaderdb,shaders"),
    machine_code.apple_shaders,
)

MATRIX_ROWS = {AMD: 16, INTEL: 8}

# A probe cannot run here, so the maps are named. The M1 only emulates products of bytes, and our
# MSL has none.
GPUS = {
    "rdna2": (AMD, "navi21", "vulkan:0"),
    "rdna3": (AMD, "navi31", "vulkan:0:-probe+maps_rdna3"),
    "rdna4": (AMD, "gfx1201", "vulkan:0:-probe+maps_rdna4"),
    "arc-a": (INTEL, "dg2", "vulkan:0:-probe+maps_intel"),
    "battlemage": (INTEL, "bmg", "vulkan:0:-probe+maps_intel"),
    "m1": (ASAHI, "", "vulkan:0:-byte_dots"),
}


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.mesa = options, Mesa(options.cache / "root")
        self.cores: queue.Queue[int] = queue.Queue()
        for core in os.sched_getaffinity(0):
            self.cores.put(core)

    def report(self, side: str, gpu: str, cases: list[str]) -> str:
        """With one core, a process compiles one kernel at a time, and no two reports mingle."""
        compiler, model, device = GPUS[gpu]
        build, peer = self.options.build, self.options.cache / "ggml/bin/libggml-vulkan.so"
        settings = {
            compiler.variable: compiler.figures if self.options.spills else compiler.listings,
            "GGML_BACKEND_PATH": str(build / "ggml/libggml-tilec.so" if side == "tilec" else peer),
            "GGML_PROGRAMS": str(build / "ggml/bin"),
            "GGML_VK_VISIBLE_DEVICES": "0",
            "PYTHONPATH": str(build / "python"),
            "TILEC_DEVICE": device,
        } | ({compiler.chooser: model} if model else {})
        words = [sys.executable, str(BENCH / "vendor_cases.py"), side, *cases]
        core = self.cores.get()
        try:
            os.sched_setaffinity(0, {core})  # of this thread, and so of its child
            with tempfile.TemporaryDirectory() as settings["MESA_SPIRV_DUMP_PATH"]:
                return self.mesa.run(compiler.driver, compiler.stub, settings, words)
        finally:
            self.cores.put(core)

    def compiled(self, side: str, gpu: str, cases: list[str]) -> dict[str, list[Shader]]:
        """The shaders that each case was the first to need."""
        shaders: dict[str, list[Shader]] = {case: [] for case in cases}
        for part in self.report(side, gpu, cases).split(MARK)[1:]:
            case, _, text = part.partition("\n")
            read, names = list(GPUS[gpu][0].read(text)), text.rpartition("\n")[2].split()
            if len(names) == len(read):  # not so where two variants have the same code
                for shader, name in zip(read, names, strict=True):
                    shader.name = name
            shaders[case] += read
        if not any(shaders.values()):
            raise RuntimeError("the compiler reported nothing")
        return shaders

    def spills(self, gpu: str, cases: list[str]) -> tuple[str, bool]:
        shaders = self.compiled("tilec", gpu, cases)
        spilling = [(case, s) for case, each in shaders.items() for s in each if s.spills]
        text = f"{sum(map(len, shaders.values()))} kernels, of which {len(spilling)} spill"
        for case, shader in spilling:
            text += f"\n  {case}: {shader.name} spills {shader.spills}"
        return text, not spilling

    def main_loop(self, side: str, gpu: str, case: str) -> tuple[str, float]:
        """A side's figures, and its instructions for each useful operation."""
        kinds, shaders = COMPARED[case].work, self.compiled(side, gpu, [case])[case]
        loops = [(machine_code.main_loop(shader, kinds), shader) for shader in shaders]
        (kind, work, cost), shader = max(
            loops, key=lambda each: (each[0][1] > 0, -kinds.index(each[0][0]), each[0][1])
        )
        if math.isfinite(most := COMPARED[case].most_for_word):
            rows = MATRIX_ROWS[GPUS[gpu][0]] if kind == "matrix" else most / 2
            work = min(work * most / 2 / rows, most * machine_code.main_loop(shader, LOADS)[1])
        if side == "ggml" and case == "q4_k, 1 row" and kind == "floats":
            work /= 2  # that shader also multiplies each activation by its run's minimum
        for other in shaders:
            if other.name == "dequantize_rows":  # once for all the rows, two weights to a word
                _, words, decoding = machine_code.main_loop(other, STORES)
                cost += work * decoding / (2 * words) / PROMPT
        if self.options.listings:
            (self.options.listings / f"{case}, {gpu}, {side}.txt").write_text(shader.listing)
        if not work:
            raise RuntimeError(f"no loop of {side}'s has any work")
        figures = shader.registers, sum(each.spills for each in shaders), shader.threads or "-"
        text = "".join(f"{figure:>8}" for figure in (*figures, round(cost), round(work)))
        return text, cost / work

    def compare(self, gpu: str, cases: list[str]) -> tuple[str, bool]:
        (ours, own), (theirs, peers) = (self.main_loop(s, gpu, *cases) for s in ("tilec", "ggml"))
        return f"{ours} |{theirs} |{own / peers:6.2f}", True

    def row(self, gpu: str, cases: list[str]) -> tuple[str, bool]:
        try:
            return (self.spills if self.options.spills else self.compare)(gpu, cases)
        except (RuntimeError, subprocess.TimeoutExpired) as error:
            return f"failed: {error}", False


def main() -> int:
    def folder(name: str) -> Path:
        return Path(name).resolve()

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="?", default="", help="a pattern for the work to compile")
    parser.add_argument("--spills", action="store_true")
    parser.add_argument("--gpus", nargs="+", choices=GPUS, default=list(GPUS))
    parser.add_argument("--build", type=folder, default=BENCH.parent / "build")
    parser.add_argument("--cache", type=folder, default=FOLDER, help="for Mesa and the peer")
    parser.add_argument("--listings", type=folder, help="a folder for the main kernels' code")
    options = parser.parse_args()
    offered = [*CALLS, *GRAPHS] if options.spills else COMPARED
    cases = [case for case in offered if re.search(options.cases, case)]
    if not cases:
        parser.error(f"no work matches '{options.cases}'")
    if not (options.build / "ggml/libggml-tilec.so").exists():
        parser.error(f"{options.build} has no back end for ggml; run `make ggml`")

    bench, rows = Bench(options), [("", gpu, cases) for gpu in options.gpus]
    if not options.spills:
        ggml_vulkan.build(options.cache / "ggml")
        rows = [(f"{case:25}", gpu, [case]) for case in cases for gpu in options.gpus]
        titles = "".join(f"{each:>8}" for each in ("regs", "spills", "threads", "loop", "work"))
        print(f"{'':36}{'tilec':^40} |{'ggml':^40} |\n{'':36}{titles} |{titles} | ratio")
    all_fit = True
    with ThreadPoolExecutor(bench.cores.qsize()) as pool:
        results = pool.map(lambda row: bench.row(*row[1:]), rows)
        for (label, gpu, _), (text, fits) in zip(rows, results, strict=True):
            print(f"{label}{gpu:11}{text}", flush=True)
            all_fit &= fits
    return 0 if all_fit else 1


if __name__ == "__main__":
    sys.exit(main())
