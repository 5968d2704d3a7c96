"""Finds a `backward()` that must raise, because its loss was detached or computed with gradients off."""

import ast
from collections.abc import Sequence

from torchsan.kinds.cut_gradient import FAILING_BACKWARD, KIND, Facts
from torchsan.kinds.cut_gradient.cures import cure_for
from torchsan.lint.events import Backward
from torchsan.lint.rule import Rule, related
from torchsan.lint.state import ProgramState
from torchsan.lint.values import GraphNode, ProgramPoint, Tensor
from torchsan.syntax.data_flow import is_computed_from
from torchsan.syntax.grad_mode import switch_around
from torchsan.syntax.liveness import reaching_bindings
from torchsan.syntax.nodes import callee_of, scope_of


class CutGradient(Rule):
    """Reports only where the interpreter is sure that the loss has no graph, and one cut is the reason."""

    kind = KIND
    triggers = ("backward(",)

    def __init__(self, state: ProgramState) -> None:
        super().__init__(state)
        self._cuts: dict[ast.AST, ProgramPoint] = {}

    def after_alias(self, alias: Tensor, point: ProgramPoint) -> None:
        if alias.alias_of is not None and alias.alias_of.history.grad:
            self._cuts[point.node] = point

    def after_backward(self, backward: Backward, nodes: Sequence[GraphNode]) -> None:
        if backward.is_assumed or not backward.roots or any(each.history.grad is not False for each in backward.roots):
            return
        call = backward.point.linked_node
        nearby = (each for each in self._cuts.values() if scope_of(each.linked_node) is scope_of(call))
        cuts = [each for each in nearby if self.state.reaches(each) and is_computed_from(call, each.node)]
        if len(cuts) == 1:
            operation = "data" if isinstance(cuts[0].node, ast.Attribute) else "detach"
            self._report(cuts[0], operation, "the loss is computed from these values alone", backward)
        elif not cuts and (switch := _switch_of_loss(call)):
            self._report(self.state.point(switch), "no_grad", "the loss is computed with gradients off", backward)

    def _report(self, cut: ProgramPoint, operation: str, label: str, backward: Backward) -> None:
        also = related("needed", FAILING_BACKWARD, backward.point)
        self.found(cut, label, also=also, help=[cure_for(operation, None)], facts=Facts(effect="error"))


def _switch_of_loss(call: ast.AST) -> ast.expr | None:
    """The `no_grad` under which the `loss` of `loss.backward()` gets its value, on every path."""
    loss = getattr(getattr(call, "func", None), "value", None)
    places = reaching_bindings(loss) if isinstance(loss, ast.Name) else [call]
    switches = {switch_around(each) for each in places}
    switch = switches.pop() if len(switches) == 1 else None
    return switch if switch and callee_of(switch) in ("no_grad", "inference_mode") else None


RULES = [CutGradient]
