"""What the GPU lowering decides. The conformance suite checks the answers; these tests check that
a user's variation of a kernel stays on the fast path, and what happens when tiles do not fit."""

import re

import numpy as np
import pytest

import ctilec
import harness
from ctilec import Status
from programs.decoders import Decoder

BF16 = ctilec.TYPES["bf16"]


def ir(what, target, after="prune", options=None, **arguments):
    kernel = harness.find_kernel(what)
    options = ctilec.Options(**(options or {}))
    return kernel.emit(target, ctilec.Arguments(**arguments), options, ir_after=after)


def count(text, operation):
    return len(re.findall(rf"^ *(%.* = )?{operation}\b", text, re.MULTILINE))


def product(body, epilogue="acc", loop="for k in 0..K by 64"):
    return f"""
        kernel p(a: in bf16[M, K], b: in bf16[N, K], u: in bf16[N, K], bias: in f32[N],
                 pages: in i32[P], c: out bf16[M, N]) {{
            grid i in 0..M by 128, j in 0..N by 128;
            var acc = zeros(f32, 128, 128);
            var other = zeros(f32, 128, 128);
            {loop} {{ {body} }}
            c[i +: 128, j +: 128] = bf16({epilogue});
        }}"""


A, B, U = (
    "a[i +: 128, k +: 64]",
    "transpose(b[j +: 128, k +: 64])",
    "transpose(u[j +: 128, k +: 64])",
)
VARIATIONS = {
    "epilogue": product(f"acc += dot({A}, {B});", "max(acc + bias[j +: 128], 0.0)"),
    "gated": product(
        f"let x = {A}; acc += dot(x, {B}); other += dot(x, {U});", "tanh(acc) * other"
    ),
    "paged": product(f"acc += dot({A}, transpose(b[pages[k / 64] +: 128, k +: 64]));"),
    "until": product(f"acc += dot(a[i +: 128, k +: 64 until pages[0]], {B});"),
    "loaded bound": product(f"acc += dot({A}, {B});", loop="for k in 0..pages[i / 128] by 64"),
}
BRANCHING = {
    "branch": product(f"if pages[k / 64] != 0 {{ acc += dot({A}, {B}); }}"),
    "while": product(f"acc += dot({A}, {B}); k += 64;", loop="var k = 0; while k < K"),
}


@pytest.mark.parametrize("name", VARIATIONS | BRANCHING)
def test_variations_are_fed_by_tma_copies(name):
    text = ir((VARIATIONS | BRANCHING)[name], "sm_90a")
    assert count(text, "tma_load") >= 2
    assert count(text, "wgmma") >= 4
    assert count(text, "tma_store")
    assert not re.search(r"global_(load|store) [abuc]\b", text)


@pytest.mark.parametrize("name", VARIATIONS)
def test_variations_are_fed_by_asynchronous_copies(name):
    text = ir(VARIATIONS[name], "sm_80")
    assert count(text, "copy")
    assert count(text, "matrix_load")
    assert not re.search(r"global_load [abu]\b", text)


def test_a_bias_is_loaded_where_the_accumulator_lies():
    assert not count(ir(VARIATIONS["epilogue"], "sm_90a"), r"f(16|32)\S* = shared_load")


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_attention_keeps_its_probabilities_in_registers(target):
    text = ir(harness.KERNELS / "attend.tile", target, "tma_stores", T=BF16, D=128)
    loop = text[text.rindex(" = for ") : text.rindex("yield")]
    assert count(loop, "dot") == 2
    assert not count(loop, "stage")


def test_attention_skips_its_mask_multiplies_late_and_takes_turns():
    arguments = {"T": BF16, "D": 128, "CAUSAL": True}
    text = ir(harness.KERNELS / "attend.tile", "sm_90a", "skip_masks", **arguments)
    assert re.search(r"f32\[128, 128\] = if ", text)
    assert " overlapped" in ir(harness.KERNELS / "attend.tile", "sm_90a", "specialise", **arguments)
    assert count(ir(harness.KERNELS / "attend.tile", "sm_90a", **arguments), "arrive")


def test_a_row_reduction_needs_one_barrier():
    assert count(ir(harness.KERNELS / "rms.tile", "sm_90a", T=BF16, N=4096), "barrier") == 1


def test_the_epilogue_reuses_the_stages_memory_unless_the_group_persists():
    for result, ends in (("f32", {131072, 196608}), ("bf16", {98304, 163840, 212992})):
        text = ir("matmul", "sm_90a", T=BF16, U=ctilec.TYPES[result], M=4096, N=4096, K=4096)
        arrays = re.findall(r"(\d+) bytes at (\d+) of b?f", text)
        assert {int(size) + int(offset) for size, offset in arrays} == ends
        assert bool(count(text, "groups")) == (result == "bf16")


@pytest.mark.parametrize("name", VARIATIONS)
def test_groups_persist_unless_a_length_is_loaded(name):
    text = ir(VARIATIONS[name], "sm_90a", "specialise")
    assert bool(count(text, "groups")) == (name != "loaded bound")


def test_a_lone_warpgroup_does_not_wait_for_its_product():
    assert " deferred" in ir(VARIATIONS["epilogue"].replace("128", "64"), "sm_90a", "specialise")


def test_loose_units_are_for_fast_math_alone():
    source = product(f"acc += dot({A}, {B});").replace("in bf16", "in f8e4m3")
    exact, loose = (
        harness.find_kernel(source).emit("sm_90a", ctilec.Arguments(), ctilec.Options(flags=flags))
        for flags in (0, ctilec.FAST_MATH)
    )
    assert ".f32.f16.f16" in exact
    assert ".f32.e4m3.e4m3" not in exact
    assert ".f32.e4m3.e4m3" in loose


@pytest.mark.parametrize(("target", "tile"), [("sm_90a", "128, 128"), ("apple8", "64, 64")])
def test_a_computed_list_gives_the_earliest_choice_that_fits(target, tile):
    source = """
        kernel p(a: in f16[M, K], b: in f16[K, N], c: out f32[M, N]) {
            const B = tune(pow2(500), 128, 64, 32);
            c[0 +: B, 0 +: B] = dot(a[0 +: B, 0 +: B], b[0 +: B, 0 +: B]);
        }"""
    assert re.search(rf"f32\[{tile}\] = dot", ir(source, target, "stage"))


@pytest.mark.devices("sim:apple8", "sim:vulkan*subgroup32", "sim:sm_75", "cuda*")
@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_operands_larger_than_shared_memory(device, dtype):
    source = """
        kernel p<T>(a: in T[M, K], b: in T[K, N], c: out f32[M, N]) {
            c[0 +: 32, 0 +: 64] = dot(a[0 +: 32, 0 +: 512], b[0 +: 512, 0 +: 64]);
        }"""
    a, b = harness.integers((30, 500), dtype), harness.integers((500, 61), dtype)
    c = harness.run(device, source, a=a, b=b)["c"]
    harness.assert_same(c, a.astype(np.float64) @ b.astype(np.float64))


def test_a_tile_too_large_for_the_threads():
    source = "kernel p(x: in f32[N], y: out f32[N]) {\n y[0 +: 1 << 20] = x[0 +: 1 << 20]; }"
    with harness.raises(Status.TOO_LARGE, "test.tile:2:", "f32[1048576]", "256 threads", "1024"):
        ir(source, "vulkan1.2")


def test_stages_too_many_for_shared_memory():
    with harness.raises(Status.TOO_LARGE, "bf16[128, 64]", "shared memory", str(99 * 1024)):
        ir(VARIATIONS["epilogue"], "sm_89", options={"stages": 8})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"threads": 96}, "power of two"),
        ({"threads": 2048}, "1024 threads"),
        ({"stages": 9}, "from 1 to 8"),
        ({"flags": 1 << 20}, "unknown compile flags"),
        ({"optimization": 7}, "unknown optimization"),
    ],
)
def test_wrong_options(options, words):
    with harness.raises(Status.INVALID_ARGUMENT, words):
        ir(harness.KERNELS / "rms.tile", "sm_80", options=options)


@pytest.mark.devices("ref", "cpu", "sim:sm_80")
@pytest.mark.parametrize("start", [0, 500, 990, 2**31 - 1000, -(2**31)])
def test_a_skipped_mask_is_right_where_its_indices_wrap(device, start):
    source = """
        kernel p(x: in f32[32, 1024], y: out f32[32, 1024], start: i32) {
            for row in 0..32 by 16 {
                let at = start + iota(1024) - reshape(iota(16), 16, 1) * 2;
                y[row +: 16, 0 +: 1024] = at >= 0 ? x[row +: 16, 0 +: 1024] : -1.0;
            }
        }"""
    x = harness.normal((32, 1024))
    at = (start + np.arange(1024) - np.arange(32)[:, None] % 16 * 2).astype(np.int32)
    harness.assert_same(
        harness.run(device, source, x=x, start=start)["y"], np.where(at >= 0, x, -1)
    )


def test_a_step_that_is_a_multiple_of_the_tile_keeps_loads_wide():
    source = """
        kernel strided(x: in bf16[N], y: out bf16[N], programs: i32) {
            grid p in 0..programs;
            for j in p * 4096..N by programs * 4096 { y[j +: 4096] = x[j +: 4096]; }
        }"""
    code = harness.find_kernel(source).emit("sm_90a")
    assert set(re.findall(r"ld\.global\S*", code)) == {"ld.global.v4.b32"}


@pytest.mark.parametrize("seed", range(12))
def test_a_block_format_is_copied_raw_and_decoded_in_registers(seed):
    decoder = Decoder.draw(seed)
    decoder.gap, decoder.extents = 0, (8, 64, 8 * decoder.weights)
    arguments, _ = decoder.inputs(seed)
    placed = {name: harness.open_device("ref").tensor(x) for name, x in arguments.items()}
    text = ir(decoder.source(), "sm_90a", "stage", **placed)
    assert count(text, "tma_load") >= 2
    assert not count(text, "(load|stage)")


@pytest.mark.parametrize("size", [64, 128])
def test_the_products_of_a_long_chain_overlap_and_their_vectors_come_by_tma(size):
    text = ir("attention_backward", "sm_90a", T=BF16, D=size, L=1024, S=1024, causal=True)
    assert count(text, "wgmma_commit") == 5 > count(text, "wgmma_wait")
    assert not count(text, "global_load") + count(text, "global_atomic")
