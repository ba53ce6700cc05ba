"""The planner's choices among a kernel's lists, and the report that explains them."""

import itertools
import re
import warnings

import numpy as np
import pytest

import harness
import tilec

PRODUCT = """
    kernel product<T>(a: in T[M, K], b: in T[N, K], c: out f32[M, N], taken: out i32[2]) {{
        const BM = tune({rows});
        const BN = tune({columns});
        grid i in 0..M by BM, j in 0..N by BN;
        var acc = zeros(f32, BM, BN);
        for k in 0..K by 64 {{
            acc += dot(a[i +: BM, k +: 64], transpose(b[j +: BN, k +: 64]));
        }}
        c[i +: BM, j +: BN] = acc;
        if i == 0 && j == 0 {{
            taken[0 +: 2] = iota(2) == 0 ? BM : BN;
        }}
        {more}
    }}"""
LARGE = {"T": "f16", "M": 4096, "N": 4096, "K": 4096}
TARGETS = ["sm_90a", "sm_80", "apple8", "vulkan1.3+subgroup32"]


def product(rows="16, 64, 128", columns="16, 64, 128", more=""):
    return tilec.compile(PRODUCT.format(rows=rows, columns=columns, more=more))["product"]


def chosen(kernel, target, **given):
    line = re.search(r"Choices: (.*)", kernel.explain(target, **given))[1]
    return tuple(int(word.split("=")[1]) for word in line.split())


def launch(kernel, device, m, n):
    a, b = harness.integers((m, 64), "f16", 1), harness.integers((n, 64), "f16", 2)
    c, taken = kernel(tilec.asarray(a, device=device), tilec.asarray(b, device=device))
    np.testing.assert_array_equal(c.numpy(), a.astype(np.float64) @ b.astype(np.float64).T)
    return tuple(taken.numpy())


@pytest.mark.parametrize("target", TARGETS)
def test_a_large_product_gets_large_tiles_in_any_order(target):
    for order in itertools.permutations(["16", "64", "128"]):
        assert min(chosen(product(", ".join(order), ", ".join(order)), target, **LARGE)) >= 64


@pytest.mark.parametrize("target", ["sm_90a", "sm_80", "x86-64-v3"])
def test_few_rows_get_short_tiles(target):
    assert chosen(product("128, 16"), target, T="f32", M=8, N=16384, K=4096)[0] == 16


def test_a_small_result_is_spread_over_the_cores():
    kernel = product("128, 64", "256, 128, 64")
    large, small = (chosen(kernel, "sm_90a", **LARGE | {"M": n, "N": n}) for n in (4096, 512))
    assert np.prod(small) < np.prod(large)


def test_a_computed_first_choice_and_a_given_one_stand():
    assert chosen(product("M > 0 ? 16 : 64, 128"), "sm_90a", **LARGE)[0] == 16
    assert chosen(product(), "sm_90a", BN=16, **LARGE)[1] == 16


def test_extents_that_are_left_out_count_as_large():
    assert chosen(product(), "sm_90a", T="f16") == chosen(product(), "sm_90a", **LARGE)


def test_a_choice_does_not_depend_on_earlier_calls():
    device, sizes = "sim:sm_80", [(1, 16), (3, 40), (9, 2000), (200, 24), (600, 600), (17, 17)]
    forwards, backwards = product(), product()
    first = {size: launch(forwards, device, *size) for size in sizes}
    assert first == {size: launch(backwards, device, *size) for size in reversed(sizes)}
    assert len(set(first.values())) > 1
    for (m, n), taken in first.items():
        assert taken == chosen(forwards, "sm_80", T="f16", M=m, N=n, K=64)


def test_sizes_share_the_variant_that_wins_them():
    kernel, device = product("16, 64", "16, 64"), tilec.device("cpu")
    launch(kernel, device, 2, 256)  # and what clears its outputs
    before = device.compilations + device.loads - 1
    taken = {launch(kernel, device, m, 256) for m in (2, 5, 16, 33, 64, 100, 256, 700, 2048)}
    assert device.compilations + device.loads - before == len(taken) > 1


def test_a_choice_whose_requirement_fails_is_passed_over():
    kernel = product("16", "16, 64", "require N % BN == 0;")
    assert [launch(kernel, "sim:sm_80", 600, n)[1] for n in (1024, 1008)] == [64, 16]
    with pytest.raises(tilec.Error, match="this 'require' is false"):
        launch(kernel, "sim:sm_80", 600, 1001)


# ---- The report ----

KERNELS = harness.ROOT / "bench/kernels"


@pytest.mark.parametrize(
    ("file", "name", "given", "code", "words", "reason"),
    [
        ("convolution", "by_windows", {"T": "bf16"}, b"tensor.4d", "'image' is a TMA copy", None),
        (
            "convolution",
            "by_indices",
            {"T": "bf16"},
            b"cp.async.cg",
            "'image' is pipelined by asynchronous",
            "gathered by a tile",
        ),
        (
            "experts",
            "by_search",
            {"T": "bf16", "E": 16},
            b"bulk.tensor",
            "'w' is a TMA copy",
            None,
        ),
        ("low_precision", "fp8_blocks", {}, b"wgmma.mma_async", "runs on the tensor cores", None),
        (
            "attention",
            "sigmoidal",
            {"T": "f32"},
            b"fma.rn.f32",
            "runs as multiply-adds",
            "TF32 is not allowed",
        ),
    ],
)
def test_the_report_agrees_with_the_code(file, name, given, code, words, reason):
    kernel = tilec.load(KERNELS / f"{file}.tile")[name]
    if name == "fp8_blocks":
        given = {"M": 4096, "N": 4096, "K": 4096}
    report = kernel.explain("sm_90a", **given)
    assert code in kernel.emit("sm_90a", **given)
    assert re.search(rf"{file}\.tile:\d+: .*{words}", report), report
    assert not reason or reason in report


def test_the_report_names_what_bounds_the_time():
    assert "Bound: arithmetic" in product().explain("sm_90a", **LARGE)
    assert "Bound: memory" in product().explain("sm_90a", **LARGE | {"M": 16})


def test_an_operation_is_explained_launch_by_launch():
    report = tilec.library["matmul"].explain("sm_80", T="f16", M=16, N=128, K=65536)
    assert re.findall(r"^(\w+) on sm_80", report, re.MULTILINE) == ["matmul", "matmul_merge"]


def test_the_report_says_what_became_of_each_tuning_row(tmp_path):
    rows = ["M<=8 -> BM=16", "M>8 -> BM=64", "-> BM=128"]
    path = tmp_path / "rows.txt"
    path.write_text(
        "tilec tuning 1\n" + "".join(f"product sm_90a {row} measured\n" for row in rows)
    )
    module = tilec.compile(PRODUCT.format(rows="16, 64, 128", columns="64", more=""))
    module.load_tuning(path)
    report = module["product"].explain("sm_90a", **LARGE)
    assert "BM=64 BN=64" in report
    verdicts = re.findall(r"rows.txt:(\d) (.*)\.", report)
    assert verdicts == [
        ("2", "does not match this call"),
        ("3", "is used"),
        ("4", "matches, but comes after another"),
    ]


@pytest.mark.parametrize(
    ("types", "side", "words"),
    [
        (("f32", "f16"), 64, "misses the tensor cores"),
        (("f16", "f16"), 512, "spill to memory"),
        (("f32", "f32"), 64, None),
        (("f16", "f16"), 64, None),
    ],
)
def test_a_slow_product_draws_a_warning(types, side, words):
    source = f"""
        kernel p(a: in {types[0]}[M, 16], b: in {types[1]}[16, N], c: out f32[M, N]) {{
            c[0 +: {side}, 0 +: 256] = dot(a[0 +: {side}, 0 +: 16], b[0 +: 16, 0 +: 256]);
        }}"""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        tilec.compile(source)["p"].emit("sm_80")
    assert [words in str(warning.message) for warning in caught] == ([True] if words else [])


def test_a_computed_choice_is_overruled_only_among_those_that_are_ranked():
    def rows_taken(ranked):
        kernel = product(rows=f"min(pow2(M), 16), 64, 128{ranked}", columns="128")
        return chosen(kernel, "sm_90a", **LARGE)[0]

    assert [rows_taken(more) for more in ("", ", ranked = 2", ", ranked = 3")] == [16, 64, 128]
    with pytest.raises(tilec.Error, match="counts from 1 to its 3 choices"):
        rows_taken(", ranked = 4")


def test_an_optional_tensor_that_is_left_out_hides_no_size():
    source = PRODUCT.format(rows="min(pow2(M), 16), 128, ranked = 2", columns="128", more="")
    kernel = tilec.compile(source.replace("taken: out", "z: in T[Z] = none, taken: out"))["product"]
    assert chosen(kernel, "sm_90a", **LARGE)[0] == 128


def test_a_branch_for_nan_costs_nothing():
    def estimates(more):
        return re.findall(r"about (\d+) cycles", product(more=more).explain("sm_90a", **LARGE))

    repair = "for k in 0..K { c[i +: BM, j +: BN] = acc * f32(k); }"
    plain, rare, usual = (
        int(estimates(f"if {test} {{ {repair} }}")[0])
        for test in ("false", "isnan(a[0, 0])", "a[0, 0] > 0")
    )
    assert rare < 1.1 * plain < usual
