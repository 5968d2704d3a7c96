"""Traces what gives a module other parameters: assignments, conversions, loading with `assign=True`, and copying."""

from __future__ import annotations

import threading
from typing import Any

from torch.compiler import is_dynamo_compiling
from torch.nn import Module, Parameter

from torchsan.trace import faults, listeners, threads
from torchsan.trace.bus import Broadcast
from torchsan.trace.private import Function, never_compiled


class _ThreadState(threading.local):
    """Whether this thread is replacing a module's parameters. What it does to the submodules is part of that."""

    is_replacing = False


_thread = _ThreadState()


@never_compiled
@faults.contained
def _emit(event: Broadcast[*tuple[Any, ...]], *payload: Any) -> None:
    if event.audience and threads.scopes():
        event.emit(*payload)


def replacing_parameters(original: Function) -> Function:
    """Wraps `Module._apply`, in which `to`, `double`, `to_empty` and the like all end."""

    def replace(self: Module, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or _thread.is_replacing:
            return original(self, *args, **kwargs)
        _emit(listeners.BEFORE_REPLACING_PARAMETERS, self)
        _thread.is_replacing = True
        try:
            result = original(self, *args, **kwargs)
        finally:
            _thread.is_replacing = False
        _emit(listeners.AFTER_REPLACING_PARAMETERS, self)
        return result

    return replace


def loading_parameters(original: Function) -> Function:
    """Wraps `load_state_dict`, which without `assign` only copies values into the parameters that are there."""
    replace = replacing_parameters(original)

    def load(self: Module, *args: Any, **kwargs: Any) -> Any:
        assigns = args[2] if len(args) > 2 else kwargs.get("assign")
        return (replace if assigns else original)(self, *args, **kwargs)

    return load


def registering_parameter(original: Function) -> Function:
    def register_parameter(self: Module, name: str, param: Parameter | None) -> None:
        original(self, name, param)
        if not is_dynamo_compiling() and not _thread.is_replacing:
            _emit(listeners.AFTER_PARAMETER_ASSIGNMENT, self, name)

    return register_parameter


def copying_parameter(original: Function) -> Function:
    def __deepcopy__(self: Parameter, memo: dict[int, Any]) -> Any:
        result = original(self, memo)
        if not is_dynamo_compiling():
            _emit(listeners.AFTER_PARAMETER_DEEPCOPY, self, memo)
        return result

    return __deepcopy__
