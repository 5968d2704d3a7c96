"""Registers the parameters, or builds the optimizer later. Their first loss must stay, and training must change."""

from __future__ import annotations

from collections.abc import Iterator

from torchsan.fix.comparison import Extent
from torchsan.fix.plan import AS_WRITTEN, Choice, FixContext, Plan, Proposal
from torchsan.kinds.orphaned_parameter import KIND
from torchsan.kinds.orphaned_parameter.cures import build_later, register


def propose(context: FixContext) -> Iterator[Plan | Choice]:
    facts, marked = KIND.facts_of(context.finding), context.at(context.finding.location)
    built, made = context.related("created"), context.related("written") or marked
    if "attribute" in facts and marked:
        rewrite = register(*marked, facts)
    elif facts["cause"] == "late" and built and made:
        rewrite = build_later(*built, made[1])
    else:
        yield Choice("where these parameters are to be made, and which optimizer is to hold them")
        return
    if rewrite.changes:
        yield Plan([Proposal(*rewrite)], AS_WRITTEN, Extent.FIRST_LOSS, must_change_gradients=True)
