"""Whether the source shows that a line is run for something else than its values: a time, a shape, an error."""

from __future__ import annotations

import ast
import re
from functools import lru_cache
from itertools import dropwhile

from torchsan.syntax.code import code_of
from torchsan.syntax.nodes import (
    FUNCTIONS,
    ancestors,
    asks_for_metadata,
    block_of,
    callee_of,
    chain_end,
    is_within,
    parent_of,
    scope_of,
    start_of,
    statement_of,
    uses_of,
    words_in,
)
from torchsan.syntax.operands import holders_of

_GUARDS = re.compile(r"raises|warn|suppress|assert|profil|record_function|timer", re.IGNORECASE)
_PURPOSES = re.compile(r"warm_?up|bench|profil|timeit|timed|timing|latency", re.IGNORECASE)
_COMMENTS = re.compile(r"#.*(warm|on purpose|sanity)", re.IGNORECASE)
_CLOCKS = frozenset({"default_timer", "monotonic", "perf_counter", "perf_counter_ns", "process_time", "record", "time"})
_DUMMIES = re.compile(r"dummy|example|fake|probe|warm", re.IGNORECASE)


@lru_cache(maxsize=1024)
def is_measured(node: ast.AST) -> bool:
    """Whether the line is timed, or warms something up."""
    statement = statement_of(node)
    lines = code_of(node).source.lines[max(statement.lineno - 2, 0) : statement.end_lineno]
    if _PURPOSES.search(getattr(scope_of(node), "name", "")) or any(map(_COMMENTS.search, lines)):
        return True
    guards = (item for outer in ancestors(node) if isinstance(outer, ast.With) for item in outer.items)
    return any(_GUARDS.search(ast.unparse(each)) for each in guards) or _is_between_clocks(statement)


def is_run_for_its_own_sake(call: ast.AST) -> bool:
    """Whether a call is measured, merely repeated, or made to see if it raises."""
    statement = statement_of(call)
    outer = parent_of(statement)
    is_tried = isinstance(outer, ast.Try) and bool(outer.handlers) and len(outer.body) <= 2 and statement in outer.body
    return is_tried or _is_only_repeated(statement) or is_measured(call)


def _is_idle(statement: ast.AST) -> bool:
    """A call whose result is dropped, and that is no part of training."""
    calls = {callee_of(each) for each in ast.walk(statement)}
    return isinstance(statement, ast.Expr) and not calls & {"backward", "step", *_CLOCKS}


def _is_only_repeated(statement: ast.stmt) -> bool:
    loop = parent_of(statement)
    if not isinstance(loop, ast.For) or callee_of(loop.iter) != "range" or not isinstance(loop.target, ast.Name):
        return False
    return all(map(_is_idle, loop.body)) and len(uses_of(loop.target.id, loop)) == 1


def _is_between_clocks(statement: ast.stmt) -> bool:
    """Or just before the start of one, as a warm-up is."""
    block = block_of(statement)
    at = block.index(statement)
    nearest = [next(dropwhile(_is_idle, side), None) for side in (block[:at][::-1], block[at + 1 :])]
    if nearest == [None, None] and isinstance(outer := parent_of(statement), ast.For | ast.With):
        return _is_between_clocks(outer)
    if isinstance(nearest[1], ast.Assign) and callee_of(nearest[1].value) in _CLOCKS:
        return True
    return all(each and any(callee_of(part) in _CLOCKS for part in ast.walk(each)) for each in nearest)


@lru_cache(maxsize=1024)
def is_run_for_shapes(node: ast.AST | None) -> bool:
    """Whether nothing but the shape of this expression's value is used, as when a layer's input width is found."""
    if not isinstance(node, ast.expr):
        return False
    if any(map(asks_for_metadata, (node, *ancestors(node)))):
        return True
    statement = statement_of(node)
    if isinstance(statement, ast.Expr):
        return chain_end(node) is statement.value and any(map(_DUMMIES.search, words_in(statement)))
    if not isinstance(statement, ast.Assign) or not isinstance(name := statement.targets[0], ast.Name):
        return False
    scope = scope_of(statement)
    uses = [each for each in uses_of(name.id, scope) if start_of(each) > start_of(statement)]
    uses = [each for each in uses if isinstance(each.ctx, ast.Load) and not _renews(each)]
    is_local = isinstance(scope, FUNCTIONS) or all(scope_of(each) is scope for each in uses)
    return is_local and bool(uses) and all(any(map(asks_for_metadata, (each, *ancestors(each)))) for each in uses)


def _renews(use: ast.Name) -> bool:
    """As in `x = layer(x)`."""
    statement = statement_of(use)
    holders = holders_of(statement.targets[0]) if isinstance(statement, ast.Assign) else []
    return bool(holders) and getattr(holders[0], "id", None) == use.id and is_within(use, statement.value)
