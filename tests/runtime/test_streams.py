"""Events, the pool, allocators and borrowed memory, on each kind of device, lavapipe included."""

import dataclasses
import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ctilec
import harness
from ctilec import Arguments, Status

pytestmark = pytest.mark.few_devices

MIB = 1 << 20

# y = x + amount, after a delay that no compiler can see through.
ADD = """
kernel add(x: in i32[N], y: out i32[N] may_alias x, amount: i32, delay: i32 = 0) {
    grid i in 0..N by 256;
    var noise = u32(1);
    for k in 0..delay { noise = (noise ^ (noise >> 7)) * 2654435761 | 1; }
    y[i +: 256] = x[i +: 256] + amount * i32(noise & 1);
}
"""


def runs_on_host(device):
    return device.name.split(":")[0] in ("ref", "cpu", "sim")


def add(stream, x, y, amount, delay=0):
    stream.launch(harness.find_kernel(ADD), Arguments(x, y, amount, delay))


def long_delay(device):
    return 4_000_000 if harness.is_gpu(device.name) else 100


def filled(device, value, count=256):
    return device.tensor(np.full(count, value, np.int32))


# ---- Events ----


def test_a_stream_follows_another(device):
    first, second, event = ctilec.Stream(device), ctilec.Stream(device), ctilec.Event(device)
    x, y, z = (filled(device, 0) for _ in range(3))
    assert event.is_reached()
    event.wait()
    second.follow(event)
    for amount in (1, 2, 3):
        add(first, x, y, amount, long_delay(device))
        first.record(event)
        second.follow(event)
        add(second, y, z, 10)
        harness.assert_same(z.numpy(second), np.full(256, 10 + amount))
        assert event.is_reached()


def test_the_host_waits_for_an_event_or_polls_it(device):
    stream, event = ctilec.Stream(device), ctilec.Event(device)
    x, y = filled(device, 5), filled(device, 0)
    for amount in (1, 2):
        add(stream, x, y, amount, long_delay(device))
        stream.record(event)
        if amount == 1 or harness.is_stood_in(device.name):  # which works only when waited for
            event.wait()
        while not event.is_reached():
            pass
        harness.assert_same(y.numpy(), np.full(256, 5 + amount))


def test_a_stream_follows_another_devices_event(device):
    x, y, event = filled(device, 5), filled(device, 0), ctilec.Event(device)
    add(device.stream, x, y, 1, long_delay(device))
    device.stream.record(event)
    for other in (ctilec.Device(device.name), ctilec.Device("ref")):
        other.stream.follow(event)
        other.stream.wait()
        assert event.is_reached()


def test_a_kernel_from_one_thread_is_launched_from_another(device):
    x, y = filled(device, 1), filled(device, 0)
    add(device.stream, x, y, 1)
    compiled = device.statistics().compilations
    with ThreadPoolExecutor(1) as pool:
        pool.submit(add, device.stream, y, x, 1).result()
    harness.assert_same(x.numpy(), np.full(256, 3))
    assert device.statistics().compilations == compiled


# ---- The pool ----


@pytest.mark.parametrize("stream_goes", [False, True])
def test_a_buffer_is_released_while_in_use(device, stream_goes):
    device = ctilec.Device(device.name)
    stream, event = ctilec.Stream(device), ctilec.Event(device)
    sevens, copy = filled(device, 7), filled(device, 0)
    add(stream, copy, copy, 0, long_delay(device))
    add(stream, sevens, copy, 0)
    stream.record(event)
    if stream_goes:
        stream.release()
    sevens.buffer.release()
    nines = [filled(device, 9) for _ in range(3)]
    event.wait()
    harness.assert_same(copy.numpy(), np.full(256, 7))
    harness.assert_same(nines[0].numpy(), np.full(256, 9))


def test_memory_is_counted_kept_and_trimmed(device):
    device = ctilec.Device(device.name)

    def counts():
        statistics = device.statistics()
        return statistics.used_bytes, statistics.kept_bytes

    kept = 0 if runs_on_host(device) else MIB
    for _ in range(3):
        buffer = ctilec.Buffer(device, MIB)
        assert counts() == (MIB, 0)
        buffer.release()
        assert counts() == (0, kept)
    device.trim()
    assert counts() == (0, 0)

    buffer = ctilec.Buffer(device, MIB)
    buffer.expose()
    buffer.release()
    assert counts() == (0, 0)


def test_the_pool_keeps_to_its_limit(device):
    device = ctilec.Device(device.name, ctilec.DeviceOptions(pool_limit=3 * MIB))
    for buffer in [ctilec.Buffer(device, size * MIB) for size in (1, 1, 2, 8)]:
        buffer.release()
    assert device.statistics().kept_bytes == (0 if runs_on_host(device) else 2 * MIB)


# ---- The caller's allocator and memory ----


class Allocator:
    """Takes its memory from a second opening of the device."""

    def __init__(self, name, most=MIB, skew=0):
        self.source, self.most, self.skew, self.given = ctilec.Device(name), most, skew, {}
        self.options = ctilec.DeviceOptions(
            allocate=ctilec.Allocate(self.allocate), release=ctilec.Release(self.release)
        )

    def allocate(self, _user, size, memory):
        if size + sum(buffer.size - 512 for buffer in self.given.values()) > self.most:
            return Status.OUT_OF_MEMORY
        buffer = ctilec.Buffer(self.source, size + 512)
        memory[0] = buffer.expose()
        memory[0].address += 256 + self.skew
        self.given[memory[0].object, memory[0].address, size] = buffer
        return Status.OK

    def release(self, _user, size, memory):
        buffer = self.given.pop((memory.object, memory.address, size))
        buffer.write(np.full(buffer.size, 0xEE, np.uint8))
        buffer.release()


# Vulkan has these in vulkan/own_device.c, since its allocator needs the caller's own device.
not_vulkan = pytest.mark.devices("ref", "cpu*", "sim*", "cuda*", "metal*")


@not_vulkan
def test_an_allocator_that_refuses_is_an_error_and_no_more(device):
    allocator = Allocator(device.name)
    device = ctilec.Device(device.name, allocator.options)
    a, b = harness.normal((64, 128)), harness.normal((128, 64))
    with harness.raises(Status.OUT_OF_MEMORY, "matmul", "the allocator refused"):
        harness.run(device, "matmul", a=a, b=b, SPLITS=128)
    x = np.float32([1, 2, 3, 4])
    harness.assert_same(harness.run(device, "add", a=x, b=x)["y"], 2 * x)
    del device
    gc.collect()
    assert not allocator.given


@not_vulkan
def test_an_allocator_gets_its_memory_back_only_after_the_work(device):
    allocator = Allocator(device.name)
    device = ctilec.Device(device.name, allocator.options)
    sevens, copy = filled(device, 7), filled(device, 0)
    add(device.stream, copy, copy, 0, long_delay(device))
    add(device.stream, sevens, copy, 0)
    sevens.buffer.release()
    harness.assert_same(copy.numpy(), np.full(256, 7))
    device.trim()
    assert len(allocator.given) == 1


def test_an_allocator_is_checked():
    allocator = Allocator("ref", skew=4)
    with harness.raises(Status.INVALID_ARGUMENT, "not aligned to 16 bytes"):
        ctilec.Buffer(ctilec.Device("ref", allocator.options), 64)
    assert not allocator.given
    with harness.raises(Status.INVALID_ARGUMENT, "both allocate and release"):
        ctilec.Device("ref", ctilec.DeviceOptions(allocate=allocator.options.allocate))


def test_tensors_can_be_bare_addresses(device):
    if device.name.startswith(("vulkan", "metal")):
        with harness.raises(Status.UNSUPPORTED, "by its address alone"):
            ctilec.Buffer.of_addresses(device)
        return
    everything, owned = ctilec.Buffer.of_addresses(device), [filled(device, 3), filled(device, 0)]
    x, y = (
        dataclasses.replace(tensor, buffer=everything, offset=tensor.buffer.expose().address)
        for tensor in owned
    )
    add(device.stream, x, y, 1)
    harness.assert_same(owned[1].numpy(), np.full(256, 4))
    harness.assert_same(y.numpy(), np.full(256, 4))
    with harness.raises(Status.INVALID_ARGUMENT, "'x'", "has the address 0"):
        add(device.stream, dataclasses.replace(x, offset=0), y, 1)
    with harness.raises(Status.INVALID_ARGUMENT, "the address 0"):
        everything.read(0, 4)


# ---- Forks ----


@pytest.mark.unsanitized
def test_a_forked_child_searches_again():
    device, base = ctilec.Device("cpu"), harness.integers((20_000, 16), "f32", high=100)

    def search():
        ids = harness.run(device, "knn", queries=base[:4], base=base, k=1)["ids"]
        harness.assert_same(ids[:, 0], np.arange(4))

    search()
    assert harness.holds_in_a_fork(search)


# ---- Launches that repeat earlier ones ----


def test_a_repeated_launch_is_checked_like_the_first(device):
    """Each of these differs from a launch that the stream remembers only in where a tensor is."""
    expected = np.arange(1024, dtype=np.float32)
    stream, whole = ctilec.Stream(device), device.tensor(expected)
    x, y, z = (dataclasses.replace(whole, shape=(256,), offset=1024 * i) for i in range(3))
    sub = ctilec.operation("sub")

    def subtract(a, b, into):
        stream.launch(sub, Arguments(a, b, into))
        a, b, into = (expected[t.offset // 4 :][:256] for t in (a, b, into))
        into[:] = a - b

    for _ in range(3):
        subtract(x, y, z)
        subtract(z, z, y)
    unaligned = dataclasses.replace(z, offset=2052)
    for a, b, into in [(y, z, x), (x, z, y), (x, y, x), (x, y, unaligned), (y, x, x)]:
        subtract(a, b, into)
    harness.assert_same(whole.numpy(stream), expected)

    elsewhere = ctilec.Device("ref").allocate(z)
    for into, words in [
        (dataclasses.replace(z, offset=3088), "passes the end of its buffer"),
        (dataclasses.replace(z, offset=2**64 - 16), "pass the end of any buffer"),
        (dataclasses.replace(z, buffer=None), "has no buffer"),
        (elsewhere, "another device"),
    ]:
        with harness.raises(Status.INVALID_ARGUMENT, words):
            stream.launch(sub, Arguments(x, y, into))


def test_a_repeated_operation_follows_its_tensors_and_its_scratch(device):
    """A sum in shares, and a copy with more batch axes than its kernel has."""
    stream, total = ctilec.Stream(device), ctilec.operation("sum")
    for turn, length in enumerate([70_000] * 3 + [140_000, 70_000]):
        values = harness.integers((1, length), "f32", seed=turn)
        y = device.empty((1,), "f32")
        stream.launch(total, Arguments(device.tensor(values), y))
        harness.assert_same(y.numpy(stream), values.sum(1))
    for turn in range(4):
        values = harness.integers((3,) * 6, "f32", seed=turn)[(slice(2),) * 6]
        x, y = device.tensor(values), device.empty(values.shape, "f32")
        stream.launch(ctilec.operation("copy"), Arguments(x, y))
        harness.assert_same(y.numpy(stream), values)


def test_a_new_kernel_in_an_old_ones_place_is_not_taken_for_it():
    device = ctilec.Device("ref")
    y = filled(device, 0, 1)
    for value in range(6):
        module = ctilec.Module(f"kernel k(y: out i32[1]) {{ y[0] = {value}; }}")
        for _ in range(3):
            device.stream.launch(module.kernel(), Arguments(y))
            assert y.numpy() == value
        module.release()
