"""Reads a write in the source, and spells it so that it leaves its target alone."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from torch import Tensor

from torchsan.checks.syntax import (
    callee_of,
    end_of,
    is_method_call,
    is_within,
    keyword_of,
    loops_around,
    operands_of,
    parent_of,
    scope_of,
    start_of,
    statement_of,
    written_by,
)
from torchsan.fix.code import Code, own_nodes, same
from torchsan.fix.draft import Change, line_at
from torchsan.fix.plan import FixContext, Proposal

_VIEW_PROPERTIES = ("data", "T", "mT", "real", "imag")
_OPERATORS = {"iadd": "add", "isub": "sub", "imul": "mul", "itruediv": "truediv"}
# Their namesakes without the underscore do something else.
_WITHOUT_TWIN = frozenset({"resize", "resize_as", "bernoulli", "requires_grad", "detach"})


def is_in_forward(node: ast.AST) -> bool:
    return "forward" in getattr(scope_of(node), "name", "")


def sign_of(operator: ast.operator) -> str:
    return ast.unparse(ast.BinOp(ast.Name("a"), operator, ast.Name("b")))[2:-2]


def is_in_place_call(node: Any) -> bool:
    name = callee_of(node) or ""
    return name.endswith("_") and not name.endswith("__")


def target_of(node: Any) -> ast.expr | None:
    """What a write writes to. In `x.mul_(a).add_(b)` that is `x`, for both calls."""
    target = written_by(node)
    if target is None and isinstance(node, ast.Assign):
        items = (each for target in node.targets for each in getattr(target, "elts", [target]))
        target = next((each for each in items if isinstance(each, ast.Subscript | ast.Attribute)), None)
    while is_in_place_call(target) and operands_of(target):
        target = operands_of(target)[0]
    return target


def whole_chain(node: Any) -> Any:
    """The last call of `x.mul_(a).add_(b)`, given any of them."""
    while isinstance(parent_of(node), ast.Attribute) and is_in_place_call(outer := parent_of(parent_of(node))):
        if outer.func is not parent_of(node):
            break
        node = outer
    return node


def holders_of(target: ast.expr) -> list[ast.expr]:
    """What may hold the tensor in `a.b["x"][0].data`: `a.b`, then `a.b["x"]`, then `a.b["x"][0]`."""
    holders: list[ast.expr] = []
    node: Any = target
    while True:
        if isinstance(node, ast.Subscript):
            is_key = isinstance(node.slice, ast.Name | ast.Constant | ast.UnaryOp)
            holders = [node, *holders] if is_key else []
            node = node.value
        elif isinstance(node, ast.Attribute) and node.attr in _VIEW_PROPERTIES:
            holders, node = [], node.value
        elif is_method_call(node):
            holders, node = [], node.func.value
        else:
            return [node, *holders] if isinstance(node, ast.Name | ast.Attribute) else []


def is_read_after(holder: ast.expr, write: ast.AST) -> bool:
    """Whether a new tensor put in the holder would ever be looked at. If not, the write is meant for an alias."""
    if not isinstance(holder, ast.Name):
        return True
    statement, scope = statement_of(write), scope_of(write)
    loops = []
    for loop in loops_around(write):
        binders = (each for each in ast.walk(loop) if binds(each, holder.id) and not is_within(each, statement))
        if any(start_of(each) < start_of(statement) for each in binders):
            break  # each round starts with another tensor
        loops.append(loop)
    for use in ast.walk(scope):
        if isinstance(use, ast.Name) and use.id == holder.id and isinstance(use.ctx, ast.Load):
            is_elsewhere = scope_of(use) is not scope and isinstance(scope, ast.Module) and not _is_local(use)
            is_later = start_of(use) >= end_of(statement) or any(is_within(use, loop) for loop in loops)
            if (is_later or is_elsewhere) and not is_within(use, statement) and not _is_only_written(use):
                return True
    return False


def binds(node: ast.AST, name: str) -> bool:
    is_store = isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store)
    return is_store and not isinstance(parent_of(node), ast.AugAssign)


def _is_local(use: ast.Name) -> bool:
    return any(getattr(each, "arg", None) == use.id or binds(each, use.id) for each in ast.walk(scope_of(use)))


def _is_only_written(use: ast.Name) -> bool:
    statement = statement_of(use)
    target = target_of(statement.value if isinstance(statement, ast.Expr) else statement)
    return target is not None and holders_of(target)[:1] == [use]


def definition_of(name: ast.expr, write: ast.AST) -> ast.Assign | None:
    """The last plain assignment to this name or attribute, above the write and in its function."""
    assignments = [
        each
        for each in own_nodes(scope_of(write))
        if isinstance(each, ast.Assign)
        and same(each.targets[0], name)
        and end_of(each) <= start_of(statement_of(write))
    ]
    return max(assignments, key=start_of, default=None)


def twins(context: FixContext, code: Code, node: Any) -> Iterator[Proposal]:
    """The same operation, out of place."""
    if context.finding.module and "inplace=True" in context.finding.module:
        built = context.at(context.run.built_at.get(context.finding.module))
        if built and (changes := _flag_off(*built)):
            yield Proposal("build the module with `inplace=False`", changes)
    elif isinstance(node, ast.AugAssign):
        holders = holders_of(node.target)
        if node.target in holders and is_read_after(holders[0], node):
            yield Proposal("compute a new tensor instead of writing", _spelt_out(code, node))
    elif isinstance(node, ast.Call) and (changes := _call_twin(code, node)):
        yield Proposal("compute a new tensor instead of writing", changes)


def copies_first(code: Code, node: Any, copy: str = ".clone()") -> Iterator[Proposal]:
    """The same write, to a copy that takes the target's place."""
    target = target_of(node)
    is_statement = isinstance(node, ast.stmt) or isinstance(parent_of(whole_chain(node)), ast.Expr)
    if target is None:  # a module or a library writes to one of its arguments
        for argument in variables(node.args if isinstance(node, ast.Call) and not is_statement else []):
            yield Proposal(f"hand over a copy of `{code.text(argument)}`", code.append(argument, copy))
    elif not is_statement and keyword_of(node, "out") is None:
        yield Proposal("write to a copy", code.append(target, copy))
    elif (holders := holders_of(target)) and is_read_after(holders[0], node):
        for name in map(code.text, holders[:3]):
            yield Proposal(f"write to a copy of `{name}`", code.before(node, f"{name} = {name}{copy}"))


def variables(nodes: list[ast.expr]) -> list[ast.expr]:
    """Those that may be tensors, looking into lists."""
    flat = [item for each in nodes for item in (each.elts if isinstance(each, ast.List | ast.Tuple) else [each])]
    never = ast.Constant, ast.Slice, ast.Starred, ast.Lambda, ast.JoinedStr, ast.ListComp, ast.GeneratorExp, ast.Dict
    return [each for each in flat if not isinstance(getattr(each, "operand", each), never)]


def _flag_off(code: Code, call: Any) -> list[Change]:
    if not isinstance(call, ast.Call):
        return []
    last = call.args[-1] if call.args else None
    flag = keyword_of(call, "inplace") or (last if _is_flag(last) else None)
    return code.replace(flag, "False") if flag else []


def _is_flag(node: Any) -> bool:
    return getattr(node, "value", None) is True or (node is not None and "inplace" in ast.unparse(node).split("(")[0])


def _spelt_out(code: Code, node: ast.AugAssign) -> list[Change]:
    name, sign = code.text(node.target), sign_of(node.op)
    end, start = code.source.span(node.target)[1], code.source.span(node.value)[0]
    at = code.source.text.index(f"{sign}=", end, start)
    gap = " " * (code.source.text[at - 1] == " ")
    changes = code.splice(at, at + len(sign) + 1, f"={gap}{name}{gap}{sign}")
    has_brackets = "(" in code.source.text[at:start]
    needs_brackets = ast.unparse(ast.BinOp(ast.Name("a"), node.op, node.value)) != f"a {sign} {ast.unparse(node.value)}"
    return changes + (code.wrap(node.value, "(", ")") if needs_brackets and not has_brackets else [])


def _call_twin(code: Code, node: ast.Call) -> list[Change]:
    for argument in node.args:
        if isinstance(argument, ast.Attribute) and argument.attr in _OPERATORS:  # reduce(operator.iadd, ...)
            return code.replace(argument, f"{code.text(argument.value)}.{_OPERATORS[argument.attr]}")
    target, last = target_of(node), whole_chain(node)
    if keyword_of(node, "out") is not None:
        changes = code.drop_keyword(node, "out")
    elif is_in_place_call(node) and target is not None:
        changes, call = [], last
        while call is not target:
            name = (callee_of(call) or "")[:-1]
            if name in _WITHOUT_TWIN or (is_method_call(call) and not hasattr(Tensor, name)):
                return []
            changes += code.rename(call, name)
            call = operands_of(call)[0]
    else:
        changes, target = _flag_off(code, node), next(iter(node.args), None)
    if not changes or target is None:
        return []
    if not isinstance(parent_of(last), ast.Expr) and keyword_of(node, "out") is None:
        return changes
    holders = holders_of(target)
    if target not in holders or not isinstance(parent_of(last), ast.Expr) or not is_read_after(holders[0], node):
        return []
    return code.wrap(last, f"{code.text(target)} = ", "") + changes


def without_data(node: Any) -> Any:
    return node.value if isinstance(node, ast.Attribute) and node.attr == "data" else node


def displacing(context: FixContext) -> list[Proposal]:
    """Out-of-place forms. They hold only if nothing reads the old tensor afterwards."""
    write = context.at(context.finding.location)
    refused = context.run.refused_writes.get(line_at(context.finding.location))
    if write is None:
        return []
    # PyTorch objects to some writes only later, so that no call failed here.
    operation = refused or _spelt_operation(write[1])
    return [replace(each, made_out_of_place=operation) for each in (*twins(context, *write), *copies_first(*write))]


def _spelt_operation(node: Any) -> str:
    if isinstance(node, ast.AugAssign):
        return type(node.op).__name__.lower().replace("mult", "mul")
    return (callee_of(node) or "clone").rstrip("_")
