"""What a run has shown about one line that copies tensors without their graph."""

from __future__ import annotations

import itertools
import weakref
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from torchsan.checks.graphs import leaf_of, maker
from torchsan.kinds.detached_copy.cures import Join
from torchsan.trace import node_names
from torchsan.trace.nodes import Node, inputs_of, node_number, walk
from torchsan.trace.private import grad_fn_of
from torchsan.trace.sites import CallSite
from torchsan.trace.storage_records import StorageRecord, record_of

_LARGEST_GRAPH = 20_000


class Original(NamedTuple):
    """The graph of a tensor whose values were copied. It does not keep that graph alive."""

    node_number: int | None
    """That of the node that made the tensor. None for a leaf."""
    leaves: list[weakref.ref[StorageRecord]]
    """Those that have no gradient yet."""
    made_at: CallSite | None
    cut_at: CallSite
    """The first call that took the values without the graph, such as a `detach()` before the copy."""

    @staticmethod
    def of(tensor: Tensor, cut_at: CallSite) -> Original:
        node = grad_fn_of(tensor)
        leaves = [tensor] if node is None else map(leaf_of, itertools.islice(walk([node]), _LARGEST_GRAPH))
        records = (record_of(leaf) for leaf in leaves if leaf is not None and leaf.grad is None)
        made = maker(node)
        number = None if node is None else node_number(node)
        return Original(number, [weakref.ref(each) for each in records if each], made[1] if made else None, cut_at)


class CopyCall(NamedTuple):
    """The call that first made a copy at some line, with what the report needs to know of its arguments."""

    site: CallSite
    operation: str
    original: Original
    is_parameter: bool
    """Whether the copy is, or becomes the value of, a parameter."""
    is_list: bool
    join: Join | None
    """The function that would join the list's items into the copy's shape."""
    is_replaceable: bool
    """Whether the original, or the joined list, could stand in place of the copy."""


@dataclass
class Evidence:
    """Whether a line's copies feed a loss, and whether the leaves behind their originals get a gradient anyway."""

    call: CopyCall
    original_nodes: set[int] = field(default_factory=set)
    listed_nodes: set[int] = field(default_factory=set)
    """Where the line copies a list: the nodes of the latest list's items that no backward has reached."""
    is_partly_reached: bool = False
    """Whether a backward has reached some of a list's items in another way."""
    unreached: weakref.WeakKeyDictionary[StorageRecord, int] = field(default_factory=weakref.WeakKeyDictionary)
    """The leaves behind the originals that no backward has reached, and how often each had been written."""
    reached: weakref.WeakSet[StorageRecord] = field(default_factory=weakref.WeakSet)
    copies: weakref.WeakSet[StorageRecord] = field(default_factory=weakref.WeakSet)
    """The copies since the last backward pass that used one, and what was computed from them outside any graph."""
    entry_nodes: dict[int, bool] = field(default_factory=dict)
    """The nodes at which a copy has entered a graph, and whether it was only added there."""
    uses: int = 0
    """How many backward passes have depended on a copy."""
    used_at: CallSite | None = None
    is_constant_term: bool = False
    is_in_optimizer: bool = False
    gradient_asked_in: set[int] = field(default_factory=set)
    """The backward passes after which the program asked for an unreached leaf's gradient."""
    age: int = 0
    """How many backward passes have run since the first copy."""

    def add_original(self, original: Original) -> None:
        if original.node_number is not None:
            self.original_nodes.add(original.node_number)
        for leaf in (reference() for reference in original.leaves):
            if leaf is not None and leaf not in self.reached:
                self.unreached.setdefault(leaf, leaf.writes)

    def is_cleared_by(self, nodes: set[int]) -> bool:
        """Whether a backward through these nodes gives the originals their gradient: of a list, every item."""
        if self.original_nodes.isdisjoint(nodes):
            return False
        self.listed_nodes -= nodes
        self.is_partly_reached = True
        return not self.listed_nodes

    def mark_reached(self, leaves: set[StorageRecord]) -> None:
        self.reached |= leaves
        for leaf in leaves & set(self.unreached):
            del self.unreached[leaf]

    def add_use(self, site: CallSite, roots: list[Node], entries: set[int]) -> None:
        """A backward has run that depends on the copy, through these entry nodes."""
        self.uses, self.used_at = self.uses + 1, site
        linear = _linear_part(roots)
        is_constant = bool(entries) and all(self.entry_nodes[each] and each in linear for each in entries)
        self.is_constant_term = is_constant and (self.uses == 1 or self.is_constant_term)
        self.entry_nodes.clear()
        self.copies.clear()

    def count_untrained(self, *, has_optimizer: bool, is_final: bool) -> int:
        """How many leaves that were meant to be trained are not. One that is written gets its update in another way."""
        # Weights that no optimizer holds may be frozen on purpose.
        is_wanted = len(self.gradient_asked_in) >= 2 or (self.call.is_parameter and is_final)
        if self.is_partly_reached or (not self.is_in_optimizer and (has_optimizer or not is_wanted)):
            return 0
        return sum(leaf.writes == writes for leaf, writes in self.unreached.items())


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
