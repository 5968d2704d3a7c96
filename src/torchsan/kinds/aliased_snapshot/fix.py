"""Keeps a real copy."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from torchsan.fix.plan import Choice, FixContext, Plan, Proposal
from torchsan.kinds.nonleaf_deepcopy.fix import GRADIENT_AMBIGUITY
from torchsan.syntax.code import Change, Code
from torchsan.syntax.nodes import callee_of, parent_of


def propose(context: FixContext) -> Iterator[Plan | Choice]:
    if (kept := context.at(context.finding.location)) is None:
        return
    code, node = kept
    operation, summary = context.finding.facts.get("operation"), "keep a real copy"
    if operation == "state_dict":
        yield Plan([Proposal(summary, _deep_copied(code, node))])
    elif operation in ("numpy", "detach", "data", "grad") and isinstance(node, ast.expr):
        # After `.cpu()`, which copies only from another device.
        if (
            getattr(parent_of(node), "attr", None) == "cpu"
            and getattr(parent_of(parent_of(parent_of(node))), "attr", None) != "numpy"
        ):
            node = parent_of(parent_of(node))
        yield Plan([Proposal(summary, code.append(node, ".copy()" if operation == "numpy" else ".clone()"))])
    else:
        if callee_of(node) in ("append", "insert") and node.args:
            node = node.args[-1]
        elif isinstance(node, ast.Assign):
            node = node.value
        items = node.elts if isinstance(node, ast.Tuple | ast.List) else getattr(node, "values", [node])
        for item in items if isinstance(node, ast.expr) else ():
            copied = Proposal(summary, code.append(item, ".clone()"))
            detached = Proposal(summary, code.append(item, ".detach().clone()"), detaches=True)
            yield Plan([copied, detached], alternatives=[detached], ambiguity=GRADIENT_AMBIGUITY)


def _deep_copied(code: Code, call: Any) -> list[Change]:
    outer = parent_of(parent_of(call))
    is_shallow = getattr(parent_of(call), "attr", None) == "copy" and isinstance(outer, ast.Call)
    dropping = code.splice(code.source.span(call)[1], code.source.span(outer)[1], "") if is_shallow else []
    for statement in code.tree.body:
        if isinstance(statement, ast.ImportFrom) and statement.module == "copy":
            names = {each.name: each.asname or each.name for each in statement.names}
            importing = [] if "deepcopy" in names else code.wrap(statement.names[-1], "", ", deepcopy")
            return importing + code.wrap(call, f"{names.get('deepcopy', 'deepcopy')}(", ")") + dropping
    copy, importing = code.module("copy")
    return importing + code.wrap(call, f"{copy}.deepcopy(", ")") + dropping
