"""Finds indexed writes that hit one element twice."""

import ast
from collections.abc import Sequence

from torchsan.kinds.duplicate_index import KIND
from torchsan.lint.rule import Rule, related
from torchsan.lint.values import Const, ListValue, Number, Tensor, Value, integer


class DuplicateIndex(Rule):
    """Reports a literal index that repeats, and a sum through indices that can repeat."""

    kind = KIND

    def before_indexed_write(self, target: Tensor, index: Sequence[Value], value: Value, operation: str) -> None:
        if operation not in ("copy", "fill", "add", "sub"):
            return
        point, is_plain = self.state.point(self.state.statement), isinstance(value, Const | Number)
        adds = operation in ("add", "sub") or _adds_to_itself(point.node)
        picks = [item for item in index if not isinstance(item, Const | Number)]
        lists = [
            [integer(member) for member in item.values] for item in picks if isinstance(item, ListValue) and item.exact
        ]
        cause = None
        if lists and len(lists) == len(picks) and len(set(map(len, lists))) == 1:
            elements = list(zip(*lists, strict=True))
            if any(None in element for element in elements) or len(set(elements)) == len(elements):
                return
            if not (adds or (isinstance(value, Tensor) and value.has_axes)):
                return
        elif adds and picks and all(isinstance(item, Tensor) and item.repeats for item in picks):
            cause = next(item.repeats for item in picks if isinstance(item, Tensor))
        else:
            return
        advice = "remove the repeats, or say which value wins with `scatter_reduce_`"
        node = point.node
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Subscript):
            advice = "count every repeat with `index_add_`"
            if len(picks) == len(index) and not lists:
                parts = node.target.slice.elts if isinstance(node.target.slice, ast.Tuple) else [node.target.slice]
                indices = ", ".join(point.quote(part) for part in parts) + ("," if len(parts) == 1 else "")
                name = point.code.quote_operand(node.target.value)
                amount = (
                    f"-{point.code.quote_operand(node.value)}"
                    if isinstance(node.op, ast.Sub)
                    else point.quote(node.value)
                )
                amount = f"{name}.new_tensor({amount})" if is_plain else amount
                advice = f"count every repeat: `{name}.index_put_(({indices}), {amount}, accumulate=True)`"
        message = "where an index repeats, only one of its writes counts"
        also = related("created", "these indices can repeat", cause)
        self.found(point, "repeats do not add up", message=message, also=also, help=[advice])


def _adds_to_itself(statement: ast.AST) -> bool:
    if not (isinstance(statement, ast.Assign) and isinstance(value := statement.value, ast.BinOp)):
        return False
    return isinstance(value.op, ast.Add | ast.Sub) and ast.unparse(value.left) in map(ast.unparse, statement.targets)


RULES = [DuplicateIndex]
