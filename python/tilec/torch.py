"""Kernels as PyTorch custom operations, for autograd, torch.compile and CUDA graphs."""

import functools
import hashlib
import pickle
import re
import uuid
import weakref
from collections.abc import Callable
from typing import Any

import torch

from . import _autograd, _calls, _core, _guests, _symbolic  # noqa: F401 (defines tilec::call)
from ._backward import Backward, BackwardFunction, BackwardKernel
from ._custom_ops import CustomOp, Named, torch_type, unused_name
from ._errors import ArgumentError, AutogradError
from ._kernels import Kernel
from ._modules import Module
from ._parameters import Parameter
from ._types import Type

__all__ = ["register"]


def register(
    kernel: Kernel | Module,
    name: str | None = None,
    /,
    *,
    backward: Kernel | Module | Callable[..., Any] | None = None,
    **fixed: Any,
) -> torch.library.CustomOpDef:
    """Makes a kernel the operation "namespace::name"; by default "tilec::" and its own name.

    The operation takes the kernel's parameters but for its `out` tensors, which it returns. It is
    declared to mutate the `inout` ones. `fixed` are arguments for every call: types, `tune`
    choices, scalars, or True for an optional output.

    `backward` gets its arguments by name: any of the kernel's own, and grad_Y for each output Y.
    A kernel writes grad_X, which starts as zeros, for each input X that has one. A function
    returns the gradients of the input tensors, in order.
    """
    kernel = kernel._only() if isinstance(kernel, Module) else kernel
    backward = backward._only() if isinstance(backward, Module) else backward
    return _Registered(name or unused_name(kernel.name), kernel, backward, fixed, uuid.uuid4().hex)


_by_token: weakref.WeakValueDictionary[str, "_Registered"] = weakref.WeakValueDictionary()


def _restore(token: str, kernel: Kernel, backward: Any, fixed: Named) -> "_Registered":
    """In another process it takes a name of its own, and so replaces no other operation."""
    known = _by_token.get(token)
    return known or _Registered(unused_name(kernel.name), kernel, backward, fixed, token)


def _open_extents(inputs: list[Parameter], outputs: list[Parameter], fixed: Named) -> list[str]:
    decided = {text for p in inputs for text in (p.name, *p.extents)} | fixed.keys()
    texts = (text for p in outputs for text in p.extents)
    return list(dict.fromkeys(t for t in texts if t.isidentifier() and t not in decided))


class _Registered(CustomOp):
    def __init__(self, name: str, kernel: Kernel, backward: Any, fixed: Named, token: str) -> None:
        if not re.fullmatch(r"\w+::\w+", name):
            raise ArgumentError(f"an operation's name is 'namespace::name', not {name!r}")
        self._kernel, self._fixed = kernel, fixed
        self._recipe = token, kernel, backward, fixed
        returned = [p for p in kernel.parameters if p.kind == "out"]
        returned = [p for p in returned if fixed.get(p.name) or not p.optional]
        self._outputs = outputs = [p.name for p in returned]
        inputs = [p for p in kernel.parameters if p.kind != "out" and p.name not in fixed]
        if not kernel._is_operation:  # an extent that only outputs have is an argument too
            extents = _open_extents(inputs, returned, fixed)
            inputs += [Parameter(name, "scalar", Type.i32, (), False, ()) for name in extents]
        self._has_tensor = any(p.is_tensor and not p.optional for p in inputs)
        self._constants = _guests.tensors_among(fixed.values())

        mutates = any(p.kind == "inout" for p in inputs)
        why = f"{kernel.name} has an inout tensor, so PyTorch allows it no backward"
        if backward is None:
            self._backward = Backward(kernel, inputs, outputs)
        elif mutates:
            raise ArgumentError(why)
        elif isinstance(backward, Kernel):
            self._backward = BackwardKernel(backward, kernel, inputs, outputs)
        else:
            self._backward = BackwardFunction(backward, kernel, inputs, outputs)

        super().__init__(name, inputs, len(outputs), self._run, self._trace, why)
        if outputs and not mutates:
            self._backward.attach(self, fixed)
        _by_token[token] = self

    def _allocate(self, named: Named) -> list[torch.Tensor]:
        given = None if self._has_tensor else named.pop("device", None)
        where = next((it.device for it in named.values() if isinstance(it, torch.Tensor)), given)
        forms = _symbolic.output_forms(self._kernel, self._fixed | named)
        return [torch.empty(shape, dtype=torch_type(t), device=where) for t, shape in forms]

    def _run(self, named: Named) -> Any:
        if self._has_tensor:
            return self._kernel._fill(self._fixed | named, ())
        outputs = dict(zip(self._outputs, self._allocate(named), strict=True))
        return self._kernel._fill(self._fixed | named | outputs, outputs)

    def _trace(self, named: Named) -> Any:
        self._tag_caches()
        made = self._allocate(named) if self._outputs else []
        return tuple(made) if len(made) > 1 else next(iter(made), None)

    def _under_autograd(self, keys: Any, *args: Any, **named: Any) -> Any:
        if any(map(_autograd.is_differentiated, self._constants)):
            raise AutogradError(
                f"a tensor that was given to register needs a gradient; pass it in each call of "
                f"{self._qualname} instead"
            )
        return super()._under_autograd(keys, *args, **named)

    @functools.cached_property
    def _digest(self) -> str:
        """Of all that decides what a tracer records for the operation, and for its backward."""
        facts = _core.VERSION, self._kernel, repr(self._fixed), self._backward.describe()
        return hashlib.sha256(pickle.dumps(facts)).hexdigest()[:32]

    def _tag_caches(self) -> None:
        """torch.compile's caches know an operation only by its name. They are consulted just after
        it is traced, and take this tag into their keys."""
        config = getattr(torch.compiler, "config", None)
        if config and hasattr(config, "cache_key_tag"):
            others = re.sub(rf"<{self._qualname} \w+>", "", config.cache_key_tag)
            if (own := f"<{self._qualname} {self._digest}>") not in config.cache_key_tag:
                config.cache_key_tag = others + own

    def __deepcopy__(self, memo: object) -> "_Registered":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, self._recipe
