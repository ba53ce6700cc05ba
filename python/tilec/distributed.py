"""Search over a base that is sharded across the ranks of a torch.distributed group."""

import zlib
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from . import ArgumentError, Array, Device, Error, IVFIndex, asarray, library

__all__ = ["knn"]


class _Report(NamedTuple):
    """What each rank tells all the others before any results are sent."""

    failed: int = 1
    rows: int = 0
    on_cuda: int = 0
    question: int = 0  # a checksum of the queries, k and the metric


def knn(
    queries: Any,
    base: Any,
    k: int,
    metric: str | None = None,
    allow: Any = None,
    norms: Any = None,
    *,
    probes: int | None = None,
    group: dist.ProcessGroup | None = None,
    device: str | Device | None = None,
) -> tuple[Any, Any]:
    """`tilec.knn` over the rows of all the ranks' bases, numbered in the order of the ranks.

    Every rank calls it with the same queries, k and metric, and with its own shard, which may be
    empty. All get the same ids and scores. If any rank fails or dies, all the others raise.
    A shard may be a `tilec.IVFIndex` with that metric, which is searched with `probes`. The metric
    is by default the index's, or else l2.
    """
    if dist.get_rank(group) < 0:
        raise ArgumentError("this process is not in the group")
    if metric is None:
        metric = base.metric if isinstance(base, IVFIndex) else "l2"
    backends = dict(pair.split(":") for pair in dist.get_backend_config(group).split(","))
    try:
        if not isinstance(base, IVFIndex):
            ids, scores = library.knn(
                queries, base, k, metric=metric, allow=allow, norms=norms, device=device
            )
        elif base.metric == metric:
            ids, scores = base.search(queries, k, probes=probes, allow=allow)
        else:
            raise ArgumentError(
                f"the metric is {metric}, but the index was built for {base.metric}"
            )
        local = [_as_tensor(ids), _as_tensor(scores)]
        report = _Report(0, len(base), local[0].is_cuda, _checksum(queries, k, metric))
    except Exception:
        _exchange_reports(_Report(), group, backends)  # or the others would wait for ever
        raise

    reports = _exchange_reports(report, group, backends)
    for rank, other in enumerate(reports):
        if other.failed:
            raise Error(f"the search failed on rank {rank}, whose own error says why")
    for rank, other in enumerate(reports):
        if other.question != reports[0].question:
            raise ArgumentError(f"ranks 0 and {rank} differ in their queries, k or metric")

    on_cuda = "cpu" not in backends or all(other.on_cuda for other in reports)
    shards = [_exchange(part, group, on_cuda).movedim(0, -2) for part in local]
    rows = torch.tensor([other.rows for other in reports])
    offsets = (rows.cumsum(0) - rows).to(shards[0].device)
    library.knn_merge(*shards, k, metric=metric, offsets=offsets, ids=ids, scores=scores)
    return ids, scores


def _as_tensor(array: Any) -> torch.Tensor:
    return torch.from_dlpack(array.numpy() if isinstance(array, Array) else array)


def _checksum(queries: Any, k: int, metric: str) -> int:
    array = asarray(queries)
    form = repr((array.shape, array.dtype, int(k), metric))
    return zlib.crc32(array.numpy().data, zlib.crc32(form.encode()))


def _exchange_reports(
    report: _Report, group: dist.ProcessGroup | None, backends: dict[str, str]
) -> list[_Report]:
    reports = _exchange(torch.tensor(report, device="cpu"), group, on_cuda="cpu" not in backends)
    return [_Report(*row) for row in reports.tolist()]


def _exchange(own: torch.Tensor, group: dist.ProcessGroup | None, on_cuda: bool) -> torch.Tensor:
    """Every rank's tensor, stacked. Each rank hears from each other directly, and so learns of its
    death. In the ring of an all-gather, only its neighbours would."""
    if own.is_cuda != on_cuda:
        own = own.to("cuda" if on_cuda else "cpu")
    sent = own.expand(dist.get_world_size(group), *own.shape).contiguous()
    received = torch.empty_like(sent)
    try:
        dist.all_to_all_single(received, sent, group=group)
    except RuntimeError as error:
        raise Error(f"a rank has died or cannot be reached: {error}") from error
    return received
