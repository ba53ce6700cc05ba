"""Times the library's operations in f16 through Vulkan, beside cuBLAS, cuDNN and a plain copy.

Needs an NVIDIA GPU, PyTorch with CUDA, and ml_dtypes. $TILEC_DEVICE may name the device, so as to
change its features: vulkan:0:+matrix2.
"""

import functools
import os
import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tools"))
import compare
import ctilec
import gpu

CLEAR = "kernel clear(x: out i32[N]) { grid i in 0..N by 4096; x[i +: 4096] = zeros(i32, 4096); }"


def storage_of(array: torch.Tensor) -> torch.Tensor:
    """For a tensor without gaps, in any order of axes."""
    return array.as_strided((array.numel(),), (1,))


class Vulkan(gpu.Gpu):
    """Our side works on copies of PyTorch's tensors, and has its own events."""

    dtype = torch.float16

    def open_stream(self) -> ctilec.Stream:
        self.device = ctilec.Device(os.environ.get("TILEC_DEVICE") or "vulkan")
        self.copies: dict[int, ctilec.Buffer] = {}
        filler = ctilec.Arguments(x=self.device.empty((gpu.FILLER_WORDS,), "i32"))
        stream = self.device.stream
        self.clear = functools.partial(stream.launch, ctilec.Module(CLEAR).kernel(), filler)
        return stream

    def borrow(self, array: torch.Tensor) -> ctilec.Tensor:
        buffer = self.copies[array.data_ptr()] = ctilec.Buffer(self.device, array.nbytes)
        buffer.write(storage_of(array).cpu().numpy())
        return ctilec.Tensor(buffer, gpu.type_of(array), tuple(array.shape), array.stride())

    def collect(self, array: torch.Tensor) -> None:
        data = self.copies[array.data_ptr()].read().view(gpu.type_of(array))
        storage_of(array).copy_(torch.from_numpy(data))

    def time(self, launch: compare.Launch, count: int) -> list[float]:
        if getattr(launch, "func", None) != self.stream.launch:  # a peer's
            return super().time(launch, count)
        events = [[ctilec.Event(self.device) for _ in range(2)] for _ in range(count)]
        for start, end in events:
            self.clear()
            self.stream.record(start)
            launch()
            self.stream.record(end)
        return [end.seconds_since(start) for start, end in events]


@functools.cache
def machine() -> Vulkan:
    return Vulkan()


if __name__ == "__main__":
    sys.exit(compare.main(compare.Suite(machine, gpu.SUITE.workloads), __doc__))
