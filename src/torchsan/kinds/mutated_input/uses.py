"""What the rest of a function does with a variable, once a write has changed its tensor."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import Any, NamedTuple

from torchsan.kinds.mutated_input.origins import Step, origins_of, step_of_call
from torchsan.operators import Elements, Write, operator
from torchsan.operators.families import TAKING_A_TEMPLATE
from torchsan.operators.spellings import FOREACH
from torchsan.syntax.index import own_nodes_with
from torchsan.syntax.liveness import Test, find_later_reads
from torchsan.syntax.nodes import (
    COMPREHENSIONS,
    ancestors,
    asks_for_metadata,
    callee_of,
    end_of,
    is_within,
    module_of,
    names_in,
    parent_of,
    scope_of,
    start_of,
    statement_of,
)
from torchsan.syntax.operands import operands_of, root_name, target_in, target_of, whole_chain, written_by
from torchsan.syntax.scopes import variable_of

_MOST_READS = 200
_PASSING_ON = ast.Attribute, ast.Starred, ast.keyword, ast.List, ast.Tuple, ast.Dict, ast.BoolOp, ast.NamedExpr


class Readers(NamedTuple):
    """The places that would read a tensor by way of one holder."""

    nodes: frozenset[ast.AST] = frozenset()
    """The calls, operators and statements that get it."""
    returned: ast.AST | None = None
    """Where the function hands it to its caller, if each way out does."""

    def __bool__(self) -> bool:
        return bool(self.nodes or self.returned)


def keeps_result(node: ast.AST) -> bool:
    return isinstance(node, ast.expr) and not isinstance(parent_of(whole_chain(node)), ast.Expr)


def bound_names(statement: ast.AST) -> list[ast.Name]:
    """The variables that an assignment or a loop binds anew."""
    if isinstance(statement, ast.AugAssign):
        return []
    targets = getattr(statement, "targets", None) or [getattr(statement, "target", statement)]
    inside = (each for target in targets if target is not statement for each in ast.walk(target))
    return [each for each in inside if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)]


def reads_after(name: str, write: ast.AST) -> list[ast.Name]:
    """The reads of its values that may follow, of the tensor that the variable holds during the write."""
    return list(_find_reads_after(name, write, _takes_values))


def refills_from_old_values(target: ast.Name, start: ast.AST, refill: ast.AST) -> bool:
    """Whether it writes what is computed from the values that its target had at `start`, as `x.copy_(x + 1)` does."""

    def between(nodes: Iterable[Any]) -> list[Any]:
        return [each for each in nodes if start_of(start) < start_of(each) < start_of(statement_of(refill))]

    if any(map(_may_be_written_through, between(variable_of(target.id, refill).reads))):
        return False
    waiting, seen = [refill], set()
    while waiting:
        for name in (each for each in ast.walk(waiting.pop()) if isinstance(each, ast.Name) and each is not target):
            if name.id == target.id and _is_computed_with(name):
                return True
            if name.id not in seen:
                seen.add(name.id)
                statements = map(statement_of, between(variable_of(name.id, refill).bindings))
                waiting += [each.value for each in statements if isinstance(each, ast.Assign)]
    return False


def _may_be_written_through(read: ast.Name) -> bool:
    """As in `x.zero_()`, `reset(x)` and `y = torch.rand(3, out=x)`."""
    use = parent_of(read)
    if isinstance(use, ast.Attribute) and (use.attr == "grad" or operator(use.attr).write is Write.METADATA):
        return False
    is_handed_on = isinstance(use, ast.Call) and isinstance(parent_of(use), ast.Expr)
    return is_handed_on or any(root_name(written_by(each)) is read for each in ancestors(read))


def _is_computed_with(read: ast.Name) -> bool:
    """False for `zeros_like(x)` and `y.to(x)`, and for a helper, which may want no more than they do."""
    taker = _taker_of(read, set())
    if not isinstance(taker, ast.Call):
        return isinstance(taker, ast.BinOp | ast.UnaryOp | ast.Compare)
    name, operands = callee_of(taker) or "", operands_of(taker)
    if not operator(name).namespaces or not any(is_within(read, each) for each in operands):
        return False
    if is_within(read, operands[0]):
        return operator(name).elements is not Elements.IGNORED and not name.startswith("new_")
    return name not in TAKING_A_TEMPLATE


def _find_reads_after(name: str, write: ast.AST, test: Test) -> Iterator[ast.Name]:
    statement = statement_of(write)
    reads = find_later_reads(name, write, test)
    if not isinstance(statement, ast.For) and any(each.id == name for each in bound_names(statement)):
        reads = (each for each in _inside(statement, name, write, test) if not is_within(each, write))
    choices = [each for each in ancestors(write) if isinstance(each, ast.IfExp) and not is_within(write, each.test)]
    not_taken = [part for each in choices for part in (each.test, each.body, each.orelse) if not is_within(write, part)]
    return (each for each in reads if not any(is_within(each, part) for part in not_taken))


def _inside(statement: ast.stmt, name: str, write: ast.AST, test: Test) -> Iterator[ast.Name]:
    reads = find_later_reads(name, write, test, from_line=statement.lineno)
    near = takewhile(lambda each: start_of(each) < end_of(statement) and module_of(each) is module_of(write), reads)
    return (each for each in near if is_within(each, statement))


def _takes_values(read: ast.AST) -> bool:
    return not (asks_for_metadata(read) or _is_identity_test(read) or _is_assertion(statement_of(read)))


def _is_assertion(statement: ast.AST) -> bool:
    """A test of the write is no victim of it. unittest, NumPy and PyTorch each have `assert...` functions."""
    called = callee_of(statement.value) if isinstance(statement, ast.Expr) else None
    return isinstance(statement, ast.Assert) or (called or "").startswith("assert")


def _is_identity_test(read: ast.AST) -> bool:
    test = parent_of(read)
    return isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Is | ast.IsNot)


def is_used_after(name: str, write: ast.AST) -> bool:
    """Whether the variable is more than a handle to write through: something else goes on with its values."""
    return any(not is_within(each, write) for each in _find_reads_after(name, write, _goes_on_with_values))


def _goes_on_with_values(read: ast.Name) -> bool:
    return _takes_values(read) and not is_in_own_write(read)


def is_in_own_write(read: ast.Name) -> bool:
    """True for both `x` in `x -= x.mean()`."""
    statement = statement_of(read)
    written = root_name(target_of(statement.value) if isinstance(statement, ast.Expr) else target_in(statement))
    return written is not None and written.id == read.id


def is_refilled_before(name: str | None, write: ast.AST) -> bool:
    """Whether an earlier statement of the write's own block gives the variable's tensor new values, as `x.copy_(y)`."""
    own = statement_of(write)
    for read in variable_of(name, write).reads if name else ():
        statement, use = statement_of(read), parent_of(read)
        if parent_of(statement) is not parent_of(own) or start_of(statement) >= start_of(own):
            continue
        if isinstance(use, ast.Attribute) and operator(use.attr).write is Write.FILL:
            return True
        if (
            isinstance(statement, ast.Assign)
            and use in statement.targets
            and ast.unparse(use) in (f"{name}[:]", f"{name}[...]")
        ):
            return True
    return False


def is_known_alias(name: str, other: str, near: ast.AST) -> bool:
    """Whether the function asks which tensor `name` is, or puts its values back into `other`."""
    for read in variable_of(name, near).reads_that(_may_show_an_alias):
        statement = statement_of(read)
        if _is_identity_test(read) and len(names_in(parent_of(read))) > 1:
            return True
        value = getattr(statement, "value", None)
        if (callee_of(value) or "").removeprefix(FOREACH) == "copy_" and isinstance(statement, ast.Expr):
            targets, values = operands_of(value)[:1], operands_of(value)[1:2]
        elif isinstance(statement, ast.Assign) and start_of(statement) > start_of(near):
            targets, values = statement.targets, [statement.value]
        else:
            continue
        sources = [each for value in values for each in origins_of(value, follows_variables=False)]
        is_itself = any(each.source is read and Step.CALL not in each.steps for each in sources)
        if is_itself and any(other == ast.unparse(each.source) for target in targets for each in _spelt_in(target)):
            return True
    return False


def _may_show_an_alias(read: ast.Name) -> bool:
    statement = statement_of(read)
    value: Any = getattr(statement, "value", None)
    if _is_identity_test(read) or (callee_of(value) or "").removeprefix(FOREACH) == "copy_":
        return True
    sources = origins_of(value, follows_variables=False) if isinstance(statement, ast.Assign) else []
    return any(each.source is read and Step.CALL not in each.steps for each in sources)


def _spelt_in(target: ast.AST) -> list[Any]:
    """`self.x` and `self.x[i]`, for `self.x[i].data`. But `batch["labels"]` is not `batch`."""
    origins = origins_of(target, follows_variables=False)
    is_slot = [isinstance(getattr(getattr(each.source, "slice", None), "value", None), str) for each in origins]
    return origins[: is_slot.index(True) + 1] if any(is_slot) else origins


def readers_of(reads: Iterable[ast.AST], write: ast.AST) -> Readers:
    """All that gets the values of these expressions, also by way of views, items and new variables."""
    nodes: set[ast.AST] = set()
    returns: dict[ast.AST, ast.AST] = {}
    seen: set[ast.AST] = set()
    waiting = list(reads)
    while waiting and len(seen) < _MOST_READS:
        if (read := waiting.pop()) in seen:
            continue
        seen.add(read)
        taker = _taker_of(read, nodes)
        is_wrapped = isinstance(taker, ast.Call) and step_of_call(taker) is Step.CALL  # as in `Output(states=states)`
        is_passed_on = isinstance(taker, ast.Return) or (is_wrapped and not is_within(write, statement_of(read)))
        if isinstance(statement_of(read), ast.Return) and is_passed_on and not is_within(read, write):
            returns[statement_of(read)] = read
        nodes.update(
            each for each in ancestors(read) if isinstance(each, COMPREHENSIONS) and not is_within(write, each)
        )
        if isinstance(taker, ast.Assign | ast.AnnAssign | ast.For | ast.comprehension):
            waiting += [each for name in bound_names(taker) for each in find_later_reads(name.id, name, _takes_values)]
    exits = own_nodes_with(scope_of(write), type, ast.Return)
    later = [each for each in exits if start_of(each) > start_of(write) or is_within(write, each)]
    is_returned = bool(later) and all(each in returns for each in later)
    return Readers(frozenset(nodes), returns[later[-1]] if is_returned else None)


def _taker_of(node: Any, takers: set[ast.AST]) -> ast.AST | None:
    """Go outwards for as long as the value is still the tensor or a view of it. Each operation on the way may read."""
    while True:
        outer = parent_of(node)
        takers.add(outer)
        if isinstance(outer, ast.Attribute) and asks_for_metadata(node):
            return None
        if isinstance(outer, ast.Subscript | ast.Attribute) and isinstance(outer.ctx, ast.Store):
            takers.add(statement_of(outer))
            return None
        if isinstance(outer, ast.Call):
            is_first = node is outer.func or node in operands_of(outer)[:1] or callee_of(outer) == "zip"
            goes_on = is_first and step_of_call(outer) not in (None, Step.CALL, Step.COPY)
        elif isinstance(outer, ast.Subscript):
            goes_on = node is outer.value
        elif isinstance(outer, ast.IfExp):
            goes_on = node is not outer.test
        else:
            goes_on = isinstance(outer, _PASSING_ON)
        if not goes_on:
            taker: ast.AST = outer
            return taker
        node = outer
