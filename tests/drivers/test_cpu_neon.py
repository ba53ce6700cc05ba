"""The command, built for aarch64 and run under qemu, makes NEON code that agrees with NumPy."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import harness
from harness import assert_close, assert_same, integers, normal
from quantized import decoded, random_rows

FOLDER = harness.BUILD / "aarch64"
IN_BF16 = """kernel product(a: in i8[M, K], b: in i8[K, N], c: out f32[M, N]) {
    c[0 +: 32, 0 +: 64] = dot(bf16(a[0 +: 32, 0 +: 512]), bf16(b[0 +: 512, 0 +: 64]));
}"""


def output_of(*words, env=None):
    done = subprocess.run(words, capture_output=True, text=True, check=False, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@pytest.fixture
def emulated():
    """The words and the environment that start the command."""
    compiler = harness.tool("aarch64-linux-gnu-gcc", "aarch64-conda-linux-gnu-gcc")
    qemu, cmake = harness.tool("qemu-aarch64", "qemu-aarch64-static"), harness.tool("cmake")
    env = {name: os.environ[name] for name in ("PATH", "TILEC_CACHE", "TILEC_VERIFY")}
    cross = ["-DCMAKE_SYSTEM_NAME=Linux", f"-DCMAKE_C_COMPILER={compiler}"]
    output_of(cmake, "-S", harness.ROOT, "-B", FOLDER, "-DCMAKE_BUILD_TYPE=None", *cross, env=env)
    output_of(cmake, "--build", FOLDER, "--target", "tilec_command", "--parallel", "2", env=env)
    loader = Path(output_of(compiler, "-print-file-name=ld-linux-aarch64.so.1")).resolve()
    return [qemu, "-L", loader.parent.parent, FOLDER / "tilec"], env | {"TILEC_CC": compiler}


@pytest.fixture
def run(emulated, tmp_path):
    def run(what, device="cpu:aarch64", **arguments):
        if not what.isidentifier():
            (tmp_path / "test.tile").write_text(what)
            what = tmp_path / "test.tile"
        for name, value in arguments.items():
            if isinstance(value, np.ndarray):
                arguments[name] = tmp_path / f"{name}.npy"
                np.save(arguments[name], value)
        given = [f"{name}={value}" for name, value in arguments.items()]
        words, env = emulated
        out = tmp_path / "out"
        output_of(*words, "run", what, "--device", device, "--out", out, *given, env=env)
        return {path.stem: np.load(path) for path in out.iterdir()}

    return run


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def check_operations(run):
    a, b = integers((70, 300), "f16"), integers((300, 50), "f16")
    assert_same(run("matmul", a=a, b=np.asfortranarray(b))["c"], a.astype("f8") @ b.astype("f8"))

    q, k, v = normal((1, 2, 40, 24)), normal((1, 1, 70, 24)), normal((1, 1, 70, 24), seed=1)
    scores = q.astype("f8") @ k.swapaxes(2, 3) / np.sqrt(24)
    expected = softmax(np.where(np.tri(40, 70, 30, bool), scores, -np.inf)) @ v
    assert_close(run("attention", q=q, k=k, v=v, causal="true")["o"], expected, 1e-4)

    x, other = normal((5, 203)), normal((5, 203), seed=1)
    wide = x.astype("f8")
    squares = (wide * wide).sum(-1, keepdims=True)
    expected = wide / np.sqrt(squares / 203 + 1e-6) * other[0]
    assert_close(run("rms_norm", x=x, weight=other[0])["y"], expected, 1e-4)
    assert_close(run("softmax", x=x)["y"], softmax(wide), 1e-5)
    assert_close(run("swiglu", gate=x, up=other)["y"], wide / (1 + np.exp(-wide)) * other, 1e-4)
    assert_close(run("l2_normalize", x=x)["y"], wide / np.sqrt(squares), 1e-5)
    assert_same(run("argmax", x=x)["ids"], x.argmax(-1))


def check_narrow_products(run):
    a, b = (
        integers((20, 300), "i8", low=-128, high=128),
        integers((300, 50), "i8", 1, low=-128, high=128),
    )
    assert_same(run("matmul", "cpu:aarch64+dot+bf16", a=a, b=b)["c"], a.astype("i8") @ b)
    for rows in (2, len(a)):
        c = run("matmul", "cpu:aarch64+dot+bf16+i8mm", a=a[:rows], b=b)["c"]
        assert_same(c, a[:rows].astype("i8") @ b)
    assert_same(run(IN_BF16, "cpu:aarch64+dot+bf16", a=a, b=b)["c"], a.astype("i8") @ b)

    a[:, ::32] = 127
    x = np.maximum(a[:5, :256], -127).astype("f4")
    for name in "q4_k", "iq4_nl":
        weights = decoded(name, w := random_rows(name, 37, 256))
        c = run("matmul_quant", "cpu:aarch64+dot+bf16", a=x, w=w, format=name, allow_int8="true")[
            "c"
        ]
        assert_close(c, x @ weights.T, 1e-5 * np.abs(x) @ np.abs(weights).T, name)


def check_floats(run):
    edges = [0.0, -0.0, 0.5, 1.5, 2.5, -2.5, 1e-7, 65520.0, 3e9, -3e9, np.inf, -np.inf, np.nan]
    x, y = (grid.ravel().astype("f4") for grid in np.meshgrid(edges, edges))
    a, b = x.astype("f8"), y.astype("f8")
    exact = {
        "min(a, b)": np.fmin(x, y),
        "max(a, b)": np.fmax(x, y),
        "floor(a)": np.floor(x),
        "ceil(a)": np.ceil(x),
        "round(a)": np.rint(x),
        "sqrt(a)": np.sqrt(x),
        "a / b": x / y,
        "fma(a, b, a)": (a * b + a).astype("f4"),
        "a <= b ? abs(a) : -b": np.where(x <= y, np.abs(x), -y),
        "f32(f16(a))": x.astype("f2"),
        "f32(i32(a))": np.nan_to_num(a).clip(-(2**31), 2**31 - 1).astype("i4").astype("f4"),
    }
    close = {"exp(a)": np.exp(a).astype("f4"), "tanh(a)": np.tanh(a), "rsqrt(a)": 1 / np.sqrt(a)}
    z = run(elementwise("f32", [*exact, *close]), x=x, y=y)["z"]
    for row, (text, expected) in zip(z, (exact | close).items(), strict=True):
        bound = 0 if text in exact else 3e-5 * np.fmax(1, np.abs(expected))
        assert_close(row, expected, bound, text)


def check_integers(run):
    edges = [0, 1, -1, 7, -7, 33, 200, 2**31 - 1, -(2**31)]
    x, y = (grid.ravel().astype("i4") for grid in np.meshgrid(edges, edges))
    quotient = np.where(y == 0, 0, np.trunc(x / y)).astype("i8").astype("i4")
    exact = {
        "a * b + a": x * y + x,
        "a / b": quotient,
        "a % b": x - quotient * y,
        "a << b": x << (y & 31),
        "a >> b": x >> (y & 31),
        "min(abs(a), b)": np.minimum(np.abs(x), y),
        "i32(i8(a)) + i32(u16(b))": x.astype("i1").astype("i4") + y.astype("u2"),
        "i32(i64(a) * i64(b) >> 32)": x.astype("i8") * y >> 32,
    }
    z = run(elementwise("i32", list(exact)), x=x, y=y)["z"]
    for row, (text, expected) in zip(z, exact.items(), strict=True):
        assert_same(row, expected, text)


def elementwise(dtype, expressions):
    stores = "".join(f"z[{n}, i +: 32] = {text};\n" for n, text in enumerate(expressions))
    rows = len(expressions)
    return f"""kernel each(x: in {dtype}[N], y: in {dtype}[N], z: out {dtype}[{rows}, N]) {{
        grid i in 0..N by 32;
        let a = x[i +: 32];
        let b = y[i +: 32];
        {stores}
    }}"""


def test_neon(run):
    """One test, so that no two processes build in the folder at once."""
    with np.errstate(all="ignore"):
        check_floats(run)
        check_integers(run)
    check_operations(run)
    check_narrow_products(run)
