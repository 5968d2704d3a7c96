"""The rewrites that let the gradient flow on to the original tensor."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from torchsan.kinds.detached_copy.copies import LISTS, is_cut, is_written, makes_tensor, unwrapped
from torchsan.kinds.detached_copy.rewraps import USE_IT, Rewrap, direct_uses, rewrap_in
from torchsan.syntax.code import Change, Code, code_of
from torchsan.syntax.help import help_line
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.liveness import Test, find_later_reads
from torchsan.syntax.nodes import (
    callee_of,
    is_within,
    parent_of,
    same,
    scope_of,
    statement_of,
)
from torchsan.syntax.operands import operands_of
from torchsan.syntax.rewrites import Rewrite

Join = Literal["stack", "cat"]
_JOIN_THEM = "join the tensors with their graphs"


def help_for(copy: ast.AST | None, rewrites: Iterable[Rewrite], *, is_parameter: bool, is_list: bool) -> list[str]:
    """The first of the rewrites that fits into a line of help, or else advice."""
    if copy is not None:
        for rewrite in rewrites:
            if (line := help_line(*rewrite, code_of(copy), copy)) != rewrite.summary:
                return [line]
    if is_list:
        return [f"{_JOIN_THEM}, by `torch.stack` or by assigning them into `torch.zeros(...)`"]
    if is_parameter:
        return [
            f"{USE_IT}; only the weights that it is computed from need to be parameters",
            "to give it to a layer, use `torch.func.functional_call`, or its function in `torch.nn.functional`",
        ]
    return [f"{USE_IT}, with no new tensor around it and no `detach()`, `.data`, `item()` or `numpy()` on the way"]


def cures(code: Code, copy: Any, join: Join | None, files: Iterable[Code] | None = None) -> Iterator[Rewrite]:
    """For the node that makes the copy, the neatest first. If it is given a list, `join` can join the items."""
    rewrap = rewrap_in(statement_of(copy))
    if rewrap is None or is_within(copy, rewrap.value):
        if makes_tensor(copy):
            yield from _without_new_tensor(code, copy, join)
    elif not isinstance(rewrap.value, (*LISTS, ast.ListComp)) and join is None:
        if _is_only_parameter_of_its_name(rewrap) and not is_cut(rewrap.value):
            yield Rewrite(USE_IT, code.replace(statement_of(copy).value, code.text(rewrap.value)))
        yield from direct_uses(code, rewrap, files)


# A new tensor around the computed one


def _without_new_tensor(code: Code, call: ast.Call, join: Join | None) -> Iterator[Rewrite]:
    value, conversion = unwrapped(call.args[0]), _conversion(code, call)
    if join is None and not isinstance(value, (*LISTS, ast.ListComp)) and not is_cut(value):
        suffix = conversion + (".clone()" if _is_written_later(call) else "")
        is_alone = isinstance(parent_of(call), ast.Assign | ast.Return) and not suffix
        changes = code.replace(call, code.text(value) if is_alone else code.tight(value) + suffix)
        yield Rewrite(USE_IT, changes + _without_requires_grad(code, call))
    elif join is not None:
        torch, importing = code.module("torch")
        if joined := _joined(code, value, torch, join):
            changes = importing + code.replace(call, joined + conversion)
            yield Rewrite(_JOIN_THEM, changes + _without_requires_grad(code, call))


def _conversion(code: Code, call: ast.Call) -> str:
    """What gives a tensor the dtype and the device that this constructor would give it."""
    options = [code.text(each) for each in call.keywords if each.arg in ("dtype", "device")]
    conversion = f".to({', '.join(options)})" if options else ""
    if callee_of(call) == "new_tensor":
        return f".to({code.text(operands_of(call)[0])}){conversion}"
    return ".double()" if callee_of(call) == "DoubleTensor" else conversion


def _joined(code: Code, items: ast.expr, torch: str, join: Join) -> str | None:
    if isinstance(items, ast.ListComp):
        if isinstance(items.elt, (*LISTS, ast.ListComp)) or is_cut(items.elt):
            return None
        return f"{torch}.{join}({code.text(items)})"
    if not isinstance(items, LISTS):
        return None if is_cut(items) else f"{torch}.{join}({code.text(items)})"
    entries = list(_entries(items))
    if any(isinstance(each, ast.ListComp) or is_cut(unwrapped(each)) for each in entries):
        return None
    first = next((code.tight(unwrapped(each)) for each in entries if not _is_number(each)), None)

    def text(node: ast.expr) -> str:
        if isinstance(node, LISTS):
            function = "stack" if any(isinstance(each, LISTS) for each in node.elts) else join
            return f"{torch}.{function}([{', '.join(map(text, node.elts))}])"
        if _is_number(node):
            return f"{first}.new_tensor({code.text(node) if join == 'stack' else f'[{code.text(node)}]'})"
        return code.text(unwrapped(node))

    return first and text(items)


def _entries(node: ast.expr) -> Iterator[ast.expr]:
    if isinstance(node, LISTS):
        for each in node.elts:
            yield from _entries(each)
    else:
        yield node


def _is_number(node: ast.expr) -> bool:
    return isinstance(getattr(node, "operand", node), ast.Constant)


def _later_uses(call: ast.Call, test: Test) -> Iterator[ast.Name]:
    """Those of the variable to which the call's statement assigns."""
    statement = statement_of(call)
    name = getattr(statement.targets[0], "id", None) if isinstance(statement, ast.Assign) else None
    return find_later_reads(name, statement, test) if name else iter(())


def _is_written_later(call: ast.Call) -> bool:
    """Then the copy also keeps the write away from the original."""
    return bool(is_written(call)) or any(_later_uses(call, is_written))


def _without_requires_grad(code: Code, call: ast.Call) -> list[Change]:
    """`loss.requires_grad = True` let backward run on the copy. On a tensor with a graph it raises."""
    return [change for use in _later_uses(call, _sets_requires_grad) for change in code.remove(statement_of(use))]


def _sets_requires_grad(use: ast.Name) -> bool:
    flag = parent_of(use)
    return getattr(flag, "attr", None) == "requires_grad" and isinstance(flag.ctx, ast.Store)


def _is_only_parameter_of_its_name(rewrap: Rewrap) -> bool:
    """Whether `holder = nn.Parameter(value)` could assign a plain tensor, which a module's parameter refuses."""
    statement, holder, _ = rewrap
    if not isinstance(statement, ast.Assign) or statement.targets[0] is not holder:
        return False
    if not isinstance(holder, ast.Attribute):
        return True
    method = scope_of(statement)
    owner = parent_of(method)
    if not isinstance(owner, ast.ClassDef) or [qualified_name(each) for each in owner.bases] != ["torch.nn.Module"]:
        return False
    nodes = [each for each in ast.walk(owner) if each is not holder]
    is_set_elsewhere = any(same(each, holder) and isinstance(getattr(each, "ctx", None), ast.Store) for each in nodes)
    is_registered = any(isinstance(each, ast.Constant) and each.value == holder.attr for each in nodes)
    is_own = any(ast.unparse(holder.value) == each.arg for each in method.args.args[:1])
    return is_own and method.name != "__init__" and not is_set_elsewhere and not is_registered
