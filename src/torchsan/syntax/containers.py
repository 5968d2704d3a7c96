"""Rewrites an expression so that a method, such as `detach`, is called on some of the tensors inside its value."""

from __future__ import annotations

import ast
from collections import defaultdict
from typing import Any, TypedDict

from torchsan.syntax.code import Change, Code
from torchsan.syntax.liveness import find_later_reads
from torchsan.syntax.nodes import callee_of, is_within, parent_of

_BUILT_IN = ("dict", "list", "tuple")


class Access(TypedDict):
    """One step into a container or an object."""

    key: int | str | None
    """The position, key or attribute. None for a key of any other type."""
    container: str
    """The name of its type."""
    has_only_tensors: bool


Parts = list[list[Access]]
"""The ways from a value to some of its tensors. `[[]]` says that the value itself is the tensor."""


def call_on_parts(code: Code, node: Any, parts: Parts, method: str) -> list[Change]:
    """No changes unless every part can be reached."""
    if not all(parts):
        return code.append(node, f".{method}()") if parts == [[]] else []
    tails: dict[object, Parts] = defaultdict(list)
    for first, *tail in parts:
        tails[first["key"]].append(tail)
    members = _members(node, parts[0][0]["container"])
    if tails.keys() <= members.keys():
        changes = [call_on_parts(code, members[key], tail, method) for key, tail in tails.items()]
        return [change for each in changes for change in each] if all(changes) else []
    if any(len(part) > 1 or part[0]["container"] not in _BUILT_IN for part in parts) or _may_change_later(node):
        return []
    return _rebuilt(code, node, parts[0][0], method)


def _members(node: Any, container: str) -> dict[object, ast.expr]:
    """The expressions that a display or a call of the container's type puts under each key."""
    if isinstance(node, ast.List | ast.Tuple) and not any(isinstance(each, ast.Starred) for each in node.elts):
        return dict(enumerate(node.elts))
    if isinstance(node, ast.Dict) and all(isinstance(key, ast.Constant) for key in node.keys):
        return {getattr(key, "value", None): value for key, value in zip(node.keys, node.values, strict=True)}
    if callee_of(node) != container or any(isinstance(each, ast.Starred) for each in node.args):
        return {}
    by_position = [] if container in _BUILT_IN else enumerate(node.args)  # as for a named tuple
    return dict([*by_position, *((each.arg, each.value) for each in node.keywords if each.arg)])


def _may_change_later(node: ast.AST) -> bool:
    """Whether the container may be changed after this, which a copy of it would miss."""
    if not isinstance(node, ast.Name):
        return not isinstance(node, ast.Call)
    return any(not is_within(each, node) for each in find_later_reads(node.id, node, _does_more_than_look_up))


def _does_more_than_look_up(read: ast.Name) -> bool:
    user = parent_of(read)
    return not (isinstance(user, ast.Subscript) and isinstance(user.ctx, ast.Load))


def _rebuilt(code: Code, node: ast.expr, access: Access, method: str) -> list[Change]:
    key, value = code.fresh_name(node, "key"), code.fresh_name(node, "value")
    item, changes = f"{value}.{method}()", list[Change]()
    if not access["has_only_tensors"]:
        torch, changes = code.module("torch")
        item += f" if {torch}.is_tensor({value}) else {value}"
    if access["container"] == "dict":
        return changes + code.wrap(node, f"{{{key}: {item} for {key}, {value} in ", ".items()}")
    opening, closing = ("[", "]") if access["container"] == "list" else ("tuple(", ")")
    return changes + code.wrap(node, f"{opening}{item} for {value} in ", closing)
