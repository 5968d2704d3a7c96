"""Computes a new tensor, or makes the old one under `no_grad`."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsan.fix.plan import Choice, FixContext, Plan, Proposal
from torchsan.fix.writes import displacing
from torchsan.syntax.operands import holders_of, target_of


def propose(context: FixContext) -> Iterator[Plan | Choice]:
    relaxed = [
        Proposal("make the tensor under `no_grad`, whose results stay writable", code.rename(call, "no_grad"))
        for code in context.codes()
        for call in ast.walk(code.tree)
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and call.func.attr == "inference_mode"
        if not call.args and not call.keywords
    ]
    write = context.at(context.finding.location)
    holders = holders_of(target) if write and (target := target_of(write[1])) else []
    is_state = bool(holders) and isinstance(holders[0], ast.Attribute)
    yield Plan(relaxed + displacing(context) if is_state else displacing(context) + relaxed, keeps_earlier_results=True)
