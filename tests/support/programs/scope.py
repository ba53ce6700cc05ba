"""What a random program has so far, and how it reaches into tensors."""

import math
import random
from dataclasses import dataclass

from conformance.views import LAYOUTS, WRITABLE

from .tree import Tensor, is_float

COMMON_TYPES = ("f32", "f16", "bf16", "i32")
OTHER_TYPES = ("i8", "u8", "i16", "u16", "u32", "i64", "u64", "f8e4m3", "f8e5m2", "f64")
MAX_TENSORS = 32  # after which loads and stores make do with those there are


@dataclass(frozen=True)
class Counter:
    """An index of the grid or of a loop: a multiple of `step`, from 0 to just below `end`."""

    name: str
    step: int
    end: int

    @property
    def trips(self):
        return -(-self.end // self.step)


class Scope:
    """Each program has its own taste in sizes, types and operations. One that leaves most of them
    out goes deeper into the rest than an even mixture ever would."""

    def __init__(self, seed, longest):
        self.random = random.Random(seed)
        sizes = self.pick(
            [(1, 2, 4, 8, 16), (2, 8, 16, 32), (16, 32, 64), (32, 64, 64, 128), (64, 128), (4, 256)]
        )
        if self.chance(0.3):
            sizes = self.pick(
                [(1, 3, 5, 6, 12), (7, 16, 24, 33), (48, 64, 80, 96), (64, 112, 128, 192)]
            )
        self.sizes = [min(self.pick(sizes), longest) for _ in range(3)]
        self.largest = max(2048, min(max(self.sizes) * sorted(self.sizes)[1], 8192))
        self.largest_batch = longest // 8  # of a product, which the compiler unrolls
        self.types = [
            *self.random.sample(COMMON_TYPES, 2),
            *self.random.sample(OTHER_TYPES, self.pick([0, 0, 1, 2])),
        ]
        self.crowded = self.chance(0.03)  # with more programs than a GPU has cores
        self.oddness = self.pick([0, 0, 0.1, 0.4])  # how often an access is unusual
        self.tastes, self.ends, self.names = {}, {}, 0
        self.tensors, self.values, self.counters = [], [], []

    def pick(self, choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def odd(self):
        return self.chance(self.oddness)

    def choose(self, weights):
        """One of these methods, by its weight and this program's taste for it."""
        for method in weights:
            self.tastes.setdefault(method.__name__, self.pick([0.02, 1, 1, 4]))
        odds = [weight * self.tastes[method.__name__] for method, weight in weights.items()]
        return self.random.choices(list(weights), odds)[0]

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    @property
    def trips(self):
        """How often this place is reached at most, in all programs together."""
        return math.prod(counter.trips for counter in self.counters)

    def size(self, beside=1):
        """A tile's extent that leaves room for this many elements on its other axes."""
        return max(min(self.pick(self.sizes), self.largest // beside), 1)

    def shape(self):
        shape = []
        for _ in range(self.pick([1, 2, 2, 2, 2, 2, 3])):
            shape.append(self.size(math.prod(shape)))
        return tuple(shape)

    def end(self, size):
        """A tensor's extent for tiles of this size. Most agree, as in real kernels."""
        if size not in self.ends or self.odd():
            short = self.pick([0, 0, 8, 8, 1, self.random.randrange(size)]) % size
            self.ends[size] = size * self.pick([1, 2, 2, 3, 5]) - short
        return self.ends[size]

    def tensor(self, access, dtype, shape, wild=False):
        layouts = LAYOUTS if access == "in" else WRITABLE
        layout = self.pick(
            layouts if self.odd() else ["dense", "dense", "padded", "padded", "columns"]
        )
        layout = layout if shape else "dense"
        self.tensors.append(
            Tensor(
                self.name("x" if access == "in" else "y"), access, dtype, tuple(shape), layout, wild
            )
        )
        return self.tensors[-1]

    def source(self, dtype, shape):
        """A tensor to load from, or None if there are too many."""
        alike = [
            t
            for t in self.tensors
            if (t.access, t.dtype, len(t.shape)) == ("in", dtype, len(shape))
        ]
        same = [t for t in alike if t.shape == tuple(shape)]
        if same and self.chance(0.4):
            return self.pick(same)
        if len(self.tensors) >= MAX_TENSORS:
            return self.pick(alike) if alike else None
        return self.tensor("in", dtype, shape, is_float(dtype) and self.odd())

    def window(self, start, size, end):
        """A subscript. Windows whose starts are `size` apart never overlap."""
        text = f"{start} +: {size}"
        return f"{text} until n7 + {self.random.randrange(end + 2) - 7}" if self.odd() else text

    def places_of_its_own(self, shape):
        """Subscripts and extents for a tile that meets no other program's or iteration's."""
        subscripts, extents = [None] * len(shape), [0] * len(shape)
        leading = []
        for counter in self.counters:
            axes = [a for a, size in enumerate(shape) if size == counter.step and not subscripts[a]]
            if not axes or self.odd():
                leading.append((f"{counter.name} / {counter.step}", counter.trips))
                continue
            start = counter.name + self.pick([" - 1", " + 3"]) * self.odd()
            subscripts[axes[0]] = self.window(start, counter.step, counter.end)
            extents[axes[0]] = counter.end
        for axis, size in enumerate(shape):
            if not subscripts[axis]:
                step = self.pick([2, 3]) if self.odd() and self.odd() else 1
                extents[axis] = min(self.end(size), size) * step
                subscripts[axis] = (
                    f"0 +: {size} by {step}" if step > 1 else self.window(0, size, size)
                )
        return [s for s, _ in leading] + subscripts, [e for _, e in leading] + extents
