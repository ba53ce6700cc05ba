"""attention, on each side of every choice that its route and its kernel make."""

import ml_dtypes
import numpy as np
import pytest

import ctilec
from harness import assert_close, assert_same, generator, normal, poison, run

from . import expected
from .precision import FUNCTION, assert_rounded
from .views import lay_out

pytestmark = pytest.mark.conformance

fast_devices = pytest.mark.devices("cpu*", "cuda*", "vulkan*")


def check_attention(device, dtype, q_shape, kv_shape, layouts="dense dense dense dense", **more):
    for_q, for_k, for_v, for_o = layouts.split()
    q = lay_out(normal(q_shape, dtype, 1, scale=2), for_q)
    k, v = lay_out(normal(kv_shape, dtype, 2), for_k), lay_out(normal(kv_shape, dtype, 3), for_v)
    o = run(device, "attention", q=q, k=k, v=v, o=lay_out(poison(q_shape, dtype), for_o), **more)
    assert_rounded(o["o"], *expected.attention(q, k, v, **more), label=f"{q_shape}, {kv_shape}")


@pytest.mark.parametrize(("dtype", "causal"), [("f32", False), ("f16", False), ("bf16", True)])
def test_attention(device, dtype, causal):
    check_attention(device, dtype, (1, 2, 70, 64), (1, 1, 150, 64), causal=causal)


@pytest.mark.spread(2)
@pytest.mark.parametrize(
    ("dtype", "q", "kv", "causal", "layouts"),
    [
        ("f32", (2, 6, 9, 16), (2, 2, 40, 16), True, "dense dense dense dense"),
        ("f16", (2, 4, 1, 128), (2, 1, 300, 128), True, "dense dense dense dense"),
        ("bf16", (1, 1, 140, 64), (1, 1, 50, 64), True, "dense dense dense dense"),
        ("f16", (1, 1, 129, 32), (1, 1, 129, 32), True, "dense dense dense dense"),
        ("bf16", (1, 2, 33, 80), (1, 2, 35, 80), False, "dense dense dense dense"),
        ("f16", (1, 1, 20, 256), (1, 1, 70, 256), True, "dense dense dense dense"),
        ("f32", (1, 1, 20, 256), (1, 1, 40, 256), False, "dense dense dense dense"),
        ("f32", (1, 1, 17, 3), (1, 1, 19, 3), False, "dense dense dense dense"),
        ("bf16", (1, 1, 1, 1), (1, 1, 1, 1), False, "dense dense dense dense"),
        ("f16", (1, 2, 5, 16), (1, 1, 0, 16), False, "dense dense dense dense"),
        ("bf16", (1, 2, 0, 16), (1, 1, 5, 16), True, "dense dense dense dense"),
        ("f32", (0, 2, 5, 16), (0, 1, 5, 16), False, "dense dense dense dense"),
        ("f32", (1, 2, 5, 0), (1, 1, 5, 0), False, "dense dense dense dense"),
        ("f16", (2, 9, 16), (1, 20, 16), True, "dense dense dense dense"),
        ("bf16", (2, 2, 2, 9, 16), (2, 2, 1, 20, 16), False, "dense dense dense dense"),
        ("f16", (2, 4, 40, 64), (2, 2, 136, 64), True, "interleaved " * 4),
        ("bf16", (1, 2, 40, 32), (1, 1, 136, 32), False, "dense columns columns dense"),
        ("f32", (1, 1, 40, 32), (1, 1, 72, 32), True, "columns dense dense columns"),
        ("bf16", (1, 1, 40, 21), (1, 1, 70, 21), True, "padded padded padded padded"),
        ("f16", (1, 1, 40, 32), (1, 1, 70, 32), False, "shifted shifted shifted shifted"),
        ("f16", (1, 1, 20, 16), (1, 1, 70, 16), True, "odd_pitch spaced odd_pitch spaced"),
        ("f32", (1, 1, 20, 16), (1, 1, 70, 16), False, "same_columns same_rows dense dense"),
    ],
    ids=str,
)
def test_attention_shapes_and_layouts(device, dtype, q, kv, causal, layouts):
    check_attention(device, dtype, q, kv, layouts, causal=causal)


@pytest.mark.spread(3)
@pytest.mark.parametrize("causal", [False, True])
def test_attention_takes_any_scale(device, causal):
    for scale in (0.0, -0.5, 30.0):
        check_attention(device, "f16", (1, 1, 20, 16), (1, 1, 150, 16), scale=scale, causal=causal)


@pytest.mark.spread(2)
def test_scores_too_large_to_have_a_fraction(device):
    """Each query's best key is far ahead, so it gets all the weight."""
    q, k, v = (normal((1, 1, rows, 16), "f16", rows, scale=9000) for rows in (20, 70, 71))
    best = (q.astype(np.float64) @ k.astype(np.float64).mT).argmax(-1)
    assert_same(run(device, "attention", q=q, k=k, v=v[:, :, :70], scale=0.3)["o"], v[0, 0][best])


@pytest.mark.devices("ref", "cpu*", "cuda*", "vulkan*", "sim:sm_80", "sim:sm_90a")
@pytest.mark.parametrize(("dtype", "causal"), [("f16", False), ("bf16", True)])
def test_attention_through_the_stages(device, dtype, causal):
    check_attention(device, dtype, (1, 1, 256, 128), (1, 1, 1152, 128), causal=causal)


@fast_devices
@pytest.mark.parametrize(("dtype", "causal"), [("f16", True), ("bf16", False)])
def test_attention_with_more_tiles_than_cores(device, dtype, causal):
    check_attention(device, dtype, (4, 16, 392, 128), (4, 4, 392, 128), causal=causal)


@pytest.mark.devices("cuda*", "sim:sm_90a")
@pytest.mark.parametrize(("dtype", "causal"), [("f16", False), ("bf16", True)])
def test_attention_in_tall_tiles(device, dtype, causal):
    tall = {"BM": 256, "BN": 64, "options": {"threads": 512, "stages": 4}}
    q, k, v = (normal((1, 2, length, 64), dtype, n) for n, length in enumerate((300, 400, 400)))
    o = run(device, "attention", q=q, k=k, v=v, causal=causal, **tall)["o"]
    assert_rounded(o, *expected.attention(q, k, v, causal=causal))


@pytest.mark.devices("cuda*")
@pytest.mark.parametrize(("size", "keys", "causal"), [(64, 330, False), (35, 1500, True)])
def test_attention_with_a_tall_tile_for_each_core(device, size, keys, causal):
    batch = device.cores // 4 * (1 + causal)
    check_attention(device, "bf16", (batch, 4, 250, size), (batch, 1, keys, size), causal=causal)


# ---- Options ----

# Queries and splits for each way through the kernels: tiles within a head, and both heights of
# tiles across a group's heads, with the keys whole and split.
each_way = pytest.mark.parametrize(
    ("dtype", "length", "splits"),
    [("bf16", 65, 1), ("f16", 1, 1), ("f32", 8, 3), ("bf16", 9, 1), ("f16", 64, 2)],
)


def heads(dtype, length, keys=150):
    shapes = (2, 4, length, 16), (2, 2, keys, 16), (2, 2, keys, 16)
    return [normal(shape, dtype, seed) for seed, shape in enumerate(shapes)]


def some_mask(shape, dtype):
    """About a quarter of the keys are hidden."""
    seen = generator(shape).random(shape) < 0.75
    values = normal(shape, "f32" if dtype == "bool" else dtype)
    return seen if dtype == "bool" else np.where(seen, values, -np.inf).astype(values.dtype)


def check_options(device, q, k, v, splits=1, stored=None, **options):
    """`stored` has the arguments that the operation gets in place of the plain k and v."""
    tensors = {"q": q, "k": k, "v": v, "lse": poison(q.shape[:-1], "f32")} | (stored or {})
    got = run(device, "attention", **tensors, **options, SPLITS=splits)
    assert_rounded(got["o"], *expected.attention(q, k, v, **options), label="o")
    assert_rounded(got["lse"], *expected.attention_lse(q, k, **options), label="lse")


def into_pages(k, v, size, lengths):
    """Shuffles the pages. Every slot that no sequence uses holds NaN."""
    batch, groups, keys, width = k.shape
    table = generator(k.shape).permutation(batch * keys // size + 1)[1:].reshape(batch, -1)
    stored = {"block_table": table.astype(np.int32)}
    for name, flat in (("k", k), ("v", v)):
        stored[name] = poison((table.size + 1, groups, size, width), k.dtype)
        for b, length in enumerate(lengths):
            page, slot = np.divmod(np.arange(length), size)
            stored[name][table[b, page], :, slot] = flat[b, :, :length].swapaxes(0, 1)
    return stored


@pytest.mark.spread(1)
@each_way
@pytest.mark.parametrize(
    "options",
    [{"softcap": 1.5}, {"window": 70}, {"window": 9, "causal": True}],
    ids=["softcap", "window", "causal_window"],
)
def test_scalar_options(device, dtype, length, splits, options):
    check_options(device, *heads(dtype, length), splits, **options)


@pytest.mark.spread(1)
@pytest.mark.parametrize("window", [1, 64, 65, 2**31 - 1])
@pytest.mark.parametrize(("length", "keys"), [(260, 140), (3, 200)])
def test_windows_at_their_limits(device, length, keys, window):
    q, k, v = (x[:1, :1] for x in heads("f16", length, keys))
    check_options(device, q, k, v, window=window)


@pytest.mark.spread(1)
@each_way
@pytest.mark.parametrize("kind", ["bool", "own"])
def test_masks(device, dtype, length, splits, kind):
    mask = some_mask((2, 4, length, 150), dtype if kind == "own" else kind)
    check_options(device, *heads(dtype, length), splits, mask=mask)


@pytest.mark.spread(1)
@pytest.mark.parametrize("length", [5, 70])
@pytest.mark.parametrize(
    ("axes", "kind"), [("", "f32"), ("S", "bool"), ("LS", "f32"), ("B11S", "bool"), ("HL1", "bool")]
)
def test_masks_broadcast(device, length, axes, kind):
    shape = tuple({"B": 2, "H": 4, "L": length, "S": 80, "1": 1}[axis] for axis in axes)
    check_options(device, *heads("f16", length, 80), mask=np.asarray(some_mask(shape, kind)))


@pytest.mark.spread(2)
@pytest.mark.parametrize("splits", [1, 2])
@pytest.mark.parametrize(("seen", "hidden"), [(True, False), (np.float32(0), np.float32(-np.inf))])
def test_a_row_that_the_mask_hides_is_zeros(device, seen, hidden, splits):
    q, mask = normal((1, 1, 4, 64)), np.array([[seen], [hidden], [seen], [seen]]).repeat(4, 1)
    lse = poison((1, 1, 4), "f32")
    got = run(device, "attention", q=q, k=q, v=q * 0 + 1, mask=mask, lse=lse, SPLITS=splits)
    ones = np.broadcast_to([[1], [0], [1], [1]], q.shape)
    assert_close(got["o"], ones, ones * 4 * FUNCTION)
    assert_same(np.isneginf(got["lse"][0, 0]), [False, True, False, False])


@pytest.mark.spread(2)
@pytest.mark.parametrize("splits", [1, 2])
def test_a_mask_of_the_lowest_float_hides_nothing_from_itself(device, splits):
    """Models write that for -inf, and expect a row with nothing else to be the mean."""
    q, k, v = heads("f32", 2)
    mask = np.full((2, 150), ml_dtypes.finfo(np.float32).min)
    mask[1, 140] = 0
    o = run(device, "attention", q=q, k=k, v=v, mask=mask, SPLITS=splits)["o"]
    rows = np.stack([v.astype(np.float64).mean(2), v[:, :, 140]], 2).repeat(2, 1)
    assert_close(o, rows, 16 * FUNCTION)


@pytest.mark.spread(1)
@each_way
@pytest.mark.parametrize("causal", [False, True])
def test_slots_past_the_length_do_not_leak(device, dtype, length, splits, causal):
    q, k, v = heads(dtype, length)
    kv_len = np.array([131, 7], np.int64 if causal else np.int32)
    stored = {"k": k.copy(), "v": v.copy()}
    for cache in stored.values():
        cache[0, :, 131:] = cache[1, :, 7:] = np.nan
    check_options(device, q, k, v, splits, stored, kv_len=kv_len, causal=causal)


def spoilt(k, v, hidden):
    """The caches, with NaN and infinities in the hidden keys' slots."""
    rubbish = np.resize([np.nan, np.inf, -np.inf], k.shape[-2:]).astype(k.dtype)
    return {name: np.where(hidden[..., None], rubbish, x) for name, x in (("k", k), ("v", v))}


@pytest.mark.spread(1)
@each_way
@pytest.mark.parametrize("kind", ["bool", "own"])
def test_masked_keys_may_hold_anything(device, dtype, length, splits, kind):
    q, k, v = heads(dtype, length)
    mask = some_mask((2, 1, 1, 150), dtype if kind == "own" else kind)
    hidden = ~mask if kind == "bool" else mask == -np.inf
    check_options(device, q, k, v, splits, spoilt(k, v, hidden[:, :, 0]), mask=mask)


@pytest.mark.parametrize(
    ("dtype", "length", "splits", "size"),
    [("f32", 1, 1, 16), ("f16", 3, 2, 128), ("bf16", 65, 1, 24)],
)
def test_pages_behind_the_window_may_hold_anything(device, dtype, length, splits, size):
    """So may the entries of the table that no key needs."""
    q, k, v = heads(dtype, length, 384)
    kv_len = np.int32([100, 300])
    behind = np.arange(384) <= (kv_len - length - 20)[:, None]
    stored = into_pages(*spoilt(k, v, behind[:, None]).values(), size, kv_len)
    table = stored["block_table"]
    table[behind[:, size - 1 :: size]] = table[0, -1] = 0  # a page of NaN
    table[0, -2] = -1
    check_options(device, q, k, v, splits, stored, kv_len=kv_len, window=20)


@pytest.mark.spread(2)
@pytest.mark.parametrize(("dtype", "length"), [("f16", 9), ("bf16", 140)])
def test_a_nan_reaches_only_the_queries_that_see_it(device, dtype, length):
    q, k, v = heads(dtype, length)
    stored = spoilt(k, v, np.arange(150) >= 147)
    o = run(device, "attention", q=q, **stored, causal=True, SPLITS=1)["o"]
    assert_rounded(o[:, :, :-3], *(x[:, :, :-3] for x in expected.attention(q, k, v, causal=True)))
    assert np.isnan(o[:, :, -3:]).all()


@pytest.mark.spread(2)
def test_lengths_are_clamped(device):
    for kv_len in ([0, 151], [-(2**32) + 5, 2**32 + 5]):
        check_options(device, *heads("f16", 3), 2, kv_len=np.int64(kv_len), causal=True)


@pytest.mark.spread(1)
@each_way
@pytest.mark.parametrize("size", [16, 24, 128])
def test_pages(device, dtype, length, splits, size):
    q, k, v = heads(dtype, length, 384)
    kv_len = np.int32([259, 17])
    check_options(device, q, k, v, splits, into_pages(k, v, size, kv_len), kv_len=kv_len)


@pytest.mark.spread(1)
@pytest.mark.parametrize("size", [1, 256])
def test_pages_without_lengths_and_pages_that_do_not_exist(device, size):
    q, k, v = heads("bf16", 2, 512)
    stored = into_pages(k, v, size, [512, 512])
    stored["block_table"] = stored["block_table"].astype(np.int64)
    stored["block_table"][:, 1] = -1, 2**32
    k[:, :, size : 2 * size] = v[:, :, size : 2 * size] = 0
    check_options(device, q, k, v, 1, stored)


@pytest.mark.parametrize(("dtype", "length", "splits"), [("f16", 2, 17), ("bf16", 66, 1)])
def test_every_option_at_once(device, dtype, length, splits):
    q, k, v = heads(dtype, length, 160)
    kv_len, mask = np.int32([100, 157]), some_mask((length, 160), "f32")
    options = {"causal": True, "window": 80, "softcap": 3.0, "scale": 0.4, "mask": mask}
    check_options(device, q, k, v, splits, into_pages(k, v, 32, kv_len), kv_len=kv_len, **options)


@pytest.mark.spread(2)
@pytest.mark.parametrize("keys", [511, 512, 1500])
def test_one_query_over_many_keys(device, keys):
    check_attention(device, "bf16", (1, 4, 1, 128), (1, 1, keys, 128), causal=True)


@pytest.mark.devices("cuda*")
def test_mask_with_more_than_2_to_the_31_elements(device):
    size = 46400
    rows = np.arange(size, dtype=np.float32)[None, None, :, None].repeat(64, -1)
    mask = ctilec.Tensor.dense(ctilec.Buffer(device, size * size), (size, size), "bool")
    for first in range(0, size, 800):
        mask.buffer.write(np.eye(800, size, first, dtype=bool), first * size)
    o = run(device, "attention", q=rows * 0, k=rows * 0, v=rows, mask=mask)["o"]
    assert_close(o, rows, rows * 4 * FUNCTION)
