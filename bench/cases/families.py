"""For each operation: how many cases in a hundred are its, and the function that draws one."""

from collections.abc import Callable
from functools import partial

import torch
from torch.nn import functional

from . import products, rows, selection
from .draw import Case, Draw

FAMILIES: dict[str, tuple[int, Callable[[Draw], Case]]] = {
    "matmul": (18, products.matmul),
    "attention": (14, products.attention),
    "matmul_quant": (7, products.matmul_quant),
    "topk": (6, selection.topk),
    "knn": (6, selection.knn),
    "distances": (2, selection.distances),
    "knn_merge": (1, selection.knn_merge),
    "squared_norms": (1, rows.squared_norms),
    "softmax": (4, partial(rows.of_matrix, partial(torch.softmax, dim=-1))),
    "log_softmax": (2, partial(rows.of_matrix, partial(torch.log_softmax, dim=-1))),
    "rms_norm": (4, rows.rms_norm),
    "layer_norm": (4, rows.layer_norm),
    "l2_normalize": (2, partial(rows.of_matrix, functional.normalize, fused=False)),
    "sum": (3, partial(rows.reduction, torch.sum)),
    "argmin": (1, partial(rows.reduction, torch.argmin)),
    "argmax": (2, partial(rows.reduction, torch.argmax)),
    "rope": (3, rows.rope),
    "gather_rows": (2, rows.gather_rows),
    "scatter_rows": (2, rows.scatter_rows),
    "copy": (4, rows.copy),
    "add": (2, partial(rows.arithmetic, torch.add)),
    "sub": (1, partial(rows.arithmetic, torch.sub)),
    "mul": (1, partial(rows.arithmetic, torch.mul)),
    "div": (1, partial(rows.arithmetic, torch.div)),
    **{name: (1, partial(rows.of_matrix, each)) for name, each in rows.ACTIVATIONS.items()},
    "swiglu": (2, partial(rows.gated, functional.silu)),
    "geglu": (1, partial(rows.gated, functional.gelu)),
}
