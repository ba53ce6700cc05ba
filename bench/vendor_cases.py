"""The work that vendors.py gives to Mesa's drivers. This runs inside one of those:

    python3 bench/vendor_cases.py tilec|ggml CASE...

Around the compiler's reports for each case, it prints a mark with the case's name, and a last line
with the names of our kernels.
"""

import ctypes
import functools
import math
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ggml_peer
import vendor_graphs as graphs
from machine_code import PRODUCTS, STORES

MARK = "\n@@ "
PROMPT = 512
LIBC = ctypes.CDLL(None)


@dataclass(frozen=True)
class Compared:
    graph: graphs.Case
    work: tuple[str, ...] = PRODUCTS
    most_for_word: float = math.inf  # useful operations, so that padded rows do not count


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count > 1)}"


COMPARED = {
    **{
        f"{kind}, {plural(rows, 'row')}": Compared(
            functools.partial(graphs.product, kind=kind, rows=rows)
        )
        for rows in (PROMPT, 1)
        for kind in ("f16", "q4_k", "q6_k", "q8_0")
    },
    **{
        f"attention {size}, prompt": Compared(
            functools.partial(graphs.attention, size=size, queries=PROMPT)
        )
        for size in (64, 128)
    },
    "attention 128, decoding": Compared(
        functools.partial(graphs.attention, size=128, queries=1),
        most_for_word=2 * graphs.HEADS / graphs.GROUPS,
    ),
    "rms_norm": Compared(graphs.rms_norm, STORES),
}
GRAPHS = {name: each.graph for name, each in COMPARED.items()} | graphs.MODELS


def attention(queries: int, size: int) -> str:
    return f"attention q=32x{queries}x{size}:f16 k=8x2048x{size}:f16 v=8x2048x{size}:f16 causal=1"


ROWS, BASE = "512x4096:f16", "100000x128"
LISTS = "centroids=256x128 starts=257:i32 members=100000:i32 k=10"
HEADS = " ".join(f"{name}=8x2048x128:bf16" for name in ("q", "k", "v", "o", "grad_o"))

# Calls of the library with its default choices, in the words of `tilec run` less "random:".
CALLS = {
    "matmul f16": [f"matmul a={rows}x2048:f16 b=2048x4096:f16" for rows in (16, 1024)],
    "matmul f32": ["matmul a=1024x2048 b=2048x4096"],
    "matmul_quant": [
        f"matmul_quant a={rows}x4096:f16 w=4096x{row_bytes}:u8 format={name}"
        for name, row_bytes in {"q4_k": 2304, "q6_k": 3360, "q8_0": 4352}.items()
        for rows in (1, 512)
    ],
    "attention": [attention(512, 64), attention(512, 128), attention(1, 128)],
    "norms": [f"{name} x={ROWS} weight=4096:f16" for name in ("rms_norm", "layer_norm")],
    "sampling": ["softmax x=256x32000", "topk x=8x32000 k=40"],
    "training": [
        f"attention_backward {HEADS} lse=8x2048 causal=1",
        *(f"{n}_norm_backward x={ROWS} weight=4096:f16 grad_y={ROWS}" for n in ("rms", "layer")),
        "cross_entropy_backward logits=512x32000:f16 labels=512:i32",
    ],
    "knn": [
        f"knn queries={count}x128:{kind} base={BASE}:{kind} k=10"
        for count, kind in ((1, "f32"), (1024, "f16"))
    ],
    "inverted file": [
        f"kmeans x={BASE} k=256 iterations=1",
        f"ivf_search queries=64x128 vectors={BASE} {LISTS}",
    ],
}


def call_library(line: str) -> None:
    import tilec

    def value(name: str, text: str) -> Any:
        shape, _, kind = text.partition(":")
        if name == "format" or not (kind or "x" in shape):
            return int(text) if text.isdigit() else text
        return tilec.empty(tuple(map(int, shape.split("x"))), getattr(tilec, kind or "f32"))

    operation, *words = line.split()
    pairs = (word.split("=") for word in words)
    getattr(tilec, operation)(**{name: value(name, text) for name, text in pairs})


@functools.cache
def backend(side: str) -> ggml_peer.Handle:
    ggml_peer.library()
    plug_in = ctypes.CDLL(os.environ["GGML_BACKEND_PATH"])
    start = plug_in.ggml_backend_init if side == "tilec" else plug_in.ggml_backend_vk_reg
    start.restype = ggml_peer.Handle
    device = ggml_peer.call("backend_reg_dev_get", start(), 0)
    opened: ggml_peer.Handle = ggml_peer.call("backend_dev_init", device, None)
    return opened


def run_graph(side: str, case: graphs.Case) -> None:
    graph = graphs.Graph()
    case(graph)
    graph.run(backend(side))


def marked(case: str, work: Callable[[], object]) -> None:
    """Mesa's reports name no kernel, but the modules that it saves do."""
    modules = Path(os.environ["MESA_SPIRV_DUMP_PATH"])
    for module in modules.iterdir():
        module.unlink()
    LIBC.fflush(None)
    print(MARK + case, flush=True)
    work()
    LIBC.fflush(None)
    saved = sorted(modules.iterdir(), key=lambda module: module.stat().st_mtime_ns)
    names = re.findall(rb"tilec_(\w+)", b"".join(map(Path.read_bytes, saved)))
    print("", b" ".join(names).decode(), sep="\n", end="", flush=True)


def main(side: str, *cases: str) -> None:
    """Opening a device compiles the driver's own shaders, which are not wanted after a mark."""
    buffer = ctypes.create_string_buffer(1 << 16)  # since listings are written word by word
    out, errors = (ctypes.c_void_p.in_dll(LIBC, name) for name in ("stdout", "stderr"))
    LIBC.setvbuf(errors, buffer, 0, len(buffer))
    out.value = errors.value  # and to both, in an order that matters
    if GRAPHS.keys() & cases:
        backend(side)
    if CALLS.keys() & cases:
        call_library("copy x=1024:f32")
    for case in cases:
        if case in GRAPHS:
            marked(case, functools.partial(run_graph, side, GRAPHS[case]))
        for line in CALLS.get(case, ()):
            marked(case, functools.partial(call_library, line))
    os._exit(0)  # while the buffer lives


if __name__ == "__main__":
    main(*sys.argv[1:])
