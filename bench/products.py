"""Times the quantised products of one layer of Llama 3 8B beside bf16 cuBLAS, on an NVIDIA GPU.

Each of the four shapes is timed in a CUDA graph that goes round more matrices than the L2 cache
holds, and the four times are added up. Needs PyTorch with CUDA, and gguf.
"""

import argparse
import functools
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

import quants
import tilec
from compare import COMPILE_OPTIONS, parse_variant, worst_row_error

SHAPES = [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)]
ROUND_BYTES = 300 << 20
DISTINCT_ROWS = 509  # a prime, so that no two tiles are alike
TOLERANCE = 1e-2


def microseconds(launch: Callable[[torch.Tensor], object], matrix: torch.Tensor) -> float:
    """Of one launch on a copy of the matrix."""
    copies = [matrix.clone() for _ in range(max(ROUND_BYTES // matrix.nbytes, 4))]
    graph, times = torch.cuda.CUDAGraph(), []
    launch(matrix)
    with torch.cuda.graph(graph):
        for copy in copies:
            launch(copy)
    for _ in range(6):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        time.sleep(0.005)
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1000 / len(copies))
    return float(statistics.median(times))


@functools.cache
def weights(name: str, columns: int, depth: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The bytes of all rows, and the values of those that the others repeat."""
    w, values = quants.random_weights(name, DISTINCT_ROWS, depth)
    rows = torch.arange(columns) % DISTINCT_ROWS
    return torch.from_numpy(w)[rows].cuda(), torch.from_numpy(values).cuda().double()


def ours(name: str, a: torch.Tensor, columns: int, variant: dict[str, Any]) -> float:
    w, values = weights(name, columns, a.shape[1])
    c = torch.full((len(a), columns), torch.nan, dtype=a.dtype, device="cuda")
    options = {key: value for key, value in variant.items() if key in COMPILE_OPTIONS}
    named = {key: value for key, value in variant.items() if key not in options}
    kernel = tilec.library["matmul_quant"].with_options(**options)
    launch = functools.partial(kernel, a, c=c, format=name, **named)
    launch(w)
    expected = (a.double() @ values.T)[:, torch.arange(columns) % DISTINCT_ROWS]
    if not (error := worst_row_error(c.double(), expected)) <= TOLERANCE:
        raise tilec.Error(f"wrong result: a row has a relative error of {error:.2g}")
    return microseconds(launch, w)


def theirs(a: torch.Tensor, columns: int) -> float:
    a, c = a.bfloat16(), torch.empty(len(a), columns, dtype=torch.bfloat16, device="cuda")
    matrix = torch.randn(columns, a.shape[1], dtype=torch.bfloat16, device="cuda")
    return microseconds(lambda w: torch.mm(a, w.T, out=c), matrix)


def report(label: str, times: list[float], peer: list[float]) -> None:
    each = " + ".join(f"{time:6.1f}" for time in times)
    print(f"{label:52} {each} = {sum(times):7.1f} us  {sum(peer) / sum(times):.2f} x", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--formats", nargs="+", default=["q4_0", "q4_k"])
    parser.add_argument("--rows", nargs="+", type=int, default=[1, 8, 16, 64, 512, 2048])
    parser.add_argument("--type", default="float16", help="of the activations and the results")
    parser.add_argument("--variants", nargs="+", default=[""], help='such as "SPLITS=4 stages=3"')
    given, failures = parser.parse_args(), 0
    print(torch.cuda.get_device_name())
    for rows in given.rows:
        dtype = getattr(torch, given.type)
        inputs = [(torch.randn(rows, k, dtype=dtype, device="cuda"), n) for n, k in SHAPES]
        peer = [theirs(a, columns) for a, columns in inputs]
        report(f"M={rows} cuBLAS in bf16", peer, peer)
        for name in given.formats:
            for text in given.variants:
                try:
                    times = [ours(name, *operands, parse_variant(text)) for operands in inputs]
                    report(f"M={rows} {name} {text}", times, peer)
                except tilec.Error as error:
                    print(f"M={rows} {name} {text}: {error}")
                    failures += 1
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
