"""Whether `x = x + 1` can stand for `x += 1`. It cannot where the write is meant to be seen by way of another name."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from torchsan.operators import operator
from torchsan.syntax.code import code_of
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.liveness import later_reads
from torchsan.syntax.nodes import (
    asks_for_metadata,
    block_of,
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
    if not isinstance(scope, ast.Module) and not any(is_within(each, scope) for each in variable.bindings):
        return False  # an assignment would make it local
    if not is_verified and (other_holder(holder, write) or later_holder(holder, write)):
        return False
    return _is_read_later(holder, write) or _is_accumulator(holder, write)


def other_holder(holder: ast.expr, write: ast.AST) -> str | None:
    """Who else has this variable's tensor and may wait for the write, in words: "the caller", or "`cache`"."""
    if not isinstance(holder, ast.Name):
        return _base_read_later(holder, write)
    for binding in _bindings_before(holder, write):
        if isinstance(binding, ast.arg) and _is_called_for_effect(scope_of(write)):
            return "the caller"
        statement = statement_of(binding)
        for origin in _origins(binding):
            if not isinstance(origin, ast.Name):
                return f"`{ast.unparse(origin)}`"
            if origin.id == holder.id:
                continue
            reads = _value_reads(origin, write)
            if isinstance(statement, ast.For):  # another pass over a loader gets new batches
                reads = [each for each in reads if each is not origin]
            if reads or variable_of(origin.id, origin).scope is not scope_of(write):
                return f"`{origin.id}`"
            if further := other_holder(origin, statement):
                return further
    return None


def later_holder(holder: ast.expr, write: ast.AST) -> str | None:
    """Who has been given this variable's tensor, or a view of it, before the write: "`kept`" for `kept.append(x)`."""
    if not isinstance(holder, ast.Name):
        return None
    bindings = list(_bindings_before(holder, write))
    bound = min(map(start_of, bindings), default=(0, 0))
    for read in variable_of(holder.id, write).reads:
        if not bound < start_of(read) < start_of(statement_of(write)):
            continue
        statement = statement_of(read)
        value: Any = getattr(statement, "value", None)
        if callee_of(value) == "append" and is_method_call(value) and read in map(viewed_by, value.args):
            return f"`{ast.unparse(value.func.value)}`"
        if isinstance(statement, ast.Assign) and viewed_by(value) is read:
            for taker in getattr(statement.targets[0], "elts", statement.targets):
                is_variable = isinstance(taker, ast.Name) and taker.id != holder.id
                if isinstance(taker, ast.Attribute) or (is_variable and _value_reads(taker, write)):
                    return f"`{ast.unparse(taker)}`"
    of_bases = (
        later_holder(origin, each) for each in bindings for origin in _origins(each) if not same(origin, holder)
    )
    return next(filter(None, of_bases), None)


def is_borrowed(name: ast.Name, node: ast.AST) -> bool:
    """Whether others may hold the variable's tensor: it is an argument, a loop's item, or taken from one of these."""
    for binding in _bindings_before(name, node):
        if isinstance(binding, ast.arg) or isinstance(statement_of(binding), ast.For):
            return True
        if any(isinstance(each, ast.Name) and is_borrowed(each, binding) for each in _origins(binding)):
            return True
    return other_holder(name, node) is not None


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
    stores = (each for each in own_nodes(scope_of(write)) if isinstance(getattr(each, "ctx", None), ast.Store))
    origins = (origin for each in stores if same(each, holder) for origin in _origins(each))
    return next((f"`{each.id}`" for each in origins if isinstance(each, ast.Name) and _value_reads(each, write)), None)


def _value_reads(name: ast.Name, write: ast.AST) -> list[ast.Name]:
    return [each for each in later_reads(name.id, write) if not asks_for_metadata(each)]


def _bindings_before(name: ast.Name, node: ast.AST) -> Iterator[Any]:
    """Those that may have given the variable its tensor, from the nearest back to one that must have run."""
    bindings = [each for each in variable_of(name.id, node).bindings if is_within(each, scope_of(node))]
    for binding in sorted(bindings, key=start_of, reverse=True):
        statement = statement_of(binding)
        if isinstance(statement, ast.AugAssign) or start_of(statement) >= start_of(statement_of(node)):
            continue
        yield binding
        block = statement.body if isinstance(statement, ast.For) else block_of(statement)
        is_own_view = any(getattr(each, "id", None) == name.id for each in _origins(binding))
        if any(is_within(node, each) for each in block) and not is_own_view:
            return


def _origins(binding: ast.AST) -> Iterator[Any]:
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


def _is_called_for_effect(function: Any) -> bool:
    """Whether it gives no result, or the file drops its result somewhere."""
    if isinstance(function, ast.Lambda):
        return False
    exits = [each for each in own_nodes(function) if isinstance(each, ast.Return | ast.Yield)]
    dropped = [each.value for each in ast.walk(module_of(function)) if isinstance(each, ast.Expr)]
    return not any(each.value for each in exits) or function.name in map(callee_of, dropped)


def _is_read_later(name: ast.Name, write: ast.AST) -> bool:
    statement, variable = statement_of(write), variable_of(name.id, write)
    is_loop_variable = any(isinstance(statement_of(each), ast.For) for each in variable.bindings)
    if isinstance(scope_of(write), ast.Module) and code_of(write).source.cell is not None and not is_loop_variable:
        return True  # the cell that reads it may not be written yet
    return any(not is_within(each, statement) and not _is_written(each) for each in later_reads(name.id, statement))


def _is_written(use: ast.Name) -> bool:
    statement = statement_of(use)
    return holders_of(target_of(statement.value if isinstance(statement, ast.Expr) else statement))[:1] == [use]


def _is_accumulator(name: ast.Name, write: ast.AST) -> bool:
    """Whether the variable is added to, got a tensor of its own, and never passes it on."""
    if not isinstance(write, ast.AugAssign) or not isinstance(write.op, ast.Add | ast.Sub):
        return False
    values = [getattr(parent_of(each), "value", None) for each in _bindings_before(name, write)]
    is_passed_on = not all(map(_is_written, variable_of(name.id, write).reads))
    return bool(values) and all(map(_is_new, values)) and not is_passed_on


def _is_new(value: Any) -> bool:
    if isinstance(value, ast.Call) and (qualified_name(value.func) or "").startswith("torch."):
        has_only_numbers = all(isinstance(each, ast.Constant) for each in value.args)
        return has_only_numbers or keyword_of(value, "requires_grad") is not None
    return isinstance(value, ast.BinOp | ast.Constant)
