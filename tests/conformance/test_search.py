"""distances, knn, knn_merge and squared_norms, against a brute force in float64.

Most cases share a few shapes, so that they share compiled variants too.
"""

import numpy as np
import pytest

import ctilec
import harness
from ctilec import Status
from harness import assert_same, generator, integers, normal, open_device, poison, run

from .neighbours import (
    METRICS,
    as_bits,
    assert_like_faiss,
    assert_nearest,
    assert_within,
    direction,
    intervals,
    search,
)
from .precision import ULP, assert_rounded, exact, typed
from .views import lay_out

pytestmark = [pytest.mark.conformance, pytest.mark.in_turn]

ROWS, SIZE, K = 700, 32, 10


def at_scale(test):
    return pytest.mark.devices("cpu", "gpu")(pytest.mark.unsanitized(test))


@pytest.fixture
def many(device):
    """Enough queries to be searched by a product; where it costs little, by a tall one."""
    return 70 if harness.is_gpu(device.name) else 5


@pytest.fixture(params=["one", "many"])
def count(request, many):
    return 1 if request.param == "one" else many


def vectors(shape, dtype, seed=0):
    """Random over the whole range of an integer type."""
    if harness.is_float(dtype):
        return normal(shape, dtype, seed)
    return integers(shape, "u8", seed, high=256).view(ctilec.to_dtype(dtype))


def problem(count, dtype, rows=ROWS, size=SIZE):
    return vectors((count, size), dtype, seed=1), vectors((rows, size), dtype)


def squared_norms(base):
    with np.errstate(over="ignore"):
        return np.square(exact(base)).sum(1).astype(np.float32)


def check_distances(device, queries, base, metric, **more):
    __tracebackhide__ = True
    number = METRICS.index(metric)
    scores = run(device, "distances", queries=queries, base=base, metric=number, **more)["scores"]
    assert (scores.dtype, scores.shape) == (np.float32, (*queries.shape[:-1], len(base)))
    low, high = intervals(queries, base, metric)
    assert_within(scores.reshape(low.shape), low, high)
    return scores


# ---- Metrics, types, shapes and layouts ----

each_metric = pytest.mark.parametrize(
    ("metric", "dtype", "size"),
    [
        ("l2", "f32", SIZE),
        ("l2", "bf16", 97),
        ("l2", "u8", 128),
        ("sql2", "f16", SIZE),
        ("sql2", "i8", 33),
        ("cosine", "f32", SIZE),
        ("cosine", "f16", 3),
        ("cosine", "u8", 20),
        ("dot", "f32", SIZE),
        ("dot", "bf16", 264),
        ("dot", "i8", 64),
        ("cosine_similarity", "f16", SIZE),
        ("hamming", "u8", 32),
        ("hamming", "u8", 5),
    ],
)

each_layout = pytest.mark.parametrize(
    ("metric", "dtype", "batch", "layouts"),
    [
        ("sql2", "f16", (19,), "shifted odd_pitch columns"),
        ("l2", "f32", (2, 3, 7), "interleaved columns spaced"),
        ("cosine", "bf16", (), "spaced padded spaced"),
        ("dot", "f32", (3,), "same_rows spaced padded"),
        ("hamming", "u8", (2,), "columns shifted dense"),
    ],
    ids=str,
)


@each_metric
def test_knn(device, metric, dtype, size, count):
    search(device, *problem(count, dtype, size=size), metric=metric)


@each_metric
def test_distances(device, metric, dtype, size):
    check_distances(device, *problem(19, dtype, 131, size), metric)


@each_layout
def test_knn_with_strides_and_batches(device, metric, dtype, batch, layouts):
    for_queries, for_base, for_results = layouts.split()
    queries = lay_out(vectors((*batch, 24), dtype, seed=1), for_queries)
    base = lay_out(vectors((301, 24), dtype), for_base)
    ids, scores = (lay_out(poison((*batch, K), each), for_results) for each in ("i64", "f32"))
    allow = lay_out(generator(metric).random(301) < 0.7, "spaced")
    search(device, queries, base, metric=metric, ids=ids, scores=scores, allow=allow)


@each_layout
def test_distances_with_strides_and_batches(device, metric, dtype, batch, layouts):
    for_queries, for_base, for_scores = layouts.split()
    queries = lay_out(vectors((*batch, 24), dtype, seed=1), for_queries)
    base = lay_out(vectors((75, 24), dtype), for_base)
    scores = lay_out(poison((*batch, 75), "f32"), for_scores)
    check_distances(device, queries, base, metric, scores=scores)


@pytest.mark.parametrize(("count", "rows", "size"), [(0, 9, 8), (3, 0, 8), (3, 20, 0), (2, 1, 1)])
def test_sizes_of_zero_and_one(device, count, rows, size):
    queries, base = problem(count, "f32", rows, size)
    search(device, queries, base)
    check_distances(device, queries, base, "l2")


@pytest.mark.parametrize(("dtype", "metric"), [("f16", "sql2"), ("u8", "dot")])
def test_long_vectors(device, count, dtype, metric):
    search(device, *problem(count, dtype, 40, 2056), metric=metric)


@pytest.mark.parametrize(
    ("count", "k"), [(1, 0), (1, 1), (1, 256), (1, 257), (1, ROWS + 1), (3, 1), (3, 100), (3, ROWS)]
)
def test_any_k(device, count, k):
    search(device, *problem(count, "f16"), k, "sql2")


@pytest.mark.parametrize("count", [2, 3, 16, 17, 65, 129])
def test_each_height_of_product(device, count):
    queries, base = problem(count, "f16", 300)
    search(device, queries, base, 2, "sql2")
    check_distances(device, queries, base[:50], "sql2")


def test_k_and_the_metric_have_defaults(device):
    queries, base = problem(1, "f32")
    results = {"ids": poison((1, K), "i64"), "scores": poison((1, K), "f32")}
    got = run(device, "knn", queries=queries, base=base, **results)
    assert_nearest(got["ids"], got["scores"], queries, base, "l2")


# ---- allow and norms ----


@pytest.mark.parametrize(("metric", "dtype"), [("sql2", "f16"), ("dot", "f32")])
def test_allow(device, metric, dtype, count):
    queries, base = problem(count, dtype)
    draws = generator(metric).random(ROWS)
    all_but_the_best = np.ones(ROWS, bool)
    all_but_the_best[
        np.argsort(direction(metric) * intervals(queries, base, metric)[0][0])[:99]
    ] = 0
    any_byte = ((draws < 0.5) * generator().integers(1, 256, ROWS)).astype(np.uint8).view(bool)
    for allow in (draws < 0, draws < 0.005, np.arange(ROWS) >= 690, all_but_the_best, any_byte):
        search(device, queries, base, metric=metric, allow=allow, GROUP=4)


@pytest.mark.parametrize(
    ("pack", "metric", "dtype"), [(np.asarray, "sql2", "f16"), (as_bits, "cosine", "f32")]
)
def test_a_filter_for_each_query(device, pack, metric, dtype, count):
    queries, base = problem(count, dtype, ROWS + 1)
    allow = generator(metric).random((count, ROWS + 1)) < np.resize([0.5, 0.005, 0, 1], (count, 1))
    search(device, queries, base, metric=metric, allow=pack(allow), GROUP=4)


def test_a_filter_of_bits_broadcasts_and_follows_the_chunks(device):
    queries, base = vectors((2, 3, 8), "u8", seed=1), vectors((1501, 8), "u8")
    allow, stream = (
        generator().random((2, 1, 1501)) < 0.3,
        ctilec.Stream(device, scratch_limit=1 << 13),
    )
    search(device, queries, base, metric="hamming", allow=as_bits(allow), stream=stream)


def test_each_query_leaves_out_its_own_row_but_not_its_copies(device, count):
    base = np.repeat(vectors((ROWS // 14, SIZE), "f16"), 14, 0)
    own = np.resize([13, 0, ROWS - 1, -1, 2**32 + 5], count)
    ids, scores = search(device, base[own % ROWS], base, metric="sql2", exclude=own)
    assert (ids[0].tolist(), scores[0].max()) == ([*range(10)], 0)
    ids, _ = search(device, base[:count], base, metric="sql2", exclude=np.arange(count))
    assert ids[0].tolist() == [*range(1, 11)]


@pytest.mark.parametrize(
    ("metric", "dtype", "count"), [("l2", "f16", 5), ("cosine", "bf16", 1), ("dot", "i8", 5)]
)
def test_f32_queries_on_a_narrower_base(device, metric, dtype, count):
    """The queries are beyond the range of f16, and no narrow type holds their digits."""
    queries, base = normal((count, SIZE), seed=1), vectors((ROWS, SIZE), dtype)
    queries[-1] *= 1e6
    search(device, queries, base, metric=metric)
    check_distances(device, queries, base[:70], metric)


def test_rows_that_are_not_allowed_may_hold_anything(device, count):
    queries, base = problem(count, "f16")
    allow = np.arange(ROWS) % 5 > 2
    base[0::5], base[1::5], base[2::5] = np.nan, np.inf, queries[0]
    search(device, queries, base, metric="sql2", allow=allow)


@pytest.mark.parametrize(("metric", "dtype"), [("sql2", "f16"), ("cosine", "f32")])
def test_precomputed_norms(device, metric, dtype, count):
    queries, base = problem(count, dtype)
    base *= generator().uniform(0.5, 2, (ROWS, 1)).astype(base.dtype)
    search(device, queries, base, metric=metric, norms=run(device, "squared_norms", x=base)["y"])


@pytest.mark.parametrize(
    ("dtype", "shape", "layout", "scale"),
    [
        ("f32", (2, 37, 5), "columns", 1),
        ("f16", (2, 40000), "dense", 1),
        ("f16", (70, 128), "dense", 8000),
        ("bf16", (3001,), "shifted", 1e15),
        ("i8", (9, 300), "odd_pitch", 1),
        ("u8", (4, 0), "dense", 1),
    ],
    ids=str,
)
def test_squared_norms(device, dtype, shape, layout, scale):
    x = normal(shape, dtype, scale=scale) if harness.is_float(dtype) else vectors(shape, dtype)
    y = run(device, "squared_norms", x=lay_out(x, layout))["y"]
    assert y.dtype == np.float32
    expected = np.square(exact(x)).sum(-1)
    assert_rounded(y, expected, shape[-1] * ULP * expected)


# ---- Awkward data. Each function changes a random problem in float64. ----


def many_ties(queries, base):
    return np.sign(queries), np.sign(base)


def all_the_same(queries, base):
    return queries, np.broadcast_to(base[0], base.shape)


def duplicates(queries, base):
    return base[: len(queries)], base[generator().integers(0, len(base) // 16, len(base))]


def best_first(queries, base):
    """For the first query, and for each metric."""
    return queries, queries[0] + np.linspace(0.1, 3, len(base))[:, None] * (base[0] - queries[0])


def best_last(queries, base):
    return queries, best_first(queries, base)[1][::-1]


def best_together(queries, base):
    base[-150:-110] = queries[0] + base[-150:-110] / 8
    return queries, base


def far_from_the_origin(queries, base):
    return queries + 1000, base + 1000


def two_distant_clusters(queries, base):
    queries[::2] -= 500
    base[::3] -= 500
    return queries, base


def one_outlier(queries, base):
    base[len(base) // 2] *= 1e4
    return queries, base


def nearly_parallel(queries, base):
    return base[0] + queries / 256, base[0] + base / 256


def zero_vectors(queries, base):
    queries[1::4], base[3::50] = 0, 0
    return np.abs(queries), -np.abs(base)


def zero_queries(queries, base):
    return 0 * queries, base


def not_finite_rows(queries, base):
    base[0::7, -1], base[1::50, 0], base[2::90, 3] = np.nan, np.inf, -np.inf
    return queries, base


def few_finite_rows(queries, base):
    base[3:-3, 1], base[1, 0], base[-2, 0] = np.nan, np.inf, -np.inf
    return queries, base


def not_finite_queries(queries, base):
    queries[0::5, 2], queries[1::5, 0] = np.nan, np.inf
    return queries, base


AWKWARD = (
    *(many_ties, all_the_same, duplicates, best_first, best_last, best_together),
    *(far_from_the_origin, two_distant_clusters, one_outlier, nearly_parallel),
    *(zero_vectors, zero_queries, not_finite_rows, few_finite_rows, not_finite_queries),
)
USUAL = [("sql2", "f16"), ("l2", "f32"), ("dot", "f32"), ("cosine", "f32")]


def awkward(change, count, dtype, rows=ROWS, size=SIZE):
    changed = change(*map(exact, problem(count, "f32", rows, size)))
    return [np.ascontiguousarray(typed(each, dtype)) for each in changed]


@pytest.mark.parametrize("group", [None, 1, 4, 32])
@pytest.mark.parametrize(("metric", "dtype"), USUAL)
def test_knn_of_awkward_data(device, metric, dtype, group, many, subtests):
    """One query is scored directly, and many get a bound for each group of rows."""
    count, more = (many, {"GROUP": group}) if group else (1, {})
    for change in AWKWARD:
        with subtests.test(change.__name__):
            search(device, *awkward(change, count, dtype, 300), 3, metric, **more)


@pytest.mark.parametrize(("metric", "dtype"), USUAL)
def test_distances_of_awkward_data(device, metric, dtype, subtests):
    for change in (duplicates, far_from_the_origin, nearly_parallel, zero_vectors, not_finite_rows):
        with subtests.test(change.__name__):
            check_distances(device, *awkward(change, 5, dtype, 131), metric)


@pytest.mark.parametrize(
    ("metric", "dtype", "spreads_and_centres"),
    [
        ("sql2", "f16", [(1e-6, 0), (12000, 0), (300, 60000)]),
        # Squares that underflow, norms that overflow, and distances that do.
        ("l2", "f32", [(1e-15, 0), (1e-30, 0), (1e17, 0), (1e16, 1e20), (1e25, 0)]),
        ("dot", "f32", [(1e-15, 0), (1e-30, 0), (1e17, 0)]),
        ("cosine", "f32", [(1e-15, 0), (1e-27, 0), (1e17, 0), (1e30, 0)]),
    ],
    ids=["sql2", "l2", "dot", "cosine"],
)
def test_tiny_and_huge_magnitudes(device, metric, dtype, spreads_and_centres, count, subtests):
    for spread, centre in spreads_and_centres:
        with subtests.test(spread=spread, centre=centre):
            scaled = (typed(exact(x) * spread + centre, dtype) for x in problem(count, "f32"))
            search(device, *scaled, metric=metric)


@pytest.mark.parametrize(
    ("metric", "dtype"), [("l2", "f32"), ("cosine", "f32"), ("cosine_similarity", "bf16")]
)
def test_vectors_of_every_magnitude_together(device, metric, dtype, count):
    """Some are zero, and the squares of most would underflow or overflow."""
    sizes = np.array([1e-27, 1, 1e-20, 1e30, 0, 1e-13, 1e19, 1e36])
    queries, base = (
        typed(exact(x) * np.resize(sizes, (len(x), 1)), dtype) for x in problem(count, "f32", 131)
    )
    check_distances(device, queries, base, metric)
    search(device, queries, base, 3, metric, GROUP=4)
    search(device, queries, base[3::8], 3, metric, GROUP=4)
    search(device, queries, base, 3, metric, norms=squared_norms(base))


def test_the_cosine_of_tiny_vectors(device):
    queries, base = np.float32([[3e-27, 4e-27]]), np.float32([[4e-27, 3e-27]])
    assert check_distances(device, queries, base, "cosine_similarity") == pytest.approx(0.96)


@pytest.mark.parametrize(("metric", "dtype", "size"), [("l2", "u8", 128), ("sql2", "i8", 33)])
def test_the_ends_of_an_integer_type(device, metric, dtype, size, count):
    ends = np.iinfo(ctilec.to_dtype(dtype))
    queries, base = problem(count, dtype, size=size)
    extreme = (np.where(x & 1, ends.min, ends.max).astype(x.dtype) for x in (queries, base))
    search(device, *extreme, metric=metric)


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_bounds_hide_no_row_that_wins_by_a_rounding(device, dtype, many):
    """A search for all rows can leave none out, so its first places are the very answer."""
    queries, base = problem(many, dtype, 600)
    queries[:, 0] = base[:, 0] = 1e4
    few, every = (search(device, queries, base, k, "dot", GROUP=4)[0] for k in (3, len(base)))
    assert_same(few, every[:, :3])


@pytest.mark.devices("sim:sm_90a", "gpu")
def test_a_value_that_would_round_to_infinity_in_bf16(device, many):
    queries, base = problem(many, "f32", 600)
    queries[:, 0], base[::2, 0] = 0, np.finfo(np.float32).max
    search(device, queries, base, 3, "dot", GROUP=32)


@pytest.mark.parametrize("count", [1, 3])
def test_several_lists_for_each_query(device, count):
    for change in (many_ties, best_together):
        search(device, *awkward(change, count, "f16", 4500), K, "sql2", SPLITS=3, GROUP=1)


@pytest.mark.devices("sim:sm_90a", "gpu")
def test_lists_that_start_as_drafts(device):
    """Each list first keeps a few more than its due, which is too few if the best lie together."""
    for change in (many_ties, best_together):
        search(device, *awkward(change, 3, "f16", 2000), 150, "sql2", SPLITS=4)


@pytest.mark.devices("sim:sm_90a", "gpu")
def test_a_small_problem_is_scored_directly_to_the_same_bits(device):
    queries, base = problem(2120, "f16", 37, 8)
    more = {"metric": "sql2", "k": 2, "exclude": np.arange(2120) % 37}
    directly = search(device, queries, base, GROUP=None, **more)
    by_bounds = search(device, queries[-5:], base, **more | {"exclude": more["exclude"][-5:]})
    for all_queries, last in zip(directly, by_bounds, strict=True):
        assert_same(all_queries[-5:], last)


# ---- Scratch ----


@pytest.mark.parametrize(("count", "k", "limit"), [(7, K, 1 << 14), (1, 300, 1 << 15)])
def test_a_small_scratch_limit(device, count, k, limit):
    stream = ctilec.Stream(device, scratch_limit=limit)
    for change in (best_together, all_the_same):
        search(device, *awkward(change, count, "f16", 2000), k, "sql2", stream=stream)


def test_a_limit_too_small_for_the_lists_of_a_wide_scan():
    test_a_small_scratch_limit(open_device("sim:sm_90a"), 7, K, 1 << 14)


@pytest.mark.parametrize(("count", "k"), [(1, 10), (1024, 10), (1024, 1000), (16, 65536)])
def test_scratch_does_not_grow_with_the_base(device, count, k):
    def scratch(rows):
        queries, base = (ctilec.Tensor.dense(None, (n, 128), "f16") for n in (count, rows))
        arguments = ctilec.Arguments(queries=queries, base=base, k=k)
        return device.stream.scratch(ctilec.operation("knn"), arguments)

    assert scratch(10**9) == pytest.approx(scratch(10**8), rel=0.1, abs=1 << 20)
    assert max(scratch(10**digits) for digits in range(5, 10)) <= 1 << 30


# ---- Sizes at which the work is split in earnest ----


@at_scale
@pytest.mark.parametrize(
    ("metric", "dtype", "count", "rows", "size", "k"),
    [
        ("l2", "f32", 3, 2**20 + 300, 4, 10),
        ("l2", "f32", 1030, 1300, 4, 10),
        ("l2", "f32", 9, 30_000, 4, 1000),
        ("l2", "f32", 1, 70_000, 4, 65536),
        ("hamming", "u8", 3, 50_000, 32, 100),
    ],
)
def test_a_large_search(device, metric, dtype, count, rows, size, k):
    search(device, *problem(count, dtype, rows, size), k, metric)


@at_scale
@pytest.mark.parametrize("change", [all_the_same, best_last, far_from_the_origin, few_finite_rows])
def test_a_large_search_of_awkward_data(device, change, count):
    stream = ctilec.Stream(device, scratch_limit=count << 16)
    search(device, *awkward(change, count, "f32", 40_000, 4), stream=stream)


@at_scale
@pytest.mark.parametrize("metric", ["l2", "dot"])
def test_faiss_agrees(device, metric):
    queries, base = problem(16, "f32", 20_000)
    got = run(device, "knn", queries=queries, base=base, k=K, metric=METRICS.index(metric))
    assert_like_faiss(got["ids"], queries, base, metric)


# ---- Faults that other libraries have shipped ----


@pytest.mark.parametrize("metric", ["sql2", "l2"])
def test_no_distance_is_negative_and_each_vector_finds_itself(device, metric):
    base = np.float32(generator().uniform(999, 1001, (64, 128)))
    ids, scores = search(device, base, base, metric=metric)
    assert_same(ids[:, 0], np.arange(64))
    assert_same(scores[:, 0], np.zeros(64))
    assert_same(check_distances(device, base, base, metric).diagonal(), np.zeros(64))


@pytest.mark.parametrize("count", [1, 64])
def test_the_ranking_survives_where_the_expansion_cancels(device, count):
    queries, base = np.full((count, 2), 20000, np.float32), np.float32([[3, 0], [1, 1], [0, 0]])
    for more in ({}, {"norms": squared_norms(base + 20000)}):
        ids, scores = search(device, queries, base + 20000, 3, "sql2", **more)
        assert (ids.tolist(), scores.tolist()) == ([[2, 1, 0]] * count, [[0, 2, 9]] * count)


@pytest.mark.parametrize(("count", "rows", "k"), [(19, 0, 1), (20, 0, 1), (19, 2, 5), (20, 2, 5)])
def test_missing_places(device, count, rows, k):
    for metric, worst in (("l2", np.inf), ("dot", -np.inf)):
        ids, scores = search(device, *problem(count, "f32", rows), k, metric)
        assert_same(ids[:, rows:], np.full((count, k - rows), -1))
        assert_same(scores[:, rows:], np.full((count, k - rows), worst))


def test_the_filter_is_not_ignored(device):
    base, allow = np.arange(100, dtype=np.float32)[:, None], np.isin(np.arange(100), [40, 70])
    ids, scores = search(device, np.float32([[0]]), base, 3, "sql2", allow=allow)
    assert (ids.tolist(), scores.tolist()) == ([[40, 70, -1]], [[1600, 4900, np.inf]])


# ---- knn_merge ----


def merged(shard_ids, shard_scores, k, metric, offsets):
    sign, batch = direction(metric), shard_ids.shape[:-2]
    ids, scores = np.full((*batch, k), -1), np.full((*batch, k), sign * np.inf)
    for at in np.ndindex(batch):
        present = shard_ids[at] >= 0
        final = (shard_ids[at] + (0 if offsets is None else offsets[:, None]))[present]
        best = np.lexsort((final, sign * shard_scores[at][present]))[:k]
        ids[at][: len(best)], scores[at][: len(best)] = final[best], shard_scores[at][present][best]
    return ids, scores


def shard_results(shape, metric):
    """Sorted as knn leaves them, with many ties, some infinities, and missing places at the end."""
    random, sign = generator(shape), direction(metric)
    shards, length = shape[-2:]
    ids = random.random(shape).argsort(-1) * shards + random.permutation(shards)[:, None]
    keys = random.choice([-np.inf, -1, -0.0, 0.0, 0.5, 2, 3, np.inf], shape).astype(np.float32)
    order = np.lexsort((ids, keys))
    ids, keys = (np.take_along_axis(each, order, -1) for each in (ids, keys))
    missing = np.arange(length) >= random.integers(0, 2 * length + 1, (*shape[:-1], 1))
    return np.where(missing, -1, ids), sign * np.where(missing, np.float32(np.inf), keys)


@pytest.mark.parametrize(
    ("metric", "shape", "k", "step", "layout"),
    [
        ("l2", (9, 2, 10), 10, None, "dense"),
        ("dot", (9, 5, 10), 7, 1000, "dense"),
        ("hamming", (2, 3, 4, 6), 30, -(2**40), "interleaved"),
        ("cosine_similarity", (3, 300), 500, 2**32, "columns"),
        ("sql2", (2, 70, 1), 20, None, "spaced"),
        ("cosine", (3, 1, 8), 8, 0, "dense"),
        ("l2", (3, 0, 4), 2, 1, "dense"),
        ("l2", (3, 2, 0), 2, 1, "dense"),
        ("l2", (3, 2, 4), 0, 1, "dense"),
    ],
    ids=str,
)
def test_knn_merge(device, metric, shape, k, step, layout):
    ids, scores = shard_results(shape, metric)
    offsets = None if step is None else 2**50 + step * np.arange(shape[-2])
    shards = {"shard_ids": lay_out(ids, layout), "shard_scores": lay_out(scores, layout)}
    got = run(device, "knn_merge", **shards, k=k, metric=METRICS.index(metric), offsets=offsets)
    expected_ids, expected_scores = merged(ids, scores, k, metric, offsets)
    assert_same(got["ids"], expected_ids, "ids")
    assert_same(got["scores"], expected_scores, "scores")


def test_an_id_that_its_offset_makes_negative_is_missing(device):
    ids, scores = shard_results((2, 2, 200), "l2")
    offsets = np.int64([-150, 0])
    got = run(device, "knn_merge", shard_ids=ids, shard_scores=scores, k=400, offsets=offsets)
    present = np.where(ids + offsets[:, None] >= 0, ids, -1)
    assert_same(got["ids"], merged(present, scores, 400, "l2", offsets)[0])


def test_shards_merge_into_the_answer_for_the_whole(device, many):
    queries, base = awkward(many_ties, many, "f16")
    starts = np.int64([0, 300, 304])
    parts = [search(device, queries, part, K, "sql2") for part in np.split(base, starts[1:])]
    ids, scores = (np.stack(each).swapaxes(0, 1) for each in zip(*parts, strict=True))
    more = {"k": K, "metric": METRICS.index("sql2"), "offsets": starts}
    got = run(device, "knn_merge", shard_ids=ids, shard_scores=scores, **more)
    assert_nearest(got["ids"], got["scores"], queries, base, "sql2")


# ---- Refusals ----


@pytest.mark.devices("ref")
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"base": np.zeros((9, 5), np.float32)}, ["queries", "base"]),
        ({"base": np.zeros(4, np.float32)}, ["base"]),
        ({"k": -1}, ["'k'"]),
        ({"metric": len(METRICS)}, ["metric"]),
        ({"metric": METRICS.index("hamming")}, ["hamming", "u8"]),
        ({"allow": np.ones(8, bool)}, ["allow"]),
        ({"allow": np.ones(9, np.uint8)}, ["'allow' is u8[9]", "bits in 2 u8"]),
        ({"allow": np.ones((3, 9), bool)}, ["'allow' is bool[3, 9]", "broadcast"]),
        ({"exclude": np.zeros(3, np.int64)}, ["'exclude' is i64[3]"]),
        ({"norms": np.ones(10, np.float32)}, ["norms"]),
        ({"ids": np.zeros((2, 3), np.int32)}, ["ids", "i64"]),
    ],
)
def test_knn_names_what_is_wrong(device, changes, words):
    queries, base = problem(2, "f32", 9, 4)
    with harness.raises(Status.INVALID_ARGUMENT, *words):
        run(device, "knn", **{"queries": queries, "base": base, "k": 3} | changes)
