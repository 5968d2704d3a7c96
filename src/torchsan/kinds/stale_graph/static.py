"""Finds backward passes that enter a graph that an earlier one freed."""

import ast
from collections import Counter
from collections.abc import Sequence

from torchsan.kinds.stale_graph import KIND, Nesting
from torchsan.kinds.stale_graph.cures import carried_by_loop
from torchsan.kinds.stale_graph.wording import Reuse
from torchsan.lint.backward import walk
from torchsan.lint.events import Backward
from torchsan.lint.rule import Rule, related
from torchsan.lint.state import ProgramState
from torchsan.lint.values import AstNode, GraphNode, Instance, ListValue, ProgramPoint, Tensor, Value


class StaleGraph(Rule):
    """Notes which operations have run since the last backward, to find where the new graph joins the old one."""

    kind = KIND
    triggers = ("backward(",)

    def __init__(self, state: ProgramState) -> None:
        super().__init__(state)
        self._this_round: list[AstNode] = []
        self._earlier: set[AstNode] = set()

    def on_read(self, tensors: Sequence[Tensor], operation: str, node: AstNode) -> None:
        self._this_round.append(node)

    def after_backward(self, backward: Backward, nodes: Sequence[GraphNode]) -> None:
        self._earlier.update(self._this_round)
        self._this_round.clear()

    def on_freed_graph(self, backward: Backward, entry: GraphNode, freed: ProgramPoint) -> None:
        needed, runs = backward.point, Counter(self._this_round)
        graph = walk(self.state, [root.history.node for root in backward.roots if root.history.node])
        users = [node.point for node, *_ in graph if entry in node.inputs and not node.passed]
        used = next((each for each in users if runs[each.node] or each.node not in self._earlier), None)
        values = {ast.unparse(each): _value_of(each, needed) for each in carried_by_loop(needed.linked_node)}
        reuse = Reuse(
            made=entry.origin or entry.point,
            used=used,
            freed=None if freed.node is needed.node else freed,
            needed=needed,
            # The interpreter takes only some turns of a loop, so any other loop on the way may repeat the use.
            is_used_once_a_round=used is not None and runs[used.node] == 1 and used.loops == needed.loops,
            states={name: nesting for name, value in values.items() if (nesting := _nesting(value)) is not None},
            node_of=lambda point: point.linked_node,
        )
        self.found(*reuse.blamed(), also=reuse.others(related), help=reuse.help(), facts=reuse.facts)


def _value_of(holder: ast.expr, point: ProgramPoint) -> Value | None:
    if isinstance(holder, ast.Attribute):
        owner = _value_of(holder.value, point)
        return owner.attrs.get(holder.attr) if isinstance(owner, Instance) else None
    return point.frame.names.get(holder.id) if isinstance(holder, ast.Name) else None


def _nesting(value: Value | None) -> Nesting | None:
    """None unless it is known to hold tensors with a graph, and nothing else."""
    if isinstance(value, Tensor):
        return [] if value.is_tensor and value.history.node and not value.history.leaf else None
    if not isinstance(value, ListValue) or not value.values:
        return None
    first, *others = map(_nesting, value.values)
    if first is None or any(each != first for each in others):
        return None
    return ["tuple" if value.is_tuple else "list", *first]


RULES = [StaleGraph]
