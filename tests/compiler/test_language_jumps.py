"""`return`, `break`, `continue`, and ranges that count down."""

import itertools
import random

import numpy as np
import pytest

from harness import assert_same, integers, run

from .language import array, cases, in_kernel, refused, spread, tile_ir, wide

TOP = 2**31 - 1


class Twins:
    """A random function with jumps, in the language and in Python. `trace` records its path."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), itertools.count(1)
        self.tile, self.python = [], []
        self.block(1, 3, ["n"], in_loop=False)
        self.add(1, "return trace, -1;", "return trace, -1")

    def add(self, depth, tile, python):
        self.tile.append(tile)
        self.python += ["    " * depth + python] * bool(python)

    def condition(self, names):
        if self.random.random() < 0.2:
            return f"{self.random.randrange(2)} == 1"
        name = self.random.choice([*names, "trace"])
        return f"({name} + {self.random.randrange(4)}) % {self.random.randint(2, 4)} == 0"

    def block(self, depth, room, names, in_loop):
        for _ in range(self.random.randint(1, 3)):
            step = f"trace = (trace * 7 + {self.random.choice(names)} + {depth}) % 10007"
            self.add(depth, f"{step};", step)
            if room:
                self.random.choice([self.branch, self.loop])(depth, room, names, in_loop)
        if depth > 1 and self.random.random() < 0.3:
            jumps = [f"return trace, {next(self.numbers)}"] + ["break", "continue"] * 2 * in_loop
            jump = self.random.choice(jumps)
            self.add(depth, f"{jump};", jump)

    def branch(self, depth, room, names, in_loop):
        arms = self.random.choice([1, 1, 1, 2, 3, 18 * (room == 1) or 1])
        for arm in range(arms):
            test = self.condition(names) if arms < 9 else f"trace % 19 == {arm}"
            if arm and arm == arms - 1 and self.random.random() < 0.5:
                self.add(depth, "else {", "else:")
            else:
                tile, python = ("else if", "elif") if arm else ("if", "if")
                self.add(depth, f"{tile} {test} {{", f"{python} {test}:")
            self.block(depth + 1, room - 1, names, in_loop)
            self.add(depth, "}", "")

    def loop(self, depth, room, names, in_loop):
        i, kind = f"k{next(self.numbers)}", self.random.choice(["for", "for const", "while"])
        if kind == "while":
            self.add(depth, f"var {i} = 0;", f"{i} = 0")
            self.add(depth, f"while {i} < n % 4 {{", f"while {i} < n % 4:")
            self.add(depth + 1, f"{i} += 1;", f"{i} += 1")
        else:
            end = "n % 5" if kind == "for" else "2"
            low, high, step = self.random.choice([(0, end, 1), (end, -1, -2), (end, 0, -1)])
            head = f"{kind} {i} in {low}..{high} by {step} {{"
            self.add(depth, head, f"for {i} in range({low}, {high}, {step}):")
        self.block(depth + 1, room - 1, [*names, i], True)
        self.add(depth, "}", "")


def check_twins(device, seed, threads=""):
    twins, scope = Twins(seed), {}
    exec("\n".join(["def walk(n):", "    trace = 0", *twins.python]), scope)
    body, n = "\n".join(twins.tile), "8 * i + thread_id()" if threads else "i"
    source = f"""fn walk(n) {{ var trace = 0; {body} }}
    kernel k(y: out i32[24, 2]) {threads} {{
        grid i in 0..{3 if threads else 24};
        let trace, exit = walk({n});
        y[{n}, 0] = trace;
        y[{n}, 1] = exit;
    }}"""
    assert_same(run(device, source)["y"], [scope["walk"](n) for n in range(24)], source)


def test_random_jumps_go_where_pythons_do(ref):
    for seed in range(150):
        check_twins(ref, seed)


@pytest.mark.parametrize("threads", ["", "threads(8)"])
def test_random_jumps_on_every_device(device, threads):
    check_twins(device, 5, threads)


def test_tiles_leave_loops_and_calls(device):
    source = """
    fn first_block_over(x, row, N, limit) {
        if limit < 0 { return 7, -2; }
        for j in 0..N by 16 {
            let block = x[row, j +: 16];
            if sum(block, 0) % 2 != 0 { continue; }
            if amax(block, 0) > limit { return block, j; }
        }
        return iota(16), -1;
    }
    kernel k(x: in i16[M, N], y: out i32[M, 16], at: out i32[M]) {
        grid i in 0..M;
        let block, j = first_block_over(x, i, N, 92 + i - 99 * i32(i == 3));
        y[i, 0 +: 16] = block;
        if j == -1 { return; }
        at[i] = j;
    }"""
    x = integers((9, 80), "i16", high=100)
    y, at = np.tile(np.arange(16), (9, 1)), np.full(9, 99)
    for i, j in itertools.product(range(9), range(64, -1, -16)):
        if (block := x[i, j : j + 16]).sum() % 2 == 0 and block.max() > 92 + i:
            y[i], at[i] = block, j
    y[3], at[3] = 7, -2
    got = run(device, source, x=x, at=np.full(9, 99, "i4"))
    assert 99 in at
    assert (at % 16 == 0).any()
    assert_same(got["y"], y)
    assert_same(got["at"], at)


@pytest.mark.few_devices
@pytest.mark.parametrize("loop", ["0..K by 32 { if k >= stop { break; }", "stop - 32..-1 by -32 {"])
def test_products_in_such_loops(device, loop):
    source = f"""kernel k(a: in f16[M, K], b: in f16[K, 64], c: out f32[M, 64]) {{
        if K == 0 {{ return; }}
        grid i in 0..M by 64;
        let stop = i + 64;
        var total = zeros(f32, 64, 64);
        for k in {loop} total += dot(a[i +: 64, k +: 32], b[k +: 32, 0 +: 64]); }}
        c[i +: 64, 0 +: 64] = total;
    }}"""
    a, b = integers((128, 160), "f16"), integers((160, 64), "f16")
    counted = np.arange(160) < (np.arange(128)[:, None] // 64 + 1) * 64
    assert_same(run(device, source, a=a, b=b)["c"], (a * counted).astype("f8") @ b.astype("f8"))


def test_a_stopped_loop_does_not_test_its_condition_again(ref):
    source = """kernel k(tests: inout i32[]) {
        while atomic_add(tests[], 1) < 9 { if tests[] == 3 { break; } }
        while true { if atomic_add(tests[], 10) > 20 { return; } }
        never_compiled();
    }"""
    assert run(ref, source, tests=np.zeros((), "i4"))["tests"] == 33


def test_a_jump_that_is_decided_at_compile_time_leaves_nothing():
    def ir(function, first):
        return tile_ir(f"""fn pick(T, x) {{ {function} }}
        kernel k(x: in f32[N], y: out f32[N], const STOPS: bool = false) {{
            for i in 0..N {{ {first} y[i] = pick(f32, x[i]); }}
        }}""")

    jumpy = ir(
        "for const i in 0..9 { if T == f32 { return -x; } } return not_compiled();",
        "if STOPS && x[i] > 0 { break; }",
    )
    plain = ir("return -x;", "")
    words = [[word for word in text.split() if word.isalpha()] for text in (jumpy, plain)]
    assert words[0] == words[1]
    assert "for" in words[0]


def test_continue_keeps_a_loop_counted():
    ir = tile_ir("kernel k(y: out i32[N]) { for i in 0..N { if i == 3 { continue; } y[i] = 1; } }")
    assert "while" not in ir
    assert ir.count("if ") == 1


def test_a_compile_time_return_gives_any_value(ref):
    source = """fn wider(T) { if T == i8 { return i16; } return T; }
    fn bits(n) { for const i in 0..31 { if 1 << i >= n { return i; } } return 31; }
    kernel k(y: out i32[]) { y[] = sum(iota(bits(200)), 0) + wider(i8)(300); }"""
    assert run(ref, source)["y"] == 328


@spread
@pytest.mark.parametrize(
    ("start", "end", "step"),
    [(8, -3, -4), (5, 5, -1), (2, 9, -1), (TOP, -TOP - 1, -TOP), (-TOP + 2, -TOP - 1, -1)],
)
def test_ranges_that_count_down(device, start, end, step):
    source = """kernel k(y: inout i32[2], order: out i32[4], start: i32, end: i32, const BY: i32) {
        grid i in start..end by BY;
        atomic_add(y[0], 1);
        atomic_add(y[1], i);
        var count = 0;
        for j in start..end by BY { order[count] = j; count += 1; }
    }"""
    points = list(range(start, end, step))
    zeros = {"y": np.zeros(2, "i4"), "order": np.zeros(4, "i4")}
    got = run(device, source, start=start, end=end, BY=step, **zeros)
    assert_same(got["y"], np.array([len(points), sum(points)]).astype("i4"))
    assert_same(got["order"], (points + [0] * 4)[:4])


@wide
@pytest.mark.parametrize(("dtype", "top"), [("i32", TOP), ("u32", 2**32 - 1), ("i64", 2**63 - 1)])
def test_counters_do_not_wrap_in_loops_that_can_stop(device, dtype, top):
    source = """kernel k<I>(y: out I[5], top: I) {
        var count = 0;
        for i in top - 4..top by 3 { if count == 4 { break; } y[count] = i; count += 1; }
        for i in top..0 by -2 { if count == 5 { break; } y[count] = i; count += 1; }
    }"""
    y = run(device, source, I=dtype, top=top)["y"]
    assert_same(y, array([top - 4, top - 1, top, top - 2, top - 4], dtype))


def test_break_and_continue_are_still_names(ref):
    source = """fn continue(break) { return break + 1; }
    kernel k(y: out i32[]) {
        var break = 0;
        for i in 0..9 { break = continue(break); if break == 4 { break; } }
        y[] = break;
    }"""
    assert run(ref, source)["y"] == 4


@cases("""
    kernel k() { @break; }                                      => 'break' must stand in a loop
    fn f() { if true { @continue; } }                           => 'continue' must stand in a loop
    kernel k() { return @1; }                                   => returns no value
    fn f(c) { if c { return @1; } } kernel k(c: bool) { f(c); } => can also reach its end
    fn f(c) { if c { return 1; } @return 1, 2; } kernel k(c: bool) { f(c); } => gives 2 values
    fn f(c) { if c { return @f32; } return f16; } kernel k(c: bool) { f(c); } => at run time
    fn f(c) { if c { return i8(1); } return @f32(1); } kernel k(c: bool) { f(c); } => i8 and f32
    fn f(c) { if c { return iota(2); } return @iota(4); } kernel k(c: bool) { f(c); } => broadcast
    kernel k() threads(64) { if thread_id() > 3 { return; } @barrier(); } => may differ
    kernel k() threads(64) { for i in 0..4 { @barrier(); if thread_id() > i { break; } } } => differ
""")
def test_mistakes(source, words):
    refused(source, *words)


@cases("""
    if n > 0 { return; } @require N > 0;    => nor after a 'return'
    while @true { if false { break; } }     => never ends
    for i in n..0 by @-2147483648 {}        => does not fit i32
""")
def test_mistakes_in_bodies(source, words):
    refused(in_kernel(source), *words)
