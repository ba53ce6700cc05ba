"""The host's side of the products and attention: their checks, routes and scratch memory."""

import re

import numpy as np
import pytest

import ctilec
from conformance import expected
from conformance.precision import assert_rounded
from ctilec import Arguments, Status, Tensor
from harness import ROOT, command, normal, open_device, raises, run


def zeros(*shape, dtype="f32"):
    return np.zeros(shape, ctilec.to_dtype(dtype))


def layout(*shape, dtype="bf16"):
    return Tensor.dense(None, shape, dtype)


# ---- Errors ----

FLOATS = {"a": zeros(2, 3), "b": zeros(3, 4)}
BYTES = {"a": zeros(2, 3, dtype="i8"), "b": zeros(3, 4, dtype="i8")}
HEADS = {"q": zeros(1, 6, 2, 8), "k": zeros(1, 2, 3, 8), "v": zeros(1, 2, 3, 8)}
BLOCKS = {"a": zeros(2, 64), "w": zeros(3, 36, dtype="u8"), "format": 2}
PAGED = HEADS | {"block_table": zeros(1, 5, dtype="i32")}


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("matmul", FLOATS | {"bias": zeros(3)}, "N differs: 'b' is f32[3, 4], but 'bias' is"),
        ("matmul", FLOATS | {"activation": 5}, "'activation' is 5; the choices are none (0), relu"),
        ("matmul", FLOATS | {"activation": -1}, "'activation' is -1;"),
        ("matmul", FLOATS | {"c": zeros(2, 4, dtype="i32")}, "but 'c' is i32[2, 4]"),
        ("matmul", FLOATS | {"SPLITS": 0}, "'SPLITS' must be from 1"),
        ("matmul", BYTES | {"c": zeros(2, 4)}, "'a' is i8[2, 3], but 'c' is f32[2, 4]"),
        ("matmul", BYTES | {"bias": zeros(4)}, "but 'bias' is f32[4]"),
        ("matmul", BYTES | {"activation": 1}, "an activation needs floats"),
        ("matmul_quant", BLOCKS | {"format": 0}, "'format' must say what 'w' holds"),
        ("matmul_quant", BLOCKS | {"format": 99}, "'format' is 99; the choices are"),
        ("matmul_quant", BLOCKS | {"format": 1}, "u8[3, 36], but a row of q8_0 is blocks of 34"),
        ("matmul_quant", BLOCKS | {"a": zeros(2, 32)}, "64 weights of q4_0, but 'a' is f32[2, 32]"),
        ("matmul_quant", BLOCKS | {"w": zeros(3, 36)}, "of type u8"),
        ("matmul_quant", BLOCKS | {"w": zeros(36, 3, dtype="u8").T}, "must be contiguous"),
        ("matmul_quant", BLOCKS | {"w": zeros(3, 37, dtype="u8")[:, :36]}, "multiple of 2 bytes"),
        ("attention", HEADS | {"mask": zeros(3, 2)}, "does not broadcast to f32[1, 6, 2, 3]"),
        ("attention", HEADS | {"mask": zeros(1, 1, 1, 1, 1)}, "does not broadcast"),
        ("attention", HEADS | {"mask": zeros(3, dtype="u8")}, "'mask' is u8[3], but its type"),
        ("attention", HEADS | {"window": -1}, "'window' must be"),
        ("attention", HEADS | {"softcap": -1}, "'softcap' must be"),
        ("attention", HEADS | {"softcap": np.nan}, "'softcap' must be"),
        ("attention", HEADS | {"kv_len": zeros(2, dtype="i32")}, "but 'kv_len' is i32[2]"),
        ("attention", HEADS | {"kv_len": zeros(1)}, "must be i32 or i64"),
        ("attention", HEADS | {"lse": zeros(1, 6, 2, dtype="f16")}, "of type f32"),
        ("attention", PAGED | {"k": zeros(2, 3, 8)}, "'k' is f32[2, 3, 8], but with 'block_table'"),
        ("attention", PAGED | {"v": zeros(4, 2, 3, 8)}, "the numbers of pages differ"),
        ("attention", PAGED | {"v": zeros(1, 2, 4, 8)}, "the extent S differs"),
        (
            "attention",
            PAGED | {"v": zeros(1, 2, 3, 8, dtype="i8")},
            "its type must be u8, f8e4m3, f8e5m2, f16, bf16 or f32",
        ),
        ("attention", PAGED | {"mask": zeros(3)}, "does not broadcast to f32[1, 6, 2, 15]"),
    ],
)
def test_errors_speak_of_the_callers_arguments(name, arguments, words):
    with raises(Status.INVALID_ARGUMENT, f"{name}: ", words):
        run(open_device("ref"), name, **arguments)


# ---- Named choices ----


@pytest.mark.parametrize(
    ("operation", "name"), [("matmul", "activation"), ("matmul_quant", "format")]
)
def test_the_headers_enums_number_the_choices(operation, name):
    header = (ROOT / "include" / "tilec_ops.h").read_text()
    members = re.findall(
        r"TILEC_(\w+) = (\d+)", re.search(rf"enum tilec_{name} .*?}}", header, re.S)[0]
    )
    param = next(param for param in ctilec.operation(operation).params if param.name == name)
    names = [f"no_{name}", *param.choices[1:]]
    assert members == [(choice.upper(), str(number)) for number, choice in enumerate(names)]


def test_the_command_takes_a_choice_by_name(tmp_path):
    np.save(tmp_path / "a.npy", np.float32([[1], [-2]]))
    np.save(tmp_path / "b.npy", np.float32([[3]]))
    words = ["run", "matmul", "--device=ref", "a=a.npy", "b=b.npy", "--out=."]
    command(*words, "activation=relu", cwd=tmp_path)
    assert np.load(tmp_path / "c.npy").tolist() == [[3], [0]]
    refusal = command(*words, "activation=tanh", cwd=tmp_path, status=2).stderr
    assert "expected one of none, relu, silu, gelu, gelu_tanh" in refusal


# ---- Routes ----


def attention_of(length, keys, batch=1):
    cache = layout(batch, 8, keys, 128)
    return Arguments(q=layout(batch, 32, length, 128), k=cache, v=cache, causal=True)


def scratch(name, arguments):
    return open_device("sim:sm_90a").stream.scratch(ctilec.operation(name), arguments)


def test_only_few_programs_with_long_loops_are_split():
    for shape in ((1, 512), (64, 512)):
        assert scratch("attention", attention_of(*shape))
    for shape in ((1, 127), (1, 511, 8), (65, 8192), (1, 8192, 17)):
        assert not scratch("attention", attention_of(*shape))
    for (m, k, n), splits in {
        (16, 4096, 64): True,
        (16, 512, 64): False,
        (65, 8192, 64): True,
        (65, 1023, 64): False,
        (4096, 8192, 4096): False,
        (1, 1023, 64): False,
        (1, 4096, 14336): False,
    }.items():
        assert bool(scratch("matmul", Arguments(a=layout(m, k), b=layout(k, n)))) == splits


def test_the_memory_for_attention_does_not_grow_with_the_lengths():
    sizes = [scratch("attention", attention_of(4**i, 4**j)) for i in range(9) for j in range(13)]
    assert max(sizes) < 10 << 20


@pytest.mark.parametrize("limit", [1, 2000])
def test_a_cap_on_scratch_memory_splits_less(limit):
    device = open_device("sim:sm_80")
    stream = ctilec.Stream(device, scratch_limit=limit)
    q, k = normal((1, 2, 1, 32)), normal((1, 1, 2048, 32))
    o = run(device, "attention", q=q, k=k, v=k, stream=stream)["o"]
    assert_rounded(o, *expected.attention(q, k, k))
    a, b = normal((2, 4096)), normal((4096, 40))
    assert_rounded(run(device, "matmul", a=a, b=b, stream=stream)["c"], *expected.matmul(a, b))


def test_lengths_up_to_500_share_a_few_variants():
    """Whether they are those of a prompt, or those of the cache while it is continued."""
    kernel = ctilec.operation("attention")
    shapes = [(length, keys) for keys in range(1, 501) for length in (1, keys)]
    codes = {kernel.emit("ref", attention_of(*shape)) for shape in shapes}
    assert len(codes) <= 5


def test_pages_and_masks_follow_any_batch():
    q, k, v = (
        normal(shape, seed=i) for i, shape in enumerate([(2, 3, 2, 4, 8), *[(7, 1, 2, 8)] * 2])
    )
    table = np.arange(18).reshape(3, 2, 3).swapaxes(0, 1) % 7
    kv_len, mask = np.int32([[1, 2, 3], [4, 5, 6]]), normal((3, 1, 4, 6))
    options = {"kv_len": kv_len, "mask": mask}
    o = run(open_device("ref"), "attention", q=q, k=k, v=v, block_table=table, **options)["o"]
    flat = [pages[table].reshape(2, 3, 1, 6, 8) for pages in (k, v)]
    assert_rounded(o, *expected.attention(q, *flat, **options))


def test_an_error_describes_no_tensor_that_the_call_lacks():
    with raises(Status.INVALID_ARGUMENT, "R is given as 7, but 'w' needs another"):
        ctilec.operation("matmul_quant").emit("ref", ctilec.Arguments(K=256, R=7))
