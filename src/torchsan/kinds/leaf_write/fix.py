"""Writes without recording, or computes a new tensor."""

from __future__ import annotations

from collections.abc import Iterator

from torchsan.fix.plan import Choice, FixContext, Plan, Proposal
from torchsan.fix.writes import displacing
from torchsan.kinds.leaf_write import KIND
from torchsan.kinds.leaf_write.cures import plain_buffer
from torchsan.syntax.rewrites import unrecorded


def propose(context: FixContext) -> Iterator[Plan | Choice]:
    if (write := context.at(context.finding.location)) is None:
        return
    facts = KIND.facts_of(context.finding)
    proposals = displacing(context)
    if facts["has_graph"]:
        proposals = [Proposal(*each) for each in plain_buffer(*write)] + proposals
    if changes := unrecorded(*write):
        if facts["purpose"] == "update":
            proposals.insert(0, Proposal("write without recording", changes))
        elif facts["purpose"] == "setup":
            proposals.append(Proposal("write without recording", changes))
    yield Plan(proposals, keeps_earlier_results=True)
    if facts["purpose"] != "update":
        yield Choice("whether the leaf itself should change, or only the value that is computed from it")
