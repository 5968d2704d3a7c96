"""Finds indices of a type that their operation refuses."""

import ast
from collections.abc import Sequence

from torchsan.kinds.index_type import KIND
from torchsan.lint.rule import Rule, related
from torchsan.lint.values import Array, AstNode, CallArgs, ListValue, ProgramPoint, Tensor, Value


class IndexType(Rule):
    """Reports a list or an array where a tensor is needed, and an index of floats."""

    kind = KIND
    triggers = ("index_", "gather(", "scatter")

    def on_index_argument(self, operation: str, call: CallArgs, position: int, keyword: str) -> None:
        value, point = call.get(position, keyword), self.state.point(call.node)
        if isinstance(value, ListValue | Array):
            given = "a NumPy array" if isinstance(value, Array) else "a tuple" if value.is_tuple else "a list"
            written = _argument(point, position - len(call.args), keyword)
            help = [f"pass `torch.as_tensor({written})`, on the device of what it indexes"]
            if operation == "index_select":
                help.append("or use `torchsan.index_select`, which takes lists, arrays, negative indices and masks")
            also = related("created", f"this is {given}", value.made if isinstance(value, ListValue) else None)
            message = f"{operation} needs a tensor of indices, and gets {given}"
            self.found(point, "this call raises TypeError", message=message, also=also, help=help)
        elif value:
            self.on_index([value], call.node)

    def on_index(self, index: Sequence[Value], node: AstNode) -> None:
        if any(map(_holds_floats, index)):
            help = ["make the index with `dtype=torch.long`, or convert it with `.long()`"]
            self.found(
                self.state.point(node), "this index holds floats", message="an index must hold integers", help=help
            )


def _holds_floats(item: Value) -> bool:
    return isinstance(item, Tensor) and item.is_tensor and "float" in (item.dtype or "") and 0 not in (item.shape or ())


def _argument(point: ProgramPoint, from_end: int, keyword: str) -> str:
    """Counting from the end gives the same argument of a method and of its function."""
    call = point.node
    if isinstance(call, ast.Call):
        if -len(call.args) <= from_end < 0:
            return point.quote(call.args[from_end])
        return next((point.quote(word.value) for word in call.keywords if word.arg == keyword), keyword)
    return keyword


RULES = [IndexType]
