"""Swaps the loss of a causal language model, and fuses its last linear layer with that.

The model's own forward still runs, so whatever it adds to the loss stays. It only finds that its
`lm_head` gives logits for no tokens: a hook has set the tokens aside for the loss.
"""

import inspect
from typing import Any

import torch
from torch import Tensor
from transformers.loss.loss_utils import ForCausalLMLoss

from ._hf_layers import (
    Unsuitable,
    agrees,
    attempt,
    call,
    can_run,
    replace_forward,
    samples,
    stand_in,
)


class _Loss:
    """Takes the arguments of transformers' ForCausalLMLoss."""

    def __init__(self) -> None:
        self.head: Any = None
        self.softcap = 0.0
        self.is_fusing = False
        self.hidden: Tensor | None = None

    def set_aside(self, _head: Any, inputs: tuple[Tensor]) -> Tensor | None:
        if not self.is_fusing:
            return None
        self.hidden = inputs[0]
        return inputs[0][..., :0, :]

    def __call__(
        self,
        logits: Tensor,
        labels: Tensor,
        vocab_size: int,
        num_items_in_batch: Any = None,
        ignore_index: int = -100,
        shift_labels: Tensor | None = None,
        **_more: Any,
    ) -> Any:
        count = num_items_in_batch
        if not can_run(logits):
            return ForCausalLMLoss(logits, labels, vocab_size, count, ignore_index, shift_labels)
        if shift_labels is None:
            shift_labels = torch.nn.functional.pad(labels[..., 1:], (0, 1), value=ignore_index)
        rows = logits if self.hidden is None else self.hidden
        named = {
            "labels": shift_labels.to(rows.device).reshape(rows.shape[:-1]),
            "ignore_index": ignore_index,
            "reduction": "mean" if count is None else "sum",
        }
        if self.hidden is None:
            loss = call("cross_entropy", logits=logits, **named)
        else:
            layer = {"weight": self.head.weight, "bias": self.head.bias, "softcap": self.softcap}
            loss = call("linear_cross_entropy", x=rows, **layer, **named)
        return loss if count is None else loss / torch.as_tensor(count, device=loss.device)


def _is_plain(head: Any) -> bool:
    """An adapter, a hook or a sharding would be passed over if we took its weight."""
    is_hooked = head._forward_hooks or "forward" in vars(head)
    return type(head) is torch.nn.Linear and not is_hooked and can_run(head.weight)


def _forward(model: Any, loss: _Loss, /, *args: Any, **named: Any) -> Any:
    loss.is_fusing = (
        model.training
        and named.get("labels") is not None
        and named.get("return_dict", model.config.return_dict) is not False
        and model.loss_function is loss
        and model.lm_head is loss.head
        and _is_plain(loss.head)
    )
    try:
        outputs = type(model).forward(model, *args, **named)
        if loss.hidden is None:
            return outputs
        return type(outputs)(**{key: it for key, it in outputs.items() if key != "logits"})
    finally:
        loss.is_fusing, loss.hidden = False, None


class _Body:
    """Stands for the model under the head, and for what that returns."""

    def __init__(self, hidden: Tensor) -> None:
        self.last_hidden_state = hidden

    def __call__(self, *_args: Any, **_named: Any) -> "_Body":
        return self

    def __getitem__(self, _index: int) -> Tensor:
        return self.last_hidden_state

    def __getattr__(self, _name: str) -> None:
        return None


def _find_softcap(model: Any) -> float:
    """By what the forward does between its head and its loss."""
    hidden, seen = samples(1, 1, 4, 16)[0], []

    def loss(logits: Tensor, *_args: Any, **_named: Any) -> Tensor:
        seen.append(logits)
        return hidden.sum()

    parts = {model.base_model_prefix: _Body(hidden), "lm_head": torch.neg, "_loss_function": loss}
    ids = torch.zeros(1, 4, dtype=torch.long, device="cpu")
    named: dict[str, Any] = {"input_ids": ids, "labels": ids, "return_dict": True}
    if "output_router_logits" in inspect.signature(type(model).forward).parameters:
        named["output_router_logits"] = False  # the stand-in has no routers to add a loss for
    outputs = attempt(stand_in(model, **parts), **named)
    if len(seen) == 1 and agrees(getattr(outputs, "loss", None), hidden.sum()):
        softcap = getattr(model.config.get_text_config(), "final_logit_softcapping", None) or 0.0
        if agrees(seen[0], softcap * (-hidden / softcap).tanh() if softcap else -hidden):
            return softcap
    raise Unsuitable("the model does more with its logits, so they are all computed")


def swap_loss(model: Any) -> None:
    if isinstance(model.loss_function, _Loss):
        return
    if model.loss_function is not ForCausalLMLoss:
        raise Unsuitable("it is not the usual loss of a causal language model")
    if "loss_function" not in inspect.unwrap(type(model).forward).__code__.co_names:
        raise Unsuitable("the model computes its loss itself")
    model.loss_function = _Loss()


def fuse_head(model: Any) -> None:
    loss = model.loss_function
    if not isinstance(loss, _Loss) or not _is_plain(model.lm_head):
        raise Unsuitable("it takes a plain linear layer, and our loss")
    loss.softcap = _find_softcap(model)
    signature = inspect.signature(model.forward)
    replace_forward(model, _forward, loss)
    model.forward.__signature__ = signature  # Trainer and generate go by it
    if loss.head is not model.lm_head:
        loss.head = model.lm_head
        loss.head.register_forward_pre_hook(loss.set_aside)
