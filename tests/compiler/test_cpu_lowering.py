"""What the CPU lowering decides: fusing, sharing buffers, deferring products and keeping panels."""

import random
import re
import subprocess

import numpy as np
import pytest

import ctilec
import harness
from harness import assert_same, integers, run

pytestmark = pytest.mark.devices("cpu*")

# ---- Buffers ----

CARRIED = """
kernel carried(x: in i32[32, 32], y: in i32[32, 32], p: out i32[32, 32], q: out i32[32, 32],
               n: i32) {
    var a = x[0 +: 32, 0 +: 32];
    var b = y[0 +: 32, 0 +: 32];
    var left = n;
    LOOP { BODY left -= 1; }
    p[0 +: 32, 0 +: 32] = a;
    q[0 +: 32, 0 +: 32] = b;
}
"""


@pytest.mark.few_devices
@pytest.mark.parametrize("loop", ["for k in 0..n", "while left > 0"])
@pytest.mark.parametrize(
    ("body", "step"),
    [
        ("let old = a; a = b; b = old + transpose(b);", lambda a, b: (b, a + b.T)),
        ("a = transpose(a) + 1; b = b + a;", lambda a, b: (a.T + 1, b + a.T + 1)),
        ("let old = a; a = b + dot(a, b); b = old;", lambda a, b: (b + a @ b, a)),
        ("a += dot(a, b); b = b + sum(b, 0);", lambda a, b: (a + a @ b, b + b.sum(0, "i4"))),
    ],
    ids=["swap", "turn", "trade", "self"],
)
def test_carried_tiles_change_at_once(device, loop, body, step):
    a, b = integers((32, 32), seed=1), integers((32, 32), seed=2)
    result = run(device, CARRIED.replace("LOOP", loop).replace("BODY", body), x=a, y=b, n=3)
    for _ in range(3):
        a, b = step(a, b)
    assert_same(result["p"], a)
    assert_same(result["q"], b)


def test_a_load_is_not_fused_past_a_store(device):
    source = """kernel shift(x: inout i32[N], y: out i32[N]) {
        let old = x[0 +: 64];
        x[1 +: 64] = old + 1;
        y[0 +: 64] = old * 100 + x[0 +: 64];
    }"""
    x = integers((64,))
    shifted = np.concatenate([x[:1], x[:-1] + 1])
    result = run(device, source, x=x)
    assert_same(result["x"], shifted)
    assert_same(result["y"], x * 100 + shifted)


@pytest.mark.few_devices
def test_a_chain_longer_than_a_sweep_takes(device):
    source = "kernel chain(x: in i32[N], y: out i32[N]) { var a = x[0 +: 16]; %s y[0 +: 16] = a; }"
    expected = x = integers((16,))
    for _ in range(150):
        expected = expected * 3 ^ 5
    assert_same(run(device, source % ("a = a * 3 ^ 5;" * 150), x=x)["y"], expected)


def test_too_much_code_is_refused():
    source = """kernel long(x: in f32[N], y: out f32[N]) {
        grid i in 0..N by 64;
        var v = x[i +: 64];
        for const j in 0..15000 { v += x[i + j +: 64]; }
        y[i +: 64] = v;
    }"""
    with harness.raises(ctilec.Status.TOO_LARGE, "lines of C"):
        harness.find_kernel(source).emit("x86-64-v3")


def test_too_many_large_tiles_are_refused():
    loads = "".join(f"let t{i} = x[{i} +: 1048576];" for i in range(40))
    total = " + ".join(f"t{i}" for i in range(40))
    source = f"kernel large(x: inout f64[N]) {{ {loads} x[0 +: 1048576] = {total}; }}"
    with harness.raises(ctilec.Status.TOO_LARGE, "f64[1048576]", "256 MiB"):
        harness.find_kernel(source).emit("x86-64-v3")


# ---- Products ----

GATED = """
kernel gated<T>(x: in T[B, M, K], u: in T[K, N], v: in T[B, N, K], y: out accum(T)[B, M, N],
                const BM: i32, const BN: i32, const BK: i32) {
    grid b in 0..B, i in 0..M by BM, j in 0..N by BN;
    var first = zeros(accum(T), BM, BN);
    var second = zeros(accum(T), BM, BN);
    for k in 0..K by BK {
        let rows = x[b, i +: BM, k +: BK];
        first += dot(rows, u[k +: BK, j +: BN]);
        second += dot(rows, transpose(v[b, j +: BN, k +: BK]));
        second += dot(rows, u[k +: BK, j +: BN]);
    }
    y[b, i +: BM, j +: BN] = first - second * 2;
}
"""


def check_gated(device, dtype, wide, tiles, shape, seed=0):
    b, m, n, k = shape
    x, u, v = (integers(s, dtype, seed) for s in [(b, m, k), (k, n), (b, n, k)])
    source = GATED.replace("out accum(T)", f"out {wide}")
    y = run(device, source, x=x, u=u, v=v, **dict(zip(["BM", "BN", "BK"], tiles, strict=True)))["y"]
    x, u, v = (array.astype(np.float64) for array in (x, u, v))
    assert_same(y, x @ u - 2 * (x @ v.transpose(0, 2, 1) + x @ u))


@pytest.mark.parametrize(
    ("dtype", "wide", "tiles"),
    [
        ("f32", "f32", (32, 32, 32)),
        ("bf16", "f32", (16, 64, 16)),
        ("i8", "i32", (2, 16, 64)),
        ("f64", "f64", (8, 2, 4)),
    ],
)
def test_products_that_share_a_loop(device, dtype, wide, tiles):
    """Each launch has other data, so a panel that was kept from the last one would show."""
    for seed, shape in enumerate(
        [(2, 70, 170, 300), (2, 70, 170, 300), (1, 1, 9, 1), (3, 5, 70, 0)]
    ):
        check_gated(device, dtype, wide, tiles, shape, seed)


@pytest.mark.few_devices
def test_a_loop_that_outgrows_its_caches(device):
    check_gated(device, "f32", "f32", (2, 2, 1), (1, 5, 11, 4096 + 37))
    check_gated(device, "f32", "f32", (64, 64, 64), (1, 70, 70, 1024 + 200))  # for few programs


def test_panels_are_not_kept_from_a_tensor_that_changes(device):
    source = """kernel power(a: in f32[16, 64], b: inout f32[64, 16]) {
        for round in 0..3 {
            var acc = zeros(f32, 16, 16);
            for k in 0..64 by 16 { acc += dot(a[0 +: 16, k +: 16], b[k +: 16, 0 +: 16]); }
            b[0 +: 16, 0 +: 16] = acc;
        }
    }"""
    a, b = integers((16, 64), "f32"), integers((64, 16), "f32")
    result = run(device, source, a=a, b=b)["b"]
    for _ in range(3):
        b[:16] = a @ b
    assert_same(result, b)


def test_panels_follow_the_bounds_of_their_loop(device):
    source = """kernel band(a: in f32[M, K], b: in f32[K, 16], c: out f32[M, 16]) {
        grid i in 0..M by 16;
        var acc = zeros(f32, 16, 16);
        for k in i / 64 * 16..i + 16 by 16 { acc += dot(a[i +: 16, k +: 16], b[k +: 16, 0 +: 16]); }
        c[i +: 16, 0 +: 16] = acc;
    }"""
    a, b = integers((400, 400), "f32"), integers((400, 16), "f32")
    row, k = np.ogrid[:400, :400]
    band = (k >= row // 64 * 16) & (k < row // 16 * 16 + 16)
    assert_same(run(device, source, a=a, b=b)["c"], (a * band) @ b)


# ---- Work that is left out past an edge ----


@pytest.mark.few_devices
def test_a_product_is_whole_where_more_than_its_store_sees_it(device):
    """Through a sum of its columns, a store that moves, and an operand that programs share."""
    source = """kernel seen(a: in f32[32, 32], y: out f32[M, N], sums: out f32[32, 1],
                            moved: out f32[2, M, 32], shared: out f32[3, 32, W]) {
        grid i in 0..3;
        let x = a[0 +: 32, 0 +: 32];
        let square = dot(x, x);
        y[0 +: 32, 0 +: 32] = square;
        sums[0 +: 32, 0 +: 1] = sum(square, 1);

        var carried = zeros(f32, 32, 32);
        for n in 0..3 {
            let start = 2 - 12 * n;
            let next = dot(x, x + f32(n));
            moved[n - 1, start +: 32, 0 +: 32] = carried;
            carried = next;
        }

        var acc = zeros(f32, 32, 32);
        for k in 0..2 { acc += dot(x, dot(x + f32(k), x)); }
        shared[i, 0 +: 32, -14 * i +: 32] = acc;
    }"""
    a = integers((32, 32), "f32")
    result = run(device, source, a=a, M=3, N=2, W=2)
    assert_same(result["y"], (a @ a)[:3, :2])
    assert_same(result["sums"], (a @ a).sum(1, keepdims=True))
    assert_same(result["moved"], np.stack([(a @ a)[10:13], (a @ (a + 1))[22:25]]))
    total = a @ (2 * a + 1) @ a
    assert_same(result["shared"], np.stack([total[:, at : at + 2] for at in (0, 14, 28)]))


@pytest.mark.few_devices
def test_padding_counts_unless_both_factors_are_zero(device):
    source = """kernel padded(a: in f32[16, K], b: in f32[L, 16], c: out f32[16, 16],
                              sums: out f32[3, 16, 1]) {
        let x = a[0 +: 16, 0 +: 256];
        c[0 +: 16, 0 +: 16] = dot(x, b[0 +: 256, 0 +: 16]);
        sums[0, 0 +: 16, 0 +: 1] = sum(x * transpose(b[0 +: 256, 0 +: 16]), 1);
        sums[1, 0 +: 16, 0 +: 1] = sum(x + 1.0, 1);
        sums[2, 0 +: 16, 0 +: 1] = sum(iota(256) < K ? -0.0 * abs(x) : 0.0, 1);
    }"""
    a, b = integers((16, 32), "f32"), integers((200, 16), "f32")
    b[150, 3] = np.inf
    result = run(device, source, a=a, b=b)
    expected = np.where(np.arange(16) == 3, np.nan, a @ b[:32])
    assert_same(result["c"], expected)
    assert_same(result["sums"][0, :, 0], expected.diagonal())
    assert_same(result["sums"][1, :, 0], a.sum(1) + 256)
    assert not np.signbit(result["sums"][2]).any()


def test_masks_that_cut_rows_off(device):
    source = """kernel cut(x: in f32[8, 256], y: out f32[8, 256], sums: out f32[8, 1],
                           columns: out f32[2, 32], start: i32, limit: i32) {
        let tile = x[0 +: 8, 0 +: 256];
        let kept = start + iota(256) < limit;
        y[0 +: 8, 0 +: 256] = kept ? tile : 7.0;
        sums[0 +: 8, 0 +: 1] = sum(kept ? tile / 0.5 : 0.0, 1);
        let rows = reshape(start + iota(64) < limit, 64, 1);
        columns[0 +: 1, 0 +: 32] = sum(rows ? reshape(tile, 64, 32) : 0.0, 0);
        let first = reshape(iota(64) < limit, 64, 1);
        columns[1 +: 1, 0 +: 32] = sum(first ? reshape(tile, 64, 32) : 0.0, 0);
    }"""
    x = integers((8, 256), "f32")
    for start, limit in [(0, 41), (5, 3), (-30, 9), (0, -1), (-90, -50), (2**31 - 20, 2**31 - 9)]:
        kept = (start + np.arange(256)).astype(np.int32) < limit
        result = run(device, source, x=x, start=start, limit=limit)
        assert_same(result["y"], np.where(kept, x, 7))
        assert_same(result["sums"][:, 0], 2 * x[:, kept].sum(1))
        assert_same(result["columns"][0], x.reshape(64, 32)[kept[:64]].sum(0))
        assert_same(result["columns"][1], x.reshape(64, 32)[: max(limit, 0)].sum(0))


# ---- Reductions and streams ----


def test_extremes_skip_nan(device):
    source = """kernel ends(x: in f32[16, 256], rows: out f32[2, 16, 1], lanes: out f32[1, 16]) {
        let tile = x[0 +: 16, 0 +: 256];
        rows[0, 0 +: 16, 0 +: 1] = amax(tile, 1);
        rows[1, 0 +: 16, 0 +: 1] = amin(tile, 1);
        lanes[0 +: 1, 0 +: 16] = amin(x[0 +: 16, 0 +: 16], 0);
    }"""
    x = integers((16, 256), "f32")
    x[:4], x[:, 5] = np.nan, np.nan
    x[1, 77], x[2, 0], x[3, 255] = -np.inf, np.inf, 2
    result = run(device, source, x=x)
    assert_same(result["rows"][..., 0], np.stack([np.fmax.reduce(x, 1), np.fmin.reduce(x, 1)]))
    assert_same(result["lanes"][0], np.fmin.reduce(x[:, :16], 0))


@pytest.mark.few_devices
def test_a_tile_that_is_read_before_its_reduction(device):
    source = """kernel early(x: in f32[1, 256], y: out f32[1, 256]) {
        let halves = x[0 +: 1, 0 +: 256] / 2.0;
        let first = reshape(halves, 256)[0];
        y[0 +: 1, 0 +: 256] = halves * sum(halves - first, 1);
    }"""
    x = integers((1, 256), "f32")
    assert_same(run(device, source, x=x)["y"], x / 2 * (x / 2 - x[0, 0] / 2).sum())


@pytest.mark.unsanitized
@pytest.mark.few_devices
def test_a_huge_output_is_streamed_whatever_its_alignment(device):
    """The odd length gives the rows every alignment."""
    source = """kernel count(y: out i32[M, N]) {
        grid i in 0..M, j in 0..N by 1024;
        y[i, j +: 1024] = i * N + j + iota(1024);
    }"""
    y = run(device, source, M=2048, N=4099)["y"]
    assert np.array_equal(y.ravel(), np.arange(y.size, dtype=np.int32))


# ---- Random programs, against the reference ----


class Program:
    """Random statements over i32 and f32 tiles of rank 2. Values stay small, and so exact."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.type = self.random.choice(["i32", "f32"])
        self.lines, self.tiles, self.names = [], [], 0

    def extent(self):
        return self.random.choice([1, 2, 4, 8, 16, 16, 32, 32, 64, 128, 256])

    def name(self):
        self.names += 1
        return f"t{self.names}"

    def small(self, text):
        return f"{self.type}(i32({text}) & 7)"

    def leaf(self, rows, columns, at):
        known = [name for name, shape in self.tiles if shape == (rows, columns)]
        if known and self.random.random() < 0.7:
            return self.random.choice(known)
        i, j = (self.random.choice([*at, "0", "-3", "21"]) for _ in range(2))
        return self.random.choice(
            [
                f"x[{i} +: {rows}, {j} +: {columns}]",
                f"pad(z[{i} +: {rows} until 30, {j} +: {columns}], 3)",
                f"x[iota({rows}) * 3 - {i}, {j} +: {columns}]",
                f"x[{i} +: {rows}, iota({columns}) ^ 5]",
                f"{self.type}(reshape(iota({rows * columns}) & 7, {rows}, {columns}))",
            ]
        )

    def tile(self, rows, columns, at, depth=3):
        if depth == 0 or max(rows, columns) > 256:
            return self.leaf(rows, columns, at)

        def sub(r=rows, c=columns):
            return self.tile(r, c, at, depth - 1)

        k, f = self.extent(), self.random.choice(["sum", "amax", "amin"])
        forms = [
            lambda: self.leaf(rows, columns, at),
            lambda: self.small(f"{sub()} * {sub()} + {sub(1)} - {sub(c=1)}"),
            lambda: f"({sub()} < {sub()} ? {sub()} : {sub(1, 1)})",
            lambda: f"(iota({columns}) + {at[-1]} < {k + 3} ? {sub()} : 0)",
            lambda: f"transpose({sub(columns, rows)})",
            lambda: f"reshape({sub(columns, rows)}, {rows}, {columns})",
            lambda: f"({sub(2 * rows, 2 * columns)})[{rows} +: {rows}, {columns} +: {columns}]",
            lambda: self.small(f"{sub()} + {f}({sub(k)}, 0) + {f}({sub(c=k)}, 1)"),
            lambda: self.small(f"cumsum({sub()}, {k % 3 % 2})"),
            lambda: self.small(f"{sub()} + dot({sub(c=k)}, {sub(k)})"),
        ]
        if rows > 1:
            forms.append(lambda: f"concat({sub(rows // 2)}, {sub(rows // 2)}, 0)")
        if columns > 1:
            forms.append(lambda: f"concat({sub(c=columns // 2)}, {sub(c=columns // 2)}, 1)")
        return self.random.choice(forms)()

    def statements(self, variables, at, depth):
        visible = len(self.tiles)
        for _ in range(self.random.randint(1, 3)):
            name, (rows, columns) = self.random.choice(variables)
            kind, k = self.random.randrange(6 if depth else 4), self.extent()
            if kind == 0:
                self.lines.append(f"let {self.name()} = {self.tile(rows, columns, at, 1)};")
                self.tiles.append((f"t{self.names}", (rows, columns)))
            elif kind in (1, 2):
                self.lines.append(f"{name} = {self.tile(rows, columns, at, kind)};")
            elif kind == 3:
                left, right = self.tile(rows, k, at, 1), self.tile(k, columns, at, 1)
                self.lines.append(f"{name} += dot({self.small(left)}, {self.small(right)});")
            elif kind == 4:
                counter = self.name()
                self.lines.append(f"for {counter} in 0..{self.random.choice(at)} + 19 by 7 {{")
                self.statements(variables, [*at, counter], depth - 1)
                self.lines.append("}")
            else:
                self.lines.append(f"if {at[-1]} % 2 == 0 {{")
                self.statements(variables, at, depth - 1)
                self.lines.append("}")
        del self.tiles[visible:]

    def source(self):
        shapes = [(self.extent(), self.extent()) for _ in range(2)]
        for shape in [*shapes, shapes[0]]:
            self.lines.append(f"var {self.name()} = {self.leaf(*shape, ['i', 'j'])};")
            self.tiles.append((f"t{self.names}", shape))
        self.lines.append("for k in 0..i + 20 by 9 {")
        self.statements(list(self.tiles), ["i", "j", "k"], 2)
        self.lines.append("}")
        for n, (name, (rows, columns)) in enumerate(self.tiles):
            self.lines.append(f"y[{n}, i, j, -1 +: {rows}, 0 +: {columns}] = {name};")
        head = "kernel mixed<T>(x: in T[A, B], z: in T[C, D], y: inout T[3, 3, 5, E, F]) {"
        return "\n".join([head, "grid i in 0..3, j in 0..5;", *self.lines, "}"])


def check_random_program(device, seed):
    program = Program(seed)
    source = program.source()
    arrays = {
        "x": integers((70, 75), program.type, seed),
        "z": integers((50, 80), program.type, seed)[:, :: 1 + seed % 2].T,
        "y": np.zeros((3, 3, 5, 60, 61), ctilec.to_dtype(program.type)),
    }
    expected = run(harness.open_device("ref"), source, **arrays)["y"]
    assert_same(run(device, source, **arrays)["y"], expected, source)


@pytest.mark.spread(1)
@pytest.mark.parametrize("seed", range(8))
def test_random_programs(device, seed):
    check_random_program(device, seed)


# ---- The code itself ----


EVERY_INSTRUCTION = """
kernel every(x: inout f32[64, 64], h: inout f16[N], b: inout i8[N], u: in u8[N], s: in i16[N],
             w: in u16[N], d: in f64[N], y: out f16[N]) {
    let whole = b[0 +: 64] + u[0 +: 64] + s[0 +: 64] + w[0 +: 64];
    let t = transpose(x[0 +: 64, 0 +: 64]) + f32(whole) + h[0 +: 64];
    let v = min(floor(t), ceil(t)) + round(sqrt(t)) * exp2(t);
    x[0 +: 64, 0 +: 64] = dot(v, t);
    h[0 +: 64] = f16(reshape(amax(v, 1), 64));
    b[0 +: 64] = i8(d[0 +: 64] < 1.0 ? whole : 0);
    y[0 +: 1024] = f16(s[0 +: 1024]);
    let bytes = reshape(b[0 +: 4096], 64, 64);
    let runs = sum(i32(bytes) * i32(reshape(b[0 +: 128], 2, 64, 1)), 1);
    x[0 +: 64, 0 +: 64] += f32(dot(bytes, bytes) + runs[0 +: 1, 0, :]) + dot(bf16(v), bf16(t));
}
"""


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    ("target", "instructions"),
    [
        ("x86-64-v3", ["vfmadd.*ymm", "vpmaddwd", "vpmaddubsw"]),
        ("x86-64-v3+vnni", ["vpdpwssd.*ymm", "vpdpbusd.*ymm"]),
        ("x86-64-v4+vnni+bf16", ["vfmadd.*zmm", "vpdpbusd.*zmm", "vdpbf16ps"]),
        ("x86-64-v4+vnni+bf16+amx", ["tdpbssd", "tdpbf16ps", "sttilecfg"]),
    ],
)
def test_code_builds_without_warnings(compiler, target, instructions, tmp_path):
    if harness.open_device("cpu").target.startswith("aarch64"):
        pytest.skip("the compilers here are not for x86-64")
    (tmp_path / "kernel.c").write_text(harness.find_kernel(EVERY_INSTRUCTION).emit(target))
    flags = ["-std=c11", "-O1", f"-march={target.split('+')[0]}", "-Wall", "-Wno-unused", "-Werror"]
    for words in [[*flags, "-S", "kernel.c"], ["-c", "kernel.s"]]:
        subprocess.run([harness.tool(compiler), *words], check=True, cwd=tmp_path)
    for pattern in instructions:
        assert re.search(pattern, (tmp_path / "kernel.s").read_text()), pattern
