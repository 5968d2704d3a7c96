"""Backward entered a graph that an earlier backward freed."""

from __future__ import annotations

import ast
from collections import deque
from typing import NamedTuple

from torchsan.checks.base import Check, Reporter, related
from torchsan.checks.graphs import leaf_of, maker
from torchsan.kinds.stale_graph import KIND
from torchsan.syntax.handlers import has_fallback
from torchsan.syntax.help import offer, quote
from torchsan.syntax.nodes import is_within, loops_around, scope_of, start_of, statement_of, words_in
from torchsan.syntax.running import node_of
from torchsan.trace import error_texts
from torchsan.trace.events import Backward
from torchsan.trace.nodes import Node, inputs_of, node_number, nodes_of, walk
from torchsan.trace.private import was_freed
from torchsan.trace.sites import CallSite


class _Earlier(NamedTuple):
    site: CallSite
    first_new_node: int


class StaleGraph(Check):
    kind = KIND

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._freeing: deque[_Earlier] = deque(maxlen=64)

    def after_backward(self, backward: Backward) -> None:
        if backward.is_outermost and not backward.keeps_graph:
            self._freeing.append(_Earlier(backward.site, backward.first_new_node))

    def backward_failed(self, backward: Backward, error: Exception) -> None:
        if not error_texts.is_freed_graph(error) or self.reporter.has_explained(error):
            return
        if has_fallback(node_of(backward.site)):
            return
        roots = nodes_of(backward.roots)
        edges = [(None, root) for root in roots] + [(node, each) for node in walk(roots) for each in inputs_of(node)]
        # The failing backward has itself freed what it passed, so the nodes to suspect are older than another one.
        first_new_node = self._freeing[-1].first_new_node if self._freeing else -1
        crossings = [
            (new, old)
            for new, old in edges
            if leaf_of(old) is None
            and node_number(old) < first_new_node
            and (new is None or node_number(new) >= first_new_node)
        ]
        spent = (edge for edge in crossings if any(map(was_freed, walk([edge[1]]))))
        new, old = next(spent, crossings[0] if crossings else (None, None))
        if new is None:
            self._twice(backward, old, error)
        else:
            self._carried_over(backward, new, old, error)

    def _freed_by(self, node: Node | None) -> CallSite | None:
        later = [each.site for each in self._freeing if node is not None and each.first_new_node > node_number(node)]
        return later[0] if later else None

    def _twice(self, backward: Backward, root: Node | None, error: Exception) -> None:
        # The oldest, since the failing backward has itself freed the newest.
        shared = min(filter(was_freed, walk([root] if root else [])), key=node_number, default=None)
        made = maker(shared)
        self.found(
            backward.site,
            "the second backward through these operations",
            message="this backward enters a graph that an earlier one has freed",
            also=related("needed", "this backward freed them", self._freed_by(root))
            + (related("created", f"both need what {made[0]} saved here", made[1]) if made else []),
            help=[
                "add the losses and call backward once",
                "or `.detach()` the shared tensor in the loss that should not train what made it",
                "or, if both must and no step comes between, pass `retain_graph=True` to the first backward",
            ],
            facts={"is_carried": False},
            error=error,
        )

    def _carried_over(self, backward: Backward, new: Node, old: Node, error: Exception) -> None:
        user = next(filter(None, map(maker, _users_first(backward, new))), None)
        made = next(filter(None, map(maker, walk([old]))), None)
        site = user[1] if user else backward.site
        also = related("created", "the old tensor was made here", made[1] if made else None)
        freed_by = self._freed_by(old)
        if freed_by is None or freed_by.instruction == backward.site.instruction:
            also += related("needed", "this freed its graph the last time round, and now needs it", backward.site)
        else:
            also += related("needed", "this backward freed its graph", freed_by)
            also += related("needed", "and this one needs it again", backward.site)
        name = _assigned_name(made[1], site) if made else None
        cut = offer("to keep its values only, cut its history before this", name and f"{name} = {name}.detach()")
        if made and _is_made_once(made[1], site):
            helps = [
                "if gradients should reach what made it, compute it again for each backward",
                f"or, if they should not, use {f'`{name}.detach()`' if name else 'it detached'} in that loss",
            ]
        else:
            helps = [cut, "or, if gradients should reach what made it, compute it again for each backward"]
        self.found(
            CallSite(site.code, site.lasti),
            "the new graph joins the old one here",
            message="this carries a tensor over from a graph that backward has already freed",
            also=also,
            help=helps,
            facts={"is_carried": True},
            error=error,
        )


def _users_first(backward: Backward, node: Node) -> list[Node]:
    """The node, and then those made after it: a custom Function's own line is not recorded."""
    later = (each for each in walk(nodes_of(backward.roots)) if leaf_of(each) is None)
    return sorted((each for each in later if node_number(each) >= node_number(node)), key=node_number)[:8]


def _is_made_once(made: CallSite, used: CallSite) -> bool:
    """Whether the old tensor was computed before its use in the same function, and not in a loop with it."""
    old, new = node_of(made), node_of(used)
    if old is None or new is None or scope_of(old) is not scope_of(new) or start_of(old) >= start_of(new):
        return False
    return not is_within(new, statement_of(old)) and not any(is_within(new, loop) for loop in loops_around(old))


def _assigned_name(site: CallSite, used: CallSite) -> str | None:
    node = node_of(site)
    statement = statement_of(node) if node else None
    if not isinstance(statement, ast.Assign | ast.AugAssign):
        return None
    target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
    if isinstance(target, ast.Tuple) and (use := node_of(used)) is not None:
        target = next((each for each in target.elts if set(words_in(each)) <= set(words_in(use))), target)
    while isinstance(target, ast.Subscript):
        target = target.value
    return quote(target) if isinstance(target, ast.Name | ast.Attribute) else None


CHECKS = [StaleGraph]
