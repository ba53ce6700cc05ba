"""Answers a prompt with a Llama-family model from the Hugging Face hub or a folder.

The text goes to standard output in UTF-8 as it is made, and the speeds to standard error.
"""

import argparse
import io
import itertools
import os
import sys
import time
from pathlib import Path
from typing import cast

os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # that PyTorch is missing

import checkpoint
import tilec
from llama import Llama, Sampler
from text import Text

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("prompt")
    add("--model", default=MODEL, help="a name on the hub, or a folder (default: %(default)s)")
    add("--device", help="as `tilec devices` names it (default: the best)")
    add("--type", choices=["bf16", "f16", "f32"], default="bf16", help="(default: %(default)s)")
    add("--quantize", choices=["q8_0", "q4_0"], help="the weights, as they are loaded")
    add("--tokens", type=int, default=256, help="the most to make (default: %(default)s)")
    add("--chunk", type=int, default=64, help="prompt tokens in a pass (default: %(default)s)")
    add("--temperature", type=float, default=0, help="(default: 0, the likeliest token)")
    add("--top", type=int, default=40, help="tokens to draw from (default: %(default)s)")
    add("--seed", type=int, help="for the draws")
    add("--raw", action="store_true", help="continue the prompt, without the chat template")
    options = parser.parse_args(arguments)
    if min(options.tokens, options.chunk, options.top) < 1:
        parser.error("--tokens, --chunk and --top must be positive")
    if not 0 <= options.temperature < float("inf") or (options.seed or 0) < 0:
        parser.error("--temperature and --seed must be finite, and not negative")
    # In the C locale, Python leaves the bytes of a UTF-8 argument undecoded.
    options.prompt = options.prompt.encode(errors="surrogateescape").decode(errors="replace")
    return options


def load(folder: Path, options: argparse.Namespace, context: int) -> Llama:
    config = checkpoint.Config.parse(checkpoint.read_json(folder / "config.json"))
    weights, device = checkpoint.Weights(folder), tilec.device(options.device)
    dtype = getattr(tilec, options.type)
    return Llama(config, weights, device, dtype, options.quantize, context, options.chunk)


def answer(options: argparse.Namespace) -> None:
    folder = checkpoint.find(options.model)
    text = Text(folder)
    prompt = text.encode(options.prompt, chat=not options.raw)
    model = load(folder, options, context=len(prompt) + options.tokens)
    sampler = Sampler(options.temperature, options.top, options.seed)
    sampler.choose(model.logits)  # compiles its kernels, before the clock starts

    tokens = itertools.islice(model.generate(prompt, sampler), options.tokens)
    times = [time.perf_counter()]
    times += (time.perf_counter() for _ in text.show(tokens))
    if len(times) > 2:
        first, rate = times[1] - times[0], (len(times) - 2) / (times[-1] - times[1])
        report = f"{len(prompt)} tokens read in {first:.2f} s, then {rate:.1f} tokens/s"
        print(f"{model.device.name}: {report}", file=sys.stderr)


def main(arguments: list[str] | None = None) -> int:
    cast(io.TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8")
    try:
        answer(parse(arguments))
    except (checkpoint.ModelError, tilec.Error, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # the reader has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


if __name__ == "__main__":
    sys.exit(main())
