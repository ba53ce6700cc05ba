"""The types and shapes of a kernel's outputs, for tensors whose extents may be PyTorch's symbols.

The C library works them out for the symbols' present values. Where the signature shows how an
extent follows from the inputs, it is then given as that function of the symbols, so that
torch.compile needs no new graph for a new size. Any other extent fixes the symbols that it could
depend on.
"""

import ast
import contextlib
import operator
import re
from collections.abc import Callable
from typing import Any

import torch

from . import _core, _layout
from ._arrays import Array, Memory
from ._devices import device
from ._kernels import Kernel
from ._parameters import Parameter
from ._types import Type, as_type

_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)


class _Opaque(Exception):
    """An expression that cannot be followed with symbols."""


def _quotient(a: Any, b: Any) -> Any:
    """Python's rounds down and the language's to zero, so they agree only here."""
    if a < 0 or b <= 0:
        raise _Opaque
    return a // b


_OPERATIONS: dict[object, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _quotient,
    ast.Mod: lambda a, b: a - _quotient(a, b) * b,
    "cdiv": lambda a, b: _quotient(a + b - 1, b),
    "min": torch.sym_min,
    "max": torch.sym_max,
}


def _evaluate(node: ast.expr, known: dict[str, Any]) -> Any:
    match node:
        case ast.Constant(int(value)):
            return value
        case ast.Name(name) if name in known:
            return known[name]
        case ast.BinOp(a, sign, b) if type(sign) in _OPERATIONS:
            return _OPERATIONS[type(sign)](_evaluate(a, known), _evaluate(b, known))
        case ast.Call(ast.Name(name), [a, b]) if name in _OPERATIONS:
            return _OPERATIONS[name](_evaluate(a, known), _evaluate(b, known))
    raise _Opaque


def _present(value: Any) -> Any:
    """The value now, without promising that it stays so."""
    if isinstance(value, torch.Tensor):
        layout = _layout.dense(tuple(map(_present, value.shape)))
        return Array(device("ref"), as_type(value.dtype), layout, Memory(None))
    if not isinstance(value, _SYMBOLS):
        return value
    return operator.index(value) if value.node.hint is None else value.node.hint


class _Extents:
    def __init__(self, kernel: Kernel, named: dict[str, Any]) -> None:
        self._is_operation = kernel._is_operation
        self._batches: list[torch.Size] = []
        self._regular = True  # every tensor has the axes that its parameter names
        self._known = {n: v for n, v in named.items() if isinstance(v, int | torch.SymInt)}
        if "k" in self._known and self._is_operation:
            self._known["K"] = self._known["k"]
        self._all = [e for v in named.values() if isinstance(v, torch.Tensor) for e in v.shape]
        self._in_outputs = {e for p in kernel.parameters if p.kind == "out" for e in p.extents}
        for parameter in kernel.parameters:
            if isinstance(tensor := named.get(parameter.name), torch.Tensor):
                for text, extent in zip(parameter.extents[::-1], tensor.shape[::-1], strict=False):
                    self._known.setdefault(text, extent)
                self._regular &= tensor.ndim >= sum(text != "..." for text in parameter.extents)
                if parameter.extents[:1] == ("...",):
                    self._batches.append(tensor.shape[: tensor.ndim + 1 - len(parameter.extents)])

    def _batch_extent(self, axis: int, now: int) -> Any:
        found = (batch[axis] for batch in self._batches if len(batch) >= -axis)
        return next(extent for extent in found if _present(extent) == now)

    def _extent(self, text: str, now: int) -> Any:
        with contextlib.suppress(SyntaxError, _Opaque):
            found = _evaluate(ast.parse(text, mode="eval").body, self._known)
            if _present(found) == now:
                return found
        # An operation derives an extent from those that its outputs do not show.
        hidden = (self._known.keys() - self._in_outputs - {"..."}) | {text}
        for name in hidden if self._is_operation else re.findall(r"\w+", text):
            operator.index(self._known.get(name, 0))
        return now

    def shape(self, parameter: Parameter, now: tuple[int, ...]) -> list[Any]:
        if not self._regular:
            for extent in self._all:
                operator.index(extent)
            return list(now)
        texts = [text for text in parameter.extents if text != "..."]
        rank = len(now) - len(texts)
        batch = [self._batch_extent(axis - rank, now[axis]) for axis in range(rank)]
        return batch + list(map(self._extent, texts, now[rank:]))


def output_forms(kernel: Kernel, named: dict[str, Any]) -> list[tuple[Type, list[Any]]]:
    """The type and shape of each output that a launch would allocate."""
    forms = _core.kernel_outputs(kernel._handle, {n: _present(v) for n, v in named.items()})
    extents = _Extents(kernel, named)
    return [
        (Type(forms[p.name][0]), extents.shape(p, forms[p.name][1]))
        for p in kernel.parameters
        if p.name in forms
    ]
