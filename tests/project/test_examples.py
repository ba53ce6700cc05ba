"""The programs in examples/."""

import re
import subprocess
import sys

import numpy as np
import pytest

import harness
from conformance import expected, neighbours
from conformance.precision import assert_rounded

sys.path.insert(0, str(harness.ROOT / "examples"))
import nearest_words


def run(*words, status=0):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.few_devices
def test_own_kernel(device, monkeypatch):
    monkeypatch.setenv("TILEC_DEVICE", device.name)
    y = np.loadtxt(run(harness.BUILD / "examples" / "own_kernel").splitlines())
    x = np.array([[1, 2, 3, 4, 5], [10, 0, 0, 0, 0]])
    harness.assert_same(y, 0.5 * (x - x.mean(1, keepdims=True)))


@pytest.mark.devices("cpu", "sim:sm_90a", "cuda*")
def test_demo(device):
    text = run(harness.BUILD / "examples" / "demo", device.name)
    assert f" on {device.name} " in text
    checked = re.findall(r"(matmul|attention|rms_norm|knn) .* ok$", text, re.MULTILINE)
    assert checked == ["matmul", "attention", "rms_norm", "knn"]


def test_demo_names_a_missing_device():
    assert "abacus" in run(harness.BUILD / "examples" / "demo", "abacus", status=1)


# ---- Kernels ----

EXAMPLES = harness.ROOT / "examples"


@pytest.mark.few_devices
def test_residual_matmul(device):
    shapes = {"x": (70, 72), "w": (40, 72), "gain": (40,), "residual": (70, 40)}
    given = {name: harness.integers(shape, "f16", shape[0]) for name, shape in shapes.items()}
    y = harness.run(device, EXAMPLES / "residual_matmul.tile", **given)["y"]
    x, w, gain, residual = (array.astype(np.float64) for array in given.values())
    harness.assert_same(y, (residual + x @ w.T * gain).astype(np.float16))


@pytest.mark.few_devices
def test_gated_matmul(device):
    x, gate, up = (harness.integers((rows, 72), "bf16", rows) for rows in (70, 40, 41))
    y = harness.run(device, EXAMPLES / "gated_matmul.tile", x=x, gate=gate, up=up[:40])["y"]
    gates, ups = (expected.matmul(x, weights.T)[0] for weights in (gate, up[:40]))
    assert_rounded(y, *expected.swiglu(gates, ups))


@pytest.mark.few_devices
def test_biased_attention(device):
    q, k, v = (harness.normal((2, 140, 16), "f16", seed) for seed in range(3))
    slopes = np.float32([0.5, 0.0625])
    o = harness.run(device, EXAMPLES / "biased_attention.tile", q=q, k=k, v=v, slopes=slopes)["o"]
    bias = -slopes[:, None, None] * np.subtract.outer(range(140), range(140))
    assert_rounded(o, *expected.attention(q, k, v, mask=bias, causal=True))


@pytest.mark.few_devices
def test_moving_average(device):
    x = harness.normal((3, 600))
    y = harness.run(device, EXAMPLES / "moving_average.tile", x=x, decay=0.75)["y"]
    lag = np.subtract.outer(range(600), range(600))
    weights = np.tril(0.25 * 0.75 ** np.abs(lag))
    harness.assert_close(y, x @ weights.T, 32 * 2.0**-24 * (np.abs(x) @ weights.T))


@pytest.mark.few_devices
def test_histogram(device):
    x = harness.integers((20000,), "f32", low=-9, high=210) + np.float32(0.5)
    arguments = {"x": x, "counts": np.ones(200, np.int32), "low": 0.0, "high": 200.0}
    counts = harness.run(device, EXAMPLES / "histogram.tile", **arguments)["counts"]
    harness.assert_same(counts, 1 + np.histogram(x, 200, (0, 200))[0])


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.tile")))
def test_the_command_in_a_kernels_comment_runs(name):
    words = re.search(r"// +tilec (.*)", (EXAMPLES / name).read_text())[1].split()
    assert "f32[" in harness.command(*words, "--device=ref", cwd=EXAMPLES).stdout


# ---- nearest_words.py ----


@pytest.fixture(scope="module")
def embeddings():
    try:
        return nearest_words.load(nearest_words.MODEL)
    except OSError:
        return harness.unavailable("a model")


def nearest_words_script(*arguments, status=0):
    return run(sys.executable, nearest_words.__file__, *arguments, status=status)


@pytest.mark.devices("cpu", "gpu")
def test_nearest_words(device, embeddings):
    table, words = embeddings
    chosen = ["king", "queen", "monday", "tuesday", "three", "four", "paris", "france"]
    table = table[[*range(2000, 2067), *map(words.index, chosen)]]
    nearest = nearest_words.find_nearest(device.name, table)

    unit = table / np.linalg.norm(table.astype(np.float64), axis=1, keepdims=True)
    scores = unit @ unit.T - 2 * np.eye(len(table))
    assert nearest.tolist() == scores.argmax(1).tolist()
    assert chosen[nearest[67 + chosen.index("monday")] - 67] == "tuesday"


@pytest.mark.few_devices
@pytest.mark.unsanitized
@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_knn_agrees_with_float64_and_faiss_on_real_embeddings(device, embeddings, metric):
    """Interpreters get a part of the table, which starts among the unused and nearly equal rows."""
    table = embeddings[0]
    base = table if device.name == "cpu" or harness.is_gpu(device.name) else table[900:1200]
    queries = base[:: len(base) // 24]
    ids, _ = neighbours.search(device, queries, base, 10, metric)
    neighbours.assert_like_faiss(ids, queries, base, metric)


def test_nearest_words_from_the_hub_and_from_a_file(embeddings, tmp_path):
    table, words = embeddings
    assert table.shape == (30522, 384)
    from_hub = nearest_words_script("--device", "cpu", "--rows", 2000, 3100)
    assert "1100 words of 384 numbers on cpu" in from_hub
    assert " 0 wrong" in from_hub

    np.save(tmp_path / "table.npy", table[2000:3100])
    (tmp_path / "vocab.txt").write_text("\n".join(words[2000:3100]), "utf-8")
    from_file = nearest_words_script("--device", "cpu", "--model", tmp_path / "table.npy")
    assert from_file.splitlines()[1:] == from_hub.splitlines()[1:]


def test_nearest_words_reads_a_folder(embeddings, tmp_path):
    from safetensors.numpy import save_file

    table, weights = embeddings[0][:3], tmp_path / "model.safetensors"
    save_file({"embeddings.word_embeddings.weight": table}, weights)
    loaded, words = nearest_words.load(str(tmp_path))
    harness.assert_same(loaded, table)
    assert words == ["#0", "#1", "#2"]
    save_file({"other": table}, weights)
    with pytest.raises(ValueError, match="word_embeddings"):
        nearest_words.load(str(tmp_path))


def test_nearest_words_tells_ties_from_mistakes(capsys):
    table = np.array([[1, 0], [1, 0.1], [1, -0.1000001], [-1, 0.5]], np.float32)
    words = list("abcd")
    assert nearest_words.report(table, words, np.array([2, 0, 0, 1]))
    assert "3 the same, 1 ties within rounding, 0 wrong" in capsys.readouterr().out
    assert not nearest_words.report(table, words, np.array([3, 1, 0, 1]))
    assert "2 the same, 0 ties within rounding, 2 wrong" in capsys.readouterr().out


def test_nearest_words_names_a_bad_table(tmp_path):
    path = tmp_path / "table.npy"
    assert "table.npy" in nearest_words_script("--model", path, status=1)
    np.save(path, np.zeros(5))
    assert "must be a matrix" in nearest_words_script("--model", path, status=1)


# ---- search_folder.py ----


@pytest.mark.unsanitized
@pytest.mark.xdist_group("llm")  # whose tests have imported transformers
@pytest.mark.usefixtures("embeddings")
def test_search_folder_finds_passages_by_meaning(tmp_path, capsys, monkeypatch):
    harness.package("torch")
    import search_folder

    monkeypatch.setenv("TILEC_DEVICE", "ref")
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep/home.txt").write_bytes(
        b"\xef\xbb\xbfThe rent is due on Monday.\r\n\r\n"
        b"Knead the dough,\r\nand put it in the oven.\r\n"
    )
    (tmp_path / "sky.md").write_text("Jupiter has dozens of moons.\n\nThe cat sleeps all day.")
    for options in ([], ["--index"]):
        search_folder.main([str(tmp_path), "baking bread", "planets", "-k", "1", *options])
        places = re.findall(r"\w+\.\w+:\d", capsys.readouterr().out)
        assert places == ["home.txt:3", "sky.md:1"]
    with pytest.raises(SystemExit, match="has no text"):
        search_folder.main([str(tmp_path / "missing"), "anything"])
