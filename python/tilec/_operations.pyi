# The operations, for editors and type checkers. tools/operations.py writes this.

from collections.abc import Callable
from typing import Any, Literal, TypeVar

from ._devices import Device, Stream

_Array = TypeVar("_Array")

def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    o: Any = None,
    scale: float | None = None,
    causal: bool | None = None,
    mask: Any = None,
    window: int | None = None,
    softcap: float | None = None,
    kv_len: Any = None,
    block_table: Any = None,
    lse: Any = None,
    sinks: Any = None,
    slopes: Any = None,
    mask_scale: Any = None,
    q_starts: Any = None,
    k_starts: Any = None,
    k_format: Literal[
        "none",
        "q8_0",
        "q4_0",
        "q4_k",
        "q5_k",
        "q6_k",
        "q4_1",
        "q5_0",
        "q5_1",
        "q2_k",
        "q3_k",
        "q1_0",
        "q2_0",
        "tq1_0",
        "tq2_0",
        "mxfp4",
        "nvfp4",
        "iq4_nl",
        "iq4_xs",
        "iq3_s",
        "iq3_xxs",
        "iq2_s",
        "iq2_xs",
        "iq2_xxs",
        "iq1_m",
        "iq1_s",
    ]
    | str
    | None = None,
    v_format: Literal[
        "none",
        "q8_0",
        "q4_0",
        "q4_k",
        "q5_k",
        "q6_k",
        "q4_1",
        "q5_0",
        "q5_1",
        "q2_k",
        "q3_k",
        "q1_0",
        "q2_0",
        "tq1_0",
        "tq2_0",
        "mxfp4",
        "nvfp4",
        "iq4_nl",
        "iq4_xs",
        "iq3_s",
        "iq3_xxs",
        "iq2_s",
        "iq2_xs",
        "iq2_xxs",
        "iq1_m",
        "iq1_s",
    ]
    | str
    | None = None,
    allow_rounding: bool | None = None,
    dropout: float | None = None,
    seed: Any = None,
    repeatable: bool | None = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> Any:
    """`o = softmax(q k' scale) v`. G divides H, and D and V are at most 576. With `causal`,
    query i sees the keys up to i + S - L. A query that sees none gives zeros. The manual's
    page on attention defines the other options.

    q: T[..., H, L, D], k: X[..., G, S, D], v: Y[..., G, S, V], o: U[..., H, L, V],
    mask: E[..., H, L, S], kv_len: I[...], block_table: J[..., N], lse: f32[..., H, L],
    sinks: f32[H], slopes: f32[H], mask_scale: f32[H], q_starts: I[A], k_starts: I[A],
    seed: W[...]
    """

def attention_backward(
    q: Any,
    k: Any,
    v: Any,
    o: Any,
    lse: Any,
    grad_o: Any,
    *,
    grad_q: Any = None,
    grad_k: Any = None,
    grad_v: Any = None,
    scale: float | None = None,
    causal: bool | None = None,
    mask: Any = None,
    window: int | None = None,
    softcap: float | None = None,
    kv_len: Any = None,
    slopes: Any = None,
    mask_scale: Any = None,
    q_starts: Any = None,
    k_starts: Any = None,
    dropout: float | None = None,
    seed: Any = None,
    repeatable: bool | None = None,
    grad_lse: Any = None,
    grad_scores: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> Any:
    """The gradients of `attention`, from its `o` and `lse` and with the options that it had.
    Unless it is `repeatable`, the rounding of grad_q can differ between runs on a GPU.

    q: T[..., H, L, D], k: X[..., G, S, D], v: Y[..., G, S, V], o: U[..., H, L, V],
    lse: f32[..., H, L], grad_o: U[..., H, L, V], grad_q: T[..., H, L, D],
    grad_k: X[..., G, S, D], grad_v: Y[..., G, S, V], mask: E[..., H, L, S], kv_len: I[...],
    slopes: f32[H], mask_scale: f32[H], q_starts: I[A], k_starts: I[A], seed: W[...],
    grad_lse: f32[..., H, L], grad_scores: f32[..., H, L, S]
    """

def rope(
    x: _Array,
    positions: Any = None,
    *,
    y: Any = None,
    base: float | None = None,
    interleaved: bool | None = None,
    dims: int | None = None,
    frequencies: Any = None,
    scale: float | None = None,
    coordinates: Any = None,
    axes: Any = None,
    cosines: Any = None,
    sines: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """Rotary position embedding. Pair k of each vector turns through its position times
    `frequencies[k]`, which is base^(-2k / dims) by default. The pair is elements k and k +
    dims / 2, or with `interleaved` 2k and 2k + 1. Elements from `dims` on are copied, and the
    others are multiplied by `scale`. In place of `positions`, pair k may follow
    `coordinates[..., axes[k]]`, or `cosines` and `sines` may give the factors of each of the
    first P elements.

    x: T[..., H, L, D], positions: I[..., L], y: T[..., H, L, D], frequencies: f32[F],
    coordinates: I[..., L, A], axes: J[F], cosines: C[..., L, P], sines: C[..., L, P]
    """

def rope_backward(
    grad_y: _Array,
    positions: Any = None,
    *,
    grad_x: Any = None,
    base: float | None = None,
    interleaved: bool | None = None,
    dims: int | None = None,
    frequencies: Any = None,
    scale: float | None = None,
    coordinates: Any = None,
    axes: Any = None,
    cosines: Any = None,
    sines: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """The gradient of `rope`, which turns each pair back.

    grad_y: T[..., H, L, D], positions: I[..., L], grad_x: T[..., H, L, D],
    frequencies: f32[F], coordinates: I[..., L, A], axes: J[F], cosines: C[..., L, P],
    sines: C[..., L, P]
    """

def conv1d(
    x: _Array,
    filters: Any,
    bias: Any = None,
    *,
    y: Any = None,
    stride: int | None = None,
    padding: int | None = None,
    dilation: int | None = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """Convolution along one axis, as PyTorch's. The channels form C / F groups.

    x: T[..., C, W], filters: T[O, F, S], y: U[..., O, Q], bias: V[O]
    """

def conv2d(
    x: _Array,
    filters: Any,
    bias: Any = None,
    *,
    y: Any = None,
    stride: int | None = None,
    padding: int | None = None,
    dilation: int | None = None,
    stride_x: int | None = None,
    padding_x: int | None = None,
    dilation_x: int | None = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """Convolution along two axes, as PyTorch's. The channels form C / F groups. The options that
    end in _x give the last axis values of its own.

    x: T[..., C, H, W], filters: T[O, F, R, S], y: U[..., O, P, Q], bias: V[O]
    """

def copy(
    x: _Array,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """`y = U(x)`. It converts any type to any other, as a kernel's cast does.

    x: T[...], y: U[...]
    """

def add(
    a: _Array,
    b: Any,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """`y = a + b`. The inputs broadcast. They may be integers, which wrap.

    a: T[...], b: V[...], y: U[...]
    """

def sub(
    a: _Array,
    b: Any,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """`y = a - b`. The inputs broadcast. They may be integers, which wrap.

    a: T[...], b: V[...], y: U[...]
    """

def mul(
    a: _Array,
    b: Any,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """`y = a b`. The inputs broadcast. They may be integers, which wrap.

    a: T[...], b: V[...], y: U[...]
    """

def div(
    a: _Array,
    b: Any,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """`y = a / b`. The inputs broadcast. They may be integers, whose quotient truncates.

    a: T[...], b: V[...], y: U[...]
    """

def relu(
    x: _Array,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """`y = max(x, 0)`.

    x: T[...], y: U[...]
    """

def silu(
    x: _Array,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """`y = x sigmoid(x)`.

    x: T[...], y: U[...]
    """

def gelu(
    x: _Array,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """GELU in its exact form, with erf.

    x: T[...], y: U[...]
    """

def gelu_tanh(
    x: _Array,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """GELU in its approximation by tanh.

    x: T[...], y: U[...]
    """

def swiglu(
    gate: _Array,
    up: Any,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """`y = silu(gate) up`.

    gate: T[...], up: V[...], y: U[...]
    """

def geglu(
    gate: _Array,
    up: Any,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """`y = gelu(gate) up`.

    gate: T[...], up: V[...], y: U[...]
    """

def geglu_tanh(
    gate: _Array,
    up: Any,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """`y = gelu_tanh(gate) up`.

    gate: T[...], up: V[...], y: U[...]
    """

def activation_backward(
    x: _Array,
    grad_y: Any,
    *,
    grad_x: Any = None,
    activation: Literal["none", "relu", "silu", "gelu", "gelu_tanh"] | str,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """The gradient of `relu`, `silu`, `gelu` or `gelu_tanh`.

    x: T[...], grad_y: U[...], grad_x: T[...]
    """

def gate_backward(
    gate: _Array,
    up: Any,
    grad_y: Any,
    *,
    grad_gate: Any = None,
    grad_up: Any = None,
    activation: Literal["none", "relu", "silu", "gelu", "gelu_tanh"] | str,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> tuple[_Array, _Array]:
    """The gradients of `activation(gate) up`, which is `swiglu`, `geglu` or `geglu_tanh`.

    gate: T[...], up: V[...], grad_y: U[...], grad_gate: T[...], grad_up: V[...]
    """

def cross_entropy(
    logits: _Array,
    labels: Any,
    *,
    loss: Any = None,
    reduction: Literal["mean", "sum", "none"] | str | None = None,
    ignore_index: int | None = None,
    label_smoothing: float | None = None,
    softcap: float | None = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """The mean of `-log(softmax(logits)[label])`, over the rows whose label is not
    `ignore_index`. The loss has no axes unless `reduction` is none. A label that names no
    class gives NaN.

    logits: T[..., N], labels: I[...], loss: f32[...]
    """

def cross_entropy_backward(
    logits: _Array,
    labels: Any,
    grad_loss: Any = None,
    *,
    grad_logits: Any = None,
    reduction: Literal["mean", "sum", "none"] | str | None = None,
    ignore_index: int | None = None,
    label_smoothing: float | None = None,
    softcap: float | None = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """The gradient of `cross_entropy`. If `grad_loss` is left out, it is 1.

    logits: T[..., N], labels: I[...], grad_logits: T[..., N], grad_loss: f32[...]
    """

def linear_cross_entropy(
    x: _Array,
    weight: Any,
    labels: Any,
    bias: Any = None,
    *,
    loss: Any = None,
    reduction: Literal["mean", "sum", "none"] | str | None = None,
    ignore_index: int | None = None,
    label_smoothing: float | None = None,
    softcap: float | None = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """`cross_entropy(x weight' + bias, labels)`, which holds the logits of only a chunk of rows.

    x: T[..., K], weight: V[N, K], labels: I[...], loss: f32[...], bias: W[N]
    """

def linear_cross_entropy_backward(
    x: Any,
    weight: Any,
    labels: Any,
    bias: Any = None,
    grad_loss: Any = None,
    *,
    loss: Any = None,
    grad_x: Any = None,
    grad_weight: Any = None,
    grad_bias: Any = None,
    reduction: Literal["mean", "sum", "none"] | str | None = None,
    ignore_index: int | None = None,
    label_smoothing: float | None = None,
    softcap: float | None = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> Any:
    """The loss of `linear_cross_entropy` and those of its gradients that are asked for, in one
    pass. If `grad_loss` is left out, it is 1.

    x: T[..., K], weight: V[N, K], labels: I[...], loss: f32[...], bias: W[N],
    grad_loss: f32[...], grad_x: T[..., K], grad_weight: V[N, K], grad_bias: W[N]
    """

def matmul_backward(
    a: Any,
    b: Any,
    grad_c: Any,
    bias: Any = None,
    *,
    grad_a: Any = None,
    grad_b: Any = None,
    grad_bias: Any = None,
    activation: Literal["none", "relu", "silu", "gelu", "gelu_tanh"] | str | None = None,
    allow_rounding: bool | None = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> Any:
    """The gradients of `matmul`. Each product of the batch has gradients of its own, so rows
    that share b and the bias should be given as one matrix. Any of the three may be left out.

    a: T[..., M, K], b: V[..., K, N], grad_c: U[..., M, N], grad_a: T[..., M, K],
    grad_b: V[..., K, N], bias: W[N], grad_bias: W[..., N]
    """

def matmul_experts_backward(
    a: Any,
    w: Any,
    ids: Any,
    grad_c: Any,
    *,
    grad_a: Any = None,
    grad_w: Any = None,
    allow_rounding: bool | None = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> Any:
    """The gradients of `matmul_experts`, for weights that are not quantised. Either may be left
    out.

    a: T[M, X, K], w: V[E, N, K], ids: I[M, S], grad_c: U[M, S, N], grad_a: T[M, X, K],
    grad_w: V[E, N, K]
    """

def matmul_experts(
    a: _Array,
    w: Any,
    ids: Any,
    *,
    c: Any = None,
    format: Literal[
        "none",
        "q8_0",
        "q4_0",
        "q4_k",
        "q5_k",
        "q6_k",
        "q4_1",
        "q5_0",
        "q5_1",
        "q2_k",
        "q3_k",
        "q1_0",
        "q2_0",
        "tq1_0",
        "tq2_0",
        "mxfp4",
        "nvfp4",
        "iq4_nl",
        "iq4_xs",
        "iq3_s",
        "iq3_xxs",
        "iq2_s",
        "iq2_xs",
        "iq2_xxs",
        "iq1_m",
        "iq1_s",
    ]
    | str
    | None = None,
    allow_rounding: bool | None = None,
    allow_int8: bool | None = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """`c[m, s] = a[m, s] w[ids[m, s]]'`, as in a mixture of experts. If X is 1, a token's
    experts share its row of a. With a `format`, the rows of w are quantised. An id that names
    no expert gives zeros.

    a: T[M, X, K], w: V[E, N, K], ids: I[M, S], c: U[M, S, N]
    """

def matmul(
    a: _Array,
    b: Any,
    bias: Any = None,
    *,
    c: Any = None,
    activation: Literal["none", "relu", "silu", "gelu", "gelu_tanh"] | str | None = None,
    allow_rounding: bool | None = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """`c = activation(a b + bias)`. The batch axes of a and b broadcast, and either may be a
    vector. They may differ in type. They may also both be 8-bit floats; or i8, with c and
    bias of i32 and no activation.

    a: T[..., M, K], b: V[..., K, N], c: U[..., M, N], bias: W[N]
    """

def matmul_quant(
    a: _Array,
    w: Any,
    *,
    c: Any = None,
    format: Literal[
        "none",
        "q8_0",
        "q4_0",
        "q4_k",
        "q5_k",
        "q6_k",
        "q4_1",
        "q5_0",
        "q5_1",
        "q2_k",
        "q3_k",
        "q1_0",
        "q2_0",
        "tq1_0",
        "tq2_0",
        "mxfp4",
        "nvfp4",
        "iq4_nl",
        "iq4_xs",
        "iq3_s",
        "iq3_xxs",
        "iq2_s",
        "iq2_xs",
        "iq2_xxs",
        "iq1_m",
        "iq1_s",
    ]
    | str,
    allow_rounding: bool | None = None,
    allow_int8: bool | None = None,
    bias: Any = None,
    activation: Literal["none", "relu", "silu", "gelu", "gelu_tanh"] | str | None = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """`c = activation(a w' + bias)`, with `w` decoded as `format` says. Each row of w is K
    weights as a GGUF file holds them. The batch axes of a and w broadcast.

    a: T[..., M, K], w: u8[..., N, R], c: U[..., M, N], bias: W[N]
    """

def quantize_rows(
    x: _Array,
    *,
    w: Any = None,
    format: Literal[
        "none",
        "q8_0",
        "q4_0",
        "q4_k",
        "q5_k",
        "q6_k",
        "q4_1",
        "q5_0",
        "q5_1",
        "q2_k",
        "q3_k",
        "q1_0",
        "q2_0",
        "tq1_0",
        "tq2_0",
        "mxfp4",
        "nvfp4",
        "iq4_nl",
        "iq4_xs",
        "iq3_s",
        "iq3_xxs",
        "iq2_s",
        "iq2_xs",
        "iq2_xxs",
        "iq1_m",
        "iq1_s",
    ]
    | str,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """Each row of `x` in a block format, with the bytes that ggml gives. The manual's page on
    quantised weights lists the formats that can be written.

    x: T[..., N], w: u8[..., R]
    """

def dequantize_rows(
    w: _Array,
    *,
    y: Any = None,
    format: Literal[
        "none",
        "q8_0",
        "q4_0",
        "q4_k",
        "q5_k",
        "q6_k",
        "q4_1",
        "q5_0",
        "q5_1",
        "q2_k",
        "q3_k",
        "q1_0",
        "q2_0",
        "tq1_0",
        "tq2_0",
        "mxfp4",
        "nvfp4",
        "iq4_nl",
        "iq4_xs",
        "iq3_s",
        "iq3_xxs",
        "iq2_s",
        "iq2_xs",
        "iq2_xxs",
        "iq1_m",
        "iq1_s",
    ]
    | str,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """The weights that each row of `w` holds in a block format. They are f32 by default.

    w: u8[..., R], y: T[..., N]
    """

def rms_norm(
    x: Any,
    weight: Any = None,
    *,
    y: Any = None,
    eps: float | None = None,
    residual: Any = None,
    total: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> Any:
    """`y = x / sqrt(mean(x x) + eps) weight`. With `residual`, x + residual takes the place of
    x, and is also written to `total`. The weight may be left out.

    x: T[..., N], weight: W[N], y: U[..., N], residual: T[..., N], total: T[..., N]
    """

def layer_norm(
    x: _Array,
    weight: Any = None,
    bias: Any = None,
    *,
    y: Any = None,
    eps: float | None = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """`y = (x - mean(x)) / sqrt(variance(x) + eps) weight + bias`. The weight may be left out.

    x: T[..., N], weight: W[N], y: U[..., N], bias: W[N]
    """

def l2_normalize(
    x: _Array,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """`y = x / sqrt(sum(x x))`. It is right however tiny or huge the row is, and a row of zeros
    stays zeros.

    x: T[..., N], y: T[..., N]
    """

def rms_norm_backward(
    x: Any,
    weight: Any = None,
    grad_y: Any = None,
    *,
    grad_x: Any = None,
    grad_weight: Any = None,
    eps: float | None = None,
    residual: Any = None,
    grad_total: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> Any:
    """The gradients of `rms_norm`. grad_x is also that of `residual`, and includes `grad_total`.

    x: T[..., N], weight: W[N], grad_y: U[..., N], grad_x: T[..., N], grad_weight: W[N],
    residual: T[..., N], grad_total: T[..., N]
    """

def layer_norm_backward(
    x: Any,
    weight: Any = None,
    grad_y: Any = None,
    *,
    grad_x: Any = None,
    grad_weight: Any = None,
    grad_bias: Any = None,
    eps: float | None = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> Any:
    """The gradients of `layer_norm`.

    x: T[..., N], weight: W[N], grad_y: U[..., N], grad_x: T[..., N], grad_weight: W[N],
    grad_bias: W[N]
    """

def l2_normalize_backward(
    x: _Array,
    grad_y: Any,
    *,
    grad_x: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """The gradient of `l2_normalize`. That of a row of zeros is zeros.

    x: T[..., N], grad_y: T[..., N], grad_x: T[..., N]
    """

def sum(
    x: _Array,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """The sum of each row.

    x: T[..., N], y: U[...]
    """

def squared_norms(
    x: _Array,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """`y = sum(x x)`.

    x: T[..., D], y: f32[...]
    """

def argmin(
    x: _Array,
    *,
    ids: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """The place of each row's first smallest element. NaN is skipped, and a row with nothing
    else gives 0.

    x: T[..., N], ids: I[...]
    """

def argmax(
    x: _Array,
    *,
    ids: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """The place of each row's first largest element. NaN is skipped, and a row with nothing else
    gives 0.

    x: T[..., N], ids: I[...]
    """

def softmax(
    x: _Array,
    *,
    y: Any = None,
    scale: float | None = None,
    mask: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """`y = softmax(x scale + mask)`. The mask broadcasts, and may be bools that say which
    elements count. A row of nothing but -inf gives zeros.

    x: T[..., N], y: T[..., N], mask: E[..., N]
    """

def log_softmax(
    x: _Array,
    *,
    y: Any = None,
    scale: float | None = None,
    mask: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """`y = log(softmax(x scale + mask))`. A row of nothing but -inf stays so.

    x: T[..., N], y: T[..., N], mask: E[..., N]
    """

def softmax_backward(
    y: _Array,
    grad_y: Any,
    *,
    grad_x: Any = None,
    scale: float | None = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """The gradient of `softmax`, from its result.

    y: T[..., N], grad_y: T[..., N], grad_x: T[..., N]
    """

def log_softmax_backward(
    y: _Array,
    grad_y: Any,
    *,
    grad_x: Any = None,
    scale: float | None = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """The gradient of `log_softmax`, from its result.

    y: T[..., N], grad_y: T[..., N], grad_x: T[..., N]
    """

def gather_rows(
    table: _Array,
    ids: Any,
    *,
    y: Any = None,
    format: Literal[
        "none",
        "q8_0",
        "q4_0",
        "q4_k",
        "q5_k",
        "q6_k",
        "q4_1",
        "q5_0",
        "q5_1",
        "q2_k",
        "q3_k",
        "q1_0",
        "q2_0",
        "tq1_0",
        "tq2_0",
        "mxfp4",
        "nvfp4",
        "iq4_nl",
        "iq4_xs",
        "iq3_s",
        "iq3_xxs",
        "iq2_s",
        "iq2_xs",
        "iq2_xxs",
        "iq1_m",
        "iq1_s",
    ]
    | str
    | None = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """`y = table[ids]`. An id outside the table gives zeros, and any type converts to any other.
    With a `format`, the table is like the weights of matmul_quant, and its rows are decoded.

    table: T[R, C], ids: I[...], y: U[..., N]
    """

def scatter_rows(
    table: Any,
    ids: Any,
    x: Any,
    *,
    format: Literal[
        "none",
        "q8_0",
        "q4_0",
        "q4_k",
        "q5_k",
        "q6_k",
        "q4_1",
        "q5_0",
        "q5_1",
        "q2_k",
        "q3_k",
        "q1_0",
        "q2_0",
        "tq1_0",
        "tq2_0",
        "mxfp4",
        "nvfp4",
        "iq4_nl",
        "iq4_xs",
        "iq3_s",
        "iq3_xxs",
        "iq2_s",
        "iq2_xs",
        "iq2_xxs",
        "iq1_m",
        "iq1_s",
    ]
    | str
    | None = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> None:
    """`table[ids] = x`. An id outside the table is skipped, and any type converts to any other.
    With a `format`, the rows are quantised as by quantize_rows.

    table: T[R, C], ids: I[...], x: U[..., N]
    """

def gather_rows_backward(
    grad_y: _Array,
    ids: Any,
    *,
    grad_table: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """The gradient of `gather_rows`. It adds by atomics, so the rounding for an id that comes
    three times or more can differ between runs.

    grad_y: T[..., N], ids: I[...], grad_table: f32[R, N]
    """

def topk(
    x: _Array,
    k: int | None = None,
    *,
    values: Any = None,
    ids: Any = None,
    largest: bool | None = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> tuple[_Array, _Array]:
    """The K best elements of each row, and their places. The best comes first. Ties go by place,
    and NaN is worst.

    x: T[..., N], values: T[..., K], ids: i64[..., K]
    """

def distances(
    queries: _Array,
    base: Any,
    *,
    scores: Any = None,
    metric: Literal["l2", "sql2", "cosine", "dot", "cosine_similarity", "hamming"]
    | str
    | None = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """Each query's score for each row of the base. Vectors may also be of i8 or u8.

    queries: T[..., D], base: U[N, D], scores: f32[..., N]
    """

def ivf_lists(
    labels: _Array,
    *,
    starts: Any = None,
    members: Any = None,
    lists: int | None = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> tuple[_Array, _Array]:
    """Sorts rows into lists by their labels. List n has the rows from members[starts[n]] to just
    before members[starts[n + 1]], in ascending order. Rows whose labels name no list come
    after the last.

    labels: I[N], starts: i32[S], members: i32[N]
    """

def ivf_encode(
    base: _Array,
    centroids: Any,
    starts: Any,
    members: Any,
    *,
    codes: Any = None,
    rotation: Any = None,
    anchors: Any = None,
    metric: Literal["l2", "sql2", "cosine", "dot", "cosine_similarity", "hamming"]
    | str
    | None = None,
    seed: int | None = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> tuple[_Array, _Array, _Array]:
    """Short codes for the rows in the lists of ivf_lists, for ivf_search_codes. Each has a bit
    for each of E dimensions, which is D rounded up to a multiple of 32, and one more word, so
    W is E / 32 + 1. They lie in G blocks of B = 128 rows. `rotation` is random, and `anchors`
    are the rotated centroids.

    base: T[N, D], centroids: f32[L, D], starts: i32[S], members: i32[N], codes: u32[G, W, B],
    rotation: f32[E, D], anchors: f32[L, E]
    """

def ivf_search(
    queries: _Array,
    vectors: Any,
    centroids: Any,
    starts: Any,
    members: Any,
    k: int | None = None,
    *,
    ids: Any = None,
    scores: Any = None,
    probes: int | None = None,
    metric: Literal["l2", "sql2", "cosine", "dot", "cosine_similarity", "hamming"]
    | str
    | None = None,
    allow: Any = None,
    exclude: Any = None,
    norms: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> tuple[_Array, _Array]:
    """Each query's K best rows in the `probes` lists whose centroids are best for it. `starts`
    and `members` come from ivf_lists, and `vectors` are the base's rows in the order of
    `members`. The results and the filters are as for knn, and go by the ids in `members`.
    `norms` are those of `vectors`.

    queries: T[..., D], vectors: U[N, D], centroids: f32[L, D], starts: i32[S],
    members: i32[N], ids: i64[..., K], scores: f32[..., K], allow: A[..., F], exclude: I[...],
    norms: f32[N]
    """

def ivf_search_codes(
    queries: _Array,
    base: Any,
    centroids: Any,
    starts: Any,
    members: Any,
    codes: Any,
    rotation: Any,
    anchors: Any,
    k: int | None = None,
    *,
    ids: Any = None,
    scores: Any = None,
    probes: int | None = None,
    metric: Literal["l2", "sql2", "cosine", "dot", "cosine_similarity", "hamming"]
    | str
    | None = None,
    allow: Any = None,
    exclude: Any = None,
    candidates: int | None = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> tuple[_Array, _Array]:
    """As ivf_search, but the lists are scanned by what ivf_encode made for the same metric. The
    best `candidates` by those estimates are then scored exactly, from the base in its own
    order.

    queries: T[..., D], base: U[N, D], centroids: f32[L, D], starts: i32[S], members: i32[N],
    codes: u32[G, W, B], rotation: f32[E, D], anchors: f32[L, E], ids: i64[..., K],
    scores: f32[..., K], allow: A[..., F], exclude: I[...]
    """

def kmeans(
    x: _Array,
    k: int | None = None,
    *,
    centroids: Any = None,
    labels: Any = None,
    metric: Literal["l2", "sql2", "cosine", "dot", "cosine_similarity", "hamming"]
    | str
    | None = None,
    iterations: int | None = None,
    seed: int | None = None,
    sample: int | None = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> tuple[_Array, _Array]:
    """K centroids for the rows of x, and each row's nearest. The iterations see a random
    `sample` of the rows. The same seed gives the same bits on the same device. No cluster is
    empty, and a row that is not finite gets the label -1. With a cosine as the metric, the
    centroids have length 1.

    x: T[N, D], centroids: f32[K, D], labels: i64[N]
    """

def knn(
    queries: _Array,
    base: Any,
    k: int | None = None,
    *,
    ids: Any = None,
    scores: Any = None,
    metric: Literal["l2", "sql2", "cosine", "dot", "cosine_similarity", "hamming"]
    | str
    | None = None,
    allow: Any = None,
    norms: Any = None,
    exclude: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    progress: Callable[[int, int], object] | None = None,
    chunk_bytes: int = 0,
    **more: Any,
) -> tuple[_Array, _Array]:
    """Each query's K best rows, exactly. The best comes first. Ties go to the lower id, NaN is
    never chosen, and a missing place has the id -1 and the worst infinity. Only rows that
    `allow` has take part: it is N bools, or their bits in u8 with the lowest first, for all
    queries or for each. A query's row `exclude` is left out too. `norms`, from squared_norms,
    saves a reading of the base.

    queries: T[..., D], base: U[N, D], ids: i64[..., K], scores: f32[..., K],
    allow: A[..., F], norms: f32[N], exclude: I[...]
    """

def knn_merge(
    shard_ids: _Array,
    shard_scores: Any,
    k: int | None = None,
    *,
    ids: Any = None,
    scores: Any = None,
    metric: Literal["l2", "sql2", "cosine", "dot", "cosine_similarity", "hamming"]
    | str
    | None = None,
    offsets: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> tuple[_Array, _Array]:
    """The best K of P shards' results. These may be in any order, and each shard's offset is
    added to its ids.

    shard_ids: i64[..., P, L], shard_scores: f32[..., P, L], ids: i64[..., K],
    scores: f32[..., K], offsets: i64[P]
    """

def quantize_i8(
    x: _Array,
    *,
    y: Any = None,
    step: Any = None,
    limit: float | None = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> tuple[_Array, _Array]:
    """`y = round(x / step)`, from -127 to 127, where `step` is `limit / 127`. Larger elements
    saturate, and NaN gives 0.

    x: T[N, D], y: i8[N, D], step: f32[]
    """

def quantize_bits(
    x: _Array,
    thresholds: Any = None,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """A bit for each element that is above its threshold, or above 0, for the metric hamming.
    They are packed as by numpy.packbits, so B is D / 8, rounded up.

    x: T[..., D], y: u8[..., B], thresholds: f32[D]
    """

def range_search(
    queries: _Array,
    base: Any,
    *,
    starts: Any = None,
    ids: Any = None,
    scores: Any = None,
    radius: float | None = None,
    metric: Literal["l2", "sql2", "cosine", "dot", "cosine_similarity", "hamming"]
    | str
    | None = None,
    allow: Any = None,
    norms: Any = None,
    exclude: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> tuple[_Array, _Array, _Array]:
    """All rows whose scores are at least as good as `radius`. Those of query q are at the places
    from starts[q] to starts[q + 1], in the order of their ids, so S is Q + 1. `starts` is
    always complete: if its last element is more than R, the rest were left out, and a second
    call can make room. The other options are those of knn.

    queries: T[Q, D], base: U[N, D], starts: i64[S], ids: i64[R], scores: f32[R],
    allow: A[Q, F], norms: f32[N], exclude: I[Q]
    """

def rerank(
    queries: _Array,
    base: Any,
    candidates: Any,
    k: int | None = None,
    *,
    ids: Any = None,
    scores: Any = None,
    metric: Literal["l2", "sql2", "cosine", "dot", "cosine_similarity", "hamming"]
    | str
    | None = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> tuple[_Array, _Array]:
    """The exact K best of each query's own candidates, as knn gives them. An id that is no row
    of the base, such as -1, is no candidate, and a repeated id counts once.

    queries: T[..., D], base: U[N, D], candidates: I[..., C], ids: i64[..., K],
    scores: f32[..., K]
    """
