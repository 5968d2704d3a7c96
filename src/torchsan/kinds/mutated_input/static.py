"""Applies the same rules to the values that the interpreter knows."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torchsan.findings.finding import Related
from torchsan.kinds.mutated_input import KIND, cures
from torchsan.kinds.mutated_input.levels import Form, Written, levels_of
from torchsan.kinds.mutated_input.origins import makes_a_buffer
from torchsan.kinds.mutated_input.rules import victims_of
from torchsan.kinds.mutated_input.victims import Victim, When
from torchsan.lint.rule import Rule
from torchsan.lint.state import ProgramState
from torchsan.lint.values import (
    AstNode,
    CallArgs,
    DictValue,
    Frame,
    InPlaceOp,
    Instance,
    ListValue,
    ProgramPoint,
    Storage,
    Tensor,
    Value,
)
from torchsan.operators import Write, operator
from torchsan.source.location import Line
from torchsan.syntax.code import code_of
from torchsan.syntax.nodes import keyword_of

_CLAMPS = frozenset({"relu", "relu6", "hardtanh", "threshold"})
_MAY_CHANGE_NOTHING = "this changes nothing if the tensor has been through the same activation before"


class InterpretedFunction:
    """One function on the interpreter's stack during a write."""

    is_users = True

    def __init__(self, point: ProgramPoint, storage: Storage, *, calls_module: bool) -> None:
        self.point, self.calls_module, self._storage = point, calls_module, storage

    @property
    def node(self) -> ast.AST:
        return self.point.linked_node

    def _value_of(self, path: ast.AST) -> Value | None:
        if isinstance(path, ast.Name):
            return self.point.frame.names.get(path.id)
        owner = self._value_of(path.value) if isinstance(path, ast.Attribute | ast.Subscript) else None
        if isinstance(path, ast.Attribute) and isinstance(owner, Instance):
            return owner.attrs.get(path.attr)
        if isinstance(path, ast.Subscript) and isinstance(owner, DictValue):
            return owner.entries.get(getattr(path.slice, "value", ""))
        return None

    def _is_on_storage(self, value: Value | None) -> bool:
        return isinstance(value, Tensor) and value.storage is self._storage

    def holders(self) -> list[str]:
        names = self.point.frame.names
        return [
            each
            for each in names.may_hold(self._storage)
            if self._is_on_storage(names[each]) or self._has_item(names[each])
        ]

    def elements(self, path: ast.AST) -> Value | Storage | None:
        value = self._value_of(path)
        if not isinstance(value, Tensor) or value.storage is not self._storage:
            return None
        return value if value.is_partial else value.storage

    def contains(self, path: ast.AST) -> bool:
        return self._has_item(self._value_of(path))

    def _has_item(self, value: Value | None) -> bool:
        if isinstance(value, DictValue):
            return any(map(self._is_on_storage, value.entries.values()))
        return isinstance(value, ListValue) and any(map(self._is_on_storage, value.values))

    def is_weight(self, path: ast.AST) -> bool:
        value = self._value_of(path)
        return isinstance(value, Tensor) and (value.is_parameter or value.history.leaf is not None)

    def keeps_for_later_calls(self, source: ast.AST) -> bool:
        return False

    def is_optimizer_state(self) -> bool:
        return False


class Suspect(NamedTuple):
    """A holder that has not yet read what a write has done to its tensor."""

    victim: Victim
    write: InPlaceOp
    frame: Frame
    callee: Frame | None


class MutatedInput(Rule):
    """Reports a write once the interpreter comes to a read by way of another holder. It leaves the hints to `run`."""

    kind = KIND

    def __init__(self, state: ProgramState) -> None:
        super().__init__(state)
        self._buffers: set[Storage] = set()
        self._suspects: dict[Storage, list[Suspect]] = {}
        self._proved: dict[Storage, tuple[Suspect, Related]] = {}

    def after_creation(self, tensor: Tensor, name: str, call: CallArgs) -> None:
        if makes_a_buffer(name):
            self._buffers.add(tensor.storage)

    def before_write(self, write: InPlaceOp) -> None:
        target, state = write.target, self.state
        row, is_flag = operator(f"{write.operation}_"), write.layer or keyword_of(write.point.node, "inplace")
        if row.write is Write.FILL:
            self._suspects.pop(target.storage, None)
        else:
            self.on_read([target], f"{write.operation}_", write.point.node)
        is_sure = target.is_tensor and not write.is_partial and not state.mode.doubt and not state.mode.expects_error
        if not is_sure or row.write is Write.METADATA or target.storage in self._proved:
            return
        stack = list(_stack_at(write.point, target.storage))
        if not is_flag and len(stack) == 1 and len(stack[0].holders()) < 2:
            return
        form = Form.FLAG if is_flag else Form.REFILL if row.write is Write.FILL else Form.EXPLICIT
        for level in levels_of(Written(form, target.storage in self._buffers), stack):
            for victim in victims_of(level):
                if not victim.is_hint and victim.when is When.THIS_CALL:
                    callee = stack[level.depth - 1].point.frame if level.depth else None
                    suspect = Suspect(victim, write, stack[level.depth].point.frame, callee)
                    self._suspects.setdefault(target.storage, []).append(suspect)

    def on_read(self, tensors: Sequence[Tensor], operation: str, node: AstNode) -> None:
        if operation == "sub" and len({each.storage for each in tensors}) < len(tensors):
            return  # one of the two was kept as a snapshot, which is another kind
        for tensor in tensors:
            for suspect in self._suspects.get(tensor.storage, ()):
                if self.state.reaches(suspect.write.point) and (at := self._reader_for(suspect, node)):
                    read = Related("read", cures.read_label(suspect.victim), code_of(at).location(at))
                    self._proved.setdefault(tensor.storage, (suspect, read))

    def _reader_for(self, suspect: Suspect, node: AstNode) -> ast.AST | None:
        frame: Frame | None = self.state.frame
        while frame is not None and frame is not suspect.callee:
            if frame is suspect.frame:
                return node if node in suspect.victim.readers.nodes else None
            if frame.caller is None:
                break
            node, frame = frame.caller.node, frame.caller.frame
        return None

    def at_end(self) -> None:
        """Another kind may say more about the same write, so this one comes last."""
        for storage, suspects in self._suspects.items():
            for suspect in suspects:
                if (node := suspect.victim.readers.returned) and suspect.write.point.branch.parent is None:
                    label = cures.read_label(suspect.victim, is_returned=True)
                    self._proved.setdefault(storage, (suspect, Related("read", label, code_of(node).location(node))))
        others = (each for each in self.state.file.findings.values() if each.kind != KIND.name)
        explained = cures.lines_explained_by(others) if self._proved else set()
        for suspect, read in self._proved.values():
            self._report(suspect, read, explained)

    def _report(self, suspect: Suspect, read: Related, explained: set[Line]) -> None:
        victim, write = suspect.victim, suspect.write
        node = write.point.linked_node
        if not explained.isdisjoint(cures.lines_of(code_of(node).location(node), victim)):
            return
        victim = victim._replace(is_hint=write.operation in _CLAMPS)
        with self.state.maybe(_MAY_CHANGE_NOTHING if victim.is_hint else ""):
            self.found(
                write.point,
                cures.label_of(victim),
                facts=cures.facts_of(victim),
                also=[*cures.aliases_of(victim), read],
                help=cures.help_for(victim, node, write.module, is_direct=write.layer is None),
                module=write.module,
            )


def _stack_at(point: ProgramPoint | None, storage: Storage) -> Iterator[InterpretedFunction]:
    calls_module = False
    while point is not None:
        yield InterpretedFunction(point, storage, calls_module=calls_module)
        function = point.frame.function
        bound = function.bound if function else None
        calls_module = (
            isinstance(bound, Instance)
            and bound.is_module
            and getattr(function and function.node, "name", "") == "forward"
        )
        point = point.frame.caller


RULES = [MutatedInput]
