"""PyTorch's custom operations, made from a list of parameters, and guarded where PyTorch is not."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._library.autograd import make_autograd_impl

from . import _autograd
from ._errors import AutogradError
from ._parameters import Parameter
from ._types import LONG_NAMES, Type

Named = dict[str, Any]


def torch_type(dtype: Type) -> torch.dtype:
    found: torch.dtype = getattr(torch, LONG_NAMES[dtype])
    return found


def unused_name(name: str) -> str:
    """In tilec's namespace. PyTorch would let a second operation of one name replace the first."""
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    names = itertools.chain([name], numbered)
    return "tilec::" + next(name for name in names if not hasattr(torch.ops.tilec, name))


def _schema_type(parameter: Parameter, alias: int) -> str:
    if parameter.is_tensor:
        return "Tensor" if parameter.kind == "in" else f"Tensor(a{alias}!)"
    if parameter.choices:
        return "str"
    if parameter.dtype is None:
        return "Scalar"
    if parameter.dtype is Type.bool:
        return "bool"
    return "SymInt" if parameter.dtype <= Type.u64 else "float"


def _schema(in_order: list[Parameter], by_name: list[Parameter], results: int) -> str:
    arguments, defaults = [], False
    for alias, parameter in enumerate(in_order):
        defaults |= parameter.optional  # one with no default may not follow one with
        form = "{}? {}=None" if defaults else "{} {}"
        arguments.append(form.format(_schema_type(parameter, alias), parameter.name))
    if not any(p.is_tensor and not p.optional for p in in_order):
        arguments.append("Device? device=None")
    arguments += ["*"] * bool(by_name)
    for parameter in by_name:
        form = "{}? {}=None" if parameter.optional else "{} {}"
        arguments.append(form.format(_schema_type(parameter, 0), parameter.name))
    returned = ", ".join(["Tensor"] * results)
    return f"({', '.join(arguments)}) -> {returned if results == 1 else f'({returned})'}"


def _tensors(values: Sequence[Any]) -> list[torch.Tensor]:
    return [value for value in values if isinstance(value, torch.Tensor)]


class CustomOp(torch.library.CustomOpDef):  # type: ignore[misc]
    """`run` and `allocate`, which gives the results' forms, get their arguments by name. `why` is
    the message for a backward pass that meets a tensor which the operation has mutated.

    If no tensor is required, there is one more argument, `device`.
    """

    def __init__(
        self,
        name: str,
        parameters: Sequence[Parameter],
        results: int,
        run: Callable[[Named], Any],
        allocate: Callable[[Named], Any],
        why: str,
    ) -> None:
        # PyTorch allows no tensor to go only by name.
        by_name = [p for p in parameters if p.keyword_only and not p.is_tensor]
        self.in_order = [p for p in parameters if p not in by_name]
        self._why = why
        self._scalars = tuple(
            (self.in_order.index(p) if p in self.in_order else len(parameters) + 1, p.name)
            for p in parameters
            if not p.is_tensor
        )

        def by_position(function: Callable[[Named], Any]) -> Callable[..., Any]:
            return lambda *args, **named: function(self.name_arguments(args) | named)

        schema = _schema(self.in_order, by_name, results)
        super().__init__(*name.split("::"), schema, by_position(run))
        self.register_kernel(None, by_position(run))
        self.register_fake(by_position(allocate))
        self._differentiate = make_autograd_impl(self._opoverload, self)
        for key in ("AutogradCPU", "AutogradCUDA"):
            self._lib.impl(self._name, self._under_autograd, key, with_keyset=True)

    def name_arguments(self, args: Sequence[Any]) -> Named:
        """PyTorch leaves out the last arguments if they are at their defaults."""
        return dict(zip([*(p.name for p in self.in_order), "device"], args, strict=False))

    def _under_autograd(self, keys: Any, *args: Any, **named: Any) -> Any:
        """PyTorch's own kernel drops tangents, and leaves a mutated tensor its old history."""
        given = list(zip(self.in_order, args, strict=False))
        read = _tensors([value for p, value in given if p.kind == "in"])
        written = _tensors([value for p, value in given if p.kind != "in"])
        _autograd.check_autograd(self._qualname, read, written)
        results = self._differentiate(keys, *args, **named)
        _autograd.withhold_gradients(self._why, read, written)
        return results

    def __call__(self, *args: Any, **named: Any) -> Any:
        """PyTorch would turn a tensor into a scalar, and so cut it off from its gradient."""
        for index, name in self._scalars:
            value = args[index] if index < len(args) else named.get(name)
            if isinstance(value, torch.Tensor) and _autograd.is_differentiated(value):
                raise AutogradError(
                    f"'{name}' is a scalar, which has no gradient; make it a tensor of the kernel, "
                    "or pass a number"
                )
        return self._opoverload(*args, **named)
