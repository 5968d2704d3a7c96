"""Finds the assignment, such as `previous = x`, that gave a tensor a second name. It is no call, so it is no event."""

from __future__ import annotations

import ast
from functools import lru_cache
from typing import Any, NamedTuple

from torchsan.operators import Result, operator
from torchsan.syntax.nodes import (
    ancestors,
    callee_of,
    is_within,
    loops_around,
    module_of,
    names_in,
    same,
    scope_of,
    start_of,
)
from torchsan.syntax.operands import assignments_among, holder_of, is_method_call, operands_of, written_by
from torchsan.syntax.running import node_of
from torchsan.syntax.scopes import variable_of
from torchsan.trace.sites import Instruction

_LISTING_ITS_OWNER = frozenset({"items", "named_parameters", "parameters", "values"})
_MOST_STEPS = 8


class SecondName(NamedTuple):
    """The assignment `target = value`, which copies nothing, as seen from a line that uses both names."""

    target: ast.expr
    value: ast.expr
    use: ast.AST
    kept: ast.expr | None
    """The part of the value that should be copied, if the source shows it."""
    is_of_other_operand: bool
    """Whether the source shows that the value is the line's other operand. If not, they may be tied on purpose."""
    is_permanent: bool
    """Whether nothing else is assigned to either name, so that the line can never see two different tensors."""

    def is_written_between(self, write: list[Instruction]) -> bool:
        """Whether the write stands after the assignment, in its function, and before the use."""
        beside = (each for each in map(node_of, write) if each and scope_of(each) is scope_of(self.target))
        return any(start_of(self.target) < start_of(each) < start_of(self.use) for each in beside)

    def may_outlast_a_write(self) -> bool:
        """False if it is assigned anew before each use, in the same loop or function, and so is only a shorthand."""
        if scope_of(self.target) is not scope_of(self.use) or start_of(self.use) < start_of(self.target):
            return True
        return any(not is_within(self.target, loop) for loop in loops_around(self.use))

    def is_written_through(self, write: Instruction) -> bool:
        return _holder_name(written_by(node_of(write))) == _holder_name(self.target)


@lru_cache(maxsize=1024)
def second_name_in(use: Instruction) -> SecondName | None:
    """For `w - before` or `w.copy_(before)`, the `before = w`."""
    node = node_of(use)
    sides = [node.left, *node.comparators] if isinstance(node, ast.Compare) else operands_of(node)
    operands = [without_aliasing(each) for each in sides[:2]]
    if node is None or len(operands) < 2 or same(*map(_collection_of, operands)):
        return None
    found = []
    for operand, other in (operands, operands[::-1]):
        holder = _collection_of(operand)
        assigned = _assignments_to(holder, node)
        aliasing = [(target, value) for target, value in assigned if _is_reference(value)]
        is_only_an_alias = len(aliasing) == len(assigned) and not _is_argument(holder)
        rebound = [target for target, _ in _assignments_to(other, node) if same(target, other)]
        is_permanent = is_only_an_alias and len(rebound) <= 1 and not any(map(loops_around, rebound))
        for target, value in aliasing:
            is_plain = same(target, operand) and same(without_aliasing(value), other)
            is_of_other = is_plain or (not same(holder, operand) and _origin(value) == _origin(other))
            found.append(SecondName(target, value, node, _kept(target, value, operand), is_of_other, is_permanent))
    return max(found, key=lambda each: each.is_of_other_operand, default=None)


def may_alias(name: str) -> bool:
    """Whether this method or property may give the same memory. So does a dictionary's `copy`."""
    return name in ("numpy", "copy") or operator(name).result in (Result.VIEW, Result.VIEW_OR_COPY)


def without_aliasing(node: Any) -> Any:
    """`x` for `x.data.view(-1).cpu()`."""
    while True:
        if isinstance(node, ast.Attribute) and operator(node.attr).is_property and may_alias(node.attr):
            node = node.value
        elif is_method_call(node) and may_alias(node.func.attr):
            node = node.func.value
        else:
            return node


def last_name(node: ast.AST | None) -> str | None:
    return getattr(node, "id", None) or getattr(node, "attr", None)


def _holder_name(node: ast.AST | None) -> str | None:
    return last_name(holder_of(node))


def _is_argument(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and any(isinstance(each, ast.arg) for each in variable_of(node.id, node).bindings)


def _assignments_to(holder: ast.AST, near: ast.AST) -> list[tuple[Any, Any]]:
    """Those that fill this variable or attribute, the nearest above the line first. None and `{}` fill nothing."""
    name = last_name(holder)
    scope = variable_of(holder.id, holder).scope if isinstance(holder, ast.Name) else module_of(near)
    found = [
        (target, value)
        for target, value in assignments_among(ast.walk(scope))
        if name and _holder_name(target) == name and ast.unparse(value) not in ("None", "{}", "[]")
    ]
    return sorted(found, key=lambda each: (start_of(each[0]) > start_of(near), -each[0].lineno))


def _item_of(value: Any) -> Any:
    """What a comprehension collects, or what `list` or `dict` is given. Any other value is its own item."""
    if isinstance(value, ast.ListComp):
        return value.elt
    if isinstance(value, ast.DictComp):
        return value.value
    is_container = callee_of(value) in ("list", "dict", "tuple") and len(value.args) == 1
    return value.args[0] if is_container else value


def _is_reference(value: ast.expr) -> bool:
    item = without_aliasing(_item_of(value))
    return isinstance(item, ast.Name | ast.Attribute | ast.Subscript) or callee_of(item) in _LISTING_ITS_OWNER


def _kept(target: ast.expr, value: ast.expr, operand: ast.expr) -> ast.expr | None:
    if isinstance(value, ast.ListComp | ast.DictComp):
        item: ast.expr = _item_of(value)
        return item
    is_one_tensor = same(target, operand) or isinstance(target, ast.Subscript)
    return value if is_one_tensor or _item_of(value) is not value else None


def _iterable_of(node: ast.AST) -> ast.expr | None:
    """`olds` for the `old` of `for old, new in zip(olds, news)`."""
    for outer in ancestors(node) if isinstance(node, ast.Name) else ():
        for loop in getattr(outer, "generators", [outer] if isinstance(outer, ast.For) else []):
            is_zipped = callee_of(loop.iter) == "zip" and isinstance(loop.target, ast.Tuple)
            pairs = zip(loop.target.elts, loop.iter.args, strict=False) if is_zipped else [(loop.target, loop.iter)]
            for target, iterable in pairs:
                if last_name(node) in names_in(target):
                    found: ast.expr = iterable
                    return found
    return None


def _collection_of(operand: ast.expr) -> Any:
    """`olds` for `olds[name]`, and for a loop variable that goes through `olds`."""
    return holder_of(_iterable_of(operand) or operand)


def _origin(node: Any) -> str:
    """`model` for `list(model.parameters())`, and for the `p` of `for name, p in self.model.named_parameters()`."""
    for _ in range(_MOST_STEPS):
        node = without_aliasing(_item_of(node))
        if is_method_call(node) and callee_of(node) in _LISTING_ITS_OWNER:
            node = node.func.value
        elif iterable := _iterable_of(node):
            node = iterable
        elif isinstance(node, ast.Attribute):
            values = [value for target, value in assignments_among(ast.walk(module_of(node))) if same(target, node)]
            if len(values) != 1 or not isinstance(values[0], ast.Name):
                return f"{_origin(node.value)}.{node.attr}"
            return values[0].id
    return ast.unparse(node)
