"""A graph is cut where it should go on."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any, NamedTuple

from torchsan.fix.comparison import Extent
from torchsan.fix.plan import AS_WRITTEN, Choice, FixContext, Plan, Proposal
from torchsan.syntax.code import Code
from torchsan.syntax.nodes import (
    callee_of,
    end_of,
    is_within,
    own_nodes,
    parent_of,
    same,
    scope_of,
    start_of,
    statement_of,
)
from torchsan.syntax.operands import is_method_call, operands_of

_REWRAPPING = ("tensor", "as_tensor", "new_tensor", "Tensor", "FloatTensor", "DoubleTensor", "Variable", "Parameter")
_WRAPPERS = (*_REWRAPPING, "deepcopy", "detach", "clone", "requires_grad_")


class Rewrap(NamedTuple):
    """A statement that puts a computed tensor's values into a parameter or buffer."""

    statement: ast.stmt
    holder: ast.expr
    value: ast.expr


def rewrap_in(statement: Any) -> Rewrap | None:
    holder: Any
    value: Any
    if isinstance(statement, ast.Assign) and len(statement.targets) == 1:
        holder, value = statement.targets[0], statement.value
        if isinstance(holder, ast.Subscript) and ast.unparse(holder.slice) in (":", "..."):
            holder = holder.value
        elif getattr(holder, "attr", None) != "data" and callee_of(value) != "Parameter":
            return None
    elif isinstance(statement, ast.Expr) and callee_of(statement.value) == "copy_":
        holder, value = (*operands_of(statement.value), None)[:2]
    else:
        return None
    holder = holder.value if getattr(holder, "attr", None) == "data" else holder
    return (
        Rewrap(statement, holder, _unwrapped(value)) if value and isinstance(holder, ast.Name | ast.Attribute) else None
    )


def _unwrapped(node: Any) -> Any:
    while True:
        if isinstance(node, ast.Attribute) and node.attr == "data":
            node = node.value
        elif callee_of(node) in ("detach", "clone", "requires_grad_") and is_method_call(node):
            node = node.func.value
        elif callee_of(node) in _WRAPPERS and node.args:
            node = node.args[0]
        else:
            return node


def direct_uses(context: FixContext, code: Code, rewrap: Rewrap) -> Iterator[Proposal]:
    """Let the rest of the function use the computed tensor, in place of the holder of its values."""
    statement, holder, value = rewrap
    outer = parent_of(statement)
    is_guard = isinstance(outer, ast.With) and "no_grad" in ast.unparse(outer.items[0])
    whole = outer if is_guard and len(outer.body) == 1 else statement
    later = [each for each in own_nodes(scope_of(statement)) if start_of(each) >= end_of(whole)]
    reads = [each for each in later if same(each, holder) and isinstance(each.ctx, ast.Load)]
    name = value.id if isinstance(value, ast.Name) else code.fresh_name(statement, getattr(holder, "attr", "value"))
    if any(getattr(each, "id", None) == name and isinstance(each.ctx, ast.Store) for each in later):
        return
    changes = [change for each in reads for change in code.replace(each, name)]
    owner = getattr(holder, "value", None)
    calls = [each for each in later if isinstance(each, ast.Call) and owner and same(each.func, owner)]
    for call in (each for each in calls if not each.keywords):
        torch, importing = code.module("torch")
        weights = f'{{"{getattr(holder, "attr", "")}": {name}}}'
        inputs = code.text(call.args[0]) if len(call.args) == 1 else f"({code.arguments(call)})"
        changes += importing + code.replace(
            call, f"{torch}.func.functional_call({code.text(owner)}, {weights}, {inputs})"
        )
    if not changes:
        return
    naming = "" if isinstance(value, ast.Name) else f"{name} = {code.text(value)}"
    if _is_read_elsewhere(context, rewrap, reads):  # those readers still get the values
        store = code.replace(statement, f"{code.text(holder)}.data = {name}.detach().clone()")
        changes += (code.before(whole, naming) if naming else []) + store
    else:
        changes += code.replace(whole, naming) if naming else code.remove(whole)
    yield Proposal("use the computed tensor itself", changes + code.unused_imports(statement, value))


def _is_read_elsewhere(context: FixContext, rewrap: Rewrap, replaced: list[Any]) -> bool:
    field = "attr" if isinstance(rewrap.holder, ast.Attribute) else "id"
    return any(
        getattr(each, field, None) == getattr(rewrap.holder, field) and isinstance(each.ctx, ast.Load)
        for code in context.codes()
        for each in ast.walk(code.tree)
        if hasattr(each, "ctx") and each not in replaced and not is_within(each, rewrap.statement)
    )


def propose(context: FixContext) -> Iterator[Plan | Choice]:
    if (rewrapped := context.at(context.finding.location)) is None:
        return
    code, node = rewrapped
    outer = parent_of(node)
    proposals = []
    if callee_of(node) in _REWRAPPING and node.args:
        value = _unwrapped(node.args[0])
        torch, importing = code.module("torch")
        if callee_of(node) != "Parameter":
            forms = [_stacked(code, value, torch), f"{torch}.cat({code.text(value)})"]
            proposals = [
                Proposal("join the tensors with their graphs", importing + code.replace(node, each)) for each in forms
            ]
        if not isinstance(value, ast.List | ast.ListComp | ast.Tuple):
            is_alone = isinstance(outer, ast.Assign | ast.Return)
            itself = code.replace(node, code.text(value) if is_alone else code.tight(value))
            proposals.insert(0, Proposal("use the computed tensor itself", itself))
    if rewrap := rewrap_in(statement_of(node)):
        proposals += direct_uses(context, code, rewrap)
    yield Plan(proposals, AS_WRITTEN, Extent.FIRST_LOSS, must_change_gradients=True)


def _stacked(code: Code, node: ast.expr, torch: str) -> str:
    if not isinstance(node, ast.List | ast.Tuple):
        return f"{torch}.stack({code.text(node)})"

    def item(each: ast.expr) -> str:
        if isinstance(each, ast.List | ast.Tuple):
            return _stacked(code, each, torch)
        if isinstance(number := getattr(each, "operand", each), ast.Constant) and model is not None:
            return f"{model}.new_tensor({code.text(each)})" if number.value else f"{model}.new_zeros(())"
        return code.text(each)

    root: Any = node
    while isinstance(parent_of(root), ast.List | ast.Tuple):
        root = parent_of(root)
    items = (each for row in ast.walk(root) if isinstance(row, ast.List | ast.Tuple) for each in row.elts)
    model = next((code.tight(each) for each in items if isinstance(each, ast.Name | ast.Call | ast.Attribute)), None)
    return f"{torch}.stack([{', '.join(map(item, node.elts))}])"
