"""`dot` at every size and type, and in every place that a schedule must cope with.

The values are small whole numbers, so every result is exact in any order.
"""

import dataclasses

import numpy as np
import pytest

import ctilec
from harness import assert_same, integers, is_float, run

from .bodies import check, check_expressions
from .precision import FLOATS, INTEGERS, LIBRARY_TYPES, exact, has
from .views import lay_out, load, window

pytestmark = pytest.mark.conformance

# ---- One product ----


def check_products(device, dtype, sizes, a, b, result="f32", **arguments):
    expressions = {}
    for m, n, k in sizes:
        text = f"dot(a[0 +: {m}, 0 +: {k}], b[0 +: {k}, 0 +: {n}])"
        wide = np.float64 if is_float(dtype) else ctilec.TYPES[result]
        expressions[text] = a[:m, :k].astype(wide) @ b[:k, :n].astype(wide)
    check_expressions(device, "", expressions, result, a=a, b=b, **arguments)


@pytest.mark.spread(3)
@pytest.mark.parametrize("dtype", LIBRARY_TYPES)
@pytest.mark.parametrize("power", range(7))
def test_sizes_from_1_to_64(device, power, dtype):
    """Within a type, each two of M, N and K meet at each two sizes."""
    turn = LIBRARY_TYPES.index(dtype) + 1
    sizes = [(1 << power, 1 << n, 1 << (power + n * turn + turn) % 7) for n in range(7)]
    a, b = integers((64, 64), dtype, 1), integers((64, 64), dtype, 2)
    a, b = lay_out(a, ["dense", "columns"][power % 2]), lay_out(b, ["dense", "columns"][power // 4])
    check_products(device, dtype, sizes, a, b)


@pytest.mark.devices("ref", "cpu", "cuda*", "vulkan*", "sim:sm_80", "sim:sm_90a")
@pytest.mark.parametrize(
    ("size", "count"),
    [
        ((128, 256, 16), 0),
        ((256, 8, 64), 0),
        ((8, 256, 64), 128),
        ((64, 512, 16), 256),
        ((128, 128, 32), 512),
        ((64, 64, 128), 32),
        ((16, 16, 512), 1024),
    ],
    ids=str,
)
def test_large_tiles_and_thread_counts(device, size, count):
    a, b = integers((size[0], size[2]), "f16", 1), integers((size[2], size[1]), "f16", 2)
    check_products(device, "f16", [size], a, b, options={"threads": count})


@pytest.mark.spread(3)
@pytest.mark.parametrize("dtype", [t for t in FLOATS + INTEGERS if t not in LIBRARY_TYPES])
def test_other_types(device, dtype):
    dtype = dtype if has(device, dtype) else "f32"
    if is_float(dtype):
        low, high, result = -4, 5, "f32"
    else:
        info = np.iinfo(ctilec.TYPES[dtype])
        low, high, result = info.min, min(info.max, 2**62) + 1, dtype if info.bits > 16 else "i32"
    a, b = (integers((32, 32), dtype, seed, low, high) for seed in (1, 2))
    check_products(device, dtype, [(32, 32, 32), (1, 8, 4), (16, 2, 32)], a, b, result)


@pytest.mark.spread(4)
@pytest.mark.parametrize("dtype", ["f16", "f32"])
def test_moves_of_a_product(device, dtype):
    a, b = integers((64, 32), dtype, 1), integers((32, 32), dtype, 2)
    c = exact(a) @ exact(b)
    expressions = {
        "transpose(c)": c.T,
        "c - amax(c, 0) - amin(c, 1)": c - c.max(0) - c.min(1, keepdims=True),
        "argmax(c, 1)": c.argmax(1, keepdims=True),
        "argmin(c, 0)": c.argmin(0, keepdims=True),
        "cumsum(c, 0) + cumsum(c, 1)": c.cumsum(0) + c.cumsum(1),
        "reshape(c, 16, 128)": c.reshape(16, 128),
        "c[0 +: 64, 0 +: 16] * c[0 +: 64, 16 +: 16]": c[:, :16] * c[:, 16:],
        "c[8 +: 8, 4 +: 4]": c[8:16, 4:8],
        "concat(c, f32(a[0 +: 64, 0 +: 32]), 1)": np.concatenate([c, exact(a)], 1),
        "sum(reshape(c, 64, 16, 2), 2)": c.reshape(64, 16, 2).sum(2, keepdims=True),
        "b[0, i32(c) & 31]": b[0][c.astype(int) & 31],
    }
    body = "let c = dot(a[0 +: 64, 0 +: 32], b[0 +: 32, 0 +: 32]);"
    check_expressions(device, body, expressions, a=a, b=b)


# ---- Products in loops ----

M, N, K = 200, 72, 168  # aligned, so that the fastest copies apply, but ragged for every tile
TILES = "grid i in 0..A0 by BM, j in 0..B1 by 64; var acc = zeros(f32, BM, 64);"
LEFT, RIGHT = "a[i +: BM, k +: 32]", "b[k +: 32, j +: 64]"
STORE = "c[i +: BM, j +: 64] = acc;"


@dataclasses.dataclass
class Loop:
    """One way to compile the kernels below, and their usual operands, a[M, K] and b[K, N]."""

    device: ctilec.Device
    dtype: str
    rows: int  # BM
    options: dict

    def __post_init__(self):
        self.a, self.b = exact(self.operand(M, K)), exact(self.operand(K, N))

    def operand(self, *shape, seed=0):
        return integers(shape, self.dtype, seed, -2, 3)

    def check(self, body, results, **arguments):
        """Arrays of float64 are passed in the loop's type."""
        __tracebackhide__ = True
        arguments = {"a": self.a, "b": self.b} | arguments
        for name, value in arguments.items():
            if isinstance(value, np.ndarray) and value.dtype == np.float64:
                arguments[name] = value.astype(ctilec.TYPES[self.dtype], order="C")
        how = {"T": self.dtype, "BM": self.rows, "options": self.options}
        check(self.device, body, results, **how, **arguments)

    def check_tiles(self, middle, c, **arguments):
        """`middle` leaves a tile of c in acc."""
        __tracebackhide__ = True
        self.check(f"{TILES}\n{middle}\n{STORE}", {"c": c}, **arguments)


@pytest.fixture(
    params=[
        pytest.param(("f16", 64, {}), id="f16-64", marks=pytest.mark.spread(2)),
        pytest.param(
            ("bf16", 128, {}),
            id="bf16-128",
            marks=pytest.mark.devices("ref", "cuda*", "vulkan*", "sim:sm_80", "sim:sm_90a"),
        ),
        pytest.param(("f32", 32, {"threads": 64}), id="f32-32-t64", marks=pytest.mark.spread(1)),
        pytest.param(
            ("f16", 128, {"threads": 128, "stages": 2}),
            id="f16-128-t128-s2",
            marks=pytest.mark.devices("cuda*", "vulkan*", "sim:sm_90a"),
        ),
        pytest.param(
            ("bf16", 16, {"threads": 256, "stages": 3}),
            id="bf16-16-t256-s3",
            marks=pytest.mark.spread(1),
        ),
    ]
)
def loop(request, device):
    return Loop(device, *request.param)


def test_until_on_the_summed_axis(loop):
    """What lies past the end may be NaN, which a product with zero would let through."""
    body = """for k in 0..A1 by 32 {
        acc += dot(a[i +: BM, k +: 32 until end], b[k +: 32 until end, j +: 64]); }"""
    for end in (101, 0):
        a, b = loop.a.copy(), loop.b.copy()
        a[:, end:] = b[end:] = np.nan
        loop.check_tiles(body, a[:, :end] @ b[:end], a=a, b=b, end=end)


def test_until_on_the_other_axes(loop):
    body = """for k in 0..A1 by 32 {
        acc += dot(a[i +: BM until 131, k +: 32], b[k +: 32, j +: 64 until end]); }"""
    c = loop.a @ loop.b
    c[131:] = c[:, 43:] = 0
    loop.check_tiles(body, c, end=43)


def test_padded_operands(loop):
    body = f"""for k in 0..A1 by 32 {{
        acc += dot(pad(a[i +: BM, k +: 32 until end], 1.0), pad({RIGHT}, -2.0)); }}"""
    a = window(loop.a, (0, 0), (M, 192), pad=1, until=(M, 150))
    loop.check_tiles(body, a @ window(loop.b, (0, 0), (192, N), pad=-2), end=150)


def test_operands_at_any_start(loop):
    body = """for k in shift..A1 by 32 {
        acc += dot(a[i + shift +: BM, k +: 32], b[k +: 32, j - shift +: 64]); }"""
    for shift in (3, -13):
        a, b = window(loop.a, (shift, shift), (M, 256)), window(loop.b, (shift, -shift), (256, N))
        loop.check_tiles(body, a @ b, shift=shift)


def test_transposed_operands_and_result(loop):
    body = """
        grid i in 0..A1 by BM, j in 0..B0 by 64;
        var acc = zeros(f32, BM, 64);
        for k in 0..A0 by 32 {
            acc += dot(transpose(a[k +: 32, i +: BM]), transpose(b[j +: 64, k +: 32]));
        }
        c[j +: 64, i +: BM] = T(transpose(acc));"""
    c = (loop.a @ loop.b).T.astype(ctilec.TYPES[loop.dtype])
    loop.check(body, {"c": c}, a=loop.a.T, b=loop.b.T)


def test_computed_operands(loop):
    body = f"""for k in 0..A1 by 32 {{
        let weights = T(packed[k +: 32, j +: 64] & 3) * scales[k / 32, j +: 64];
        acc += dot(abs({LEFT}), weights); }}"""
    packed, scales = integers((K, N), "u8", high=256), exact(loop.operand(6, N))
    weights = (packed & 3) * scales.repeat(32, 0)[:K]
    loop.check_tiles(body, np.abs(loop.a) @ weights, packed=packed, scales=scales)


def test_two_products_share_an_operand(loop):
    body = f"""
        var other = zeros(f32, BM, 64);
        for k in 0..A1 by 32 {{
            let left = {LEFT};
            acc += dot(left, {RIGHT});
            other += dot(left, up[k +: 32, j +: 64]);
        }}
        acc = max(acc, 0.0) * other;"""
    up = exact(loop.operand(K, N, seed=1))
    loop.check_tiles(body, np.maximum(loop.a @ loop.b, 0) * (loop.a @ up), up=up)


def test_two_products_share_an_accumulator(loop):
    body = f"""for k in 0..A1 by 64 {{
        acc += dot({LEFT}, {RIGHT});
        acc += dot(a[i +: BM, k + 32 +: 32], b[k + 32 +: 32, j +: 64]); }}"""
    loop.check_tiles(body, loop.a @ loop.b)


def test_accumulator_is_scaled_read_and_subtracted_from(loop):
    body = f"""
        acc = bias[j +: 64] + acc;
        var peak = zeros(f32, BM, 64);
        for k in 0..A1 by 32 {{
            acc = acc * 2.0 + dot({LEFT}, {RIGHT});
            peak = max(peak, acc) - dot({LEFT}, {RIGHT});
        }}
        acc += peak;"""
    bias = integers((N,), "f32")
    acc, peak = exact(bias), 0
    for k in range(0, K, 32):
        part = loop.a[:, k : k + 32] @ loop.b[k : k + 32]
        acc = acc * 2 + part
        peak = np.maximum(peak, acc) - part
    loop.check_tiles(body, acc + peak, bias=bias)


def test_operands_have_other_uses(loop):
    body = f"""
        var rows = zeros(f32, BM, 1);
        var columns = zeros(f32, 32, 64);
        for k in 0..A1 by 32 {{
            let left = {LEFT};
            let right = {RIGHT};
            acc += dot(left, right);
            rows += sum(left, 1);
            columns += right;
        }}
        acc += rows * sum(columns, 0);"""
    loop.check_tiles(body, loop.a @ loop.b + np.outer(loop.a.sum(1), loop.b.sum(0)))


def test_one_tile_is_both_operands(loop):
    body = f"""
        grid i in 0..A0 by BM;
        var acc = zeros(f32, BM, BM);
        for k in 0..A1 by 32 {{ let t = {LEFT}; acc += dot(t, transpose(t)); }}
        c[i +: BM, 0 +: BM] = acc;"""
    rows = np.arange(M)[:, None]
    columns = rows // loop.rows * loop.rows + np.arange(loop.rows)
    loop.check(body, {"c": load(loop.a @ loop.a.T, rows, columns)})


def test_operand_from_the_iteration_before(loop):
    body = f"""
        var earlier = full(T, 1.0, BM, 32);
        for k in 0..A1 by 32 {{ acc += dot(earlier, {RIGHT}); earlier = {LEFT}; }}"""
    loop.check_tiles(body, window(loop.a, (0, -32), (M, K), pad=1) @ loop.b)


def test_product_feeds_the_left_of_another(loop):
    body = f"""
        let query = a[i +: BM, 0 +: 32];
        for k in 0..A1 by 32 {{
            let scores = dot(query, transpose(b[k +: 32, 0 +: 32]));
            acc += dot(T(clamp(scores, -9.0, 9.0)), {RIGHT});
        }}"""
    loop.check_tiles(body, np.clip(loop.a[:, :32] @ loop.b[:, :32].T, -9, 9) @ loop.b)


def test_product_feeds_the_right_of_another_transposed(loop):
    body = f"""for k in 0..A1 by 32 {{
        let inner = dot(a[j +: 64, 0 +: 16], transpose(b[k +: 32, 0 +: 16]));
        acc += dot({LEFT}, transpose(T(inner))); }}"""
    loop.check_tiles(body, loop.a @ (loop.a[:N, :16] @ loop.b[:, :16].T).T)


def test_loop_feeds_a_product_in_an_outer_loop(loop):
    body = f"""for hidden in 0..B1 by 32 {{
        var inner = zeros(f32, BM, 32);
        for k in 0..A1 by 32 {{ inner += dot({LEFT}, b[k +: 32, hidden +: 32]); }}
        acc += dot(T(clamp(inner, 0.0, 9.0)), b[hidden +: 32, j +: 64]); }}"""
    loop.check_tiles(body, np.clip(loop.a @ loop.b, 0, 9) @ loop.b[:N])


def test_nested_loops_of_changing_length(loop):
    body = f"""
        grid i in 0..A0 by BM;
        for round in 0..4 {{
            let j = 8;
            var acc = zeros(f32, BM, 64);
            for k in 0..round * round * 32 by 32 {{ acc += dot({LEFT}, {RIGHT}); }}
            c[round, i +: BM, 0 +: 64] = acc;
        }}"""
    ends = [32 * turn * turn for turn in range(4)]
    loop.check(body, {"c": np.stack([loop.a[:, :end] @ loop.b[:end, 8:] for end in ends])})


def test_one_loop_after_another(loop):
    body = f"""
        for k in 0..96 by 32 {{ acc += dot({LEFT}, {RIGHT}); }}
        acc -= amax(acc * 0.0 + 5.0, 1);
        for k in 16..A1 by 16 {{ acc += dot(a[i +: BM, k +: 16], b[k +: 16, j +: 64]); }}"""
    loop.check_tiles(body, loop.a[:, :96] @ loop.b[:96] - 5 + loop.a[:, 16:] @ loop.b[16:])


def test_product_in_a_branch_in_a_loop(loop):
    body = f"""for k in 0..A1 by 32 {{
        if wanted[k / 32] {{ acc += dot({LEFT}, {RIGHT}); }} else {{ acc += 1.0; }} }}"""
    wanted = np.array([True, False, False, True, True, True])
    loop.check_tiles(body, loop.a * wanted.repeat(32)[:K] @ loop.b + 2, wanted=wanted)


def test_loop_in_a_branch(loop):
    body = f"""
        if i / BM % 2 == j / 64 {{
            for k in 0..A1 by 32 {{ acc += dot({LEFT}, {RIGHT}); }}
        }} else {{
            let k = 32;
            acc = dot({LEFT}, {RIGHT});
        }}"""
    taken = np.arange(M)[:, None] // loop.rows % 2 == np.arange(N) // 64
    loop.check_tiles(body, np.where(taken, loop.a @ loop.b, loop.a[:, 32:64] @ loop.b[32:64]))


def test_while_loop_that_the_products_end(loop):
    body = f"""
        var k = 0;
        while k < A1 && amax(amax(acc, 0), 1) < 55.0 {{ acc += dot({LEFT}, {RIGHT}); k += 32; }}"""
    c = np.zeros((M, N))
    for i in range(0, M, loop.rows):
        for j in range(0, N, 64):
            tile = c[i : i + loop.rows, j : j + 64]
            for k in range(0, K, 32):
                if tile.max() < 55:
                    tile += loop.a[i : i + loop.rows, k : k + 32] @ loop.b[k : k + 32, j : j + 64]
    loop.check_tiles(body, c)


def test_operand_from_a_loaded_page(loop):
    body = f"for k in 0..A1 by 32 {{ acc += dot({LEFT}, pages[table[k / 32], 0 +: 32, j +: 64]); }}"
    pages, table = exact(loop.operand(5, 32, N)), np.int32([3, 0, -1, 4, 5, 3])
    b = load(pages, *np.ix_(table, np.arange(32), np.arange(N))).reshape(-1, N)
    loop.check_tiles(body, loop.a @ b[:K], pages=pages, table=table)


def test_loaded_bounds_and_a_carried_index(loop):
    body = """
        var at = 0;
        for k in bounds[j / 64]..bounds[j / 64 + 1] by 32 {
            acc += dot(a[i +: BM, at +: 32], b[k +: 32 until bounds[j / 64 + 1], j +: 64]);
            at += 40;
        }"""
    bounds, c = np.int32([8, 125, 160]), np.zeros((M, N))
    for tile, columns in enumerate([slice(0, 64), slice(64, N)]):
        for step, k in enumerate(range(bounds[tile], bounds[tile + 1], 32)):
            b = window(loop.b, (k, 0), (32, N), until=(bounds[tile + 1], N))
            c[:, columns] += loop.a[:, step * 40 : step * 40 + 32] @ b[:, columns]
    loop.check_tiles(body, c, bounds=bounds)


def test_gathered_rows_and_scattered_result(loop):
    body = f"""{TILES}
        let rows = ids[i +: BM];
        for k in 0..A1 by 32 {{ acc += dot(a[rows, k +: 32], {RIGHT}); }}
        c[M - 1 - i - iota(BM), j +: 64] = acc;"""
    ids = integers((M,), "i32", 0, -5, M + 5)
    loop.check(body, {"c": load(loop.a, ids[::-1, None], np.arange(K)) @ loop.b}, ids=ids, M=M)


def test_split_sum_through_atomics(loop):
    body = f"""
        grid i in 0..A0 by BM, j in 0..B1 by 64, part in 0..A1 by 96;
        var acc = zeros(f32, BM, 64);
        for k in part..part + 96 by 32 {{ acc += dot({LEFT}, {RIGHT}); }}
        atomic_add(c[i +: BM, j +: 64], acc);"""
    loop.check(body, {"c": loop.a @ loop.b + 1}, c=np.ones((M, N), np.float32))


def test_operand_that_the_loop_itself_stores(loop):
    """No copy may run ahead of the store that it depends on."""
    body = """
        grid i in 0..A0 by BM;
        for k in 0..A1 - 32 by 32 {
            let next = dot(a[i +: BM, k +: 32], b[k +: 32, 0 +: 32]);
            a[i +: BM, k + 32 +: 32] = T(clamp(next, -2.0, 2.0));
        }"""
    a = window(loop.a, (0, 0), (M, 192))
    for k in range(0, K - 32, 32):
        a[:, k + 32 : k + 64] = np.clip(a[:, k : k + 32] @ loop.b[k : k + 32, :32], -2, 2)
    loop.check(body, {"a": a[:, :K]})


def test_result_is_stored_and_loaded_again(loop):
    body = f"""{TILES}
        for k in 0..A1 by 32 {{ acc += dot({LEFT}, {RIGHT}); }}
        c[i +: BM, j +: 64] = T(clamp(acc, -99.0, 99.0));
        back[i +: BM, j +: 64] = f32(c[i +: BM, j + (iota(64) ^ 5)]);"""
    c = np.clip(loop.a @ loop.b, -99, 99)
    loop.check(body, {"c": c, "back": c[:, np.arange(N) ^ 5]}, c=np.zeros((M, N)))


def test_each_iteration_stores_its_product(loop):
    body = """
        grid i in 0..A0 by BM;
        let left = a[i +: BM, 0 +: 32];
        for k in 0..B0 by 32 {
            c[i +: BM, k +: 32] = T(dot(left, transpose(b[k +: 32, 0 +: 32])));
        }"""
    c = loop.a[:, :32] @ loop.b[:, :32].T
    loop.check(body, {"c": c.astype(ctilec.TYPES[loop.dtype])})


@pytest.mark.devices("sim:sm_80", "cuda*", "vulkan*")
@pytest.mark.parametrize(
    ("dtype", "extreme", "depth"),
    [("u8", 255, 256), ("u8", 255, 512), ("i8", -128, 1024), ("i8", 127, 2048)],
)
def test_deep_products_of_bytes_are_exact(device, dtype, extreme, depth):
    """Each type has the greatest depth whose sums an f32 holds, and the next."""
    source = f"""
        kernel p(a: in {dtype}[16, K], b: in {dtype}[K, 16], c: out i32[16, 16]) {{
            c[0 +: 16, 0 +: 16] = i32(dot(a[0 +: 16, 0 +: {depth}], b[0 +: {depth}, 0 +: 16]));
        }}"""
    a = np.full((16, depth), extreme, np.uint8 if dtype == "u8" else np.int8)
    a[:, :2] = 1, 2
    assert_same(run(device, source, a=a, b=a.T.copy())["c"], np.int64(a) @ a.T)
