"""Random rows in each block format, and what the `gguf` package makes of them.

That package does not yet decode q1_0 and q2_0 or quantise to iq4_nl, so those are written out here.
"""

import gguf
import numpy as np

import formats
from harness import generator, normal

FORMATS = {row.name: row for row in formats.formats()}
WRITABLE = [name for name, row in FORMATS.items() if row.packs]

# Where a format's blocks have their f16 factors, if not just at the start.
FACTORS = {"q6_k": [208], "q3_k": [108], "q2_k": [80, 82], "tq1_0": [52], "tq2_0": [64]}
FACTORS |= dict.fromkeys(["q4_1", "q5_1", "q4_k", "q5_k"], (0, 2))
FACTORS |= dict.fromkeys(["mxfp4", "nvfp4", "iq1_m"], ())


def kind(name):
    return gguf.GGMLQuantizationType[name.upper()]


def blocks_of(name, w):
    size = FORMATS[name].bytes
    return w.reshape(*w.shape[:-1], w.shape[-1] // size, size)


def random_rows(name, *shape):
    """Every bit is random, but for the factors, which have both signs and some are subnormal."""
    row, random = FORMATS[name], generator(name, shape)
    w = random.integers(0, 256, (*shape[:-1], shape[-1] // row.weights * row.bytes), np.uint8)
    blocks = blocks_of(name, w)
    for at in FACTORS.get(name, [0]):
        blocks[..., at : at + 2] = normal((*blocks.shape[:-1], 1), "f16", at, 1e-3).view(np.uint8)
    if name == "mxfp4":
        blocks[..., 0] = random.integers(112, 128, blocks.shape[:-1])
    if name == "iq1_m":
        blocks[..., 55] &= 0xBF  # the highest bit of the exponent
    return w


def decoded(name, w):
    if name not in ("q1_0", "q2_0"):
        return np.float64(gguf.quants.dequantize(w, kind(name)))
    blocks = blocks_of(name, w)
    bits = np.int64(np.unpackbits(blocks[..., 2:], axis=-1, bitorder="little"))
    codes = 2 * bits - 1 if name == "q1_0" else bits[..., ::2] + 2 * bits[..., 1::2] - 1
    return (codes * np.float64(blocks[..., :2].copy().view(np.float16))).reshape(*w.shape[:-1], -1)


def offsets(name, w):
    """How large the part of each weight is that does not depend on its code."""
    if name == "q1_0":
        return np.abs(decoded(name, w))
    if len(FACTORS.get(name, [])) < 2:
        return 0
    w, at = w.copy(), FACTORS[name][0]
    blocks_of(name, w)[..., at : at + 2] = 0
    return np.abs(decoded(name, w))


def encoded(name, x):
    x = np.float32(x)
    if name != "iq4_nl":
        return gguf.quants.quantize(x, kind(name))
    levels, blocks = np.float32(gguf.quants.IQ4_NL.kvalues), x.reshape(-1, 32)
    extreme = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1)
    with np.errstate(all="ignore"):
        scaled = np.where(extreme == 0, 0, blocks * (1 / (extreme / levels[0])))
        codes = np.searchsorted((levels[:-1] + levels[1:]) / 2, scaled, side="right")
        weighted = blocks * blocks * levels[codes]
        with_x, with_levels = (np.cumsum(weighted * y, 1)[:, -1:] for y in (blocks, levels[codes]))
        scale = np.float16(np.where(extreme == 0, 0, with_x / with_levels))
    nibbles = np.uint8(codes[:, :16] | codes[:, 16:] << 4)
    return np.hstack([scale.view(np.uint8), nibbles]).reshape(*x.shape[:-1], -1)
