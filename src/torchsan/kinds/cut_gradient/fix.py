"""Undoes the cut, where the run has shown that this is the one cure."""

from __future__ import annotations

from collections.abc import Iterator

from torchsan.fix.comparison import Extent
from torchsan.fix.plan import AS_WRITTEN, FixContext, Plan, Proposal
from torchsan.kinds.cut_gradient import KIND
from torchsan.kinds.cut_gradient.cures import undo_cut


def propose(context: FixContext) -> Iterator[Plan]:
    facts = KIND.facts_of(context.finding)
    cut = context.at(context.finding.location) if facts.get("has_one_cure") else None
    if cut and (rewrite := undo_cut(*cut)):
        raises = facts["effect"] == "error"
        yield Plan([Proposal(*rewrite)], AS_WRITTEN, Extent.FIRST_LOSS, must_change_gradients=not raises)
