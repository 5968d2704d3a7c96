"""Finds the step that changed weights between a forward pass and its backward."""

from torchsan.checks.base import Reporter, related
from torchsan.checks.conflicts import ConflictCheck, is_unchecked
from torchsan.checks.steps import Steps, Update
from torchsan.kinds.saved_overwritten.conflicts import facts_of, places_of
from torchsan.kinds.stale_weights import FORWARD, KIND, REORDER
from torchsan.kinds.stale_weights.forward_calls import ForwardCalls
from torchsan.undo.conflicts import Conflict

_PROTECTED = "protect() gave backward the old weights; a gradient at those is rarely what was meant"


class StaleWeights(ConflictCheck):
    """Takes the conflicts whose write was an optimizer's step, or one written by hand."""

    kind = KIND
    needs = (Steps, ForwardCalls)

    def __init__(self, reporter: Reporter, steps: Steps, forward_calls: ForwardCalls) -> None:
        super().__init__(reporter, steps)
        self._forward_calls = forward_calls

    def explain(self, conflict: Conflict, update: Update | None) -> None:
        if update is None or is_unchecked(conflict):
            return
        if conflict.error is None and self.counts_repeat(update.site):
            return
        cause = conflict.cause
        weights = (cause and cause.view_spec) or conflict.save.view_spec
        forward = self._forward_calls.behind(conflict.save.site)
        self.found(
            update.site,
            f"{update.optimizer or 'this step'} updates {weights} in place",
            facts=facts_of(conflict, cause, update),
            also=places_of(conflict, None, "weight") + related("forward", FORWARD, forward),
            notes=[_PROTECTED] if conflict.error is None else [],
            help=list(REORDER),
            error=conflict.error,
        )


CHECKS = [StaleWeights]
