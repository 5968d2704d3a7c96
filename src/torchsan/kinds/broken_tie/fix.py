"""Ties the parameters again."""

from __future__ import annotations

from collections.abc import Iterator

from torchsan.fix.plan import FixContext, Plan, Proposal
from torchsan.kinds.broken_tie import KIND
from torchsan.kinds.broken_tie.cures import tie_again


def propose(context: FixContext) -> Iterator[Plan]:
    if marked := context.at(context.finding.location):
        facts = KIND.facts_of(context.finding)
        rewrite = tie_again(*marked, facts)
        yield Plan([Proposal(*rewrite, merged_leaves=len(facts["ties"].split("; ")))] if rewrite.changes else [])
