"""tilec_knn_streamed: a base in host memory, passed through the device in chunks."""

import dataclasses

import numpy as np
import pytest

import ctilec
import harness
from ctilec import Status
from ctilec_structs import DeviceOptions
from harness import generator, integers, normal

from .neighbours import METRICS, admitted, as_bits, assert_nearest
from .precision import exact
from .views import lay_out

pytestmark = [pytest.mark.conformance, pytest.mark.in_turn]

SIZE, K = 32, 10


def on_host(array):
    return harness.open_device("cpu").borrow(array)


def stream_through(device, queries, base, chunk_rows, k=K, metric="l2", options=None, **more):
    """Arrays other than the queries stay in host memory."""
    ids, scores = (device.empty((*queries.shape[:-1], k), each) for each in ("i64", "f32"))
    more = {"base": base, "ids": ids, "scores": scores, "metric": METRICS.index(metric)} | more
    more = {name: on_host(x) if isinstance(x, np.ndarray) else x for name, x in more.items()}
    tensors = device.tensor(queries), more.pop("base"), more.pop("ids"), more.pop("scores")
    chunk_bytes = chunk_rows * queries.shape[-1] * queries.itemsize
    arguments = ctilec.Arguments(**more)
    device.stream.knn_streamed(*tensors, arguments, chunk_bytes=chunk_bytes, **options or {})
    return ids.numpy(), scores.numpy()


@pytest.mark.parametrize(
    ("metric", "dtype", "batch", "rows", "chunk_rows", "layout"),
    [
        ("l2", "f32", (1,), 700, 256, "dense"),
        ("l2", "f32", (1,), 768, 256, "shifted"),
        ("l2", "f32", (1,), 300, 0, "dense"),
        ("l2", "f32", (1,), 0, 256, "dense"),
        ("l2", "f32", (0,), 300, 256, "dense"),
        ("l2", "f32", (), 7, 1, "columns"),
        ("sql2", "f16", (2, 9), 1000, 300, "odd_pitch"),
        ("dot", "f32", (1,), 300, 64, "same_rows"),
    ],
    ids=str,
)
def test_chunks_give_the_answer_for_the_whole(
    device, metric, dtype, batch, rows, chunk_rows, layout
):
    """With small whole numbers there are ties between the chunks."""
    queries = integers((*batch, SIZE), dtype, seed=1, low=-1, high=2)
    base = lay_out(integers((rows, SIZE), dtype, low=-1, high=2), layout)
    answer = stream_through(device, queries, base, chunk_rows, metric=metric)
    assert_nearest(*answer, queries, base, metric)


def test_allow_and_norms_on_either_device(device):
    queries, base = normal((1, SIZE), "f16"), normal((700, SIZE), "f16")
    allow = lay_out(generator().random(700) < 0.3, "spaced")
    allow[256:512] = False
    norms = np.float32(np.square(exact(base)).sum(1))
    for more in ({"allow": allow, "norms": norms}, {"allow": device.tensor(allow.copy())}):
        answer = stream_through(device, queries, base, 256, metric="sql2", **more)
        assert_nearest(*answer, queries, base, "sql2", allow)


def test_each_querys_filters_follow_the_chunks(device):
    base = normal((700, SIZE), "f16")
    own, allow = np.int64([3, 600]), generator().random((2, 700)) < 0.5
    allow[:, own] = True
    filters = {"allow": as_bits(allow), "exclude": device.tensor(own)}
    answer = stream_through(device, base[own], base, 100, metric="sql2", **filters)
    assert_nearest(*answer, base[own], base, "sql2", admitted(700, allow, own))


def test_a_base_is_converted_a_chunk_at_a_time(device):
    queries, base = normal((1, SIZE)), normal((700, SIZE), "f16")
    for where in (base.astype(np.float64), device.tensor(base)):
        answer = stream_through(device, queries, where, 256, options={"convert_to": "f32"})
        assert_nearest(*answer, queries, base, "l2")


def test_progress_counts_rows_and_can_cancel(device):
    queries, base, calls = normal((1, SIZE)), normal((700, SIZE)), []

    def cancel_the_second(*call):
        calls.append(call)
        return len(calls) == 2

    with harness.raises(Status.CANCELLED, "after 512 of 700 rows"):
        stream_through(device, queries, base, 256, options={"progress": cancel_the_second})
    answer = stream_through(device, queries, base, 256, options={"progress": cancel_the_second})
    assert calls == [(done, 700) for done in (256, 512, 256, 512, 700)]
    assert_nearest(*answer, queries, base, "l2")


@pytest.mark.devices("cpu")
@pytest.mark.parametrize(("batch", "chunk_rows"), [((3100,), 0), ((2, 2100), 16384)], ids=str)
def test_many_queries_make_progress_within_a_chunk(device, batch, chunk_rows):
    device, calls = ctilec.Device(device.name, DeviceOptions(threads=1)), []
    queries, base = normal((*batch, SIZE), seed=1), normal((20000, SIZE))
    options = {"progress": lambda done, _rows: calls.append(done)}
    ids, scores = stream_through(device, queries, base, chunk_rows, options=options)
    assert calls == sorted(set(calls))
    assert calls[0] < (chunk_rows or 20000)
    assert calls[-1] == 20000
    assert_nearest(ids[..., ::97, :], scores[..., ::97, :], queries[..., ::97, :], base, "l2")
    harness.assert_same(ids, stream_through(device, queries, base, chunk_rows)[0])


@pytest.mark.devices("ref")
def test_mistakes_are_named_before_any_chunk_is_searched(device):
    queries, base, calls = normal((1, SIZE)), normal((700, SIZE)), []
    for changes, words in [
        ({"base": base[0]}, "'base' is f32[32], but must be a matrix"),
        ({"base": base[:, :5]}, "'queries'"),
        ({"base": dataclasses.replace(on_host(base), buffer=None)}, "'base' has no buffer"),
        ({"base": dataclasses.replace(on_host(base), offset=2**40)}, "passes the end"),
        ({"base": harness.open_device("sim:sm_80").tensor(base)}, "'base' is on sim:sm_80"),
        ({"allow": np.ones(701, bool)}, "one element for each row"),
        ({"norms": np.ones(700, np.float16)}, "'norms'"),
        ({"ids": device.empty((2, K), "i64")}, "'ids'"),
        ({"limit": 3}, "no argument 'limit'"),
    ]:
        arguments = {"base": base, "chunk_rows": 256} | changes
        with harness.raises(Status.INVALID_ARGUMENT, words):
            stream_through(
                device, queries, options={"progress": lambda *call: calls.append(call)}, **arguments
            )
    assert not calls
