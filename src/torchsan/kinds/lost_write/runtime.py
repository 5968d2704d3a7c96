"""Follows each copy that passes for a view, from its first write until it is read or freed."""

from __future__ import annotations

import ast
import weakref
from dataclasses import dataclass
from functools import lru_cache

from torch import Tensor, UntypedStorage

from torchsan.checks.base import Check, Reporter, location_of, related
from torchsan.checks.calls import only_makes_a_view, only_takes_the_shape, writes_to
from torchsan.checks.elements import described
from torchsan.kinds.lost_write import KIND, Facts
from torchsan.kinds.lost_write.assignments import DataOfAView, LostRebinding
from torchsan.kinds.lost_write.cures import ALWAYS_COPY, WRITTEN, help_for, help_for_a_test, why_it_copies
from torchsan.kinds.lost_write.flow import feeds_itself, is_abandoned
from torchsan.operators.families import CONVERSIONS, RESHAPES
from torchsan.syntax.code import is_displayed
from torchsan.syntax.nodes import is_within, statement_of
from torchsan.syntax.running import node_of
from torchsan.trace import situations
from torchsan.trace.events import Backward, Call
from torchsan.trace.listeners import EVERY_TIME, Interest
from torchsan.trace.private import root_of
from torchsan.trace.sites import CallSite, Instruction, user_stack
from torchsan.trace.storage_records import StorageRecord, existing_record, is_exposed, record_of
from torchsan.trace.writes import Write

_help_for_a_test = lru_cache(maxsize=1024)(help_for_a_test)


@dataclass(slots=True)
class _Copy:
    """A copy that passes for a view, and the first write to it."""

    site: CallSite
    original: weakref.ref[UntypedStorage] | None
    """None where something other than PyTorch owns it."""
    facts: Facts
    has_one_axis: bool
    """Whether it was made by one index that has one axis."""
    written_at: CallSite | None = None
    stack: tuple[Instruction, ...] = ()
    """Where the user's functions were during the write, innermost first."""
    described: object = ""
    """Its text names what was written."""


class LostWrite(Check):
    """Reports a written copy that was never read, if the source agrees that it never would be."""

    kind = KIND
    before_call_names = frozenset({"data="})
    after_call_names = CONVERSIONS | RESHAPES | {*ALWAYS_COPY, "__getitem__", "as_tensor"}

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._unread: dict[weakref.ref[StorageRecord], _Copy] = {}
        self._freed: list[weakref.ref[StorageRecord]] = []

    def interest_in(self, name: str, site: CallSite) -> Interest | None:
        if name == "data=":
            return EVERY_TIME
        return Interest(0, situations.COPY) if site.is_direct else None

    def after_call(self, call: Call) -> None:
        if self._freed:
            self.flush(is_final=False)
        source, result = call.receiver, call.result
        if result is source or not isinstance(result, Tensor) or "copy" in call.kwargs:
            return
        try:
            storage = result.untyped_storage()
            original = source.untyped_storage() if isinstance(source, Tensor) else None
        except RuntimeError:
            return
        if storage is original or (original is None and not (hasattr(source, "__array__") and storage.resizable())):
            return
        if (record := record_of(result)) is not None:
            owned = weakref.ref(original) if original is not None and original.resizable() else None
            record.write_listeners[self] = _Copy(call.site, owned, _facts_of(call), _has_one_axis(call))

    def before_call(self, call: Call) -> None:
        """`x[index].data = v` moves only the temporary copy."""
        record = existing_record(call.receiver)
        copy: _Copy | None = record.write_listeners.get(self) if record else None
        if copy is not None and (made := node_of(copy.site)) and made is getattr(_assigned(call.site), "value", None):
            copy.written_at, copy.described = call.site, described(call.receiver)
            self._report(copy)

    def before_write(self, write: Write) -> None:
        record = write.record
        copy: _Copy = record.write_listeners[self]
        if copy.written_at is not None:
            return
        stack = tuple(user_stack()[:4])
        has_original = copy.original is None or copy.original() is not None
        is_hidden = write.is_bookkeeping or is_exposed(record, write.target.untyped_storage())
        if (
            not self.is_active
            or is_hidden
            or not has_original
            or not stack
            or not _is_abandoned(copy.site.instruction, stack)
        ):
            del record.write_listeners[self]
        elif write.count:
            copy.written_at, copy.stack, copy.described = write.site, stack, write.view_spec
            if _is_only_displayed(copy.site.instruction, stack[0]):
                self._report(copy)
            else:
                self._unread[weakref.ref(record, self._freed.append)] = copy
                self.subscribe_to_reads(record)

    def on_read(self, call: Call, tensor: Tensor, record: StorageRecord) -> None:
        copy: _Copy | None = record.write_listeners.get(self)
        is_idle = writes_to(call, record) or only_makes_a_view(call, record) or only_takes_the_shape(call)
        if copy is not None and copy.written_at is not None and not is_idle:
            is_idle = _feeds_itself(call.site.instruction, copy.written_at.instruction)
        if call.name == "Parameter" or not is_idle:
            self._unread.pop(weakref.ref(record), None)
            record.write_listeners.pop(self, None)
            self.unsubscribe_from_reads(record)

    def before_backward(self, backward: Backward) -> None:
        if self._freed:
            self.flush(is_final=False)

    def flush(self, *, is_final: bool) -> None:
        while self._freed:
            if (copy := self._unread.pop(self._freed.pop(0), None)) is not None:
                self._report(copy)
        if is_final:
            unread, self._unread = self._unread, {}
            for copy in unread.values():
                if location_of(copy.site).cell is None:  # a later cell may yet read it
                    self._report(copy)

    def _report(self, copy: _Copy) -> None:
        assert copy.written_at is not None
        # A helper that writes to its argument is not at fault: the call that hands it a copy is.
        callers = [each for each in copy.stack if each.code is copy.site.code]
        is_in_helper = bool(callers) and copy.written_at.code is not copy.site.code
        blamed = callers[0] if is_in_helper else copy.written_at
        made, write = node_of(copy.site), node_of(blamed)
        intent = _help_for_a_test(made, write)
        if self.counts_repeat(blamed, is_hint=bool(intent)):
            return
        also = related("created", why_it_copies(copy.facts["operation"]), copy.site)
        self.found(
            blamed,
            f"nothing reads this {copy.described} afterwards",
            facts=copy.facts,
            also=also + related("written", WRITTEN, copy.written_at if is_in_helper else None),
            help=intent + help_for(made, write, copy.facts, has_one_axis=copy.has_one_axis),
            is_hint=bool(intent),
        )


def _facts_of(call: Call) -> Facts:
    original, copy = call.receiver, call.result
    if not isinstance(original, Tensor):
        return Facts(operation=call.name, can_write_back=False, is_parameter=False)
    fits = original.dtype == copy.dtype or (original.is_floating_point() and copy.is_floating_point())
    return Facts(
        operation=call.name,
        can_write_back=fits and (call.name != "diag" or original.ndim == 2),
        is_parameter=copy.requires_grad and root_of(original).is_leaf,
    )


def _has_one_axis(call: Call) -> bool:
    is_one_index = call.name == "__getitem__" and not isinstance(call.args[1], tuple)  # `where` gives a tuple
    return is_one_index and call.result.ndim == call.receiver.ndim


@lru_cache(maxsize=1024)
def _is_abandoned(made: Instruction, stack: tuple[Instruction, ...]) -> bool:
    copy, running = node_of(made), [node_of(each) for each in stack]
    return isinstance(copy, ast.expr) and running[0] is not None and is_abandoned(copy, list(filter(None, running)))


@lru_cache(maxsize=1024)
def _is_only_displayed(made: Instruction, write: Instruction) -> bool:
    """A notebook prints and keeps the value of a cell's last line. That is no use of it by the program."""
    copy, writing = node_of(made), node_of(write)
    if copy is None or writing is None:
        return False
    return is_within(copy, statement_of(writing)) and is_displayed(statement_of(writing))


@lru_cache(maxsize=1024)
def _feeds_itself(read: Instruction, write: Instruction) -> bool:
    return feeds_itself(node_of(read), node_of(write))


def _assigned(site: CallSite) -> ast.expr | None:
    node = node_of(site)
    return node.targets[0] if isinstance(node, ast.Assign) else None


CHECKS = [LostWrite, LostRebinding, DataOfAView]
