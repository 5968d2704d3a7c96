"""Copies the tensor where it was passed on, or computes a new one. Where both run, they must agree."""

from __future__ import annotations

from collections.abc import Iterator

from torchsan.fix.plan import FixContext, Plan, Proposal
from torchsan.fix.writes import twins
from torchsan.kinds.mutated_input import KIND, cures

_AMBIGUITY = "which names are meant to see the write: these edits both run, and give different results"


def propose(context: FixContext) -> Iterator[Plan]:
    facts, write = KIND.facts_of(context.finding), context.at(context.finding.location)
    alias = context.related("created")
    copies = [Proposal(*each) for each in cures.copies(alias[1], facts)] if alias else []
    new = list(twins(context, *write)) if write and context.finding.module and facts["can_make_new_tensor"] else []
    if write and not new:
        new = [Proposal(*each) for each in cures.new_tensors(write[1], facts)]
    proposals = new + copies if facts["is_argument"] else copies + new
    yield Plan(proposals, alternatives=proposals, ambiguity=_AMBIGUITY)
