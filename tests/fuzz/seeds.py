"""Each fuzzer's first inputs, made from the project's own files."""

import ast
import io
import itertools
import re
import tempfile
from pathlib import Path

import numpy as np

import harness
from harness import ROOT


def blocks(language):
    pattern = re.compile(rf"^```{language}\b.*?\n(.*?)^```$", re.MULTILINE | re.DOTALL)
    return [
        text
        for page in sorted(ROOT.glob("docs/*.md"))
        for text in pattern.findall(page.read_text())
    ]


def strings_in_tests(pattern):
    for path in sorted(ROOT.glob("tests/**/test_*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Constant) and re.search(pattern, str(node.value), re.DOTALL):
                yield str(node.value)


def source():
    """The comment at the end gives the targets in turn, with f32 (I) or f16 (G), and no flags."""
    folders = ("kernels", "examples", "tests/support/kernels")
    files = [path.read_text() for name in folders for path in sorted(ROOT.glob(f"{name}/*.tile"))]
    texts = [*files, *blocks("tile"), *strings_in_tests(r"^\s*(kernel|fn|import) .*\}\s*$")]
    for number, text in enumerate(texts):
        bare = re.sub(r"^\s*//.*\n|^ +", "", text, flags=re.MULTILINE)
        yield f"{bare}\n//{chr(ord('a') + number % 26)}{'IG'[number % 2]}@".encode()


def npy():
    types = ("?", "u1", ">i2", "<f2", "<f4", ">f8", "<c8")
    shapes = ((), (3,), (2, 3), (0, 2), (1, 2, 1, 2))
    for number, (dtype, shape) in enumerate(itertools.product(types, shapes)):
        file = io.BytesIO()
        array = np.ones(shape, dtype, order="CF"[number % 2])
        np.lib.format.write_array(file, array, version=(1 + number % 3, 0))
        yield file.getvalue()


def vectors():
    for dtype, dimension in itertools.product(("<f4", "u1"), (1, 4, 5)):
        yield 3 * (np.int32(dimension).tobytes() + np.arange(dimension, dtype=dtype).tobytes())
    yield np.uint32([2, 3]).tobytes() + np.arange(6, dtype="<f4").tobytes()
    header = (
        b'{"__metadata__":{"by":"\\"me"},"a":{"dtype":"F16","shape":[2,1],"data_offsets":[0,4]}}'
    )
    yield np.uint64(len(header)).tobytes() + header + bytes(4)
    yield from npy()


def bundle():
    yield from (path.read_bytes() for path in sorted(ROOT.glob("tests/**/*.bundle")))
    with tempfile.TemporaryDirectory() as folder:
        for subject in (
            harness.KERNELS / "rms.tile",
            ROOT / "tests/runtime/bundles/scale.tile",
            "relu",
        ):
            harness.command("build", subject, "--target", "vulkan1.2", "-o", f"{folder}/made")
            yield Path(folder, "made").read_bytes()


def tuning():
    texts = [(ROOT / "kernels/tuning.txt").read_text()]
    texts += [text for text in blocks("text") if text.startswith("tilec tuning")]
    for row in (
        "* T=f16 relu=false 64<M<=128 64<K<=128 64<N<=128 -> BM=64 .stages=2 measured",
        "apple*+tensor_ops L>=1 scale<2 -> BN=128 .threads=64 inferred # rare",
        "apple8 N<512 -> .padding=4 .operands=held published",
    ):
        texts.append(f"tilec tuning 1\n# above\nmatmul {row}")
    for text, newline in itertools.product(texts, ("\n", "\r\n", "\r")):
        yield text.replace("\n", newline).encode()


def cache():
    for limit, size in itertools.product((b"", b"0", b"20K", b"1G"), (0, 32, 33, 5000)):
        yield limit + b"\n" + np.random.default_rng(size).bytes(size)


SEEDS = {make.__name__: make for make in (source, npy, vectors, bundle, tuning, cache)}


def write_seeds(name, folder):
    folder.mkdir(parents=True, exist_ok=True)
    seeds = {folder / f"seed{i}": seed for i, seed in enumerate(SEEDS[name]())}
    for path, seed in seeds.items():
        path.write_bytes(seed)
    return list(seeds)


def program(name):
    return harness.BUILD / "tests/fuzz" / f"fuzz_{name}"
