"""What an engine asks of the runtime beside launches: checks, compiling ahead, fills and copies."""

import ctypes
from ctypes import byref, c_size_t, c_uint64, c_void_p

import numpy as np
import pytest

import ctilec
import harness
from ctilec import Arguments, Status, Tensor, check, library
from harness import assert_same, integers, normal, open_device, raises, run


def shape_only(array):
    return Tensor.like(None, array)


def check_launch(device, what, **arguments):
    given = Arguments(**arguments)
    kernel = harness.find_kernel(what)
    check(
        library().tilec_launch_check(
            device.stream.handle, kernel.handle, given.array, given.count, None
        )
    )


class Call(ctypes.Structure):
    _fields_ = [
        ("kernel", c_void_p),
        ("args", c_void_p),
        ("count", c_size_t),
        ("options", c_void_p),
    ]


def prepare(device, calls):
    made = [Call(k.handle, ctypes.addressof(given.array), given.count) for k, given in calls]
    check(
        library().tilec_prepare(
            device.stream.handle, (Call * len(made))(*made), c_size_t(len(made))
        )
    )


def test_a_check_gives_the_error_of_the_launch_and_loads_nothing():
    device = ctilec.Device("sim:apple8")
    wide, x = shape_only(np.ones(4)), shape_only(normal((4,)))
    check_launch(device, "copy", x=x, y=x)
    check_launch(device, "copy", x=shape_only(normal((0,))), y=shape_only(normal((0,))))
    with raises(Status.UNSUPPORTED, "f64"):
        check_launch(device, "copy", x=wide, y=x)
    with raises(Status.INVALID_ARGUMENT, "'x' is missing"):
        check_launch(device, "copy", y=x)
    with raises(Status.INVALID_ARGUMENT, "N > 4"):
        check_launch(device, "kernel k(y: out f32[N]) { require N > 4; y[0] = 1; }", y=x)
    with raises(Status.TOO_LARGE):
        check_launch(
            device,
            "kernel k(y: out f32[N]) { y[0 +: 1 << 20] = sort(f32(iota(1 << 20)), 0); }",
            y=x,
        )
    assert device.statistics().compilations == 0
    assert_same(run(device, "copy", x=normal((4,)))["y"], normal((4,)))


@pytest.mark.devices("cpu", "sim:sm_90a", "gpu")
def test_prepared_launches_compile_nothing(device):
    device = ctilec.Device(device.name)
    q, cache = normal((1, 2, 1, 32), "f16"), normal((1, 1, 1024, 32), "f16")
    out = np.empty_like(q)
    calls = {name: {"x": q, "y": out} for name in ("softmax", "relu")}
    calls["attention"] = {"q": q, "k": cache, "v": cache, "o": out}
    shapes = [
        (ctilec.operation(name), Arguments(**{key: shape_only(it) for key, it in given.items()}))
        for name, given in calls.items()
    ]
    prepare(device, shapes)
    before = device.statistics()
    assert before.compilations + before.loads >= len(calls)
    for name, given in calls.items():
        run(device, name, **given)
    after = device.statistics()
    assert (after.compilations, after.loads) == (before.compilations, before.loads)
    with raises(Status.INVALID_ARGUMENT, "'x' is missing"):
        prepare(device, [*shapes, (ctilec.operation("relu"), Arguments())])


def copy(to, to_offset, source, offset, size):
    stretches = to.handle, c_uint64(to_offset), source.handle, c_uint64(offset), c_uint64(size)
    check(library().tilec_buffer_copy(to.device.stream.handle, *stretches))


@pytest.mark.devices("cpu", "metal:0:apple8", "gpu")
@pytest.mark.parametrize(("start", "size"), [(0, 40000), (3, 17001), (16, 0)])
def test_fills_and_copies_touch_only_their_bytes(device, start, size):
    data = integers((100000,), "u8", high=256)
    buffer, other = device.tensor(data).buffer, open_device("ref").tensor(data[::-1].copy()).buffer
    expected, stream = data.copy(), device.stream.handle
    copy(buffer, 50001, buffer, start, size)
    check(library().tilec_buffer_fill(stream, buffer.handle, c_uint64(start), 7, c_uint64(size)))
    copy(buffer, 99000, other, 5, 100)
    expected[50001 : 50001 + size], expected[start : start + size] = data[start : start + size], 7
    expected[99000:99100] = data[::-1][5:105]
    assert_same(buffer.read(), expected)
    with raises(Status.INVALID_ARGUMENT, "overlap"):
        copy(buffer, 1, buffer, 0, 2)
    with raises(Status.INVALID_ARGUMENT, "pass the end"):
        copy(buffer, 0, other, 99999, 2)


@pytest.mark.devices("cpu", "gpu")
def test_queued_copies_keep_their_order(device):
    size, memory, c = 1 << 20, c_void_p(), library()
    check(c.tilec_host_allocate(device.handle, c_size_t(2 * size), byref(memory)))
    host = np.ctypeslib.as_array(ctypes.cast(memory, ctypes.POINTER(ctypes.c_uint8)), (2, size))
    host[0], host[1] = integers((size,), "u8", high=256), 0
    buffer = ctilec.Buffer(device, size)
    buffer._copy(c.tilec_buffer_write_async, host[0], 0, None)
    buffer._copy(c.tilec_buffer_read_async, host[1], 0, None)
    device.stream.wait()
    assert_same(host[1].copy(), host[0].copy())
    c.tilec_host_free(device.handle, memory)


@pytest.mark.devices("cpu", "gpu")
def test_free_memory_falls_with_a_buffer(device):
    def free():
        left = c_uint64()
        check(library().tilec_device_free_memory(device.handle, byref(left)))
        return left.value

    before, buffer = free(), ctilec.Buffer(device, 256 << 20)
    assert 0 < free() <= before - buffer.size
