"""Finds training loops that add each loss, with its graph, to a sum or a list."""

import ast
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

from torchsan.kinds.retained_graph import FEWEST_STEPS, FEWEST_STEPS_OF_BARE_NODES, KIND, Facts
from torchsan.kinds.retained_graph.cures import DETACH, argument_for, container_of, detach_help, drops_items, store_in
from torchsan.lint.events import Backward
from torchsan.lint.rule import FunctionText, Rule, related
from torchsan.lint.state import ProgramState
from torchsan.lint.values import Frame, GraphNode, InPlaceOp, ListValue, ProgramPoint, Tensor, Value
from torchsan.syntax.index import holder_spelling, nodes_with
from torchsan.syntax.nodes import callee_of, is_within, loops_around, module_of, parent_of

_RESETS = ("clear", "detach_")


class _Stored(NamedTuple):
    """One execution of a line that stores a tensor with this graph."""

    point: ProgramPoint
    head: GraphNode
    items: ListValue | None


class RetainedGraph(Rule):
    """Notes what each line stores. At the end it looks for lines that kept a spent graph, and added the next to it."""

    kind = KIND

    def __init__(self, state: ProgramState) -> None:
        super().__init__(state)
        self._stores: dict[ast.AST, list[_Stored]] = {}
        self._losses: dict[GraphNode, ProgramPoint] = {}

    @classmethod
    def may_fire(cls, function: FunctionText) -> bool:
        return "backward(" in function.text

    def on_name_assignment(self, frame: Frame, name: str, value: Value) -> None:
        self._note(self.state.statement, value)

    def on_attribute_assignment(self, owner: Value, name: str, value: Value) -> None:
        self._note(self.state.statement, value)

    def before_append(self, items: ListValue, value: Value, node: ast.Call) -> None:
        self._note(node, value, items)

    def before_write(self, write: InPlaceOp) -> None:
        if self.state.loops and self.state.mode.grad and write.point.node is self.state.statement:
            tensors = [each for each in (write.target, *write.sources) if isinstance(each, Tensor)]
            head = GraphNode(write.point, [each.history.node for each in tensors if each.history.node])
            self._stores.setdefault(write.point.node, []).append(_Stored(write.point, head, None))

    def _note(self, node: Any, value: Value, items: ListValue | None = None) -> None:
        if self.state.loops and isinstance(value, Tensor) and value.history.node:
            self._stores.setdefault(node, []).append(_Stored(self.state.point(node), value.history.node, items))

    def after_backward(self, backward: Backward, nodes: Sequence[GraphNode]) -> None:
        for root in backward.roots if self.state.loops and not backward.is_assumed else ():
            if root.history.node and root.history.node.freed:
                self._losses[root.history.node] = backward.point

    def at_end(self) -> None:
        for runs in self._stores.values() if self._losses else ():
            for first, second in pairwise(runs[:8]):
                ours, theirs = self._losses_in(first.head), self._losses_in(second.head)
                if first.items is None:
                    grows = ours < theirs and not second.head.passed
                else:
                    grows = first.items is second.items and ours != theirs
                if ours and grows:
                    self._report(second, self._losses[next(iter(ours))])

    def _losses_in(self, head: GraphNode) -> set[GraphNode]:
        """The losses that this graph surely holds."""
        nodes = [head]
        for node in nodes:
            is_either_input = any(each.point is node.point for each in node.inputs)  # as after two branches
            if not (node in self._losses or node.is_unknown_call or node.cut or is_either_input or len(nodes) > 64):
                nodes += [each for each in node.inputs if each not in nodes]
        return self._losses.keys() & nodes

    def _report(self, stored: _Stored, backward: ProgramPoint) -> None:
        node: Any = stored.point.linked_node
        store, callers = store_in(node), _callers(stored.point)
        loop = next((loop for each in _callers(backward) for loop in loops_around(each.linked_node)), None)
        if store is None or not store.adds or loop is None or not any(is_within(each.node, loop) for each in callers):
            return
        holder = container_of(store)
        fewest = FEWEST_STEPS if stored.items is None else FEWEST_STEPS_OF_BARE_NODES
        if not _takes_many_steps(loop, fewest) or _is_limited(holder, node, loop):
            return
        caller = callers[1] if len(callers) > 1 else None
        argument = argument_for(store, [caller.linked_node]) if caller and isinstance(holder, ast.Attribute) else None
        passed = caller._replace(node=argument) if caller and argument else None
        name = stored.point.quote(holder)
        self.found(
            stored.point,
            f"`{name}` holds the graph of each step, and no backward needs them",
            facts=Facts(holder=name, parts=[[]]),
            also=related("read", "the tensor is passed in here", passed),
            help=[detach_help(DETACH, store, argument, [[]])],
        )


def _callers(point: ProgramPoint) -> list[ProgramPoint]:
    """The point, and the calls that led to it."""
    points = [point]
    while points[-1].frame.caller is not None:
        points.append(points[-1].frame.caller)
    return points


def _takes_many_steps(loop: Any, fewest: int) -> bool:
    """A loop without an optimizer's step, as over micro-batches, is short. So may be one over a constant."""
    if "step" not in map(callee_of, ast.walk(loop)):
        return False
    source: Any = getattr(loop, "iter", None)
    if callee_of(source) == "range" and all(isinstance(each, ast.Constant) for each in source.args):
        return len(range(*(int(each.value) for each in source.args))) >= fewest
    return not isinstance(source, ast.List | ast.Tuple)


def _is_limited(holder: ast.expr, store: ast.AST, loop: ast.AST) -> bool:
    """Whether the loop also resets the holder, or anything takes items out of it."""
    name = holder_spelling(holder)
    uses = chain(nodes_with(module_of(store), _holder_emptied, name), nodes_with(loop, _holder_reset, name))
    return any(not is_within(each, store) for each in uses)


def _holder_emptied(use: ast.AST) -> str | None:
    return (
        holder_spelling(use) if isinstance(use, ast.Name | ast.Attribute | ast.Subscript) and drops_items(use) else None
    )


def _holder_reset(use: ast.AST) -> str | None:
    is_reset = not isinstance(getattr(use, "ctx", None), ast.Load) or getattr(parent_of(use), "attr", "") in _RESETS
    return holder_spelling(use) if is_reset else None


RULES = [RetainedGraph]
