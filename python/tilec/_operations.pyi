# The operations, for editors and type checkers. tools/python_stubs.py writes this.

from collections.abc import Callable
from typing import Any, Literal, TypeVar

from ._devices import Device, Stream

_Array = TypeVar("_Array")

def matmul(
    a: _Array,
    b: Any,
    bias: Any = None,
    activation: Literal["none", "relu", "silu", "gelu", "gelu_tanh"] | str | None = None,
    *,
    c: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """a[...,M,K], b[...,K,N], c[...,M,N], bias[N]"""

def matmul_quant(
    a: _Array,
    w: Any,
    format: Literal["none", "q8_0", "q4_0", "q4_k", "q5_k", "q6_k"] | str,
    *,
    c: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """a[...,M,K], w[N,R], c[...,M,N]"""

def attention(
    q: Any,
    k: Any,
    v: Any,
    scale: float | None = None,
    causal: bool | None = None,
    mask: Any = None,
    window: int | None = None,
    softcap: float | None = None,
    kv_len: Any = None,
    block_table: Any = None,
    *,
    o: Any = None,
    lse: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> Any:
    """q[...,H,L,D], k[...,G,S,D], v[...,G,S,D], o[...,H,L,D], mask[...,H,L,S], kv_len[...],
    block_table[...,N], lse[...,H,L]"""

def rms_norm(
    x: Any,
    weight: Any,
    eps: float | None = None,
    residual: Any = None,
    *,
    y: Any = None,
    total: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> Any:
    """x[...,N], weight[N], y[...,N], residual[...,N], total[...,N]"""

def layer_norm(
    x: _Array,
    weight: Any,
    bias: Any = None,
    eps: float | None = None,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """x[...,N], weight[N], y[...,N], bias[N]"""

def l2_normalize(
    x: _Array,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """x[...,N], y[...,N]"""

def softmax(
    x: _Array,
    scale: float | None = None,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """x[...,N], y[...,N]"""

def log_softmax(
    x: _Array,
    scale: float | None = None,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """x[...,N], y[...,N]"""

def sum(
    x: _Array,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """x[...,N], y[...]"""

def argmin(
    x: _Array,
    *,
    ids: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """x[...,N], ids[...]"""

def argmax(
    x: _Array,
    *,
    ids: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """x[...,N], ids[...]"""

def topk(
    x: _Array,
    k: int | None = None,
    largest: bool | None = None,
    *,
    values: Any = None,
    ids: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> tuple[_Array, _Array]:
    """x[...,N], values[...,K], ids[...,K]"""

def distances(
    queries: _Array,
    base: Any,
    metric: Literal["l2", "sql2", "cosine", "dot", "cosine_similarity", "hamming"]
    | str
    | None = None,
    *,
    scores: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """queries[...,D], base[N,D], scores[...,N]"""

def knn(
    queries: _Array,
    base: Any,
    k: int | None = None,
    metric: Literal["l2", "sql2", "cosine", "dot", "cosine_similarity", "hamming"]
    | str
    | None = None,
    allow: Any = None,
    norms: Any = None,
    *,
    ids: Any = None,
    scores: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    progress: Callable[[int, int], object] | None = None,
    chunk_bytes: int = 0,
    **more: Any,
) -> tuple[_Array, _Array]:
    """queries[...,D], base[N,D], ids[...,K], scores[...,K], allow[N], norms[N]"""

def knn_merge(
    shard_ids: _Array,
    shard_scores: Any,
    k: int | None = None,
    metric: Literal["l2", "sql2", "cosine", "dot", "cosine_similarity", "hamming"]
    | str
    | None = None,
    offsets: Any = None,
    *,
    ids: Any = None,
    scores: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> tuple[_Array, _Array]:
    """shard_ids[...,P,L], shard_scores[...,P,L], ids[...,K], scores[...,K], offsets[P]"""

def squared_norms(
    x: _Array,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """x[...,D], y[...]"""

def rope(
    x: _Array,
    positions: Any,
    base: float | None = None,
    interleaved: bool | None = None,
    dims: int | None = None,
    frequencies: Any = None,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """x[...,H,L,D], positions[...,L], y[...,H,L,D], frequencies[F]"""

def gather_rows(
    table: _Array,
    ids: Any,
    format: Literal["none", "q8_0", "q4_0", "q4_k", "q5_k", "q6_k"] | str | None = None,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """table[R,C], ids[...], y[...,N]"""

def scatter_rows(
    table: Any,
    ids: Any,
    x: Any,
    *,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> None:
    """table[R,N], ids[...], x[...,N]"""

def copy(
    x: _Array,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """x[...], y[...]"""

def add(
    a: _Array,
    b: Any,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """a[...], b[...], y[...]"""

def sub(
    a: _Array,
    b: Any,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """a[...], b[...], y[...]"""

def mul(
    a: _Array,
    b: Any,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """a[...], b[...], y[...]"""

def div(
    a: _Array,
    b: Any,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """a[...], b[...], y[...]"""

def relu(
    x: _Array,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """x[...], y[...]"""

def silu(
    x: _Array,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """x[...], y[...]"""

def gelu(
    x: _Array,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """x[...], y[...]"""

def gelu_tanh(
    x: _Array,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """x[...], y[...]"""

def swiglu(
    gate: _Array,
    up: Any,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """gate[...], up[...], y[...]"""

def geglu(
    gate: _Array,
    up: Any,
    *,
    y: Any = None,
    device: str | Device | None = None,
    stream: Stream | None = None,
    **more: Any,
) -> _Array:
    """gate[...], up[...], y[...]"""
