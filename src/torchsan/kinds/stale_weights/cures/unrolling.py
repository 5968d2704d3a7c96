"""Writes out the rounds of a loop over optimizers and losses, so that a cure can put something between them."""

from __future__ import annotations

import ast
from typing import Any

from torchsan.kinds.stale_weights.cures.dataflow import jumps_out
from torchsan.kinds.stale_weights.cures.helpers import is_simple
from torchsan.kinds.stale_weights.cures.moving import body_lines, replace_by
from torchsan.syntax.code import Change, code_of
from torchsan.syntax.nodes import parent_of, start_of
from torchsan.syntax.scopes import variable_of


def unrolled(loop: Any, *, follows_names: bool = False) -> list[Change]:
    """`for optimizer, loss in ((a, b), (c, d))` as one copy of its body for each pair. Empty for any other loop.

    With `follows_names`, also a loop over `zip(optimizers, losses)` or `losses.items()`, if the code shows the keys.
    """
    if not isinstance(loop, ast.For) or loop.orelse or any(map(jumps_out, loop.body)):
        return []
    targets = getattr(loop.target, "elts", [loop.target])
    rows = _written_rows(loop) or (_rows_of_names(loop.iter) if follows_names else [])
    if not rows or not all(len(row) == len(targets) > 0 for row in rows):
        return []
    variables = [variable_of(each.id, each) for each in targets if isinstance(each, ast.Name)]
    inside = set(ast.walk(loop))
    if len(variables) < len(targets) or any(len(each.bindings) > 1 or set(each.reads) - inside for each in variables):
        return []
    renamings = (dict(zip(variables, row, strict=True)) for row in rows)
    return replace_by(loop, [line for each in renamings for line in body_lines(loop.body, each)])


def _written_rows(loop: Any) -> list[list[str]]:
    match loop.target, loop.iter:
        case ast.Name(), _:
            rows = [[each] for each in getattr(loop.iter, "elts", [])]
        case _, ast.Call(ast.Name("zip"), columns):
            rows = [list(row) for row in zip(*(getattr(each, "elts", []) for each in columns), strict=False)]
        case _:
            rows = [getattr(row, "elts", []) for row in getattr(loop.iter, "elts", [])]
    is_usable = all(is_simple(each) for row in rows for each in row)
    return [[code_of(loop).text(each) for each in row] for row in rows] if is_usable else []


def _rows_of_names(iterable: Any) -> list[list[str]]:
    match iterable:
        case ast.Call(ast.Attribute(ast.Name() as holder, "items"), []):
            return [[key, f"{holder.id}[{key}]"] for key in _keys(holder)]
        case ast.Call(ast.Name("enumerate"), [ast.Name() as holder], []):
            return [[str(at), f"{holder.id}[{at}]"] for at in range(_length(holder))]
        case ast.Call(ast.Name("zip"), columns):
            count = max(map(_length, columns), default=0)
            items = [_items(each, count) for each in columns]
            return [list(row) for row in zip(*items, strict=False)]
    return []


def _only_value(node: Any) -> Any:
    """What a variable that is bound once is given, or else the node itself."""
    bindings = variable_of(node.id, node).bindings if isinstance(node, ast.Name) else []
    statement = parent_of(bindings[0]) if len(bindings) == 1 else None
    return statement.value if isinstance(statement, ast.Assign) else node


def _length(node: Any) -> int:
    return len(getattr(_only_value(node), "elts", []))


def _items(node: Any, count: int) -> list[str]:
    code = code_of(node)
    if isinstance(node, ast.List | ast.Tuple):
        return list(map(code.text, node.elts)) if all(map(is_simple, node.elts)) else []
    return [f"{code.text(node)}[{at}]" for at in range(count)] if is_simple(node) else []


def _keys(holder: ast.Name) -> list[str]:
    """Those of a dict that is written out, and then those that plain assignments beside it add."""
    if not isinstance(value := _only_value(holder), ast.Dict):
        return []
    uses = map(parent_of, sorted(variable_of(holder.id, holder).reads, key=start_of))
    stores = [each for each in uses if isinstance(each, ast.Subscript) and isinstance(each.ctx, ast.Store)]
    keys = [*value.keys, *(each.slice for each in stores)]
    is_unconditional = all(parent_of(parent_of(each)) is parent_of(parent_of(value)) for each in stores)
    if not is_unconditional or not all(isinstance(each, ast.Constant) for each in keys):
        return []
    return list(dict.fromkeys(map(code_of(holder).text, keys)))
