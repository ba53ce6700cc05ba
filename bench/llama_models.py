"""GGUF files with random weights, in the shapes of real models. They have no tokenizer."""

import dataclasses
import functools
from pathlib import Path

import gguf
import numpy as np

import quants
from quants import Array


@dataclasses.dataclass(frozen=True)
class Shape:
    architecture: str
    layers: int
    width: int
    hidden: int
    heads: int
    groups: int
    vocabulary: int
    experts: int = 0
    head_size: int = 128
    tied: bool = False  # the embeddings serve as the head


SHAPES = {
    "8b": Shape("llama", 32, 4096, 14336, 32, 8, 128256),
    "8b-4-layers": Shape("llama", 4, 4096, 14336, 32, 8, 128256),
    "smollm2-135m": Shape("llama", 30, 576, 1536, 9, 3, 49152, head_size=64, tied=True),
    "30b-a3b": Shape("qwen3moe", 48, 2048, 768, 32, 4, 151936, experts=128),
}

# The factors that give each format weights of about 0.01.
SCALES = {"q4_0": 2e-3, "q5_0": 1e-3, "q8_0": 1e-4, "q4_k": 3e-5, "q6_k": 7e-6}
SHORT_BLOCKS = {"q4_k": "q5_0", "q6_k": "q8_0"}  # for rows that are no multiple of 256
DISTINCT_ROWS = 4099


def format_of(mix: str, role: str, layer: int, layers: int) -> str:
    """As llama-quantize chooses: more bits for the head, and in q4_k_m for half of two roles."""
    if mix == "f16" or role == "output":
        return "f16" if mix == "f16" else "q6_k"
    favoured = not layers // 8 <= layer < 7 * layers // 8 or (layer - layers // 8) % 3 == 2
    if mix == "q4_k_m":
        return "q6_k" if favoured and role in ("attn_v", "ffn_down", "ffn_down_exps") else "q4_k"
    return mix


@functools.cache
def some_rows(name: str, depth: int) -> Array:
    if name in SCALES:
        return quants.random_blocks(name, DISTINCT_ROWS, depth, SCALES[name])
    rows = np.random.default_rng(0).normal(0, 0.01, (DISTINCT_ROWS, depth))
    return rows.astype(np.float16 if name == "f16" else np.float32)


def layer_tensors(s: Shape) -> dict[str, tuple[int, ...]]:
    queries, keys = s.heads * s.head_size, s.groups * s.head_size
    tensors: dict[str, tuple[int, ...]] = {"attn_norm": (s.width,), "ffn_norm": (s.width,)}
    tensors |= {"attn_q": (queries, s.width), "attn_k": (keys, s.width), "attn_v": (keys, s.width)}
    tensors["attn_output"] = s.width, queries
    up, down = (s.hidden, s.width), (s.width, s.hidden)
    for role, shape in (("ffn_gate", up), ("ffn_up", up), ("ffn_down", down)):
        tensors |= {f"{role}_exps": (s.experts, *shape)} if s.experts else {role: shape}
    if s.experts:
        tensors |= {"attn_q_norm": (s.head_size,), "attn_k_norm": (s.head_size,)}
        tensors["ffn_gate_inp"] = s.experts, s.width
    return tensors


def describe(writer: gguf.GGUFWriter, s: Shape) -> None:
    writer.add_block_count(s.layers)
    writer.add_context_length(32768)
    writer.add_embedding_length(s.width)
    writer.add_feed_forward_length(s.hidden)
    writer.add_head_count(s.heads)
    writer.add_head_count_kv(s.groups)
    writer.add_key_length(s.head_size)
    writer.add_value_length(s.head_size)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(500000)
    writer.add_vocab_size(s.vocabulary)
    writer.add_tokenizer_model("none")
    if s.experts:
        writer.add_expert_count(s.experts)
        writer.add_expert_used_count(8)
        writer.add_expert_feed_forward_length(s.hidden)


def write(path: Path, s: Shape, mix: str) -> None:
    """Each matrix is rows drawn from a few thousand, since making all anew would take minutes."""
    head = s.vocabulary, s.width
    ends = {"token_embd": head, "output_norm": (s.width,)} | ({} if s.tied else {"output": head})
    roles = [("", 0, ends)]
    roles += [(f"blk.{layer}.", layer, layer_tensors(s)) for layer in range(s.layers)]
    writer, contents = gguf.GGUFWriter(path, s.architecture), []
    describe(writer, s)
    for prefix, layer, tensors in roles:
        for role, shape in tensors.items():
            plain = len(shape) == 1 or role == "ffn_gate_inp"
            use = "output" if s.tied and role == "token_embd" else role
            name = "f32" if plain else format_of(mix, use, layer, s.layers)
            name = SHORT_BLOCKS.get(name, name) if shape[-1] % 256 else name
            rows = some_rows(name, shape[-1]) if len(shape) > 1 else np.ones((1, *shape), "f4")
            stored, kind = (*shape[:-1], rows.shape[1]), gguf.GGMLQuantizationType[name.upper()]
            size = int(np.prod(stored)) * rows.itemsize
            writer.add_tensor_info(f"{prefix}{role}.weight", stored, rows.dtype, size, kind)
            contents.append((rows, shape[:-1]))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    random = np.random.default_rng(0)
    for rows, shape in contents:
        writer.write_tensor_data(rows[random.integers(0, len(rows), shape)])
    writer.close()
