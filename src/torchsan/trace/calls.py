"""Traces each call into PyTorch's Python interface, through a function mode."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from threading import get_ident
from types import FrameType, FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.overrides import TorchFunctionMode

from torchsan.operators import Elements, Result, out_of_place_names
from torchsan.operators.families import VIEW_PROPERTIES
from torchsan.trace import faults, hooks, nodes, racing_saves, reads, threads, tracer
from torchsan.trace.bus import records_with_read_listeners
from torchsan.trace.dispatch_mode import MODE_SENSITIVE_CALLS, MODE_SENSITIVE_TANGENTS
from torchsan.trace.events import ANY_WRITING_CALL, Call, thread
from torchsan.trace.listeners import AFTER_ANY_CALL, AFTER_CALL, AFTER_NEW_NODES, BEFORE_CALL, CALL_FAILED, ON_READ
from torchsan.trace.private import CALLER, C, is_in_forward_mode, never_compiled, no_torch_function, sequence_number
from torchsan.trace.reads import readers
from torchsan.trace.sites import LIBRARY, here, owners
from torchsan.trace.storage_records import existing_record

# Calls that look at no element and hand out no alias, besides most properties.
_METADATA_CALLS = out_of_place_names(
    lambda row: row.elements is Elements.IGNORED and row.result is Result.NO_TENSOR and not row.is_property
)
_METADATA_CALLS |= {"_is_view", "_set_grad_enabled", "device"}
_METADATA_CALLS |= {"_record_function_enter_new", "_record_function_exit", "_RecordFunction"}
_ALIASING_PROPERTIES = VIEW_PROPERTIES | {"grad", "__cuda_array_interface__"}

# Common calls that write only to tensors of their own making. To trace those writes would be much of the cost.
_WRITES_ONLY_ITS_OWN_OUTPUTS = frozenset(
    {"conv1d", "conv2d", "conv3d", "cross_entropy", "dropout", "layer_norm", "linear", "matmul", "mean", "sum"}
    | {"add", "div", "mul", "sub", "multi_head_attention_forward", "scaled_dot_product_attention", "to", "contiguous"}
    | MODE_SENSITIVE_CALLS
)
_MAY_GO_UNTRACED = _WRITES_ONLY_ITS_OWN_OUTPUTS | MODE_SENSITIVE_TANGENTS
_ONLY_TENSORS = (Tensor,)
_GRADIENTS = frozenset({"grad", "grad="})
_BACKWARDS = frozenset({"backward", "grad"})

_before_audiences, _after_audiences = BEFORE_CALL.audiences, AFTER_CALL.audiences
_is_tracing = C._is_tracing
_names: dict[Any, str] = {}


def _name(function: Any) -> str:
    """What listeners call it; empty for a call that nobody needs to know of."""
    name: str = getattr(function, "__name__", "call")
    if name in ("__get__", "__set__"):
        field = getattr(function.__self__, "__name__", "") or getattr(function.__self__.fget, "__name__", "")
        spelling = field if name == "__get__" else f"{field}="
        name = spelling if field in _ALIASING_PROPERTIES else ""
    if len(_names) > 10_000:  # something makes new functions as it goes
        _names.clear()
    name = name.partition(".")[0]
    if name in _WRITES_ONLY_ITS_OWN_OUTPUTS and not _is_pytorchs(function):
        name = "call"  # someone else's function of that name
    name = _names[function] = "" if name in _METADATA_CALLS else name
    return name


def _is_pytorchs(function: Any) -> bool:
    return (getattr(function, "__module__", None) or "torch").startswith("torch")


class CallMode(TorchFunctionMode):
    """The function mode that turns each of a thread's calls into events, and notes the nodes that the call made."""

    def __init__(self) -> None:
        self._untraced, self._own_modes = tracer.current().untraced, tracer.current().own_modes

    @never_compiled
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if kwargs is None:
            kwargs = {}
        if is_compiling():
            return func(*args, **kwargs)
        try:
            name = _names.get(func)
            if name is None:
                name = _name(func)
            if types and name and types != _ONLY_TENSORS and not all(issubclass(each, Tensor) for each in types):
                name = "call"  # an object such as a LinearOperator takes the call over, and it may mean anything
            call = _call_of(func, name, args, kwargs, sys._getframe(CALLER)) if name else None
            if call is not None:
                writes = (name[-1] == "_" or bool(kwargs)) and call.target is not None
                if writes or name in _before_audiences:
                    _emit_before_call(call, writes)
                given = None if get_ident() == nodes.home else nodes.nodes_in((args, kwargs))
                is_traced = name not in _MAY_GO_UNTRACED or writes or _needs_tracing(name, types, self._own_modes)
        except Exception as error:
            reads.after_fault(error)
            call = None
        if call is None:
            return func(*args, **kwargs)

        if readers:
            func = partial(reads.call_with_readers, call, func)
        outer, thread.call = thread.call, call
        first = thread.first_sequence_number = sequence_number()
        if given:
            thread.given_nodes = given
        try:
            if is_traced:
                result = call.result = func(*args, **kwargs)
            else:
                with self._untraced():
                    result = call.result = func(*args, **kwargs)
        except Exception as error:
            if not _may_repeat(call, error, first):
                CALL_FAILED.emit(call, error)
                raise
            result = call.result = racing_saves.call_again(func, args, kwargs, call.target)
        finally:
            thread.call = outer
            end = thread.first_sequence_number = sequence_number()
            if given:
                thread.given_nodes = ()
        try:
            if end != first:
                if given is None:
                    nodes.record_at_home(call, first, end)
                    for listener in AFTER_NEW_NODES.audience:
                        if end > listener.next_node_wanted:
                            AFTER_NEW_NODES.emit_to((listener,), call)
                else:
                    nodes.record_elsewhere(call, first, end, given)
            if AFTER_ANY_CALL.audience:
                AFTER_ANY_CALL.emit(call)
            if name in _after_audiences and (audience := AFTER_CALL.audience_at(name, call.site)):
                AFTER_CALL.emit_to(audience, call)
            if records_with_read_listeners and not writes:
                _emit_reads(call)
        except Exception as error:
            faults.report(error)
        return result


def _call_of(func: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], caller: FrameType) -> Call | None:
    """The call that is about to be made; None if it is not to be an event."""
    if name in _GRADIENTS and not records_with_read_listeners and owners[caller.f_code.co_filename] == LIBRARY:
        return None  # optimizers ask for every gradient several times a step
    if type(func) is FunctionType and len(args) + len(kwargs) < _arity(func):
        _restore_arguments(func, len(args), kwargs, caller)
    if _is_tracing():  # looking at a shape would leave a mark in the trace
        return None
    return Call(name, args, kwargs, here(caller))


@faults.contained
def _may_repeat(call: Call, error: Exception, first_node: int) -> bool:
    return call.name not in _BACKWARDS and bool(racing_saves.may_repeat(error, call.target, first_node))


def _emit_before_call(call: Call, writes: bool) -> None:
    if records_with_read_listeners and writes:
        _emit_reads(call)
    if call.name in _before_audiences:
        BEFORE_CALL.emit_to(_before_audiences[call.name], call)
    if writes and ANY_WRITING_CALL in _before_audiences:
        BEFORE_CALL.emit_to(_before_audiences[ANY_WRITING_CALL], call)


def _needs_tracing(name: str, types: Any, own_modes: int) -> bool:
    """False if only PyTorch's own code will run: no subclass, mode or tangent formula that might write elsewhere."""
    if C._len_torch_function_stack() or C._len_torch_dispatch_stack() > own_modes:
        return True
    if types and tuple(types) != (Tensor,):
        return True
    if is_in_forward_mode():
        return not own_modes or name not in MODE_SENSITIVE_TANGENTS or hooks.is_protecting()
    return name not in _WRITES_ONLY_ITS_OWN_OUTPUTS


def _emit_reads(call: Call) -> None:
    with no_torch_function():
        for tensor in call.tensors():
            record = existing_record(tensor)
            if record is not None and record.read_listeners:
                ON_READ.emit_to(record.read_listeners, call, tensor, record)


def _arity(function: FunctionType) -> int:
    return function.__code__.co_argcount + function.__code__.co_kwonlyargcount


def _restore_arguments(function: FunctionType, positional: int, kwargs: dict[str, Any], caller: FrameType) -> None:
    """Some of PyTorch's functions forget an argument when they hand a call to a mode: `l1_loss` its `weight`."""
    frame, code = caller.f_back, function.__code__
    if frame is None or frame.f_code is not code or caller.f_code.co_name != "handle_torch_function":
        return
    for name in code.co_varnames[min(positional, code.co_argcount) : _arity(function)]:
        if name not in kwargs and name != "grad_variables":  # an old name, already merged into the new
            kwargs[name] = frame.f_locals[name]


def report_call(name: str, result: Any, /, *args: Any, **kwargs: Any) -> None:
    """Emit the events of a finished call that no mode sees."""
    try:
        if (name in _after_audiences or records_with_read_listeners or AFTER_ANY_CALL.audience) and threads.scopes():
            call = Call(name, args, kwargs, here())
            call.result = result
            AFTER_ANY_CALL.emit(call)
            AFTER_CALL.emit_to(AFTER_CALL.audience_at(name, call.site), call)
            if records_with_read_listeners and name != "Optimizer.add_param_group":  # which reads no element
                _emit_reads(call)
    except Exception as error:
        faults.report(error)


def stack() -> list[Any]:
    return list(map(C._get_function_stack_at, range(C._len_torch_function_stack())))


def _set_stack(modes: list[Any]) -> None:
    for _ in range(C._len_torch_function_stack()):
        C._pop_torch_function_stack()
    for mode in modes:
        C._push_on_torch_function_stack(mode)


@never_compiled
def start(*, below_others: bool = False) -> CallMode | None:
    """Trace this thread's calls; None if they are already. `below_others` lets the program's modes end first."""
    if C._len_torch_function_stack() and any(isinstance(mode, CallMode) for mode in stack()):
        return None
    own = CallMode()
    modes = stack()
    lowest = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)  # `set_default_device` insists on that place
    at = len(modes)
    if below_others:
        at = 1 if modes and modes[0] is lowest else 0
    _set_stack([*modes[:at], own, *modes[at:]])
    return own


@never_compiled
def stop(own: TorchFunctionMode) -> None:
    _set_stack([mode for mode in stack() if mode is not own])


class paused:
    """A context in which this thread's calls are not traced. Other modes stay as they are."""

    __slots__ = ("_modes",)

    def __enter__(self) -> None:
        modes = self._modes = stack()
        if len(modes) == 1 and isinstance(modes[0], CallMode):  # as it usually is, twice in each optimizer step
            C._pop_torch_function_stack()
        elif modes:
            _set_stack([mode for mode in modes if not isinstance(mode, CallMode)])

    def __exit__(self, *_: object) -> None:
        _set_stack(self._modes)
