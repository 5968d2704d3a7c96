"""Where source switches gradients off."""

from __future__ import annotations

import ast

from torchsan.syntax.caching import cached
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.nodes import ancestors

_SWITCHES = ("no_grad", "inference_mode", "set_grad_enabled")


def is_switch(node: ast.AST) -> bool:
    """True for `torch.no_grad()` and its like, and for a bare `torch.no_grad`, which is a decorator too."""
    name = qualified_name(getattr(node, "func", node)) or ""
    return name.startswith("torch.") and name.rpartition(".")[2] in _SWITCHES


@cached
def lasting_switches(module: ast.AST) -> list[ast.expr]:
    """Each `torch.set_grad_enabled(False)` that is a statement of its own, and so stays in force."""
    calls = (each.value for each in ast.walk(module) if isinstance(each, ast.Expr))
    return [each for each in calls if is_switch(each) and ast.unparse(each).endswith("set_grad_enabled(False)")]


def switch_around(node: ast.AST) -> ast.expr | None:
    """The innermost such `with` item around the node, or such a decorator of its function."""
    for each in ancestors(node):
        if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef):
            return next(filter(is_switch, each.decorator_list), None)
        if isinstance(each, ast.With):
            for item in each.items:
                if is_switch(item.context_expr):
                    return item.context_expr
    return None
