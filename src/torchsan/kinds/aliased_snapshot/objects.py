"""aliased-snapshot in an object's own attributes: a default that is added to, or a value that is kept and changed."""

from __future__ import annotations

import ast
from functools import lru_cache
from typing import Any

from torch import Tensor

from torchsan.checks.base import Check, Reporter, related
from torchsan.kinds.aliased_snapshot import KIND, messages
from torchsan.kinds.aliased_snapshot.attributes import Suspect, is_own_attribute, suspect_for
from torchsan.kinds.aliased_snapshot.slots import last_name, slots_behind, stores_among, without_aliasing
from torchsan.operators import Write, operator
from torchsan.syntax.code import code_of
from torchsan.syntax.nodes import callee_of, chain_end, class_of, parent_of, same, scope_of
from torchsan.syntax.operands import holder_of, is_method_call, target_of
from torchsan.syntax.running import node_of
from torchsan.syntax.scopes import is_self
from torchsan.trace.events import ANY_WRITING_CALL, Call
from torchsan.trace.listeners import AT_FIRST, Interest
from torchsan.trace.sites import CallSite, Instruction
from torchsan.trace.storage_records import existing_record, is_weight, record_of


class KeptByObject(Check):
    """Looks at the source of each line of the user's that writes in place, and of each that copies what it wrote."""

    kind = KIND
    before_call_names = frozenset({ANY_WRITING_CALL})
    after_call_names = frozenset({"clone", "detach"})

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._seen: set[Instruction] = set()

    def interest_in(self, name: str, site: CallSite) -> Interest | None:
        is_wanted = name in self.after_call_names or operator(name).write is not Write.METADATA
        return AT_FIRST if site.is_direct and is_wanted else None

    def before_call(self, call: Call) -> None:
        target, write = call.target, call.site.instruction
        if not isinstance(target, Tensor):
            return
        if write not in self._seen:
            self._seen.add(write)
            if suspect := suspect_for(node_of(write)):
                self._report(suspect, write, is_weight=target.requires_grad and is_weight(target))
        if _attribute_written_by(write) and (record := record_of(target)):
            record.listener_state[self] = write

    def after_call(self, call: Call) -> None:
        """`self.total = self.default.clone()`, where the default has been written as `self.total`."""
        record = existing_record(call.receiver)
        write: Instruction | None = record.listener_state.get(self) if record else None
        if write and not is_weight(call.receiver) and (suspect := _changed_default(call.site.instruction, write)):
            self._report(suspect, write)

    def _report(self, suspect: Suspect, write: Instruction, *, is_weight: bool = False) -> None:
        place, facts, also, is_hint = suspect
        at = code_of(place).location(place)
        if not self.counts_repeat(at, is_hint=is_hint):
            facts = {**facts, "is_weight": is_weight}
            also = related("written", messages.WRITTEN, write) + also
            helps = messages.help_for(place, facts, is_hint=is_hint)
            self.found(at, messages.SECOND_NAME, facts=facts, also=also, help=helps, is_hint=is_hint)


@lru_cache(maxsize=4096)
def _attribute_written_by(write: Instruction) -> str | None:
    holder: Any = holder_of(target_of(node_of(write)))
    return holder.attr if is_own_attribute(holder) else None


@lru_cache(maxsize=1024)
def _changed_default(reading: Instruction, write: Instruction) -> Suspect | None:
    """If the reading line resets the written attribute from another slot, the line that made the two one tensor."""
    node: Any = node_of(reading)
    owner = class_of(node) if is_method_call(node) else None
    if owner is None:
        return None
    value: Any = chain_end(node)
    state, defaults = _attribute_written_by(write), slots_behind(node.func.value)
    reset = parent_of(value)
    if state in defaults or not any(isinstance(each, str) for each in defaults):
        return None
    by_name = isinstance(reset, ast.Assign) and last_name(reset.targets[0]) == state
    if not by_name and _set_by(reset) is not value:
        return None
    if not any(callee_of(each) == "clone" for each in ast.walk(value)):
        return None if by_name else Suspect(value, messages.facts_for([value]), [], is_hint=True)
    for store in (each for each in stores_among(ast.walk(owner)) if each.slot in defaults):
        if not store.binds_a_variable and store.is_bare and _is_also_state(store.value, state):
            also = related("read", messages.RESET, reading)
            return Suspect(store.place, messages.facts_for([store.value]), also, is_hint=False)
    return None


def _is_also_state(value: ast.expr, state: str | None) -> bool:
    """Whether the value is the attribute, or its function also puts it there."""
    nodes = list(ast.walk(scope_of(value)))
    given = [each.value for each in stores_among(nodes) if each.slot == state] + list(map(_set_by, nodes))
    return state in slots_behind(value) or any(each and same(each, without_aliasing(value)) for each in given)


def _set_by(node: Any) -> Any:
    """The `value` of `setattr(self, name, value)`."""
    is_setting = callee_of(node) == "setattr" and len(node.args) == 3 and is_self(node.args[0])
    return node.args[2] if is_setting else None
