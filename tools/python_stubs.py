"""The text of python/tilec/_operations.pyi, which tools/operations.py writes."""

import inspect
import subprocess
import sys
import textwrap
from pathlib import Path

import tilec
from operations import Operation, declared

PATH = Path(__file__).resolve().parent.parent / "python/tilec/_operations.pyi"

HEAD = """# The operations, for editors and type checkers. tools/operations.py writes this.

from collections.abc import Callable
from typing import Any, Literal, TypeVar

from ._devices import Device, Stream

_Array = TypeVar("_Array")
"""

COMMON = {"device": "str | Device | None", "stream": "Stream | None", "more": "Any"}
SEARCH = "progress: Callable[[int, int], object] | None = None, chunk_bytes: int = 0, "


def annotation(parameter: tilec.Parameter) -> str:
    if parameter.choices:
        return f"Literal[{', '.join(map(repr, parameter.choices))}] | str"
    if parameter.is_tensor:
        return "Any"
    return {tilec.bool: "bool", tilec.f32: "float"}.get(parameter.dtype or tilec.f32, "int")


def stub(operation: Operation) -> str:
    """Outputs are of the first array's kind."""
    kernel = tilec.library[operation.name]
    outputs = [p for p in kernel.parameters if p.kind == "out"]
    types = COMMON | {p.name: annotation(p) for p in kernel.parameters}
    types |= {p.name: f"{types[p.name]} | None" for p in kernel.parameters if p.optional}
    if any(p.optional for p in outputs):
        result = "Any"
    else:
        several = f"tuple[{', '.join('_Array' for _ in outputs)}]"
        result = ("None", "_Array", several)[min(len(outputs), 2)]
    if "_Array" in result:
        types[kernel.parameters[0].name] = "_Array"

    signature = inspect.signature(kernel)
    typed = [
        p.replace(annotation=types[p.name].replace("Any | None", "Any"))
        for p in signature.parameters.values()
    ]
    text = str(signature.replace(parameters=typed))
    for p in typed:
        text = text.replace(f"{p.name}: {p.annotation!r}", f"{p.name}: {p.annotation}")
    if kernel.name == "knn":
        text = text.replace("**more", SEARCH + "**more")
    paragraphs = (operation.comment, operation.shapes.replace(", ", ",\0").replace("],\0", "], "))
    lines = "\n\n".join(textwrap.fill(text.replace(": ", ":\0"), 90) for text in paragraphs)
    docstring = textwrap.indent(f'"""{lines}\n"""\n'.replace("\0", " "), "    ")
    return f"def {kernel.name}{text} -> {result}:\n{docstring}"


def text() -> str:
    source = HEAD + "".join(map(stub, declared()))
    words = [sys.executable, "-m", "ruff", "format", "--stdin-filename", str(PATH)]
    return subprocess.run(words, input=source, text=True, capture_output=True, check=True).stdout
