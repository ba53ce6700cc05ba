"""A copy of the library with one change to its source."""

import json
import re
import subprocess
from pathlib import Path

import ctilec
import harness
from harness import BUILD, ROOT


def plant(folder, path, right, wrong):
    """Links the build's objects, one of them compiled again, into a library in this folder."""
    source = (ROOT / path).read_text()
    assert source.count(right) == 1
    (folder / "planted.c").write_text(source.replace(right, wrong))
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    objects = [
        Path(entry["directory"], re.search(r" -o (\S+)", entry["command"])[1])
        for entry in commands
        if re.search(r"tilec_(objects|baseline)\.dir", entry["command"])
        and Path(entry["file"]) != ROOT / path
    ]
    flags = [
        "-std=c11",
        "-D_GNU_SOURCE",
        "-fPIC",
        "-shared",
        "-I",
        ROOT / "src",
        "-I",
        ROOT / "include",
    ]
    words = [harness.tool("cc"), *flags, folder / "planted.c", *objects, "-lm", "-ldl", "-pthread"]
    subprocess.run([*words, "-o", folder / ctilec.FILE_NAME], check=True)
    return folder / ctilec.FILE_NAME
