"""Keeps the result, or makes the call in place."""

import ast
from typing import Any

from torchsan.operators import is_tensor_method, operator
from torchsan.syntax.code import Change, Code
from torchsan.syntax.nodes import callee_of, sign_of
from torchsan.syntax.operands import holders_of, is_in_place_call, is_method_call, operands_of, without_data
from torchsan.syntax.rebinding import can_rebind


def in_place(code: Code, call: Any) -> list[Change]:
    """Let a dropped call or operation change its first operand: `x.add_(1)` for `x.add(1)` and `torch.add(x, 1)`."""
    if isinstance(call, ast.BinOp):
        return code.replace(call, f"{code.text(call.left)} {sign_of(call.op)}= {code.text(call.right)}")
    name = f"{callee_of(call)}_"
    if is_in_place_call(call) or not operands_of(call):
        return []
    if is_method_call(call):
        return code.rename(call, name) if is_tensor_method(name) else []
    if is_tensor_method(name):
        return code.replace(call, f"{code.tight(call.args[0])}.{name}({code.arguments(call, skip=1)})")
    has_twin = isinstance(call.func, ast.Attribute) and "F" in operator(name).in_place_namespaces
    return code.rename(call, name) if has_twin else []


def keep_result(code: Code, call: Any) -> list[Change]:
    """Assign a dropped result to its first operand: `x = x.add(1)`."""
    receiver = next(iter(operands_of(call)), None)
    holders = holders_of(receiver)
    if not holders or not (isinstance(receiver, ast.Subscript) or without_data(receiver) in holders):
        return []
    if receiver is holders[0] and not can_rebind(holders[0], call):
        return []
    return code.wrap(call, f"{code.text(receiver)} = ", "")
