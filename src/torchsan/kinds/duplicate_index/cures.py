"""Recognises `t[i] += v` in its various spellings, and rewrites it so that repeats add up."""

import ast
from typing import NamedTuple

from torchsan.syntax.code import Code, code_of
from torchsan.syntax.help import alternatives, help_line
from torchsan.syntax.nodes import block_of, callee_of, same, statement_of
from torchsan.syntax.operands import assigned_value, holder_of, items_of, operands_of
from torchsan.syntax.rewrites import Rewrite

_SIGNS = {ast.Add: 1, ast.Sub: -1, "add": 1, "add_": 1, "sub": -1, "sub_": -1}


class Known(NamedTuple):
    """What is known of the operands of `t[i] += v`. The more, the shorter the cure."""

    index_is_tensor: bool = False
    """Whether each item of the index is a tensor, slices aside."""
    index_is_flat: bool = False
    index_is_tuple: bool = False
    index_has_slice: bool = False
    amount_is_tensor: bool = False
    """Whether `v` is a tensor with the dtype of `t`."""


class _Term(NamedTuple):
    """One term of a sum. Its sign is 1 or -1."""

    sign: int
    node: ast.expr


def is_update(node: ast.AST | None) -> bool:
    """`t[i] += v`, or the same spelt out. Scaling a row once, however often it is listed, is usually meant."""
    if isinstance(node, ast.AugAssign):
        return type(node.op) in _SIGNS
    if not isinstance(node, ast.Assign):
        return False
    value = node.value
    assigned = assigned_value(value, node) if isinstance(value, ast.Name) else None
    if assigned and statement_of(assigned) in block_of(node):
        value = assigned
    terms = _terms(value)
    return len(terms) > 1 and any(same(each.node, node.targets[0]) for each in terms)


def helps(node: ast.AST | None, known: Known) -> list[str]:
    if not isinstance(node, ast.stmt) or not is_update(node):
        return alternatives(
            "say how the values combine, with `scatter_reduce_` (sum, mean, amax or amin) or `torchsan.at`",
            "remove the repeats from the index, if any one of the values will do",
        )
    cure = accumulate(code_of(node), node, node, known)
    advice = cure.summary
    if not cure.changes:
        advice += ", with `index_add_` or `index_put_(..., accumulate=True)`"
    return alternatives(
        help_line(advice, cure.changes, code_of(node), node),
        "use `torchsan.at(x)[index].add(v)`, which takes any index and returns a new tensor",
    )


def accumulate(code: Code, statement: ast.stmt, update: ast.stmt, known: Known) -> Rewrite:
    """Put an accumulating form of `update` in the statement's place."""
    torch, importing = code.module("torch")
    call = _accumulating_call(code, update, known, torch)
    changes = code.replace(statement, call) if call else []
    if f"{torch}.as_tensor(" in call:
        changes += importing
    return Rewrite("let repeats add up", changes)


def _accumulating_call(code: Code, update: ast.stmt, known: Known, torch: str) -> str:
    target, terms = _target_and_amount(update)
    if not isinstance(target, ast.Subscript) or not terms or isinstance(holder_of(target), ast.Call):
        return ""
    table, amount = code.tight(target.value), _sum_text(code, terms)
    is_number = all(isinstance(each.node, ast.Constant) for each in terms)
    if is_number:
        values = f"{table}.new_tensor({amount})"
    else:
        values = f"{torch}.as_tensor({amount}, dtype={table}.dtype, device={table}.device)"

    def as_tensor(item: ast.expr) -> str:
        if known.index_is_tensor and not isinstance(item, ast.List | ast.Constant):
            return code.text(item)
        return f"{torch}.as_tensor({code.text(item)}, device={table}.device)"

    if known.amount_is_tensor and not is_number:
        values = source = amount
    else:
        source = f"{values}.expand_as({code.text(target)})"
    items = items_of(target.slice)
    if known.index_has_slice and all(map(_may_pick, items)):
        return ""  # a variable holds the slice
    if known.index_is_tuple and not isinstance(target.slice, ast.Tuple):
        is_ready = known.index_is_tensor
        return f"{table}.index_put_({code.text(target.slice)}, {values}, accumulate=True)" if is_ready else ""
    spelt = [code.text(each) for each in items]
    while spelt[-1:] in ([":"], ["..."]) and "..." not in spelt[:-1]:
        del items[-1], spelt[-1]
    if not items or not _may_pick(items[-1]):
        return ""
    if all(map(_may_pick, items)):
        indices = ", ".join(map(as_tensor, items)) if len(items) > 1 else f"{as_tensor(items[0])},"
        return f"{table}.index_put_(({indices}), {values}, accumulate=True)"
    if known.index_is_flat and (set(spelt[:-1]) == {":"} or spelt[:-1] == ["..."]):
        axis = -1 if spelt[0] == "..." else len(spelt) - 1
        return f"{table}.index_add_({axis}, {as_tensor(items[-1])}, {source})"
    return ""


def _may_pick(item: ast.expr) -> bool:
    return not isinstance(item, ast.Slice | ast.Starred) and ast.unparse(item) not in ("...", "None")


def _target_and_amount(update: ast.stmt) -> tuple[ast.expr | None, list[_Term]]:
    """The terms that the statement adds to its target. There are none if it does anything else."""
    if isinstance(update, ast.AugAssign):
        return update.target, [_Term(_SIGNS[type(update.op)], update.value)]
    if not isinstance(update, ast.Assign) or len(update.targets) > 1:
        return None, []
    target, terms = update.targets[0], _terms(update.value)
    own = [each for each in terms if same(each.node, target)]
    is_scaled = any(isinstance(each, ast.keyword) and each.arg == "alpha" for each in ast.walk(update.value))
    if is_scaled or [each.sign for each in own] != [1]:
        return None, []
    return target, [each for each in terms if each not in own]


def _terms(value: ast.expr, sign: int = 1) -> list[_Term]:
    second_sign = _SIGNS.get(type(value.op) if isinstance(value, ast.BinOp) else callee_of(value))
    if second_sign is None or len(operands_of(value)) != 2:
        return [_Term(sign, value)]
    first, second = operands_of(value)
    return _terms(first, sign) + _terms(second, sign * second_sign)


def _sum_text(code: Code, terms: list[_Term]) -> str:
    if [each.sign for each in terms] == [1]:
        return code.text(terms[0].node)
    texts = [code.text(node) if isinstance(node, ast.Constant) else code.tight(node) for _, node in terms]
    rest = [f"{'+' if each.sign > 0 else '-'} {text}" for each, text in zip(terms[1:], texts[1:], strict=True)]
    return " ".join([texts[0] if terms[0].sign > 0 else f"-{texts[0]}", *rest])
