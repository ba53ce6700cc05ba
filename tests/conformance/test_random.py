"""Seeded random kernels and shapes. $TILEC_TEST_SEEDS=500 searches further."""

import math
import random
from pathlib import Path

import numpy as np
import pytest

from harness import SEEDS, integers, normal
from programs import compare
from programs.statements import generate

from .bodies import check_expressions
from .precision import LIBRARY_TYPES
from .test_attention import check_attention
from .test_matmul import check_matmul
from .test_rows import NORMS, SHARED, check_rows
from .views import LAYOUTS, WRITABLE, lay_out, load, window

pytestmark = pytest.mark.conformance

FOUND = Path(compare.__file__).parent / "found"
LARGEST_TILE = 2048  # elements: fits the smallest GPU's shared memory in any mix


class RandomKernel:
    """Writes a body one random step at a time, and computes each tile with NumPy beside it.

    Every tile is f32 and holds whole numbers up to 100, which any type keeps exactly. A step takes
    a tile and gives the text and value of a new one, or None if the tile does not suit it.
    """

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines, self.arguments, self.tiles, self.unused = [], {}, {}, []

    def extent(self, most=64):
        return self.random.choice([n for n in (1, 2, 4, 8, 16, 16, 32, 32, 64, 64) if n <= most])

    def argument(self, value):
        name = f"p{len(self.arguments)}_"
        self.arguments[name] = value
        return name

    def tensor(self, shape, dtype):
        array = integers(tuple(shape), dtype, self.random.random())
        array = lay_out(array, self.random.choice(("dense",) * 6 + LAYOUTS))
        return self.argument(array), array

    def load(self, shape, dtype=None):
        dtype = dtype or self.random.choice(["f32", "f16", "bf16", "i8"])
        name, array = self.tensor(
            [max(n + self.random.choice([0, 0, 8, -1]), 1) for n in shape], dtype
        )
        starts = [self.random.choice([0, 0, 0, 0, 1, -1]) * (n > 2) for n in shape]
        indices = ", ".join(f"{start} +: {n}" for start, n in zip(starts, shape, strict=True))
        return f"{name}[{indices}]", window(array, starts, shape)

    def define(self, text, value):
        if np.abs(value).max() > 100:
            text, value = f"i32({text}) % 13", np.fmod(value, 13)
        name = f"t{len(self.tiles)}"
        self.lines.append(f"let {name} = f32({text});")
        self.tiles[name] = np.asarray(value, np.float64)
        self.unused.append(name)

    def partner(self, suits, shape):
        """An earlier tile whose shape suits, or else a new one of this shape."""
        names = [name for name, value in self.tiles.items() if suits(value.shape)]
        if names and self.random.random() < 0.7:
            name = self.random.choice(names)
            return name, self.tiles[name]
        text, value = self.load(shape)
        return f"f32({text})", value

    def combine(self, t, x):
        def broadcasts(shape):
            pairs = zip(shape[::-1], x.shape[::-1], strict=False)
            return all(a == b or 1 in (a, b) for a, b in pairs)

        u, y = self.partner(broadcasts, [self.random.choice([n, n, 1]) for n in x.shape])
        return self.random.choice(
            [
                (f"{t} - {u}", x - y),
                (f"{t} * {u}", x * y),
                (f"{t} > 0.0 ? {u} : {t}", np.where(x > 0, y, x)),
            ]
        )

    def position(self, t, x):
        axis = self.random.randrange(x.ndim)
        shape = [n if i == axis else 1 for i, n in enumerate(x.shape)]
        text = f"reshape(iota({shape[axis]}), {str(shape)[1:-1]})"
        return f"{t} + f32({text})", x + np.arange(shape[axis]).reshape(shape)

    def reduce(self, t, x):
        axis, name = self.random.randrange(x.ndim), self.random.choice(["sum", "amax", "argmin"])
        text, value = f"f32({name}({t}, {axis}))", getattr(np, name)(x, axis, keepdims=True)
        return self.random.choice([(text, value), (f"{t} - {text}", x - value)])

    def scan(self, t, x):
        axis = self.random.randrange(x.ndim)
        return f"cumsum({t}, {axis})", x.cumsum(axis)

    def reshape(self, t, x):
        shape = [1] * self.random.choice([1, 2, 2, 2, 3, 4])
        while math.prod(shape) < x.size:
            shape[self.random.randrange(len(shape))] *= 2
        return f"reshape({t}, {str(shape)[1:-1]})", x.reshape(shape)

    def transpose(self, t, x):
        return (f"transpose({t})", x.swapaxes(-1, -2)) if x.ndim > 1 else None

    def broadcast(self, t, x):
        shape = [n if n > 1 else self.extent() for n in (x.shape if x.ndim > 1 else (1, *x.shape))]
        return f"broadcast({t}, {str(shape)[1:-1]})", np.broadcast_to(x, shape)

    def slice(self, t, x):
        sizes = [max(n // self.random.choice([1, 1, 2, 4]), 1) for n in x.shape]
        starts = [self.random.randrange(0, n, size) for n, size in zip(x.shape, sizes, strict=True)]
        indices = ", ".join(f"{start} +: {n}" for start, n in zip(starts, sizes, strict=True))
        return f"{t}[{indices}]", window(x, starts, sizes)

    def concat(self, t, x):
        axis, (u, y) = self.random.randrange(x.ndim), self.partner(x.shape.__eq__, x.shape)
        return f"concat({t}, {u}, {axis})", np.concatenate([x, y], axis)

    def gather(self, t, x):
        if x.ndim > 3:
            return None
        name, table = self.tensor((7, 8), "f16")
        if self.random.random() < 0.5:
            return f"{name}[i32({t}), 3]", load(table, x.astype(int), 3)
        return f"{name}[i32({t}), 0 +: 8]", load(table, x.astype(int)[..., None], np.arange(8))

    def dot(self, t, x):
        if x.ndim != 2 or max(x.shape) > 128:
            return None
        dtype = self.random.choice(["f16", "f16", "bf16", "bf16", "f32", "i8"])
        other = self.extent(LARGEST_TILE // max(x.shape))
        if self.random.random() < 0.6:
            u, y = self.partner(lambda s: len(s) == 2 and s[0] == x.shape[1], (x.shape[1], other))
            return f"dot({dtype}({t}), {dtype}({u}))", x @ y
        u, y = self.load((other, x.shape[0]), dtype)
        return f"dot({u}, {dtype}({t}))", y @ x

    def loop(self, t, x):
        """Adds a chain of products of loaded windows to the tile."""
        if x.ndim != 2 or max(x.shape) > 128:
            return None
        (m, n), dtype = x.shape, self.random.choice(["f16", "bf16", "f32"])
        step = self.extent(LARGEST_TILE // max(m, n))
        depth = self.random.randrange(7) * step + self.random.choice([0, 0, 8, 3])
        (a, left), (b, right) = self.tensor((m, depth), dtype), self.tensor((depth, n), dtype)
        acc = f"acc{len(self.lines)}"
        product = f"dot({a}[0 +: {m}, k +: {step}], {b}[k +: {step}, 0 +: {n}])"
        self.lines.append(f"var {acc} = {t};")
        self.lines.append(f"for k in 0..{a.upper()}1 by {step} {{ {acc} += {product}; }}")
        return acc, x + left.astype(float) @ right.astype(float)

    def branch(self, t, x):
        (u, y), name = self.partner(x.shape.__eq__, x.shape), f"chosen{len(self.lines)}"
        taken = self.random.randrange(2)
        self.lines.append(f"var {name} = {t};")
        self.lines.append(f"if {self.argument(taken)} == 1 {{ {name} = {u} - amax({t}, 0); }}")
        return name, y - x.max(0) if taken else x

    def grow(self, count):
        steps = [self.combine, self.combine, self.position, self.reduce, self.reduce, self.scan]
        steps += [self.reshape, self.transpose, self.transpose, self.broadcast, self.slice]
        steps += [self.concat, self.gather, self.dot, self.dot, self.dot, self.loop, self.branch]
        rows = self.extent()
        self.define(*self.load((rows, self.extent(LARGEST_TILE // rows))))
        while len(self.tiles) < count:
            name = self.random.choice([*self.tiles, *self.unused * 4])
            made = self.random.choice(steps)(name, self.tiles[name])
            if made and made[1].size <= LARGEST_TILE:
                self.unused = [other for other in self.unused if other != name]
                self.define(*made)


@pytest.mark.devices("sim*", "metal*", "vulkan*", "cpu*", "gpu")
@pytest.mark.in_turn
@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_program(device, seed):
    source = str(generate(seed, device.name))
    print(source)
    if refusal := compare.check(device, source):
        pytest.skip(refusal.splitlines()[0])


@pytest.mark.parametrize("path", sorted(FOUND.glob("*.tile")), ids=lambda path: path.stem)
def test_a_program_that_once_failed(device, path):
    """Its first line names the device that it failed on. Another may refuse it."""
    source = path.read_text()
    if refusal := compare.check(device, source):
        assert f" {device.name} " not in source.splitlines()[0], refusal


@pytest.mark.spread(1)
@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_kernel(device, seed):
    """`ref` is the other random programs' judge, and here NumPy is its own."""
    kernel = RandomKernel(seed)
    kernel.grow(12)
    results = {name: kernel.tiles[name] for name in kernel.unused}
    options = {"threads": (0, 64, 128, 256)[seed % 4], "stages": (0, 2, 3)[seed % 3]}
    check_expressions(device, "\n".join(kernel.lines), results, options=options, **kernel.arguments)


@pytest.mark.spread(1)
@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_random_shapes(device, seed):
    chance = random.Random(seed)

    def size(most):
        near_power = (1 << chance.randrange(most.bit_length())) + chance.choice([-1, 0, 0, 1, 8])
        return max(chance.choice([near_power, chance.randrange(most)]), 1)

    def layouts(inputs):
        return [chance.choice(("dense", "padded") * 3 + LAYOUTS) for _ in range(inputs)] + [
            chance.choice(WRITABLE)
        ]

    dtype = chance.choice(LIBRARY_TYPES)
    batch = tuple(chance.randint(1, 2) for _ in range(chance.randrange(3)))
    if seed % 3 == 0:
        m, n, k = size(140), size(140), size(200)
        check_matmul(device, dtype, (*batch, m, k), (k, n), " ".join(layouts(2)))
    elif seed % 3 == 1:
        groups, width = chance.randint(1, 2), size(100)
        q, kv = (1, groups * chance.randint(1, 2), size(140), width), (1, groups, size(200), width)
        causal = chance.random() < 0.5
        check_attention(device, dtype, q, kv, " ".join(layouts(3)), causal=causal)
    else:
        name = chance.choice(NORMS + SHARED)
        for_x, for_y = layouts(1)
        x = lay_out(normal((*batch, size(8), size(5000)), dtype), for_x)
        check_rows(device, name, x, for_y)
