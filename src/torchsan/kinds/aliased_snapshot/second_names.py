"""Finds the assignment, such as `previous = x`, that gave a tensor a second name. It is no call, so it is no event."""

from __future__ import annotations

import ast
from functools import lru_cache
from typing import Any, NamedTuple

from torchsan.kinds.aliased_snapshot.slots import (
    LISTING_ITS_OWNER,
    Slot,
    Store,
    last_name,
    slots_behind,
    stores_among,
    without_aliasing,
)
from torchsan.operators import operator
from torchsan.syntax.bindings import iterable_of
from torchsan.syntax.nodes import (
    ancestors,
    callee_of,
    is_within,
    loops_around,
    module_of,
    same,
    scope_of,
    start_of,
)
from torchsan.syntax.operands import (
    assigned_value,
    assignments_among,
    holder_of,
    is_method_call,
    may_convert,
    operands_of,
    target_of,
    written_by,
)
from torchsan.syntax.running import node_of
from torchsan.syntax.scopes import variable_of
from torchsan.trace.sites import Instruction

CALLERS = 4
"""How many frames an operand is followed through."""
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
    is_second_operand: bool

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
            kept, is_second = _kept(target, value, operand), operand is operands[1]
            found.append(SecondName(target, value, node, kept, is_of_other, is_permanent, is_second))
    return max(found, key=lambda each: each.is_of_other_operand, default=None)


class KeptInSlot(NamedTuple):
    """A store such as `state["old"] = p`, as seen from a line that gets the tensor both from there and otherwise."""

    store: Store
    is_second_operand: bool
    is_of_other_operand: bool
    """Whether the source shows that the stored value is the line's other operand."""
    is_own_entry: bool
    """Whether a tensor or its gradient is stored under the tensor itself, as in `self.state[p]["old"] = p`."""

    def is_followed_by(self, write: list[Instruction]) -> bool:
        """Whether the function goes on to write the very variable that it has stored."""
        node, value = node_of(write[0]) if write else None, self.store.value
        if node is None or scope_of(node) is not scope_of(value) or start_of(node) < start_of(value):
            return False
        return (target := target_of(node)) is not None and same(without_aliasing(target), without_aliasing(value))

    def is_written_through(self, write: list[Instruction]) -> bool:
        node, *callers = map(node_of, write[:CALLERS])
        return self.store.slot in slots_behind(target_of(node), callers)


@lru_cache(maxsize=1024)
def kept_in_slots(use: tuple[Instruction, ...]) -> list[KeptInSlot]:
    """For `p.copy_(state.pop("old"))`, each `state["old"] = p`. `use` is that call, and those that led to it."""
    node, *callers = map(node_of, use)
    operands = _operands_of(node)
    if node is None or len(operands) < 2:
        return []
    slots = [slots_behind(each, callers) for each in operands]
    found = []
    for at in (0, 1):
        for stores in (_stores_to(slot, [node, *callers]) for slot in slots[at] - slots[1 - at]):
            # Master weights are the weights themselves where those have the wanted dtype already.
            if not any(may_convert(each.value) for each in stores):
                # What stores `p.detach()` has made a call, and is judged by that.
                for store in (each for each in stores if each.is_bare and without_aliasing(each.value) is each.value):
                    is_of_other = _origin(store.value) == _origin(operands[1 - at])
                    found.append(KeptInSlot(store, at == 1, is_of_other, _is_own_entry(store)))
    return sorted(found, key=lambda each: start_of(each.store.value))


def _operands_of(node: ast.AST | None) -> list[ast.expr]:
    if isinstance(node, ast.Assign):
        return [node.targets[0], node.value]
    sides = [node.left, *node.comparators] if isinstance(node, ast.Compare) else operands_of(node)
    return [each.elts[0] if isinstance(each, ast.List) and len(each.elts) == 1 else each for each in sides[:2]]


def _stores_to(slot: Slot, running: list[ast.AST | None]) -> list[Store]:
    """Those in the nearest running class, or else file, that has any. A variable is a slot only as a container."""
    if isinstance(slot, str) and operator(slot).is_property:
        return []
    classes = [each for node in running if node for each in ancestors(node) if isinstance(each, ast.ClassDef)]
    for outer in (*classes, *(module_of(each) for each in running if each)):
        stores = [each for each in stores_among(ast.walk(outer)) if each.slot == slot and not each.binds_a_variable]
        if stores:
            return stores
    return []


def _is_own_entry(store: Store) -> bool:
    tensor, holder = store.value, store.target
    for each in (tensor, assigned_value(tensor, tensor)):
        if isinstance(each, ast.Attribute) and each.attr == "grad":
            tensor = each.value
    while isinstance(holder, ast.Subscript):
        if same(holder.slice, tensor):
            return True
        inner = holder.value
        holder = (assigned_value(inner, inner) if isinstance(inner, ast.Name) else None) or inner
    return False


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
    return isinstance(item, ast.Name | ast.Attribute | ast.Subscript) or callee_of(item) in LISTING_ITS_OWNER


def _kept(target: ast.expr, value: ast.expr, operand: ast.expr) -> ast.expr | None:
    if isinstance(value, ast.ListComp | ast.DictComp):
        item: ast.expr = _item_of(value)
        return item
    is_one_tensor = same(target, operand) or isinstance(target, ast.Subscript)
    return value if is_one_tensor or _item_of(value) is not value else None


def _collection_of(operand: ast.expr) -> Any:
    """`olds` for `olds[name]`, and for a loop variable that goes through `olds`."""
    return holder_of(iterable_of(operand) or operand)


def _origin(node: Any) -> str:
    """`model` for `list(model.parameters())`, and for the `p` of `for name, p in self.model.named_parameters()`."""
    for _ in range(_MOST_STEPS):
        node = without_aliasing(_item_of(node))
        if is_method_call(node) and callee_of(node) in LISTING_ITS_OWNER:
            node = node.func.value
        elif iterable := iterable_of(node):
            node = iterable
        elif isinstance(node, ast.Attribute):
            values = [value for target, value in assignments_among(ast.walk(module_of(node))) if same(target, node)]
            if len(values) != 1 or not isinstance(values[0], ast.Name):
                return f"{_origin(node.value)}.{node.attr}"
            return values[0].id
    return ast.unparse(node)
