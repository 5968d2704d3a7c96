"""Computes a new tensor, or takes views that may be written."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator
from typing import Any

from torchsan.fix.plan import Choice, FixContext, Plan, Proposal
from torchsan.fix.writes import displacing
from torchsan.syntax.code import Code
from torchsan.syntax.nodes import callee_of, keyword_of, parent_of
from torchsan.syntax.operands import operands_of, possible_tensors


def propose(context: FixContext) -> Iterator[Plan | Choice]:
    created = context.related("created") if context.finding.facts["reason"] == "split" else None
    yield Plan(displacing(context) + list(_separate_views(*created) if created else ()), keeps_earlier_results=True)


def _separate_views(code: Code, node: Any) -> Iterator[Proposal]:
    summary = "take each piece as a view of its own, which may be written"
    name = callee_of(node)
    if name not in ("chunk", "split", "unbind"):
        looped: Any = node.iter if isinstance(node, ast.For) else node.value if isinstance(node, ast.Assign) else node
        for each in possible_tensors(looped.args if callee_of(looped) in ("zip", "enumerate") else [looped]):
            if not any(isinstance(part, ast.Call) for part in ast.walk(each)):
                rows, at = code.tight(each), code.fresh_name(node, "i")
                yield Proposal(summary, code.replace(each, f"[{rows}[{at}] for {at} in range(len({rows}))]"))
        return
    whole, *rest = operands_of(node)
    given = keyword_of(node, "dim") or next(iter(rest[name != "unbind" :]), None)
    dim = code.text(given) if given else "0"
    if name == "unbind":
        if not any(isinstance(part, ast.Call) for part in ast.walk(whole)):
            tensor, at = code.tight(whole), code.fresh_name(node, "i")
            yield Proposal(
                summary, code.replace(node, f"[{tensor}.select({dim}, {at}) for {at} in range({tensor}.size({dim}))]")
            )
        return
    pieces = getattr(getattr(parent_of(node), "targets", [None])[0], "elts", None)
    if not rest:
        return
    if name == "chunk":
        sections = code.text(rest[0])
    elif isinstance(rest[0], ast.List | ast.Tuple):
        ends = itertools.accumulate(map(code.text, rest[0].elts[:-1]), lambda a, b: f"{a} + {b}")
        sections = f"[{', '.join(ends)}]"
    elif pieces:
        size = code.tight(rest[0]) if not isinstance(rest[0], ast.Constant) else code.text(rest[0])
        sections = f"[{', '.join(size if at == 1 else f'{at} * {size}' for at in range(1, len(pieces)))}]"
    else:
        return
    yield Proposal(summary, code.rename(node, "tensor_split") + code.replace(rest[0], sections))
