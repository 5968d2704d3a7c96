"""Computes a new tensor, or takes views that may be written."""

from __future__ import annotations

from collections.abc import Iterator

from torchsan.fix.plan import Choice, FixContext, Plan, Proposal
from torchsan.fix.writes import displacing
from torchsan.kinds.view_write import KIND
from torchsan.kinds.view_write.cures import separate_views
from torchsan.syntax.rewrites import unrecorded


def propose(context: FixContext) -> Iterator[Plan | Choice]:
    facts, write = KIND.facts_of(context.finding), context.at(context.finding.location)
    proposals = displacing(context)
    if write and facts["is_weight_update"] and (changes := unrecorded(*write)):
        proposals.insert(0, Proposal("write without recording", changes))
    if facts["reason"] == "split" and (split := context.related("created")):
        proposals += [Proposal(*each) for each in separate_views(*split, write[1] if write else None, facts)]
    yield Plan(proposals, keeps_earlier_results=True)
