"""Times every block format's product on tilec's back end beside one of ggml's own.

The shape and the method are those of `test-backend-ops perf`: f32 rows by 4096 x 14336 weights, as
one node that a graph repeats. But the blocks are random and the runs are short, so that all formats
take a minute, and both results are checked first. ggml_peer.py says where the peer is found.
"""

import argparse
import ctypes
import itertools
import statistics
import sys
import time
from pathlib import Path

import numpy as np

import quants
from compare import Array, worst_row_error
from ggml_peer import FOLDER, Handle, call, library, new_tensor

COLUMNS, DEPTH, DISTINCT_ROWS = 4096, 14336, 61
FORMATS = """q4_0 q4_1 q5_0 q5_1 q8_0 q2_k q3_k q4_k q5_k q6_k q1_0 q2_0 tq1_0 tq2_0 mxfp4 nvfp4
             iq4_nl iq4_xs iq3_s iq3_xxs iq2_s iq2_xs iq2_xxs iq1_m iq1_s"""
REPEATS, ROUNDS = 100, 7
TOLERANCE = 0.03  # both sides may round the activations to 8 bits


def open_back_ends(plug_in: Path, peer: str) -> list[Handle]:
    registry = ctypes.CDLL(str(FOLDER / "libggml.so"), ctypes.RTLD_GLOBAL)
    registry.ggml_backend_load_all_from_path(bytes(FOLDER))
    registry.ggml_backend_load(bytes(plug_in))
    registry.ggml_backend_init_by_name.restype = Handle
    opened = [registry.ggml_backend_init_by_name(name.encode(), None) for name in ("TILEC0", peer)]
    if not all(opened):
        sys.exit(f"ggml lacks the device TILEC0 or {peer}")
    return opened


def type_of(name: str) -> int:
    names = (call("type_name", kind, gives=ctypes.c_char_p) for kind in itertools.count())
    return next(kind for kind, text in enumerate(names) if text and text.decode().lower() == name)


def microseconds(back_end: Handle, name: str, a: Array, w: Array, expected: Array) -> float:
    """NaN if the back end lacks the format."""
    context, weights = new_tensor(type_of(name), COLUMNS, DEPTH)
    rows = call("new_tensor_2d", context, 0, DEPTH, len(a))
    result = call("mul_mat", context, weights, rows)
    if not call("backend_supports_op", back_end, result, gives=ctypes.c_bool):
        return np.nan
    buffer, graph = call("backend_alloc_ctx_tensors", context, back_end), call("new_graph", context)
    for tensor, array in (weights, w), (rows, a):
        call("backend_tensor_set", tensor, array.ctypes, 0, array.nbytes)
    call("build_forward_expand", graph, result)
    for _ in range(REPEATS - 1):
        call("graph_add_node", graph, result)

    times, actual = [], np.empty(expected.shape, np.float32)
    for _ in range(ROUNDS):
        start = time.perf_counter()
        call("backend_graph_compute", back_end, graph)
        times.append((time.perf_counter() - start) / REPEATS * 1e6)
    call("backend_tensor_get", result, actual.ctypes, 0, actual.nbytes)
    call("backend_buffer_free", buffer)
    call("free", context)
    if not (error := worst_row_error(actual, expected)) <= TOLERANCE:
        side = call("backend_name", back_end, gives=ctypes.c_char_p).decode()
        sys.exit(f"on {side}, {name} by {len(a)} rows has a relative error of {error:.2g}")
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--formats", nargs="+", default=FORMATS.split(), choices=FORMATS.split())
    parser.add_argument("--rows", nargs="+", type=int, default=[1, 2, 3, 4, 5, 8, 32, 512])
    parser.add_argument("--peer", default="CUDA0")
    parser.add_argument("--plug-in", type=Path, default=FOLDER.parent / "libggml-tilec.so")
    given, repeated = parser.parse_args(), np.arange(COLUMNS) % DISTINCT_ROWS
    back_ends = open_back_ends(given.plug_in, given.peer)
    activations = np.random.default_rng(0).standard_normal((max(given.rows), DEPTH), np.float32)
    print("tilec's microseconds and its ratio, for each of", *given.rows, "rows")
    for name in given.formats:
        weights, size = (
            call(it, type_of(name), gives=ctypes.c_int64) for it in ("blck_size", "type_size")
        )
        w = quants.random_blocks(name, DISTINCT_ROWS, DEPTH, block=(weights, size))
        values = np.empty((DISTINCT_ROWS, DEPTH), np.float32)
        decode = library()[f"dequantize_row_{name.replace('_k', '_K')}"]
        decode(w.ctypes, values.ctypes, ctypes.c_int64(values.size))
        w, expected = w[repeated], (activations @ values.astype(np.float64).T)[:, repeated]
        print(f"{name:8}", end="")
        for rows in given.rows:
            operands = name, activations[:rows], w, expected[:rows]
            ours, theirs = (microseconds(back_end, *operands) for back_end in back_ends)
            print(f"{ours:7.1f} {theirs / ours:4.2f} x", end="")
        print(flush=True)


if __name__ == "__main__":
    main()
