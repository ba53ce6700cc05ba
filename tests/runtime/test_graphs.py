"""Graphs on each kind of device. The tests of lavapipe run these too."""

import dataclasses
import gc

import numpy as np
import pytest

import ctilec
import harness
from ctilec import Arguments, Status

pytestmark = pytest.mark.few_devices

STEP = """
kernel step(x: inout i32[N], factor: i32, term: i32 = 0) {
    grid i in 0..N by 64;
    x[i +: 64] = x[i +: 64] * factor + term;
}
"""
CHECK = """
kernel check(x: in i32[N], most: i32) {
    print("first", x[0]);
    assert(x[0] <= most, "too large");
}
"""


def shortened(tensor, *shape):
    return dataclasses.replace(tensor, shape=shape)


def chain(device, terms):
    """A graph whose launches do not commute, and the tensor that they change."""
    x = device.tensor(np.arange(100, dtype=np.int32))
    graph = ctilec.Graph(device.stream)
    for term in terms:
        graph.recorder.launch(harness.find_kernel(STEP), Arguments(x, 3, term=term))
    return graph, x


def stepped(terms, x=None):
    x = np.arange(100, dtype=np.int32) if x is None else x
    for term in terms:
        x = x * 3 + term
    return x


def test_recording_runs_nothing_and_each_replay_runs_all_in_order(device):
    graph, x = chain(device, range(150))
    assert len(graph) == 150
    harness.assert_same(x.numpy(), stepped([]))
    for stream in (device.stream, device.stream, ctilec.Stream(device), device.stream):
        graph.replay(stream)
        stream.wait()
    harness.assert_same(x.numpy(), stepped([*range(150)] * 4))


def test_an_update_is_for_later_replays_only(device):
    graph, x = chain(device, [1, 2, 3])
    compiled = device.statistics().compilations
    terms = []
    for term in (5, 5, 5, 6, 7, 7, 7, 8):
        graph.update(1, term=term)
        graph.replay(device.stream)
        terms += [1, term, 3]
    harness.assert_same(x.numpy(), stepped(terms))
    assert device.statistics().compilations == compiled


def test_lengths_and_buffers_may_change(device):
    graph, x = chain(device, [1, 2])
    other = device.tensor(stepped([]))
    expected = stepped([])
    for length in (100, 64, 0, 7, 100):
        graph.update(0, x=shortened(x, length))
        graph.update(1, x=other)
        graph.replay(device.stream)
        expected[:length] = stepped([1], expected[:length])
    harness.assert_same(x.numpy(), expected)
    harness.assert_same(other.numpy(), stepped([2] * 5))


def test_recording_again_replaces_the_launches(device):
    graph, x = chain(device, [])
    rounds = [[], [1, 2, 3], [1, 2, 3], [1, 9, 3], [1], [1, 2, 3, 4], []]
    for terms in rounds:
        graph.rewind()
        for term in terms:
            graph.recorder.launch(harness.find_kernel(STEP), Arguments(x, 3, term))
        graph.replay(device.stream)
    harness.assert_same(x.numpy(), stepped([term for terms in rounds for term in terms]))


def test_a_failure_leaves_the_graph_as_it_was(device):
    graph, x = chain(device, [1, 2])
    with harness.raises(Status.INVALID_ARGUMENT, "passes the end of its buffer"):
        graph.update(0, term=9, x=shortened(x, 101))
    with harness.raises(Status.INVALID_ARGUMENT, "there is no argument 'trem'"):
        graph.update(0, trem=9)
    with harness.raises(Status.INVALID_ARGUMENT, "has 2 launches"):
        graph.update(2, term=9)
    with harness.raises(Status.INVALID_ARGUMENT, "'factor' is missing"):
        graph.recorder.launch(harness.find_kernel(STEP), Arguments(x))
    graph.replay(device.stream)
    harness.assert_same(x.numpy(), stepped([1, 2]))


def test_a_recorder_takes_only_launches(device):
    graph, x = chain(device, [1])
    recorder = graph.recorder
    for call in (
        recorder.wait,
        lambda: x.numpy(recorder),
        lambda: x.buffer.write(stepped([]), stream=recorder),
        lambda: recorder.record(ctilec.Event(device)),
        lambda: graph.replay(recorder),
    ):
        with harness.raises(Status.INVALID_ARGUMENT, "takes only launches"):
            call()
    with harness.raises(Status.INVALID_ARGUMENT, "the graph belongs to another device"):
        graph.replay(ctilec.Stream(ctilec.Device("ref")))


def test_a_graph_keeps_its_buffers_and_modules(device):
    graph, x = chain(device, [])
    graph.recorder.launch(ctilec.Module(STEP).kernel(), Arguments(x, 3, 1))
    between = device.empty((100,), "i32")
    graph.recorder.launch(ctilec.operation("copy"), Arguments(x, between))
    graph.recorder.launch(harness.find_kernel(STEP), Arguments(between, 3, 2))
    graph.recorder.launch(ctilec.operation("copy"), Arguments(between, x))
    between.buffer.release()
    gc.collect()
    bystander = device.tensor(stepped([]))
    graph.replay(device.stream)
    graph.release()
    harness.assert_same(x.numpy(), stepped([1, 2]))
    harness.assert_same(bystander.numpy(), stepped([]))


def test_an_operation_changes_its_route_and_its_scratch_with_a_length(device):
    values = harness.integers((2, 300_000), "f32")
    x, totals = device.tensor(values), device.empty((2,), "f32")
    rows = [dataclasses.replace(x, shape=(1, 100), offset=row * 1_200_000) for row in range(2)]
    graph = ctilec.Graph(device.stream)
    for index, row in enumerate(rows):
        total = dataclasses.replace(totals, shape=(1,), offset=4 * index)
        graph.recorder.launch(ctilec.operation("sum"), Arguments(row, total))
    for lengths in ((100_000, 100), (100_000, 300_000), (100, 300_000)):
        for index, length in enumerate(lengths):
            graph.update(index, x=shortened(rows[index], 1, length))
        graph.replay(device.stream)
        expected = [row[:length].sum() for row, length in zip(values, lengths, strict=True)]
        harness.assert_same(totals.numpy(), expected)


def test_print_and_assert_are_replayed(device):
    graph, x = chain(device, [1])
    graph.recorder.launch(harness.find_kernel(CHECK), Arguments(x, 3))
    lines = []
    stream = ctilec.Stream(device, on_print=lines.append)
    graph.replay(stream)
    stream.wait()
    graph.replay(stream)
    with harness.raises(Status.ASSERTION_FAILED, "too large"):
        stream.wait()
    assert lines == ["first: 1", "first: 4"]
