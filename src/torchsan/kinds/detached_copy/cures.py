"""The rewrites that let the gradient flow on to the original tensor."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from torchsan.syntax.code import Change, Code, code_of
from torchsan.syntax.help import help_line
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.liveness import later_reads
from torchsan.syntax.nodes import (
    ancestors,
    block_of,
    callee_of,
    chain_end,
    is_within,
    own_nodes,
    parent_of,
    same,
    scope_of,
    statement_of,
)
from torchsan.syntax.operands import is_method_call, operands_of, without_data, written_by
from torchsan.syntax.rewrites import Rewrite

Join = Literal["stack", "cat"]
TO_PYTHON = frozenset({"item", "numpy", "tolist"})
"""The methods that take a tensor's values out of PyTorch."""

_TENSOR_MAKERS = ("torch.tensor", "torch.as_tensor", "torch.Tensor", "torch.autograd.Variable")
_PARAMETER_MAKERS = ("torch.nn.Parameter", "torch.nn.parameter.Parameter")
_LISTS = ast.List, ast.Tuple
_USE_IT = "use the computed tensor itself"
_JOIN_THEM = "join the tensors with their graphs"


class Rewrap(NamedTuple):
    """A statement that puts a computed tensor's values into a parameter or buffer, as `holder.data = value` does."""

    statement: ast.stmt
    holder: ast.expr
    value: ast.expr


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
            f"{_USE_IT}; only the weights that it is computed from need to be parameters",
            "to give it to a layer, use `torch.func.functional_call`, or its function in `torch.nn.functional`",
        ]
    return [f"{_USE_IT}, with no new tensor around it and no `detach()`, `.data`, `item()` or `numpy()` on the way"]


def cures(code: Code, copy: Any, join: Join | None, files: Iterable[Code] | None = None) -> Iterator[Rewrite]:
    """For the node that makes the copy, the neatest first. If it is given a list, `join` can join the items."""
    rewrap = rewrap_in(statement_of(copy))
    if rewrap is None or is_within(copy, rewrap.value):
        if _makes_tensor(copy):
            yield from _without_new_tensor(code, copy, join)
    elif not isinstance(rewrap.value, (*_LISTS, ast.ListComp)) and join is None:
        if _is_only_parameter_of_its_name(rewrap) and not _is_cut(rewrap.value):
            yield Rewrite(_USE_IT, code.replace(statement_of(copy).value, code.text(rewrap.value)))
        yield from direct_uses(code, rewrap, files)


def _makes_tensor(node: Any) -> bool:
    name = qualified_name(getattr(node, "func", None)) or ""
    is_typed = name.startswith("torch.") and name.endswith(("FloatTensor", "DoubleTensor"))
    return (name in _TENSOR_MAKERS or is_typed or callee_of(node) == "new_tensor") and bool(node.args)


def _makes_parameter(node: Any) -> bool:
    return qualified_name(getattr(node, "func", None)) in _PARAMETER_MAKERS and bool(node.args)


def _unwrapped(node: Any) -> Any:
    """`x` for `nn.Parameter(copy.deepcopy(x.detach()))`."""
    if without_data(node) is not node:
        return _unwrapped(node.value)
    if callee_of(node) in ("detach", "clone", "requires_grad_", *TO_PYTHON) and is_method_call(node):
        return _unwrapped(node.func.value)
    is_copy = qualified_name(getattr(node, "func", None)) in ("copy.deepcopy", "torch.clone", "torch.detach")
    if (is_copy and node.args) or _makes_tensor(node) or _makes_parameter(node):
        return _unwrapped(node.args[0])
    return node


def _is_cut(value: ast.expr) -> bool:
    """Whether a cut is left that unwrapping did not reach, as in `x.detach().view(-1)` or `a.item() + b.item()`."""
    for node in ast.walk(value):
        is_detached = callee_of(node) == "detach" or without_data(node) is not node
        if callee_of(node) in TO_PYTHON or (is_detached and is_within(value, chain_end(node))):
            return True
    return False


# A new tensor around the computed one


def _without_new_tensor(code: Code, call: ast.Call, join: Join | None) -> Iterator[Rewrite]:
    value, conversion = _unwrapped(call.args[0]), _conversion(code, call)
    if join is None and not isinstance(value, (*_LISTS, ast.ListComp)) and not _is_cut(value):
        suffix = conversion + (".clone()" if _is_written_later(call) else "")
        is_alone = isinstance(parent_of(call), ast.Assign | ast.Return) and not suffix
        changes = code.replace(call, code.text(value) if is_alone else code.tight(value) + suffix)
        yield Rewrite(_USE_IT, changes + _without_requires_grad(code, call))
    elif join is not None:
        torch, importing = code.module("torch")
        if joined := _joined(code, value, torch, join):
            changes = importing + code.replace(call, joined + conversion)
            yield Rewrite(_JOIN_THEM, changes + _without_requires_grad(code, call))


def _conversion(code: Code, call: ast.Call) -> str:
    """What gives a tensor the dtype and the device that this constructor would give it."""
    if options := [code.text(each) for each in call.keywords if each.arg in ("dtype", "device")]:
        return f".to({', '.join(options)})"
    return ".double()" if callee_of(call) == "DoubleTensor" else ""


def _joined(code: Code, items: ast.expr, torch: str, join: Join) -> str | None:
    if isinstance(items, ast.ListComp):
        if isinstance(items.elt, (*_LISTS, ast.ListComp)) or _is_cut(items.elt):
            return None
        return f"{torch}.{join}({code.text(items)})"
    if not isinstance(items, _LISTS):
        return None if _is_cut(items) else f"{torch}.{join}({code.text(items)})"
    entries = list(_entries(items))
    if any(isinstance(each, ast.ListComp) or _is_cut(_unwrapped(each)) for each in entries):
        return None
    first = next((code.tight(_unwrapped(each)) for each in entries if not _is_number(each)), None)

    def text(node: ast.expr) -> str:
        if isinstance(node, _LISTS):
            function = "stack" if any(isinstance(each, _LISTS) for each in node.elts) else join
            return f"{torch}.{function}([{', '.join(map(text, node.elts))}])"
        if _is_number(node):
            return f"{first}.new_tensor({code.text(node) if join == 'stack' else f'[{code.text(node)}]'})"
        return code.text(_unwrapped(node))

    return first and text(items)


def _entries(node: ast.expr) -> Iterator[ast.expr]:
    if isinstance(node, _LISTS):
        for each in node.elts:
            yield from _entries(each)
    else:
        yield node


def _is_number(node: ast.expr) -> bool:
    return isinstance(getattr(node, "operand", node), ast.Constant)


def _later_uses(call: ast.Call) -> list[ast.Name]:
    """Those of the variable to which the call's statement assigns."""
    statement = statement_of(call)
    name = getattr(statement.targets[0], "id", None) if isinstance(statement, ast.Assign) else None
    return later_reads(name, statement) if name else []


def _is_written_later(call: ast.Call) -> bool:
    """Then the copy also keeps the write away from the original."""
    for use in call, *_later_uses(call):
        for write in ancestors(use):
            target = written_by(write)
            if target is not None and is_within(use, target) and callee_of(write) != "requires_grad_":
                return True
    return False


def _without_requires_grad(code: Code, call: ast.Call) -> list[Change]:
    """`loss.requires_grad = True` let backward run on the copy. On a tensor with a graph it raises."""
    flags = [parent_of(use) for use in _later_uses(call) if getattr(parent_of(use), "attr", None) == "requires_grad"]
    return [change for flag in flags if isinstance(flag.ctx, ast.Store) for change in code.remove(statement_of(flag))]


# A parameter or buffer that takes the computed values


def rewrap_in(statement: Any) -> Rewrap | None:
    """For `holder.data = value`, `holder[:] = value`, `holder.copy_(value)` and `holder = nn.Parameter(value)`."""
    if isinstance(statement, ast.Assign) and len(statement.targets) == 1:
        holder, value = statement.targets[0], statement.value
        if isinstance(holder, ast.Subscript) and ast.unparse(holder.slice) in (":", "..."):
            holder = holder.value
        elif without_data(holder) is holder and not _makes_parameter(value):
            return None
    elif isinstance(statement, ast.Expr) and callee_of(statement.value) == "copy_":
        if not is_method_call(statement.value) or len(operands_of(statement.value)) < 2:
            return None
        holder, value = operands_of(statement.value)[:2]
    else:
        return None
    holder = without_data(holder)
    return Rewrap(statement, holder, _unwrapped(value)) if isinstance(holder, ast.Name | ast.Attribute) else None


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


def direct_uses(code: Code, rewrap: Rewrap, files: Iterable[Code] | None = None) -> Iterator[Rewrite]:
    """Let the rest of the block use the computed tensor, in place of the holder of its values.

    The copy is removed if nothing else in the program's `files` reads the holder. The last rewrite keeps it.
    Without `files` the changes are as few as can be, to fit into a line of help.
    """
    statement, holder, value = rewrap
    if _is_cut(value) or any(same(each, holder) for each in ast.walk(value)):
        return  # for an update of the holder, only the author knows whether it should build up from step to step
    whole = _with_its_no_grad(statement)
    rest = block_of(whole)[block_of(whole).index(whole) + 1 :]
    later = [each for each in own_nodes(scope_of(statement)) if any(is_within(each, outer) for outer in rest)]
    name = value.id if isinstance(value, ast.Name) else code.fresh_name(statement, getattr(holder, "attr", "value"))
    stored = [ast.unparse(each) for each in later if isinstance(getattr(each, "ctx", None), ast.Store)]
    if name in stored or ast.unparse(holder) in stored:
        return
    reads = [each for each in later if same(each, holder)]
    calls = [each for each in later if _calls_owner(each, holder) and not each.keywords]
    changes = [change for each in reads for change in code.replace(each, name)]
    for call in calls:
        torch, importing = code.module("torch")
        weights = f'{{"{getattr(holder, "attr", "")}": {name}}}'
        is_single = len(call.args) == 1 and not isinstance(call.args[0], ast.Starred | ast.Tuple)
        inputs = code.text(call.args[0]) if is_single else f"({code.arguments(call)}{',' if call.args else ''})"
        changes += importing
        changes += code.replace(call, f"{torch}.func.functional_call({code.text(call.func)}, {weights}, {inputs})")
    if not changes or any(is_within(each, call) for each in (*reads, *calls) for call in calls if each is not call):
        return
    if files is not None:
        changes += code.unused_imports(statement, value)
    elif isinstance(value, ast.Name):
        yield Rewrite(_USE_IT, changes)
        return
    naming = None if isinstance(value, ast.Name) else f"{name} = {code.text(value)}"
    if not _is_read_elsewhere(rewrap, [*reads, *calls], files or [code]):
        yield Rewrite(_USE_IT, changes + (code.replace(whole, naming) if naming else code.remove(whole)))
    given: Any = getattr(statement, "value", None)
    if _makes_parameter(given):
        changes += code.replace(given.args[0], f"{name}.detach().clone()")
    else:
        changes += code.replace(statement, f"{code.text(holder)}.data = {name}.detach().clone()")
    yield Rewrite(_USE_IT, (code.before(whole, naming) if naming else []) + changes)


def _with_its_no_grad(statement: ast.stmt) -> ast.stmt:
    """The `with torch.no_grad():` around the statement, if that holds nothing else."""
    outer = parent_of(statement)
    is_alone = isinstance(outer, ast.With) and len(outer.body) == len(outer.items) == 1
    is_no_grad = is_alone and qualified_name(getattr(outer.items[0].context_expr, "func", None)) == "torch.no_grad"
    return outer if is_no_grad else statement


def _calls_owner(node: ast.AST, holder: ast.expr) -> bool:
    """As `layer(x)` does for `layer.weight`."""
    return isinstance(node, ast.Call) and isinstance(holder, ast.Attribute) and same(node.func, holder.value)


def _is_read_elsewhere(rewrap: Rewrap, replaced: list[Any], files: Iterable[Code]) -> bool:
    field = "attr" if isinstance(rewrap.holder, ast.Attribute) else "id"

    def reads_holder(node: Any) -> bool:
        is_namesake = getattr(node, field, None) == getattr(rewrap.holder, field)
        return (is_namesake and isinstance(node.ctx, ast.Load)) or _calls_owner(node, rewrap.holder)

    reads = (each for code in files for each in ast.walk(code.tree) if reads_holder(each))
    return any(each not in replaced and not is_within(each, rewrap.statement) for each in reads)
