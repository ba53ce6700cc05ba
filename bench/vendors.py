"""Prints what AMD's, Intel's and Apple's GPUs make of the library's kernels, by Mesa's compilers.

It needs no GPU, and measures no speed. A row has the figures of the operation's longest kernel,
and the spills of all its kernels. The exit status is 1 if anything spills or fails to compile.
"""

import argparse
import functools
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from mesa import Mesa


@dataclass(frozen=True)
class Compiler:
    driver: str
    stub: str
    chooser: str  # the variable that names the GPU to the stub
    reports: dict[str, str]
    pattern: str  # of one kernel's figures
    words_in_register: float = 1


AMD = Compiler(
    "radeon",
    "amdgpu",
    "AMDGPU_GPU_ID",
    {"RADV_DEBUG": "shaderstats"},
    r"(?s)\nVGPRs: (?P<registers>\d+).*?Spilled VGPRs: (?P<spills>\d+)"
    r".*?Subgroups per SIMD: (?P<occupancy>\d+).*?Instructions: (?P<instructions>\d+)",
)
INTEL = Compiler(
    "intel",
    "intel",
    "INTEL_STUB_GPU_PLATFORM",
    {"INTEL_DEBUG": "cs"},
    r"shader: (?P<instructions>\d+) instructions.* (?P<spills>\d+):\d+ spills"
    r".*GRF registers: (?P<registers>\d+)",
)
ASAHI = Compiler(
    "asahi",
    "asahi",
    "",
    {"AGX_MESA_DEBUG": "shaderdb"},
    r"CS shader: (?P<instructions>\d+) instrs.* (?P<registers>\d+) gprs"
    r".* (?P<occupancy>\d+) threads.* (?P<spills>\d+):\d+ spills",
    words_in_register=0.5,
)

# Since nothing executes, the probe finds a row-major map for every fragment. The real RDNA3 has
# none for its operands.
GPUS = {
    "rdna2": (AMD, "navi21", "vulkan:0"),
    "rdna3": (AMD, "navi31", "vulkan:0:-operand_maps"),
    "rdna4": (AMD, "gfx1201", "vulkan:0"),
    "arc-a": (INTEL, "dg2", "vulkan:0"),
    "battlemage": (INTEL, "bmg", "vulkan:0"),
    "m1": (ASAHI, "", "vulkan:0"),
}


def product(rows: int, kind: str) -> str:
    return f"matmul a=random:{rows}x2048:{kind} b=random:2048x4096:{kind}"


def quantised(rows: int, name: str, row_bytes: int) -> str:
    return f"matmul_quant a=random:{rows}x4096:f16 w=random:4096x{row_bytes}:u8 format={name}"


def attention(queries: int, size: int) -> str:
    keys = f"random:8x2048x{size}:f16"
    return f"attention q=random:32x{queries}x{size}:f16 k={keys} v={keys} causal=true"


def search(queries: int, kind: str) -> str:
    return f"knn queries=random:{queries}x128:{kind} base=random:100000x128:{kind} k=10"


ROWS = "x=random:512x4096:f16"
CASES = {
    "matmul f16, 1024 rows": product(1024, "f16"),
    "matmul f16, 16 rows": product(16, "f16"),
    "matmul f32, 1024 rows": product(1024, "f32"),
    **{
        f"{name}, {rows} row{'s' * (rows > 1)}": quantised(rows, name, row_bytes)
        for name, row_bytes in {"q4_k": 2304, "q6_k": 3360, "q8_0": 4352}.items()
        for rows in (1, 512)
    },
    "attention 128, prompt": attention(512, 128),
    "attention 64, prompt": attention(512, 64),
    "attention 128, decoding": attention(1, 128),
    "rms_norm 4096": f"rms_norm {ROWS} weight=random:4096:f16",
    "layer_norm 4096": f"layer_norm {ROWS} weight=random:4096:f16",
    "softmax 32000": "softmax x=random:256x32000",
    "knn f32, 1 query": search(1, "f32"),
    "knn f16, 1024 queries": search(1024, "f16"),
}


def compiled(mesa: Mesa, program: Path, gpu: str, operation: str) -> list[dict[str, str]]:
    """The figures of each kernel that is compiled while the operation runs."""
    compiler, model, device = GPUS[gpu]
    settings = compiler.reports | ({compiler.chooser: model} if model else {})
    words = [str(program), "run", *operation.split(), "--device", device]
    report = mesa.run(compiler.driver, compiler.stub, settings, words)
    return [found.groupdict() for found in re.finditer(compiler.pattern, report)]


@functools.cache
def background(mesa: Mesa, program: Path, gpu: str) -> list[dict[str, str]]:
    """The driver's own kernels and the probes, which any operation brings along."""
    return compiled(mesa, program, gpu, "copy x=random:1024")


def measure(mesa: Mesa, program: Path, gpu: str, case: str) -> tuple[str, bool]:
    """A row's figures, and whether they are free of spills."""
    try:
        others = background(mesa, program, gpu)
        kernels = [one for one in compiled(mesa, program, gpu, CASES[case]) if one not in others]
    except (RuntimeError, subprocess.TimeoutExpired) as error:
        return f"  failed: {error}", False
    if not kernels:
        return "  the compiler reported nothing", False
    longest = max(kernels, key=lambda kernel: int(kernel["instructions"]))
    spills = sum(int(kernel["spills"]) for kernel in kernels)
    registers = round(int(longest["registers"]) * GPUS[gpu][0].words_in_register)
    figures = registers, spills, longest.get("occupancy", "-"), longest["instructions"]
    return "".join(f"{figure:>13}" for figure in figures), not spills


def main() -> int:
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="?", default="", help="a pattern for the rows to show")
    parser.add_argument("--gpus", nargs="+", choices=GPUS, default=list(GPUS))
    parser.add_argument("--tilec", type=Path, default=Path(__file__).parents[1] / "build/tilec")
    parser.add_argument("--mesa", type=Path, default=cache / "tilec-mesa/root", help="its folder")
    options = parser.parse_args()
    rows = [(gpu, case) for case in CASES if re.search(options.cases, case) for gpu in options.gpus]
    if not rows:
        parser.error(f"no row matches '{options.cases}'")
    mesa, program = Mesa(options.mesa.resolve()), options.tilec.resolve()

    titles = "registers", "spills", "occupancy", "instructions"
    print(" " * 36 + "".join(f"{title:>13}" for title in titles))
    all_fit = True
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = pool.map(lambda row: measure(mesa, program, *row), rows)
        for (gpu, case), (figures, fits) in zip(rows, results, strict=True):
            print(f"{case:25}{gpu:11}{figures}", flush=True)
            all_fit &= fits
    return 0 if all_fit else 1


if __name__ == "__main__":
    sys.exit(main())
