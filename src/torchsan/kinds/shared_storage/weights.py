"""Two parameters that are both trained are one memory."""

from __future__ import annotations

import ast
import weakref
from typing import NamedTuple

from torch import Tensor

from torchsan.checks.base import Reporter
from torchsan.checks.parameter_placements import ParameterPlacements, Placement
from torchsan.kinds.shared_storage import Copy
from torchsan.kinds.shared_storage.base import SharingCheck, is_due
from torchsan.kinds.shared_storage.routes import is_reference
from torchsan.regions.region import Region
from torchsan.syntax.nodes import callee_of
from torchsan.syntax.operands import makes_parameter
from torchsan.syntax.running import node_of
from torchsan.trace.events import Step
from torchsan.trace.sites import CallSite
from torchsan.trace.storage_records import StorageRecord, record_of

_FIRST_STEPS = 3


def marked_at(site: CallSite) -> tuple[ast.AST, Copy] | None:
    """What to copy, where `Parameter(x)`, `.data = x` or a library's call has put a parameter on memory in use."""
    node = node_of(site)
    if isinstance(node, ast.Assign):
        return node.value, "detached clone" if site.is_direct and is_reference(node.value) else ""
    if isinstance(node, ast.Call) and node.args and (makes_parameter(node) or callee_of(node) == "from_pretrained"):
        return node.args[0], "clone" if site.is_direct or is_reference(node.args[0]) else ""
    return (node, "") if node else None


class _Stepped(NamedTuple):
    """A parameter that an optimizer has updated. Its placement tells it from a later one that gets the same `id`."""

    identity: int
    placement: Placement | None

    def is_same_as(self, other: _Stepped) -> bool:
        return self.identity == other.identity and self.placement is other.placement


class SharedWeights(SharingCheck):
    """Notes, on each storage, which parameters the first steps of each optimizer have updated there."""

    needs = (ParameterPlacements,)

    def __init__(self, reporter: Reporter, placements: ParameterPlacements) -> None:
        super().__init__(reporter)
        self._placements = placements
        self._steps: weakref.WeakKeyDictionary[object, int] = weakref.WeakKeyDictionary()

    def after_step(self, step: Step) -> None:
        count = self._steps[step.instance] = self._steps.get(step.instance, 0) + 1
        if not is_due(count, _FIRST_STEPS):
            return
        updated = set(map(id, step.updated))
        for weight in step.updated:
            if (record := record_of(weight)) is not None:
                self._check(weight, record, updated, step.site)

    def _check(self, weight: Tensor, record: StorageRecord, updated: set[int], step: CallSite) -> None:
        # By region: the pieces of a flat buffer are apart, and a transpose is a tie that can only be meant.
        stepped: dict[Region, list[_Stepped]] = record.listener_state.setdefault(self, {})
        last = stepped.setdefault(Region.of(weight), [])
        own = _Stepped(id(weight), self._placements.of_last(record, id(weight)))
        if last and last[-1].is_same_as(own):
            return
        # A parameter that takes over from another is no second one.
        is_in_this_step = any(each.identity != own.identity and each.identity in updated for each in last[-1:])
        is_second = is_in_this_step or any(map(own.is_same_as, last))
        if is_second and (placement := self._placements.of_last(record, own.identity, last[-1].identity)):
            self._report(placement, step, is_hint=not placement.is_source_shared)
        elif placement := self._placements.with_shared_source(record):
            self._report(placement, step, is_hint=True)
        last[:] = [*last[-1:], own]

    def _report(self, placement: Placement, step: CallSite, *, is_hint: bool) -> None:
        marked, copy = marked_at(placement.site) or (None, "")
        label = "this puts a second parameter on the memory of another"
        if placement.is_source_shared:
            label = "another parameter was made of this tensor, and a parameter copies nothing"
        effect, tying = "so a step on either changes both", "to tie them, use one parameter in both places"
        self.report(marked, copy, label, step, effect, alternative=tying, is_hint=is_hint)
