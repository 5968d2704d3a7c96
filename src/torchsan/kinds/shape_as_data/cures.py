"""Reads the constructor's argument, and rewrites the call to say what it means."""

from __future__ import annotations

import ast
from typing import Any

from torchsan.syntax.code import Change, Code, code_of
from torchsan.syntax.help import alternatives, help_line
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.nodes import block_of, parent_of, statement_of
from torchsan.syntax.operands import makes_parameter
from torchsan.syntax.rewrites import Rewrite, with_factory


def as_shape(code: Code, call: ast.Call, use: ast.AST | None = None) -> Rewrite:
    """`use` is what failed for want of that shape. If that is `t[i, j] = v`, the other elements need values too."""
    if isinstance(use, ast.Assign):
        return Rewrite("make a tensor of that shape", with_factory(code, call, "zeros"))
    return Rewrite("make a tensor of that shape, to be filled", with_factory(code, call, "empty"))


def as_data(code: Code, call: Any) -> Rewrite:
    changes: list[Change] = []
    if qualified_name(call.func) in ("torch.Tensor", "torch.FloatTensor"):
        torch, changes = code.module("torch")
        changes += code.replace(call, f"{torch}.tensor({code.arguments(call)}, dtype={torch}.float32)")
    return Rewrite("if these numbers are the data, say so with `torch.tensor`", changes)


def help_for(call: ast.Call, use: ast.AST | None = None, *, is_hint: bool, is_read: bool = False) -> list[str]:
    """`is_read` says that the use computes with the tensor, so that `torch.empty` would not do."""
    code = code_of(call)
    data = help_line(*as_data(code, call), code, call) if is_hint else None
    if is_read:
        advice = "make a tensor of that shape with values in it, as `torch.zeros`, `torch.ones` or `torch.randn` do"
        return alternatives(data, advice)
    return alternatives(data, help_line(*as_shape(code, call, use), code, call))


def may_be_reset_data(call: ast.Call, fill: ast.AST | None) -> bool:
    """Whether numbers that `fill` overwrites may yet be data, as in `Tensor([hits, total])` with a `reset` method."""
    if not isinstance(call.args[0], ast.List):
        return False
    is_filled_at_once = fill is not None and statement_of(fill) in block_of(statement_of(call))
    return is_list_of_literals(call.args[0]) or not (is_filled_at_once or makes_parameter(parent_of(call)))


def is_list_of_literals(argument: ast.expr) -> bool:
    """That is how people write data, even such as they overwrite to try a method out."""
    return isinstance(argument, ast.List) and all(isinstance(each, ast.Constant) for each in argument.elts)
