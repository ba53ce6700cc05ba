"""Swaps the norms, gates and rope of a Hugging Face model.

A class's name does not say just what it computes. So each part is first run on small random inputs,
and is swapped only if it gives what our formula does.
"""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, functional

from . import _dynamo

Swap = Callable[[Any], None]


class Unsuitable(Exception):
    """Says why a part stays with PyTorch."""


def call(name: str, /, **named: Any) -> Any:
    """An output may name the input whose order in memory it takes."""
    return _dynamo.call(name, (0, 0, 0, 0), None, **named)


def can_run(*tensors: Tensor) -> bool:
    """Any other, such as one of float64 or a sharded one, goes to the model's own code."""
    return all(
        it.dtype in (torch.float32, torch.float16, torch.bfloat16)
        and it.device.type in ("cpu", "cuda")
        and not hasattr(it, "placements")
        for it in tensors
    )


# ---- Trials ----


def samples(count: int, *shape: int) -> Tensor:
    """Of many sizes, so that a clamp shows. PyTorch's own generator is left alone."""
    generator = torch.Generator("cpu").manual_seed(0)
    values = torch.randn(2, count, *shape, generator=generator, device="cpu", dtype=torch.float32)
    return values[0] * 10 ** values[1].clamp(-3, 3)


def attempt(function: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
    """None if it fails, as code of another kind than we expect may in any way."""
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            return function(*args, **named)
    except Exception:
        return None


def stand_in(module: Module, **parts: Any) -> Any:
    """The module's forward, in training and with other parts."""
    twin = object.__new__(type(module))
    vars(twin).update(vars(module), training=True, **parts)
    return functools.partial(type(module).forward, twin)


def agrees(found: Any, expected: Tensor) -> bool:
    return bool(
        isinstance(found, Tensor)
        and found.shape == expected.shape
        and torch.allclose(found.float(), expected, rtol=1e-5, atol=1e-5)
    )


class Forward(functools.partial[Any]):
    """Ours, for one module. Unlike a bound method, it can be pickled with its module."""


def replace_forward(module: Module, function: Callable[..., Any], *settings: Any) -> None:
    if not isinstance(vars(module).get("forward"), Forward | None):
        raise Unsuitable("something else has replaced its forward")
    module.forward = Forward(function, module, *settings)


def _takes_one_input(module: Module) -> bool:
    return len(inspect.signature(type(module).forward).parameters) == 2


# ---- Norms ----


def _rms_norm(module: Any, eps: float, offset: int, promotes: bool, x: Tensor) -> Any:
    if not can_run(x, module.weight):
        return type(module).forward(module, x)
    weight = module.weight.float() + offset if offset else module.weight
    dtype = torch.promote_types(x.dtype, module.weight.dtype) if promotes else x.dtype
    return call("rms_norm", x=x, weight=weight, eps=eps, U=dtype)


def _layer_norm(module: Any, x: Tensor) -> Any:
    if not can_run(x):
        return type(module).forward(module, x)
    return call("layer_norm", x=x, weight=module.weight, bias=module.bias, eps=module.eps)


def _swap_norm(module: Any) -> None:
    if type(module) is torch.nn.LayerNorm and len(module.normalized_shape) == 1:
        return replace_forward(module, _layer_norm)
    eps = getattr(module, "variance_epsilon", getattr(module, "eps", None))
    shapes = {name: it.shape for name, it in module.named_parameters()}
    if eps is not None and [*shapes] == ["weight"] and _takes_one_input(module):
        x, weight = samples(2, 2, 3, shapes["weight"].numel())
        x[0] *= 1e-5  # where eps matters
        forward = stand_in(module, weight=weight[0, 0])
        normal = x * (x.square().mean(-1, keepdim=True) + eps).rsqrt()
        for offset in (0, 1):
            if agrees(attempt(forward, x), normal * (weight[0, 0] + offset)):
                narrow = attempt(forward, x.bfloat16())
                promotes = narrow is not None and narrow.dtype == torch.float32
                return replace_forward(module, _rms_norm, eps, offset, promotes)
    raise Unsuitable("it is no plain RMS norm or layer norm")


# ---- Gates ----

_GATES: dict[str, Callable[[Tensor], Tensor]] = {
    "swiglu": functional.silu,
    "geglu": functional.gelu,
    "geglu_tanh": functools.partial(functional.gelu, approximate="tanh"),
}


def _gated_mlp(module: Any, name: str, x: Tensor) -> Any:
    if not can_run(x):
        return type(module).forward(module, x)
    if hasattr(module, "gate_up_proj"):
        gate, up = module.gate_up_proj(x).chunk(2, -1)
    else:
        gate, up = module.gate_proj(x), module.up_proj(x)
    return module.down_proj(call(name, gate=gate, up=up))


def _swap_gate(module: Module) -> None:
    x, gate, up = samples(3, 2, 3, 32)
    parts = {
        "gate_proj": lambda it: it + gate,
        "up_proj": lambda it: it + up,
        "gate_up_proj": lambda it: torch.cat([it + gate, it + up], -1),
        "down_proj": torch.neg,
    }
    children = dict(module.named_children())
    own = {name: it for name, it in parts.items() if name in children}
    if len(children) <= len(own) + 1 and _takes_one_input(module):  # the other is the activation
        found = attempt(stand_in(module, **own), x)
        for name, activation in _GATES.items():
            if agrees(found, -activation(x + gate) * (x + up)):
                return replace_forward(module, _gated_mlp, name)
    raise Unsuitable("it is no plain SwiGLU or GeGLU between linear layers")


# ---- Rope ----

_ROPE = "apply_rotary_pos_emb"


def _rope(
    theirs: Any, q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, *more: Any, **named: Any
) -> Any:
    is_plain = not more and not named and (q.ndim, k.ndim, cos.ndim) == (4, 4, 3)
    if not is_plain or not can_run(q, k, cos) or cos.requires_grad or cos.shape[0] > q.shape[0]:
        return theirs(q, k, cos, sin, *more, **named)
    return tuple(call("rope", x=x, cosines=cos, sines=sin, y="x") for x in (q, k))


def _turns_as_we_do(theirs: Any, dims: int) -> bool | None:
    """None if it takes no tables of this width."""
    (q, k), (cos, sin) = samples(2, 2, 3, 5, 8).clamp(-2, 2), samples(2, 2, 5, dims).clamp(-1, 1)
    found = attempt(theirs, q, k, cos, sin)
    if not isinstance(found, tuple) or len(found) != 2:
        return None

    def turned(x: Tensor) -> Tensor:
        u, v = x[..., :dims].chunk(2, -1)
        pairs = x[..., :dims] * cos[:, None] + torch.cat([-v, u], -1) * sin[:, None]
        return torch.cat([pairs, x[..., dims:]], -1)

    return all(map(agrees, found, map(turned, (q, k))))


def _with_global(function: Any, name: str, value: Any) -> Any:
    """A copy of a function, and of its decorators, for which a global name has another value."""
    inner, space, cells = getattr(function, "__wrapped__", None), function.__globals__, None
    if inner is None:  # without its module's name, lest torch.compile look the globals up there
        space = {key: it for key, it in space.items() if key != "__name__"} | {name: value}
    if function.__closure__:
        cells = tuple(
            types.CellType(_with_global(inner, name, value))
            if inner and cell.cell_contents is inner
            else cell
            for cell in function.__closure__
        )
    twin = types.FunctionType(function.__code__, space, None, function.__defaults__, cells)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


class _WithOurRope:
    """The class's forward calls a function of its file. This is a copy that calls ours instead."""

    def __init__(self, kind: Any) -> None:
        theirs = inspect.unwrap(kind.forward).__globals__[_ROPE]
        self.kind = kind
        self.forward = _with_global(kind.forward, _ROPE, functools.partial(_rope, theirs))

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        return self.forward(*args, **named)

    def __reduce__(self) -> tuple[Any, ...]:
        return _WithOurRope, (self.kind,)


def _rope_functions(module: Module) -> dict[str, Any]:
    forward = inspect.unwrap(type(module).forward)
    names = forward.__code__.co_names if inspect.isfunction(forward) else ()
    ropes = [name for name in names if name.startswith("apply") and "rotary" in name]
    return {name: forward.__globals__[name] for name in ropes if name in forward.__globals__}


def _swap_rope(module: Module) -> None:
    theirs = _rope_functions(module).get(_ROPE)
    if not theirs or not _turns_as_we_do(theirs, 8) or _turns_as_we_do(theirs, 4) is False:
        raise Unsuitable("its rope does not pair the two halves of a head")
    replace_forward(module, _WithOurRope(type(module)))


def swaps_for(module: Module) -> dict[str, Swap]:
    """By the kind of part that each would swap."""
    if "Norm" in type(module).__name__ and not [*module.children()]:
        return {"norm": _swap_norm}
    if hasattr(module, "gate_up_proj") or hasattr(module, "gate_proj") & hasattr(module, "up_proj"):
        return {"gate": _swap_gate}
    return {"rope": _swap_rope} if _rope_functions(module) else {}
