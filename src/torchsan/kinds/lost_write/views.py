"""Assignments to the `.data` of a view that is gone at once, as in `bias[2:4].data = v`, and their cure."""

from __future__ import annotations

import ast
from typing import Any

from torchsan.kinds.lost_write import Facts
from torchsan.operators import Result, operator
from torchsan.syntax.code import code_of
from torchsan.syntax.help import help_line
from torchsan.syntax.nodes import asks_for_metadata, callee_of, is_within, parent_of, scope_of
from torchsan.syntax.operands import is_method_call, items_of, viewed_by, without_data
from torchsan.syntax.rewrites import Rewrite
from torchsan.syntax.scopes import variable_of

LABEL = "`.data =` gives the view other memory, and writes no element"


def owner_of_data(statement: ast.AST | None) -> Any:
    """`x` in `x.data = v`."""
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    is_data = len(targets) == 1 and isinstance(targets[0], ast.Attribute) and targets[0].attr == "data"
    return getattr(targets[0], "value", None) if is_data else None


def is_temporary_view(owner: ast.AST) -> bool:
    """Whether the spelling shows a new view of a tensor, or a variable that holds one for this statement alone.

    `x[0]` shows nothing, since `x` may be a list.
    """
    if isinstance(owner, ast.Subscript):
        return any(isinstance(each, ast.Slice) for each in items_of(owner.slice))
    if isinstance(owner, ast.Name):
        value = _only_value(owner)
        return value is not None and not isinstance(value, ast.Name) and is_temporary_view(value)
    if isinstance(owner, ast.Attribute):
        return viewed_by(owner) is not owner
    return is_method_call(owner) and operator(callee_of(owner) or "").result is Result.VIEW


def _only_value(name: ast.Name) -> ast.expr | None:
    """What the variable is given, if that happens once, and no other statement uses its values."""
    variable, statement = variable_of(name.id, name), parent_of(parent_of(name))
    if len(variable.bindings) != 1 or variable.scope is not scope_of(name):
        return None
    assignment = parent_of(variable.bindings[0])
    is_unread = all(is_within(each, statement) or asks_for_metadata(each) for each in variable.reads)
    return (
        assignment.value if isinstance(assignment, ast.Assign) and len(assignment.targets) == 1 and is_unread else None
    )


def cure(statement: ast.Assign, facts: Facts) -> Rewrite:
    """`x.data[i] = v` for `x[i].data = v`, and `view.data.copy_(v)` for any other view."""
    code, owner = code_of(statement), owner_of_data(statement)
    if not facts["can_write_back"]:
        return Rewrite("write values of the view's shape into it, with `copy_`", [])
    if isinstance(owner, ast.Subscript):
        end, target_end = code.source.span(owner)[1], code.source.span(statement.targets[0])[1]
        unrecorded = code.append(owner.value, ".data") if without_data(owner.value) is owner.value else []
        is_plain = code.source.text[end:target_end] == ".data"  # no brackets stand between
        changes = unrecorded + code.splice(end, target_end, "") if is_plain else []
    else:
        changes = code.replace(statement, f"{code.text(statement.targets[0])}.copy_({code.text(statement.value)})")
    return Rewrite("write to the original", changes)


def help_for(statement: ast.Assign, facts: Facts) -> list[str]:
    return [help_line(*cure(statement, facts), code_of(statement), statement)]
