"""Times a warm launch from Python beside Triton's: the sum of two short vectors on an NVIDIA GPU.

Needs the tilec package, and PyTorch with CUDA and Triton. The GPU outruns the host, so the time
is the host's. The sides take turns at bursts of launches, and each has its median.
"""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl

import tilec

LENGTH = 1024
BURST = 1000
ROUNDS = 21

add = tilec.compile("""
kernel add(a: in f32[N], b: in f32[N], y: out f32[N]) {
    grid i in 0..N by 1024;
    y[i +: 1024] = a[i +: 1024] + b[i +: 1024];
}""").add


@triton.jit  # type: ignore[untyped-decorator]
def triton_add(a, b, y, n, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(a + i, i < n) + tl.load(b + i, i < n), i < n)


def burst(launch: Callable[[], Any]) -> float:
    start = time.perf_counter()
    for _ in range(BURST):
        launch()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / BURST


def main() -> int:
    a, b, y = torch.randn(3, LENGTH, device="cuda")

    def triton_into() -> Any:
        triton_add[(1,)](a, b, y, LENGTH, 1024)
        return y

    def triton_new() -> Any:
        new = torch.empty_like(a)
        triton_add[(1,)](a, b, new, LENGTH, 1024)
        return new

    sides: dict[tuple[str, str], Callable[[], Any]] = {
        ("given", "Triton"): triton_into,
        ("given", "tilec, a kernel"): lambda: add(a, b, y),
        ("given", "tilec.add"): lambda: tilec.add(a, b, y=y),
        ("given", "torch.add"): lambda: torch.add(a, b, out=y),
        ("new", "Triton"): triton_new,
        ("new", "tilec, a kernel"): lambda: add(a, b),
        ("new", "tilec.add"): lambda: tilec.add(a, b),
        ("new", "torch.add"): lambda: torch.add(a, b),
    }
    for side, launch in sides.items():
        a.normal_()
        if not torch.equal(launch().cpu(), a.cpu() + b.cpu()):
            sys.exit(f"{side} gives a wrong result")

    rounds = [{side: burst(launch) for side, launch in sides.items()} for _ in range(ROUNDS)]
    seconds = {side: statistics.median(times[side] for times in rounds) for side in sides}
    print(f"{'output':<7} {'side':<16} {'time':>9} {'of Triton':>10}")
    for (output, name), own in seconds.items():
        print(f"{output:<7} {name:<16} {own * 1e6:6.2f} us {own / seconds[output, 'Triton']:10.2f}")
    print(
        f"{tilec.device('cuda').description}, tilec {tilec.__version__}, "
        f"Triton {triton.__version__}, PyTorch {torch.__version__}, Python {sys.version.split()[0]}"
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
