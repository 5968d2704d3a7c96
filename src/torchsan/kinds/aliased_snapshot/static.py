"""Finds aliases that are kept as if they were copies."""

import ast

from torchsan.kinds.aliased_snapshot import KIND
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

_MESSAGE = "this is kept as a snapshot, but it is an alias and goes on changing"
_SHARES = "a state_dict shares its memory with the module"


class AliasedSnapshot(Rule):
    """Reports a state_dict or an alias that is used as a record of the past, after its memory has changed."""

    kind = KIND
    triggers = ("state_dict(",)

    def __init__(self, state: ProgramState) -> None:
        super().__init__(state)
        self._taken: dict[Tensor, tuple[ProgramPoint, int]] = {}  # where each alias was taken, and at which version
        self._appended: dict[tuple[ListValue, ast.AST], tuple[Storage, int]] = {}  # what each `append` last added

    def after_alias(self, alias: Tensor, point: ProgramPoint) -> None:
        self._taken[alias] = (point, alias.storage.version)

    def before_load_state_dict(self, module: Instance, state_dict: Value | None, node: AstNode) -> None:
        if isinstance(state_dict, StateDict) and state_dict.module is module:
            # Whoever does this after training means to go back, even if the optimizer is out of sight.
            trained = self.state.last_backward if self.state.last_backward is not state_dict.last_backward else None
            self._judge_state_dict(state_dict, node, "so this loads the weights onto themselves", trained)

    def before_torch_save(self, value: Value, node: AstNode) -> None:
        state = self.state
        for each in inside(value, 2):
            # One taken before the loop and saved on every turn is a live handle, and meant as one.
            if isinstance(each, StateDict) and (
                each.taken.loops > state.loops or not state.branch.lies_in(each.taken.branch)
            ):
                self._judge_state_dict(each, node, "so this saves the latest weights")

    def on_attribute_assignment(self, owner: Value, name: str, value: Value) -> None:
        """Judge `self.best = model.state_dict()` under a condition, in a class whose callers are out of sight."""
        function = self.state.frame.function
        if not isinstance(value, StateDict) or "best" not in name.lower():
            return
        if function is None or self.state.branch.parent is None or self.state.is_whole:
            return
        calls = (ast.unparse(node.func) for node in ast.walk(function.node) if isinstance(node, ast.Call))
        if not any(call.endswith(("save", "deepcopy", "clone")) for call in calls):
            label = f"{_SHARES}, so training changes it too"
            self.found(
                value.taken, label, message=_MESSAGE, help=[f"take a real copy: `copy.deepcopy({value.taken.quote()})`"]
            )

    def on_comparison(self, a: Value, b: Value, node: AstNode) -> None:
        self._judge_pair(a, b, node, "so this compares the tensor with itself")

    def before_write(self, write: InPlaceOp) -> None:
        if write.operation == "copy" and write.sources and not write.is_partial:
            self._judge_pair(write.sources[0], write.target, write.point.node, "so this copies the tensor onto itself")

    def before_append(self, items: ListValue, value: Value, node: ast.Call) -> None:
        if isinstance(value, StateDict):
            for earlier in items.values:
                if isinstance(earlier, StateDict) and earlier.taken.node is value.taken.node:
                    self._judge_state_dict(earlier, node, "so every entry shows the latest weights")
        elif isinstance(value, Tensor) and value.is_one_whole_tensor:
            storage, version = self._appended.get((items, node), (None, 0))
            if storage is value.storage and value.storage.version > version and self.state.reaches(_last_write(value)):
                taken = self.state.point(node.args[0])
                self._report_alias(taken, value, node, "so every entry shows the latest values")
            self._appended[items, node] = (value.storage, value.storage.version)

    def _judge_state_dict(
        self, kept: StateDict, use: AstNode, effect: str, trained: ProgramPoint | None = None
    ) -> None:
        writes = [write for storage, version in kept.versions.items() for write in storage.writes[version:]]
        written = next((write.point for write in writes if write.point.branch.goes_with(kept.taken.branch)), None)
        if (written or trained) and not kept.edited:
            also = related("written", "this changes both" if written else "training changes both", written or trained)
            also += related("read", effect, self.state.point(use))
            help = [f"take a real copy: `copy.deepcopy({kept.taken.quote()})`"]
            self.found(kept.taken, _SHARES, message=_MESSAGE, also=also, help=help)

    def _judge_pair(self, a: Value, b: Value, use: AstNode, effect: str) -> None:
        """Judge a difference, a comparison or a copy, which is pointless between two aliases."""
        if not (isinstance(a, Tensor) and isinstance(b, Tensor)) or a.storage is not b.storage or a is b:
            return
        if any(side.is_partial or side.transposed or side.unit_axis is not None for side in (a, b)):
            return
        if isinstance(self.state.statement, ast.Assert):  # which checks that they are aliases
            return
        for alias in (a, b):
            taken, version = self._taken.get(alias, (None, 0))
            if taken and alias.storage.version > version and self.state.reaches(taken):
                self._report_alias(taken, alias, use, effect)
                return

    def _report_alias(self, taken: ProgramPoint, alias: Tensor, use: AstNode, effect: str) -> None:
        also = related("written", "this changes its memory", _last_write(alias))
        also += related("read", effect, self.state.point(use))
        help = [f"take a real copy: `{taken.code.quote_operand(taken.node)}.{'copy' if alias.is_array else 'clone'}()`"]
        self.found(taken, "this copies nothing", message=_MESSAGE, also=also, help=help)


def _last_write(tensor: Tensor) -> ProgramPoint:
    return next(each.storage.writes[-1].point for each in (tensor, *tensor.storage.members) if each.storage.writes)


RULES = [AliasedSnapshot]
