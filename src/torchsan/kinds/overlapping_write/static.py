"""Finds writes whose target overlaps itself, their source or their index."""

import ast
from collections.abc import Sequence

from torchsan.kinds.overlapping_write import KIND, Facts
from torchsan.kinds.overlapping_write.cures import EXPANDED_HERE, expansion_help, indices_of, inputs_help, sources_of
from torchsan.lint.rule import Rule, related
from torchsan.lint.values import InPlaceOp, ProgramPoint, Tensor, Value
from torchsan.syntax.nodes import same
from torchsan.syntax.operands import items_of

ALLOWED_WHEN_EXPANDED = ("fill", "zero", "masked_fill", "index_fill")
"""They write a single value, so PyTorch allows them on an expanded tensor."""


class OverlappingWrite(Rule):
    """Reports a write to an expanded tensor, and one that reads a shifted or transposed view of its target."""

    kind = KIND

    def before_write(self, write: InPlaceOp) -> None:
        target, point = write.target, write.point
        if not target.is_tensor:
            return
        if target.expanded and (target.is_partial or write.operation not in ALLOWED_WHEN_EXPANDED):
            expansion = target.expanded[0]
            self.found(
                point,
                "a write to one of them changes the others too, or raises",
                also=related("created", EXPANDED_HERE, expansion),
                help=[expansion_help(expansion.linked_node, point.linked_node)],
                facts=Facts(is_expanded=True),
            )
        overlapping = [each for each in write.sources if _overlaps(target, each)]
        if overlapping:
            nodes = list(sources_of(point.linked_node).values())
            self._report_inputs(point, "source", _nodes_of(overlapping, write.sources, nodes))

    def before_indexed_write(self, target: Tensor, index: Sequence[Value], value: Value, operation: str) -> None:
        if operation in ("copy", "add", "sub") and target in index and isinstance(value, Tensor) and value.has_axes:
            point = self.state.point(self.state.statement)
            self._report_inputs(point, "index", _nodes_of([target], index, indices_of(point.linked_node)))

    def _report_inputs(self, point: ProgramPoint, role: str, inputs: list[ast.expr]) -> None:
        label = f"the {role} shares memory with the target"
        self.found(point, label, help=[inputs_help(inputs, point.node)], facts=Facts(is_expanded=False))


def _nodes_of(wanted: Sequence[Value], values: Sequence[Value], nodes: list[ast.expr]) -> list[ast.expr]:
    if len(values) != len(nodes):
        return []
    return [node for value, node in zip(values, nodes, strict=True) if value in wanted]


def _overlaps(target: Tensor, source: Value) -> bool:
    if not isinstance(source, Tensor) or source.storage is not target.storage:
        return False
    return _is_shifted(target, source) or (source.transposed is not None and _is_same(source.transposed, target))


def _is_same(a: Tensor, b: Tensor) -> bool:
    if a is b or not a.sliced or not b.sliced:
        return a is b
    return _is_same(a.sliced[0], b.sliced[0]) and same(a.sliced[1], b.sliced[1])


def _is_shifted(a: Tensor, b: Tensor) -> bool:
    """Whether they are `x[..., k:]` and `x[..., :-k]`, in either order, on an axis not known to be too short."""
    if not a.sliced or not b.sliced or not _is_same(a.sliced[0], b.sliced[0]):
        return False
    first, second = items_of(a.sliced[1]), items_of(b.sliced[1])
    if len(first) != len(second):
        return False
    differing = [(x, y) for x, y in zip(first, second, strict=True) if not same(x, y)]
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
