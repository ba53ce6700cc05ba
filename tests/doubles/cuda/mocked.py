"""The device `cuda` on mock.c, which test_cuda.py builds and puts on the library path."""

import contextlib
import ctypes
import dataclasses
import gc
import itertools
import json
import os
import threading
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

import numpy as np
import pytest

import ctilec
import harness
from ctilec import Status

SCALE = """
kernel scale(x: in f32[N], y: out f32[N], factor: f32, small: i8, large: u64) {
    grid i in 0..N by 256;
    y[i +: 256] = x[i +: 256] * factor + f32(small) + f32(large);
}
"""

mock = ctypes.CDLL("libcuda.so.1")
os.environ["TILEC_PTXAS"] = "none"  # the mock reads only PTX


def variable(name):
    return c_int.in_dll(mock, f"mock_{name}")


def last_launch():
    return json.loads(ctypes.string_at(ctypes.addressof(variable("launch"))))


def current_context():
    context = c_void_p()
    mock.cuCtxGetCurrent(byref(context))
    return context.value


@pytest.fixture(autouse=True)
def _leaves_the_driver_as_it_was():
    settings = (
        "cards",
        "capability",
        "version",
        "shared_bytes",
        "memory_mib",
        "fail_after",
        "refuses_changes",
    )
    before = {name: variable(name).value for name in (*settings, "objects", "misuses")}
    yield
    for name in settings:
        variable(name).value = before[name]
    gc.collect()
    assert {name: variable(name).value for name in before} == before
    assert current_context() is None


@contextlib.contextmanager
def own_memory(card, size):
    """What another user of the card has: its primary context, made current, and an allocation."""
    context, address = c_void_p(), c_uint64()
    assert mock.cuDevicePrimaryCtxRetain(byref(context), card) == 0
    assert mock.cuCtxPushCurrent_v2(context) == 0
    assert mock.cuMemAlloc_v2(byref(address), c_size_t(size)) == 0
    yield address.value
    assert current_context() == context.value
    assert mock.cuCtxSynchronize() == mock.cuMemFree_v2(address) == 0
    assert mock.cuCtxPopCurrent_v2(byref(context)) == mock.cuDevicePrimaryCtxRelease_v2(card) == 0


def launch_scale(stream, x, y):
    arguments = ctilec.Arguments(x=x, y=y, factor=1.5, small=-3, large=2**63 + 5)
    stream.launch(ctilec.Module(SCALE).kernel(), arguments)
    return last_launch()


def test_cards_are_listed_and_described():
    assert ctilec.devices()[:2] == ["cuda:0", "cuda:1"]
    card = ctilec.Device("cuda:1")
    assert (card.description, card.cores, card.memory_bytes) == ("Mock card 1", 51, 2**34)
    with harness.raises(Status.NO_DEVICE, "cuda:2"):
        ctilec.Device("cuda:2")


def test_no_card():
    variable("cards").value = 0
    assert not any(name.startswith("cuda") for name in ctilec.devices())
    with harness.raises(Status.NO_DEVICE, "cuInit", "CUDA_ERROR_NO_DEVICE"):
        ctilec.Device("cuda")


def test_a_fork_is_named_where_the_driver_fails_after_one():
    def open_card():
        with harness.raises(Status.NO_DEVICE, "cuInit", "was forked"):
            ctilec.Device("cuda")

    ctilec.devices()
    variable("cards").value = 0
    assert harness.holds_in_a_fork(open_card)
    with pytest.raises(AssertionError):
        open_card()


@pytest.mark.parametrize(
    ("capability", "targets"),
    [
        (75, ["sm_75"]),
        (80, ["sm_80", "sm_75"]),
        (86, ["sm_80", "sm_75"]),
        (89, ["sm_89", "sm_80", "sm_75"]),
        (90, ["sm_90a", "sm_89", "sm_80", "sm_75"]),
        (120, ["sm_89", "sm_80", "sm_75"]),
    ],
)
def test_the_targets_that_a_card_runs(capability, targets):
    variable("capability").value = capability
    assert ctilec.Device("cuda").target == targets[0]
    for target in ("sm_75", "sm_80", "sm_89", "sm_90a", "apple8"):
        if target in targets:
            assert ctilec.Device(f"cuda:0:{target}").target == target
        else:
            with harness.raises(Status.INVALID_ARGUMENT, target):
                ctilec.Device(f"cuda:0:{target}")


@pytest.mark.parametrize(
    ("capability", "version", "target"),
    [(90, 11080, "sm_80"), (90, 12000, "sm_90a"), (89, 12000, "sm_80"), (89, 12010, "sm_89")],
)
def test_an_old_driver_gets_code_that_it_can_read(capability, version, target):
    variable("capability").value, variable("version").value = capability, version
    card = ctilec.Device("cuda")
    assert card.target == target
    with counts(launches=2):
        launch_linear(card)
        x, y = card.empty((4,), "f8e4m3"), card.empty((4,), "f32")
        card.stream.launch(ctilec.operation("copy"), ctilec.Arguments(x=x, y=y))


def test_a_driver_for_cuda_11_replays_one_by_one_and_has_no_code_for_hopper():
    variable("version").value = 11080
    with harness.raises(Status.UNSUPPORTED, "sm_90a", "CUDA 12.0"):
        ctilec.Device("cuda:0:sm_90a")
    card = ctilec.Device("cuda")
    (x, y), graph = pair(card), ctilec.Graph(card.stream)
    for factor in (1.0, 1.5):
        scale(graph.recorder, x, y, factor)
    with counts(launches=2, graph_launches=0):
        graph.replay(card.stream)
    assert 0x3FC00000 in last_launch()["parameters"]


def test_an_old_card_is_refused_and_passed_over():
    variable("capability").value = 70
    with harness.raises(Status.NO_DEVICE, "7.0", "7.5"):
        ctilec.Device("cuda")
    assert ctilec.Device("auto").name == "cpu"


def test_copies_events_and_a_full_card():
    card = ctilec.Device("cuda")
    start, end = ctilec.Event(card), ctilec.Event(card)
    card.stream.record(start)
    for array in (harness.normal((3, 5))[1:], np.zeros(0, np.float32)):
        harness.assert_same(card.tensor(array).numpy(), array)
    card.stream.record(end)
    assert end.seconds_since(start) == pytest.approx(0.25)
    with harness.raises(Status.OUT_OF_MEMORY, str(2**30), "CUDA_ERROR_OUT_OF_MEMORY"):
        ctilec.Buffer(card, 2**30)


def test_borrowed_memory_is_checked():
    card = ctilec.Device("cuda:0")
    with own_memory(0, 1024) as near, own_memory(1, 1024) as far:
        ctilec.Buffer(card, 1000, borrowed=near + 24).release()
        with harness.raises(Status.INVALID_ARGUMENT, "1001", "ends after 1000"):
            ctilec.Buffer(card, 1001, borrowed=near + 24)
        with harness.raises(Status.INVALID_ARGUMENT, "on cuda:1"):
            ctilec.Buffer(card, 16, borrowed=far)
        host = np.zeros(4)
        with harness.raises(Status.INVALID_ARGUMENT, "cannot borrow"):
            ctilec.Buffer(card, 16, borrowed=host.ctypes.data)


def test_a_launch_gets_its_arguments_and_its_stream():
    card = ctilec.Device("cuda")
    with own_memory(0, 8000) as address:
        x = ctilec.Tensor.dense(ctilec.Buffer(card, 8000, borrowed=address), (1000,), "f32")
        y = dataclasses.replace(x, offset=4000)
        launch = launch_scale(card.stream, x, y)
        assert (launch["groups"], launch["non_blocking"]) == (4, True)
        assert launch["parameters"][:2] == [address, address + 4000]
        assert {1000, 0x3FC00000, 256 - 3, 2**63 + 5} <= set(launch["parameters"])

        theirs = c_void_p()
        assert mock.cuStreamCreate(byref(theirs), 0) == 0
        for handle in (0, theirs.value):
            assert launch_scale(ctilec.Stream(card, borrowed=handle), x, y)["stream"] == handle
        assert mock.cuStreamDestroy_v2(theirs) == 0


def test_the_per_thread_default_stream_is_not_borrowed():
    with harness.raises(Status.INVALID_ARGUMENT, "per-thread default stream"):
        ctilec.Stream(ctilec.Device("cuda"), borrowed=2)


def test_another_thread_needs_no_context():
    card = ctilec.Device("cuda")
    x, y = card.empty((300,), "f32"), card.empty((300,), "f32")
    seen = []
    thread = threading.Thread(
        target=lambda: seen.extend([launch_scale(card.stream, x, y)["groups"], current_context()])
    )
    thread.start()
    thread.join()
    assert seen == [2, None]


def launch_linear(card):
    a = dataclasses.replace(card.empty((300, 520), "f16"), shape=(300, 512))
    b = dataclasses.replace(card.empty((1, 512), "f16"), strides=(3, 1))
    kernel = ctilec.Module(path=harness.KERNELS / "linear.tile").kernel()
    card.stream.launch(kernel, ctilec.Arguments(a=a, b=b, c=card.empty((300, 1), "f16")))
    return last_launch()


def test_tensor_maps_describe_the_views():
    launch = launch_linear(ctilec.Device("cuda"))
    maps = {p["address"]: p["axes"] for p in launch["parameters"] if isinstance(p, dict)}
    a, b = launch["parameters"][:2]
    assert (maps[a], maps[b]) == ([[512, 2], [300, 1040]], [[512, 2], [1, 0]])
    assert launch["shared_bytes"] > 48 * 1024


def test_code_fits_the_card_and_not_only_its_architecture():
    variable("capability").value, variable("shared_bytes").value = 86, 40 * 1024
    for name in ("cuda", "cuda:0:sm_80"):
        assert 0 < launch_linear(ctilec.Device(name))["shared_bytes"] <= 40 * 1024


def test_each_call_fails_in_turn():
    messages = []
    for count in itertools.count():
        variable("fail_after").value = count
        try:
            launch_linear(ctilec.Device("cuda"))
        except ctilec.Error as error:
            messages.append((error.status, error.message))
        if variable("fail_after").value >= 0:
            break
        gc.collect()
    for status, message in messages:
        assert status == Status.DEVICE_ERROR
        assert "failed with CUDA_ERROR_LAUNCH_FAILED: the mock says no" in message
    for word in ("the mock's log", "cuMemAlloc ", "cuTensorMapEncodeTiled", "cuLaunchKernel"):
        assert any(word in message for _, message in messages)


# ---- Machine code ----


def set_assembler(monkeypatch, folder, script):
    """Gives the file in which the script, which is run with ptxas's arguments, notes them."""
    path, log = folder / "my ptxas", folder / "log"
    path.write_text(f'#!/bin/sh\necho "$4" >> "{log}"\n{script}\n')
    path.chmod(0o700)
    monkeypatch.setenv("TILEC_PTXAS", str(path))
    monkeypatch.setenv("TILEC_CACHE", str(folder))
    return log


def counts_after_a_launch(name="cuda", launch=launch_linear):
    card = ctilec.Device(name)
    launch(card)
    return card.statistics().compilations, card.statistics().loads


def test_cubins_are_made_once_for_each_kind_of_card(monkeypatch, tmp_path):
    log = set_assembler(monkeypatch, tmp_path, 'cp "$1" "$3"')
    assert [counts_after_a_launch(), counts_after_a_launch()] == [(1, 0), (0, 1)]
    assert counts_after_a_launch("cuda:0:sm_80") == (1, 0)
    variable("capability").value = 86
    assert counts_after_a_launch("cuda:0:sm_80") == (1, 0)
    assert log.read_text().split() == ["-arch=sm_90a", "-arch=sm_90", "-arch=sm_86"]
    assert len(list(tmp_path.glob("user-*/*.cubin"))) == 3


@pytest.mark.parametrize("script", ["exit 1", 'echo "too new" > "$3"'])
def test_the_driver_stands_in_for_an_assembler_that_does_not_suit(monkeypatch, tmp_path, script):
    set_assembler(monkeypatch, tmp_path, script)
    assert [counts_after_a_launch(), counts_after_a_launch()] == [(1, 0), (1, 0)]


def test_a_named_assembler_must_exist(monkeypatch):
    monkeypatch.setenv("TILEC_PTXAS", "no such ptxas")
    with harness.raises(Status.DEVICE_ERROR, "TILEC_PTXAS is 'no such ptxas'"):
        counts_after_a_launch()


# ---- Arguments ----


def test_aliased_outputs_are_refused():
    card = ctilec.Device("cuda")
    x = card.empty((300,), "f32")
    with harness.raises(Status.INVALID_ARGUMENT, "share memory"):
        launch_scale(card.stream, x, x)


@contextlib.contextmanager
def counts(**expected):
    """The block must make so many of each kind of call."""
    before = {name: variable(name).value for name in expected}
    yield
    assert {name: variable(name).value - before[name] for name in expected} == expected


def scale(stream, x, y, factor=1.5):
    stream.launch(harness.find_kernel(SCALE), ctilec.Arguments(x, y, factor, 0, 0))


def pair(card):
    return card.empty((300,), "f32"), card.empty((300,), "f32")


# ---- Several cards ----


def test_two_cards_keep_to_their_own_and_wait_for_each_other():
    """The mock refuses code, a stream or an event of the other card."""
    cards = [ctilec.Device("cuda:0"), ctilec.Device("cuda:1")]
    tensors, events = [pair(card) for card in cards], [ctilec.Event(card) for card in cards]
    with own_memory(1, 16), counts(launches=4, stream_waits=3, waits=1):
        for turn in (0, 1, 0, 1):
            cards[turn].stream.follow(events[1 - turn])
            scale(cards[turn].stream, *tensors[turn])
            cards[turn].stream.record(events[turn])
        assert not events[1].is_reached()
        events[1].wait()
        assert events[1].is_reached()
    with harness.raises(Status.INVALID_ARGUMENT, "cuda:1, not cuda:0"):
        scale(cards[0].stream, *tensors[1])


# ---- The pool ----


def test_buffers_come_and_go_with_no_waits_and_no_frees():
    card = ctilec.Device("cuda")
    x, y = pair(card)
    scale(card.stream, x, y)
    addresses = []
    for allocations in (10, 0):
        with counts(allocations=allocations, frees=0, waits=0):
            for _ in range(10):
                scale(card.stream, x, card.empty((300,), "f32"))
                addresses.append(last_launch()["parameters"][1])
        card.stream.wait()
    assert len(set(addresses[:10])) == 10
    assert set(addresses[10:]) == set(addresses[:10])


def test_a_full_card_gets_the_pools_memory_back():
    card = ctilec.Device("cuda")
    x = card.empty((300,), "f32")
    for _ in range(4):
        buffer = ctilec.Buffer(card, 250 << 20)
        scale(card.stream, x, dataclasses.replace(x, buffer=buffer))
        buffer.release()
    with counts(allocations=1, frees=4):
        ctilec.Buffer(card, 100 << 20)


def test_a_host_far_ahead_waits_and_does_not_fill_the_card():
    variable("memory_mib").value = 80
    card = ctilec.Device("cuda")
    x = card.empty((300,), "f32")
    with counts(allocations=11, frees=0):
        for _ in range(100):
            scale(card.stream, x, dataclasses.replace(x, buffer=ctilec.Buffer(card, 1 << 20)))


# ---- Graphs ----


def test_a_replay_tells_the_driver_only_what_has_changed():
    card = ctilec.Device("cuda")
    (x, y), graph = pair(card), ctilec.Graph(card.stream)

    def record(factors):
        graph.rewind()
        for factor in factors:
            scale(graph.recorder, x, y, factor)

    def replay(instantiations=0, node_changes=0):
        expected = {"instantiations": instantiations, "node_changes": node_changes}
        with counts(**expected, graph_launches=1, launches=0, allocations=0, waits=0):
            graph.replay(card.stream)
        return last_launch()

    record([1.0, 1.0, 1.5])
    assert 0x3FC00000 in replay(instantiations=1)["parameters"]
    replay()
    graph.update(2, factor=2.0, x=dataclasses.replace(x, shape=(4,)), y=card.empty((4,), "f32"))
    launch = replay(node_changes=1)
    assert (launch["groups"], 0x40000000 in launch["parameters"]) == (1, True)
    record([1.0, 3.0, 1.5])
    assert replay(node_changes=2)["groups"] == 2
    record([1.0, 3.0, 1.5])
    replay()
    record([1.0, 3.0])
    replay(instantiations=1)
    variable("refuses_changes").value = 1
    graph.update(1, factor=2.0)
    assert 0x40000000 in replay(instantiations=1)["parameters"]


def test_the_drivers_graph_does_not_outlive_a_module():
    card = ctilec.Device("cuda")
    (x, y), graph = pair(card), ctilec.Graph(card.stream)
    for _ in range(2):
        graph.rewind()
        graph.recorder.launch(ctilec.Module(SCALE).kernel(), ctilec.Arguments(x, y, 1.0, 0, 0))
        with counts(instantiations=1):
            graph.replay(card.stream)


def test_a_graph_follows_a_change_of_a_tensor_map():
    card = ctilec.Device("cuda")
    graph, kernel = ctilec.Graph(card.stream), harness.find_kernel(harness.KERNELS / "linear.tile")
    a, b, c = (card.empty(shape, "f16") for shape in ((300, 512), (64, 512), (300, 64)))
    graph.recorder.launch(kernel, ctilec.Arguments(a=a, b=b, c=c))
    for rows in (300, 200):
        shorter = (dataclasses.replace(t, shape=(rows, t.shape[1])) for t in (a, c))
        graph.update(0, **dict(zip("ac", shorter, strict=True)))
        graph.replay(card.stream)
        maps = [p["axes"] for p in last_launch()["parameters"] if isinstance(p, dict)]
        assert [[512, 2], [rows, 1024]] in maps


def test_each_call_of_a_replay_fails_in_turn():
    card = ctilec.Device("cuda")
    x, y = pair(card)
    for count in itertools.count():
        graph = ctilec.Graph(card.stream)
        for factor in (1.0, 1.5):
            scale(graph.recorder, x, y, factor)
        variable("fail_after").value = count
        with contextlib.suppress(ctilec.Error):
            graph.replay(card.stream)
        failed, variable("fail_after").value = variable("fail_after").value < 0, -1
        with counts(graph_launches=1):
            graph.replay(card.stream)
        assert 0x3FC00000 in last_launch()["parameters"]
        if not failed:
            break
    assert count == 6


# ---- The caller's own captures ----


@pytest.fixture
def handle():
    """A stream of the caller's, whose context is current."""
    made = c_void_p()
    with own_memory(0, 16):
        assert mock.cuStreamCreate(byref(made), 1) == 0
        yield made
        gc.collect()
        assert mock.cuStreamDestroy_v2(made) == 0


@contextlib.contextmanager
def capturing(handle):
    """The mock refuses whatever would spoil the capture. Gives the executable that comes of it."""
    graph, executable = c_void_p(), c_void_p()
    assert mock.cuStreamBeginCapture_v2(handle, 0) == 0
    yield executable
    assert mock.cuStreamEndCapture(handle, byref(graph)) == 0
    assert mock.cuGraphInstantiateWithFlags(byref(executable), graph, c_uint64(0)) == 0
    assert mock.cuGraphDestroy(graph) == 0


def split_product(stream, tensors, splits=4):
    stream.launch(ctilec.operation("matmul"), ctilec.Arguments(*tensors, SPLITS=splits))


def scratch_of_last_launch(tensors):
    own = {tensor.buffer.expose().address for tensor in tensors}
    (address,) = {p for p in last_launch()["parameters"] if isinstance(p, int) and p >> 20} - own
    return address


def test_a_capture_has_scratch_of_its_own_for_as_long_as_its_graph(handle):
    card = ctilec.Device("cuda")
    stream = ctilec.Stream(card, borrowed=handle.value)
    tensors = [card.empty((64, 64), "f32") for _ in range(3)]
    alone, executables, places = card.statistics().used_bytes, [], []
    for _ in range(2):  # the first is cold
        with counts(launches=0, waits=0, allocations=1), capturing(handle) as executable:
            split_product(stream, tensors)
            split_product(stream, tensors)
        executables.append(executable)
    for splits in (4, 64):
        split_product(stream, tensors, splits)
        places.append(scratch_of_last_launch(tensors))
    stream.release()
    card.trim()

    for executable in executables:
        assert mock.cuGraphLaunch(executable, handle) == 0
        places.append(scratch_of_last_launch(tensors))
        assert mock.cuPointerGetAttribute(byref(c_int()), 9, c_uint64(places[-1])) == 0
    assert len(set(places)) == 4
    assert mock.cuStreamSynchronize(handle) == 0
    for executable in executables:
        assert mock.cuGraphExecDestroy(executable) == 0
    card.trim()
    assert card.statistics().used_bytes == alone


def test_releases_graphs_and_profiles_do_not_spoil_a_capture(handle):
    card = ctilec.Device("cuda")
    stream = ctilec.Stream(card, borrowed=handle.value)
    (x, y), graph, earlier = pair(card), ctilec.Graph(stream), card.empty((300,), "f32")
    scale(graph.recorder, x, y, 2.0)
    scale(stream, x, earlier)
    in_use = last_launch()["parameters"][1]
    other, module = ctilec.Device("cuda"), ctilec.Module(SCALE)
    for device in (card, other):
        device.stream.launch(module.kernel(), ctilec.Arguments(*pair(device), 1.0, 0, 0))
    card.start_profile()
    with capturing(handle) as executable:
        for owner in (other.stream, other, module):
            owner.release()
        earlier.buffer.release()
        assert ctilec.Buffer(card, 1200).expose().address != in_use
        graph.replay(stream)
        for call in (
            stream.wait,
            lambda: x.numpy(stream),
            lambda: harness.run(card, 'kernel k() { print("one", 1); }', stream=stream),
        ):
            with harness.raises(Status.INVALID_ARGUMENT, "while it is being captured"):
                call()
    assert not ctilec.Profile(card).kernels()
    assert mock.cuGraphLaunch(executable, handle) == 0
    assert 0x40000000 in last_launch()["parameters"]
    assert mock.cuGraphExecDestroy(executable) == 0
