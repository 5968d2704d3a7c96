"""What the source shows about the variables that share a written tensor's memory."""

import ast
from collections.abc import Iterator
from typing import Any

from torchsan.operators import Result, is_tensor_method, operator
from torchsan.syntax.help import quote
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.liveness import later_reads
from torchsan.syntax.nodes import (
    asks_for_metadata,
    callee_of,
    end_of,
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
from torchsan.syntax.operands import (
    assignments_among,
    is_in_place_call,
    is_method_call,
    operands_of,
    target_of,
    whole_chain,
)
from torchsan.syntax.rebinding import other_holder
from torchsan.syntax.scopes import variable_of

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
    if isinstance(a, ast.Name) and isinstance(b, ast.Name):
        return variable_of(a.id, a) is variable_of(b.id, b)
    return isinstance(a, ast.Attribute) and same(a, b)


def may_share_memory(a: ast.AST, b: ast.AST) -> bool:
    """Whether both are views of one holder, directly or through one assignment."""
    first, second = ([base_of(each), *map(base_of, values_of(base_of(each)))] for each in (a, b))
    return any(is_same_holder(one, other) for one in first for other in second)


def values_of(name: ast.AST) -> list[ast.expr]:
    """What its function assigns to this variable above this use of it, in order."""
    if not isinstance(name, ast.Name):
        return []
    assignments = assignments_among(own_nodes(scope_of(name)))
    values = (value for target, value in assignments if is_same_holder(target, name))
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


def is_new_tensor(name: ast.AST) -> bool:
    """Whether the variable was last given what a call or an operator made."""
    return any(isinstance(base_of(each), ast.Call | ast.BinOp) for each in values_of(name)[-1:])


def is_view(name: ast.AST) -> bool:
    """Whether the variable was last given a view of some other tensor."""
    return bool(values_of(name)) and not is_new_tensor(name)


def other_user(holder: Any, write: ast.AST) -> str | None:
    """Who would miss the write if it went to a new tensor, in words: "the caller", or "`cache`"."""
    if not isinstance(holder, ast.Name):
        return None
    return other_holder(holder, write) or _lender(holder) or next(_borrowers(holder, write), None)


def _lender(name: ast.Name) -> str | None:
    """Where the tensor lives on, if it may be an attribute's, an entry of a dict, or the caller's."""
    for origin in map(base_of, _choices_of((values_of(name) or [name])[-1])):
        if isinstance(origin, ast.Attribute) or _is_lookup(origin):
            return f"`{quote(origin)}`"
        if isinstance(origin, ast.Name) and not values_of(origin) and any(map(_is_kept, _arguments_for(origin))):
            return "the caller"
    return None


def _choices_of(value: ast.expr) -> list[ast.expr]:
    return _choices_of(value.body) + _choices_of(value.orelse) if isinstance(value, ast.IfExp) else [value]


def _is_lookup(call: ast.AST) -> bool:
    """Whether it is a call such as `cache.get(key)`, or of a function of this file that returns an attribute."""
    functions = (each for each in ast.walk(module_of(call)) if isinstance(each, ast.FunctionDef))
    endings = (each.body[-1] for each in functions if each.name == callee_of(call))
    is_getter = any(isinstance(each, ast.Return) and isinstance(base_of(each.value), ast.Attribute) for each in endings)
    return is_getter or callee_of(call) in _LOOKUPS


def _arguments_for(name: ast.Name) -> Iterator[ast.expr]:
    """What the calls in this file pass for a parameter."""
    function = variable_of(name.id, name).scope
    if not isinstance(function, ast.FunctionDef):
        return
    parameters = [each.arg for each in (*function.args.posonlyargs, *function.args.args)]
    for call in ast.walk(module_of(name)):
        if callee_of(call) == function.name:
            yield from (each for at, each in zip(parameters, operands_of(call), strict=False) if at == name.id)
            yield from filter(None, [keyword_of(call, name.id)])


def _is_kept(argument: ast.expr) -> bool:
    """Whether the caller goes on using this argument."""
    base = base_of(argument)
    return _is_read_again(base, argument) if isinstance(base, ast.Name) else isinstance(base, ast.Attribute)


def _borrowers(name: ast.Name, write: ast.AST) -> Iterator[str]:
    """The containers, attributes and variables that got the tensor or a view of it, and outlast the write."""
    since = max(map(end_of, values_of(name)), default=(0, 0))
    between = [each for each in own_nodes(scope_of(write)) if since <= start_of(each) < start_of(statement_of(write))]
    for target, value in assignments_among(between):
        is_passed_on = is_same_holder(base_of(value), name) and not is_same_holder(base_of(target), name)
        if is_passed_on and _outlasts(target, write):
            yield f"`{quote(target)}`"
    for call in between:
        if callee_of(call) == "append" and any(is_same_holder(base_of(each), name) for each in call.args):
            yield f"`{quote(operands_of(call)[0])}`"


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
    return not all(map(asks_for_metadata, later_reads(name.id, node)))
