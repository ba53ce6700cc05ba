"""The extension in python/core/. Most functions are the C calls of the same names."""

from collections.abc import Callable
from typing import Any

class Handle:
    """A capsule, which releases what it holds."""

_Shape = tuple[int, ...]
_Named = dict[str, Any]

VERSION: str

# A place is one of these, or the number of a CUDA device.
HOST: int
UNKNOWN: int

def connect(
    array: type,
    element_type: type,
    ndarray: type,
    plain_value: Callable[..., Any],
    choose_stream: Callable[..., Any],
    allocate: Callable[..., Any],
    exchanges: dict[type, object],
    streams: tuple[Callable[..., Any], Callable[..., Any]],
    /,
) -> None: ...
def share_openmp(parallel: int, max_threads: int, /) -> None: ...
def connect_pytorch(*members: Any) -> None:
    """They are those of `struct pytorch`."""

def default_device() -> str | None:
    """$TILEC_DEVICE."""

def convert(to_type: int, to: int, from_type: int, source: int, count: int, /) -> None: ...
def device_list() -> list[str]: ...
def device_open(name: str, threads: int, main_thread: int | None, /) -> Handle: ...
def device_describe(device: Handle, /) -> tuple[str, str, str, int, int]: ...
def device_statistics(device: Handle, /) -> tuple[int, int, int, int]: ...
def device_trim(device: Handle, /) -> None: ...
def profile_start(device: Handle, /) -> None: ...
def profile_stop(device: Handle, /) -> Handle: ...
def profile_kernels(profile: Handle, /) -> list[tuple[str, int, float, float, float]]: ...
def profile_text(profile: Handle, form: int, /) -> str: ...
def stream_create(device: Handle, borrowed: int | None, scratch_limit: int, /) -> Handle: ...
def stream_wait(stream: Handle, /) -> None: ...
def event_create(device: Handle, /) -> Handle: ...
def event_record(stream: Handle, event: Handle, /) -> None: ...
def event_wait(event: Handle, /) -> None: ...
def event_query(event: Handle, /) -> bool: ...
def stream_follow(stream: Handle, event: Handle, /) -> None: ...
def event_seconds(start: Handle, end: Handle, /) -> float: ...
def buffer_create(device: Handle, size: int, /) -> Handle: ...
def buffer_of_addresses(device: Handle, /) -> Handle: ...
def buffer_expose(buffer: Handle, /) -> int: ...
def buffer_copy(
    stream: Handle, buffer: Handle, offset: int, host: int, size: int, writes: bool, /
) -> None: ...
def module_create(source: str, path: bytes | None, /) -> Handle: ...
def module_load(path: bytes, /) -> Handle: ...
def module_from_bundle(bundle: bytes, /) -> Handle: ...
def module_sources(module: Handle, /) -> bytes:
    """A bundle of its kernels, with all that they import and no machine code."""

def module_check_tuning(module: Handle | None, path: bytes, /) -> None: ...
def module_load_tuning(module: Handle | None, path: bytes, /) -> None: ...
def module_kernel_names(module: Handle | None, /) -> list[str]: ...
def graph_create(like: Handle, /) -> Handle: ...
def graph_recorder(graph: Handle, /) -> Handle: ...
def graph_rewind(graph: Handle, /) -> None: ...
def graph_replay(stream: Handle, graph: Handle, /) -> None: ...
def graph_update(graph: Handle, index: int, kernel: Handle, named: _Named, /) -> None: ...
def view_create(
    buffer: Handle | None,
    dtype: int,
    offset: int,
    shape: _Shape,
    strides: _Shape,
    read_only: bool,
    lender: object = ...,
    lent_address: int = ...,
    /,
) -> Handle:
    """It keeps neither the buffer, nor the PyTorch tensor that lends the memory."""

def dlpack_read(capsule: Any, /) -> tuple[int, int, int, _Shape, _Shape, bool]:
    """The place, address, type, shape, strides, and whether it is read-only."""

def dlpack_write(
    owner: object,
    view: Handle,
    address: int,
    device: tuple[int, int],
    versioned: bool,
    copied: bool,
    /,
) -> Any: ...
def kernel_find(module: Handle | None, name: str, options: tuple[int, int, int, int], /) -> Handle:
    """The options are threads, stages, flags and optimization."""

def kernel_parameters(kernel: Handle, /) -> list[tuple[str, int, int, tuple[Any, ...]]]:
    """For each: name, kind, type, and the other members of a Parameter."""

def kernel_name(kernel: Handle, /) -> str: ...
def name_arguments(kernel: Handle, positional: tuple[Any, ...], named: _Named, /) -> None:
    """Adds the positional arguments to the named."""

def kernel_outputs(kernel: Handle, named: _Named, /) -> dict[str, tuple[int, _Shape]]:
    """The type and shape of each output that a launch would allocate."""

def launch(
    kernel: Handle,
    positional: tuple[Any, ...],
    named: _Named,
    device: Any,
    stream: Any,
    fresh: int | None,
    /,
) -> Any:
    """Adds the positional arguments and new outputs to `named`, and gives the outputs. It gives
    NotImplemented, and launches nothing, if an array needs the long way. `fresh` has a bit for
    each parameter that is given as a new output, which gets zeros as those from here do."""

def emit(kernel: Handle, named: _Named, target: str, /) -> bytes: ...
def explain(kernel: Handle, named: _Named, target: str, /) -> str: ...
def tune(
    kernel: Handle,
    named: _Named,
    stream: Handle,
    path: bytes | None,
    seconds: float,
    tolerance: float,
    progress: Callable[[str, str, str | None, float], object] | None,
    /,
) -> tuple[float, float, bool, str]: ...
def knn_streamed(
    knn: Handle,
    more: _Named,
    stream: Handle,
    views: tuple[Handle, ...],
    chunk_bytes: int,
    progress: Callable[[int, int], object] | None,
    /,
) -> None:
    """The views are those of queries, base, ids and scores."""
