"""Gives the target, or what is read, memory of its own."""

import ast
from collections.abc import Sequence

from torchsan.syntax.code import Code, code_of
from torchsan.syntax.help import help_line
from torchsan.syntax.nodes import callee_of, keyword_of
from torchsan.syntax.operands import items_of, operands_of
from torchsan.syntax.rewrites import Rewrite

EXPANDING = frozenset({"broadcast_to", "expand", "expand_as"})
"""They repeat one tensor along an axis by giving it a stride of 0."""
EXPANDED_HERE = "this repeats the same memory, and copies nothing"


def clone_expansion(code: Code, expansion: ast.AST) -> Rewrite:
    changes = code.append(expansion, ".clone()") if callee_of(expansion) in EXPANDING else []
    return Rewrite("give each element its own memory", changes)


def clone_inputs(code: Code, inputs: Sequence[ast.expr]) -> Rewrite:
    return Rewrite("read from a copy", [change for each in inputs for change in code.append(each, ".clone()")])


def expansion_help(expansion: ast.AST | None, write: ast.AST | None) -> str:
    if expansion is None or not (cure := clone_expansion(code_of(expansion), expansion)).changes:
        return "give each element its own memory, with a `.clone()` of the whole tensor where it is made"
    return help_line(*cure, code_of(expansion), write)


def inputs_help(inputs: Sequence[ast.expr], write: ast.AST | None) -> str:
    if write is None or not inputs:
        return "read from a `.clone()` of the source or index that shares memory with the target"
    return help_line(*clone_inputs(code_of(write), inputs), code_of(write), write)


def sources_of(write: ast.AST | None) -> dict[int | str, ast.expr]:
    """What a write reads besides its target, by the position or keyword at which PyTorch gets it."""
    if isinstance(write, ast.AugAssign):
        return {1: write.value}
    if isinstance(write, ast.Assign):
        return {2: write.value} if _subscript_of(write) else {}
    if not isinstance(write, ast.Call) or any(isinstance(each, ast.Starred) for each in write.args):
        return {}
    sources: dict[int | str, ast.expr] = dict(enumerate(operands_of(write)))
    if keyword_of(write, "out") is None:
        sources.pop(0, None)
    return sources | {each.arg: each.value for each in write.keywords if each.arg and each.arg != "out"}


def indices_of(write: ast.AST | None) -> list[ast.expr]:
    """`i` and `j`, for `x[i, j] = v`."""
    target = _subscript_of(write)
    return items_of(target.slice) if target else []


def _subscript_of(write: ast.AST | None) -> ast.Subscript | None:
    targets = write.targets if isinstance(write, ast.Assign) else [getattr(write, "target", None)]
    return targets[0] if len(targets) == 1 and isinstance(targets[0], ast.Subscript) else None
