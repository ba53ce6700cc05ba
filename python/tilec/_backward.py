"""The gradient of a registered operation, from a kernel or a Python function.

Either is matched to the forward kernel by the names of its parameters. Under a tracer it runs as a
custom operation of its own, which fills in the gradients, so that its inside is never traced.
"""

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import _autograd
from ._custom_ops import CustomOp, Named, torch_type, unused_name
from ._errors import ArgumentError, AutogradError
from ._kernels import Kernel
from ._parameters import Parameter

GRADIENT = "grad_"


def _tensor(name: str, kind: Any) -> Parameter:
    return Parameter(name, kind, None, (), True, ())


class Backward:
    """On its own, this is the lack of one: a backward pass raises."""

    name = ""
    reads: Sequence[str] = ()

    def __init__(self, forward: Kernel, inputs: list[Parameter], outputs: list[str]) -> None:
        self.forward, self.inputs, self.outputs = forward, inputs, outputs

    def explain(self, name: str) -> str:
        """Why the input has no gradient."""
        return f"{self.forward.name} has no gradient; register it with backward="

    def describe(self) -> str:
        """All that a tracer can record of it."""
        return ""

    def attach(self, operation: CustomOp, fixed: Named) -> None:
        self._operation, self._fixed = operation, fixed
        operation.register_autograd(self._differentiate, setup_context=self._save)

    def _save(
        self, ctx: Any, inputs: Sequence[Any], output: Any, keyword_only_inputs: Any = ()
    ) -> None:
        """Only the tensors that the backward reads are kept."""
        results = output if len(self.outputs) > 1 else [output]
        values = self._operation.name_arguments(inputs) | dict(keyword_only_inputs)
        values |= zip(self.outputs, results, strict=True)
        tensors = {n: v for n, v in values.items() if isinstance(v, torch.Tensor)}
        ctx.read = [name for name in self.reads if name in tensors]
        ctx.save_for_backward(*(tensors[name] for name in ctx.read))
        ctx.scalars = {n: v for n, v in values.items() if n not in tensors and v is not None}
        ctx.forms = {name: _autograd.form_of(tensor) for name, tensor in tensors.items()}
        ctx.set_materialize_grads(False)

    def _differentiate(self, ctx: Any, *gradients: torch.Tensor | None) -> tuple[Any, ...]:
        arrived = {
            GRADIENT + name: gradient
            for name, gradient in zip(self.outputs, gradients, strict=True)
            if gradient is not None
        }
        names = [p.name for p in self._operation.in_order][: len(ctx.needs_input_grad)]
        flags = zip(names, ctx.needs_input_grad, strict=False)
        needed = [name for name, flag in flags if flag and arrived]
        found = self._compute(ctx, arrived, needed) if needed else {}
        for name in needed:
            if name not in found:
                cause = next(iter(arrived.values()))
                found[name] = torch.ops.tilec.no_gradient(
                    cause, self.explain(name), *ctx.forms[name]
                )
        results = [found[name] if name in needed else None for name in names]
        return (*results, *[None] * (len(ctx.needs_input_grad) - len(results)))

    def _compute(self, ctx: Any, arrived: Named, needed: list[str]) -> Named:
        """The inputs' gradients that there are, by the inputs' names."""
        return {}


class _Matched(Backward):
    """What a kernel and a function have in common."""

    writes: Sequence[str]

    def _readable(self) -> list[str]:
        own = [p.name for p in self.forward.parameters]
        outputs = [GRADIENT + p.name for p in self.forward.parameters if p.kind == "out"]
        if clash := set(own) & set(outputs):
            raise ArgumentError(f"'{min(clash)}' names a parameter, and also an output's gradient")
        return list(dict.fromkeys([*own, *(p.name for p in self.inputs), *outputs]))

    def _match(self, name: str, what: str, choices: list[str], may_stay_out: bool) -> bool:
        """An option of the backward's own keeps its default, unless it looks misspelt."""
        if name in choices or may_stay_out:
            return name in choices
        raise ArgumentError(
            f"the backward {self.name} has the {what} '{name}', but the choices for one are "
            f"{', '.join(choices)}"
        )

    def _takes_every_scalar(self, names: Sequence[str]) -> bool:
        return all(p.is_tensor or p.name in names for p in self.forward.parameters)

    def attach(self, operation: CustomOp, fixed: Named) -> None:
        super().attach(operation, {n: v for n, v in fixed.items() if n not in self.outputs})
        scalars = [p for p in self.inputs if p.name in self.reads and not p.is_tensor]
        saved = [p.name for p in self.inputs if p.is_tensor] + self.outputs
        parameters = [_tensor(name, "in") for name in saved if name in self.reads]
        parameters += [_tensor(GRADIENT + name, "in") for name in self.outputs]
        parameters += [_tensor(GRADIENT + name, "inout") for name in self.writes]
        parameters += [dataclasses.replace(p, optional=True, keyword_only=False) for p in scalars]
        name = unused_name(operation._qualname.replace("::", "_") + "_backward")
        why = (
            f"the backward kernel {self.name} has no gradient of its own; for higher orders, "
            "register a Python function that calls operations which have"
        )
        self.operation = CustomOp(name, parameters, 0, self._fill, lambda named: None, why)

    def describe(self) -> str:
        return repr((str(self.operation._opoverload._schema), self.name, self.reads))

    def _values(self, ctx: Any, arrived: Named) -> Named:
        values: Named = {n: v for n, v in ctx.scalars.items() if n in self.reads}
        values |= dict(zip(ctx.read, ctx.saved_tensors, strict=True)) | arrived
        for name in self.outputs:
            if GRADIENT + name in self.reads and GRADIENT + name not in arrived:
                values[GRADIENT + name] = _zeros(*ctx.forms[name])
        return values

    def _arguments(self, values: Named) -> Named:
        """Each has the value that it had in the forward kernel, or None if that is not known."""
        for name in (GRADIENT + name for name in self.outputs):
            lost = None if name in self.reads else values.get(name)
            if lost is not None and (lost.requires_grad or lost.any()):
                raise AutogradError(
                    f"the backward {self.name} has no parameter '{name}', so that gradient would "
                    "be lost; add one, or detach the output"
                )
        known = {p.name: p.default for p in self.forward.parameters}
        for given in (self._fixed, values):
            known |= {name: value for name, value in given.items() if value is not None}
        return {name: known.get(name) for name in self.reads}

    def _fill(self, values: Named) -> None:
        """Writes the gradients that are among the values."""
        raise NotImplementedError


def _zeros(shape: Any, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return torch.zeros(shape, dtype=dtype, device=device)


class BackwardKernel(_Matched):
    def __init__(
        self, kernel: Kernel, forward: Kernel, inputs: list[Parameter], outputs: list[str]
    ) -> None:
        super().__init__(forward, inputs, outputs)
        self.kernel, self.name = kernel, kernel.name
        readable = self._readable()
        writable = [GRADIENT + p.name for p in forward.parameters if p.kind == "in"]
        has_all = self._takes_every_scalar([p.name for p in kernel.parameters])
        self.reads, self._written = [], {}
        for p in kernel.parameters:
            is_read = p.kind not in ("out", "inout")
            is_option = p.optional and not p.is_tensor and has_all
            choices = readable if is_read else writable
            if not self._match(p.name, f"{p.kind} parameter", choices, is_option):
                continue
            if is_read:
                self.reads.append(p.name)
            else:
                self._written[p.name.removeprefix(GRADIENT)] = p
        self.writes = list(self._written)

    def explain(self, name: str) -> str:
        return f"{self.name} has no output '{GRADIENT}{name}'"

    def describe(self) -> str:
        return super().describe() + repr(self.kernel.parameters)

    def _compute(self, ctx: Any, arrived: Named, needed: list[str]) -> Named:
        found = {}
        for name, p in self._written.items():
            if name in ctx.forms and (name in needed or not p.optional):
                shape, dtype, device = ctx.forms[name]
                make = torch.empty if p.kind == "out" else torch.zeros
                found[name] = make(
                    shape, dtype=torch_type(p.dtype) if p.dtype else dtype, device=device
                )
        self.operation(**self._values(ctx, arrived), **{GRADIENT + n: found[n] for n in found})
        return found

    def _fill(self, values: Named) -> None:
        arguments = self._arguments(values)
        for p in self.forward.parameters:
            if not p.is_tensor and arguments.get(p.name, 0) is None:
                raise AutogradError(
                    f"the backward {self.name} needs the value of '{p.name}', which was left to "
                    f"{self.forward.name}; give it in the call, or to register"
                )
        arguments |= {p.name: values.get(p.name) for p in self._written.values()}
        self.kernel._fill(arguments, [p.name for p in self._written.values() if p.kind == "out"])


class BackwardFunction(_Matched):
    def __init__(
        self,
        function: Callable[..., Any],
        forward: Kernel,
        inputs: list[Parameter],
        outputs: list[str],
    ) -> None:
        super().__init__(forward, inputs, outputs)
        self._function, self.name = function, getattr(function, "__name__", "function")
        readable, parameters = self._readable(), inspect.signature(function).parameters
        has_all = self._takes_every_scalar(list(parameters))
        self.reads = [
            name
            for name, p in parameters.items()
            if self._match(name, "parameter", readable, p.default is not p.empty and has_all)
        ]
        self.writes = [p.name for p in inputs if p.is_tensor]

    def _compute(self, ctx: Any, arrived: Named, needed: list[str]) -> Named:
        """Outside a tracer autograd sees the function, and so can differentiate it again."""
        values = self._values(ctx, arrived)
        if not _autograd.is_tracing():
            return self._call(values, {name: ctx.forms[name][0] for name in needed})
        found = {name: _zeros(*ctx.forms[name]) for name in needed}
        self.operation(**values, **{GRADIENT + name: found[name] for name in needed})
        return found

    def _fill(self, values: Named) -> None:
        targets = {n: t for n in self.writes if (t := values.get(GRADIENT + n)) is not None}
        for name, gradient in self._call(values, {n: t.shape for n, t in targets.items()}).items():
            targets[name].copy_(gradient)

    def _call(self, values: Named, shapes: Named) -> Named:
        results = self._function(**self._arguments(values))
        results = results if isinstance(results, tuple | list) else [results]
        least = sum(p.is_tensor and not p.optional for p in self.inputs)
        if not least <= len(results) <= len(self.writes):
            raise AutogradError(
                f"the backward {self.name} must return a gradient, or None, for each of "
                f"{', '.join(self.writes)}, but it returned {len(results)}"
            )
        found = dict(zip(self.writes, results, strict=False))
        for name, shape in shapes.items():
            if not isinstance(found.get(name), torch.Tensor) or found[name].shape != shape:
                raise AutogradError(
                    f"'{name}' needs a gradient of the shape {list(shape)}, but the backward "
                    f"{self.name} returned none such"
                )
        return {name: found[name] for name in shapes}
