"""The peer of launch.py on a GPU."""

from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl


@triton.jit  # type: ignore[untyped-decorator]
def add(a, b, y, n, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(a + i, i < n) + tl.load(b + i, i < n), i < n)


def launches(a: Any, b: Any, y: Any) -> tuple[Callable[[], Any], Callable[[], Any]]:
    """Into y, and into a new tensor. The vectors must fit one block."""
    length = len(a)

    def into() -> Any:
        add[(1,)](a, b, y, length, 1024)
        return y

    def new() -> Any:
        made = torch.empty_like(a)
        add[(1,)](a, b, made, length, 1024)
        return made

    return into, new
