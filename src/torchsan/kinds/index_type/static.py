"""Finds indices of a type that their operation refuses."""

import ast
from collections.abc import Iterable, Sequence

from torchsan.findings.finding import Related
from torchsan.kinds.index_type import KIND, Facts
from torchsan.kinds.index_type.cures import index_argument
from torchsan.kinds.index_type.messages import helps, label
from torchsan.lint.rule import Rule, related
from torchsan.lint.values import Array, AstNode, CallArgs, ListValue, Tensor, Value
from torchsan.operators import layer
from torchsan.syntax.handlers import has_fallback


class IndexType(Rule):
    """Reports a list or an array where a tensor is needed, and an index of floats."""

    kind = KIND
    triggers = ("index_", "gather(", "scatter")

    def on_index_argument(self, operation: str, call: CallArgs, position: int, keyword: str) -> None:
        value, row = call.get(position, keyword), layer(operation)
        operation = row.function if row and row.function else operation
        if isinstance(value, ListValue):
            given = "tuple" if value.is_tuple else "list"
            facts = Facts(operation=operation, given=given, needs="tensor", may_be_mask=False)
            self._report(call.node, facts, related("created", f"this is a {given}", value.made), is_inner=call.is_inner)
        elif isinstance(value, Array):
            facts = Facts(operation=operation, given="numpy.ndarray", needs="tensor", may_be_mask=False)
            self._report(call.node, facts, is_inner=call.is_inner)
        elif value and _holds_floats(value):
            self._report(call.node, Facts(operation=operation, given="tensor", needs="integers", may_be_mask=False))

    def on_index(self, index: Sequence[Value], node: AstNode) -> None:
        if any(map(_holds_floats, index)):
            self._report(node, Facts(operation="indexing", given="tensor", needs="integers", may_be_mask=True))

    def _report(self, node: AstNode, facts: Facts, also: Iterable[Related] = (), *, is_inner: bool = False) -> None:
        point = self.state.point(node)
        if has_fallback(point.linked_node):
            return
        index = index_argument(node, facts["operation"]) if isinstance(node, ast.Call) and not is_inner else None
        is_exact = None if facts["needs"] == "integers" else True
        self.found(point, label(facts), also=also, help=helps(node, index, facts, is_exact=is_exact), facts=facts)


def _holds_floats(item: Value) -> bool:
    return isinstance(item, Tensor) and item.is_tensor and "float" in (item.dtype or "") and 0 not in (item.shape or ())


RULES = [IndexType]
