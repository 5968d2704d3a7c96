"""Takes views that may be written, and words each reason why a view may not."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator
from typing import Any

from torchsan.kinds.view_write import Facts
from torchsan.syntax.code import Change, Code, code_of
from torchsan.syntax.help import alternatives, help_line, new_tensor_help
from torchsan.syntax.nodes import callee_of, keyword_of, names_in, parent_of, statement_of
from torchsan.syntax.operands import holders_of, operands_of, target_of
from torchsan.syntax.rewrites import Rewrite, instead_of_writing, unrecorded

LABELS = {
    "split": "the view is one of several that were made at once",
    "no_grad": "the view was made under no_grad",
    "hook": "the view is the input or output of a module with a backward hook",
    "function": "the view was returned by a custom Function",
}
CREATED = {"split": "the views were made here", "no_grad": "the view was made here"}
_SEPARATE = "take each piece as a view of its own, which may be written"


def help_for(write: ast.AST | None, split: ast.AST | None, facts: Facts, module: str | None) -> list[str]:
    """A new tensor comes first, unless the write may have to reach the base or the other views."""
    if facts["reason"] == "no_grad":
        return ["make the view and the write both inside the no_grad block, or both outside it"]
    new_tensor = new_tensor_help(write, module)
    if facts["reason"] == "hook":
        return alternatives(new_tensor, "hook the tensor instead of the module, with `output.register_hook`")
    if facts["reason"] == "function":
        return alternatives(new_tensor, "let the Function return a `.clone()`")
    if write and facts["is_weight_update"]:
        advice = "write under `torch.no_grad()`, to change the parameter"
        return [help_line(advice, unrecorded(code_of(write), write), code_of(write), write)]
    separate = "take each piece by indexing or `narrow`, whose views may be written"
    rewrites = list(separate_views(code_of(split), split, write, facts)) if split else []
    if split and len(rewrites) == 1:
        separate = help_line(*rewrites[0], code_of(split), write)
    if facts["is_base_written"]:
        return [separate]
    if module or (write and any(instead_of_writing(code_of(write), write))):
        return alternatives(new_tensor, separate)
    return alternatives(separate, new_tensor)


def separate_views(code: Code, split: Any, write: ast.AST | None, facts: Facts) -> Iterator[Rewrite]:
    """Make the same views one at a time. `split` is the call, the loop or the unpacking that made them at once."""
    name = callee_of(split)
    if name in ("chunk", "split"):
        options = [_with_tensor_split(code, split, is_even=facts["is_evenly_split"])]
    elif name == "unbind":
        whole, *rest = operands_of(split)
        dim = keyword_of(split, "dim") or next(iter(rest), None)
        options = [_one_by_one(code, split, whole, code.text(dim) if dim else None)]
    else:
        options = [_one_by_one(code, each, each, None) for each in _iterated(statement_of(split), write)]
    yield from (Rewrite(_SEPARATE, changes) for changes in options if changes)


def _iterated(statement: ast.stmt, write: ast.AST | None) -> list[ast.expr]:
    """What the statement loops over or unpacks. Of the arguments of `zip`, the one whose item is written."""
    if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Tuple | ast.List):
        return [] if isinstance(statement.value, ast.Tuple) else [statement.value]
    pairs = list(_loop_pairs(statement.target, statement.iter)) if isinstance(statement, ast.For) else []
    written = {ast.unparse(each) for each in holders_of(target_of(write))}
    return [whole for item, whole in pairs if names_in(item) & written] or [whole for _, whole in pairs]


def _loop_pairs(item: Any, whole: Any) -> Iterator[tuple[ast.expr, ast.expr]]:
    if callee_of(whole) in ("zip", "enumerate") and isinstance(item, ast.Tuple):
        items = item.elts if callee_of(whole) == "zip" else item.elts[1:]
        for pair in zip(items, whole.args, strict=False):
            yield from _loop_pairs(*pair)
    else:
        yield item, whole


def _one_by_one(code: Code, node: ast.expr, whole: ast.expr, dim: str | None) -> list[Change]:
    if any(isinstance(each, ast.Call | ast.BinOp | ast.Starred) for each in ast.walk(whole)):
        return []  # it would be computed again for each piece
    tensor, at = code.tight(whole), code.fresh_name(node, "i")
    if dim is None:
        return code.replace(node, f"[{tensor}[{at}] for {at} in range(len({tensor}))]")
    return code.replace(node, f"[{tensor}.select({dim}, {at}) for {at} in range({tensor}.size({dim}))]")


def _with_tensor_split(code: Code, call: ast.Call, *, is_even: bool) -> list[Change]:
    """`tensor_split` spreads a rest in another way than `chunk`, and takes positions where `split` takes sizes."""
    if not isinstance(call.func, ast.Attribute) or len(operands_of(call)) < 2:
        return []
    size, renamed = operands_of(call)[1], code.rename(call, "tensor_split")
    if call.func.attr == "chunk":
        return renamed if is_even or code.text(size) == "2" else []
    pieces = getattr(getattr(parent_of(call), "targets", [None])[0], "elts", [])
    if any(isinstance(each, ast.Starred) for each in (*pieces, *ast.walk(size))):
        return []
    if isinstance(size, ast.List | ast.Tuple):
        ends = list(itertools.accumulate(map(code.quote_operand, size.elts[:-1]), "{} + {}".format))
    elif pieces and (is_even or isinstance(size, ast.Constant)):
        ends = [code.text(size), *(f"{count} * {code.quote_operand(size)}" for count in range(2, len(pieces)))]
    else:
        return []
    return renamed + code.replace(size, f"[{', '.join(ends)}]")
