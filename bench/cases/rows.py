"""Cases of the operations that memory bounds: on elements, and along rows."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from compare import Side

from .draw import TYPES, Case, Draw

Function = Callable[..., Tensor]

ACTIVATIONS: dict[str, Function] = {
    "relu": functional.relu,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
}


def computed_by(
    function: Function, written: int, options: Any = (), fused: bool = True, **inputs: Tensor
) -> Case:
    """The function gives the exact result, and is the peer if PyTorch runs it as one kernel."""

    def exact() -> Tensor:
        wide = (x.double() if x.is_floating_point() else x for x in inputs.values())
        return function(*wide).double()

    work = written + sum(x.nbytes for x in inputs.values())
    peers = [Side("PyTorch", functools.partial(function, *inputs.values()), work)] if fused else []
    return Case(inputs | dict(options), exact, work, "B", peers)


def matrix(draw: Draw) -> Tensor:
    return draw.strided("x", draw.normal(draw.dtype(), *draw.rows()))


def of_matrix(function: Function, draw: Draw, fused: bool = True) -> Case:
    x = matrix(draw)
    return computed_by(function, x.nbytes, fused=fused, x=x)


def reduction(function: Function, draw: Draw) -> Case:
    return computed_by(lambda x: function(x, -1), 0, x=matrix(draw))


def arithmetic(function: Function, draw: Draw) -> Case:
    a = matrix(draw)
    shapes = {"matrix": a.shape, "row": a.shape[1:], "column": (len(a), 1)}
    b = draw.normal(a.dtype, *shapes[draw.option("b", {"matrix": 2, "row": 1, "column": 1})])
    return computed_by(function, a.nbytes, a=a, b=b.abs_().add_(0.5))


def gated(activation: Function, draw: Draw) -> Case:
    dtype, (m, n) = draw.dtype(), draw.rows(64, 2**15)
    if draw.flag("halves", 0.5):  # of one fused projection
        gate, up = draw.normal(dtype, m, 2 * n).chunk(2, 1)
    else:
        gate, up = draw.normal(dtype, 2, m, n)
    return computed_by(lambda g, u: activation(g) * u, up.nbytes, fused=False, gate=gate, up=up)


def copy(draw: Draw) -> Case:
    layouts = {"dense": 2, "transposed": 3, "padded": 1, "misaligned": 1}
    x = draw.strided("x", draw.normal(draw.dtype(), *draw.rows(2)), layouts)
    name = draw.random.choice(["f32", "f16", "bf16"])
    draw.note(to=name)
    y = x.new_empty(x.shape, dtype=TYPES[name])
    work = x.nbytes + y.nbytes
    return Case(
        {"x": x, "U": name}, x.double, work, "B", [Side("PyTorch", lambda: y.copy_(x), work)]
    )


def rms_norm(draw: Draw) -> Case:
    x = matrix(draw)
    inputs = {"x": x, "weight": draw.normal(x.dtype, x.shape[1])}
    if added := draw.flag("residual", 0.3):
        inputs["residual"] = draw.normal(x.dtype, *x.shape)

    def norm(values: Tensor, weight: Tensor, residual: Tensor | None = None) -> Tensor:
        if residual is not None:
            values = (values + residual).to(x.dtype).to(values.dtype)
        return functional.rms_norm(values, weight.shape, weight, 1e-6)

    return computed_by(norm, x.nbytes, (), x.is_cuda and not added, **inputs)


def layer_norm(draw: Draw) -> Case:
    x = matrix(draw)
    weight, bias = (draw.normal(x.dtype, x.shape[1]) for _ in range(2))

    def norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return functional.layer_norm(x, weight.shape, weight, bias)

    return computed_by(norm, x.nbytes, x=x, weight=weight, bias=bias)


def squared_norms(draw: Draw) -> Case:
    return computed_by(lambda x: x.square().sum(-1), 0, fused=False, x=matrix(draw))


def rope(draw: Draw) -> Case:
    dtype, size = draw.dtype(), draw.pick({128: 4, 64: 3, 80: 1, 96: 1})
    draw.note(D=size)
    heads, length = draw.extents(lambda h, n: h * n * size / draw.elements, H=(4, 64), L=(1, 2**15))
    x = draw.normal(dtype, length, heads, size).transpose(0, 1)
    x = x if draw.flag("token-major", 0.5) else x.contiguous()
    interleaved = draw.flag("interleaved", 0.3)
    frequencies = 10000 ** (-torch.arange(0, size, 2, device=x.device).float() / size)

    def rotate(x: Tensor, positions: Tensor, frequencies: Tensor) -> Tensor:
        axis = -1 if interleaved else -2
        first, second = x.unflatten(-1, (-1, 2) if interleaved else (2, -1)).unbind(axis)
        angle = (positions[:, None] * frequencies).float().double()
        cos, sin = angle.cos(), angle.sin()
        turned = first * cos - second * sin, first * sin + second * cos
        return torch.stack(turned, axis).flatten(-2)

    inputs = {"x": x, "positions": draw.integers(8192, length), "frequencies": frequencies}
    return computed_by(rotate, x.nbytes, {"interleaved": interleaved}, False, **inputs)


def table_and_ids(draw: Draw) -> tuple[Tensor, Tensor]:
    dtype, (count, width) = draw.dtype(), draw.rows(16, 2**14)
    return draw.normal(dtype, 2 * count, width), draw.permutation(2 * count)[:count]


def gather_rows(draw: Draw) -> Case:
    table, ids = table_and_ids(draw)
    peer = Side("PyTorch", lambda: table.index_select(0, ids), table.nbytes)
    return Case({"table": table, "ids": ids}, lambda: table.double()[ids], peer.work, "B", [peer])


def scatter_rows(draw: Draw) -> Case:
    theirs, ids = table_and_ids(draw)
    x, table = theirs[: len(ids)].clone(), torch.zeros_like(theirs)
    peer = Side("PyTorch", lambda: theirs.index_copy_(0, ids, x), table.nbytes)

    def exact() -> Tensor:
        return torch.zeros_like(table).index_copy_(0, ids, x).double()

    return Case({"table": table, "ids": ids, "x": x}, exact, peer.work, "B", [peer])
