"""The cures are different algorithms, so the author must choose."""

from dataclasses import replace
from functools import partial

from torchsan.fix.plan import Choice, Cure, FixContext
from torchsan.kinds.stale_weights.cures import recompute, simultaneous
from torchsan.kinds.stale_weights.cures.search import CureSearch

STEP_ORDER = Choice("in which order the steps and backward passes should come")


def propose(context: FixContext) -> list[Choice]:
    edit = CureSearch(context).edit
    cures = (
        Cure(
            "recompute",
            "the later loss sees the updated weights. Pick it for updates in turn, as in most GANs and actor-critics",
            partial(edit, "run the later loss's forward pass after the step", recompute.rewrite),
        ),
        Cure(
            "simultaneous",
            "every loss sees the old weights, and no forward pass repeats. Pick it if the updates are meant to be one",
            partial(edit, "take every gradient before any step", simultaneous.rewrite),
        ),
    )
    return [replace(STEP_ORDER, cures=cures)]
