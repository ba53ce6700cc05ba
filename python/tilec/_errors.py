"""An exception for each status of the C library."""

import warnings
from typing import NoReturn


class Error(Exception):
    """What tilec raises. The classes below it say what kind of thing went wrong."""

    __module__ = "tilec"

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.__module__ = "tilec"


class ArgumentError(Error, ValueError):
    """The arguments do not suit the call, or a kernel's `require` is false."""


class AutogradError(ArgumentError, RuntimeError):
    """PyTorch wants a derivative that a kernel does not have."""


class CompileError(Error):
    """The source is wrong. The message shows the line, with a caret."""


class UnsupportedError(Error):
    """The device lacks a type or a feature, or the kernel's tiles do not fit it."""


class OutOfMemoryError(Error, MemoryError):
    """The device or the host has too little memory, or a stream's scratch limit is too low."""


class DeviceError(Error):
    """There is no such device, its driver failed, or the simulator found a fault."""


class FileError(Error, OSError):
    """A file cannot be read or written."""


class KernelAssertionError(Error, AssertionError):
    """A kernel's `assert` failed."""


class KernelWarning(UserWarning):
    """A kernel compiles, but hardly means what its author had in mind."""

    __module__ = "tilec"


_BY_STATUS: dict[int, type[Error]] = {
    1: ArgumentError,
    2: CompileError,
    3: UnsupportedError,
    4: UnsupportedError,
    5: OutOfMemoryError,
    6: DeviceError,
    7: DeviceError,
    8: FileError,
    9: KernelAssertionError,
}


def fail(status: int, message: str) -> NoReturn:
    """The extension calls this."""
    raise _BY_STATUS.get(status, Error)(message)


def warn(message: bytes) -> None:
    """And this, from within a kernel's method."""
    warnings.warn(message.decode(errors="backslashreplace"), KernelWarning, stacklevel=3)
