"""Tries each cure, since the finding does not say whether the copy was given a list, nor the shape of its items."""

from __future__ import annotations

from collections.abc import Iterator

from torchsan.fix.comparison import Extent
from torchsan.fix.plan import AS_WRITTEN, FixContext, Plan, Proposal
from torchsan.kinds.detached_copy.cures import cures


def propose(context: FixContext) -> Iterator[Plan]:
    if copy := context.at(context.finding.location):
        rewrites = [each for join in (None, "stack", "cat") for each in cures(*copy, join, context.codes())]
        proposals = [Proposal(*each) for at, each in enumerate(rewrites) if each not in rewrites[:at]]
        yield Plan(proposals, AS_WRITTEN, Extent.FIRST_LOSS, must_change_gradients=True)
