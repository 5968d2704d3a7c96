"""Decides once for each call site who listens to its calls, and backs off from a site that has been quiet.

A listener states an `Interest` in a site. With `first_calls=4`, it gets the calls marked here:

    visit    1 2 3 4 5 6 ... 32 33 ... 64 65 ... 128 129 ... 1024 1025 ... 2045 2046 ... 3066 3067 ...
             x x x x         x  x      x  x      x   x       x    x        x    x        x    x

The later pairs are spot checks. A listener that calls `keep_listening` in a handler gets its first calls anew. It also
gets any call that is in one of the `situations` that it has named, or whose target's storage it has subscribed to.

A quiet line may be about to get other operands, so all its listeners get their first calls anew in two more cases: the
program has reached a new site anywhere, as when validation begins; or the line is running for yet another module.
"""

from __future__ import annotations

import math
from collections import defaultdict
from types import FrameType
from typing import Any

from torchsan.trace import nodes, situations, tracer
from torchsan.trace.bus import Subscriber
from torchsan.trace.call_names import Callee
from torchsan.trace.context import innermost_module_id
from torchsan.trace.events import ANY_WRITING_CALL, Call
from torchsan.trace.listeners import AFTER_CALL, BEFORE_CALL, FIRST_CALLS, ON_NEW_SITE, Interest, Listener
from torchsan.trace.locking import lock
from torchsan.trace.private import never_compiled, no_torch_function
from torchsan.trace.sites import CallSite, frames, here, nearest_frames, owners
from torchsan.trace.situations import UNKNOWN_OPERANDS

FIRST_SPOT_CHECK = 32
LONGEST_GAP, GAP_IN_STEPS = 1021, 127
"""Between spot checks; the second for a site that runs only a few times between backward passes.

Both are prime, so that the checks do not always meet the same item of an inner loop.
"""
_FEW_TIMES = 4
_MOST_PLANS = 50_000
_MOST_MODULES = 32


class _Entry:
    """One listener's part in a plan."""

    __slots__ = ("first_calls", "listener", "situations", "until")

    def __init__(self, listener: Listener, interest: Interest, visits: int) -> None:
        self.listener, (self.first_calls, self.situations) = listener, interest
        self.until = visits + interest.first_calls
        """The last visit that it gets whatever the situation."""


class CallPlan:
    """Says who gets the calls of one function at one site. While no listener is due, a call is only counted."""

    def __init__(self, callee: Callee, site: CallSite, *, writes: bool) -> None:
        self.callee, self.name, self.site, self.writes = callee, callee.name, site, writes
        self.visits = 0
        self.next_due = 0
        """The next visit that is an event whatever its situation."""
        self.wakes = self.wakes_after = 0
        """The situations in which any visit is one: those that are known before the call, and the others."""
        self.situation_of = situations.reader_for(callee.name, writes=writes)
        self.before: tuple[_Entry, ...] = ()
        self.after: tuple[_Entry, ...] = ()
        self._is_stale = True
        self.looks, self.looks_at_result = True, False
        """Whether the situation must be worked out before the call, and after it."""
        self.gains_untraced = False
        """Whether the call is to run without the tracer of writes, where that is safe."""
        self._entries: dict[Subscriber, _Entry | None] = {}
        self._backing_off: tuple[_Entry, ...] = ()
        """The entries that get some first calls, and not all."""
        self._modules: set[int] = set()
        self._next_module_check: float = 0
        self._until: float = FIRST_CALLS
        self._next_spot_check, self._passes_before = FIRST_SPOT_CHECK, nodes.backward_passes

    def _refresh(self, args: tuple[Any, ...]) -> None:
        """Ask the listeners that have not been asked yet. `args` are those of the call at hand."""
        with lock, no_torch_function():
            self._is_stale = False
            before = BEFORE_CALL.audience_of(self.name)
            before += BEFORE_CALL.audience_of(ANY_WRITING_CALL) if self.writes else ()
            self._set_entries(self._entries_of(before), self._entries_of(AFTER_CALL.audience_of(self.name)))
            meets_tracer = self.writes or tracer.current().own_modes or self.callee.may_write_inside(args)
            self.gains_untraced = bool(meets_tracer) and self.callee.writes_only_its_target

    def _entries_of(self, audience: tuple[Any, ...]) -> tuple[_Entry, ...]:
        entries = []
        for listener in dict.fromkeys(audience):
            if listener not in self._entries:
                try:
                    interest = listener.interest_in(self.name, self.site)
                except Exception as error:
                    listener.on_fault(error)
                    continue
                self._entries[listener] = interest and _Entry(listener, interest, self.visits - 1)
            if entry := self._entries[listener]:
                entries.append(entry)
        return tuple(entries)

    def _set_entries(self, before: tuple[_Entry, ...], after: tuple[_Entry, ...]) -> None:
        wakes = situations.FOLLOWED | situations.FOLLOWED_SOURCE if self.writes else 0
        for entry in (*before, *after):
            wakes |= entry.situations
        self.before, self.after = before, after
        self._backing_off = tuple(each for each in (*before, *after) if 0 < each.first_calls < math.inf)
        self.wakes, self.wakes_after = wakes & UNKNOWN_OPERANDS, wakes & ~UNKNOWN_OPERANDS
        self.looks, self.looks_at_result = bool(self.wakes), bool(wakes & situations.COPY)
        self._until = max([FIRST_CALLS, *(entry.until for entry in (*before, *after))])

    def drop(self, listener: Subscriber) -> None:
        """It is asked again at the next call, if it is still subscribed."""
        if (own := self._entries.pop(listener, None)) is not None:
            self._set_entries(*(tuple(each for each in some if each is not own) for some in (self.before, self.after)))
        self._is_stale, self.looks, self.next_due = True, True, 0

    def new_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        """The event of the latest visit."""
        call = Call(self.name, args, kwargs, self.site, self.visits)
        if call.visit >= self.next_due and (self._is_stale or call.visit >= min(self._until, self._next_spot_check)):
            with lock:
                if self._is_stale:
                    self._refresh(args)
                call.is_spot_check = call.visit >= self._next_spot_check
                if call.visit > self._next_spot_check:  # they come in pairs, since some bugs take two calls in a row
                    self._next_spot_check += min(self._next_spot_check, self._longest_gap())
                if not self._is_stale:
                    self.next_due = 0 if call.visit < self._until else self._next_spot_check
        if self._backing_off:
            _called_since_new_site.add(self)
            if call.visit >= self._next_module_check:
                self._check_module()
        return call

    def begin_anew(self) -> None:
        """Give each listener its first calls again, for as many modules as share the line."""
        self._modules.clear()
        self._next_module_check = 0
        self._extend_first_calls()

    def _extend_first_calls(self) -> None:
        for entry in self._backing_off:
            entry.until = self.visits + entry.first_calls
            self._until, self.next_due = max(self._until, entry.until), 0

    def _check_module(self) -> None:
        """Layers take turns, so one that is met again at a check shows that all have had a call."""
        module = innermost_module_id(frames())
        with lock:
            if module is None or module in self._modules or len(self._modules) >= _MOST_MODULES:
                self._next_module_check = math.inf
            else:
                self._modules.add(module)
                self._next_module_check = self.visits + FIRST_CALLS
                self._extend_first_calls()

    def _longest_gap(self) -> int:
        is_in_a_step = self.visits <= _FEW_TIMES * (nodes.backward_passes - self._passes_before)
        return GAP_IN_STEPS if is_in_a_step else LONGEST_GAP

    @never_compiled
    def emit(self, entries: tuple[_Entry, ...], handler: str, call: Call, situation: int, also: Any) -> None:
        """Call the handler of each entry's listener that is due. `also` are those that follow the target's storage."""
        visit = 0 if call.is_spot_check else call.visit
        for entry in entries:
            if visit <= entry.until or entry.situations & situation or entry.listener in also:
                listener = entry.listener
                with lock, no_torch_function():
                    try:
                        getattr(listener, handler)(call)
                    except Exception as error:
                        listener.on_fault(error)
                    if listener.has_news:
                        listener.has_news = False
                        entry.until = call.visit + entry.first_calls
                        self._until, self.next_due = max(self._until, entry.until), 0


_plans: dict[object, CallPlan] = {}
_by_name: defaultdict[str, list[CallPlan]] = defaultdict(list)
_called_since_new_site: set[CallPlan] = set()


def plan_at(caller: FrameType, callee: Callee, writes: bool) -> CallPlan:
    """The plan for the call that this frame is making. It runs for every call, so it makes no `CallSite`.

    A code object holds its instructions, so its address and an offset identify one, and the plan keeps it alive.
    """
    if not writes and (plan := _plans.get((callee, id(caller.f_code) + caller.f_lasti))) is not None:
        return plan
    frame, library = nearest_frames(caller) if owners[caller.f_code.co_filename] else (caller, None)
    key: tuple[object, ...]
    if frame is None:  # a thread that works for another, or a program without a line of the user's
        site = here(caller)
        key = callee, site.instruction, site.library, writes
    elif writes:  # a line that writes has a plan for each of its callers
        outer = frame.f_back
        path = outer and (outer.f_lasti, (outer := outer.f_back) and outer.f_lasti)
        key = callee, id(frame.f_code) + frame.f_lasti, library and id(library.f_code) + library.f_lasti, path
    elif frame is not caller:
        key = callee, id(frame.f_code) + frame.f_lasti, library and id(library.f_code) + library.f_lasti
    else:
        key = callee, id(frame.f_code) + frame.f_lasti
    return _plans.get(key) or _add(key, callee, here(caller), writes)


def _add(key: object, callee: Callee, site: CallSite, writes: bool) -> CallPlan:
    with lock:
        if len(_plans) >= _MOST_PLANS:
            forget()
        while _called_since_new_site:
            _called_since_new_site.pop().begin_anew()
        plan = _plans[key] = CallPlan(callee, site, writes=writes)
        _by_name[ANY_WRITING_CALL if writes else callee.name].append(plan)
    ON_NEW_SITE.emit(site)
    return plan


def forget() -> None:
    """Let go of the program's code objects. Each site is new again."""
    with lock:
        _plans.clear()
        _by_name.clear()
        _called_since_new_site.clear()


def _reconsider(listener: Subscriber, names: frozenset[str]) -> None:
    for name in names.intersection(_by_name):
        for plan in _by_name[name]:
            plan.drop(listener)
    for plan in () if ANY_WRITING_CALL in names else _by_name.get(ANY_WRITING_CALL, ()):
        if plan.name in names:
            plan.drop(listener)


BEFORE_CALL.on_change = AFTER_CALL.on_change = _reconsider
