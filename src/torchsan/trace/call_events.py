"""Makes the `Call` of a call that somebody wants, and emits its events in their order."""

from __future__ import annotations

import sys
from collections.abc import Collection
from functools import cache, partial
from threading import get_ident
from typing import Any

from torchsan.trace import bus, faults, nodes, situations, threads
from torchsan.trace.bus import Subscriber, records_with_read_listeners
from torchsan.trace.call_names import Callee
from torchsan.trace.call_plans import CallPlan, plan_at
from torchsan.trace.events import Call, tensors_in, thread
from torchsan.trace.listeners import AFTER_ANY_CALL, AFTER_CALL, AFTER_NEW_NODES, CALL_FAILED, ON_READ
from torchsan.trace.locking import lock
from torchsan.trace.private import is_jit_tracing, no_torch_function
from torchsan.trace.situations import FOLLOWED, FOLLOWED_SOURCE
from torchsan.trace.storage_records import existing_record

_Arguments = tuple[Any, ...]
_Options = dict[str, Any]


def begin(plan: CallPlan, args: _Arguments, kwargs: _Options, situation: int) -> Call:
    """Emit what comes before the call."""
    call = plan.new_call(args, kwargs)
    if plan.writes and records_with_read_listeners and situation & (FOLLOWED | FOLLOWED_SOURCE):
        _emit_reads(call)
    if plan.before:
        plan.emit(plan.before, "before_call", call, situation, _followers_of(plan, call, situation))
    if get_ident() != nodes.home:
        call.given_nodes = thread.given_nodes = nodes.nodes_in((args, kwargs))
    return call


def end(plan: CallPlan, call: Call | None, args: _Arguments, kwargs: _Options, result: Any, situation: int) -> None:
    """Emit what comes after it."""
    if call is None:
        if is_jit_tracing():
            return
        call = plan.new_call(args, kwargs)
    call.result = result
    if AFTER_ANY_CALL.audience:
        AFTER_ANY_CALL.emit(call)
    if plan.after:
        plan.emit(plan.after, "after_call", call, situation, _followers_of(plan, call, situation))
    if records_with_read_listeners and not plan.writes and plan.callee.reads_elements:
        _emit_reads(call)


def made_nodes(
    plan: CallPlan, call: Call | None, args: _Arguments, kwargs: _Options, result: Any, first: int, end: int
) -> Call | None:
    """It has made the nodes with PyTorch's numbers from `first` to before `end`. Gives its event, if it has one."""
    if call is not None and call.given_nodes is not None:
        call.result = result
        nodes.record_elsewhere(call, first, end, call.given_nodes)
    elif call is not None or get_ident() == nodes.home:
        nodes.record_at_home(plan, first, end)
        for listener in AFTER_NEW_NODES.audience:
            if end > listener.next_node_wanted and not is_jit_tracing():
                call = call or plan.new_call(args, kwargs)
                call.result = result
                AFTER_NEW_NODES.emit_to((listener,), call)
    return call


@partial(faults.contained, handler=faults.report)
def failed(plan: CallPlan, call: Call | None, args: _Arguments, kwargs: _Options, error: Exception) -> None:
    if not is_jit_tracing():
        CALL_FAILED.emit(call or plan.new_call(args, kwargs), error)


def _followers_of(plan: CallPlan, call: Call, situation: int) -> Collection[Subscriber]:
    if not plan.writes or not situation & FOLLOWED:
        return ()
    with lock, no_torch_function():
        records = [each for each in map(existing_record, tensors_in(call.target)) if each and each.call_listeners]
        for record in records:  # a storage may outlive a session
            record.call_listeners = record.call_listeners.intersection(bus.subscribers)
    return {listener for record in records for listener in record.call_listeners}


def _emit_reads(call: Call) -> None:
    with no_torch_function():
        for tensor in call.tensors():
            record = existing_record(tensor)
            if record is not None and record.read_listeners:
                ON_READ.emit_to(record.read_listeners, call, tensor, record)


_unseen = cache(Callee)


def report_call(name: str, result: Any, /, *args: Any, **kwargs: Any) -> None:
    """Emit the events of a finished call that no mode sees."""
    try:
        has_audience = AFTER_CALL.audience_of(name) or AFTER_ANY_CALL.audience or records_with_read_listeners
        if has_audience and threads.scopes():
            plan = plan_at(sys._getframe(1), _unseen(name), False)
            plan.visits += 1
            is_wanted = plan.wakes or plan.wakes_after or bus.records_with_eager_readers or AFTER_ANY_CALL.audience
            if plan.visits >= plan.next_due or is_wanted:
                end(plan, None, args, kwargs, result, situations.ANY)
    except Exception as error:
        faults.report(error)
