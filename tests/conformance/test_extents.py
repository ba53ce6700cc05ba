"""Tiles whose extents are no powers of two, beside NumPy. All values are small whole numbers."""

import numpy as np
import pytest

import harness
from ctilec import Status
from harness import assert_same, integers, run

pytestmark = pytest.mark.conformance
UNWRITTEN = harness.poison((), "i32")


def taken(x, ids):
    inside = (ids >= 0) & (ids < x.shape[1])
    return np.where(inside, np.take_along_axis(x, np.where(inside, ids, 0), 1), 0)


# Each is a matrix made of x[M, N], of which N is a multiple of 6.
FORMS = {
    "x + iota(N) * extent(x, 0)": lambda x: x + np.arange(x.shape[1]) * len(x),
    "sum(x + 1, 1) + sum(x + 1, 0)": lambda x: (x + 1).sum(1)[:, None] + (x + 1).sum(0),
    "amax(x - 9, 1) * amin(x + 9, 0)": lambda x: (x - 9).max(1)[:, None] * (x + 9).min(0),
    "i32(amax(f32(x) - 9, 1) * amin(f32(x) + 9, 0))": lambda x: (
        (x - 9).max(1)[:, None] * (x + 9).min(0)
    ),
    "argmax(-abs(x) - 1, 1) + argmin(abs(x), 0)": lambda x: (
        abs(x).argmin(1)[:, None] + abs(x).argmin(0)
    ),
    "i32(all((x | 1) == x, 0)) + i32(any(x == 0, 1))": lambda x: (
        (x % 2).all(0) + 1 * (x == 0).any(1)[:, None]
    ),
    "cumsum(x, 1)": lambda x: x.cumsum(1),
    "cumsum(x + 1, 1, reverse = true)": lambda x: (x + 1)[:, ::-1].cumsum(1)[:, ::-1],
    "scan(larger, 0, x - 9, reverse = true)": lambda x: np.maximum.accumulate(x[::-1] - 9)[::-1],
    "sort(x, 0)": lambda x: np.sort(x, 0),
    "argsort(f32(x), 0)": lambda x: np.argsort(x, 0, kind="stable"),
    "flip(x, 1)": lambda x: x[:, ::-1],
    "take(x + 9, N + x, 1)": lambda x: taken(x + 9, x.shape[1] + x),
    "transpose(x)": lambda x: x.T,
    "reshape(x, -1, 2)": lambda x: x.reshape(-1, 2),
    "reshape(permute(reshape(x, M, 3, -1), 2, 0, 1), -1, 3)": lambda x: (
        x.reshape(len(x), 3, -1).transpose(2, 0, 1).reshape(-1, 3)
    ),
    "x[:, N / 2 +: N / 2] - x[:, 0 +: N / 2]": lambda x: np.subtract(*np.hsplit(x, 2)[::-1]),
    "concat(x, x[0 +: 1, :], 0)": lambda x: np.vstack([x, x[:1]]),
    "i32(bitcast(i16, x))": lambda x: x.view(np.int16).astype(int),
    "i32(dot(f16(x + 1), f16(transpose(x + 1))))": lambda x: (x + 1) @ (x + 1).T,
}


@pytest.mark.parametrize("shape", [(3, 6), (5, 84)], ids=str)
@pytest.mark.parametrize("half", range(2))
def test_functions_see_no_padding(device, shape, half):
    """The tensors are larger than the tiles, so that a window which is too long shows."""
    forms, (rows, columns) = list(FORMS)[half::2], shape
    whole = integers((rows + 3, columns + 44))
    wanted = [FORMS[form](whole[:rows, :columns].copy()) for form in forms]
    parameters = "".join(f", y{i}: out i32[A{i}, B{i}]" for i in range(len(forms)))
    stores = "".join(
        f"y{i}[0 +: {len(y)}, 0 +: {y.shape[1]}] = {form};"
        for i, (form, y) in enumerate(zip(forms, wanted, strict=True))
    )
    source = f"""
        fn larger(a, b) {{ return max(a, b); }}
        kernel p(whole: in i32[R, C]{parameters}) {{
            const M, N = {rows}, {columns};
            let x = whole[0 +: M, 0 +: N];
            {stores}
        }}"""
    sizes = {
        f"{c}{i}": n + 3 for i, y in enumerate(wanted) for c, n in zip("AB", y.shape, strict=True)
    }
    made = run(device, source, whole=whole, **sizes)
    for i, (form, y) in enumerate(zip(forms, wanted, strict=True)):
        assert_same(made[f"y{i}"], np.pad(y, (0, 3), constant_values=UNWRITTEN), form)


def test_gathers_scatters_and_atomics_leave_out_the_padding(device):
    source = """
        kernel p(x: in i32[N], y: out i32[N], counts: inout i32[N]) {
            grid i in 0..36 by 12;
            y[i + iota(12)] = x[i +: 12 by 2];
            atomic_add(counts[0 +: 5], 1);
            atomic_add(counts[iota(3) * 0 + 9], 1);
        }"""
    x, counts = integers((80,), low=1, high=9), np.zeros(80, np.int32)
    made = run(device, source, x=x, counts=counts)
    assert_same(made["y"], np.hstack([*(x[i : i + 24 : 2] for i in (0, 12, 24)), [UNWRITTEN] * 44]))
    assert_same(made["counts"], np.pad([3, 3, 3, 3, 3, 0, 0, 0, 0, 9], (0, 70)))


@pytest.mark.parametrize(
    ("rows", "columns", "depth"), [(128, 192, 64), (192, 48, 48), (80, 24, 24)]
)
def test_products(device, rows, columns, depth):
    source = f"""
        kernel p(a: in f16[M, K], b: in f16[N, K], c: out f32[M, N]) {{
            const BM, BN, BK = {rows}, {columns}, {depth};
            grid i in 0..M by BM, j in 0..N by BN;
            var acc = zeros(f32, BM, BN);
            for k in 0..K by BK {{
                acc += dot(a[i +: BM, k +: BK], transpose(b[j +: BN, k +: BK]));
            }}
            c[i +: BM, j +: BN] = acc;
        }}"""
    a, b = integers((200, 168), "f16", 1), integers((232, 168), "f16", 2)
    assert_same(run(device, source, a=a, b=b)["c"], a.astype(float) @ b.astype(float).T)


@pytest.mark.parametrize(("keys", "size"), [(64, 80), (96, 96), (16, 576)])
def test_a_product_that_feeds_another(device, keys, size):
    source = f"""
        kernel p(q: in f16[L, D], k: in f16[S, D], o: out f32[L, D]) {{
            const BM = tune(128, 64, 16);
            grid i in 0..L by BM, part in 0..D by min({size}, 192);
            var acc = zeros(f32, BM, min({size}, 192));
            let queries = q[i +: BM, 0 +: {size}];
            for j in 0..S by {keys} {{
                let s = dot(queries, transpose(k[j +: {keys}, 0 +: {size}]));
                acc = -acc + dot(f16(s > 0), k[j +: {keys}, part +: min({size}, 192)]);
            }}
            o[i +: BM, part +: min({size}, 192)] = acc;
        }}"""
    q, k = integers((70, size), "f16", 1), integers((3 * keys - 5, size), "f16", 2)
    expected = 0
    for part in np.split(k.astype(float), [keys, 2 * keys]):
        expected = (q.astype(float) @ part.T > 0) @ part - expected
    assert_same(run(device, source, q=q, k=k)["o"], expected)


def test_print_and_assert_see_no_padding(device):
    source = """
        kernel p(y: out i32[1]) {
            let x = iota(3)[:, none] * 3 + iota(3);
            assert(x < 9, "only padding is larger");
            print("x", x);
            y[0] = 0;
        }"""
    printed = []
    run(device, source, printed=printed)
    assert printed == ["x: [[0, 1, 2], [3, 4, 5], [6, 7, 8]]"]


@pytest.mark.devices("ref")
def test_tiles_that_are_padded_alike_still_differ(device):
    with harness.raises(Status.COMPILE_ERROR, "i32[80]", "i32[96]"):
        run(device, "kernel p(y: out i32[80]) { y[0 +: 80] = iota(80) + iota(96); }")
