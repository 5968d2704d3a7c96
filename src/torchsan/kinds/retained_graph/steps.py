"""Tells cheaply whether the graphs of a loop's earlier steps are still alive."""

from __future__ import annotations

import weakref
from bisect import bisect_right
from collections.abc import Hashable

from torchsan.trace.nodes import Node, node_number

_SEARCH_AT = (5, 9, 17, 33)
"""With so many graphs alive, their holders are looked for. The newest may not have been stored yet."""
_RECENT = 3
"""A correct loop's variables hold the graphs of its last steps."""
_PATIENCE = 16
"""How many steps may pass between two that are kept, as with `if step % 10 == 0`."""


class LifeToken:
    """Only the metadata of some autograd nodes holds it, so a weak reference tells whether any of them is alive."""

    def attach(self, node: Node) -> LifeToken:
        node.metadata.setdefault("torchsan_tokens", set()).add(self)
        return self


class StepCounter:
    """Divides a run of events into steps, though a step may have several: a GAN's has two backward passes."""

    def __init__(self) -> None:
        self._seen: set[Hashable] = set()

    def is_new_step(self, event: Hashable) -> bool:
        is_new = not self._seen or event in self._seen
        if is_new or len(self._seen) > 64:
            self._seen.clear()
        self._seen.add(event)
        return is_new


class StepWindow:
    """Some consecutive steps of a loop, whose graphs are marked. It ends once their number has stopped growing."""

    def __init__(self, first_node: int) -> None:
        self._starts = [first_node]
        self._tokens: list[weakref.ref[LifeToken]] = []
        self._current = LifeToken()
        self.most_alive = self._steps_since_growth = 0
        self.is_over = False

    @property
    def is_full(self) -> bool:
        return self.most_alive >= _SEARCH_AT[-1]

    def mark(self, node: Node) -> None:
        if node_number(node) >= self._starts[-1]:
            self._current.attach(node)

    def step_of(self, node: Node) -> int | None:
        """Which of the finished steps made the node, if one did."""
        step = bisect_right(self._starts, node_number(node)) - 1
        return step if 0 <= step < len(self._tokens) else None

    def end_step(self, next_node: int) -> bool:
        """Whether it is time to look for the holders of the graphs."""
        self._starts.append(next_node)
        self._tokens.append(weakref.ref(self._current))
        self._current = LifeToken()
        alive = [token() is not None for token in self._tokens]
        if sum(alive) > self.most_alive:
            self.most_alive, self._steps_since_growth = sum(alive), 0
            self.is_over = self.is_full
            return self.most_alive in _SEARCH_AT
        self._steps_since_growth += 1
        self.is_over = self._steps_since_growth >= (_PATIENCE if any(alive[:-_RECENT]) else _RECENT)
        return False
