"""tilec search, as a user meets it."""

import os
import pty
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import harness
from conformance.neighbours import assert_nearest
from harness import command, integers, normal

BASE, QUERIES = normal((90, 8)), normal((3, 8), seed=1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILEC_DEVICE", "ref")
    np.save("base.npy", BASE)
    np.save("queries.npy", QUERIES)


def vecs(rows):
    return b"".join(np.int32(len(row)).tobytes() + row.tobytes() for row in rows)


def counted(rows):
    return np.uint32(rows.shape).tobytes() + rows.tobytes()


def safetensors(**tensors):
    harness.package("safetensors")
    from safetensors.numpy import save

    return save(tensors, {"shape": 'a "quoted" \\ note'})


def save(name, contents):
    """Bytes are written as they are, and an array in the format of the name."""
    if isinstance(contents, bytes):
        Path(name).write_bytes(contents)
    elif name.lower().endswith("vecs"):
        Path(name).write_bytes(vecs(contents))
    elif name.endswith("bin"):
        Path(name).write_bytes(counted(contents))
    else:
        with open(name, "wb") as file:
            np.save(file, contents)
    return name


def search(*arguments, **options):
    done = command("search", *arguments, "--out", "made/here", **options)
    assert (done.stdout, done.stderr) == ("", "")
    return np.load("made/here/ids.npy"), np.load("made/here/scores.npy")


def test_the_table_holds_what_the_files_do():
    ids, scores = search("base.npy", "queries.npy")
    assert ids.shape == (3, 10)
    assert_nearest(ids, scores, QUERIES, BASE, "l2")

    lines = command("search", "base.npy", "queries.npy").stdout.splitlines()
    assert lines[0].split() == ["query", "rank", "id", "score"]
    table = np.loadtxt(lines[1:], np.float32).reshape(3, 10, 4).transpose(2, 0, 1)
    harness.assert_same(table, [*np.mgrid[:3, 1:11], ids, scores])


BYTES = integers((90, 8), "u8", high=256)


@pytest.mark.in_turn
@pytest.mark.parametrize(
    ("base_name", "base", "queries_name", "queries", "metric"),
    [
        ("b.fvecs", BASE, "q.FVECS", QUERIES, "l2"),
        ("b.bvecs", BYTES, "q.bvecs", BYTES[5:8], "hamming"),
        ("b.u8bin", BYTES, "q.fbin", 128 + 50 * QUERIES, "l2"),
        ("b.i8bin", BYTES.view(np.int8), "q.i8bin", BYTES[:1].view(np.int8), "dot"),
        ("b.bvecs", BYTES, "q.fvecs", 128 + 50 * QUERIES, "l2"),
        ("b.npy", np.asfortranarray(BASE), "q.npy", np.asfortranarray(QUERIES), "dot"),
        ("k=1 é", BASE.astype(">f4"), "q.npy", QUERIES.astype("f2"), "l2"),
        ("b.npy", BASE[:2], "q.npy", QUERIES[0], "l2"),
        ("b.npy", BASE[:0], "q.npy", QUERIES, "cosine_similarity"),
        ("b.npy", BASE, "q.npy", QUERIES[:0], "l2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_kind_of_file(device, base_name, base, queries_name, queries, metric):
    files = save(base_name, base), save(queries_name, queries)
    ids, scores = search(*files, "-k", 4, "--metric", metric, "--device", device.name)
    assert ids.shape[1] == 4
    assert_nearest(ids, scores, np.atleast_2d(queries), base, metric)


def test_type_converts_both_files():
    files = save("b.npy", BASE.astype(np.float64)), save("q.ivecs", integers((3, 8)))
    answer = search(*files, "--type", "f16")
    assert_nearest(*answer, integers((3, 8)), BASE.astype(np.float16), "l2")


def test_a_pipe():
    with subprocess.Popen(["cat", "base.npy"], stdout=subprocess.PIPE) as cat:
        answer = search("/dev/stdin", "queries.npy", stdin=cat.stdout)
    assert_nearest(*answer, QUERIES, BASE, "l2")


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("x.npy", None, "No such file"),
        ("x.fvecs", None, "No such file"),
        ("x.fvecs", b"", "the file is empty"),
        ("x.bvecs", b"\x08\0", "truncated in its first vector"),
        ("x.fvecs", vecs(BASE)[:-1], "truncated: vector 89, of dimension 8, has 35 of its 36"),
        ("x.fvecs", vecs(BASE)[:-34], "truncated: vector 89"),
        ("x.fvecs", b"\xff\xff\xff\x7f1234", "truncated: vector 0, of dimension 2147483647"),
        ("x.bvecs", b"\xff" * 40, "first vector has dimension -1"),
        ("x.fvecs", bytes(40), "first vector has dimension 0"),
        ("x.fvecs", vecs([*BASE[:7], BASE[7, :5], *BASE]), "vector 7 has dimension 5"),
        ("x.fvecs", vecs([*BASE, BASE[0, :3], BASE[0, :4], *BASE]), "vector 90 has dimension 3"),
        ("x.fvecs", BASE[:, :7], "dimension 7"),
        ("x.npy", BASE.T, "dimension 90"),
        ("x.npy", BASE.reshape(9, 10, 8), "has 3 axes"),
        ("x.npy", np.float32(1), "has 0 axes"),
        ("x.npy", BASE.astype(np.float64), "the type is f64"),
        ("x.ivecs", integers((9, 8)), "the type is i32"),
        ("x.npy", BASE.astype(np.complex64), "complex"),
        ("x.csv", b"1,2,3\n", "not a .npy file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_the_cause(name, contents, cause):
    if contents is not None:
        save(name, contents)
    for files in ((name, "queries.npy"), ("base.npy", name)):
        done = command("search", *files, "--out", ".", status=1)
        assert name in done.stderr
        assert cause in done.stderr
        assert not os.path.exists("ids.npy")


def test_more_failures():
    save("cut.npy", Path("base.npy").read_bytes()[:-1])
    save("scores.npy", BASE)
    save("one.npy", BASE[0])
    os.mkdir("folder.fvecs")
    for line, cause in [
        ("cut.npy queries.npy", "cut.npy: the file is truncated"),
        ("one.npy queries.npy", "one.npy: the array has 1 axis"),
        ("folder.fvecs queries.npy", "folder.fvecs: it is not a regular file"),
        ("base.npy queries.npy --metric hamming", "base.npy: the type is f32, but hamming"),
        ("scores.npy queries.npy --out .", "will not write ./scores.npy"),
        ("base.npy queries.npy --out base.npy", "cannot make the folder base.npy"),
        ("base.npy queries.npy --device abacus", "abacus"),
    ]:
        assert cause in command("search", *line.split(), status=1).stderr
    harness.assert_same(np.load("scores.npy"), BASE)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("base.npy", "search needs two files"),
        ("base.npy queries.npy more.npy", "search needs two files"),
        ("base.npy queries.npy -k 0", "-k needs a positive integer"),
        ("base.npy queries.npy --metric l1", "no metric 'l1'; the choices are l2, sql2, cosine,"),
        ("base.npy queries.npy --type f64", "--type must be f32"),
    ],
)
def test_wrong_usage(line, cause):
    assert cause in command("search", *line.split(), status=2).stderr


def test_more_queries_than_a_batch():
    queries = np.resize(np.float32([[2], [0], [1]]), (16385, 1))
    files = save("b.npy", np.float32([[0], [1], [2]])), save("q.fvecs", queries)
    ids, _ = search(*files, "-k", 1, "--device", "cpu")
    harness.assert_same(ids, queries)


# ---- Large files ----


def mostly_zeros(mebibytes):
    """A file with holes, in which only a row near the end is like the query."""
    base = np.lib.format.open_memmap("large.npy", "w+", np.float32, (mebibytes << 10, 256))
    base[-5] = 1
    base.flush()
    return ["search", "large.npy", save("ones.npy", np.float32(base[-5])), "-k=1", "--device=cpu"]


@harness.needs_linux
@pytest.mark.unsanitized
def test_memory_does_not_grow_with_the_base():
    line = mostly_zeros(512)
    with subprocess.Popen([harness.COMMAND, *line, "-k=20000"], stdout=subprocess.PIPE) as child:
        child.stdout.readline()  # the search is over, and the rest waits for room in the pipe
        status = Path(f"/proc/{child.pid}/status").read_text()
        assert child.stdout.readline().split() == [b"0", b"1", b"%d" % ((512 << 10) - 5), b"0"]
        child.stdout.read()
    assert int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) < 160 << 10


@harness.needs_linux
@pytest.mark.unsanitized
def test_a_base_that_is_cut_short_during_the_search():
    line = mostly_zeros(64)
    queries = Path("ones.npy").read_bytes()
    os.remove("ones.npy")
    os.mkfifo("ones.npy")
    with subprocess.Popen([harness.COMMAND, *line], stderr=subprocess.PIPE) as child:
        with open("ones.npy", "wb") as pipe:  # by now the base is mapped
            os.truncate("large.npy", 48 << 20)
            pipe.write(queries)
        assert b"was cut short" in child.stderr.read()
    assert child.returncode == 1


def test_progress_shows_on_a_terminal_and_is_wiped():
    terminal, its_other_end = pty.openpty()
    line = [harness.COMMAND, *mostly_zeros(128)]
    subprocess.run(line, stdout=subprocess.DEVNULL, stderr=its_other_end, check=True)
    os.write(its_other_end, b"$")
    shown = b""
    while not shown.endswith(b"$"):
        shown += os.read(terminal, 4096)
    os.close(terminal)
    os.close(its_other_end)
    assert re.fullmatch(rb"searched 50%, about \d+ s left *\r +\r\$", shown)


# ---- safetensors, the index and recall ----


def test_safetensors_by_name_or_alone_and_unaligned():
    save("b.safetensors", safetensors(other=BYTES, table=np.float16(BASE)))
    whole = safetensors(only=QUERIES)
    length = int.from_bytes(whole[:8], "little")
    save(
        "q.safetensors",
        np.uint64(length + 1).tobytes() + whole[8 : 8 + length] + b" " + whole[8 + length :],
    )
    assert_nearest(*search("b.safetensors:table", "q.safetensors"), QUERIES, np.float16(BASE), "l2")


NEAREST = np.int32(np.square(QUERIES[:, None] - BASE).sum(2).argsort(1))


@pytest.mark.parametrize("options", ["--metric=l2", "--codes --candidates=90 --metric=dot"])
def test_an_index_that_is_probed_whole_is_exact(options):
    words = save("b.fvecs", BASE), "queries.npy", "--lists=4", *options.split()
    assert_nearest(*search(*words, "--probes=4"), QUERIES, BASE, options.rpartition("=")[2])
    assert (search(*words, "--probes=1", "-k", 60)[0][:, -1] == -1).all()


def test_recall_counts_the_true_neighbours_that_were_found():
    true = NEAREST[:, [0, 1, 50, 2, 3]]
    for name, contents in ("t.ivecs", true), ("t.ibin", counted(true) + bytes(true.nbytes)):
        done = command(
            "search", "base.npy", "queries.npy", "-k", 4, "--truth", save(name, contents)
        )
        assert done.stdout.splitlines()[0] == "recall@4: 0.7500"


@pytest.mark.parametrize(
    ("name", "make", "words"),
    [
        ("b.fbin", lambda: counted(BASE)[:-1], "truncated: 90 vectors of dimension 8 in f32"),
        ("b.u8bin", lambda: counted(BASE), "too long: 90 vectors of dimension 8 in u8"),
        ("b.i8bin", lambda: bytes(7), "truncated in its header"),
        ("b.safetensors", lambda: safetensors(a=BASE)[:-1], "truncated: it has"),
        ("b.safetensors", lambda: safetensors(a=BASE)[:40], "truncated in its header"),
        ("b.safetensors", lambda: counted(BASE), "not that of safetensors"),
        ("b.safetensors", lambda: safetensors(a=BASE).replace(b"90,", b"89,"), "do not agree"),
        ("b.safetensors", lambda: safetensors(a=BASE, b=BASE), "b.safetensors:NAME; it has a, b"),
        ("b.safetensors:c", lambda: safetensors(a=BASE), "no tensor 'c'; it has a"),
        ("t.ivecs", lambda: NEAREST[:2], "of 2 queries, but queries.npy has 3"),
        ("t.ivecs", lambda: NEAREST[:, :9], "9 neighbours for each query, but k is 10"),
        ("t.ivecs", lambda: NEAREST + 90, "but base.npy has only 90 rows"),
        ("t.fvecs", lambda: np.float32(NEAREST), "ids are integers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_cut_off_or_mismatched_file_is_named(name, make, words):
    path = save(name.partition(":")[0], make())
    given = (
        [name, "queries.npy"] if name[0] == "b" else ["base.npy", "queries.npy", "--truth", name]
    )
    message = command("search", *given, status=1).stderr
    assert message.startswith(f"tilec: {path}")
    assert words in message


def test_the_options_of_an_index_are_checked():
    for options, status, words in [
        ("--probes=2", 2, "--probes needs --lists"),
        ("--lists=2 --candidates=20", 2, "--candidates needs --codes"),
        ("--lists=91", 1, "base.npy has 90 vectors"),
    ]:
        assert (
            words
            in command("search", "base.npy", "queries.npy", *options.split(), status=status).stderr
        )
