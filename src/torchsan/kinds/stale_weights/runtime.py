"""Finds the step that changed weights between a forward pass and its backward."""

from __future__ import annotations

from torchsan.checks.conflicts import ConflictCheck, is_unchecked
from torchsan.checks.steps import Update
from torchsan.kinds.saved_overwritten.wording import facts_of, places_of
from torchsan.kinds.stale_weights import KIND
from torchsan.undo.conflicts import Conflict

REORDER = [
    "call every backward that needs these weights before the step",
    "or run this forward again after the step",
    "or, if the graph was carried over from an earlier iteration, `.detach()` what carries it",
]


class StaleWeights(ConflictCheck):
    """Takes the conflicts whose write was an optimizer's step, or one written by hand."""

    kind = KIND

    def explain(self, conflict: Conflict, update: Update | None) -> None:
        if update is None or is_unchecked(conflict):
            return
        if conflict.error is None and self.counts_repeat(update.site):
            return
        cause = conflict.cause
        notes = ["protect() gave backward the old weights; a gradient at those is rarely what was meant"]
        weights = (cause and cause.view_spec) or conflict.save.view_spec
        self.found(
            update.site,
            f"{update.optimizer or 'this step'} updates {weights} in place",
            message="this step changes weights that a later backward still needs",
            also=places_of(conflict, "the weights"),
            notes=notes if conflict.error is None else [],
            help=REORDER,
            facts=facts_of(conflict, cause, update),
            error=conflict.error,
        )


CHECKS = [StaleWeights]
