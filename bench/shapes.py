"""Seeded shapes of the kind that language and vision models have, for checking that speed does not
depend on having been tuned for. A benchmark whose shapes guide a change needs a new seed."""

import random

WIDTHS = (384, 512, 576, 768, 896, 1024, 1280, 1536, 2048, 2560, 3072, 3584, 4096, 5120, 7168, 8192)
VOCABULARIES = (30522, 32000, 49152, 50257, 128256)


def products(
    most_work: float, count: int = 30, seed: int = 2027, fewest_rows: int = 1
) -> list[tuple[int, int, int, str]]:
    """M, N, K and the layout of B, for layers' products of at most so many operations."""
    chance = random.Random(seed)
    shapes: list[tuple[int, int, int, str]] = []
    while len(shapes) < count:
        width = chance.choice(WIDTHS)
        hidden = round(width * chance.choice((8 / 3, 3.5, 4)) / 128) * 128
        n, k = chance.choice(
            [
                (width, width),
                (width * chance.choice((3, 6)) // 2, width),
                (hidden, width),
                (width, hidden),
                (chance.choice(VOCABULARIES), width),
            ]
        )
        tokens = 2 ** chance.uniform(0, 14)
        m = round(tokens) if chance.random() < 0.5 else 1 << round(tokens).bit_length() - 1
        shape = (m, n, k, chance.choice(("nk", "nk", "kn")))
        if m >= fewest_rows and 2 * max(m, 16) * n * k <= most_work and shape not in shapes:
            shapes.append(shape)
    return shapes
