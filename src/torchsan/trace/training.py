"""Traces backward passes and optimizer steps, but not the writes of a step that can overwrite no saved tensor."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.optim import Optimizer

from torchsan.trace import (
    bus,
    calls,
    events,
    faults,
    hook_stack,
    listeners,
    mode_stack,
    node_names,
    nodes,
    threads,
    tracer,
)
from torchsan.trace.call_events import report_call
from torchsan.trace.call_names import BACKWARDS
from torchsan.trace.events import Backward, Step, tensors_in, thread
from torchsan.trace.locking import lock
from torchsan.trace.private import Function, is_in_backward, never_compiled, no_torch_function
from torchsan.trace.sites import CallSite, here, stack_key
from torchsan.trace.storage_records import existing_record
from torchsan.trace.threads import this_thread

SWITCHED_OFF = "a mode that began before the block ended inside it, which switched the tracing of writes off"


class LiveSaveToken:
    """Held by each live save. While there is none, an optimizer's many writes need not be traced one by one.

    PyTorch itself keeps some graphs whose backward has failed: until the next backward, or for good if a tensor leads
    back to the node that saved it, as after `h += layer(h)`. Their saves count as alive, which only costs time.
    """


_live_save_token: Callable[[], LiveSaveToken | None] = weakref.ref(LiveSaveToken())


def live_save_token() -> LiveSaveToken:
    global _live_save_token
    held = _live_save_token()
    if held is None:
        with lock:  # two threads must not each make their own
            held = _live_save_token()
            if held is None:
                held = LiveSaveToken()
                _live_save_token = weakref.ref(held)
    return held


def running_backward(original: Function) -> Function:
    def run_backward(roots: Any, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return original(roots, *args, **kwargs)
        with _BackwardPass(roots, args, kwargs.get("accumulate_grad", False), sys._getframe(1)) as running:
            running.result = original(roots, *args, **kwargs)
        return running.result

    return run_backward


class _BackwardPass:
    """A context around one run of the autograd engine. It emits that run's events, and traces the calls inside."""

    @never_compiled
    def __init__(self, roots: Any, args: tuple[Any, ...], accumulates: bool, frame: FrameType) -> None:
        self._roots, self._args, self._accumulates, self._frame = tuple(roots), args, accumulates, frame
        self._caller: threads.Caller | None = None
        self._backward: Backward | None = None
        self._call_mode: calls.CallMode | None = None
        self._call = thread.call
        self.result: Any = None

    @never_compiled
    def __enter__(self) -> _BackwardPass:
        try:
            self._begin()
        except Exception as error:
            faults.report_untraced(error)
        finally:
            del self._frame  # which holds this object
        if self._caller is not None:
            threads.in_backward.append(self._caller)
        return self

    @never_compiled
    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._caller is not None:
            threads.in_backward.remove(self._caller)
            try:
                self._end(self._caller, error)
            except Exception as fault:
                faults.report(fault)

    def _begin(self) -> None:
        caller = threads.Caller(self._frame, threads.scopes(), not is_in_backward(), hooks=hook_stack.listed())
        self._caller = caller
        if caller.is_outermost and this_thread.scopes and faults.missed_write_handlers and _is_switched_off():
            for handler in tuple(faults.missed_write_handlers):
                handler(SWITCHED_OFF)
        if bus.subscribers and (caller.scopes or not caller.is_outermost) and not torch.compiler.is_compiling():
            keeps_graph, creates_graph = map(bool, (*self._args[1:3], False, False)[:2])
            first_new_node = nodes.begin_backward(is_outermost=caller.is_outermost)
            site = self._call.site if self._call and self._call.name in BACKWARDS else here(self._frame)
            backward = Backward(self._roots, keeps_graph, creates_graph, caller.is_outermost, site, first_new_node)
            backward.inputs, backward.accumulates = tuple(self._args[3]) if self._args[3:] else (), self._accumulates
            backward.stack_key = stack_key(self._frame)
            self._backward = backward
            if creates_graph:
                caller.older_nodes = self._graph_on_devices()
            listeners.BEFORE_BACKWARD.emit(backward)
            thread.call = None
            events.backwards.append(backward)
            # Handing this call to the function mode has taken the mode off.
            self._call_mode = mode_stack.start() if any(scope.traces_calls for scope in caller.scopes) else None

    def _end(self, caller: threads.Caller, error: BaseException | None) -> None:
        backward = self._backward
        if backward is None:
            return
        try:
            if isinstance(error, Exception):
                listeners.BACKWARD_FAILED.emit(backward, error)
        finally:
            thread.call = self._call
            events.backwards[:] = [each for each in events.backwards if each is not backward]
            if self._call_mode:
                mode_stack.stop(self._call_mode)
        if error is None:
            if caller.older_nodes:
                self._number_new_nodes(caller.older_nodes, backward.site)
            listeners.AFTER_BACKWARD.emit(backward)

    def _graph_on_devices(self) -> set[nodes.Node]:
        """The graph that backward will walk, unless it ends on the CPU, where this thread does the work itself."""
        with no_torch_function():
            if all(each.is_cpu for each in tensors_in(self._roots)):
                return set()
            return set(nodes.walk([*nodes.nodes_of(self._roots), *nodes.nodes_in(self._args[:1])]))

    def _number_new_nodes(self, older: set[nodes.Node], site: CallSite) -> None:
        with no_torch_function():
            gradients = self.result or [each.variable.grad for each in older if node_names.is_accumulator(each)]
        nodes.record_backward(gradients, older, self._call.name if self._call else "backward", site)


def _is_switched_off() -> bool:
    """Leaving `inference_mode` restores the dispatch keys that it found. A dispatch mode is often off for a moment."""
    return not tracer.current().own_modes and not tracer.current().is_on() and not torch.compiler.is_compiling()


def updating_weights(original: Function) -> Function:
    """Wraps an optimizer's arithmetic, which runs untraced while no save is alive and nothing is frozen."""

    def update(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or _live_save_token() is not None or listeners.BEFORE_ANY_WRITE.audience:
            return original(*args, **kwargs)
        if torch.is_grad_enabled():  # a differentiable step makes saves of its own
            return original(*args, **kwargs)
        with mode_stack.paused(), tracer.current().untraced():
            return original(*args, **kwargs)

    return update


def gathering_parameters(original: Function) -> Function:
    def gather(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or this_thread.call_mode is None:
            return original(*args, **kwargs)
        with mode_stack.paused():  # it asks each parameter several questions, and reads no element
            return original(*args, **kwargs)

    return gather


def clearing_gradients(original: Function) -> Function:
    """Wraps `zero_grad`. Unless it is told to fill the gradients, it only drops them, with two calls for each."""

    def zero_grad(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        only_drops = args[0] if args else kwargs.get("set_to_none", True)
        if is_dynamo_compiling() or this_thread.call_mode is None or bus.records_with_read_listeners or not only_drops:
            result = original(self, *args, **kwargs)
        else:
            with mode_stack.paused():
                result = original(self, *args, **kwargs)
        if not is_dynamo_compiling():
            report_call("Optimizer.zero_grad", None, self)
        return result

    return zero_grad


def clearing_module_gradients(original: Function) -> Function:
    def zero_grad(self: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        result = original(self, *args, **kwargs)
        if not is_dynamo_compiling():
            report_call("Module.zero_grad", None, self)
        return result

    return zero_grad


def constructing_module(original: Function) -> Function:
    def __init__(self: torch.nn.Module, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if not is_dynamo_compiling():
            report_call("Module", self)

    return __init__


def registering_hook(original: Function) -> Function:
    def register(*args: Any, **kwargs: Any) -> Any:
        handle = original(*args, **kwargs)
        if not is_dynamo_compiling():
            report_call(f"Module.{original.__name__}", handle, *args, **kwargs)
        return handle

    return register


def copying_state(original: Function) -> Function:
    """These hand out the optimizer's own tensors, or take them in, without a call that a mode would see."""

    def copy_state(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if not is_dynamo_compiling():
            report_call(f"Optimizer.{original.__name__}", result, *args, **kwargs)
        return result

    return copy_state


def saving(original: Function) -> Function:
    """Wraps the functions that write for `torch.save`, which a program may have imported by name."""

    def save(obj: object, *args: Any, **kwargs: Any) -> Any:
        result = original(obj, *args, **kwargs)
        if not is_dynamo_compiling():
            _emit_torch_save(obj)
        return result

    return save


@never_compiled
@faults.contained
def _emit_torch_save(saved: object) -> None:
    if threads.scopes():
        listeners.AFTER_TORCH_SAVE.emit(saved)


def stepping(original: Function) -> Function:
    """PyTorch calls this method at the end of every optimizer's step, for profilers to hook into."""

    def step_code(self: Optimizer) -> None:
        original(self)
        if not is_dynamo_compiling():
            _emit_step(self, sys._getframe(1))

    return step_code


@never_compiled
@faults.contained
def _emit_step(optimizer: Optimizer, caller: FrameType) -> None:
    if not listeners.AFTER_STEP.audience or not threads.scopes():
        return
    updated, idle, records = [], [], []
    with no_torch_function():
        for group in optimizer.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    idle.append(weight)
                    continue
                updated.append(weight)
                if (record := existing_record(weight)) is not None:
                    record.writes += 1  # which may have gone untraced
                    records.append(record)
    listeners.AFTER_STEP.emit(Step(here(caller), type(optimizer).__name__, updated, idle, records, optimizer))
