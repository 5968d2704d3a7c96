"""Finds arithmetic on memory that nothing has written."""

import ast
from collections.abc import Sequence

from torchsan.kinds.uninitialized_read import KIND
from torchsan.lint import tables
from torchsan.lint.rule import Rule, related
from torchsan.lint.values import AstNode, InPlaceOp, Tensor

_ARITHMETIC = (tables.DIFFERENTIABLE - tables.MOVES) | tables.WEIGHTED_LAYERS


class UninitializedRead(Rule):
    """Reports the allocation, once an operation computes with it or adds to it."""

    kind = KIND
    triggers = ("Tensor(",)

    def on_read(self, tensors: Sequence[Tensor], operation: str, node: AstNode) -> None:
        # Libraries compute with empty tensors to learn a shape, a dtype or a time, but then they do not add to them.
        if self.state.is_whole and operation in _ARITHMETIC:
            for tensor in tensors:
                self._judge(tensor, node)

    def before_write(self, write: InPlaceOp) -> None:
        if write.operation in tables.ACCUMULATES and write.operation != "mul":  # `mul_(0)` is an old way to clear
            self._judge(write.target, write.point.node)

    def _judge(self, tensor: Tensor, node: AstNode) -> None:
        made = tensor.storage.unwritten
        if made and self.state.reaches(made) and not self.state.mode.probing:
            advice = "start from `torch.zeros(...)`, or fill it first, as with `torch.nn.init`"
            if isinstance(made.node, ast.Call) and "empty" in (name := made.quote(made.node.func)):
                advice = f"start from zeros: `{name.replace('empty', 'zeros')}{made.quote().removeprefix(name)}`"
            also = related("read", "read here", self.state.point(node))
            message = "arithmetic reads this tensor before anything is written to it"
            self.found(made, "holds whatever was in that memory", message=message, also=also, help=[advice])


RULES = [UninitializedRead]
