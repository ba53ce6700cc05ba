"""Fine-tunes a language model on a text file, on an NVIDIA GPU if there is one and else on the CPU.

    pip install torch transformers
    python finetune.py book.txt --output tuned
    torchrun --nproc-per-node 2 finetune.py book.txt --output tuned

Only the call of `accelerate` is particular to tilec, and --stock leaves it out.
"""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from tqdm import tqdm
from transformers import AutoModelForCausalLM, AutoTokenizer

import tilec.transformers


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("text", type=Path, help="a file of UTF-8 text")
    add(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a name on the hub, or a folder",
    )
    add("--output", type=Path, help="a new folder for the tuned model")
    add("--steps", type=positive, default=50)
    add("--batch", type=positive, default=2, help="sequences for each step and process")
    add("--length", type=positive, default=256, help="tokens in a sequence")
    add("--rate", type=float, default=5e-5, help="the learning rate")
    add("--stock", action="store_true", help="train with PyTorch's own operations, to compare")
    options = parser.parse_args()
    if options.output and options.output.exists():
        parser.error(f"{options.output} exists already; name a new folder")
    try:
        options.text = options.text.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {options.text}: {error}")
    return options


def batches(
    tokens: torch.Tensor, options: argparse.Namespace, rank: int, ranks: int
) -> Iterator[torch.Tensor]:
    """Random stretches of the text. Every process draws them all, and takes its share."""
    stretches = tokens.unfold(0, min(options.length, len(tokens)), 1)
    generator = torch.Generator().manual_seed(0)
    for _ in range(options.steps):
        starts = torch.randint(len(stretches), (ranks, options.batch), generator=generator)
        yield stretches[starts[rank]]


def train(
    model: Any, tokens: torch.Tensor, options: argparse.Namespace, rank: int, ranks: int
) -> None:
    device = model.device
    narrows = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    optimizer = torch.optim.AdamW(model.parameters(), lr=options.rate, fused=True)
    shared = torch.nn.parallel.DistributedDataParallel(model) if ranks > 1 else model
    bar = tqdm(
        batches(tokens, options, rank, ranks), total=options.steps, unit="step", disable=rank > 0
    )
    for step, batch in enumerate(bar, 1):
        ids = batch.to(device)
        with torch.autocast(device.type, torch.bfloat16, enabled=narrows):
            loss = shared(input_ids=ids, labels=ids, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        total = loss.detach()
        if ranks > 1:
            dist.all_reduce(total)
        if rank == 0:
            bar.write(f"step {step}: loss {total.item() / ranks:.5f}")


def main() -> None:
    options = parse_arguments()
    rank, ranks = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    tokens = torch.tensor(tokenizer(options.text, verbose=False).input_ids)
    if min(len(tokens), options.length) < 2:
        raise SystemExit("a sequence needs at least two tokens: the text or --length is too short")

    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")))
    if ranks > 1:
        dist.init_process_group("nccl" if device == "cuda" else "gloo")
    model = (
        AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).to(device).train()
    )
    if not options.stock:
        report = tilec.transformers.accelerate(model)
        if rank == 0:
            print(report)

    train(model, tokens, options, rank, ranks)
    if options.output and rank == 0:
        model.save_pretrained(options.output)
        tokenizer.save_pretrained(options.output)
    if ranks > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
