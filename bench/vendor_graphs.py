"""Graphs of ggml with a language model's shapes, for vendors.py to give to two back ends.

They are run on GPUs that execute nothing, so no tensor has contents.
"""

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any

from ggml_peer import CONTEXT_BYTES, Handle, Settings, call, type_named

WIDTH, HIDDEN, HEADS, GROUPS, KEYS = 4096, 14336, 32, 8, 2048


class Graph:
    """`graph.add(...)` calls ggml_add, and `graph(2, 3)` makes a tensor of 2 rows."""

    def __init__(self) -> None:
        self.context = call("init", Settings(CONTEXT_BYTES, None, True))
        self.nodes = self.new_graph()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return functools.partial(call, name, self.context)

    def __call__(self, *shape: int, kind: str = "f32") -> Any:
        return getattr(self, f"new_tensor_{len(shape)}d")(type_named(kind), *reversed(shape))

    def keep(self, *nodes: Handle) -> None:
        for node in nodes:
            call("build_forward_expand", self.nodes, node)

    def run(self, backend: Handle) -> None:
        buffer = self.backend_alloc_ctx_tensors(backend)
        if not buffer or call("backend_graph_compute", backend, self.nodes, gives=ctypes.c_int):
            sys.exit("the graph failed")
        call("backend_buffer_free", buffer)


def product(g: Graph, kind: str, rows: int) -> None:
    g.keep(g.mul_mat(g(WIDTH, WIDTH, kind=kind), g(rows, WIDTH)))


def attention(g: Graph, size: int, queries: int) -> None:
    """With no mask, so that both sides have the same work. llama.cpp asks for sums in f32."""
    k, v = (g(GROUPS, KEYS, size, kind="f16") for _ in range(2))
    node = g.flash_attn_ext(g(HEADS, queries, size), k, v, None, size**-0.5, 0.0, 0.0)
    call("prec_set_acc", node, 10)
    g.keep(node)


def normed(g: Graph, x: Handle, width: int = WIDTH) -> Any:
    return g.mul(g.rms_norm(x, 1e-5), g(width))


def rms_norm(g: Graph) -> None:
    g.keep(normed(g, g(512, WIDTH)))


def layer(g: Graph, tokens: int, kind: str, down: str, size: int = 128, cache: str = "f16") -> None:
    """A decoder's, as llama.cpp builds it."""
    x, positions, slots = g(tokens, WIDTH), g(tokens, kind="i32"), g(tokens, kind="i64")
    row = normed(g, x)
    q, k, v = (
        g.mul_mat(g(count * size, WIDTH, kind=each), row)
        for count, each in ((HEADS, kind), (GROUPS, kind), (GROUPS, down))
    )
    q, k = (
        g.rope(g.reshape_3d(each, size, count, tokens), positions, size, 0)
        for each, count in ((q, HEADS), (k, GROUPS))
    )
    caches = [g(KEYS, GROUPS * size, kind=cache) for _ in range(2)]
    g.keep(q, v, k)
    for table, rows in zip(caches, (k, v), strict=True):
        g.keep(g.set_rows(table, g.reshape_2d(rows, GROUPS * size, tokens), slots))
    stored = (g.reshape_3d(table, size, GROUPS, KEYS) for table in caches)
    operands = (g.permute(each, 0, 2, 1, 3) for each in (q, *stored))
    mixed = g.flash_attn_ext(*operands, g(tokens, KEYS, kind="f16"), size**-0.5, 0.0, 0.0)
    mixed = g.reshape_2d(mixed, HEADS * size, tokens)
    x = g.add(g.mul_mat(g(WIDTH, HEADS * size, kind=kind), mixed), x)
    row = normed(g, x)
    gated = g.swiglu_split(*(g.mul_mat(g(HIDDEN, WIDTH, kind=kind), row) for _ in range(2)))
    g.keep(g.add(g.mul_mat(g(WIDTH, HIDDEN, kind=down), gated), x))


def experts(g: Graph, tokens: int) -> None:
    width, hidden, count, used = 2048, 768, 128, 8
    x = g(tokens, width)
    scores = g.soft_max(g.mul_mat(g(count, width), x))
    ids = g.argsort_top_k(scores, used)
    chosen = g.reshape_2d(g.get_rows(g.reshape_3d(scores, 1, count, tokens), ids), used, tokens)
    shares = g.reshape_3d(g.div(chosen, g.clamp(g.sum_rows(chosen), 1e-4, 1e30)), 1, used, tokens)
    g.keep(shares)
    x = g.reshape_3d(x, width, 1, tokens)
    gate, up = (g.mul_mat_id(g(count, hidden, width, kind="q4_k"), x, ids) for _ in range(2))
    each = g.mul_mat_id(g(count, width, hidden, kind="q6_k"), g.swiglu_split(gate, up), ids)
    each = g.mul(each, shares)
    parts = (g.view_2d(each, width, tokens, 4 * width * used, 4 * width * i) for i in range(used))
    g.keep(functools.reduce(g.add, parts))


def recurrent(g: Graph) -> None:
    def heads(count: int, size: int) -> list[Handle]:
        return [g(1, 512, HEADS, size) for _ in range(count)]

    g.keep(g.ssm_conv(g(1, WIDTH, 515), g(WIDTH, 4)))
    steps = g(1, 512, HEADS), g(HEADS, 1), g(1, 512, 1, 128), g(1, 512, 1, 128)
    g.keep(g.ssm_scan(g(1, HEADS, 64, 128), *heads(1, 64), *steps, g(1, kind="i32"), 1))
    g.keep(g.gated_delta_net(*heads(3, 128), *heads(2, 1), g(1, HEADS, 128, 128), 1))
    g.keep(g.gated_linear_attn(*heads(4, 64), g(1, HEADS * 64 * 64), 1.0))
    g.keep(g.rwkv_wkv7(*heads(6, 64), g(1, HEADS * 64 * 64)))
    g.keep(g.solve_tri(g(HEADS, 64, 64), g(HEADS, 64, 64), 1, 1, 0))
    g.keep(g.l2_norm(*heads(1, 128), 1e-6), g.cumsum(g(HEADS, 64)), g.tri(g(HEADS, 64, 64), 0))


def deepseek(g: Graph) -> None:
    g.keep(g.dsv4_hc_comb(g(512, 24), g(3), g(24), 1e-6, 20))
    g.keep(g.dsv4_hc_post(g(512, WIDTH), g(512, 4, WIDTH), g(512, 4), g(512, 4, 4)))
    keys, mask = g(KEYS, 1, 128, kind="f16"), g(1, 1, 512, KEYS, kind="f16")
    g.keep(g.lightning_indexer(g(512, 64, 128), keys, g(512, 64), mask))


def rows(g: Graph) -> None:
    g.keep(g.get_rows(g(32000, WIDTH, kind="q4_k"), g(512, kind="i32")), g.gelu(g(512, WIDTH)))
    g.keep(g.soft_max_ext(g(HEADS, 512, KEYS), g(512, KEYS, kind="f16"), 0.1, 8.0))
    g.keep(g.argsort(g(1, 32000), 1), g.top_k(g(1, 32000), 40), g.argmax(g(1, 32000)))
    g.keep(g.add_id(g(512, 4, 2880), g(32, 2880), g(512, 4, kind="i32")))


def images(g: Graph) -> None:
    x, filters, steps = g(1, 64, 56, 56), g(128, 64, 3, 3, kind="f16"), [1] * 6
    g.keep(g.conv_2d(filters, x, *steps), g.conv_2d_direct(filters, x, *steps))
    g.keep(g.conv_2d_dw_direct(g(64, 1, 3, 3), x, *steps), g.pool_2d(x, 0, 2, 2, 2, 2, 0.0, 0.0))
    g.keep(g.interpolate(x, 112, 112, 64, 1, 1))


Case = Callable[[Graph], None]
MODELS: dict[str, Case] = {
    **{
        f"{kind} layer, {tokens} token{'s' * (tokens > 1)}": functools.partial(
            layer, tokens=tokens, kind=kind, down=down, size=size, cache=cache
        )
        for kind, down, size, cache, counts in (
            ("q4_k", "q6_k", 128, "f16", (1, 4, 32, 512)),
            ("q8_0", "q8_0", 64, "q8_0", (1, 512)),
            ("f16", "f16", 256, "f16", (1, 512)),
        )
        for tokens in counts
    },
    "experts, 1 token": functools.partial(experts, tokens=1),
    "experts, 512 tokens": functools.partial(experts, tokens=512),
    "recurrent layers": recurrent,
    "deepseek": deepseek,
    "rows": rows,
    "images": images,
}
