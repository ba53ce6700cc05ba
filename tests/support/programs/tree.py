"""A program as a tree of text with holes, which knows just enough of types to be shrunk."""

import math
import re
from dataclasses import dataclass

import ml_dtypes

import ctilec

# What a program's source starts with, if its body has one of the words.
DEFINITIONS = {
    "larger": "fn larger(a, b) { return a > b ? a : b; }",
    "either": "fn either(c, a, b) { if c { return a; } return b; }",
    "twice": "fn twice(x, f = abs) { return f(f(x)); }",
    "nibbles int4 e2m1": 'import "packed.tile";',
    "uniform": 'import "random.tile";',
}

WILD = math.inf
EXACT = 2**23  # f32 sums of whole numbers are the same in any order up to twice this


@dataclass(frozen=True)
class Node:
    """A statement, an expression if it has a type, or a block if it has no form.

    A float is a whole number no larger than `bound`, or with WILD anything at all, NaN included.
    Only whole numbers are added and multiplied, so no result depends on order or on fusing.
    """

    form: str | None
    parts: tuple["Node", ...] = ()
    dtype: str | None = None
    shape: tuple[int, ...] = ()
    bound: float = 1
    plain: str | None = None  # a simpler form for the same parts

    def __str__(self):
        if self.form is None:
            return "\n".join(map(str, self.parts))
        return self.form.format(*self.parts)


@dataclass(frozen=True)
class Tensor:
    name: str
    access: str
    dtype: str
    shape: tuple[int, ...]
    layout: str = "dense"
    wild: bool = False

    def __str__(self):
        extents = ", ".join(f"n{extent}" for extent in self.shape)
        note = self.layout + " wild" * self.wild
        return f"{self.name}: {self.access} {self.dtype}[{extents}], // {note}"


@dataclass(frozen=True)
class Program:
    body: Node
    tensors: tuple[Tensor, ...]
    threads: int = 0
    stages: int = 0

    def __str__(self):
        """Only what the body names is a parameter."""
        body = str(self.body)
        words = set(re.findall(r"\w+", body))
        params = [str(tensor) for tensor in self.tensors if tensor.name in words]
        scalars = {word for word in words if re.fullmatch(r"n\d+", word)}
        params += [f"{n}: i32," for n in sorted(scalars - set(re.findall(r"\w+", str(params))))]
        lines = [f"// threads={self.threads} stages={self.stages}"]
        lines += [text for names, text in DEFINITIONS.items() if words & set(names.split())]
        return _indent([*lines, "kernel random(", *params, ") {", *body.splitlines(), "}"])


def _indent(lines):
    depth, text = 0, ""
    for line in filter(None, lines):
        depth -= line.startswith(("}", ")"))
        text += f"{'    ' * depth}{line}\n"
        depth += line.endswith(("{", "("))
    return text


def is_float(dtype):
    return "f" in dtype


def width(dtype):
    return ctilec.to_dtype(dtype).itemsize


def accum(dtype):
    return dtype if width(dtype) >= 4 else "f32" if is_float(dtype) else "i32"


def listed(items):
    return ", ".join(map(str, items))


def typed(form, parts, dtype, shape, bound=1):
    """`bound` is that of the result before it is rounded to a float. An integer's is its range."""
    if is_float(dtype):
        info = ml_dtypes.finfo(ctilec.to_dtype(dtype))
        bound *= 1 if bound <= 2**info.nmant else 1 + float(info.eps)
        bound = max(bound, 1) if bound <= float(info.max) else WILD
    else:
        bound = 1 if dtype == "bool" else 2 ** (8 * width(dtype))
    return Node(form, tuple(parts), dtype, tuple(shape), bound)


def cast(dtype, x):
    return x if x.dtype == dtype else typed(f"{dtype}({{}})", [x], dtype, x.shape, x.bound)


def constant(dtype, shape, value):
    text = f"{dtype}({value})"
    return typed(
        f"full({dtype}, {text}, {listed(shape)})" if shape else text, [], dtype, shape, abs(value)
    )


def block(statements):
    return Node(None, tuple(statements))
