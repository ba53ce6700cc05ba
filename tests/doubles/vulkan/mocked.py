"""The Vulkan driver on lavapipe, behind mock.c. test_vulkan.py runs this in its own process."""

import ctypes
import dataclasses
import gc
import itertools
import re
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ctilec
from ctilec import Arguments, Status
from harness import assert_same, find_kernel, holds_in_a_fork, integers, raises, run
from spirv.modules import disassemble

LIBRARY = ctypes.CDLL("libvulkan.so.1")
OUT_OF_HOST_MEMORY, INITIALIZATION_FAILED, DEVICE_LOST = -1, -3, -4
HONEYKRISP = 26
PLAYED = "least_subgroup", "most_subgroup", "takes_no_size", "ties_rounding", "ties_denorms"
PLAIN = "vulkan:0:vulkan1.2+i64"

ADD = """
kernel add(x: in i32[N], y: out i32[N], amount: i32) {
    grid i in 0..N by 64;
    y[i +: 64] = x[i +: 64] + amount;
}"""
BUMP = "kernel bump(x: inout i32[N]) { grid i in 0..N by 64; x[i +: 64] = x[i +: 64] + 1; }"


def variable(name, kind=ctypes.c_int):
    return kind.in_dll(LIBRARY, f"mock_{name}")


def unread():
    return ctypes.string_at(ctypes.addressof(variable("trace")), variable("trace_length").value)


def trace(*kinds):
    """What the driver has been asked since the last look."""
    lines = unread().decode()
    variable("trace_length").value = 0
    return [line for line in lines.splitlines() if line.startswith(kinds)]


def last_module():
    address, size = variable("module", ctypes.c_void_p), variable("module_bytes", ctypes.c_size_t)
    return ctypes.string_at(address.value, size.value)


def fail_after(calls, result):
    variable("failure").value = result
    variable("calls_left").value = calls


@pytest.fixture(autouse=True)
def _fresh_mock(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEC_CACHE", str(tmp_path))
    trace()
    yield
    fail_after(-1, 0)
    variable("largest_allocation", ctypes.c_int64).value = -1
    for name in ("group_microseconds", "scrambles", "counts_past_all", "driver", *PLAYED):
        variable(name).value = 0
    variable("name", ctypes.c_char * 64).value = b""
    gc.collect()  # closes the devices, upon which the validation layer lists what is left


@pytest.fixture
def card():
    return ctilec.Device(PLAIN)


def launch(stream, what, **arguments):
    stream.launch(find_kernel(what), Arguments(**arguments))


def zeros(card, count=64):
    return card.tensor(np.zeros(count, np.int32))


# ---- Features ----


def test_only_what_the_target_has_is_enabled():
    ctilec.Device("vulkan:0:vulkan1.1")
    assert trace("extension") == []
    ctilec.Device("vulkan:0:vulkan1.3+atomic_add_f32")
    assert trace("extension") == ["extension VK_EXT_shader_atomic_float"]


def test_the_target_can_be_given_back_as_an_architecture():
    own = ctilec.Device("vulkan:0:-probe").target
    assert {"subgroup8", "matrix_f16_8x8x8", "f64", "push256"} <= set(own.split("+"))
    assert ctilec.Device(f"vulkan:0:{own}").target == own


def test_a_feature_is_withheld_with_those_that_need_it():
    own, rest = (ctilec.Device(f"vulkan:0:-probe{less}").target for less in ("", "-f64-matrix*"))
    gone = set(own.split("+")) - set(rest.split("+"))
    assert gone == {word for word in own.split("+") if "f64" in word or "matrix" in word}


@pytest.mark.parametrize(
    ("arch", "word"),
    [
        ("vulkan1.3+subgroup64", "'subgroup64'"),
        ("vulkan1.3+long_vectors", "'long_vectors'"),
        ("vulkan1.3+subgroup8+storage16+matrix_f16_16x16x16", "'matrix_f16_16x16x16'"),
        ("vulkan1.3+wings", "'wings'"),
        ("-wings", "'wings'"),
        ("+matrix2", "'matrix2'"),
        ("sm_80", "'sm_80'"),
    ],
)
def test_an_architecture_that_the_card_cannot_run(arch, word):
    with raises(Status.INVALID_ARGUMENT, word):
        ctilec.Device(f"vulkan:0:{arch}")


def test_lavapipes_faults_are_not_taken_for_those_of_mesas_other_drivers():
    """The one for Apple's GPUs has the same vendor. Here only a workaround asks for lanes."""

    def reads_lanes():
        device = ctilec.Device(PLAIN)
        assert_same(run(device, BUMP, x=np.int32([4]))["x"], [5])
        return "SubgroupLocalInvocationId" in disassemble(last_module())

    assert reads_lanes()
    variable("driver").value = HONEYKRISP
    assert not reads_lanes()


INTEL = {"most_subgroup": 32, "ties_rounding": 1}
MOLTEN_VK = {"least_subgroup": 4, "most_subgroup": 32, "takes_no_size": 1}


@pytest.mark.parametrize(
    ("name", "played", "words", "absent"),
    [
        ("Intel(R) Arc(tm) A770 Graphics (DG2)", INTEL, "subgroup8 intel cores32 f16", ""),
        ("Intel(R) Arc(tm) B580", INTEL | {"least_subgroup": 16}, "subgroup16 cores20", ""),
        ("AMD Radeon RX 7900 XTX", {"most_subgroup": 64}, "subgroup32 registers224", "cores"),
        ("Apple M2 Max", MOLTEN_VK, "subgroup32 cores24 group_registers49152", ""),
        ("Another", MOLTEN_VK | {"ties_denorms": 1}, "i64", "subgroup registers cores f16"),
    ],
)
def test_a_vendors_card_gets_its_subgroups_and_budgets(name, played, words, absent):
    variable("name", ctypes.c_char * 64).value = name.encode()
    for setting, value in played.items():
        variable(setting).value = value
    target = ctilec.Device("vulkan:0:-probe").target
    assert set(words.split()) <= set(target.split("+"))
    assert not [word for word in absent.split() if f"+{word}" in target]
    assert ctilec.Device(f"vulkan:0:{target}").target == target


def test_borrowing_needs_the_callers_own_device(card):
    with raises(Status.UNSUPPORTED, "the caller's own VkDevice"):
        ctilec.Buffer(card, 16, native=4096)
    with raises(Status.UNSUPPORTED, "stream cannot be borrowed"):
        ctilec.Stream(card, borrowed=4096)


# ---- The probe and the caches ----

CHAIN = """
kernel chain(a: in f16[16, 16], y: out f32[16, 16]) {
    let tile = a[0 +: 16, 0 +: 16];
    y[0 +: 16, 0 +: 16] = dot(f16(dot(tile, tile) + f32(iota(16))), tile);
}"""
F16_UNIT = "vulkan:0:-matrix_?8*"
IN_OPERAND, IN_ACCUMULATOR = 9, 32768 + 18  # pairs of bytes in what the probe reads back


def module_for_products(name):
    """Checks two products, and gives their code."""
    device, a = ctilec.Device(name), integers((16, 16), "f16")
    wide = a.astype(np.float64)
    variable("scrambles").value = 0
    assert_same(run(device, CHAIN, a=a)["y"], (wide @ wide + np.arange(16)) @ wide)
    trace()
    return last_module()


def test_maps_are_probed_once(tmp_path):
    probed = module_for_products(F16_UNIT)
    assert probed != module_for_products(f"{F16_UNIT}-probe")
    ctilec.Device(F16_UNIT)
    assert trace("module", "submit", "create VkDeviceMemory") == []
    (entry,) = tmp_path.glob("user-*/*.maps")
    entry.write_bytes(entry.read_bytes()[:-1])
    ctilec.Device(F16_UNIT)
    assert len(trace("module")) == 1
    assert module_for_products(F16_UNIT) == probed


@pytest.mark.parametrize(
    ("spoiled", "same_as"), [(IN_OPERAND, "-operand_maps"), (IN_ACCUMULATOR, "-probe")]
)
def test_a_map_that_is_no_permutation_of_bits_is_not_used(spoiled, same_as):
    """An accumulator's map is used without those of the operands, as on RDNA3."""
    variable("scrambles").value = spoiled
    module = module_for_products(F16_UNIT)
    assert module == module_for_products(F16_UNIT + same_as)
    assert (module == module_for_products(f"{F16_UNIT}-probe")) == (spoiled == IN_ACCUMULATOR)


def test_a_matrix_is_never_constructed_from_one_lanes_value():
    """A driver may take that for all lanes. Here each lane's sums start as one value of its own."""
    source = """kernel shifted(a: in f16[16, 16], y: out f32[16, 16]) {
        let tile = a[0 +: 16, 0 +: 16];
        y[0 +: 16, 0 +: 16] = broadcast(f32(iota(16)), 16, 16) + dot(tile, tile);
    }"""
    a = integers((16, 16), "f16")
    y = run(ctilec.Device(F16_UNIT), source, a=a)["y"]
    assert_same(y, a.astype(np.float64) @ a + np.arange(16))
    text = disassemble(last_module())
    types = "|".join(re.findall(r"(%\w+) = OpTypeCooperativeMatrixKHR", text))
    assert set(re.findall(rf"OpCompositeConstruct (?:{types}) (%\w+)", text)) == {"%float_0"}


def test_pipelines_are_cached(tmp_path):
    def bytes_given():
        assert_same(run(ctilec.Device(PLAIN), BUMP, x=np.int32([4]))["x"], [5])
        return trace("cache")

    assert [bytes_given(), bytes_given()] == [["cache 0"], ["cache 100"]]
    (entry,) = tmp_path.glob("user-*/*.pipeline")
    entry.write_bytes(b"x" + entry.read_bytes()[1:])
    assert [bytes_given(), bytes_given()] == [["cache 0"], ["cache 100"]]


# ---- Memory ----


def test_small_buffers_share_an_allocation_and_keep_their_contents(card):
    random, live = np.random.default_rng(0), []
    for _ in range(200):
        data = random.integers(0, 256, random.integers(1, 3000), np.uint8)
        live.append((card.tensor(data), data))
        if random.random() < 0.4:
            live.pop(random.integers(len(live)))[0].buffer.release()
    for tensor, data in live:
        assert_same(tensor.numpy(), data)
    assert len(trace("create VkDeviceMemory")) == 2  # one is for copies


def test_memory_is_given_back_but_for_one_spare(card):
    buffers = [ctilec.Buffer(card, size << 20) for size in (30, 30, 30, 30, 30, 100)]
    assert len(trace("create VkDeviceMemory")) == 4
    for buffer in buffers:
        buffer.release()
    card.trim()
    assert len(trace("free")) == 3


def test_a_copy_larger_than_the_staging_buffer(card):
    data = np.arange(2_500_001, dtype=np.int32).view(np.uint8)
    buffer = ctilec.Buffer(card, data.size + 3)
    buffer.write(data, 3)
    assert_same(buffer.read(4), data[1:])


def test_short_writes_keep_their_order_among_launches_and_wait_for_nothing(card):
    x, y = zeros(card), zeros(card)
    launch(card.stream, ADD, x=x, y=y, amount=0)
    card.stream.wait()
    trace()
    write, five, seven = ctilec.library().tilec_buffer_write_async, *np.int32([[5] * 64, [7] * 64])
    x.buffer._copy(write, five, 0, None)
    launch(card.stream, ADD, x=x, y=y, amount=1)
    x.buffer._copy(write, seven, 0, None)
    assert not trace("wait")
    assert (x.numpy()[63], y.numpy()[63]) == (7, 6)


def test_short_memory(card):
    variable("largest_allocation", ctypes.c_int64).value = 5 << 20
    with raises(Status.OUT_OF_MEMORY, "8388608 bytes", "the device is out of memory"):
        ctilec.Buffer(card, 8 << 20)
    with raises(Status.OUT_OF_MEMORY, "the limit on"):
        ctilec.Buffer(card, 2**64 - 1)
    assert_same(run(card, ADD, x=np.int32([1, 2, 3, 4]), amount=1)["y"], [2, 3, 4, 5])


def test_a_buffer_larger_than_the_binding_range(card):
    size = variable("binding_range", ctypes.c_uint32).value + (1 << 20) & ~3
    x, y = np.arange(16, dtype=np.int32), zeros(card, 16)
    end = ctilec.Tensor.like(ctilec.Buffer(card, size), x, size - x.nbytes)
    end.buffer.write(x, end.offset)
    launch(card.stream, ADD, x=end, y=y, amount=0)
    assert_same(y.numpy(), x)


@pytest.mark.parametrize("count", [1 << 12, 9 << 20], ids=["shared", "own"])
def test_a_buffer_and_a_kernel_are_released_while_in_use(card, count):
    sevens, y = np.full(count, 7, np.int32), zeros(card, 1 << 12)
    source, stream, module = card.tensor(sevens), ctilec.Stream(card), ctilec.Module(ADD)
    x = dataclasses.replace(source, shape=y.shape)
    for amount in (1, 0):
        stream.launch(module.kernel(), Arguments(x=x, y=y, amount=amount))
    for owner in (source.buffer, stream, module):
        owner.release()
    card.tensor(sevens + 2)
    assert_same(y.numpy(), sevens[: 1 << 12])


# ---- Order ----


def test_barriers_stand_only_between_launches_that_depend_on_each_other(card):
    a, b, c, whole = zeros(card), zeros(card), zeros(card), zeros(card, 128)
    low, high, middle = (dataclasses.replace(whole, shape=(64,), offset=o) for o in (0, 256, 16))
    for first, second, ordered in [
        ((a, b), (a, c), False),
        ((a, low), (a, high), False),
        ((a, b), (b, c), True),
        ((a, b), (c, a), True),
        ((a, b), (c, b), True),
        ((a, high), (middle, b), True),
    ]:
        a.numpy()
        trace()
        for x, y in (first, second):
            launch(card.stream, ADD, x=x, y=y, amount=1)
        between = ["barrier"] if ordered else []
        assert trace("dispatch", "barrier") == ["dispatch 1", *between, "dispatch 1"]


def test_a_dependence_is_not_forgotten_among_many_launches(card):
    x, outputs = zeros(card), [zeros(card) for _ in range(300)]
    trace()
    for y in outputs:
        launch(card.stream, ADD, x=x, y=y, amount=1)
    launch(card.stream, ADD, x=outputs[0], y=zeros(card), amount=1)
    assert 1 <= len(trace("barrier")) <= 8


def test_warm_launches_share_submissions_and_create_nothing(card):
    x, kernel = zeros(card), find_kernel(BUMP)
    arguments = Arguments(x=x)
    card.stream.launch(kernel, arguments)
    assert_same(x.numpy(), np.full(64, 1))
    trace()
    for _ in range(3000):
        card.stream.launch(kernel, arguments)
    assert_same(x.numpy(), np.full(64, 3001))
    lines = trace("create", "submit")
    assert set(lines) == {"submit"}
    assert len(lines) < 3000


def test_work_starts_though_nobody_waits(card):
    x = zeros(card)
    for _ in range(3):
        card.stream.wait()
        trace()
        launch(card.stream, BUMP, x=x)
    while b"submit" not in unread():
        time.sleep(0.001)
    assert trace("dispatch", "submit", "wait") == ["dispatch 1", "submit"]


def test_threads_with_streams_of_their_own(card):
    def work(amount):
        stream, x = ctilec.Stream(card), np.arange(500, dtype=np.int32)
        start, end = ctilec.Event(card), ctilec.Event(card)
        tensor = card.tensor(x)
        for _ in range(40):
            fresh = card.empty((500,), "i32")
            stream.record(start)
            launch(stream, ADD, x=tensor, y=fresh, amount=amount)
            stream.record(end)
            tensor = fresh
        assert end.seconds_since(start) > 0
        assert_same(tensor.numpy(stream), x + 40 * amount)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


def test_events_come_in_order_across_batches(card):
    x, events = zeros(card), [ctilec.Event(card) for _ in range(200)]
    for event in events:
        card.stream.record(event)
        card.stream.record(ctilec.Event(card))  # gone before its time is known
    launch(card.stream, BUMP, x=x)
    card.stream.record(events[0])
    assert all(b.seconds_since(a) >= 0 for a, b in itertools.pairwise(events[1:]))
    assert events[0].seconds_since(events[-1]) == -events[-1].seconds_since(events[0]) > 0


# ---- Graphs ----


@pytest.mark.parametrize("stalled_timings", [0, 2])
def test_a_replay_records_only_what_has_changed(card, stalled_timings):
    x, outputs = zeros(card), [zeros(card) for _ in range(99)]
    variable("group_microseconds").value = 110000
    for _ in range(stalled_timings):
        launch(card.stream, ADD, x=x, y=outputs[0], amount=1)
    variable("group_microseconds").value = 0
    graph = ctilec.Graph(card.stream)
    for y in outputs:
        launch(graph.recorder, ADD, x=x, y=y, amount=1)
    launch(graph.recorder, ADD, x=outputs[-1], y=x, amount=1)

    def replay():
        card.stream.wait()
        trace()
        graph.replay(card.stream)
        return trace("dispatch", "barrier", "create")

    warming = 0
    while "dispatch 1" in replay():
        warming += 1
        assert warming < 10
    assert replay() == ["barrier"] * 4  # one before each run
    graph.update(98, amount=5)
    for _ in range(2):  # the last run is launched, and then recorded
        assert "".join(line[0] for line in replay()).strip("b") == "dddbd"
    assert replay() == ["barrier"] * 4
    assert_same(x.numpy(), np.full(64, 2 * (warming + 2) + 6 * 3))


# ---- Limits ----


def test_a_grid_past_the_limit_of_a_dispatch(card):
    source = "kernel count(y: out i32[M, N]) { grid i in 0..M, j in 0..N; y[i, j] = i * N + j; }"
    shape = (2, 66000)
    y = run(card, source, y=np.zeros(shape, np.int32))["y"]
    assert_same(y, np.arange(y.size).reshape(shape))


def test_arguments_past_128_bytes():
    names = [f"s{i}" for i in range(50)]
    source = f"""
        kernel total(y: inout i64[1], {", ".join(f"{name}: i64" for name in names)}) {{
            y[0] = y[0] + {" + ".join(f"{name} * {i}" for i, name in enumerate(names))};
        }}"""
    card, kernel = ctilec.Device(f"{PLAIN}+push128"), find_kernel(source)
    y, values = card.tensor(np.int64([0])), integers((1500, 50), "i64", high=1 << 40)
    for row in [Arguments(y, *row) for row in values.tolist()]:
        card.stream.launch(kernel, row)
    assert y.numpy() == (values * np.arange(50)).sum()

    graph = ctilec.Graph(card.stream)
    for row in values[:40].tolist():
        graph.recorder.launch(kernel, Arguments(y, *row))
    for _ in range(4):
        y.buffer.write(np.int64([0]))
        graph.replay(card.stream)
        assert y.numpy() == (values[:40] * np.arange(50)).sum()


SLOW = """
kernel slow(y: inout i32[A, B, C], trips: i32) {
    grid a in 0..A, b in 0..B, c in 0..C;
    for k in 0..trips { y[a, b, c] = y[a, b, c] + (a * B + b) * C + c; }
}"""


def test_long_launches_are_cut_short_of_the_watchdog(card):
    """The mock loses the device in a submission of 0.64 s. The long launches take 0.84."""
    shape = (3, 5, 28)
    y = card.tensor(np.zeros(shape, np.int32))
    for trips in (1, 200, 200, 1):
        trace()
        variable("group_microseconds").value = 10 * trips
        launch(card.stream, SLOW, y=y, trips=trips)
        card.stream.wait()
        assert len(trace("barrier")) <= 1
    assert_same(y.numpy(), 402 * np.arange(420).reshape(shape))


def test_many_short_launches_do_not_add_up_past_the_watchdog(card):
    x, kernel = zeros(card), find_kernel(BUMP)
    variable("group_microseconds").value = 50000
    for _ in range(16):
        card.stream.launch(kernel, Arguments(x=x))
    graph = ctilec.Graph(card.stream)
    for _ in range(14):
        graph.recorder.launch(kernel, Arguments(x=x))
    for _ in range(2):
        graph.replay(card.stream)
    assert_same(x.numpy(), np.full(64, 44))


def test_a_warm_launch_on_a_fast_card_is_one_dispatch_and_no_wait(card):
    x = zeros(card, 64 * 50)
    for _ in range(3):
        card.stream.wait()
        trace()
        launch(card.stream, BUMP, x=x)
    assert trace("dispatch", "wait") == ["dispatch 50"]


# ---- Failures ----


def test_a_lost_device(card):
    x, event = zeros(card), ctilec.Event(card)
    launch(card.stream, BUMP, x=x)
    card.stream.record(event)
    fail_after(0, DEVICE_LOST)
    for attempt in (
        lambda: (launch(card.stream, BUMP, x=x), card.stream.wait()),
        lambda: launch(card.stream, BUMP, x=x),
        lambda: event.seconds_since(event),
        x.numpy,
    ):
        with raises(Status.DEVICE_ERROR, "VK_ERROR_DEVICE_LOST", "opened again"):
            attempt()
    assert_same(run(ctilec.Device(PLAIN), BUMP, x=np.int32([1]))["x"], [2])


@pytest.mark.parametrize("polls", [False, True], ids=["read", "poll"])
def test_a_loss_that_only_the_timeline_shows(card, polls):
    """The waits end as if all were well."""
    x, event = zeros(card), ctilec.Event(card)
    card.stream.record(event)
    variable("counts_past_all").value = 1

    def poll():
        while not event.is_reached():
            time.sleep(0.001)

    with raises(Status.DEVICE_ERROR, "VK_ERROR_DEVICE_LOST"):
        (poll if polls else x.numpy)()


def test_a_fork_is_named_where_the_driver_fails_after_one():
    def open_card():
        fail_after(2, INITIALIZATION_FAILED)  # the two that list the extensions
        with raises(Status.DEVICE_ERROR, "vkCreateDevice", "was forked"):
            ctilec.Device(PLAIN)

    ctilec.devices()
    assert holds_in_a_fork(open_card)
    with pytest.raises(AssertionError):
        open_card()


def test_each_call_fails_in_turn(monkeypatch):
    """The result is right or the error is clear, and the validation layer finds nothing left."""
    monkeypatch.setenv("TILEC_CACHE", "/dev/null")

    def job():
        card = ctilec.Device("vulkan:0:-matrix_[fu]*")
        x, event = card.tensor(np.int32([1, 2])), ctilec.Event(card)
        launch(card.stream, BUMP, x=x)
        card.stream.record(event)
        return event.seconds_since(event), x.numpy().tolist()

    outcomes = set()
    for calls in itertools.count():
        fail_after(calls, OUT_OF_HOST_MEMORY)
        try:
            outcomes.add(repr(job()))
        except ctilec.Error as error:
            outcomes.add((error.status, error.message.rpartition(": ")[2]))
        gc.collect()
        if variable("calls_left").value >= 0:
            break
    assert outcomes == {"(0.0, [2, 3])", (Status.OUT_OF_MEMORY, "the host is out of memory")}
