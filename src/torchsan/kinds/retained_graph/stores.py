"""Finds the line that puts a tensor into a variable or container of the running program."""

from __future__ import annotations

import ast
import dis
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from torch import Tensor

from torchsan.checks.holders import Held, user_frames
from torchsan.kinds.retained_graph.cures import (
    Store,
    argument_for,
    drops_items,
    is_plainly_detached,
    store_at,
    store_in,
)
from torchsan.syntax.nodes import (
    ancestors,
    callee_of,
    is_within,
    loops_around,
    module_of,
    parent_of,
    scope_of,
    statement_of,
)
from torchsan.syntax.operands import is_in_place_call
from torchsan.syntax.running import node_of
from torchsan.syntax.scopes import is_self, variable_of
from torchsan.trace.sites import USER, CallSite, Instruction, owners


class FoundStore(NamedTuple):
    """The likeliest line to fill a holder."""

    store: Store
    is_certain: bool
    """Whether no other line is as likely."""
    argument: ast.expr | None
    """If the line stores an argument of its method, what the running loop passes for that."""
    drops_items: bool
    """Whether the program also takes single items out of the container."""


def find_store(holder: Held, made: CallSite | None) -> FoundStore | None:
    """`made` is the line that computed the newest tensor."""
    path = holder.path()
    if path[0].code is None:  # no variable leads to it
        listed = running_comprehension()
        return FoundStore(Store(listed, listed.elt, True), True, None, False) if listed and len(path) == 1 else None
    named = next(each for each in reversed(path) if each.how != "item")
    keys = [each.key for each in path[len(named.path()) :]]
    running = [node for frame in user_frames() if (node := node_of(Instruction(frame.f_code, frame.f_lasti)))]
    making = [node] if made and (node := node_of(made)) else []
    nearby = [*running, *making, *filter(None, map(_node_in, _codes_of(named)))]
    uses = [each for tree in dict.fromkeys(map(module_of, nearby)) for each in ast.walk(tree) if _names(each, named)]
    is_tensor = isinstance(holder.value, Tensor)
    stores = [store for use in uses if (store := store_at(use, keys, is_tensor=is_tensor))]
    if not stores:
        passed_on = [each for use in uses if not keys for each in _uses_in_callee(use)]
        uses += passed_on
        stores = [store for use in passed_on if (store := store_at(use, keys, is_tensor=is_tensor))]
    if is_tensor:  # the end of `x.mul_(a).add_(y)`
        stores = stores or [store for each in making if is_in_place_call(each) and (store := store_in(each))]
    stores = [each for each in stores if not is_plainly_detached(each.value)]
    loops = [loop for node in running if isinstance(node, ast.expr) for loop in loops_around(node)[:1]]

    def likelihood(store: Store) -> tuple[bool, ...]:
        return (
            any(statement_of(store.node) is statement_of(each) for each in making),
            any(is_within(store.node, loop) for loop in loops),
            any(scope_of(store.node) is scope_of(each) for each in making),
            store.adds,
        )

    if not stores:
        return None
    best = max(stores, key=likelihood)
    is_certain = [likelihood(each) for each in stores].count(likelihood(best)) == 1
    calls = [each for loop in loops for each in ast.walk(loop) if _is_method_call_on(each, named.owner)]
    return FoundStore(best, is_certain, argument_for(best, calls), not is_tensor and any(map(drops_items, uses)))


def running_comprehension() -> ast.ListComp | None:
    """The innermost list comprehension that is being computed."""
    running = filter(None, (node_of(Instruction(frame.f_code, frame.f_lasti)) for frame in user_frames()))
    return next((each for node in running for each in ancestors(node) if isinstance(each, ast.ListComp)), None)


def _uses_in_callee(use: ast.AST) -> list[ast.Name]:
    """If it is passed to a function of the same file, the uses of that function's parameter."""
    call = parent_of(use)
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name) or use not in call.args:
        return []
    functions = [each for each in variable_of(call.func.id, call).bindings if isinstance(each, ast.FunctionDef)]
    parameters = [each for function in functions for each in function.args.args[call.args.index(use) :][:1]]
    return [read for each in parameters for read in variable_of(each.arg, each).reads]


def _codes_of(named: Held) -> Iterator[CodeType]:
    """Functions in the files that may use this variable or attribute."""
    if named.code:
        yield named.code
    elif named.owner:
        for namespace in map(vars, type(named.owner.value).__mro__):
            codes = (each.__code__ for each in namespace.values() if type(each) is FunctionType)
            yield from [code for code in codes if owners[code.co_filename] == USER][:1]


def _node_in(code: CodeType) -> ast.AST | None:
    """Any node of the function's body."""
    offsets = [each.offset for each in dis.get_instructions(code) if each.opname.startswith("LOAD")]
    return next(filter(None, (node_of(Instruction(code, offset)) for offset in reversed(offsets))), None)


def _names(node: Any, named: Held) -> bool:
    """Whether the expression may stand for that variable or attribute."""
    if named.owner is None:
        if not isinstance(node, ast.Name) or node.id != named.key or named.code is None:
            return False
        near = _node_in(named.code)
        if near is None or module_of(near) is not module_of(node):
            return isinstance(variable_of(node.id, node).scope, ast.Module)
        return variable_of(node.id, node) is variable_of(node.id, near)
    if not isinstance(node, ast.Attribute) or node.attr != named.key:
        return False
    owner = next((each.name for each in ancestors(node) if isinstance(each, ast.ClassDef)), None)
    return not is_self(node.value) or owner in [each.__name__ for each in type(named.owner.value).__mro__]


def _is_method_call_on(node: Any, owner: Held | None) -> bool:
    if owner is None or owner.how == "item" or callee_of(node) is None or not isinstance(node.func, ast.Attribute):
        return False
    return bool(owner.key == getattr(node.func.value, "attr", getattr(node.func.value, "id", None)))
