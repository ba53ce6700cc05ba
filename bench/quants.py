"""Quantised weights for the benchmarks, and their values according to the `gguf` package."""

from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Where a block has its f16 factors, if not in its first four bytes.
FACTORS = {"q6_k": 208, "q3_k": 108, "q2_k": 80, "tq1_0": 52, "tq2_0": 64}


def random_blocks(
    name: str,
    rows: int,
    depth: int,
    scale: float = 1e-3,
    seed: int = 0,
    block: tuple[int, int] | None = None,
) -> Array:
    """Rows of random codes, with factors of about this size. `block` gives the weights and bytes
    of a format that `gguf` lacks."""
    random = np.random.default_rng(seed)
    weights, size = block or gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name.upper()]]
    blocks = random.integers(0, 256, (rows, depth // weights, size), np.uint8)
    at = FACTORS.get(name, 0)
    count = min(2, (size - at) // 2)
    factors = random.normal(0, scale, (*blocks.shape[:2], count))
    blocks[..., at : at + 2 * count] = factors.astype(np.float16).view(np.uint8)
    if name == "nvfp4":  # four scales, which have no sign
        blocks[..., :4] = random.integers(8, 56, (*blocks.shape[:2], 4))
    if name == "mxfp4":
        blocks[..., 0] = 127 + int(np.log2(scale))
    if name == "iq1_m":  # its factor is the high nibbles of its last four words
        nibbles = np.float16(scale).view(np.uint16) >> np.arange(0, 16, 4) & 15
        blocks[..., -7::2] = blocks[..., -7::2] & 15 | nibbles << 4
    return blocks.reshape(rows, -1)


def values_of(name: str, w: Array) -> Array:
    values: Array = gguf.quants.dequantize(w, gguf.GGMLQuantizationType[name.upper()])
    return values


def random_weights(name: str, rows: int, depth: int) -> tuple[Array, Array]:
    """The bytes and the weights."""
    w = random_blocks(name, rows, depth)
    return w, values_of(name, w)
