"""The one answer to "is this read later?", from the control flow of a function."""

from __future__ import annotations

import ast
from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import Any

from torchsan.syntax import reaching
from torchsan.syntax.caching import cached
from torchsan.syntax.nodes import (
    COMPREHENSIONS,
    Notebook,
    ancestors,
    asks_for_metadata,
    is_within,
    notebook_of,
    start_of,
    statement_of,
)
from torchsan.syntax.scopes import Variable, globals_of, variable_of

Test = Callable[[Any], object]


def later_reads(name: str, node: ast.AST) -> list[ast.Name]:
    """The reads that may see what the variable `name` holds once `node`, and its statement, have run.

    No read that can happen is left out, short of `eval`, `locals()` and imports by other files. Conditions are not
    evaluated: either branch may be taken, any statement may raise, and any `with` may swallow the error.

    - A read is left out if each path to it binds the variable anew. `x += 1` reads `x`, and does not bind it anew.
    - The reads in the rest of the node's statement are included; those inside the node only if it can run again.
    - A read in a closure or a generator expression is always included, since that may run at any time. So is each
      read of a variable that the node's function does not own, such as a global one.
    - A notebook's cells run in any order, and again. The reads in other cells come last; all else is in source order.
    """
    return list(find_later_reads(name, node))


def find_later_reads(name: str, node: ast.AST, test: Test = bool, *, from_line: int = 0) -> Iterator[ast.Name]:
    """Those of `later_reads` that pass the test, one by one. Taking the first costs the same however many follow.

    Each read is tested once for all calls, so the test must be a plain function of the read. `from_line` leaves out
    the reads above that line, in the node's own file or cell.
    """
    variable = variable_of(name, node)
    scope, is_left = variable.scope, True
    if _runs_in_order(node, scope):
        reads, bits = reaching.reads_of(variable), _later_bits(variable, node)
        is_left, skipped = bool(bits >> len(reads)), variable.reads_that(bool).count_before((from_line, 0))
        yield from (reads[at] for at in _ones_of((bits & _passing(variable, test)) >> skipped << skipped))
    else:
        found = variable.reads_that(test).since((from_line, 0))
        yield from (each for each in found if not (isinstance(scope, COMPREHENSIONS) and is_within(each, node)))
    if is_left and isinstance(scope, ast.Module) and (notebook := notebook_of(node)):
        for other in _cells_that_read(notebook, name, test):
            yield from other.reads_that(test) if other is not variable else ()


def is_read_later(name: str, node: ast.AST, test: Test = bool) -> bool:
    return any(find_later_reads(name, node, test))


def takes_values(read: ast.AST) -> bool:
    """The usual test: whether the read is for more than a shape, type or device."""
    return not asks_for_metadata(read)


def reaching_bindings(name: ast.Name) -> list[Any]:
    """The targets and the parameter that may have given the variable its value at this use, the nearest above first.

    `x += 1` is none of them. A binding in another function, of a global or a closure's variable, is always included.
    """
    return list(find_reaching_bindings(name))


def find_reaching_bindings(name: ast.Name) -> Iterator[Any]:
    """The same, one by one."""
    variable = variable_of(name.id, name)
    bindings, statement = reaching.bindings_of(variable), statement_of(name)
    bits = reaching.bindings_at(variable, name) if _runs_in_order(name, variable.scope) else (1 << len(bindings)) - 1
    above = bits & ((1 << bisect_right(bindings, start_of(name), key=start_of)) - 1)
    beside = []
    for at in _ones_from_the_top(above):
        if statement_of(bindings[at]) is statement:
            beside.append(bindings[at])
        else:
            yield bindings[at]
    yield from (bindings[at] for at in _ones_from_the_top(bits ^ above))
    yield from beside


def _runs_in_order(node: ast.AST, scope: ast.AST) -> bool:
    return isinstance(scope, ast.Module | ast.FunctionDef | ast.AsyncFunctionDef) and not reaching.is_deferred(
        node, scope
    )


@cached
def _cells_that_read(notebook: Notebook, name: str, test: Test) -> list[Variable]:
    return [each for each in globals_of(notebook).get(name, ()) if each.reads_that(test)]


@cached
def _passing(variable: Variable, test: Test) -> int:
    return sum(1 << at for at, read in enumerate(reaching.reads_of(variable)) if test(read))


def _later_bits(variable: Variable, node: ast.AST) -> int:
    reads, bits = reaching.reads_of(variable), reaching.reads_after(variable, node)
    is_repeated = any(isinstance(each, COMPREHENSIONS) for each in ancestors(node))
    beside = _ones_of(reaching.reads_beside(variable, node))
    return bits | sum(1 << at for at in beside if is_repeated or not is_within(reads[at], node))


def _ones_of(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


def _ones_from_the_top(bits: int) -> Iterator[int]:
    while bits:
        yield (at := bits.bit_length() - 1)
        bits ^= 1 << at
