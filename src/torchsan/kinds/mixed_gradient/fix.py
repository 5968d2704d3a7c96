"""Clears the gradients, or gives a backward call its `inputs=`. The first loss must stay, and a gradient change."""

from __future__ import annotations

from collections.abc import Iterator

from torchsan.fix.comparison import Extent
from torchsan.fix.plan import AS_WRITTEN, Choice, FixContext, Plan, Proposal
from torchsan.kinds.mixed_gradient import KIND
from torchsan.kinds.mixed_gradient.cures import Places, rewrite_for


def propose(context: FixContext) -> Iterator[Plan | Choice]:
    facts = KIND.facts_of(context.finding)
    step = context.related("read") or context.at(context.finding.location)
    places = step, context.related("needed"), context.related("written")
    rewrite = rewrite_for(facts, Places(*(each and each[1] for each in places)))
    if rewrite is None:
        yield Choice("which backward calls this step is meant to use")
    else:
        # Until their own backward has run, the step's parameters now have no gradient.
        proposal = Proposal(*rewrite, merged_leaves=facts["parameters"] if "inputs" in facts else 0)
        yield Plan([proposal], AS_WRITTEN, Extent.FIRST_LOSS, must_change_gradients=True)
