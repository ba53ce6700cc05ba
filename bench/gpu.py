"""Times the library's operations in bf16 on an NVIDIA GPU, beside cuBLAS, cuDNN and a plain copy.

Needs PyTorch with CUDA, whose memory and stream both sides use, and gguf.
"""

import dataclasses
import functools
import sys
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

sys.path.append(str(Path(__file__).resolve().parent.parent / "build" / "python"))
import compare
import neighbours
import quants
import shapes
import tilec
from compare import Side, Workload

SIDE = 4096
MATMULS = {
    "4096": (4096, 4096, 4096),
    "8192": (8192, 8192, 8192),
    "wide": (2048, 14336, 4096),
    "1024": (1024, 1024, 1024),
}
ATTENTION = {128: (4, 16, 4096, 128), 64: (4, 32, 4096, 64)}
DECODE = (32, 8, 128)  # heads of queries and of keys, and their size
WEIGHTS = (14336, 4096)
ROWS = (16384, 4096)
LONG_ROWS = (512, 131072)
MILLION = 10**6
COPY_BYTES = 1 << 30
FILLER_WORDS = 64 << 20  # far more than L2 holds
HOST_CYCLES = 300_000  # of the GPU, in which the host can queue any launch
BURST_SECONDS = 0.01  # longer ones reach the power limit, and then vary by 5%


class Gpu:
    tolerance = 1e-2
    pause_seconds = 0.05
    dtype = torch.bfloat16

    def __init__(self) -> None:
        torch.manual_seed(0)
        torch.set_default_dtype(self.dtype)
        torch.cuda.set_stream(torch.cuda.Stream())
        self.stream = self.open_stream()
        self.filler = torch.empty(FILLER_WORDS, dtype=torch.int32, device="cuda")
        self.description = (
            f"{self.device.description} ({self.device.target}), tilec {tilec.__version__}, "
            f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
        )

    def open_stream(self) -> tilec.Stream:
        self.device = tilec.device(f"cuda:{torch.cuda.current_device()}")
        return tilec.Stream(self.device, borrowed=torch.cuda.current_stream().cuda_stream)

    def borrow(self, array: torch.Tensor) -> tilec.Array:
        return tilec.asarray(array, device=self.device)

    def collect(self, array: torch.Tensor) -> None:
        self.stream.wait()

    def time(self, launch: compare.Launch, count: int) -> list[float]:
        """The GPU idles at first, so that the host stays ahead and its own time is not counted."""
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
        torch.cuda._sleep(HOST_CYCLES * count)
        for start, end in events:
            self.filler.zero_()
            start.record()
            launch()
            end.record()
        torch.cuda.synchronize()
        return [start.elapsed_time(end) * 1e-3 for start, end in events]

    def burst(self, launch: compare.Launch) -> list[float]:
        estimate = min(self.time(launch, 2))
        return self.time(launch, max(3, min(50, round(BURST_SECONDS / estimate))))


@functools.cache
def machine() -> Gpu:
    return Gpu()


def normal(*shape: int, dtype: torch.dtype | None = None) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def matmul(m: int, n: int, k: int, layout: str, dtype: torch.dtype | None = None) -> Workload:
    """B lies in memory as "kn" or as "nk"."""
    a, b = normal(m, k, dtype=dtype), normal(*((k, n) if layout == "kn" else (n, k)), dtype=dtype)
    b = b if layout == "kn" else b.T
    c, theirs = (normal(m, n, dtype=dtype) for _ in range(2))
    work = 2 * m * n * k
    peer = Side("cuBLAS", lambda: torch.mm(a, b, out=theirs), work)
    expected = a.double() @ b.double()
    return Workload("matmul", {"a": a, "b": b, "c": c}, c, expected, work, "FLOP", peer)


def matmul_tf32() -> Workload:
    workload = matmul(SIDE, SIDE, SIDE, "nk", torch.float32)
    a, b, theirs = workload.arguments["a"], workload.arguments["b"], workload.output.clone()

    def cublas() -> None:
        torch.set_float32_matmul_precision("high")
        torch.mm(a, b, out=theirs)
        torch.set_float32_matmul_precision("highest")

    peer = Side("cuBLAS with TF32", cublas, workload.work)
    return dataclasses.replace(workload, peer=peer, arguments=workload.arguments | {"tf32": True})


def matmul_f8(fast_math: bool) -> Workload:
    a, b = (normal(SIDE, SIDE).to(torch.float8_e4m3fn) for _ in range(2))
    c, one, work = (
        normal(SIDE, SIDE),
        torch.ones((), dtype=torch.float32, device="cuda"),
        2 * SIDE**3,
    )
    peer = Side("cuBLAS", lambda: torch._scaled_mm(a, b.T, one, one, out_dtype=c.dtype), work)
    arguments = {"a": a, "b": b.T, "c": c, "fast_math": fast_math}
    expected = a.double() @ b.double().T
    return Workload("matmul", arguments, c, expected, work, "FLOP", peer)


def skinny(rows: int, transposed: bool) -> Workload:
    """Work that memory bounds: the weights are read once."""
    a, c, theirs = normal(rows, WEIGHTS[1]), normal(rows, WEIGHTS[0]), normal(rows, WEIGHTS[0])
    b = normal(*WEIGHTS).T if transposed else normal(*reversed(WEIGHTS))
    peer = Side("cuBLAS", lambda: torch.mm(a, b, out=theirs), b.nbytes)
    expected = a.double() @ b.double()
    return Workload("matmul", {"a": a, "b": b, "c": c}, c, expected, b.nbytes, "B", peer)


def quantized(name: str, rows: int) -> Workload:
    """Both sides count the bytes of bf16 weights, so the ratio is that of their times."""
    packed, weights = quants.random_weights(name, *WEIGHTS)
    w, b = torch.from_numpy(packed).cuda(), normal(*WEIGHTS).T
    a, c, theirs = normal(rows, WEIGHTS[1]), normal(rows, WEIGHTS[0]), normal(rows, WEIGHTS[0])
    peer = Side("cuBLAS in bf16", lambda: torch.mm(a, b, out=theirs), b.nbytes)
    expected = a.double() @ torch.from_numpy(weights).to(a.device).double().T
    arguments = {"a": a, "w": w, "c": c, "format": name}
    return Workload("matmul_quant", arguments, c, expected, b.nbytes, "B", peer)


def attend_in_float64(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool, slopes: torch.Tensor | None
) -> torch.Tensor:
    """For heads, places and features."""
    places = torch.arange(q.shape[1], device="cuda")
    distance = places[:, None] - places
    expected = torch.empty_like(q, dtype=torch.float64)
    for h in range(len(q)):
        scores = q[h].double() @ k[h].double().T / q.shape[2] ** 0.5
        if slopes is not None:
            scores -= slopes[h].double() * distance
        if causal:
            scores.masked_fill_(distance < 0, -torch.inf)
        expected[h] = scores.softmax(-1) @ v[h].double()
    return expected


def cudnn_attention(work: float, *tensors: torch.Tensor, **options: bool) -> Side:
    def launch() -> None:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            torch.nn.functional.scaled_dot_product_attention(*tensors, **options)

    return Side("cuDNN", launch, work)


def attention(shape: tuple[int, ...], causal: bool) -> Workload:
    q, k, v, o = (normal(*shape) for _ in range(4))
    length = q.shape[2]
    flat = [each.flatten(0, 1) for each in (q, k, v)]
    expected = attend_in_float64(flat[0], flat[1], flat[2], causal, None).view(q.shape)
    work = (2 if causal else 4) * q.numel() * length
    arguments = {"q": q, "k": k, "v": v, "o": o, "causal": causal}
    peer = cudnn_attention(work, q, k, v, is_causal=causal)
    return Workload("attention", arguments, o, expected, work, "FLOP", peer)


def decode(batch: int = 16, keys: int = 8192, page: int | None = None) -> Workload:
    """One query for each head. With pages, they are shuffled, and cuDNN still reads flat keys."""
    heads, groups, size = DECODE
    q, o = (normal(batch, heads, 1, size) for _ in range(2))
    k, v = (normal(batch, groups, keys, size) for _ in range(2))
    scores = q.view(batch, groups, -1, size).double() @ k.double().mT / size**0.5
    expected = (scores.softmax(-1) @ v.double()).view(o.shape)

    arguments = {"q": q, "k": k, "v": v, "o": o}
    if page:
        order = torch.randperm(batch * keys // page, device="cuda")
        for name, flat in (("k", k), ("v", v)):
            pages = flat.view(batch, groups, -1, page, size).transpose(1, 2).flatten(0, 1)
            arguments[name] = pages[order].contiguous()
        arguments["block_table"] = order.argsort().int().view(batch, -1)
        arguments["kv_len"] = torch.full((batch,), keys, dtype=torch.int32, device="cuda")

    work = k.nbytes + v.nbytes
    peer = cudnn_attention(work, q, k, v, enable_gqa=True)
    return Workload("attention", arguments, o, expected, work, "B", peer)


def plain_copy() -> Side:
    source = normal(COPY_BYTES // 2)
    target = torch.empty_like(source)
    return Side("copy of 1 GiB", lambda: target.copy_(source), 2 * COPY_BYTES)


def against_copy(operation: str, expected: torch.Tensor, **inputs: torch.Tensor) -> Workload:
    """Work that memory bounds: each input is read once, and the output is written once."""
    y = normal(*expected.shape)
    work = y.nbytes + sum(tensor.nbytes for tensor in inputs.values())
    return Workload(operation, {**inputs, "y": y}, y, expected, work, "B", plain_copy())


def rms_norm() -> Workload:
    x, weight = normal(*ROWS), normal(ROWS[1])
    wide = x.double()
    expected = wide / (wide.square().mean(-1, keepdim=True) + 1e-6).sqrt() * weight.double()
    return against_copy("rms_norm", expected, x=x, weight=weight)


def softmax() -> Workload:
    x = normal(*ROWS)
    return against_copy("softmax", x.double().softmax(-1), x=x)


def softmax_long() -> Workload:
    x, y, theirs = (normal(*LONG_ROWS) for _ in range(3))
    work = x.nbytes + y.nbytes
    peer = Side("PyTorch", lambda: torch.softmax(x, -1, out=theirs), work)
    return Workload("softmax", {"x": x, "y": y}, y, x.double().softmax(-1), work, "B", peer)


def layer_norm() -> Workload:
    x, weight, bias = normal(*ROWS), normal(ROWS[1]), normal(ROWS[1])
    expected = torch.layer_norm(x.double(), ROWS[1:], weight.double(), bias.double())
    return against_copy("layer_norm", expected, x=x, weight=weight, bias=bias)


def add(shape: tuple[int, ...]) -> Workload:
    a, b = normal(*ROWS), normal(*shape)
    return against_copy("add", a.double() + b.double(), a=a, b=b)


def gelu() -> Workload:
    x = normal(*ROWS)
    return against_copy("gelu", torch.nn.functional.gelu(x.double()), x=x)


def transpose() -> Workload:
    x = normal(*ROWS).T
    return against_copy("copy", x.double(), x=x)


def swiglu() -> Workload:
    gate, up = normal(*ROWS), normal(*ROWS)
    expected = gate.double() * gate.double().sigmoid() * up.double()
    return against_copy("swiglu", expected, gate=gate, up=up)


def nearest_in_float64(
    queries: torch.Tensor, base: torch.Tensor, count: int, metric: str
) -> tuple[torch.Tensor, torch.Tensor]:
    """The ids and scores of each query's best rows."""
    wide, largest, ids, scores = queries.double(), metric == "dot", [], []
    for start in range(0, len(base), 1 << 18):
        rows = base[start : start + (1 << 18)].double()
        block = wide @ rows.T if largest else torch.cdist(wide, rows)
        best = block.topk(min(count, len(rows)), largest=largest)
        ids.append(start + best.indices)
        scores.append(best.values)
    best = torch.hstack(scores).topk(count, largest=largest)
    return torch.hstack(ids).gather(1, best.indices), best.values


def knn(count: int, size: int, k: int = 10, metric: str = "l2", millions: int = 1) -> Workload:
    """In f16. The peer's matmul and topk rank by f16 dot products, which is less work than l2."""
    queries, base = (
        torch.randn(rows, size, dtype=torch.float16, device="cuda")
        for rows in (count, millions * MILLION)
    )
    ids = torch.empty(count, k, dtype=torch.int64, device="cuda")
    scores = torch.empty(count, k, dtype=torch.float32, device="cuda")
    best = nearest_in_float64(queries, base, k + neighbours.SPARE, metric)

    def mistake() -> str | None:
        found, best_ids, best_scores = (each.cpu().numpy() for each in (ids, *best))
        return neighbours.mistake(found, best_ids, best_scores, size)

    work, unit = (base.nbytes, "B") if count == 1 else (2 * count * base.numel(), "FLOP")
    unfused = Side("PyTorch's matmul and topk", lambda: (queries @ base.T).topk(k), work)
    peer = plain_copy() if count == 1 else unfused if millions == 1 else None
    arguments = {"queries": queries, "base": base, "ids": ids, "scores": scores, "metric": metric}
    return Workload("knn", arguments, scores, best[1][:, :k], work, unit, peer, mistake, (ids,))


ALIGNED = {
    f"matmul_{name}_{layout}": functools.partial(matmul, *sides, layout)
    for name, sides in MATMULS.items()
    for layout in ("kn", "nk")
}
RANDOM = {
    "{}x{}x{}_{}".format(*shape): functools.partial(matmul, *shape)
    for shape in shapes.products(most_work=2e12)
}
MODELS = {
    "{}x{}x{}_{}".format(*shape): functools.partial(matmul, *shape)
    for shape in shapes.products(most_work=2e12, seed=2039, fewest_rows=17)
}
PROMPTS = {
    f"prompt_{length}": functools.partial(attention, (1, 32, length, 128), causal=True)
    for length in (128, 256, 512, 1024)
}
SHORT_DECODES = {
    f"decode_{batch}x{keys}": functools.partial(decode, batch, keys)
    for batch in (1, 16)
    for keys in (256, 1024, 4096)
}
SUITE = compare.Suite(
    machine,
    {
        **ALIGNED,
        "matmul_odd": functools.partial(matmul, 4097, 4095, 4099, "kn"),
        "matmul_f32": functools.partial(matmul, SIDE, SIDE, SIDE, "kn", torch.float32),
        "matmul_tf32": matmul_tf32,
        "matmul_f8": functools.partial(matmul_f8, fast_math=False),
        "matmul_f8_fast": functools.partial(matmul_f8, fast_math=True),
        "matmul_1_kn": functools.partial(skinny, 1, transposed=False),
        "matmul_1_nk": functools.partial(skinny, 1, transposed=True),
        "matmul_16_kn": functools.partial(skinny, 16, transposed=False),
        "matmul_16_nk": functools.partial(skinny, 16, transposed=True),
        "q4_k": functools.partial(quantized, "q4_k", 1),
        "q4_0": functools.partial(quantized, "q4_0", 1),
        "q4_k_16": functools.partial(quantized, "q4_k", 16),
        "attention": functools.partial(attention, ATTENTION[128], causal=False),
        "attention_causal": functools.partial(attention, ATTENTION[128], causal=True),
        "attention_64": functools.partial(attention, ATTENTION[64], causal=False),
        "attention_64_causal": functools.partial(attention, ATTENTION[64], causal=True),
        "decode": decode,
        "decode_pages_16": functools.partial(decode, page=16),
        "decode_pages_256": functools.partial(decode, page=256),
        "rms_norm": rms_norm,
        "softmax": softmax,
        "softmax_long": softmax_long,
        "layer_norm": layer_norm,
        "add": functools.partial(add, ROWS),
        "add_row": functools.partial(add, ROWS[1:]),
        "gelu": gelu,
        "transpose": transpose,
        "swiglu": swiglu,
        "knn_128": functools.partial(knn, 1024, 128),
        "knn_128_dot": functools.partial(knn, 1024, 128, metric="dot"),
        "knn_128_k1000": functools.partial(knn, 1024, 128, k=1000),
        "knn_768": functools.partial(knn, 1024, 768),
        "knn_768_dot": functools.partial(knn, 1024, 768, metric="dot"),
        "knn_768_k1000": functools.partial(knn, 1024, 768, k=1000),
        "knn_one": functools.partial(knn, 1, 768),
        "knn_one_k1000": functools.partial(knn, 1, 768, k=1000),
        # A rate like knn_128's shows that the time is linear.
        "knn_128_3m": functools.partial(knn, 1024, 128, millions=3),
        "knn_128_10m": functools.partial(knn, 1024, 128, millions=10),
        **RANDOM,
        **MODELS,
        **PROMPTS,
        **SHORT_DECODES,
    },
    groups={
        "aligned": list(ALIGNED),
        "random": list(RANDOM),
        "models": list(MODELS),
        "prompts": list(PROMPTS),
        "short_decodes": list(SHORT_DECODES),
    },
)

if __name__ == "__main__":
    sys.exit(compare.main(SUITE, __doc__))
