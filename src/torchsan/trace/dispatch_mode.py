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

from torchsan.trace import faults
from torchsan.trace.events import tensors_in
from torchsan.trace.introspection import UncompiledDispatchMode
from torchsan.trace.private import (
    C,
    count_dispatch_modes,
    dispatch_modes,
    has_own_dispatch,
    never_compiled,
    no_torch_function,
    running_node,
    version_of,
)
from torchsan.trace.wrapped_numbers import taking_numbers
from torchsan.trace.write_operators import WritingOperator, may_write

# Under any mode, these take a path whose last bits or errors differ. None of them writes to an argument.
MODE_SENSITIVE_CALLS = frozenset(
    {"linalg_svdvals", "linalg_eigvalsh", "linalg_eigvals", "linalg_cond", "linalg_matrix_rank"}
    | {"linalg_norm", "linalg_matrix_norm", "norm", "nuclear_norm", "quantile", "nanquantile", "cov"}
)
MODE_SENSITIVE_TANGENTS = frozenset({"softmax", "softmin", "log_softmax", "logsumexp"})
"""In forward-mode AD these overwrite what they have saved, but not under a mode, which would hide the error."""
_MODE_SENSITIVE_NODES = frozenset({"ProdBackward0", "ProdBackward1"})

_Call = Callable[..., Any]
_handlers: dict[Any, tuple[_Call, WritingOperator | None]] = {}


class _LastError(threading.local):
    """The text of what an operator last raised under the mode in this thread. TorchScript would lose it."""

    text = ""


last_error = _LastError()


class WriteMode(UncompiledDispatchMode):
    """The dispatch mode that hands each writing operator to its `WritingOperator`, and passes the others on."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # else torch.compile leaves every function uncompiled

    @classmethod
    def is_infra_mode(cls) -> bool:
        return True  # the same, for older releases

    @never_compiled
    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        try:
            call, operator = _handlers.get(func) or _handlers.setdefault(func, _handler_for(func))
            goes_to_a_subclass = types and _goes_to_a_subclass(func, args, kwargs)
        except Exception as error:
            faults.report_untraced(error)
            call, operator, goes_to_a_subclass = func, None, False
        if goes_to_a_subclass:
            # If a mode declines, the subclass's handler runs under it, and so shows what it does to plain tensors.
            if operator is None:
                return NotImplemented
            call = partial(_declining, call)
        try:
            with no_torch_function():
                return operator.run(call, args, kwargs, is_below_autograd=True) if operator else call(*args, **kwargs)
        except Exception as error:
            last_error.text = str(error)
            raise


class _DecliningMode(WriteMode):
    """Declines the first operator that it sees, whose writes have been emitted already."""

    _has_declined = False

    @never_compiled
    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if self._has_declined:
            return super().__torch_dispatch__(func, types, args, kwargs)
        self._has_declined = True
        return NotImplemented


def _goes_to_a_subclass(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether the next to see the operator is a subclass, and not another mode."""
    with no_torch_function():
        has_subclass = any(map(has_own_dispatch, tensors_in((args, kwargs))))
    return has_subclass and hasattr(func, "_schema") and not dispatch_modes()


def _declining(call: _Call, *args: Any, **kwargs: Any) -> Any:
    return call_under(_DecliningMode(), call, args, kwargs)  # type: ignore[no-untyped-call]


def call_under(mode: WriteMode, call: _Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Entering the mode would also set flags of the whole process."""
    C._push_on_torch_dispatch_stack(mode)
    try:
        return call(*args, **kwargs)
    finally:
        C._pop_torch_dispatch_stack(None)


def _handler_for(func: Any) -> tuple[_Call, WritingOperator | None]:
    """How to call an operator, and what it writes."""
    schema = getattr(func, "_schema", None)  # `torch.cond` and its like have none
    call: _Call = func
    if schema is None:
        return call, None
    has_version_kernel = partial(func.has_kernel_for_dispatch_key, torch.DispatchKey.ADInplaceOrView)
    if schema.name.startswith("aten::_foreach_") and schema.name.endswith("_"):
        call = partial(_moving_versions, func)
    elif func.namespace not in ("aten", "prim", "profiler") and not has_version_kernel():
        call = partial(_letting_versions_move, func)
    operator = WritingOperator(schema, has_version_kernel) if may_write(schema) else None
    if func.namespace == "aten":  # the prims take numbers as they are
        call = taking_numbers(call, schema)
    return call, operator if operator and operator.targets else None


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

    __slots__ = ("_taken",)

    def __init__(self) -> None:
        self._taken: list[WriteMode | None] = []

    def __enter__(self) -> None:
        count = count_dispatch_modes()
        is_on_top = count and isinstance(C._get_dispatch_stack_at(count - 1), WriteMode)
        self._taken.append(C._pop_torch_dispatch_stack(None) if is_on_top else None)

    def __exit__(self, *_: object) -> None:
        if (mode := self._taken.pop()) is not None:
            C._push_on_torch_dispatch_stack(mode)


class PortableTracer:
    """A `WriteTracer` that keeps a `WriteMode` on each traced thread."""

    name = "portable"
    method = "a dispatch mode"
    own_modes = 1

    def __init__(self) -> None:
        self._thread = threading.local()
        self._entered: list[WriteMode] = []

    def register_new(self) -> None:
        """A mode sees new operators by itself."""

    def is_on(self) -> bool:
        return any(isinstance(mode, WriteMode) for mode in dispatch_modes())

    def start(self) -> None:
        mode = self._thread.mode = WriteMode()  # type: ignore[no-untyped-call]
        # Entering saves flags of the whole process, which threads that leave in another order would restore wrongly.
        if self._entered:
            C._push_on_torch_dispatch_stack(mode)
        else:
            self._entered.append(mode.__enter__())  # type: ignore[no-untyped-call]

    def stop(self) -> None:
        mode, modes = self._thread.mode, dispatch_modes()
        if mode not in modes:
            return
        above = [C._pop_torch_dispatch_stack(None) for _ in modes[modes.index(mode) + 1 :]]  # blocks end in any order
        if mode in self._entered:
            self._entered.remove(mode)
            mode.__exit__(None, None, None)
        else:
            C._pop_torch_dispatch_stack(None)
        for each in reversed(above):
            C._push_on_torch_dispatch_stack(each)

    def untraced(self) -> _Paused:
        return _Paused()


def leave_sensitive_node() -> None:
    """Take the mode off for the rest of the running backward node, if it would change that node's last bits.

    The engine restores the stack of modes after each node.
    """
    node = running_node()
    if node is not None and node.name() in _MODE_SENSITIVE_NODES:
        _Paused().__enter__()
