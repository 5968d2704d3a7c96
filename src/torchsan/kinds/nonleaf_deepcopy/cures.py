"""The rewrites that let the copy succeed: of the deepcopy itself, and of the line that stored the tensor."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any

from torchsan.operators import operator
from torchsan.operators.families import RESHAPES
from torchsan.syntax.code import Code
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.nodes import callee_of
from torchsan.syntax.operands import is_method_call, possible_tensors
from torchsan.syntax.rewrites import Rewrite

_RESHAPING = RESHAPES | {"squeeze", "unsqueeze", "view"}
_PARAMETER = "torch.nn.Parameter", "torch.nn.parameter.Parameter"


def copied_by(call: ast.AST | None) -> ast.expr | None:
    """The argument, if this is a plain call of `copy.deepcopy`."""
    if isinstance(call, ast.Call) and qualified_name(call.func) == "copy.deepcopy" and len(call.args) == 1:
        return call.args[0]
    return None


def cloned(code: Code, call: ast.AST, *, is_whole: bool, keeps_graph: bool) -> Iterator[Rewrite]:
    """`clone` in place of deepcopy. If what is copied only holds tensors, it is tried as a dict and then as a list."""
    if (copied := copied_by(call)) is None:
        return
    summary, clone = ("copy it with its graph", ".clone()") if keeps_graph else ("copy the values", ".detach().clone()")
    source, item, key = code.tight(copied), code.fresh_name(call, "t"), code.fresh_name(call, "k")
    if is_whole:
        yield Rewrite(summary, code.replace(call, source + clone))
    else:
        yield Rewrite(summary, code.replace(call, f"{{{key}: {item}{clone} for {key}, {item} in {source}.items()}}"))
        yield Rewrite(summary, code.replace(call, f"[{item}{clone} for {item} in {source}]"))


def stored_value(store: Any) -> ast.expr | None:
    """What an assignment or an `append` stores. None for `self.last = y = ...`, whose other target needs the graph."""
    if isinstance(store, ast.Assign) and len(store.targets) > 1:
        return None
    call = store.value if isinstance(store, ast.Expr) else store
    if isinstance(call, ast.Call):
        return call.args[-1] if call.args else None
    return getattr(store, "value", None)


def stores_the_tensor_itself(store: Any, path: str) -> bool:
    """Whether the stored value is the tensor at the end of the path, and not a tuple or a record that holds it."""
    call: Any = store.value if isinstance(store, ast.Expr) else store
    target: Any = store.targets[0] if isinstance(store, ast.Assign) else None
    if isinstance(target, ast.Attribute):
        return path.endswith(f".{target.attr}")
    if isinstance(target, ast.Subscript) or callee_of(call) == "append":
        container: Any = target.value if target else getattr(call.func, "value", call.func)
        name = re.escape(ast.unparse(container).rpartition(".")[2])
        return re.search(rf"\b{name}\[[^\[]*\]$", path) is not None
    return False


def stored_without_graph(code: Code, store: ast.AST, path: str) -> Iterator[Rewrite]:
    """Detach what is stored. Where that may be a tuple of tensors, there is a rewrite for each reading."""
    summary, value = "store it without its graph", stored_value(store)
    if value is None:
        return
    if changes := [change for each in _tensors_of(value) for change in code.append(each, ".detach()")]:
        yield Rewrite(summary, changes)
    if not isinstance(value, ast.Tuple | ast.List) and not stores_the_tensor_itself(store, path):
        item = code.fresh_name(value, "t")
        yield Rewrite(summary, code.wrap(value, f"tuple({item}.detach() for {item} in ", ")"))


def _tensors_of(value: ast.expr) -> list[ast.expr]:
    """`y` for `y if keep else None`, and for `(y, 0)`."""
    if isinstance(value, ast.IfExp):
        return _tensors_of(value.body) + _tensors_of(value.orelse)
    return possible_tensors([value])


def computed_inside_parameter(code: Code, store: ast.AST) -> Iterator[Rewrite]:
    """`nn.Parameter(w * 0.1)` for `nn.Parameter(w) * 0.1`, which is no parameter, so that no optimizer gets it."""
    value = stored_value(store)
    call = _parameter_in(value)
    if value is not None and call is not None and call is not value:
        (start, end), (call_start, call_end) = code.source.span(value), code.source.span(call)
        computed = code.source.text[start:call_start] + code.tight(call.args[0]) + code.source.text[call_end:end]
        arguments = ", ".join([computed, *map(code.text, call.keywords)])
        summary = "compute inside `nn.Parameter`, or no optimizer gets the tensor"
        yield Rewrite(summary, code.replace(value, f"{code.text(call.func)}({arguments})"))


def _parameter_in(node: Any) -> ast.Call | None:
    """The call of `nn.Parameter` that this expression only scales, shifts, reshapes or converts.

    Anything else, such as a mask or a sigmoid, may be meant to apply at each step.
    """
    if isinstance(node, ast.BinOp) and isinstance(node.right, ast.Constant):
        return _parameter_in(node.left)
    if isinstance(node, ast.BinOp) and isinstance(node.left, ast.Constant):
        return _parameter_in(node.right)
    if is_method_call(node) and (node.func.attr in _RESHAPING or operator(node.func.attr).is_conversion):
        return _parameter_in(node.func.value)
    is_parameter = isinstance(node, ast.Call) and qualified_name(node.func) in _PARAMETER and len(node.args) == 1
    return node if is_parameter else None
