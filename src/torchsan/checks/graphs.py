"""Walks over autograd graphs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor

from torchsan.trace import node_names
from torchsan.trace.calls import maker_of
from torchsan.trace.private import node_number
from torchsan.trace.sites import Site

Node = Any


def nodes_of(roots: Iterable[Any]) -> list[Node]:
    """Where backward starts, for tensors or gradient edges."""
    nodes = (root.grad_fn if isinstance(root, Tensor) else root.node for root in roots)
    return [node for node in nodes if node is not None]


def inputs_of(node: Node) -> list[Node]:
    return [each for each, _ in node.next_functions if each is not None]


def walk(roots: Iterable[Node]) -> Iterator[Node]:
    """Each node once, nearest first."""
    queue = list(dict.fromkeys(roots))
    seen = set(queue)
    for node in queue:
        yield node
        for each in inputs_of(node):
            if each not in seen:
                seen.add(each)
                queue.append(each)


def leaf_of(node: Node) -> Tensor | None:
    return node.variable if node_names.is_accumulator(node) else None


def maker(node: Node | None) -> tuple[str, Site] | None:
    """The name and the place of the call that made a node, if that was recent."""
    made = maker_of(node_number(node)) if node is not None else None
    return made and (made[0].strip("_").replace("setitem", "an assignment").replace("getitem", "indexing"), made[1])
