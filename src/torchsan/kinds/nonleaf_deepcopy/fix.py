"""Stores the tensor without its graph, or copies it in a way that works."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from torchsan.fix.comparison import Extent
from torchsan.fix.plan import Choice, FixContext, Plan, Proposal
from torchsan.kinds.detached_copy.rewraps import direct_uses, rewrap_in
from torchsan.kinds.nonleaf_deepcopy import KIND, cures
from torchsan.syntax.nodes import statement_of

_AMBIGUITY = "should gradients flow through the copy? These edits both run, and give different results"


def propose(context: FixContext) -> Iterator[Plan | Choice]:
    failed = context.at(context.finding.location)
    if failed is None:
        return
    (code, call), facts = failed, KIND.facts_of(context.finding)
    copied, reference = cures.copied_by(call), None
    tidying = code.unused_imports(call, copied)
    flowing, values = (
        [
            Proposal(summary, changes + tidying, detaches=not keeps_graph)
            for summary, changes in cures.cloned(code, call, is_whole=facts["is_whole"], keeps_graph=keeps_graph)
        ]
        for keeps_graph in (True, False)
    )
    if copied:
        rewrap = rewrap_in(statement_of(call)) if facts["is_whole"] else None
        if rewrap and (uses := [Proposal(*each) for each in direct_uses(code, rewrap, context.codes())]):
            # A copy into `.data` would run, and train nothing.
            only_values = replace(values[0], summary="the original, with only the values copied")
            yield Plan(uses, only_values, Extent.FIRST_LOSS)
            return
        snapshot = code.replace(call.func, '__import__("torchsan").snapshot')
        reference = Proposal("the original, with a deepcopy that copies values", snapshot)
    if stored := context.related("written"):
        if parameter := next(cures.computed_inside_parameter(*stored), None):
            yield Plan([Proposal(*parameter)], keeps_earlier_results=True)
            return  # to detach it would hide that it is never trained
        detached = [Proposal(*each) for each in cures.stored_without_graph(*stored, facts["path"])]
        yield Plan(detached, reference, keeps_earlier_results=True)
    for without, with_graph in zip(values, flowing, strict=True):
        yield Plan([without, with_graph], alternatives=[with_graph], ambiguity=_AMBIGUITY, keeps_earlier_results=True)
