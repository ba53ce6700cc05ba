"""Times the library's operations in f32 on all cores, beside the usual libraries and a plain copy.

The group `narrow` is in bf16 and i8, and needs PyTorch and AMX. In `rounded`, quantised weights
meet 8-bit activations, beside ggml. Needs NumPy, gguf and threadpoolctl. Without PyTorch,
attention has no peer, and without FAISS, knn has none.
"""

import concurrent.futures
import functools
import importlib.util
import os
import sys
import time
from pathlib import Path

# OpenBLAS reads these when it loads, and they can hold it to the kernels of an older processor.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

import numpy as np
import threadpoolctl

sys.path.append(str(Path(__file__).resolve().parent.parent / "build" / "python"))
import compare
import ggml_peer
import neighbours
import quants
import shapes
import tilec
from compare import Array, Side, Workload

SIDE = 2048
ATTENTION = (1, 8, 2048, 64)
WEIGHTS = (14336, 4096)
DISTINCT_ROWS = 509  # a prime, so that no two tiles are alike
ROWS = (8192, 4096)
LONG_ROWS = (256, 131072)
BASE = (200_000, 128)
MILLION = 10**6
BURST_SECONDS = 0.002

random = np.random.default_rng(0)


def describe_blas(of_faiss: bool = False) -> str:
    """FAISS's wheel brings its own, which may be too old to know the processor."""
    for pool in threadpoolctl.threadpool_info():
        if pool["user_api"] == "blas" and ("faiss" in pool["filepath"]) == of_faiss:
            name = {"openblas": "OpenBLAS"}.get(pool["internal_api"], pool["internal_api"])
            kernel = pool.get("architecture", "default")
            return f"{name} {pool['version']} {kernel}, {pool['num_threads']} threads"
    return "its own BLAS" if of_faiss else "NumPy"


class Cpu:
    tolerance = 1e-4
    pause_seconds = 0.2  # OpenBLAS's threads spin for a while after a call, on our cores

    def __init__(self) -> None:
        self.device = tilec.device("cpu")
        self.stream = self.device.stream
        self.description = (
            f"{self.device.description} ({self.device.target}, {self.device.cores} cores), "
            f"tilec {tilec.__version__}"
        )

    def borrow(self, array: Array) -> tilec.Array:
        return tilec.asarray(array)

    def collect(self, array: Array) -> None:
        self.stream.wait()

    def burst(self, launch: compare.Launch) -> list[float]:
        seconds: list[float] = []
        while len(seconds) < 3 or sum(seconds) < BURST_SECONDS:
            start = time.perf_counter()
            launch()
            seconds.append(time.perf_counter() - start)
        return seconds


@functools.cache
def machine() -> Cpu:
    return Cpu()


def normal(*shape: int) -> Array:
    return random.standard_normal(shape, np.float32)


def softmax_in_float64(x: Array) -> Array:
    powers = np.exp(x, dtype=np.float64)
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def matmul(m: int, n: int, k: int, layout: str) -> Workload:
    """B lies in memory as the layout says: "kn" or "nk"."""
    a, c, theirs = normal(m, k), normal(m, n), normal(m, n)
    b = normal(k, n) if layout == "kn" else normal(n, k).T
    work = 2 * m * n * k
    peer = Side(describe_blas(), lambda: np.matmul(a, b, out=theirs), work)
    expected = a.astype(np.float64) @ b.astype(np.float64)
    return Workload("matmul", {"a": a, "b": b, "c": c}, c, expected, work, "FLOP", peer)


def square_matmul(layout: str) -> Workload:
    return matmul(SIDE, SIDE, SIDE, layout)


def matmul_row() -> Workload:
    return matmul(1, *WEIGHTS, "nk")


def quantized(name: str) -> Workload:
    """One row. Both sides count the bytes of f32 weights, so the ratio is that of their times."""
    w, weights = quants.random_weights(name, *WEIGHTS)
    a, c, theirs = normal(1, WEIGHTS[1]), normal(1, WEIGHTS[0]), normal(1, WEIGHTS[0])
    peer = Side(describe_blas(), lambda: np.matmul(a, weights.T, out=theirs), weights.nbytes)
    expected = a.astype(np.float64) @ weights.T
    arguments = {"a": a, "w": w, "c": c, "format": name}
    return Workload("matmul_quant", arguments, c, expected, weights.nbytes, "B", peer)


@functools.lru_cache(1)
def block_weights(name: str, shape: tuple[int, int]) -> tuple[Array, Array]:
    """The bytes of all rows, and the values of those that the others repeat."""
    w, values = quants.random_weights(name, DISTINCT_ROWS, shape[1])
    return w[np.arange(shape[0]) % DISTINCT_ROWS], values


def rounded(name: str, rows: int) -> Workload:
    """Both sides round the activations to 8 bits."""
    w, values = block_weights(name, WEIGHTS)
    a, c = normal(rows, WEIGHTS[1]), normal(rows, len(w))
    expected = (a.astype(np.float64) @ values.T)[:, np.arange(len(w)) % DISTINCT_ROWS]
    work, peer = 2 * a.size * len(w), None
    if ggml_peer.is_built():
        peer = Side(*ggml_peer.product(name, a, w, machine().device.cores), work)
    arguments = {"a": a, "w": w, "c": c, "format": name, "allow_rounding": True, "allow_int8": True}
    missing = None if peer else "ggml"
    return Workload(
        "matmul_quant",
        arguments,
        c,
        expected,
        work,
        "FLOP",
        peer,
        missing_peer=missing,
        tolerance=1e-2,
    )


def small_products(side: int) -> Workload:
    a, b, c, theirs = (normal(9 * MILLION // side**2, side, side) for _ in range(4))
    work = 2 * side * a.size
    peer = Side("NumPy", lambda: np.matmul(a, b, out=theirs), work)
    expected = a.astype(np.float64) @ b
    return Workload(
        "matmul", {"a": a, "b": b, "c": c}, c, expected, work, "FLOP", peer, tolerance=1e-3
    )


def torch_attention(q: Array, k: Array, v: Array, work: float) -> Side | None:
    if not importlib.util.find_spec("torch"):
        return None
    import torch

    torch.set_num_threads(machine().device.cores)
    attend = torch.nn.functional.scaled_dot_product_attention
    launch = functools.partial(attend, *map(torch.from_numpy, (q, k, v)), is_causal=True)
    return Side(f"PyTorch {torch.__version__}", launch, work)


def attention_causal() -> Workload:
    q, k, v, o = (normal(*ATTENTION) for _ in range(4))
    length, size = ATTENTION[2:]
    seen = np.tri(length, dtype=bool)
    expected = np.empty(ATTENTION)
    for head in np.ndindex(ATTENTION[:2]):
        scores = q[head].astype(np.float64) @ k[head].T / size**0.5
        expected[head] = softmax_in_float64(np.where(seen, scores, -np.inf)) @ v[head]
    work = 2 * q.size * length
    arguments = {"q": q, "k": k, "v": v, "o": o, "causal": True}
    peer = torch_attention(q, k, v, work)
    return Workload("attention", arguments, o, expected, work, "FLOP", peer)


def has_amx() -> bool:
    """Without it, PyTorch can take a minute for one product in bf16."""
    info = Path("/proc/cpuinfo")
    return info.exists() and "amx_bf16" in info.read_text()


def narrow_matmul(dtype: str, layout: str) -> Workload:
    import torch

    torch.set_num_threads(machine().device.cores)
    if dtype == "i8":
        a, b = (torch.randint(-128, 128, (SIDE, SIDE), dtype=torch.int8) for _ in range(2))
    else:
        a, b = (torch.randn(SIDE, SIDE, dtype=torch.bfloat16) for _ in range(2))
    b = b if layout == "kn" else b.T
    c, theirs = (
        torch.empty(SIDE, SIDE, dtype=torch.int32 if dtype == "i8" else a.dtype) for _ in range(2)
    )
    launch = functools.partial(torch._int_mm if dtype == "i8" else torch.mm, a, b, out=theirs)
    peer = Side(f"PyTorch {torch.__version__}", launch, 2 * SIDE**3)
    arguments, expected = {"a": a, "b": b, "c": c}, a.double() @ b.double()
    tolerance = 0 if dtype == "i8" else 4e-3
    return Workload(
        "matmul", arguments, c, expected, peer.work, "FLOP", peer, tolerance=tolerance, unwritten=0
    )


def narrow_attention(size: int) -> Workload:
    import torch

    torch.set_num_threads(machine().device.cores)
    q, k, v, o = (torch.randn(*ATTENTION[:3], size, dtype=torch.bfloat16) for _ in range(4))
    attend = functools.partial(torch.nn.functional.scaled_dot_product_attention, is_causal=True)
    peer = Side(
        f"PyTorch {torch.__version__}", lambda: attend(q, k, v), 2 * q.numel() * ATTENTION[2]
    )
    arguments = {"q": q, "k": k, "v": v, "o": o, "causal": True}
    expected = attend(q.double(), k.double(), v.double())
    return Workload("attention", arguments, o, expected, peer.work, "FLOP", peer, tolerance=1e-2)


def against_copy(operation: str, expected: Array, **inputs: Array) -> Workload:
    """Work that memory bounds: each input is read once, and the output is written once."""
    y, source = np.empty(expected.shape, np.float32), np.ones(ROWS, np.float32)
    cores = machine().device.cores
    threads = concurrent.futures.ThreadPoolExecutor(cores)
    targets, sources = np.array_split(np.empty_like(source), cores), np.array_split(source, cores)
    peer = Side("copy", lambda: list(threads.map(np.copyto, targets, sources)), 2 * source.nbytes)
    work = y.nbytes + sum(array.nbytes for array in inputs.values())
    return Workload(operation, {**inputs, "y": y}, y, expected, work, "B", peer)


def rms_norm() -> Workload:
    x, weight = normal(*ROWS), normal(ROWS[1])
    mean_square = np.square(x, dtype=np.float64).mean(-1, keepdims=True)
    return against_copy("rms_norm", x / np.sqrt(mean_square + 1e-6) * weight, x=x, weight=weight)


def softmax(long: bool) -> Workload:
    x = normal(*(LONG_ROWS if long else ROWS))
    return against_copy("softmax", softmax_in_float64(x), x=x)


def layer_norm() -> Workload:
    x, weight, bias = normal(*ROWS), normal(ROWS[1]), normal(ROWS[1])
    centred = x - x.mean(-1, np.float64, keepdims=True)
    expected = centred / np.sqrt(centred.var(-1, keepdims=True) + 1e-5) * weight + bias
    return against_copy("layer_norm", expected, x=x, weight=weight, bias=bias)


def add(one_row: bool) -> Workload:
    a, b = normal(*ROWS), normal(*(ROWS[1:] if one_row else ROWS))
    return against_copy("add", np.add(a, b, dtype=np.float64), a=a, b=b)


def gelu_tanh() -> Workload:
    x = normal(*ROWS)
    wide = x.astype(np.float64)
    expected = wide * (1 + np.tanh((2 / np.pi) ** 0.5 * wide * (1 + 0.044715 * wide**2))) / 2
    return against_copy("gelu_tanh", expected, x=x)


def transpose() -> Workload:
    x = normal(*ROWS).T
    return against_copy("copy", x.astype(np.float64, order="C"), x=x)


def swiglu() -> Workload:
    gate, up = normal(*ROWS), normal(*ROWS)
    expected = gate / (1 + np.exp(-gate, dtype=np.float64)) * up
    return against_copy("swiglu", expected, gate=gate, up=up)


def nearest_in_float64(queries: Array, base: Array, count: int) -> tuple[Array, Array]:
    """The ids and Euclidean distances of each query's best rows."""
    wide, ids, squares = queries.astype(np.float64), [], []
    for start in range(0, len(base), 1 << 14):
        rows = base[start : start + (1 << 14)].astype(np.float64)
        block = np.square(rows).sum(1) - 2 * wide @ rows.T
        best = np.argpartition(block, min(count, len(rows) - 1))[:, :count]
        ids.append(start + best)
        squares.append(np.take_along_axis(block, best, 1) + np.square(wide).sum(1, keepdims=True))
    distances = np.sqrt(np.hstack(squares))
    order = distances.argsort(1)[:, :count]
    return np.take_along_axis(np.hstack(ids), order, 1), np.take_along_axis(distances, order, 1)


def faiss_search(queries: Array, base: Array, k: int, work: float) -> Side | None:
    if not importlib.util.find_spec("faiss"):
        return None
    import faiss

    faiss.omp_set_num_threads(machine().device.cores)
    index = faiss.IndexFlatL2(base.shape[1])
    index.add(base)
    name = f"FAISS {faiss.__version__} on {describe_blas(of_faiss=True)}"
    return Side(name, lambda: index.search(queries, k), work)


def knn(count: int, k: int, millions: int | None = None) -> Workload:
    """With so many millions of short rows, a constant rate shows that the time is linear."""
    base = normal(*((millions * MILLION, 16) if millions else BASE))
    queries = normal(count, base.shape[1])
    ids, scores = np.empty((count, k), np.int64), normal(count, k)
    best = nearest_in_float64(queries, base, k + neighbours.SPARE)
    work, unit = (base.nbytes, "B") if count == 1 else (2 * count * base.size, "FLOP")
    peer = None if millions else faiss_search(queries, base, k, work)
    arguments = {"queries": queries, "base": base, "ids": ids, "scores": scores}
    mistake = functools.partial(neighbours.mistake, ids, *best, base.shape[1])
    missing = None if peer or millions else "FAISS"
    expected = best[1][:, :k]
    return Workload(
        "knn", arguments, scores, expected, work, unit, peer, mistake, missing_peer=missing
    )


RANDOM = {
    "{}x{}x{}_{}".format(*shape): functools.partial(matmul, *shape)
    for shape in shapes.products(most_work=1e10, seed=2029)
}
ROUNDED = {
    f"{name}_{rows}": functools.partial(rounded, name, rows)
    for name in ("q4_0", "q8_0", "q4_k", "q5_0", "q6_k")
    for rows in (1, 4, 8, 32, 512)
}
NARROW = {
    **{
        f"matmul_{dtype}_{layout}": functools.partial(narrow_matmul, dtype, layout)
        for dtype in ("bf16", "i8")
        for layout in ("kn", "nk")
    },
    **{f"attention_bf16_{size}": functools.partial(narrow_attention, size) for size in (64, 128)},
}
SUITE = compare.Suite(
    machine,
    {
        "matmul_kn": functools.partial(square_matmul, "kn"),
        "matmul_nk": functools.partial(square_matmul, "nk"),
        "matmul_row": matmul_row,
        **{name: functools.partial(quantized, name) for name in ("q8_0", "q4_0", "q4_k")},
        "attention_causal": attention_causal,
        "rms_norm": rms_norm,
        "softmax": functools.partial(softmax, long=False),
        "softmax_long": functools.partial(softmax, long=True),
        "layer_norm": layer_norm,
        "add": functools.partial(add, one_row=False),
        "add_row": functools.partial(add, one_row=True),
        "gelu_tanh": gelu_tanh,
        "transpose": transpose,
        "swiglu": swiglu,
        "knn": functools.partial(knn, 1024, 10),
        "knn_one": functools.partial(knn, 1, 10),
        "knn_k1000": functools.partial(knn, 1024, 1000),
        "knn_one_k1000": functools.partial(knn, 1, 1000),
        **{f"knn_{n}m": functools.partial(knn, 32, 10, millions=n) for n in (1, 3, 10)},
        **{f"products_{n}x{n}": functools.partial(small_products, n) for n in (3, 4, 8, 12, 16)},
        **ROUNDED,
        **(NARROW if has_amx() else {}),
        **RANDOM,
    },
    limit=180,
    groups={"random": list(RANDOM), "rounded": list(ROUNDED), "narrow": list(NARROW)},
)

if __name__ == "__main__":
    sys.exit(compare.main(SUITE, __doc__))
