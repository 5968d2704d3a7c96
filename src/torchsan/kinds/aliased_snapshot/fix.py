"""Keeps a real copy."""

from __future__ import annotations

from collections.abc import Iterator

from torchsan.fix.plan import FixContext, Plan, Proposal
from torchsan.kinds.aliased_snapshot import KIND
from torchsan.kinds.aliased_snapshot.cures import real_copy


def propose(context: FixContext) -> Iterator[Plan]:
    facts = KIND.facts_of(context.finding)
    if marked := context.at(context.finding.location):
        yield Plan([Proposal(*each, detaches=facts["is_weight"]) for each in real_copy(*marked, facts)])
