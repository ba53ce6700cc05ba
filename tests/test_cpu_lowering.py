"""What the CPU lowering decides: fusing, sharing buffers, deferring products and keeping panels."""

import random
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
def test_a_loop_that_outgrows_its_shelves(device):
    check_gated(device, "f32", "f32", (2, 2, 1), (1, 5, 11, 4096 + 37))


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


# ---- Random programs, against the reference ----


class Program:
    """Random statements over i32 and f32 tiles of rank 2. Values stay small, and so exact."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.type = self.random.choice(["i32", "f32"])
        self.lines, self.tiles, self.names = [], [], 0

    def extent(self):
        return self.random.choice([1, 2, 4, 16, 16, 32, 32, 64])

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
             w: in u16[N], d: in f64[N]) {
    let whole = b[0 +: 64] + u[0 +: 64] + s[0 +: 64] + w[0 +: 64];
    let t = transpose(x[0 +: 64, 0 +: 64]) + f32(whole) + h[0 +: 64];
    let v = min(floor(t), ceil(t)) + round(sqrt(t)) * exp2(t);
    x[0 +: 64, 0 +: 64] = dot(v, t);
    h[0 +: 64] = f16(reshape(amax(v, 1), 64));
    b[0 +: 64] = i8(d[0 +: 64] < 1.0 ? whole : 0);
}
"""


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(("target", "register"), [("x86-64-v3", "ymm"), ("x86-64-v4", "zmm")])
def test_code_builds_without_warnings(compiler, target, register, tmp_path):
    if harness.open_device("cpu").target == "aarch64":
        pytest.skip("the compilers here are not for x86-64")
    (tmp_path / "kernel.c").write_text(harness.find_kernel(EVERY_INSTRUCTION).emit(target))
    flags = ["-std=c11", "-O1", f"-march={target}", "-Wall", "-Wno-unused", "-Werror"]
    for words in [[*flags, "-S", "kernel.c"], ["-c", "kernel.s"]]:
        subprocess.run([harness.tool(compiler), *words], check=True, cwd=tmp_path)
    lines = (tmp_path / "kernel.s").read_text().splitlines()
    assert any("vfmadd" in line and register in line for line in lines)
