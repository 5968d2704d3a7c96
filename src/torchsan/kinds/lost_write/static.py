"""Finds writes to a temporary copy that nothing reads."""

import ast
from collections.abc import Sequence

from torchsan.kinds.lost_write import KIND
from torchsan.lint import tables
from torchsan.lint.rule import Rule, related
from torchsan.lint.state import ProgramState
from torchsan.lint.values import AstNode, Frame, InPlaceOp, ProgramPoint, Storage, Tensor, Value
from torchsan.syntax.liveness import later_reads
from torchsan.syntax.nodes import scope_of, uses_of


class LostWrite(Rule):
    """Collects the writes to each copy that passes for a view, and reports those still unread at the end."""

    kind = KIND

    def __init__(self, state: ProgramState) -> None:
        super().__init__(state)
        self._unread: dict[Storage, list[InPlaceOp]] = {}
        self._names: dict[Storage, list[tuple[Frame, str, AstNode]]] = {}

    def on_name_assignment(self, frame: Frame, name: str, value: Value) -> None:
        if isinstance(value, Tensor) and value.storage.copied:
            self._names.setdefault(value.storage, []).append((frame, name, self.state.statement))

    def before_write(self, write: InPlaceOp) -> None:
        if write.target.storage.copied and write.target.is_tensor and not self.state.mode.expects_error:
            self._unread.setdefault(write.target.storage, []).append(write)

    def on_read(self, tensors: Sequence[Tensor], operation: str, node: AstNode) -> None:
        for tensor in tensors:
            self._unread.pop(tensor.storage, None)

    def at_end(self) -> None:
        for storage, writes in self._unread.items():
            if not storage.copied:
                continue
            (copy, why), point = storage.copied, writes[0].point
            if _may_be_read(self._names.get(storage, []), copy, writes):
                continue
            help = [_direct_write(copy, point)]
            # A helper that writes to its argument is not at fault: the call that hands it a copy is.
            while point.frame is not copy.frame and point.frame.caller and point.frame.depth > copy.frame.depth:
                point = point.frame.caller
            also = related("created", f"this is a copy: {why}", copy)
            message = "this write goes to a temporary copy, and is lost"
            self.found(point, "nothing reads the copy afterwards", message=message, also=also, help=help)


def _may_be_read(names: list[tuple[Frame, str, AstNode]], copy: ProgramPoint, writes: Sequence[InPlaceOp]) -> bool:
    """Whether a variable is used out of the interpreter's sight: in a closure, a skipped branch or a later turn."""
    seen = {node for write in writes for node in ast.walk(write.point.statement)}
    passed = range(copy.node.lineno, writes[-1].point.node.lineno)
    is_straight = all(w.point.loops == copy.loops and w.point.frame is copy.frame for w in writes)
    is_straight &= copy.code.source.cell is None  # `code` also links the nodes, as `_reads_of` needs
    return any(
        read not in seen and not (is_straight and frame is copy.frame and read.lineno in passed)
        for frame, name, statement in names
        for read in _reads_of(frame, name, statement)
    )


def _reads_of(frame: Frame, name: str, statement: AstNode) -> list[ast.Name]:
    """The reads that may see what this statement assigned. For a parameter, the statement is the caller's."""
    targets = [each for each in uses_of(name, statement) if isinstance(each.ctx, ast.Store)]
    if targets and (frame.function is None or scope_of(statement) is frame.function.node):
        return [read for each in targets for read in later_reads(name, each)]
    return [each for part in frame.body for each in uses_of(name, part) if isinstance(each.ctx, ast.Load)]


def _direct_write(copy: ProgramPoint, point: ProgramPoint) -> str:
    node, place = point.node, copy.quote()
    if not isinstance(copy.node, ast.Subscript):
        return f"write to the tensor itself, or keep `{place}` and put it back with `copy_`"
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.value is copy.node:
        method = node.func.attr[:-1]
        symbol = {"add": "+", "sub": "-", "mul": "*", "div": "/"}.get(method)
        only = point.quote(node.args[0]) if len(node.args) == 1 and not node.keywords else None
        if method == "zero" or (only and method in ("copy", "fill")):
            line = f"{place} = {only or 0}"
        elif only and symbol:
            line = f"{place} {symbol}= {only}"
        else:
            name = method if method in tables.TWINS else node.func.attr
            line = f"{place} = {place}.{name}({point.code.arguments(node)})"
        return f"assign through the index: `{line}`"
    return f"use one pair of brackets, or edit `part = {place}` and put it back: `{place} = part`"


RULES = [LostWrite]
