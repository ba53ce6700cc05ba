"""What the tests share: the build's paths, the devices under test, and a guarded launch.

    def test_double(device):
        x = harness.normal((3, 5), "f16")
        y = harness.run(device, SOURCE, x=x)["y"]
        harness.assert_same(y, x + x)

conftest.py says how a test chooses its devices.
"""

import contextlib
import ctypes
import dataclasses
import functools
import gc
import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
import warnings
import zlib
from pathlib import Path

import numpy as np
import pytest

import ctilec
from ctilec import ParamKind

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TILEC_BUILD", ROOT / "build")).resolve()
COMMAND = BUILD / "tilec"
KERNELS = ROOT / "tests/support/kernels"
REUSE_OBJECTS = f"CMAKE_C_COMPILER_LAUNCHER={ROOT}/tests/support/reuse-objects"
SEEDS = int(os.environ.get("TILEC_TEST_SEEDS", "48"))
HANG_SECONDS = float(os.environ.get("TILEC_TEST_SECONDS", "300"))

os.environ["TILEC_BUILD"] = str(BUILD)
os.environ.setdefault("TILEC_LIBRARY", str(BUILD / ctilec.FILE_NAME))
os.environ.setdefault("TILEC_CACHE", str(BUILD / "cache"))
os.environ["TILEC_VERIFY"] = "1"
os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"

# The package under test is the build's, here and in the programs that the tests start.
PACKAGE = BUILD / "python"
sys.path.insert(0, str(PACKAGE))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(PACKAGE), os.getenv("PYTHONPATH")]))

LINUX = sys.platform == "linux"
needs_linux = pytest.mark.skipif(not LINUX, reason="it needs Linux")
HAS_STANDIN = LINUX and os.uname().machine == "x86_64"
needs_standin = pytest.mark.skipif(not HAS_STANDIN, reason="the Metal stand-in needs x86-64 Linux")
if HAS_STANDIN:
    os.environ.setdefault("TILEC_METAL_LIBRARY", str(BUILD / "metal-standin.so"))

# ---- Tools ----

CONDA = "`make test` installs it if micromamba, mamba or conda is on PATH"
REMEDIES = {
    "clang": "apt install clang",
    "c++": "apt install g++",
    "pkg-config": "apt install pkg-config",
    "the locale de_DE": "apt install locales",
    "aarch64-linux-gnu-gcc": "apt install gcc-aarch64-linux-gnu qemu-user",
    "qemu-aarch64": "apt install qemu-user",
    "compute-sanitizer": "it comes with the CUDA toolkit",
    "ptxas": "`make test` installs it on Linux",
    "torch": ".tools/venv/bin/pip install torch, which brings gigabytes of CUDA on Linux",
    "ggml": "make ggml",
    "a model": "it is downloaded from huggingface.co",
    **dict.fromkeys(("spirv-tools", "lavapipe", "dlpack.h"), CONDA),
}
MISSING = re.compile(r"Missing (.+?): (.+)")


def unavailable(what):
    """Something that a test needs is missing: a named skip for a user, and a failure in CI."""
    reason = f"Missing {what}: {REMEDIES.get(what, 'docs/testing.md says what the tests need')}"
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason, allow_module_level=True)


def tool(*names):
    """The path of the first of these programs that is on PATH."""
    return next(filter(None, map(shutil.which, names)), None) or unavailable(names[0])


def package(name):
    """Imports a Python package that `make tools` may not have installed."""
    if not importlib.util.find_spec(name):
        unavailable(name)
    return importlib.import_module(name)


def run_tests(environment, *arguments):
    """Runs pytest in a process of its own, for a library that once loaded would stay."""
    words = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
    done = subprocess.run(words, env=environment, capture_output=True, text=True, check=False)
    print(done.stdout, done.stderr)  # conftest.py looks in here for the validation layer's messages
    assert done.returncode == 0
    if missing := MISSING.search(done.stdout):
        unavailable(missing[1])


def command(*arguments, status=0, **options):
    """Runs the tilec command, checks its exit status, and gives the finished process."""
    words = [str(word) for word in (COMMAND, *arguments)]
    done = subprocess.run(words, capture_output=True, text=True, check=False, **options)
    assert done.returncode == status, f"{words} ended with {done.returncode}\n{done.stderr}"
    return done


# ---- Devices ----

BASELINE = ["cpu:x86-64"] if os.uname().machine == "x86_64" else []

# With their makers' subgroups, registers and fragment maps.
VENDORS = {
    "rdna2": "amd+subgroup32+registers224+f16_dots",
    "rdna3": "amd+subgroup32+registers224+matrix_f16_16x16x16+matrix_i8_16x16x16+maps_rdna3",
    "rdna4": "amd+subgroup32+registers224+matrix_f16_16x16x16+matrix_bf16_16x16x16+maps_rdna4",
    "arc-a": "intel+subgroup8+registers84+matrix_f16_8x8x16+matrix_i8_8x8x32+maps_intel",
    "battlemage": "intel+subgroup16+registers84+matrix_f16_8x16x16+matrix_bf16_8x16x16+maps_intel",
}
ANY_VENDOR = (
    "sim:vulkan1.3+i64+storage8+storage16+float_controls+f16+byte_dots+shared_layout"
    "+threads1024+shared49152+group_registers65536"
)
SIMULATED_VENDORS = {name: f"{ANY_VENDOR}+{words}" for name, words in VENDORS.items()}

SIMULATED = [
    *("sim:sm_75", "sim:sm_80", "sim:sm_89", "sim:sm_90a", "sim:apple8"),
    *(f"sim:vulkan1.2+i64+subgroup{size}" for size in (4, 8, 32, 64)),
]


STOOD_IN = [f"metal:0:apple{name}" for name in (7, 8, 9, 10, "10+tensor_ops", "8+opaque")]


def is_stood_in(name):
    """Whether the device of this name is the Metal driver on its stand-in."""
    return name.startswith("metal") and bool(os.environ.get("TILEC_METAL_LIBRARY"))


@functools.cache
def standin():
    library = ctypes.CDLL(os.environ["TILEC_METAL_LIBRARY"])
    for name in ("standin_live_objects", "standin_sent", "standin_last_argument"):
        getattr(library, name).restype = ctypes.c_long
    return library


@functools.cache
def is_gpu(name):
    """Whether the device of this name is a real GPU. One in software is listed after `cpu`."""
    if name.startswith("vulkan"):
        listed, number = ctilec.devices(), [*name.split(":"), "0"][1]
        return f"vulkan:{number}" in listed[: listed.index("cpu")]
    return name.split(":")[0] not in ("ref", "cpu", "sim") and not is_stood_in(name)


def within_limits(target, options):
    """Compile options with no more threads than a Vulkan target has, which its name says."""
    if not target.startswith("vulkan") or "threads" not in options:
        return options
    named = re.search(r"\+threads(\d+)", target)
    return options | {"threads": min(options["threads"], int(named[1]) if named else 256)}


def chosen_devices():
    names = os.environ.get("TILEC_TEST_DEVICES", "").split(",")
    return [SIMULATED_VENDORS.get(name, name) for name in names if name]


@functools.cache
def devices_under_test():
    if chosen_devices():
        return chosen_devices()
    rare = *SIMULATED_VENDORS.values(), *filter(is_stood_in, STOOD_IN)
    return ["ref", "cpu", *BASELINE, *SIMULATED, *rare, *filter(is_gpu, ctilec.devices())]


_opened = {}


def open_device(name):
    if name not in _opened:
        _opened[name] = ctilec.Device(name)
    return _opened[name]


def close_devices():
    """What is left of a device after this, a test has kept."""
    while _opened:
        _, device = _opened.popitem()
        device.stream.release()
        device.release()
    if devices := sys.modules.get("tilec._devices"):
        devices._opened.clear()  # the Python package keeps these for as long as the process lives
    gc.collect()


# ---- Launches ----

GUARD_BYTES = 4096
GUARD = 0xFF  # NaN in every float type, so a load from a guard spoils the result


def is_float(dtype):
    return ctilec.to_dtype(dtype).kind not in "biu"


def poison(shape, dtype):
    """An array that no kernel is likely to compute: NaN, or 0xA5 in each byte."""
    array = np.empty(shape, ctilec.to_dtype(dtype))
    array.reshape(-1).view(np.uint8)[:] = GUARD if is_float(dtype) else 0xA5
    return array


@functools.lru_cache(maxsize=64)
def find_kernel(what, entry=None):
    """`what` is a Kernel, the Path of a file, source text, or the name of a library operation."""
    if isinstance(what, ctilec.Kernel):
        return what
    if isinstance(what, Path):
        return ctilec.Module(path=what).kernel(entry)
    if what.isidentifier():
        return ctilec.operation(what)
    return ctilec.Module(what, "test.tile").kernel(entry)


class Placement:
    """The arguments that are views of one array, in one buffer between two guard zones.

    They keep their strides and offsets, and what lies between their elements is guard too.
    """

    def __init__(self, device, arrays):
        self.tensors = {}
        for name, array in arrays.items():
            offset = array.ctypes.data - ctilec.storage(array).ctypes.data if array.size else 0
            self.tensors[name] = ctilec.Tensor.like(None, array, GUARD_BYTES + offset)
        size = max(tensor.offset + tensor.span for tensor in self.tensors.values()) + GUARD_BYTES
        self.buffer = ctilec.Buffer(device, size)
        self.before = np.full(size, GUARD, np.uint8)
        for name, tensor in self.tensors.items():
            bits(tensor.view_of(self.before))[...] = bits(arrays[name])
            self.tensors[name] = dataclasses.replace(tensor, buffer=self.buffer)
        self.buffer.write(self.before)

    def collect(self, written):
        """Gives the written tensors, and checks that no other byte has changed."""
        after = self.buffer.read()
        results = {}
        for name in written & self.tensors.keys():
            results[name] = self.tensors[name].view_of(after).copy()
            bits(self.tensors[name].view_of(self.before))[...] = bits(results[name])
        changed = np.flatnonzero(after != self.before) - GUARD_BYTES
        assert not changed.size, (
            f"{changed.size} bytes that the kernel may not write have changed in or around "
            f"{', '.join(self.tensors)}, from offset {changed[0]} to {changed[-1]}"
        )
        return results


def run(device, what, /, *, entry=None, options=None, printed=None, stream=None, **arguments):
    """Launches a kernel (see find_kernel), and gives its `out` and `inout` tensors by name.

    NumPy arrays become tensors and are not changed; pass one array twice to run in place. An `out`
    tensor that is left out starts as poison. `options` is a dict of compile options, and the list
    `printed` gets the kernel's lines. Writing anywhere but in the outputs fails the test.
    """
    kernel = find_kernel(what, entry)
    arrays = {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}
    layouts = arguments | {name: ctilec.Tensor.like(None, array) for name, array in arrays.items()}
    for param in kernel.params:
        if param.kind == ParamKind.OUT and param.name not in arguments and not param.optional:
            layout = kernel.output(param.name, **layouts)
            arrays[param.name] = poison(layout.shape, layout.dtype)

    groups = {}
    for name, array in arrays.items():
        groups.setdefault(id(ctilec.storage(array)), {})[name] = array
    placements = [Placement(device, group) for group in groups.values()]
    for placement in placements:
        arguments |= placement.tensors

    if printed is not None:
        stream = ctilec.Stream(device, on_print=printed.append)
    stream = stream or device.stream
    options = ctilec.Options(**within_limits(device.target, options or {}))
    stream.launch(kernel, ctilec.Arguments(**arguments), options)
    stream.wait()

    written = {p.name for p in kernel.params if p.kind in (ParamKind.OUT, ParamKind.INOUT)}
    results = {}
    for placement in placements:
        results |= placement.collect(written)
    return results


@contextlib.contextmanager
def raises(status, *words):
    """The block must fail with this status, and with each of the words in the message."""
    with pytest.raises(ctilec.Error) as caught:
        yield caught
    if caught.value.status != status:
        raise caught.value
    for word in words:
        assert word in caught.value.message


def holds_in_a_fork(check, seconds=10):
    """Whether check() returns in a forked child, in time."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if child == 0:
        try:
            signal.alarm(seconds)
            check()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


# ---- Data and comparisons ----


def generator(*seed):
    return np.random.default_rng(zlib.crc32(repr(seed).encode()))


def normal(shape, dtype="f32", seed=0, scale=1.0):
    values = generator(shape, seed).standard_normal(shape) * scale
    return np.asarray(values).astype(ctilec.to_dtype(dtype))


def integers(shape, dtype="i32", seed=0, low=-4, high=5):
    """Small whole numbers, whose sums and products are exact in any order."""
    low = max(low, 0) if ctilec.to_dtype(dtype).kind in "bu" else low
    return generator(shape, seed).integers(low, high, shape).astype(ctilec.to_dtype(dtype))


def bits(array):
    return array.view(f"u{array.itemsize}")


def assert_none(wrong, actual, expected, label, bound=0.0, inputs=()):
    """Fails if any element is marked wrong, and shows the first few with their `inputs`."""
    __tracebackhide__ = True
    wrong = np.asarray(wrong)
    if not wrong.any():
        return
    lines = [f"{label}: {np.count_nonzero(wrong)} of {wrong.size} elements are wrong"]
    places = np.argwhere(wrong)
    if wrong.ndim:
        lines[0] += f", between {places.min(0).tolist()} and {places.max(0).tolist()}"
    for place in map(tuple, places[:6].tolist()):
        allowed, *given = (np.broadcast_to(x, wrong.shape)[place] for x in (bound, *inputs))
        lines.append(f"  {list(place)}: {actual[place]}, expected {expected[place]}")
        lines[-1] += f" within {allowed:.3g}" if allowed else ""
        lines[-1] += f" from {', '.join(map(str, given))}" if given else ""
    pytest.fail("\n".join(lines))


def assert_same(actual, expected, label="result", inputs=()):
    """Equal shapes and values. NaN equals NaN, and the sign of zero does not count."""
    __tracebackhide__ = True
    expected = np.asarray(expected)
    assert actual.shape == expected.shape, label
    if is_float(actual.dtype):
        assert_close(actual, expected, 0.0, label, inputs)
        return
    actual = bits(actual) if actual.dtype == bool else actual
    assert_none(actual != expected, actual, expected, label, inputs=inputs)


def assert_close(actual, expected, bound, label="result", inputs=()):
    """Each element is within its own absolute bound. NaN and the infinities must match."""
    __tracebackhide__ = True
    with np.errstate(invalid="ignore", over="ignore"):
        actual, expected = actual.astype(np.float64), np.asarray(expected).astype(np.float64)
        assert actual.shape == expected.shape, label
        near = np.isfinite(expected) & np.isfinite(actual) & (np.abs(actual - expected) <= bound)
    right = near | (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    assert_none(~right, actual, expected, label, bound, inputs)
