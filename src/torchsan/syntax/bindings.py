"""Where a variable gets its value: from an assignment, a loop, or a call of its function."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from torchsan.syntax.nodes import ancestors, callee_of, keyword_of, names_in, parent_of, statement_of
from torchsan.syntax.operands import assignments_among, is_method_call


def value_given_to(target: ast.AST) -> ast.expr | None:
    """The right side of the assignment that has this target."""
    return next((value for each, value in assignments_among([statement_of(target)]) if each is target), None)


def iterable_of(name: ast.AST) -> ast.expr | None:
    """`olds` for an `old` in `for old, new in zip(olds, news)`, or in the body of that loop."""
    if not isinstance(name, ast.Name):
        return None
    for outer in ancestors(name):
        for loop in getattr(outer, "generators", [outer] if isinstance(outer, ast.For) else []):
            for target, iterable in _columns(loop.target, loop.iter):
                if name.id in names_in(target):
                    return iterable
    return None


def _columns(target: Any, iterable: Any) -> Iterator[tuple[ast.expr, ast.expr]]:
    parts = getattr(target, "elts", [])
    if callee_of(iterable) == "zip" and len(parts) == len(iterable.args):
        for part, each in zip(parts, iterable.args, strict=True):
            yield from _columns(part, each)
    elif callee_of(iterable) == "enumerate" and len(parts) == 2 and iterable.args:
        yield from _columns(parts[1], iterable.args[0])
    else:
        yield target, iterable


def argument_for(parameter: ast.arg, call: Any) -> ast.expr | None:
    """What the call passes for this parameter. None unless it names the parameter's function."""
    function = parent_of(parent_of(parameter))
    if callee_of(call) != getattr(function, "name", ""):
        return None
    is_static = "staticmethod" in map(ast.unparse, function.decorator_list)
    is_bound = isinstance(parent_of(function), ast.ClassDef) and is_method_call(call) and not is_static
    arguments = [call.func.value, *call.args] if is_bound else call.args
    for each, argument in zip([*function.args.posonlyargs, *function.args.args], arguments, strict=False):
        if isinstance(argument, ast.Starred):
            break
        if each is parameter:
            found: ast.expr = argument
            return found
    return keyword_of(call, parameter.arg)
