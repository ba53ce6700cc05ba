"""tilec build, the bundle's format, and programs that run from a bundle with no compiler."""

import hashlib
import os
import shutil
import struct
import subprocess

import numpy as np
import pytest

import ctilec
import harness
from ctilec import Status
from harness import assert_same, command, integers, run
from project.test_install import STRICT, STRICT_CXX, prefix, start  # noqa: F401

FOLDER = harness.ROOT / "tests/runtime/bundles"
OLDEST = "aarch64" if os.uname().machine in ("aarch64", "arm64") else "x86-64"


def build(folder, *words, target=OLDEST, name="kernels.bundle", **options):
    done = command("build", *words, "--target", target, "-o", name, cwd=folder, **options)
    return done.stderr if done.returncode else folder / name


@pytest.fixture
def sources(tmp_path):
    shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True)
    return tmp_path


@pytest.fixture
def no_compiler(monkeypatch, tmp_path):
    def take_away():
        monkeypatch.delenv("TILEC_CC", raising=False)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setenv("TILEC_CACHE", os.devnull)

    return take_away


def scale_and_count(bundle, x, **more):
    """Checks the kernel's result, and tells where its code came from."""
    device = ctilec.Device("cpu")
    y = run(device, ctilec.Module(path=bundle).kernel("scale"), x=x, factor=3.0, **more)["y"]
    assert_same(y, 6 * x.astype(np.float64))
    counts = device.statistics()
    (source,) = (name for name in ("compilations", "loads", "interpreted") if getattr(counts, name))
    return source


# ---- The format, as docs/bundles.md has it ----


def counted(data):
    return struct.pack("<I", len(data)) + data


def take_counted(data):
    (size,) = struct.unpack_from("<I", data)
    return data[4 : 4 + size], data[4 + size :]


def unpack(data):
    assert struct.unpack_from("<8sII", data) == (b"\x89tilec\r\n", 1, len(data))
    assert data[-32:] == hashlib.sha256(data[:-32]).digest()
    rest, records = take_counted(data[16:-32])[1], []
    while rest:
        tag, (fields, rest) = rest[:4], take_counted(rest[4:])
        records.append((tag, fields))
    return records


def seal(body, version=1):
    data = struct.pack("<8sII", b"\x89tilec\r\n", version, 16 + len(body) + 32) + body
    return data + hashlib.sha256(data).digest()


def pack(records, version=1):
    body = b"".join(tag + counted(fields) for tag, fields in records)
    return seal(counted(b"9.9.9") + body, version)


def machine_code(bundle):
    """By the target and the digest."""
    found = {}
    for tag, fields in unpack(bundle.read_bytes()):
        if tag == b"CODE":
            target, rest = take_counted(fields)
            found[target.decode(), rest[:32]] = take_counted(rest[32:])[0]
    return found


def test_each_target_gets_the_machine_code_that_can_be_made_ahead(sources):
    env = os.environ | {"TILEC_PTXAS": harness.tool("ptxas")}
    targets = [OLDEST, "sm_80", "sm_90a", "vulkan1.2+i64", "apple8"]
    bundle = build(sources, "scale.tile", "T=f32,bf16", target=",".join(targets), env=env)
    found, kernel = machine_code(bundle), ctilec.Module(path=sources / "scale.tile").kernel()
    for target in targets:
        for dtype in ("f32", "bf16"):
            code = kernel.emit_bytes(target, ctilec.Arguments(T=dtype))
            binary = found[target, hashlib.sha256(code).digest()]
            assert bool(binary) == target.startswith((OLDEST, "sm_"))
            assert binary[:4] in (b"", b"\x7fELF", b"\xcf\xfa\xed\xfe")
    assert str(sources).encode() not in bundle.read_bytes()


@pytest.mark.unsanitized
@pytest.mark.skipif(OLDEST != "x86-64", reason="it builds for Arm on x86-64")
def test_another_family_takes_a_cross_compiler(sources):
    env = os.environ | {"PATH": str(sources)}
    said = build(sources, "scale.tile", target="aarch64", env=env, status=1)
    assert "no 'aarch64-linux-gnu-gcc' on PATH" in said
    assert "TILEC_CC_AARCH64" in said
    script = sources / "cross"
    script.write_text(f'#!/bin/sh\n{harness.tool("clang")} -target aarch64-linux-gnu -c "$@"\n')
    script.chmod(0o700)
    env = os.environ | {"TILEC_CC_AARCH64": str(script)}
    binaries = machine_code(build(sources, "scale.tile", target="aarch64", env=env)).values()
    assert {struct.unpack_from("<H", binary, 18) for binary in binaries} == {(183,)}


def test_the_first_format_still_opens(no_compiler):
    """Never write this file again. It has scale.tile and two operations, with a tuning file, and
    machine code from before the first release, which nothing may use."""
    module = ctilec.Module(path=FOLDER / "format1.bundle")
    assert module.kernel_names() == ["scale", "sum", "relu"]
    assert "f32[64]" in module.kernel("scale").emit("ref", ctilec.Arguments(N=1000))
    x = integers((3, 70), "f32")
    for device in harness.open_device("cpu"), harness.open_device("sim:sm_90a"):
        assert_same(run(device, module.kernel("scale"), x=x)["y"], 2 * x)
        assert_same(run(device, module.kernel("sum"), x=x)["y"], x.sum(-1))
    no_compiler()
    assert scale_and_count(FOLDER / "format1.bundle", x) == "interpreted"


def test_later_records_are_skipped_and_later_formats_refused():
    records = unpack((FOLDER / "format1.bundle").read_bytes())
    longer = [(b"NEXT", b"?"), *((tag, fields + b"more") for tag, fields in records)]
    assert ctilec.Module(bundle=pack(longer)).kernel_names() == ["scale", "sum", "relu"]
    with harness.raises(Status.UNSUPPORTED, "format 2, from tilec 9.9.9"):
        ctilec.Module(bundle=pack(records, version=2))


# ---- Damage ----


def test_any_cut_or_changed_byte_is_found(tmp_path):
    data = (FOLDER / "format1.bundle").read_bytes()
    for at in [*range(64), *range(64, len(data), 211), *range(len(data) - 40, len(data))]:
        for bad in (data[:at], data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]):
            with harness.raises(Status.FILE_ERROR, "<bundle>: "):
                ctilec.Module(bundle=bad)
    for bad, message in [
        (data[:-1], f"cut short: it has {len(data) - 1} bytes, not {len(data)}"),
        (data + b"\n", "damaged: it has"),
        (data.replace(b"\r\n", b"\n"), "treated as text"),
        (data.replace(b"twice", b"twine"), "checksum is wrong"),
    ]:
        (tmp_path / "bad").write_bytes(bad)
        assert message in command("check", tmp_path / "bad", status=1).stderr


def test_nonsense_with_a_right_checksum_is_an_error_too():
    records = unpack((FOLDER / "format1.bundle").read_bytes())
    records = [(tag, fields) for tag, fields in records if tag != b"CODE"]
    records.append((b"CODE", counted(b"sm_80") + bytes(32) + counted(b"cubin")))
    body = pack(records)[16:-32]
    fields = [at for at in range(len(body)) if body[at + 2 : at + 4] == b"\0\0"]
    statuses = set()
    for at in fields:
        for number in (0, 1, 2, 64, 2**31 - 1, 2**32 - 1):
            try:
                ctilec.Module(bundle=seal(body[:at] + struct.pack("<I", number) + body[at + 4 :]))
            except ctilec.Error as error:
                statuses.add(error.status)
    assert {Status.FILE_ERROR, Status.COMPILE_ERROR} <= statuses
    assert Status.OUT_OF_MEMORY not in statuses
    with harness.raises(Status.INVALID_ARGUMENT, "two kernels named 'sum'"):
        ctilec.Module(bundle=pack([(b"OPER", counted(b"sum"))] * 2))


def test_a_bundle_never_imports_from_the_disk():
    text = f'import "{FOLDER / "parts" / "twice.tile"}";'.encode()
    source = struct.pack("<I", 1) + counted(b"a.tile") + counted(text) + struct.pack("<I", 0)
    with harness.raises(Status.COMPILE_ERROR, "cannot find the file"):
        ctilec.Module(bundle=pack([(b"SRCE", source)]))


@harness.needs_linux
def test_machine_code_for_another_system_is_passed_over(sources, monkeypatch):
    bundle = build(sources, "scale.tile")
    records = unpack(bundle.read_bytes())
    bundle.write_bytes(pack([(tag, fields.replace(b"ELF", b"COF")) for tag, fields in records]))
    monkeypatch.setenv("TILEC_CACHE", os.devnull)
    assert scale_and_count(bundle, integers((2, 128), "f32")) == "compilations"


# ---- Launches ----


def test_what_a_bundle_serves(sources, no_compiler, monkeypatch):
    bundle = build(sources, "scale.tile", "T=f32,f16", "N=1024")
    shutil.rmtree(sources / "parts")
    (sources / "scale.tile").write_text("gone")
    exact, other = integers((3, 1000), "f16"), integers((40, 9), "f32").T
    lacking = integers((3, 1000), "bf16")
    monkeypatch.setenv("TILEC_CACHE", os.devnull)
    assert scale_and_count(bundle, exact) == "loads"
    assert scale_and_count(bundle, other) == "compilations"
    assert scale_and_count(bundle, lacking) == "compilations"
    no_compiler()
    assert scale_and_count(bundle, exact) == "loads"
    assert scale_and_count(bundle, other) == "loads"
    assert scale_and_count(bundle, other, y=other) == "loads"
    assert scale_and_count(bundle, lacking) == "interpreted"


def test_imports_keep_their_own_files(tmp_path):
    """Two of one name, one that is reached twice, and one that hides a file of the library."""
    files = {
        "main.tile": 'import "a/x.tile"; import "b/x.tile"; import "rows.tile";'
        "kernel k(y: out i32[1]) { y[0] = a() + b() + own(); }",
        "a/x.tile": 'import "y.tile"; import "../rows.tile"; fn a() { return in_a(); }',
        "b/x.tile": 'import "y.tile"; fn b() { return in_b(); }',
        "a/y.tile": "fn in_a() { return 1; }",
        "b/y.tile": "\ufefffn in_b() { return 20; }\r\n",
        "rows.tile": "fn own() { return 300; }",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    first = build(tmp_path, "main.tile", target="apple8")
    again = build(tmp_path, first, target="apple8", name="again.bundle")
    assert again.read_bytes() == first.read_bytes()
    kernel = ctilec.Module(bundle=first.read_bytes()).kernel()
    assert_same(run(harness.open_device("ref"), kernel)["y"], [321])


def test_operations_bring_every_kernel_that_they_launch(tmp_path, no_compiler):
    """One long row is summed in parts, by as many programs as the machine has cores for."""
    bundle = build(tmp_path, "sum", "x=random:1x100000:f16", "U=bf16")
    no_compiler()
    device, x = ctilec.Device("cpu"), np.zeros((1, 100000), np.float16)
    x[0, ::1000] = 2
    kernel = ctilec.Module(path=bundle).kernel()
    assert_same(run(device, kernel, x=x, U="bf16")["y"], [200])
    assert (device.statistics().loads, device.statistics().interpreted) == (2, 0)


def test_the_command_runs_a_tuned_bundle(sources, no_compiler):
    (sources / "rows.txt").write_text("tilec tuning 1\nscale * -> BN=128 measured\n")
    bundle = build(sources, "scale.tile:scale", "relu", "T=f32", "--tuning", "rows.txt")
    (sources / "rows.txt").unlink()
    assert "f32[128]" in command("emit", f"{bundle}:scale", "--target=ref", "N=5").stdout
    no_compiler()
    np.save(sources / "x.npy", np.float32([[1, -2]]))
    words = ["--device", "cpu", "x=x.npy"]
    assert "[[ 2, -4]]" in command("run", f"{bundle}:scale", *words, cwd=sources).stdout
    assert "[[1, 0]]" in command("run", f"{bundle}:relu", *words, cwd=sources).stdout
    assert "name one of scale, relu" in command("run", bundle, status=1).stderr


@harness.needs_linux
@pytest.mark.unsanitized
def test_machine_code_loads_where_nothing_can_be_written(sources):
    (sources / "full.c").write_text("char *mkdtemp(char *name) { return 0; }")
    start("cc", "-shared", "-fPIC", sources / "full.c", "-o", sources / "full.so")
    bundle = build(sources, "sum", "x=random:1x100000")
    np.save(sources / "x.npy", np.ones((1, 100000), np.float32))
    env = {"LD_PRELOAD": str(sources / "full.so"), "PATH": ""}
    done = command("run", bundle, "--device", "cpu", "x=x.npy", env=env, cwd=sources)
    assert (float(done.stdout.split()[-1].strip("[]")), done.stderr) == (100000, "")


def test_a_failed_addition_changes_nothing():
    builder, kernel = ctilec.Bundle(), ctilec.Module(path=FOLDER / "scale.tile").kernel()
    empty = builder.to_bytes()
    with harness.raises(Status.INVALID_ARGUMENT, "no argument 'Z'"):
        builder.add(kernel, "apple8", Z=1)
    assert builder.to_bytes() == empty
    builder.add(kernel, "apple8")
    whole = builder.to_bytes()
    with harness.raises(Status.INVALID_ARGUMENT, "two kernels named 'scale'"):
        builder.add(ctilec.Module("kernel scale() {}").kernel(), "apple8")
    builder.add(kernel, "apple8")
    assert builder.to_bytes() == whole != empty


# ---- The command ----


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("-o k --target sm_80", 2, "build needs FILE.tile"),
        ("scale.tile -o k", 2, "needs --target"),
        ("scale.tile --target sm_80", 2, "needs -o"),
        ("scale.tile --target apple8, -o k", 2, "empty value"),
        ("scale.tile --target apple8 -o k.h", 2, "name of the bundle's C"),
        ("scale.tile --target apple8,sm_1 -o k", 1, "unknown architecture 'sm_1'"),
        ("scale.tile --target ref -o k", 1, "'ref' is interpreted"),
        ("scale.tile relu --target apple8 -o k Z=1", 1, "no kernel has an argument 'Z'"),
        ("scale.tile --target apple8 -o k T=f32,f64", 1, "apple8 has no f64"),
        ("matmul_quant --target apple8 -o k", 1, "compiled for its 'format'"),
        ("parts/twice.tile --target apple8 -o k", 1, "has no kernels"),
        ("scale.tile --target apple8 -o parts/twice.tile", 1, "will not write parts/twice.tile"),
        ("scale.tile --target apple8 -o mine.bundle", 1, "will not replace mine.h"),
        ("scale.tile --target apple8 -o parts", 1, "not a regular file"),
        ("scale.tile --target apple8 -o nowhere/k", 1, "cannot write nowhere/k"),
    ],
)
def test_a_failed_build_writes_nothing(sources, words, status, message):
    (sources / "mine.h").write_text("int mine;")
    before = {path: path.stat().st_mtime_ns for path in sources.rglob("*")}
    assert message in command("build", *words.split(), status=status, cwd=sources).stderr
    assert {path: path.stat().st_mtime_ns for path in sources.rglob("*")} == before


AWKWARD = """
kernel new<T>(int: out f64[8], class: bool, errno: i8, count: u64, stream: f16, args: T,
              const bundle: i32, options: f64 = 0.5, unix: u64 = 7, NULL: in f32[1] = none) {
    const WIDTH = tune(2, 4);
    int[0] = f64(class); int[1] = f64(errno); int[2] = f64(count); int[3] = f64(stream);
    int[4] = f64(args); int[5] = f64(bundle + WIDTH); int[6] = options + f64(unix);
    int[7] = f64(has(NULL));
}
kernel nothing() {}
"""
CALLER = """
#include <stdio.h>
#include "2 odd.h"
#include "2 odd.h"

int main(void) {
    tilec_device *device;
    tilec_stream *stream;
    tilec_module *bundle;
    tilec_tensor y;
    const int64_t length = 8;
    const double quarter = 0.25;
    double got[8];
    if (tilec_device_open("cpu", &device) || tilec_stream_create(device, NULL, &stream) ||
        tilec_tensor_create(device, TILEC_F64, 1, &length, &y) || open_bundle_2_odd(&bundle) ||
        bundle_2_odd_nothing(stream, bundle) ||
        bundle_2_odd_new(stream, bundle, &y, true, -3, UINT64_MAX, 1.5F, tilec_integer_arg(NULL, 9),
                         10, &quarter, NULL, NULL) ||
        tilec_buffer_read(stream, y.buffer, 0, got, sizeof got))
        return fputs(tilec_error(), stderr), 1;
    for (int i = 0; i < 8; i++) printf("%g ", got[i]);
    return 0;
}
"""


@harness.needs_linux
@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "flags", [["-xc", "-std=gnu11", *STRICT], ["-xc++", "-std=c++17", *STRICT_CXX]]
)
def test_the_header_is_strict_c_and_cxx_whatever_the_names(tmp_path, flags):
    (tmp_path / "k.tile").write_text(AWKWARD)
    (tmp_path / "main.c").write_text(CALLER)
    settings = ["T=i16", "bundle=10", "WIDTH=4", "--threads", "64", "--embed"]
    build(tmp_path, "k.tile", *settings, name="2 odd.bundle")
    files = [tmp_path / "main.c", tmp_path / "2 odd.c", f"-I{harness.ROOT}/include"]
    start(harness.tool("clang"), "-fsyntax-only", *flags, *files)
    linking = [f"-L{harness.BUILD}", "-ltilec", f"-Wl,-rpath,{harness.BUILD}"]
    start("cc", *flags, "-O1", *files, *linking, "-o", tmp_path / "program")
    assert start(tmp_path / "program", PATH="") == "1 -3 1.84467e+19 1.5 9 14 7.25 0 "


# ---- CMake ----

PROGRAM = """
#include <array>
#include <iostream>
#include <kernels.h>

int main() {
    std::array<float, 3> values{1, -2, 4};
    const int64_t extents[] = {1, 3};
    tilec_device *device;
    tilec_stream *stream;
    tilec_module *bundle;
    tilec_tensor x;
    tilec_statistics counts{};
    counts.size = sizeof counts;
    if (tilec_device_open("cpu", &device) || tilec_stream_create(device, nullptr, &stream) ||
        open_kernels(&bundle) || tilec_tensor_create(device, TILEC_F32, 2, extents, &x) ||
        tilec_buffer_write(stream, x.buffer, 0, values.data(), sizeof values) ||
        kernels_scale(stream, bundle, &x, &x, nullptr) ||
        tilec_buffer_read(stream, x.buffer, 0, values.data(), sizeof values) ||
        tilec_device_statistics(device, &counts))
        return std::cerr << tilec_error(), 1;
    std::cout << values[1] << " from " << counts.loads << " loaded";
}
"""


@harness.needs_linux
@pytest.mark.unsanitized
@pytest.mark.xdist_group("install")
def test_an_installed_package_builds_a_program_that_needs_no_compiler(prefix, sources):  # noqa: F811
    harness.tool("c++")
    (sources / "main.cpp").write_text(PROGRAM)
    (sources / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.16)
        project(app CXX)
        find_package(tilec REQUIRED)
        tilec_bundle(kernels KERNELS scale.tile TARGETS {OLDEST} vulkan1.3 SETTINGS T=f32)
        add_executable(app main.cpp)
        target_link_libraries(app PRIVATE kernels)""")
    folder, app = sources / "build", sources / "build" / "app"
    start(harness.tool("cmake"), "-S", sources, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}")

    def build_and_run():
        start("cmake", "--build", folder)
        return subprocess.run([app], env={"PATH": ""}, capture_output=True, check=False).stdout

    assert build_and_run() == b"-4 from 1 loaded"
    built = app.stat().st_mtime_ns
    start("cmake", "--build", folder)
    assert app.stat().st_mtime_ns == built
    (sources / "parts" / "twice.tile").write_text("fn twice(x) { return 3.0 * x; }")
    assert build_and_run() == b"-6 from 1 loaded"
