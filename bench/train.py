"""Times the backward passes beside cuDNN and a plain copy, and a training step beside transformers.

    python3 bench/train.py [attention] [rows] [step]

On an NVIDIA GPU it works in bf16, and also times Liger if `liger-kernel` is installed. With no GPU
it times only the step, of SmolLM2 135M in f32. Each result is checked before it is timed.
"""

import argparse
import functools
import gc
import importlib
import importlib.util
import itertools
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

sys.path.append(str(Path(__file__).resolve().parent.parent / "build" / "python"))
import compare
import tilec

PLACE = "cuda" if torch.cuda.is_available() else "cpu"
TOKENS, WIDTH = 16384, 2048  # of a batch for attention, and of its heads together
LENGTHS = 1024, 4096, 16384
ROWS = (16384, 2048), (16384, 4096), (8192, 8192), (32768, 896)
STEPS = 5
LLAMA = {
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
SMOLLM2 = dict(zip(LLAMA, (49152, 576, 1536, 30, 9, 3), strict=True))
MODEL, BATCH = (LLAMA, (8, 2048)) if PLACE == "cuda" else (SMOLLM2, (2, 256))


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device=PLACE)


def check(
    found: Iterable[torch.Tensor], expected: Iterable[torch.Tensor], tolerance: float
) -> None:
    for ours, theirs in zip(found, expected, strict=True):
        error = float((ours.double() - theirs.double()).norm() / theirs.double().norm())
        if not error <= tolerance:
            raise SystemExit(f"wrong result: a relative error of {error:.2g}")


def seconds_of(*launches: compare.Launch) -> list[float]:
    machine = importlib.import_module("gpu").machine()
    return compare.take_turns(machine, [compare.Side("", it, 0) for it in launches], rounds=3)


def backward_of(
    function: Callable[..., Any], inputs: list[torch.Tensor], grad_y: torch.Tensor
) -> Callable[[], Any]:
    leaves = [it.detach().requires_grad_() for it in inputs]
    return functools.partial(
        torch.autograd.grad, function(*leaves), leaves, grad_y, retain_graph=True
    )


def exactly(function: Callable[..., Any], inputs: list[torch.Tensor], grad_y: torch.Tensor) -> Any:
    return backward_of(function, [it.double() for it in inputs], grad_y.double())()


def attention() -> None:
    """Both sides go through autograd. The last head is checked."""
    print("| Head size | Tokens | Causal | tilec, TFLOP/s | cuDNN | Ratio | Repeatable |")
    for size, length, causal in itertools.product((64, 128), LENGTHS, (False, True)):
        *inputs, grad_o = (normal(TOKENS // length, WIDTH // size, length, size) for _ in range(4))
        stock = functools.partial(functional.scaled_dot_product_attention, is_causal=causal)
        expected = exactly(stock, [it[-1, -1] for it in inputs], grad_o[-1, -1])
        sides = []
        for repeatable in (False, True):
            ours = functools.partial(tilec.attention, causal=causal, repeatable=repeatable)
            sides.append(backward_of(ours, inputs, grad_o))
            check([it[-1, -1] for it in sides[-1]()], expected, 1e-2)
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            sides.append(backward_of(stock, inputs, grad_o))
        work = 10 * TOKENS * WIDTH * length / (1 + causal) / 1e12
        usual, two_passes, peer = (work / it for it in seconds_of(*sides))
        figures = f"{usual:.0f} | {peer:.0f} | {usual / peer:.2f} | {two_passes / peer:.2f}"
        print(f"| {size} | {length} | {'yes' if causal else 'no'} | {figures} |", flush=True)


def rows() -> None:
    """The operations are called directly, since autograd would take longer than they do."""
    source, target = torch.empty(2, 1 << 30, dtype=torch.uint8, device=PLACE)
    print("| Backward of | Shape | tilec, GB/s | Copy | Ratio |")
    for shape in ROWS:
        x, up, grad_y, weight = normal(*shape), normal(*shape), normal(*shape), normal(shape[1])
        cases: dict[str, tuple[Any, ...]] = {
            "rms_norm": (
                functools.partial(tilec.rms_norm_backward, x, weight, grad_y, grad_weight=True),
                lambda x, w: functional.rms_norm(x, w.shape, w, 1e-6),
                [x, weight],
            ),
            "layer_norm": (
                functools.partial(
                    tilec.layer_norm_backward, x, weight, grad_y, grad_weight=True, grad_bias=True
                ),
                lambda x, w, b: functional.layer_norm(x, w.shape, w, b),
                [x, weight, weight],
            ),
            "swiglu": (
                functools.partial(tilec.gate_backward, x, up, grad_y, activation="silu"),
                lambda gate, up: functional.silu(gate) * up,
                [x, up],
            ),
            "geglu": (
                functools.partial(tilec.gate_backward, x, up, grad_y, activation="gelu"),
                lambda gate, up: functional.gelu(gate) * up,
                [x, up],
            ),
        }
        for name, (launch, stock, inputs) in cases.items():
            check(launch(), exactly(stock, inputs, grad_y), 1e-2)
            ours, copy = seconds_of(launch, functools.partial(target.copy_, source))
            rate = (grad_y.nbytes + 2 * sum(it.nbytes for it in inputs)) / ours / 1e9
            ceiling = 2 * source.nbytes / copy / 1e9
            figures = f"{rate:.0f} | {ceiling:.0f} | {rate / ceiling:.2f}"
            print(f"| `{name}` | {shape[0]} x {shape[1]} | {figures} |", flush=True)


def with_liger(model: Any) -> None:
    """It changes the module of every Llama, so it goes last."""
    importlib.import_module("liger_kernel.transformers").apply_liger_kernel_to_llama(model=model)


class Training:
    """Forward, backward and a fused AdamW. The first two steps are not timed."""

    def __init__(self, change: Callable[[Any], object]) -> None:
        import transformers

        torch.manual_seed(0)
        config = transformers.LlamaConfig(**MODEL, tie_word_embeddings=True, use_cache=False)
        dtype = torch.bfloat16 if PLACE == "cuda" else torch.float32
        with torch.device(PLACE):
            self.model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).train()
            self.ids = torch.randint(config.vocab_size, BATCH)
        change(self.model)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-5, fused=True)
        self.first: list[torch.Tensor] = []  # the first loss, and some of its gradients
        self.step()
        self.step()

    def step(self) -> float:
        start = time.perf_counter()
        loss = self.model(input_ids=self.ids, labels=self.ids).loss
        loss.backward()
        if not self.first:
            gradients = [
                it.grad[:256].to("cpu", copy=True) for it in [*self.model.parameters()][1:4]
            ]
            self.first = [loss.detach().cpu(), *gradients]
        self.optimizer.step()
        self.optimizer.zero_grad()
        loss.item()  # waits for the device
        return time.perf_counter() - start


def steps_in_turn(sides: dict[str, Any]) -> dict[str, float]:
    """A CPU's speed drifts, so its sides take turns."""
    trainings = [Training(change) for change in sides.values()]
    check(trainings[1].first, trainings[0].first, 1e-3)
    rounds = [[it.step() for it in trainings] for _ in range(STEPS)]
    return dict(zip(sides, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def steps_alone(sides: dict[str, Any]) -> dict[str, float]:
    """Each side has the GPU's memory to itself. tilec's scratch counts towards its peak."""
    seconds, expected = {}, None
    for name, change in sides.items():
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        training = Training(change)
        check(training.first, expected := expected or training.first, 0.1)
        seconds[name] = statistics.median(training.step() for _ in range(STEPS))
        scratch = tilec.device(PLACE).used_bytes if name == "tilec" else 0
        peak = (torch.cuda.max_memory_allocated() + scratch) / 2**30
        print(f"{name}: {1e3 * seconds[name]:.0f} ms, and {peak:.1f} GiB at the peak", flush=True)
        del training
    return seconds


def step() -> None:
    accelerate = importlib.import_module("tilec.transformers").accelerate
    sides = {"transformers": lambda _: None, "tilec": accelerate}
    if PLACE == "cuda" and importlib.util.find_spec("liger_kernel"):
        sides["Liger"] = with_liger
    seconds = (steps_alone if PLACE == "cuda" else steps_in_turn)(sides)
    ours = seconds.pop("tilec")
    for name, theirs in seconds.items():
        print(f"A step takes {ours:.3f} s, and {theirs:.3f} s with {name}: {theirs / ours:.2f} x")


def main() -> None:
    parts = {it.__name__: it for it in ((attention, rows, step) if PLACE == "cuda" else (step,))}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=[*parts], help=", ".join(parts))
    chosen = parser.parse_args().parts
    if unknown := set(chosen) - parts.keys():
        parser.error(f"this machine has no part {min(unknown)}")
    print(f"{tilec.device(PLACE).description}, PyTorch {torch.__version__}")
    if PLACE == "cuda":
        importlib.import_module("gpu").machine()  # which sets the stream
    for name in chosen:
        parts[name]()


if __name__ == "__main__":
    main()
