"""Lets the repeats add up."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from torchsan.fix.plan import Choice, FixContext, Plan, Proposal
from torchsan.syntax.code import Code
from torchsan.syntax.nodes import same


def propose(context: FixContext) -> Iterator[Plan | Choice]:
    if not context.finding.facts["is_update"]:
        yield Choice("which of the colliding values should win")
    elif (update := context.at(context.finding.location)) is not None:
        yield Plan(accumulations(*update, update[1]))


def accumulations(code: Code, statement: ast.stmt, update: ast.stmt) -> list[Proposal]:
    """Put an accumulating form of `update` in the statement's place."""
    torch, importing = code.module("torch")
    return [
        Proposal("let repeats add up", code.replace(statement, each) + importing * (f"{torch}." in each))
        for each in dict.fromkeys(_accumulating(code, update, torch))
    ]


def _accumulating(code: Code, node: Any, torch: str) -> Iterator[str]:
    """Ever more general forms of `t[i] += v`. One that does not suit the types fails when it is run."""
    if isinstance(node, ast.AugAssign):
        target, operator, amount = node.target, node.op, node.value
    else:
        target, operator = node.targets[0], node.value.op
        is_first = same(target, node.value.left)
        if not is_first and isinstance(operator, ast.Sub):
            return
        amount = node.value.right if is_first else node.value.left
    if not isinstance(target, ast.Subscript):
        return
    table = code.tight(target.value)
    parts = list(target.slice.elts) if isinstance(target.slice, ast.Tuple) else [target.slice]
    while parts and code.text(parts[-1]) in (":", "..."):
        parts.pop()
    is_number = isinstance(amount, ast.Constant)
    value = code.text(amount)
    value = f"-{value if is_number else code.tight(amount)}" if isinstance(operator, ast.Sub) else value
    converted = f"{torch}.as_tensor({value}, dtype={table}.dtype, device={table}.device)"
    values = [f"{table}.new_tensor({value})"] if is_number else [value, converted]

    def as_tensor(part: ast.expr) -> str:
        return f"{torch}.as_tensor({code.text(part)}, device={table}.device)"

    skipped = [code.text(each) for each in parts[:-1]]
    if not any(isinstance(each, ast.Slice) or code.text(each) in ("...", "None") for each in parts):
        literal = [as_tensor(each) if isinstance(each, ast.List | ast.Constant) else code.text(each) for each in parts]
        for indices in (literal, list(map(as_tensor, parts))):
            for each in values:
                yield f"{table}.index_put_(({', '.join(indices)}{',' * (len(parts) == 1)}), {each}, accumulate=True)"
    elif not isinstance(parts[-1], ast.Slice) and (set(skipped) == {":"} or skipped == ["..."]):
        is_last = skipped == ["..."] and code.text(target.slice).rstrip().endswith(code.text(parts[-1]))
        if is_last or skipped != ["..."]:
            spread = f"{values[-1]}.expand_as({code.text(target)})"
            for index in (code.text(parts[-1]), as_tensor(parts[-1])):
                for each in (*values[:-1], spread):
                    yield f"{table}.index_add_({-1 if is_last else len(skipped)}, {index}, {each})"
