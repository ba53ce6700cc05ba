"""The project's own build, run with zig as the compiler, makes a library and a command for a Mac.

That checks every call against Apple's headers and libSystem's symbols. Nothing is run.
"""

import os
import shlex
import struct
import subprocess

import pytest

import harness

pytestmark = [harness.needs_linux, pytest.mark.unsanitized]

FOLDER = harness.BUILD / "macos"
MACH_O_64, ARM_64, EXECUTABLE, DYLIB = 0xFEEDFACF, 0x0100000C, 2, 6


def zig_tool(name, *flags):
    """CMake wants each tool to be one word."""
    path = FOLDER / f"zig-{name}"
    path.write_text(f'#!/bin/sh\nexec {shlex.join([harness.tool("zig"), name, *flags])} "$@"\n')
    path.chmod(0o755)
    return path


def build(*words):
    env = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(FOLDER / "cache"))
    env["PATH"] = os.environ["PATH"]
    done = subprocess.run(words, capture_output=True, text=True, check=False, env=env)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_library_the_command_and_cpu_kernels_link_for_macos():
    FOLDER.mkdir(exist_ok=True)
    compiler = zig_tool("cc", "-target", "aarch64-macos", "-fno-sanitize=all", "-g0")
    settings = {
        "CMAKE_SYSTEM_NAME": "Darwin",
        "CMAKE_BUILD_TYPE": "None",
        "CMAKE_C_COMPILER": compiler,
        "CMAKE_AR": zig_tool("ar"),
        "CMAKE_RANLIB": zig_tool("ranlib"),
        "CMAKE_INSTALL_NAME_TOOL": harness.tool("false"),
        "TILEC_WERROR": "ON",
    }
    cmake = harness.tool("cmake")
    build(cmake, "-S", harness.ROOT, "-B", FOLDER, *(f"-D{k}={v}" for k, v in settings.items()))
    build(cmake, "--build", FOLDER, "--parallel", "2")
    harness.command("emit", "attention", "--target=aarch64", "T=f16", "-o", FOLDER / "kernel.c")
    build(compiler, "-std=c11", "-shared", "-w", FOLDER / "kernel.c", "-o", FOLDER / "kernel.so")

    for name, kind in (("tilec", EXECUTABLE), ("libtilec.dylib", DYLIB), ("kernel.so", DYLIB)):
        assert struct.unpack_from("<II4xI", (FOLDER / name).read_bytes()) == (
            MACH_O_64,
            ARM_64,
            kind,
        )
    assert b"/Metal.framework/Metal" in (FOLDER / "tilec").read_bytes()
