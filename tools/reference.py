"""Writes the references of the C and Python interfaces from their sources: `make reference`."""

import ast
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = ROOT / "python" / "tilec"


def prose(text: str) -> str:
    """As Markdown. What is indented under a blank line stays a block of code."""

    def paragraph(lines: str) -> str:
        if lines.startswith("    "):
            return f"```text\n{textwrap.dedent(lines)}\n```"
        return re.sub(r"(`[^`]*`)|([*<$]|(?<=\])\()", lambda m: m[1] or f"\\{m[2]}", lines)

    return "\n\n".join(map(paragraph, text.split("\n\n")))


# ---- C ----

COMMENT = re.compile(r"/\* ?(.*?)\s*\*/\n?", re.DOTALL)
SECTION = re.compile(r"---- (.+?)(?:[:.] (.*?))?\.? ----")
DECLARATIONS = (
    r"(?:TILEC_API|static inline) [^(;]*?(\w+)\(",
    r"(?:}|typedef [^{(]*?) (\w+);",
    r"(?:#define|enum) (\w+) ",
)
DECLARED = re.compile(f"^(?:{'|'.join(DECLARATIONS)})", re.MULTILINE)


def c_header(path: Path) -> Iterator[str]:
    """Blank lines part a header's entries, each of which is a comment, declarations, or both."""
    yield f"## {path.name}"
    for entry in re.split(r"\n\n(?=\S)", path.read_text()):
        if entry.startswith(("#if", "#include", "#endif")):
            continue
        comment, code = "", entry.partition("#ifndef")[0].strip()
        if match := COMMENT.match(code):
            comment = re.sub(r"^ \* ?", "", match[1], flags=re.MULTILINE)
            code = code[match.end() :]
        if section := SECTION.fullmatch(comment):
            yield f"### {section[1]}"
            comment = f"{section[2][0].upper()}{section[2][1:]}." if section[2] else ""
        if names := ["".join(groups) for groups in DECLARED.findall(code)]:
            yield "#### " + ", ".join(f"`{name}`" for name in names)
        if comment:
            # The rules at the top of tilec.h hang from their titles.
            comment = re.sub(r"^(\w+)  +", r"- \1: ", comment, flags=re.MULTILINE)
            yield prose(re.sub(r"^ {6,}", "  ", comment, flags=re.MULTILINE))
        if code:
            yield f"```c\n{code}\n```"


def c_reference() -> Iterator[str]:
    yield "# Reference: C"
    yield (
        "Every declaration of the public headers, from which `make reference` writes this page.\n"
        "[c-interface.md](c-interface.md) is the introduction."
    )
    for path in sorted((ROOT / "include").glob("*.h")):
        yield from c_header(path)


# ---- Python ----

CONSTRUCTED = ("Stream", "Graph", "Profile")  # the other classes' constructors are private
PROTOCOLS = ("__call__", "__enter__", "__getitem__", "__iter__", "__len__", "__setitem__")


def signature(name: str, function: ast.FunctionDef) -> str:
    arguments = re.sub(r"^self(, /)?(, |$)", "", ast.unparse(function.args))
    result = ast.unparse(function.returns) if function.returns else "None"
    if "property" in map(ast.unparse, function.decorator_list):
        return f"{name}: {result}"
    return f"{name}({arguments})" + ("" if result == "None" else f" -> {result}")


def members(name: str, body: list[ast.stmt]) -> Iterator[tuple[str, str | None]]:
    """The declaration and the description of each public one."""
    for node, after in zip(body, [*body[1:], None], strict=True):
        if isinstance(node, ast.FunctionDef):
            if node.name == "__init__" and name in CONSTRUCTED:
                yield signature(name, node), ast.get_docstring(node)
            elif node.name in PROTOCOLS or not node.name.startswith("_"):
                yield signature(node.name, node), ast.get_docstring(node)
        elif isinstance(node, ast.AnnAssign) and not ast.unparse(node).startswith("_"):
            described = ast.Module([after] if after else [], [])
            yield ast.unparse(node), ast.get_docstring(described)


def definition(prefix: str, module: str, name: str) -> Iterator[str]:
    body = ast.parse((PACKAGE / f"{module}.py").read_text()).body
    node = next(n for n in body if isinstance(n, ast.FunctionDef | ast.ClassDef) and n.name == name)
    yield f"### `{prefix}.{name}`"
    if isinstance(node, ast.FunctionDef):
        yield f"```text\n{signature(name, node)}\n```"
    elif node.bases:
        yield f"A subclass of {' and '.join(f'`{ast.unparse(base)}`' for base in node.bases)}."
    if description := ast.get_docstring(node):
        yield prose(description)
    if isinstance(node, ast.ClassDef) and (rows := list(members(name, node.body))):
        yield "\n".join(
            f"- `{code}`" + (f"<br>{prose(' '.join(text.split()))}" if text else "")
            for code, text in rows
        )


def python_reference() -> Iterator[str]:
    yield "# Reference: Python"
    yield (
        "The classes and functions of the package, from whose source `make reference` writes this\n"
        "page. [python.md](python.md) is the introduction. Each [operation](operations.md) is a\n"
        "`Kernel` too, such as `tilec.matmul`, and each element type a `Type`, such as `tilec.f16`."
    )
    yield "## tilec"
    for node in ast.parse((PACKAGE / "__init__.py").read_text()).body:
        if isinstance(node, ast.ImportFrom) and node.module:
            for name in (each.name for each in node.names if each.name == each.asname):
                yield from definition("tilec", node.module, name)
    for path in sorted(PACKAGE.glob("[!_]*.py")):
        yield f"## tilec.{path.stem}"
        (exported,) = re.findall(r"^__all__ = (\[.*?\])", path.read_text(), re.M | re.DOTALL)
        for name in ast.literal_eval(exported):
            yield from definition(f"tilec.{path.stem}", path.stem, name)


def pages() -> dict[Path, str]:
    made = {"c-reference.md": c_reference(), "python-reference.md": python_reference()}
    return {ROOT / "docs" / name: "\n\n".join(parts) + "\n" for name, parts in made.items()}


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text)
