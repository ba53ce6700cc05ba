"""Times the library's operations in f16 through Vulkan, beside cuBLAS, cuDNN and a plain copy.

Needs an NVIDIA GPU, PyTorch with CUDA, and gguf. $TILEC_DEVICE may name the device, so as to
change its features: vulkan:0:+matrix2.
"""

import functools
import os
import sys
from pathlib import Path

import numpy as np
import torch

sys.path.append(str(Path(__file__).resolve().parent.parent / "build" / "python"))
import compare
import gpu
import tilec

CLEAR = "kernel clear(x: out i32[N]) { grid i in 0..N by 4096; x[i +: 4096] = zeros(i32, 4096); }"


class Vulkan(gpu.Gpu):
    """Our side works on copies of PyTorch's tensors, and has its own events."""

    dtype = torch.float16

    def open_stream(self) -> tilec.Stream:
        self.device = tilec.device(os.environ.get("TILEC_DEVICE") or "vulkan")
        self.copies: dict[int, tilec.Array] = {}
        filler = tilec.empty(gpu.FILLER_WORDS, tilec.i32, self.device)
        self.clear = functools.partial(tilec.compile(CLEAR).clear, filler)
        return self.device.stream

    def borrow(self, array: torch.Tensor) -> tilec.Array:
        """For a tensor without gaps, in any order of axes."""
        order = np.argsort(np.negative(array.stride()), stable=True)
        dense = tilec.asarray(array.permute(*order).cpu(), device=self.device)
        copy = self.copies[array.data_ptr()] = dense.transpose(order.argsort())
        return copy

    def collect(self, array: torch.Tensor) -> None:
        array.copy_(torch.from_numpy(self.copies[array.data_ptr()].numpy()))

    def time(self, launch: compare.Launch, count: int) -> list[float]:
        if not isinstance(getattr(launch, "func", None), tilec.Kernel):  # a peer's
            return super().time(launch, count)
        events = []
        for _ in range(count):
            self.clear()
            start = self.stream.record()
            launch()
            events.append((start, self.stream.record()))
        return [start.seconds_until(end) for start, end in events]


@functools.cache
def machine() -> Vulkan:
    return Vulkan()


if __name__ == "__main__":
    sys.exit(compare.main(compare.Suite(machine, gpu.SUITE.workloads), __doc__))
