"""Finds a container that repeats one new tensor, and whose items are then written in place."""

import ast
import re
from typing import Any

from torchsan.kinds.shared_storage import KIND, messages
from torchsan.kinds.shared_storage.cures import facts_for, help_for, is_made_by
from torchsan.kinds.shared_storage.routes import Hop, route_to, slot_of
from torchsan.kinds.shared_storage.stores import (
    items_put_in,
    last_part_of,
    repeated_item,
    spellings_of_values,
    values_of,
)
from torchsan.kinds.shared_storage.writes import is_harmless_twice
from torchsan.lint.rule import FunctionText, Rule, related
from torchsan.lint.values import Frame, Value
from torchsan.syntax.caching import cached
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.nodes import callee_of, module_of, spelling_of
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
    tree = module_of(holder)
    is_rebound = not spellings_of_values(holder) <= {spelling_of(repetition)}
    if is_rebound or spelling_of(holder) in _refilled_or_handed_over(tree) or items_put_in(holder):
        return None
    for node, route in _writes_by_holder(tree).get(last_part_of(holder), ()):
        at = next((at for at, hop in enumerate(route) if repetition in values_of(hop.node)), 0)
        if at and route[at - 1].owner:
            return node
    return None


@cached
def _refilled_or_handed_over(tree: ast.Module) -> set[str]:
    """The spelling of each container that has an item replaced, or is the argument of a call that is a statement."""
    nodes = list(ast.walk(tree))
    refilled = (slot[0] for target, _ in assignments_among(nodes) if (slot := slot_of(target)))
    statements = (each.value for each in nodes if isinstance(each, ast.Expr) and callee_of(each.value) != "print")
    arguments = (argument for each in statements if isinstance(each, ast.Call) for argument in each.args)
    return set(map(spelling_of, (*refilled, *arguments)))


@cached
def _writes_by_holder(tree: ast.Module) -> dict[object, list[tuple[ast.AST, list[Hop]]]]:
    """The writes, each with the route to its target, under each holder on that route."""
    writes: dict[object, list[tuple[ast.AST, list[Hop]]]] = {}
    for node in ast.walk(tree):
        target = target_of(node) if isinstance(node, ast.AugAssign | ast.Assign | ast.Call) else None
        if target is None or holder_of(target) is None or is_harmless_twice(callee_of(node) or "", node):
            continue
        if isinstance(node, ast.Assign):  # it writes to an item only as `rows[i][j] = x`
            target = target.value if isinstance(target, ast.Subscript) else None
        route = route_to(target)
        for holder in {last_part_of(hop.node) for hop in route[1:]}:
            writes.setdefault(holder, []).append((node, route))
    return writes


RULES = [SharedStorage]
