"""What keeps PyTorch's autograd and its tracers truthful about a launch, which they do not see.

A plain call on tensors goes between `before` and `after`, which gives its outputs a derivative that
refuses. The extension leaves both out when nothing is watching. _calls.py does better for the
library's operations.
"""

import functools
import secrets
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch.autograd import forward_ad

from . import _core
from ._errors import ArgumentError, AutogradError
from ._guests import eagerly

Tensors = Sequence[torch.Tensor]

_library = torch.library.Library("tilec", "FRAGMENT")

# ---- Derivatives that do not exist ----


def _raise(gradient: torch.Tensor, why: str, *form: Any) -> NoReturn:
    raise AutogradError(why)


# As an operation, it raises when a backward pass runs, and not when torch.compile traces one.
_library.define(
    "no_gradient(Tensor gradient, str why, SymInt[] shape, ScalarType dtype, Device to) -> Tensor"
)
_library.impl("no_gradient", _raise, "CompositeExplicitAutograd")
torch.library.register_fake(
    "tilec::no_gradient",
    lambda gradient, why, shape, dtype, to: torch.empty(shape, dtype=dtype, device=to),
    lib=_library,
)


def form_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.dtype, tensor.device


class NoGradient(torch.autograd.Function):  # type: ignore[misc]
    """Makes a tensor that has been written depend on others, by a derivative that raises."""

    @staticmethod
    def forward(ctx: Any, written: torch.Tensor, why: str, *sources: torch.Tensor) -> torch.Tensor:
        ctx.mark_dirty(written)
        ctx.set_materialize_grads(False)
        ctx.why, ctx.forms = why, [form_of(written), None, *map(form_of, sources)]
        return written

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor | None) -> tuple[Any, ...]:
        return tuple(
            torch.ops.tilec.no_gradient(gradient, ctx.why, *form)
            if needed and gradient is not None
            else None
            for needed, form in zip(ctx.needs_input_grad, ctx.forms, strict=True)
        )


def withhold_gradients(why: str, read: Tensors, written: Tensors) -> None:
    """A backward pass that reaches a written tensor will raise, if a gradient is lost there."""
    sources = [tensor for tensor in (*read, *written) if tensor.requires_grad]
    if sources and torch.is_grad_enabled():
        for tensor in written:
            if tensor.is_floating_point():
                NoGradient.apply(tensor, why, *(it for it in sources if it is not tensor))


def check_autograd(name: str, read: Tensors, written: Tensors) -> None:
    """Refuses what cannot wait for a backward pass."""
    if any(map(_has_tangent, (*read, *written))):
        raise AutogradError(f"{name} has no forward-mode derivative, but a tensor has a tangent")
    if torch.is_grad_enabled() and any(t.requires_grad and t.is_leaf for t in map(root, written)):
        raise AutogradError(
            f"{name} would write to a leaf tensor that requires a gradient; "
            "call it under torch.no_grad()"
        )


def _has_tangent(tensor: torch.Tensor) -> bool:
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None


def is_differentiated(tensor: torch.Tensor) -> bool:
    return (tensor.requires_grad and torch.is_grad_enabled()) or _has_tangent(tensor)


def root(tensor: torch.Tensor) -> torch.Tensor:
    """What it is a view of, or else itself."""
    return tensor if tensor._base is None else tensor._base


# ---- Tracers and modes ----

_unseen: set[int] = set()  # the tickets of the plain calls that modes are being told of


def _untraceable(name: str) -> ArgumentError:
    return ArgumentError(
        f"a tracer cannot record {name}, which PyTorch does not see; "
        "call an operation from tilec.torch.register instead"
    )


def _check_ticket(written: Tensors, name: str, ticket: int) -> None:
    if ticket not in _unseen:
        raise _untraceable(name)


# A dispatch mode may only count or log, or may record in order to replay. It is shown this
# operation in the place of a plain call, which does nothing now and raises in a replay.
_library.define("plain_call(Tensor(a!)[] written, str name, int ticket) -> ()")
_library.impl("plain_call", _check_ticket, "CompositeExplicitAutograd")


def _tell_modes(name: str, written: Tensors) -> None:
    ticket = secrets.randbits(62)
    _unseen.add(ticket)
    try:
        with torch.no_grad():
            torch.ops.tilec.plain_call(written, name, ticket)
    finally:
        _unseen.remove(ticket)


@functools.cache
def _mode_keys() -> tuple[Any, ...]:
    return tuple(torch._C._TorchDispatchModeKey.__members__.values())


def is_tracing() -> bool:
    """Whether one of PyTorch's own tracers is at work on this thread."""
    return bool(
        torch._C._is_tracing()
        or torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PreDispatch)
        or (
            torch._C._len_torch_dispatch_stack()
            and any(map(torch._C._get_dispatch_mode, _mode_keys()))
        )
    )


def check_untraced(name: str) -> None:
    if is_tracing():
        raise _untraceable(name)


# ---- A plain call ----


@eagerly
def before(name: str, read: Tensors, written: Tensors) -> None:
    """`written` lacks the outputs that the call will allocate."""
    check_untraced(name)
    check_autograd(name, read, written)


@eagerly
def after(name: str, read: Tensors, written: Tensors) -> None:
    if written and torch._C._len_torch_dispatch_stack():
        _tell_modes(name, written)
    why = (
        f"a plain call of {name} has no gradient; give it one with tilec.torch.register(..., "
        "backward=...), or call it under torch.no_grad() to treat its results as constants"
    )
    withhold_gradients(why, read, written)


def after_replay(read: Tensors, written: Tensors, history: list[Any]) -> None:
    """As `after`. While the tensors' `history` is as the last replay left it, its refusal still
    stands, and so a long run of replays builds no chain of them."""

    def now() -> list[Any]:
        roots = map(root, (*read, *written))
        return [torch.is_grad_enabled(), *(it.grad_fn or it.requires_grad for it in roots)]

    if now() != history or torch._C._len_torch_dispatch_stack():
        after("a graph", read, written)
        history[:] = now()


def count_writes(tensors: Tensors) -> None:
    for tensor in tensors:
        if not tensor.is_inference():
            torch.autograd.graph.increment_version(tensor)


_core.connect_pytorch(
    torch.Tensor,
    (torch.Tensor.is_neg, torch.Tensor.storage_offset, torch.Tensor.data_ptr),
    (
        torch._C._len_torch_dispatch_stack,
        torch._C._is_torch_function_mode_enabled,  # as under a tracer that precedes dispatch
        torch._C._is_tracing,
    ),
    (vars(forward_ad), "_current_level"),
    (torch.is_grad_enabled, "requires_grad"),
    torch._C._is_any_autocast_enabled,
    torch._C._increment_version if torch.__version__ >= "2.10" else count_writes,
    (before, after),
)
