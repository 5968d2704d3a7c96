"""Finds arithmetic on memory that nothing has written."""

from collections.abc import Iterator, Sequence

from torchsan.kinds.uninitialized_read import KIND, LABEL, read_by
from torchsan.kinds.uninitialized_read.cures import Use, help_for
from torchsan.kinds.uninitialized_read.uses import INDEXED_SUMS, belongs_to_a_model, is_arithmetic, is_result_unused
from torchsan.lint.rule import Rule, related
from torchsan.lint.values import AstNode, InPlaceOp, ProgramPoint, Tensor, Value
from torchsan.operators import layer, plain_name
from torchsan.syntax.nodes import keyword_of


class UninitializedRead(Rule):
    """Reports the allocation, once an operation computes with it or adds to it."""

    kind = KIND
    triggers = ("Tensor(",)

    def on_read(self, tensors: Sequence[Tensor], operation: str, node: AstNode) -> None:
        # Where a function is checked alone, its caller may want only a shape, a dtype or a time.
        if not self.state.is_whole or not (_computes(operation, node) or layer(operation) or operation == "getitem"):
            return
        point = self.state.point(node)
        for tensor in tensors:
            if (made := tensor.storage.unwritten) is None:
                continue
            may_be_dummy = not tensor.is_parameter and not belongs_to_a_model(made.linked_node)
            if not (may_be_dummy and is_result_unused(list(_stack_at(point)))):
                self._judge(tensor, operation, point, is_first=tensor is tensors[0] and not operation.endswith("_"))

    def on_index(self, index: Sequence[Value], node: AstNode) -> None:
        self.on_read([each for each in index if isinstance(each, Tensor)], "getitem", node)

    def before_write(self, write: InPlaceOp) -> None:
        # `mul_(0)` is an old way to clear a tensor, and libraries keep it.
        if _computes(f"{write.operation}_", write.point.node) and (self.state.is_whole or write.operation != "mul"):
            self._judge(write.target, write.operation, write.point, is_first=True)

    def _judge(self, tensor: Tensor, operation: str, point: ProgramPoint, *, is_first: bool) -> None:
        made = tensor.storage.unwritten
        if made and self.state.reaches(made) and not self.state.mode.probing:
            use = Use(plain_name(operation), point.linked_node, is_first, tensor.is_parameter)
            also = related("read", read_by(use.operation), point)
            self.found(made, LABEL, also=also, help=help_for(made.linked_node, use))


def _computes(operation: str, node: AstNode) -> bool:
    """With `beta=0`, a matrix product does not read its first operand."""
    return (is_arithmetic(operation) and not keyword_of(node, "beta")) or plain_name(operation) in INDEXED_SUMS


def _stack_at(point: ProgramPoint | None) -> Iterator[AstNode]:
    while point is not None:
        yield point.linked_node
        point = point.frame.caller


RULES = [UninitializedRead]
