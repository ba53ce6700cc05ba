"""matmul_experts, by pairs and sorted by experts, against NumPy in float64."""

import numpy as np
import pytest

from harness import assert_close, integers, normal, run
from quantized import FORMATS, decoded, random_rows

pytestmark = pytest.mark.conformance


@pytest.mark.spread(2)
@pytest.mark.parametrize(
    ("dtype", "weights", "tokens", "shared", "epsilon"),
    [
        ("f32", "f16", 1, True, 1e-5),
        ("f16", "q4_k", 2, False, 1e-3),
        ("f32", "f32", 9, False, 1e-5),
        ("bf16", "bf16", 70, True, 2**-8),
        ("f16", "q4_0", 400, True, 1e-3),
        ("f16", "q6_k", 12, False, 1e-3),
        ("f32", "mxfp4", 30, False, 1e-5),
    ],
)
def test_experts(device, dtype, weights, tokens, shared, epsilon):
    """Expert 3 has no token, and the ids -1 and 6 name none."""
    a, ids = normal((tokens, 1 if shared else 3, 256), dtype), integers((tokens, 3), low=-1, high=7)
    ids[ids == 3] = 2
    if weights in FORMATS:
        w, more = random_rows(weights, 6, 264, 256), {"format": FORMATS[weights].number}
        values = decoded(weights, w)
    else:
        values, more = (w := normal((6, 264, 256), weights)), {}
    chosen = np.float64(values)[ids % 6] * ((ids >= 0) & (ids < 6))[..., None, None]
    column = np.float64(a)[..., None]
    c = run(device, "matmul_experts", a=a, w=w, ids=ids, **more)["c"]
    assert_close(c, (chosen @ column)[..., 0], epsilon * (np.abs(chosen) @ np.abs(column))[..., 0])
