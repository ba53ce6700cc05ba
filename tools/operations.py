"""Copies the declarations in src/ops/ to the header, the manual's table and the Python stubs.

Run it after a build, whenever a declaration has changed. It also mends a merge conflict in them:

    PYTHONPATH=build/python python3 tools/operations.py
"""

import importlib
import re
import subprocess
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HEADER = ROOT / "include/tilec_ops.h"
MANUAL = ROOT / "docs/operations.md"
NOTICE = "tools/operations.py writes this part from the declarations in src/ops/."

# ---- Reading the declarations. src/ops/core/declare.h describes them. ----


@dataclass
class Operand:
    name: str
    c_type: str
    form: str
    """Of a tensor, such as "T[..., N]"."""
    default: str
    """Of a scalar, as C would give it."""


@dataclass
class Operation:
    name: str
    comment: str
    parameters: list[Operand]
    options: list[Operand]

    @property
    def summary(self) -> str:
        return re.split(r"\.(?: |$)", self.comment)[0]

    @property
    def shapes(self) -> str:
        operands = self.parameters + self.options
        return ", ".join(f"{x.name}: {x.form}" for x in operands if x.form)


def arguments_of(text: str) -> list[str]:
    """What stands between the commas of the first parentheses."""
    parts, depth = [""], 0
    for token in re.findall(r'"[^"]*"|.', text[text.index("(") :], re.DOTALL):
        depth += (token == "(") - (token == ")")
        if depth == 0:
            break
        if depth == 1 and token == ",":
            parts.append("")
        else:
            parts[-1] += token
    parts[0] = parts[0][1:]
    return [part.strip() for part in parts if part.strip()]


def read_operand(text: str) -> Operand:
    macro, (name, *rest) = text[: text.index("(")], arguments_of(text)
    if macro == "CHOSEN":
        return Operand(name, f"{rest[0]} ", "", "")
    if macro.removeprefix("OPTIONAL_") not in ("IN", "OUT", "INOUT"):
        return Operand(name, "", "", rest[macro == "DERIVED"].strip('"'))
    element = rest[0][1] if rest[0][0] == "'" else rest[0].removeprefix("TILEC_").lower()
    axes = ", ".join(re.findall(r"\.\.\.|\w", rest[1]))
    default = "NULL" if {".optional = true", "MAY_BE_NULL"} & set(rest) else ""
    return Operand(name, "const tilec_tensor *", f"{element}[{axes}]", default)


def prose(comment: str) -> str:
    return " ".join(re.sub(r"^\s*\*", "", comment, flags=re.MULTILINE).split())


def read_file(path: Path) -> list[Operation]:
    text, operations = path.read_text(), []
    for found in re.finditer(r"^OPERATION\(", text, re.MULTILINE):
        before = text[: found.start()]
        if not before.endswith("*/\n"):
            raise SystemExit(f"{path}: each OPERATION needs a comment just above it")
        name, *lists = arguments_of(text[found.start() :])[:3]
        parameters, options = ([read_operand(x) for x in arguments_of(each)] for each in lists)
        operations.append(
            Operation(name, prose(before.rpartition("/*")[2][:-3]), parameters, options)
        )
    return operations


def declared() -> list[Operation]:
    """In the library's own order."""
    paths = sorted((ROOT / "src/ops").rglob("*.c"), key=str)
    return [operation for path in paths for operation in read_file(path)]


# ---- Writing ----


def with_part(path: Path, start: str, end: str, part: str) -> str:
    text = path.read_text()
    return text[: text.index(start) + len(start)] + part + text[text.index(end) :]


def c_comment(paragraphs: list[str]) -> str:
    lines = [line for text in paragraphs for line in textwrap.wrap(text, 94)]
    return "/* " + "\n * ".join(lines).replace("\0", " ") + " */\n"


def c_declaration(operation: Operation) -> str:
    def listed(operands: list[Operand]) -> str:
        items = [
            x.name + (f": {x.form}" if x.form else "") + (f" = {x.default}" if x.default else "")
            for x in operands
        ]
        return ", ".join(item.replace(" ", "\0") for item in items)  # no line breaks within one

    paragraphs = [operation.comment, f"Parameters: {listed(operation.parameters)}"]
    paragraphs += [f"Options: {listed(operation.options)}"] if operation.options else []
    parameters = "".join(f"{x.c_type}{x.name}, " for x in operation.parameters)
    return (
        f"{c_comment(paragraphs)}TILEC_API tilec_status tilec_{operation.name}"
        f"(tilec_stream *stream, {parameters}const tilec_arg *more, size_t count);\n\n"
    )


def header_text() -> str:
    part = "".join(map(c_declaration, declared()))
    text = with_part(HEADER, f"/* {NOTICE} */\n\n", "/* The written part ends here. */", part)
    words = ["clang-format", f"--assume-filename={HEADER}"]
    return subprocess.run(words, input=text, text=True, capture_output=True, check=True).stdout


def table_row(operation: Operation) -> str:
    def option(x: Operand) -> str:
        default = re.sub(r"TILEC_(\w+)", lambda choice: choice[1].lower(), x.default)
        return f"{x.name}: {x.form}" if x.form else f"{x.name}={re.sub('^no_.*', 'none', default)}"

    parameters = ", ".join(
        f"`{x.name}: {x.form}`" if x.form else f"`{x.name}`" for x in operation.parameters
    )
    options = ", ".join(f"`{option(x)}`" for x in operation.options)
    return f"| `{operation.name}` | {parameters} | {options} | {operation.summary} |\n"


def manual_text() -> str:
    table = "\n| Operation | Parameters | Options | Result |\n|---|---|---|---|\n"
    table += "".join(map(table_row, declared())) + "\n"
    return with_part(MANUAL, f"<!-- {NOTICE} -->\n", "<!-- The written part ends here. -->", table)


if __name__ == "__main__":
    HEADER.write_text(header_text())
    MANUAL.write_text(manual_text())
    stubs = importlib.import_module("python_stubs")  # last, since only this needs the build
    stubs.PATH.write_text(stubs.text())
