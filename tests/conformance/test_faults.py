"""Kinds of fault that other kernel compilers and libraries have shipped, each as a small input."""

import ctypes
import dataclasses
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ctilec
import harness
from ctilec import Arguments, Status
from harness import assert_close, assert_same, bits, find_kernel, integers, normal, raises, run

from . import expected
from .precision import FUNCTION, assert_rounded, exact, typed
from .views import lay_out

pytestmark = pytest.mark.conformance


def elementwise(expression, result="T"):
    return f"""
        kernel each<T>(x: in T[N], y: out {result}[N]) {{
            grid i in 0..N by 256;
            let v = x[i +: 256];
            y[i +: 256] = {expression};
        }}"""


def launch(device, what, stream=None, **arguments):
    (stream or device.stream).launch(find_kernel(what), Arguments(**arguments))


# ---- Limits ----

large_memory = pytest.mark.devices("ref", "cpu*", "cuda*", "vulkan*")


def huge_buffer(device, size):
    """Host memory that is never touched costs nothing, so these tests write only what they read."""
    if device.memory_bytes < 2 * size:
        pytest.skip(f"{device.name} has no room for {size >> 20} MiB")
    try:
        return ctilec.Buffer(device, size)
    except ctilec.Error as refusal:
        if "the limit on" not in refusal.message:
            raise
        pytest.skip(refusal.message)


@large_memory
@pytest.mark.parametrize("rows", [2**19 + 1, 2**20 + 1], ids=["2^31", "2^32"])
def test_row_times_stride_passes_32_bits(device, rows):
    source = """
        kernel mark(x: inout u8[M, N], seen: out u8[N]) {
            grid j in 0..N by 1024;
            seen[j +: 1024] = x[M - 1, j +: 1024];
            x[M - 1, j +: 1024] = 7;
        }"""
    x = ctilec.Tensor.dense(huge_buffer(device, rows * 4096), (rows, 4096), "u8")
    seen, last = device.empty((4096,), "u8"), integers((4096,), "u8", high=256)
    zeros = np.zeros(8192, np.uint8)
    x.buffer.write(zeros)
    x.buffer.write(np.concatenate([zeros, last]), (rows - 3) * 4096)
    launch(device, source, x=x, seen=seen)
    assert_same(seen.numpy(), last)
    assert_same(x.buffer.read((rows - 3) * 4096), np.concatenate([zeros, np.full(4096, 7)]))
    assert_same(x.buffer.read(0, 8192), zeros, "the rows that a wrapped offset reaches")


@large_memory
def test_mask_index_passes_2_to_the_31(device):
    source = """
        kernel select_rows(mask: in bool[L, S], y: out i32[256], first: i32) {
            grid i in 0..256 by 64;
            var found = zeros(i32, 64, 1);
            for j in 0..S by 128 {
                found += sum(mask[first + i +: 64, j +: 128] ? j + iota(128) : 0, 1);
            }
            y[i +: 64] = reshape(found, 64);
        }"""
    size, first = 46400, 46400 - 256
    mask = ctilec.Tensor.dense(huge_buffer(device, size * size), (size, size), "bool")
    mask.buffer.write(np.eye(256, size, first, dtype=bool), first * size)
    y = device.empty((256,), "i32")
    launch(device, source, mask=mask, y=y, first=first)
    assert_same(y.numpy(), np.arange(first, size))


@large_memory
def test_attention_reads_a_mask_past_4_gib(device):
    pitch, size = 2**26, 72
    mask = ctilec.Tensor(
        huge_buffer(device, pitch * size), np.dtype(bool), (size, size), (pitch, 1)
    )
    for row, seen in enumerate(np.eye(size, dtype=bool)):
        mask.buffer.write(seen, row * pitch)
    v = np.arange(size, dtype=np.float32)[None, None, :, None].repeat(64, -1)
    o = run(device, "attention", q=v * 0, k=v * 0, v=v, mask=mask)["o"]
    assert_close(o, v, v * 4 * FUNCTION)


@large_memory
def test_views_past_4_gib(device):
    """Operands whose rows, and whose starts, are too far apart for 32-bit offsets."""
    pitch, rows = 2**26, 72
    buffer = huge_buffer(device, pitch * rows)
    a, b = normal((rows, 136), "f16", 1), normal((136, 40), "f16", 2)
    for row in range(rows):
        buffer.write(a[row], row * pitch)
    far_a = ctilec.Tensor(buffer, a.dtype, a.shape, (pitch // 2, 1))
    far_b = dataclasses.replace(ctilec.Tensor.like(buffer, b), offset=pitch * rows - b.nbytes)
    buffer.write(b, far_b.offset)
    c = device.empty((rows, 40), "f16")
    launch(device, "matmul", a=far_a, b=far_b, c=c)
    assert_rounded(c.numpy(), *expected.matmul(a, b))
    launch(device, "softmax", x=far_a, y=far_a)
    y = np.stack([buffer.read(row * pitch, a[0].nbytes).view(a.dtype) for row in range(rows)])
    assert_rounded(y, *expected.softmax(a))


@pytest.mark.few_devices
def test_extents_up_to_2_to_the_31(device):
    source = """
        kernel ends(x: in i32[N], y: out i32[256], trips: out i32[]) {
            y[0 +: 256] = x[N - 100 +: 256];
            var count = 0;
            for k in 0..N by 1 << 29 { count += 1; }
            trips[] = count;
        }"""
    one = device.tensor(np.int32([5]))
    got = run(
        device,
        source,
        x=dataclasses.replace(one, shape=(2**31 - 1,), strides=(0,)),
        y=harness.poison((256,), "i32"),
        trips=harness.poison((), "i32"),
    )
    assert_same(got["y"], np.where(np.arange(256) < 100, 5, 0))
    assert got["trips"] == 4
    with raises(Status.INVALID_ARGUMENT, "x"):
        run(device, source, x=dataclasses.replace(one, shape=(2**31,), strides=(0,)))


@pytest.mark.devices("gpu")
def test_long_attention(device):
    q, k = np.zeros((1, 32, 1024, 128), np.float16), np.zeros((1, 1, 65536, 128), np.float16)
    assert_same(run(device, "attention", q=q, k=k, v=k + 1)["o"], q + 1)


def check_ones(device):
    a, b = np.ones((8, 64, 128), np.float16), np.ones((8, 128, 45), np.float16)
    assert_same(run(device, "matmul", a=a, b=b)["c"], np.full((8, 64, 45), 128))


def test_no_subgroup_size_is_assumed(device):
    check_ones(device)


@pytest.mark.devices("ref")
@pytest.mark.parametrize("size", [16, 128])
def test_other_subgroup_sizes(device, size):
    check_ones(harness.open_device(f"sim:vulkan1.2+subgroup{size}"))


def test_sum_longer_than_a_group(device):
    source = """
        kernel total(x: in f32[N], y: out f32[1]) {
            var sums = zeros(f32, 4096);
            for i in 0..N by 4096 { sums += x[i +: 4096]; }
            y[0 +: 1] = sum(sums, 0);
        }"""
    assert run(device, source, x=np.ones(100000, np.float32))["y"] == [100000]


@pytest.mark.few_devices
def test_the_librarys_sum_is_longer_than_a_group(device):
    assert run(device, "sum", x=np.ones(100000, np.float32))["y"] == 100000


# ---- Tails and layouts ----


@pytest.mark.spread(3)
@pytest.mark.parametrize(("depth", "columns"), [(1024, 32), (1024, 96), (4096, 1), (4096, 33)])
def test_few_output_columns(device, depth, columns):
    a, b = np.ones((1, depth), np.float16), np.ones((columns, depth), np.float16).T
    assert_same(run(device, "matmul", a=a, b=b)["c"], np.full((1, columns), depth))


SPREAD_DOWN = """
kernel spread(v: in f32[N], y: out f32[16, N], const WIDTH: i32) {
    y[0 +: 16, 0 +: WIDTH] = broadcast(v[0 +: WIDTH], 16, WIDTH);
}"""


@pytest.mark.spread(3)
@pytest.mark.parametrize(("width", "tile"), [(24, 32), (40, 64), (48, 64), (96, 128)])
def test_width_that_is_no_power_of_two(device, width, tile):
    v = np.arange(width, dtype=np.float32)
    for extent in (width, tile):
        assert_same(run(device, SPREAD_DOWN, v=v, WIDTH=extent)["y"], np.tile(v, (16, 1)))


def test_zero_size_inputs(device):
    source = """
        kernel biased(a: in f32[M, K], b: in f32[K, N], c: out f32[M, N], bias: f32) {
            grid i in 0..M by 16, j in 0..N by 16;
            var acc = full(f32, bias, 16, 16);
            for k in 0..K by 16 { acc += dot(a[i +: 16, k +: 16], b[k +: 16, j +: 16]); }
            c[i +: 16, j +: 16] = acc;
        }"""
    c = run(device, source, a=normal((2, 0)), b=normal((0, 3)), bias=5.0)["c"]
    assert_same(c, np.full((2, 3), 5))
    assert run(device, source, a=normal((0, 4)), b=normal((4, 3)), bias=5.0)["c"].shape == (0, 3)


@pytest.mark.spread(1)
def test_matmul_of_zero_size_inputs(device):
    bias = np.full(3, 5, np.float32)
    c = run(device, "matmul", a=normal((2, 0)), b=normal((0, 3)), bias=bias)["c"]
    assert_same(c, np.full((2, 3), 5))
    assert run(device, "matmul", a=normal((0, 4)), b=normal((4, 3)), bias=bias)["c"].shape == (0, 3)


@pytest.mark.spread(3)
def test_one_element_far_outside_or_of_nothing(device):
    """Every thread has the same address, which must not be touched."""
    source = """
        kernel pick(x: in i32[N], empty: in i32[M], y: out i32[2], at: i32) {
            y[0] = x[at];
            y[1] = empty[0];
        }"""
    assert_same(run(device, source, x=np.int32([5]), empty=np.int32([]), at=2**31 - 1)["y"], [0, 0])


def test_strides_are_followed(device):
    x = np.arange(6, dtype=np.float32).reshape(2, 3).T
    assert_close(run(device, "softmax", x=x)["y"], [[0.047426, 0.952574]] * 3, 4 * FUNCTION)


def test_copy_from_a_misaligned_view(device):
    x = lay_out(np.arange(1024, dtype=np.int32), "shifted")
    assert_same(run(device, elementwise("v"), x=x)["y"], x)


def test_more_rows_in_a_tile_than_are_left(device):
    source = """
        kernel tops(x: in f32[M, 32], y: out f32[M]) {
            grid i in 0..M by 8;
            y[i +: 8] = reshape(amax(x[i +: 8, 0 +: 32], 1), 8);
        }"""
    x = np.add.outer(np.arange(9), np.arange(32)).astype(np.float32)
    assert_same(run(device, source, x=x)["y"], np.arange(9) + 31)


# ---- Masks ----


@pytest.mark.spread(4)
@pytest.mark.parametrize("width", [127, 128, 8193])
def test_softmax_of_nothing_but_minus_infinity(device, width):
    x = np.full((2, width), -np.inf, np.float32)
    x[1, -1] = 0
    assert_same(run(device, "softmax", x=x)["y"], x == 0)


@pytest.mark.spread(4)
@pytest.mark.parametrize(
    ("values", "result"), [([0, 1, 2, 3], [1, 1.5]), ([10, 20], [0, 10, 15])], ids=["short", "long"]
)
def test_causal_mask_is_aligned_to_the_end(device, values, result):
    """The first of three queries over two keys sees nothing, and gives zeros."""
    v, o = (np.float32(rows)[None, None, :, None].repeat(64, -1) for rows in (values, result))
    got = run(device, "attention", q=o * 0, k=v * 0, v=v, causal=True)["o"]
    assert_close(got, o, o * 4 * FUNCTION)


# ---- Precision ----

PRODUCT = """
kernel product<T>(a: in T[M, K], b: in T[K, N], c: out f32[M, N]) {
    const BM = pow2(M);
    const BN = pow2(N);
    var acc = zeros(accum(T), BM, BN);
    for k in 0..K by 32 { acc += dot(a[0 +: BM, k +: 32], b[k +: 32, 0 +: BN]); }
    c[0 +: BM, 0 +: BN] = acc;
}"""


@pytest.mark.spread(4)
@pytest.mark.parametrize("side", [1, 16])
def test_f16_products_are_summed_in_f32(device, side):
    a = np.full((side, 4096), 10, np.float16)
    assert_same(run(device, PRODUCT, a=a, b=a.T.copy())["c"], np.full((side, side), 409600))


def test_f32_products_keep_every_bit(device):
    a, b = np.full((64, 64), 1 + 2**-12, np.float32), np.ones((64, 64), np.float32)
    assert_same(run(device, "matmul", a=a, b=b)["c"], np.full((64, 64), 64.015625))


def test_squares_of_f16_are_summed_in_f32(device):
    x, weight = np.full((1, 4096), 8000, np.float16), np.ones(4096, np.float16)
    assert_same(run(device, "rms_norm", x=x, weight=weight)["y"], np.ones((1, 4096)))


def test_bf16_is_rounded(device):
    x = np.uint32([0x3F80C000, 0x3F808000, 0x3F818000, 0x7F800001]).view(np.float32)
    y = run(device, elementwise("bf16(v)", "bf16"), x=x)["y"]
    assert bits(y)[:3].tolist() == [0x3F81, 0x3F80, 0x3F82]
    assert np.isnan(exact(y)[3])


def test_tanh_does_not_overflow(device):
    gelu = "0.5 * v * (1.0 + tanh(0.7978846 * (v + 0.044715 * v * v * v)))"
    source = elementwise(f"iota(256) < 4 ? tanh(v) : {gelu}")
    y = run(device, source, x=np.float32([44, 50, 1000, -1000, 21, -14]))["y"]
    assert_same(y, [1, 1, 1, -1, 21, 0])


@pytest.mark.spread(2)
def test_gelu_tanh_does_not_overflow(device):
    assert_same(run(device, "gelu_tanh", x=np.float32([21, -14]))["y"], [21, 0])


# ---- Semantics ----


def test_division_of_negative_numbers(device):
    source = """
        kernel divide(x: in i32[6], r: in f32[2], y: out i32[12], z: out f32[2]) {
            y[0] = x[0] / x[1];  y[1] = x[2] / x[3];  y[2] = x[0] % x[1];  y[3] = x[2] % x[3];
            y[4] = -7 / 2;       y[5] = 7 / -2;       y[6] = -7 % 2;       y[7] = 7 % -2;
            y[8] = x[4] / x[5];  y[9] = x[4] % x[5];  y[10] = -x[4];       y[11] = abs(x[4]);
            z[0] = r[0] % r[1];  z[1] = -7.5 % 2.0;
        }"""
    least = -(2**31)
    got = run(device, source, x=np.int32([-7, 2, 7, -2, least, -1]), r=np.float32([-7.5, 2]))
    assert_same(got["y"], [-3, -3, -1, 1, -3, -3, -1, 1, least, 0, least, least])
    assert_same(got["z"], [-1.5, -1.5])


@pytest.mark.spread(3)
@pytest.mark.parametrize(
    ("rows", "ids"),
    [
        ([[np.nan, np.inf], [np.inf, np.nan]], [1, 0]),
        ([[2, 9, 9, 1]], [1]),
        ([[-np.inf] * 100], [0]),
    ],
    ids=["nan", "tie", "padding"],
)
def test_argmax_of_nan_and_ties(device, rows, ids):
    assert_same(run(device, "argmax", x=typed(rows, "f32"))["ids"], ids)


def test_atomic_max_with_negative_zero(device):
    source = "kernel raise(cell: inout f32[1], v: in f32[1]) { atomic_max(cell[0], v[0]); }"
    cell = run(device, source, cell=np.float32([-5]), v=np.float32([-0.0]))["cell"]
    assert bits(cell) == [0x80000000]


# ---- The runtime ----

DOUBLE = """
kernel double(x: inout f32[N]) {
    const B = tune(256, 128, 64);
    grid i in 0..N by B;
    x[i +: B] = x[i +: B] * 2.0;
}"""
PLUS_ONE = elementwise("v + 1")


@pytest.mark.few_devices
def test_a_kernel_with_choices_runs_once(device):
    assert_same(run(device, DOUBLE, x=np.ones(1000, np.float32))["x"], np.full(1000, 2))


@pytest.mark.few_devices
def test_launch_from_a_second_thread(device):
    x = integers((300,))
    assert_same(run(device, PLUS_ONE, x=x)["y"], x + 1)
    with ThreadPoolExecutor(1) as pool:
        assert_same(pool.submit(run, device, PLUS_ONE, x=x).result()["y"], x + 1)


@pytest.mark.devices("cpu", "cuda*", "vulkan*")
def test_buffer_released_while_in_use(device):
    count = 1 << 22
    source, copy = device.tensor(np.full(count, 7, np.int32)), device.empty((count,), "i32")
    nines, other = np.full(count, 9, np.int32), ctilec.Stream(device)
    for _ in range(50):
        launch(device, elementwise("v"), x=source, y=copy)
    source.buffer.release()
    newcomer = ctilec.Buffer(device, nines.nbytes)
    newcomer.write(nines, stream=other)
    assert_same(copy.numpy(), np.full(count, 7))


@pytest.mark.devices("cuda:0")
def test_work_is_ordered_on_the_callers_stream(device):
    cuda = ctypes.CDLL("libcuda.so.1")
    context, side, address = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    result = np.zeros(1 << 24, np.float32)
    count, size = ctypes.c_size_t(result.size), ctypes.c_size_t(result.nbytes)
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxPushCurrent_v2(context) == 0
    assert cuda.cuStreamCreate(ctypes.byref(side), 1) == 0  # not ordered with the default stream
    assert cuda.cuMemAlloc_v2(ctypes.byref(address), size) == 0
    stream = ctilec.Stream(device, borrowed=side.value)
    x = ctilec.Tensor.like(ctilec.Buffer(device, result.nbytes, borrowed=address.value), result)
    launch(device, DOUBLE, stream, x=x)  # compiling would give the long job time to end

    for word in [0] * 300 + [np.float32(3).view(np.uint32).item()]:
        assert cuda.cuMemsetD32Async(address, word, count, side) == 0
    launch(device, DOUBLE, stream, x=x)
    assert cuda.cuMemcpyDtoHAsync_v2(ctypes.c_void_p(result.ctypes.data), address, size, side) == 0
    assert cuda.cuStreamSynchronize(side) == 0

    x.buffer.release()
    stream.release()
    assert cuda.cuMemFree_v2(address) == cuda.cuStreamDestroy_v2(side) == 0
    assert cuda.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0
    assert np.all(result == 6)


@pytest.mark.few_devices
def test_work_goes_on_after_memory_runs_out(device):
    with raises(Status.OUT_OF_MEMORY):
        ctilec.Buffer(device, 1 << 60)
    assert_same(run(device, PLUS_ONE, x=np.int32([1, 2, 3, 4]))["y"], [2, 3, 4, 5])


@pytest.mark.devices("cpu")
def test_processes_share_a_cache(device, tmp_path):
    x, cache = integers((300,)), tmp_path / "cache"
    np.save(tmp_path / "x.npy", x)
    (tmp_path / "add.tile").write_text(PLUS_ONE)

    def check(index):
        folder = tmp_path / str(index)
        folder.mkdir()
        words = ("run", "add.tile", "--device", device.name, "--out", folder, "x=x.npy")
        harness.command(*words, cwd=tmp_path, env=os.environ | {"TILEC_CACHE": str(cache)})
        assert_same(np.load(folder / "y.npy"), x + 1)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(check, range(16)))
    sizes = {path: path.stat().st_size for path in cache.rglob("*") if path.is_file()}
    assert sizes
    for path, size in sizes.items():
        os.truncate(path, size // 2)
    check(16)
    assert any(path.stat().st_size == size > 0 for path, size in sizes.items())
