"""Whether the source shows that nothing will look at a written copy again.

Reads by compiled code, by extensions and during backward are not heard, and a branch that reads may not be taken in
this run. So a copy counts as lost only if the source agrees.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from torchsan.checks.syntax import (
    FUNCTIONS,
    ancestors,
    asks_for_metadata,
    block_of,
    callee_of,
    chain_end,
    holder_of,
    is_within,
    module_of,
    node_of,
    parent_of,
    root_name,
    scope_of,
    start_of,
    statement_of,
    uses_of,
    written_by,
)
from torchsan.checks.trials import is_measured
from torchsan.trace.sites import Instruction


@lru_cache(maxsize=1024)
def is_abandoned(made: Instruction, stack: tuple[Instruction, ...]) -> bool:
    """`made` made the copy; `stack` is where the user's functions are during the write, innermost first."""
    copy, write = node_of(made), node_of(stack[0])
    if not isinstance(copy, ast.expr) or write is None or is_measured(stack[0]):
        return False
    running = [node for node in map(node_of, stack) if node is not None]
    if not _is_dropped(write, running):
        return False
    if is_within(copy, statement_of(write)):
        return True
    target, destination = holder_of(written_by(write)), _destination(copy)
    if isinstance(target, ast.Attribute) and isinstance(destination, ast.Attribute):
        return target.attr == destination.attr and scope_of(copy) is not scope_of(write) and _is_write_only(target)
    if not isinstance(target, ast.Name):
        return isinstance(destination, ast.Return) and _calls(target, scope_of(copy))
    if _is_used_after(target.id, write, running):
        return False
    current = next((node for node in running if scope_of(node) is scope_of(copy)), None)
    if current is None:  # the function that made it has returned
        return isinstance(destination, ast.Return) and not _is_parameter(target)
    if isinstance(destination, ast.Name):
        return not _is_used_after(destination.id, current, running)
    return isinstance(destination, ast.For) or is_within(copy, current)


@lru_cache(maxsize=1024)
def feeds_itself(read: Instruction, write: Instruction) -> bool:
    """Whether a read is part of one more write to the same name, as in `rows /= rows.norm()`."""
    reading, writing = node_of(read), node_of(write)
    if reading is None or writing is None or scope_of(reading) is not scope_of(writing):
        return False
    name = root_name(written_by(writing))
    return name is not None and _written_in(statement_of(reading)) == name.id


def _destination(copy: ast.AST) -> ast.AST | None:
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
    uses = (each for each in ast.walk(module_of(attribute)) if getattr(each, "attr", None) == attribute.attr)
    loads = (each for each in uses if isinstance(each, ast.Attribute) and isinstance(each.ctx, ast.Load))
    return all(asks_for_metadata(each) or holder_of(_target_of(statement_of(each))) is each for each in loads)


def _is_parameter(name: ast.Name) -> bool:
    scope = scope_of(name)
    return isinstance(scope, FUNCTIONS) and any(getattr(each, "arg", None) == name.id for each in ast.walk(scope.args))


def _target_of(statement: ast.stmt) -> ast.expr | None:
    return written_by(statement.value if isinstance(statement, ast.Expr) else statement)


def _written_in(statement: ast.stmt) -> str | None:
    name = root_name(_target_of(statement))
    return name.id if name else None


def _is_used_after(name: str, node: ast.AST, running: Sequence[ast.AST]) -> bool:
    scope, statement = scope_of(node), statement_of(node)
    if any(isinstance(each, ast.Global | ast.Nonlocal) and name in each.names for each in ast.walk(scope)):
        return True
    uses = [each for each in uses_of(name, scope) if scope_of(each) is scope or not _is_local(each)]
    stores = [each for each in uses if isinstance(each.ctx, ast.Store) and _written_in(statement_of(each)) != name]
    reads = [
        each
        for each in uses
        if isinstance(each.ctx, ast.Load) and not is_within(each, node) and not asks_for_metadata(each)
        if _written_in(statement_of(each)) != name and not _returns_to_nobody(parent_of(each), running)
    ]
    bound = max((start_of(each) for each in stores if start_of(each) < start_of(statement)), default=(0, 0))
    for read in reads:
        if scope_of(read) is not scope or (bound < start_of(read) < start_of(statement) and _escapes(read)):
            return True
    return any(_first_use(path, reads, stores) == "read" for path in _paths_from(statement, stores))


def _paths_from(statement: ast.stmt, stores: list[ast.Name]) -> Iterator[list[ast.AST]]:
    """What can run next: the rest of the function, and the next round of each loop around the statement."""
    path: list[ast.AST] = []
    while not isinstance(statement, (*FUNCTIONS, ast.Module)):
        block, outer = block_of(statement), parent_of(statement)
        path = path + block[block.index(statement) + 1 :] if block else path
        if isinstance(outer, ast.Try):
            path = [*path, *outer.handlers, *outer.orelse, *outer.finalbody]
        if isinstance(outer, ast.While):
            yield [*path, outer.test, *outer.body]
        elif isinstance(outer, ast.For) and not any(is_within(each, outer.target) for each in stores):
            yield [*path, *outer.body]
        statement = outer
    yield path


def _first_use(path: Sequence[ast.AST], reads: list[ast.Name], stores: list[ast.Name]) -> str | None:
    """Whether the name may be "read" on this path, or is surely "bound" to something else first."""
    may_leave = False
    for step in path:
        if isinstance(step, ast.For | ast.With | ast.If):
            heads = step.items if isinstance(step, ast.With) else [step.test if isinstance(step, ast.If) else step.iter]
            parts = [[*heads, getattr(step, "target", ast.Pass()), *step.body], getattr(step, "orelse", [])]
            if any(_first_use(part, reads, stores) == "read" for part in parts):
                return "read"
        elif any(is_within(each, step) for each in reads):
            return "read"
        elif not may_leave and any(step in (statement_of(each), each, parent_of(each)) for each in stores):
            return "bound"
        may_leave |= any(isinstance(each, ast.Break | ast.Continue) for each in ast.walk(step))
    return None


def _is_local(use: ast.Name) -> bool:
    return _is_parameter(use) or any(isinstance(each.ctx, ast.Store) for each in uses_of(use.id, scope_of(use)))


def _escapes(use: ast.Name) -> bool:
    parent = parent_of(use)
    is_stored = isinstance(parent, ast.List | ast.Tuple | ast.Dict | ast.Yield | ast.Assign)
    return is_stored or (
        isinstance(parent, ast.Call) and isinstance(parent_of(parent), ast.Expr) and callee_of(parent) != "print"
    )
