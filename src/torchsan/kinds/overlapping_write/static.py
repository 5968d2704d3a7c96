"""Finds writes whose target overlaps itself, their source or their index."""

import ast
from collections.abc import Sequence

from torchsan.kinds.overlapping_write import KIND
from torchsan.lint.rule import Rule, related
from torchsan.lint.values import InPlaceOp, Tensor, Value

_ONE_VALUE = ("fill", "zero", "masked_fill", "index_fill")  # PyTorch allows these on an expanded tensor


class OverlappingWrite(Rule):
    """Reports a write to an expanded tensor, and one that reads a shifted or transposed view of its target."""

    kind = KIND

    def before_write(self, write: InPlaceOp) -> None:
        target, point = write.target, write.point
        if not target.is_tensor:
            return
        if target.expanded and (target.is_partial or write.operation not in _ONE_VALUE):
            also = related("created", "expand repeats the memory, not the values", target.expanded[0])
            help = [f"give each element its own memory: `{target.expanded[0].quote()}.clone()`"]
            message = "this writes to an expanded tensor, whose elements share memory"
            self.found(
                point, "a write to one of them changes the others, or raises", message=message, also=also, help=help
            )
        for source in write.sources:
            if not isinstance(source, Tensor) or source.storage is not target.storage:
                continue
            if _is_shifted(target, source) or (source.transposed and _is_same(source.transposed, target)):
                value = point.node.value if isinstance(point.node, ast.Assign | ast.AugAssign) else None
                clone = f"`{point.code.quote_operand(value)}.clone()`" if value else "add `.clone()` to the source"
                message = "this write reads elements that it also overwrites"
                label = "source and target share memory, at other positions"
                self.found(point, label, message=message, help=[f"read from a copy: {clone}"])

    def before_indexed_write(self, target: Tensor, index: Sequence[Value], value: Value, operation: str) -> None:
        if operation in ("copy", "add", "sub") and target in index and isinstance(value, Tensor) and value.has_axes:
            point = self.state.point(self.state.statement)
            message = "this write changes the tensor that is also its index"
            self.found(point, "target and index share memory", message=message, help=["index with a `.clone()` of it"])


def _is_same(a: Tensor, b: Tensor) -> bool:
    if a is b or not a.sliced or not b.sliced:
        return a is b
    return _is_same(a.sliced[0], b.sliced[0]) and ast.dump(a.sliced[1]) == ast.dump(b.sliced[1])


def _is_shifted(a: Tensor, b: Tensor) -> bool:
    """Whether they are `x[..., k:]` and `x[..., :-k]`, in either order, on an axis not known to be too short."""
    if not a.sliced or not b.sliced or not _is_same(a.sliced[0], b.sliced[0]):
        return False
    first, second = (index.elts if isinstance(index, ast.Tuple) else [index] for index in (a.sliced[1], b.sliced[1]))
    if len(first) != len(second):
        return False
    differing = [(x, y) for x, y in zip(first, second, strict=True) if ast.dump(x) != ast.dump(y)]
    if len(differing) != 1:
        return False
    for tail, head in (differing[0], differing[0][::-1]):
        if not (isinstance(tail, ast.Slice) and isinstance(head, ast.Slice)) or tail.step or head.step or tail.upper:
            continue
        starts_at_zero = head.lower is None or ast.unparse(head.lower) == "0"
        if starts_at_zero and isinstance(tail.lower, ast.Constant) and isinstance(tail.lower.value, int) and head.upper:
            shift, shape = tail.lower.value, a.sliced[0].shape or ()
            axis = first.index(differing[0][0])
            is_plain = len(first) <= len(shape) and not any(isinstance(item, ast.Constant) for item in first)
            size = shape[axis] if is_plain else None
            return ast.unparse(head.upper) == f"-{shift}" and (size > 2 * shift if size else shift == 1)
    return False


RULES = [OverlappingWrite]
