"""The assignments above a node that may have given a variable its tensor, and where they took it from."""

from __future__ import annotations

import ast
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any

from torchsan.syntax.caching import cached
from torchsan.syntax.liveness import Test
from torchsan.syntax.nodes import (
    ancestors,
    block_of,
    callee_of,
    parent_of,
    scope_of,
    start_of,
    statement_of,
)
from torchsan.syntax.operands import is_method_call, viewed_by
from torchsan.syntax.scopes import Variable, variable_of


def bindings_before(name: str, node: ast.AST, test: Test) -> Iterator[Any]:
    """Those that may have given the variable its tensor, from the nearest back to one that must have run."""
    history = _history_of(variable_of(name, node), scope_of(node), name)
    return history.passing(test, history.range_at(node))


def earliest_binding(name: str, node: ast.AST) -> Any:
    history = _history_of(variable_of(name, node), scope_of(node), name)
    return next((history.bindings[at] for at in history.range_at(node)), None)


@cached
def _history_of(variable: Variable, scope: ast.AST, name: str) -> _History:
    return _History(name, variable.bindings_within(scope))


class _History:
    """The bindings of one variable in one function, in the order of their statements. `x += y` is none."""

    def __init__(self, name: str, bindings: Sequence[Any]) -> None:
        self.bindings = [each for each in bindings if not isinstance(statement_of(each), ast.AugAssign)]
        self._new_in: dict[ast.AST, list[int]] = {}  # by the first statement of the block that surely sees them
        for at, binding in enumerate(self.bindings):
            statement = statement_of(binding)
            block = statement.body if isinstance(statement, ast.For) else block_of(statement)
            if not any(getattr(each, "id", None) == name for each in taken_from(binding)):  # a view of itself
                self._new_in.setdefault(block[0], []).append(at)

    def range_at(self, node: ast.AST) -> range:
        """The indices of those above the node, from the last one that must have run."""
        end = bisect_left(self.bindings, start_of(statement_of(node)), key=lambda each: start_of(statement_of(each)))
        blocks = (block_of(each) for each in (node, *ancestors(node)) if isinstance(each, ast.stmt))
        in_blocks = (self._new_in.get(block[0], []) for block in blocks)
        return range(max((each[count - 1] for each in in_blocks if (count := bisect_left(each, end))), default=0), end)

    def passing(self, test: Test, among: range) -> Iterator[Any]:
        """The last first."""
        indices = self._indices_passing(test)
        chosen = range(bisect_left(indices, among.start), bisect_left(indices, among.stop))
        return (self.bindings[indices[at]] for at in reversed(chosen))

    @cached
    def _indices_passing(self, test: Test) -> list[int]:
        return [at for at, each in enumerate(self.bindings) if test(each)]


def taken_from(binding: ast.AST) -> Iterator[Any]:
    """The variables and attributes that a binding takes its tensor from, without a copy."""
    statement = statement_of(binding)
    values: list[Any]
    if isinstance(statement, ast.For):
        looped: Any = statement.iter
        values = looped.args if callee_of(looped) in ("zip", "enumerate") else [looped]
        values = [each.func.value if is_method_call(each) else each for each in values]  # `model.parameters()`
        values = [item for each in values for item in getattr(each, "elts", [each])]
    elif isinstance(statement, ast.Assign):
        values, siblings = [statement.value], getattr(parent_of(binding), "elts", [])
        if siblings and len(getattr(statement.value, "elts", ())) == len(siblings):
            values = [statement.value.elts[siblings.index(binding)]]  # type: ignore[attr-defined]
    else:
        return
    for value in values:
        is_lookup = callee_of(value) in ("get", "setdefault") and is_method_call(value)
        if origin := viewed_by(value.func.value if is_lookup else value):
            yield origin
