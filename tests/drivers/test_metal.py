"""The Metal driver, on the stand-in in tests/doubles/metal/; and what that stand-in refuses."""

import concurrent.futures
import contextlib
import ctypes
import gc
import mmap
import os
import re
import subprocess
import sys
import time

import numpy as np
import pytest

import ctilec
import harness
from ctilec import Arguments, Device, Status
from harness import assert_same, command, integers, raises, run

pytestmark = harness.needs_standin

SOURCE = """kernel step(x: inout i32[N], by_how_much: i32 = 1) {
    grid i in 0..N by 1024;
    x[i +: 1024] = 3 * x[i +: 1024] + by_how_much;
}"""
X = integers((1500,))
FAST_MATH, OPTIMIZE_SIZE = 2, 1


@pytest.fixture(autouse=True, scope="module")
def short_collections():
    """What earlier tests have left alive need not be searched again for each test here."""
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(autouse=True)
def nothing_leaks():
    harness.tool("clang")
    gc.collect()
    before = harness.standin().standin_live_objects()
    yield
    gc.collect()
    assert harness.standin().standin_live_objects() == before


@pytest.fixture
def play(monkeypatch):
    """Sets the stand-in's variables: play(family=7)."""

    def play(**settings):
        for name, value in settings.items():
            monkeypatch.setenv(f"TILEC_METAL_{name.upper()}", str(value))

    return play


def sent(selector):
    return harness.standin().standin_sent(selector.encode())


def last(selector):
    return harness.standin().standin_last_argument(selector.encode())


def step(stream, x, *arguments):
    stream.launch(harness.find_kernel(SOURCE), Arguments(x, *arguments))


def check_step(device, **options):
    assert_same(run(device, SOURCE, x=X, options=options)["x"], 3 * X + 1)


def check_product(device):
    a, b = integers((40, 24), "f16"), integers((24, 48), "f16", seed=1)
    assert_same(run(device, "matmul", a=a, b=b)["c"], a @ b)


# ---- The stand-in ----


def test_the_drivers_signatures_agree_with_the_standins():
    table = (harness.ROOT / "src/driver/metal/api.h").read_text()
    assert harness.standin().standin_check_driver() == len(re.findall(r"^    X\(", table, re.M))


def test_the_standin_refuses_misuse():
    def misuse(*words):
        script = [sys.executable, "-S", harness.ROOT / "tests/doubles/metal/misuse.py"]
        return subprocess.run([*script, *words], capture_output=True, text=True, check=False)

    right = misuse()
    assert (right.returncode, right.stderr) == (0, "")
    assert right.stdout
    for words in right.stdout.splitlines():
        wrong = misuse(words)
        assert wrong.returncode != 0, words
        assert words in wrong.stderr
        assert "Traceback" not in wrong.stderr


def test_live_objects_are_counted():
    device = Device("metal")
    before = harness.standin().standin_live_objects()
    buffers = [ctilec.Buffer(device, 4) for _ in range(3)]
    assert harness.standin().standin_live_objects() == before + len(buffers)


# ---- Finding a device ----


def test_a_standin_is_opened_only_by_name():
    assert Device("metal").name == "metal:0"
    assert not [name for name in ctilec.devices() if name.startswith("metal")]
    assert not Device("auto").name.startswith("metal")


@pytest.mark.parametrize(
    ("library", "words"),
    [("", "not macOS"), ("/no/such.so", "/no/such.so"), ("libm.so.6", "no objc_msgSend")],
)
def test_without_metal_there_is_no_device(play, library, words):
    play(library=library)
    with raises(Status.NO_DEVICE, words):
        Device("metal")


@pytest.mark.parametrize(("family", "target"), [(7, 7), (8, 8), (9, 9), (10, 10), (13, 10)])
def test_the_family_chooses_the_target(play, family, target):
    play(family=family)
    device = Device("metal")
    assert device.target == f"apple{target}"
    assert device.description == f"Metal stand-in 0 (family {family}, lane probe passed)"
    assert device.memory_bytes == 12 << 30
    check_step(device)


@pytest.mark.parametrize(
    ("settings", "name", "status", "words"),
    [
        ({"family": 5}, "metal", Status.NO_DEVICE, "apple7"),
        ({"family": 0}, "metal", Status.NO_DEVICE, "apple7"),
        ({"system": 13}, "metal", Status.NO_DEVICE, "macOS 14"),
        ({"devices": 0}, "metal", Status.NO_DEVICE, "no GPU"),
        ({}, "metal:1", Status.NO_DEVICE, "the last is metal:0"),
        ({"family": 8}, "metal:0:apple9", Status.INVALID_ARGUMENT, "family apple8"),
        ({}, "metal:0:sm_80", Status.INVALID_ARGUMENT, "cannot run code for 'sm_80'"),
        ({}, "metal:0:apple8+wings", Status.INVALID_ARGUMENT, "wings"),
        ({"system": 15}, "metal:0:apple10+tensor_ops", Status.UNSUPPORTED, "macOS 26"),
        ({"update": 1}, "metal:0:apple10+tensor_ops", Status.UNSUPPORTED, "macOS 26.2"),
        ({"lanes": "transposed"}, "metal:0:apple10+tensor_ops", Status.UNSUPPORTED, "probe"),
        ({"fail": "newBufferWithLength:options:"}, "metal", Status.OUT_OF_MEMORY, "no memory"),
    ],
)
def test_devices_that_cannot_be_opened(play, settings, name, status, words):
    play(**settings)
    with raises(status, words):
        Device(name)


@pytest.mark.parametrize(
    ("reported", "name", "cores"),
    [
        (40, "metal", 40),
        (0, "metal", 10),
        (40, "metal:0:apple7", 40),
        (40, "metal:0:apple7+cores6", 6),
    ],
)
def test_iokit_tells_the_cores_unless_the_name_does(play, reported, name, cores):
    play(cores=reported)
    source = "kernel count(y: out i32[1]) { grid i in 0..1; y[i] = device.cores; }"
    assert run(Device(name), source)["y"] == cores


def test_a_second_gpu_and_a_default_that_is_not_listed(play):
    play(devices=2)
    assert Device("metal:1:apple8").description.startswith("Metal stand-in 1")
    play(devices=-1)
    check_step(Device("metal"))


def test_another_map_of_lanes_gets_the_opaque_units(play):
    play(family=8, lanes="transposed")
    device = Device("metal")
    assert device.target == "apple8+opaque"
    assert "lane probe failed" in device.description
    check_product(device)
    assert "lane probe not needed" in Device("metal:0:apple8+opaque").description


# ---- Compiling ----


@pytest.mark.parametrize("system", [14, 15, 26])
def test_math_is_safe_unless_it_is_asked_to_be_fast(play, system):
    play(system=system)
    device = Device("metal")
    for fast in (False, True):
        before = sent("setFastMathEnabled:")
        check_step(device, flags=FAST_MATH * fast)
        assert sent("setFastMathEnabled:") - before == (system == 14)
        assert last("setPreserveInvariance:") & 1 != fast
        if system == 14:
            assert last("setFastMathEnabled:") & 1 == fast
        else:
            assert last("setMathMode:") == (2 if fast else 0)
            assert last("setMathFloatingPointFunctions:") == (0 if fast else 1)


def test_language_version_and_optimization_level():
    device = Device("metal")
    check_step(device)
    assert (last("setLanguageVersion:"), last("setOptimizationLevel:")) == (0x30001, 0)
    check_step(device, optimization=OPTIMIZE_SIZE)
    assert last("setOptimizationLevel:") == 1
    check_product(Device("metal:0:apple10+tensor_ops"))
    assert last("setLanguageVersion:") == 0x40000


def test_the_same_text_is_compiled_once():
    device = Device("metal")
    selectors = "newLibraryWithSource:options:error:", "newComputePipelineStateWithFunction:error:"
    before = [sent(selector) + 1 for selector in selectors]
    for _ in range(3):
        assert_same(run(device, ctilec.Module(SOURCE).kernel(), x=X)["x"], 3 * X + 1)
    assert [sent(selector) for selector in selectors] == before


def test_the_pipeline_that_was_used_longest_ago_is_forgotten():
    device = Device("metal")

    def compiles(number):
        source = f"kernel put(y: out i32[1]) {{ grid i in 0..1; y[i] = {number // 2}; }}"
        options, before = {"optimization": number % 2}, sent("newLibraryWithSource:options:error:")
        assert run(device, ctilec.Module(source).kernel(), options=options)["y"] == number // 2
        return sent("newLibraryWithSource:options:error:") > before

    assert all(map(compiles, range(64)))
    assert [compiles(number) for number in (0, 64, 0, 2, 1)] == [False, True, False, False, True]


@pytest.mark.parametrize(("limit", "options"), [(96, {}), (32, {"threads": 256})])
def test_a_pipeline_with_a_low_limit_gets_fewer_threads(play, limit, options):
    """The stand-in would refuse a dispatch with more."""
    device = Device("metal")
    play(threads=limit)
    before = sent("newLibraryWithSource:options:error:")
    check_step(device, **options)
    compiled = sent("newLibraryWithSource:options:error:")
    assert compiled > before + 1
    check_step(device, **options)
    assert sent("newLibraryWithSource:options:error:") == compiled


def test_a_pipeline_without_room_for_one_simd_group(play):
    device = Device("metal")
    play(threads=16)
    with raises(Status.TOO_LARGE, "needs 32 threads", "allows 16"):
        check_step(device)


@pytest.mark.parametrize(
    ("selector", "status", "words"),
    [
        ("new", Status.DEVICE_ERROR, "cannot compile 'step'"),
        ("stringWithUTF8String:", Status.DEVICE_ERROR, "cannot compile 'step'"),
        ("newLibraryWithSource:options:error:", Status.DEVICE_ERROR, "error: a planted failure"),
        ("newFunctionWithName:", Status.DEVICE_ERROR, "function is missing"),
        ("newComputePipelineStateWithFunction:error:", Status.DEVICE_ERROR, "a planted failure"),
        ("newBufferWithLength:options:", Status.OUT_OF_MEMORY, "a buffer of"),
        ("newCommandQueue", Status.DEVICE_ERROR, "command queue"),
        ("commandBuffer", Status.DEVICE_ERROR, "command buffer"),
        ("computeCommandEncoderWithDispatchType:", Status.DEVICE_ERROR, "command buffer"),
        ("commit", Status.DEVICE_ERROR, "a planted timeout"),
    ],
)
def test_each_failure_is_reported_and_survived(play, capfd, selector, status, words):
    device = Device("metal")
    play(fail=selector)
    with raises(status, words):
        check_step(device)
    play(fail="")
    check_step(device)
    assert capfd.readouterr() == ("", "")


# ---- Memory ----


def test_buffers_of_no_size_and_of_too_much():
    device = Device("metal")
    assert ctilec.Buffer(device, 0).read().size == 0
    for size in ((8 << 30) + 1, 2**64 - 1):
        with raises(Status.OUT_OF_MEMORY, str(size), str(8 << 30)):
            ctilec.Buffer(device, size)


def test_an_empty_tensor_still_fills_its_slot():
    a, b = np.zeros((2, 0), np.float32), np.zeros((0, 3), np.float32)
    assert_same(run(Device("metal"), "matmul", a=a, b=b)["c"], np.zeros((2, 3)))


def test_the_callers_pages_are_used_in_place():
    device = Device("metal")
    memory = np.frombuffer(mmap.mmap(-1, 2 * X.nbytes), X.dtype)
    memory[: X.size] = X
    step(device.stream, device.borrow(memory[: X.size]))
    device.stream.wait()
    assert_same(memory, np.concatenate([3 * X + 1, 0 * X]))

    assert device.borrow(memory[:0]).numpy().size == 0
    with raises(Status.INVALID_ARGUMENT, "must start a page"):
        device.borrow(memory[4:])
    with raises(Status.INVALID_ARGUMENT, "must start a page"):
        ctilec.Buffer(device, 16, borrowed=0)
    with raises(Status.INVALID_ARGUMENT, "cannot map"):
        ctilec.Buffer(device, 16, borrowed=mmap.PAGESIZE)


# ---- Streams and events ----


def test_only_launches_that_clash_have_a_barrier_between_them():
    """The first launches are timed or find the GPU idle, and so have batches to themselves."""
    device = Device("metal")
    arrays = [device.tensor(X) for _ in range(8)]
    for x in arrays[:3]:
        step(device.stream, x)
    before = sent("memoryBarrierWithScope:")
    for x in arrays[3:]:
        step(device.stream, x)
    assert sent("memoryBarrierWithScope:") == before
    step(device.stream, arrays[-1], 5)
    assert sent("memoryBarrierWithScope:") == before + 1
    assert_same(arrays[-1].numpy(), 3 * (3 * X + 1) + 5)


def test_launches_are_batched_and_run_in_order():
    """There are more batches than a queue can hold, so the driver must wait for the oldest."""
    device, launches = Device("metal"), 2500
    expected = X[:8].copy()
    x = device.tensor(expected)
    before = sent("commit")
    for i in range(launches):
        step(device.stream, x, i)
        expected = 3 * expected + np.int32(i)
        assert i or sent("commit") == before + 1, "an idle GPU gets its work at once"
    assert_same(x.numpy(), expected)
    assert 64 < sent("commit") - before < launches / 16


def test_a_long_launch_is_cut_up_for_the_watchdog(play):
    """Each launch takes 0.7 s. The first is timed, and the second is cut by what that showed."""
    device, start = Device("metal"), integers((100 * 1024,))
    x = device.tensor(start)
    play(group_us=7000)
    for _ in range(2):
        step(device.stream, x)
    assert_same(x.numpy(), 9 * start + 4)


def test_work_outlives_its_module_buffer_and_stream():
    device = Device("metal")
    stream, module = ctilec.Stream(device), ctilec.Module(SOURCE)
    kept, dropped = device.tensor(X), device.tensor(X)
    for x in (dropped, kept, dropped):
        stream.launch(module.kernel(), Arguments(x))
    for owner in (module, dropped.buffer, stream):
        owner.release()
    assert_same(kept.numpy(), 3 * X + 1)


def test_a_failure_waits_for_the_next_wait(play):
    device = Device("metal")
    x = device.tensor(X[:8])
    play(fail="commit")
    step(device.stream, x)
    play(fail="")
    for _ in range(1100):
        step(device.stream, x)
    with raises(Status.DEVICE_ERROR, "a planted timeout"):
        device.stream.wait()
    device.stream.wait()


NEW_BUFFER = "newBufferWithLength:options:"


def send(receiver, selector, *arguments):
    library = harness.standin()
    library.sel_registerName.restype = library.objc_msgSend.restype = ctypes.c_void_p
    words = (receiver, library.sel_registerName(selector.encode()), *arguments)
    return library.objc_msgSend(*map(ctypes.c_void_p, words))


@contextlib.contextmanager
def own_object(selector, *arguments):
    """What the caller makes of the first GPU."""
    harness.standin().MTLCreateSystemDefaultDevice.restype = ctypes.c_void_p
    gpu = harness.standin().MTLCreateSystemDefaultDevice()
    made = send(gpu, selector, *arguments)
    yield made
    for owned in (made, gpu):
        send(owned, "release")


def test_work_is_ordered_with_the_callers_queue_and_in_their_buffer():
    """Two streams on one queue stand for tilec and the caller. Only the last is waited for."""
    device, expected = Device("metal"), X[:8].copy()
    with own_object("newCommandQueue") as queue, own_object(NEW_BUFFER, 64, 0) as buffer:
        streams = [ctilec.Stream(device, borrowed=queue) for _ in range(2)]
        x = ctilec.Tensor.like(ctilec.Buffer(device, 64, native=buffer), expected, offset=32)
        memory = np.ctypeslib.as_array((ctypes.c_int32 * 16).from_address(send(buffer, "contents")))
        memory[8:] = expected
        for i in range(8):
            step(streams[i // 2 % 2], x, i)
            expected = 3 * expected + np.int32(i)
        streams[1].wait()
        assert_same(memory[8:], expected)


def test_the_callers_objects_are_checked(play):
    play(devices=2)
    first, second = Device("metal:0"), Device("metal:1")
    with own_object("newCommandQueue") as queue, own_object(NEW_BUFFER, 64, 0) as buffer:
        for borrowed in (queue, 0):
            with raises(Status.INVALID_ARGUMENT, "MTLCommandQueue", "not of this GPU"):
                ctilec.Stream(second, borrowed=borrowed)
        with raises(Status.INVALID_ARGUMENT, "MTLBuffer", "not of this GPU"):
            ctilec.Buffer(second, 64, native=buffer)
        with raises(Status.INVALID_ARGUMENT, "65 bytes of an MTLBuffer of 64"):
            ctilec.Buffer(first, 65, native=buffer)
    with own_object(NEW_BUFFER, 64, 2 << 4) as private, raises(Status.UNSUPPORTED, "shared"):
        ctilec.Buffer(first, 64, native=private)
    with own_object(NEW_BUFFER, 64, 1 << 8) as untracked, raises(Status.UNSUPPORTED, "tracked"):
        ctilec.Buffer(first, 64, native=untracked)


def test_events_have_the_gpus_times(play):
    """The stand-in's GPU starts when it is waited for, which is long after the event's record."""
    device = Device("metal")
    x, start, end = device.tensor(X), ctilec.Event(device), ctilec.Event(device)
    step(device.stream, x)
    device.stream.wait()

    began = time.monotonic()
    device.stream.record(start)
    step(device.stream, x)
    step(device.stream, x)
    device.stream.record(end)
    time.sleep(0.05)
    seconds = end.seconds_since(start)
    assert 0.05 <= seconds <= time.monotonic() - began
    assert start.seconds_since(end) == -seconds

    play(fail="commit")
    step(device.stream, x)
    device.stream.record(end)
    with raises(Status.DEVICE_ERROR, "a planted timeout"):
        end.seconds_since(start)


def test_threads_share_a_device():
    """None of them has an autorelease pool of its own."""
    device = Device("metal")

    def work(number):
        stream, x = ctilec.Stream(device), tensors[number]
        for _ in range(3):
            stream.launch(ctilec.Module(SOURCE).kernel(), Arguments(x, number))
        return x.numpy(stream)

    tensors = [device.tensor(X) for _ in range(4)]
    with concurrent.futures.ThreadPoolExecutor(len(tensors)) as pool:
        for number, result in enumerate(pool.map(work, range(len(tensors)))):
            assert_same(result, 27 * X + 13 * number)


# ---- tilec selftest ----


def test_selftest_reports_on_the_standin():
    report = command("selftest", "matmul", "argmax", "--device", "metal").stdout
    assert re.search(r"^device +metal:0, .*lane probe passed\)\ntarget +apple10$", report, re.M)
    assert report.endswith("\n2 passed, 0 failed\n")


@pytest.mark.parametrize(("spoiled", "output"), [("matmul", "c"), ("argmax", "ids")])
def test_selftest_finds_one_wrong_bit(spoiled, output):
    env = os.environ | {"TILEC_METAL_SPOIL": f"tilec_{spoiled}"}
    report = command("selftest", "matmul", "argmax", "--device=metal", env=env, status=1).stdout
    assert re.search(
        rf"^{spoiled} +FAILED.*\n  f32 .*: 1 of \d+ elements of {output} ", report, re.M
    )
    assert report.endswith("\n1 passed, 1 failed\n")


def test_selftest_goes_on_after_an_error_and_quotes_it():
    env = os.environ | {"TILEC_METAL_FAIL": "newLibraryWithSource:options:error:"}
    report = command("selftest", "softmax", "argmax", "--device=metal", env=env, status=1).stdout
    assert report.count("error: a planted failure") == 2
    assert "lane probe could not run" in report
