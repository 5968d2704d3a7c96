"""Detaches a tensor where it is stored."""

from __future__ import annotations

from collections.abc import Iterator

from torchsan.fix.plan import AS_WRITTEN, FixContext, Plan, Proposal
from torchsan.fix.trial.record import RunRecord
from torchsan.kinds.retained_graph import KIND
from torchsan.kinds.retained_graph.cures import detach_argument, detach_stored, store_in


def propose(context: FixContext) -> Iterator[Plan]:
    facts = KIND.facts_of(context.finding)
    holder, rewrites = facts["holder"], []

    def still_grows(run: RunRecord) -> str | None:
        holders = (KIND.facts_of(each)["holder"] for each in run.findings + run.hints if each.kind == KIND.name)
        return f"`{holder}` still keeps graphs" if holder in holders else None

    if passed := context.related("read"):
        rewrites.append(detach_argument(*passed, facts["parts"]))
    if (place := context.at(context.finding.location)) and (store := store_in(place[1])):
        rewrites.append(detach_stored(place[0], store, facts["parts"]))
    proposals = [Proposal(*each, objection=still_grows) for each in rewrites if each.changes]
    yield Plan(proposals, reference=AS_WRITTEN, saving=f"`{holder}` no longer keeps the graphs of earlier steps")
