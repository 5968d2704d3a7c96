"""Finds a `backward()` that must raise, because its loss was detached or computed with gradients off."""

import ast
from collections.abc import Sequence

from torchsan.kinds.cut_gradient import FAILING_BACKWARD, KIND, Facts
from torchsan.kinds.cut_gradient.cures import cure_for
from torchsan.lint.events import Backward
from torchsan.lint.rule import Rule, related
from torchsan.lint.state import ProgramState
from torchsan.lint.values import GraphNode, ProgramPoint, Tensor
from torchsan.syntax.data_flow import uses_of_value
from torchsan.syntax.grad_mode import switch_around
from torchsan.syntax.liveness import find_reaching_bindings
from torchsan.syntax.nodes import ancestors, callee_of, scope_of


class CutGradient(Rule):
    """Reports only where the interpreter is sure that the loss has no graph, and one cut is the reason."""

    kind = KIND
    triggers = ("backward(",)

    def __init__(self, state: ProgramState) -> None:
        super().__init__(state)
        self._cuts: dict[ast.AST, ProgramPoint] = {}
        self._unfollowed: list[ast.AST] = []
        self._feeding: dict[ast.AST, list[ast.AST]] = {}  # for an expression, the cuts that it is computed from

    def after_alias(self, alias: Tensor, point: ProgramPoint) -> None:
        if alias.alias_of is not None and alias.alias_of.history.grad:
            if point.node not in self._cuts:
                self._unfollowed.append(point.node)
            self._cuts[point.node] = point

    def after_backward(self, backward: Backward, nodes: Sequence[GraphNode]) -> None:
        if backward.is_assumed or not backward.roots or any(each.history.grad is not False for each in backward.roots):
            return
        call = backward.point.linked_node
        nearby = (each for each in self._cuts_behind(call) if scope_of(each.linked_node) is scope_of(call))
        cuts = [each for each in nearby if self.state.reaches(each)]
        if len(cuts) == 1:
            operation = "data" if isinstance(cuts[0].node, ast.Attribute) else "detach"
            self._report(cuts[0], operation, "the loss is computed from these values alone", backward)
        elif not cuts and (switch := _switch_of_loss(call)):
            self._report(self.state.point(switch), "no_grad", "the loss is computed with gradients off", backward)

    def _cuts_behind(self, expression: ast.AST) -> list[ProgramPoint]:
        while self._unfollowed:
            cut = self._cuts[self._unfollowed.pop()].linked_node
            for each in {outer for use in uses_of_value(cut) for outer in (use, *ancestors(use))}:
                self._feeding.setdefault(each, []).append(cut)
        return [self._cuts[each] for each in self._feeding.get(expression, ())]

    def _report(self, cut: ProgramPoint, operation: str, label: str, backward: Backward) -> None:
        also = related("needed", FAILING_BACKWARD, backward.point)
        self.found(cut, label, also=also, help=[cure_for(operation, None)], facts=Facts(effect="error"))


def _switch_of_loss(call: ast.AST) -> ast.expr | None:
    """The `no_grad` under which the `loss` of `loss.backward()` gets its value, on every path."""
    loss = getattr(getattr(call, "func", None), "value", None)
    switches = map(switch_around, find_reaching_bindings(loss) if isinstance(loss, ast.Name) else [call])
    switch = next(switches, None)
    is_off = callee_of(switch) in ("no_grad", "inference_mode")
    return switch if is_off and all(each is switch for each in switches) else None


RULES = [CutGradient]
