"""tilec.IVFIndex, and the room that tilec.range_search makes for its results."""

import pickle

import numpy as np
import pytest

import harness
import tilec
from conformance.neighbours import assert_nearest
from tilec import _search

BASE, QUERIES = harness.normal((120, 8)), harness.normal((2, 8), seed=1)
ALLOW = harness.generator().random((2, 120)) < 0.4


@pytest.mark.in_turn
@pytest.mark.devices("ref", "sim:sm_90a", "gpu")
@pytest.mark.parametrize(("metric", "codes"), [("l2", False), ("cosine", True)])
def test_an_index_grows_filters_and_pickles(device, metric, codes):
    index = tilec.IVFIndex(BASE[:70], 3, metric, codes=codes, iterations=2, device=device.name)
    index.add(BASE[70:100])
    index.add(BASE[100:])
    assert (len(index), index.lists) == (120, 3)
    options = {"k": 4, "probes": 3, "allow": ALLOW} | ({"candidates": 120} if codes else {})
    ids, scores = index.search(QUERIES, **options)
    assert_nearest(ids, scores, QUERIES, BASE, metric, ALLOW)

    arrays = {name: array.numpy() for name, array in index.arrays.items()}
    for copy in (
        pickle.loads(pickle.dumps(index)),
        tilec.IVFIndex.from_arrays(arrays, metric, device.name),
    ):
        harness.assert_same(copy.search(QUERIES, **options)[0], ids)
    own = index.search(BASE[100:102], 1, probes=1)[0]
    assert own.tolist() == [[100], [101]]


def test_an_index_names_what_is_wrong():
    index = tilec.IVFIndex(BASE, iterations=0, device="ref")
    for call, words in [
        (lambda: tilec.IVFIndex(BASE, 121), "from 1 to the 120 rows"),
        (lambda: tilec.IVFIndex(BASE[0]), "a row for each vector"),
        (lambda: tilec.IVFIndex(BASE[:0]), "at least one row"),
        (lambda: tilec.IVFIndex(BASE, metric="hamming"), "the choices are l2"),
        (lambda: tilec.IVFIndex.from_arrays({"codes": BASE}), "must include centroids"),
        (lambda: index.add(BASE[:, :4]), r"must be f32\[N, 8\]"),
        (lambda: index.search(QUERIES[:, :4]), "the extent D differs"),
        (lambda: index.search(QUERIES, candidates=50), "with codes"),
    ]:
        with pytest.raises(tilec.ArgumentError, match=words):
            call()
    assert len(index) == 120


@pytest.mark.parametrize("room", [5, 1000])
def test_range_search_gives_all_that_is_in_range(room, monkeypatch):
    monkeypatch.setattr(_search, "_FIRST_ROOM", room)
    starts, ids, scores = tilec.range_search(QUERIES, BASE, radius=3.5, device="ref")
    true = np.linalg.norm(QUERIES[:, None] - np.float64(BASE), axis=2)
    assert starts.tolist() == [0, *(true <= 3.5).sum(1).cumsum()]
    harness.assert_same(ids, np.nonzero(true <= 3.5)[1])
    np.testing.assert_allclose(scores, true[true <= 3.5], rtol=1e-6)
