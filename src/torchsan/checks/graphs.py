"""What the checks ask of an autograd node."""

from __future__ import annotations

from torch import Tensor

from torchsan.trace import node_names
from torchsan.trace.nodes import Node, maker_of, node_number
from torchsan.trace.sites import CallSite


def leaf_of(node: Node) -> Tensor | None:
    return node.variable if node_names.is_accumulator(node) else None


def maker(node: Node | None) -> tuple[str, CallSite] | None:
    """The name and the place of the call that made a node, if that was recent."""
    made = maker_of(node_number(node)) if node is not None else None
    return made and (made[0].strip("_").replace("setitem", "an assignment").replace("getitem", "indexing"), made[1])
