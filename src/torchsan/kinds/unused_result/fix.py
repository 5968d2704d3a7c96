"""Keeps the result, or makes the call in place."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsan.fix.plan import Choice, FixContext, Plan, Proposal
from torchsan.kinds.unused_result import cures
from torchsan.syntax import rewrites
from torchsan.syntax.nodes import callee_of, scope_of
from torchsan.syntax.operands import operands_of

_NO_VALUES = frozenset(
    {"squeeze", "unsqueeze", "t", "transpose", "swapaxes", "swapdims", "detach", "as_strided", "resize"}
)


def propose(context: FixContext) -> Iterator[Plan | Choice]:
    if (dropped := context.at(context.finding.location)) is None:
        return
    code, node = dropped
    receiver = next(iter(operands_of(node)), None)
    if receiver is None:
        return
    keeping = cures.keep_result(code, node)
    kept = [Proposal("keep the result", keeping)] if keeping else []
    in_place = []
    if callee_of(node) not in _NO_VALUES:
        in_place = cures.in_place(code, node)
    if in_place:
        changed = Proposal("change the tensor itself", in_place)
        ambiguity = "an alias sees the tensor too: these edits both run, and give different results"
        proposals = [*kept, changed] if isinstance(receiver, ast.Name) else [changed, *kept]
        reference = Proposal("the original, with the call made in place", in_place)
        yield Plan(
            proposals, reference, alternatives=kept if isinstance(receiver, ast.Name) else [], ambiguity=ambiguity
        )
    # The tensor cannot be written as it is, or the call changes no values.
    yield Plan(kept, is_fallback=True)
    if in_place and "forward" not in getattr(scope_of(node), "name", ""):
        unrecorded = rewrites.under_no_grad(code, node) + in_place
        yield Plan([Proposal("change the tensor itself, without recording", unrecorded)], is_fallback=True)
