"""Programs outside the checkout build against an installation, or with tilec as a subdirectory."""

import json
import os
import re
import shlex
import shutil
import subprocess

import pytest

import harness
from harness import BUILD, ROOT

pytestmark = [harness.needs_linux, pytest.mark.unsanitized, pytest.mark.xdist_group("install")]

STRICT = ["-pedantic-errors", "-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Wundef", "-Werror"]
STRICT_CXX = [*STRICT, "-Wold-style-cast"]

CENTERED = "-1.00 -0.50  0.00  0.50  1.00\n 4.00 -1.00 -1.00 -1.00 -1.00\n"

SUM_IN_CXX = """
#include <array>
#include <iostream>
#include <tilec_ops.h>

int main() {
    std::array<float, 3> values{1, 2, 4};
    const int64_t length = values.size();
    tilec_device *device;
    tilec_stream *stream;
    tilec_tensor x, y;
    if (tilec_device_open(nullptr, &device) || tilec_stream_create(device, nullptr, &stream) ||
        tilec_tensor_create(device, TILEC_F32, 1, &length, &x) ||
        tilec_tensor_create(device, TILEC_F32, 0, nullptr, &y) ||
        tilec_buffer_write(stream, x.buffer, 0, values.data(), sizeof values) ||
        tilec_sum(stream, &x, &y, nullptr, 0) ||
        tilec_buffer_read(stream, y.buffer, 0, values.data(), sizeof(float)))
        return std::cerr << tilec_error(), 1;
    std::cout << values[0];
}
"""


def start(*words, **variables):
    env = os.environ | {"TILEC_DEVICE": "cpu"} | variables
    done = subprocess.run(words, capture_output=True, text=True, check=False, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def configure(folder, text, *options):
    (folder / "CMakeLists.txt").write_text(f"cmake_minimum_required(VERSION 3.16)\n{text}")
    shutil.copy(ROOT / "examples" / "own_kernel.c", folder / "main.c")
    (folder / "main.cpp").write_text(SUM_IN_CXX)
    start(harness.tool("cmake"), "-S", folder, "-B", folder / "build", *options)
    return folder / "build"


def needed(path):
    return re.findall(r"\(NEEDED\).*\[(.*)\]", start(harness.tool("readelf"), "-d", path))


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that was moved afterwards, to a path with a blank in it."""
    folder = tmp_path_factory.mktemp("install")
    start(harness.tool("cmake"), "--install", BUILD, "--strip", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


def test_the_shared_library_is_small_and_needs_only_the_c_library(prefix):
    [library] = prefix.rglob("libtilec.so")
    assert "soname: [libtilec.so.0]" in start(harness.tool("readelf"), "-d", library)
    assert library.stat().st_size <= 5_000_000
    names = {name.split(".so")[0] for name in needed(library) if not name.startswith("ld-")}
    assert {"libc"} <= names <= {"libc", "libm", "libdl", "libpthread"}


def test_the_package_names_no_folder_of_the_build(prefix):
    files = [*prefix.rglob("*.cmake"), *prefix.rglob("*.pc")]
    assert files
    assert not [path for path in files if re.search(f"{ROOT}|{prefix.parent}", path.read_text())]


def test_the_command_is_installed(prefix):
    assert start(prefix / "bin" / "tilec", "--version") == harness.command("--version").stdout


@pytest.mark.parametrize("compiler", ["cc", "clang"])
def test_each_header_stands_alone_in_strict_c_and_cxx(prefix, compiler):
    harness.tool("c++")
    headers = sorted((prefix / "include").iterdir())
    assert [path.name for path in headers] == sorted(os.listdir(ROOT / "include"))
    for header in headers:
        words = [harness.tool(compiler), "-fsyntax-only", "-include", header]
        start(*words, *STRICT, "-Wstrict-prototypes", "-std=c11", "-xc", os.devnull)
        start(*words, *STRICT_CXX, "-std=c++17", "-xc++", os.devnull)


def test_a_c_program_links_both_ways_through_pkg_config(prefix, tmp_path):
    [folder] = prefix.rglob("pkgconfig")

    def build(*asked, static=None):
        words = [harness.tool("pkg-config"), "--cflags", "--libs", *asked, "tilec"]
        flags = shlex.split(start(*words, PKG_CONFIG_PATH=str(folder)))
        flags = [static if static and flag == "-ltilec" else flag for flag in flags]
        start("cc", ROOT / "examples" / "own_kernel.c", *flags, "-o", tmp_path / "program")
        return needed(tmp_path / "program")

    assert "libtilec.so.0" in build()
    assert start(tmp_path / "program", LD_LIBRARY_PATH=str(folder.parent)) == CENTERED
    assert "libtilec.so.0" not in build("--static", static="-l:libtilec.a")
    assert start(tmp_path / "program") == CENTERED


@pytest.mark.parametrize(
    ("language", "source", "shared", "output"),
    [("C", "main.c", True, CENTERED), ("CXX", "main.cpp", False, "7")],
    ids=["c-shared", "c++-static"],
)
def test_a_cmake_project_finds_the_package(prefix, tmp_path, language, source, shared, output):
    harness.tool("c++")
    build = configure(
        tmp_path,
        f"""project(app {language})
            set(CMAKE_CXX_STANDARD 17)
            find_package(tilec 0.1 REQUIRED)
            find_package(tilec REQUIRED)
            add_executable(app {source})
            target_link_libraries(app PRIVATE tilec::tilec)
            add_custom_command(TARGET app POST_BUILD COMMAND tilec::command --version)""",
        f"-DCMAKE_PREFIX_PATH={prefix}",
        f"-DBUILD_SHARED_LIBS={shared}",
    )
    start("cmake", "--build", build)
    assert ("libtilec.so.0" in needed(build / "app")) == shared
    assert start(build / "app") == output


def test_a_subdirectory_builds_only_the_library_and_shares_no_flags(tmp_path):
    """The host's own settings are those that would break tilec if they reached it."""
    build = configure(
        tmp_path,
        f"""project(app C)
            set(CMAKE_INTERPROCEDURAL_OPTIMIZATION ON)
            set(CMAKE_UNITY_BUILD ON)
            add_library(before STATIC EXCLUDE_FROM_ALL main.c)
            add_subdirectory("{ROOT}" tilec)
            add_library(after STATIC EXCLUDE_FROM_ALL main.c)
            target_link_libraries(after PRIVATE tilec::tilec)
            add_executable(app main.c)
            target_link_libraries(app PRIVATE tilec::tilec)""",
        "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
        "-DTILEC_BASELINE=OFF",
        f"-D{harness.REUSE_OBJECTS}",
    )
    commands = [
        entry["command"] for entry in json.loads((build / "compile_commands.json").read_text())
    ]
    before, after = (
        next(set(shlex.split(c.split(" -o ")[0])) for c in commands if f"/{name}.dir/" in c)
        for name in ("before", "after")
    )
    assert after ^ before == {f"-I{ROOT}/include"}
    assert not [c for c in commands if re.search(f"{ROOT}/(tests|examples|bench)/", c)]

    start("cmake", "--build", build, "--parallel", "2")
    assert start(build / "app") == CENTERED
    assert not list(build.rglob("libtilec.so*"))
    start("cmake", "--install", build, "--prefix", tmp_path / "installed")
    assert not (tmp_path / "installed").exists()
