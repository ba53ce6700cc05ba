"""Random block formats, each with a kernel that multiplies by it and the answer from NumPy.

A row of weights is blocks. A block has an f16 scale, perhaps an f16 offset, some bytes of no
meaning, and codes of 1 to 8 bits. All values are small, so that every result is exact.
"""

import dataclasses
import random

import numpy as np

import ctilec
from harness import integers


@dataclasses.dataclass
class Decoder:
    dtype: str
    bits: int  # of a code
    word: int  # the bytes that the kernel loads as one
    weights: int  # in a block
    gap: int  # bytes between the header and the codes
    centre: int
    has_offset: bool
    interleaved: bool  # neighbours lie in one byte, and not half a block apart
    left: bool  # the weights are the left operand
    tiles: tuple[int, int, int]
    extents: tuple[int, int, int]
    levels: tuple[int, ...] = ()  # which the codes stand for, if not for themselves

    @classmethod
    def draw(cls, seed):
        pick = random.Random(seed).choice
        word, weights = pick([1, 2, 4]), pick([32, 64, 128])
        tiles = pick([8, 16, 64, 128]), pick([64, 64, 128]), pick([128, 256])
        decoder = cls(
            dtype=pick(["f16", "bf16"]),
            bits=pick([1, 2, 4, 4, 8]),
            word=word,
            weights=weights,
            gap=pick([0, 0, 2, 3]) * max(word, 2),
            centre=pick([0, 1, 8]),
            has_offset=pick([False, True]),
            interleaved=pick([False, True]),
            left=pick([False, True]),
            tiles=tiles,
            extents=(pick([1, tiles[0] + 3]), pick([40, tiles[1] + 9]), weights * pick([1, 7, 12])),
        )
        if decoder.bits == 4 and pick([False, True]):
            decoder.levels, decoder.centre = tuple(pick(range(-127, 128)) for _ in range(16)), 0
        return decoder

    @property
    def block_bytes(self):
        return 4 + self.gap + self.weights * self.bits // 8

    def views(self):
        return f"""
            let halves = view(w, f16, K / {self.weights}, {self.block_bytes // 2});
            let blocks = view(w, u{8 * self.word}, K / {self.weights},
                              {self.block_bytes // self.word});"""

    def step(self, columns, depth):
        """Statements that make `codes`, `scales` and `offsets` for the weights at j and k."""
        count, fields = depth // self.weights, 8 * self.word // self.bits
        words, each = self.weights // fields, f"{columns}, {count}"
        spread = (
            f"reshape(words, {each}, {words}, 1) >> u32(iota({fields}) * {self.bits})"
            if self.interleaved
            else f"reshape(words, {each}, 1, {words})"
            f" >> u32(reshape(iota({fields}), {fields}, 1) * {self.bits})"
        )
        header = f"f32(reshape(halves[j +: {columns}, first +: {count}, {{}}], {each}, 1))"
        field = f"i32({spread} & {2**self.bits - 1})"
        return f"""
            let first = k / {self.weights};
            let words = u32(blocks[j +: {columns}, first +: {count},
                                   {(4 + self.gap) // self.word} +: {words}]);
            let codes = reshape({f"i32(LEVELS[{field}])" if self.levels else field} - {self.centre},
                                {each}, {self.weights});
            let scales = {header.format(0)};
            let offsets = {header.format(1) if self.has_offset else "0.0"};"""

    def table(self):
        return f"const LEVELS = i8[{', '.join(map(str, self.levels))}];" if self.levels else ""

    def source_by_sums(self):
        """With no `dot`: each row of `a` is held as integers, and multiplies the codes."""
        columns, depth = self.tiles[1] // 2, 4 * self.tiles[2]
        return f"""{self.table()}
            kernel p(a: in {self.dtype}[M, K], w: in u8[N, R], c: out f32[M, N]) {{
                grid i in 0..M, turn in 0..2;
                {self.views()}
                let row = i8(a[i, 0 +: 2048]);
                for j in turn * {columns}..N by 2 * {columns} {{
                    var acc = zeros(f32, {columns}, {depth // self.weights}, 1);
                    for k in 0..K by {depth} {{
                        {self.step(columns, depth)}
                        let window = take(row, (k & {2048 - depth}) + iota({depth}), 0);
                        let x = i32(reshape(window, -1, {self.weights}));
                        acc += scales * f32(sum(codes * x, 2)) + offsets * f32(sum(x, 1));
                    }}
                    c[i, j +: {columns}] = reshape(sum(acc, 1), -1);
                }}
            }}"""

    def source_by_lanes(self):
        """The same sums with the rows of weights last, and a few rows of `a` at once."""
        rows, columns, depth = self.tiles[0] // 8, self.tiles[1] // 4, self.tiles[2]
        runs = depth // self.weights
        return f"""{self.table()}
            kernel p(a: in {self.dtype}[M, K], w: in u8[N, R], c: out f32[M, N]) {{
                grid i in 0..M by {rows}, j in 0..N by {columns};
                {self.views()}
                var acc = zeros(f32, {rows}, {columns});
                for k in 0..K by {depth} {{
                    {self.step(columns, depth)}
                    let x = reshape(i32(i8(a[i +: {rows}, k +: {depth}])), {rows}, -1, 32, 1);
                    let turned = permute(reshape(codes, {columns}, -1, 32), 1, 2, 0);
                    let dots = reshape(sum(turned * x, 2), {rows}, -1, {columns});
                    let totals = reshape(sum(x, 2), {rows}, -1, 1);
                    let terms = f32(dots) * each_32(scales) + f32(totals) * each_32(offsets);
                    acc += reshape(sum(terms, 1), {rows}, {columns});
                }}
                c[i +: {rows}, j +: {columns}] = acc;
            }}

            fn each_32(values) {{
                let spread = broadcast(values, {columns}, {runs}, {self.weights // 32});
                return transpose(reshape(spread, {columns}, -1));
            }}"""

    def source(self):
        rows, columns, depth = self.tiles
        x = f"a[i +: {rows}, k +: {depth}]"
        left, right = ("weights", x) if self.left else (x, "weights")
        shape = f"{columns}, {rows}" if self.left else f"{rows}, {columns}"
        return f"""{self.table()}
            kernel p(a: in {self.dtype}[M, K], w: in u8[N, R], c: out f32[M, N]) {{
                grid i in 0..M by {rows}, j in 0..N by {columns};
                {self.views()}
                var acc = zeros(f32, {shape});
                for k in 0..K by {depth} {{
                    {self.step(columns, depth)}
                    let weights = {self.dtype}(reshape(
                        f32(codes) * scales{" + offsets" if self.has_offset else ""},
                        {columns}, {depth}));
                    acc += dot({left}, transpose({right}));
                }}
                c[i +: {rows}, j +: {columns}] = {"transpose(acc)" if self.left else "acc"};
            }}"""

    def inputs(self, seed, rounded=True):
        """The arguments, and the right result. Rows of `w` are a multiple of 16 bytes apart."""
        m, n, k = self.extents
        rng, count = np.random.default_rng(seed), k // self.weights
        blocks = rng.integers(0, 256, (n, count, self.block_bytes), np.uint8)
        header = rng.choice(np.float16([-2, -0.5, 0.25, 1, 3]), (n, count, 2))
        blocks[..., :4] = header.view(np.uint8)
        words = blocks[..., 4 + self.gap :].copy().view(f"u{self.word}").astype(np.int64)
        fields = words[..., None] >> np.arange(0, 8 * self.word, self.bits) & 2**self.bits - 1
        codes = (fields if self.interleaved else fields.mT).reshape(n, count, -1)
        codes = (np.take(self.levels, codes) if self.levels else codes) - self.centre
        weights = codes * header[..., :1].astype(np.float64) + self.has_offset * header[..., 1:]
        weights = weights.reshape(n, k)
        if rounded:
            weights = weights.astype(ctilec.to_dtype(self.dtype)).astype(np.float64)

        length = count * self.block_bytes
        w = np.zeros((n, length + -length % 16), np.uint8)[:, :length]
        w[:] = blocks.reshape(n, length)
        a = integers((m, k), self.dtype, seed)
        return {"a": a, "w": w}, a.astype(np.float64) @ weights.T
