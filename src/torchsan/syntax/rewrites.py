"""The rewrites that several kinds share. Each gives the changes to make, or none where it does not apply.

The smallest ones are methods of `Code`: `code.append(node, ".clone()")`, and `code.module("torch")` for an import.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any, NamedTuple

from torchsan.operators import layer, operator
from torchsan.syntax.code import Change, Code
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.index import imports_of
from torchsan.syntax.nodes import (
    ancestors,
    callee_of,
    is_within,
    keyword_of,
    parent_of,
    sign_of,
    statement_of,
)
from torchsan.syntax.operands import (
    is_in_place_call,
    is_method_call,
    operands_of,
    possible_tensors,
    target_of,
    whole_chain,
)
from torchsan.syntax.rebinding import can_rebind, tensor_holders
from torchsan.syntax.scopes import variable_of

_IN_PLACE_OPERATORS = frozenset({"iadd", "isub", "imul", "itruediv"})
_LEGACY_DTYPES = {
    "Tensor": None,
    "FloatTensor": None,
    "DoubleTensor": "float64",
    "HalfTensor": "float16",
    "BFloat16Tensor": "bfloat16",
    "LongTensor": "int64",
    "IntTensor": "int32",
    "ShortTensor": "int16",
    "CharTensor": "int8",
    "ByteTensor": "uint8",
    "BoolTensor": "bool",
}
_NAMESPACES = {"torch": "torch", "torch.nn.functional": "F"}


class Rewrite(NamedTuple):
    """Changes, with what they do in a few words: `Proposal(*rewrite)`, or `help_line(*rewrite, code, marked)`."""

    summary: str
    changes: list[Change]


def out_of_place(code: Code, write: Any, *, is_verified: bool = False) -> list[Change]:
    """Compute a new tensor: for `x += y`, a whole chain `x.mul_(a).add_(b)`, `inplace=True` and `out=x`.

    `is_verified` says that a run will judge the edit. Then a variable is assigned to even if another may wait for the
    write, and so is `a[i]`, which cures a list but not a tensor.
    """

    def is_assignable(target: ast.expr) -> bool:
        holders = tensor_holders(target, write)
        is_holder = target in (holders if is_verified else holders[:1])
        return is_holder and can_rebind(holders[0], write, is_verified=is_verified)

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
        changes = _without_underscores(code, last, target)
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
    owner, _, name = (qualified_name(call.func) or "").rpartition(".")
    row = layer(name) or operator(name)
    flag = keyword_of(call, "inplace")
    if flag is None and owner.startswith("torch.nn") and row.inplace_position is not None:
        flag = next(iter(call.args[row.inplace_position :]), None)
    return code.replace(flag, "False") if flag else []


def _spelt_out(code: Code, node: ast.AugAssign) -> list[Change]:
    name, sign = code.text(node.target), sign_of(node.op)
    end, start = code.source.span(node.target)[1], code.source.span(node.value)[0]
    at = code.source.text.index(f"{sign}=", end, start)
    gap = " " if code.source.text[at - 1] == " " else ""
    changes = code.splice(at, at + len(sign) + 1, f"={gap}{name}{gap}{sign}")
    has_brackets = "(" in code.source.text[at:start]
    needs_brackets = ast.unparse(ast.BinOp(ast.Name("a"), node.op, node.value)) != f"a {sign} {ast.unparse(node.value)}"
    return changes + (code.wrap(node.value, "(", ")") if needs_brackets and not has_brackets else [])


def _without_underscores(code: Code, call: Any, target: ast.expr) -> list[Change]:
    changes = []
    while call is not target:
        name = callee_of(call) or ""
        # A function that was imported by name has no owner here, and its twin would need another import.
        owner = qualified_name(getattr(call.func, "value", None)) or ""
        namespace = "Tensor" if is_method_call(call) else _NAMESPACES.get(owner)
        if not operator(name).has_twin or namespace not in operator(name).namespaces:
            return []
        changes += code.rename(call, name[:-1])
        call = operands_of(call)[0]
    return changes


def writes_to_a_copy(code: Code, write: Any, copy: str = ".clone()", *, is_verified: bool = False) -> Iterator[Rewrite]:
    """The same write, to a copy that takes the target's place. The likeliest rewrite comes first."""
    target = target_of(write)
    is_statement = isinstance(write, ast.stmt) or isinstance(parent_of(whole_chain(write)), ast.Expr)
    if target is None:  # a module or a library writes to one of its arguments
        for argument in possible_tensors(write.args if isinstance(write, ast.Call) and not is_statement else []):
            yield Rewrite(f"hand over a copy of `{code.text(argument)}`", code.append(argument, copy))
    elif not is_statement and keyword_of(write, "out") is None:
        yield Rewrite("write to a copy", code.append(target, copy))
    elif (holders := tensor_holders(target, write)) and can_rebind(holders[0], write, is_verified=is_verified):
        for name in map(code.text, holders[:3]):
            yield Rewrite(f"write to a copy of `{name}`", code.before(write, f"{name} = {name}{copy}"))


def instead_of_writing(code: Code, write: Any, *, is_verified: bool = False) -> Iterator[Rewrite]:
    """The ways to get the same values and leave the target alone, the neatest first."""
    if changes := out_of_place(code, write, is_verified=is_verified):
        yield Rewrite("make a new tensor", changes)
    yield from writes_to_a_copy(code, write, is_verified=is_verified)


def under_no_grad(code: Code, node: ast.AST) -> list[Change]:
    """Put the node's statement under `torch.no_grad()`, and import torch if need be."""
    torch, importing = code.module("torch")
    changes = code.under(statement_of(node), f"{torch}.no_grad()")
    return importing + changes if changes else []


def unrecorded(code: Code, write: ast.AST) -> list[Change]:
    """The same for a write that is a whole statement. The result of any other is used, and would lose its graph."""
    is_statement = isinstance(write, ast.Assign | ast.AugAssign) or isinstance(parent_of(whole_chain(write)), ast.Expr)
    return under_no_grad(code, write) if is_statement else []


def deep_copied(code: Code, node: Any) -> list[Change]:
    """`copy.deepcopy` around an expression, or in place of its `copy.copy`, with the import if need be."""
    is_shallow = isinstance(node, ast.Call) and qualified_name(node.func) == "copy.copy"
    if is_shallow and isinstance(node.func, ast.Attribute):
        return code.rename(node, "deepcopy")
    function, importing = _deepcopy_in(code, node)
    if function is None:
        return []
    return importing + (code.replace(node.func, function) if is_shallow else code.wrap(node, f"{function}(", ")"))


def _deepcopy_in(code: Code, near: ast.AST) -> tuple[str | None, list[Change]]:
    for statement in imports_of(code.tree):
        if isinstance(statement, ast.ImportFrom) and statement.module == "copy":
            names = {each.name: each.asname or each.name for each in statement.names}
            importing = [] if "deepcopy" in names else code.wrap(statement.names[-1], "", ", deepcopy")
            return names.get("deepcopy", "deepcopy"), importing
    module, importing = code.module("copy")
    if variable_of(module, near).bindings_that(_is_no_import):
        return None, []  # a variable hides the module
    return f"{module}.deepcopy", importing


def _is_no_import(binding: ast.AST) -> bool:
    return not isinstance(parent_of(binding), ast.Import)


def with_factory(code: Code, call: Any, factory: str) -> list[Change]:
    """Call a factory such as "zeros" for `empty`, `new` or a legacy constructor, with the same dtype and device."""
    if not isinstance(call, ast.Call):
        return []
    if callee_of(call) in ("new", "new_empty") and is_method_call(call):
        return code.rename(call, f"new_{factory}")
    module, _, name = (qualified_name(call.func) or "").rpartition(".")
    if module not in ("torch", "torch.cuda") or name not in ("empty", "empty_like", *_LEGACY_DTYPES):
        return []
    torch, importing = code.module("torch")
    options = [f"dtype={torch}.{_LEGACY_DTYPES[name]}"] if _LEGACY_DTYPES.get(name) else []
    if module == "torch.cuda" and keyword_of(call, "device") is None:
        options.append('device="cuda"')
    function = f"{torch}.{factory}_like" if name == "empty_like" else f"{torch}.{factory}"
    if not options:
        return importing + code.replace(call.func, function)
    return importing + code.replace(call, f"{function}({', '.join([code.arguments(call), *options])})")
