"""What the source shows about the variables that share a written tensor's memory."""

import ast
from collections.abc import Iterator
from typing import Any

from torchsan.operators import Result, operator
from torchsan.syntax.liveness import later_reads
from torchsan.syntax.nodes import (
    asks_for_metadata,
    callee_of,
    end_of,
    is_within,
    own_nodes,
    same,
    scope_of,
    start_of,
    statement_of,
)
from torchsan.syntax.operands import is_in_place_call, operands_of, target_of
from torchsan.syntax.scopes import variable_of

_MAY_SHARE = Result.VIEW, Result.VIEW_OR_COPY, Result.INPUT
_SHARING_WITH_NUMPY = frozenset({"as_tensor", "asarray", "from_numpy", "numpy"})


def base_of(node: Any) -> Any:
    """The expression without its views: `x` for `x[0].detach().t()`, but `x.exp()` for `x.exp()[0]`."""
    while True:
        name = callee_of(node) or ""
        if isinstance(node, ast.Subscript) or (isinstance(node, ast.Attribute) and _is_view_property(node.attr)):
            node = node.value
        elif operands_of(node) and (
            is_in_place_call(node) or name in _SHARING_WITH_NUMPY or operator(name).result in _MAY_SHARE
        ):
            node = operands_of(node)[0]
        else:
            return node


def _is_view_property(name: str) -> bool:
    return operator(name).is_property and operator(name).result is Result.VIEW


def is_same_holder(a: ast.AST, b: ast.AST) -> bool:
    """Whether both are one variable, or spell one attribute."""
    if isinstance(a, ast.Name) and isinstance(b, ast.Name):
        return variable_of(a.id, a) is variable_of(b.id, b)
    return isinstance(a, ast.Attribute) and same(a, b)


def may_share_memory(a: ast.AST, b: ast.AST) -> bool:
    """Whether both are views of one holder, directly or through one assignment."""
    first, second = ([base_of(each), *map(base_of, values_of(base_of(each)))] for each in (a, b))
    return any(is_same_holder(one, other) for one in first for other in second)


def assignments_in(scope: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Each target with its value. For `a, b = pair`, that is `pair` for both."""
    for statement in own_nodes(scope):
        if isinstance(statement, ast.Assign):
            for target in statement.targets:
                items, values = getattr(target, "elts", [target]), getattr(statement.value, "elts", [])
                is_paired = isinstance(target, ast.Tuple) and len(items) == len(values)
                for at, item in enumerate(items):
                    yield item, values[at] if is_paired else statement.value


def values_of(name: ast.AST) -> list[ast.expr]:
    """What its function assigns to this variable above this use of it, in order."""
    if not isinstance(name, ast.Name):
        return []
    values = (value for target, value in assignments_in(scope_of(name)) if is_same_holder(target, name))
    return sorted((each for each in values if end_of(each) <= start_of(name)), key=start_of)


def is_written_at(use: ast.Name) -> bool:
    """Whether the statement of this use writes to the variable's tensor."""
    statement = statement_of(use)
    target = target_of(statement.value if isinstance(statement, ast.Expr) else statement)
    return target is not None and is_same_holder(base_of(target), use)


def is_used_after(name: ast.Name, write: ast.AST) -> bool:
    """Whether anything but further writes to it reads the variable after the write's statement."""
    statement = statement_of(write)
    reads = (each for each in later_reads(name.id, statement) if not is_within(each, statement))
    return any(not is_written_at(each) and not asks_for_metadata(each) for each in reads)


def has_no_alias(name: ast.Name) -> bool:
    """Whether the variable was given a new tensor, and no assignment has passed that on."""
    passed_on = (base_of(value) for target, value in assignments_in(scope_of(name)) if not same(target, name))
    is_new = any(isinstance(base_of(each), ast.Call | ast.BinOp) for each in values_of(name)[-1:])
    return is_new and not any(is_same_holder(each, name) for each in passed_on)
