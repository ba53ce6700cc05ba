"""A brute-force search in float64, and the check of an answer against it.

An answer is that of the direct f32 formula, summed in any order, so each score is known to lie in
an interval. The ids must be the best k for some choice of scores from those intervals. Where the
arithmetic is exact, the intervals are points, and only one list of ids passes.
"""

import numpy as np

import harness

from .precision import DIVIDE, SMALLEST_NORMAL, ULP, exact, round_to

METRICS = ("l2", "sql2", "cosine", "dot", "cosine_similarity", "hamming")  # as tilec_metric


def direction(metric):
    """The factor that makes the best score the smallest."""
    return -1 if metric in ("dot", "cosine_similarity") else 1


def _sum_error(magnitude, queries, base, metric):
    """Of a sum of D terms, each rounded up to three times, whose sizes add up to `magnitude`.

    Only where that sum is the score itself may it lose anything to the range of f32.
    """
    size = base.shape[1]
    error = (size + 2) * ULP * magnitude + size * SMALLEST_NORMAL * (metric in ("sql2", "dot"))
    whole = all(np.array_equal(x, np.rint(x), equal_nan=True) for x in (queries, base))
    return np.where(~np.isfinite(magnitude) | (whole & (magnitude <= 2**24)), 0, error)


def _euclidean(queries, base, metric):
    squares = np.array([np.square(base - query).sum(1) for query in queries])
    squares = squares.reshape(len(queries), len(base))
    error = _sum_error(squares, queries, base, metric)
    low, high = np.maximum(squares - error, 0), squares + error
    if metric == "sql2":
        return low, high
    return np.sqrt(low) * (1 - DIVIDE), np.sqrt(high) * (1 + DIVIDE)


def _angular(queries, base, metric):
    dots = queries @ base.T
    error = _sum_error(np.abs(queries) @ np.abs(base).T, queries, base, metric)
    if metric == "dot":
        return dots - error, dots + error
    lengths = np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(base, axis=1))
    cosines = np.where(lengths == 0, 0, dots / lengths)
    # Each length is the root of a sum, and then there are a product and a quotient.
    relative = (base.shape[1] + 3) * ULP + 3 * DIVIDE
    error = np.where(lengths == 0, 0, error / lengths + relative * np.abs(cosines))
    if metric == "cosine_similarity":
        return cosines - error, cosines + error
    return np.maximum(1 - cosines - error, 0), 1 - cosines + error


def intervals(queries, base, metric):
    """The lowest and the highest f32 that each of the [Q, N] scores may be; NaN if it is NaN."""
    queries = queries.reshape(np.prod(queries.shape[:-1], dtype=int), base.shape[1])
    if metric == "hamming":
        counts = exact(np.bitwise_count(queries[:, None] ^ base).sum(2))
        return counts, counts
    formula = _euclidean if metric in ("l2", "sql2") else _angular
    with np.errstate(all="ignore"):
        low, high = formula(exact(queries), exact(base), metric)
    return round_to(low, "f32"), round_to(high, "f32")


def assert_within(scores, low, high, label="scores"):
    __tracebackhide__ = True
    right = ((low <= scores) & (scores <= high)) | (np.isnan(scores) & np.isnan(low))
    with np.errstate(invalid="ignore"):
        harness.assert_none(~right, scores, low, label, np.nan_to_num(high - low))


def _precedes(key, id_, other_key, other_id):
    return (key < other_key) | ((key == other_key) & (id_ < other_id))


def _earlier_twins(base, usable):
    """For each row, the last usable row before it with the same bits, or -1."""
    seen, twins = {}, np.full(len(base), -1)
    for row in np.flatnonzero(usable):
        twins[row] = seen.get(contents := base[row].tobytes(), -1)
        seen[contents] = row
    return twins


def _assert_one_answer(ids, scores, low, high, usable, twins, sign, label):
    __tracebackhide__ = True
    count = min(len(ids), np.count_nonzero(usable))
    harness.assert_same(ids[count:], np.full(len(ids) - count, -1), f"{label}: missing ids")
    assert np.all(scores[count:] == sign * np.inf), f"{label}: missing scores are {scores[count:]}"
    ids, scores, keys = ids[:count], scores[:count], sign * scores[:count]
    if not count:
        return
    assert np.all((ids >= 0) & (ids < len(usable))), f"{label}: ids {ids} are not all rows"
    assert usable[ids].all(), f"{label}: rows {ids[~usable[ids]]} are NaN or not allowed"
    assert len(np.unique(ids)) == count, f"{label}: ids {ids} repeat"
    assert_within(scores, low[ids], high[ids], f"{label}: scores")
    disorder = np.flatnonzero(~_precedes(keys[:-1], ids[:-1], keys[1:], ids[1:]))
    assert not disorder.size, f"{label}: ids {ids[disorder]} should come after the next"

    place = np.full(len(usable), count)
    place[ids] = np.arange(count)
    at_worst = high if sign > 0 else -low
    better = _precedes(at_worst, np.arange(len(usable)), keys[-1], ids[-1])
    missed = np.flatnonzero(usable & (place == count) & better)
    assert not missed.size, (
        f"{label}: rows {missed} with {low[missed]} beat row {ids[-1]} with {scores[-1]}"
    )
    jumped = ids[(twins[ids] >= 0) & (place[twins[ids]] > place[ids])]
    assert not jumped.size, f"{label}: rows {jumped} come before their copies {twins[jumped]}"


def assert_nearest(ids, scores, queries, base, metric, allow=None):
    """ids[..., K] and scores[..., K] are a right answer."""
    __tracebackhide__ = True
    assert (ids.dtype, scores.dtype) == (np.int64, np.float32)
    assert ids.shape == scores.shape == (*queries.shape[:-1], ids.shape[-1])
    allowed = np.ones(len(base), bool) if allow is None else harness.bits(allow) != 0
    twins = _earlier_twins(base, allowed) if allowed.ndim == 1 else None
    allowed = np.broadcast_to(allowed, (*queries.shape[:-1], len(base)))
    lows, highs = intervals(queries, base, metric)
    for place, low, high in zip(np.ndindex(queries.shape[:-1]), lows, highs, strict=True):
        usable, label = allowed[place] & ~np.isnan(low), f"query {list(place)}"
        answer = ids[place], scores[place]
        own_twins = _earlier_twins(base, usable) if twins is None else twins
        _assert_one_answer(*answer, low, high, usable, own_twins, direction(metric), label)


def admitted(rows, allow=None, exclude=None, **_others):
    """The filters of a call as bools, or None."""
    if allow is not None and allow.dtype == np.uint8:
        allow = np.unpackbits(allow, -1, rows, bitorder="little").view(bool)
    if exclude is None:
        return allow
    return (True if allow is None else allow) & (exclude[..., None] != np.arange(rows))


def as_bits(allow):
    return np.packbits(allow, -1, bitorder="little")


def search(device, queries, base, k=10, metric="l2", **more):
    """Runs knn, checks the answer, and gives it. A GPU would score most of these small problems
    directly, so it is asked for bounds, unless GROUP is None."""
    __tracebackhide__ = True
    if len(base) < 5000 and not device.name.startswith(("cpu", "ref")):
        more = {"GROUP": 4} | more
    more = {name: value for name, value in more.items() if value is not None}
    got = harness.run(
        device, "knn", queries=queries, base=base, k=k, metric=METRICS.index(metric), **more
    )
    assert got["ids"].shape[-1] == k
    assert_nearest(got["ids"], got["scores"], queries, base, metric, admitted(len(base), **more))
    return got["ids"], got["scores"]


def assert_like_faiss(ids, queries, base, metric):
    """FAISS's flat index gives the same ids, or rows that are as good within its rounding."""
    try:
        import faiss
    except ImportError:
        harness.unavailable("FAISS")
    if metric == "cosine":
        queries, base = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (queries, base))
    index = (faiss.IndexFlatL2 if metric == "l2" else faiss.IndexFlatIP)(base.shape[1])
    index.add(base)
    theirs = index.search(np.ascontiguousarray(queries), ids.shape[1])[1]

    queries, rows = exact(queries)[:, None], exact(base[np.stack([ids, theirs])])
    scores = (np.square(rows - queries) if metric == "l2" else rows * queries).sum(-1)
    sizes = np.square(np.abs(rows) + np.abs(queries)).sum(-1)
    harness.assert_close(*scores, (base.shape[1] + 2) * ULP * sizes.sum(0), "FAISS's rows")
    assert np.mean(ids == theirs) > 0.95
