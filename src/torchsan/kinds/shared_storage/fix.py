"""Adds the copy that is missing."""

from __future__ import annotations

from collections.abc import Iterator

from torchsan.fix.plan import FixContext, Plan, Proposal
from torchsan.kinds.shared_storage import KIND
from torchsan.kinds.shared_storage.cures import separate


def propose(context: FixContext) -> Iterator[Plan]:
    facts = KIND.facts_of(context.finding)
    if marked := context.at(context.finding.location):
        rewrite = separate(*marked, facts)
        yield Plan([Proposal(*rewrite, detaches=facts["copy"] == "detached clone")] if rewrite.changes else [])
