"""What a kernel's signature says."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from . import _core
from ._types import Type

Kind = Literal["in", "out", "inout", "scalar", "const"]  # in the order of tilec_param_kind


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: Kind
    dtype: Type | None
    """None where the arguments decide it."""
    extents: tuple[str, ...]
    """Of a tensor, as the signature writes them. An operation's first may be "..."."""
    optional: bool
    choices: tuple[str, ...]
    """The names that may stand for an integer's values."""
    default: float | None = None
    """Of a kernel's optional scalar. An operation's may depend on the call, and is None."""
    keyword_only: bool = False

    @property
    def is_tensor(self) -> bool:
        return self.kind in ("in", "out", "inout")


def parameters_of(kernel: _core.Handle) -> tuple[Parameter, ...]:
    return tuple(
        Parameter(name, get_args(Kind)[kind - 1], Type(dtype) if dtype else None, *rest)
        for name, kind, dtype, rest in _core.kernel_parameters(kernel)
    )


def bits_of(parameters: Iterable[Parameter], names: Collection[str]) -> int:
    return sum(1 << index for index, p in enumerate(parameters) if p.name in names)
