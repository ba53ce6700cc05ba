"""Reads a model as the Hugging Face hub stores it. Nothing here knows about tilec.

What would change the answers and is not supported is refused by name, never ignored.
"""

import dataclasses
import json
import math
from pathlib import Path
from typing import Any

import huggingface_hub.errors
import ml_dtypes  # noqa: F401 (it gives NumPy, and so safetensors, the type bfloat16)
import numpy as np
import safetensors
import transformers
from numpy.typing import NDArray

ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3")
FILES = ("*.json", "*.jinja", "model*.safetensors")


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


def with_defaults(settings: dict[str, Any]) -> Any:
    """What config.json leaves out, or has in an older form, is as transformers takes it."""
    architecture = settings.get("model_type")
    if architecture not in ARCHITECTURES:
        raise ModelError(f"model_type is {architecture!r}, not one of {ARCHITECTURES}")
    try:
        return transformers.AutoConfig.for_model(**settings)
    except (KeyError, TypeError, ValueError, huggingface_hub.errors.StrictDataclassError) as error:
        raise ModelError(f"config.json is not valid: {error}") from error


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
    tied: bool  # one tensor may serve as both the embeddings and the head
    biased: bool  # the queries, keys and values have biases
    normalized_heads: bool

    @staticmethod
    def parse(settings: dict[str, Any]) -> "Config":
        """From the contents of config.json."""
        c = with_defaults(settings)
        if c.hidden_act != "silu":
            raise ModelError(f"hidden_act is {c.hidden_act!r}, not silu")
        for option in ("attention_bias", "mlp_bias", "use_sliding_window", "quantization_config"):
            if settings.get(option):
                raise ModelError(f"{option} is set, and that is not supported")
        layer_types = set(settings.get("layer_types") or ())
        if layer_types - {"full_attention"}:
            raise ModelError("layer_types has more than full_attention, and that is not supported")
        head_size = getattr(c, "head_dim", None) or c.hidden_size // c.num_attention_heads
        return Config(
            vocabulary=c.vocab_size,
            width=c.hidden_size,
            inner_width=c.intermediate_size,
            layers=c.num_hidden_layers,
            heads=c.num_attention_heads,
            groups=c.num_key_value_heads,
            head_size=head_size,
            eps=c.rms_norm_eps,
            frequencies=rope_frequencies(c.rope_parameters, head_size),
            window=(c.model_type == "mistral" and not layer_types and c.sliding_window) or 0,
            longest_context=c.max_position_embeddings,
            tied=c.tie_word_embeddings,
            biased=c.model_type == "qwen2",
            normalized_heads=c.model_type == "qwen3",
        )


def rope_frequencies(rope: dict[str, Any], head_size: int) -> NDArray[np.float32]:
    if rope.get("partial_rotary_factor", 1) != 1:
        raise ModelError("partial_rotary_factor is set, and that is not supported")
    plain: NDArray[Any] = rope["rope_theta"] ** -(np.arange(0, head_size, 2) / head_size)

    scaling = rope["rope_type"]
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
        names = {"model.safetensors"}
        if not (folder / "model.safetensors").exists():
            index = read_json(folder / "model.safetensors.index.json", optional=True)
            names = set(index.get("weight_map", {}).values()) or names
        self.places: dict[str, tuple[Any, str]] = {}
        for name in names:
            try:
                file: Any = safetensors.safe_open(folder / name, "numpy")
            except (OSError, safetensors.SafetensorError) as error:
                raise ModelError(f"cannot read {folder / name}: {error}") from error
            for key in file.keys():  # noqa: SIM118 (it is no dict)
                # A model that was saved without its head has no prefix to its names.
                prefix = "" if key.startswith(("model.", "lm_head.")) else "model."
                self.places[prefix + key] = file, key

    def __contains__(self, name: str) -> bool:
        return name in self.places

    def __getitem__(self, name: str) -> Any:
        file, key = self.places[name]
        return file.get_tensor(key)
