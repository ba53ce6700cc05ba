"""Kernels as PyTorch custom operations, for autograd, torch.compile and CUDA graphs."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from . import _symbolic
from ._errors import ArgumentError
from ._kernels import Kernel
from ._modules import Module
from ._parameters import Parameter
from ._types import LONG_NAMES, Type

__all__ = ["register"]

_GRADIENT = "grad_"


def register(
    kernel: Kernel | Module,
    name: str | None = None,
    /,
    *,
    backward: Kernel | Module | None = None,
    **fixed: Any,
) -> torch.library.CustomOpDef:
    """Makes a kernel the operation "namespace::name"; by default "tilec::" and its own name.

    The operation takes the kernel's parameters but for its `out` tensors, which it returns. It is
    declared to mutate the `inout` ones. `fixed` are arguments for every call: types, `tune`
    choices, scalars, or True for an optional output.

    `backward` gets its arguments by name: any of the kernel's own, and grad_Y for each output Y.
    It writes grad_X for each input X that has one, which starts as zeros if it is `inout`.
    """
    forward = _Operation(kernel, fixed)
    gradient = None if backward is None else _Gradient(forward, backward, fixed)
    name = name or _unused_name(forward.kernel.name)
    operation = forward.define(name)
    if gradient:
        gradient.attach(operation, name)
    return operation


def _unused_name(name: str) -> str:
    """PyTorch would let a second operation of one name replace the first."""
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    names = itertools.chain([name], numbered)
    return "tilec::" + next(name for name in names if not hasattr(torch.ops.tilec, name))


def _torch_type(dtype: Type) -> torch.dtype:
    found: torch.dtype = getattr(torch, LONG_NAMES[dtype])
    return found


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


class _Operation:
    """A kernel in the terms of a schema. With `returns` false, outputs are passed in to it."""

    def __init__(
        self, kernel: Kernel | Module, fixed: dict[str, Any], returns: bool = True
    ) -> None:
        self.kernel = kernel._only() if isinstance(kernel, Module) else kernel
        self.fixed = fixed
        parameters = self.kernel.parameters
        returned = [p for p in parameters if p.kind == "out" and returns]
        self.outputs = [p.name for p in returned if fixed.get(p.name) or not p.optional]
        self.inputs = [p for p in parameters if p not in returned and p.name not in fixed]
        if self.kernel._module is not None:
            self.inputs += self._open_extents(returned)
        self.has_tensor = any(p.is_tensor and not p.optional for p in self.inputs)

    def _open_extents(self, returned: list[Parameter]) -> list[Parameter]:
        """An extent that only outputs have is an argument too."""
        decided = {text for p in self.inputs for text in (p.name, *p.extents)} | self.fixed.keys()
        texts = (text for p in returned if p.name in self.outputs for text in p.extents)
        names = dict.fromkeys(t for t in texts if t.isidentifier() and t not in decided)
        return [Parameter(name, "scalar", Type.i32, (), False, ()) for name in names]

    def _schema(self) -> str:
        arguments, defaults = [], False
        for alias, parameter in enumerate(self.inputs):
            defaults |= parameter.optional  # one with no default may not follow one with
            form = "{}? {}=None" if defaults else "{} {}"
            arguments.append(form.format(_schema_type(parameter, alias), parameter.name))
        if not self.has_tensor:
            arguments.append("Device? device=None")
        results = ", ".join("Tensor" for _ in self.outputs)
        return (
            f"({', '.join(arguments)}) -> {results if len(self.outputs) == 1 else f'({results})'}"
        )

    def name_arguments(self, args: Sequence[Any]) -> dict[str, Any]:
        """PyTorch leaves out the last arguments if they are at their defaults."""
        return self.fixed | {p.name: value for p, value in zip(self.inputs, args, strict=False)}

    def _allocate(self, *args: Any) -> Any:
        """This is also the shape function."""
        tensors = (value.device for value in args if isinstance(value, torch.Tensor))
        where = next(tensors, args[-1] if len(args) > len(self.inputs) else None)
        forms = _symbolic.output_forms(self.kernel, self.name_arguments(args))
        made = [torch.empty(shape, dtype=_torch_type(t), device=where) for t, shape in forms]
        return tuple(made) if len(made) > 1 else next(iter(made), None)

    def unpack(self, result: Any) -> dict[str, Any]:
        results = result if len(self.outputs) > 1 else [result]
        return dict(zip(self.outputs, results, strict=False))

    def _run(self, *args: Any) -> Any:
        named = self.name_arguments(args)
        if not self.has_tensor:
            named |= self.unpack(self._allocate(*args))
        outputs = self.kernel(**named)
        return outputs if self.outputs else None

    def define(self, name: str) -> torch.library.CustomOpDef:
        mutated = [p.name for p in self.inputs if p.kind in ("out", "inout")]
        schema = self._schema()
        operation = torch.library.custom_op(name, self._run, mutates_args=mutated, schema=schema)
        operation.register_fake(self._allocate if self.outputs else lambda *args: None)
        return operation


class _Gradient:
    """Connects a backward kernel to its forward one, by the names of their parameters."""

    operation: torch.library.CustomOpDef

    def __init__(self, forward: _Operation, kernel: Kernel | Module, fixed: dict[str, Any]) -> None:
        self.forward = forward
        names = {p.name for p in _Operation(kernel, {}).kernel.parameters if not p.is_tensor}
        shared = {name: value for name, value in fixed.items() if name in names}
        self.backward = _Operation(kernel, shared, returns=False)
        if any(p.kind == "inout" for p in forward.inputs):
            raise ArgumentError(
                f"{forward.kernel.name} has an inout tensor, so PyTorch allows it no backward"
            )

        readable = [p.name for p in forward.inputs] + forward.outputs
        readable += [_GRADIENT + name for name in forward.outputs]
        writable = [_GRADIENT + p.name for p in forward.inputs if p.is_tensor]
        for p in self.backward.inputs:
            choices = writable if p.kind in ("out", "inout") else readable
            if p.name not in choices and not p.optional:
                raise ArgumentError(
                    f"the backward kernel {self.backward.kernel.name} has the {p.kind} parameter "
                    f"'{p.name}', but the choices for one are {', '.join(choices)}"
                )

    def attach(self, operation: torch.library.CustomOpDef, name: str) -> None:
        self.operation = self.backward.define(f"{name}_backward")
        operation.register_autograd(self._compute, setup_context=self._save)

    def _save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        """Only the tensors that the backward kernel reads are kept."""
        values = self.forward.name_arguments(inputs) | self.forward.unpack(output)
        tensors = {n: v for n, v in values.items() if isinstance(v, torch.Tensor)}
        ctx.read = [p.name for p in self.backward.inputs if p.name in tensors]
        ctx.save_for_backward(*(tensors[name] for name in ctx.read))
        ctx.scalars = {n: v for n, v in values.items() if n not in tensors}
        ctx.forms = {_GRADIENT + n: (v.shape, v.dtype, v.device) for n, v in tensors.items()}

    def _compute(self, ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        values = ctx.scalars | dict(zip(ctx.read, ctx.saved_tensors, strict=True))
        values |= {_GRADIENT + n: g for n, g in zip(self.forward.outputs, gradients, strict=True)}
        flags = zip(self.forward.inputs, ctx.needs_input_grad, strict=False)
        needed = {_GRADIENT + p.name for p, flag in flags if flag}
        for p in self.backward.inputs:
            wanted = p.name in ctx.forms and (p.name in needed or not p.optional)
            if p.kind in ("out", "inout") and wanted:
                shape, dtype, where = ctx.forms[p.name]
                make = torch.zeros if p.kind == "inout" else torch.empty
                dtype = _torch_type(p.dtype) if p.dtype else dtype
                values[p.name] = make(shape, dtype=dtype, device=where)
        if missing := sorted(needed - values.keys()):
            raise ArgumentError(f"{self.backward.kernel.name} has no output '{missing[0]}'")

        self.operation(*(values.get(p.name) for p in self.backward.inputs))
        names = (_GRADIENT + p.name for p in self.forward.inputs)
        return tuple(values[name] if name in needed else None for name in names)
