"""Prints what is public, a fact to a line, for test_promises.py: `interface.py COMMAND CLANG`.

A change that would break a user takes a line away or alters one. Any other only adds lines. The
second word of a line names what it is about.
"""

import inspect
import itertools
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import tilec

HEADER = Path(__file__).resolve().parents[2] / "include" / "tilec_ops.h"


def output(*words):
    return subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True).stdout


# ---- C. A fact is a format for printf, and the expressions of its numbers. ----


def children(node, kind):
    return [child for child in node.get("inner", ()) if child["kind"] == kind]


def members(record, prefix=""):
    """Each one's path and type. A union with no name stands just before its member."""
    for before, node in itertools.pairwise([{}, *record["inner"]]):
        if node["kind"] == "FieldDecl" and before.get("kind") == "RecordDecl":
            yield from members(before, f"{node['name']}.")
        elif node["kind"] == "FieldDecl":
            yield prefix + node["name"], node["type"]["qualType"].replace(" [", "[")


def struct_facts(name, record):
    """A member that is added in the padding at the end would not show in `size`."""
    paths, types = zip(*members(record), strict=True)
    if paths[0] == "size":
        end = f"offsetof({name}, {paths[-1]}) + sizeof((({name} *)0)->{paths[-1]})"
        yield f"struct {name} may grow%s", f'sizeof({name}) == {end} ? "" : " but ends in padding"'
    else:
        yield f"struct {name} has %zu bytes", f"sizeof({name})"
    for index, (path, its_type) in enumerate(zip(paths, types, strict=True)):
        yield f"struct {name} {index} {path} at %zu: {its_type}", f"offsetof({name}, {path})"


def c_facts(clang):
    tree = json.loads(output(clang, "-fsyntax-only", "-Xclang", "-ast-dump=json", HEADER))
    yield "define TILEC_MAX_RANK %d", "TILEC_MAX_RANK"
    for node in tree["inner"]:
        name, kind = node.get("name", ""), node["kind"]
        if not name.startswith("tilec_"):
            continue
        if kind == "FunctionDecl":
            yield (f"function {name}: {node['type']['qualType']}",)
        elif kind == "RecordDecl" and "inner" in node:
            yield from struct_facts(name, node)
        for value in children(node, "EnumConstantDecl"):
            yield f"enum {name} {value['name']} = %d", value["name"]


def c_lines(clang):
    calls = [", ".join([f'"{form}\\n"', *numbers]) for form, *numbers in c_facts(clang)]
    body = "".join(f"printf({call});\n" for call in calls)
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "facts.c"), Path(folder, "facts")
        source.write_text(f"#include <stdio.h>\nint main(void) {{\n{body}}}\n")
        output(clang, "-include", HEADER, source, "-o", program)
        return output(program).splitlines()


# ---- The library ----


def operation_lines():
    for name in tilec.library:
        for index, parameter in enumerate(tilec.library[name].parameters):
            start = f"operation {name} {index} {parameter.name}"
            yield f"{start}: {parameter.kind}{', optional' * parameter.optional}"
            yield from (f"{start} {n} = {choice}" for n, choice in enumerate(parameter.choices))


# ---- Python ----

PROTOCOLS = {"call", "getitem", "setitem", "len", "iter", "enter", "array", "dlpack"}
CONSTRUCTED = (tilec.Stream, tilec.Graph, tilec.Profile)


def is_public(name):
    return not name.startswith("_") or name.removeprefix("__").removesuffix("__") in PROTOCOLS


def function_lines(name, function):
    yield f"python {name}()"
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for index, p in enumerate(parameters):
        if p.kind <= p.POSITIONAL_OR_KEYWORD:
            yield f"python {name}() {index} {p.replace(annotation=p.empty)}"
        if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY):
            yield f"python {name}() {p.replace(annotation=p.empty)}"


def class_lines(name, cls):
    yield f"python {name}"
    if issubclass(cls, Exception):
        yield from (f"python {name} is {base.__name__}" for base in cls.__bases__)
    if cls in CONSTRUCTED:
        yield from function_lines(name, cls)
    values = getattr(cls, "__members__", {})
    for member in sorted(filter(is_public, {*vars(cls), *inspect.get_annotations(cls), *values})):
        yield from python_lines(f"{name}.{member}", getattr(cls, member, None))


def python_lines(name, value):
    if inspect.isclass(value):
        return class_lines(name, value)
    return function_lines(name, value) if inspect.isfunction(value) else [f"python {name}"]


def package_lines():
    for name in sorted(filter(is_public, vars(tilec).keys() - set(tilec.library))):
        yield from python_lines(name, getattr(tilec, name))
    yield from function_lines("knn", type(tilec.knn).__call__)
    # PyTorch is slow to import, and only annotations here need it.
    for name in ("", ".distributed", ".autograd", "._library", "._library.autograd"):
        sys.modules[f"torch{name}"] = mock.MagicMock(__version__="2")
    for part in ("torch", "distributed"):
        module = getattr(tilec, part)
        for name in module.__all__:
            yield from python_lines(f"{part}.{name}", getattr(module, name))


# ---- The command ----


def command_lines(command):
    """Each sub-command is given each option, and then one that stops it."""
    manual = output(command, "--help")
    options = re.findall(r"^  (-[\w-]+)", manual, re.MULTILINE)
    for name in dict.fromkeys(re.findall(r"^  tilec (\w+)", manual, re.MULTILINE)):
        yield f"command {name}"
        for option in options:
            words = [command, name, option, "--stop"]
            said = subprocess.run(words, capture_output=True, text=True, check=False).stderr
            if "needs a value" in said:
                yield f"command {name} {option} VALUE"
            elif "has no option --stop" in said:
                yield f"command {name} {option}"


if __name__ == "__main__":
    _, command, clang = sys.argv
    print(*c_lines(clang), *operation_lines(), *package_lines(), *command_lines(command), sep="\n")
