"""Finds, in the source, where a tensor was put aside."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from torchsan.kinds.aliased_snapshot.intent import PAST, is_storing, speak_of
from torchsan.syntax.nodes import (
    LOOPS,
    ancestors,
    callee_of,
    is_within,
    loops_around,
    module_of,
    parent_of,
    scope_of,
    start_of,
    uses_of,
    words_in,
)
from torchsan.syntax.operands import holder_of, is_method_call, operands_of, written_by
from torchsan.syntax.running import node_of
from torchsan.trace.sites import Instruction

_ALIASING = frozenset(
    {"contiguous", "copy", "cpu", "data", "detach", "flatten", "float", "numpy", "squeeze", "to", "unsqueeze", "view"}
)
_COPYING = frozenset({"clone", "deepcopy", "snapshot", "tensor"})
_CONTAINERS = ast.List, ast.Tuple, ast.Dict, ast.ListComp, ast.DictComp


# Piles


@lru_cache(maxsize=1024)
def pile_size(instruction: Instruction) -> int | None:
    """How many values of this expression must be alive to make a pile. None if the line does not put them aside.

    A variable that is assigned again holds the old value while the new one is made; a list is meant to hold both.
    """
    node = node_of(instruction)
    return None if node is None else _pile_size(node, follow_names=True)


def _pile_size(node: ast.AST, *, follow_names: bool) -> int | None:
    parent = parent_of(node)
    if isinstance(parent, ast.Attribute) and parent.attr in _ALIASING:
        return _pile_size(parent if parent.attr == "data" else parent_of(parent), follow_names=follow_names)
    if isinstance(parent, ast.Assign) and isinstance(target := parent.targets[0], ast.Name):
        uses = [each for each in uses_of(target.id, scope_of(parent)) if isinstance(each.ctx, ast.Load)]
        return 3 if follow_names and any(_pile_size(each, follow_names=False) for each in uses) else None
    if callee_of(parent) == "append" and callee_of(node) == "state_dict":
        return 2
    return 3 if isinstance(parent, (*_CONTAINERS, ast.Assign, ast.Return, ast.Yield)) or is_storing(parent) else None


def _without_aliasing(node: Any) -> Any:
    while True:
        if isinstance(node, ast.Attribute) and node.attr == "data":
            node = node.value
        elif callee_of(node) in _ALIASING and is_method_call(node):
            node = operands_of(node)[0]
        else:
            return node


def _last_name(node: ast.AST | None) -> str | None:
    return getattr(node, "id", None) or getattr(node, "attr", None)


class Store(NamedTuple):
    near: Instruction
    """An instruction of the same file."""
    node: ast.AST
    item: ast.expr | None
    """The part of it that should be copied."""


def _items_of(store: ast.Call) -> Iterator[ast.expr]:
    """What a call such as `append` keeps as it is, with no copy."""
    for argument in (*store.args, *(each.value for each in store.keywords)):
        listed = [argument.elt] if isinstance(argument, ast.ListComp) else getattr(argument, "elts", None)
        for item in listed or getattr(argument, "values", None) or [argument]:
            if _last_name(_without_aliasing(item)):
                yield item


def _stores_in(scope: ast.AST) -> list[ast.Call]:
    return [each for each in ast.walk(scope) if isinstance(each, ast.Call) and is_storing(each)]


def where_stored(write: tuple[Instruction, ...]) -> Store | None:
    """The call that keeps the written variable, in the very loop that writes it."""
    name = _last_name(holder_of(written_by(node_of(write[0])))) if write else None
    for instruction in write:
        node = node_of(instruction)
        for loop in loops_around(node)[:1] if node and name else ():
            for store in _stores_in(loop):
                items = [each for each in _items_of(store) if _last_name(_without_aliasing(each)) == name]
                if items and callee_of(store) != "add" and loops_around(store)[:1] == [loop]:
                    return Store(instruction, store, items[0])
    return None


def where_collected(join: Instruction, write: list[Instruction]) -> Store | None:
    """What fills the list in `torch.stack(seen)`: an `append`, or a comprehension or generator that runs the write.

    Failing that, the join itself.
    """
    node = node_of(join)
    if node is None:
        return None
    names = _names_behind(node)
    writing = [(instruction, each) for instruction in write if (each := node_of(instruction)) is not None]
    for scope in (scope_of(node), module_of(node)):
        appends = [each for each in _stores_in(scope) if _last_name(operands_of(each)[0]) in names]
        if appends:
            append = next((each for each in appends if loops_around(each)), appends[0])
            loop = next(iter(loops_around(append)), None)
            beside = [each for _, each in writing if scope_of(each) is scope_of(append)]
            if loop and beside and not any(is_within(each, loop) for each in beside):
                return None  # filled between two writes, so the repeats are meant
            return Store(join, append, next(_items_of(append), None))
    for instruction, each in writing:
        for outer in ancestors(each):
            if isinstance(outer, ast.ListComp):
                return Store(instruction, outer.elt, outer.elt)
            yields = (part for part in ast.walk(outer) if isinstance(part, ast.Yield))
            if isinstance(outer, LOOPS) and (given := next(yields, None)):
                return Store(instruction, given, given.value)
    return Store(join, node, None)


def _names_behind(join: ast.AST) -> set[str]:
    """The names in a call's first operand, and in the assignments that lead to those."""
    names = {word for each in operands_of(join)[:1] for word in words_in(each)}
    assignments = [each for each in ast.walk(scope_of(join)) if isinstance(each, ast.Assign)]
    for each in sorted(assignments, key=start_of, reverse=True):
        if start_of(each) < start_of(join) and names & set(words_in(each.targets[0])):
            names |= set(words_in(each.value))
    return names


def where_multiplied(write: Instruction) -> ast.BinOp | None:
    """For `states[i] += v`, the `[x] * n` that made `states` a list of one tensor."""
    node = node_of(write)
    target = written_by(node)
    while isinstance(target, ast.Subscript) and isinstance(target.value, ast.Subscript):
        target = target.value
    name = _last_name(target.value) if isinstance(target, ast.Subscript) else None
    for each in ast.walk(module_of(node)) if node and name else ():
        if isinstance(each, ast.Assign) and _last_name(each.targets[0]) == name and isinstance(each.value, ast.BinOp):
            return each.value if isinstance(each.value.left, ast.List) and len(each.value.left.elts) == 1 else None
    return None


def is_spelt_out(join: Instruction) -> bool:
    """Whether the stacked items are listed or repeated in the call itself."""
    items = next(iter(operands_of(node_of(join))), None)
    if isinstance(items, ast.ListComp):
        variables = {word for each in items.generators for word in words_in(each.target)}
        return variables.isdisjoint(words_in(items.elt))
    return isinstance(items, ast.List | ast.Tuple | ast.BinOp)


def is_repeated_without(stack: list[Instruction], taken: list[Instruction]) -> bool:
    """Whether the running line is in a loop that the other one was not in. Both stacks begin innermost."""
    shared = {instruction.code: instruction for instruction in taken}
    for instruction in stack:
        other = node_of(shared[instruction.code]) if instruction.code in shared else None
        loops = loops_around(node) if (node := node_of(instruction)) is not None else []
        if any(other is None or not is_within(other, loop) for loop in loops):
            return True
        if instruction.code in shared:
            break
    return False


# Second names


@lru_cache(maxsize=1024)
def where_renamed(comparison: Instruction) -> tuple[ast.Assign, bool] | None:
    """For `w - before`, the `before = w`, and whether its name speaks of the past."""
    node = node_of(comparison)
    operands = [_without_aliasing(each) for each in operands_of(node)[:2]]
    texts = {ast.unparse(each) for each in operands}
    if node is None or len(texts) < 2:
        return None
    for operand in operands:
        for each in _assignments(_collection_of(operand), node):
            is_past = speak_of(each.targets, PAST) or speak_of([operand], PAST)
            is_plain = {ast.unparse(each.targets[0]), ast.unparse(_without_aliasing(each.value))} == texts
            if is_plain or (is_past and speak_of(each.targets, PAST | {"mean", "means", "params", "weights"})):
                return each, is_past
    return None


def _collection_of(operand: ast.expr) -> ast.AST | None:
    """`olds` for `olds[name]`, and for the `old` of `for old, new in zip(olds, news)`."""
    if isinstance(operand, ast.Name):
        for outer in ancestors(operand):
            for loop in getattr(outer, "generators", [outer] if isinstance(outer, ast.For) else []):
                parts = loop.iter.args if callee_of(loop.iter) == "zip" else [loop.iter]
                for target, part in zip(getattr(loop.target, "elts", [loop.target]), parts, strict=False):
                    if getattr(target, "id", None) == operand.id:
                        return holder_of(part)
    return holder_of(operand)


def _assignments(holder: ast.AST | None, near: ast.AST) -> list[ast.Assign]:
    """Those that fill this variable or attribute without making a copy, the nearest before the line first."""
    name = _last_name(holder)
    scope = scope_of(near) if isinstance(holder, ast.Name) else module_of(near)
    found = [
        each
        for each in ast.walk(scope)
        if isinstance(each, ast.Assign) and name and _last_name(holder_of(each.targets[0])) == name
        if not _makes_new(each.value)
    ]
    return sorted(found, key=lambda each: (start_of(each) > start_of(near), -each.lineno))


def _makes_new(value: ast.expr) -> bool:
    item = _without_aliasing(getattr(value, "elt", None) or (value.value if isinstance(value, ast.DictComp) else value))
    is_listing = bool({"parameters", "named_parameters"} & set(words_in(item)))
    is_reference = isinstance(item, ast.Name | ast.Attribute | ast.Subscript) or is_listing
    return not is_reference or any(callee_of(each) in _COPYING for each in ast.walk(value))


def is_between(assignment: ast.Assign, write: list[Instruction], comparison: Instruction) -> bool:
    """Whether, in one function, the write stands after the assignment and before the comparison."""
    node = node_of(comparison)
    written = (each for each in map(node_of, write) if each is not None and scope_of(each) is scope_of(assignment))
    return node is not None and any(start_of(assignment) < start_of(each) < start_of(node) for each in written)
