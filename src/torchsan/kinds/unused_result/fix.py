"""Tries the cures. Where they give different results and nothing shows which was meant, the author must choose."""

import ast
from collections.abc import Iterator

from torchsan.fix.plan import Choice, FixContext, Plan, Proposal
from torchsan.kinds.unused_result import KIND
from torchsan.kinds.unused_result.cures import KEEP, DroppedCall, cures


def propose(context: FixContext) -> Iterator[Plan | Choice]:
    if (dropped := context.at(context.finding.location)) is None:
        return
    facts = KIND.facts_of(context.finding)
    call = DroppedCall(
        dropped[1],
        facts["operation"],
        facts["is_method"],
        facts["is_parameter"],
        facts.get("is_leaf", False),
        is_reflected=facts.get("is_reflected", False),
    )
    proposals = [Proposal(*each) for each in cures(call)]
    if call.is_parameter and facts.get("is_in_forward"):
        yield Choice("should the forward pass change the parameter, or only use a changed copy of it?")
    elif len(proposals) < 2:
        yield Plan(proposals)
    else:
        keep, change = sorted(proposals, key=lambda each: each.summary != KEEP)
        # Unless a variable may be rebound, an edit must agree with the program in which the tensor itself changes.
        others = [keep] if isinstance(call.tensor, ast.Name) else []
        ambiguity = "an alias sees the tensor too: these edits both run, and give different results"
        reference = Proposal("the original, with the call made in place", change.changes)
        yield Plan(proposals, reference, alternatives=others, ambiguity=ambiguity)
        yield Plan([keep], is_fallback=True)  # the tensor cannot be written as it is
