"""What today's models ask of attention beyond plain heads, against NumPy in float64."""

import numpy as np
import pytest

from ctilec import Status
from harness import assert_close, normal, open_device, poison, raises, run
from quantized import FORMATS, decoded, encoded

from .test_attention import each_way, heads, into_pages, some_mask

pytestmark = pytest.mark.conformance

EPSILON = {"float32": 1e-4, "float16": 2e-3, "bfloat16": 1.6e-2}


def reference(q, k, v, causal=False, mask=0.0, sinks=None, slopes=None, mask_scale=1.0):
    """Gives the result, the sum of its terms' magnitudes, and the logarithm of the weights' sum."""
    group = q.shape[-3] // k.shape[-3]
    q, k, v = np.float64(q), *(np.float64(x).repeat(group, -3) for x in (k, v))
    ahead = np.arange(k.shape[-2]) - np.arange(k.shape[-2] - q.shape[-2], k.shape[-2])[:, None]
    s = q @ k.mT / np.sqrt(q.shape[-1]) + np.reshape(mask_scale, (-1, 1, 1)) * np.float64(mask)
    s = s - (0 if slopes is None else slopes[:, None, None] * np.abs(ahead))
    weights = np.exp(np.where(causal & (ahead > 0), -np.inf, s))
    total = weights.sum(-1, keepdims=True) + (0 if sinks is None else np.exp(sinks)[:, None, None])
    with np.errstate(divide="ignore"):
        lse = np.log(total[..., 0])
    weights /= np.where(total == 0, 1, total)
    return weights @ v, weights @ np.abs(v), lse


def check(device, q, k, v, precision=None, stored=None, splits=1, **options):
    tensors = {"q": q, "k": k, "v": v, "lse": poison(q.shape[:-1], "f32")} | (stored or {})
    got = run(device, "attention", **tensors, **options, SPLITS=splits)
    o, magnitude, lse = reference(q, k, v, **options)
    epsilon = EPSILON[precision or q.dtype.name]
    assert got["o"].dtype == q.dtype
    assert_close(got["o"], o, epsilon * magnitude, "o")
    assert_close(got["lse"], lse, epsilon, "lse")


SLOPES = np.float32([0.5, 0.1, 0.02, 0])


@pytest.mark.spread(1)
@each_way
def test_sinks_and_slopes(device, dtype, length, splits):
    sinks = np.float32([-np.inf, 0, 3, 9])
    check(
        device, *heads(dtype, length), splits=splits, sinks=sinks, slopes=SLOPES, causal=length > 8
    )


@pytest.mark.spread(1)
@each_way
def test_a_mask_that_each_head_scales(device, dtype, length, splits):
    mask = some_mask((length, 150), "f16")
    check(device, *heads(dtype, length), splits=splits, mask=mask, mask_scale=SLOPES + 1)


@pytest.mark.spread(2)
@pytest.mark.parametrize("shape", [(200, 400), (2, 1, 200, 400)])
def test_a_mask_with_hidden_plain_and_mixed_squares(device, shape):
    q, k, v = heads("f16", 200, 400)
    mask = some_mask(shape, "f16")
    mask[..., :128, :256], mask[..., 128:, :128], mask[..., 256:] = 0, -np.inf, -np.inf
    mask[..., -1, -1], mask[..., 3, 129] = 0, -np.inf
    check(device, q, k, v, mask=mask)


@pytest.mark.spread(2)
@pytest.mark.parametrize(
    ("dtype", "length", "size", "value_size", "splits"),
    [
        ("f16", 70, 192, 128, 1),
        ("bf16", 1, 576, 512, 2),
        ("f16", 66, 320, 256, 1),
        ("f32", 3, 24, 300, 1),
    ],
)
def test_large_and_unlike_heads(device, dtype, length, size, value_size, splits):
    shapes = (1, 2, length, size), (1, 1, 90, size), (1, 1, 90, value_size)
    q, k, v = (normal(shape, dtype, seed) for seed, shape in enumerate(shapes))
    check(device, q, k, v, splits=splits, causal=True)


@pytest.mark.spread(2)
@pytest.mark.parametrize("length", [1, 70])
@pytest.mark.parametrize("rounds", [False, True])
def test_f32_queries_on_a_narrow_cache(device, length, rounds):
    q, (_, k, v) = heads("f32", length)[0], heads("f16", length)
    check(device, q, k, v, "float16" if rounds else None, {"allow_rounding": rounds})


@pytest.mark.spread(2)
@pytest.mark.parametrize(
    ("dtype", "length", "names", "paged"),
    [
        ("f16", 1, ("q8_0", "q8_0"), False),
        ("f32", 70, ("q4_0", "q5_1"), False),
        ("f16", 3, (None, "iq4_nl"), True),
    ],
)
def test_a_quantised_cache(device, dtype, length, names, paged):
    q, caches, stored = normal((2, 2, length, 64), dtype), {}, {}
    for seed, (role, name) in enumerate(zip("kv", names, strict=True)):
        stored[role] = caches[role] = normal((2, 1, 96, 64), dtype, seed)
        if name:
            stored[role] = encoded(name, np.float32(caches[role]))
            caches[role], stored[f"{role}_format"] = (
                decoded(name, stored[role]),
                FORMATS[name].number,
            )
    if paged:
        stored |= {role: stored[role].reshape(12, 1, 16, -1) for role in "kv"}
        stored["block_table"] = np.arange(12, dtype=np.int32).reshape(2, 6)
    check(device, q, **caches, stored=stored, causal=True)


@pytest.mark.spread(2)
@pytest.mark.parametrize("keys", ["own", "other", "paged"])
def test_packed_sequences(device, keys):
    """Rows 0 and 1, and those from 205 on, belong to no sequence."""
    starts, lengths = (
        np.int32([2, 3, 3, 140, 205]),
        [1, 0, 137, 65] if keys == "own" else [9, 4, 160, 30],
    )
    q, k, v = (
        normal((4, 210, 16), "f16"),
        *(normal((4, 2, 160, 16), "f16", seed) for seed in (1, 2)),
    )
    if keys == "paged":
        stored = into_pages(k, v, 16, lengths) | {"kv_len": np.int32(lengths)}
    else:
        stored = {"k_starts": np.int32(np.cumsum([2, *lengths]))} if keys == "other" else {}
        for name, cache in (("k", k), ("v", v)):
            stored[name] = poison((2, 210, 16), "f16")
            stored[name][:, 2:205] = np.hstack([cache[n, :, :end] for n, end in enumerate(lengths)])
    got = run(
        device,
        "attention",
        q=q,
        **stored,
        q_starts=starts,
        causal=True,
        lse=poison((4, 210), "f32"),
    )
    o, magnitude, lse = np.zeros(q.shape), np.zeros(q.shape), np.full((4, 210), -np.inf)
    for n, end in enumerate(lengths):
        rows = np.s_[:, starts[n] : starts[n + 1]]
        o[rows], magnitude[rows], lse[rows] = reference(q[rows], k[n, :, :end], v[n, :, :end], True)
    assert_close(got["o"], o, 2e-3 * magnitude)
    assert_close(got["lse"], lse, 2e-3)


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"k": np.zeros((1, 4, 34), "u1")}, "'k_format' must say what 'k' holds"),
        ({"k": np.zeros((1, 4, 68), "u1"), "k_format": 1}, "hold 64 weights of q8_0"),
        ({"v_format": 1}, "must have elements of type u8"),
        ({"mask_scale": np.ones(1, "f4")}, "needs a 'mask' of floats"),
        ({"k_starts": np.int32([0, 4])}, "needs 'q_starts'"),
        ({"q_starts": np.int32([0, 2])}, "without 'k_starts'"),
        ({"v": normal((1, 4, 600))}, "at most 576"),
    ],
)
def test_what_does_not_go_together_is_refused(more, words):
    usual = {"q": normal((1, 2, 32)), "k": normal((1, 4, 32)), "v": normal((1, 4, 32))}
    with raises(Status.INVALID_ARGUMENT, words):
        run(open_device("ref"), "attention", **usual | more)
