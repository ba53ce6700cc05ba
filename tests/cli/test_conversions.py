"""A conversion that would destroy a file's data is refused, and so is a file of another format."""

import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest

import ctilec
import harness
from conformance.neighbours import assert_nearest
from harness import command, integers, normal

BASE = normal((90, 8)).astype(np.float64)
UNIT = BASE / np.linalg.norm(BASE, axis=1, keepdims=True)
WHOLE = integers((90, 8), low=-100, high=100)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILEC_DEVICE", "ref")
    np.save("good.npy", np.float32(abs(WHOLE[:3])))


def with_last(array, value):
    changed = array.astype(np.float64)
    changed[-1, -1] = value
    return changed


DESTROYED = {
    "unit vectors": (np.float32(UNIT), "i8", "would become 0"),
    "one fraction": (with_last(WHOLE, 2.5), "i8", "2.5 would become 2"),
    "negative": (np.int8(WHOLE), "u8", str(WHOLE.min())),
    "high bytes": (np.uint8(WHOLE + 128), "i8", str(WHOLE.max() + 128)),
    "by columns": (np.asfortranarray(with_last(WHOLE, 300)), "i8", "300"),
    "nan": (with_last(WHOLE, np.nan), "i8", "nan"),
    "overflow": (with_last(BASE, -7e4), "f16", "-70000 would become -inf"),
    "overflow of f32": (with_last(BASE, 1e39), "f32", "would become inf"),
    "integer overflow": (np.int32(WHOLE) * 1000, "f16", "inf"),
    "underflow": (BASE * 1e-9, "f16", "0;"),
    "underflow of f32": (BASE * 1e-60, "f32", "0;"),
}


@pytest.mark.parametrize("case", DESTROYED)
def test_every_command_refuses_to_destroy_data(case):
    data, dtype, words = DESTROYED[case]
    np.save("x.npy", data)
    for line in (
        f"search x.npy good.npy --type {dtype}",
        f"search good.npy x.npy --type {dtype}",
        *(f"{name} copy x=x.npy:{dtype}" for name in ("run", "bench", "tune")),
    ):
        done = command(*line.split(), status=1)
        assert f"x.npy: converting to {dtype} would destroy the data" in done.stderr
        assert words in done.stderr
        assert not done.stdout


@pytest.mark.parametrize(
    ("values", "dtype"),
    [([1000.0], "f8e4m3"), ([np.inf], "f8e4m3"), ([2**40], "i32"), ([0, -np.inf], "bool")],
)
def test_types_that_only_kernels_take(values, dtype):
    np.save("x.npy", values)
    assert "destroy" in command("run", "copy", f"x=x.npy:{dtype}", status=1).stderr


@pytest.mark.parametrize(
    ("data", "dtype", "metric", "words"),
    [
        (1e4 + BASE, "bf16", "l2", "subtract the mean"),
        (1.7e9 + BASE, "f32", "l2", "subtract the mean"),
        (np.vstack([BASE, BASE[:1] * 1e-9]), "f16", "cosine", "scale the values"),
    ],
    ids=["far", "timestamps", "one tiny vector"],
)
def test_a_search_needs_what_tells_vectors_apart(data, dtype, metric, words):
    np.save("x.npy", data)
    done = command("search", "x.npy", "good.npy", "--type", dtype, "--metric", metric, status=1)
    assert words in done.stderr


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (np.float32(WHOLE), "i8"),
        (np.vstack([BASE, BASE[:1] * 1e-9]), "f16"),
        (with_last(BASE, np.nan), "f32"),
        (128 + np.float32(WHOLE > 0), "bf16"),
        (np.full((5, 8), 0.1), "bf16"),
    ],
    ids=["whole", "one tiny vector", "nan", "close but exact", "all alike"],
)
def test_rounding_is_no_destruction(data, dtype):
    np.save("x.npy", data)
    command("search", "x.npy", "good.npy", "--type", dtype, "--out", ".")
    rounded = data.astype(ctilec.TYPES[dtype])
    assert_nearest(np.load("ids.npy"), np.load("scores.npy"), np.load("good.npy"), rounded, "l2")


@pytest.mark.parametrize(
    "setting", ["f=1e39", "f=1e-400", "f=1e-60", "h=1e5", "h=70000", "n=2.5", "n=256", "n=-1"]
)
def test_a_scalar_that_its_type_cannot_hold(setting):
    Path("k.tile").write_text("kernel k(f: f32 = 1, h: f16 = 1, n: u8 = 1) {}")
    done = subprocess.run(
        [harness.COMMAND, "run", "k.tile", setting], capture_output=True, text=True, check=False
    )
    assert done.returncode in (1, 2)
    assert f"'{setting[0]}'" in done.stderr or setting in done.stderr


def test_a_file_of_another_format_gets_its_true_cause():
    for rows in (128, 640, 0x4B50):  # whose first bytes are those of a pickle or a zip archive
        Path(f"{rows}.fbin").write_bytes(np.int32([rows, 1, *range(rows)]).tobytes())
    Path("128.bin").write_bytes(Path("128.fbin").read_bytes())
    with zipfile.ZipFile("x.pt", "w") as archive:
        archive.writestr("x/data.pkl", b"")
    np.savez("x.npz", x=BASE)
    causes = dict.fromkeys(["128.fbin", "640.fbin", "19280.fbin"], "big-ann-benchmarks")
    causes |= {"x.pt": "PyTorch", "x.npz": "unzip", "128.bin": "not a .npy file;"}
    for name, cause in causes.items():
        lines = {f"run copy x={name}": ".npy"}
        if not name.endswith(".fbin"):
            lines[f"search {name} good.npy"] = ".safetensors"
        for line, formats in lines.items():
            said = command(*line.split(), status=1).stderr
            assert cause in said
            assert formats in said.split("the formats that are read: ")[1]
            assert "pickle" not in said
            assert ("zip" in said) == (name == "x.npz")
