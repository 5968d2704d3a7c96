"""Computes a new tensor, or makes the old one under `no_grad`."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsan.fix.plan import Choice, FixContext, Plan, Proposal
from torchsan.fix.writes import displacing
from torchsan.kinds.inference_write.cures import is_state, no_grad_instead


def propose(context: FixContext) -> Iterator[Plan | Choice]:
    no_grad = [Proposal(*each) for code in context.codes() for each in no_grad_instead(code, ast.walk(code.tree))]
    write = context.at(context.finding.location)
    proposals = no_grad + displacing(context) if write and is_state(write[1]) else displacing(context) + no_grad
    yield Plan(proposals, keeps_earlier_results=True)
