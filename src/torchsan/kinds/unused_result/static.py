"""Finds statements that drop the result of an out-of-place call."""

import ast
import re
from typing import Any

from torchsan.kinds.unused_result import KIND
from torchsan.kinds.unused_result.cures import READ, DroppedCall, help_for, help_for_hint
from torchsan.kinds.unused_result.intent import is_dropped_too, may_be_meant, next_use
from torchsan.kinds.unused_result.operations import REPORTED
from torchsan.lint.rule import FunctionText, Rule, related
from torchsan.lint.values import Tensor
from torchsan.operators import Write, operator
from torchsan.syntax.caching import cached
from torchsan.syntax.index import uses_of_attribute
from torchsan.syntax.nodes import module_of
from torchsan.syntax.purposes import Purpose, purpose_of
from torchsan.syntax.scopes import is_self, variable_of

_CALLEE_OF_STATEMENT = re.compile(r"\n[ \t]*[\w.]+(?:\[[^\n=]*\])?[\w.]*\.(\w+)\(")
_LAYER_AS_STATEMENT = re.compile(r"\n[ \t]*self\.\w+\(\w+\)[ \t]*[\n#]")


class UnusedResult(Rule):
    """Reports such a call where the program goes on to use the tensor, as if it had changed."""

    kind = KIND

    @classmethod
    def may_fire(cls, function: FunctionText) -> bool:
        if super().may_fire(function) or not REPORTED.isdisjoint(_CALLEE_OF_STATEMENT.findall(function.text)):
            return True
        return function.is_forward and _LAYER_AS_STATEMENT.search(function.text) is not None

    def on_dropped_result(self, call: ast.Call, operation: str, tensor: Tensor, is_method: bool) -> None:
        if operation not in REPORTED or _changes_nothing(call, operation, tensor):
            return
        point = self.state.point(call)
        code = point.code
        has_grad, is_leaf = bool(tensor.history.grad), tensor.history.leaf is not None
        is_parameter = has_grad and is_leaf and self.state.mode.grad is not False
        dropped = DroppedCall(
            call, operation, is_method, is_parameter, has_grad and is_leaf, has_graph=has_grad and not is_leaf
        )
        root = dropped.operand
        while isinstance(root, ast.Attribute | ast.Subscript):
            root = root.value
        if not isinstance(root, ast.Name):
            return
        later = next_use(root, call)
        if not later and not _may_be_used_elsewhere(dropped.operand, root, operation):
            return
        if purpose_of(call) in (Purpose.TIME, Purpose.ERROR):
            return
        read = later if dropped.operand is root and not code.source.cell else None
        is_hint = may_be_meant(dropped)
        self.found(
            point,
            dropped.label,
            facts=dropped.facts,
            also=related("read", READ, point._replace(node=read) if read else None),
            help=help_for_hint(dropped) if is_hint else help_for(dropped),
            is_hint=is_hint,
        )


def _may_be_used_elsewhere(tensor: ast.expr, root: ast.Name, operation: str) -> bool:
    """Whether code outside this function can see the tensor."""
    variable = variable_of(root.id, root)
    if tensor is root:
        return variable.is_argument and operator(operation).write is Write.UPDATE
    method: Any = variable.scope
    if not is_self(root) or getattr(tensor, "value", None) is not root or len(method.args.args) > 1:
        return True
    # A class of benchmarks makes its own tensors, and only drops what it computes from them.
    return _is_given_or_used(module_of(root), getattr(tensor, "attr", ""))


@cached
def _is_given_or_used(tree: ast.Module, attribute: str) -> bool:
    uses = list(uses_of_attribute(attribute, tree))
    loads = [each for each in uses if isinstance(each.ctx, ast.Load)]
    return loads == uses or not all(map(is_dropped_too, loads))


def _changes_nothing(call: ast.Call, operation: str, tensor: Tensor) -> bool:
    """Whether keeping the result would make no difference either."""
    if operation == "detach":
        return tensor.history.grad is False
    if operation == "contiguous":
        return not call.keywords
    if operation == "type":
        return not call.args and not call.keywords
    if operation == "to":  # a move to the CPU is also a way to wait for the device
        return [getattr(each, "value", None) for each in call.args] == ["cpu"]
    return operator(operation).is_conversion and tensor.dtype is not None and tensor.dtype == operator(operation).dtype


RULES = [UnusedResult]
