"""Each operation in float64, with a bound on what f32 arithmetic in any order may lose.

The bounds are first-order worst cases from the language's promises: a sum of n terms loses n ulp
of the sum of their magnitudes, and a function or a division loses its stated tolerance.
"""

import ml_dtypes
import numpy as np

from .precision import DIVIDE, FUNCTION, SMALLEST_NORMAL, ULP, exact


def matmul(a, b):
    a, b = exact(a), exact(b)
    return a @ b, (a.shape[-1] + 1) * ULP * (np.abs(a) @ np.abs(b))


def _scaled_by_root(y):
    """A sum of squares, of which the root halves the error; then rsqrt, and a few products."""
    return y, np.abs(y) * (y.shape[-1] * ULP / 2 + FUNCTION + 2 * DIVIDE)


def rms_norm(x, weight, eps=1e-6):
    x = exact(x)
    mean = np.sum(x * x, -1, keepdims=True) / max(x.shape[-1], 1)
    return _scaled_by_root(x / np.sqrt(mean + eps) * exact(weight))


def l2_normalize(x):
    x = exact(x)
    length = np.sqrt(np.sum(x * x, -1, keepdims=True))
    return _scaled_by_root(x / np.where(length == 0, 1, length))


def _weights(scores, error):
    """Softmax of scores that are each off by `error`, and the relative error of a row's weights.

    A weight is one exp over a sum of others, and a running softmax rescales both by a further exp.
    """
    seen = scores > -np.inf
    top = np.max(scores, -1, keepdims=True, initial=-np.inf)
    weights = np.exp(scores - np.where(top == -np.inf, 0, top))
    mass = np.sum(weights, -1, keepdims=True)
    error = error + 4 * ULP * np.abs(np.where(seen, scores, 0))  # scaling and shifting
    worst = np.max(np.where(seen, error, 0), -1, keepdims=True, initial=0)
    relative = 2 * worst + 4 * FUNCTION + scores.shape[-1] * ULP + 2 * DIVIDE
    return weights / np.where(mass == 0, 1, mass), relative


def softmax(x, scale=1.0):
    y, relative = _weights(exact(x) * scale, 0.0)
    return y, y * relative + np.where(y > 0, SMALLEST_NORMAL, 0)


def attention(q, k, v, scale=None, causal=False):
    """The weights are rounded to the inputs' type before they meet v, as matrix units need."""
    info = ml_dtypes.finfo(q.dtype)
    heads, length, size = q.shape[-3:]
    groups, keys = k.shape[-3:-1]
    k, v = (np.repeat(exact(x), heads // max(groups, 1), axis=-3) for x in (k, v))
    scale = 1 / np.sqrt(max(size, 1)) if scale is None else scale
    scores, error = matmul(q, k.swapaxes(-1, -2))
    scores = scores * scale
    if causal:
        scores[..., np.arange(keys) > np.arange(length)[:, None] + keys - length] = -np.inf
    weights, relative = _weights(scores, error * abs(scale))
    relative = relative + float(info.eps) / 2 + keys * ULP
    underflow = max(float(info.smallest_subnormal) / 2, SMALLEST_NORMAL) * (weights > 0)
    return weights @ v, (weights * relative + underflow) @ np.abs(v)


def swiglu(gate, up):
    gate, up = exact(gate), exact(up)
    with np.errstate(over="ignore"):
        y = gate / (1 + np.exp(-gate)) * up
    # Where exp overflows f32, the quotient is lost whole.
    return y, np.abs(y) * (FUNCTION + 2 * DIVIDE) + SMALLEST_NORMAL * np.abs(gate * up)


def argmax(x, axis=-1):
    """The first largest element that is not NaN, or 0."""
    x = exact(x)
    return np.argmax(x == np.fmax.reduce(x, axis, keepdims=True), axis)
