"""The back end for llama.cpp, in the pinned ggml and against ggml's own CPU back end."""

import csv
import functools
import os
import random
import re
import subprocess
import sys

import pytest

import harness
from backend.host import PLUG_IN, PROGRAMS
from drivers.test_vulkan import on_lavapipe

pytestmark = [pytest.mark.unsanitized, harness.needs_linux]

PRELUDE = "from backend.host import Ggml; ggml = Ggml();"


@pytest.fixture(autouse=True)
def built():
    if not (PLUG_IN.exists() and (PROGRAMS / "test-backend-ops").exists()):
        harness.unavailable("ggml")


def run(device, *words, **variables):
    """Gives what the program printed, with the back end on this device."""
    base = on_lavapipe() if device.startswith("vulkan") else os.environ
    paths = os.pathsep.join(sys.path)
    variables |= {"GGML_BACKEND_PATH": str(PLUG_IN), "TILEC_DEVICE": device, "PYTHONPATH": paths}
    done = subprocess.run(
        words, env={**base, **variables}, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


@functools.cache
def small_cases():
    """The cases of test-backend-ops with no large extent, by their operations."""
    words = PROGRAMS / "test-backend-ops", "support", "-b", "CPU", "--output", "csv"
    cases = {}
    for row in csv.DictReader(run("ref", *words).stdout.splitlines()):
        if max(map(int, re.findall(r"\b\d+\b", row["op_params"])), default=0) <= 256:
            cases.setdefault(row["op_name"], []).append(f"{row['op_name']}({row['op_params']})")
    return list(cases.values())


@pytest.mark.parametrize(
    ("name", "count"),
    [("cpu", 40), ("sim:sm_90a", 100), ("sim:sm_80", 40), ("vulkan:0", 15), ("metal:0", 15)],
)
def test_a_seeded_share_of_ggmls_cases(name, count):
    pick = random.Random(name)
    cases = [pick.choice(each) for each in pick.sample(small_cases(), count)]
    words = PROGRAMS / "test-backend-ops", "-b", "TILEC0", "-o", ",".join(cases)
    passed, tried = map(
        int, re.search(r"(\d+)/(\d+) tests passed", run(name, *words).stdout).groups()
    )
    assert passed == tried >= 0.7 * count


@pytest.mark.parametrize(
    ("name", "kind", "layer"),
    [
        ("cpu", "Q8_0", "dense"),
        ("cpu", "F16", "experts"),
        ("sim:sm_90a", "Q4_0", "dense"),
        ("sim:sm_90a", "Q5_1", "experts"),
        ("sim:sm_80", "F16", "dense"),
        ("sim:sm_80", "Q8_0", "dense"),
    ],
)
def test_a_decoder_with_fused_and_replayed_graphs(name, kind, layer):
    error = float(run(name, sys.executable, "-m", "backend.decoder", kind, layer).stdout)
    assert error**2 < 5e-4  # what ggml allows a single product


@pytest.mark.parametrize("kind", ["F16", "Q8_0"])
def test_with_no_compiler_a_common_decoder_is_machine_code(kind):
    words = sys.executable, "-m", "backend.decoder", kind, "llama"
    done = run("cpu", *words, PATH="", GGML_TILEC_PROFILE="1")
    assert float(done.stdout) ** 2 < 5e-4
    assert re.search(r" 0 variants were compiled, .* 0 were interpreted", done.stderr)


def test_with_no_gpu_the_cpu_is_offered_only_when_asked_for():
    if "cuda" in harness.command("devices").stdout:
        pytest.skip("there is a GPU")
    script = PRELUDE + "print(ggml.backend_reg_dev_count(ggml.plug_in))"
    unasked = run("", sys.executable, "-c", script, TILEC_METAL_LIBRARY="")
    assert unasked.stdout == "0\n"
    assert "TILEC_DEVICE=cpu" in unasked.stderr
    assert run("cpu", sys.executable, "-c", script).stdout == "1\n"
    assert run("", sys.executable, "-c", script, GGML_TILEC_DEVICES="cpu,ref").stdout == "2\n"


def test_a_graph_may_repeat_a_node_as_ggmls_benchmarks_do():
    script = PRELUDE + (
        "import numpy as np; c = ggml.context();"
        "backend = ggml.backend_init_by_name('TILEC0', None);"
        "w, x = c.tensor(0, 3, 32), c.tensor(0, 2, 32); y = c.mul_mat(w, x);"
        "c.backend_alloc_ctx_tensors(backend); graph = c.new_graph();"
        "ggml.write(w, np.ones((3, 32), 'f4')); ggml.write(x, np.full((2, 32), 2, 'f4'));"
        "ggml.build_forward_expand(graph, y); [ggml.graph_add_node(graph, y) for _ in range(3)];"
        "ggml.backend_graph_compute(backend, graph); print(*ggml.read(y))"
    )
    assert run("ref", sys.executable, "-c", script).stdout.split() == ["64.0"] * 6


def test_a_graph_with_no_number_is_not_replayed_once_it_has_changed():
    script = PRELUDE + (
        "import ctypes, numpy as np; c = ggml.context();"
        "backend = ggml.backend_init_by_name('TILEC0', None);"
        "x = c.tensor(0, 1); y = c.scale(x, 3.0); c.backend_alloc_ctx_tensors(backend);"
        "graph = c.new_graph(); ggml.build_forward_expand(graph, y);"
        "words = np.ctypeslib.as_array((ctypes.c_float * 40).from_address(y))\n"
        "for value, factor in (1, 3), (2, 3), (4, 3), (4, 3), (4, 5), (4, 3):\n"
        "    words[np.isin(words, [3, 5])] = factor; ggml.write(x, np.float32([value]))\n"
        "    ggml.backend_graph_compute(backend, graph); print(*ggml.read(y))"
    )
    printed = run("ref", sys.executable, "-c", script).stdout
    assert list(map(float, printed.split())) == [3, 6, 12, 12, 20, 12]


@pytest.mark.parametrize("size", [1 << 13, 9 << 30], ids=["small", "past the largest buffer"])
def test_metal_reads_mapped_weights_in_place(size):
    script = PRELUDE + (
        "import mmap, numpy as np; c, own = ggml.context(), ggml.context();"
        "backend = ggml.backend_init_by_name('TILEC0', None);"
        f"pages = mmap.mmap(-1, {size}, mmap.MAP_PRIVATE | 0x4000);"  # MAP_NORESERVE
        "file = np.frombuffer(pages, 'f4')[8:]; device = ggml.backend_get_device(backend);"
        "buffer = ggml.backend_dev_buffer_from_host_ptr(device, file, file.nbytes, 256);"
        "w = own.tensor(0, 64); ggml.backend_tensor_alloc(buffer, w, file[-64:]); y = c.add(w, w);"
        "c.backend_alloc_ctx_tensors(backend); graph = c.new_graph(); file[-64:] = np.arange(64);"
        "ggml.build_forward_expand(graph, y); ggml.backend_graph_compute(backend, graph);"
        "print(*ggml.read(y))"
    )
    printed = run("metal:0", sys.executable, "-c", script).stdout
    assert list(map(float, printed.split())) == list(range(0, 128, 2))


def test_running_out_of_memory_is_a_status():
    script = PRELUDE + (
        "backend = ggml.backend_init_by_name('TILEC0', None);"
        "print([bool(ggml.backend_alloc_buffer(backend, size)) for size in (1 << 50, 1 << 10)])"
    )
    done = run("cpu", sys.executable, "-c", script)
    assert done.stdout == "[False, True]\n"
    assert "TILEC0: cannot allocate" in done.stderr


@pytest.mark.parametrize(
    ("function", "named"),
    [("ggml_version(void)", "version"), ("ggml_op_name(int op)", "operation number 0 is NONE")],
)
def test_another_ggml_is_refused_by_name(function, named, tmp_path):
    source, shim = tmp_path / "other.c", tmp_path / "other.so"
    source.write_text(f'const char *{function} {{ return "0.0.1"; }}')
    subprocess.run([harness.tool("cc"), "-shared", "-fPIC", source, "-o", shim], check=True)
    done = run("cpu", sys.executable, "-c", PRELUDE + "print(ggml.plug_in)", LD_PRELOAD=str(shim))
    assert done.stdout == "0\n"
    assert named in done.stderr
