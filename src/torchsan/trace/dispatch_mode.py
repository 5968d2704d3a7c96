"""The portable way of tracing writes: a dispatch mode, which is PyTorch's documented way to see every operator.

It knows no dispatch key and registers nothing, so a release that rearranges the dispatcher does not stop it. The price
is a Python call for every operator, and a few operators that compute in another way under any mode.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import increment_version
from torch.utils._python_dispatch import TorchDispatchMode

from torchsan.trace.events import tensors_in
from torchsan.trace.private import C, dispatch_modes, never_compiled, no_torch_function, running_node, version_of
from torchsan.trace.write_operators import WritingOperator, may_write

# Under any mode, these take a path whose last bits differ. None of them writes to an argument.
MODE_SENSITIVE_CALLS = frozenset({"linalg_svdvals", "linalg_eigvalsh", "linalg_eigvals"})
MODE_SENSITIVE_TANGENTS = frozenset({"softmax", "softmin", "log_softmax", "logsumexp"})
"""In forward-mode AD these overwrite what they have saved, but not under a mode, which would hide the error."""
_MODE_SENSITIVE_NODES = ("ProdBackward",)

_Handler = Callable[..., Any]
_handlers: dict[Any, _Handler] = {}


class _LastError(threading.local):
    text = ""


last_error = _LastError()
"""What an operator last raised under the mode. TorchScript would lose it."""


class WriteMode(TorchDispatchMode):
    """Tells of the writes among the operators that it sees."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # else torch.compile leaves every function uncompiled

    @classmethod
    def is_infra_mode(cls) -> bool:
        return True  # the same, for older releases

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # `never_compiled` does that, without importing the compiler

    @never_compiled
    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        handler = _handlers.get(func)
        if handler is None:
            handler = _handlers[func] = _handler_for(func)
        try:
            with no_torch_function():
                return handler(*args, **(kwargs or {}))
        except Exception as error:
            last_error.text = str(error)
            raise


def _handler_for(func: Any) -> _Handler:
    schema = getattr(func, "_schema", None)  # `torch.cond` and its like have none
    call: _Handler = func
    if schema is None:
        return call
    has_version_kernel = partial(func.has_kernel_for_dispatch_key, torch.DispatchKey.ADInplaceOrView)
    if func.namespace == "aten" and schema.name.startswith("aten::_foreach_") and schema.name.endswith("_"):
        call = partial(_moving_versions, func)
    elif func.namespace not in ("aten", "prim", "profiler") and not has_version_kernel():
        call = partial(_letting_versions_move, func)
    operator = WritingOperator(schema, has_version_kernel) if may_write(schema) else None
    if operator is None or not operator.targets:
        return call
    return lambda *args, **kwargs: operator.run(call, args, kwargs, is_below_autograd=True)


def _moving_versions(func: Any, targets: list[Tensor], *args: Any, **kwargs: Any) -> Any:
    """On its slow path a foreach operator leaves the versions to the operators inside, which under a mode move none."""
    versions = [version_of(each) for each in tensors_in(targets)]
    result = func(targets, *args, **kwargs)
    increment_version([each for each, old in zip(targets, versions, strict=True) if version_of(each) == old >= 0])
    return result


def _letting_versions_move(func: Any, *args: Any, **kwargs: Any) -> Any:
    """The same holds for a custom operator, but only running it shows what it would move."""
    include = getattr(C, "_SetExcludeDispatchKeyGuard", None)
    with include(torch.DispatchKey.ADInplaceOrView, False) if include else nullcontext():
        return func(*args, **kwargs)


class _Paused:
    """Takes our mode off for a while, if no other lies above it."""

    __slots__ = ("_mode",)

    def __enter__(self) -> None:
        modes = dispatch_modes()
        self._mode = C._pop_torch_dispatch_stack(None) if modes and isinstance(modes[-1], WriteMode) else None

    def __exit__(self, *_: object) -> None:
        if self._mode is not None:
            C._push_on_torch_dispatch_stack(self._mode)


class PortableTracer:
    """A `WriteTracer` that keeps a `WriteMode` on each traced thread."""

    name = "portable"
    method = "a dispatch mode"
    own_modes = 1

    def __init__(self) -> None:
        self._thread = threading.local()

    def register_new(self) -> None:
        """A mode sees new operators by itself."""

    def is_on(self) -> bool:
        return any(isinstance(mode, WriteMode) for mode in dispatch_modes())

    def start(self) -> None:
        self._thread.mode = WriteMode().__enter__()  # type: ignore[no-untyped-call]

    def stop(self) -> None:
        mode, modes = self._thread.mode, dispatch_modes()
        if mode not in modes:
            return
        above = [C._pop_torch_dispatch_stack(None) for _ in modes[modes.index(mode) + 1 :]]  # blocks end in any order
        mode.__exit__(None, None, None)
        for each in reversed(above):
            C._push_on_torch_dispatch_stack(each)

    def untraced(self) -> _Paused:
        return _Paused()


def leave_sensitive_node() -> None:
    """Take the mode off for the rest of the running backward node, if it would change that node's last bits.

    The engine restores the stack of modes after each node.
    """
    node = running_node()
    if node is not None and node.name().startswith(_MODE_SENSITIVE_NODES):
        _Paused().__enter__()
