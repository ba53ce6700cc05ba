"""Cases of the operations that multiply matrices: GEMM, quantised GEMM and attention."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from compare import Side

from .draw import Case, Draw
from .rows import ACTIVATIONS

WEIGHT_LAYOUTS = {"transposed": 6, "dense": 3, "padded": 1}  # the first is a linear layer's
BACKENDS = {
    "cuda": {
        "cuDNN": SDPBackend.CUDNN_ATTENTION,
        "FlashAttention 2": SDPBackend.FLASH_ATTENTION,
        "PyTorch's efficient kernel": SDPBackend.EFFICIENT_ATTENTION,
    },
    "cpu": {"PyTorch": SDPBackend.FLASH_ATTENTION},
}


def peer_types(x: Tensor) -> dict[str, torch.dtype]:
    """On a CPU without instructions for a narrow type, PyTorch is far faster in f32."""
    wide = {} if x.is_cuda or x.dtype == torch.float32 else {" in f32": torch.float32}
    return wide | {"": x.dtype}


def gemm_peers(a: Tensor, b: Tensor, work: float) -> list[Side]:
    """They leave out the epilogue."""
    one = torch.ones((), dtype=torch.float32, device=a.device)
    special: dict[torch.dtype, Callable[..., Tensor]] = {
        torch.int8: torch._int_mm,
        torch.float8_e4m3fn: lambda a, b: torch._scaled_mm(a, b, one, one, out_dtype=one.dtype),
    }
    name = "cuBLAS" if a.is_cuda else "PyTorch"
    return [
        Side(name + how, functools.partial(special.get(t, torch.matmul), a.to(t), b.to(t)), work)
        for how, t in peer_types(a).items()
    ]


def product_share(draw: Draw, m: int, n: int, k: int, batch: int = 1) -> float:
    return batch * max(2 * m * n * k / draw.flops, max(m * k, k * n, m * n) / draw.elements)


def matmul(draw: Draw) -> Case:
    dtype = draw.dtype(i8=0.5, f8e4m3=0.5 * (draw.device == "cuda"))
    share = functools.partial(product_share, draw)
    batch: list[int] = []
    if dtype.itemsize == 1:  # as cuBLAS needs them
        m, n, k = draw.extents(share, M=(32, 2**14, 16), N=(64, 2**14, 16), K=(64, 2**14, 16))
    elif draw.random.random() < 0.2:
        m, n, k, *batch = draw.extents(share, M=(4, 2048), N=(4, 2048), K=(4, 2048), B=(2, 4096))
    else:
        m, n, k = draw.extents(share, M=(1, 2**15), N=(32, 2**16), K=(32, 2**15))
    a, b = draw.normal(dtype, *batch, m, k), draw.normal(dtype, *batch, k, n)
    epilogue: dict[str, Any] = {}
    if dtype.itemsize == 1:
        b = b.mT.contiguous().mT
    else:
        a, b = draw.strided("a", a.mul_(k**-0.5)), draw.strided("b", b, WEIGHT_LAYOUTS)
        if draw.flag("bias", 0.25):
            epilogue["bias"] = draw.normal(dtype, n)
        if n >= 32 and draw.random.random() < 0.2:  # in a short row, relu may leave only rounding
            epilogue["activation"] = draw.random.choice(list(ACTIVATIONS))
            draw.note(activation=epilogue["activation"])

    def exact() -> Tensor:
        c = a.double() @ b.double() + epilogue.get("bias", 0)
        return ACTIVATIONS[epilogue["activation"]](c) if "activation" in epilogue else c

    work = 2 * a.numel() * n
    return Case({"a": a, "b": b, **epilogue}, exact, work, "FLOP", gemm_peers(a, b, work))


def matmul_quant(draw: Draw) -> Case:
    """The peer multiplies by the decoded weights, in 16 bits on a GPU."""
    dtype, share = draw.dtype(), functools.partial(product_share, draw)
    m, n, k = draw.extents(share, M=(1, 2048), N=(256, 2**16), K=(256, 2**15, 256))
    name, w, weights = draw.quantised(n, k)
    a, work = draw.normal(dtype, m, k), 2 * m * n * k
    dense = torch.bfloat16 if a.is_cuda else dtype
    peers = gemm_peers(a.to(dense), weights.to(dense).T, work)
    arguments = {"a": a, "w": w, "format": name}
    return Case(arguments, lambda: a.double() @ weights.double().T, work, "FLOP", peers)


def visible(q: Tensor, k: Tensor, causal: bool, window: int) -> Tensor:
    """Which keys each query sees."""
    keys = torch.arange(k.shape[-2], device=q.device)
    behind = keys[-q.shape[-2] :, None] - keys
    return (behind >= (0 if causal else -len(keys))) & (behind.abs() < (window or len(keys)))


def attend(q: Tensor, k: Tensor, v: Tensor, seen: Tensor, softcap: float) -> Tensor:
    """In float64, and a head at a time, to bound the memory."""
    heads = []
    for h in range(q.shape[1]):
        g = h * k.shape[1] // q.shape[1]
        scores = q[:, h].double() @ k[:, g].double().mT / q.shape[-1] ** 0.5
        scores = softcap * (scores / softcap).tanh() if softcap else scores
        heads.append(scores.masked_fill_(~seen, -torch.inf).softmax(-1) @ v[:, g].double())
    return torch.stack(heads, 1)


def paged(draw: Draw, k: Tensor, v: Tensor, page: int) -> dict[str, Tensor]:
    """The arguments for the same keys and values in shuffled pages."""
    batch, _, keys, _ = k.shape
    order = draw.permutation(batch * -(-keys // page))

    def pages(flat: Tensor) -> Tensor:
        whole = functional.pad(flat, (0, 0, 0, -keys % page)).unflatten(2, (-1, page))
        return whole.transpose(1, 2).flatten(0, 1)[order].contiguous()

    table = order.argsort().int().view(batch, -1)
    lengths = table.new_full((batch,), keys)
    return {"k": pages(k), "v": pages(v), "block_table": table, "kv_len": lengths}


def fused_attention(
    backend: SDPBackend, q: Tensor, k: Tensor, v: Tensor, **options: Any
) -> Callable[[], None]:
    if backend == SDPBackend.EFFICIENT_ATTENTION:  # which has no groups, but takes a stride of 0
        q = q.unflatten(1, (k.shape[1], -1)).flatten(0, 1)
        k, v = (x.flatten(0, 1)[:, None].expand(-1, q.shape[1], -1, -1) for x in (k, v))
    options["enable_gqa"] = k.shape[1] < q.shape[1]

    def launch() -> None:
        with sdpa_kernel(backend):
            functional.scaled_dot_product_attention(q, k, v, **options)

    return launch


def attention(draw: Draw) -> Case:
    """The peers have no soft cap, window or pages. Each side counts the scores that it needs."""
    dtype, size = draw.dtype(), draw.pick({128: 8, 64: 6, 32: 1, 80: 1, 96: 1, 256: 1})
    heads = draw.pick({4: 1, 8: 2, 12: 1, 16: 2, 32: 3, 64: 1})
    groups = heads // draw.pick({1: 4, 2: 1, 4: 4, heads: 1})
    draw.note(H=heads, G=groups, D=size)
    phase = draw.pick({"prompt": 5, "decode": 4, "chunk": 1})

    def share(batch: int, keys: int, queries: int | None = None) -> float:
        elements = batch * size * max(groups * keys, heads * (queries or keys))
        flops = 4 * batch * heads * (queries or keys) * keys * size
        return max(elements / draw.elements, flops / draw.flops)

    if phase == "prompt":
        batch, keys = draw.extents(share, B=(1, 64), S=(16, 2**14))
        queries = keys
    else:
        lengths = (1, 1) if phase == "decode" else (2, 128)
        batch, keys, queries = draw.extents(share, B=(1, 128), S=(128, 2**16), L=lengths)
    shapes = (heads, queries), (groups, keys), (groups, keys)
    if draw.flag("token-major", 0.3):
        q, k, v = (draw.normal(dtype, batch, n, h, size).transpose(1, 2) for h, n in shapes)
    else:
        q, k, v = (draw.normal(dtype, batch, h, n, size) for h, n in shapes)

    causal = phase != "decode" and draw.flag("causal", 0.7)
    window = keys // 4 if phase == "prompt" and draw.flag("window", 0.15) else 0
    softcap = 30.0 if draw.flag("softcap", 0.1) else 0.0
    arguments = {"q": q, "k": k, "v": v, "causal": causal, "window": window, "softcap": softcap}
    seen, mask = visible(q, k, causal, window), None
    scores = int(seen.sum())
    if not (causal or window) and draw.flag("mask", 0.2):
        arguments["mask"] = mask = seen = draw.integers(8, queries, keys) > 0
    if (
        phase != "prompt"
        and mask is None
        and (page := draw.option("page", {0: 6, 16: 2, 64: 1, 256: 1}))
    ):
        arguments |= paged(draw, k, v, page)

    triangle = causal and queries == keys  # PyTorch aligns any other triangle with the first key
    per_score = 4 * batch * heads * size
    work = per_score * (keys * (keys + 1) // 2 if triangle else queries * keys)
    options = {"is_causal": triangle, "attn_mask": mask}
    peers = [
        Side(name + how, fused_attention(backend, q.to(t), k.to(t), v.to(t), **options), work)
        for how, t in peer_types(q).items()
        for name, backend in BACKENDS[draw.device].items()
    ]
    exact = functools.partial(attend, q, k, v, seen, softcap)
    return Case(arguments, exact, per_score * scores, "FLOP", peers)
