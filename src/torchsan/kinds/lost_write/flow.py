"""Whether the source shows that nothing will look at a written copy again.

Reads by compiled code, by extensions and during backward are not traced, and a branch that reads may not be taken in
this run. So a copy counts as lost only if the source agrees.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from itertools import islice
from typing import Any

from torchsan.operators import Write, operator
from torchsan.operators.families import CONVERSIONS
from torchsan.syntax.code import is_displayed
from torchsan.syntax.index import uses_of_attribute
from torchsan.syntax.liveness import later_reads
from torchsan.syntax.nodes import (
    COMPREHENSIONS,
    ancestors,
    asks_for_metadata,
    callee_of,
    chain_end,
    is_within,
    module_of,
    parent_of,
    same,
    scope_of,
    start_of,
    statement_of,
    statements_after,
)
from torchsan.syntax.operands import holder_of, is_in_place_call, operands_of, root_name, target_in, written_by
from torchsan.syntax.purposes import Purpose, expects_error, purpose_of
from torchsan.syntax.scopes import variable_of


def is_abandoned(copy: ast.AST, running: Sequence[ast.AST]) -> bool:
    """`copy` made the copy; `running` is where the user's functions are during the write, innermost first."""
    write = running[0]
    if any(is_excused(each) for each in running if each is write or is_within(copy, each)):
        return False
    if not _is_dropped(write, running) or is_computed_for_display(copy, write):
        return False
    if is_within(copy, statement_of(write)):
        return True
    target, destination = holder_of(written_by(write)), destination_of(copy)
    if isinstance(target, ast.Attribute) and isinstance(destination, ast.Attribute):
        return target.attr == destination.attr and scope_of(copy) is not scope_of(write) and _is_write_only(target)
    if not isinstance(target, ast.Name):
        return isinstance(destination, ast.Return) and _calls(target, scope_of(copy))
    if _is_used_after(target.id, write, running):
        return False
    current = next((node for node in running if scope_of(node) is scope_of(copy)), None)
    if current is None:  # the function that made it has returned
        return isinstance(destination, ast.Return) and not variable_of(target.id, target).is_argument
    if isinstance(destination, ast.Name):
        return not _is_used_after(destination.id, current, running)
    return isinstance(destination, ast.For) or is_within(copy, current)


def is_excused(write: ast.AST) -> bool:
    """Whether the write is only timed. A short `try` excuses none: where it does not raise, it was meant to count."""
    return purpose_of(write) is Purpose.TIME or expects_error(write)


def is_computed_for_display(copy: ast.AST, write: ast.AST) -> bool:
    """As `image.float().div_(255)` at the end of a cell. Nobody fills a copy, or writes to part of it, only to look."""
    is_whole_conversion = callee_of(copy) in CONVERSIONS and copy in operands_of(write)[:1]
    row = operator(callee_of(write) or "")
    is_update = (row.is_pointwise and row.write is not Write.FILL) or not is_in_place_call(write)  # but a layer
    return is_whole_conversion and is_update and is_displayed(statement_of(copy))


def is_asserted_next(original: ast.AST | None, write: ast.AST) -> bool:
    """Whether an assertion about the original's values follows the write, as in a test that a copy is no view."""
    holder, statement = holder_of(original), statement_of(write)
    for following in islice(statements_after(statement), 1):
        called = callee_of(following.value) if isinstance(following, ast.Expr) else None
        if holder is not None and (isinstance(following, ast.Assert) or (called or "").startswith("assert")):
            return any(same(each, holder) and not asks_for_metadata(each) for each in ast.walk(following))
    return False


def feeds_itself(reading: ast.AST | None, writing: ast.AST | None) -> bool:
    """Whether a read is part of one more write to the same name, as in `rows /= rows.norm()`."""
    if reading is None or writing is None or scope_of(reading) is not scope_of(writing):
        return False
    name = root_name(written_by(writing))
    return name is not None and _written_in(statement_of(reading)) == name.id


def destination_of(copy: ast.AST) -> ast.AST | None:
    """The variable that gets the copy, or the statement or expression that does."""
    value = chain_end(copy)
    if isinstance(outer := parent_of(value), ast.ListComp | ast.DictComp):
        value = outer
    parent: Any = parent_of(value)
    if isinstance(parent, ast.Assign) and len(parent.targets) == 1:
        return parent.targets[0]
    if isinstance(parent, ast.Tuple) and isinstance(assignment := parent_of(parent), ast.Assign):
        targets = getattr(assignment.targets[0], "elts", [])
        return targets[parent.elts.index(value)] if len(targets) == len(parent.elts) else None  # type: ignore[arg-type]
    return parent_of(parent) if callee_of(parent) in ("zip", "enumerate") else parent  # type: ignore[no-any-return]


def _calls(node: ast.AST | None, function: Any) -> bool:
    """Whether this expression runs the function, which may be a property."""
    if isinstance(node, ast.Attribute):
        return node.attr == getattr(function, "name", "") and "property" in map(ast.unparse, function.decorator_list)
    return isinstance(node, ast.Call)


def _is_dropped(node: ast.AST, running: Sequence[ast.AST]) -> bool:
    """Whether the value of a write goes nowhere, but to further writes."""
    if isinstance(node, ast.stmt):
        return True
    end = chain_end(node)
    calls = [each for each in ancestors(node) if isinstance(each, ast.Call) and is_within(each, end)]
    parent = parent_of(end)
    return all(map(written_by, calls)) and (isinstance(parent, ast.Expr) or _returns_to_nobody(parent, running))


def _returns_to_nobody(statement: ast.AST, running: Sequence[ast.AST]) -> bool:
    if not isinstance(statement, ast.Return):
        return False
    function = scope_of(statement)
    return any(
        callee_of(call) == function.name and isinstance(parent_of(call), ast.Expr)
        for call in running
        if scope_of(call) is not function
    )


def _is_write_only(attribute: ast.Attribute) -> bool:
    loads = (each for each in uses_of_attribute(attribute.attr, module_of(attribute)) if isinstance(each.ctx, ast.Load))
    return all(asks_for_metadata(each) or holder_of(target_in(statement_of(each))) is each for each in loads)


def _written_in(statement: ast.stmt) -> str | None:
    name = root_name(target_in(statement))
    return name.id if name else None


def _is_used_after(name: str, node: ast.AST, running: Sequence[ast.AST]) -> bool:
    """Whether the variable's values are read later, or it was handed on before, so that others may read them."""
    variable, start = variable_of(name, node), start_of(statement_of(node))
    bindings = [each for each in variable.bindings if each not in variable.reads]
    is_shared = variable.scope is not scope_of(node) and not isinstance(variable.scope, COMPREHENSIONS)
    if is_shared and any(scope_of(each) is scope_of(node) for each in bindings):  # by `global` or `nonlocal`
        return True

    def takes_values(read: ast.Name) -> bool:
        is_idle = is_within(read, node) or asks_for_metadata(read) or _returns_to_nobody(parent_of(read), running)
        return not is_idle and _written_in(statement_of(read)) != name

    bound = max((start_of(each) for each in bindings if start_of(each) < start), default=(0, 0))
    handed_on = [each for each in variable.reads if bound < start_of(each) < start and _escapes(each)]
    return any(map(takes_values, handed_on + later_reads(name, node)))


def _escapes(use: ast.Name) -> bool:
    parent = parent_of(use)
    is_stored = isinstance(parent, ast.List | ast.Tuple | ast.Dict | ast.Yield | ast.Assign)
    return is_stored or (
        isinstance(parent, ast.Call) and isinstance(parent_of(parent), ast.Expr) and callee_of(parent) != "print"
    )
