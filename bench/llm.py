"""Times the decode of examples/llm beside transformers, and beside the bound that memory sets.

Both sides get the same random weights, type and number of threads, and make greedy tokens one at a
time after the same prompt, reading each back. The peer is a bare loop over its model, which is
faster than its `generate`. The bound is the bytes that a token must read, at the speed of a plain
copy in the same run. The logits are checked first.

Needs PyTorch and examples/llm/requirements.txt.
"""

import argparse
import copy
import dataclasses
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "examples" / "llm"))
sys.path.append(str(Path(__file__).resolve().parent.parent / "build" / "python"))
import tilec
from checkpoint import Config
from llama import Llama, Sampler

PROMPT, BURST, CONTEXT = 128, 8, 2048
COPY_BYTES = 1 << 30
PAUSE_SECONDS = 0.2  # PyTorch's threads spin for a while after a call, on our cores

SMOLLM2_135M = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}
LLAMA3_8B = {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "tie_word_embeddings": False,
}


@dataclasses.dataclass(frozen=True)
class Workload:
    shape: dict[str, Any]
    device: str
    dtype: Any


WORKLOADS = {
    "cpu_f32": Workload(SMOLLM2_135M, "cpu", torch.float32),
    "cpu_bf16": Workload(SMOLLM2_135M, "cpu", torch.bfloat16),
    "cuda_bf16": Workload(LLAMA3_8B, "cuda", torch.bfloat16),
}


def make_models(workload: Workload) -> tuple[Llama, Any]:
    settings = transformers.LlamaConfig(**workload.shape | {"max_position_embeddings": CONTEXT})
    with torch.device(workload.device):
        peer = transformers.AutoModelForCausalLM.from_config(settings, dtype=workload.dtype).eval()
    config, device = Config.parse(settings.to_dict()), tilec.device(workload.device)
    return Llama(config, peer.state_dict(), device, workload.dtype, context=CONTEXT), peer


def check(model: Llama, peer: Any, prompt: list[int]) -> float:
    """Our logits' relative error, after a prompt and a decode step. The truth is the peer in f32,
    and in a narrower type we may be twice as far from it as the peer is."""
    model.feed(prompt[:-1])
    ours = torch.from_numpy(model.feed(prompt[-1:]).numpy())
    ids = torch.tensor([prompt], device=peer.device)
    exact = peer if peer.dtype == torch.float32 else copy.deepcopy(peer).float()
    truth, theirs = (each(ids, logits_to_keep=1).logits[0].cpu() for each in (exact, peer))
    error, peers_error = (float((x - truth).norm() / truth.norm()) for x in (ours, theirs))
    if not error <= max(1e-4, 2 * peers_error):
        sys.exit(f"wrong logits: an error of {error:.2g}, and the peer's is {peers_error:.2g}")
    return error


def bytes_for_a_token(model: Llama, peer: Any) -> int:
    weights = sum(tensor.nbytes for tensor in peer.parameters())
    looked_up = 0 if model.head is model.embeddings else model.embeddings.weights.nbytes
    return int(weights - looked_up + sum(cache[:PROMPT].nbytes for cache in model.caches))


def measure(name: str, rounds: int) -> None:
    model, peer = make_models(WORKLOADS[name])
    prompt = torch.randint(model.config.vocabulary, (PROMPT,)).tolist()
    error = check(model, peer, prompt)
    torch.cuda.empty_cache()  # the peer in f32 has all but filled the card
    cache = transformers.DynamicCache()
    source = torch.randn(COPY_BYTES // 4, device=peer.device)
    target, sampler = torch.empty_like(source), Sampler()

    def ours(*tokens: int) -> int:
        return sampler.choose(model.feed(tokens))

    def theirs(*tokens: int) -> int:
        ids = torch.tensor([tokens], device=peer.device)
        # The cache goes by position, as its name depends on the version.
        return int(peer(ids, None, None, cache, logits_to_keep=1).logits.argmax())

    def copied(token: int) -> int:
        target.copy_(source)
        target[0].item()  # waits
        return token

    def burst(step: Callable[[int], int]) -> float:
        time.sleep(PAUSE_SECONDS)
        token, seconds = prompt[0], []
        for _ in range(BURST):
            start = time.perf_counter()
            token = step(token)
            seconds.append(time.perf_counter() - start)
        return statistics.median(seconds)

    theirs(*prompt)
    turns = []
    for _ in range(rounds):
        turns.append((burst(ours), burst(theirs), burst(copied)))
        model.length = PROMPT
        cache.crop(-BURST)
    our_time, their_time, copy_time = map(statistics.median, zip(*turns, strict=True))

    size, bandwidth = bytes_for_a_token(model, peer), 2 * COPY_BYTES / copy_time
    print(f"{name} on {model.device.description}; error {error:.1e}; {size / 1e9:.2f} GB a token")
    sides = {"tilec": our_time, "transformers": their_time, "bound": size / bandwidth}
    for side, seconds in sides.items():
        rates = f"{1 / seconds:7.1f} tokens/s {size / seconds / 1e9:7.1f} GB/s"
        ratio = "" if side == "tilec" else f"   tilec is {seconds / our_time:.2f} x this"
        print(f"  {side:<13} {seconds * 1e3:8.3f} ms {rates}{ratio}", flush=True)


def main(arguments: list[str] | None = None) -> None:
    usable = [n for n, w in WORKLOADS.items() if w.device == "cpu" or torch.cuda.is_available()]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=" ".join(usable))
    parser.add_argument("--rounds", type=int, default=5, help="bursts for each side (default: 5)")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.workloads if name not in usable]:
        parser.error(f"there is no workload {unknown[0]} here; choose from {' '.join(usable)}")
    if options.rounds < 1:
        parser.error("--rounds must be positive")

    torch.manual_seed(0)
    torch.set_num_threads(tilec.device("cpu").cores)
    versions = f"PyTorch {torch.__version__}, transformers {transformers.__version__}"
    print(f"tilec {tilec.__version__}, {versions}, {torch.get_num_threads()} threads")
    with torch.no_grad():
        for name in options.workloads or usable:
            measure(name, options.rounds)


if __name__ == "__main__":
    main()
