"""The rewrites that give each holder a tensor of its own."""

from __future__ import annotations

import ast
from typing import Any

from torchsan.kinds.shared_storage import FORMER_KIND, Copy, Facts
from torchsan.kinds.shared_storage.routes import item_of
from torchsan.kinds.shared_storage.stores import repeated_item
from torchsan.operators import Result, operator
from torchsan.syntax.code import Change, Code, code_of
from torchsan.syntax.help import help_line
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.nodes import callee_of, names_in
from torchsan.syntax.operands import is_method_call, without_data
from torchsan.syntax.rewrites import Rewrite, deep_copied
from torchsan.syntax.scopes import evaluated_in

_SUMMARIES: dict[Copy, str] = {
    "each item": "make a tensor for each item",
    "each target": "make a tensor for each",
    "clone": "start from a copy",
    "detached clone": "start from a copy",
    "deepcopy": "start from a deep copy",
    "": "give each a tensor of its own, with `.detach().clone()` or `copy.deepcopy`",
}


def facts_for(marked: ast.AST | None, copy: Copy) -> Facts:
    is_product = isinstance(marked, ast.BinOp) and repeated_item(marked) is not None
    return Facts(copy=copy, former_kind=FORMER_KIND) if is_product else Facts(copy=copy)


def copy_for_second(store: ast.AST) -> Copy:
    """What a result of `second_store` lacks."""
    return "each target" if isinstance(store, ast.stmt) else "clone"


def separate(code: Code, marked: Any, facts: Facts) -> Rewrite:
    copy, changes = facts["copy"], []
    if copy == "each item":
        changes = _one_for_each_item(code, marked)
    elif copy == "each target":
        changes = _one_for_each_target(code, marked)
    elif copy == "deepcopy":
        changes = deep_copied(code, marked)
    elif copy:
        changes = _cloned(code, item_of(marked) if isinstance(marked, ast.ListComp | ast.DictComp) else marked, copy)
    return Rewrite(_SUMMARIES[copy], changes)


def help_for(marked: ast.AST | None, facts: Facts) -> str:
    if marked is None:
        return _SUMMARIES[facts["copy"]]
    return help_line(*separate(code_of(marked), marked, facts), code_of(marked), marked)


def _cloned(code: Code, value: Any, copy: Copy) -> list[Change]:
    """The copy goes before any in-place call, as in `grad.clone().neg_()`, which is meant to write to it."""
    link = value
    while is_method_call(link):
        value = link.func.value if link.func.attr.endswith("_") else value
        link = link.func.value
    is_detached = without_data(value) is not value or ".detach()" in ast.unparse(value)
    return code.append(value, ".clone()" if is_detached or copy == "clone" else ".detach().clone()")


def _one_for_each_target(code: Code, statement: Any) -> list[Change]:
    """`a.m = x`, and then `a.v = a.m.clone()`, in place of `a.m = a.v = x`."""
    first, *others = statement.targets
    if any(isinstance(each, ast.Name) for each in statement.targets):
        return []  # the source does not show which of them the variable is meant to stand for
    if isinstance(statement.value, ast.IfExp | ast.BoolOp):
        return []  # its other value may be None
    lines = [f"{code.text(each)} = {code.text(first)}.clone()" for each in others]
    return code.replace(statement, f"{code.text(first)} = {code.text(statement.value)}") + code.after(statement, *lines)


def _one_for_each_item(code: Code, node: Any) -> list[Change]:
    item = repeated_item(node)
    if item is None:  # it is the value that a loop stores
        return code.append(node, ".clone()")
    if isinstance(node, ast.List | ast.Tuple):
        return [change for each in node.elts for change in code.append(each, ".clone()")]
    if not isinstance(node, ast.BinOp) and callee_of(node) != "fromkeys":
        return code.append(item, ".clone()")
    text = _comprehension(code, node, item)
    return code.replace(node, text) if text and not isinstance(evaluated_in(node), ast.ClassDef) else []


def _comprehension(code: Code, node: Any, item: ast.expr) -> str | None:
    """In place of `[item] * n` or `dict.fromkeys(keys, item)`."""
    if isinstance(node, ast.BinOp):
        items, count = (node.left, node.right) if item in getattr(node.left, "elts", ()) else (node.right, node.left)
        unused = code.fresh_name(node, "i") if "_" in names_in(item) else "_"
        loop = f"{_made_anew(code, item)} for {unused} in range({code.text(count)})"
        return f"tuple({loop})" if isinstance(items, ast.Tuple) else f"[{loop}]"
    key = "key" if "key" not in names_in(item) else code.fresh_name(node, "key")
    text = f"{{{key}: {_made_anew(code, item)} for {key} in {code.quote_operand(node.args[0])}}}"
    return text if ast.unparse(node.func) == "dict.fromkeys" else None


def _made_anew(code: Code, item: Any) -> str:
    """Source that gives another tensor each time that it is evaluated."""
    if isinstance(item, ast.BinOp) and (inner := repeated_item(item)):
        return _comprehension(code, item, inner) or code.text(item)
    return code.text(item) if is_made_by(item) else f"{code.tight(item)}.clone()"


def can_be_made_anew(item: ast.expr, *, can_clone: bool) -> bool:
    """Whether `_made_anew` is right for this item. `can_clone` says that it is a tensor, and no weight."""
    if isinstance(item, ast.BinOp) and (inner := repeated_item(item)):
        return can_be_made_anew(inner, can_clone=can_clone)
    is_container = isinstance(item, ast.Dict | ast.DictComp | ast.List | ast.ListComp | ast.Tuple)
    return is_made_by(item) or (can_clone and not is_container)


def is_made_by(item: Any) -> bool:
    """Whether each evaluation surely makes something new: a display, a factory, or a class of this file."""
    if isinstance(item, ast.Dict | ast.List | ast.Tuple):
        parts = item.values if isinstance(item, ast.Dict) else item.elts
        return all(isinstance(each, ast.Constant) or is_made_by(each) for each in parts)
    name = callee_of(item) or ""
    if is_method_call(item) and operator(name).is_conversion:
        return is_made_by(item.func.value)
    if is_method_call(item) or (qualified_name(getattr(item, "func", None)) or "").startswith("torch."):
        return operator(name).result is Result.NEW
    return any(isinstance(each, ast.ClassDef) and each.name == name for each in code_of(item).tree.body)
