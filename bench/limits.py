"""Times the refusal of a source that passes each limit in docs/language.md, under a cap on memory.

The time is the CPU's, for the whole of `tilec emit`.
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

MEMORY_CAP = 384 << 20


def in_kernel(body: str, threads: str = "") -> str:
    return f"kernel k(x: in f32[M, N], y: out f32[M, N], n: i32) {threads} {{ {body} }}"


def listed(pattern: str, count: int, between: str = ", ") -> str:
    return between.join(pattern.format(i, i + 1) for i in range(count))


def calls(body: str, depth: int) -> str:
    functions = listed(f"fn g{{0}}(a) {{{{ return {body}; }}}}", depth, "\n")
    return f"{functions} fn g{depth}(a) {{ return a; }} kernel k(n: i32) {{ g0(n); }}"


def repeated(statement: str, count: int, value: str = "x[0 +: 16, 0 +: 16]") -> str:
    return f"var v = {value}; for const i in 0..{count} {{ {statement} }}"


LONG_FORMULA = "let a = N" + " * M" * 400 + ";"
MANY_CHOICES = listed("const A{} = tune(1, 2);", 16, " ")

# Each source, and some words of its error. These are mistakes on any device.
MISTAKES = {
    "source": (" " * 2**20 + "\n", "1048576"),
    "name": (f"kernel {'k' * 201}() {{}}", "limit of 200"),
    "parentheses": (in_kernel("let a = " + "(" * 10**5), "limit of 256"),
    "signs": (in_kernel("let a = " + "-" * 10**5), "limit of 256"),
    "choices": (in_kernel("let a = " + "true ? 1 : " * 10**4), "limit of 256"),
    "subscripts": (in_kernel("let a = x" + "[0]" * 10**5), "limit of 256"),
    "blocks": (in_kernel("if true {" * 10**4), "limit of 256"),
    "branches": (in_kernel("if n > 0 {" * 65 + "}" * 65), "limit of 64"),
    "inlining": (calls("g{1}(a)", 40), "limit of 32"),
    "inlined nesting": (calls("-" * 100 + "g{1}(a)", 30), "limit of 256"),
    "inlined size": (calls("g{1}(a) + g{1}(a)", 30), "limit of 200000"),
    "unrolling": (in_kernel(repeated("v = v * v + 1;", 2**30)), "limit of 200000"),
    "nested unrolling": (in_kernel("for const i in 0..9 {" * 30 + "}" * 30), "limit of 200000"),
    "unrolled scans": (in_kernel(repeated("v = scan(max, 0, v);", 16000)), "limit of 200000"),
    "unrolled sorts": (in_kernel(repeated("v = sort(v, 0);", 16000)), "limit of 200000"),
    "unrolled prints": (in_kernel(repeated('print("v", v);', 30000)), "limit of 200000"),
    "unrolled sums": (
        in_kernel(repeated("v = group_sum(v);", 16000, "thread_id()"), "threads(64)"),
        "limit of 200000",
    ),
    "unrolled requires": (
        in_kernel(LONG_FORMULA + repeated("require a != i + 7;", 20000)),
        "limit of 200000",
    ),
    "host steps": (in_kernel("const A = N" + " * M" * 600 + ";"), "limit of 512"),
    "parameters": (f"kernel k({listed('a{}: i32', 64)}) {{}}", "63 parameters"),
    "function parameters": (f"fn f({listed('a{}', 64)}) {{}}", "63 parameters"),
    "views": (in_kernel(repeated("let a = view(x, f32, max(N, -i));", 64)), "63 parameters"),
    "types": (f"kernel k<{listed('T{}', 9)}>() {{}}", "8 type parameters"),
    "named tunes": (in_kernel(listed("const A{} = tune(1);", 17, " ")), "16 uses"),
    "tunes": (in_kernel(f"const A = {listed('tune(1)', 17, '+')};"), "16 uses"),
    "printed tile": (in_kernel('print("v", iota(1 << 17));'), "65536"),
}

# Other choices of `tune` could mend these, so the compiler goes on to try them.
MISFITS = {
    "tile": (in_kernel("let a = iota(1 << 21);"), "limit of 1048576 elements"),
    "combinations": (in_kernel(MANY_CHOICES + "let a = iota(1 << 21);"), "after 256 combinations"),
    "long combinations": (
        in_kernel(MANY_CHOICES + repeated("v = v * v + 1;", 20000) + "let a = iota(1 << 21);"),
        "gave up after 2 combinations",
    ),
    "operations": (
        in_kernel(repeated("v = erf(v);", 20000) + "y[0 +: 16, 0 +: 16] = v;"),
        "limit of 1048576 operations",
    ),
}


def refusal(command: Path, source: str) -> tuple[str, float]:
    """The command's message, and its time."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "large.tile")
        path.write_text(source)
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        done = subprocess.run(
            [command, "emit", path, "--target", "sm_90a"],
            capture_output=True,
            text=True,
            check=False,
            env={name: value for name, value in os.environ.items() if name != "TILEC_VERIFY"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP)),
        )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode != 1:
        raise RuntimeError(f"tilec ended with {done.returncode}\n{done.stderr}")
    return done.stderr, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    command = Path(__file__).resolve().parent.parent / "build" / "tilec"
    for name, (source, words) in (MISTAKES | MISFITS).items():
        message, seconds = refusal(command, source)
        if words not in message:
            sys.exit(f"{name} is refused for another reason: {message}")
        print(f"{name:20} {seconds * 1e3:5.0f} ms")


if __name__ == "__main__":
    main()
