"""Recognises a test that was made before, on values that cannot have changed since."""

import ast
from collections.abc import Callable, Hashable

from torchsan.lint.values import Condition, Const, DictValue, Imported, Instance, Number, Tensor, Value

Lookup = Callable[[str], Value]

_NEGATIONS: dict[type[ast.AST], type[ast.AST]] = {ast.IsNot: ast.Is, ast.NotEq: ast.Eq, ast.NotIn: ast.In}
PURE_METHODS = ("find", "startswith", "endswith", "lower", "upper", "get")  # of strings and dicts
_PURE = ("builtins.isinstance", "builtins.hasattr", "builtins.getattr", "torch.cuda.is_available")


class _MayChange(Exception):
    """The expression may give another value each time."""


def condition_of(test: ast.expr, lookup: Lookup) -> Condition | None:
    """What holds if this test, which has just been evaluated, is true. None if nothing can be said."""
    holds = True
    while isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        test, holds = test.operand, not holds
    try:
        if isinstance(test, ast.Compare) and len(test.ops) == 1:
            symbol = type(test.ops[0])
            sides = [_key(side, lookup) for side in (test.left, *test.comparators)]
            return Condition((_NEGATIONS.get(symbol, symbol), *sides), holds != (symbol in _NEGATIONS))
        return Condition(_key(test, lookup), holds)
    except _MayChange:
        return None


def _key(node: ast.AST, lookup: Lookup) -> Hashable:
    """Equal for two expressions that give the same value."""
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.Name | ast.Attribute):
        owner = _value(node.value, lookup) if isinstance(node, ast.Attribute) else None
        key = _key_of_value(_value(node, lookup))
        return (key, _key_of_value(owner)) if isinstance(owner, Tensor) else key
    if isinstance(node, ast.Subscript) and isinstance(_value(node.value, lookup), DictValue):
        return _key_of_value(_value(node, lookup))
    if isinstance(node, ast.Call):
        callee = _value(node.func, lookup)
        if isinstance(node.func, ast.Attribute) and node.func.attr in PURE_METHODS and not node.keywords:
            return node.func.attr, tuple([_key(part, lookup) for part in (node.func.value, *node.args)])
        if not (isinstance(callee, Imported) and callee.name in _PURE):
            raise _MayChange
    elif not isinstance(node, _COMPOUND):
        raise _MayChange
    parts = [part for part in ast.iter_child_nodes(node) if not isinstance(part, ast.expr_context)]
    keys = [_key(part, lookup) if isinstance(part, ast.expr) else type(part).__name__ for part in parts]
    return type(node).__name__, tuple(keys)


_COMPOUND = (ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Subscript, ast.Tuple, ast.List)


def _key_of_value(value: Value | None) -> Hashable:
    if isinstance(value, Const):
        return repr(value.value)
    if isinstance(value, Imported):
        return Imported, value.name
    if isinstance(value, Tensor):
        return value, value.changes, len(value.storage.writes)
    if isinstance(value, Number | Instance):
        return value
    raise _MayChange


def _value(node: ast.AST, lookup: Lookup) -> Value | None:
    if isinstance(node, ast.Name):
        return lookup(node.id)
    owner = _value(node.value, lookup) if isinstance(node, ast.Attribute | ast.Subscript) else None
    if isinstance(node, ast.Attribute):
        if isinstance(owner, Imported):
            return owner.member(node.attr)
        return (owner.attrs or {}).get(node.attr) if isinstance(owner, Instance | Tensor) else None
    if isinstance(node, ast.Subscript) and isinstance(owner, DictValue):
        return owner.entries.get(getattr(node.slice, "value", ""))
    return None
