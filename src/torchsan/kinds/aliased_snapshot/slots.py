"""Follows a tensor through the source, into the slots that keep it and out of them again.

A slot is where a value outlives its line: an attribute, a string key, or a variable. `self.old`, `state["old"]` and
`state.pop("old")` all mean the slot "old", whatever holds it. A container counts as the slot of its items.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from torchsan.kinds.aliased_snapshot.intent import is_appending
from torchsan.operators import Result, operator
from torchsan.syntax.bindings import argument_for, iterable_of, value_given_to
from torchsan.syntax.nodes import parent_of, statement_of
from torchsan.syntax.operands import assignments_among, is_method_call, operands_of
from torchsan.syntax.scopes import Variable, variable_of

Slot = str | Variable

LISTING_ITS_OWNER = frozenset({"items", "named_parameters", "parameters", "values"})
_GIVING_AN_ITEM = frozenset({"get", "pop", "popleft", "setdefault"})


class Store(NamedTuple):
    """One place where the source puts a value into a slot."""

    target: ast.expr
    """What is assigned to or appended to, or the key in a dictionary display."""
    value: ast.expr

    @property
    def slot(self) -> Slot | None:
        return _text_of(self.target) or slot_of(self.target)

    @property
    def place(self) -> ast.expr | ast.stmt:
        """What a finding marks."""
        outer = parent_of(self.value)
        if isinstance(outer, ast.Dict):
            return self.value
        place: ast.expr | ast.stmt = outer if isinstance(outer, ast.Call) else statement_of(self.value)
        return place

    @property
    def binds_a_variable(self) -> bool:
        return isinstance(self.target, ast.Name) and isinstance(self.target.ctx, ast.Store)

    @property
    def is_bare(self) -> bool:
        """Whether the value is something that exists already, and no copy of it."""
        return isinstance(without_aliasing(self.value), ast.Name | ast.Attribute | ast.Subscript)


def stores_among(nodes: Iterable[ast.AST]) -> Iterator[Store]:
    for node in nodes:
        if isinstance(node, ast.Call) and is_appending(node) and node.args:
            yield Store(operands_of(node)[0], node.args[-1])
        elif isinstance(node, ast.Dict):
            entries = zip(node.keys, node.values, strict=True)
            yield from (Store(key, value) for key, value in entries if key and _text_of(key))
        else:
            yield from (Store(*each) for each in assignments_among([node]))


def slot_of(node: Any) -> Slot | None:
    """The slot that this very expression spells."""
    node = without_aliasing(node)
    if isinstance(node, ast.Name):
        return variable_of(node.id, node)
    if isinstance(node, ast.Attribute):
        return node.attr
    if isinstance(node, ast.Subscript):
        return _text_of(node.slice) or slot_of(node.value)
    if is_method_call(node) and node.func.attr in _GIVING_AN_ITEM | LISTING_ITS_OWNER:
        return _text_of(next(iter(node.args), None)) or slot_of(node.func.value)
    return None


def slots_behind(node: Any, callers: Sequence[ast.AST | None] = ()) -> set[Slot]:
    """The slots that the expression's tensors may come from, by way of variables, loops and arguments.

    `callers` are the running calls that led to the node's function, innermost first.
    """
    found: set[Slot] = set()
    waiting = [(node, callers)]
    while waiting:
        node, callers = waiting.pop()
        if items := items_in(node):
            waiting += [(each, callers) for each in items]
        elif (slot := slot_of(node)) is not None and slot not in found:
            found.add(slot)
            for binding in slot.bindings if isinstance(slot, Variable) else ():
                if isinstance(binding, ast.arg):
                    waiting += [(argument_for(binding, call), callers[1:]) for call in callers[:1]]
                else:
                    waiting.append((value_given_to(binding) or iterable_of(binding), callers))
    return found


def items_in(node: Any) -> list[ast.expr]:
    """What a display or a comprehension collects, or a conditional chooses from. Nothing for any other expression."""
    if isinstance(node, ast.List | ast.Tuple | ast.Dict):
        return list(node.values if isinstance(node, ast.Dict) else node.elts)
    if isinstance(node, ast.IfExp):
        return [node.body, node.orelse]
    return [node.elt] if isinstance(node, ast.ListComp) else []


def _text_of(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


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
