"""Tells whether the `.detach()` of an edit keeps a loss from weights that are trained on it."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor

from torchsan.checks.graphs import leaf_of
from torchsan.fix.trial.record import RunRecord, TrialSpec
from torchsan.fix.trial.recorder import Probe
from torchsan.trace.events import Backward, Call, Step
from torchsan.trace.nodes import walk
from torchsan.trace.private import root_of
from torchsan.trace.storage_records import StorageRecord, record_of


@dataclass
class StepsAfterDetach:
    """What optimizers did with the backward pass that followed a `detach` on an edited line."""

    has_stepped: bool = False
    held_detached_weights: bool = False


def may_be_meant_to_train(run: RunRecord) -> str | None:
    """Objects to the edit unless an optimizer stepped, and held none of the weights behind the detached tensor."""
    steps = run.evidence(StepsAfterDetach)
    if steps.held_detached_weights or not steps.has_stepped:
        return "the weights behind that tensor may be meant to learn from this loss"
    return None


class DetachProbe(Probe):
    """Collects the weights behind each tensor that an edited line detaches, and looks for them in the next steps."""

    after_call_names = frozenset({"detach"})
    needs_edit = True

    def __init__(self, run: RunRecord, spec: TrialSpec) -> None:
        super().__init__(run, spec)
        self._since_backward: set[StorageRecord | None] = set()
        self._for_last_backward: set[StorageRecord | None] = set()

    def after_call(self, call: Call) -> None:
        is_edited = call.site.is_direct and self.line_of(call.site) in self.spec.edited
        if is_edited and isinstance(call.receiver, Tensor) and (node := root_of(call.receiver).grad_fn) is not None:
            self._since_backward |= {record_of(leaf) for leaf in map(leaf_of, walk([node])) if leaf is not None}

    def before_backward(self, backward: Backward) -> None:
        if backward.is_outermost:
            self._for_last_backward, self._since_backward = self._since_backward, set()

    def after_step(self, step: Step) -> None:
        if detached := self._for_last_backward:
            steps = self.run.evidence(StepsAfterDetach)
            steps.has_stepped = True
            steps.held_detached_weights |= not detached.isdisjoint(map(record_of, step.updated + step.idle))


PROBES = [DetachProbe]
