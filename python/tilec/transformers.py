"""Hugging Face models on tilec's operations.

Importing this registers `attn_implementation="tilec"`, and `accelerate` swaps the rest of a model.
"""

import collections
import dataclasses

import torch
import transformers

from . import _hf_attention, _hf_layers, _hf_loss
from ._hf_layers import Unsuitable

__all__ = ["Report", "accelerate"]

transformers.AttentionInterface.register("tilec", _hf_attention.attend)
transformers.AttentionMaskInterface.register("tilec", _hf_attention.make_mask)


@dataclasses.dataclass
class Report:
    """What `accelerate` has done. Print it for a summary."""

    swapped: dict[str, str] = dataclasses.field(default_factory=dict)
    """For each part that is now tilec's, what kind of part it is."""
    left: dict[str, str] = dataclasses.field(default_factory=dict)
    """For each part that stays with PyTorch, the reason."""

    def __str__(self) -> str:
        counts = collections.Counter(self.swapped.values())
        swapped = ", ".join(f"{count} x {kind}" for kind, count in counts.items())
        lines = [f"tilec runs {swapped or 'nothing'}"]
        for why, count in collections.Counter(self.left.values()).items():
            first = next(name for name, its in self.left.items() if its == why)
            others = f" and {count - 1} more" if count > 1 else ""
            lines.append(f"PyTorch keeps {first}{others}: {why}")
        return "\n".join(lines)


def accelerate(model: torch.nn.Module, *, keep_logits: bool = False) -> Report:
    """Gives this model tilec's attention, norms, gates, rope and loss, wherever they compute what
    its own do. Its parameters and their names stay as they are, and no other model changes.

    In training, a call with `labels` then gives no logits, unless you ask to `keep_logits`.
    """
    report = Report()
    models = [it for it in model.modules() if isinstance(it, transformers.PreTrainedModel)]
    for name, module in model.named_modules():
        swaps = _hf_layers.swaps_for(module)
        if module in models[:1]:
            swaps["attention"] = _hf_attention.swap
        if module in models and hasattr(module, "lm_head"):
            swaps["loss"] = _hf_loss.swap_loss
            swaps |= {} if keep_logits else {"fused lm_head": _hf_loss.fuse_head}
        for kind, swap in swaps.items():
            part = f"{name or type(module).__name__} ({kind})"
            try:
                swap(module)
            except Unsuitable as why:
                report.left[part] = str(why)
            else:
                report.swapped[part] = kind
    return report
