"""Finds a training loop in a program that never clears a gradient."""

import ast
import re
from collections.abc import Sequence

from torchsan.kinds.mixed_gradient import ADDS, KIND, Facts, cures
from torchsan.lint.events import Backward
from torchsan.lint.rule import FunctionText, Rule, related
from torchsan.lint.state import ProgramState
from torchsan.lint.values import GraphNode, Optimizer, ProgramPoint
from torchsan.syntax.help import help_line
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.nodes import block_of, callee_of, loops_around, parent_of, statement_of
from torchsan.syntax.scopes import variable_of

_TOUCHES_GRADIENTS = re.compile(r"zero_grad|\.grad\b|['\"]grad['\"]")
_NEVER_CLEAR = frozenset({"step", "param_groups", "state", "state_dict", "load_state_dict", "add_param_group"})
_ONLY_LOG = frozenset({"print", "append", "backward", "step", "train"})


class NeverCleared(Rule):
    """Reports the step of a loop that is so plain that no code elsewhere can clear its gradients."""

    kind = KIND

    def __init__(self, state: ProgramState) -> None:
        super().__init__(state)
        self._backward: ProgramPoint | None = None

    @classmethod
    def may_fire(cls, function: FunctionText) -> bool:
        parts = ".backward(", ".step()", "torch.optim."
        return all(each in function.text for each in parts) and "zero_grad" not in function.text

    def after_backward(self, backward: Backward, nodes: Sequence[GraphNode]) -> None:
        self._backward = None if backward.is_assumed else backward.point

    def after_step(self, optimizer: Optimizer, point: ProgramPoint) -> None:
        backward = self._backward
        if backward is None or not point.loops or not any(each.storage.has_grad for each in optimizer.weights):
            return
        if _TOUCHES_GRADIENTS.search(point.source.text) or not _is_plain_loop(backward.linked_node, point.linked_node):
            return
        name = point.quote().rpartition(".step")[0]
        facts = Facts(source="earlier step", clear_before=f"{name}.zero_grad()")
        rewrite = cures.rewrite_for(facts, cures.Places(point.node, backward.node))
        if rewrite and cures.can_clear_before(backward.node, point.node, facts["clear_before"]):
            label = f"nothing clears the gradients, so each step of `{name}` uses those of all earlier batches too"
            helps = [help_line(*rewrite, point.code, point.node)]
            self.found(point, label, facts=facts, also=related("needed", ADDS, backward), help=helps)


def _is_plain_loop(backward: ast.AST, step: ast.AST) -> bool:
    """One backward and one step in each turn, of an optimizer that is made outside the loop and never handed on."""
    loop, optimizer = parent_of(statement_of(step)), getattr(getattr(step, "func", None), "value", None)
    if not isinstance(loop, ast.For) or not isinstance(optimizer, ast.Name) or ast.unparse(loop.iter) == "range(1)":
        return False
    variable = variable_of(optimizer.id, optimizer)
    if variable.is_argument or len(variable.bindings) != 1 or loop in loops_around(variable.bindings[0]):
        return False
    for user in map(parent_of, variable.reads):
        if getattr(user, "attr", None) not in _NEVER_CLEAR and not _is_pytorchs(user):
            return False
    nodes = [node for each in block_of(statement_of(step)) for node in ast.walk(each)]
    if any(isinstance(each, ast.Break | ast.Return) for each in nodes):
        return False
    effects = (each.value for each in nodes if isinstance(each, ast.Expr))
    is_plain = all(callee_of(each) in _ONLY_LOG or _is_pytorchs(each) for each in effects)
    return is_plain and [each for each in nodes if callee_of(each) == "backward"] == [backward]


def _is_pytorchs(call: ast.AST) -> bool:
    return (qualified_name(getattr(call, "func", None)) or "").startswith("torch.")


RULES = [NeverCleared]
