"""Whether the source shows that an alias was meant as a record of the past, and not as a live handle.

Structure can prove it. A name can only suggest it, so `is_named` is asked last, and gives no more than a hint.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from typing import Any

from torchsan.syntax.imports import qualified_name
from torchsan.syntax.index import uses_of
from torchsan.syntax.liveness import later_reads
from torchsan.syntax.nodes import (
    LOOPS,
    ancestors,
    callee_of,
    is_within,
    loops_around,
    parent_of,
    same,
    scope_of,
    statement_of,
    words_in,
)
from torchsan.syntax.operands import assigned_value, assignments_among, is_method_call, operands_of

BEST = frozenset({"best", "snapshot", "snapshots"})
"""Under these names, any read of changed values is suspect."""
RECORD = BEST | {"backup", "initial", "orig", "original"}
"""Under these, so is saving or loading them."""
PAST = RECORD | {"anchor", "anchors", "before", "init", "last", "old", "prev", "previous", "saved", "star", "start"}
"""Under these, so is a test for equality."""

_ADDING_TO_A_CONTAINER = frozenset({"append", "appendleft", "insert", "put"})
_MAKING_A_CONTAINER = frozenset({"OrderedDict", "copy", "dict", "list", "tuple", "zip"})
_ORDERS = ast.Lt, ast.LtE, ast.Gt, ast.GtE


def is_appending(node: ast.AST | None) -> bool:
    return callee_of(node) in _ADDING_TO_A_CONTAINER and is_method_call(node)


def keepers_of(node: ast.AST | None) -> list[ast.expr]:
    """What the line assigns the value to, or appends it to. Nothing, if it is only an argument of some function."""
    if node is None:
        return []
    for outer in ancestors(node):
        if isinstance(outer, ast.Call) and not is_within(node, outer.func):
            if is_appending(outer):
                return operands_of(outer)[:1]
            if callee_of(outer) not in _MAKING_A_CONTAINER:
                return []
    return [target for target, value in assignments_among([statement_of(node)]) if is_within(node, value)]


def is_named(nodes: Iterable[ast.AST], words: frozenset[str]) -> bool:
    """Whether a name in these expressions holds one of the words."""
    names = (name for node in nodes for name in words_in(node))
    return any(part.lower() in words for name in names for part in re.findall(r"[A-Z]?[a-z]+", name))


def is_kept_at_a_new_best(node: ast.AST | None) -> bool:
    """Whether the line runs only when a score beats the best so far, as under `if loss < lowest: lowest = loss`.

    A live handle would be the same at any moment, so nobody would choose one.
    """
    for branching in ancestors(node) if node else ():
        if isinstance(branching, ast.If) and node and is_within(branching, scope_of(node)):
            block = branching.body if any(is_within(node, each) for each in branching.body) else branching.orelse
            updates = [pair for pair in assignments_among(block) if not _sets_the_size(pair[1], node)]
            if any(_raises_the_bar(order, *update) for order in _orders_in(branching) for update in updates):
                return True
    return False


def _sets_the_size(value: ast.expr, node: ast.AST) -> bool:
    """As `n` does in `pool[:n]`. A window that grows with the largest request is no record of a best score."""
    bounds = (each.upper for each in ast.walk(node) if isinstance(each, ast.Slice) and each.lower is None)
    return any(each is not None and same(each, value) for each in bounds)


def _orders_in(branching: ast.If) -> list[ast.Compare]:
    """The comparisons by size in its condition, or in the flag that is its condition."""
    flag = assigned_value(branching.test, branching) if isinstance(branching.test, ast.Name) else None
    parts = ast.walk(flag or branching.test)
    return [each for each in parts if isinstance(each, ast.Compare) and isinstance(each.ops[0], _ORDERS)]


def _raises_the_bar(order: ast.Compare, target: ast.expr, value: ast.expr) -> bool:
    """Whether the assignment gives one side of the comparison the value of the other."""
    while callee_of(value) in ("item", "float", "detach") and operands_of(value):
        value = operands_of(value)[0]
    left, right = ({ast.unparse(each) for each in ast.walk(side)} for side in (order.left, order.comparators[0]))
    bar, score = ast.unparse(target), ast.unparse(value)
    is_swapped = (bar in left and score in right) or (bar in right and score in left)
    return is_swapped and not isinstance(value, ast.Constant)


def may_check_sharing(comparison: ast.AST | None, *, is_equality: bool) -> bool:
    """Whether the comparison may be there to confirm that an alias follows its tensor.

    An assertion may, and so may a test for equality, unless it is negated or decides what a loop does next.
    """
    if comparison is None:
        return is_equality
    statement, outer = statement_of(comparison), parent_of(comparison)
    is_negated = isinstance(outer, ast.UnaryOp) and isinstance(outer.op, ast.Not)
    if isinstance(statement, ast.Assert) or any(map(_is_assertion, (comparison, *ancestors(comparison)))):
        return not (is_negated and is_equality)
    if isinstance(statement, ast.If) and any(isinstance(each, ast.Raise) for each in statement.body + statement.orelse):
        return True
    steers_a_loop = isinstance(statement, LOOPS) or (isinstance(statement, ast.If) and bool(loops_around(statement)))
    return is_equality and not is_negated and not steers_a_loop


def _is_assertion(node: Any) -> bool:
    """A call of torch.testing, numpy.testing, or one of the assertions of `unittest.TestCase`."""
    if not isinstance(node, ast.Call):
        return False
    is_of_unittest = is_method_call(node) and re.match("assert[A-Z]", callee_of(node) or "") is not None
    return is_of_unittest or (qualified_name(node.func) or "").startswith(("torch.testing.", "numpy.testing."))


def is_edited(node: ast.AST | None) -> bool:
    """Whether entries are assigned in the dictionary that this expression makes."""
    names = {ast.unparse(each) for each in keepers_of(node)}
    inside = list(ast.walk(scope_of(node))) if node else []
    edited = [each.value for each in inside if isinstance(each, ast.Subscript) and isinstance(each.ctx, ast.Store)]
    edited += [operands_of(each)[0] for each in inside if callee_of(each) == "update" and is_method_call(each)]
    return any(ast.unparse(each) in names for each in edited)


def reads_from(taken: ast.AST | None, later: ast.AST | None) -> list[ast.Name]:
    """The reads of the variable that keeps `taken`, at or after another line of the same function."""
    names = [each for each in keepers_of(taken) if isinstance(each, ast.Name)]
    if later is None or not names or scope_of(names[0]) is not scope_of(later):
        return []
    return uses_of(names[0].id, later) + later_reads(names[0].id, later)


def is_subtracted(read: ast.Name, other: ast.AST) -> bool:
    """Whether the read is one side of a difference, whose other side is `other` or the variable that keeps it."""
    difference = parent_of(read)
    if not isinstance(difference, ast.BinOp) or not isinstance(difference.op, ast.Sub):
        return False
    side = difference.left if difference.right is read else difference.right
    is_kept_there = ast.unparse(side) in map(ast.unparse, keepers_of(other)) and ast.unparse(side) != read.id
    return (side is other or is_kept_there) and not may_check_sharing(difference, is_equality=False)
