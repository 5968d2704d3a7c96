"""Finds `torch.Tensor((2, 3))` where a tensor of that shape was meant."""

import ast
from collections.abc import Sequence

from torchsan.kinds.shape_as_data import KIND
from torchsan.lint import tables
from torchsan.lint.rule import Rule, related
from torchsan.lint.state import ProgramState
from torchsan.lint.values import AstNode, CallArgs, InPlaceOp, ListValue, Number, ProgramPoint, Storage, Tensor, integer


class ShapeAsData(Rule):
    """Reports a tensor made of what could be sizes, if it is filled before anything reads those numbers."""

    kind = KIND
    triggers = ("Tensor(",)

    def __init__(self, state: ProgramState) -> None:
        super().__init__(state)
        self._unread: dict[Storage, ProgramPoint] = {}

    def after_creation(self, tensor: Tensor, name: str, call: CallArgs) -> None:
        data = call.get(0)
        if name in tables.LEGACY_TYPES and isinstance(data, ListValue) and len(call.args) == 1:
            may_be_sizes = all(integer(value) or isinstance(value, Number | Tensor) for value in data.values)
            if data.exact and may_be_sizes and len(data.values) >= (1 if data.is_tuple else 2):
                self._unread[tensor.storage] = self.state.point(call.node)

    def on_read(self, tensors: Sequence[Tensor], operation: str, node: AstNode) -> None:
        for tensor in tensors:
            self._unread.pop(tensor.storage, None)

    def before_write(self, write: InPlaceOp) -> None:
        storage = write.target.storage
        made = None if storage.writes or storage.has_escaped else self._unread.get(storage)
        is_fill = write.operation in tables.FILLS - {"copy"} and not write.is_partial
        if made and is_fill and isinstance(made.node, ast.Call):
            also = related("written", "they are overwritten here, unread", write.point)
            help = [f"make a tensor of that shape: `torch.empty({made.quote(made.node.args[0])})`"]
            message = "torch.Tensor takes a tuple or a list as the data, not as the shape"
            self.found(made, "this has one axis, and holds these very numbers", message=message, also=also, help=help)


RULES = [ShapeAsData]
