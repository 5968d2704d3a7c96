"""Remembers, for each storage of weights, the last step that updated it."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from torchsan.trace.events import Backward, Call, Listener, Step, tensors_in
from torchsan.trace.introspection import FOREACH_SUMS
from torchsan.trace.memory import Memory, known_memory
from torchsan.trace.nodes import node_number
from torchsan.trace.private import root_of, running_node
from torchsan.trace.sites import Site
from torchsan.undo.save import Save

DESCENTS = frozenset({"add_", "sub_", "__iadd__", "__isub__", "addcdiv_", "addcmul_"}) | FOREACH_SUMS


class Update(NamedTuple):
    site: Site
    optimizer: str | None
    """None for a step written by hand."""
    writes: int
    """The storage's count of writes, this one included."""
    horizon: int | None = None
    """For weights without a `.grad`: it is a step only to nodes that are older than the last backward."""


class Steps:
    """The listener that owns this passes its events on, and lends its place among a storage's tags."""

    def __init__(self, owner: Listener) -> None:
        self._owner = owner
        self._horizon = 0
        self._through_data: tuple[Memory | None, bool] = None, False

    def backward_finished(self, backward: Backward) -> None:
        self._horizon = backward.horizon

    def stepped(self, step: Step) -> None:
        site = Site(step.site.code, step.site.lasti)
        for memory in filter(None, map(known_memory, step.updated)):
            memory.tags[self._owner] = Update(site, step.optimizer, memory.writes)

    def took_data(self, call: Call) -> None:
        if _is_weight(call.receiver):
            self._through_data = known_memory(call.receiver), call.receiver.grad is not None

    def descending(self, call: Call) -> None:
        for target in tensors_in(call.target):
            memory, root = known_memory(target), root_of(target)
            if _is_weight(root) and not torch.is_grad_enabled():
                has_grad = root.grad is not None
            elif memory is self._through_data[0]:
                has_grad = self._through_data[1]
            else:
                continue
            if memory is not None:
                horizon = None if has_grad else self._horizon
                memory.tags[self._owner] = Update(call.site, None, memory.writes + 1, horizon)

    def since(self, save: Save) -> Update | None:
        """Asked while the saving node runs."""
        update: Update | None = save.memory.tags.get(self._owner) if save.memory else None
        if update is None or update.writes <= save.writes_before:
            return None
        node = running_node()
        return update if update.horizon is None or (node is not None and node_number(node) < update.horizon) else None


def _is_weight(tensor: Tensor) -> bool:
    return tensor.requires_grad and root_of(tensor) is tensor and tensor.is_leaf
