"""The half of the Metal stand-in that compiles and runs MSL: what it refuses, and what it finds."""

import re

import numpy as np
import pytest

import harness
from doubles.metal.shaders import Library, ShaderError
from harness import assert_same, integers

pytestmark = harness.needs_standin

ORDERS = ["forward", "reverse", "random:1"]
BARRIER = "threadgroup_barrier(mem_flags::mem_threadgroup);"


def program(body="", before="", parameter="", heading="kernel void"):
    return f"""#include <metal_stdlib>
using namespace metal;
{before}
{heading} k(device float *x [[buffer(0)]], uint3 place [[thread_position_in_threadgroup]],
              uint lane [[thread_index_in_simdgroup]]{parameter and ", " + parameter}) {{
    threadgroup float tile[64];
    uint i = place.x;
    float f = 0;
    {body}
}}"""


def run(body, threads=64, groups=1):
    x = np.arange(64, dtype="f4")
    Library(program(body)).run("k", x, groups=groups, threads=threads)
    return x


# ---- Compiling ----

MATRICES = "simdgroup_float8x8 m = make_filled_simdgroup_matrix<float, 8>(0.0f);"
ATOMIC = "atomic_fetch_{}_explicit((device {} *)x, 1, memory_order_{});"

# Where the text goes, the wrong text, its nearest right form, and words of the message.
REFUSED = [
    ("body", "double d = f;", "float d = f;", "double"),
    ("body", "long long n = i;", "long n = i;", "long long"),
    ("body", "ulong n = 1ull;", "ulong n = 1ul;", "long long"),
    ("body", "float *p = &f;", "thread float *p = &f;", "address space"),
    ("body", "const float &r = f;", "thread const float &r = f;", "address space"),
    ("body", "f = *(float *)x;", "f = *(device float *)x;", "address space"),
    ("body", "threadgroup float *p = x;", "threadgroup float *p = tile;", "cannot initialize"),
    ("body", "f = *(threadgroup int *)x;", "f = *(device int *)x;", "address space"),
    ("body", "threadgroup float t = 1;", "threadgroup float t;", "initializer"),
    ("body", "static int calls; calls++;", "int calls = 0; calls++;", "constant"),
    ("body", "bfloat b = f;", "bfloat b = bfloat(f);", "conversion"),
    ("body", "bfloat b = sqrt(bfloat(f));", "f = sqrt(bfloat(f));", "conversion"),
    ("body", "float4 v = half4(1.0f);", "float4 v = float4(half4(1.0f));", "float4"),
    ("body", "float4 v = float4(f, f);", "float2 v = float2(f, f);", "each element"),
    ("body", "i = as_type<ushort>(f);", "i = as_type<uint>(f);", "size"),
    ("body", "f = max(f, 0);", "f = max(f, 0.0f);", "ambiguous"),
    ("body", "i = max(i, 0);", "i = max(i, 0u);", "ambiguous"),
    ("body", "f = f % f;", "i = i % lane;", "invalid operands"),
    ("body", "f = erf(f);", "f = precise::tanh(f);", "erf"),
    ("body", "f = expf(f);", "f = exp(f);", "expf"),
    ("body", "int half = 1;", "int local = 1;", "cannot combine"),
    ("body", "int fragment = 1;", "int global = 1;", "poisoned"),
    ("body", "goto end; end:;", "while (true) break;", "not supported"),
    ("body", "simd_sum(long(i));", "simd_sum(int(i));", "SIMD-group"),
    ("body", "simd_shuffle(bfloat(f), 0);", "simd_shuffle(half(f), 0);", "SIMD-group"),
    ("body", "simdgroup_matrix<float, 16, 16> n;", "simdgroup_half8x8 n;", "8 x 8"),
    (
        "body",
        MATRICES + "simdgroup_load(m, (threadgroup half *)tile);",
        MATRICES + "simdgroup_load(m, tile);",
        "simdgroup_load",
    ),
    (
        "body",
        ATOMIC.format("max", "atomic_float", "relaxed"),
        ATOMIC.format("add", "atomic_float", "relaxed"),
        "no float",
    ),
    (
        "body",
        ATOMIC.format("add", "atomic<ulong>", "relaxed"),
        ATOMIC.format("add", "atomic<uint>", "relaxed"),
        "atomics are of",
    ),
    (
        "body",
        ATOMIC.format("min", "atomic_int", "seq_cst"),
        ATOMIC.format("min", "atomic_int", "relaxed"),
        "seq_cst",
    ),
    ("body", "shader_barrier(0, 1, 0);", BARRIER, "stand-in"),
    ("before", "float g = 1;", "constant float g = 1;", "constant"),
    ("before", "void u(float &r) {}", "void u(device float &r) {}", "address space"),
    ("before", "struct s {}; void v(s *p);", "struct s {}; void v(thread s *p);", "address space"),
    ("before", "void w() { threadgroup int t[2]; }", "void w() { int t[2]; }", "non-kernel"),
    ("parameter", "int n [[buffer(1)]]", "constant int &n [[buffer(1)]]", "a buffer is"),
    ("parameter", "device int *z [[buffer(31)]]", "device int *z [[buffer(30)]]", "0 to 30"),
    ("parameter", "device int *w [[buffer(0)]]", "device int *w [[buffer(2)]]", "taken"),
    (
        "parameter",
        "uint g [[threadgroup_position_in_grid]]",
        "uint3 g [[threadgroup_position_in_grid]]",
        "one length",
    ),
    ("parameter", "int s [[threads_per_simdgroup]]", "uint s [[threads_per_simdgroup]]", "type"),
    ("parameter", "uint u [[lane]]", "uint u [[thread_index_in_threadgroup]]", "unknown"),
    ("heading", "kernel int", "kernel void", "returns void"),
]


@pytest.mark.parametrize(("part", "wrong", "right", "words"), REFUSED, ids=[r[1] for r in REFUSED])
def test_what_apple_refuses_is_refused(part, wrong, right, words):
    with pytest.raises(ShaderError, match=re.escape(words)):
        Library(program(**{part: wrong}))


def test_the_right_forms_are_accepted():
    def forms(wanted):
        return [right for part, _, right, _ in REFUSED if part == wanted]

    bodies = [right if "float t;" in right else f"{{ {right} }}" for right in forms("body")]
    text = program("\n".join(bodies), "\n".join(forms("before")), ", ".join(forms("parameter")))
    assert Library(text).find("k").slots == 1 << 30 | 0b111


def test_the_language_version_decides_what_there_is():
    tensors = program(before="#include <MetalPerformancePrimitives/MetalPerformancePrimitives.h>")
    assert Library(tensors, (4, 0)).find("k")
    with pytest.raises(ShaderError, match=r"need Metal 4\.0"):
        Library(tensors, (3, 2))
    with pytest.raises(ShaderError, match="bfloat"):
        Library(program("bfloat b;"), (3, 0))


def test_a_function_knows_its_limits():
    heading = "[[kernel, max_total_threads_per_threadgroup(64)]] void"
    library = Library(program("threadgroup half more[16385]; more[i] = tile[i];", heading=heading))
    function = library.find("k")
    assert (function.max_threads, function.threadgroup_bytes) == (64, 4 * 64 + 2 * 16385)
    assert library.find("other") is None
    x = np.zeros(64, "f4")
    for arrays, threads, words in [
        ([], 32, "nothing is bound to buffer 0"),
        ([x], 96, "96 threads, where the limit is 64"),
        ([x], 32, "33026 bytes of threadgroup memory, where the limit is 32768"),
    ]:
        with pytest.raises(ShaderError, match=words):
            library.run("k", *arrays, threads=threads)


# ---- Running ----


def test_threads_run_in_the_order_that_is_asked_for(monkeypatch):
    ticket = "atomic_fetch_add_explicit((device atomic_uint *)x, 1, memory_order_relaxed)"
    seen = []
    for order in [*ORDERS, "random:2"]:
        monkeypatch.setenv("TILEC_METAL_ORDER", order)
        seen.append(list(run(f"x[1 + {ticket}] = i;", threads=63)[1:]))
    assert seen[0] == list(range(63)) == seen[1][::-1] == sorted(seen[2]) == sorted(seen[3])
    assert len(set(map(tuple, seen))) == 4
    monkeypatch.setenv("TILEC_METAL_ORDER", "sideways")
    with pytest.raises(ShaderError, match="not 'sideways'"):
        run("")


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(
    ("memory", "partner", "enough", "too_little"),
    [
        ("tile", 63, BARRIER, ""),
        ("tile", 63, BARRIER, "simdgroup_barrier(mem_flags::mem_threadgroup);"),
        ("tile", 63, BARRIER, "threadgroup_barrier(mem_flags::mem_device);"),
        ("tile", 31, "simdgroup_barrier(mem_flags::mem_threadgroup);", "simd_sum(f);"),
        ("x", 63, "threadgroup_barrier(mem_flags::mem_device);", BARRIER),
    ],
)
def test_a_missing_barrier_is_caught(monkeypatch, order, memory, partner, enough, too_little):
    monkeypatch.setenv("TILEC_METAL_ORDER", order)
    body = f"{memory}[i] = 2 * i; %s f = {memory}[i ^ {partner}]; %s {memory}[i] = f; x[i] = f;"
    assert_same(run(body % (enough, enough)), 2 * (np.arange(64) ^ partner).astype("f4"))
    for barriers in [(too_little, enough), (enough, too_little)]:
        with pytest.raises(ShaderError, match="a race in"):
            run(body % barriers)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (f"if (i == 40) return; {BARRIER}", "thread 40 has returned"),
        (f"if (i >= 32) return; {BARRIER}", "thread 32 has returned"),
        (f"if (i < 32) {BARRIER} else {BARRIER}", "diverge"),
        ("if (lane) x[i] = simd_sum(f);", "thread 1 waits at line 9"),
        ("f = simd_shuffle(f, lane + 1);", "from lane 32"),
        ("x[i + 1] = 0;", "thread 63 writes 4 bytes outside"),
        ("f = tile[int(i) - 1];", "thread 0 reads 4 bytes outside"),
        ("tile[0] = i;", "a race in threadgroup memory"),
        ("float4 v = *(device float4 *)(x + 1);", "misaligned"),
        ("int n = int(i) * 0x7fffffff;", "thread 2 did something undefined"),
        ("int n = int(f - 3e9f);", "undefined"),
        (MATRICES + "simdgroup_load(m, tile + lane % 2);", "differ on where a matrix lies"),
        (MATRICES + "simdgroup_load(m, tile, 9);", "outside"),
    ],
)
def test_faults_end_the_dispatch(monkeypatch, body, words):
    monkeypatch.setenv("TILEC_METAL_ORDER", "forward")
    with pytest.raises(ShaderError, match=words):
        run(body)


def test_threadgroup_memory_starts_as_poison_in_each_group():
    assert np.isnan(run("x[i] = tile[i]; tile[i] = 1;", groups=2)).all()


def test_subnormals_are_flushed_only_in_the_kernel():
    assert not run("x[i] = (f + 1e-30f) * 1e-10f;").any()
    assert np.float32(1e-30) * np.float32(1e-10) > 0


def test_matrices_and_their_map_of_lanes():
    text = program(
        """simdgroup_float8x8 a, b, c = make_filled_simdgroup_matrix<float, 8>(1.0f);
        simdgroup_load(a, x);
        simdgroup_load(b, x + 64, 8, 0, true);
        simdgroup_multiply_accumulate(c, a, b, c);
        simdgroup_store(c, x + 128);
        x[192 + 2 * lane] = a.thread_elements()[0];
        x[193 + 2 * lane] = a.thread_elements()[1];"""
    )
    x = integers((4, 8, 8), "f32")
    x[0] = np.arange(64).reshape(8, 8)
    Library(text).run("k", x)
    assert_same(x[2], x[0] @ x[1].T + 1)
    # An element's index has the bits 4 2 1 of its lane for the row, then 3 and 0 for the column.
    assert_same(x[3].reshape([2] * 6).transpose(0, 2, 3, 1, 4, 5).reshape(8, 8), x[0])
