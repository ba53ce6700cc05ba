"""A Llama-family model, with all of its arithmetic done by tilec's library.

A pass through the model takes a fixed number of tokens. What changes from one pass to the next (the
tokens, their positions and the length so far) lies in an array on the device. So each pass is
recorded once, as a graph, and running it is one small upload and one replay.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, Literal, Protocol

import gguf
import numpy as np

import tilec
from checkpoint import Config, ModelError
from tilec import Array

Format = Literal["q8_0", "q4_0"]  # those that the package gguf can make


class Tensors(Protocol):
    """A checkpoint's Weights, or a PyTorch state_dict: any arrays, by their names on the hub."""

    def __contains__(self, name: str, /) -> bool: ...
    def __getitem__(self, name: str, /) -> Any: ...


# ---- Weights ----


@dataclasses.dataclass
class Linear:
    weights: Array  # a row for each output
    format: Format | None  # of those rows, if they are quantised
    bias: Array | None = None

    def apply(self, x: Array, y: Array) -> None:
        if not self.format:
            tilec.matmul(x, self.weights.T, bias=self.bias, c=y)
            return
        tilec.matmul_quant(x, self.weights, format=self.format, c=y)
        if self.bias is not None:
            tilec.add(y, self.bias, y=y)

    def look_up(self, ids: Array, y: Array) -> None:
        tilec.gather_rows(self.weights, ids, format=self.format, y=y)


@dataclasses.dataclass
class Loader:
    tensors: Tensors
    device: tilec.Device
    dtype: tilec.Type

    def read(self, name: str, *shape: int) -> Any:
        if name not in self.tensors:
            raise ModelError(f"the weights lack {name}")
        tensor = self.tensors[name]
        if tuple(tensor.shape) != shape:
            raise ModelError(f"{name} is {tuple(tensor.shape)}, but config.json implies {shape}")
        return tensor

    def norm(self, name: str, width: int) -> Array:
        return tilec.asarray(self.read(f"{name}.weight", width), self.dtype, self.device)

    def stack(self, parts: Sequence[Any], dtype: tilec.Type) -> Array:
        rows = sum(part.shape[0] for part in parts)
        whole, at = tilec.empty((rows, *parts[0].shape[1:]), dtype, self.device), 0
        for part in parts:
            whole[at : at + part.shape[0]] = part
            at += part.shape[0]
        return whole

    def linear(
        self, outputs: dict[str, int], inputs: int, format: Format | None, biased: bool = False
    ) -> Linear:
        """Layers that read the same input become one, which saves launches."""
        parts = [self.read(f"{name}.weight", count, inputs) for name, count in outputs.items()]
        if format:
            weights = self.stack([quantize(part, format) for part in parts], tilec.u8)
        else:
            weights = self.stack(parts, self.dtype)
        if not biased:
            return Linear(weights, format)
        biases = [self.read(f"{name}.bias", count) for name, count in outputs.items()]
        return Linear(weights, format, self.stack(biases, self.dtype))


def quantize(matrix: Any, format: Format) -> Any:
    values = np.asarray(tilec.asarray(matrix).numpy(), np.float32)
    try:
        return gguf.quantize(values, gguf.GGMLQuantizationType[format.upper()])
    except gguf.QuantError as error:
        raise ModelError(str(error)) from error


def embeddings_and_head(tensors: Tensors, tied: bool) -> tuple[str, str]:
    """Their names. Where tied tensors are both stored and differ, each is used."""
    names = ("model.embed_tokens", "lm_head")
    stored = [name for name in names if f"{name}.weight" in tensors]
    if not tied or not stored:
        return names
    if len(stored) == 2:
        first, second = (tensors[f"{name}.weight"] for name in names)
        if first.shape != second.shape or (first != second).any():
            return names
    return stored[0], stored[0]


class Layer:
    def __init__(self, load: Loader, c: Config, index: int, format: Format | None) -> None:
        name = f"model.layers.{index}"
        attention, mlp = f"{name}.self_attn", f"{name}.mlp"
        queries, keys = c.heads * c.head_size, c.groups * c.head_size

        self.attention_norm = load.norm(f"{name}.input_layernorm", c.width)
        qkv = {f"{attention}.q_proj": queries, f"{attention}.k_proj": keys}
        self.qkv = load.linear(qkv | {f"{attention}.v_proj": keys}, c.width, format, c.biased)
        if c.normalized_heads:
            self.query_norm = load.norm(f"{attention}.q_norm", c.head_size)
            self.key_norm = load.norm(f"{attention}.k_norm", c.head_size)
        self.out = load.linear({f"{attention}.o_proj": c.width}, queries, format)

        self.mlp_norm = load.norm(f"{name}.post_attention_layernorm", c.width)
        gate_up = {f"{mlp}.gate_proj": c.inner_width, f"{mlp}.up_proj": c.inner_width}
        self.gate_up = load.linear(gate_up, c.width, format)
        self.down = load.linear({f"{mlp}.down_proj": c.width}, c.inner_width, format)


# ---- The model ----


class Llama:
    """One sequence of up to `context` tokens. A prompt goes through `chunk` tokens at a time.

    `format` quantises the weights to q8_0 or q4_0 as they are loaded. Every kernel is compiled by
    the time that the model is made.
    """

    def __init__(
        self,
        config: Config,
        tensors: Tensors,
        device: tilec.Device,
        dtype: tilec.Type = tilec.bf16,
        format: Format | None = None,
        context: int = 2048,
        chunk: int = 64,
    ) -> None:
        self.config, self.device, self.dtype = config, device, dtype
        self.context = min(context, config.longest_context)
        self.length = 0  # of the sequence in the caches; lower it to forget tokens

        c, load = config, Loader(tensors, device, dtype)
        # Four bits would cost the most accuracy in the embeddings and the head.
        fine: Format | None = "q8_0" if format else None
        embeddings, head = embeddings_and_head(tensors, c.tied)
        self.embeddings = load.linear({embeddings: c.vocabulary}, c.width, fine)
        self.layers = [Layer(load, c, index, format) for index in range(c.layers)]
        self.norm = load.norm("model.norm", c.width)
        self.head = self.embeddings
        if head != embeddings:
            self.head = load.linear({head: c.vocabulary}, c.width, fine)
        self.frequencies = tilec.asarray(c.frequencies, device=device)

        # A token's keys and values are one row, so one launch stores both.
        shape = (self.context, 2 * c.groups * c.head_size)
        self.caches = [tilec.empty(shape, dtype, device) for _ in self.layers]
        self.logits = tilec.empty((1, c.vocabulary), tilec.f32, device)
        self.decode, self.prefill = Pass(self, 1), Pass(self, chunk)

    def feed(self, tokens: Sequence[int]) -> Array:
        """Appends to the sequence. Gives the next token's logits, which the next call replaces."""
        if not tokens:
            raise ValueError("there must be at least one token")
        if self.length + len(tokens) > self.context:
            count = self.length + len(tokens)
            raise ValueError(f"{count} tokens do not fit a context of {self.context}")
        if not 0 <= min(tokens) <= max(tokens) < self.config.vocabulary:
            raise ValueError(f"tokens must be from 0 to {self.config.vocabulary - 1}")
        for at in range(0, len(tokens), self.prefill.rows):
            some = tokens[at : at + self.prefill.rows]
            (self.decode if len(some) == 1 else self.prefill).run(some, self.length)
            self.length += len(some)
        return self.logits

    def generate(self, prompt: Sequence[int], sampler: "Sampler") -> Iterator[int]:
        """The tokens that follow, until the context is full."""
        yield (token := sampler.choose(self.feed(prompt)))
        while self.length < self.context:
            yield (token := sampler.choose(self.feed([token])))


class Pass:
    """The launches that take up to `rows` tokens through the model, and the arrays between them."""

    def __init__(self, model: Llama, rows: int) -> None:
        c, self.rows = model.config, rows

        def activations(*shape: int) -> Array:
            return tilec.empty((rows, *shape), model.dtype, model.device)

        self.inputs = tilec.empty((2 * rows + 1,), tilec.i32, model.device)
        self.tokens, self.positions = self.inputs[:rows], self.inputs[rows:-1]
        self.length = self.inputs[-1]

        self.state = activations(c.width)  # the residual stream
        self.change = activations(c.width)  # what has yet to be added to it
        self.normal = activations(c.width)
        self.qkv = activations(c.heads + 2 * c.groups, c.head_size)
        self.attended = activations(c.heads, c.head_size)
        self.gate_up = activations(2, c.inner_width)

        self.graph = tilec.Graph(model.device)
        with self.graph.record():
            self._launch(model)

    def run(self, tokens: Sequence[int], start: int) -> None:
        # Padding goes in front, since attention puts the last query level with the last key.
        # A token of -1 is embedded as zeros, and a position of -1 is not stored in the cache.
        padding, end = [-1] * (self.rows - len(tokens)), start + len(tokens)
        self.inputs[...] = np.array([*padding, *tokens, *padding, *range(start, end), end], "i4")
        self.graph.replay()

    def _launch(self, model: Llama) -> None:
        c = model.config
        model.embeddings.look_up(self.tokens, self.change)
        for layer, cache in zip(model.layers, model.caches, strict=True):
            self._add_and_normalize(c, layer.attention_norm, first=layer is model.layers[0])
            self._attend(c, layer, cache, model.frequencies)
            self._add_and_normalize(c, layer.mlp_norm)
            self._feed_forward(layer)
        self._add_and_normalize(c, model.norm)
        model.head.apply(self.normal[-1:], model.logits)

    def _add_and_normalize(self, c: Config, weight: Array, first: bool = False) -> None:
        residual = None if first else self.state
        tilec.rms_norm(
            self.change, weight, eps=c.eps, residual=residual, total=self.state, y=self.normal
        )

    def _attend(self, c: Config, layer: Layer, cache: Array, frequencies: Array) -> None:
        layer.qkv.apply(self.normal, self.qkv.reshape(self.rows, -1))

        heads = self.qkv.transpose(1, 0, 2)  # a view, like all slices here: [head, token, :]
        queries_and_keys = heads[: c.heads + c.groups]
        queries, keys = queries_and_keys[: c.heads], queries_and_keys[c.heads :]
        if c.normalized_heads:
            tilec.rms_norm(queries, layer.query_norm, eps=c.eps, y=queries)
            tilec.rms_norm(keys, layer.key_norm, eps=c.eps, y=keys)
        tilec.rope(queries_and_keys, self.positions, frequencies=frequencies, y=queries_and_keys)
        tilec.scatter_rows(cache, self.positions, self.qkv[:, c.heads :].reshape(self.rows, -1))

        past = cache.reshape(-1, 2, c.groups, c.head_size).transpose(1, 2, 0, 3)
        o = self.attended.transpose(1, 0, 2)
        tilec.attention(
            queries, past[0], past[1], causal=True, window=c.window, kv_len=self.length, o=o
        )
        layer.out.apply(self.attended.reshape(self.rows, -1), self.change)

    def _feed_forward(self, layer: Layer) -> None:
        gate, up = self.gate_up[:, 0], self.gate_up[:, 1]
        layer.gate_up.apply(self.normal, self.gate_up.reshape(self.rows, -1))
        tilec.swiglu(gate, up, y=gate)
        layer.down.apply(gate, self.change)


# ---- Choosing a token ----


class Sampler:
    """Draws from the `top` likeliest tokens, or at a temperature of 0 takes the likeliest."""

    def __init__(self, temperature: float = 0, top: int = 40, seed: int | None = None) -> None:
        self.temperature, self.top = temperature, top
        self.random = np.random.default_rng(seed)

    def choose(self, logits: Array) -> int:
        if self.temperature == 0:
            return int(tilec.argmax(logits).item())
        # With Gumbel noise added, the largest logit is a draw from their softmax.
        values, ids = tilec.topk(logits, k=min(self.top, logits.size))
        noise = self.random.gumbel(0, self.temperature, values.shape)
        place = tilec.argmax(tilec.add(values, tilec.asarray(noise, tilec.f32, logits.device)))
        return int(ids[0, int(place.item())].item())
