"""Khronos's validator accepts every kind of SPIR-V module, and each module asks for just what it
uses and its target has. The conformance suite checks what modules compute, on a Vulkan device."""

import json
import os
import pty
import re
import struct
import subprocess

import numpy as np
import pytest

import ctilec
import every_operation
import harness
import spirv_declarations
from ctilec import Status
from programs import compare
from programs.statements import generate
from spirv import modules
from spirv.group_matrices import Machine
from spirv.modules import DEBUG_INFO, FAST_MATH, Module

VERSIONS = {"vulkan1.1": 3, "vulkan1.2": 5, "vulkan1.3": 6, "vulkan1.4": 6}
MATRICES = {
    "f16": "matrix_f16_16x16x16",
    "bf16": "matrix_bf16_16x16x16",
    "i8": "matrix_i8_16x16x32",
    "u8": "matrix_u8_16x8x32",
    "f8e4m3": "matrix_f8e4m3_16x16x32",
    "f8e5m2": "matrix_f8e5m2_16x16x32",
}


def dense(shape, dtype):
    return ctilec.Tensor.dense(None, shape, dtype)


def each(statement, x="f32", y="f32", block=1024):
    """A kernel in which `a` is a window of x, and `here` one of y."""
    statement = statement.replace("here", f"y[i +: {block}]")
    return f"""kernel k(x: in {x}[N], y: inout {y}[N]) {{
        grid i in 0..N by {block};
        let a = x[i +: {block}];
        {statement};
    }}"""


def product(dtype, result=None):
    """It changes the product's result, which then has to be taken apart."""
    result = result or ("i32" if dtype[0] in "iu" else "f32")
    return f"""kernel k(a: in {dtype}[M, K], b: in {dtype}[K, N], c: out {result}[M, N]) {{
        grid i in 0..M by 64, j in 0..N by 64;
        var sum = zeros(accum({dtype}), 64, 64);
        for k in 0..K by 32 {{ sum += dot(a[i +: 64, k +: 32], b[k +: 32, j +: 64]); }}
        c[i +: 64, j +: 64] = {result}(sum - amax(sum, 1));
    }}"""


def turned(dtype):
    return f"""kernel k(x: in {dtype}[M, N], y: out {dtype}[N, M]) {{
        grid i in 0..M by 64, j in 0..N by 64;
        y[j +: 64, i +: 64] = transpose(x[i +: 64, j +: 64]);
        y[j, i] = x[i, j];
    }}"""


def atomic(name, dtype):
    return each(f"atomic_{name}(here, a)", dtype, dtype, 128)


# A suffix, those that go with it, a kernel that uses it, and the capabilities that this brings.
FEATURES = {
    "storage8": ("", turned("u8"), "StorageBuffer8BitAccess Int8"),
    "storage16": ("", turned("f16"), "StorageBuffer16BitAccess Int16"),
    "i64": ("", each("here = a"), "Int64"),
    "f64": ("", each("here = a * a", "f64", "f64"), "Float64"),
    "f16": ("float_controls", each("here = f16(a)", y="f16"), "Float16 DenormPreserve"),
    "f8": (
        "float_controls+f16",
        each("here = f8e4m3(f32(a) * 2.0)", "f8e5m2", "f8e4m3"),
        "Float8EXT",
    ),
    "atomic_i64": ("i64", atomic("min", "i64"), "Int64Atomics"),
    "atomic_add_f16": (
        "storage16",
        atomic("add", "f16"),
        "AtomicFloat16AddEXT Float16",
    ),
    "atomic_add_f32": ("", atomic("add", "f32"), "AtomicFloat32AddEXT"),
    "atomic_add_f64": ("f64+i64+atomic_i64", atomic("add", "f64"), "AtomicFloat64AddEXT"),
    "atomic_minmax_f32": ("", atomic("min", "f32"), "AtomicFloat32MinMaxEXT"),
    "atomic_minmax_f64": ("f64+i64+atomic_i64", atomic("max", "f64"), "AtomicFloat64MinMaxEXT"),
    "atomic_f16x2": ("storage16", atomic("add", "f16"), "AtomicFloat16VectorNV Float16"),
    "float_controls": ("", each("here = a + a"), "RoundingModeRTE SignedZeroInfNanPreserve"),
    "float_controls2": ("float_controls", each("here = a * a + a"), "FloatControls2"),
    "shared_layout": (
        "storage8+storage16",
        turned("f16"),
        "WorkgroupMemoryExplicitLayoutKHR WorkgroupMemoryExplicitLayout16BitAccessKHR",
    ),
    "long_vectors": (
        "float_controls+f16",
        each("here = sqrt(a)", "f16", "f16").replace("inout", "out"),
        "LongVectorEXT",
    ),
    "byte_dots": (
        "storage8",
        each(
            "here = sum(reshape(i32(x[i +: 4096]), -1, 4) * i32(x[0 +: 4]), 1)[:, 0]",
            "i8",
            "i32",
        ),
        "DotProduct DotProductInput4x8BitPacked",
    ),
    "f16_dots": (
        "storage16+float_controls+f16",
        product("f16"),
        "DotProductFloat16AccFloat32VALVE",
    ),
    "indexing64": ("i64", each("here = a"), "Shader64BitIndexingEXT"),
    "subgroup32": ("", each("here = cumsum(a, 0)"), "GroupNonUniform GroupNonUniformShuffle"),
    MATRICES["f16"]: ("subgroup32+storage16", product("f16"), "CooperativeMatrixKHR Float16"),
    MATRICES["bf16"]: (
        "subgroup32+storage16",
        product("bf16"),
        "CooperativeMatrixKHR BFloat16TypeKHR BFloat16CooperativeMatrixKHR",
    ),
    **{
        MATRICES[t]: ("subgroup32+storage8", product(t), "CooperativeMatrixKHR Int8")
        for t in ("i8", "u8")
    },
    **{
        MATRICES[t]: (
            "subgroup32+storage8",
            product(t),
            "CooperativeMatrixKHR Float8EXT Float8CooperativeMatrixEXT",
        )
        for t in ("f8e4m3", "f8e5m2")
    },
    "matrix2": (
        f"i64+subgroup32+storage16+{MATRICES['f16']}",
        product("f16").replace("amax(sum, 1)", "1.0"),
        "TensorAddressingNV CooperativeMatrixTensorAddressingNV "
        "CooperativeMatrixPerElementOperationsNV",
    ),
}
FIRST_VERSION = {"shared_layout": "vulkan1.2", "matrix2": "vulkan1.3"}
ALWAYS = {"Shader", "PhysicalStorageBufferAddresses", "VulkanMemoryModel"}


def with_all(version, but=("matrix2",)):
    names = [name for name in FEATURES if FIRST_VERSION.get(name, "") <= version]
    return "+".join(
        [version, "non_semantic", "shared49152", *(name for name in names if name not in but)]
    )


RICH = with_all("vulkan1.3")
PLAIN = with_all("vulkan1.3", ("matrix2", "long_vectors", "indexing64", "float_controls2"))
WHOLE = with_all("vulkan1.3", ())

# ---- The library, the manual's kernels, and every operation ----

ROWS, SQUARE, HEADS = (512, 4096), (1024, 1024), (2, 4, 512, 64)
KERNELS = {
    "rms_norm": ("rms_norm", {"x": ROWS, "weight": ROWS[1:]}, {}),
    "softmax": ("softmax", {"x": ROWS}, {}),
    "swiglu": ("swiglu", {"gate": ROWS, "up": ROWS}, {}),
    "l2_normalize": ("l2_normalize", {"x": ROWS}, {}),
    "argmax": ("argmax", {"x": ROWS}, {}),
    "matmul": ("matmul", dict.fromkeys("ab", SQUARE), {}),
    "attention": ("attention", dict.fromkeys("qkv", HEADS), {"causal": True}),
    "rms": (harness.KERNELS / "rms.tile", {"x": ROWS, "weight": ROWS[1:]}, {}),
    "linear": (harness.KERNELS / "linear.tile", dict.fromkeys("ab", SQUARE), {}),
    "attend": (harness.KERNELS / "attend.tile", dict.fromkeys("qkv", HEADS), {"scale": 0.1}),
}
PRODUCTS = ("matmul", "attention", "linear", "attend")


def known_kernel(name, target, dtype="f16", flags=0):
    what, shapes, others = KERNELS[name]
    tensors = {key: dense(shape, dtype) for key, shape in shapes.items()}
    return Module(what, target, flags, **tensors, **others)


@pytest.mark.parametrize(
    ("version", "dtype"), list(zip(VERSIONS, ("f16", "f32", "f16", "bf16"), strict=True))
)
@pytest.mark.parametrize("name", KERNELS)
def test_kernels_are_valid_with_every_feature(name, version, dtype):
    module = known_kernel(name, with_all(version), dtype)
    assert struct.unpack_from("=I", module.code, 4) == (0x10000 | VERSIONS[version] << 8,)
    assert module.find(r'^OpEntryPoint GLCompute %\w+ "tilec_\w+"')
    assert ("CooperativeMatrixKHR" in module.capabilities) == (name in PRODUCTS and dtype != "f32")


@pytest.mark.parametrize(("version", "dtype"), [("vulkan1.1", "f16"), ("vulkan1.4", "f32")])
@pytest.mark.parametrize("name", [name for name in KERNELS if name != "argmax"])
def test_kernels_need_no_feature(name, version, dtype):
    assert known_kernel(name, version, dtype).capabilities == ALWAYS


@pytest.mark.parametrize("seed", range(harness.SEEDS // 4))
def test_random_programs_are_valid(seed):
    targets = [*map(with_all, VERSIONS), WHOLE, "vulkan1.1+i64+f64+atomic_i64"]
    target = targets[seed % len(targets)]
    assert not modules.objection(compare.emit(target, str(generate(seed))), target)


EVERYTHING = every_operation.kernels()
NARROWER = every_operation.kernels([t for t in every_operation.TYPES if "64" not in t])


@pytest.mark.parametrize(
    ("target", "flags"),
    [(with_all("vulkan1.1"), 0), (PLAIN, DEBUG_INFO), (with_all("vulkan1.4"), FAST_MATH)],
    ids=["1.1", "1.3 debug", "1.4 fast"],
)
@pytest.mark.parametrize("name", EVERYTHING)
def test_every_operation_is_valid(name, target, flags):
    assert "Int64" in Module(EVERYTHING[name], target, flags).capabilities


@pytest.mark.parametrize("name", NARROWER)
def test_every_operation_needs_no_feature(name):
    assert Module(NARROWER[name], "vulkan1.1" if name < "c" else "vulkan1.2").capabilities == ALWAYS


def test_the_module_is_the_same_each_time():
    assert known_kernel("attention", RICH).code == known_kernel("attention", RICH).code


# ---- Capabilities ----

REFUSED_WITHOUT = {"f64": "has no f64", "atomic_i64": "has no atomics on i64"}


def feature_target(name, version):
    return "+".join(filter(None, [version, FEATURES[name][0]]))


def without(module, numbers):
    words = list(struct.unpack(f"={len(module.code) // 4}I", module.code))
    at = 5
    while words[at] == 2 << 16 | 17:  # OpCapability
        if words[at + 1] in numbers:
            del words[at : at + 2]
        else:
            at += 2
    return struct.pack(f"={len(words)}I", *words)


def superfluous(module):
    """The capabilities that the module is valid without, once those that imply them are gone."""
    grammar = json.loads((modules.headers() / "spirv.core.grammar.json").read_text())
    (kind,) = (kind for kind in grammar["operand_kinds"] if kind["kind"] == "Capability")
    entries = [entry for entry in kind["enumerants"] if entry["enumerant"] in module.capabilities]
    for name in module.capabilities - ALWAYS:
        gone = {e["value"] for e in entries if name in (e["enumerant"], *e.get("capabilities", ()))}
        if not modules.objection(without(module, gone), module.target):
            yield name


# The validator does not ask for these, but Vulkan does where the module has this in it.
UNCHECKED = {
    "WorkgroupMemoryExplicitLayout16BitAccessKHR": r"OpTypePointer Workgroup %ushort",
    "StorageBuffer8BitAccess": r"OpTypePointer PhysicalStorageBuffer %uchar",
    "StorageBuffer16BitAccess": r"OpTypePointer PhysicalStorageBuffer %(ushort|half|v2half)",
}


def check_all_are_used(module):
    for name in superfluous(module):
        assert name in UNCHECKED
        assert module.find(UNCHECKED[name]), name


@pytest.mark.parametrize("name", FEATURES)
def test_a_feature_is_used_in_every_version(name):
    _, kernel, capabilities = FEATURES[name]
    for version in (version for version in VERSIONS if version >= FIRST_VERSION.get(name, "")):
        module = Module(kernel, f"{feature_target(name, version)}+{name}")
        assert set(capabilities.split()) <= module.capabilities
    check_all_are_used(module)


@pytest.mark.parametrize("name", FEATURES)
def test_a_missing_feature_has_a_fallback_or_a_refusal(name):
    _, kernel, capabilities = FEATURES[name]
    target = feature_target(name, "vulkan1.3")
    if name in REFUSED_WITHOUT:
        with harness.raises(Status.UNSUPPORTED, REFUSED_WITHOUT[name]):
            Module(kernel, target)
        return
    offered = {word for suffix in target.split("+")[1:] for word in FEATURES[suffix][2].split()}
    assert Module(kernel, target).capabilities <= ALWAYS | offered
    assert set(capabilities.split()) - offered


@pytest.mark.parametrize(
    ("name", "target"),
    [("softmax", RICH), ("matmul", PLAIN), ("linear", WHOLE)],
    ids=["softmax", "matmul", "linear"],
)
def test_kernels_ask_only_for_what_they_use(name, target):
    check_all_are_used(known_kernel(name, target))


def test_moving_narrow_floats_needs_no_feature():
    assert Module(each("here = a", "f16", "f16"), PLAIN).capabilities == ALWAYS | {"Int64"}


def test_only_old_versions_name_extensions():
    def extensions(version):
        return set(
            Module(turned("u8"), f"{version}+storage8").find(r'^OpExtension "SPV_KHR_(\w+)"')
        )

    assert extensions("vulkan1.1") == {
        "physical_storage_buffer",
        "vulkan_memory_model",
        "8bit_storage",
    }
    assert not extensions("vulkan1.2")


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("vulkan1.0", "unknown architecture"),
        ("vulkan1.2+", "has no feature ''"),
        ("vulkan1.2+i64x", "has no feature 'i64x'; the choices are storage8"),
        ("vulkan1.2+subgroup24", "has no feature 'subgroup24'"),
        ("vulkan1.2+push64", "has no feature 'push64'"),
        ("vulkan1.2+shared99999999999999999999", "has no feature 'shared9"),
        ("vulkan1.2+matrix_f32_8x8x8", "has no feature 'matrix_f32_8x8x8'"),
        ("vulkan1.2+matrix_f16_16x16", "has no feature 'matrix_f16_16x16'"),
        ("vulkan1.2+matrix_f16_16x16x16+storage16", "needs 'subgroupN'"),
        ("vulkan1.2+matrix_i8_16x16x32+subgroup32", "needs 'storage8'"),
        ("vulkan1.2+atomic_i64", "'atomic_i64' needs 'i64'"),
        ("vulkan1.1+shared_layout", "needs vulkan1.2 or later"),
        ("vulkan1.2+i64+matrix2", "needs vulkan1.3 or later"),
        ("sm_80+f64", "sm_80 has no feature 'f64'"),
    ],
)
def test_wrong_targets_are_refused(target, message):
    with harness.raises(Status.INVALID_ARGUMENT, message):
        Module(each("here = a"), target)


@pytest.mark.parametrize("target", ["vulkan1.1", WHOLE], ids=["bare", "everything"])
def test_the_simulator_takes_these_targets(target):
    a, b = harness.integers((70, 40), "f16"), harness.integers((40, 72), "f16", seed=1)
    exact = a.astype(np.float32) @ b.astype(np.float32)
    result = harness.run(harness.open_device(f"sim:{target}"), "matmul", a=a, b=b)["c"]
    harness.assert_same(result, exact.astype(np.float16))


# ---- Arguments and memory ----


def sum_of_scalars(count):
    """The address takes 8 bytes, and each scalar 4."""
    names = [f"s{n}" for n in range(count)]
    scalars = ", ".join(f"{name}: f32" for name in names)
    return f"kernel k(y: out f32[], {scalars}) {{ y[] = {' + '.join(names)}; }}"


@pytest.mark.parametrize(
    ("count", "target", "pushed"),
    [
        (30, "vulkan1.1", 31),
        (31, "vulkan1.1", 1),
        (31, "vulkan1.3+i64", 1),
        (31, "vulkan1.3+push256", 32),
    ],
)
def test_arguments_spill_when_they_pass_the_limit(count, target, pushed):
    module = Module(sum_of_scalars(count), target)
    (block,) = module.find(r"OpTypePointer PushConstant (%_struct\w+)")
    assert len(module.find(rf"^OpMemberDecorate {block} \d+ Offset")) == pushed
    assert str(8 + 4 * (count - 1)) in module.find(r" Offset (\d+)")


def tensor_decorations(source, target=PLAIN, **arguments):
    module = Module(source, target, DEBUG_INFO, **arguments)
    return set(module.find(r"^OpMemberDecorate %([a-z])(?:_\d+)? 0 (Non\w+)"))


def test_tensors_are_decorated_by_their_access():
    source = "kernel k(x: in T[N], y: out T[N], z: inout T[N]) { y[0] = x[0]; z[1] = z[0]; }"
    source = source.replace("k(", "k<T>(")
    assert tensor_decorations(source, T="f16") == {("x", "NonWritable"), ("y", "NonReadable")}
    # A store of half a word has to read the rest.
    assert tensor_decorations(source, "vulkan1.2", T="f16") == {("x", "NonWritable")}


def test_an_input_that_is_also_the_output_is_not_constant():
    source = "kernel k(x: in f32[N], y: out f32[N] may_alias x) { y[1] = x[0]; }"
    x = ctilec.Tensor.dense(ctilec.Buffer(harness.open_device("ref"), 64), (16,), "f32")
    assert tensor_decorations(source)
    assert not tensor_decorations(source, x=x, y=x)


@pytest.mark.parametrize("target", ["vulkan1.2+push256", PLAIN + "+push256"], ids=["bare", "rich"])
@pytest.mark.parametrize("name", ["rms_norm", "softmax", "swiglu", "matmul"])
def test_tensors_are_read_16_bytes_at_a_time(name, target):
    loads = known_kernel(name, target).find(r"= OpLoad (%\w+) %\d+ Aligned (\d+)")
    assert set(loads) == {("%v4uint", "16")}


def test_independent_loads_stand_together():
    order = known_kernel("swiglu", PLAIN).find(r"OpLoad %v4uint|Exp2")
    assert order.index("Exp2") == order.count("OpLoad %v4uint") > 1


ORDERS_ARRAYS = 0x8 | 0x100  # AcquireRelease, WorkgroupMemory
ORDERS_TENSORS = ORDERS_ARRAYS | 0x40 | 0x2000 | 0x4000  # UniformMemory, MakeAvailable, MakeVisible


def test_barriers_order_tensors_only_where_threads_share_them():
    def semantics(access):
        source = f"kernel k(x: in f32[N], y: {access} f32[N]) {{ y[0] = sum(x[0 +: 1024], 0); }}"
        return set(Module(source, "vulkan1.2").find(r"^OpControlBarrier \S+ \S+ %uint_(\d+)"))

    assert semantics("out") == {str(ORDERS_ARRAYS)}
    assert semantics("inout") == {str(ORDERS_TENSORS)}


def test_a_thread_kernels_barrier_orders_even_one_store():
    source = """kernel relay(y: out i32[1], turns: i32) threads(64) {
        for turn in 0..turns {
            if thread_id() == turn { y[0] = turn; }
            barrier();
        }
    }"""
    module = Module(source, "vulkan1.2")
    assert module.find(r"^OpStore .* Aligned\|NonPrivatePointer")
    (semantics,) = module.find(r"^OpControlBarrier \S+ \S+ %uint_(\d+)")
    assert int(semantics) == ORDERS_TENSORS


# ---- Floats ----


def test_only_a_product_with_one_use_may_be_fused():
    once, twice = each("here = a * a + a", block=1), each("let p = a * a; here = p + p", block=1)
    assert not Module(once, "vulkan1.2").find("NoContraction")
    assert len(Module(twice, "vulkan1.2").find("NoContraction")) == 2
    flagged = "vulkan1.2+float_controls+float_controls2"
    assert len(Module(once, flagged).find("FPFastMathMode AllowContract$")) == 2
    assert Module(once, flagged).find(" Fma ")
    assert not Module(twice, flagged).find("AllowContract|NoContraction| Fma ")


@pytest.mark.parametrize("dtype", ["bf16", "f8e4m3", "f8e5m2"])
def test_the_device_never_rounds_to_these(dtype):
    """Vulkan lets it truncate."""
    assert not Module(each(f"here = {dtype}(a)", y=dtype), RICH).find("OpFConvert")


def test_a_rounding_that_could_be_undone_is_hidden():
    """NVIDIA's compiler would drop it."""
    source = "kernel k(x: in f32[N], y: out T[N]) { y[0] = f16(x[0]); }".replace("k(", "k<T>(")
    assert Module(source, RICH, T="f32").find("OpBitwiseXor")
    assert not Module(source, RICH, T="f16").find("OpBitwiseXor")


def test_pairs_are_added_only_within_a_tensor():
    x, target = dense((1001,), "f16"), "vulkan1.2+storage16+atomic_f16x2"
    assert not Module(atomic("add", "f16"), target, x=x, y=x).find("OpAtomicFAdd")


def test_fast_math_gives_up_special_values():
    source, target = each("here = a / (a * a)"), "vulkan1.2+float_controls"
    assert Module(source, target).find("SignedZeroInfNanPreserve 32")
    assert not Module(source, target, FAST_MATH).find("SignedZeroInfNanPreserve|NoContraction")


# ---- Debugging ----

PRINTING = """kernel talk(x: in T[N]) {
    grid i in 0..N by 4;
    print("100% of %s", x[i +: 4]);
}""".replace("talk", "talk<T>")


def test_debug_information_is_there_only_when_asked_for():
    assert not Module(PRINTING, RICH).find("OpName|OpString|OpLine|NonSemantic")
    module = Module(PRINTING, "vulkan1.1", DEBUG_INFO)
    assert {"x", "x.extent0"} <= set(module.find(r'^OpMemberName \S+ \d+ "(.*)"'))
    assert "3" in module.find(r"^OpLine \S+ (\d+)")
    assert not module.find("NonSemantic")


@pytest.mark.parametrize(
    ("dtype", "version", "conversion"),
    [
        ("f32", "vulkan1.1", "%g"),
        ("f16", "vulkan1.2", "%g"),
        ("bf16", "vulkan1.3", "%g"),
        ("i8", "vulkan1.4", "%d"),
        ("bool", "vulkan1.4", "%u"),
        ("u64", "vulkan1.4", "0x%x"),
    ],
)
def test_print_and_lines_are_non_semantic(dtype, version, conversion):
    module = Module(PRINTING, f"{version}+i64+non_semantic", DEBUG_INFO, T=dtype)
    assert f'"(group %u, thread %u) 100%% of %%s: {conversion}\n"' in module.text
    assert "3" in module.find(r" DebugLine \S+ %uint_(\d+)")
    assert "grid i in 0..N by 4;" in module.text


def test_the_command_writes_a_module(tmp_path):
    words = ["emit", harness.KERNELS / "rms.tile", "--target", "vulkan1.3", "--debug"]
    harness.command(*words, "-o", tmp_path / "rms.spv")
    code = (tmp_path / "rms.spv").read_bytes()
    assert not modules.objection(code, "vulkan1.3")
    assert b"rms.tile" in code
    assert subprocess.run([harness.COMMAND, *words], capture_output=True, check=True).stdout == code

    ends = pty.openpty()
    done = subprocess.run(
        [harness.COMMAND, *words], stdout=ends[1], stderr=subprocess.PIPE, check=False
    )
    for end in ends:
        os.close(end)
    assert done.returncode == 1
    assert b"is binary" in done.stderr


# ---- Whole tiles ----


def is_whole(module):
    return "TensorAddressingNV" in module.capabilities


def run_whole(what, counts, arrays, scalars=(), **constants):
    """Gives the machine, after it has written the outputs among the arrays."""
    tensors = {name: ctilec.Tensor.like(None, array) for name, array in arrays.items()}
    module = Module(
        what, WHOLE.replace("non_semantic", "push256"), DEBUG_INFO, **tensors, **constants
    )
    assert is_whole(module)
    machine = Machine(module, arrays, scalars)
    machine.run(counts)
    return machine


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize("name", PRODUCTS)
def test_products_without_reductions_keep_their_tiles_whole(name, dtype):
    assert is_whole(known_kernel(name, WHOLE, dtype)) == (name in ("matmul", "linear"))


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize(("m", "n", "k"), [(128, 64, 96), (72, 104, 40), (136, 72, 64)])
@pytest.mark.parametrize("turn", ["", "a", "bc"])
def test_whole_tiles_multiply(dtype, m, n, k, turn):
    def stored(name, array):
        return np.asfortranarray(array) if name in turn else array

    a, b = harness.integers((m, k), dtype), harness.integers((n, k), dtype, seed=1)
    arrays = {"a": a, "b": b, "c": harness.poison((m, n), dtype)}
    arrays = {name: stored(name, array) for name, array in arrays.items()}
    counts = (-(-m // 64), -(-n // 64))
    machine = run_whole(harness.KERNELS / "linear.tile", counts, arrays, BM=64, BN=64, BK=32)
    exact = a.astype(np.float32) @ b.astype(np.float32).T
    harness.assert_same(arrays["c"], exact.astype(a.dtype))
    assert bool(machine.unclamped_loads) == (k % 32 == 0)


@pytest.mark.parametrize(("keys", "depth"), [(96, 32), (75, 56)])
def test_whole_tiles_chain_products_under_a_mask(keys, depth):
    source = """
        kernel chain(q: in f16[L, D], k: in f16[S, D], v: in f16[S, D], o: out f32[L, D]) {
            grid i in 0..L by 64;
            let query = q[i +: 64, 0 +: 64];
            var acc = zeros(f32, 64, 64);
            for j in 0..S by 32 {
                let seen = j + iota(32) <= i + reshape(iota(64), 64, 1);
                let s = seen ? dot(query, transpose(k[j +: 32, 0 +: 64])) : 0.0;
                acc += dot(f16(max(s, 0.0)), v[j +: 32, 0 +: 64]);
            }
            o[i +: 64, 0 +: 64] = acc;
        }"""
    q = harness.integers((70, depth), "f16")
    k, v = (harness.integers((keys, depth), "f16", seed) for seed in (1, 2))
    o = harness.poison(q.shape, "f32")
    run_whole(source, (2,), {"q": q, "k": k, "v": v, "o": o})
    harness.assert_same(o, np.tril(np.maximum(q.astype(np.float64) @ k.T, 0)) @ v)


def test_whole_tiles_are_padded_outside():
    source = """kernel k(x: in f16[P, M, N], w: in f32[M, N], y: out f32[Q, M, N]) {
        grid p in 0..Q;
        let a = pad(x[p - 1, -8 +: 32 until 20, 8 +: 32], 2.0);
        let factor = pad(w[0 +: 32, 16 +: 32], 3.0);
        y[p, 0 +: 32, 0 +: 32] = dot(a, a) * factor + f32(a) + f32(iota(32));
    }"""
    x, w = harness.integers((2, 32, 32), "f16"), harness.integers((32, 32), "f32")
    y = harness.poison((4, 32, 32), "f32")
    run_whole(source, (4,), {"x": x, "w": w, "y": y})
    a = np.full(y.shape, 2, np.float32)
    a[1:3, 8:28, :24] = x[:, :20, 8:]
    factor = np.pad(w[:, 16:], ((0, 0), (0, 16)), constant_values=3)
    harness.assert_same(y, a @ a * factor + a + np.arange(32, dtype=np.float32))


def strided(shape, strides):
    return ctilec.Tensor(None, ctilec.to_dtype("f16"), shape, strides)


@pytest.mark.parametrize(
    "change",
    [
        {"a": strided((64, 64), (65, 1))},
        {"a": strided((64, 64), (0, 1))},
        {"a": strided((64, 64), (1 << 24, 1))},
        {"threads": 64},
    ],
    ids=["misaligned", "rows overlap", "rows far apart", "threads"],
)
def test_calls_that_whole_tiles_do_not_suit(change):
    arguments = {"a": dense((64, 64), "f16"), "b": dense((64, 64), "f16"), "BM": 64, "BN": 64}
    assert is_whole(Module(harness.KERNELS / "linear.tile", WHOLE, **arguments))
    assert not is_whole(Module(harness.KERNELS / "linear.tile", WHOLE, **arguments | change))


@pytest.mark.parametrize(
    "last",
    [
        "cumsum(sum, 1)",
        "sum - amax(sum, 0)",
        "sum - amax(sum, 1)",
        "transpose(sum)",
        "reshape(reshape(sum, 32, 128) + 1.0, 64, 64)",
        "sum * f32(a[0, 0])",
        "sum * f32(b[0, j +: 64])",
    ],
)
def test_kernels_that_whole_tiles_do_not_suit(last):
    module = Module(product("f16").replace("sum - amax(sum, 1)", last), WHOLE)
    assert "CooperativeMatrixKHR" in module.capabilities
    assert not is_whole(module)


# ---- Khronos's declarations ----


def test_the_declarations_are_those_of_the_grammar():
    assert spirv_declarations.HEADER.read_text() == spirv_declarations.declarations(
        modules.headers()
    )


def test_the_declarations_agree_with_the_official_headers():
    names = ("spirv", "GLSL.std.450", "NonSemanticDebugPrintf", "NonSemanticShaderDebugInfo100")
    lines = ["#include <stddef.h>", *(f'#include "{modules.headers() / name}.h"' for name in names)]
    ours = re.findall(r"^    (\w+) = (\w+),$", spirv_declarations.HEADER.read_text(), re.MULTILINE)
    assert len(ours) > 100
    lines += [f'_Static_assert({name} == {value}, "{name}");' for name, value in ours]
    words = [harness.tool("cc"), "-fsyntax-only", "-x", "c", "-"]
    done = subprocess.run(
        words, input="\n".join(lines), capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
