"""Cases of top-k and of vector search."""

import functools
from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from torch.nn import functional

from compare import Side

from .draw import Case, Draw
from .products import gemm_peers, peer_types, product_share

SLACK = 1e-5  # what a sum in f32 may lose, and less than the gap between most neighbours
METRICS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "l2": torch.cdist,
    "dot": lambda queries, base: queries @ base.T,
    "cosine": lambda queries, base: (
        1 - functional.normalize(queries) @ functional.normalize(base).T
    ),
}


def misplaced(
    everything: Callable[[], Tensor], scores: str, outputs: Mapping[str, Tensor]
) -> str | None:
    """Rows may tie, so an id is right if it is there once and has the score that is beside it."""
    ids = outputs["ids"]
    if ids.min() < 0 or (ids.sort().values.diff() == 0).any():
        return "an id is missing or repeated"
    true = everything().gather(1, ids)
    if (true - outputs[scores]).abs().max() > SLACK * true.abs().max():
        return "an id does not have the score that is beside it"
    return None


def topk(draw: Draw) -> Case:
    dtype, (m, n) = draw.dtype(), draw.rows(64, 2**20)
    x, k = draw.normal(dtype, m, n), draw.extent(1, min(n // 4, 4096))
    largest = not draw.flag("smallest", 0.2)
    draw.note(k=k)

    def exact() -> Tensor:
        return x.double().topk(k, largest=largest).values

    peer = Side("PyTorch", lambda: x.topk(k, largest=largest), x.nbytes)
    arguments = {"x": x, "k": k, "largest": largest}
    mistake = functools.partial(misplaced, x.double, "values")
    return Case(arguments, exact, x.nbytes, "B", [peer], mistake, 0)


def vectors(draw: Draw) -> tuple[Tensor, Tensor, str]:
    dtype, share = draw.dtype(), functools.partial(product_share, draw)
    m, n, size = draw.extents(share, Q=(1, 4096), N=(32, 2**21), D=(16, 1536))
    metric = draw.option("metric", {"l2": 2, "dot": 1, "cosine": 1})
    return draw.normal(dtype, m, size), draw.normal(dtype, n, size), metric


def distances(draw: Draw) -> Case:
    """The peer finds dot products, which is less work than the other metrics."""
    queries, base, metric = vectors(draw)
    work = 2 * len(queries) * base.numel()
    arguments = {"queries": queries, "base": base, "metric": metric}
    peers = gemm_peers(queries, base.T, work)
    return Case(
        arguments, lambda: METRICS[metric](queries.double(), base.double()), work, "FLOP", peers
    )


def knn(draw: Draw) -> Case:
    """The peer ranks by dot products, as above."""
    queries, base, metric = vectors(draw)
    k, work = draw.extent(1, min(len(base) // 4, 1024)), 2 * len(queries) * base.numel()
    draw.note(k=k)

    def everything() -> Tensor:
        return METRICS[metric](queries.double(), base.double())

    def unfused(queries: Tensor, base: Tensor) -> object:
        return (queries @ base.T).topk(k)

    def exact() -> Tensor:
        return everything().topk(k, largest=metric == "dot").values

    peers = [
        Side(f"PyTorch{how}", functools.partial(unfused, queries.to(t), base.to(t)), work)
        for how, t in peer_types(base).items()
    ]
    arguments = {"queries": queries, "base": base, "k": k, "metric": metric}
    mistake = functools.partial(misplaced, everything, "scores")
    return Case(arguments, exact, work, "FLOP", peers, mistake, SLACK)


def knn_merge(draw: Draw) -> Case:
    m, shards, k = draw.extents(
        lambda m, shards, k: 4 * m * shards * k / draw.elements,
        Q=(1, 2**14),
        P=(2, 64),
        k=(1, 1024),
    )
    scores = draw.normal(torch.float32, m, shards, k).abs().sort().values
    ids = torch.arange(shards * k, device=draw.device).view(shards, k).repeat(m, 1, 1)
    flat, work = scores.flatten(1), scores.nbytes + ids.nbytes

    def merge() -> tuple[Tensor, Tensor]:
        best, places = flat.topk(k, largest=False)
        return best, ids.flatten(1).gather(1, places)

    arguments = {"shard_ids": ids, "shard_scores": scores, "k": k}
    mistake = functools.partial(misplaced, flat.double, "scores")
    peers = [Side("PyTorch", merge, work)]
    return Case(arguments, lambda: flat.double().sort().values[:, :k], work, "B", peers, mistake, 0)
