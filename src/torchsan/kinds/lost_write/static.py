"""Finds writes to a temporary copy that nothing reads."""

import ast
from collections.abc import Sequence

from torchsan.kinds.lost_write import KIND, Facts
from torchsan.kinds.lost_write.cures import WRITTEN, help_for, help_for_a_test, why_it_copies
from torchsan.kinds.lost_write.flow import feeds_itself, is_excused
from torchsan.lint.rule import Rule, related
from torchsan.lint.state import ProgramState
from torchsan.lint.values import AstNode, Frame, InPlaceOp, ProgramPoint, Storage, Tensor, Value
from torchsan.operators.families import CONVERSIONS
from torchsan.syntax.liveness import later_reads
from torchsan.syntax.nodes import callee_of, scope_of, uses_of
from torchsan.syntax.operands import root_name, written_by


class LostWrite(Rule):
    """Collects the writes to each copy that passes for a view, and reports those still unread at the end."""

    kind = KIND

    def __init__(self, state: ProgramState) -> None:
        super().__init__(state)
        self._unread: dict[Storage, list[InPlaceOp]] = {}
        self._originals: dict[AstNode, Tensor] = {}
        self._names: dict[Storage, list[tuple[Frame, str, AstNode]]] = {}

    def on_name_assignment(self, frame: Frame, name: str, value: Value) -> None:
        if isinstance(value, Tensor) and value.storage.copied:
            self._names.setdefault(value.storage, []).append((frame, name, self.state.statement))

    def before_write(self, write: InPlaceOp) -> None:
        if write.target.storage.copied and write.target.is_tensor and not self.state.mode.expects_error:
            self._unread.setdefault(write.target.storage, []).append(write)

    def on_read(self, tensors: Sequence[Tensor], operation: str, node: AstNode) -> None:
        if tensors and (operation == "clone" or operation in CONVERSIONS):  # "clone" stands for any other copy
            self._originals[node] = tensors[0]
        for tensor in tensors:
            if (writes := self._unread.get(tensor.storage)) and not self._only_feeds(writes[0]):
                del self._unread[tensor.storage]

    def _only_feeds(self, write: InPlaceOp) -> bool:
        """Whether the running statement reads a named copy only to write to it once more."""
        point, names = write.point, [name for _, name, _ in self._names.get(write.target.storage, [])]
        if not names or point.frame is not self.state.frame or not point.code:  # `code` also links the nodes
            return False
        is_named = getattr(root_name(written_by(point.node)), "id", None) in names
        return is_named and feeds_itself(self.state.statement, point.node)

    def at_end(self) -> None:
        for storage, writes in self._unread.items():
            if storage.copied and not _may_be_read(self._names.get(storage, []), storage.copied, writes):
                self._report(storage.copied, writes[0])

    def _report(self, copy: ProgramPoint, write: InPlaceOp) -> None:
        # A helper that writes to its argument is not at fault: the call that hands it a copy is.
        blamed = write.point
        while blamed.frame is not copy.frame and blamed.frame.caller and blamed.frame.depth > copy.frame.depth:
            blamed = blamed.frame.caller
        if any(each.code and is_excused(each.node) for each in (write.point, blamed)):
            return
        original, target = self._originals.get(copy.node, Tensor()), write.target
        operation = callee_of(copy.node) or "__getitem__"
        is_leaf = original.history.leaf is not None
        fits = operation not in CONVERSIONS or (_holds_floats(original) and _holds_floats(target))
        is_copy_of_a_temporary = original.storage.copied is not None and not original.storage.is_named
        facts = Facts(
            operation=operation,
            can_write_back=fits and not is_copy_of_a_temporary,
            is_parameter=bool(is_leaf and target.history.grad),
        )
        also = related("created", why_it_copies(operation), copy) + related("written", WRITTEN, write.point)
        intent = help_for_a_test(copy.node, blamed.node)
        help = intent + help_for(copy.node, blamed.node, facts)
        self.found(blamed, "nothing reads the copy afterwards", facts=facts, also=also, help=help, is_hint=bool(intent))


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


def _holds_floats(tensor: Tensor) -> bool:
    return "float" in (tensor.dtype or "")


RULES = [LostWrite]
