"""What a call or statement works on and writes to, as far as its spelling shows."""

from __future__ import annotations

import ast
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import Any

from torchsan.operators import Result, is_tensor_method, operator
from torchsan.syntax.caching import cached
from torchsan.syntax.imports import is_namespace, qualified_name
from torchsan.syntax.index import own_nodes_with
from torchsan.syntax.nodes import (
    callee_of,
    end_of,
    keyword_of,
    parent_of,
    scope_of,
    spelling_of,
    start_of,
    statement_of,
)
from torchsan.syntax.scopes import is_self


def is_method_call(node: ast.AST | None) -> bool:
    """True for `x.relu()`, false for `torch.relu(x)`, under whatever name torch was imported."""
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and not is_namespace(node.func.value)


def is_in_place_call(node: ast.AST | None) -> bool:
    name = callee_of(node) or ""
    return name.endswith("_") and not name.endswith("__")


def makes_parameter(node: ast.AST | None) -> bool:
    """True for `nn.Parameter(x)`, under whatever name that was imported."""
    names = "torch.nn.Parameter", "torch.nn.parameter.Parameter"
    return isinstance(node, ast.Call) and bool(node.args) and qualified_name(node.func) in names


def may_convert(node: ast.AST) -> bool:
    """Whether the expression gives a copy for some dtypes or devices, as `p.float()` does."""
    return any(operator(callee_of(each) or "").is_conversion for each in ast.walk(node))


def operands_of(node: Any) -> list[ast.expr]:
    """The receiver, if there is one, and then the positional arguments."""
    if isinstance(node, ast.BinOp):
        return [node.left, node.right]
    if is_method_call(node):
        return [node.func.value, *node.args]
    return list(node.args) if isinstance(node, ast.Call) else []


def items_of(index: ast.expr) -> list[ast.expr]:
    """What stands between the brackets of a subscript: one item, or several."""
    return list(index.elts) if isinstance(index, ast.Tuple) else [index]


def possible_tensors(nodes: list[ast.expr]) -> list[ast.expr]:
    """Those of the expressions that may be tensors, looking into lists."""
    flat = [item for each in nodes for item in (each.elts if isinstance(each, ast.List | ast.Tuple) else [each])]
    never = ast.Constant, ast.Slice, ast.Starred, ast.Lambda, ast.JoinedStr, ast.ListComp, ast.GeneratorExp, ast.Dict
    return [each for each in flat if not isinstance(getattr(each, "operand", each), never)]


def written_by(node: ast.AST | None) -> ast.expr | None:
    """The expression whose elements this statement or call writes."""
    if isinstance(node, ast.AugAssign):
        return node.target
    if isinstance(node, ast.Assign):
        return next((each for each in node.targets if isinstance(each, ast.Subscript)), None)
    if (out := keyword_of(node, "out")) is not None:
        return out
    if is_in_place_call(node) or keyword_of(node, "inplace") is not None:
        return next(iter(operands_of(node)), None)
    return None


def target_of(node: Any) -> ast.expr | None:
    """Like `written_by`, but `x` for both calls of `x.mul_(a).add_(b)`, and `x.data` for `x.data = v`."""
    target = written_by(node)
    if target is None and isinstance(node, ast.Assign):
        items = (each for target in node.targets for each in getattr(target, "elts", [target]))
        target = next((each for each in items if isinstance(each, ast.Subscript | ast.Attribute)), None)
    while is_in_place_call(target) and operands_of(target):
        target = operands_of(target)[0]
    return target


def target_in(statement: ast.stmt) -> ast.expr | None:
    """The expression that a statement of any kind writes to."""
    return written_by(statement.value if isinstance(statement, ast.Expr) else statement)


def whole_chain(node: Any) -> Any:
    """The last call of `x.mul_(a).add_(b)`, given any of them."""
    while isinstance(parent_of(node), ast.Attribute) and is_in_place_call(outer := parent_of(parent_of(node))):
        if outer.func is not parent_of(node):
            break
        node = outer
    return node


def without_data(node: Any) -> Any:
    return node.value if _is_view_property(node) and node.attr == "data" else node


def _is_view_property(node: Any) -> bool:
    """True for `x.data` and `x.T`. But `self.data` is a tensor of its own, and so is nearly every `model.H`."""
    if not isinstance(node, ast.Attribute) or node.attr == "H":
        return False
    return operator(node.attr).is_property and _gives_view(node.attr) and not is_self(node.value)


def _gives_view(name: str) -> bool:
    return operator(name).result is Result.VIEW


def viewed_by(node: Any) -> ast.Name | ast.Attribute | None:
    """`self.x` for `self.x[0].view(-1).T`. None if the expression computes something new."""
    while True:
        if isinstance(node, ast.Subscript) or _is_view_property(node):
            node = node.value
        elif _gives_view(callee_of(node) or "") and operands_of(node):
            node = operands_of(node)[0]
        else:
            return node if isinstance(node, ast.Name | ast.Attribute) else None


def holder_of(node: Any) -> ast.AST | None:
    """`self.x` in `self.x[0].view(-1).data`: the expression that holds the tensor, without the views of it."""
    while True:
        if isinstance(node, ast.Subscript) or _is_view_property(node):
            node = node.value
        elif is_tensor_method(callee_of(node) or "") and is_method_call(node):
            node = node.func.value
        else:
            return node if isinstance(node, ast.AST) else None


def root_name(node: ast.AST | None) -> ast.Name | None:
    """The holder, if that is a plain variable."""
    holder = holder_of(node)
    return holder if isinstance(holder, ast.Name) else None


def holders_of(node: Any) -> list[ast.expr]:
    """What can be assigned to, and may hold the tensor in `a.b["x"][0].data`: `a.b`, `a.b["x"]` and `a.b["x"][0]`."""
    holders: list[ast.expr] = []
    while True:
        if isinstance(node, ast.Subscript):
            is_key = isinstance(node.slice, ast.Name | ast.Constant | ast.UnaryOp)
            holders = [node, *holders] if is_key else []
            node = node.value
        elif _is_view_property(node):
            holders, node = [], node.value
        elif is_method_call(node):
            holders, node = [], node.func.value
        else:
            return [node, *holders] if isinstance(node, ast.Name | ast.Attribute) else []


def assignments_among(nodes: Iterable[ast.AST]) -> Iterator[tuple[Any, Any]]:
    """Each target with its value, also those of `a, b = x, y`. For `a, b = pair`, that is `pair` for both."""
    for statement in nodes:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value is not None:
            for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
                targets, values = getattr(target, "elts", None), getattr(statement.value, "elts", [])
                if targets and len(targets) == len(values):
                    yield from zip(targets, values, strict=True)
                else:
                    yield from ((each, statement.value) for each in targets or [target])


def assigned_value(holder: ast.expr, near: ast.AST) -> ast.expr | None:
    """What the name or attribute was last given above the node, in its function. It also reads `a, b = x, y`."""
    assigned = _assigned_in(scope_of(near)).get((type(holder), spelling_of(holder)), [])
    count = bisect_right(assigned, start_of(statement_of(near)), key=lambda value: end_of(statement_of(value)))
    return assigned[count - 1] if count else None


@cached
def _assigned_in(scope: ast.AST) -> dict[tuple[type, str], list[ast.expr]]:
    """The values of each target, in source order."""
    values: dict[tuple[type, str], list[ast.expr]] = {}
    for assignment in own_nodes_with(scope, type, ast.Assign).in_source_order:
        for target, value in _pairs(assignment.targets[0], assignment.value):
            values.setdefault((type(target), spelling_of(target)), []).append(value)
    return values


def _pairs(target: Any, value: Any) -> list[tuple[ast.expr, ast.expr]]:
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple) and len(target.elts) == len(value.elts):
        return list(zip(target.elts, value.elts, strict=True))
    return [(target, value)]
