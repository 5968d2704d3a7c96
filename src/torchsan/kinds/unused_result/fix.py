"""Keeps the result, or makes the call in place."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from torch import Tensor

from torchsan.checks.syntax import callee_of, is_method_call, operands_of, statement_of
from torchsan.fix.code import Code
from torchsan.fix.draft import Change
from torchsan.fix.plan import Choice, FixContext, Plan, Proposal
from torchsan.fix.writes import (
    holders_of,
    is_in_forward,
    is_in_place_call,
    is_read_after,
    sign_of,
    without_data,
)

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
    holders = holders_of(receiver)
    kept = []
    is_assignable = receiver in holders or isinstance(receiver, ast.Subscript) or without_data(receiver) in holders
    if holders and is_assignable and (receiver is not holders[0] or is_read_after(receiver, node)):
        kept = [Proposal("keep the result", code.wrap(node, f"{code.text(receiver)} = ", ""))]
    if in_place := _in_place(code, node, receiver):
        changed = Proposal("change the tensor itself", in_place)
        ambiguity = "an alias sees the tensor too: these edits both run, and give different results"
        proposals = [*kept, changed] if isinstance(receiver, ast.Name) else [changed, *kept]
        reference = Proposal("the original, with the call made in place", in_place)
        yield Plan(proposals, reference, alternatives=kept * isinstance(receiver, ast.Name), ambiguity=ambiguity)
    # The tensor cannot be written as it is, or the call changes no values.
    yield Plan(kept, is_fallback=True)
    if in_place and not is_in_forward(node):
        torch, importing = code.module("torch")
        unrecorded = importing + code.under(statement_of(node), f"{torch}.no_grad()") + in_place
        yield Plan([Proposal("change the tensor itself, without recording", unrecorded)], is_fallback=True)


def _in_place(code: Code, node: Any, receiver: ast.expr) -> list[Change]:
    if isinstance(node, ast.BinOp):
        return code.replace(node, f"{code.text(node.left)} {sign_of(node.op)}= {code.text(node.right)}")
    name = callee_of(node) or ""
    if name in _NO_VALUES or is_in_place_call(node):
        return []
    if hasattr(Tensor, f"{name}_"):
        if is_method_call(node):
            return code.rename(node, f"{name}_")
        return code.replace(node, f"{code.tight(receiver)}.{name}_({code.arguments(node, skip=1)})")
    return [] if is_method_call(node) else code.rename(node, f"{name}_")
