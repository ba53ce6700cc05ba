"""Times llama.cpp on tilec beside llama.cpp on its own kernels, after comparing their logits.

Both sides run the same programs, which must have been built with the peer's back end:

    make ggml LLAMA_FLAGS=-DGGML_CUDA=ON
    python3 bench/llama_cpp.py --peer CUDA0 8b:q4_0 8b:q4_k_m 8b:f16 30b-a3b:q4_k_m

A model is a GGUF file, or a shape and a mix of formats, for which one with random weights is made.
The peer `none` is ggml's CPU back end.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import llama_models

ROOT = Path(__file__).resolve().parent.parent
BATCHES = 7  # of llama_logits.c
TOLERANCE = 0.1  # the peers round activations to 8 bits, and the errors add up over the layers

SINGLE = {
    "decode": "-p 0 -n 64",
    "depth": "-p 0 -n 64 -d 8192",
    "prompt": "-p 512 -n 0",
    "short": "-p 8 -n 0",
}
BATCHED = {"8-sequences": 8, "32-sequences": 32}


class Side:
    def __init__(self, programs: Path, device: str, plug_in: Path | None) -> None:
        self.programs, self.device = programs, device
        self.variables = os.environ | ({"GGML_BACKEND_PATH": str(plug_in)} if plug_in else {})

    def run(self, *words: object) -> subprocess.CompletedProcess[bytes]:
        done = subprocess.run(
            [*map(str, words)], env=self.variables, capture_output=True, check=False
        )
        if done.returncode:
            sys.exit(f"{words[0]} failed on {self.device}:\n{done.stderr.decode()[-3000:]}")
        return done

    def logits(self, program: Path, model: Path) -> tuple[np.ndarray, float]:
        """With the MiB of the device's buffers, as llama.cpp reports them."""
        done = self.run(program, model, self.device, self.programs)
        sizes = re.findall(rf"{self.device} \w+ +buffer size = +([\d.]+)", done.stderr.decode())
        return np.frombuffer(done.stdout, np.float32).reshape(BATCHES, -1), sum(map(float, sizes))

    def tokens_a_second(self, model: Path, work: str) -> float:
        """The first repetition is slow on both sides, so this is a median."""
        common = "-m", model, "-dev", self.device
        if work in SINGLE:
            words = *common, "-fa", 1, "-r", 5, "-o", "json", *SINGLE[work].split()
            rows = json.loads(self.run(self.programs / "llama-bench", *words).stdout)
            return float(statistics.median(rows[0]["samples_ts"]))
        counts = ",".join([str(BATCHED[work])] * 4)
        words = *common, "-fa", "on", "-c", 8192, "-npp", 32, "-ntg", 64, "-npl", counts
        done = self.run(self.programs / "llama-batched-bench", *words, "--output-format", "jsonl")
        return float(
            statistics.median(map(float, re.findall(rb'"speed_tg": ([\d.]+)', done.stdout)))
        )


def compare(ours: Side, theirs: Side, checker: Path, model: Path, works: list[str]) -> bool:
    (actual, our_memory), (expected, their_memory) = (
        s.logits(checker, model) for s in (ours, theirs)
    )
    error = (np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()
    memory = f"buffers of {our_memory:.0f} and {their_memory:.0f} MiB"
    print(f"{model.stem}: logits differ by {error:.2g}; {memory}")
    for work in works if error <= TOLERANCE else []:
        rates = [side.tokens_a_second(model, work) for side in (ours, theirs)]
        print(
            f"  {work:14} {rates[0]:9.1f} {rates[1]:9.1f} tokens/s  {rates[0] / rates[1]:.2f} x",
            flush=True,
        )
    return bool(error <= TOLERANCE)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("models", nargs="+")
    parser.add_argument("--peer", default="CUDA0")
    parser.add_argument("--work", nargs="+", default=["decode", "prompt"], choices=SINGLE | BATCHED)
    parser.add_argument("--programs", type=Path, default=ROOT / "build/ggml/bin")
    parser.add_argument("--plug-in", type=Path, default=ROOT / "build/ggml/libggml-tilec.so")
    parser.add_argument("--source", type=Path, default=ROOT / ".tools/llama.cpp")
    parser.add_argument("--keep", type=Path, help="a folder in which the random models stay")
    given, right = parser.parse_args(), True
    programs = given.programs.resolve()
    sides = Side(programs, "TILEC0", given.plug_in), Side(programs, given.peer, None)
    with tempfile.TemporaryDirectory() as folder:
        checker = Path(folder) / "llama_logits"
        includes = [f"-I{given.source / part}" for part in ("include", "ggml/include")]
        libraries = f"-L{programs}", f"-Wl,-rpath,{programs}", "-lllama", "-lggml", "-lggml-base"
        subprocess.run(
            ["cc", ROOT / "bench/llama_logits.c", "-o", checker, *includes, *libraries], check=True
        )
        for name in given.models:
            shape, _, mix = name.partition(":")
            model = Path(given.keep or folder) / f"{shape}-{mix}.gguf" if mix else Path(name)
            if mix and not model.exists():
                llama_models.write(model, llama_models.SHAPES[shape], mix)
            right &= compare(*sides, checker, model, given.work)
            if mix and not given.keep:
                model.unlink()
    return int(not right)


if __name__ == "__main__":
    sys.exit(main())
