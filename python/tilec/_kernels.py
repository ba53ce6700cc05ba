"""Modules and their kernels."""

from __future__ import annotations

import inspect
import itertools
import keyword
import os
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from . import _core
from ._devices import Device, Stream
from ._errors import ArgumentError
from ._launch import Visit
from ._types import Type

Kind = Literal["in", "out", "inout", "scalar", "const"]
_KINDS: tuple[Kind, ...] = ("in", "out", "inout", "scalar", "const")

Path = str | os.PathLike[str]


class Parameter(NamedTuple):
    name: str
    kind: Kind
    dtype: Type | None
    """None where the arguments decide it."""
    rank: int | None
    """Of a tensor. None where the arguments decide it."""
    optional: bool
    choices: tuple[str, ...]
    """The names that may stand for an integer's values."""


class Kernel:
    """A kernel of a module, or an operation of the library. A call launches it."""

    name: str
    parameters: tuple[Parameter, ...]

    def __init__(
        self, module: Module, name: str, options: tuple[int, int, int, int] = (0, 0, 0, 0)
    ) -> None:
        self.name = self.__name__ = name
        self._module = module
        self._handle = _core.kernel_find(module._handle, name, options)
        rows = (_core.kernel_parameter(self._handle, i) for i in itertools.count())
        self.parameters = tuple(
            Parameter(
                own,
                _KINDS[kind - 1],
                Type(dtype) if dtype else None,
                None if rank < 0 else rank,
                bool(optional),
                choices,
            )
            for own, kind, dtype, rank, optional, choices in filter(
                None, itertools.takewhile(bool, rows)
            )
        )

    def with_options(
        self,
        *,
        threads: int = 0,
        stages: int = 0,
        debug_info: bool = False,
        fast_math: bool = False,
        truncate_bf16: bool = False,
        optimize: Literal["speed", "size"] = "speed",
    ) -> Kernel:
        """The same kernel with these compile options, which tilec.h describes."""
        if optimize not in ("speed", "size"):
            raise ArgumentError(f"'optimize' is {optimize!r}; the choices are speed, size")
        flags = sum(
            bool(on) << bit for bit, on in enumerate((debug_info, fast_math, truncate_bf16))
        )
        return type(self)(self._module, self.name, (threads, stages, flags, optimize == "size"))

    def __call__(
        self,
        /,
        *args: Any,
        device: str | Device | None = None,
        stream: Stream | None = None,
        **named: Any,
    ) -> Any:
        """Queues the kernel, and gives its `out` tensors: None, one, or a tuple."""
        outputs = _core.launch(self._handle, args, named, device, stream)
        if outputs is not NotImplemented:
            return outputs
        visit = self._visit(named, device, stream)
        with visit.on_device(self._written) as placed:
            _core.launch(self._handle, (), placed, None, visit.stream)
        return self._results(visit)

    @property
    def _written(self) -> list[str]:
        return [p.name for p in self.parameters if p.kind in ("out", "inout")]

    def _visit(
        self, named: dict[str, Any], device: str | Device | None, stream: Stream | None
    ) -> Visit:
        in_order = {p.name: named[p.name] for p in self.parameters if p.name in named} | named
        visit = Visit(in_order, device, stream)
        visit.add_outputs(_core.kernel_outputs(self._handle, named | visit.arrays))
        return visit

    def _results(self, visit: Visit) -> Any:
        names = (p.name for p in self.parameters if p.kind == "out" and p.name in visit.arrays)
        results = tuple(map(visit.result, names))
        return results if len(results) > 1 else next(iter(results), None)

    @property
    def __signature__(self) -> inspect.Signature:
        """For `help` and editors. A kernel's names need not be Python's, so it may have none."""
        Python = inspect.Parameter
        in_order, by_name, defaults = [], [], False
        for parameter in self.parameters:
            if keyword.iskeyword(parameter.name) or parameter.name in ("device", "stream", "more"):
                raise AttributeError("__signature__")
            if parameter.kind == "out" and self._module._handle is None:
                by_name.append(parameter.name)
                continue
            defaults |= parameter.optional or parameter.kind == "out"
            default = None if defaults else Python.empty
            in_order.append(Python(parameter.name, Python.POSITIONAL_OR_KEYWORD, default=default))
        by_name += ["device", "stream"]
        last = [Python(name, Python.KEYWORD_ONLY, default=None) for name in by_name]
        return inspect.Signature([*in_order, *last, Python("more", Python.VAR_KEYWORD)])

    def __repr__(self) -> str:
        return f"<tilec.Kernel {self.name}({', '.join(p.name for p in self.parameters)})>"


class Module:
    """Kernels by name, as attributes or items. A module of one kernel can be called itself."""

    def __init__(self, handle: _core.Handle | None) -> None:
        self._handle = handle
        names = (_core.module_kernel_name(handle, i) for i in itertools.count())
        self._names = tuple(filter(None, itertools.takewhile(bool, names)))
        self._kernels: dict[str, Kernel] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._names]

    def __getitem__(self, name: str) -> Kernel:
        if name not in self._kernels:
            if name not in self._names:
                raise KeyError(self._lacks(name))
            self._kernels[name] = Kernel(self, name)
        return self._kernels[name]

    def __getattr__(self, name: str) -> Kernel:
        if name not in vars(self).get("_names", ()):
            raise AttributeError(name if name.startswith("_") else self._lacks(name))
        kernel = vars(self)[name] = self[name]
        return kernel

    def _lacks(self, name: str) -> str:
        return f"there is no kernel '{name}'; the choices are {', '.join(self._names)}"

    def _only(self) -> Kernel:
        if len(self._names) != 1:
            raise ArgumentError(f"{self} has {len(self._names)} kernels, so name one")
        return self[self._names[0]]

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        return self._only()(*args, **named)

    def __repr__(self) -> str:
        return f"<tilec.Module {', '.join(self._names)}>"


def compile(source: str, path: Path | None = None) -> Module:
    """Parses source in the kernel language. Each kernel is compiled when it is first launched.

    `path` names the source in messages, and is the place from which its imports are found.
    """
    return Module(_core.module_create(source, None if path is None else os.fsencode(path)))


def load(path: Path) -> Module:
    """Opens a .tile file."""
    return Module(_core.module_load(os.fsencode(path)))
