"""Finds writes to a temporary copy that nothing reads."""

import ast
from collections.abc import Sequence

from torchsan.kinds.lost_write import KIND
from torchsan.lint import tables
from torchsan.lint.rule import Rule, related
from torchsan.lint.state import ProgramState
from torchsan.lint.uses import uses_of
from torchsan.lint.values import AstNode, Frame, InPlaceOp, ProgramPoint, Storage, Tensor, Value
from torchsan.lint.wording import SYMBOLS, arguments, text


class LostWrite(Rule):
    """Collects the writes to each copy that passes for a view, and reports those still unread at the end."""

    kind = KIND

    def __init__(self, state: ProgramState) -> None:
        super().__init__(state)
        self._unread: dict[Storage, list[InPlaceOp]] = {}
        self._names: dict[Storage, list[tuple[Frame, str]]] = {}

    def on_name_assignment(self, frame: Frame, name: str, value: Value) -> None:
        if isinstance(value, Tensor) and value.storage.copied:
            self._names.setdefault(value.storage, []).append((frame, name))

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
            if any(_may_be_read(frame, name, copy, writes) for frame, name in self._names.get(storage, ())):
                continue
            help = [_direct_write(copy, point)]
            # A helper that writes to its argument is not at fault: the call that hands it a copy is.
            while point.frame is not copy.frame and point.frame.caller and point.frame.depth > copy.frame.depth:
                point = point.frame.caller
            also = related("created", f"this is a copy: {why}", copy)
            message = "this write goes to a temporary copy, and is lost"
            self.found(point, message, "nothing reads the copy afterwards", also=also, help=help)


def _may_be_read(frame: Frame, name: str, copy: ProgramPoint, writes: Sequence[InPlaceOp]) -> bool:
    """Whether the variable is used out of the interpreter's sight: in a closure, a skipped branch or a later turn."""
    seen = {node for write in writes for node in ast.walk(write.point.statement)}
    first, last = copy.node.lineno, writes[-1].point.node.lineno
    is_straight = frame is copy.frame and all(w.point.loops == copy.loops and w.point.frame is frame for w in writes)
    is_straight = is_straight and copy.source.cell is None
    return any(use not in seen and not (is_straight and first <= use.lineno < last) for use in uses_of(frame, name))


def _direct_write(copy: ProgramPoint, point: ProgramPoint) -> str:
    node, place = point.node, text(copy)
    if not isinstance(copy.node, ast.Subscript):
        return f"write to the tensor itself, or keep `{place}` and put it back with `copy_`"
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.value is copy.node:
        method = node.func.attr[:-1]
        symbol = SYMBOLS.get({"add": ast.Add, "sub": ast.Sub, "mul": ast.Mult, "div": ast.Div}.get(method, ast.AST))
        only = text(point, node.args[0]) if len(node.args) == 1 and not node.keywords else None
        if method == "zero" or (only and method in ("copy", "fill")):
            line = f"{place} = {only or 0}"
        elif only and symbol:
            line = f"{place} {symbol}= {only}"
        else:
            line = f"{place} = {place}.{method if method in tables.TWINS else node.func.attr}({arguments(point, node)})"
        return f"assign through the index: `{line}`"
    return f"use one pair of brackets, or edit `part = {place}` and put it back: `{place} = part`"


RULES = [LostWrite]
