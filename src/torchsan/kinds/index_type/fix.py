"""Converts the index to a type that the operation takes."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from torchsan.fix.plan import Choice, FixContext, Plan, Proposal
from torchsan.syntax.code import Code
from torchsan.syntax.nodes import callee_of, keyword_of
from torchsan.syntax.operands import operands_of, possible_tensors


def propose(context: FixContext) -> Iterator[Plan | Choice]:
    if (failed := context.at(context.finding.location)) is None:
        return
    code, node = failed
    operation, given = str(context.finding.facts["operation"]), str(context.finding.facts["given"])
    indices = _possible_indices(node, operation)
    if given != "tensor":
        yield Plan(
            [each for index in indices for each in _as_tensor(code, node, index, given)], keeps_earlier_results=True
        )
        return
    masks = [Proposal("make the mask boolean", code.append(each, ".bool()")) for each in possible_tensors(indices)]
    integers = [Proposal("make the index integer", code.append(each, ".long()")) for each in possible_tensors(indices)]
    if operation.startswith("masked_"):
        yield Plan(masks, keeps_earlier_results=True)
    else:
        ambiguity = "zeros and ones can be a mask or positions: these edits both run, and give different results"
        alternatives = masks if operation == "indexing" else []
        yield Plan(integers + alternatives, alternatives=alternatives, ambiguity=ambiguity, keeps_earlier_results=True)


def _possible_indices(node: Any, operation: str) -> list[ast.expr]:
    """The likeliest first. Converting any other argument does not cure the error."""
    if isinstance(node, ast.Assign | ast.AugAssign):
        node = node.targets[0] if isinstance(node, ast.Assign) else node.target
    if isinstance(node, ast.Subscript):
        return list(node.slice.elts) if isinstance(node.slice, ast.Tuple) else [node.slice]
    if not isinstance(node, ast.Call):
        return []
    if named := keyword_of(node, "index") or keyword_of(node, "mask"):
        return [named]
    is_on_data = callee_of(node) == operation and not operation.startswith(("embedding", "one_hot"))
    arguments = operands_of(node)[1:] if is_on_data else [*node.args, *(each.value for each in node.keywords)]
    has_dim = is_on_data and operation.startswith(("index_", "gather", "scatter"))
    return [each for each in arguments[has_dim:] if not isinstance(each, ast.Constant | ast.Starred)]


def _as_tensor(code: Code, node: Any, index: ast.expr, given: str) -> Iterator[Proposal]:
    torch, importing = code.module("torch")
    opening = f"{torch}.{'tensor' if isinstance(index, ast.List | ast.Tuple) else 'as_tensor'}("
    summary = f"make the {given.rpartition('.')[2]} a tensor"
    data = next((each for each in operands_of(node) if each is not index and code.text(each) != "self"), None)
    owners = [f"{code.text(node.func)}.weight"] if isinstance(node, ast.Call) and data is None else []
    owners += [code.tight(data)] if data and not any(isinstance(each, ast.Call) for each in ast.walk(data)) else []
    for closing in (*(f", device={owner}.device)" for owner in owners), ")"):
        yield Proposal(summary, importing + code.wrap(index, opening, closing))
    if callee_of(node) == "index_select" and len(operands := operands_of(node)) == 3:
        # Only indexing takes negative positions.
        dim = code.text(operands[1])
        if dim.isdecimal() or dim == "-1":
            leading = "..., " if dim == "-1" else ":, " * int(dim)
            positions = code.text(index) if given != "tuple" else f"list({code.text(index)})"
            yield Proposal("index directly", code.replace(node, f"{code.tight(operands[0])}[{leading}{positions}]"))
