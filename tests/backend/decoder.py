"""Runs a small decoder, built as llama.cpp builds one, on the back end and on ggml's CPU.

    python3 -m backend.decoder FORMAT dense|experts|llama

It prints the largest relative error of any step. ggml's allocator places the nodes, so memory is
reused as in a real model. The CPU gets the weights in f32, so that it rounds no activations.
"""

import sys

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from backend.host import Ggml

AS_LLAMA = sys.argv[-1] == "llama"  # with no norm or bias in its heads, and a real model's widths
WIDTH, HIDDEN = (576, 1536) if AS_LLAMA else (512, 288)
HEADS, GROUPS, SIZE, SLOTS, EXPERTS, USED = 4, 2, 64, 256, 4, 2
STEPS = (5, 1, 1, 1, 1, 2)  # of tokens; a graph is recorded the second time, and then replayed
ROPE = 0 if AS_LLAMA else 2


class Decoder:
    def __init__(self, ggml, device, kind, experts):
        self.ggml, self.experts, self.graphs, self.length = ggml, experts, {}, 0
        self.backend = ggml.backend_init_by_name(device, None)
        random, context, contents = np.random.default_rng(0), ggml.context(), {}

        def weight(*shape, kind=kind, mean=0):
            values = np.float32(random.normal(mean, shape[-1] ** -0.5, shape))
            data = gguf.quants.quantize(values, kind)
            if device == "CPU":
                data, kind = gguf.quants.dequantize(data, kind), Type.F32
            contents[tensor := context.tensor(kind, *shape)] = data
            return tensor

        batch = (EXPERTS,) if experts else ()
        self.norms = [weight(n, kind=Type.F32, mean=1) for n in (WIDTH, WIDTH, WIDTH, SIZE)]
        self.q, self.k, self.v = (weight(n * SIZE, WIDTH) for n in (HEADS, GROUPS, GROUPS))
        self.bias, self.o = weight(GROUPS * SIZE, kind=Type.F32), weight(WIDTH, HEADS * SIZE)
        self.gate, self.up = (weight(*batch, HIDDEN, WIDTH) for _ in range(2))
        self.down, self.head = weight(*batch, WIDTH, HIDDEN), weight(96, WIDTH)
        self.router = weight(EXPERTS, WIDTH, kind=Type.F32)
        self.caches = [context.tensor(Type.F16, SLOTS, GROUPS * SIZE) for _ in range(2)]
        ggml.backend_buffer_clear(context.backend_alloc_ctx_tensors(self.backend), 0)
        for tensor, data in contents.items():
            ggml.write(tensor, data)

    def norm(self, c, x, index):
        return c.mul(c.rms_norm(x, 1e-5), self.norms[index])

    def attend(self, c, graph, x, tokens, positions, slots, mask):
        def heads(rows, count):
            return c.reshape_3d(rows, SIZE, count, tokens)

        q = heads(c.mul_mat(self.q, x), HEADS)
        q = c.rope(q if AS_LLAMA else self.norm(c, q, 3), positions, SIZE, ROPE)
        k = c.rope(heads(c.mul_mat(self.k, x), GROUPS), positions, SIZE, ROPE)
        v = c.mul_mat(self.v, x) if AS_LLAMA else c.add(c.mul_mat(self.v, x), self.bias)
        writes = [
            c.set_rows(cache, c.reshape_2d(rows, GROUPS * SIZE, tokens), slots)
            for cache, rows in zip(self.caches, (k, v), strict=True)
        ]
        for node in (q, v, k, *writes):
            self.ggml.build_forward_expand(graph, node)
        stored = (c.reshape_3d(cache, SIZE, GROUPS, SLOTS) for cache in self.caches)
        operands = (c.permute(each, 0, 2, 1, 3) for each in (q, *stored))
        mixed = c.flash_attn_ext(*operands, mask, SIZE**-0.5, 0.0, 0.0)
        return c.mul_mat(self.o, c.reshape_2d(mixed, HEADS * SIZE, tokens))

    def mix_experts(self, c, graph, x, tokens):
        scores = c.soft_max(c.mul_mat(self.router, x))
        ids = c.argsort_top_k(scores, USED)
        chosen = c.reshape_2d(
            c.get_rows(c.reshape_3d(scores, 1, EXPERTS, tokens), ids), USED, tokens
        )
        shares = c.reshape_3d(
            c.div(chosen, c.clamp(c.sum_rows(chosen), 1e-4, np.inf)), 1, USED, tokens
        )
        self.ggml.build_forward_expand(graph, shares)
        x = c.reshape_3d(x, WIDTH, 1, tokens)
        gated = c.swiglu_split(c.mul_mat_id(self.gate, x, ids), c.mul_mat_id(self.up, x, ids))
        each = c.mul(c.mul_mat_id(self.down, gated, ids), shares)
        return c.add(
            *(c.view_2d(each, WIDTH, tokens, 4 * WIDTH * USED, 4 * WIDTH * i) for i in (0, 1))
        )

    def build(self, tokens):
        ggml, c = self.ggml, self.ggml.context()
        graph = c.new_graph()
        shapes = (Type.F32, tokens, WIDTH), (Type.I32, tokens), (Type.I64, tokens)
        inputs = [c.tensor(*shape) for shape in (*shapes, (Type.F16, tokens, SLOTS))]
        for tensor in inputs:
            ggml.set_input(tensor)
        x = c.add(self.attend(c, graph, self.norm(c, inputs[0], 0), tokens, *inputs[1:]), inputs[0])
        normed = self.norm(c, x, 1)
        if self.experts:
            change = self.mix_experts(c, graph, normed, tokens)
        else:
            gated = c.swiglu_split(c.mul_mat(self.gate, normed), c.mul_mat(self.up, normed))
            change = c.mul_mat(self.down, gated)
        logits = c.mul_mat(self.head, self.norm(c, c.add(change, x), 2))
        ggml.set_output(logits)
        ggml.build_forward_expand(graph, logits)
        allocator = ggml.gallocr_new(ggml.backend_get_default_buffer_type(self.backend))
        assert ggml.gallocr_alloc_graph(allocator, graph) & 0xFF
        return graph, inputs, logits

    def step(self, x):
        if len(x) not in self.graphs:
            self.graphs[len(x)] = self.build(len(x))
        graph, inputs, logits = self.graphs[len(x)]
        places = np.arange(self.length, self.length + len(x))
        mask = np.float16(np.where(np.arange(SLOTS) <= places[:, None], 0, -np.inf))
        for tensor, values in zip(inputs, (x, np.int32(places), places, mask), strict=True):
            self.ggml.write(tensor, values)
        assert self.ggml.backend_graph_compute(self.backend, graph) & 0xFFFFFFFF == 0
        self.length += len(x)
        return self.ggml.read(logits)


def main(kind, layer):
    ggml, random, errors = Ggml(), np.random.default_rng(1), []
    sides = [Decoder(ggml, name, Type[kind], layer == "experts") for name in ("TILEC0", "CPU")]
    for tokens in STEPS:
        x = random.standard_normal((tokens, WIDTH), np.float32)
        actual, expected = (side.step(x) for side in sides)
        errors.append(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
    ggml.backend_free(sides[0].backend)
    print(np.max(errors))


if __name__ == "__main__":
    main(*sys.argv[1:])
