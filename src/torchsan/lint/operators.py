"""Arithmetic and comparison operators."""

import ast
import operator
from collections.abc import Callable
from typing import Any

from torchsan.lint import saves
from torchsan.lint.autograd import compute, unknown_result
from torchsan.lint.events import Listener
from torchsan.lint.state import ProgramState
from torchsan.lint.tracking import lose_track, tensors_in
from torchsan.lint.values import Array, AstNode, CallArgs, Const, Instance, ListValue, Number, Tensor, Value, is_none
from torchsan.operators import Save
from torchsan.operators import operator as operator_row

OPERATIONS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.MatMult: "matmul",
    ast.Pow: "pow",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.BitXor: "bitwise_xor",
    ast.LShift: "bitwise_left_shift",
    ast.RShift: "bitwise_right_shift",
}
_COMPARISONS: dict[type[ast.AST], Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def binary(state: ProgramState, symbol: ast.operator, left: Value, right: Value, node: AstNode) -> Value:
    sides = [side for side in (left, right) if isinstance(side, Tensor) and (side.is_tensor or side.history.grad)]
    if sides and not isinstance(left, ListValue) and not (isinstance(left, Const) and isinstance(left.value, str)):
        if isinstance(symbol, ast.Sub):
            state.emit(Listener.on_comparison, left, right, node)
        operation = OPERATIONS[type(symbol)]
        row = saves.for_call(operator_row(operation), CallArgs(node, [left, right]))
        if operation == "div" and left not in sides:  # `2 / x` is `x.reciprocal() * 2`, which does not save `x`
            row = row._replace(saves=(Save(0, 1),), may_save=())
        result = compute(state, operation, [left, right], node, row)
        if operation.startswith("bitwise") and all(side.dtype == "bool" for side in sides):
            result.dtype = "bool"
        elif len(tensors_in([left, right])) == 1 or all(side.repeats for side in tensors_in([left, right])):
            result.repeats = sides[0].repeats
        return result
    if isinstance(left, Number | Const) and isinstance(right, Number | Const):
        is_text = any(isinstance(side, Const) and not isinstance(side.value, int | float) for side in (left, right))
        return Tensor() if is_text else Number()
    if isinstance(left, ListValue) and isinstance(right, ListValue) and isinstance(symbol, ast.Add):
        exact = left.exact and right.exact
        return ListValue([*left.values, *right.values][:32], exact, left.is_tuple, state.point(node), in_order=False)
    result = unknown_result(state, [left, right], node, keeps_graph=True)
    return Array() if isinstance(left, Array) and isinstance(right, Array | Const | Number) else result


def unary(state: ProgramState, value: Value, node: ast.UnaryOp) -> Value:
    if isinstance(node.op, ast.Not):
        if isinstance(value, Tensor):
            lose_track(value)
        return Const(not value.value) if isinstance(value, Const) else Tensor()
    if isinstance(value, Const) and isinstance(value.value, int | float) and isinstance(node.op, ast.USub):
        return Const(-value.value)
    if isinstance(value, Tensor) and (value.is_tensor or value.history.grad):
        is_mask = isinstance(node.op, ast.Invert) and value.dtype == "bool"
        return compute(state, "logical_not" if is_mask else "neg", [value], node)
    return value if isinstance(value, Number | Array) else unknown_result(state, [value], node, keeps_graph=True)


def compare(state: ProgramState, sides: list[Value], node: ast.Compare) -> Value:
    left, *others = sides
    symbol, right = type(node.ops[0]), others[0]
    if len(others) == 1 and symbol in (ast.Is, ast.IsNot):
        is_known = isinstance(left, Const | Instance | ListValue) and is_none(right)
        return Const(is_none(left) == (symbol is ast.Is)) if is_known and state.is_whole else Tensor()
    if len(others) == 1 and symbol in _COMPARISONS:
        if isinstance(left, Const) and isinstance(right, Const):
            try:
                return Const(_COMPARISONS[symbol](left.value, right.value))
            except TypeError:
                return Tensor()
        if any(isinstance(side, Tensor) and side.is_tensor for side in sides):
            state.emit(Listener.on_comparison, left, right, node)
            return compute(state, "eq", sides, node)
    for tensor in tensors_in(sides):
        lose_track(tensor)
    return Array() if isinstance(left, Array) and symbol in _COMPARISONS else Tensor()
