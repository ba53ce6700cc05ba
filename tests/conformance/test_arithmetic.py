"""Every operator and function on edge values.

An operand may be a tile, a scalar or a literal, and each takes its own way through the compiler:
vector code, scalar code, algebraic simplification or folding. All must give the same table.
"""

import math
import operator

import ml_dtypes
import numpy as np
import pytest

import ctilec
from ctilec import Status
from harness import assert_none, assert_same, bits, generator, poison, raises, run

from .bodies import check_expressions, compute, literal
from .precision import (
    DIVIDE,
    FLOATS,
    FUNCTION,
    INTEGERS,
    SMALLEST_NORMAL,
    ULP,
    assert_rounded,
    exact,
    has,
    is_subnormal,
    round_to,
    typed,
)

pytestmark = pytest.mark.conformance

COMPARISONS = {
    "{a} == {b}": operator.eq,
    "{a} != {b}": operator.ne,
    "{a} < {b}": operator.lt,
    "{a} <= {b}": operator.le,
    "{a} > {b}": operator.gt,
    "{a} >= {b}": operator.ge,
}


def tabulate(device, form, expressions, edges, dtype, result):
    """Gives y[e, i, j]: expression e of a = edges[i] and b = edges[j], cast to `result`."""
    literals = list(enumerate(literal(value, dtype) for value in edges))
    size = f"0 +: {len(edges)}"
    start, places = {
        "tiles": (
            f"let b = x[{size}]; let a = reshape(b, {len(edges)}, 1);",
            [(f"{size}, {size}", "a", "b")],
        ),
        "scalars": ("grid i in 0..X0, j in 0..X0;", [("i, j", "x[i]", "x[j]")]),
        "left literal": (f"let b = x[{size}];", [(f"{i}, {size}", a, "b") for i, a in literals]),
        "right literal": (f"let a = x[{size}];", [(f"{size}, {j}", "a", b) for j, b in literals]),
        "folded": ("", [(f"{i}, {j}", a, b) for i, a in literals for j, b in literals]),
    }[form]
    if form == "folded" and len(expressions) > 1:
        parts = [tabulate(device, form, [one], edges, dtype, result) for one in expressions]
        return np.concatenate(parts)
    stores = [
        f"y[{index}, {place}] = {result}({expression.format(a=a, b=b)});"
        for index, expression in enumerate(expressions)
        for place, a, b in places
    ]
    y = poison((len(expressions), len(edges), len(edges)), result)
    return compute(device, "\n".join([start, *stores]), ["y"], x=edges, y=y)["y"]


def forms(types):
    """Literals are folded and simplified in one way for all devices, so ref alone takes those."""
    marks = {"tiles": pytest.mark.spread(4), "scalars": pytest.mark.spread(2)}
    marks |= dict.fromkeys(["left literal", "right literal", "folded"], pytest.mark.devices("ref"))
    cases = [pytest.param(dtype, form, marks=marks[form]) for form in marks for dtype in types]
    return pytest.mark.parametrize(("dtype", "form"), cases)


# ---- Integers ----


def wrap(value, dtype):
    info = np.iinfo(ctilec.TYPES[dtype])
    return (int(value) - info.min) % (1 << info.bits) + info.min


def quotient(a, b):
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def integer_operators(dtype):
    """On Python's unbounded integers; the caller wraps the result."""
    width = np.iinfo(ctilec.TYPES[dtype]).bits
    return COMPARISONS | {
        "{a} + {b}": operator.add,
        "{a} - {b}": operator.sub,
        "{a} * {b}": operator.mul,
        "{a} / {b}": quotient,
        "{a} % {b}": lambda a, b: a - b * quotient(a, b),
        "{a} & {b}": operator.and_,
        "{a} | {b}": operator.or_,
        "{a} ^ {b}": operator.xor,
        "{a} << {b}": lambda a, b: a << b % width,
        "{a} >> {b}": lambda a, b: a >> b % width,
        "min({a}, {b})": min,
        "max({a}, {b})": max,
        "mulhi({a}, {b})": lambda a, b: a * b >> width,
        "-{b}": lambda a, b: -b,
        "~{b}": lambda a, b: ~b,
        "abs({b})": lambda a, b: abs(b),
        "popcount({b})": lambda a, b: (b % (1 << width)).bit_count(),
        # These would change if anything took overflow to be impossible.
        "{a} + {b} > {a}": lambda a, b: wrap(a + b, dtype) > a,
        "{a} * {b} / {b}": lambda a, b: quotient(wrap(a * b, dtype), b),
        "abs({a} - {b}) >= 0": lambda a, b: wrap(abs(wrap(a - b, dtype)), dtype) >= 0,
    }


@forms(INTEGERS)
def test_integer_operators(device, dtype, form):
    info = np.iinfo(ctilec.TYPES[dtype])
    half = 1 << (info.bits - 1)
    values = [0, 1, 2, 7, 8, 31, 32, 65, half // 2, half - 1, half, half + 1, -1, -2, -7, -8]
    values = [wrap(value, dtype) for value in values]
    wide = dtype if info.bits >= 32 else "i32"
    operators = integer_operators(wide)
    edges = np.array(values, info.dtype)
    table = tabulate(device, form, list(operators), edges, dtype, wide)
    for got, (text, function) in zip(table, operators.items(), strict=True):
        results = [[wrap(function(a, b), wide) for b in values] for a in values]
        assert_same(got, np.array(results, got.dtype), text, (edges[:, None], edges))


@pytest.mark.spread(3)
@pytest.mark.parametrize("dtype", ["i32", "u32", "i64", "u64"])
def test_integer_literals_in_generated_code(device, dtype):
    info, operators = np.iinfo(ctilec.TYPES[dtype]), integer_operators(dtype)
    values = [wrap(value, dtype) for value in (0, -1, 7, 8, 65, -7, info.min, info.max)]
    expressions = {}
    for index, b in enumerate(values):
        for text in ("{a} / {b}", "{a} % {b}", "{a} << {b}" if index % 2 else "{a} >> {b}"):
            results = np.array([wrap(operators[text](a, b), dtype) for a in values], info.dtype)
            expressions[text.format(a="a", b=literal(b, dtype))] = results
    x = np.array(values, info.dtype)
    check_expressions(device, "let a = x[0 +: 8];", expressions, dtype, x=x)


@forms(["bool"])
def test_bool_operators(device, dtype, form):
    a, b = np.meshgrid([False, True], [False, True], indexing="ij")
    operators = {
        "{a} && {b}": a & b,
        "{a} || {b}": a | b,
        "{a} & {b}": a & b,
        "{a} | {b}": a | b,
        "{a} ^ {b}": a ^ b,
        "{a} == {b}": a == b,
        "{a} != {b}": a != b,
        "!{a}": ~a,
        "{a} ? {b} : !{b}": a == b,
    }
    table = tabulate(device, form, list(operators), b[0], dtype, "bool")
    for got, (text, result) in zip(table, operators.items(), strict=True):
        assert_same(got, result, text)


@pytest.mark.spread(4)
def test_arithmetic_on_values_whose_range_is_known(device):
    n = np.arange(64)
    for start in (0, 37, -100, 2**31 - 10):
        at = (n + start + 2**31) % 2**32 - 2**31
        expressions = {
            "(n - 20) / 8": np.trunc((n - 20) / 8),
            "(n - 20) % 8": np.fmod(n - 20, 8),
            "(n - 20) >> 2": (n - 20) >> 2,
            "n * 1073741824 >= 0": n % 4 < 2,
            "n + 2147483600 > 0": n < 48,
            "u32(n - 3) < 10": (n >= 3) & (n < 13),
            "i8(n * 5)": (n * 5).astype(np.int8),
            "(start + n) / 4": np.trunc(at / 4),
            "(start + n) % 4": np.fmod(at, 4),
            "start + n < 40": at < 40,
            "(start + n) & 15": at & 15,
            "cdiv(n, 8)": -(-n // 8),
            "clamp(n - 9, 0, 40)": np.clip(n - 9, 0, 40),
        }
        check_expressions(device, "let n = iota(64);", expressions, "i32", start=start)


@pytest.mark.spread(3)
def test_mixed_types_widen_without_loss(device):
    body = (
        "let a = small[0 +: 2]; let b = byte[0 +: 2]; let c = word[0 +: 2]; let d = long[0 +: 2];"
    )
    inputs = {
        "small": np.int8([-128, 127]),
        "byte": np.uint8([255, 128]),
        "word": np.uint32([2**32 - 1, 2**31]),
        "long": np.int64([-(2**40), 1]),
    }
    a, b, c, d = (x.astype(np.int64) for x in inputs.values())
    expressions = {"a * b": a * b, "a < b": a < b, "c + d": c + d, "a * d": a * d, "c > d": c > d}
    check_expressions(device, body, expressions, "i64", **inputs)
    half, brain = typed([1 + 2**-10, 65504], "f16"), typed([1 + 2**-7, 2**20], "bf16")
    product = {"half[0 +: 2] * brain[0 +: 2]": exact(half) * exact(brain)}
    check_expressions(device, "", product, half=half, brain=brain)


# ---- Floats ----


def float_operators(dtype):
    operators = COMPARISONS | {
        "{a} + {b}": operator.add,
        "{a} - {b}": operator.sub,
        "{a} * {b}": operator.mul,
        "{a} / {b}": operator.truediv,
        "{a} % {b}": np.fmod,
        "min({a}, {b})": np.fmin,
        "max({a}, {b})": np.fmax,
        "-{b}": lambda a, b: -b,
        "abs({b})": lambda a, b: np.abs(b),
        "sqrt({b})": lambda a, b: np.sqrt(b),
        "isnan({b})": lambda a, b: np.isnan(b),
        "{a} < {b} ? {a} : {b}": lambda a, b: np.where(a < b, a, b),
        # These would change under the rules of real numbers.
        "!({a} < {b})": lambda a, b: ~(a < b),
        "{a} - {a}": lambda a, b: a - a,
        "{a} == {a}": lambda a, b: a == a,
        "{a} + {b} - {b}": lambda a, b: round_to(a + b, dtype) - b,
    }
    if dtype == "f64":
        del operators["{a} % {b}"]
    return operators


def float_edges(dtype):
    info = ml_dtypes.finfo(ctilec.TYPES[dtype])
    tiny = SMALLEST_NORMAL if dtype in ("f32", "bf16") else float(info.smallest_subnormal)
    finite = [0.0, -0.0, 1, -1, 0.5, 2, 3, -7.5, 0.1, 1 + float(info.eps), 250, tiny]
    return typed([*finite, float(info.max), np.inf, -np.inf, np.nan], dtype)


@pytest.mark.spread(3)
@pytest.mark.parametrize("dtype", FLOATS)
def test_float_literals_in_generated_code(device, dtype):
    dtype = dtype if has(device, dtype) else "f32"
    edges = float_edges(dtype)
    choices = "".join(f"n == {i} ? {literal(value, dtype)} : " for i, value in enumerate(edges))
    body = f"let n = ids[0 +: 16]; y[0 +: 16] = {choices}{dtype}(0.0);"
    y = compute(device, body, ["y"], ids=np.arange(16, dtype="i4"), y=poison((16,), dtype))["y"]
    assert_same(bits(y[:-1]), bits(edges[:-1]))
    assert np.isnan(exact(y[-1]))


@forms(FLOATS)
def test_float_operators(device, dtype, form):
    edges = float_edges(dtype)
    flushes = dtype == "f64" and device.name.startswith("vulkan")  # Vulkan leaves that open
    if flushes:
        edges[edges == np.finfo(float).smallest_subnormal] = np.finfo(float).tiny
    operators = float_operators(dtype)
    wide = "f64" if dtype == "f64" else "f32"
    if not has(device, dtype):
        with raises(Status.UNSUPPORTED, dtype):
            tabulate(device, form, list(operators), edges, dtype, wide)
        return

    table = tabulate(device, form, list(operators), edges, dtype, wide)
    inputs = np.meshgrid(exact(edges), exact(edges), indexing="ij")
    for got, (text, function) in zip(table, operators.items(), strict=True):
        with np.errstate(all="ignore"):
            result = exact(function(*inputs))
            if flushes:
                result *= (got != 0) | ~(np.abs(result) < np.finfo(float).tiny)
        ulp = np.finfo(got.dtype)
        inexact = "/" in text or "sqrt" in text
        bound = 4 * np.maximum(np.abs(result) * ulp.eps, ulp.smallest_subnormal) if inexact else 0
        assert_same(got, round_to(got, dtype), f"{text} is not rounded to {dtype}", inputs)
        assert_rounded(typed(got, dtype), result, bound, text, inputs)
        if not text.startswith(("min", "max")):
            wrong = (result == 0) & (np.signbit(got) != np.signbit(result))
            assert_none(wrong, got, result, f"the sign of {text}", inputs=inputs)


def relative(tolerance):
    return lambda result: tolerance * np.abs(result) + SMALLEST_NORMAL


def absolute(result):
    return FUNCTION * np.maximum(1, np.abs(result))


FUNCTIONS = {
    "sqrt": (np.sqrt, relative(DIVIDE)),
    "rsqrt": (lambda x: 1 / np.sqrt(x), relative(FUNCTION)),
    "exp": (np.exp, relative(FUNCTION)),
    "exp2": (np.exp2, relative(FUNCTION)),
    "expm1": (np.expm1, relative(1e-4)),
    "log1p": (np.log1p, relative(1e-4)),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), relative(1e-4)),
    "log": (np.log, absolute),
    "log2": (np.log2, absolute),
    "sin": (np.sin, absolute),
    "cos": (np.cos, absolute),
    "tanh": (np.tanh, absolute),
    "erf": (np.vectorize(math.erf), absolute),
    "floor": (np.floor, np.zeros_like),
    "ceil": (np.ceil, np.zeros_like),
    "round": (np.rint, np.zeros_like),
}
SPECIAL = [0.0, 1e-37, 1e-10, 0.49999997, 0.5, 1, 1.5, 2.5, 10, 44, 50, 87, 88.7, 89, 104, 127.9]
SPECIAL += [128, 150, 1000, 2**20, 2**23 - 0.5, 2**23 + 1, 2**31, 1e20, 3.4e38, np.inf, np.nan]


def function_inputs(dtype, count):
    random = generator("functions")
    x = np.concatenate(
        [
            SPECIAL,
            random.uniform(0, 6, count),
            random.uniform(0, 130, count),
            1 + random.normal(0, 1e-3, count),
            np.exp2(random.uniform(-125, 127, count)),
            np.pi / 2 * random.integers(1, 2**19, count),
        ]
    )
    return typed(np.concatenate([x, -x]), dtype)


def check_functions(table, x):
    x = exact(x)
    for got, (name, (function, tolerance)) in zip(table, FUNCTIONS.items(), strict=True):
        with np.errstate(all="ignore"):
            result = function(x)
        bound = tolerance(result)
        if name in ("sin", "cos"):  # past 2^20, only their range is promised
            far = np.isfinite(x) & (np.abs(x) > 2**20)
            result, bound = np.where(far, 0, result), np.where(far, 1 + FUNCTION, bound)
        assert_rounded(got, result, bound, name, [x])


@pytest.mark.parametrize(
    ("dtype", "width"),
    [
        ("f32", 512),
        pytest.param("f32", 1, marks=pytest.mark.devices("cpu*")),
        pytest.param("f16", 512, marks=pytest.mark.spread(2)),
        pytest.param("bf16", 512, marks=pytest.mark.spread(2)),
        pytest.param("f8e5m2", 512, marks=pytest.mark.spread(1)),
    ],
)
def test_functions(device, dtype, width):
    x = function_inputs(dtype, 200)
    place = f"i +: {width}" if width > 1 else "i"
    stores = [f"y[{index}, {place}] = {name}(x[{place}]);" for index, name in enumerate(FUNCTIONS)]
    body = "\n".join([f"grid i in 0..X0 by {width};", *stores])
    y = poison((len(FUNCTIONS), x.size), dtype)
    check_functions(compute(device, body, ["y"], x=x, y=y)["y"], x)


@pytest.mark.devices("ref")
def test_folded_functions(device):
    x = function_inputs("f32", 2)
    stores = [
        f"y[{index}, {i}] = {name}({literal(value, 'f32')});"
        for index, name in enumerate(FUNCTIONS)
        for i, value in enumerate(x)
    ]
    y = poison((len(FUNCTIONS), x.size), "f32")
    check_functions(compute(device, "\n".join(stores), ["y"], y=y)["y"], x)


@forms(["f32"])
def test_pow_on_edge_values(device, dtype, form):
    values = [0.0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 2**24 - 1, 1e30, -1e30, np.inf, -np.inf]
    edges = typed([*values, np.nan], dtype)
    a, b = np.meshgrid(exact(edges), exact(edges), indexing="ij")
    result = np.vectorize(c_pow)(a, b)
    (got,) = tabulate(device, form, ["pow({a}, {b})"], edges, dtype, dtype)
    assert_rounded(got, result, relative(1e-4)(result), "pow", (a, b))


def c_pow(a, b):
    """One element at a time: on arrays, NumPy may take a square root, which differs at -inf."""
    with np.errstate(all="ignore"):
        return np.float64(a) ** np.float64(b)


@pytest.mark.spread(4)
def test_pow_division_remainder_and_fma_on_random_values(device):
    random = generator("binary")
    near_one = 1 + random.normal(0, 1e-3, 512)
    a = typed(np.concatenate([np.exp2(random.uniform(-60, 60, 1536)), near_one]), "f32")
    b = typed(random.uniform(-120, 120, a.size) / np.log2(exact(a)), "f32")
    body = """
        grid i in 0..A0 by 256;
        let u = a[i +: 256];
        let v = b[i +: 256];
        y[0, i +: 256] = pow(u, v);
        y[1, i +: 256] = u / v;
        y[2, i +: 256] = u % v;
        y[3, i +: 256] = fma(u, v, u);"""
    y = compute(device, body, ["y"], a=a, b=b, y=poison((4, a.size), "f32"))["y"]
    a, b = exact(a), exact(b)
    assert not is_subnormal(a / b).any()
    assert_rounded(y[0], a**b, 1e-4 * a**b, "pow", (a, b))
    assert_rounded(y[1], a / b, DIVIDE * np.abs(a / b), "/", (a, b))
    assert_rounded(y[2], np.fmod(a, b), 0, "%", (a, b))
    assert_rounded(y[3], a * b + a, ULP / 2 * np.abs(a * b), "fma", (a, b))


@pytest.mark.parametrize("symbol", "+-*")
def test_arithmetic_that_is_rounded_back_to_f16(device, symbol):
    """A device may do it in f16 and in pairs, which must round alike and keep subnormals."""
    source = f"""
        kernel p(x: in f16[N], y: in f16[N], z: out f16[N]) {{
            grid i in 0..N by 1024;
            z[i +: 1024] = f16(x[i +: 1024] {symbol} y[i +: 1024]);
        }}"""
    x, y = np.random.default_rng(5).integers(0, 2**16, (2, 4096), np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        operation = {"+": np.add, "-": np.subtract, "*": np.multiply}[symbol]
        expected = operation(x, y, dtype=np.float64).astype(np.float16)
    assert_same(run(device, source, x=x, y=y)["z"], expected)
