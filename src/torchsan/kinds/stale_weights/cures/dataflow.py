"""Which paths a statement reads and writes: variables, and their attributes and items, as in `self.losses['g']`.

It is a guess, which the runs then put to the test.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torchsan.syntax.nodes import callee_of, class_of, is_within, loops_around, parent_of, scope_of
from torchsan.syntax.scopes import is_self, variable_of

_MUTATORS = frozenset({"append", "extend", "insert", "update", "setdefault", "pop", "clear"})
_OVERWRITERS = frozenset({"fill_", "zero_", "copy_", "normal_", "uniform_"})
_REPEATABLE_CALLS = frozenset({"item", "len", "range", "zip", "enumerate", "items", "values", "keys", "reversed"})


def path_of(node: ast.AST) -> str | None:
    """`self.critic` for that expression. None unless it is a name with attributes."""
    if isinstance(node, ast.Attribute):
        return (owner := path_of(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def overlap(first: Iterable[str], second: Iterable[str]) -> set[str]:
    """Those of the first paths that equal one of the second, lie inside it, or hold it."""

    def holds(outer: str, inner: str) -> bool:
        return inner == outer or inner.startswith((f"{outer}.", f"{outer}["))

    others = list(second)
    return {path for path in first if any(holds(path, other) or holds(other, path) for other in others)}


def variable_in(path: str) -> str:
    """`self` for `self.losses['g']`."""
    return path.partition(".")[0].partition("[")[0]


def _extends(outer: ast.AST) -> bool:
    """Whether it names a fixed part of its value: an attribute, or an item with a constant key."""
    is_key = isinstance(outer, ast.Subscript) and isinstance(getattr(outer.slice, "value", None), str | int)
    return is_key or isinstance(outer, ast.Attribute)


def _paths(root: ast.AST) -> Iterator[tuple[str, Any]]:
    """Each whole path with its node, but for the variables of comprehensions and functions inside `root`."""
    for node in ast.walk(root):
        if isinstance(node, ast.Name) and not is_within(variable_of(node.id, node).scope, root):
            whole: Any = node
            while whole is not root and _extends(parent_of(whole)):
                whole = parent_of(whole)
            yield ast.unparse(whole), whole


def _method_called(node: ast.AST) -> str:
    is_called = isinstance(node, ast.Attribute) and getattr(parent_of(node), "func", None) is node
    return getattr(node, "attr", "") if is_called else ""


def binds(node: ast.AST) -> set[str]:
    """What a statement surely gives a new value."""
    if isinstance(node, ast.FunctionDef):
        return {node.name}
    if not isinstance(node, ast.Assign | ast.AnnAssign):
        return set()
    return {path for path, each in _paths(node) if isinstance(each.ctx, ast.Store)}


def writes(root: ast.AST) -> set[str]:
    if isinstance(root, ast.FunctionDef):
        return {root.name}
    found = set()
    for path, node in _paths(root):
        method, outer = _method_called(node), node
        while isinstance(parent_of(outer), ast.Subscript) and parent_of(outer).value is outer:
            outer = parent_of(outer)
        if not isinstance(outer.ctx, ast.Load):
            found.add(path)
        elif (method in _MUTATORS or method.endswith("_")) and not is_self(node.value):
            found.add(path.rpartition(".")[0])
    return found | set(_through_calls(root, _writes_of_block))


def reads(root: Any) -> set[str]:
    """What it reads before it has bound that itself."""
    if isinstance(root, ast.For | ast.With | ast.If):
        headers = header_of(root)
        found = {each for part in headers for each in reads(part)}
        bound = {each for part in headers for each in writes(part)}
        inside = reads_of_block(root.body) | reads_of_block(getattr(root, "orelse", []))
        return found | {each for each in inside if not overlap([each], bound)}
    found = set()
    for path, node in _paths(root):
        is_read = isinstance(node.ctx, ast.Load) or isinstance(parent_of(node), ast.AugAssign)
        if is_read and _method_called(node) not in _OVERWRITERS:
            is_own_method = isinstance(node, ast.Attribute) and is_self(node.value)
            found.add(path.rpartition(".")[0] if _method_called(node) and not is_own_method else path)
    return found | set(_through_calls(root, reads_of_block))


def header_of(statement: Any) -> list[Any]:
    """The parts of a compound statement that lie outside its blocks."""
    parts = (getattr(statement, field, None) for field in ("target", "iter", "test", "subject"))
    return [*filter(None, parts), *getattr(statement, "items", [])]


def has_repeatable_header(statement: Any) -> bool:
    """Whether the calls in the header of a compound statement may be made a second time."""
    calls = (each for part in header_of(statement) for each in ast.walk(part) if isinstance(each, ast.Call))
    return all(callee_of(each) in _REPEATABLE_CALLS for each in calls)


def reads_of_block(block: list[ast.stmt]) -> set[str]:
    found, bound = set[str](), set[str]()
    for statement in block:
        found |= {each for each in reads(statement) if not overlap([each], bound)}
        bound |= binds(statement)
    return found


def _writes_of_block(block: list[ast.stmt]) -> set[str]:
    return {each for statement in block for each in writes(statement)}


def _through_calls(root: ast.AST, collect: Callable[[list[ast.stmt]], set[str]]) -> Iterator[str]:
    """What the methods of `self` and the plain functions that it calls do to the paths that both see."""
    for call in (each for each in ast.walk(root) if isinstance(each, ast.Call)):
        functions: list[Any] = []
        receiver = None
        if isinstance(call.func, ast.Name):
            functions = variable_of(call.func.id, call).bindings
        elif isinstance(call.func, ast.Attribute) and is_self(call.func.value) and (owner := class_of(call)):
            functions = [each for each in owner.body if getattr(each, "name", None) == callee_of(call)]
            receiver = path_of(call.func.value)
        for function in (each for each in functions if isinstance(each, ast.FunctionDef)):
            known = vars(function).setdefault("paths", {})
            if collect not in known:
                known[collect] = set()  # for a function that calls itself
                known[collect] = collect(function.body)
            for path in known[collect]:
                name = variable_in(path)
                if name == receiver or variable_of(name, function.body[0]) is variable_of(name, call):
                    yield path


def jumps_out(statement: ast.stmt) -> bool:
    """Whether it may skip the statements that follow it."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Return | ast.Yield | ast.YieldFrom) and scope_of(node) is scope_of(statement):
            return True
        if isinstance(node, ast.Break | ast.Continue) and not is_within(loops_around(node)[0], statement):
            return True
    return False


def free_name(wish: str, near: ast.AST, taken: Iterable[str] = ()) -> str:
    """A name that the code there does not use yet."""
    name, count, taken = wish, 1, set(taken)
    while name in taken or variable_of(name, near).bindings or variable_of(name, near).reads:
        count += 1
        name = f"{wish}{count}"
    return name
