"""The gradients of the library's operations, for PyTorch.

Most are an operation named NAME_backward, which is matched to NAME by the names of its parameters.
Autograd itself sums a gradient over the axes along which its input was broadcast, and casts it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from ._calls import Caller

Named = dict[str, Any]
Needs = dict[str, torch.Size]  # the inputs that need a gradient, and their shapes


class Rule:
    """On its own, this is the lack of one."""

    def forward(
        self, run: Caller, name: str, named: Named, needs: Collection[str]
    ) -> tuple[Named, Named]:
        """Gives the outputs, and the tensors and scalars that `backward` will get."""
        outputs = run(name, **named)
        return outputs, self.keep(run, name, named | outputs)

    def keep(self, run: Caller, name: str, values: Named) -> Named:
        return {}

    def backward(self, run: Caller, name: str, values: Named, needs: Needs) -> Named:
        """The gradients that there are, by their inputs' names. `values` has the outputs' too."""
        return {}


class Matched(Rule):
    def __init__(self, operation: str | None = None, **fixed: Any) -> None:
        self.operation, self.fixed = operation, fixed

    def backward_of(self, name: str) -> str:
        return self.operation or f"{name}_backward"

    def keep(self, run: Caller, name: str, values: Named) -> Named:
        takes = run.takes(self.backward_of(name))
        return {key: it for key, it in values.items() if takes.get(key, "out") != "out"}

    def backward(self, run: Caller, name: str, values: Named, needs: Needs) -> Named:
        """A gradient lies in memory as its input does, which spares autograd a copy."""
        operation = self.backward_of(name)
        takes = run.takes(operation)
        wanted = {f"grad_{key}": key if key in values else True for key in needs}
        arguments = {key: it for key, it in (wanted | values | self.fixed).items() if key in takes}
        results = run(operation, **arguments)
        return {key.removeprefix("grad_"): it for key, it in results.items()}


class Formula(Rule):
    """A function of the named values, in PyTorch's own operations."""

    def __init__(self, function: Callable[..., Named], *kept: str) -> None:
        self.function, self.kept = function, kept

    def keep(self, run: Caller, name: str, values: Named) -> Named:
        return {key: values[key] for key in self.kept}

    def backward(self, run: Caller, name: str, values: Named, needs: Needs) -> Named:
        return self.function(**values)


class Sum(Rule):
    def backward(self, run: Caller, name: str, values: Named, needs: Needs) -> Named:
        return {"x": values["grad_y"].unsqueeze(-1).expand(needs["x"])}


class Attention(Matched):
    def forward(
        self, run: Caller, name: str, named: Named, needs: Collection[str]
    ) -> tuple[Named, Named]:
        outputs, kept = super().forward(run, name, named | {"lse": True}, needs)
        return outputs, kept | {"sinks": named.get("sinks")}

    def backward(self, run: Caller, name: str, values: Named, needs: Needs) -> Named:
        if values["grad_o"].stride(-1) != 1:  # as after a sum; tensor cores are fed from dense rows
            values["grad_o"] = values["grad_o"].contiguous()
        if torch.are_deterministic_algorithms_enabled():
            values["repeatable"] = True
        found = super().backward(run, name, values | {"grad_scores": "mask" in needs}, needs)
        if "mask" in needs:
            factors = values.get("mask_scale")
            found["mask"] = found["scores"] * (1 if factors is None else factors[:, None, None])
        if "sinks" in needs:
            delta = (values["o"].float() * values["grad_o"]).sum(-1) - values.get("grad_lse", 0)
            weights = (values["sinks"][:, None] - values["lse"]).exp()
            found["sinks"] = -(weights.where(values["lse"] > -torch.inf, 0) * delta).sum(-1)
        return found


class Rope(Matched):
    def backward(self, run: Caller, name: str, values: Named, needs: Needs) -> Named:
        return super().backward(run, name, values | {"grad_x": "grad_y"}, needs)


class RmsNorm(Matched):
    def keep(self, run: Caller, name: str, values: Named) -> Named:
        if isinstance(values.get("total"), torch.Tensor):  # one tensor in place of two
            values = values | {"x": values["total"], "residual": None}
        return super().keep(run, name, values)

    def backward(self, run: Caller, name: str, values: Named, needs: Needs) -> Named:
        found = super().backward(run, name, values, needs)
        return found | {"residual": found["x"]}


class Softmax(Matched):
    def keep(self, run: Caller, name: str, values: Named) -> Named:
        mask = values.get("mask")
        shown = mask if mask is not None and mask.dtype == torch.bool else None
        return super().keep(run, name, values) | {"shown": shown}

    def backward(self, run: Caller, name: str, values: Named, needs: Needs) -> Named:
        if "mask" in needs:
            gradient = super().backward(run, name, values | {"scale": 1}, needs)["x"]
            return {"x": gradient * values.get("scale", 1), "mask": gradient}
        gradient, shown = super().backward(run, name, values, needs)["x"], values["shown"]
        return {"x": gradient if shown is None or name == "softmax" else gradient.where(shown, 0)}


class Matmul(Matched):
    def backward(self, run: Caller, name: str, values: Named, needs: Needs) -> Named:
        a, b, grad_c = values["a"], values["b"], values["grad_c"]
        if b.ndim == 1:
            b, grad_c = b.unsqueeze(-1), grad_c.unsqueeze(-1)
        if b.ndim == 2:  # all the rows share it, and so are one matrix
            rows = math.prod(a.shape[:-1])
            a, grad_c = a.reshape(rows, b.shape[0]), grad_c.reshape(rows, b.shape[1])
        elif a.ndim == 1:
            a, grad_c = a.unsqueeze(0), grad_c.unsqueeze(-2)
        operands = {"a": a, "b": b}
        arguments = {key: it.expand(*grad_c.shape[:-2], -1, -1) for key, it in operands.items()}
        arguments |= {"grad_c": grad_c, "grad_bias": "bias" in needs}
        found = super().backward(run, name, values | arguments, needs)
        for key in needs.keys() & operands.keys():
            found[key] = found[key].sum_to_size(operands[key].shape).reshape(needs[key])
        return found


class GatherRows(Matched):
    def backward(self, run: Caller, name: str, values: Named, needs: Needs) -> Named:
        (count, length), ids, grad_y = needs["table"], values["ids"], values["grad_y"]
        if not torch.are_deterministic_algorithms_enabled():
            return {"table": run(f"{name}_backward", ids=ids, grad_y=grad_y, R=count)["grad_table"]}
        ids = ids.where((ids >= 0) & (ids < count), count).flatten()
        table = grad_y.new_zeros(count + 1, length, dtype=torch.float32)
        return {
            "table": table.index_add(0, ids, grad_y.reshape(ids.shape[0], length).float())[:count]
        }


class LinearCrossEntropy(Matched):
    """A single loss only scales its gradients. So they are computed with it, and the logits are
    made once. Not so in f16, where they would underflow before the loss is scaled."""

    def forward(
        self, run: Caller, name: str, named: Named, needs: Collection[str]
    ) -> tuple[Named, Named]:
        is_each = named.get("reduction") in ("none", 2)
        if is_each or torch.float16 in (named["x"].dtype, named["weight"].dtype):
            return super().forward(run, name, named, needs)
        results = run(f"{name}_backward", **named, **{f"grad_{key}": key for key in needs})
        return results, {key: named[key] for key in needs} | results | {"loss": None}

    def backward(self, run: Caller, name: str, values: Named, needs: Needs) -> Named:
        if "labels" in values:
            return super().backward(run, name, values, needs)
        factor = values["grad_loss"]
        return {key: run("mul", a=values[f"grad_{key}"], b=factor, y="a")["y"] for key in needs}


_GATES = {"swiglu": "silu", "geglu": "gelu", "geglu_tanh": "gelu_tanh"}

_RULES: dict[str, Rule] = {
    "add": Formula(lambda grad_y: {"a": grad_y, "b": grad_y}),
    "attention": Attention(),
    "copy": Formula(lambda grad_y: {"x": grad_y}),
    "cross_entropy": Matched(),
    "div": Formula(lambda a, b, grad_y: {"a": grad_y / b, "b": -grad_y * (a / b / b)}, "a", "b"),
    "gather_rows": GatherRows(),
    "l2_normalize": Matched(),
    "layer_norm": Matched(),
    "linear_cross_entropy": LinearCrossEntropy(),
    "log_softmax": Softmax(),
    "matmul": Matmul(),
    "matmul_experts": Matched(),
    "mul": Formula(lambda a, b, grad_y: {"a": grad_y * b, "b": grad_y * a}, "a", "b"),
    "rms_norm": RmsNorm(),
    "rope": Rope(),
    "softmax": Softmax(),
    "sub": Formula(lambda grad_y: {"a": grad_y, "b": -grad_y}),
    "sum": Sum(),
    **{it: Matched("activation_backward", activation=it) for it in ("relu", *_GATES.values())},
    **{gate: Matched("gate_backward", activation=it) for gate, it in _GATES.items()},
}


def rule_for(name: str, tensors: Named) -> Rule:
    """No backward operation takes pages, quantised weights or 8-bit floats."""
    packed = torch.uint8, torch.float8_e4m3fn, torch.float8_e5m2
    is_packed = "block_table" in tensors or any(it.dtype in packed for it in tensors.values())
    return Rule() if is_packed else _RULES.get(name, Rule())
