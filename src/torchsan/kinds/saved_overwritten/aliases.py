"""What the source shows about the variables that share a written tensor's memory."""

import ast
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any

from torchsan.operators import Result, is_tensor_method, operator
from torchsan.syntax.caching import cached
from torchsan.syntax.help import quote
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.index import Nodes, Position, calls_of, functions_named
from torchsan.syntax.liveness import find_later_reads, is_read_later, takes_values
from torchsan.syntax.nodes import (
    asks_for_metadata,
    callee_of,
    end_of,
    is_within,
    keyword_of,
    module_of,
    own_nodes,
    parent_of,
    scope_of,
    start_of,
    statement_of,
)
from torchsan.syntax.operands import (
    assignments_among,
    is_in_place_call,
    is_method_call,
    operands_of,
    target_of,
    whole_chain,
)
from torchsan.syntax.rebinding import other_holder
from torchsan.syntax.scopes import Variable, variable_of

_MAY_SHARE = Result.VIEW, Result.VIEW_OR_COPY, Result.INPUT
_LOOKUPS = frozenset({"get", "getattr", "setdefault"})
_SHARING_WITH_NUMPY = frozenset({"as_tensor", "asarray", "from_numpy", "numpy"})


def base_of(node: Any) -> Any:
    """The expression without its views: `x` for `x[0].detach().t()`, but `x.exp()` for `x.exp()[0]`."""
    while True:
        name = callee_of(node) or ""
        may_share = operator(name).result in _MAY_SHARE and is_operator(node)  # `self.flatten(x)` is no view of `self`
        if isinstance(node, ast.Subscript) or (isinstance(node, ast.Attribute) and _is_view_property(node.attr)):
            node = node.value
        elif operands_of(node) and (may_share or is_in_place_call(node) or name in _SHARING_WITH_NUMPY):
            node = operands_of(node)[0]
        else:
            return node


def _is_view_property(name: str) -> bool:
    return operator(name).is_property and operator(name).result is Result.VIEW


def is_operator(node: ast.AST) -> bool:
    """Whether it is one of PyTorch's operators itself, and not a layer or another function that runs one."""
    if not isinstance(node, ast.Call):
        return True
    if not is_method_call(node):
        return (qualified_name(node.func) or "").startswith("torch.")
    return is_tensor_method(callee_of(node) or "") and not _is_instance(operands_of(node)[0])


def _is_instance(node: ast.AST) -> bool:
    """Whether it is the first parameter of a method, as `self` is in `self.relu(x)`."""
    method = variable_of(node.id, node).scope if isinstance(node, ast.Name) else None
    if not isinstance(method, ast.FunctionDef) or not isinstance(parent_of(method), ast.ClassDef):
        return False
    return not method.decorator_list and [each.arg for each in method.args.args[:1]] == [ast.unparse(node)]


def is_same_holder(a: ast.AST, b: ast.AST) -> bool:
    """Whether both are one variable, or spell one attribute."""
    return type(a) is type(b) and identity_of(a) is not None and identity_of(a) == identity_of(b)


def identity_of(holder: ast.AST) -> Variable | str | None:
    if isinstance(holder, ast.Name):
        return variable_of(holder.id, holder)
    return ast.unparse(holder) if isinstance(holder, ast.Attribute) else None


def may_share_memory(a: ast.AST, b: ast.AST) -> bool:
    """Whether both are views of one holder, directly or through one assignment."""
    return not (_sources_of(base_of(a)) - {None}).isdisjoint(_sources_of(base_of(b)))


def _sources_of(holder: ast.AST) -> set[Variable | str | None]:
    first_values = (
        _first_values(scope_of(holder), variable_of(holder.id, holder)) if isinstance(holder, ast.Name) else {}
    )
    return {identity_of(holder), *(each for each, value in first_values.items() if end_of(value) <= start_of(holder))}


@cached
def _first_values(scope: ast.AST, variable: Variable) -> dict[Variable | str | None, ast.expr]:
    """For each holder of which the variable is given a view, the first such value."""
    return {identity_of(base_of(each)): each for each in reversed(_assigned_in(scope).get(variable, []))}


def last_value_of(name: ast.AST) -> list[ast.expr]:
    """What its function last assigns to this variable above this use of it, as a list of one or none."""
    if not isinstance(name, ast.Name):
        return []
    values = _assigned_in(scope_of(name)).get(variable_of(name.id, name), [])
    count = bisect_right(values, start_of(name), key=end_of)
    return values[max(count - 1, 0) : count]


def assigned_at(name: ast.AST) -> Position:
    """Where that value ends, or else the start of the file."""
    return max(map(end_of, last_value_of(name)), default=(0, 0))


@cached
def _assigned_in(scope: ast.AST) -> dict[Variable, list[ast.expr]]:
    values: dict[Variable, list[ast.expr]] = {}
    for target, value in sorted(assignments_among(own_nodes(scope)), key=lambda pair: start_of(pair[1])):
        if isinstance(target, ast.Name):
            values.setdefault(variable_of(target.id, target), []).append(value)
    return values


def is_written_at(use: ast.Name) -> bool:
    """Whether the statement of this use writes to the variable's tensor."""
    statement = statement_of(use)
    target = target_of(statement.value if isinstance(statement, ast.Expr) else statement)
    return target is not None and is_same_holder(base_of(target), use)


def is_used_after(name: ast.Name, write: ast.AST) -> bool:
    """Whether anything but further writes to it reads the variable after the write's statement."""
    statement = statement_of(write)
    return any(not is_within(each, statement) for each in find_later_reads(name.id, statement, uses_values))


def uses_values(read: ast.Name) -> bool:
    return not is_written_at(read) and not asks_for_metadata(read)


def is_new_tensor(name: ast.AST) -> bool:
    """Whether the variable was last given what a call or an operator made."""
    return any(isinstance(base_of(each), ast.Call | ast.BinOp) for each in last_value_of(name))


def is_view(name: ast.AST) -> bool:
    """Whether the variable was last given a view of some other tensor."""
    return bool(last_value_of(name)) and not is_new_tensor(name)


def other_user(holder: Any, write: ast.AST) -> str | None:
    """Who would miss the write if it went to a new tensor, in words: "the caller", or "`cache`"."""
    if not isinstance(holder, ast.Name):
        return None
    return other_holder(holder, write) or _lender(holder) or next(_borrowers(holder, write), None)


def _lender(name: ast.Name) -> str | None:
    """Where the tensor lives on, if it may be an attribute's, an entry of a dict, or the caller's."""
    for origin in map(base_of, _choices_of((last_value_of(name) or [name])[-1])):
        if isinstance(origin, ast.Attribute) or _is_lookup(origin):
            return f"`{quote(origin)}`"
        if isinstance(origin, ast.Name) and not last_value_of(origin) and _is_kept_by_a_caller(origin):
            return "the caller"
    return None


def _choices_of(value: ast.expr) -> list[ast.expr]:
    return _choices_of(value.body) + _choices_of(value.orelse) if isinstance(value, ast.IfExp) else [value]


def _is_lookup(call: ast.AST) -> bool:
    """Whether it is a call such as `cache.get(key)`, or of a function of this file that returns an attribute."""
    name = callee_of(call)
    return name is not None and (name in _LOOKUPS or _is_getter(module_of(call), name))


@cached
def _is_getter(tree: ast.Module, name: str) -> bool:
    endings = (each.body[-1] for each in functions_named(name, tree))
    return any(isinstance(each, ast.Return) and isinstance(base_of(each.value), ast.Attribute) for each in endings)


def _is_kept_by_a_caller(name: ast.Name) -> bool:
    function = variable_of(name.id, name).scope
    if not isinstance(function, ast.FunctionDef):
        return False
    parameters = [each.arg for each in (*function.args.posonlyargs, *function.args.args)]
    position = parameters.index(name.id) if name.id in parameters else None
    return _is_argument_kept(module_of(name), function.name, name.id, position)


@cached
def _is_argument_kept(tree: ast.Module, function: str, parameter: str, position: int | None) -> bool:
    """Whether a call in this file goes on using what it passes for the parameter."""
    for call in calls_of(function, tree):
        arguments = [] if position is None else operands_of(call)[position : position + 1]
        if any(map(_is_kept, filter(None, [*arguments, keyword_of(call, parameter)]))):
            return True
    return False


def _is_kept(argument: ast.expr) -> bool:
    """Whether the caller goes on using this argument."""
    base = base_of(argument)
    return _is_read_again(base, argument) if isinstance(base, ast.Name) else isinstance(base, ast.Attribute)


def _borrowers(name: ast.Name, write: ast.AST) -> Iterator[str]:
    """The containers, attributes and variables that got the tensor or a view of it, and outlast the write."""
    takers = _takers_in(scope_of(write)).get(identity_of(name), Nodes())
    between = takers.between(assigned_at(name), start_of(statement_of(write)))
    for target, value in assignments_among(between):
        is_passed_on = is_same_holder(base_of(value), name) and not is_same_holder(base_of(target), name)
        if is_passed_on and _outlasts(target, write):
            yield f"`{quote(target)}`"
    for call in between:
        if callee_of(call) == "append" and any(is_same_holder(base_of(each), name) for each in call.args):
            yield f"`{quote(operands_of(call)[0])}`"


@cached
def _takers_in(scope: ast.AST) -> dict[Variable | str | None, Nodes]:
    """For each holder, the assignments and the calls of `append` that pass its tensor on."""
    takers: dict[Variable | str | None, list[ast.AST]] = {}
    for node in own_nodes(scope):
        given = [
            value for target, value in assignments_among([node]) if not is_same_holder(base_of(target), base_of(value))
        ]
        for value in node.args if callee_of(node) == "append" else given:
            takers.setdefault(identity_of(base_of(value)), []).append(node)
    return {holder: Nodes(nodes) for holder, nodes in takers.items()}


def _outlasts(target: ast.expr, write: ast.AST) -> bool:
    if isinstance(target, ast.Subscript):  # an index may be a tensor's, which copies the values
        return isinstance(target.slice, ast.Constant) and isinstance(target.slice.value, str)
    return not isinstance(target, ast.Name) or is_used_after(target, write)


def is_also_read_through_its_target(write: ast.AST, holder: Any) -> bool:
    """Whether `x` is read again after `y = x.add_(1)`. A flag `inplace=True` is only meant to save memory."""
    is_result_used = is_in_place_call(write) and not isinstance(parent_of(whole_chain(write)), ast.Expr)
    return is_result_used and isinstance(holder, ast.Name) and _is_read_again(holder, write)


def _is_read_again(name: ast.Name, node: ast.AST) -> bool:
    """Whether the variable's present tensor is read after the node, even if only by that node's next turn."""
    if any(is_same_holder(target, name) for target, _ in assignments_among([statement_of(node)])):
        return False
    return is_read_later(name.id, node, takes_values)
