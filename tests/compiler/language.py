"""What the tests of the kernel language share.

In a source that must be refused, @ marks the character that the error must point to.
"""

import numpy as np
import pytest

import ctilec
import harness
from ctilec import Status
from harness import run

spread = pytest.mark.spread(1)
wide = pytest.mark.devices("ref", "cpu", "sim:sm_80", "cuda*")  # they have 64-bit types


def array(values, dtype):
    return np.array(values, ctilec.to_dtype(dtype))


def evaluate(device, dtype, expression, before=""):
    source = f"kernel k(y: out {dtype}[]) {{ {before} y[] = {expression}; }}"
    return run(device, source)["y"].item()


def tile_ir(source, **arguments):
    kernel = harness.find_kernel(source)
    return kernel.emit("sm_80", ctilec.Arguments(**arguments), ir_after="generate")


def compile_all(source, target="sm_80", path="test.tile", **arguments):
    module = ctilec.Module(source, path)
    for name in module.kernel_names():
        module.kernel(name).emit(target, ctilec.Arguments(**arguments), ir_after="generate")


def refused(marked, *words, status=Status.COMPILE_ERROR, **arguments):
    before, after = marked.split("@")
    lines = before.split("\n")
    with harness.raises(status, *words) as caught:
        compile_all(before + after, **arguments)
    first, quoted, caret = caught.value.message.split("\n")[:3]
    assert first.startswith(f"test.tile:{len(lines)}:{len(lines[-1]) + 1}: "), caught.value.message
    assert quoted[len(caret) - 1 :][:10] == after.splitlines()[0][:10] if after else True
    return caught.value.message


def cases(table):
    """A line of the table is the source, and after each => some words of the message."""
    rows = [[part.strip() for part in line.split("=>")] for line in table.strip().splitlines()]
    return pytest.mark.parametrize(
        ("source", "words"), [pytest.param(row[0], row[1:], id=row[0]) for row in rows if row[0]]
    )


def in_kernel(body):
    return f"""fn pair() {{ return 1, 2; }}
fn nothing() {{}}
kernel k(x: in f32[M, N], y: out f16[N], c: inout i32[N], b: in f32[N] = none, n: i32) {{
    let t = x[0 +: 4, 0 +: 8];
    {body}
}}"""


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return folder / "main.tile"
