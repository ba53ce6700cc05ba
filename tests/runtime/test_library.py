"""The host side of the operations: the declarations, the checks, and the batch axes."""

import re

import numpy as np
import pytest

import ctilec
import operations
from ctilec import Arguments, Status, Tensor
from harness import assert_close, assert_same, generator, integers, open_device, raises, run, tool

NAMES = ctilec.operation_names()


def on_ref(name, **arguments):
    return run(open_device("ref"), name, **arguments)


def zeros(*shape, dtype="f32"):
    return np.zeros(shape, ctilec.to_dtype(dtype))


def layout(*shape, dtype="f32"):
    return Tensor.like(None, zeros(*shape, dtype=dtype))


# ---- One declaration ----


@pytest.mark.unsanitized
def test_the_header_and_the_manual_are_up_to_date():
    tool("clang-format")
    assert operations.HEADER.read_text() == operations.header_text(), "run tools/operations.py"
    assert operations.MANUAL.read_text() == operations.manual_text(), "run tools/operations.py"


DTYPES = {"ids": "i32", "positions": "i32", "candidates": "i32", "labels": "i32"}


def test_the_tool_reads_the_declarations_as_the_compiler_does():
    declared = operations.declared()
    assert [operation.name for operation in declared] == list(NAMES)
    for operation in declared:
        kernel = ctilec.operation(operation.name)
        operands = operation.parameters + operation.options
        assert [x.name for x in operands] == [param.name for param in kernel.params]
        clashing = {
            param.name: layout(*[2 + i] * 8, dtype=param.dtype or DTYPES.get(param.name, "f32"))
            for i, param in enumerate(kernel.params)
            if param.rank and not param.optional
        }
        with raises(Status.INVALID_ARGUMENT, "the form is " + operation.shapes):
            kernel.emit("ref", Arguments(**clashing))


def test_an_unknown_operation_lists_the_others():
    with raises(Status.INVALID_ARGUMENT, "the choices are " + ", ".join(NAMES)) as caught:
        ctilec.operation("matmull")
    assert caught.value.message.endswith(NAMES[-1])


@pytest.mark.parametrize(
    ("name", "arguments", "output", "shape", "dtype"),
    [
        ("matmul", {"a": layout(5, 1, 2, 3), "b": layout(7, 3, 4)}, "c", (5, 7, 2, 4), "f32"),
        ("matmul", {"a": layout(1, 2, 3), "b": layout(0, 3, 4)}, "c", (0, 2, 4), "f32"),
        ("argmax", {"x": layout(9, dtype="f16")}, "ids", (), "i64"),
        ("swiglu", {"gate": layout(), "up": layout()}, "y", (), "f32"),
        ("rms_norm", {"x": layout(2, 3, dtype="f16"), "weight": layout(3)}, "total", (2, 3), "f16"),
    ],
)
def test_shapes_of_outputs(name, arguments, output, shape, dtype):
    made = ctilec.operation(name).output(output, **arguments)
    assert (made.shape, made.dtype) == (shape, ctilec.to_dtype(dtype))


def test_the_type_of_a_product_may_be_given_by_name():
    a = np.full((1, 4096), 10, np.float16)
    assert_same(on_ref("matmul", a=a, b=a.T, U=np.dtype(np.float32))["c"], [[409600]])


def test_a_kernel_of_ones_own_can_import_the_activations():
    source = """
        import "activations.tile";
        kernel k(x: in f32[4], y: out f32[4]) { y[0 +: 4] = relu(x[0 +: 4]); }"""
    assert_same(on_ref(source, x=np.float32([-1, 0, 2, np.nan]))["y"], [0, 0, 2, np.nan])


# ---- Errors ----

PRODUCT = {"a": zeros(2, 3), "b": zeros(3, 4)}
LOOK_UP = {"table": zeros(5, 34, dtype="u8"), "ids": zeros(2, dtype="i32")}
TURNS = {"x": zeros(2, 3, 8), "positions": zeros(3, dtype="i32")}
HEADS = {"q": zeros(1, 6, 2, 8), "k": zeros(1, 2, 3, 8), "v": zeros(1, 2, 3, 8)}


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        (
            "matmul",
            PRODUCT | {"b": zeros(5, 4)},
            "K differs: 'a' is f32[2, 3], but 'b' is f32[5, 4]",
        ),
        ("matmul", PRODUCT | {"b": zeros(3, 4, dtype="i8")}, "only as b: 'a' is f32[2, 3]"),
        ("matmul", PRODUCT | {"b": zeros()}, "'b' is f32[], but must have rank 2 or more"),
        ("matmul", PRODUCT | {"c": zeros(5, 2, 4)}, "batch axes differ"),
        ("matmul", PRODUCT | {"c": zeros(2, 4, dtype="u8")}, "must be i32, f16, bf16 or f32"),
        ("matmul", PRODUCT | {"M": 7}, "M is given as 7, but 'a' is f32[2, 3]"),
        ("matmul", PRODUCT | {"M": -1}, "'M' must be an integer from 0"),
        ("matmul", PRODUCT | {"T": 1}, "'T' must be a type"),
        ("matmul", PRODUCT | {"b": 1.0}, "'b' must be a tensor"),
        ("matmul", PRODUCT | {"bais": 1}, "no argument 'bais'"),
        ("matmul", {"a": zeros(2, 3)}, "the tensor 'b' is missing"),
        ("matmul", {"a": zeros(2, 1, 1), "b": zeros(3, 1, 1)}, "do not broadcast"),
        ("attention", HEADS | {"q": zeros(1, 5, 2, 8)}, "G = 2 heads of keys must divide H = 5"),
        ("attention", HEADS | {"q": zeros(2, 6, 2, 8)}, "'q' is f32[2, 6, 2, 8], but 'k' is"),
        ("attention", HEADS | {"v": zeros(1, 2, 4, 8)}, "the extent S differs"),
        ("attention", HEADS | {"causal": 2}, "'causal' is 2"),
        ("attention", dict.fromkeys("qkv", zeros(1, 1, 577)), "at most 576, but 'q' is"),
        ("rms_norm", {"x": zeros(2, 3), "weight": zeros(1, 3)}, "must have rank 1;"),
        ("softmax", {"x": zeros(0, 3), "scael": 1.0}, "no argument 'scael'"),
        ("softmax", {"x": zeros(3, dtype="f64")}, "'x' is f64[3], but its type must be"),
        ("argmax", {"x": zeros(2, 3), "ids": zeros(2, dtype="u8")}, "must be i32 or i64"),
        ("swiglu", {"gate": zeros(2, 3), "up": zeros(3)}, "batch axes differ"),
        ("add", {"a": zeros(2, 3), "b": zeros(2)}, "'a' is f32[2, 3], but 'b' is f32[2]"),
        ("div", dict.fromkeys("ab", zeros(2, dtype="bool")), "'a' is bool[2], but its type must"),
        ("relu", {"x": zeros(2, dtype="i32")}, "'x' is i32[2], but its type must be"),
        ("log_softmax", {"x": zeros(0), "scale": "f32"}, "'scale' must be a number"),
        ("softmax", {"x": zeros(2), "logarithm": True}, "no argument 'logarithm'"),
        ("layer_norm", {"x": zeros(3), "weight": zeros(3), "bias": zeros(4)}, "'bias' is f32[4]"),
        ("topk", {"x": zeros(2, 3), "k": 4}, "'k' is 4, but 'x' is f32[2, 3]"),
        ("topk", {"x": zeros(2, 3), "k": -1}, "'k' must be from 0 to N"),
        ("topk", {"x": zeros(3), "k": 1, "values": zeros(2)}, "is f32[2], but 'k' is 1"),
        ("topk", {"x": zeros(2, 3)}, "no argument decides K"),
        ("rope", TURNS | {"dims": 3}, "'dims' must be even and from 0 to D, but is 3"),
        ("rope", TURNS | {"dims": 10}, "but is 10; 'x' is f32[2, 3, 8]"),
        ("rope", TURNS | {"dims": 2.0}, "'dims' must be an integer"),
        ("rope", TURNS | {"base": 0}, "'base' must be"),
        ("rope", TURNS | {"frequencies": zeros(8)}, "'frequencies' is f32[8], but 'dims' is 8"),
        ("rope", TURNS | {"positions": zeros(3)}, "must be i32 or i64"),
        (
            "gather_rows",
            LOOK_UP | {"y": zeros(2, 32)},
            "'y' is f32[2, 32], but 'table' is u8[5, 34]",
        ),
        ("gather_rows", LOOK_UP | {"format": 1, "y": zeros(2, 34)}, "hold 32 weights of q8_0"),
        ("gather_rows", LOOK_UP | {"format": 2}, "a row of q4_0 is blocks of 18 bytes"),
        ("gather_rows", LOOK_UP | {"format": 1, "table": zeros(5, 34)}, "elements of type u8"),
        ("gather_rows", {"table": zeros(3), "ids": zeros(dtype="i32")}, "must have rank 2"),
        ("gather_rows", {"table": zeros(1, 1), "ids": zeros(*[1] * 8, dtype="i32")}, "above 8"),
        (
            "scatter_rows",
            {"table": zeros(5, 3), "ids": zeros(2, dtype="i64"), "x": zeros(4, 3)},
            "'ids' is i64[2], but 'x' is f32[4, 3]",
        ),
    ],
)
def test_errors_speak_of_the_callers_arguments(name, arguments, words):
    with raises(Status.INVALID_ARGUMENT, f"{name}: ", words):
        on_ref(name, **arguments)


def test_views_that_differ_only_in_a_batch_axis_do_not_run_in_place():
    x = zeros(2, 2, 6, 6, 4)[:, :, ::2, :5]
    with raises(Status.INVALID_ARGUMENT, "share memory"):
        on_ref("softmax", x=x, y=x.swapaxes(0, 1))


# ---- Batch axes ----


def scattered(array, random):
    """The same values, with the axes in some other order in memory and gaps after some."""
    order = random.permutation(array.ndim) if random.random() < 0.5 else np.arange(array.ndim)
    room = [array.shape[axis] + random.integers(2) for axis in order]
    whole = np.zeros(room, array.dtype).transpose(np.argsort(order))
    view = whole[(..., *(slice(extent) for extent in array.shape))]
    view[...] = array
    return view


def some_batch(random, most_axes):
    extents = random.choice([0, 1, 2, 3], random.integers(most_axes + 1), p=[0.03, 0.4, 0.47, 0.1])
    return tuple(extents.tolist())


@pytest.mark.parametrize("seed", range(60))
def test_matmul_over_any_batch(seed):
    random = generator("matmul", seed)
    batch = some_batch(random, 6)
    rows = int(random.choice([1, 3]))

    def operand(*shape):
        own = [extent if random.random() < 0.6 else 1 for extent in batch]
        return integers((*own[random.integers(len(own) // 2 + 1) :], *shape), "f32", seed)

    a, b = operand(rows, 2), operand(2, 3)
    product = a.astype(np.float64) @ b
    arrays = {"a": a, "b": b, "c": zeros(*product.shape)}
    if seed % 3:
        arrays = {name: scattered(array, random) for name, array in arrays.items()}
    assert_same(on_ref("matmul", **arrays)["c"], product)


@pytest.mark.parametrize("seed", range(30))
def test_rows_and_elements_over_any_batch(seed):
    random = generator("rows", seed)
    batch = some_batch(random, 7)
    x = scattered(integers((*batch, 3), "f32", seed), random)
    ids = scattered(zeros(*batch, dtype="i64"), random)
    assert_same(on_ref("argmax", x=x, ids=ids)["ids"], x.argmax(-1))

    up, y = (scattered(integers(x.shape, "f32", seed + i), random) for i in (1, 2))
    gate = x.astype(np.float64)
    assert_close(on_ref("swiglu", gate=x, up=up, y=y)["y"], gate / (1 + np.exp(-gate)) * up, 1e-3)


@pytest.mark.parametrize("width", [5, 600])
@pytest.mark.parametrize(("y", "total"), [("x", "residual"), ("residual", "x")])
def test_either_output_of_rms_norm_may_replace_either_input(width, y, total):
    inputs = {"x": integers((3, width), "f32", 1), "residual": integers((3, width), "f32", 2)}
    weight = integers((width,), "bf16", 3)
    made = on_ref("rms_norm", **inputs, weight=weight, y=inputs[y], total=inputs[total], WIDEST=256)
    both = inputs["x"].astype(np.float64) + inputs["residual"]
    root = np.sqrt(np.mean(both * both, -1, keepdims=True) + 1e-6)
    assert_same(made["total"], both)
    assert_close(made["y"], both / root * weight.astype(np.float64), 1e-3)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (1, 2, 0)])
def test_a_transpose_takes_square_tiles_whichever_axis_is_dense(order):
    x = Tensor.like(None, zeros(200, 300, 400)[:199, :299].transpose(order))
    assert (
        "f32[64, 64]" in ctilec.operation("copy").emit("sm_80", Arguments(x=x), ir_after="generate")
    ) == (order[2] != 2)


# ---- Outputs are written whole, so nobody has to clear them ----

OPTIONS = {"rope": {"dims": 0}, "topk": {"K": 1}, "knn": {"K": 7}, "knn_merge": {"K": 17}}
OPTIONS |= {name: {"format": 1} for name in ("matmul_quant", "quantize_rows", "dequantize_rows")}
OPTIONS |= {name: {"activation": 2} for name in ("activation_backward", "gate_backward")}
OPTIONS |= {"rope_backward": {"dims": 0}, "gather_rows_backward": {"R": 3}}
OPTIONS |= {name: {"k": 4} for name in ("rerank", "ivf_search", "ivf_search_codes")}
OPTIONS |= {"kmeans": {"k": 2}, "ivf_lists": {"lists": 2}, "range_search": {"radius": 0, "R": 8}}


@pytest.mark.parametrize("name", NAMES)
def test_every_element_of_an_output_is_written_whichever_extent_is_zero(name):
    params = [param for param in ctilec.operation(name).params if param.extents]
    inputs = [p for p in params if p.kind == ctilec.ParamKind.IN]
    inputs = [p for p in inputs if not p.optional or p.name in ("positions", "weight")]
    outputs = [p.name for p in params if p.kind == ctilec.ParamKind.OUT]
    never_empty = {"conv1d": "CFSW", "conv2d": "CFRSHW"}.get(name, "GX")
    never_empty += "SWEB" if name.startswith("ivf") else "N" if name == "kmeans" else ""
    for empty in [None, *{axis for param in inputs for axis in param.extents} - set(never_empty)]:
        sizes = {"...": 2, "K": 32, "R": 3 if name == "conv2d" else 34, "X": 1, empty: 0}
        if name == "quantize_rows":
            sizes = {"N": 32} | sizes
        if name == "matmul_quant" and empty in ("K", "R"):
            sizes |= {"K": 0, "R": 0}
        if name.startswith("ivf"):
            words = min(sizes.get("D", 1), 1)
            sizes |= {"S": sizes.get("L", 3) + 1, "W": words + 1, "E": 32 * words}
            sizes |= {"G": min(sizes.get("N", 1), 1), "B": 128}
        arguments = OPTIONS.get(name, {}) | ({"K": 0} if (name, empty) == ("topk", "N") else {})
        for p in inputs:
            shape = [sizes.get(axis, 3) for axis in p.extents]
            arguments[p.name] = zeros(*shape, dtype=p.dtype or DTYPES.get(p.name, "f32"))
        layouts = {k: Tensor.like(None, v) if np.ndim(v) else v for k, v in arguments.items()}
        for output in outputs:
            made = ctilec.operation(name).output(output, **layouts)
            arguments[output] = np.full(made.shape, 77, made.dtype)
        for output, values in on_ref(name, **arguments).items() if outputs else ():
            assert not (values == 77).any(), f"{output}, with {empty} = 0"


# ---- Scratch memory ----


def scratch(name, limit=0, **arguments):
    stream = ctilec.Stream(open_device("sim:sm_90a"), scratch_limit=limit)
    return stream.scratch(ctilec.operation(name), Arguments(**arguments))


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "sum", "argmin", "argmax"])
def test_only_few_and_long_rows_need_scratch_and_a_cap_holds(name):
    huge = Tensor.dense(None, (2, 10**8), "bf16")
    assert scratch(name, x=layout(2, 16384)) == 0
    assert scratch(name, x=Tensor.dense(None, (10**5, 10**5), "f16")) == 0
    assert 1000 < scratch(name, x=huge) <= 16384
    assert 0 < scratch(name, 1000, x=huge) <= 1000
    assert scratch(name, 1, x=huge) == 0


def test_asking_for_scratch_checks_the_arguments():
    with raises(Status.INVALID_ARGUMENT, "the tensor 'x' is missing"):
        scratch("sum")


# ---- Emitting ----


@pytest.mark.parametrize("name", NAMES)
def test_an_operation_compiles_from_types_alone(name):
    kernel = ctilec.operation(name)
    half = r"(?m)^(?!\w+_as_)\w+: (in|out) f16"  # a tensor, and not a view of one
    assert not re.search(half, kernel.emit("ref"))
    if name not in ("knn_merge", "ivf_lists"):  # which take no vectors
        assert re.search(half, kernel.emit("ref", Arguments(T=np.dtype(np.float16))))


@pytest.mark.parametrize("target", ["sm_90a", "x86-64-v3"])
@pytest.mark.parametrize(
    ("name", "extents", "tensors", "kernel"),
    [
        (
            "matmul_quant",
            {"M": 2, "K": 4096, "N": 14336, "format": 3},
            {"a": (2, 4096), "w": (14336, 2304)},
            "matmul_quant_(row|vector)",
        ),
        ("matmul", {"M": 8, "K": 8192, "N": 64}, {"a": (8, 8192), "b": (8192, 64)}, "matmul"),
        ("matmul", {"M": 257, "K": 257, "N": 257}, {"a": (257, 257), "b": (257, 257)}, "matmul"),
        (
            "attention",
            {"H": 8, "G": 2, "L": 1, "S": 4096, "D": 64},
            {"q": (8, 1, 64), "k": (2, 4096, 64), "v": (2, 4096, 64)},
            "attention",
        ),
        ("rope", {"H": 8, "L": 1, "D": 64}, {"x": (8, 1, 64)}, "rope"),
        ("distances", {"N": 99, "D": 8}, {"queries": (128, 8), "base": (99, 8)}, "by_product"),
        (
            "knn",
            {"N": 99999, "D": 8, "k": 3},
            {"queries": (128, 8), "base": (99999, 8)},
            "knn_bounds",
        ),
    ],
)
def test_named_extents_give_the_kernel_that_such_tensors_get(
    target, name, extents, tensors, kernel
):
    emit = ctilec.operation(name).emit
    options = {key: value for key, value in extents.items() if key.islower()}
    given = {
        key: Tensor.dense(None, x, "u8" if key == "w" else "f32") for key, x in tensors.items()
    }
    code = emit(target, Arguments(**extents))
    assert code == emit(target, Arguments(**given, **options))
    assert re.search(rf"{kernel}\b", code)


def test_extents_and_choices_reach_the_kernel():
    softmax = ctilec.operation("softmax")
    assert "f32[1, 4096]" in softmax.emit("ref", Arguments(N=3000))
    assert "f32[8, 256]" in softmax.emit("ref", Arguments(N=3000, WIDEST=256))
    assert softmax.emit("ref", Arguments(x=layout(2, 3, 4, 3000))) == softmax.emit(
        "ref", Arguments(N=3000)
    )
