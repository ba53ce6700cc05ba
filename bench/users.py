"""Times kernels that are written as users write them, in bf16 on an NVIDIA GPU.

The kernels are those of kernels/ and of the examples. The group `peers` times them beside the
vendors' libraries. The group `shuffled` puts each list of `tune` in a random order, and times the
result beside the best choices that the tuner finds, to show whether the compiler chooses well by
itself. Needs PyTorch with CUDA, and gguf.
"""

import dataclasses
import math
import random
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import flex_attention as flex

sys.path.append(str(Path(__file__).resolve().parent.parent / "build" / "python"))
import compare
import gpu
import tilec
from compare import Side, Workload
from gpu import ATTENTION, SIDE, WEIGHTS, attend_in_float64, cudnn_attention, normal

KERNELS = Path(__file__).resolve().parent / "kernels"
EXAMPLES = KERNELS.parent.parent / "examples"
IMAGES = (64, 64, 64, 256)  # NHWC, with as many filters of 3 x 3 as channels
EXPERTS = (32768, 16, 2048)  # rows, experts, and the side of each one's weights
GROUP = 128
SOFT_CAP = 30.0
TUNING_SECONDS = 10


def convolution(kernel: tilec.Kernel) -> Workload:
    channels = IMAGES[-1]
    image, y, filters = normal(*IMAGES), normal(*IMAGES), normal(channels, 3, 3, channels)
    x, w = image.permute(0, 3, 1, 2), filters.permute(0, 3, 1, 2)
    expected = functional.conv2d(x.double(), w.double(), padding=1).permute(0, 2, 3, 1)
    torch.backends.cudnn.benchmark = True
    work = 2 * y.numel() * 9 * channels
    peer = Side("cuDNN", lambda: functional.conv2d(x, w, padding=1), work)
    arguments = {"image": image, "filters": filters, "y": y}
    return Workload(kernel, arguments, y, expected, work, "FLOP", peer)


def experts(kernel: tilec.Kernel) -> Workload:
    rows, count, side = EXPERTS
    x, w, y = normal(rows, side), normal(count, side, side), normal(rows, side)
    cuts = [0, *sorted(random.Random(0).sample(range(rows), count - 1)), rows]
    expected = torch.cat(
        [x[cuts[e] : cuts[e + 1]].double() @ w[e].double().T for e in range(count)]
    )
    ends = x.new_tensor(cuts[1:], dtype=torch.int32)
    arguments = {"x": x, "w": w, "ends": ends, "y": y}
    if kernel.name == "by_table":
        blocks = [(e, first) for e in range(count) for first in range(cuts[e], cuts[e + 1], 128)]
        arguments["experts"], arguments["firsts"] = ends.new_tensor(blocks).T.contiguous()
    work = 2 * x.numel() * side
    peer = Side("torch._grouped_mm", lambda: torch._grouped_mm(x, w.mT, ends), work)
    return Workload(kernel, arguments, y, expected, work, "FLOP", peer)


def fp8_blocks(kernel: tilec.Kernel, fast_math: bool = False) -> Workload:
    side, groups = SIDE, SIDE // GROUP
    a, b = (normal(side, side).to(torch.float8_e4m3fn) for _ in range(2))
    a_scales, b_scales = (normal(n, groups, dtype=torch.float32).abs() + 1 for n in (side, groups))
    wide_a = a.double() * a_scales.repeat_interleave(GROUP, 1)
    wide_b = b.double() * b_scales.repeat_interleave(GROUP, 0).repeat_interleave(GROUP, 1)
    y, work, columns = normal(side, side), 2 * side**3, a_scales.T.contiguous().T

    def scaled_mm() -> None:
        torch._scaled_mm(a, b.T, columns, b_scales.T, out_dtype=y.dtype)

    arguments = {"a": a, "b": b, "a_scales": a_scales, "b_scales": b_scales, "y": y}
    peer, expected = Side("torch._scaled_mm", scaled_mm, work), wide_a @ wide_b.T
    return Workload(kernel, arguments | {"fast_math": fast_math}, y, expected, work, "FLOP", peer)


def int4_weights(kernel: tilec.Kernel) -> Workload:
    """16 rows. Both sides count the bytes of bf16 weights, so the ratio is that of their times."""
    n, k = WEIGHTS
    x, scales, y = normal(16, k), normal(n, k // GROUP), normal(16, n)
    words = x.new_empty(n, k // 8, dtype=torch.int32).random_(-(2**31), 2**31)
    nibbles = (words[..., None] >> torch.arange(0, 32, 4, device=x.device)).flatten(1) & 15
    weights = (nibbles - 8) * scales.repeat_interleave(GROUP, 1)
    peer = Side("cuBLAS in bf16", lambda: x @ weights.T, weights.nbytes)
    arguments = {"x": x, "words": words, "scales": scales, "y": y}
    return Workload(kernel, arguments, y, x.double() @ weights.double().T, peer.work, "B", peer)


def attention(kernel: tilec.Kernel) -> Workload:
    """The peer is plain causal attention."""
    batch, heads, length, size = ATTENTION[128]
    q, k, v, o = (normal(batch * heads, length, size) for _ in range(4))
    slopes = 2 ** -torch.linspace(1, 8, len(q), dtype=torch.float32, device=q.device)
    places = torch.arange(length, device=q.device)
    behind = places[:, None] - places

    def head(h: int) -> Tensor:
        scores = q[h].double() @ k[h].double().T / size**0.5
        if kernel.name == "sigmoidal":
            return (scores - math.log(length)).sigmoid().tril() @ v[h].double()
        scores = SOFT_CAP * (scores / SOFT_CAP).tanh() - slopes[h].double() * behind
        return scores.masked_fill(behind < 0, -torch.inf).softmax(-1) @ v[h].double()

    work = 2 * q.numel() * length
    peer = cudnn_attention(work, q[None], k[None], v[None], is_causal=True)
    arguments = {"q": q, "k": k, "v": v, "o": o}
    arguments |= {"slopes": slopes, "cap": SOFT_CAP} if kernel.name == "capped" else {}
    expected = torch.stack([head(h) for h in range(len(q))])
    return Workload(kernel, arguments, o, expected, work, "FLOP", peer)


def gated_matmul(kernel: tilec.Kernel) -> Workload:
    (n, k), m = WEIGHTS, 2048
    x, gate, up, y = normal(m, k) / k**0.5, normal(n, k), normal(n, k), normal(m, n)
    silu, work = functional.silu, 4 * m * n * k
    peer = Side("PyTorch, unfused", lambda: silu(x @ gate.T) * (x @ up.T), work)
    expected = silu(x.double() @ gate.double().T) * (x.double() @ up.double().T)
    arguments = {"x": x, "gate": gate, "up": up, "y": y}
    return Workload(kernel, arguments, y, expected, work, "FLOP", peer)


def residual_matmul(kernel: tilec.Kernel) -> Workload:
    x, w, residual, y = normal(SIDE, SIDE) / SIDE**0.5, *(normal(SIDE, SIDE) for _ in range(3))
    gain, work = normal(SIDE), 2 * SIDE**3
    peer = Side("PyTorch, unfused", lambda: torch.addcmul(residual, x @ w.T, gain), work)
    expected = residual.double() + x.double() @ w.double().T * gain.double()
    arguments = {"x": x, "w": w, "gain": gain, "residual": residual, "y": y}
    return Workload(kernel, arguments, y, expected, work, "FLOP", peer)


def biased_attention(kernel: tilec.Kernel) -> Workload:
    batch, heads, length, size = ATTENTION[128]
    q, k, v, o = (normal(batch * heads, length, size) for _ in range(4))
    slopes = 2 ** -torch.linspace(1, 8, len(q), dtype=torch.float32, device="cuda")
    mask = flex.create_block_mask(lambda b, h, i, j: i >= j, None, None, length, length)
    attend = torch.compile(flex.flex_attention)

    def bias(score: Any, b: Any, h: Any, i: Any, j: Any) -> Any:
        return score - slopes[h] * (i - j)

    work = 2 * q.numel() * length
    peer = Side("flex_attention", lambda: attend(q[None], k[None], v[None], bias, mask), work)
    arguments = {"q": q, "k": k, "v": v, "slopes": slopes, "o": o}
    expected = attend_in_float64(q, k, v, True, slopes)
    return Workload(kernel, arguments, o, expected, work, "FLOP", peer)


def as_written(file: Path, entry: str, make: Callable[[tilec.Kernel], Workload]) -> Workload:
    return make(tilec.load(file)[entry])


def shuffled(file: Path, entry: str, make: Callable[[tilec.Kernel], Workload]) -> Workload:
    workload, chance = as_written(file, entry, make), random.Random(entry)
    tuned = compare.prepare(gpu.machine(), workload, {})
    assert isinstance(tuned.func, tilec.Kernel)
    tuned.func.tune(**tuned.keywords, seconds=TUNING_SECONDS)

    def shuffle(match: re.Match[str]) -> str:
        choices = match[1].split(", ")
        return f"tune({', '.join(chance.sample(choices, len(choices)))})"

    module = tilec.compile(re.sub(r"tune\(([^)]*)\)", shuffle, file.read_text()), file)
    peer = Side("the tuner's best", tuned, workload.work)
    return dataclasses.replace(workload, kernel=module[entry], peer=peer)


ROWS: dict[str, tuple[Path, str, Callable[[tilec.Kernel], Workload]]] = {
    "conv_windows": (KERNELS / "convolution.tile", "by_windows", convolution),
    "conv_indices": (KERNELS / "convolution.tile", "by_indices", convolution),
    "experts_search": (KERNELS / "experts.tile", "by_search", experts),
    "experts_table": (KERNELS / "experts.tile", "by_table", experts),
    "fp8": (KERNELS / "low_precision.tile", "fp8_blocks", fp8_blocks),
    "fp8_fast": (KERNELS / "low_precision.tile", "fp8_blocks", partial(fp8_blocks, fast_math=True)),
    "int4": (KERNELS / "low_precision.tile", "int4_weights", int4_weights),
    "capped_attention": (KERNELS / "attention.tile", "capped", attention),
    "sigmoid_attention": (KERNELS / "attention.tile", "sigmoidal", attention),
    "gated_matmul": (EXAMPLES / "gated_matmul.tile", "gated_matmul", gated_matmul),
    "residual_matmul": (EXAMPLES / "residual_matmul.tile", "residual_matmul", residual_matmul),
    "biased_attention": (EXAMPLES / "biased_attention.tile", "biased_attention", biased_attention),
}
PEERS = {name: partial(as_written, *row) for name, row in ROWS.items()}
SHUFFLED = {f"{name}_shuffled": partial(shuffled, *row) for name, row in ROWS.items()}
SUITE = compare.Suite(
    gpu.machine,
    {**PEERS, **SHUFFLED},
    limit=60,
    groups={"peers": list(PEERS), "shuffled": list(SHUFFLED)},
)

if __name__ == "__main__":
    sys.exit(compare.main(SUITE, __doc__))
