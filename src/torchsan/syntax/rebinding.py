"""Whether `x = x + 1` can stand for `x += 1`. It cannot where the write is meant to be seen by way of another name."""

from __future__ import annotations

import ast
from typing import Any

from torchsan.operators import operator
from torchsan.syntax.caching import cached
from torchsan.syntax.code import code_of
from torchsan.syntax.history import bindings_before, earliest_binding, taken_from
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.index import holder_spelling, nodes_with, own_nodes_with
from torchsan.syntax.liveness import find_later_reads, is_read_later, takes_values
from torchsan.syntax.nodes import (
    callee_of,
    is_within,
    keyword_of,
    module_of,
    own_nodes,
    parent_of,
    same,
    scope_of,
    start_of,
    statement_of,
)
from torchsan.syntax.operands import assigned_value, holders_of, is_method_call, target_of, viewed_by
from torchsan.syntax.scopes import variable_of


def can_rebind(holder: ast.expr, write: ast.AST, *, is_verified: bool = False) -> bool:
    """Whether a new tensor, assigned to the holder, reaches all the code that the write is meant for.

    With `is_verified`, the caller has its own evidence that nothing needs the old tensor changed, such as a trial run.
    """
    if not isinstance(holder, ast.Name):
        return is_verified or other_holder(holder, write) is None
    scope, variable = scope_of(write), variable_of(holder.id, write)
    if not isinstance(scope, ast.Module) and not variable.bindings_within(scope):
        return False  # an assignment would make it local
    if not is_verified and (other_holder(holder, write) or later_holder(holder, write)):
        return False
    return _is_used_later(holder, write) or _is_accumulator(holder, write)


def other_holder(holder: ast.expr, write: ast.AST) -> str | None:
    """Who else has this variable's tensor and may wait for the write, in words: "the caller", or "`cache`"."""
    if not isinstance(holder, ast.Name):
        return _base_read_later(holder, write)
    return _other_holder(write, holder.id)


@cached
def _other_holder(write: ast.AST, name: str) -> str | None:
    for binding in bindings_before(name, write, _comes_from_elsewhere):
        if isinstance(binding, ast.arg) and _is_called_for_effect(scope_of(write)):
            return "the caller"
        statement = statement_of(binding)
        for origin in taken_from(binding):
            if not isinstance(origin, ast.Name):
                return f"`{ast.unparse(origin)}`"
            if origin.id == name:
                continue
            # Another pass over a loader gets new batches.
            own_read = origin if isinstance(statement, ast.For) else None
            is_read = any(each is not own_read for each in find_later_reads(origin.id, write, takes_values))
            if is_read or variable_of(origin.id, origin).scope is not scope_of(write):
                return f"`{origin.id}`"
            if further := other_holder(origin, statement):
                return further
    return None


def later_holder(holder: ast.expr, write: ast.AST) -> str | None:
    """Who has been given this variable's tensor, or a view of it, before the write: "`kept`" for `kept.append(x)`."""
    return _later_holder(write, holder.id) if isinstance(holder, ast.Name) else None


@cached
def _later_holder(write: ast.AST, name: str) -> str | None:
    first = earliest_binding(name, write)
    bound = start_of(first) if first else (0, 0)
    for read in variable_of(name, write).reads_that(_is_handed_on).between(bound, start_of(statement_of(write))):
        statement = statement_of(read)
        value: Any = getattr(statement, "value", None)
        if callee_of(value) == "append":
            return f"`{ast.unparse(value.func.value)}`"
        for taker in getattr(statement.targets[0], "elts", statement.targets):
            is_variable = isinstance(taker, ast.Name) and taker.id != name
            if isinstance(taker, ast.Attribute) or (is_variable and is_read_later(taker.id, write, takes_values)):
                return f"`{ast.unparse(taker)}`"
    bindings = bindings_before(name, write, _comes_from_elsewhere)
    bases = ((origin, each) for each in bindings for origin in taken_from(each) if getattr(origin, "id", None) != name)
    of_bases = (later_holder(*each) for each in bases)
    return next(filter(None, of_bases), None)


def _is_handed_on(read: ast.Name) -> bool:
    """Whether its statement appends or assigns the tensor, or a view of it."""
    statement = statement_of(read)
    value: Any = getattr(statement, "value", None)
    if callee_of(value) == "append":
        return is_method_call(value) and read in map(viewed_by, value.args)
    return isinstance(statement, ast.Assign) and viewed_by(value) is read


def is_borrowed(name: ast.Name, node: ast.AST) -> bool:
    """Whether others may hold the variable's tensor: it is an argument, a loop's item, or taken from one of these."""
    return _is_borrowed(node, name.id)


@cached
def _is_borrowed(node: ast.AST, name: str) -> bool:
    for binding in bindings_before(name, node, _may_be_borrowed):
        if isinstance(binding, ast.arg) or is_bound_by_loop(binding):
            return True
        if any(isinstance(each, ast.Name) and is_borrowed(each, binding) for each in taken_from(binding)):
            return True
    return _other_holder(node, name) is not None


def _may_be_borrowed(binding: ast.AST) -> bool:
    return isinstance(binding, ast.arg) or is_bound_by_loop(binding) or any(taken_from(binding))


def _comes_from_elsewhere(binding: Any) -> bool:
    """Whether it is a parameter, or takes its tensor from another holder."""
    others = (each for each in taken_from(binding) if not same(each, binding))
    return isinstance(binding, ast.arg) or any(others)


def tensor_holders(target: ast.AST | None, write: ast.AST) -> list[ast.expr]:
    """Like `holders_of`, without what the source shows to be a list or a dict. Nothing in a tuple can be assigned."""
    holders: list[Any] = holders_of(target)
    made = assigned_value(holders[0], write) if len(holders) > 1 else None
    if isinstance(made, ast.Tuple) or operator(callee_of(made) or "").returns_tuple:
        return []
    if isinstance(made, ast.List | ast.ListComp | ast.Dict | ast.DictComp) or callee_of(made) in ("list", "dict"):
        holders = holders[1:]
    keys = [getattr(getattr(each, "slice", None), "value", None) for each in holders]
    return holders[max((at for at, key in enumerate(keys) if isinstance(key, str)), default=0) :]


def _base_read_later(holder: ast.expr, write: ast.AST) -> str | None:
    """For an attribute that this function has made a view of a variable: that variable, if it is read again."""
    names = _variables_stored_in(scope_of(write), holder_spelling(holder))
    return next((f"`{name}`" for name in names if is_read_later(name, write, takes_values)), None)


@cached
def _variables_stored_in(scope: ast.AST, holder: str | None) -> list[str]:
    stores = (each for each in own_nodes_with(scope, holder_spelling, holder) if isinstance(each.ctx, ast.Store))
    return list(
        dict.fromkeys(origin.id for each in stores for origin in taken_from(each) if isinstance(origin, ast.Name))
    )


@cached
def _is_called_for_effect(function: Any) -> bool:
    """Whether it gives no result, or the file drops its result somewhere."""
    if isinstance(function, ast.Lambda):
        return False
    exits = [each for each in own_nodes(function) if isinstance(each, ast.Return | ast.Yield)]
    is_dropped = bool(nodes_with(module_of(function), _callee_of_statement, function.name))
    return not any(each.value for each in exits) or is_dropped


def _callee_of_statement(node: ast.AST) -> str | None:
    return callee_of(node.value) if isinstance(node, ast.Expr) else None


def _is_used_later(name: ast.Name, write: ast.AST) -> bool:
    statement, variable = statement_of(write), variable_of(name.id, write)
    is_loop_variable = bool(variable.bindings_that(is_bound_by_loop))
    if isinstance(scope_of(write), ast.Module) and code_of(write).source.cell is not None and not is_loop_variable:
        return True  # the cell that reads it may not be written yet
    return any(not is_within(each, statement) for each in find_later_reads(name.id, statement, _is_more_than_written))


def is_bound_by_loop(binding: ast.AST) -> bool:
    return isinstance(statement_of(binding), ast.For)


def _is_more_than_written(use: ast.Name) -> bool:
    statement = statement_of(use)
    return holders_of(target_of(statement.value if isinstance(statement, ast.Expr) else statement))[:1] != [use]


def _is_accumulator(name: ast.Name, write: ast.AST) -> bool:
    """Whether the variable is added to, got a tensor of its own, and never passes it on."""
    if not isinstance(write, ast.AugAssign) or not isinstance(write.op, ast.Add | ast.Sub):
        return False
    is_own = earliest_binding(name.id, write) is not None and not any(bindings_before(name.id, write, _may_be_shared))
    is_passed_on = bool(variable_of(name.id, write).reads_that(_is_more_than_written))
    return is_own and not is_passed_on


def _may_be_shared(binding: ast.AST) -> bool:
    return not _is_new(getattr(parent_of(binding), "value", None))


def _is_new(value: Any) -> bool:
    if isinstance(value, ast.Call) and (qualified_name(value.func) or "").startswith("torch."):
        has_only_numbers = all(isinstance(each, ast.Constant) for each in value.args)
        return has_only_numbers or keyword_of(value, "requires_grad") is not None
    return isinstance(value, ast.BinOp | ast.Constant)
