"""Compiles and runs MSL text with the stand-in, and no driver: shader.h, for Python."""

import ctypes
import functools
from ctypes import POINTER, byref, c_bool, c_char_p, c_int, c_size_t, c_uint32, c_void_p

import harness

SLOTS = 31


class ShaderError(Exception):
    pass


class Options(ctypes.Structure):
    _fields_ = [("language_version", c_uint32), ("fast_math", c_bool)]


class Function(ctypes.Structure):
    _fields_ = [
        ("name", c_char_p),
        ("max_threads", c_int),
        ("threadgroup_bytes", c_int),
        ("slots", c_uint32),
    ]


class Binding(ctypes.Structure):
    _fields_ = [("memory", c_void_p), ("bytes", c_size_t), ("offset", c_size_t)]


class Dispatch(ctypes.Structure):
    _fields_ = [
        ("slots", Binding * SLOTS),
        ("threadgroup_lengths", c_size_t * SLOTS),
        ("groups", c_size_t * 3),
        ("threads", c_size_t * 3),
    ]


@functools.cache
def standin():
    harness.tool("clang")
    library = harness.standin()
    library.shader_compile.restype = c_void_p
    library.shader_find.restype = POINTER(Function)
    library.shader_run.restype = c_bool
    return library


def three(extents):
    return (c_size_t * 3)(*([extents, 1, 1] if isinstance(extents, int) else extents))


class Library:
    """Lives until the process ends, as do the texts of errors."""

    def __init__(self, text, version=(3, 1)):
        error = c_char_p()
        options = Options(version[0] << 16 | version[1], False)
        self.handle = c_void_p(standin().shader_compile(text.encode(), options, byref(error)))
        if not self.handle:
            raise ShaderError(error.value.decode())

    def find(self, name):
        found = standin().shader_find(self.handle, name.encode())
        return found.contents if found else None

    def run(self, name, *arrays, groups=1, threads=32, threadgroup_lengths=()):
        """The arrays go in the slots from 0 on, and are changed in place."""
        dispatch = Dispatch(groups=three(groups), threads=three(threads))
        for slot, array in enumerate(arrays):
            dispatch.slots[slot] = Binding(array.ctypes.data, array.nbytes, 0)
        dispatch.threadgroup_lengths[: len(threadgroup_lengths)] = threadgroup_lengths
        error = c_char_p()
        if not standin().shader_run(byref(self.find(name)), byref(dispatch), byref(error)):
            raise ShaderError(error.value.decode())
