"""Element types, and their names in other libraries."""

import enum
from typing import Any

import numpy as np

from ._errors import ArgumentError


class Type(enum.IntEnum):
    """An element type of the kernel language. The values are those of tilec_type."""

    bool = 1
    i8 = 2
    u8 = 3
    i16 = 4
    u16 = 5
    i32 = 6
    u32 = 7
    i64 = 8
    u64 = 9
    f8e4m3 = 10
    f8e5m2 = 11
    f16 = 12
    bf16 = 13
    f32 = 14
    f64 = 15

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        return STORAGE[self].itemsize

    def __repr__(self) -> str:
        return f"tilec.{self.name}"

    def __str__(self) -> str:
        return self.name

    def __format__(self, form: str) -> str:
        return format(self.name, form)


# The types that NumPy lacks: their names elsewhere, and the integers that can hold their bits.
NARROW = {
    Type.bf16: ("bfloat16", "u2"),
    Type.f8e4m3: ("float8_e4m3fn", "u1"),
    Type.f8e5m2: ("float8_e5m2", "u1"),
}

STORAGE: dict[Type, np.dtype[Any]] = {Type.bool: np.dtype(bool)}
STORAGE |= {t: np.dtype(bits) for t, (_, bits) in NARROW.items()}
STORAGE |= {t: np.dtype(f"{t.name[0]}{int(t.name[1:]) // 8}") for t in Type if t not in STORAGE}

# NumPy, ml_dtypes, PyTorch, CuPy and JAX agree on these.
LONG_NAMES = {t: NARROW[t][0] if t in NARROW else STORAGE[t].name for t in Type}

_BY_NAME = {name: t for t in Type for name in (t.name, LONG_NAMES[t], f"torch.{LONG_NAMES[t]}")}


def find_type(dtype: Any) -> Type | None:
    if isinstance(dtype, Type):
        return dtype
    if isinstance(dtype, np.dtype | type):
        return _BY_NAME.get(np.dtype(dtype).name)
    if isinstance(dtype, str) or type(dtype).__name__ == "dtype":
        return _BY_NAME.get(str(dtype))
    return None


def as_type(dtype: Any) -> Type:
    """The type that a Type, a name or another library's dtype stands for."""
    found = find_type(dtype)
    if found is None:
        raise ArgumentError(
            f"tilec has no element type {dtype}; the choices are {', '.join(Type.__members__)}"
        )
    return found
