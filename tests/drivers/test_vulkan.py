"""The Vulkan driver, on lavapipe under the validation layer, whose every message is a failure.

Both are set up through the environment, so the work is done in other processes.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import harness
import vulkan_declarations
from harness import ROOT, run_tests

pytestmark = pytest.mark.unsanitized

FOLDER = ROOT / "tests/doubles/vulkan"
PREFIX = Path(os.environ.get("TILEC_TEST_VULKAN", ROOT / ".tools" / "vulkan"))


def installed(pattern):
    return next(PREFIX.glob(pattern), None) or harness.unavailable("lavapipe")


def on_lavapipe(subgroup=8):
    return os.environ | {
        "LD_LIBRARY_PATH": str(installed("lib/libvulkan.so.1").parent),
        "VK_DRIVER_FILES": str(installed("share/vulkan/icd.d/lvp_*.json")),
        "VK_LAYER_PATH": str(installed("share/vulkan/*/VkLayer_khronos_validation.json").parent),
        "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
        "VK_KHRONOS_VALIDATION_VALIDATE_SYNC": "true",
        "VK_KHRONOS_VALIDATION_REPORT_FLAGS": "error,warn,perf",
        "LP_NATIVE_VECTOR_WIDTH": str(32 * subgroup),
    }


# ---- The conformance suite ----

# The subgroup's size, the device, and how many cases there are to each that it takes.
SETUPS = {
    "subgroup8": (8, "vulkan:0", 240),
    "subgroup4": (4, "vulkan:0", 240),
    "subgroup16": (16, "vulkan:0", 240),
    "opaque": (8, "vulkan:0:-probe-shared_layout", 240),
    "bare": (8, "vulkan:0:vulkan1.1+i64+f64+atomic_i64+float_controls", 240),
}
SLOW_TO_COMPILE = (
    "topk or through_the_stages or large_tiles or test_search or test_ivf"  # up to a minute each
)


@pytest.mark.parametrize("setup", SETUPS)
def test_conformance(setup):
    """$TILEC_TEST_LAVAPIPE=all takes every case."""
    subgroup, name, period = SETUPS[setup]
    environment = on_lavapipe(subgroup) | {"TILEC_TEST_DEVICES": name}
    assert f"+subgroup{subgroup}+" in harness.command("devices", env=environment).stdout
    share = [f"--share={list(SETUPS).index(setup)}/{period}", "-k", f"not ({SLOW_TO_COMPILE})"]
    everything = os.environ.get("TILEC_TEST_LAVAPIPE") == "all"
    run_tests(environment, ROOT / "tests/conformance", *([] if everything else share))


@pytest.mark.parametrize(
    ("subgroup", "name", "cases"),
    [
        (8, "vulkan:0:vulkan1.1", "one_element_far_outside"),
        (16, "vulkan:0", "one_element_far_outside or (scatters and i64-shifted) or summed_in_f32"),
        (16, "vulkan:0", "(integer_literals and i64) or (test_functions and bf16-512)"),
        (8, "vulkan:0", "too_large_to_have_a_fraction"),
    ],
)
def test_cases_that_lavapipe_would_get_wrong(subgroup, name, cases):
    """Guarded loads from a uniform address; with wide subgroups, 64-bit loads and masks, products
    and rounding; and a product that stays a loop, whose left operand is another's result."""
    environment = on_lavapipe(subgroup) | {"TILEC_TEST_DEVICES": name}
    run_tests(environment, ROOT / "tests/conformance", "-k", cases)


def test_a_streamed_search():
    """The one search that lavapipe takes by default: it has products, uploads and merges."""
    environment = on_lavapipe() | {"TILEC_TEST_DEVICES": "vulkan:0"}
    run_tests(environment, ROOT / "tests/conformance/test_search_streamed.py", "-k", "odd_pitch")


# ---- Behind the mock ----


def compile_c(*arguments):
    flags = ["-std=c11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-I", ROOT / "src"]
    include = installed("include/vulkan/vulkan_core.h").parent.parent
    subprocess.run([harness.tool("cc"), *flags, "-isystem", include, *arguments], check=True)


@pytest.fixture(scope="module")
def mocked(tmp_path_factory):
    folder, environment = tmp_path_factory.mktemp("loader"), on_lavapipe()
    compile_c("-shared", "-fPIC", FOLDER / "mock.c", "-o", folder / "libvulkan.so.1", "-ldl")
    return environment | {
        "LD_LIBRARY_PATH": f"{folder}{os.pathsep}{environment['LD_LIBRARY_PATH']}",
        "MOCK_LOADER": str(installed("lib/libvulkan.so.1")),
    }


def test_the_driver(mocked):
    run_tests(mocked, FOLDER / "mocked.py")


def test_the_runtime():
    files = [
        ROOT / f"tests/runtime/test_{name}.py"
        for name in ("graphs", "streams", "profiles", "debugging")
    ]
    run_tests(on_lavapipe() | {"TILEC_TEST_DEVICES": "vulkan:0:vulkan1.2+i64+push128"}, *files)


def test_the_callers_own_device(tmp_path):
    program = tmp_path / "own_device"
    libraries = [harness.BUILD / "libtilec.so", installed("lib/libvulkan.so.1")]
    compile_c("-I", ROOT / "include", FOLDER / "own_device.c", "-o", program, *libraries)
    environment = on_lavapipe()
    environment["LD_LIBRARY_PATH"] += f"{os.pathsep}{harness.BUILD}"
    subprocess.run([program], env=environment, check=True)


def test_the_validation_layer_is_heard(mocked, tmp_path):
    """A copy that is made twice with no barrier gives the right result, but is a hazard."""
    (tmp_path / "test_hazard.py").write_text("""
import ctypes, numpy, ctilec, harness
def test_hazard():
    ctypes.c_int.in_dll(ctypes.CDLL("libvulkan.so.1"), "mock_repeats_copies").value = 1
    ctilec.Device("vulkan:0:vulkan1.2").tensor(numpy.zeros(4)).numpy()
""")
    words = [sys.executable, "-m", "pytest", "-c", ROOT / "pyproject.toml", "-p", "conftest"]
    done = subprocess.run([*words, tmp_path], env=mocked, capture_output=True, check=False)
    assert done.returncode == pytest.ExitCode.TESTS_FAILED
    assert b"SYNC-HAZARD" in done.stdout


def multiply(environment, folder, device="vulkan", status=0):
    """Checks a product through the command, and gives what that said."""
    a = harness.integers((12, 12), "f16")
    np.save(folder / "a.npy", a)
    words = ("run", "matmul", "--device", device, "--out", folder, "a=a.npy", "b=a.npy")
    done = harness.command(*words, cwd=folder, env=environment, status=status)
    assert not done.stdout
    if status == 0:
        harness.assert_same(np.load(folder / "c.npy"), a.astype(np.float64) @ a)
    return done.stderr


@pytest.mark.parametrize(
    "card", [{"MOCK_MINOR": "1", "MOCK_PUSH": "128"}, {"MOCK_MINOR": "2", "MOCK_PORTABLE": "1"}]
)
def test_older_and_portable_cards(mocked, card, tmp_path):
    assert not multiply(mocked | card, tmp_path)


def test_chained_products_with_only_the_accumulators_map(mocked, tmp_path):
    """As on RDNA3. The card must seem to be hardware, or no operand would stay in registers."""
    (tmp_path / "chain.tile").write_text("""kernel chain(a: in f16[16, 16], y: out f32[16, 16]) {
        let tile = a[0 +: 16, 0 +: 16];
        y[0 +: 16, 0 +: 16] = dot(f16(amax(dot(tile, tile), 1) - dot(tile, tile)), tile);
    }""")
    a = harness.integers((16, 16), "f16")
    np.save(tmp_path / "a.npy", a)
    words = "run", "chain.tile", "a=a.npy", "--device", "vulkan:0:-operand_maps", "--out", tmp_path
    harness.command(*words, cwd=tmp_path, env=mocked | {"MOCK_CARDS": "2"}, timeout=60)
    square = a.astype(np.float64) @ a
    harness.assert_same(np.load(tmp_path / "y.npy"), (square.max(1, keepdims=True) - square) @ a)


@pytest.mark.parametrize(
    ("card", "message"),
    [
        ({"MOCK_MINOR": "0"}, "has Vulkan 1.0, but tilec needs 1.1"),
        ({"MOCK_BARE": "1"}, "lacks bufferDeviceAddress"),
        ({"MOCK_CARDS": ""}, "no Vulkan device: the drivers find none"),
        ({"VK_DRIVER_FILES": "/dev/null"}, "no driver is installed"),
    ],
)
def test_cards_that_cannot_be_used(mocked, card, message, tmp_path):
    assert message in multiply(mocked | card, tmp_path, status=1)


def test_no_loader(tmp_path):
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    for name in ("libvulkan.so.1", "libvulkan.so"):
        (tmp_path / name).write_text("not a library")
    assert "no Vulkan loader" in multiply(environment, tmp_path, status=1)


def test_hardware_comes_before_the_cpu_and_software_after(mocked):
    software, integrated, discrete = "412"
    environment = mocked | {"MOCK_CARDS": software + integrated + discrete}
    listed = json.loads(harness.command("devices", "--json", env=environment).stdout)
    names = [entry["name"] for entry in listed if not entry["name"].startswith("cuda")]
    assert names == ["vulkan:0", "vulkan:1", "cpu", "vulkan:2", "ref"]
    cards = [entry["description"] for entry in listed if entry["name"].startswith("vulkan")]
    assert cards == ["card 2", "card 1", "card 0"]


@pytest.mark.parametrize(
    ("card", "chosen"),
    [
        ({}, "cpu"),
        ({"MOCK_CARDS": "41"}, "vulkan:0"),
        ({"MOCK_CARDS": "2", "MOCK_BARE": "1"}, "cpu"),
    ],
)
def test_the_choice_of_auto(mocked, card, chosen):
    environment = mocked | card | {"CUDA_VISIBLE_DEVICES": "", "TILEC_DEVICE": "auto"}
    done = harness.command("bench", "softmax", "--json", "x=random:4x4", env=environment)
    assert json.loads(done.stdout)["device"] == chosen


# ---- Declarations ----


def test_the_header_is_what_the_generator_writes():
    registry = installed("share/vulkan/registry/vk.xml")
    assert vulkan_declarations.HEADER.read_text() == vulkan_declarations.header(registry)


def test_declarations_are_those_of_the_official_header(tmp_path):
    """Values and layouts are printed under each header, and C repeats a typedef only as it is."""
    text = vulkan_declarations.HEADER.read_text()
    numbers = [
        *re.findall(r"^    (VK_\w+) =", text, re.MULTILINE),
        *re.findall(r"^#define (VK_\w+) \(", text, re.MULTILINE),
        *(f"sizeof({name})" for name in re.findall(r"^typedef \w+ (\w+);", text, re.MULTILINE)),
    ]
    for body, name in re.findall(r"typedef struct \w+ {(.*?)} (\w+);", text, re.DOTALL):
        numbers.append(f"sizeof({name})")
        for member in re.findall(r"(\w+)(?:\[\w+\])?;", body):
            numbers += [f"offsetof({name}, {member})", f"sizeof((({name} *)0)->{member})"]
    lines = [f'printf("{number} %lld\\n", (long long)({number}));' for number in numbers]
    lines += [f"puts({name});" for name in re.findall(r'#define (\w+) "', text)]
    functions = re.findall(r"typedef \w+ \(\*PFN_.*?;", text, re.DOTALL)
    assert len(lines) > 1000
    assert len(functions) > 50

    source, program, outputs = tmp_path / "print.c", tmp_path / "print", []
    source.write_text(
        "\n".join(["#include <stdio.h>", *functions, "int main(void) {", *lines, "}"])
    )
    for header in ("driver/vulkan/api.h", "vulkan/vulkan.h"):
        compile_c("-DVK_ENABLE_BETA_EXTENSIONS", "-include", header, source, "-o", program)
        outputs.append(subprocess.run([program], capture_output=True, check=True).stdout)
    assert outputs[0].splitlines() == outputs[1].splitlines()
