"""The command's .npy reader and writer, on files that NumPy writes and reads."""

import io
import os
import pickle
import resource
import struct
import subprocess

import ml_dtypes
import numpy as np
import pytest
from numpy.lib import format as npy

import harness
from harness import command

# copyN gives the elements of a rank-N tensor by their indices; keepN changes none of them.
SOURCE = """
kernel copy0<T>(x: in T[], y: out T[]) { y[] = x[]; }
kernel copy1<T>(x: in T[N], y: out T[N]) { grid i in 0..N; y[i] = x[i]; }
kernel copy3<T>(x: in T[A, B, C], y: out T[A, B, C]) {
    grid a in 0..A, b in 0..B, c in 0..C;
    y[a, b, c] = x[a, b, c];
}
kernel mark(x: inout i32[M, N]) { x[0, 1] = -1; }
"""

DTYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.tile").write_text(SOURCE)
    return tmp_path


def saved(array, version=None):
    file = io.BytesIO()
    npy.write_array(file, array, version)
    return file.getvalue()


def run(kernel, x="x.npy", **options):
    return command("run", f"k.tile:{kernel}", "--device=ref", "--out=out", f"x={x}", **options)


def copy(folder, array, version=None, suffix=""):
    (folder / "x.npy").write_bytes(saved(array, version))
    run(f"copy{array.ndim}", f"x.npy{suffix}")
    return np.load("out/y.npy")


def assert_identical(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("byte_order", "order", "version"), [("<", "C", (1, 0)), (">", "F", (2, 0)), (">", "C", (3, 0))]
)
def test_every_type_order_and_version(folder, dtype, byte_order, order, version):
    random = harness.generator(dtype)
    if dtype == "?":
        x = random.random((2, 3, 5)) < 0.5
    elif dtype[0] == "f":
        x = random.standard_normal((2, 3, 5)).astype(dtype)
    else:
        x = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (2, 3, 5), dtype, True)
    stored = x.astype(x.dtype.newbyteorder(byte_order), order=order)
    assert_identical(copy(folder, stored, version), x)


@pytest.mark.parametrize("shape", [(), (0,), (1,), (3, 0, 2), (1, 1, 1)])
def test_scalar_and_empty_arrays(folder, shape):
    x = np.full(shape, 2.5, np.float32)
    assert_identical(copy(folder, x), x)


def test_written_data_starts_on_a_64_byte_boundary(folder):
    x = np.arange(7, dtype=np.int16)
    copy(folder, x)
    assert np.load("out/y.npy", mmap_mode="r").offset % 64 == 0


def test_a_fortran_array_that_is_changed_keeps_its_meaning():
    x = np.asfortranarray(np.arange(6, dtype=np.int32).reshape(2, 3))
    np.save("x.npy", x)
    run("mark")
    assert np.load("out/x.npy").tolist() == [[0, -1, 2], [3, 4, 5]]


@pytest.mark.parametrize(
    ("name", "dtype", "saved_as"),
    [
        ("f16", np.float16, np.float16),
        ("i32", np.int32, np.int32),
        ("bf16", ml_dtypes.bfloat16, np.float32),
        ("f8e4m3", ml_dtypes.float8_e4m3fn, np.float32),
        ("f8e5m2", ml_dtypes.float8_e5m2, np.float32),
    ],
)
def test_conversion(folder, name, dtype, saved_as):
    x = np.asfortranarray(harness.normal((2, 3, 4), scale=20))
    x = x.round() if name == "i32" else x
    y = copy(folder, x.astype(">f4"), suffix=f":{name}")
    assert_identical(y, x.astype(dtype).astype(saved_as))


def with_header(text, data=b"", version=b"\1\0"):
    return b"\x93NUMPY" + version + struct.pack("<H", len(text)) + text.encode() + data


def with_shape(shape, data=b""):
    return with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}\n", data)


def test_headers_of_other_writers(folder):
    text = '{"shape":(2L,),"fortran_order":False,"descr":"<i2"}'
    (folder / "x.npy").write_bytes(with_header(text, struct.pack("<2h", 5, -6)))
    run("copy1")
    assert np.load("out/y.npy").tolist() == [5, -6]


def archive():
    file = io.BytesIO()
    np.savez(file, x=np.zeros(3))
    return file.getvalue()


GOOD = saved(np.zeros(4, np.float32))

REFUSED = {
    "empty": (b"", "is empty"),
    "text": (b"1,2,3\n4,5,6\n", "not a .npy file"),
    "short data": (GOOD[:-1], "truncated"),
    "long data": (GOOD + b"\0", "too long"),
    "two arrays": (GOOD + GOOD, "too long"),
    "npz": (archive(), ".npz"),
    "pickle": (pickle.dumps([1.0]), "pickled"),
    "objects": (saved(np.array([{}, 1], object)), "pickled"),
    "structured": (saved(np.zeros(2, [("a", "f4"), ("b", "i4")])), "structured"),
    "structured utf-8": (saved(np.zeros(2, [("高", "f4")]), (3, 0)), "structured"),
    "complex": (saved(np.zeros(2, np.complex64)), "complex"),
    "strings": (saved(np.array(["a"])), "strings"),
    "dates": (saved(np.zeros(2, "datetime64[s]")), "dates"),
    "bfloat16": (saved(np.zeros(2, ml_dtypes.bfloat16)), "save bf16 or fp8 as f32"),
    "nine axes": (saved(np.zeros((1,) * 9)), "more than 8 axes"),
    "version": (with_header("{}", version=b"\4\0"), "version 4.0"),
    "long header": (b"\x93NUMPY\2\0\xff\xff\xff\xff", "too long"),
    "petabytes": (with_shape((1 << 24, 1 << 24)), "truncated"),
    "overflow": (with_shape((1 << 32, 1 << 32)), "too large"),
    "overflow and empty": (with_shape((0, 1 << 40, 1 << 40)), "too large"),
    "long extent": (with_shape((10**30,)), "too large"),
    "negative extent": (with_shape((-1,)), "damaged"),
    "missing key": (with_header("{'descr': '<f4', 'shape': (0,), }"), "damaged"),
    "repeated key": (with_header("{'descr': '<f4', 'descr': '<f4', 'shape': (0,)}"), "damaged"),
    "open string": (with_header("{'descr"), "damaged"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_bad_files_are_named_with_the_cause(folder, case):
    content, cause = REFUSED[case]
    (folder / "x.npy").write_bytes(content)
    message = run("copy1", status=1).stderr
    assert message.startswith("tilec: x.npy: ")
    assert cause in message
    assert not (folder / "out").exists()


def test_a_file_cut_anywhere_is_truncated(folder):
    for length in [*range(1, 14), *range(14, len(GOOD), 9)]:
        (folder / "x.npy").write_bytes(GOOD[:length])
        assert "truncated" in run("copy1", status=1).stderr


def test_a_header_with_one_wrong_byte_is_harmless_or_refused(folder):
    random = harness.generator("damage")
    for place in range(6, GOOD.index(b"}") + 1):
        damaged = bytearray(GOOD)
        damaged[place] = random.choice(list(b"\0 '(),:{}059<>fL\xff"))
        (folder / "x.npy").write_bytes(damaged)
        words = [harness.COMMAND, "run", "k.tile:copy1", "--device=ref", "--out=out", "x=x.npy"]
        done = subprocess.run(words, capture_output=True, check=False)
        if done.returncode == 0:
            assert np.load("out/y.npy").tolist() == [0] * 4
        else:
            assert (done.returncode, done.stderr[:14]) == (1, b"tilec: x.npy: "), damaged


@pytest.mark.parametrize(
    ("content", "status", "cause"), [(GOOD, 0, ""), (GOOD[:-1], 1, "truncated")], ids=["all", "cut"]
)
def test_reading_from_a_pipe(content, status, cause):
    reader, writer = os.pipe()
    os.write(writer, content)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        assert cause in run("copy1", "/dev/stdin", stdin=pipe, status=status).stderr


def test_missing_files_and_folders():
    assert "cannot read x.npy: No such file" in run("copy1", status=1).stderr
    assert "cannot read .: Is a directory" in run("copy1", ".", status=1).stderr


@pytest.mark.parametrize("name", ["my données.npy", "12:30.npy", "a.npy:f16", "a=b.npy"])
def test_awkward_names(folder, name):
    x = np.array([0.1], np.float32)
    (folder / name).write_bytes(saved(x))
    run("copy1", name)
    assert_identical(np.load("out/y.npy"), x)
    run("copy1", f"{name}:f64")
    assert_identical(np.load("out/y.npy"), x.astype(np.float64))


def test_a_failed_write_leaves_the_old_result(folder):
    old = copy(folder, np.ones(3, np.float32))
    np.save("x.npy", np.zeros(4000, np.float32))

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    assert "cannot write out/y.npy" in run("copy1", status=1, preexec_fn=limit_file_size).stderr
    assert os.listdir("out") == ["y.npy"]
    assert_identical(np.load("out/y.npy"), old)


@pytest.mark.parametrize("link", [os.rename, os.link, os.symlink])
def test_an_input_is_never_overwritten(folder, link):
    (folder / "out").mkdir()
    (folder / "x.npy").write_bytes(GOOD)
    link(folder / "x.npy", folder / "out" / "y.npy")
    name = "./out/../out/y.npy" if link is os.rename else "x.npy"
    assert "which is the input 'x'" in run("copy1", name, status=1).stderr
    assert (folder / name).read_bytes() == GOOD
