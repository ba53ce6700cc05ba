"""Each operation's gradients against PyTorch's in float64, on every kind of device."""

import pytest

import tilec
from python.gradients import (
    TOLERANCES,
    assert_near,
    bf16,
    check,
    f16,
    f32,
    normal,
    spaced,
    swapped,
    torch,
)

F = torch.nn.functional

pytestmark = [pytest.mark.in_turn, pytest.mark.unsanitized]


@pytest.fixture(autouse=True)
def seeded_and_dirty(monkeypatch):
    """An element that no kernel writes is NaN."""

    def dirty(make):
        def made(*args, **named):
            tensor = make(*args, **named)
            return tensor.fill_(torch.nan) if tensor.is_floating_point() else tensor

        return made

    torch.manual_seed(0)
    for name in ("empty", "empty_like"):
        monkeypatch.setattr(torch, name, dirty(getattr(torch, name)))


def same(tensor):
    return tensor


def tangled(tensor):
    """No two of its batch axes can be merged."""
    return tensor.permute(2, 1, 0, 3).contiguous().permute(2, 1, 0, 3)


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


def cases(**named):
    return pytest.mark.parametrize("case", named.values(), ids=named)


# ---- Attention ----


def visible(length, keys, causal, window, kv_len, q_starts, k_starts):
    """Each query's distance from each key, or NaN if it does not see that one."""
    ahead = torch.full((len(kv_len) if q_starts is None else 1, 1, length, keys), torch.nan)
    for n, used in enumerate(kv_len):
        b, (first, last), (start, end) = n, (0, length), (0, keys)
        if q_starts is not None:
            b, (first, last), (start, end) = 0, q_starts[n : n + 2], k_starts[n : n + 2]
        end = min(end, start + used)
        gaps = torch.arange(first - last, 0.0)[:, None] - torch.arange(start - end, 0.0)
        hidden = (gaps < 0) & causal | (gaps.abs() >= window) & (window > 0)
        ahead[b, 0, first:last, start:end] = gaps.masked_fill(hidden, torch.nan)
    return ahead.abs()


def attention(q, k, v, causal=False, window=0, softcap=0, lse=False, factors=1, **more):
    heads, length, size = q.shape[1:]
    k, v = (it.repeat_interleave(heads // it.shape[1], 1) for it in (k, v))
    q_starts = more.get("q_starts")
    count = len(q) if q_starts is None else len(q_starts) - 1
    kv_len = more.get("kv_len", [k.shape[2]] * count)
    packing = q_starts, more.get("k_starts", q_starts)
    distances = visible(length, k.shape[2], causal, window, kv_len, *packing)

    s = q @ k.mT * more.get("scale", size**-0.5)
    s = softcap * (s / softcap).tanh() if softcap else s
    s = s - more.get("slopes", torch.zeros(1))[:, None, None] * distances.nan_to_num()
    mask = more.get("mask", torch.tensor(True))
    if mask.is_floating_point():
        s, mask = s + mask * more.get("mask_scale", torch.ones(1))[:, None, None], mask > -torch.inf
    s = s.where(mask & ~distances.isnan(), -torch.inf)
    sinks = more.get("sinks", torch.tensor([-1e300], dtype=torch.float64))
    s = torch.cat([s, sinks[:, None, None].expand(*s.shape[:-1], 1)], -1)
    o = (s.softmax(-1)[..., :-1] * factors) @ v
    return (o, s.logsumexp(-1)) if lse else o


def heads(dtype, length=70, keys=150, size=16, value_size=None, batch=2, groups=(4, 2), lay=same):
    shapes = {
        "q": (batch, groups[0], length, size),
        "k": (batch, groups[1], keys, size),
        "v": (batch, groups[1], keys, value_size or size),
    }
    return {name: lay(normal(*shape, dtype=dtype)) for name, shape in shapes.items()}


def one_head(dtype, *sizes, **more):
    return heads(dtype, *sizes, batch=1, groups=(1, 1), **more)


def padded(length, keys):
    """Wholly hidden, wholly shown and mixed squares, and queries that see nothing."""
    first = torch.tensor([0, 140])[:, None, None, None]
    return torch.ones(length, keys).tril(keys - length).bool() & (torch.arange(keys) >= first)


def additive(*shape):
    return normal(*shape).masked_fill(torch.rand(shape) < 0.2, -torch.inf)


@cases(
    grouped=lambda: heads(bf16, size=64, batch=1, lay=lambda it: swapped(it, 1, 2)),
    whole_tiles=lambda: one_head(bf16, 100, 256, 64),
    causal=lambda: one_head(f16, 200, 200, 128) | {"causal": True},
    more_queries=lambda: one_head(bf16, 150, 40, 32) | {"causal": True, "repeatable": True},
    odd_sizes=lambda: heads(f32, 9, 35, 21, 5, lay=spaced) | {"scale": -0.5},
    wide=lambda: one_head(f16, 20, 40, 272, 136),
    mixed_types=lambda: one_head(f16, 5, 20) | {"q": normal(1, 1, 5, 16)},
    window=lambda: one_head(f16, 200, 270) | {"window": 30},
    causal_window=lambda: one_head(f32, 150, 170) | {"window": 20, "causal": True},
    cap=lambda: heads(bf16, batch=1) | {"softcap": 1.5, "slopes": torch.rand(4) / 8},
    padding=lambda: heads(f16, 130, 200, groups=(2, 1)) | {"mask": padded(130, 200)},
    bias=lambda: heads(f32, 20, 70) | {"mask": additive(20, 70), "mask_scale": torch.rand(4)},
    lengths=lambda: heads(f16, 9) | {"kv_len": ints(131, 4), "causal": True},
    sinks=lambda: heads(f32, 9, 20) | {"sinks": normal(4), "lse": True},
    packed=lambda: (
        heads(bf16, 220, 220, batch=1, groups=(2, 1))
        | {"q_starts": ints(3, 140, 140, 141, 210), "causal": True}
    ),
    packed_apart=lambda: (
        heads(f32, 40, 90, batch=1) | {"q_starts": ints(0, 5, 5, 38), "k_starts": ints(1, 1, 9, 80)}
    ),
    no_queries=lambda: heads(f32, 0, 5),
    no_keys=lambda: heads(f32, 5, 0),
    no_batch=lambda: heads(f32, batch=0),
)
def test_attention(device, case):
    check(device, "attention", attention, constants=("slopes", "mask_scale"), **case())


def weights_of(device, shape, **options):
    """With equal scores and an identity for v, the result is each weight's factor over S."""
    *batch, length, keys = shape
    q, v = torch.zeros(*batch, length, 16), torch.eye(keys).expand(*batch, -1, -1)
    return tilec.attention(q, v[..., :16], v, **options, device=device) * keys


@pytest.mark.parametrize(("dtype", "length"), [(bf16, 70), (f32, 3)])
def test_attention_drops_the_same_weights_in_both_passes(device, dtype, length):
    options = {"dropout": 0.25, "seed": ints(5, 6)}
    factors = weights_of("ref", (2, 4, length, 40), **options)

    def reference(**named):
        return attention(**named, factors=factors)

    check(device, "attention", reference, **heads(dtype, length, 40), **options)


def test_dropout_is_random_and_follows_pytorchs_seed():
    factors = weights_of("ref", (2, 2, 128, 128), dropout=0.25)
    assert factors.unique().tolist() == pytest.approx([0, 4 / 3])
    noise = ((factors == 0).float() - 0.25) / 0.1875**0.5
    assert noise.mean().abs() < 4 / 256
    for axes in ((0,), (1,), (2,), (3,), (2, 3)):
        assert (noise * noise.roll([1] * len(axes), axes)).mean().abs() < 4 / 180
    corners = noise * noise.roll(1, 2) * noise.roll(1, 3) * noise.roll((1, 1), (2, 3))
    assert corners.mean().abs() < 4 / 256

    torch.manual_seed(1)
    first, second = (weights_of("ref", (1, 4, 16), dropout=0.5) for _ in range(2))
    torch.manual_seed(1)
    assert first.equal(weights_of("ref", (1, 4, 16), dropout=0.5))
    assert not first.equal(second)
    assert not weights_of("ref", (1, 4, 16), dropout=1).any()


@pytest.mark.devices("gpu")
def test_a_repeatable_backward_pass_gives_the_same_bits(device):
    inputs = [it.requires_grad_() for it in heads(bf16, 1024, 1024, 64).values()]
    o = tilec.attention(*inputs, repeatable=True, device=device.name)
    first, second = (torch.autograd.grad(o, inputs, o, retain_graph=True) for _ in range(2))
    assert all(map(torch.equal, first, second))


# ---- Rows ----


def rms_norm(x, weight=None, eps=1e-6, residual=None, total=False):
    x = x if residual is None else x + residual
    y = x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * (1 if weight is None else weight)
    return (y, x) if total else y


def layer_norm(x, weight=None, bias=None, eps=1e-5):
    return rms_norm(x - x.mean(-1, keepdim=True), weight, eps) + (0 if bias is None else bias)


def scores(x, scale=1, mask=None):
    if mask is None or mask.is_floating_point():
        return x * scale + (0 if mask is None else mask)
    return (x * scale).masked_fill(~mask, -torch.inf)


ROWS = {
    "rms_norm": rms_norm,
    "layer_norm": layer_norm,
    "l2_normalize": lambda x: F.normalize(x, dim=-1, eps=0),
    "softmax": lambda **named: scores(**named).softmax(-1),
    "log_softmax": lambda **named: scores(**named).log_softmax(-1),
    "sum": lambda x: x.sum(-1),
}


def rows(name, dtype, *shape, lay=same, scale=1.0, vectors=(), **options):
    named = {key: normal(shape[-1], dtype=dtype) for key in vectors}
    return name, {"x": lay(normal(*shape, dtype=dtype, scale=scale))} | named | options


WEIGHT, BOTH = ["weight"], ["weight", "bias"]


@cases(
    rms=lambda: rows("rms_norm", bf16, 3, 50, 576, vectors=WEIGHT),
    rms_bare=lambda: rows("rms_norm", f16, 5, 7, lay=spaced, eps=0),
    rms_long=lambda: rows("rms_norm", f32, 11, 16500, vectors=WEIGHT),
    rms_residual=lambda: rows("rms_norm", f32, 4, 33, residual=normal(4, 33), vectors=WEIGHT),
    rms_total=lambda: rows("rms_norm", f32, 4, 33, residual=normal(4, 33), total=True),
    rms_huge=lambda: rows("rms_norm", f32, 4, 33, scale=1e25, vectors=WEIGHT),
    rms_wider_weight=lambda: rows("rms_norm", bf16, 9, 64, weight=normal(64)),
    rms_no_rows=lambda: rows("rms_norm", f32, 0, 33, vectors=WEIGHT),
    layer=lambda: rows("layer_norm", f16, 70, 300, vectors=BOTH, lay=swapped),
    layer_long=lambda: rows("layer_norm", bf16, 2, 16400, vectors=BOTH),
    layer_tangled=lambda: rows("layer_norm", f32, 2, 3, 4, 20, vectors=BOTH, lay=tangled),
    layer_far_mean=lambda: rows("layer_norm", f32, 4, 20, lay=lambda x: x + 1e6, vectors=BOTH),
    layer_far_half=lambda: rows("layer_norm", f16, 4, 20, lay=lambda x: x + 1000, vectors=BOTH),
    layer_equal_huge=lambda: rows("layer_norm", bf16, 4, 16, lay=lambda x: x + 2.0**80),
    layer_outlier=lambda: ("layer_norm", {"x": normal(2, 9000).index_fill(1, ints(0).long(), 1e4)}),
    layer_huge=lambda: rows("layer_norm", f32, 4, 20, scale=1e25, vectors=BOTH),
    layer_no_columns=lambda: rows("layer_norm", f32, 4, 0, vectors=BOTH),
    l2=lambda: rows("l2_normalize", bf16, 5, 100),
    l2_tiny=lambda: rows("l2_normalize", f32, 5, 9, scale=1e-27),
    softmax=lambda: rows("softmax", bf16, 3, 5, 77, lay=spaced),
    softmax_long=lambda: rows("softmax", f32, 2, 16400),
    softmax_bias=lambda: ("softmax", {"x": normal(4, 30), "mask": additive(30), "scale": 0.5}),
    softmax_no_rows=lambda: rows("softmax", f32, 0, 30),
    log_softmax=lambda: rows("log_softmax", f16, 4, 30, mask=torch.rand(4, 30) < 0.7),
    sum=lambda: rows("sum", f32, 70, 150, lay=swapped),
)
def test_rows(device, case):
    name, named = case()
    check(device, name, ROWS[name], **named)


@pytest.mark.devices("sim:sm_90a", "gpu")
def test_a_program_goes_through_many_rows_of_a_norm(device):
    x, grad_y = (
        swapped(normal(2, 9, 3, 600, dtype=bf16), 0, 1)[:, :, 0],
        normal(2, 9, 600, dtype=bf16),
    )
    weight, wanted = normal(600, dtype=bf16), {"grad_weight": True, "grad_bias": True}
    found = tilec.layer_norm_backward(x, weight, grad_y, **wanted, PROGRAMS=3, device=device.name)
    leaves = [it.double().requires_grad_() for it in (x, weight, weight)]
    expected = torch.autograd.grad(layer_norm(*leaves), leaves, grad_y.double())
    for pair in zip(found, expected, strict=True):
        assert_near(*pair, TOLERANCES[bf16], "gradient")


# ---- Elements ----

ELEMENTS = {
    "relu": lambda x: x.relu(),
    "silu": lambda x: F.silu(x),  # noqa: PLW0108 (PyTorch has another name for x)
    "gelu": lambda x: F.gelu(x),  # noqa: PLW0108
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "copy": lambda x: x,
    "swiglu": lambda gate, up: F.silu(gate) * up,
    "geglu": lambda gate, up: F.gelu(gate) * up,
    "geglu_tanh": lambda gate, up: F.gelu(gate, approximate="tanh") * up,
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
}
EXTREMES = torch.tensor([0, -1e15, 1e15, -100, 100, -3, -0.5, 0.5, 3])


def halves(dtype, *shape):
    return dict(zip(("gate", "up"), normal(*shape, dtype=dtype, scale=2).chunk(2, -1), strict=True))


@cases(
    relu=lambda: ("relu", {"x": EXTREMES}),
    silu=lambda: ("silu", {"x": spaced(normal(7, 300, dtype=bf16, scale=3))}),
    gelu=lambda: ("gelu", {"x": swapped(normal(70, 90, scale=3))}),
    gelu_tanh=lambda: ("gelu_tanh", {"x": EXTREMES}),
    copy=lambda: ("copy", {"x": normal(5)}),
    swiglu=lambda: ("swiglu", halves(bf16, 5, 4200)),
    geglu=lambda: ("geglu", halves(f16, 3, 4, 18) | {"up": normal(3, 4, 9)}),
    geglu_tanh=lambda: ("geglu_tanh", halves(f32, 9, 30)),
    empty=lambda: ("swiglu", halves(f32, 0, 30)),
    **{
        name: lambda name=name: (name, {"a": normal(3, 1), "b": normal(4)})
        for name in ("add", "sub", "mul", "div")
    },
)
def test_elements(device, case):
    name, named = case()
    check(device, name, ELEMENTS[name], **named)


def rope(x, positions, dims=None, interleaved=False, scale=1, frequencies=None):
    dims = dims or x.shape[-1]
    rates = 10000 ** -(torch.arange(0, dims, 2) / dims) if frequencies is None else frequencies
    pairs = x[..., :dims].unflatten(-1, (-1, 2) if interleaved else (2, -1))
    axis = -1 if interleaved else -2
    turned = torch.complex(*pairs.unbind(axis)) * (1j * positions[..., None, :, None] * rates).exp()
    return torch.cat(
        [torch.stack([turned.real, turned.imag], axis).flatten(-2) * scale, x[..., dims:]], -1
    )


@cases(
    plain=lambda: {"x": swapped(normal(2, 3, 5, 64, dtype=bf16), 1, 2)},
    partly=lambda: {"x": spaced(normal(3, 5, 22)), "dims": 12, "interleaved": True, "scale": 1.5},
    given=lambda: {"x": normal(1, 5, 8, dtype=f16), "frequencies": torch.rand(4)},
    empty=lambda: {"x": normal(0, 5, 8)},
)
def test_rope(device, case):
    check(device, "rope", rope, ["frequencies"], positions=ints(0, 7, 2, 40, 3), **case())


@pytest.mark.parametrize(("dtype", "dims"), [(bf16, 64), (f32, 12)])
def test_rope_by_tables(device, dtype, dims):
    def reference(x, cosines, sines):
        u, v = x[..., :dims].chunk(2, -1)
        return torch.cat(
            [x[..., :dims] * cosines + torch.cat([-v, u], -1) * sines, x[..., dims:]], -1
        )

    tables = {name: normal(1, 5, dims, dtype=dtype) for name in ("cosines", "sines")}
    check(device, "rope", reference, tables, x=normal(2, 3, 5, 64, dtype=dtype), **tables)


# ---- Products and tables ----


def matmul(a, b, bias=None, activation="copy"):
    return ELEMENTS[activation](a @ b + (0 if bias is None else bias))


def operands(dtype, a, b, lay=same, bias=None, **options):
    named = {"a": normal(*a, dtype=dtype, scale=0.3), "b": lay(normal(*b, dtype=dtype))}
    return named | ({"bias": normal(bias, dtype=dtype)} if bias else {}) | options


@cases(
    linear=lambda: operands(bf16, (2, 35, 48), (48, 72), swapped, 72, activation="silu"),
    broadcast=lambda: operands(f32, (2, 1, 5, 7), (3, 7, 9), spaced, 9, activation="relu"),
    row=lambda: operands(f32, (7,), (2, 7, 9)),
    column=lambda: operands(f32, (2, 5, 7), (7,)),
    no_rows=lambda: operands(f32, (0, 7), (7, 9), bias=9),
    no_depth=lambda: operands(f32, (5, 0), (0, 9), bias=9, activation="gelu"),
)
def test_matmul(device, case):
    check(device, "matmul", matmul, **case())


def looked_up(table, ids):
    inside = (ids >= 0) & (ids < len(table))
    return torch.cat([table, table.new_zeros(1, *table.shape[1:])])[ids.where(inside, len(table))]


@pytest.mark.parametrize(("dtype", "tokens", "slots"), [(bf16, 50, 1), (f32, 3, 2), (f32, 0, 2)])
def test_experts(device, dtype, tokens, slots):
    def reference(a, w, ids):
        return (looked_up(w, ids) @ a[..., None])[..., 0]

    a, w = normal(tokens, slots, 40, dtype=dtype), normal(4, 24, 40, dtype=dtype)
    ids = torch.randint(-1, 3, (tokens, 2), dtype=torch.int32)
    check(device, "matmul_experts", reference, a=a, w=w, ids=ids)


@pytest.mark.parametrize(("dtype", "shape"), [(bf16, (90,)), (f32, (2, 3, 4)), (f32, (0,))])
@pytest.mark.parametrize("deterministic", [False, True])
def test_gather_rows(device, monkeypatch, dtype, shape, deterministic):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: deterministic)
    ids = torch.randint(-1, 12, shape, dtype=torch.int32).permute(*reversed(range(len(shape))))
    check(device, "gather_rows", looked_up, table=normal(10, 70, dtype=dtype), ids=ids)


# ---- Losses ----


def cross_entropy(logits, labels, softcap=0, **options):
    logits = softcap * (logits / softcap).tanh() if softcap else logits
    loss = F.cross_entropy(logits.flatten(0, -2), labels.flatten().long(), **options)
    return loss.reshape(labels.shape) if loss.ndim else loss


def linear_cross_entropy(x, weight, labels, bias=None, **options):
    return cross_entropy(F.linear(x, weight, bias), labels, **options)


def labels_for(*shape, classes, ignored=-100):
    labels = torch.randint(classes, shape, dtype=torch.int32)
    return {"labels": labels.masked_fill(torch.rand(shape) < 0.25, ignored)}


def logits(dtype, *shape, lay=same, **options):
    labels = labels_for(*shape[:-1], classes=shape[-1], ignored=options.get("ignore_index", -100))
    return {"logits": lay(normal(*shape, dtype=dtype, scale=3))} | labels | options


@cases(
    mean=lambda: logits(bf16, 3, 30, 77, lay=lambda it: swapped(it, 0, 1)),
    long=lambda: logits(f32, 5, 9001, reduction="sum", label_smoothing=0.1),
    each=lambda: logits(f16, 9, 20, lay=spaced, reduction="none", softcap=2.0, ignore_index=3),
    forbidden=lambda: {"logits": torch.tensor([[1, -torch.inf, 2]]), "labels": ints(2)},
    all_ignored=lambda: logits(f32, 2, 5) | {"labels": ints(-100, -100)},
    no_rows=lambda: logits(f32, 0, 5, reduction="sum"),
)
def test_cross_entropy(device, case):
    check(device, "cross_entropy", cross_entropy, **case())


def layer(dtype, *shape, classes=75, lay=same, **options):
    x, weight = normal(*shape, dtype=dtype), normal(classes, shape[-1], dtype=dtype, scale=0.2)
    return {"x": lay(x), "weight": weight} | labels_for(*shape[:-1], classes=classes) | options


@cases(
    mean=lambda: layer(bf16, 3, 21, 32, lay=lambda it: swapped(it, 0, 1)),
    each=lambda: layer(f32, 9, 7, lay=spaced, bias=normal(75), reduction="none", softcap=2.0),
    half=lambda: layer(f16, 20, 32, reduction="sum", label_smoothing=0.1),
    no_rows=lambda: layer(f32, 0, 8, bias=normal(75), reduction="sum"),
)
def test_linear_cross_entropy(device, case):
    check(device, "linear_cross_entropy", linear_cross_entropy, **case())


@pytest.mark.parametrize("dtype", [bf16, f32])
def test_a_linear_layers_logits_are_never_all_held(device, dtype):
    named = layer(dtype, 300, 8, classes=200, bias=normal(200))
    stream = tilec.Stream(device.name, scratch_limit=300 * 200)
    wanted = dict.fromkeys(("grad_x", "grad_weight", "grad_bias"), True)
    found = tilec.linear_cross_entropy_backward(**named, **wanted, stream=stream)
    leaves = {key: named[key].double().requires_grad_() for key in ("x", "weight", "bias")}
    loss = linear_cross_entropy(**named | leaves)
    for pair in zip(found, (loss, *torch.autograd.grad(loss, [*leaves.values()])), strict=True):
        assert_near(*pair, TOLERANCES[dtype], "result")


def test_a_label_that_names_no_class_gives_nan():
    x = normal(3, 4).requires_grad_()
    loss = tilec.cross_entropy(x, torch.tensor([4, 1, -(2**32)]), reduction="none", device="ref")
    loss.sum().backward()
    assert loss.isnan().tolist() == x.grad.isnan().all(1).tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("cross_entropy", {"label_smoothing": 2}, "'label_smoothing' must be from 0 to 1"),
        ("cross_entropy", {"softcap": -1}, "'softcap' must be finite"),
        ("cross_entropy", {"loss": normal(2)}, "has no axes unless 'reduction' is none"),
        ("cross_entropy", {"labels": ints(1, 1, 1)}, "batch axes differ"),
        ("cross_entropy_backward", {"grad_loss": normal(2)}, "has no axes unless"),
        ("attention", {"dropout": 1.5}, "'dropout' must be from 0 to 1"),
        ("attention", {"dropout": 0.5, "q": normal(2, 4, 70, 16).numpy()}, "needs a 'seed'"),
    ],
)
def test_bad_options_are_refused(name, options, words):
    with pytest.raises(tilec.ArgumentError, match=words):
        tilec.library[name](**(heads(f32) if name == "attention" else logits(f32, 2, 5)) | options)
