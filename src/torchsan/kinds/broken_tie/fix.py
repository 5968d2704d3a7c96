"""Ties the parameters again."""

from __future__ import annotations

from collections.abc import Iterator

from torchsan.fix.plan import FixContext, Plan, Proposal
from torchsan.kinds.broken_tie import KIND
from torchsan.kinds.broken_tie.cures import tie_again


def propose(context: FixContext) -> Iterator[Plan]:
    if marked := context.at(context.finding.location):
        rewrite = tie_again(*marked, KIND.facts_of(context.finding))
        yield Plan([Proposal(*rewrite)] if rewrite.changes else [])
