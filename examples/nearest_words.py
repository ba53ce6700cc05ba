"""Finds each word's nearest other word, by cosine, in a language model's table of embeddings.

One call of `knn` does the work, and NumPy in float64 checks every answer.
Needs the tilec package; safetensors to read a model, and huggingface_hub to download one.
"""

import argparse
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tilec

Array = NDArray[Any]

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
BLOCK = 1024  # rows of scores that the check holds at a time: all of them would take 7.5 GB


def model_file(model: str, name: str) -> Path:
    if Path(model).is_dir():
        return Path(model, name)
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(model, name))


def read_weights(path: Path) -> Array:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as weights:
            return np.asarray(weights.get_tensor("embeddings.word_embeddings.weight"))
    except SafetensorError as error:
        raise ValueError(f"{path}: {error}") from error


def load(model: str) -> tuple[Array, list[str]]:
    """The table as f32, and the word of each row."""
    if model.endswith(".npy"):
        table, vocabulary = np.load(model), Path(model).with_name("vocab.txt")
    else:
        table = read_weights(model_file(model, "model.safetensors"))
        vocabulary = model_file(model, "vocab.txt")
    if table.ndim != 2 or not np.isfinite(table).all():
        raise ValueError("the table must be a matrix of finite numbers")
    words = [f"#{row}" for row in range(len(table))]
    if vocabulary.exists():
        words = vocabulary.read_text("utf-8").removesuffix("\n").split("\n")
    if len(words) != len(table):
        raise ValueError(f"{vocabulary} has {len(words)} words, and the table {len(table)} rows")
    return np.ascontiguousarray(table, np.float32), words


def find_nearest(device: str | tilec.Device, table: Array) -> Array:
    ids, _ = tilec.knn(table, table, 2, metric="cosine", device=device)
    # A word finds itself first, unless an earlier one points the same way.
    first, second = np.asarray(ids[:, 0]), np.asarray(ids[:, 1])
    return np.where(first == np.arange(len(table)), second, first)


def score_in_float64(table: Array, nearest: Array) -> tuple[Array, Array]:
    """For each word, the cosine to the word that was found and to the truly nearest."""
    unit = table.astype(np.float64)
    lengths = np.linalg.norm(unit, axis=1, keepdims=True)
    unit /= np.where(lengths, lengths, 1)
    found, best = [], []
    for first in range(0, len(unit), BLOCK):
        scores = unit[first : first + BLOCK] @ unit.T
        row = np.arange(len(scores))
        scores[row, first + row] = -np.inf
        found.append(scores[row, nearest[first + row]])
        best.append(scores.max(axis=1))
    return np.concatenate(found), np.concatenate(best)


def report(table: Array, words: list[str], nearest: Array) -> bool:
    """Prints a few pairs and the outcome of the check, and says whether it passed."""
    found, best = score_in_float64(table, nearest)
    plain = [row for row, word in enumerate(words) if word.isascii() and word.isalpha()]
    shown = plain or list(range(len(words)))
    for row in shown[len(shown) // 20 :: len(shown) // 10 + 1]:
        print(f"  {words[row]:>16}  {words[nearest[row]]:<16} {found[row]:.3f}")

    rounding = table.shape[1] * np.finfo(np.float32).eps  # the most that two f32 sums can be off
    gap = best - found
    wrong = np.count_nonzero(~(gap <= rounding))
    same = np.count_nonzero(gap == 0)
    print(
        f"against NumPy in float64: {same} the same, {len(gap) - same - wrong} ties within "
        f"rounding, {wrong} wrong; the largest gap in cosine is {gap.max():.1e}"
    )
    return not wrong


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model",
        default=MODEL,
        help="a name on the Hugging Face hub, a folder with model.safetensors, or a .npy table; "
        "the words are in vocab.txt beside either file (default: %(default)s)",
    )
    parser.add_argument("--device", help="default: $TILEC_DEVICE, or the best one")
    parser.add_argument("--rows", nargs=2, type=int, metavar=("START", "STOP"), help="use a part")
    options = parser.parse_args()

    try:
        device = tilec.device(options.device)
        table, words = load(options.model)
        part = slice(*options.rows) if options.rows else slice(None)
        table, words = table[part], words[part]
        if len(table) < 2:
            raise ValueError("there must be at least two words")
        start = time.perf_counter()
        nearest = find_nearest(device, table)
        seconds = time.perf_counter() - start
    except (tilec.Error, ImportError, OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: {error}")
    print(
        f"{len(table)} words of {table.shape[1]} numbers on {device.name} ({device.description}): "
        f"{seconds:.2f} s, with compiling and copying"
    )
    return 0 if report(table, words, nearest) else 1


if __name__ == "__main__":
    sys.exit(main())
