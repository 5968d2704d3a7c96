"""Reads the constructor's argument, and rewrites the call to say what it means."""

from __future__ import annotations

import ast
from typing import Any

from torchsan.syntax.code import Change, Code
from torchsan.syntax.help import alternatives, help_line
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.rewrites import Rewrite, with_factory


def as_shape(code: Code, call: ast.Call) -> Rewrite:
    return Rewrite("make a tensor of that shape, to be filled", with_factory(code, call, "empty"))


def as_data(code: Code, call: Any) -> Rewrite:
    changes: list[Change] = []
    if qualified_name(call.func) in ("torch.Tensor", "torch.FloatTensor"):
        torch, changes = code.module("torch")
        changes += code.replace(call, f"{torch}.tensor({code.arguments(call)}, dtype={torch}.float32)")
    return Rewrite("if these numbers are the data, say so with `torch.tensor`", changes)


def help_for(code: Code, call: ast.Call, *, is_hint: bool) -> list[str]:
    rewrites = [as_data(code, call), as_shape(code, call)] if is_hint else [as_shape(code, call)]
    return alternatives(*(help_line(*each, code, call) for each in rewrites))


def is_list_of_literals(argument: ast.expr) -> bool:
    """That is how people write data, even such as they overwrite to try a method out."""
    return isinstance(argument, ast.List) and all(isinstance(each, ast.Constant) for each in argument.elts)
