"""Quantised weights for the benchmarks, and their values according to the `gguf` package."""

import gguf
import numpy as np

from compare import Array


def random_weights(name: str, rows: int, depth: int) -> tuple[Array, Array]:
    """The bytes and the weights. For formats whose factors come first."""
    kind, random = gguf.GGMLQuantizationType[name.upper()], np.random.default_rng(0)
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(0, 256, (rows, depth // weights, size), np.uint8)
    factors = random.normal(0, 1e-3, (*blocks.shape[:2], 2))
    blocks[..., :4] = factors.astype(np.float16).view(np.uint8)
    w = blocks.reshape(rows, -1)
    return w, gguf.quants.dequantize(w, kind)
