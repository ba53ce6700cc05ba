"""What torch.compile's front end sees of a plain call. Only a trace imports this, which is slow."""

from typing import Any

import torch

from . import _calls, _core
from ._kernels import Kernel
from ._types import Type


def can_trace(
    kernel: Kernel, args: tuple[Any, ...], named: dict[str, Any], device: Any, stream: Any
) -> bool:
    """Any other call breaks the graph, and runs as it would outside."""
    values = [*args, *named.values()]
    kinds = torch.Tensor, int, float, str, torch.dtype, Type, type(None)
    return (
        stream is None
        and isinstance(device, str | None)
        and all(isinstance(value, kinds) for value in values)
        and any(isinstance(value, torch.Tensor) for value in values)
        and _calls.only_returns(kernel, named)
    )


def spelt(named: dict[str, Any]) -> dict[str, Any]:
    """A graph would keep only the number of a Type."""
    return {key: it.name if isinstance(it, Type) else it for key, it in named.items()}


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def call(name: str, options: Any, device: str | None, /, *args: Any, **named: Any) -> Any:
    kernel = _calls.find_operation(name, tuple(options))
    _core.name_arguments(kernel._handle, args, named)
    return _calls.plain_call(kernel, named, device, None)
