"""Rules about the repository itself: the layers, and what the library shows to its users."""

import re
import subprocess

import harness
from harness import ROOT

# A folder may include its own headers, the public ones, and those of later rows.
LAYERS = [
    ["tune", "bundle"],
    ["ops"],
    ["runtime"],
    ["driver"],
    ["compile"],
    ["emit"],
    ["lang", "gpu", "cpu", "interp"],
    ["passes"],
    ["plan"],
    ["ir"],
    ["target"],
    ["base"],
]
DEPTH = {folder: depth for depth, row in enumerate(LAYERS) for folder in row}


def includes(folder):
    """Each file under the folder, with each header of src/ that it names."""
    for path in sorted((ROOT / folder).rglob("*.[ch]")):
        for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', path.read_text(), re.MULTILINE):
            for header in ((path.parent / name).resolve(), ROOT / "src" / name):
                if header.is_file() and header.is_relative_to(ROOT / "src"):
                    yield path.relative_to(ROOT), header.relative_to(ROOT)


def test_every_folder_has_a_layer():
    assert {path.name for path in (ROOT / "src").iterdir()} == DEPTH.keys()


def test_includes_point_down_the_layers():
    across = [
        (path, header) for path, header in includes("src") if path.parts[1] != header.parts[1]
    ]
    assert across
    upward = [f"{p} includes {h}" for p, h in across if DEPTH[h.parts[1]] <= DEPTH[p.parts[1]]]
    assert not upward


def test_programs_use_the_public_headers_alone():
    users = ("cli", "python", "examples", "bench", "include")
    assert not [pair for name in users for pair in includes(name)]


def symbols(which):
    words = [harness.tool("nm"), "--dynamic", which, harness.BUILD / "libtilec.so"]
    lines = subprocess.run(words, capture_output=True, text=True, check=True).stdout.splitlines()
    return {line.split()[-1].split("@")[0] for line in lines}


@harness.needs_linux
def test_the_library_exports_exactly_the_public_functions():
    text = "".join(path.read_text() for path in (ROOT / "include").glob("*.h"))
    declared = set(re.findall(r"^TILEC_API [^(;]*?(\w+)\(", text, re.MULTILINE))
    assert "tilec_launch" in declared
    assert symbols("--defined-only") == declared


@harness.needs_linux
def test_the_library_cannot_print_exit_or_abort():
    needed = symbols("--undefined-only")
    assert "malloc" in needed
    forbidden = {"abort", "exit", "__assert_fail", "stdout", "stderr", "printf", "puts", "perror"}
    assert not needed & (forbidden | {"putchar", "__printf_chk", "system", "popen", "setlocale"})
