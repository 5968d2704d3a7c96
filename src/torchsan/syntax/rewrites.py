"""The rewrites that several kinds share. Each gives the changes to make, or none where it does not apply.

The smallest ones are methods of `Code`: `code.append(node, ".clone()")`, and `code.module("torch")` for an import.
"""

from __future__ import annotations

import ast
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

from torchsan.syntax.code import Change, Code, code_of
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.liveness import later_reads
from torchsan.syntax.nodes import (
    ancestors,
    callee_of,
    is_within,
    keyword_of,
    parent_of,
    scope_of,
    sign_of,
    statement_of,
)
from torchsan.syntax.operands import (
    holders_of,
    is_in_place_call,
    is_method_call,
    operands_of,
    possible_tensors,
    target_of,
    whole_chain,
)
from torchsan.syntax.scopes import variable_of

_IN_PLACE_OPERATORS = frozenset({"iadd", "isub", "imul", "itruediv"})


class Rewrite(NamedTuple):
    """Changes, with what they do in a few words: `Proposal(*rewrite)`, or `help_line(*rewrite, code, marked)`."""

    summary: str
    changes: list[Change]


def can_rebind(holder: ast.expr, write: ast.AST) -> bool:
    """Whether a new tensor put in the holder would ever be looked at. If not, the write is meant for an alias."""
    if not isinstance(holder, ast.Name):
        return True
    statement, variable = statement_of(write), variable_of(holder.id, write)
    if isinstance(variable.scope, ast.Module) and scope_of(write) is variable.scope:
        if code_of(write).source.cell is not None and not _is_loop_variable(variable.bindings):
            return True  # the cell that reads it may not be written yet
    elif not any(is_within(each, scope_of(write)) for each in variable.bindings):
        return False  # an assignment would make it local
    reads = later_reads(holder.id, statement)
    return any(not is_within(each, statement) and not _is_only_written(each) for each in reads)


def _is_loop_variable(bindings: list[Any]) -> bool:
    return any(isinstance(statement_of(each), ast.For) for each in bindings)


def _is_only_written(use: ast.Name) -> bool:
    statement = statement_of(use)
    return holders_of(target_of(statement.value if isinstance(statement, ast.Expr) else statement))[:1] == [use]


def out_of_place(code: Code, write: Any, twins: Container[str], *, items: bool = False) -> list[Change]:
    """Compute a new tensor: for `x += y`, a whole chain `x.mul_(a).add_(b)`, `inplace=True` and `out=x`.

    `twins` holds the methods, such as `add`, that do out of place what their namesakes with an underscore do.
    With `items`, `a[i]` is assigned to as well. That cures a list but not a tensor, so only a run can judge it.
    """

    def is_assignable(target: ast.expr) -> bool:
        holders = holders_of(target)
        return target in (holders if items else holders[:1]) and can_rebind(holders[0], write)

    if isinstance(write, ast.AugAssign):
        return _spelt_out(code, write) if is_assignable(write.target) else []
    if not isinstance(write, ast.Call):
        return []
    for argument in write.args:
        if isinstance(argument, ast.Attribute) and argument.attr in _IN_PLACE_OPERATORS:  # reduce(operator.iadd, ...)
            return code.replace(argument, f"{code.text(argument.value)}.{argument.attr[1:]}")
    target, last, has_out = target_of(write), whole_chain(write), keyword_of(write, "out") is not None
    if has_out:
        changes = code.drop_keyword(write, "out")
    elif is_in_place_call(write) and target is not None:
        changes = _without_underscores(code, last, target, twins)
    else:
        changes = inplace_off(code, write) or inplace_off(code, write.func)  # as in `nn.ReLU(True)(x)`
        target = next(iter(write.args), None)
    if not changes or target is None:
        return []
    if not isinstance(parent_of(last), ast.Expr):
        is_written_again = any(is_within(last, each) for each in map(target_of, ancestors(last)) if each)
        return [] if has_out or is_written_again else changes
    return code.wrap(last, f"{code.text(target)} = ", "") + changes if is_assignable(target) else []


def inplace_off(code: Code, call: Any) -> list[Change]:
    """Turn the `inplace` flag of a function or of a layer's constructor off."""
    if not isinstance(call, ast.Call):
        return []
    flag = keyword_of(call, "inplace") or next(filter(_is_flag, call.args[-1:]), None)
    return code.replace(flag, "False") if flag else []


def _is_flag(node: ast.expr) -> bool:
    return getattr(node, "value", None) is True or "inplace" in ast.unparse(node).split("(")[0]


def _spelt_out(code: Code, node: ast.AugAssign) -> list[Change]:
    name, sign = code.text(node.target), sign_of(node.op)
    end, start = code.source.span(node.target)[1], code.source.span(node.value)[0]
    at = code.source.text.index(f"{sign}=", end, start)
    gap = " " if code.source.text[at - 1] == " " else ""
    changes = code.splice(at, at + len(sign) + 1, f"={gap}{name}{gap}{sign}")
    has_brackets = "(" in code.source.text[at:start]
    needs_brackets = ast.unparse(ast.BinOp(ast.Name("a"), node.op, node.value)) != f"a {sign} {ast.unparse(node.value)}"
    return changes + (code.wrap(node.value, "(", ")") if needs_brackets and not has_brackets else [])


def _without_underscores(code: Code, call: Any, target: ast.expr, twins: Container[str]) -> list[Change]:
    changes = []
    while call is not target:
        name = (callee_of(call) or "")[:-1]
        # `torch.nn.init.normal` writes too, and a function that was imported by name would need another import.
        module = qualified_name(getattr(call.func, "value", None))
        if name not in twins and module != "torch.nn.functional" and not name.startswith("_foreach_"):
            return []
        if not is_method_call(call) and module not in ("torch", "torch.nn.functional"):
            return []
        changes += code.rename(call, name)
        call = operands_of(call)[0]
    return changes


def writes_to_a_copy(code: Code, write: Any, copy: str = ".clone()") -> Iterator[Rewrite]:
    """The same write, to a copy that takes the target's place. The likeliest rewrite comes first."""
    target = target_of(write)
    is_statement = isinstance(write, ast.stmt) or isinstance(parent_of(whole_chain(write)), ast.Expr)
    if target is None:  # a module or a library writes to one of its arguments
        for argument in possible_tensors(write.args if isinstance(write, ast.Call) and not is_statement else []):
            yield Rewrite(f"hand over a copy of `{code.text(argument)}`", code.append(argument, copy))
    elif not is_statement and keyword_of(write, "out") is None:
        yield Rewrite("write to a copy", code.append(target, copy))
    elif (holders := holders_of(target)) and can_rebind(holders[0], write):
        for name in map(code.text, holders[:3]):
            yield Rewrite(f"write to a copy of `{name}`", code.before(write, f"{name} = {name}{copy}"))


def under_no_grad(code: Code, node: ast.AST) -> list[Change]:
    """Put the node's statement under `torch.no_grad()`, and import torch if need be."""
    torch, importing = code.module("torch")
    return importing + code.under(statement_of(node), f"{torch}.no_grad()")
