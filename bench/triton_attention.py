"""The peer of ready.py. Given the rounds and a shape, it writes its cold starts' seconds as JSON.

Triton compiles a launcher in C for each signature, and then the kernel. It is timed with an empty
cache, and with one that has the launcher already.
"""

import json
import os
import sys
import tempfile
import time
from typing import Any

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

TILE = 128


@triton.jit  # type: ignore[untyped-decorator]
def attention(  # type: ignore[no-untyped-def]
    q, k, v, o, length, scale, tile: tl.constexpr, size: tl.constexpr, turn: tl.constexpr
):
    """The last argument only makes each round a variant that the process has not met."""
    first_key = tl.program_id(1) * length
    first_query = first_key + tl.program_id(0) * tile
    queries = q.load([first_query, 0])
    highest = tl.full((tile, 1), float("-inf"), tl.float32)
    total = tl.zeros((tile, 1), tl.float32)
    sums = tl.zeros((tile, size), tl.float32)
    for key in range(first_key, first_key + length, tile):
        scores = tl.dot(queries, tl.trans(k.load([key, 0]))) * scale
        higher = tl.maximum(highest, tl.max(scores, 1)[:, None])
        weights = tl.exp2(scores - higher)
        fade = tl.exp2(highest - higher)
        total = total * fade + tl.sum(weights, 1)[:, None]
        sums = tl.dot(weights.to(tl.bfloat16), v.load([key, 0]), sums * fade)
        highest = higher
    o.store([first_query, 0], (sums / total).to(tl.bfloat16))


def launch_first(tensors: list[Any], variant: int) -> float:
    q, k, v, o = tensors
    batch, heads, length, size = q.shape
    views = [TensorDescriptor.from_tensor(each.view(-1, size), [TILE, size]) for each in tensors]
    scale, grid = 1.4426950408889634 / size**0.5, (length // TILE, batch * heads)
    o.zero_()
    torch.cuda.synchronize()

    start = time.perf_counter()
    attention[grid](*views, length, scale, TILE, size, variant, num_warps=8, num_stages=3)
    seconds = time.perf_counter() - start

    q, k, v, o = (each.cpu().double() for each in tensors)
    expected = (q @ k.mT / size**0.5).softmax(-1) @ v
    if not (o - expected).norm() <= 2.0**-7 * expected.norm():
        sys.exit("Triton's result is wrong")
    return seconds


def main() -> None:
    rounds, *shape = map(int, sys.argv[1:])
    tensors = [torch.randn(shape).bfloat16().cuda() for _ in range(4)]
    empty, with_launcher = [], []
    for turn in range(1 + rounds):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["TRITON_CACHE_DIR"] = folder
            empty.append(launch_first(tensors, 2 * turn))
            with_launcher.append(launch_first(tensors, 2 * turn + 1))
    print(json.dumps({"empty cache": empty[1:], "launcher cached": with_launcher[1:]}))


if __name__ == "__main__":
    main()
