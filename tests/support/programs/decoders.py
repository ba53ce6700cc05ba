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

    @classmethod
    def draw(cls, seed):
        pick = random.Random(seed).choice
        word, weights = pick([1, 2, 4]), pick([32, 64, 128])
        tiles = pick([8, 16, 64, 128]), pick([64, 64, 128]), pick([128, 256])
        return cls(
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

    @property
    def block_bytes(self):
        return 4 + self.gap + self.weights * self.bits // 8

    def source(self):
        rows, columns, depth = self.tiles
        count, fields = depth // self.weights, 8 * self.word // self.bits
        words = self.weights // fields
        spread = (
            f"reshape(words, {columns}, {count}, {words}, 1) >> u32(iota({fields}) * {self.bits})"
            if self.interleaved
            else f"reshape(words, {columns}, {count}, 1, {words})"
            f" >> u32(reshape(iota({fields}), {fields}, 1) * {self.bits})"
        )
        header = f"reshape(halves[j +: {columns}, first +: {count}, {{}}], {columns}, {count}, 1)"
        x = f"a[i +: {rows}, k +: {depth}]"
        left, right = ("weights", x) if self.left else (x, "weights")
        shape = f"{columns}, {rows}" if self.left else f"{rows}, {columns}"
        return f"""
            kernel p(a: in {self.dtype}[M, K], w: in u8[N, R], c: out f32[M, N]) {{
                grid i in 0..M by {rows}, j in 0..N by {columns};
                let halves = view(w, f16, K / {self.weights}, {self.block_bytes // 2});
                let blocks = view(w, u{8 * self.word}, K / {self.weights},
                                  {self.block_bytes // self.word});
                var acc = zeros(f32, {shape});
                for k in 0..K by {depth} {{
                    let first = k / {self.weights};
                    let words = u32(blocks[j +: {columns}, first +: {count},
                                           {(4 + self.gap) // self.word} +: {words}]);
                    let codes = i32({spread} & {2**self.bits - 1}) - {self.centre};
                    let scaled = f32(reshape(codes, {columns}, {count}, {self.weights}))
                        * f32({header.format(0)});
                    let weights = {self.dtype}(reshape(
                        scaled{f" + f32({header.format(1)})" if self.has_offset else ""},
                        {columns}, {depth}));
                    acc += dot({left}, transpose({right}));
                }}
                c[i +: {rows}, j +: {columns}] = {"transpose(acc)" if self.left else "acc"};
            }}"""

    def inputs(self, seed):
        """The arguments, and the right result. Rows of `w` are a multiple of 16 bytes apart."""
        m, n, k = self.extents
        rng, count = np.random.default_rng(seed), k // self.weights
        blocks = rng.integers(0, 256, (n, count, self.block_bytes), np.uint8)
        header = rng.choice(np.float16([-2, -0.5, 0.25, 1, 3]), (n, count, 2))
        blocks[..., :4] = header.view(np.uint8)
        words = blocks[..., 4 + self.gap :].copy().view(f"u{self.word}").astype(np.int64)
        fields = words[..., None] >> np.arange(0, 8 * self.word, self.bits) & 2**self.bits - 1
        codes = (fields if self.interleaved else fields.mT).reshape(n, count, -1) - self.centre
        weights = codes * header[..., :1].astype(np.float64) + self.has_offset * header[..., 1:]
        weights = weights.reshape(n, k).astype(ctilec.to_dtype(self.dtype)).astype(np.float64)

        length = count * self.block_bytes
        w = np.zeros((n, length + -length % 16), np.uint8)[:, :length]
        w[:] = blocks.reshape(n, length)
        a = integers((m, k), self.dtype, seed)
        return {"a": a, "w": w}, a.astype(np.float64) @ weights.T
