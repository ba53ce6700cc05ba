"""A plain call of one of the library's operations, while PyTorch is watching.

It is cast as autocast asks, and differentiated by its rule in _gradients.py. A tracer records it as
the custom operation tilec::call, and an eager call is spared the dispatcher's cost.
"""

import contextlib
import ctypes
import dataclasses
import functools
import json
import os
from collections.abc import Collection
from typing import Any

import torch

from . import _autograd, _core, _guests, _symbolic
from ._custom_ops import Named, torch_type
from ._devices import Device, Stream, _entered
from ._gradients import rule_for
from ._kernels import Kernel, Origin
from ._launch import plain_value
from ._types import Type

Options = tuple[int, int, int, int]


@functools.cache
def find_operation(name: str, options: Options) -> Kernel:
    return Kernel(Origin(None), name, options)


@functools.cache
def _outputs_of(kernel: Kernel) -> dict[str, bool]:
    """Their names, and whether each is optional."""
    return {p.name: p.optional for p in kernel.parameters if p.kind == "out"}


@functools.cache
def _kinds_of(kernel: Kernel) -> dict[str, str]:
    return {p.name: p.kind for p in kernel.parameters}


def _is_recorded() -> bool:
    """Whether a tracer or a mode must see each call."""
    return bool(torch._C._len_torch_dispatch_stack() or _autograd.is_tracing())


def _tensors_in(named: Named) -> Named:
    return {name: value for name, value in named.items() if isinstance(value, torch.Tensor)}


@dataclasses.dataclass(frozen=True)
class Caller:
    """Calls operations with the compile options and on the device of the user's own call."""

    options: Options
    device: str | Device | None = None
    stream: Stream | None = None

    def takes(self, name: str) -> dict[str, str]:
        """The kind of each of an operation's parameters."""
        return _kinds_of(find_operation(name, self.options))

    def __call__(self, name: str, /, **named: Any) -> Named:
        """Gives the outputs by name. An output's argument may be True, to ask for it, or the name
        of the input whose type, shape and order in memory it takes."""
        named = {key: value for key, value in named.items() if value is not None}
        tensors = _tensors_in(named)
        if _is_recorded():
            results = torch.ops.tilec.call(name, [*tensors.values()], self._describe(named))
        elif _needs_gradient(tensors.values()):
            results = _Differentiated.apply(self, name, named, *tensors.values())
        else:
            results = self.launch(name, named)
        return dict(zip(self.returned(name, named), results, strict=True))

    def returned(self, name: str, named: Named) -> list[str]:
        outputs = _outputs_of(find_operation(name, self.options))
        return [key for key, optional in outputs.items() if not optional or named.get(key)]

    def _alike(self, name: str, named: Named) -> Named:
        models = {key: named.get(key) for key in self.returned(name, named)}
        return {key: torch.empty_like(named[it]) for key, it in models.items() if type(it) is str}

    def launch(self, name: str, named: Named) -> list[torch.Tensor]:
        made = self._alike(name, named)
        kernel = find_operation(name, self.options)
        results = kernel._fill(named | made, made, self.device, self.stream)
        return [*results] if isinstance(results, tuple) else [] if results is None else [results]

    def allocate(self, name: str, named: Named) -> list[torch.Tensor]:
        made, where = self._alike(name, named), next(iter(_tensors_in(named).values())).device
        forms = iter(_symbolic.output_forms(find_operation(name, self.options), named | made))
        for key in self.returned(name, named):
            if key not in made:
                dtype, shape = next(forms)
                made[key] = torch.empty(shape, dtype=torch_type(dtype), device=where)
        return [made[key] for key in self.returned(name, named)]

    def _describe(self, named: Named) -> str:
        """All but the tensors' values, as JSON. Each tensor's is null."""
        device = self.stream.device if self.stream else self.device
        arguments = {key: _constant(key, value) for key, value in named.items()}
        return json.dumps([arguments, self.options, getattr(device, "name", device)])


def _constant(name: str, value: Any) -> Any:
    """A tracer's symbol is fixed at its present value."""
    for symbol, kind in ((torch.SymBool, bool), (torch.SymInt, int), (torch.SymFloat, float)):
        if isinstance(value, symbol):
            return kind(value)
    if isinstance(value, torch.Tensor):
        return None
    plain = value if isinstance(value, bool | str) else plain_value(name, value, ())
    return plain.name if isinstance(plain, Type) else plain


def _read(tensors: list[torch.Tensor], text: str) -> tuple[Caller, Named]:
    arguments, options, device = json.loads(text)
    left = iter(tensors)
    named = {key: next(left) if value is None else value for key, value in arguments.items()}
    return Caller(tuple(options), device), named


def _needs_gradient(tensors: Collection[torch.Tensor]) -> bool:
    return bool(torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors))


# ---- Autograd ----


class _Differentiated(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, run: Caller, name: str, named: Named, *tensors: torch.Tensor) -> Any:
        inputs = dict(zip(_tensors_in(named), tensors, strict=True))
        needs = {key for key, it in zip(inputs, ctx.needs_input_grad[3:], strict=True) if it}
        ctx.rule = rule_for(name, inputs)
        with torch._C._AutoDispatchBelowAutograd():
            results, kept = ctx.rule.forward(run, name, named | inputs, needs)
        outputs = {key: results[key] for key in run.returned(name, named)}
        saved = _tensors_in(kept)
        ctx.run, ctx.operation, ctx.saved_names = run, name, list(saved)
        ctx.scalars = {key: value for key, value in kept.items() if key not in saved}
        ctx.inputs, ctx.outputs = (
            {key: _autograd.form_of(it) for key, it in each.items()} for each in (inputs, outputs)
        )
        ctx.save_for_backward(*saved.values())
        ctx.set_materialize_grads(False)
        return tuple(outputs.values())

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[Any, ...]:
        name, saved = ctx.operation, ctx.saved_tensors
        given = zip(ctx.outputs, gradients, strict=True)
        arrived = {f"grad_{key}": it for key, it in given if it is not None}
        flags = zip(ctx.inputs, ctx.needs_input_grad[3:], strict=True)
        needs = {key for key, needed in flags if needed and arrived}
        found = {}
        if needs:
            values = ctx.scalars | dict(zip(ctx.saved_names, saved, strict=True)) | arrived
            first, (shape, dtype, device) = next(iter(ctx.outputs.items()))
            if f"grad_{first}" not in values:
                values[f"grad_{first}"] = torch.zeros(shape, dtype=dtype, device=device)
            shapes = {key: ctx.inputs[key][0] for key in needs}
            with torch.no_grad():
                found = ctx.rule.backward(_on_its_device(ctx.run), name, values, shapes)
        if torch.is_grad_enabled():
            found = {key: it.detach().clone() for key, it in found.items()}
            why = f"{name} has no gradient of a higher order"
            _autograd.withhold_gradients(why, [*saved, *arrived.values()], [*found.values()])
        for key in needs - found.keys():
            why = (
                f"this plain call of {name} has no gradient for '{key}'; detach that, or give the "
                "call one with tilec.torch.register(..., backward=...)"
            )
            found[key] = torch.ops.tilec.no_gradient(
                next(iter(arrived.values())), why, *ctx.inputs[key]
            )
        return None, None, None, *(found[key] if key in needs else None for key in ctx.inputs)


def _on_its_device(run: Caller) -> Caller:
    """The backward pass belongs on the stream that PyTorch has chosen for it."""
    return Caller(run.options, run.stream.device) if run.stream else run


# ---- The custom operation ----


def _launch(name: str, tensors: list[torch.Tensor], text: str) -> list[torch.Tensor]:
    run, named = _read(tensors, text)
    with torch.no_grad():
        return run.launch(name, named)


def _allocate(name: str, tensors: list[torch.Tensor], text: str) -> list[torch.Tensor]:
    run, named = _read(tensors, text)
    return run.allocate(name, named)


def _under_autograd(name: str, tensors: list[torch.Tensor], text: str) -> Any:
    _autograd.check_autograd(name, tensors, [])
    if _needs_gradient(tensors):
        run, named = _read(tensors, text)
        return list(_Differentiated.apply(run, name, named, *tensors))
    with torch._C._AutoDispatchBelowAutograd():
        return torch.ops.tilec.call(name, tensors, text)


_library = torch.library.Library("tilec", "FRAGMENT")
_library.define(
    "call(str operation, Tensor[] tensors, str arguments) -> Tensor[]",
    tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_fixed_stride_order),
)
_library.impl("call", _launch, "CompositeExplicitAutograd")
_library.impl("call", _under_autograd, "Autograd")
torch.library.register_fake("tilec::call", _allocate, lib=_library)

# ---- Autocast ----

_NARROWED = {
    "attention": ("q", "k", "v"),
    "conv1d": ("x", "filters"),
    "conv2d": ("x", "filters"),
    "linear_cross_entropy": ("x", "weight"),
    "matmul": ("a", "b"),
    "matmul_experts": ("a", "w"),
}
_WIDENED_ON_CUDA = {"layer_norm", "log_softmax", "softmax", "sum"}
_FLOATS = torch.float32, torch.float16, torch.bfloat16


def _casts(name: str, tensors: Named) -> Named:
    """The types that autocast gives tensors, as it does for PyTorch's own such functions."""
    where = next(iter(tensors.values())).device.type
    if where not in ("cpu", "cuda") or not torch.is_autocast_enabled(where):
        return {}
    wanted = dict.fromkeys(_NARROWED.get(name, ()), torch.get_autocast_dtype(where))
    if where == "cuda" and name in _WIDENED_ON_CUDA:
        wanted = {"x": torch.float32}
    floats = {key: it.dtype for key, it in tensors.items() if it.dtype in _FLOATS}
    return {key: dtype for key, dtype in wanted.items() if floats.get(key, dtype) != dtype}


# ---- A plain call ----


def only_returns(kernel: Kernel, named: Named) -> bool:
    """Whether the call writes nothing but new tensors."""
    return not any(
        p.kind == "inout" or (p.kind == "out" and not isinstance(named.get(p.name), bool | None))
        for p in kernel.parameters
    )


def concerns_pytorch(kernel: Kernel, named: Named, stream: Stream | None) -> bool:
    """Whether the call is one for plain_call. Any other is like that of a user's kernel."""
    tensors = _tensors_in(named)
    streams = [stream] if isinstance(stream, Stream) else _entered.get()
    is_watched = _needs_gradient(tensors.values()) or _is_recorded() or _casts(kernel.name, tensors)
    return bool(
        is_watched
        and only_returns(kernel, named)
        and len(tensors) == sum(map(_guests.is_array, named.values()))
        and not any(map(torch._C._functorch.is_functorch_wrapped_tensor, tensors.values()))
        and all(it._lane.recorded is None for it in streams)
    )


@functools.cache
def _share_threads() -> None:
    """Not sooner, since OpenMP may hang in a forked child, and only a model is sure to need it."""
    with contextlib.suppress(AttributeError):  # PyTorch has another pool
        runtime = ctypes.CDLL(torch._C.__file__)
        functions = runtime.GOMP_parallel, runtime.omp_get_max_threads
        start, size = (ctypes.cast(it, ctypes.c_void_p).value or 0 for it in functions)
        _core.share_openmp(start, size)
        os.register_at_fork(after_in_child=lambda: _core.share_openmp(0, size))


def plain_call(
    kernel: Kernel, named: Named, device: str | Device | None, stream: Stream | None
) -> Any:
    tensors = _tensors_in(named)
    _share_threads()
    _autograd.check_autograd(kernel.name, [*tensors.values()], [])
    named |= {key: tensors[key].to(to) for key, to in _casts(kernel.name, tensors).items()}
    results = [*Caller(kernel._options, device, stream)(kernel.name, **named).values()]
    return tuple(results) if len(results) > 1 else next(iter(results), None)
