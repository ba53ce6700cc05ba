"""Searches a folder of text files by meaning, and prints the passages that best answer a question.

all-MiniLM-L6-v2 makes a vector of each passage, and tilec finds the nearest: exactly among few, and
by an IVFIndex among many. Needs the tilec package, PyTorch and transformers.
"""

import argparse
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch
import transformers

import tilec

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
WORDS = 120  # in a passage, which then fits the model's 256 tokens
BATCH = 32
MANY = 50_000  # passages, from which on an index pays


class Passage(NamedTuple):
    path: Path
    line: int
    text: str


def passages_of(path: Path) -> Iterator[Passage]:
    """Paragraphs, of which long ones are cut."""
    text, line, counted = path.read_text("utf-8-sig", errors="replace"), 1, 0
    for paragraph in re.finditer(r"\S.*(?:\n[^\S\n]*\S.*)*", text):
        words = list(re.finditer(r"\S+", paragraph[0]))
        for first in range(0, len(words), WORDS):
            start = paragraph.start() + words[first].start()
            line, counted = line + text.count("\n", counted, start), start
            yield Passage(path, line, " ".join(word[0] for word in words[first : first + WORDS]))


class Embedder:
    def __init__(self, model: str) -> None:
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(model)
        self.model = transformers.AutoModel.from_pretrained(model).requires_grad_(False)

    def __call__(self, texts: list[str]) -> torch.Tensor:
        """The sum of each text's tokens' vectors. Texts of similar lengths share a batch."""
        vectors = torch.empty(len(texts), self.model.config.hidden_size)
        for batch in torch.tensor(list(map(len, texts))).argsort().split(BATCH):
            own = [texts[n] for n in batch]
            tokens = self.tokenizer(own, padding=True, truncation=True, return_tensors="pt")
            states = self.model(**tokens).last_hidden_state
            vectors[batch] = (states * tokens["attention_mask"][..., None]).sum(1)
        return vectors


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path)
    add("questions", nargs="*", help="default: one on each line of standard input")
    add("-k", type=int, default=5, help="passages for each question (default: 5)")
    add("--suffixes", nargs="+", default=[".txt", ".md", ".rst"], help="default: .txt .md .rst")
    add("--index", action="store_true", help="use an index, however few the passages are")
    add("--model", default=MODEL, help="a name on the Hugging Face hub, or a folder")
    options = parser.parse_args(arguments)

    try:
        paths = sorted(p for p in options.folder.rglob("*") if p.suffix.lower() in options.suffixes)
        passages = [passage for path in paths if path.is_file() for passage in passages_of(path)]
        if not passages:
            raise ValueError(f"{options.folder} has no text in {' '.join(options.suffixes)} files")
        embed, metric = Embedder(options.model), "cosine_similarity"
        base = embed([passage.text for passage in passages])
        index = tilec.IVFIndex(base, metric=metric) if options.index or len(base) >= MANY else None

        for question in options.questions or filter(None, map(str.strip, sys.stdin)):
            query = embed([question])[0]
            if index:
                ids, scores = index.search(query, options.k, probes=32)
            else:
                ids, scores = tilec.knn(query, base, options.k, metric=metric)
            print(question)
            for n, score in zip(ids[ids >= 0].tolist(), scores.tolist(), strict=False):
                path, line, text = passages[n]
                print(f"  {score:.2f}  {path}:{line}  {textwrap.shorten(text, 100)}", flush=True)
    except (tilec.Error, OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
