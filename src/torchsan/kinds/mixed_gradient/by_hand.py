"""Finds an update such as `w -= lr * w.grad` whose gradient is never cleared."""

from __future__ import annotations

import ast

from torch import Tensor

from torchsan.checks.base import Check, Reporter, related
from torchsan.checks.contributions import Contributions
from torchsan.checks.gradients import BackwardCall
from torchsan.checks.parameter_names import ParameterNames
from torchsan.kinds.mixed_gradient import ADDS, KIND, Facts, cures
from torchsan.syntax.help import quote
from torchsan.syntax.nodes import callee_of, same, statement_of
from torchsan.syntax.operands import holder_of, target_of
from torchsan.syntax.running import node_of
from torchsan.trace.events import Call
from torchsan.trace.listeners import EVERY_TIME, Interest
from torchsan.trace.sites import CallSite

_UPDATES = 3
"""The third update is the second on an old gradient."""
_SUMS = frozenset({"add_", "sub_", "copy_"})


class UpdatesByHand(Check):
    """Takes a statement that changes a leaf by that leaf's gradient for a step."""

    kind = KIND
    needs = (Contributions, ParameterNames)
    after_call_names = frozenset({"grad"})

    def __init__(self, reporter: Reporter, contributions: Contributions, names: ParameterNames) -> None:
        super().__init__(reporter)
        self._contributions, self._names = contributions, names

    def interest_in(self, name: str, site: CallSite) -> Interest | None:
        return EVERY_TIME if site.is_direct and _is_in_update(node_of(site)) else None

    def after_call(self, call: Call) -> None:
        leaf = call.receiver
        if not self._contributions.is_studying or not isinstance(leaf, Tensor):
            return
        calls = self._contributions.calls_in(leaf)
        if calls and self._contributions.count_update_by_hand(leaf) >= _UPDATES and not self._is_in_optimizer(leaf):
            self._report(call.site, leaf, calls[-1])

    def _is_in_optimizer(self, leaf: Tensor) -> bool:
        """Then the line is part of that optimizer, or perturbs the weights for a while, as FGM does."""
        groups = (group for each in self._contributions.optimizers for group in each.param_groups)
        return any(each is leaf for group in groups for each in group["params"])

    def _report(self, site: CallSite, leaf: Tensor, last: BackwardCall) -> None:
        node = node_of(site)
        if node is None or self.counts_repeat(site):
            return
        facts = Facts(source="earlier step", parameters=1)
        if cures.can_clear_after(node) and not cures.clears_only_sometimes(node):
            facts["clear_after"] = f"{quote(node)} = None"
        label = f"the gradient of {self._names.quoted([leaf])} still holds what this line has used before"
        helps = [
            cures.help_for(facts, f"set `{quote(node)}` to None before the next backward", cures.Places(node), node)
        ]
        self.found(site, label, facts=facts, also=related("needed", ADDS, last.site), help=helps)


def _is_in_update(gradient: ast.AST | None) -> bool:
    if not isinstance(gradient, ast.Attribute):
        return False
    statement = statement_of(gradient)
    write = statement.value if isinstance(statement, ast.Expr) and callee_of(statement.value) in _SUMS else statement
    if isinstance(write, ast.AugAssign) and not isinstance(write.op, ast.Add | ast.Sub):
        return False
    written = holder_of(target_of(write)) if not isinstance(write, ast.Expr) else None
    return written is not None and same(written, gradient.value)
