"""Finds the line that collects one tensor again and again, as `path.append(state)` does."""

from __future__ import annotations

import ast
import gc
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from torchsan.kinds.aliased_snapshot.attributes import getters_of
from torchsan.kinds.aliased_snapshot.intent import is_appending, keepers_of
from torchsan.kinds.aliased_snapshot.slots import items_in, last_name, may_alias, without_aliasing
from torchsan.kinds.saved_overwritten.aliases import is_written_at
from torchsan.syntax.imports import is_namespace
from torchsan.syntax.index import uses_of
from torchsan.syntax.liveness import later_reads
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
    words_in,
)
from torchsan.syntax.operands import assigned_value, assignments_among, holder_of, operands_of, written_by
from torchsan.syntax.running import node_of
from torchsan.syntax.scopes import variable_of
from torchsan.trace.sites import Instruction

_CONTAINERS = ast.List, ast.Tuple, ast.Dict, ast.ListComp, ast.DictComp


@lru_cache(maxsize=1024)
def copies_needed(instruction: Instruction) -> int | None:
    """How many values of this expression must be alive to show that it is collected. None if the line keeps none.

    A variable that is assigned again holds the old value while the new one is made; a list is meant to hold both.
    """
    node = node_of(instruction)
    return None if node is None else _copies_needed(node, follow_names=True)


def _copies_needed(node: ast.AST, *, follow_names: bool) -> int | None:
    parent = parent_of(node)
    if isinstance(parent, ast.Attribute) and may_alias(parent.attr):
        is_called = getattr(parent_of(parent), "func", None) is parent
        return _copies_needed(parent_of(parent) if is_called else parent, follow_names=follow_names)
    if isinstance(parent, ast.Assign) and isinstance(target := parent.targets[0], ast.Name):
        uses = [each for each in uses_of(target.id, scope_of(parent)) if isinstance(each.ctx, ast.Load)]
        return 3 if follow_names and any(_copies_needed(each, follow_names=False) for each in uses) else None
    if callee_of(parent) == "append" and callee_of(node) == "state_dict":
        return 2
    is_kept = isinstance(parent, (*_CONTAINERS, ast.Assign, ast.Return, ast.Yield))
    return 3 if is_kept or is_appending(parent) or _may_store(parent) else None


def _may_store(call: Any) -> bool:
    """Whether this is a call such as `replay.push(state)`: its result is dropped, and it may fill a container."""
    if not isinstance(call, ast.Call) or not isinstance(parent_of(call), ast.Expr) or is_namespace(call.func):
        return False
    functions = (each for each in ast.walk(module_of(call)) if isinstance(each, ast.FunctionDef))
    if definitions := [each for each in functions if each.name == callee_of(call)]:
        inside = [part for each in definitions for part in ast.walk(each)]
        fills_an_item = any(isinstance(target, ast.Subscript) for target, _ in assignments_among(inside))
        return fills_an_item or any(map(is_appending, inside))
    if isinstance(call.func, ast.Name):
        return bool(variable_of(call.func.id, call).bindings)  # a builtin keeps nothing
    return not (callee_of(call) or "_").endswith("_")


class Listings:
    """How the program's lists hold some tensors: as items, or inside records such as `(state, reward)`. Slow."""

    def __init__(self, tensors: Sequence[object]) -> None:
        wanted = set(map(id, tensors))
        records = {id(each): each for each in gc.get_referrers(*tensors) if isinstance(each, tuple | list | dict)}
        lists = (each for each in gc.get_referrers(*tensors, *records.values()) if isinstance(each, list | deque))
        slots: Counter[tuple[str, int, object]] = Counter()
        self.count = 0
        for item in (item for each in lists if each is not tensors for item in tuple(each)):
            if id(item) in records:
                entries = item.items() if isinstance(item, dict) else enumerate(item)
                slots.update((type(item).__name__, len(item), key) for key, value in entries if id(value) in wanted)
            self.count += id(item) in wanted or (id(item) in records and not isinstance(item, list))
        self._slots = [slot for slot, count in slots.items() if count > 1]

    def kept_by(self, store: ast.AST) -> list[ast.expr]:
        """The expressions of a storing call, a `yield` or a comprehension that give those tensors, where it is sure."""
        if isinstance(store, ast.Yield):
            return self._among(store.value)
        if isinstance(store, ast.ListComp):
            return self._among(store.elt)
        assert isinstance(store, ast.Call)
        if is_appending(store):
            return self._among(store.args[-1] if callee_of(store) == "insert" else next(iter(store.args), None))
        references = list(_references_in(store))
        if self._slots and len(store.args) > 1:
            return [each for each in self._at_slots(store.args) if each in references]
        return self._among(store.args[0]) if len(store.args) == 1 else []

    def _among(self, item: ast.expr | None) -> list[ast.expr]:
        if isinstance(item, ast.Tuple | ast.List):
            return self._at_slots(item.elts)
        keys = [key for _, _, key in self._slots]
        if isinstance(item, ast.Call) and callee_of(item) == "dict":
            return [each.value for each in item.keywords if each.arg in keys]
        if isinstance(item, ast.Dict):
            entries = zip(item.keys, item.values, strict=True)
            return [value for key, value in entries if isinstance(key, ast.Constant) and key.value in keys]
        if isinstance(item, ast.ListComp):
            return [item.elt] if last_name(without_aliasing(item.elt)) else []
        if isinstance(item, ast.Call) and any(callee_of(item) == kind for kind, _, _ in self._slots):
            return self._at_slots(item.args)  # a named tuple
        return [item] if item and not self._slots else []

    def _at_slots(self, items: list[ast.expr]) -> list[ast.expr]:
        positions = [key for _, length, key in self._slots if length == len(items)]
        return [item for at, item in enumerate(items) if at in positions and not isinstance(item, ast.Starred)]


def _references_in(store: ast.Call) -> Iterator[ast.expr]:
    """The variables and attributes that a call gets as they are, with no copy."""
    for argument in (*store.args, *(each.value for each in store.keywords)):
        listed = [argument.elt] if isinstance(argument, ast.ListComp) else getattr(argument, "elts", None)
        for item in listed or getattr(argument, "values", None) or [argument]:
            if last_name(without_aliasing(item)):
                yield item


def where_stored(write: Sequence[Instruction]) -> ast.Call | None:
    """The call that keeps the written variable, in the very loop that writes it."""
    name = last_name(holder_of(written_by(node_of(write[0])))) if write else None
    for node in filter(None, map(node_of, write if name else ())):
        for loop in loops_around(node)[:1]:
            inside = (each for each in ast.walk(loop) if isinstance(each, ast.Call))
            calls = [each for each in inside if loops_around(each)[:1] == [loop]]  # a lambda's call is in no loop
            given = [each for each in calls if name in map(last_name, map(without_aliasing, _references_in(each)))]
            if append := next(filter(is_appending, given), None):
                return append
            appends = [each for each in calls if is_appending(each) and getter_behind(each, write[0])]
            if len(appends) == 1:
                return appends[0]
            others = [each for each in given if each is not node and _may_store(each)]
            if len(others) == 1:
                return others[0]
    return None


def getter_behind(store: ast.AST, write: Instruction) -> ast.expr | None:
    """For `seen.append(meter.result())`, the `self.total` that `result` returns, if that is what the write changes."""
    getters = getters_of(node_of(write))
    for argument in getattr(store, "args", ()) if getters else ():
        for item in map(without_aliasing, items_in(argument) or [argument]):
            call = assigned_value(item, store) if isinstance(item, ast.Name) else item
            if (name := callee_of(call)) in getters:
                return getters[name]
    return None


def where_stored_after_a_write(taken: ast.AST | None) -> ast.Call | None:
    """The `append` of `w = p.data; w.clamp_(0, 1); seen.append(w)`. A copy in the first line would lose the write."""
    for variable in keepers_of(taken):
        reads = later_reads(variable.id, variable) if isinstance(variable, ast.Name) else []
        if any(map(is_written_at, reads)):
            return next((outer for each in reads for outer in ancestors(each) if is_appending(outer)), None)
    return None


def where_collected(join: ast.AST, write: list[Instruction]) -> ast.AST | None:
    """What fills the list in `torch.stack(seen)`: an `append`, or a comprehension or `yield` around the write.

    Failing that, the join itself. None if the list is filled between two writes, so that its repeats are meant.
    """
    names, writing = _names_behind(join), list(filter(None, map(node_of, write)))
    for scope in (scope_of(join), module_of(join)):
        appends = [each for each in ast.walk(scope) if is_appending(each) and last_name(operands_of(each)[0]) in names]
        if appends:
            append = next((each for each in appends if loops_around(each)), appends[0])
            loop = next(iter(loops_around(append)), None)
            beside = [each for each in writing if scope_of(each) is scope_of(append)]
            return None if loop and beside and not any(is_within(each, loop) for each in beside) else append
    for outer in (outer for each in writing for outer in ancestors(each)):
        if isinstance(outer, ast.ListComp):
            return outer
        yields = (part for part in ast.walk(outer) if isinstance(part, ast.Yield))
        if isinstance(outer, LOOPS) and (given := next(yields, None)):
            return given
    return join


def _names_behind(join: ast.AST) -> set[str]:
    """The names in a call's first operand, and in the assignments that lead to those."""
    names = {word for each in operands_of(join)[:1] for word in words_in(each)}
    assignments = [each for each in ast.walk(scope_of(join)) if isinstance(each, ast.Assign)]
    for each in sorted(assignments, key=start_of, reverse=True):
        if start_of(each) < start_of(join) and names & set(words_in(each.targets[0])):
            names |= set(words_in(each.value))
    return names


def is_spelt_out(join: ast.AST) -> bool:
    """Whether the stacked items are listed or repeated in the call itself."""
    items = next(iter(operands_of(join)), None)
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
