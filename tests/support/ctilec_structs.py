"""The structs and callbacks of tilec.h, as ctypes lays them out. ctilec.py makes the calls."""

import ctypes
from ctypes import (
    POINTER,
    c_char_p,
    c_double,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from typing import Any, ClassVar

MAX_RANK = 8


class _Sized(ctypes.Structure):
    _fields_: ClassVar[list[tuple[str, Any]]] = [("size", c_size_t)]

    def __init__(self, **members: object) -> None:
        super().__init__(size=ctypes.sizeof(self), **members)


Print = ctypes.CFUNCTYPE(None, c_void_p, c_char_p)


class DeviceInfo(_Sized):
    _fields_ = [
        ("name", c_char_p),
        ("description", c_char_p),
        ("target", c_char_p),
        ("memory_bytes", c_uint64),
        ("cores", c_uint32),
    ]


class Statistics(_Sized):
    _fields_ = [
        ("compilations", c_uint64),
        ("loads", c_uint64),
        ("used_bytes", c_uint64),
        ("kept_bytes", c_uint64),
        ("interpreted", c_uint64),
    ]


class Memory(ctypes.Structure):
    _fields_ = [("object", c_void_p), ("address", c_uint64)]


Allocate = ctypes.CFUNCTYPE(c_int, c_void_p, c_uint64, POINTER(Memory))
Release = ctypes.CFUNCTYPE(None, c_void_p, c_uint64, Memory)
Work = ctypes.CFUNCTYPE(None, c_void_p)
Parallel = ctypes.CFUNCTYPE(c_int, c_void_p, Work, c_void_p, c_int64)
Interrupted = ctypes.CFUNCTYPE(c_int, c_void_p)


class DeviceOptions(_Sized):
    _fields_ = [
        ("pool_limit", c_uint64),
        ("allocate", Allocate),
        ("release", Release),
        ("user", c_void_p),
        ("vulkan", c_void_p),
        ("threads", c_int64),
        ("interrupted", Interrupted),
        ("parallel", Parallel),
    ]


class KernelTime(_Sized):
    _fields_ = [
        ("name", c_char_p),
        ("launches", c_uint64),
        ("seconds", c_double),
        ("least_seconds", c_double),
        ("most_seconds", c_double),
    ]


class StreamOptions(_Sized):
    _fields_ = [
        ("borrowed", POINTER(c_void_p)),
        ("print", Print),
        ("print_user", c_void_p),
        ("scratch_limit", c_uint64),
    ]


class BufferOptions(_Sized):
    _fields_ = [("borrowed", POINTER(Memory))]


class ModuleOptions(_Sized):
    _fields_ = [("path", c_char_p)]


class ParamInfo(_Sized):
    _fields_ = [
        ("name", c_char_p),
        ("kind", c_int),
        ("type", c_int),
        ("rank", c_int32),
        ("optional", c_int32),
        ("choices", POINTER(c_char_p)),
        ("extents", c_char_p * (MAX_RANK + 1)),
    ]


FAST_MATH, TF32 = 2, 16  # of Options.flags


class Options(_Sized):
    """How to compile: Options(threads=128, stages=3)."""

    _fields_ = [
        ("threads", c_int32),
        ("stages", c_int32),
        ("flags", ctypes.c_uint32),
        ("optimization", c_int),
        ("zeroed", ctypes.c_uint64),
        ("warn", ctypes.CFUNCTYPE(None, c_void_p, c_char_p)),
        ("warn_user", c_void_p),
    ]


class EmitOptions(_Sized):
    _fields_ = [("compile", POINTER(Options)), ("ir_after", c_char_p)]


class Trial(_Sized):
    _fields_ = [
        ("kernel", c_char_p),
        ("choices", c_char_p),
        ("outcome", c_int),
        ("reason", c_char_p),
        ("seconds", c_double),
        ("best_seconds", c_double),
    ]


TrialProgress = ctypes.CFUNCTYPE(c_int, c_void_p, POINTER(Trial))


class TuneOptions(_Sized):
    _fields_ = [
        ("compile", POINTER(Options)),
        ("path", c_char_p),
        ("seconds", c_double),
        ("tolerance", c_double),
        ("progress", TrialProgress),
        ("progress_user", c_void_p),
    ]


Progress = ctypes.CFUNCTYPE(c_int, c_void_p, c_int64, c_int64)


class StreamedOptions(_Sized):
    _fields_ = [
        ("chunk_bytes", c_uint64),
        ("convert_to", c_int),
        ("progress", Progress),
        ("progress_user", c_void_p),
    ]


class Tuned(_Sized):
    table = ""
    _fields_ = [
        ("seconds_before", c_double),
        ("seconds_after", c_double),
        ("complete", c_int32),
        ("_table", c_void_p),
    ]


class Tensor(ctypes.Structure):
    _fields_ = [
        ("buffer", c_void_p),
        ("offset", c_uint64),
        ("type", c_int),
        ("rank", c_int32),
        ("extents", c_int64 * MAX_RANK),
        ("strides", c_int64 * MAX_RANK),
    ]


class ArgValue(ctypes.Union):
    _fields_ = [
        ("tensor", POINTER(Tensor)),
        ("integer", c_int64),
        ("unsigned_integer", c_uint64),
        ("real", c_double),
        ("type", c_int),
    ]


class Arg(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("kind", c_int), ("value", ArgValue)]
