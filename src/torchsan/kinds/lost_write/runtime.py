"""A write went to a copy that people take for a view, and nothing read it."""

from __future__ import annotations

import ast
import weakref
from dataclasses import dataclass

from torch import Tensor, UntypedStorage

from torchsan.checks.base import Check, Reporter, location_of, related
from torchsan.checks.calls import only_makes_a_view, only_takes_the_shape, writes_to
from torchsan.checks.elements import described
from torchsan.kinds.lost_write import KIND
from torchsan.kinds.lost_write.liveness import feeds_itself, is_abandoned
from torchsan.operators.families import CONVERSIONS, RESHAPES
from torchsan.syntax.help import as_receiver, offer, quote
from torchsan.syntax.nodes import callee_of, is_within, parent_of, statement_of
from torchsan.syntax.operands import operands_of
from torchsan.syntax.running import node_of
from torchsan.trace.events import Backward, Call
from torchsan.trace.sites import CallSite, user_stack
from torchsan.trace.storage_records import StorageRecord, existing_record, is_exposed, record_of
from torchsan.trace.writes import Write

_ALWAYS_COPY = frozenset({"diag", "flip", "gather", "index_select", "masked_select", "take"})


@dataclass(slots=True)
class _Copy:
    operation: str
    site: CallSite
    original: weakref.ref[UntypedStorage] | None
    """None where something other than PyTorch owns it."""
    written_at: CallSite | None = None
    described: str = ""


class LostWrite(Check):
    kind = KIND
    before_call_names = frozenset({"data="})
    after_call_names = CONVERSIONS | RESHAPES | _ALWAYS_COPY | {"__getitem__", "as_tensor"}

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._unread: dict[weakref.ref[StorageRecord], _Copy] = {}
        self._freed: list[weakref.ref[StorageRecord]] = []

    def after_call(self, call: Call) -> None:
        if self._freed:
            self.flush(is_final=False)
        source, result = call.receiver, call.result
        if result is source or not isinstance(result, Tensor) or not call.site.is_direct:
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
            record.write_listeners[self] = _Copy(call.name, call.site, owned)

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
            or not is_abandoned(copy.site.instruction, stack)
        ):
            del record.write_listeners[self]
        elif write.count:
            copy.written_at, copy.described = write.site, str(write.view_spec)
            self._unread[weakref.ref(record, self._freed.append)] = copy
            self.subscribe_to_reads(record)

    def on_read(self, call: Call, tensor: Tensor, record: StorageRecord) -> None:
        copy: _Copy | None = record.write_listeners.get(self)
        is_idle = writes_to(call, record) or only_makes_a_view(call, record) or only_takes_the_shape(call)
        if copy is not None and copy.written_at is not None and not is_idle:
            is_idle = feeds_itself(call.site.instruction, copy.written_at.instruction)
        if call.name == "Parameter" or not is_idle:
            self._unread.pop(weakref.ref(record), None)
            record.write_listeners.pop(self, None)
            self.unsubscribe_from_reads(record)

    def before_backward(self, backward: Backward) -> None:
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
        written_at = copy.written_at
        assert written_at is not None
        if self.counts_repeat(written_at):
            return
        self.found(
            written_at,
            f"nothing reads this {copy.described} afterwards",
            message="this writes to a temporary copy, so the original does not change",
            also=related("created", _why(copy.operation), copy.site),
            help=_help(copy, written_at),
            facts={"operation": copy.operation},
        )


def _assigned(site: CallSite) -> ast.expr | None:
    node = node_of(site)
    return node.targets[0] if isinstance(node, ast.Assign) else None


def _why(operation: str) -> str:
    if operation == "__getitem__":
        return "indexing with a list, an array, a tensor or a mask makes a copy"
    if operation in RESHAPES:
        return f"`{operation}` had to copy here: no view can have these strides"
    if operation in _ALWAYS_COPY:
        return f"`{operation}` always makes a copy"
    return f"`{operation}` made a copy here, of another type or on another device"


def _help(copy: _Copy, written_at: CallSite) -> list[str]:
    made, write = node_of(copy.site), node_of(written_at)
    if copy.operation == "__getitem__":
        source = None
        if isinstance(made, ast.Subscript) and write is not None and is_within(made, statement_of(write)):
            source = _as_assignment(made, write)
        elif made is not None and isinstance(kept := parent_of(made), ast.Assign):
            source = f"{quote(made)} = {quote(kept.targets[0])}"
            return [offer("write the copy back when it is done", source)]
        advice = "assign through one index, which writes to the original"
        return [offer(advice, source) if source else f"{advice}: `x[rows, 0] = v`, not `x[rows][:, 0] = v`"]
    original = next(iter(operands_of(made)), None)
    name = as_receiver(original) if original else None
    if copy.operation in _ALWAYS_COPY:
        return ["assign to the original through an index instead: `x[index] = values`"]
    helps = [f"write to {f'`{name}`' if name else 'the original'} itself, or copy the result back into it"]
    if copy.operation in RESHAPES - {"contiguous"}:
        helps.append("`.view(...)` never copies: it raises where it cannot share memory")
    return helps


def _as_assignment(made: ast.Subscript, write: ast.AST) -> str | None:
    part = quote(made)
    if isinstance(write, ast.Assign) and getattr(write.targets[0], "attr", None) == "data":
        whole = quote(made.value)
        return f"{whole}.data{part.removeprefix(whole)} = {quote(write.value)}"
    if not isinstance(write, ast.Call) or next(iter(operands_of(write)), None) is not made:
        return None
    name = callee_of(write)
    if name in ("copy_", "fill_") and len(write.args) == 1:
        return f"{part} = {quote(write.args[0])}"
    return f"{part} = 0" if name == "zero_" else f"{part} = {quote(write)}"


CHECKS = [LostWrite]
