"""Which leaves an autograd graph reaches, as sets that are cheap to join and keep no tensor alive."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from torch import Tensor

from torchsan.checks.graphs import leaf_of
from torchsan.trace.nodes import Node, inputs_of
from torchsan.trace.private import grad_fn_of, root_of
from torchsan.trace.tensor_refs import TensorRef


class _Key(weakref.ref["LeafIndex"]):
    """The key of one index in the nodes' `metadata`."""


class LeafIndex:
    """Gives each leaf one bit, so that a set of leaves is an integer."""

    def __init__(self) -> None:
        self._references: list[TensorRef[Tensor]] = []
        self._positions: dict[int, int] = {}
        self._key = _Key(self)
        """Each node keeps its answer in its `metadata`, under this key, so no graph is walked twice."""

    def __len__(self) -> int:
        return len(self._references)

    def known_bit(self, leaf: Tensor) -> int:
        """0 for a tensor that has none."""
        position = self._positions.get(id(leaf))
        return 1 << position if position is not None and self._references[position]() is leaf else 0

    def bit(self, leaf: Tensor) -> int:
        if not self.known_bit(leaf):
            self._positions[id(leaf)] = len(self._references)
            self._references.append(TensorRef(leaf))
        return 1 << self._positions[id(leaf)]

    def behind(self, tensor: Tensor) -> int:
        """The leaves to which the tensor would pass a gradient."""
        if not tensor.requires_grad:
            return 0
        if (node := grad_fn_of(tensor)) is not None:
            return self.behind_node(node)
        root = root_of(tensor)  # a view made under `no_grad` says that it requires grad, and passes none on
        return self.bit(tensor) if root is tensor or not root.requires_grad else 0

    def behind_node(self, root: Node) -> int:
        key = self._key
        pending: list[tuple[Node, list[Node] | None]] = [(root, None)]
        while pending:
            node, inputs = pending.pop()
            if inputs is not None:
                bits = 0
                for each in inputs:
                    bits |= each.metadata.get(key, 0)
                node.metadata[key] = bits
            elif key not in node.metadata:
                leaf = leaf_of(node)
                node.metadata[key] = 0 if leaf is None else self.bit(leaf)
                if leaf is None:
                    inputs = inputs_of(node)
                    pending += [(node, inputs), *((each, None) for each in inputs)]
                else:  # a leaf's node may outlive any number of sessions
                    for stale in [each for each in node.metadata if type(each) is _Key and each() is None]:
                        del node.metadata[stale]
        return int(root.metadata[key])

    def tensors(self, bits: int) -> Iterator[Tensor]:
        for position, digit in enumerate(reversed(f"{bits:b}")):
            if digit == "1" and (leaf := self._references[position].get()) is not None:
                yield leaf


@dataclass(frozen=True, slots=True)
class Leaves:
    """A set of leaf tensors, such as parameters. It may be kept: it holds them weakly, and yields the live ones."""

    index: LeafIndex
    bits: int = 0

    def __iter__(self) -> Iterator[Tensor]:
        return self.index.tensors(self.bits)

    def __contains__(self, leaf: Tensor) -> bool:
        return bool(self.bits & self.index.known_bit(leaf))

    def __bool__(self) -> bool:
        return bool(self.bits)

    def __or__(self, other: Leaves) -> Leaves:
        return Leaves(self.index, self.bits | other.bits)

    def __and__(self, other: Leaves) -> Leaves:
        return Leaves(self.index, self.bits & other.bits)

    def __sub__(self, other: Leaves) -> Leaves:
        return Leaves(self.index, self.bits & ~other.bits)

    def among(self, tensors: Iterable[Tensor]) -> Leaves:
        """Those that are also among these tensors, such as an optimizer's parameters."""
        bits = 0
        for each in tensors:
            bits |= self.index.known_bit(each)
        return Leaves(self.index, self.bits & bits)
