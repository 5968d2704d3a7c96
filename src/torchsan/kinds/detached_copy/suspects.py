"""The evidence against one line that rewraps tensors without their graph."""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field

from torchsan.kinds.detached_copy.origins import Origin
from torchsan.trace import node_names
from torchsan.trace.nodes import Node, inputs_of, node_number
from torchsan.trace.sites import CallSite
from torchsan.trace.storage_records import StorageRecord


@dataclass
class Suspect:
    site: CallSite
    name: str
    is_parameter: bool
    """Whether the copy is, or becomes the value of, a parameter."""
    made_at: CallSite | None
    originals: set[int] = field(default_factory=set)
    starved: weakref.WeakKeyDictionary[StorageRecord, int] = field(default_factory=weakref.WeakKeyDictionary)
    """The leaves behind the originals that no backward has reached, and how often each had been written."""
    reached: weakref.WeakSet[StorageRecord] = field(default_factory=weakref.WeakSet)
    copies: weakref.WeakSet[StorageRecord] = field(default_factory=weakref.WeakSet)
    joins: dict[int, bool] = field(default_factory=dict)
    """The nodes at which the copy has entered a graph, and whether it was only added there."""
    fed: int = 0
    needed_at: CallSite | None = None
    is_constant_term: bool = False
    is_in_optimizer: bool = False
    missed_in: set[int] = field(default_factory=set)
    """The rounds in which the program asked for a starved leaf's gradient."""
    age: int = 0

    def add(self, origin: Origin) -> None:
        if origin.number is not None:
            self.originals.add(origin.number)
        for leaf in (reference() for reference in origin.leaves):
            if leaf is not None and leaf not in self.reached:
                self.starved.setdefault(leaf, leaf.writes)

    def reach(self, leaves: set[StorageRecord]) -> None:
        self.reached |= leaves
        for leaf in leaves & set(self.starved):
            del self.starved[leaf]

    def feed(self, site: CallSite, roots: list[Node], joins: set[int]) -> None:
        """A backward has run that depends on the copy, through these nodes."""
        self.fed, self.needed_at = self.fed + 1, site
        linear = _linear_part(roots)
        is_constant = bool(joins) and all(self.joins[each] and each in linear for each in joins)
        self.is_constant_term = is_constant and (self.fed == 1 or self.is_constant_term)
        self.joins.clear()
        self.copies.clear()

    def starving(self, *, has_optimizer: bool, is_last_chance: bool) -> int:
        """How many leaves that were meant to be trained are not. One that is written gets its update in another way."""
        # Weights that no optimizer holds may be frozen on purpose.
        is_wanted = len(self.missed_in) >= 2 or (self.is_parameter and is_last_chance)
        if not self.is_in_optimizer and (has_optimizer or not is_wanted):
            return 0
        return sum(leaf.writes == writes for leaf, writes in self.starved.items())


def _linear_part(roots: list[Node]) -> set[int]:
    """The nodes whose results reach the loss only through sums and constant factors."""
    seen, queue = set(), list(roots)
    while queue:
        node = queue.pop()
        if node_number(node) not in seen:
            seen.add(node_number(node))
            if node_names.is_linear(node):
                queue += inputs_of(node)
    return seen
