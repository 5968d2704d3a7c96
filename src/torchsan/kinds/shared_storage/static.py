"""Finds a container that repeats one new tensor, and whose items are then written in place."""

import ast
import re
from typing import Any

from torchsan.kinds.shared_storage import KIND, messages
from torchsan.kinds.shared_storage.cures import facts_for, help_for, is_made_by
from torchsan.kinds.shared_storage.routes import route_to, slot_of
from torchsan.kinds.shared_storage.stores import items_put_in, repeated_item, values_of
from torchsan.kinds.shared_storage.writes import is_harmless_twice
from torchsan.lint.rule import FunctionText, Rule, related
from torchsan.lint.values import Frame, Value
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.nodes import callee_of, module_of, same
from torchsan.syntax.operands import assignments_among, holder_of, target_of

_REPETITION = re.compile(r"\)\s*\]\s*\*|\*\s*\[\s*torch\.|fromkeys\(")


class SharedStorage(Rule):
    """Looks at each assignment of `[torch.zeros(n)] * k` or `dict.fromkeys(keys, torch.zeros(n))`."""

    kind = KIND

    @classmethod
    def may_fire(cls, function: FunctionText) -> bool:
        return _REPETITION.search(function.text) is not None

    def on_name_assignment(self, frame: Frame, name: str, value: Value) -> None:
        self._check_statement()

    def on_attribute_assignment(self, owner: Value, name: str, value: Value) -> None:
        self._check_statement()

    def _check_statement(self) -> None:
        for holder, value in assignments_among([self.state.statement]):
            is_product = isinstance(value, ast.BinOp) or callee_of(value) == "fromkeys"
            if not is_product or not isinstance(item := repeated_item(value), ast.Call) or _has_one_item(value):
                continue
            point = self.state.point(value)
            if _makes_tensor(point.linked_node and item) and (write := _write_to_an_item(holder, value)):
                facts = facts_for(value, "each item")
                also = related("written", messages.CHANGES_ALL, self.state.point(write))
                self.found(point, messages.REPEATED, facts=facts, also=also, help=[help_for(value, facts)])


def _has_one_item(repetition: ast.expr) -> bool:
    return any(isinstance(each, ast.Constant) and each.value in (0, 1) for each in ast.iter_child_nodes(repetition))


def _makes_tensor(item: Any) -> bool:
    while isinstance(getattr(item.func, "value", None), ast.Call) and is_made_by(item):
        item = item.func.value
    return (qualified_name(item.func) or "").rpartition(".")[0] == "torch" and is_made_by(item)


def _write_to_an_item(holder: ast.expr, repetition: ast.expr) -> Any:
    """None if the container or one of its items is ever given anything else, since that may come first."""
    nodes = list(ast.walk(module_of(holder)))
    replaces_item = any(same(slot[0], holder) for target, _ in assignments_among(nodes) if (slot := slot_of(target)))
    is_rebound = any(each is not repetition and not same(each, repetition) for each in values_of(holder))
    statements = (each.value for each in nodes if isinstance(each, ast.Expr) and callee_of(each.value) != "print")
    is_handed_over = any(same(argument, holder) for each in statements for argument in getattr(each, "args", ()))
    if replaces_item or is_rebound or is_handed_over or items_put_in(holder):
        return None
    for node in nodes:
        target = target_of(node) if isinstance(node, ast.AugAssign | ast.Assign | ast.Call) else None
        if target is None or holder_of(target) is None or is_harmless_twice(callee_of(node) or "", node):
            continue
        if isinstance(node, ast.Assign):  # it writes to an item only as `rows[i][j] = x`
            target = target.value if isinstance(target, ast.Subscript) else None
        route = route_to(target)
        at = next((at for at, hop in enumerate(route) if repetition in values_of(hop.node)), 0)
        if at and route[at - 1].owner:
            return node
    return None


RULES = [SharedStorage]
