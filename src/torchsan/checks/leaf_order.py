"""Tells which leaves of a graph are applied to what others have computed, as a head is to a backbone's output."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from torchsan.checks.graphs import leaf_of
from torchsan.trace import node_names
from torchsan.trace.nodes import Node, node_number, nodes_of, walk


class LeafOrder:
    """For each use of each leaf, the leaves behind the other operands. Leaves are given by `id`, and none is kept.

    In `relu(x @ a) @ b`, both `a` and `b` lie behind the result. But `b` enters as it is, and `a` inside a value that
    was computed from data, so `b` follows `a`. What is computed from one leaf alone, as `b.T` is, stands for that leaf.
    """

    def __init__(self, roots: Iterable[Any]) -> None:
        self._bits: dict[int, int] = {}
        self._uses: dict[int, set[int]] = {}
        """For each leaf, a mask of `_bits` for each use."""
        stands_for: dict[Node, int] = {}
        behind: dict[Node, int] = {}
        operations = []
        for node in walk(nodes_of(roots)):
            if (leaf := leaf_of(node)) is None:
                operations.append(node)
            else:
                stands_for[node] = id(leaf)
                self._bits.setdefault(id(leaf), 1 << len(self._bits))
        for node in sorted(operations, key=node_number):
            operands = [each for each, _ in node.next_functions]
            leaves = {stands_for[each] for each in operands if each in stands_for}
            if len(leaves) == 1 and all(each in stands_for for each in operands) and not node_names.is_lookup(node):
                stands_for[node] = leaves.pop()
                continue
            mask = 0
            for operand in operands:
                mask |= behind.get(operand, 0)
            for key in leaves:
                self._uses.setdefault(key, set()).add(mask)
            behind[node] = mask | self._mask_of(leaves)

    def _mask_of(self, leaves: Iterable[int]) -> int:
        return sum(self._bits.get(each, 0) for each in set(leaves))

    def reaches(self, leaves: Iterable[int]) -> bool:
        return any(each in self._bits for each in leaves)

    def follows(self, leaves: Iterable[int], others: Iterable[int]) -> set[int]:
        """Those of the leaves that are somewhere applied to a value that was computed with one of the others."""
        mask = self._mask_of(others)
        return {leaf for leaf in leaves if any(use & mask for use in self._uses.get(leaf, ()))}

    def also_runs_without(self, leaves: Iterable[int], others: Iterable[int]) -> set[int]:
        """Those that follow the others in one place, and not in another."""
        mask = self._mask_of(others)
        return {leaf for leaf in leaves if len({not use & mask for use in self._uses.get(leaf, ())}) == 2}
