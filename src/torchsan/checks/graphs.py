"""What the checks ask of an autograd node."""

from __future__ import annotations

from torch import Tensor

from torchsan.trace import node_names
from torchsan.trace.nodes import Node, maker_of, node_number
from torchsan.trace.sites import CallSite

_SYNTAX = {"__setitem__": "an assignment", "__getitem__": "indexing"}


def leaf_of(node: Node) -> Tensor | None:
    """The tensor whose `.grad` this node fills, if it is such a node."""
    return node.variable if node_names.is_accumulator(node) else None


def maker(node: Node | None) -> tuple[str, CallSite] | None:
    """The call that made a node, if that was recent: its name as a message gives it, and its place."""
    made = maker_of(node_number(node)) if node is not None else None
    if made is None:
        return None
    name, site = made
    return _SYNTAX.get(name, name.strip("_")), site
