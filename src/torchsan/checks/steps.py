"""Remembers, for each storage of weights, the last step that updated it."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from torchsan.checks.base import Check, Reporter
from torchsan.trace import situations
from torchsan.trace.events import Backward, Call, Step, tensors_in
from torchsan.trace.introspection import FOREACH_SUMS
from torchsan.trace.listeners import Interest
from torchsan.trace.nodes import Node, next_node_number, node_number
from torchsan.trace.private import root_of
from torchsan.trace.sites import CallSite, Instruction, user_stack
from torchsan.trace.storage_records import StorageRecord, existing_record
from torchsan.undo.save import Save


@dataclass(eq=False)
class TakenStep:
    """One training step, by an optimizer or by hand, however many weights it changed."""

    site: CallSite
    optimizer: str | None
    """The name of its class; None for a step written by hand."""
    instance: Callable[[], object]
    """A weak reference to the optimizer."""
    stack: list[Instruction]
    """The user's running functions, innermost first."""
    next_node: int
    """A number above those of the nodes that were made before it."""


class Update(NamedTuple):
    """The last training step that changed a storage of weights."""

    step: TakenStep
    writes: int
    """The storage's count of writes, this one included."""
    first_new_node: int | None = None
    """For weights without a `.grad`: it is a step only to nodes that are older than the last backward."""


class Steps(Check):
    """Keeps each storage's last `Update` for the checks that need it. It reports nothing itself."""

    before_call_names = frozenset({"add_", "sub_", "__iadd__", "__isub__", "addcdiv_", "addcmul_"}) | FOREACH_SUMS
    after_call_names = frozenset({"data"})

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._first_new_node = 0
        self._through_data: tuple[StorageRecord | None, bool] = None, False
        self._by_hand: dict[Instruction, TakenStep] = {}
        """Since the last backward. A loop over the weights is one step."""

    def interest_in(self, name: str, site: CallSite) -> Interest | None:
        return Interest(0, situations.SAVED)  # an update matters only to the saves from before it

    def after_backward(self, backward: Backward) -> None:
        self._first_new_node = backward.first_new_node
        self._by_hand.clear()

    def after_step(self, step: Step) -> None:
        if saved := [record for record in step.records if record.guard() is not None or record.has_former_saves]:
            site = CallSite(step.site.code, step.site.lasti)
            taken = TakenStep(site, step.optimizer, weakref.ref(step.instance), user_stack(), next_node_number())
            for record in saved:
                record.listener_state[self] = Update(taken, record.writes)

    def after_call(self, call: Call) -> None:
        if _is_weight(call.receiver):
            self._through_data = existing_record(call.receiver), call.receiver.grad is not None

    def before_call(self, call: Call) -> None:
        for target in tensors_in(call.target):
            record, root = existing_record(target), root_of(target)
            if _is_weight(root) and not torch.is_grad_enabled():
                has_grad = root.grad is not None
            elif record is self._through_data[0]:
                has_grad = self._through_data[1]
            else:
                continue
            if record is not None:
                first_new_node = None if has_grad else self._first_new_node
                record.listener_state[self] = Update(self._step_by_hand(call.site), record.writes + 1, first_new_node)

    def _step_by_hand(self, site: CallSite) -> TakenStep:
        if site.instruction not in self._by_hand:
            self._by_hand[site.instruction] = TakenStep(site, None, lambda: None, user_stack(), next_node_number())
        return self._by_hand[site.instruction]

    def since(self, save: Save, node: Node | None) -> TakenStep | None:
        """The step that came after this node made this save, if one did."""
        update: Update | None = save.record.listener_state.get(self) if save.record else None
        if update is None or update.writes <= save.writes_before:
            return None
        if update.first_new_node is None or (node is not None and node_number(node) < update.first_new_node):
            return update.step
        return None


def _is_weight(tensor: Tensor) -> bool:
    return tensor.requires_grad and root_of(tensor) is tensor and tensor.is_leaf
