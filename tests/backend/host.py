"""ggml's C interface through ctypes, as a program that loads the back end would use it."""

import ctypes
import functools

import numpy as np

import harness

PROGRAMS = harness.BUILD / "ggml/bin"
PLUG_IN = harness.BUILD / "ggml/libggml-tilec.so"


class Parameters(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("memory", ctypes.c_void_p), ("lazy", ctypes.c_bool))


def _as_c(value):
    """Integers and pointers both travel as 64 bits."""
    if isinstance(value, float):
        return ctypes.c_float(value)
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    return ctypes.c_int64(value) if isinstance(value, int) else value


class Ggml:
    """`ggml.add(...)` calls ggml_add, and gives an integer or a pointer as an int."""

    def __init__(self):
        self.library = ctypes.CDLL(PROGRAMS / "libggml.so", ctypes.RTLD_GLOBAL)
        assert self.backend_load(str(PROGRAMS / "libggml-cpu.so"))
        self.plug_in = self.backend_load(str(PLUG_IN))

    def __getattr__(self, name):
        function = getattr(self.library, f"ggml_{name}")
        function.restype = ctypes.c_int64
        return lambda *values: function(*map(_as_c, values))

    def context(self):
        return Context(self, self.init(Parameters(1 << 22, None, True)))

    def write(self, tensor, array):
        self.backend_tensor_set(tensor, np.ascontiguousarray(array), 0, array.nbytes)

    def read(self, tensor):
        values = np.empty(self.nelements(tensor), np.float32)
        self.backend_tensor_get(tensor, values, 0, values.nbytes)
        return values


class Context:
    """The same, for the functions whose first argument is a context."""

    def __init__(self, ggml, pointer):
        self.ggml, self.pointer = ggml, pointer

    def __getattr__(self, name):
        return functools.partial(getattr(self.ggml, name), self.pointer)

    def tensor(self, kind, *shape):
        """The shape is in NumPy's order."""
        return self.new_tensor(int(kind), len(shape), np.int64(shape[::-1]))
