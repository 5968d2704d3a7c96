"""The rewrite that keeps a real copy."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from torchsan.kinds.aliased_snapshot import Facts
from torchsan.operators import operator
from torchsan.syntax.code import Change, Code
from torchsan.syntax.nodes import callee_of, class_of, is_within, parent_of, same
from torchsan.syntax.operands import is_method_call
from torchsan.syntax.rewrites import Rewrite, deep_copied


def real_copy(code: Code, marked: ast.AST, facts: Facts) -> Iterator[Rewrite]:
    """Copy each expression that the facts name. There is no rewrite unless all of them can be copied."""
    wanted: Any = ast.parse(f"[{facts['kept']}]", mode="eval").body
    copies = [_copied(code, node, facts) for each in wanted.elts for node in _kept_in([marked], each)]
    copies += [_copied(code, each.value, facts) for each in _also_kept(marked, facts)]
    if copies and all(copies):
        yield Rewrite("keep a real copy", [change for each in dict.fromkeys(map(tuple, copies)) for change in each])


def _also_kept(marked: ast.AST, facts: Facts) -> list[ast.Assign]:
    sources = facts.get("also_kept", [])
    owner = class_of(marked) if sources else None
    assignments = (each for each in ast.walk(owner) if isinstance(each, ast.Assign)) if owner else ()
    return [each for each in assignments if each is not marked and ast.unparse(each) in sources]


def _kept_in(nodes: list[ast.AST], wanted: ast.expr) -> list[ast.AST]:
    """Where the expression is kept as it is: the first `x` of `seen.append((x, x.sum(), advance(x)))`.

    A call's arguments count only if it stands nowhere outside them, since that call may be meant to write to it.
    """
    parts = [part for node in nodes for part in _parts_of(node, wanted)]
    found = [each for each in parts if same(each, wanted) and not isinstance(getattr(each, "ctx", None), ast.Store)]
    arguments = [child for each in parts if isinstance(each, ast.Call) for child in ast.iter_child_nodes(each)]
    if found or not arguments:
        return found
    return _kept_in(arguments, wanted)


def _parts_of(node: ast.AST, wanted: ast.expr) -> Iterator[ast.AST]:
    """What a statement, a tuple or the like holds. Calls are not looked into."""
    if same(node, wanted) or isinstance(node, ast.Call):
        yield node
    elif not isinstance(node, ast.Attribute | ast.Subscript | ast.BinOp | ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from _parts_of(child, wanted)


def _copied(code: Code, node: Any, facts: Facts) -> list[Change]:
    copy = ".detach().clone()" if facts["is_weight"] else ".clone()"
    if facts["operation"] == "state_dict":
        return _deep_copied(code, node) if callee_of(node) == "state_dict" else []
    if callee_of(node) in ("list", "dict") and not is_method_call(node):
        return _each_copied(code, node, copy)
    is_array = facts["operation"] == "numpy"
    # The copy comes last, since `.cpu()` and `.float()` are what the reader takes for one.
    while is_method_call(outer := parent_of(parent_of(node))) and is_within(node, outer.func):
        if outer.func.attr != "numpy" and not operator(outer.func.attr).is_conversion:
            break
        node = outer
    return code.append(node, ".copy()" if is_array or callee_of(node) == "numpy" else copy)


def _each_copied(code: Code, call: ast.Call, copy: str) -> list[Change]:
    """A comprehension in place of `list(model.parameters())` or `dict(model.named_parameters())`."""
    items, tensor, name = code.arguments(call), code.fresh_name(call, "p"), code.fresh_name(call, "name")
    calls = callee_of(call), callee_of(next(iter(call.args), None))
    if calls == ("list", "parameters"):
        return code.replace(call, f"[{tensor}{copy} for {tensor} in {items}]")
    if calls == ("dict", "named_parameters"):
        return code.replace(call, f"{{{name}: {tensor}{copy} for {name}, {tensor} in {items}}}")
    return []


def _deep_copied(code: Code, call: ast.Call) -> list[Change]:
    """`copy.deepcopy` around the call, in place of a shallow `.copy()` after it."""
    outer = parent_of(parent_of(call))
    is_shallow = getattr(parent_of(call), "attr", None) == "copy" and isinstance(outer, ast.Call)
    dropping = code.splice(code.source.span(call)[1], code.source.span(outer)[1], "") if is_shallow else []
    copying = deep_copied(code, call)
    return copying + dropping if copying else []
