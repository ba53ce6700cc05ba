"""Constant tables, and the helpers of the library for packed numbers and for random ones."""

import math

import ml_dtypes
import numpy as np
import pytest

import ctilec
import harness
from harness import assert_close, assert_same, generator, integers, run

from .bodies import check_expressions
from .precision import FLOATS, INTEGERS, assert_rounded, exact, has
from .views import load

pytestmark = [pytest.mark.conformance, pytest.mark.spread(3)]

# ---- Tables ----


def written_out(values, dtype):
    entries = values.astype(np.float64) if harness.is_float(dtype) else values
    return f"{dtype}{entries.tolist()}"


def entries(shape, dtype):
    if harness.is_float(dtype):
        return harness.normal(shape, dtype, scale=20.0)
    size = ctilec.TYPES[dtype].itemsize
    return np.frombuffer(generator(shape).bytes(math.prod(shape) * size), ctilec.TYPES[dtype])


@pytest.mark.spread(1)
@pytest.mark.parametrize(
    ("dtype", "count"),
    [*((dtype, 16) for dtype in INTEGERS + FLOATS), ("i8", 1), ("f32", 100), ("u64", 2048)],
)
def test_a_table_of_each_type(device, dtype, count):
    dtype = dtype if has(device, dtype) else "u32"
    table, ids = entries((count,), dtype), integers((8, 32), low=-2, high=count + 30)
    ids[0, :3] = -(2**31), 2**31 - 1, count
    expected = np.where(
        (ids >= 0) & (ids < count), table[ids.clip(0, count - 1)], table.dtype.type(0)
    )
    expressions = {"TABLE[ids[0 +: 8, 0 +: 32]]": expected, "TABLE[ids[1, 1]]": expected[1, 1]}
    body = f"const TABLE = {written_out(table, dtype)};"
    check_expressions(device, body, expressions, dtype, ids=ids)


def test_a_table_takes_the_subscripts_of_a_tensor(device):
    table = entries((40, 8), "i8").reshape(40, 8)
    ids = integers((16,), low=-2, high=43)
    rows, columns = ids[:, None], np.arange(8)
    expressions = {
        "GRID[rows, :]": load(table, rows, columns),
        "GRID[rows, at +: 8]": load(table, rows, columns + 3),
        "GRID[rows, -at +: 4 by 3]": load(table, rows, columns[:4] * 3 - 3),
        "GRID[rows, iota(16) - 1]": load(table, ids, np.arange(16) - 1),
        "GRID[36 +: 8, at]": load(table, columns + 36, 3),
        "pad(GRID[2, 0 +: 8 until at], 9)": np.where(columns < 3, table[2], 9),
        "view(GRID, i16, 2, 2)[rows, 1, :]": load(table.view("<i2"), rows, columns[2:4]),
    }
    body = f"const GRID = {written_out(table, 'i8')}; let rows = ids[0 +: 16];"
    check_expressions(device, body, expressions, "i32", ids=ids, at=3)


def test_tables_in_a_thread_kernel_and_in_a_product(device):
    source = """const VALUES = f16[-8, -3, 0.5, 7];
    kernel product(codes: in u8[32, K], x: in f16[K, 32], y: out f32[32, 32]) {
        var acc = zeros(f32, 32, 32);
        for k in 0..K by 32 { acc += dot(VALUES[codes[0 +: 32, k +: 32]], x[k +: 32, 0 +: 32]); }
        y[0 +: 32, 0 +: 32] = acc;
    }
    kernel each(codes: in u8[N], y: out f32[N]) threads(96) {
        y[thread_id()] = VALUES[codes[thread_id()]];
    }"""
    codes, x = integers((32, 96), "u8"), integers((96, 32), "f16")
    values = np.array([-8, -3, 0.5, 7, 0])[codes]
    assert_same(run(device, source, entry="product", codes=codes, x=x)["y"], values @ exact(x))
    assert_same(run(device, source, entry="each", codes=codes[0])["y"], values[0])


# ---- Packed numbers ----

UNPACK = """import "packed.tile";
kernel unpack(x: in u8[256], codes: out u8[2, 512], whole: out i8[512], real: out f32[2, 512],
              scale: out f32[256]) {
    let bytes = x[0 +: 256];
    codes[0, 0 +: 512] = nibbles(bytes);
    codes[1, 0 +: 512] = nibbles(bitcast(i32, bytes));
    whole[0 +: 512] = int4(nibbles(bytes));
    real[0, 0 +: 512] = e2m1(nibbles(bytes));
    real[1, 0 +: 256] = e2m1(bytes, bf16);
    real[1, 256 +: 256] = e2m1(bytes >> 4, f16);
    scale[0 +: 256] = e8m0(bytes);
}"""


def test_every_packed_number(device):
    x = np.arange(256, dtype=np.uint8)
    codes = np.stack([x & 15, x >> 4], 1).reshape(-1)
    real = exact(codes.view(ml_dtypes.float4_e2m1fn))
    got = run(device, UNPACK, x=x)
    assert_same(got["codes"], [codes, codes])
    assert_same(got["whole"], codes.view(ml_dtypes.int4).astype(np.int8))
    assert_same(got["real"], [real, np.concatenate([real[::2], real[1::2]])])
    assert_rounded(got["scale"], exact(x.view(ml_dtypes.float8_e8m0fnu)))


# ---- Random numbers ----

# The known answers that Philox's authors publish with Random123: counter, key and result.
PI = [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344, 0xA4093822, 0x299F31D0]
KNOWN = np.array(
    [
        [0] * 6 + [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8],
        [0xFFFFFFFF] * 6 + [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD],
        [*PI, 0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ],
    np.uint32,
)

RANDOM = """import "random.tile";
kernel known(x: in u32[6, N], y: out u32[4, N]) {
    let a, b, c, d = philox(x[0, 0 +: 4], x[1, 0 +: 4], x[2, 0 +: 4], x[3, 0 +: 4], x[4, 0 +: 4],
                            x[5, 0 +: 4]);
    y[0, 0 +: 4] = a; y[1, 0 +: 4] = b; y[2, 0 +: 4] = c; y[3, 0 +: 4] = d;
}
kernel draw<T>(y: out f32[2, N], seed: T, first: T) {
    grid i in 0..N by 256;
    let index = first + T(i + iota(256));
    y[0, i +: 256] = uniform(seed, index);
    y[1, i +: 256] = normal(seed, index, stream = 7);
}"""


def philox(counter, key):
    """On arrays of uint64 that hold words."""
    (a, b, c, d), (key0, key1), mask = counter, key, 2**32 - 1
    for _ in range(10):
        p, q = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = q >> 32 ^ b ^ key0, q & mask, p >> 32 ^ d ^ key1, p & mask
        key0, key1 = key0 + 0x9E3779B9 & mask, key1 + 0xBB67AE85 & mask
    return a, b, c, d


def test_philox_gives_the_published_answers(device):
    x, y = KNOWN.T[:6].copy(), KNOWN.T[6:]
    assert_same(np.array(philox(x[:4].astype("u8"), x[4:].astype("u8"))), y)
    assert_same(run(device, RANDOM, entry="known", x=x)["y"], y)


@pytest.mark.parametrize(
    ("dtype", "seed", "first"),
    [("i32", -5, -100), ("u32", 2**31 + 1, 2**31), ("i64", 2**40 + 3, 2**32 - 100)],
)
def test_uniform_and_normal(device, dtype, seed, first):
    dtype, seed, first = (dtype, seed, first) if has(device, dtype) else ("i32", 1, 0)
    y = run(device, RANDOM, entry="draw", T=dtype, seed=seed, first=first, N=1000)["y"]
    index = (first + np.arange(1000)).astype(np.uint64)

    def uniforms(stream):
        counter = index & 2**32 - 1, index >> 32, index * 0 + stream, index * 0
        return [(w >> 8) / 2**24 for w in philox(counter, (seed % 2**32, (seed >> 32) % 2**32))]

    assert_same(y[0], uniforms(0)[0])
    radius, angle = np.sqrt(-2 * np.log1p(-uniforms(7)[0])), 2 * np.pi * uniforms(7)[1]
    assert_close(y[1], radius * np.cos(angle), 1e-4 * radius)


@pytest.mark.devices("ref")
def test_random_numbers_have_their_distributions(device):
    """By Kolmogorov's test, which one sample in a thousand fails."""
    count = 2**14
    uniform, normal = np.sort(
        run(device, RANDOM, entry="draw", T="i32", seed=0, first=0, N=count)["y"]
    )
    for levels in (uniform, [(1 + math.erf(x / 2**0.5)) / 2 for x in normal]):
        assert np.abs(levels - np.arange(count) / count).max() < 1.95 / count**0.5


@pytest.mark.devices("ref", "sim:vulkan1.2+i64+subgroup8")
def test_random_numbers_need_no_64_bit_integers(device):
    narrow = harness.open_device("sim:vulkan1.2")
    arguments = {"entry": "draw", "T": "i32", "seed": -1, "first": 5, "N": 256}
    assert_same(run(narrow, RANDOM, **arguments)["y"][0], run(device, RANDOM, **arguments)["y"][0])
