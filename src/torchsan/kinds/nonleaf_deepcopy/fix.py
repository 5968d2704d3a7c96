"""Stores the tensor without its graph, or copies it in a way that works."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from torchsan.fix.comparison import Extent
from torchsan.fix.plan import Choice, FixContext, Plan, Proposal
from torchsan.kinds.detached_copy.cures import direct_uses, rewrap_in
from torchsan.syntax.code import Change, Code
from torchsan.syntax.nodes import callee_of, statement_of

GRADIENT_AMBIGUITY = "should gradients flow through the copy? These edits both run, and give different results"


def propose(context: FixContext) -> Iterator[Plan | Choice]:
    failed = context.at(context.finding.location)
    if failed is None:
        return
    code, call = failed
    if callee_of(call) == "deepcopy" and len(call.args) == 1:
        source, tidying = code.tight(call.args[0]), code.unused_imports(call, call.args[0])
        values = Proposal("copy the values", code.replace(call, f"{source}.detach().clone()") + tidying, detaches=True)
        rewrap = rewrap_in(statement_of(call)) if context.finding.facts["is_whole"] else None
        if rewrap and (uses := [Proposal(*each) for each in direct_uses(code, rewrap, context.codes())]):
            # A copy into `.data` would run, and train nothing.
            yield Plan(uses, replace(values, summary="the original, with only the values copied"), Extent.FIRST_LOSS)
            return
        reference = Proposal(
            "the original, with a deepcopy that copies values",
            code.replace(call.func, '__import__("torchsan").snapshot'),
        )
    else:
        source, reference = "", None
    if (stored := context.related("written")) is not None:
        value = stored[1].args[-1] if isinstance(stored[1], ast.Call) and stored[1].args else stored[1].value
        forms = _detached_forms(stored[0], value)
        yield Plan(
            [Proposal("store it without its graph", each) for each in forms], reference, keeps_earlier_results=True
        )
    if not source:
        return
    item, key = code.fresh_name(call, "t"), code.fresh_name(call, "k")
    shapes = [f"{source}@"]
    if not context.finding.facts["is_whole"]:
        shapes = [f"{{{key}: {item}@ for {key}, {item} in {source}.items()}}", f"[{item}@ for {item} in {source}]"]
    for head, _, tail in (shape.rpartition("@") for shape in shapes):
        flowing = Proposal("copy it with its graph", code.replace(call, f"{head}.clone(){tail}") + tidying)
        values = Proposal(
            "copy the values", code.replace(call, f"{head}.detach().clone(){tail}") + tidying, detaches=True
        )
        yield Plan([values, flowing], alternatives=[flowing], ambiguity=GRADIENT_AMBIGUITY, keeps_earlier_results=True)


def _detached_forms(code: Code, value: ast.expr) -> list[list[Change]]:
    """For a tensor, and for a tuple or a list of them."""
    if isinstance(value, ast.Tuple | ast.List):
        return [[change for each in value.elts for change in code.append(each, ".detach()")]]
    item = code.fresh_name(value, "t")
    return [code.append(value, ".detach()"), code.wrap(value, f"tuple({item}.detach() for {item} in ", ")")]
