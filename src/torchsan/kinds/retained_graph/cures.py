"""Recognises the lines that store a tensor, and makes them store it without its graph."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from torchsan.syntax.code import Code, code_of
from torchsan.syntax.containers import Parts, call_on_parts
from torchsan.syntax.help import help_line
from torchsan.syntax.index import calls_of, nodes_with
from torchsan.syntax.nodes import (
    ancestors,
    asks_for_metadata,
    callee_of,
    is_within,
    keyword_of,
    loops_around,
    module_of,
    parent_of,
    same,
    scope_of,
    start_of,
)
from torchsan.syntax.rewrites import Rewrite
from torchsan.syntax.scopes import is_self, variable_of

DETACH = "keep the values without their graph"
_ADDING_ONE = frozenset({"append", "appendleft", "insert", "add_", "copy_", "lerp_"})
_ADDING_MANY = frozenset({"extend", "update"})
_WITHOUT_GRAPH = frozenset({"item", "detach", "tolist", "numpy", "float", "int", "len"})


class Store(NamedTuple):
    """A statement or a call that puts a value into a variable or a container."""

    node: Any
    value: ast.expr
    """What it stores. In `items += [x]` that is `x`."""
    adds: bool
    """Whether the holder also keeps what it had."""
    is_whole: bool = True
    """False if the value is unpacked on the way, so that the stored part has no expression of its own."""


def store_in(node: Any) -> Store | None:
    """The store that this statement or call is, if it is one."""
    if isinstance(node, ast.Call) and node.args and callee_of(node) in _ADDING_ONE | _ADDING_MANY:
        value = node.args[-1 if callee_of(node) == "insert" else 0]
        return Store(node, value, True) if callee_of(node) in _ADDING_ONE else _adding_all(node, value)
    if isinstance(node, ast.ListComp):
        return Store(node, node.elt, True)
    if isinstance(node, ast.AugAssign):
        return _adding_all(node, node.value) if _is_display(node.value) else Store(node, node.value, True)
    if not isinstance(node, ast.Assign | ast.AnnAssign) or node.value is None:
        return None
    targets, value = getattr(node, "targets", None) or [getattr(node, "target", node)], node.value
    if isinstance(value, ast.BinOp) and same(value.left, targets[0]) and _is_display(value.right):
        return _adding_all(node, value.right)
    adds = isinstance(targets[0], ast.Subscript) or _reads_any(value, getattr(targets[0], "elts", targets))
    return Store(node, value, adds, len(targets) == 1 and not _is_display(targets[0]))


def container_of(store: Store) -> Any:
    """`x` in `x.append(y)` and `x += y`, or `x[i]` in `x[i] = y`."""
    node = store.node
    if isinstance(node, ast.Call):
        return getattr(node.func, "value", None)
    return node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)


def _reads_any(value: ast.expr, targets: list[ast.expr]) -> bool:
    return any(same(each, target) for each in ast.walk(value) for target in targets)


def _is_display(node: ast.AST) -> bool:
    return isinstance(node, ast.List | ast.Tuple)


def _adding_all(node: Any, values: ast.expr) -> Store:
    items = getattr(values, "elts", [])
    is_one = len(items) == 1 and not isinstance(items[0], ast.Starred)
    return Store(node, items[0] if is_one else values, True, is_one)


def store_at(use: Any, keys: Sequence[object], *, is_tensor: bool) -> Store | None:
    """The store through this use of a name, if it fills the tensor or container that lies under these keys."""
    for key in keys:
        parent = parent_of(use)
        if isinstance(parent, ast.Subscript) and parent.value is use:
            use, index = parent, parent.slice
        elif callee_of(call := parent_of(parent)) in ("setdefault", "get") and call.func is parent and call.args:
            use, index = call, call.args[0]
        else:
            return None
        if isinstance(index, ast.Constant) and (type(key) not in (int, str) or index.value != key):
            return None
    parent = parent_of(use)
    if isinstance(parent, ast.Attribute):
        return store_in(call) if getattr(call := parent_of(parent), "func", None) is parent else None
    is_item = isinstance(parent, ast.Subscript) and parent.value is use
    target = parent if is_item else use
    if not isinstance(getattr(target, "ctx", None), ast.Store):
        return None
    statement = parent_of(target)
    store = store_in(parent_of(statement) if _is_display(statement) else statement)
    if store and not is_tensor and not is_item:  # the container itself is assigned
        return store._replace(is_whole=store.is_whole and store.value is not store.node.value) if store.adds else None
    return store


def is_plainly_detached(value: ast.expr) -> bool:
    return isinstance(value, ast.Constant) or callee_of(value) in _WITHOUT_GRAPH


def drops_items(use: Any) -> bool:
    """Whether this use of a container bounds its size: `x.pop(0)`, `del x[0]`, `x = x[-9:]` or `x[i % 9] = y`."""
    parent = parent_of(use)
    if not isinstance(parent, ast.Subscript) or parent.value is not use:
        return isinstance(parent, ast.Attribute) and parent.attr in ("pop", "popleft", "popitem")
    if isinstance(parent.ctx, ast.Store):
        return isinstance(getattr(parent.slice, "op", None), ast.Mod)
    if isinstance(parent.ctx, ast.Del):
        return ast.unparse(parent.slice) != ":"
    return any(same(each, use) for each in getattr(parent_of(parent), "targets", ()))


def argument_for(store: Store, calls: Iterable[Any]) -> ast.expr | None:
    """`loss` in `meter.update(loss, n)`, if the store is in that method and just one of the calls is to it."""
    method = scope_of(store.node)
    calls = [each for each in calls if callee_of(each) == getattr(method, "name", "")]
    given = [each.id for each in _arguments_in(store)]
    if len(calls) != 1 or not given or any(isinstance(each, ast.Starred) for each in calls[0].args):
        return None
    passed = dict(zip((each.arg for each in method.args.args[1:]), calls[0].args, strict=False))
    arguments = [passed.get(name) or keyword_of(calls[0], name) for name in dict.fromkeys(given)]
    tensors = [each for each in arguments if each and not _is_plainly_a_number(each)]
    return tensors[0] if len(tensors) == 1 and not _is_display(store.value) else None


def _is_plainly_a_number(node: ast.expr) -> bool:
    is_shape = isinstance(node, ast.Subscript) and getattr(node.value, "attr", "") == "shape"
    return is_shape or callee_of(node) in ("size", "numel") or is_plainly_detached(node)


def detach_stored(code: Code, store: Store, parts: Parts) -> Rewrite:
    return Rewrite(DETACH, call_on_parts(code, store.value, parts, "detach") if store.is_whole and parts else [])


def detach_argument(code: Code, argument: ast.expr, parts: Parts) -> Rewrite:
    """The method may also be given plain numbers, as a meter is, so the cure belongs to its caller."""
    is_tensor = parts == [[]]
    return Rewrite("pass the values without their graph", code.append(argument, ".detach()") if is_tensor else [])


def detach_help(advice: str, store: Store, argument: ast.expr | None, parts: Parts) -> str:
    if read := _read_of_newest(store):
        newest = code_of(read).quote(read)
        return f"{advice}, but only after backward, since `{newest}` may need it; or drop the items of earlier steps"
    if argument and (changes := detach_argument(code_of(argument), argument, parts).changes):
        return help_line(advice, changes, code_of(argument), store.node)
    code = code_of(store.node)
    changes = [] if _may_store_numbers(store) else detach_stored(code, store, parts).changes
    return help_line(advice if changes else f"{advice}, by `.detach()`", changes, code, store.node)


def restart_help(advice: str, store: Store) -> str:
    """For a tensor with respect to which the next step takes a gradient."""
    code, call = code_of(store.node), ".detach().requires_grad_()"
    changes = code.append(store.value, call) if store.is_whole and isinstance(store.node, ast.Assign) else []
    return help_line(advice if changes else f"{advice}, by `{call}`", changes, code, store.node)


def _read_of_newest(store: Store) -> ast.Subscript | None:
    """A use such as `features[-1]`, through which a loss may get the stored tensor while its graph is needed."""
    container = container_of(store)
    if isinstance(container, ast.Subscript) and not isinstance(store.node, ast.Call):
        container = container.value
    name, loops = _last_name(container), loops_around(store.node)[:1]
    for use in nodes_with(module_of(store.node), _container_read_by, name) if name else ():
        may_be_newest = ast.unparse(use.slice).startswith("-") or any(is_within(use, loop) for loop in loops)
        if may_be_newest and not is_within(use, store.node):
            found: ast.Subscript = use
            return found
    return None


def _container_read_by(use: ast.AST) -> str | None:
    """The last name of the container from which this takes an item, with its graph."""
    if not isinstance(use, ast.Subscript) or not isinstance(use.ctx, ast.Load):
        return None
    return None if any(map(_takes_only_values, ancestors(use))) else _last_name(use.value)


def _last_name(node: ast.AST | None) -> str | None:
    return getattr(node, "attr", getattr(node, "id", None))


def _takes_only_values(node: ast.AST) -> bool:
    return isinstance(node, ast.JoinedStr | ast.Compare) or callee_of(node) in _WITHOUT_GRAPH | {"print", "format"}


def _may_store_numbers(store: Store) -> bool:
    """Whether it stores an argument of a function with several callers, not all of which need pass a tensor."""
    name = getattr(scope_of(store.node), "name", "")
    callers = calls_of(name, module_of(store.node))
    return len(callers) > 1 and any(not asks_for_metadata(each) for each in _arguments_in(store))


def _arguments_in(store: Store) -> list[ast.Name]:
    names = (each for each in ast.walk(store.value) if isinstance(each, ast.Name) and not is_self(each))
    return sorted((each for each in names if variable_of(each.id, each).is_argument), key=start_of)
