"""Traces each call into PyTorch's Python interface, through a function mode."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from sys import _getframe
from threading import get_ident
from types import FrameType
from typing import Any

from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.nn import Parameter
from torch.overrides import TorchFunctionMode

from torchsan.trace import call_events, faults, nodes, racing_saves, reads, situations, tracer
from torchsan.trace.bus import records_with_eager_readers, records_with_read_listeners
from torchsan.trace.call_names import BACKWARDS, UNKNOWN, Callee, callees
from torchsan.trace.call_plans import CallPlan, plan_at
from torchsan.trace.dispatch_mode import MODE_SENSITIVE_CALLS, MODE_SENSITIVE_TANGENTS
from torchsan.trace.events import Call, has_in_place_flag, target_of, tensors_in, thread
from torchsan.trace.faults import missed_write_handlers
from torchsan.trace.hooks import has_foreign_pair, is_protecting
from torchsan.trace.listeners import AFTER_ANY_CALL, BEFORE_ANY_WRITE
from torchsan.trace.private import (
    CALLER,
    count_dispatch_modes,
    count_function_modes,
    has_own_dispatch,
    is_in_forward_mode,
    is_jit_tracing,
    never_compiled,
    sequence_number,
)
from torchsan.trace.reads import readers
from torchsan.trace.sites import LIBRARY, owners
from torchsan.trace.situations import COPY, FOLLOWED, NEW_NODES, REQUIRES_GRAD, SAVED, UNKNOWN_OPERANDS, UNUSUAL
from torchsan.trace.storage_records import RECORD, existing_record

_ONE_TENSOR = (Tensor,)
_PLAIN_OPERANDS = _ONE_TENSOR, (Parameter,), (Tensor, Parameter), (Parameter, Tensor)


class CallMode(TorchFunctionMode):
    """The function mode that turns each of a thread's calls into events, and notes the nodes that the call made.

    This is most of what watching costs. So a `Call` is made only once somebody is to get it, and a call runs without
    the tracer of writes if it can write to nothing that anybody follows.
    """

    def __init__(self) -> None:
        writes = tracer.current()
        self._untraced, self._own_modes = writes.untraced, writes.own_modes
        self._untraced_at_home = self._untraced()  # to make this context takes longer than to enter it

    @never_compiled
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        """A quiet call passes through this one function, in which each bytecode counts."""
        if kwargs is None:
            kwargs = {}
        if is_compiling():
            return func(*args, **kwargs)
        plan = call = None
        try:
            callee = callees[func]
            if not callee.name:
                pass
            elif (types and types != _ONE_TENSOR) or kwargs or callee.is_special or count_function_modes():
                plan, is_plain = _plan_for(callee, func, types, args, kwargs, _getframe(CALLER))
            else:
                plan, is_plain = plan_at(_getframe(CALLER), callee, callee.is_in_place), True
            if plan is not None:
                plan.visits += 1
                situation = (plan.situation_of(args, kwargs) if is_plain else UNKNOWN_OPERANDS) if plan.looks else 0
                if (
                    plan.visits >= plan.next_due
                    or readers
                    or not is_plain
                    or get_ident() != nodes.home
                    or (
                        situation and situation & plan.wakes and not (situation == FOLLOWED and _logs_store(plan, args))
                    )
                ):
                    call, untraced = self._begin(plan, args, kwargs, situation, is_plain)
                elif plan.gains_untraced and self._may_go_untraced(plan, args, kwargs, situation):
                    untraced = self._untraced_at_home
                else:
                    untraced = None
        except Exception as error:
            reads.after_fault(error)
            plan = None
        if plan is None:
            return func(*args, **kwargs)

        if call is not None:
            func = partial(reads.call_with_readers, call, func) if readers else func
        elif untraced is not None and plan.writes and not AFTER_ANY_CALL.audience:
            try:  # autograd does not record it, so nothing will be left to do
                with untraced:
                    return func(*args, **kwargs)
            except Exception as error:
                call_events.failed(plan, None, args, kwargs, error)
                raise
        outer, thread.call = thread.call, call or plan
        first = thread.first_sequence_number = sequence_number()
        try:
            if untraced is None:
                result = func(*args, **kwargs)
            else:
                with untraced:
                    result = func(*args, **kwargs)
        except Exception as error:
            if not _may_repeat(plan, args, kwargs, error, first):
                call_events.failed(plan, call, args, kwargs, error)
                raise
            result = racing_saves.call_again(func, args, kwargs, target_of(plan.name, args, kwargs))
        finally:
            thread.call, end = outer, sequence_number()
            if call or end != first:
                thread.first_sequence_number, thread.given_nodes = end, ()
        try:
            if end != first:
                situation |= NEW_NODES
                call = call_events.made_nodes(plan, call, args, kwargs, result, first, end)
            if plan.looks_at_result:
                situation |= situations.of_result(result, args) if is_plain else COPY
            if (
                call
                or (situation and situation & plan.wakes_after)
                or AFTER_ANY_CALL.audience
                or (records_with_eager_readers and situations.is_read_eagerly(args, kwargs))
            ):
                call_events.end(plan, call, args, kwargs, result, situation)
        except Exception as error:
            faults.report(error)
        return result

    def _begin(
        self, plan: CallPlan, args: tuple[Any, ...], kwargs: dict[str, Any], situation: int, is_plain: bool
    ) -> tuple[Call | None, AbstractContextManager[Any] | None]:
        """Emit what comes before the call. Gives the event, and the context to make the call in."""
        if is_jit_tracing():
            return None, None
        call = call_events.begin(plan, args, kwargs, situation)
        if not is_plain or not plan.gains_untraced:
            return call, None
        if plan.writes and (readers or situation & UNUSUAL or _has_write_listeners(call.target)):
            return call, None
        return call, self._untraced() if self._may_go_untraced(plan, args, kwargs, situation) else None

    def _may_go_untraced(self, plan: CallPlan, args: tuple[Any, ...], kwargs: dict[str, Any], situation: int) -> bool:
        """Whether nothing that anybody follows can be written during the call. If so, its own write is counted here."""
        if (
            count_dispatch_modes()
            or missed_write_handlers
            or BEFORE_ANY_WRITE.audience
            or forward_ad._current_level >= 0
        ) and not self._allows_untraced(plan, args, kwargs):
            return False
        if plan.writes:
            if situation and (situation & (SAVED | UNUSUAL) or (situation & REQUIRES_GRAD and is_grad_enabled())):
                return False
            target = args[0] if plan.callee.is_in_place or kwargs.get("out") is None else kwargs["out"]
            if (record := target.untyped_storage().__dict__.get(RECORD)) is not None:
                record.writes += 1
        return True

    def _allows_untraced(self, plan: CallPlan, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """False if a handler, a hook or a tangent formula may run, and write to any tensor.

        `protect` and `frozen` need each write, so they leave out only what our own dispatch mode would change.
        """
        if not self._own_modes or count_dispatch_modes() > self._own_modes:
            return False
        needs_each_write = missed_write_handlers or BEFORE_ANY_WRITE.audience
        if needs_each_write and plan.writes:
            return False
        if is_in_forward_mode():
            if plan.name not in MODE_SENSITIVE_TANGENTS or is_protecting():
                return False
        elif needs_each_write and (plan.name not in MODE_SENSITIVE_CALLS or has_foreign_pair()):
            return False
        # A subclass that has switched `__torch_function__` off is not among `types`.
        return not any(map(has_own_dispatch, tensors_in((args, kwargs))))


def _plan_for(
    callee: Callee, func: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any], caller: FrameType
) -> tuple[CallPlan | None, bool]:
    """Also says whether the operands are plain. If not, a subclass or another mode would see us look at them."""
    if callee.is_gradient and not records_with_read_listeners and owners[caller.f_code.co_filename] == LIBRARY:
        return None, False  # optimizers ask for every gradient several times a step
    if callee.arity > len(args) + len(kwargs):
        _restore_arguments(func, len(args), kwargs, caller)
    is_plain = (not types or types in _PLAIN_OPERANDS) and not count_function_modes()
    if not is_plain and not all(issubclass(each, Tensor) for each in types):
        callee = UNKNOWN  # an object such as a LinearOperator takes the call over, and it may mean anything
    writes = callee.is_in_place or kwargs.get("out") is not None or ("inplace" in kwargs and has_in_place_flag(kwargs))
    return plan_at(caller, callee, writes), is_plain


def _has_write_listeners(target: Tensor) -> bool:
    record = existing_record(target)
    return record is not None and bool(record.write_listeners)


def _logs_store(plan: CallPlan, args: tuple[Any, ...]) -> bool:
    """Put a store in its storage's log, if that is all that the storage's listeners want of it."""
    record = existing_record(args[0]) if plan.callee.is_store and args else None
    if record is None or record.store_log is None or record.call_listeners or record.eager_readers:
        return False
    log, listeners = record.store_log, record.write_listeners
    return len(listeners) == 1 and log.listener in listeners and not is_jit_tracing() and log.add(plan.name, args)


@faults.contained
def _may_repeat(plan: CallPlan, args: tuple[Any, ...], kwargs: dict[str, Any], error: Exception, first: int) -> bool:
    target = target_of(plan.name, args, kwargs)
    return plan.name not in BACKWARDS and bool(racing_saves.may_repeat(error, target, first))


def _restore_arguments(function: Any, positional: int, kwargs: dict[str, Any], caller: FrameType) -> None:
    """Some of PyTorch's functions forget an argument when they hand a call to a mode: `l1_loss` its `weight`."""
    frame, code = caller.f_back, function.__code__
    if frame is None or frame.f_code is not code or caller.f_code.co_name != "handle_torch_function":
        return
    for name in code.co_varnames[min(positional, code.co_argcount) : code.co_argcount + code.co_kwonlyargcount]:
        if name not in kwargs and name != "grad_variables":  # an old name, already merged into the new
            kwargs[name] = frame.f_locals[name]
