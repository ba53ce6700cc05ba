"""Times how soon attention is ready on an NVIDIA GPU, with an empty cache and with a full one.

The time runs from an open device with its tensors in place until the first launch is queued. Each
of tilec's rounds is a new process. Triton's share one that has already compiled another kernel, so
its start is not counted. The peer needs PyTorch with Triton.
"""

import argparse
import importlib.util
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

sys.path.append(str(Path(__file__).resolve().parent.parent / "build" / "python"))
import tilec

SHAPE = (1, 2, 1024, 128)  # any longer sequence takes the same kernel
TOLERANCE = 2.0**-7  # of bf16 results, as a share of their length


def launch_first(name: str) -> float:
    device, values = tilec.device(name), np.random.default_rng(0).standard_normal((3, *SHAPE))
    inputs = [tilec.asarray(x, tilec.bf16, device) for x in values]
    o = tilec.empty(SHAPE, tilec.bf16, device)

    start = time.perf_counter()
    tilec.attention(inputs[0], inputs[1], inputs[2], o=o)
    seconds = time.perf_counter() - start

    q, k, v = (x.numpy().astype(np.float64) for x in inputs)
    weights = np.exp(q @ k.mT / np.sqrt(SHAPE[-1]))
    expected = weights @ v / weights.sum(-1, keepdims=True)
    error = np.linalg.norm(o.numpy().astype(np.float64) - expected) / np.linalg.norm(expected)
    if not error <= TOLERANCE:
        sys.exit(f"the result is wrong by {error:.3g}")
    return seconds


def run(*words: str | Path, **variables: str) -> Any:
    env = {name: value for name, value in os.environ.items() if name != "CUDA_CACHE_DISABLE"}
    return json.loads(subprocess.check_output([sys.executable, *words], env=env | variables))


def time_tilec(device: str, assembler: str, rounds: int) -> list[float]:
    """The medians with empty caches, the driver's too, and then with what that left in them."""
    pairs = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            where = {"TILEC_CACHE": folder, "CUDA_CACHE_PATH": folder, "TILEC_PTXAS": assembler}
            pairs.append([run(__file__, "--once", "--device", device, **where) for _ in range(2)])
    return [statistics.median(times) for times in zip(*pairs, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--once", action="store_true", help="time one launch in this process")
    options = parser.parse_args()
    if options.once:
        print(launch_first(options.device))
        return

    assemblers = {"tilec, by ptxas": shutil.which("ptxas"), "tilec, by the driver": "none"}
    colds = {}
    for name, assembler in assemblers.items():
        if assembler:
            colds[name], cached = time_tilec(options.device, assembler, options.rounds)
            print(f"{name:24} cold {colds[name] * 1e3:6.1f} ms, cached {cached * 1e3:5.1f} ms")
    if not importlib.util.find_spec("triton"):
        print("Triton is not installed")
        return
    peer = Path(__file__).with_name("triton_attention.py")
    for case, times in run(peer, str(options.rounds), *map(str, SHAPE)).items():
        seconds = statistics.median(times)
        ratios = ", ".join(f"{seconds / cold:.2f} x {name}" for name, cold in colds.items())
        print(f"Triton, {case:16} cold {seconds * 1e3:6.1f} ms: {ratios}")


if __name__ == "__main__":
    main()
