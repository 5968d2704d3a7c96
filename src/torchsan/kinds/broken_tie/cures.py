"""The rewrites that tie two parameters."""

from __future__ import annotations

import ast

from torchsan.kinds.broken_tie import Facts
from torchsan.syntax.code import Change, Code
from torchsan.syntax.nodes import ancestors, callee_of, chain_end, is_within, parent_of, statement_of
from torchsan.syntax.operands import is_method_call, makes_parameter, without_data
from torchsan.syntax.rewrites import Rewrite

TIE_AGAIN = "tie them again afterwards"
_RETURNING_THE_MODULE = frozenset(
    {"to", "to_empty", "cpu", "cuda", "float", "double", "half", "bfloat16", "train", "eval", "requires_grad_"}
)


def tie_again(code: Code, call: ast.AST, facts: Facts) -> Rewrite:
    """Assign each parameter to the places that it has left, in new lines after the call."""
    module = _name_of_module(call) if facts["ties"] else None
    if module is None:
        return Rewrite(TIE_AGAIN, [])
    lines = facts["ties"].replace("{0}", code.text(module)).split("; ")
    return Rewrite(TIE_AGAIN, code.after(call, *lines))


def is_optional(tie: ast.AST | None, call: ast.AST | None) -> bool:
    """Whether the tie stands under a condition that the call does not. New lines there would tie every model."""
    conditions = (each for each in ancestors(tie) if isinstance(each, ast.If | ast.Match)) if tie else ()
    return any(call is None or not is_within(call, each) for each in conditions)


def _name_of_module(call: ast.AST) -> ast.expr | None:
    """What holds the module once the statement has run: the receiver, or the variable that gets the result."""
    statement, chain = statement_of(call), chain_end(call)
    if not isinstance(statement, ast.Expr | ast.Assign) or not is_method_call(call):
        return None
    if callee_of(call) not in (*_RETURNING_THE_MODULE, "load_state_dict"):
        return None
    receiver = call.func.value  # type: ignore[attr-defined]
    while is_method_call(receiver) and receiver.func.attr in _RETURNING_THE_MODULE:
        receiver = receiver.func.value
    if parent_of(chain) is not statement:
        return None
    if not any(isinstance(each, ast.Call) for each in ast.walk(receiver)):
        return receiver if isinstance(receiver, ast.expr) else None
    while is_method_call(chain) and chain.func.attr in _RETURNING_THE_MODULE:  # type: ignore[attr-defined]
        chain = chain.func.value  # type: ignore[attr-defined]
    return statement.targets[0] if isinstance(statement, ast.Assign) and chain is receiver else None


def tie_by_assignment(code: Code, tie: ast.AST) -> list[Change]:
    """`a.weight = b.weight`, in place of `a.weight.data = b.weight.data` or `a.weight = Parameter(b.weight)`."""
    statement = statement_of(tie)
    if not isinstance(statement, ast.Assign) or len(statement.targets) > 1:
        return []
    value = statement.value.args[0] if makes_parameter(statement.value) else statement.value  # type: ignore[attr-defined]
    target, value = without_data(statement.targets[0]), without_data(value)
    if not isinstance(target, ast.Attribute) or not isinstance(value, ast.Attribute) or value.attr in ("T", "mT"):
        return []
    return code.replace(statement, f"{code.text(target)} = {code.text(value)}")
