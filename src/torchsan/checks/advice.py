"""What to write in place of a line."""

from __future__ import annotations

import ast

from torch import Tensor

from torchsan.checks.syntax import (
    as_receiver,
    callee_of,
    chain_end,
    is_method_call,
    keyword_of,
    node_of,
    offer,
    parent_of,
    quote,
    written_by,
)
from torchsan.trace.sites import CallSite

_SIGNS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
}

PROTECT = "or keep the line as it is, inside `with torchsan.protect():`"


def out_of_place(site: CallSite, module: str | None = None) -> str | None:
    """A help line that makes this write into a new tensor, where its spelling has such a twin."""
    if module and "inplace=True" in module:
        path, _, described = module.rpartition(": ")
        where = f" at `{path}`" if path else ""
        return f"build the {described.partition('(')[0]}{where} with `inplace=False`; other in-place modules can stay"
    source = _rewritten(site) if site.is_direct else None
    return offer("make a new tensor instead", source) if source else None


def _rewritten(site: CallSite) -> str | None:
    node, code = node_of(site), site.code
    target = written_by(node)
    if node is None or target is None:
        return None
    is_variable = isinstance(target, ast.Name | ast.Attribute)
    if isinstance(node, ast.AugAssign) and is_variable and type(node.op) in _SIGNS:
        is_loose = isinstance(node.value, ast.BinOp | ast.BoolOp | ast.IfExp | ast.Compare)
        value = f"({quote(code, node.value)})" if is_loose else quote(code, node.value)
        return f"{quote(code, target)} = {quote(code, target)} {_SIGNS[type(node.op)]} {value}"
    if not isinstance(node, ast.Call) or chain_end(node) is not node:
        return None
    name = (callee_of(node) or "").removesuffix("_")
    kept = [each for each in node.keywords if each.arg not in ("out", "inplace")]
    arguments = ", ".join(quote(code, each) for each in (*node.args, *kept))
    if len(kept) < len(node.keywords):
        call = f"{quote(code, node.func)}({arguments})"
    elif is_method_call(node) and hasattr(Tensor, name) and name not in ("resize", "bernoulli"):
        call = f"{as_receiver(code, target)}.{name}({arguments})"
    else:
        return None
    if isinstance(parent_of(node), ast.Expr) or keyword_of(node, "out") is not None:
        return f"{quote(code, target)} = {call}" if is_variable else None
    return call


def copy_first(site: CallSite) -> str:
    """A help line that gives the write a tensor of its own."""
    target = written_by(node_of(site)) if site.is_direct else None
    while isinstance(target, ast.Subscript):
        target = target.value
    name = quote(site.code, target) if isinstance(target, ast.Name | ast.Attribute) else None
    return offer("write to a copy", name and f"{name} = {name}.clone()")


def alternatives(*lines: str | None) -> list[str]:
    """Help lines of which the reader needs one."""
    given = [line for line in lines if line]
    return [line if at == 0 or line.startswith("or ") else f"or {line}" for at, line in enumerate(given)]
