"""Which graph a tensor's values came from, even after it has been detached."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import Tensor

from torchsan.checks.graphs import leaf_of, maker
from torchsan.trace.nodes import node_number, walk
from torchsan.trace.private import grad_fn_of
from torchsan.trace.sites import CallSite
from torchsan.trace.storage_records import StorageRecord, record_of

_LARGEST_GRAPH = 20_000
_MOST_ITEMS = 16


class Origin(NamedTuple):
    """A graph, without keeping it alive."""

    number: int | None
    """That of the node that made the tensor. None for a leaf."""
    leaves: list[weakref.ref[StorageRecord]]
    """Those that have no gradient yet."""
    made_at: CallSite | None

    @staticmethod
    def of(tensor: Tensor) -> Origin:
        node = grad_fn_of(tensor)
        leaves = [tensor] if node is None else map(leaf_of, itertools.islice(walk([node]), _LARGEST_GRAPH))
        records = (record_of(leaf) for leaf in leaves if leaf is not None and leaf.grad is None)
        made = maker(node)
        number = None if node is None else node_number(node)
        return Origin(number, [weakref.ref(each) for each in records if each], made[1] if made else None)


def tensors_listed(data: Any, depth: int = 3) -> Iterator[Tensor]:
    """The tensors among the first items, since a list of plain numbers can be long."""
    if isinstance(data, Tensor):
        yield data
    elif isinstance(data, list | tuple) and depth:
        for each in data[:_MOST_ITEMS]:
            if type(each) not in (int, float):
                yield from tensors_listed(each, depth - 1)
