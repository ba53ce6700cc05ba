"""Reads a model as the Hugging Face hub stores it. Nothing here knows about tilec.

What would change the answers and is not supported is refused by name, never ignored.
"""

import dataclasses
import json
import math
from pathlib import Path
from typing import Any

import huggingface_hub
import ml_dtypes  # noqa: F401 (it gives NumPy, and so safetensors, the type bfloat16)
import numpy as np
import safetensors
from numpy.typing import NDArray

ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3")
FILES = ("*config.json", "tokenizer.json", "chat_template.jinja", "model*.safetensors*")


class ModelError(Exception):
    """The model's files are missing or damaged, or ask for something that is not supported."""


def find(model: str) -> Path:
    """A local folder as it is, or else the hub's model of that name."""
    if Path(model).is_dir():
        return Path(model)
    try:
        # What cannot run is refused before its gigabytes are fetched.
        Config.parse(read_json(Path(huggingface_hub.hf_hub_download(model, "config.json"))))
        return Path(huggingface_hub.snapshot_download(model, allow_patterns=list(FILES)))
    except (OSError, ValueError) as error:
        raise ModelError(f"'{model}' is neither a folder nor on the hub: {error}") from error


def read_json(path: Path, optional: bool = False) -> dict[str, Any]:
    if optional and not path.exists():
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise ModelError(f"cannot read {path}: {error}") from error


@dataclasses.dataclass(frozen=True)
class Config:
    vocabulary: int
    width: int
    inner_width: int
    layers: int
    heads: int
    groups: int  # of query heads, each with one head of keys and values
    head_size: int
    eps: float
    frequencies: NDArray[np.float32]
    window: int  # 0 if a token sees all that came before it
    longest_context: int
    tied: bool  # the embeddings also make the logits
    biased: bool  # the queries, keys and values have biases
    normalized_heads: bool

    @staticmethod
    def parse(settings: dict[str, Any]) -> "Config":
        """From the contents of config.json."""
        architecture = settings.get("model_type")
        if architecture not in ARCHITECTURES:
            raise ModelError(f"model_type is {architecture!r}, not one of {ARCHITECTURES}")
        if settings.get("hidden_act", "silu") != "silu":
            raise ModelError(f"hidden_act is {settings['hidden_act']!r}, not silu")
        for option in ("attention_bias", "mlp_bias", "use_sliding_window", "quantization_config"):
            if settings.get(option):
                raise ModelError(f"{option} is set, and that is not supported")
        try:
            width, heads = settings["hidden_size"], settings["num_attention_heads"]
            head_size = settings.get("head_dim") or width // heads
            return Config(
                vocabulary=settings["vocab_size"],
                width=width,
                inner_width=settings["intermediate_size"],
                layers=settings["num_hidden_layers"],
                heads=heads,
                groups=settings.get("num_key_value_heads") or heads,
                head_size=head_size,
                eps=settings["rms_norm_eps"],
                frequencies=rope_frequencies(settings, head_size),
                window=(architecture == "mistral" and settings.get("sliding_window", 4096)) or 0,
                longest_context=settings["max_position_embeddings"],
                tied=settings.get("tie_word_embeddings", False),
                biased=architecture == "qwen2",
                normalized_heads=architecture == "qwen3",
            )
        except KeyError as error:
            raise ModelError(f"config.json lacks {error}") from error


def rope_frequencies(settings: dict[str, Any], head_size: int) -> NDArray[np.float32]:
    """Older files have rope_theta and rope_scaling, and newer ones rope_parameters for both."""
    rope = settings | (settings.get("rope_scaling") or settings.get("rope_parameters") or {})
    if rope.get("partial_rotary_factor", 1) != 1:
        raise ModelError("partial_rotary_factor is set, and that is not supported")
    plain: NDArray[Any] = rope.get("rope_theta", 1e4) ** -(np.arange(0, head_size, 2) / head_size)

    scaling = rope.get("rope_type") or rope.get("type") or "default"
    if scaling == "default":
        return plain.astype(np.float32)
    if scaling == "linear":
        kept = np.zeros_like(plain)
    elif scaling == "llama3":  # pairs that turn often within the original context keep their speed
        turns = plain * rope["original_max_position_embeddings"] / math.tau
        kept = np.interp(turns, (rope["low_freq_factor"], rope["high_freq_factor"]), (0, 1))
    else:
        raise ModelError(f"the rope scaling is {scaling!r}, not linear or llama3")
    return np.asarray(plain * (kept + (1 - kept) / rope["factor"]), np.float32)


class Weights:
    """The tensors of model.safetensors, or of its shards. Each is read when it is asked for."""

    def __init__(self, folder: Path) -> None:
        index = read_json(folder / "model.safetensors.index.json", optional=True)
        self.files: dict[str, Any] = {}
        for name in set(index.get("weight_map", {}).values()) or {"model.safetensors"}:
            try:
                file: Any = safetensors.safe_open(folder / name, "numpy")
            except (OSError, safetensors.SafetensorError) as error:
                raise ModelError(f"cannot read {folder / name}: {error}") from error
            self.files |= dict.fromkeys(file.keys(), file)

    def __getitem__(self, name: str) -> Any:
        return self.files[name].get_tensor(name)
