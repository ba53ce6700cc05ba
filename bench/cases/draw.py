"""The random choices from which a case is made, and what a case is."""

import dataclasses
import math
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

import tilec
from compare import Side

T = TypeVar("T")

TYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "i8": torch.int8,
    "i32": torch.int32,
    "f8e4m3": torch.float8_e4m3fn,
}
FLOATS = {"cuda": {"bf16": 5, "f16": 3, "f32": 2}, "cpu": {"f32": 8, "bf16": 2}}
LAYOUTS = {"dense": 15, "padded": 2, "transposed": 2, "misaligned": 1}


@dataclasses.dataclass(frozen=True)
class Case:
    """A call of an operation, without its outputs. The first output is compared with `exact`."""

    arguments: dict[str, Any]
    exact: Callable[[], Tensor]  # in float64
    work: float
    unit: str  # "FLOP" or "B"
    peers: Sequence[Side]  # the fastest counts; with none, a copy of as many bytes does
    mistake: Callable[[Mapping[str, Tensor]], str | None] = lambda _: None  # in the other outputs
    slack: float = 1e-4  # the relative error that is allowed beyond the rounding of the result


class Draw:
    """Makes the choices of one case from its seed, and describes them in `notes`."""

    def __init__(self, seed: str, device: str, elements: float, flops: float) -> None:
        """A case may have about so many elements in a tensor, and so many operations in all."""
        self.device, self.elements, self.flops = device, elements, flops
        self.random = random.Random(seed)
        self.generator = torch.Generator(device).manual_seed(self.random.getrandbits(32))
        self.notes: list[str] = []

    def note(self, **values: object) -> None:
        self.notes += [f"{name}={value}" for name, value in values.items()]

    def pick(self, weights: Mapping[T, float]) -> T:
        return self.random.choices(list(weights), list(weights.values()))[0]

    def option(self, name: str, weights: Mapping[T, float]) -> T:
        """The first choice is the usual one, and gets no note."""
        value = self.pick(weights)
        if value != next(iter(weights)):
            self.note(**{name: value})
        return value

    def flag(self, name: str, probability: float) -> bool:
        chosen = self.random.random() < probability
        if chosen:
            self.notes.append(name)
        return chosen

    def dtype(self, **more: float) -> torch.dtype:
        """One of the device's usual floats, or of these types."""
        name = self.pick({**FLOATS[self.device], **more})
        self.notes.append(name)
        return TYPES[name]

    def extent(self, low: int, high: int, multiple: int = 1) -> int:
        """Log-uniform, and as in real programs mostly a power of two or a multiple of 64."""
        size = low * (high / low) ** self.random.random()
        step = self.pick({2 ** round(math.log2(size)): 4, 64 if size > 128 else 8: 4, 1: 2})
        step = math.lcm(step if step < 2 * size else 1, multiple)
        return max(round(size / step), 1) * step

    def extents(self, share: Callable[..., float], **axes: tuple[int, ...]) -> list[int]:
        """One for each axis, such that their share of the budget is at most 1 and not trivial."""
        while True:
            values = [self.extent(*limits) for limits in axes.values()]
            if 2**-10 <= share(*values) <= 1:
                self.note(**dict(zip(axes, values, strict=True)))
                return values

    def rows(self, shortest: int = 16, longest: int = 2**18) -> list[int]:
        """The shape of a matrix that is worked on row by row."""
        return self.extents(lambda m, n: m * n / self.elements, M=(1, 2**20), N=(shortest, longest))

    def integers(self, high: int, *shape: int) -> Tensor:
        return torch.randint(high, shape, generator=self.generator, device=self.device)

    def permutation(self, count: int) -> Tensor:
        return torch.randperm(count, generator=self.generator, device=self.device)

    def normal(self, dtype: torch.dtype, *shape: int, scale: float = 1) -> Tensor:
        values = torch.empty(shape, dtype=torch.float32, device=self.device)
        values.normal_(0, scale if dtype.is_floating_point else 20, generator=self.generator)
        return values.to(dtype)

    def strided(self, name: str, dense: Tensor, layouts: Mapping[str, float] = LAYOUTS) -> Tensor:
        """The same values in one of the layouts that slicing and transposing give."""
        *outer, width = dense.shape
        match self.option(name, layouts):
            case "padded":
                return dense.new_empty(*outer, width + 64)[..., :width].copy_(dense)
            case "transposed":
                return dense.mT.contiguous().mT
            case "misaligned":
                return dense.new_empty(dense.numel() + 1)[1:].view(dense.shape).copy_(dense)
        return dense

    def quantised(self, rows: int, depth: int) -> tuple[str, Tensor, Tensor]:
        """A format, the bytes of a matrix in it, and its weights according to `gguf`."""
        import gguf

        formats = next(p.choices for p in tilec.library.matmul_quant.parameters if p.choices)
        undecoded = ("none", "q1_0", "q2_0")  # by `gguf`
        name = self.random.choice([each for each in formats if each not in undecoded])
        self.note(format=name)
        kind = gguf.GGMLQuantizationType[name.upper()]
        length, size = gguf.GGML_QUANT_SIZES[kind]

        # Whatever the format, some blocks of random bytes have scales of an ordinary size.
        blocks = self.integers(256, 8192, size).to(torch.uint8)
        weights = torch.from_numpy(gguf.quants.dequantize(blocks.cpu().numpy(), kind))
        largest = weights.to(self.device).abs().amax(1)
        ordinary = ((largest > 0.01) & (largest < 2)).nonzero()[:, 0]
        chosen = ordinary[self.integers(len(ordinary), rows, depth // length)]
        return name, blocks[chosen].flatten(1), weights.to(self.device)[chosen].flatten(1)
