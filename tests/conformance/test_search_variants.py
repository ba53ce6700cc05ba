"""rerank, range_search and the quantising of vectors, against NumPy in float64."""

import numpy as np
import pytest

import ctilec
import harness
from ctilec import Status
from harness import assert_same, generator, integers, normal, run

from .neighbours import (
    METRICS,
    admitted,
    as_bits,
    assert_nearest,
    assert_within,
    direction,
    intervals,
)
from .precision import exact
from .views import lay_out

pytestmark = [pytest.mark.conformance, pytest.mark.in_turn]

ROWS, SIZE = 700, 32

# ---- rerank ----


@pytest.mark.parametrize(
    ("metric", "dtype", "shape", "k", "index"),
    [
        ("l2", "f16", (2, 2, 40), 50, "i64"),
        ("dot", "i8", (2, 1300), 10, "i32"),
        ("l2", "f16", (3, 0), 2, "i64"),
    ],
    ids=str,
)
def test_rerank_counts_each_row_once(device, metric, dtype, shape, k, index):
    queries, base = normal((*shape[:-1], SIZE)), integers((ROWS, SIZE), dtype, low=-2, high=3)
    candidates = integers(shape, index, low=-1, high=shape[-1] // 2 + 1)
    candidates[..., 5::7] = ROWS if index == "i32" else 2**32 + 30
    given = {"queries": queries, "base": base, "candidates": candidates}
    got = run(device, "rerank", **given, k=k, metric=METRICS.index(metric))
    allow = (candidates[..., None] == np.arange(ROWS)).any(-2)
    assert_nearest(got["ids"], got["scores"], queries, base, metric, allow)


# ---- range_search ----


def check_range(device, queries, base, radius, metric, room=None, **more):
    """Each pair is in the result if all its possible scores are in range, and not if none is."""
    __tracebackhide__ = True
    low, high = intervals(queries, base, metric)
    allowed = admitted(len(base), **more)
    sign, allowed = direction(metric), True if allowed is None else allowed
    ends = [(sign * end <= sign * np.float32(radius)) & allowed for end in (low, high)]
    sure, possible = ends[0] & ends[1], ends[0] | ends[1]
    given = {"queries": queries, "base": base, "radius": radius, "metric": METRICS.index(metric)}
    got = run(device, "range_search", **given, R=int(possible.sum()) + 3, **more)
    total = got["starts"][-1]
    owners = np.repeat(np.arange(len(queries)), np.diff(got["starts"]))
    ids, scores = got["ids"][:total], got["scores"][:total]
    assert got["starts"][0] == 0
    assert np.all(np.diff(owners * len(base) + ids) > 0)
    found = np.zeros_like(sure)
    found[owners, ids] = True
    assert not (sure & ~found).any()
    assert not (found & ~possible).any()
    assert_within(scores, low[owners, ids], high[owners, ids])
    assert np.all(got["ids"][total:] == -1)
    assert np.all(got["scores"][total:] == sign * np.inf)
    if room is not None:
        short = run(device, "range_search", **given, R=room, **more)
        assert_same(short["starts"], got["starts"])
        assert_same(short["ids"], ids[:room])
    return total


@pytest.mark.parametrize(
    ("metric", "dtype", "count", "radius"), [("sql2", "f16", 5, 45.0), ("dot", "f32", 1, 5.0)]
)
def test_range_search(device, metric, dtype, count, radius):
    queries, base = normal((count, SIZE), dtype, seed=1), normal((ROWS, SIZE), dtype)
    base[3] = np.nan
    assert check_range(device, queries, base, radius, metric, room=7) > 7
    everything = direction(metric) * np.inf
    assert check_range(device, queries, base[:100], everything, metric) == count * 99
    assert check_range(device, queries, base[:0], everything, metric) == 0
    assert check_range(device, queries[:0], base, everything, metric) == 0


def test_range_search_finds_duplicates_in_little_scratch(device):
    """The data is far from the origin, so every bound reaches the radius."""
    base = np.tile(normal((150, 4), "f16") + np.float16(100), (4, 1))
    own, allow = np.arange(0, 600, 70), as_bits(generator().random(600) < 0.9)
    stream = ctilec.Stream(device, scratch_limit=1 << 13)
    assert check_range(
        device, base[own], base, 0.0, "sql2", allow=allow, exclude=own, stream=stream
    )


@pytest.mark.devices("cpu", "gpu")
def test_a_large_range_search(device):
    queries, base = normal((70, SIZE), "f16", seed=1), normal((9000, SIZE), "f16")
    assert check_range(device, queries, base, 50.0, "sql2") > 50_000


# ---- Quantising ----


@pytest.mark.parametrize("limit", [None, 1.5])
def test_quantize_i8_rounds_to_the_nearest_step(device, limit):
    x = lay_out(normal((70, 45), "f16"), "odd_pitch")
    largest = limit or np.abs(exact(x[1:])).max()
    x[0] = np.resize([np.nan, np.inf, -np.inf, 0], 45)
    got = run(device, "quantize_i8", x=x, **({"limit": limit} if limit else {}))
    assert got["step"] == pytest.approx(largest / 127, rel=1e-6)
    steps = np.clip(np.nan_to_num(exact(x) / got["step"]), -127, 127)
    assert np.abs(got["y"] - steps).max() <= 0.5 + 1e-4


@pytest.mark.parametrize(("shape", "centred"), [((2, 9, 13), False), ((5, 600), True)], ids=str)
def test_quantize_bits_packs_as_numpy_does(device, shape, centred):
    x = integers(shape, "f32", low=-2, high=3)
    thresholds = x.mean(0) if centred else None
    y = run(device, "quantize_bits", x=x, thresholds=thresholds)["y"]
    assert_same(y, np.packbits(x > (thresholds if centred else 0), -1))


# ---- Refusals ----

PAIR = {"queries": np.zeros((2, 4), np.float32), "base": np.zeros((9, 4), np.float32)}


@pytest.mark.devices("ref")
@pytest.mark.parametrize(
    ("name", "given", "words"),
    [
        (
            "rerank",
            PAIR | {"candidates": np.zeros((3, 5), np.int64), "k": 1},
            "'candidates' is i64[3, 5]",
        ),
        ("range_search", PAIR | {"R": 1}, "'radius' is missing"),
        ("range_search", PAIR | {"R": 1, "radius": np.nan}, "'radius' is NaN"),
        (
            "range_search",
            PAIR | {"R": 1, "radius": 1.0, "starts": np.zeros(2, np.int64)},
            "'starts'",
        ),
        ("quantize_i8", {"x": PAIR["base"], "limit": 0.0}, "'limit' must be finite and above 0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes_are_named(device, name, given, words):
    with harness.raises(Status.INVALID_ARGUMENT, words):
        run(device, name, **given)
