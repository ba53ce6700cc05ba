"""An inverted-file index: the arrays that the operations ivf_search and ivf_search_codes take."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from ._arrays import Array, adopt, asarray, empty
from ._devices import Device, choose_stream, current_stream
from ._errors import ArgumentError
from ._kernels import Origin
from ._modules import Module

_library = Module(Origin(None))

# Lists for dot products are made by distance, and probed by the product.
_CLUSTERED_BY = dict.fromkeys(("l2", "sql2", "dot"), "l2")
_CLUSTERED_BY |= dict.fromkeys(("cosine", "cosine_similarity"), "cosine")


class IVFIndex:
    """Sorts a base's rows into lists around the centroids of `kmeans`, and searches a few lists.

    `lists` is by default the square root of the number of rows. The lists hold copies of the rows.
    With `codes` they hold a bit for each dimension instead, and the best candidates are scored from
    `base` itself, which is not copied if the device can use it, and must then stay as it is.
    """

    metric: str
    arrays: dict[str, Array]
    """All that the index holds, under the names of the operation's parameters."""

    def __init__(
        self,
        base: Any,
        lists: int | None = None,
        metric: str = "l2",
        *,
        codes: bool = False,
        iterations: int = 10,
        seed: int = 0,
        device: str | Device | None = None,
    ) -> None:
        self.metric, self._seed = _checked(metric), seed
        rows = _as_rows(base, "base", _home_of(base, device))
        if not len(rows):
            raise ArgumentError("an index needs at least one row, from which to learn its lists")
        lists = math.isqrt(len(rows)) if lists is None else operator.index(lists)
        if not 1 <= lists <= len(rows):
            raise ArgumentError(f"'lists' is {lists}, but must be from 1 to the {len(rows)} rows")
        centroids, labels = _library.kmeans(
            rows, lists, metric=_CLUSTERED_BY[metric], iterations=iterations, seed=seed
        )
        self._fill(rows, centroids, labels, codes)

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, Any], metric: str = "l2", device: str | Device | None = None
    ) -> IVFIndex:
        """The index that had these `arrays`, which may be of any library, and this metric."""
        index = cls.__new__(cls)
        held = (
            ("base", "codes", "rotation", "anchors") if "codes" in arrays else ("vectors", "norms")
        )
        names = ("centroids", "starts", "members", *held)
        if missing := [name for name in names if name not in arrays]:
            raise ArgumentError(f"the arrays of an index must include {', '.join(missing)}")
        home = _home_of(arrays["centroids"], device)
        index.metric, index._seed = _checked(metric), 0
        index.arrays = {name: asarray(arrays[name], device=home) for name in names}
        return index

    @property
    def device(self) -> Device:
        return self.arrays["centroids"].device

    @property
    def lists(self) -> int:
        return len(self.arrays["centroids"])

    def __len__(self) -> int:
        return len(self.arrays["members"])

    def __repr__(self) -> str:
        return f"<tilec.IVFIndex of {len(self)} rows in {self.lists} lists on {self.device.name}>"

    def search(
        self,
        queries: Any,
        k: int = 10,
        probes: int | None = None,
        *,
        allow: Any = None,
        exclude: Any = None,
        candidates: int | None = None,
    ) -> tuple[Any, Any]:
        """The ids and scores of each query's best `k` rows in its best `probes` lists (16).

        `allow` and `exclude` are as for `knn`. With codes, so many `candidates` are scored exactly.
        """
        coded = "codes" in self.arrays
        if candidates is not None and not coded:
            raise ArgumentError("'candidates' is for an index with codes")
        given = {"probes": probes, "allow": allow, "exclude": exclude, "candidates": candidates}
        named: dict[str, Any] = self.arrays | {n: x for n, x in given.items() if x is not None}
        search = _library.ivf_search_codes if coded else _library.ivf_search
        ids, scores = search(queries, k=k, metric=self.metric, **named)
        return ids, scores

    def add(self, rows: Any) -> None:
        """Gives the rows the next ids, and keeps the centroids. It copies the whole index."""
        coded, centroids = "codes" in self.arrays, self.arrays["centroids"]
        held, members = self.arrays["base" if coded else "vectors"], self.arrays["members"]
        added = _as_rows(rows, "rows", self.device)
        if (added.dtype, added.shape[1]) != (held.dtype, held.shape[1]):
            wanted = f"{held.dtype}[N, {held.shape[1]}]"
            raise ArgumentError(f"'rows' is {added.dtype}{list(added.shape)}, but must be {wanted}")

        base = empty((len(held) + len(added), held.shape[1]), held.dtype, self.device)
        base[len(held) :] = added
        if coded:
            base[: len(held)] = held
        else:
            _library.scatter_rows(base, members, held)

        nearest, scores = _library.knn(added, centroids, 1, metric=_CLUSTERED_BY[self.metric])
        labels, starts = np.empty(len(base), np.int32), self.arrays["starts"].numpy()
        places = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(held)))
        labels[members.numpy()] = places
        labels[len(held) :] = np.where(np.isfinite(scores.numpy()), nearest.numpy(), -1)[:, 0]
        self._fill(base, centroids, asarray(labels, device=self.device), coded)

    def _fill(self, base: Array, centroids: Array, labels: Array, coded: bool) -> None:
        starts, members = _library.ivf_lists(labels, lists=len(centroids))
        arrays = {"centroids": centroids, "starts": starts, "members": members}
        if coded:
            made = _library.ivf_encode(base, **arrays, metric=self.metric, seed=self._seed)
            arrays |= dict(zip(("codes", "rotation", "anchors"), made, strict=True), base=base)
        else:
            arrays["vectors"] = _library.gather_rows(base, members)
            arrays["norms"] = _library.squared_norms(arrays["vectors"])
        current_stream(base.device).wait()  # searches may run on other streams
        self.arrays = arrays


def _checked(metric: str) -> str:
    if metric not in _CLUSTERED_BY:
        raise ArgumentError(f"'metric' is {metric!r}; the choices are {', '.join(_CLUSTERED_BY)}")
    return metric


def _home_of(array: Any, device: str | Device | None) -> Device:
    """Where an operation on this array would run."""
    adopted = adopt(array)
    is_guest_on_host = adopted is not array and adopted._is_on_host
    return choose_stream(None if is_guest_on_host else adopted, device, None).device


def _as_rows(array: Any, name: str, device: Device) -> Array:
    rows = asarray(array, device=device)
    if rows.ndim != 2:
        raise ArgumentError(
            f"'{name}' has the shape {rows.shape}, but must have a row for each vector"
        )
    return rows
