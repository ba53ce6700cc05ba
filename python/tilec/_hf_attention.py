"""The functions behind attn_implementation="tilec", which follow the conventions of "sdpa"."""

import sys
import warnings
from typing import Any

import torch
from torch import Tensor
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import eager_mask, sdpa_mask

from ._errors import UnsupportedError
from ._hf_layers import Unsuitable, call, can_run
from ._library import draw_seed

_LARGEST_HEAD = 576
_UNKNOWN = "indices", "block_indices", "sinks"  # arguments that would change the result


def make_mask(**named: Any) -> Any:
    """Bools, or None where the attention module's `is_causal` says it all."""
    config_file = type(named.get("config")).__module__
    model_file = config_file.replace(".configuration_", ".modeling_")
    code = sys.modules.get(model_file) if model_file != config_file else None
    if code is None or hasattr(code, "ALL_ATTENTION_FUNCTIONS"):
        return sdpa_mask(**named)
    warnings.warn(
        f"{model_file} has attention of its own, which tilec cannot replace", stacklevel=2
    )
    return eager_mask(**named)


def attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    **more: Any,
) -> tuple[Tensor, None]:
    for name in _UNKNOWN:
        if more.get(name) is not None:
            raise UnsupportedError(
                f"tilec's attention takes no '{name}'; use another with this model"
            )
    softcap, sinks, bias = more.get("softcap"), more.get("s_aux"), more.get("position_bias")
    fits = query.shape[0] == key.shape[0] and max(key.shape[-1], value.shape[-1]) <= _LARGEST_HEAD
    if not (fits and can_run(query, key, value)) and softcap is None and sinks is None:
        named = {"dropout": dropout, "scaling": scaling, "is_causal": is_causal} | more
        return sdpa_attention_forward(module, query, key, value, attention_mask, **named)  # type: ignore[no-any-return]

    length, mask = query.shape[2], attention_mask
    is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    causal = bool(is_causal and mask is None and length > 1)
    if causal and key.shape[2] > length:  # the rest is the empty part of a static cache
        key, value = key[:, :, :length], value[:, :, :length]
    if mask is not None:
        mask = mask[..., : key.shape[2]]
    if bias is not None:
        bias = bias[..., : key.shape[2]]
        is_bools = mask is not None and mask.dtype == torch.bool
        mask = bias if mask is None else bias.where(mask, -torch.inf) if is_bools else bias + mask

    named = {
        "scale": scaling,
        "causal": causal,
        "mask": mask,
        "softcap": softcap,
        "dropout": dropout,
    }
    named["sinks"] = None if sinks is None else sinks.float()
    named["o"] = "q" if value.shape[-1] == query.shape[-1] else None
    draw_seed(torch, query, named)
    return call("attention", q=query, k=key, v=value, **named).transpose(1, 2).contiguous(), None


def swap(model: Any) -> None:
    parts = [it for it in model.modules() if hasattr(it, "_can_set_attn_implementation")]
    for it in parts:
        if not (
            it._can_set_attn_implementation() and (it._supports_sdpa or it._supports_flash_attn)
        ):
            raise Unsuitable(f"{type(it).__name__} has attention of its own")
    model.set_attn_implementation("tilec")
