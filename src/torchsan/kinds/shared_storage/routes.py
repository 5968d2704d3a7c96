"""Follows an expression back through the source, to the containers and objects that its tensor was taken from."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any, NamedTuple

from torchsan.operators import Result, operator
from torchsan.syntax.bindings import argument_for, iterable_of, value_given_to
from torchsan.syntax.nodes import callee_of, end_of, is_within, parent_of, start_of
from torchsan.syntax.operands import is_in_place_call, is_method_call, items_of, without_data
from torchsan.syntax.scopes import is_self, variable_of

_LISTING_METHODS = frozenset(
    {"buffers", "items", "named_buffers", "named_parameters", "parameters", "state_dict", "values"}
)
_LISTING_FUNCTIONS = frozenset({"dict", "list", "reversed", "tuple"})
_LONGEST_ROUTE = 12


class Hop(NamedTuple):
    """One expression on the way to a tensor, and what its value was taken from."""

    node: ast.expr
    owner: ast.expr | None
    """The container or object. None for a variable, unless a loop has taken it from a container."""
    depth: int
    """How many calls outwards it stands."""


def route_to(node: Any, calls: Sequence[ast.AST | None] = ()) -> list[Hop]:
    """For `total` in `for total in self.sums`: `total`, `self.sums` and `self`.

    `calls` are the running calls that led to the node's function, innermost first. Arguments are followed into them.
    """
    hops: list[Hop] = []
    depth = 0
    while node is not None and len(hops) < _LONGEST_ROUTE:
        node = _without_views(node)
        if isinstance(node, ast.ListComp | ast.GeneratorExp | ast.DictComp):
            node = item_of(node)
        elif slot := slot_of(node):
            hops.append(Hop(node, slot[0], depth))
            node = slot[0]
        elif not isinstance(node, ast.Name):
            break
        elif isinstance(binding := _binding_of(node), ast.arg):
            hops.append(Hop(node, None, depth))
            node, depth = argument_for(binding, calls[depth] if depth < len(calls) else None), depth + 1
        else:
            value = value_given_to(binding) if binding else None
            iterable = iterable_of(binding) if binding and not value else None
            hops.append(Hop(node, iterable and _without_views(iterable), depth))
            node = iterable or value
    return hops


def slot_of(node: Any) -> tuple[ast.expr, ast.expr] | None:
    """The owner and the key of `a.b`, `a[k]`, `a.get(k)`, `a.setdefault(k, v)` and `getattr(a, k)`."""
    if isinstance(node, ast.Attribute):
        return node.value, ast.Constant(node.attr)
    if isinstance(node, ast.Subscript) and not _is_slicing(node):
        return node.value, node.slice
    if callee_of(node) in ("get", "setdefault") and is_method_call(node) and node.args:
        return node.func.value, node.args[0]
    return (node.args[0], node.args[1]) if callee_of(node) == "getattr" and len(node.args) > 1 else None


def item_of(comprehension: Any) -> ast.expr:
    item: ast.expr = comprehension.value if isinstance(comprehension, ast.DictComp) else comprehension.elt
    return item


def without_handles(node: Any) -> Any:
    """`x` for `x.data`, `x.detach().cpu()` and `x.mul_(2)`, which may all be the whole of `x` under another name."""
    while True:
        name = callee_of(node) or ""
        keeps_all = name in ("detach", "contiguous") or operator(name).is_conversion or is_in_place_call(node)
        inner = node.func.value if keeps_all and is_method_call(node) else without_data(node)
        if inner is node:
            return node
        node = inner


def is_reference(node: ast.AST) -> bool:
    """Whether the expression gives a tensor that exists already, with no copy and no view."""
    node = without_handles(node)
    is_view = isinstance(node, ast.Attribute) and operator(node.attr).result is Result.VIEW and not is_self(node.value)
    return isinstance(node, ast.Name) or (slot_of(node) is not None and not is_view)


def is_listing(node: Any) -> bool:
    """Whether it gives the tensors of a module or container as they are, as `list(model.parameters())` does."""
    if is_method_call(node):
        return callee_of(node) in _LISTING_METHODS
    return callee_of(node) in _LISTING_FUNCTIONS and len(node.args) == 1


def _without_views(node: Any) -> Any:
    while True:
        node = without_handles(node)
        is_view = operator(callee_of(node) or "").result in (Result.VIEW, Result.VIEW_OR_COPY)
        if is_method_call(node) and (is_view or is_listing(node)):
            node = node.func.value
        elif is_listing(node):
            node = node.args[0]
        elif isinstance(node, ast.Subscript) and _is_slicing(node):
            node = node.value
        else:
            return node


def _is_slicing(node: ast.Subscript) -> bool:
    return any(isinstance(each, ast.Slice) or getattr(each, "value", 0) is ... for each in items_of(node.slice))


def _binding_of(name: ast.Name) -> Any:
    """The nearest binding above, or else the first."""
    bindings = variable_of(name.id, name).bindings_that(_gives_a_value)
    above = (each for each in bindings.before(start_of(name)) if end_of(each) <= start_of(name))
    return next((each for each in above if not _is_computed_from(each, name)), None) or next(iter(bindings), None)


def _gives_a_value(binding: ast.AST) -> bool:
    """`x += y` binds nothing new."""
    return isinstance(binding, ast.Name | ast.arg) and not isinstance(parent_of(binding), ast.AugAssign)


def _is_computed_from(target: ast.AST, name: ast.Name) -> bool:
    value = value_given_to(target) if isinstance(target, ast.Name) else None
    return value is not None and is_within(name, value)
