"""The check of a search's ids, against the best rows that a brute force in float64 has found."""

import numpy as np

from compare import Array

SPARE = 16  # rows that the brute force keeps past the k-th, which may tie with it


def mistake(ids: Array, best_ids: Array, best_scores: Array, dimension: int) -> str | None:
    """A row may take the place of another only if their scores are equal within f32's rounding."""
    for query, (found, rows, scores) in enumerate(zip(ids, best_ids, best_scores, strict=True)):
        score_of = dict(zip(rows.tolist(), scores.tolist(), strict=True))
        true = np.array([score_of.pop(row, np.nan) for row in found.tolist()])
        right = np.isclose(true, scores[: len(found)], rtol=dimension * 2.0**-23, atol=0)
        if not right.all():
            place = right.argmin()
            return f"neighbour {place} of query {query} is row {rows[place]}, not {found[place]}"
    return None
