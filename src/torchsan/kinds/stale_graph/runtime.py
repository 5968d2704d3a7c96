"""Explains PyTorch's refusal to run backward through a graph that an earlier backward has freed."""

from __future__ import annotations

import ast
import inspect
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from torch import Tensor, nn

from torchsan.checks.base import Check, Reporter, location_of, related
from torchsan.checks.graphs import leaf_of, maker
from torchsan.checks.holders import tensors_held_by, user_frames
from torchsan.kinds.stale_graph import KIND, Nesting
from torchsan.kinds.stale_graph.cures import carried_by_loop
from torchsan.kinds.stale_graph.wording import Reuse
from torchsan.syntax.handlers import has_fallback
from torchsan.syntax.operands import is_in_place_call
from torchsan.syntax.running import node_of
from torchsan.trace import error_texts
from torchsan.trace.events import Backward, tensors_in
from torchsan.trace.nodes import Node, count_calls_like, inputs_of, node_number, nodes_of, walk
from torchsan.trace.private import grad_fn_of, was_freed
from torchsan.trace.sites import CallSite, trail_of

_EARLIER_USE = "the earlier loss uses that graph here; detach it if that loss should not train through it"


class _Earlier(NamedTuple):
    """A backward pass that has freed its graph."""

    site: CallSite
    first_new_node: int
    roots: list[int]
    """The numbers of the nodes at which it began."""


class StaleGraph(Check):
    """Remembers the last backward passes, to find where the failing one crosses from new nodes to old ones."""

    kind = KIND

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._freeing: deque[_Earlier] = deque(maxlen=64)

    def after_backward(self, backward: Backward) -> None:
        if backward.is_outermost and not backward.keeps_graph:
            roots = list(map(node_number, nodes_of(backward.roots)))
            self._freeing.append(_Earlier(backward.site, backward.first_new_node, roots))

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
        freed = self._freed_by(old)
        if new is None:  # the oldest, since the failing backward has itself freed the newest
            shared = min(filter(was_freed, walk([old] if old else [])), key=node_number, default=None)
            made, used = _site_of([shared]), None
        else:
            made, used = _origin(old), _site_of(_users_first(backward, new)) or backward.site
        is_repeated = freed is None or freed.instruction == backward.site.instruction
        reuse = Reuse(
            made=made,
            used=used and CallSite(used.code, used.lasti),
            freed=None if is_repeated else freed,
            needed=backward.site,
            is_used_once_a_round=new is not None and count_calls_like(node_number(new)) == 1,
            states=_states(backward.site, error),
            node_of=node_of,
        )
        also = list(reuse.others(related))
        if not is_repeated and (shared_at := self._earlier_use(set(walk(roots)))):
            shown = [location_of(reuse.blamed()[0]), *(each.location for each in also)]
            if (location_of(shared_at).path, location_of(shared_at).line) not in [(at.path, at.line) for at in shown]:
                also += related("forward", _EARLIER_USE, shared_at)
        self.found(*reuse.blamed(), also=also, help=reuse.help(), facts=reuse.facts, error=error)

    def _earlier_use(self, graph: set[Node]) -> CallSite | None:
        """Where an earlier loss, which a variable still holds, was computed from a freed part of this graph."""
        roots = {number for each in self._freeing for number in each.roots}
        heads = filter(None, (grad_fn_of(each.value) for each in tensors_held_by(user_frames())))
        earlier = walk([head for head in heads if node_number(head) in roots], lambda node: node not in graph)
        return _site_of(node for node in earlier if any(map(was_freed, walk(graph.intersection(inputs_of(node))))))

    def _freed_by(self, node: Node | None) -> CallSite | None:
        later = [each.site for each in self._freeing if node is not None and each.first_new_node > node_number(node)]
        return later[0] if later else None


def _users_first(backward: Backward, node: Node) -> list[Node]:
    """The node, and then those made after it: a custom Function's own line is not recorded."""
    later = (each for each in walk(nodes_of(backward.roots)) if leaf_of(each) is None)
    return sorted((each for each in later if node_number(each) >= node_number(node)), key=node_number)[:8]


def _site_of(nodes: Iterable[Node | None]) -> CallSite | None:
    """The user's line that made the first of these nodes for which that is known."""
    return next((CallSite(site.code, site.lasti) for _, site in filter(None, map(maker, nodes))), None)


def _origin(node: Node) -> CallSite | None:
    """Where the node's tensor was computed, before any `x *= 2` changed it."""
    site = _site_of(walk([node]))
    while site and (isinstance(write := node_of(site), ast.AugAssign) or is_in_place_call(write)):
        before = node.next_functions[0][0] if node.next_functions else None
        if before is None or leaf_of(before) is not None or (earlier := _site_of([before])) is None:
            break
        node, site = before, earlier
    return site


def _states(backward: CallSite, error: Exception) -> dict[str, Nesting]:
    """Looks at what the variables that the loop carries over hold at the time of the error."""
    node = node_of(backward)
    frame = next((frame for frame, _ in trail_of(error) if frame.f_code is backward.code), None)
    states = {}
    for holder in carried_by_loop(node) if node and frame else ():
        value = _value_of(holder, frame)
        if (nesting := _nesting(value)) is not None and any(map(grad_fn_of, tensors_in(value))):
            states[ast.unparse(holder)] = nesting
    return states


def _value_of(holder: ast.expr, frame: Any) -> Any:
    """It runs none of the program's code, such as a property."""
    if isinstance(holder, ast.Attribute):
        owner = _value_of(holder.value, frame)
        buffers = dict(owner.named_buffers(recurse=False)) if isinstance(owner, nn.Module) else {}
        return inspect.getattr_static(owner, holder.attr, buffers.get(holder.attr))
    name = getattr(holder, "id", None)
    return frame.f_locals.get(name, frame.f_globals.get(name))


def _nesting(value: Any) -> Nesting | None:
    """None unless it holds tensors, all nested alike, and nothing else."""
    if isinstance(value, Tensor):
        return []
    if type(value) not in (tuple, list, dict) or not value:
        return None
    first, *others = map(_nesting, value.values() if isinstance(value, dict) else value)
    if first is None or any(each != first for each in others):
        return None
    return [type(value).__name__, *first]


CHECKS = [StaleGraph]
