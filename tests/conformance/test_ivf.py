"""kmeans and the inverted file, against NumPy in float64."""

import numpy as np
import pytest

import ctilec
import harness
from ctilec import Status
from harness import assert_same, generator, integers, run

from .neighbours import METRICS, admitted, as_bits, assert_nearest, direction, intervals
from .precision import ULP, exact, typed

pytestmark = [pytest.mark.conformance, pytest.mark.in_turn]

ROWS, SIZE, LISTS, K = 600, 40, 6, 5


def clustered(rows, dtype="f32", seed=0, centres=LISTS, size=SIZE):
    own = generator(rows, seed)
    means = 2 * generator().normal(size=(centres, size))
    return typed(means[own.integers(0, centres, rows)] + own.normal(size=(rows, size)), dtype)


def unit(x):
    return exact(x) / np.linalg.norm(exact(x), axis=1, keepdims=True)


# ---- kmeans ----


def check_kmeans(device, x, k, metric="l2", **more):
    """Every finite row has its nearest centroid, and every centroid has a row."""
    __tracebackhide__ = True
    got = run(device, "kmeans", x=x, k=k, metric=METRICS.index(metric), **more)
    centroids, labels = got["centroids"], got["labels"]
    finite = np.isfinite(exact(x)).all(1)
    assert_same(labels >= 0, finite)
    assert_same(np.unique(labels[finite]), np.arange(k))
    low, high = intervals(x[finite], centroids, metric)
    assert np.all(low[np.arange(len(low)), labels[finite]] <= high.min(1))
    return centroids, labels


@pytest.mark.parametrize(("metric", "dtype"), [("l2", "f16"), ("cosine", "f32")])
def test_an_iteration_moves_each_centroid_to_the_mean_of_its_rows(device, metric, dtype):
    x = clustered(60, dtype, size=8)
    x[7, 3], x[50, 0] = np.nan, np.inf
    _, labels = check_kmeans(device, x, 4, metric, iterations=1)
    centroids, _ = check_kmeans(device, x, 4, metric, iterations=2)
    rows = [x[labels == label] for label in range(4)]
    means = np.array([(exact(own) if metric == "l2" else unit(own)).mean(0) for own in rows])
    harness.assert_close(centroids, means if metric == "l2" else unit(means), 60 * 8 * ULP)


def test_no_cluster_is_empty_among_duplicates(device):
    distinct = clustered(6, "f16", size=8)
    x = distinct[np.maximum(np.arange(40) - 34, 0)]
    centroids, labels = check_kmeans(device, x, 6, iterations=4)
    assert_same(centroids[labels], x)
    check_kmeans(device, x[:30], 6, iterations=1)


@pytest.mark.devices("cpu", "gpu")
def test_kmeans_repeats_itself_and_a_sample_is_nearly_as_good(device):
    x = clustered(6000, "f16", centres=300, size=8) + np.float16(50)

    def error_of(centroids, labels):
        return np.square(exact(x) - centroids[labels]).sum()

    first, again, other = (
        check_kmeans(device, x, 40, seed=seed, sample=3000) for seed in (1, 1, 2)
    )
    assert_same(first[0], again[0])
    assert not np.array_equal(first[0], other[0])
    centroids = exact(x[:40])
    for _ in range(20):
        labels = np.square(exact(x)[:, None] - centroids).sum(2).argmin(1)
        centroids = np.array([exact(x[labels == label]).mean(0) for label in range(40)])
    assert error_of(*first) < 1.05 * error_of(centroids, labels)


# ---- Lists ----


@pytest.mark.parametrize(("rows", "lists"), [(300, 70), (9000, 3), (0, 2)])
def test_lists_are_a_stable_sort(device, rows, lists):
    labels = integers((rows,), "i64", low=-1, high=lists + 2)
    got = run(device, "ivf_lists", labels=labels, lists=lists)
    known = np.where((labels < 0) | (labels > lists), lists, labels)
    assert_same(got["members"], np.argsort(known, kind="stable"))
    assert_same(got["starts"], np.searchsorted(np.sort(known), np.arange(lists + 1)))


def lists_of(base, metric):
    """The lists are uneven, one is empty, and the last row is in none."""
    centroids = np.float32(unit(base[:LISTS]) if metric == "cosine" else base[:LISTS])
    labels = intervals(base, centroids, "cosine" if metric == "cosine" else "l2")[0].argmin(1)
    labels[labels == 2], labels[-1] = 3, LISTS
    members = np.int32(np.argsort(labels, kind="stable"))
    starts = np.int32(np.searchsorted(labels[members], np.arange(LISTS + 1)))
    return {"centroids": centroids, "starts": starts, "members": members}, labels


def in_reach(queries, lists, labels, metric, probes, **filters):
    scores = direction(metric) * intervals(queries, lists["centroids"], metric)[0]
    probed = (scores.argsort(1)[:, :probes, None] == labels).any(1)
    return probed & (True if not filters else admitted(len(labels), **filters))


def filters_for(count):
    allow = generator(count).random((count, ROWS)) < 0.5
    return {"allow": as_bits(allow), "exclude": np.arange(count)}


# ---- Searching ----


@pytest.mark.parametrize(
    ("metric", "dtype", "count", "filtered"),
    [("l2", "f16", 13, True), ("dot", "f32", 1, True), ("cosine", "f32", 4, False)],
)
def test_a_search_is_exact_within_its_probes(device, metric, dtype, count, filtered):
    base = clustered(ROWS, dtype)
    base[300:400] = base[:100]
    queries, (lists, labels) = np.float32(base[:count]), lists_of(base, metric)
    given = {"queries": queries, "vectors": base[lists["members"]], "metric": METRICS.index(metric)}
    filters = filters_for(count) if filtered else {}
    for probes in (2, LISTS + 1):
        got = run(device, "ivf_search", **given, **lists, k=K, probes=probes, **filters)
        allow = in_reach(queries, lists, labels, metric, probes, **filters)
        assert_nearest(got["ids"], got["scores"], queries, base, metric, allow)


@pytest.mark.parametrize(("metric", "filtered"), [("l2", True), ("dot", False), ("cosine", False)])
def test_codes_are_the_signs_of_rotated_residuals_and_find_the_best(device, metric, filtered):
    base, queries = clustered(ROWS, "f16"), clustered(4, seed=1)
    lists, labels = lists_of(base, metric)
    number = METRICS.index(metric)
    coded = run(device, "ivf_encode", base=base, **lists, metric=number)
    rotation, members = exact(coded["rotation"]), lists["members"][:-1]
    harness.assert_close(rotation.T @ rotation, np.eye(SIZE), 1e-4)
    rows = unit(base) if metric == "cosine" else exact(base)
    turned = (rows[members] - lists["centroids"][labels[members]]) @ rotation.T
    words = np.ascontiguousarray(np.hstack(coded["codes"])[:-1, : len(members)].T)
    signs = np.unpackbits(words.view(np.uint8), 1, bitorder="little")
    assert np.all((signs == (turned > 0)) | (np.abs(turned) < 1e-4))

    filters = filters_for(4) if filtered else {}
    given = {"queries": queries, "base": base, "metric": number, **lists, **coded, **filters}
    got = run(device, "ivf_search_codes", **given, k=K, probes=3, candidates=ROWS)
    allow = in_reach(queries, lists, labels, metric, 3, **filters)
    assert_nearest(got["ids"], got["scores"], queries, base, metric, allow)
    few = run(device, "ivf_search_codes", **given, k=K, probes=3, candidates=6 * K)
    assert (few["ids"][..., None] == got["ids"][:, None]).any(1).mean() >= 0.8


@pytest.mark.devices("ref")
def test_the_launches_do_not_grow_with_the_queries(device):
    base = clustered(ROWS, size=4)
    lists, _ = lists_of(base, "l2")

    def launches(count):
        device.start_profile()
        run(
            device,
            "ivf_search",
            queries=np.resize(base, (count, 4)),
            vectors=base,
            **lists,
            k=1,
            probes=1,
        )
        return sum(time.launches for time in ctilec.Profile(device).kernels().values())

    assert launches(1) <= launches(30) == launches(1100)


# ---- Refusals ----

BASE = clustered(ROWS)
INDEX = {"queries": BASE[:2], "vectors": BASE, "k": 1, **lists_of(BASE, "l2")[0]}


@pytest.mark.devices("ref")
@pytest.mark.parametrize(
    ("name", "given", "words"),
    [
        ("kmeans", {"x": BASE[:3], "k": 4}, "from 1 to N clusters: 'k' is 4"),
        ("kmeans", {"x": BASE, "k": 0}, "from 1 to N clusters"),
        ("kmeans", {"x": BASE, "k": 4, "sample": 3}, "'sample' must have a row for each"),
        ("kmeans", {"x": BASE, "k": 4, "iterations": -1}, "'iterations'"),
        ("kmeans", {"x": BASE, "k": 4, "metric": METRICS.index("dot")}, "but is dot"),
        ("ivf_search", INDEX | {"probes": 0}, "'probes' must be at least 1"),
        ("ivf_search", INDEX | {"starts": INDEX["starts"][1:]}, "'starts' is i32[6]"),
        ("ivf_search", INDEX | {"metric": METRICS.index("hamming")}, "hamming"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes_are_named(device, name, given, words):
    with harness.raises(Status.INVALID_ARGUMENT, words):
        run(device, name, **given)
