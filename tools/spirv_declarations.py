#!/usr/bin/env python3
"""Writes src/emit/spirv/khronos.h: the part of Khronos's SPIR-V grammar that the emitter names.

Usage: tools/spirv_declarations.py INCLUDE/spirv/unified1 > src/emit/spirv/khronos.h
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

EMIT = Path(__file__).resolve().parent.parent / "src/emit/spirv"
HEADER = EMIT / "khronos.h"
INSTRUCTION_SETS = {
    "GLSLstd450": "glsl.std.450",
    "NonSemanticDebugPrintf": "nonsemantic.debugprintf",
    "NonSemanticShaderDebugInfo100": "nonsemantic.shader.debuginfo.100",
}
NEVER_CORE = 99

Entry = dict[str, Any]


def read_grammar(folder: Path) -> dict[str, dict[str, Entry]]:
    """The entries of each kind, by their names in Khronos's C headers."""
    core = json.loads((folder / "spirv.core.grammar.json").read_text())
    kinds = {"Op": {f"Spv{entry['opname']}": entry for entry in core["instructions"]}}
    for kind in core["operand_kinds"]:
        ending = "Mask" if kind["category"] == "BitEnum" else ""
        kinds[kind["kind"]] = {
            f"Spv{kind['kind']}{entry['enumerant']}{ending}": entry
            for entry in kind.get("enumerants", [])
        }
    for prefix, name in INSTRUCTION_SETS.items():
        grammar = json.loads((folder / f"extinst.{name}.grammar.json").read_text())
        kinds[prefix] = {prefix + entry["opname"]: entry for entry in grammar["instructions"]}
    return kinds


def number(entry: Entry) -> str:
    value = entry.get("opcode", entry.get("value"))
    return hex(int(value, 16)) if isinstance(value, str) else str(value)


def extension(entry: Entry) -> tuple[str, int] | None:
    """The extension that has the entry, and the minor version from which it needs none."""
    names = sorted(entry.get("extensions", []), key=lambda name: "_KHR_" not in name)
    version = entry.get("version", "None")
    return (names[0], NEVER_CORE if version == "None" else int(version[2:])) if names else None


def table(name: str, comment: str, rows: list[str]) -> list[str]:
    return ["", f"/* {comment} */", " \\\n    ".join([f"#define {name}", *rows])]


def declarations(folder: Path) -> str:
    sources = "".join(path.read_text() for path in EMIT.glob("*.[ch]") if path != HEADER)
    words = set(re.findall(r"\w+", sources))
    grammar = read_grammar(folder)
    instructions = {name: entry for name, entry in grammar["Op"].items() if name in words}
    enabling = {
        name: "SpvCapability" + entry["capabilities"][0]
        for name, entry in instructions.items()
        if len(entry.get("capabilities", [])) == 1
    }
    words.update(enabling.values())
    used = {
        kind: {name: entry for name, entry in entries.items() if name in words}
        for kind, entries in grammar.items()
    }

    lines = [
        "/* Made by tools/spirv_declarations.py from Khronos's grammar. Do not edit. */",
        "#pragma once",
        "/* clang-format off */",
    ]
    for entries in filter(None, used.values()):
        lines += [
            "",
            "enum {",
            *(f"    {name} = {number(e)}," for name, e in entries.items()),
            "};",
        ]
    rows = [f"{{{name}, {capability}}}," for name, capability in enabling.items()]
    lines += table("SPIRV_ENABLING_CAPABILITIES", "Instructions that just one enables.", rows)
    for kind, name in (("Capability", "CAPABILITY"), ("Op", "INSTRUCTION")):
        found = {key: extension(entry) for key, entry in used[kind].items()}
        rows = [f'{{{key}, "{ext[0]}", {ext[1]}}},' for key, ext in found.items() if ext]
        comment = "Each has the minor version from which the extension is not needed."
        lines += table(f"SPIRV_{name}_EXTENSIONS", comment, rows)
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.stdout.write(declarations(Path(sys.argv[1])))
