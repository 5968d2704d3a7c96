"""Finds `torch.Tensor((2, 3))` where a tensor of that shape was meant."""

import ast
from collections.abc import Sequence

from torchsan.kinds.shape_as_data import KIND, NEEDS_SHAPE, OVERWRITTEN, label_for
from torchsan.kinds.shape_as_data.cures import help_for, may_be_reset_data
from torchsan.lint.rule import Rule, related
from torchsan.lint.state import ProgramState
from torchsan.lint.values import AstNode, CallArgs, InPlaceOp, ListValue, Number, ProgramPoint, Storage, Tensor, integer
from torchsan.operators.families import FILLS


class ShapeAsData(Rule):
    """Reports a tensor made of what could be sizes, if it is filled before anything reads those numbers."""

    kind = KIND
    triggers = ("Tensor(",)

    def __init__(self, state: ProgramState) -> None:
        super().__init__(state)
        self._unread: dict[Storage, tuple[ProgramPoint, list[int | None]]] = {}

    def after_creation(self, tensor: Tensor, name: str, call: CallArgs) -> None:
        data = call.get(0)
        if name.endswith("Tensor") and isinstance(data, ListValue) and data.exact and len(call.args) == 1:
            numbers = [integer(value) for value in data.values]
            may_be_sizes = all((integer(each) or 0) > 0 or isinstance(each, Number | Tensor) for each in data.values)
            if may_be_sizes and len(numbers) >= (1 if data.is_tuple else 2) and numbers != [1]:
                self._unread[tensor.storage] = self.state.point(call.node), numbers

    def on_read(self, tensors: Sequence[Tensor], operation: str, node: AstNode) -> None:
        for tensor in tensors:
            self._unread.pop(tensor.storage, None)

    def before_write(self, write: InPlaceOp) -> None:
        storage = write.target.storage
        if storage not in self._unread or storage.writes or storage.has_escaped or write.is_partial:
            return
        made, numbers = self._unread[storage]
        if not isinstance(call := made.linked_node, ast.Call):
            return
        if f"{write.operation}_" in FILLS or (write.operation == "copy" and not _shapes_of(write)):
            use, is_hint = OVERWRITTEN, may_be_reset_data(call, write.point.linked_node)
        elif write.operation == "copy" and _shapes_of(write) == [tuple(numbers)] and None not in numbers:
            use, is_hint = NEEDS_SHAPE, False
        elif write.operation == "copy" and _shapes_of(write) == [None] and write.target.is_parameter:
            use, is_hint = OVERWRITTEN, True  # what is copied may have one axis too
        else:
            return
        also = related("written", use, write.point)
        self.found(made, label_for(numbers), also=also, help=help_for(call, is_hint=is_hint), is_hint=is_hint)


def _shapes_of(write: InPlaceOp) -> list[tuple[int | None, ...] | None]:
    return [each.shape for each in write.sources if isinstance(each, Tensor)]


RULES = [ShapeAsData]
