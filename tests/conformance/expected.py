"""Each operation in float64, with a bound on what f32 arithmetic in any order may lose.

The bounds are first-order worst cases from the language's promises: a sum of n terms loses n ulp
of the sum of their magnitudes, and a function or a division loses its stated tolerance.
"""

import math

import ml_dtypes
import numpy as np

from .precision import DIVIDE, FUNCTION, SMALLEST_NORMAL, ULP, exact


def matmul(a, b, bias=None, activation="none"):
    a, b, bias = exact(a), exact(b), exact(0 if bias is None else bias)
    x, error = a @ b + bias, (a.shape[-1] + 1) * ULP * (np.abs(a) @ np.abs(b) + np.abs(bias))
    if activation == "none":
        return x, error
    share = {
        "relu": x > 0,
        "silu": (1 + np.tanh(x / 2)) / 2,
        "gelu": (1 + np.vectorize(math.erf)(x / np.sqrt(2))) / 2,
        "gelu_tanh": (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2,
    }[activation]
    steepest = 1.13  # no activation's slope is greater
    return x * share, steepest * error + np.abs(x) * (FUNCTION + 2 * DIVIDE)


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


def layer_norm(x, weight, bias=0.0, eps=1e-5):
    """The mean's error goes by the row's range, and not by its distance from zero."""
    x, length = exact(x), max(x.shape[-1], 1)
    centred = x - np.sum(x, -1, keepdims=True) / length
    gain = exact(weight) / np.sqrt(np.sum(centred**2, -1, keepdims=True) / length + eps)
    y, bound = _scaled_by_root(centred * gain)
    reach = np.max(np.abs(x - x[..., :1]), -1, keepdims=True, initial=0)
    shift = (math.sqrt(length) + 8) * ULP * reach * np.abs(gain)
    return y + exact(bias), bound + shift + ULP * np.abs(y + exact(bias))


def sum(x):
    x = exact(x)
    return np.sum(x, -1), x.shape[-1] * ULP * np.sum(np.abs(x), -1)


def rope(x, positions, base=10000, interleaved=False, dims=None, frequencies=None):
    """The angle is an f32, and pair k's frequency is a product with k roundings."""
    x, dims = exact(x), x.shape[-1] if dims is None else dims
    pair = np.arange(dims // 2)
    rates = float(base) ** (-2 * pair / max(dims, 1)) if frequencies is None else exact(frequencies)
    angle = exact(positions)[..., None, :, None] * rates
    first, second = (2 * pair, 2 * pair + 1) if interleaved else (pair, pair + dims // 2)
    turned = (x[..., first] + 1j * x[..., second]) * np.exp(1j * angle)
    error = np.abs(turned) * (2 * FUNCTION + (pair + 1) * ULP * np.abs(angle))
    y, bound = x.copy(), np.zeros(x.shape)
    y[..., first], y[..., second] = turned.real, turned.imag
    bound[..., first] = bound[..., second] = error
    return y, bound


def _weights(scores, error):
    """Softmax of scores that are each off by `error`, and the relative error of a row's weights.

    A weight is one exp over a sum of others, and a running softmax rescales both by a further exp.
    """
    seen = scores > -np.inf
    top = np.max(scores, -1, keepdims=True, initial=-np.inf)
    weights = np.exp(scores - np.where(top == -np.inf, 0, top))
    total = np.sum(weights, -1, keepdims=True)
    error = error + 4 * ULP * np.abs(np.where(seen, scores, 0))  # scaling and shifting
    worst = np.max(np.where(seen, error, 0), -1, keepdims=True, initial=0)
    relative = 2 * worst + 4 * FUNCTION + scores.shape[-1] * ULP + 2 * DIVIDE
    return weights / np.where(total == 0, 1, total), relative


def softmax(x, scale=1.0):
    y, relative = _weights(exact(x) * scale, 0.0)
    return y, y * relative + np.where(y > 0, SMALLEST_NORMAL, 0)


def log_softmax(x, scale=1.0):
    scores = exact(x) * scale
    total = np.logaddexp.reduce(scores, -1, keepdims=True, initial=-np.inf)
    y = scores - np.where(total == -np.inf, 0, total)
    return y, _weights(scores, 0.0)[1] + FUNCTION * (1 + math.log(max(x.shape[-1], 1)))


def _for_each_head(q, cache):
    return np.repeat(exact(cache), q.shape[-3] // max(cache.shape[-3], 1), axis=-3)


def _scores(q, k, *, scale=None, causal=False, mask=None, window=0, softcap=0, kv_len=None):
    """They are -inf for the keys that are not seen."""
    (length, size), keys = q.shape[-2:], k.shape[-2]
    scale = 1 / np.sqrt(max(size, 1)) if scale is None else scale
    scores, error = matmul(q, _for_each_head(q, k).swapaxes(-1, -2))
    scores, error = scores * scale, error * abs(scale)
    if softcap:
        scores, error = softcap * np.tanh(scores / softcap), error + softcap * (FUNCTION + DIVIDE)
    if mask is not None:
        scores = scores + (np.where(mask, 0, -np.inf) if mask.dtype == bool else exact(mask))
    used = keys if kv_len is None else np.clip(kv_len, 0, keys)[..., None, None, None]
    ahead = np.arange(keys) - (np.arange(length)[:, None] + used - length)
    seen = (np.arange(keys) < used) & ((ahead <= 0) | (not causal))
    return np.where(seen & (np.abs(ahead) < (window or np.inf)), scores, -np.inf), error


def attention(q, k, v, **options):
    """The weights are rounded to the inputs' type before they meet v, as tensor cores need."""
    info, v = ml_dtypes.finfo(q.dtype), _for_each_head(q, v)
    weights, relative = _weights(*_scores(q, k, **options))
    relative = relative + float(info.eps) / 2 + k.shape[-2] * ULP
    underflow = max(float(info.smallest_subnormal) / 2, SMALLEST_NORMAL) * (weights > 0)
    return weights @ v, (weights * relative + underflow) @ np.abs(v)


def attention_lse(q, k, **options):
    """A relative error in the sum is an absolute one in its logarithm."""
    scores, error = _scores(q, k, **options)
    lse = np.logaddexp.reduce(scores, -1, initial=-np.inf)
    return lse, _weights(scores, error)[1][..., 0] + FUNCTION * max(1, np.log(k.shape[-2]))


def relu(x):
    return np.maximum(exact(x), 0), 0.0


def _times_sigmoid(x, u):
    """Where exp overflows f32, the quotient is lost whole."""
    with np.errstate(over="ignore"):
        y = x / (1 + np.exp(-u))
    relative = FUNCTION + DIVIDE + 4 * ULP * np.clip(-u, 1, 100)
    return y, np.abs(y) * relative + SMALLEST_NORMAL * np.abs(x)


def silu(x):
    return _times_sigmoid(exact(x), exact(x))


def gelu(x):
    x = exact(x)
    return x * np.vectorize(math.erfc, "d")(-x / math.sqrt(2)) / 2, np.abs(x) * FUNCTION


def gelu_tanh(x):
    """x (1 + tanh(u)) / 2, in a form that float64 does not cancel."""
    x = exact(x)
    return _times_sigmoid(x, 2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))


def _gated(activated, up):
    y, bound = activated
    return y * exact(up), (bound + ULP * np.abs(y)) * np.abs(exact(up))


def swiglu(gate, up):
    return _gated(silu(gate), up)


def geglu(gate, up):
    return _gated(gelu(gate), up)


def argmax(x, axis=-1):
    """The first largest element that is not NaN, or 0."""
    x = exact(x)
    return np.argmax(x == np.fmax.reduce(x, axis, keepdims=True), axis)


def argmin(x):
    return argmax(-exact(x))
