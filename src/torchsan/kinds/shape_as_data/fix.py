"""Makes a tensor of that shape."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsan.fix.plan import Choice, FixContext, Plan, Proposal


def propose(context: FixContext) -> Iterator[Plan | Choice]:
    made = context.at(context.finding.location)
    if made is not None and isinstance(made[1], ast.Call):
        code, call = made
        torch, importing = code.module("torch")
        yield Plan([Proposal("make a tensor of that shape", importing + code.replace(call.func, f"{torch}.empty"))])
        yield Choice("which values the tensor should start with")
