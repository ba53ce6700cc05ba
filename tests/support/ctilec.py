"""The C interface of tilec for the tests, through ctypes.

    device = ctilec.Device("cpu")
    x = device.tensor(array)
    softmax = ctilec.operation("softmax")
    y = device.allocate(softmax.output("y", x=x))
    device.stream.launch(softmax, ctilec.Arguments(x=x, y=y))
    result = y.numpy()

The library is $TILEC_LIBRARY, or else build/libtilec.so. A handle is released when its object is
collected, or earlier by release(). A call that fails raises Error.
"""

from __future__ import annotations

import ctypes
import dataclasses
import enum
import functools
import itertools
import os
import sys
import weakref
from collections.abc import Callable, Sequence
from ctypes import (
    byref,
    c_char_p,
    c_double,
    c_int32,
    c_size_t,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

import ctilec_structs as structs
from ctilec_structs import (
    FAST_MATH as FAST_MATH,
    MAX_RANK as MAX_RANK,
    TF32 as TF32,
    Allocate as Allocate,
    DeviceOptions as DeviceOptions,
    KernelTime as KernelTime,
    Memory as Memory,
    Options as Options,
    Release as Release,
    Statistics as Statistics,
    Trial as Trial,
    Tuned as Tuned,
)

Array = NDArray[Any]

# In the order of tilec_type, from 1.
TYPES: dict[str, np.dtype[Any]] = {
    "bool": np.dtype(np.bool_),
    "i8": np.dtype(np.int8),
    "u8": np.dtype(np.uint8),
    "i16": np.dtype(np.int16),
    "u16": np.dtype(np.uint16),
    "i32": np.dtype(np.int32),
    "u32": np.dtype(np.uint32),
    "i64": np.dtype(np.int64),
    "u64": np.dtype(np.uint64),
    "f8e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "f8e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
}
_DTYPES = dict(enumerate(TYPES.values(), 1))
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


def to_dtype(name: DTypeLike) -> np.dtype[Any]:
    """A string is a name in the kernel language, where "i8" has 8 bits and not 8 bytes."""
    return TYPES[name] if isinstance(name, str) else np.dtype(name)


class Status(enum.IntEnum):
    OK = 0
    INVALID_ARGUMENT = 1
    COMPILE_ERROR = 2
    UNSUPPORTED = 3
    TOO_LARGE = 4
    OUT_OF_MEMORY = 5
    NO_DEVICE = 6
    DEVICE_ERROR = 7
    FILE_ERROR = 8
    ASSERTION_FAILED = 9
    INTERNAL_ERROR = 10
    CANCELLED = 11


class ParamKind(enum.IntEnum):
    IN = 1
    OUT = 2
    INOUT = 3
    SCALAR = 4
    CONST = 5


class Error(Exception):
    def __init__(self, status: Status, message: str) -> None:
        super().__init__(f"{status.name}: {message}")
        self.status = status
        self.message = message


# ---- Calls ----

FILE_NAME = "libtilec.dylib" if sys.platform == "darwin" else "libtilec.so"


@functools.cache
def library() -> ctypes.CDLL:
    """The raw library. Pass handles and 64-bit numbers as ctypes objects, never as plain ints."""
    built = Path(__file__).resolve().parents[2] / "build" / FILE_NAME
    loaded = ctypes.CDLL(os.environ.get("TILEC_LIBRARY") or str(built))
    for function in (loaded.tilec_version, loaded.tilec_error, loaded.tilec_module_kernel_name):
        function.restype = c_char_p
    loaded.tilec_kernel_param_count.restype = loaded.tilec_graph_count.restype = c_size_t
    loaded.tilec_profile_count.restype = c_size_t
    loaded.tilec_graph_recorder.restype = c_void_p
    return loaded


def check(status: int) -> None:
    if status:
        raise Error(Status(status), library().tilec_error().decode(errors="replace"))


def version() -> str:
    return str(library().tilec_version().decode())


def _encode(text: str | os.PathLike[str] | None) -> bytes | None:
    return None if text is None else os.fsencode(text)


def _pointer_to(address: int | None) -> Any:
    return None if address is None else ctypes.pointer(c_void_p(address))


class _Owner:
    """Holds the handle that `create` writes to its last argument."""

    def __init__(self, create: Any, release: Any, *arguments: object, keep: object = None) -> None:
        handle = c_void_p()
        check(create(*arguments, byref(handle)))
        self.handle = handle
        self.release = weakref.finalize(self, self._release, release, handle, keep)

    @staticmethod
    def _release(release: Any, handle: c_void_p, _kept_until_now: object) -> None:
        release(handle)
        handle.value = None


def convert(array: Array, dtype: DTypeLike) -> Array:
    """Converts as a kernel's cast does."""
    source = np.asarray(array, order="C")
    result = np.empty(source.shape, to_dtype(dtype))
    check(
        library().tilec_convert(
            _CODES[result.dtype],
            c_void_p(result.ctypes.data),
            _CODES[source.dtype],
            c_void_p(source.ctypes.data),
            c_size_t(source.size),
        )
    )
    return result


# ---- Devices and streams ----


def devices() -> list[str]:
    """This machine's devices, best first."""
    names: list[str] = []
    name = ctypes.create_string_buffer(256)
    while True:
        status = library().tilec_device_list(c_size_t(len(names)), name, c_size_t(len(name)))
        if status == Status.NO_DEVICE:
            return names
        check(status)
        names.append(name.value.decode())


class Device(_Owner):
    def __init__(self, name: str | None = None, options: DeviceOptions | None = None) -> None:
        c = library()
        arguments = (_encode(name), None if options is None else byref(options))
        super().__init__(c.tilec_device_create, c.tilec_device_release, *arguments, keep=options)
        info = structs.DeviceInfo()
        check(c.tilec_device_describe(self.handle, byref(info)))
        self.name: str = info.name.decode()
        self.description: str = info.description.decode()
        self.target: str = info.target.decode()
        self.memory_bytes: int = info.memory_bytes
        self.cores: int = info.cores

    def __repr__(self) -> str:
        return f"<{self.name}, {self.target}>"

    def trim(self) -> None:
        library().tilec_device_trim(self.handle)

    def start_profile(self) -> None:
        check(library().tilec_profile_start(self.handle))

    def statistics(self) -> Statistics:
        statistics = Statistics()
        check(library().tilec_device_statistics(self.handle, byref(statistics)))
        return statistics

    @functools.cached_property
    def stream(self) -> Stream:
        """The stream that copies use unless they are given another."""
        return Stream(self)

    def empty(self, shape: Sequence[int], dtype: DTypeLike) -> Tensor:
        """A row-major tensor with undefined contents."""
        return self.allocate(Tensor.dense(None, shape, dtype))

    def allocate(self, layout: Tensor) -> Tensor:
        """The same view of a new buffer."""
        return dataclasses.replace(layout, buffer=Buffer(self, layout.offset + layout.span))

    def tensor(self, array: Array) -> Tensor:
        """A copy with the same strides, and the same offset as in the array that it views."""
        offset = array.ctypes.data - storage(array).ctypes.data
        tensor = self.allocate(Tensor.like(None, array, offset))
        assert tensor.buffer
        tensor.buffer.write(span_bytes(array), offset)
        return tensor

    def borrow(self, array: Array) -> Tensor:
        """The array's own memory, on a device that runs on the host."""
        memory = span_bytes(array)
        buffer = Buffer(self, memory.size, borrowed=array.ctypes.data, keep=array)
        return Tensor.like(buffer, array)


class Stream(_Owner):
    def __init__(
        self,
        device: Device,
        borrowed: int | None = None,
        on_print: Callable[[str], object] | None = None,
        scratch_limit: int = 0,
    ) -> None:
        """`borrowed` is a CUstream, where 0 is CUDA's default stream."""
        c = library()
        options = structs.StreamOptions(borrowed=_pointer_to(borrowed), scratch_limit=scratch_limit)
        if on_print is not None:
            options.print = structs.Print(
                lambda _user, line: on_print(line.decode(errors="replace"))
            )
        arguments = (device.handle, byref(options))
        super().__init__(c.tilec_stream_create, c.tilec_stream_release, *arguments, keep=options)

    def wait(self) -> None:
        check(library().tilec_stream_wait(self.handle))

    def launch(self, kernel: Kernel, arguments: Arguments, options: Options | None = None) -> None:
        pointer = None if options is None else byref(options)
        launch = library().tilec_launch
        check(launch(self.handle, kernel.handle, arguments.array, arguments.count, pointer))

    def knn_streamed(
        self,
        queries: Tensor,
        base: Tensor,
        ids: Tensor,
        scores: Tensor,
        more: Arguments,
        chunk_bytes: int = 0,
        convert_to: str | None = None,
        progress: Callable[[int, int], object] | None = None,
    ) -> None:
        """`progress` gets the rows done and all rows, and cancels by giving something true."""
        options = structs.StreamedOptions(chunk_bytes=chunk_bytes)
        if convert_to:
            options.convert_to = _CODES[TYPES[convert_to]]
        if progress is not None:
            options.progress = structs.Progress(
                lambda _user, done, rows: bool(progress(done, rows))
            )
        tensors = (byref(each.as_struct()) for each in (queries, base, ids, scores))
        search = library().tilec_knn_streamed
        check(search(self.handle, *tensors, more.array, more.count, byref(options)))

    def tune(
        self,
        kernel: Kernel,
        arguments: Arguments,
        options: Options | None = None,
        progress: Callable[[Trial], object] = lambda _trial: False,
        path: str | Path | None = None,
        **limits: float,
    ) -> Tuned:
        """The limits are `seconds` and `tolerance`. A true result from `progress` cancels."""
        how, result = structs.TuneOptions(path=_encode(path), **limits), Tuned()
        how.compile = ctypes.pointer(options or Options())
        how.progress = structs.TrialProgress(lambda _user, trial: bool(progress(trial.contents)))
        call = (self.handle, kernel.handle, arguments.array, arguments.count)
        check(library().tilec_tune(*call, byref(how), byref(result)))
        if result._table:
            result.table = ctypes.string_at(result._table).decode()
            library().tilec_free(c_void_p(result._table))
        return result

    def scratch(self, kernel: Kernel, arguments: Arguments) -> int:
        """The bytes of scratch memory that a launch would need."""
        size = c_uint64()
        ask = library().tilec_kernel_scratch
        check(ask(self.handle, kernel.handle, arguments.array, arguments.count, byref(size)))
        return size.value

    def record(self, event: Event) -> None:
        check(library().tilec_event_record(self.handle, event.handle))

    def follow(self, event: Event) -> None:
        check(library().tilec_stream_follow(self.handle, event.handle))


class _Recorder(Stream):
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.handle = c_void_p(library().tilec_graph_recorder(graph.handle))


class Graph(_Owner):
    def __init__(self, like: Stream) -> None:
        c = library()
        super().__init__(c.tilec_graph_create, c.tilec_graph_release, like.handle)

    def __len__(self) -> int:
        return int(library().tilec_graph_count(self.handle))

    @property
    def recorder(self) -> Stream:
        return _Recorder(self)

    def update(self, index: int, /, **named: Value) -> None:
        arguments, update = Arguments(**named), library().tilec_graph_update
        check(update(self.handle, c_size_t(index), arguments.array, arguments.count))

    def rewind(self) -> None:
        library().tilec_graph_rewind(self.handle)

    def replay(self, stream: Stream) -> None:
        check(library().tilec_graph_replay(stream.handle, self.handle))


class Event(_Owner):
    def __init__(self, device: Device) -> None:
        c = library()
        super().__init__(c.tilec_event_create, c.tilec_event_release, device.handle)

    def wait(self) -> None:
        check(library().tilec_event_wait(self.handle))

    def is_reached(self) -> bool:
        reached = c_int32()
        check(library().tilec_event_query(self.handle, byref(reached)))
        return bool(reached.value)

    def seconds_since(self, start: Event) -> float:
        seconds = c_double()
        check(library().tilec_event_seconds(start.handle, self.handle, byref(seconds)))
        return seconds.value


class Profile(_Owner):
    """Making one stops the device's profiling."""

    TABLE, TRACE = 1, 2

    def __init__(self, device: Device) -> None:
        c = library()
        super().__init__(c.tilec_profile_stop, c.tilec_profile_release, device.handle)

    def kernels(self) -> dict[str, KernelTime]:
        times = [KernelTime() for _ in range(library().tilec_profile_count(self.handle))]
        for index, time in enumerate(times):
            check(library().tilec_profile_kernel(self.handle, c_size_t(index), byref(time)))
        return {time.name.decode(): time for time in times}

    def text(self, form: int) -> str:
        made = c_void_p()
        check(library().tilec_profile_text(self.handle, form, byref(made)))
        text = ctypes.string_at(made).decode()
        library().tilec_free(made)
        return text


# ---- Buffers and tensors ----


class Buffer(_Owner):
    def __init__(
        self,
        device: Device,
        size: int,
        borrowed: int | None = None,
        keep: object = None,
        native: int | None = None,
    ) -> None:
        """`borrowed` is a host or CUDA address, and `keep` the object that owns that memory.

        `native` is a VkBuffer or an MTLBuffer, in which `borrowed` is then an offset.
        """
        c = library()
        options = structs.BufferOptions()
        if borrowed is not None or native:
            options.borrowed = ctypes.pointer(Memory(native, borrowed or 0))
        arguments = (device.handle, c_uint64(size), byref(options))
        super().__init__(c.tilec_buffer_create, c.tilec_buffer_release, *arguments, keep=keep)
        self.device = device
        self.size = size

    @staticmethod
    def of_addresses(device: Device) -> Buffer:
        c, buffer = library(), Buffer.__new__(Buffer)
        _Owner.__init__(buffer, c.tilec_buffer_of_addresses, c.tilec_buffer_release, device.handle)
        buffer.device, buffer.size = device, 2**64 - 1
        return buffer

    def expose(self) -> Memory:
        memory = Memory()
        check(library().tilec_buffer_expose(self.handle, byref(memory)))
        return memory

    def _copy(self, function: Any, data: Array, offset: int, stream: Stream | None) -> None:
        handles = ((stream or self.device.stream).handle, self.handle)
        address = c_void_p(data.ctypes.data)
        check(function(*handles, c_uint64(offset), address, c_size_t(data.nbytes)))

    def write(self, data: Array, offset: int = 0, stream: Stream | None = None) -> None:
        self._copy(library().tilec_buffer_write, np.ascontiguousarray(data), offset, stream)

    def read(self, offset: int = 0, size: int | None = None, stream: Stream | None = None) -> Array:
        data = np.empty(self.size - offset if size is None else size, np.uint8)
        self._copy(library().tilec_buffer_read, data, offset, stream)
        return data


@dataclasses.dataclass(frozen=True)
class Tensor:
    """A view of a buffer. dataclasses.replace() makes another."""

    buffer: Buffer | None
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    offset: int = 0  # in bytes

    @staticmethod
    def dense(buffer: Buffer | None, shape: Sequence[int], dtype: DTypeLike) -> Tensor:
        steps = itertools.accumulate(reversed(shape), lambda a, b: a * max(b, 1), initial=1)
        return Tensor(buffer, to_dtype(dtype), tuple(shape), tuple(steps)[-2::-1])

    @staticmethod
    def like(buffer: Buffer | None, array: Array, offset: int = 0) -> Tensor:
        if any(stride % array.itemsize for stride in array.strides):
            raise ValueError(f"the strides {array.strides} are not whole elements")
        strides = tuple(stride // array.itemsize for stride in array.strides)
        if array.size == 0:  # NumPy gives an empty array arbitrary strides
            strides = Tensor.dense(None, array.shape, array.dtype).strides
        return Tensor(buffer, array.dtype, array.shape, strides, offset)

    @property
    def span(self) -> int:
        """The bytes from the first element to the end of the last."""
        if any(stride < 0 for stride in self.strides):
            raise ValueError(f"the strides {self.strides} are not all non-negative")
        last = sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
        return 0 if 0 in self.shape else (last + 1) * self.dtype.itemsize

    def view_of(self, memory: Array) -> Array:
        """The elements that this view selects from a host copy of its buffer."""
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        strides = [stride * self.dtype.itemsize for stride in self.strides]
        return np.ndarray(self.shape, self.dtype, memory.data, self.offset, strides)

    def numpy(self, stream: Stream | None = None) -> Array:
        """A copy, made after the stream's earlier work."""
        assert self.buffer
        memory = self.buffer.read(self.offset, self.span, stream)
        return dataclasses.replace(self, offset=0).view_of(memory)

    def as_struct(self) -> structs.Tensor:
        handle = self.buffer.handle if self.buffer else None
        code, rank = _CODES[self.dtype], len(self.shape)
        return structs.Tensor(handle, self.offset, code, rank, self.shape, self.strides)


def storage(array: Array) -> Array:
    """The outermost array that this one is a view of."""
    owner, base = array, array.base
    while base is not None:
        if isinstance(base, np.ndarray):
            owner = base
        base = getattr(base, "base", None)
    return owner


def span_bytes(array: Array) -> Array:
    """The array's memory from its first element to its last, gaps included, without a copy."""
    size = Tensor.like(None, array).span
    if size == 0:
        return np.empty(0, np.uint8)
    first = array[(slice(0, 1),) * array.ndim + (None,)].reshape(1).view(np.uint8)
    return np.lib.stride_tricks.as_strided(first, (size,), (1,))


# ---- Modules, kernels and launches ----

Value = Tensor | int | float | str | np.dtype[Any] | np.generic | None


class Arguments:
    """Made once for any number of launches. A string is a type, and None leaves a tensor out."""

    def __init__(self, /, *positional: Value, **named: Value) -> None:
        self._values = [(None, value) for value in positional] + list(named.items())
        self.count = c_size_t(len(self._values))
        self.array = (structs.Arg * len(self._values))(
            *(structs.Arg(_encode(name), *self._tagged(value)) for name, value in self._values)
        )

    @staticmethod
    def _tagged(value: Value) -> tuple[int, structs.ArgValue]:
        if value is None:
            return 1, structs.ArgValue()
        if isinstance(value, Tensor):
            return 1, structs.ArgValue(tensor=ctypes.pointer(value.as_struct()))
        if isinstance(value, str | np.dtype):
            return 5, structs.ArgValue(type=_CODES[to_dtype(value)])
        number: Any = value.item() if isinstance(value, np.generic) else value
        if not isinstance(number, int):
            return 4, structs.ArgValue(real=number)
        if not -(2**63) <= number < 2**64:
            raise OverflowError(f"{number} does not fit 64 bits")
        if number >= 2**63:
            return 3, structs.ArgValue(unsigned_integer=number)
        return 2, structs.ArgValue(integer=number)


@dataclasses.dataclass(frozen=True)
class Param:
    name: str
    kind: ParamKind
    dtype: np.dtype[Any] | None
    rank: int
    optional: bool
    choices: tuple[str, ...]  # the names of an integer's values, from 0 up
    extents: tuple[str, ...]


class Module(_Owner):
    def __init__(
        self,
        source: str | bytes | None = None,
        path: str | Path | None = None,
        bundle: bytes | None = None,
    ) -> None:
        """Parses `source`, which `path` then only names; or else the file, or the bundle."""
        c = library()
        if bundle is not None:
            size = c_size_t(len(bundle))
            super().__init__(c.tilec_module_from_bundle, c.tilec_module_release, bundle, size, None)
        elif source is None:
            super().__init__(c.tilec_module_load, c.tilec_module_release, _encode(path), None)
        else:
            text = source.encode() if isinstance(source, str) else source
            options = byref(structs.ModuleOptions(path=_encode(path)))
            super().__init__(c.tilec_module_create, c.tilec_module_release, text, options)

    def kernel(self, name: str | None = None) -> Kernel:
        return Kernel(self, name)

    def kernel_names(self) -> list[str]:
        return _kernel_names(self.handle)

    def add_tuning(self, text: str) -> None:
        check(library().tilec_module_add_tuning(self.handle, text.encode()))


def _kernel_names(module: c_void_p | None) -> list[str]:
    names: list[str] = []
    while name := library().tilec_module_kernel_name(module, c_size_t(len(names))):
        names.append(name.decode())
    return names


class Kernel:
    def __init__(self, module: Module | None, name: str | None) -> None:
        self.module = module
        self.handle = c_void_p()
        owner = module.handle if module else None
        check(library().tilec_module_kernel(owner, _encode(name), byref(self.handle)))

    @functools.cached_property
    def params(self) -> list[Param]:
        params = []
        for index in range(library().tilec_kernel_param_count(self.handle)):
            info = structs.ParamInfo()
            check(library().tilec_kernel_param(self.handle, c_size_t(index), byref(info)))
            kind, dtype = ParamKind(info.kind), _DTYPES.get(info.type)
            names = itertools.takewhile(bool, info.choices) if info.choices else ()
            name, choices = info.name.decode(), tuple(map(bytes.decode, names))
            axes = tuple(map(bytes.decode, itertools.takewhile(bool, info.extents)))
            params.append(Param(name, kind, dtype, info.rank, bool(info.optional), choices, axes))
        return params

    def choice(self, param: str, name: str) -> int:
        """The number that a parameter takes for one of its named choices."""
        return next(each for each in self.params if each.name == param).choices.index(name)

    def output(self, name: str, /, **named: Value) -> Tensor:
        """The layout that the other arguments imply for an `out` tensor, with no buffer."""
        arguments, made = Arguments(**named), structs.Tensor()
        output = library().tilec_kernel_output
        check(output(self.handle, arguments.array, arguments.count, name.encode(), byref(made)))
        shape, strides = tuple(made.extents[: made.rank]), tuple(made.strides[: made.rank])
        return Tensor(None, _DTYPES[made.type], shape, strides)

    def emit(
        self,
        target: str,
        arguments: Arguments | None = None,
        options: Options | None = None,
        ir_after: str | None = None,
    ) -> str:
        return self.emit_bytes(target, arguments, options, ir_after).decode()

    def emit_bytes(
        self,
        target: str,
        arguments: Arguments | None = None,
        options: Options | None = None,
        ir_after: str | None = None,
    ) -> bytes:
        """For code that is not text, such as SPIR-V."""
        arguments = arguments or Arguments()
        how = structs.EmitOptions(ir_after=_encode(ir_after))
        if options is not None:
            how.compile = ctypes.pointer(options)
        code, size = c_void_p(), c_size_t()
        inputs = (self.handle, target.encode(), arguments.array, arguments.count, byref(how))
        check(library().tilec_emit(*inputs, byref(code), byref(size)))
        return _take_bytes(code, size)


class Bundle(_Owner):
    """One that is being built."""

    def __init__(self) -> None:
        super().__init__(library().tilec_bundle_create, library().tilec_bundle_release, None)

    def add(self, kernel: Kernel, target: str, /, **named: Value) -> None:
        arguments = Arguments(**named)
        inputs = (self.handle, kernel.handle, target.encode(), arguments.array, arguments.count)
        check(library().tilec_bundle_add(*inputs, None, None))

    def to_bytes(self) -> bytes:
        data, size = c_void_p(), c_size_t()
        check(library().tilec_bundle_bytes(self.handle, byref(data), byref(size)))
        return _take_bytes(data, size)


def _take_bytes(data: c_void_p, size: c_size_t) -> bytes:
    copy = ctypes.string_at(data, size.value)
    library().tilec_free(data)
    return copy


def operation(name: str) -> Kernel:
    """An operation of the built-in library."""
    return Kernel(None, name)


def operation_names() -> list[str]:
    return _kernel_names(None)
