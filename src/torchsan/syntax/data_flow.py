"""Whether one expression's value goes into another's, within one function."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from torchsan.syntax.liveness import later_reads
from torchsan.syntax.nodes import ancestors, asks_for_metadata, callee_of, is_within, statement_of

_ADDING_TO_A_LIST = ("append", "extend", "insert")


def uses_of_value(origin: ast.AST) -> Iterator[ast.AST]:
    """The expression itself, and each read of a variable that was computed from it, however indirectly."""
    queue, seen = [origin], {origin}
    for node in queue:
        if any(map(asks_for_metadata, (node, *ancestors(node)))):
            continue
        yield node
        for name in _variables_given(node):
            reads = [each for each in later_reads(name, statement_of(node)) if each not in seen]
            queue += reads
            seen.update(reads)


def is_computed_from(expression: ast.AST, origin: ast.AST) -> bool:
    return any(is_within(each, expression) for each in uses_of_value(origin))


def is_returned(origin: ast.AST) -> bool:
    """Whether its function's result is computed from it. A result of several parts does not count."""
    statements = map(statement_of, uses_of_value(origin))
    return any(isinstance(each, ast.Return) and not isinstance(each.value, ast.Tuple | ast.Dict) for each in statements)


def _variables_given(node: ast.AST) -> list[str]:
    statement = statement_of(node)
    targets: list[Any] = []
    if isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign):
        if statement.value and is_within(node, statement.value):
            targets = getattr(statement, "targets", None) or [statement.target]  # type: ignore[union-attr]
            if isinstance(targets[0], ast.Tuple) and isinstance(statement.value, ast.Tuple):
                pairs = zip(targets[0].elts, statement.value.elts, strict=False)
                targets = [target for target, value in pairs if is_within(node, value)]
    elif isinstance(statement, ast.For) and is_within(node, statement.iter):
        targets = [statement.target]
    elif isinstance(statement, ast.Expr) and callee_of(statement.value) in _ADDING_TO_A_LIST:
        receiver = getattr(statement.value.func, "value", None)  # type: ignore[attr-defined]
        targets = [] if receiver is node else [receiver]
    return [name for target in targets for name in _names_of(target)]


def _names_of(target: Any) -> list[str]:
    if isinstance(target, ast.Tuple | ast.List):
        return [name for each in target.elts for name in _names_of(each)]
    if isinstance(target, ast.Subscript):
        return _names_of(target.value)
    return [target.id] if isinstance(target, ast.Name) else []
