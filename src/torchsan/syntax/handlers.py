"""Whether the source shows that an error is expected, and handled."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from torchsan.syntax.imports import is_namespace
from torchsan.syntax.nodes import ancestors, is_within, names_in, parent_of, scope_of, statement_of
from torchsan.syntax.operands import written_by
from torchsan.syntax.purposes import suppresses_errors


def has_fallback(node: ast.AST | None) -> bool:
    """Whether the line stands in a short `try` whose handler does the job in another way, or says that it cannot."""
    if node is None:
        return False
    statement = statement_of(node)
    attempt = parent_of(statement)
    if not isinstance(attempt, ast.Try) or statement not in attempt.body or len(attempt.body) > 2:
        return False
    names = {each.id for each in ast.walk(statement) if isinstance(each, ast.Name) and not is_namespace(each)}
    names.discard("print")
    for handler in attempt.handlers:
        inside = list(ast.walk(handler))
        if not any(isinstance(each, ast.Raise) for each in inside):
            redoing = [each for each in inside if isinstance(each, ast.Assign | ast.Return) or written_by(each)]
            if any(names & names_in(each) or _is_refusal(each) for each in redoing):
                return True
    return False


def _is_refusal(statement: ast.AST) -> bool:
    return isinstance(statement, ast.Return) and getattr(statement.value, "value", None) is False


def may_catch(running: Iterable[ast.AST | None], error: BaseException) -> bool:
    """Whether one of these running lines has a handler around it that may keep the error from getting out."""
    names = {kind.__name__ for kind in type(error).__mro__}
    for node in filter(None, running):
        for outer in ancestors(node):
            if outer is scope_of(node):
                break
            if suppresses_errors(outer):
                return True
            if isinstance(outer, ast.Try) and any(is_within(node, each) for each in outer.body):
                handler = next((each for each in outer.handlers if not each.type or names & names_in(each.type)), None)
                if handler is not None and not isinstance(handler.body[-1], ast.Raise):
                    return True
    return False
