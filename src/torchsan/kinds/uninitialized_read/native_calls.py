"""Whether the source shows that a new tensor was given to code whose writes cannot be traced, such as a CUDA extension.

Such a kernel is usually noticed by the values that it leaves. But a GPU's allocator often hands back a block that still
holds the same answer from the last run.
"""

from __future__ import annotations

import ast
import builtins
import inspect
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor

from torchsan.syntax.nodes import callee_of, end_of, is_within, loops_around, scope_of, start_of, statement_of
from torchsan.syntax.running import node_of
from torchsan.trace.sites import CallSite, Instruction

_NEVER_FILL = frozenset({"append", "appendleft", "extend", "format", "insert", "register_buffer", "save_for_backward"})
"""Methods of lists, strings, modules and `ctx` that take a tensor and do not fill it."""
_DEEPEST = 3


def was_given_to_native_code(made: CallSite, names: Mapping[str, Any], now: Instruction | None) -> bool:
    """`names` are the globals of the function that made the tensor. `now` is where that is, unless it has returned."""
    node = node_of(made)
    statement = statement_of(node) if node else None
    if not isinstance(statement, ast.Assign):
        return False
    targets = (each for target in statement.targets for each in getattr(target, "elts", [target]))
    current = node_of(now) if now else None

    def has_run(call: ast.Call) -> bool:
        if current is None or any(
            is_within(call, loop) and not is_within(statement, loop) for loop in loops_around(current)
        ):
            return start_of(call) > start_of(statement)
        return start_of(statement) < start_of(call) and (end_of(call) <= start_of(current) or _is_inside(call, current))

    calls = [each for each in ast.walk(scope_of(statement)) if isinstance(each, ast.Call) and has_run(each)]
    return any(_may_fill(call, ast.unparse(target), names, _DEEPEST) for target in targets for call in calls)


def _is_inside(call: ast.Call, current: ast.AST) -> bool:
    return call is not current and is_within(call, current)


def _may_fill(call: ast.Call, tensor: str, names: Mapping[str, Any], depth: int) -> bool:
    if ast.unparse(call.func) == f"{tensor}.data_ptr":
        return True
    places = list(_places_of(tensor, call))
    if not places:
        return False
    callee = _resolve(call.func, names)
    if callee is None:
        return callee_of(call) not in _NEVER_FILL and not hasattr(Tensor, callee_of(call) or "")
    module = getattr(callee, "__module__", None) or ""
    if module == "builtins" or (module.partition(".")[0] == "torch" and not hasattr(callee, "overloads")):
        return False  # an operator from `torch.ops` need not declare its writes
    return not inspect.isfunction(callee) or not depth or _passes_on(callee, places, depth - 1)


def _places_of(tensor: str, call: ast.Call) -> Iterator[int | str | None]:
    for place, argument in (*enumerate(call.args), *((each.arg, each.value) for each in call.keywords)):
        while ast.unparse(argument) != tensor and isinstance(argument, ast.Subscript):
            argument = argument.value
        if ast.unparse(argument) == tensor:
            yield place


def _resolve(node: ast.expr, names: Mapping[str, Any]) -> Any:
    """What a global name, or an attribute of a module, stands for. None where only running would tell."""
    if isinstance(node, ast.Name):
        return names.get(node.id, getattr(builtins, node.id, None))
    owner = _resolve(node.value, names) if isinstance(node, ast.Attribute) else None
    return vars(owner).get(node.attr) if isinstance(node, ast.Attribute) and inspect.ismodule(owner) else None


def _passes_on(function: Any, places: list[int | str | None], depth: int) -> bool:
    code = function.__code__
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(code)))
    except (OSError, SyntaxError):
        return True
    positional = dict(enumerate(code.co_varnames[: code.co_argcount]))
    parameters = [(positional.get(each) if isinstance(each, int) else each) or "*" for each in places]
    calls = [each for each in ast.walk(tree) if isinstance(each, ast.Call)]
    return any(
        name not in code.co_varnames or any(_may_fill(call, name, function.__globals__, depth) for call in calls)
        for name in parameters
    )
