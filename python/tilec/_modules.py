"""Modules: parsed source, or the library of operations."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from typing import Any

from . import _core
from ._errors import ArgumentError
from ._kernels import Kernel, Origin, Path
from ._library import Operation
from ._search import SPECIAL


class Module:
    """Kernels by name, as attributes or items. A module of one kernel can be called itself.

    Only `tilec.compile` and `tilec.load` make one.
    """

    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self._names = _core.module_kernel_names(origin.handle)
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
            kind = Kernel if self._origin.handle else SPECIAL.get(name, Operation)
            self._kernels[name] = kind(self._origin, name)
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

    def load_tuning(self, path: Path) -> None:
        """Gives the kernels their rows of a tuning file, which win over earlier ones.

        It warns of a row that looks mistyped.
        """
        _core.module_load_tuning(self._origin.handle, os.fsencode(path))
        try:
            if os.path.isfile(path):  # a pipe cannot be read a second time
                _core.module_check_tuning(self._origin.handle, os.fsencode(path))
        except ArgumentError as error:
            warnings.warn(f"a tuning row has no effect:\n{error}", stacklevel=2)

    def __deepcopy__(self, memo: object) -> Module:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Module, (self._origin,)

    def __repr__(self) -> str:
        return f"<tilec.Module {', '.join(self._names)}>"


def compile(source: str, path: Path | None = None) -> Module:
    """Parses source in the kernel language. Each kernel is compiled when it is first launched.

    `path` names the source in messages, and is the place from which its imports are found.
    """
    return Module(Origin(_core.module_create(source, None if path is None else os.fsencode(path))))


def load(path: Path) -> Module:
    """Opens a .tile file or a bundle."""
    return Module(Origin(_core.module_load(os.fsencode(path))))
