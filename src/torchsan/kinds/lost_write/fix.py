"""Writes to the original, or puts the copy back."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterator
from typing import Any

from torchsan.fix.plan import Choice, FixContext, Plan, Proposal
from torchsan.kinds.duplicate_index.fix import accumulations
from torchsan.operators.families import RESHAPES, TWINS
from torchsan.syntax.code import Change, Code
from torchsan.syntax.nodes import ancestors, block_of, callee_of, is_within, names_in, parent_of, sign_of, statement_of
from torchsan.syntax.operands import is_method_call, operands_of, target_of, without_data
from torchsan.syntax.rebinding import can_rebind
from torchsan.syntax.scopes import variable_of

_SUMMARY = "write to the original"
# What puts a copy's values back, given the original, the copy and the other arguments of the call that made it.
_PUT_BACK = {
    "index_select": "{0}.index_copy_({2}, {1})",
    "gather": "{0}.scatter_({2}, {1})",
    "masked_select": "{0}.masked_scatter_({2}, {1})",
    "take": "{0}.put_({2}, {1})",
    "flip": "{0}.copy_({1}.flip({2}))",
    "diag": "{0}.diagonal({2}).copy_({1})",
} | dict.fromkeys(RESHAPES - {"contiguous"}, "{0}.copy_({1}.view_as({0}))")
_NOT_ALWAYS_ONCE = ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp, ast.Lambda, ast.IfExp, ast.BoolOp
_UNREPEATABLE = re.compile(r"rand|choice|sample|multinomial|bernoulli|permutation|next|pop|_$")


def propose(context: FixContext) -> Iterator[Plan | Choice]:
    """Copying the temporary back says what is meant, whatever the spelling. Neater forms must agree with that."""
    if (created := context.related("created")) is None:
        return
    code, made = created
    statement = statement_of(made)
    original = made.value if isinstance(made, ast.Subscript) else next(iter(operands_of(made)), None)
    if original is None or not isinstance(statement, ast.Expr | ast.Assign | ast.AugAssign | ast.For):
        return
    if any(isinstance(each, _NOT_ALWAYS_ONCE) for each in ancestors(made)):
        return
    # `weight[rows].data.zero_()` is not recorded, and so must its cure not be.
    is_unrecorded = getattr(parent_of(made), "attr", None) in ("data", "detach")
    whole = code.tight(original) + ".data" * is_unrecorded
    if written_back := _written_back(code, made, whole):
        neat = list(_direct_forms(code, made, whole)) if _is_repeatable(made) else []
        neat = neat or list(_single_assignment(code, made, whole))
        reference = Proposal("the original, with the copy written back", written_back)
        if update := _as_update(made):
            # Repeats in the index then show as a finding, where the other forms would lose them silently.
            sign = sign_of(update.op)
            neat = [code.replace(statement, f"{whole}[{_index_of(code, made)}] {sign}= {code.text(update.value)}")]
            yield Plan([Proposal(_SUMMARY, neat[0])], reference)
            yield Plan(accumulations(code, statement, update) if _is_repeatable(made) else [])
        else:
            yield Plan([Proposal(_SUMMARY, changes) for changes in (*neat, written_back)], reference)
        if isinstance(original, ast.Name) and can_rebind(original, made):
            # Backward may need the tensor as it is now.
            copy = code.before(made, f"{original.id} = {original.id}.clone()")
            yield Plan([Proposal("write to the tensor itself, after a copy", copy + each) for each in neat], reference)


def _as_update(made: Any) -> ast.AugAssign | None:
    """`t[i] += v` for `t[i].add_(v)`."""
    call = getattr(statement_of(made), "value", None)
    operator = {"add_": ast.Add(), "sub_": ast.Sub()}.get(callee_of(call) or "")
    if not isinstance(made, ast.Subscript) or not isinstance(call, ast.Call) or operator is None or call.keywords:
        return None
    is_plain = isinstance(parent_of(call), ast.Expr) and len(call.args) == 1 and operands_of(call)[0] is made
    return ast.AugAssign(made, operator, call.args[0]) if is_plain else None


def _is_repeatable(node: ast.AST) -> bool:
    return not any(_UNREPEATABLE.search(callee_of(each) or "") for each in ast.walk(node))


def _put_back(code: Code, made: Any, whole: str, value: str, index: str | None = None) -> str:
    if isinstance(made, ast.Subscript):
        return f"{whole}[{index or _index_of(code, made)}] = {value}"
    others = code.arguments(made, skip=not is_method_call(made))
    return _PUT_BACK.get(callee_of(made) or "", "{0}.copy_({1})").format(whole, value, others)


def _index_of(code: Code, node: ast.Subscript) -> str:
    text = code.source.text[code.source.span(node.value)[1] : code.source.span(node)[1] - 1]
    return text.partition("[")[2].strip()


def _written_back(code: Code, made: Any, whole: str) -> list[Change]:
    statement = statement_of(made)
    if (
        isinstance(statement, ast.Assign)
        and isinstance(name := statement.targets[0], ast.Name)
        and statement.value is made
    ):
        if not _is_repeatable(made):
            return []
        later = block_of(statement)[block_of(statement).index(statement) + 1 :]
        later = list(itertools.takewhile(lambda each: not _rebinds(each, name.id), later))
        users = [each for each in later if name.id in names_in(each)]
        if not users:
            return []
        between = [part for each in later[: later.index(users[-1]) + 1] for part in ast.walk(each)]
        rebound = {each.id for each in between if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
        if rebound & names_in(made) or name.id == whole:
            return []
        return code.after(users[-1], _put_back(code, made, whole, name.id))
    part = code.fresh_name(made, "part")
    lines, index = [f"{part} = {code.text(made)}"], None
    if not _is_repeatable(made):
        if not isinstance(made, ast.Subscript) or isinstance(made.slice, ast.Tuple) or not _is_repeatable(made.value):
            return []
        index = code.fresh_name(made, "index")
        lines = [f"{index} = {code.text(made.slice)}", f"{part} = {code.tight(made.value)}[{index}]"]
    back = code.after(statement, _put_back(code, made, whole, part, index))
    return code.before(statement, *lines) + code.replace(made, part) + back


def _rebinds(statement: ast.stmt, name: str) -> bool:
    variable = variable_of(name, statement)
    return any(is_within(each, statement) and each not in variable.reads for each in variable.bindings)


def _single_assignment(code: Code, made: Any, whole: str) -> Iterator[list[Change]]:
    """`t[i] = b` for `t[i].copy_(b)`, and the like. The index is evaluated once."""
    statement = statement_of(made)
    call = statement.value if isinstance(statement, ast.Expr) else None
    if not isinstance(call, ast.Call) or without_data(next(iter(operands_of(call)), None)) is not made:
        return
    name, values = callee_of(call), operands_of(call)[1:]
    if name in ("copy_", "fill_", "constant_") and len(values) == 1 and not call.keywords:
        value = code.text(values[0])
    elif name in ("zero_", "zeros_", "ones_"):
        value = str(int(name == "ones_"))
    else:
        return
    if isinstance(made, ast.Subscript):
        yield code.replace(statement, _put_back(code, made, whole, value))
    elif name == "copy_" and callee_of(made) in RESHAPES - {"contiguous"}:
        yield code.replace(statement, f"{whole}.copy_({code.tight(values[0])}.reshape_as({whole}))")


def _direct_forms(code: Code, made: Any, whole: str) -> Iterator[list[Change]]:
    yield from _single_assignment(code, made, whole)
    statement, outer = statement_of(made), parent_of(made)
    is_subscript = isinstance(made, ast.Subscript)
    if is_subscript and isinstance(outer, ast.Subscript) and isinstance(outer.ctx, ast.Store):
        first, second = _index_of(code, made), _index_of(code, outer)
        if rest := re.fullmatch(r"(?::|(\.\.\.))\s*,\s*(.*)", second, re.DOTALL):
            yield code.replace(outer, f"{whole}[{first}, {'..., ' * bool(rest[1])}{rest[2]}]")
        elif isinstance(made.slice, ast.Name | ast.Attribute) and not isinstance(outer.slice, ast.Tuple):
            yield code.replace(outer, f"{whole}[{first}[{second}]]")
    if not isinstance(statement, ast.Expr) or not isinstance(call := statement.value, ast.Call):
        return
    if not is_subscript and callee_of(made) not in _PUT_BACK.keys() - RESHAPES and is_within(made, call):
        yield code.replace(made, code.tight(operands_of(made)[0]))  # often the conversion is not needed at all
    if without_data(target_of(call)) is not made:
        return
    name = (callee_of(call) or "")[:-1]
    if is_method_call(call) and operands_of(call)[0] is made and name in TWINS:
        yield code.replace(statement, _put_back(code, made, whole, f"{code.text(made)}.{name}({code.arguments(call)})"))
    yield code.replace(statement, _put_back(code, made, whole, code.text(call)))
