"""The library's operations, whose plain calls PyTorch can differentiate and trace."""

import importlib
import sys
from typing import Any

from . import _core, _guests
from ._devices import Device, Stream
from ._kernels import Kernel


class Operation(Kernel):
    """The extension declines a call that PyTorch is watching, which then comes the long way."""

    def __call__(
        self,
        /,
        *args: Any,
        device: str | Device | None = None,
        stream: Stream | None = None,
        **named: Any,
    ) -> Any:
        if torch := sys.modules.get("torch"):
            if "dropout" in named and self.name == "attention":
                draw_seed(torch, args[0] if args else named.get("q"), named)
            if torch.compiler.is_dynamo_compiling():
                from . import _dynamo

                if _dynamo.can_trace(self, args, named, device, stream):
                    return _dynamo.call(
                        self.name, self._options, device, *args, **_dynamo.spelt(named)
                    )
        outputs = _core.launch(self._handle, args, named, device, stream, None)
        if outputs is not NotImplemented:
            return outputs
        return self._go_long_way(named, device, stream)

    @_guests.eagerly
    def _go_long_way(
        self, named: dict[str, Any], device: str | Device | None, stream: Stream | None
    ) -> Any:
        if _guests.tensors_among(named.values()):
            calls = importlib.import_module("._calls", __package__)
            if calls.concerns_pytorch(self, named, stream):
                return calls.plain_call(self, named, device, stream)
        return self._visit(named, device, stream)


def draw_seed(torch: Any, q: Any, named: dict[str, Any]) -> None:
    """From PyTorch's generator, so that its seeds and its checkpoints repeat the dropout."""
    if isinstance(q, torch.Tensor) and named["dropout"] and named.get("seed") is None:
        named["seed"] = torch.randint(2**31 - 1, q.shape[:-3], dtype=torch.int32, device=q.device)
