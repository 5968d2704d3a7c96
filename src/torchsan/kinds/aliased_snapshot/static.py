"""Finds aliases that are kept as if they were copies."""

import ast
from typing import Any

from torchsan.findings.finding import Related
from torchsan.kinds.aliased_snapshot import KIND, Facts, intent, messages
from torchsan.kinds.aliased_snapshot.attributes import suspect_for
from torchsan.lint.rule import Rule, related
from torchsan.lint.state import ProgramState
from torchsan.lint.tracking import inside
from torchsan.lint.values import (
    AstNode,
    InPlaceOp,
    Instance,
    ListValue,
    ProgramPoint,
    StateDict,
    Storage,
    Tensor,
    Value,
)
from torchsan.syntax.index import holder_spelling, own_nodes_with
from torchsan.syntax.nodes import callee_of, end_of, spelling_of
from torchsan.syntax.operands import is_method_call


class AliasedSnapshot(Rule):
    """Reports a state_dict or an alias that is used as a record of the past, after its memory has changed."""

    kind = KIND
    triggers = ("state_dict(",)

    def __init__(self, state: ProgramState) -> None:
        super().__init__(state)
        self._taken: dict[Tensor, tuple[ProgramPoint, int]] = {}  # where each alias was taken, and at which version
        self._appended: dict[tuple[ListValue, ast.AST], tuple[Storage, int]] = {}  # what each `append` last added
        self._stored: set[Storage] = set()  # what was put in an attribute or a list

    def after_alias(self, alias: Tensor, point: ProgramPoint) -> None:
        self._taken[alias] = (point, alias.storage.version)

    def before_load_state_dict(self, module: Instance, state_dict: Value | None, node: AstNode) -> None:
        if not isinstance(state_dict, StateDict):
            return
        if state_dict.module is module:
            # Whoever does this after training means to go back, even if the optimizer is out of sight.
            trained = self.state.last_backward if self.state.last_backward is not state_dict.last_backward else None
            self._judge_state_dict(state_dict, node, messages.LOADED_ONTO_ITSELF, trained)
        elif not self.state.branch.lies_in(state_dict.taken.branch) and _is_at_a_new_best(state_dict.taken):
            self._judge_state_dict(state_dict, node, messages.LOADED)

    def before_torch_save(self, value: Value, node: AstNode) -> None:
        state = self.state
        for each in inside(value, 2):
            # One taken before the loop and saved on every turn is a live handle, and meant as one.
            if isinstance(each, StateDict) and (
                each.taken.loops > state.loops or not state.branch.lies_in(each.taken.branch)
            ):
                self._judge_state_dict(each, node, messages.SAVED)

    def on_attribute_assignment(self, owner: Value, name: str, value: Value) -> None:
        """Judge `self.best = model.state_dict()` under a condition, in a class whose callers are out of sight."""
        function = self.state.frame.function
        if isinstance(value, Tensor):
            self._stored.add(value.storage)
        if not isinstance(value, StateDict) or function is None or self.state.is_whole:
            return
        if self.state.branch.parent is None or value.taken.statement is not self.state.statement:
            return
        is_proved, keepers = _is_at_a_new_best(value.taken), intent.keepers_of(value.taken.node)
        if (is_proved or intent.is_named(keepers, intent.BEST)) and not _may_be_used_at_once(keepers, function.node):
            self._report(value.taken, messages.facts_for([value.taken.node], "state_dict"), [], is_hint=not is_proved)

    def on_comparison(self, a: Value, b: Value, node: AstNode) -> None:
        self._judge_pair(a, b, node, messages.COMPARED)

    def before_write(self, write: InPlaceOp) -> None:
        is_stored = write.target.is_tensor and write.target.storage in self._stored
        if is_stored and (suspect := suspect_for(_linked(write.point))):
            also = related("written", messages.WRITTEN, write.point) + suspect.also
            facts: Facts = {**suspect.facts, "is_weight": write.target.is_parameter}
            kept = write.point._replace(node=suspect.place)
            self._report(kept, facts, also, messages.SECOND_NAME, is_hint=suspect.is_hint)
        if write.operation == "copy" and write.sources and not write.is_partial:
            self._judge_pair(write.sources[0], write.target, write.point.node, messages.LOADED_ONTO_ITSELF)

    def before_append(self, items: ListValue, value: Value, node: ast.Call) -> None:
        if isinstance(value, StateDict):
            for earlier in items.values:
                if isinstance(earlier, StateDict) and earlier.taken.node is value.taken.node:
                    self._judge_state_dict(earlier, None, messages.SAME_EACH_TIME)
        elif isinstance(value, Tensor) and value.is_one_whole_tensor:
            self._stored.add(value.storage)
            storage, version = self._appended.get((items, node), (None, 0))
            if storage is value.storage and value.storage.version > version and self.state.reaches(_last_write(value)):
                taken = self.state.point(node.args[0])
                also = related("written", messages.WRITTEN, _last_write(value))
                self._report(taken, _facts_of(value, taken), also, messages.SAME_EACH_TIME)
            self._appended[items, node] = (value.storage, value.storage.version)

    def _judge_state_dict(
        self, kept: StateDict, use: AstNode | None, effect: str, trained: ProgramPoint | None = None
    ) -> None:
        """The effect is that of the use, or else of the line that keeps it."""
        writes = [write for storage, version in kept.versions.items() for write in storage.writes[version:]]
        written = next((write.point for write in writes if write.point.branch.goes_with(kept.taken.branch)), None)
        if (written or trained) and not kept.edited:
            also = related("written", messages.WRITTEN if written else "training changes it", written or trained)
            if use is not None:
                also += related("read", effect, self.state.point(use))
            facts = messages.facts_for([kept.taken.node], "state_dict")
            self._report(kept.taken, facts, also, messages.NO_COPY if use else effect)

    def _judge_pair(self, a: Value, b: Value, use: AstNode, effect: str) -> None:
        """Judge a difference, a comparison or a copy, which is pointless between two aliases."""
        if not (isinstance(a, Tensor) and isinstance(b, Tensor)) or a.storage is not b.storage or a is b:
            return
        if any(side.is_partial or side.transposed or side.unit_axis is not None for side in (a, b)):
            return
        for alias in (a, b):
            taken, version = self._taken.get(alias, (None, 0))
            if taken and alias.storage.version > version and self.state.reaches(taken):
                used = self.state.point(use)
                is_hint = intent.may_check_sharing(_linked(used), is_equality=_is_equality(use))
                if not is_hint or intent.is_named(intent.keepers_of(_linked(taken)), intent.PAST):
                    also = related("written", messages.WRITTEN, _last_write(alias)) + related("read", effect, used)
                    self._report(taken, _facts_of(alias, taken), also, is_hint=is_hint)
                return

    def _report(
        self,
        taken: ProgramPoint,
        facts: Facts,
        also: list[Related],
        label: str = messages.NO_COPY,
        *,
        is_hint: bool = False,
    ) -> None:
        helps = messages.help_for(_linked(taken), facts, is_hint=is_hint)
        self.found(taken, label, facts=facts, also=also, help=helps, is_hint=is_hint)


def _linked(point: ProgramPoint) -> AstNode:
    """Its node, which knows its parent once the file's `Code` has been asked for."""
    _ = point.code
    return point.node


def _is_at_a_new_best(point: ProgramPoint) -> bool:
    return intent.is_kept_at_a_new_best(_linked(point))


def _is_equality(node: AstNode) -> bool:
    if isinstance(node, ast.Compare):
        return isinstance(node.ops[0], ast.Eq | ast.NotEq)
    return callee_of(node) in ("equal", "allclose")


def _may_be_used_at_once(keepers: list[ast.expr], function: ast.AST) -> bool:
    """Whether the rest of the function reads the attribute, or calls a method of its owner, which might save it."""
    for keeper in keepers:
        reads = own_nodes_with(function, holder_spelling, holder_spelling(keeper))
        calls = own_nodes_with(function, _receiver_spelling, spelling_of(getattr(keeper, "value", keeper)))
        if any(reads.since(end_of(keeper))) or any(calls.since(end_of(keeper))):
            return True
    return not keepers


def _receiver_spelling(node: Any) -> str | None:
    return spelling_of(node.func.value) if is_method_call(node) else None


def _facts_of(kept: Tensor, point: ProgramPoint) -> Facts:
    if kept.is_array and not kept.is_tensor:
        return messages.facts_for([point.node], "numpy")
    spelt = callee_of(point.node) or getattr(point.node, "attr", "")
    is_weight = bool(kept.history.grad and kept.history.leaf)
    return messages.facts_for([point.node], spelt if spelt in ("detach", "data") else "", is_weight=is_weight)


def _last_write(tensor: Tensor) -> ProgramPoint:
    return next(each.storage.writes[-1].point for each in (tensor, *tensor.storage.members) if each.storage.writes)


RULES = [AliasedSnapshot]
