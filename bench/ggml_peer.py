"""A quantised product by ggml's CPU back end, with its repacked or AMX kernels where it has them.

GGML_PROGRAMS names the folder with its libraries. For a fair peer, build them for this processor:
`make ggml LLAMA_FLAGS=-DGGML_NATIVE=ON`. GCC 12 miscompiles its AMX kernels, which then crash.
"""

import ctypes
import functools
import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from compare import Array

FOLDER = Path(os.environ.get("GGML_PROGRAMS", Path(__file__).parent.parent / "build/ggml/bin"))
CONTEXT_BYTES = 1 << 20
SCALARS: dict[type, Any] = {int: ctypes.c_int64, float: ctypes.c_float}


class Handle(ctypes.c_void_p):
    """Unlike its base, it is not turned into a Python integer."""


class Settings(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("memory", ctypes.c_void_p), ("empty", ctypes.c_bool))


def is_built() -> bool:
    return (FOLDER / "libggml-cpu.so").exists()


@functools.cache
def library() -> ctypes.CDLL:
    ctypes.CDLL(str(FOLDER / "libggml-base.so"), ctypes.RTLD_GLOBAL)  # for a back end
    return ctypes.CDLL(str(FOLDER / "libggml-cpu.so"))


def call(name: str, *arguments: object, gives: Any = Handle) -> Any:
    function = library()[f"ggml_{name}"]
    function.restype = gives
    return function(*(SCALARS[type(x)](x) if type(x) in SCALARS else x for x in arguments))


@functools.cache
def type_named(name: str) -> int:
    names = (call("type_name", kind, gives=ctypes.c_char_p) or b"" for kind in itertools.count())
    return next(kind for kind, each in enumerate(names) if each.decode().lower() == name)


def new_tensor(kind: int, *extents: int) -> tuple[Handle, Handle]:
    """With a context of its own, so that it can have a buffer of its own."""
    context = call("init", Settings(CONTEXT_BYTES, None, True))
    return context, call("new_tensor_2d", context, kind, *reversed(extents))


def buffer_types(device: Handle) -> list[Handle]:
    """In the order in which llama.cpp tries them."""
    address = call(
        "backend_reg_get_proc_address", call("backend_cpu_reg"), b"ggml_backend_dev_get_extra_bufts"
    )
    extra = ctypes.CFUNCTYPE(ctypes.POINTER(Handle), Handle)(address.value)(device)
    return [*itertools.takewhile(bool, extra), call("backend_cpu_buffer_type")]


def product(name: str, a: "Array", w: "Array", threads: int) -> tuple[str, Callable[[], object]]:
    """The name of the kind of buffer that holds the weights, and a function that multiplies."""
    backend = call("backend_cpu_init")
    device = call("backend_get_device", backend)
    call("backend_cpu_set_n_threads", backend, threads)
    for kind in buffer_types(device):
        own, weights = new_tensor(type_named(name), len(w), a.shape[1])
        context, rows = new_tensor(type_named("f32"), *a.shape)
        result = call("mul_mat", context, weights, rows)
        call("backend_alloc_ctx_tensors_from_buft", own, kind)
        if call("backend_dev_supports_op", device, result, gives=ctypes.c_bool):
            break
    call("backend_alloc_ctx_tensors", context, backend)
    for tensor, array in (weights, w), (rows, a):
        call("backend_tensor_set", tensor, array.ctypes, 0, array.nbytes)
    graph = call("new_graph", context)
    call("build_forward_expand", graph, result)
    label = call("backend_buft_name", kind, gives=ctypes.c_char_p).decode()
    return f"ggml, {label}", functools.partial(library().ggml_backend_graph_compute, backend, graph)
