"""Finds writes to a temporary copy that nothing reads, and assignments that move only a name or a view."""

import ast
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from torchsan.kinds.lost_write import DATA_OF_A_VIEW, KIND, REBINDING, Facts, views
from torchsan.kinds.lost_write.cures import WRITTEN, help_for, help_for_a_test, why_it_copies
from torchsan.kinds.lost_write.flow import feeds_itself, is_computed_for_display, is_excused
from torchsan.kinds.lost_write.rebindings import rebinding_by
from torchsan.lint.rule import FunctionText, Rule, related
from torchsan.lint.state import ProgramState
from torchsan.lint.values import AstNode, Frame, InPlaceOp, ProgramPoint, Storage, Tensor, Value
from torchsan.operators import operator
from torchsan.operators.families import CONVERSIONS
from torchsan.syntax.index import uses_of
from torchsan.syntax.liveness import find_later_reads
from torchsan.syntax.nodes import callee_of, names_in, scope_of
from torchsan.syntax.operands import root_name, written_by
from torchsan.syntax.purposes import is_in_test
from torchsan.syntax.rebinding import is_borrowed

_ASSIGNMENT = re.compile(r"\n[ \t]*(\w+) = [^\n]*")
_WORD_CHARACTER = re.compile(r"\w")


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
        if is_computed_for_display(copy.linked_node, write.point.linked_node):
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


class LostRebinding(Rule):
    """Reports an argument or a loop variable that holds a tensor, and is rebound in vain."""

    kind = KIND

    @classmethod
    def may_fire(cls, function: FunctionText) -> bool:
        return bool(_names_rebound_last(function.text))

    def on_name_assignment(self, frame: Frame, name: str, value: Value) -> None:
        statement, old = self.state.statement, frame.names.get(name)
        if not isinstance(statement, ast.Assign) or not isinstance(old, Tensor) or not isinstance(value, Tensor):
            return
        if frame is not self.state.frame or getattr(statement.targets[0], "id", None) != name or value is old:
            return
        if frame.function and name not in _names_rebound_last(self.state.file.importer.text_of(frame.function)):
            return
        operation = callee_of(statement.value) or ""
        is_like = operation.endswith("_like") and name in names_in(statement.value)
        if not value.is_tensor or not (old.is_tensor or is_like) or operation.endswith("_"):
            return
        point = self.state.point(statement)
        rebinding = rebinding_by(point.linked_node)
        if rebinding is None or not is_borrowed(ast.Name(name), statement):
            return
        is_weight = old.is_parameter or old.history.leaf is not None
        fits = is_like or _is_elementwise(statement.value)
        if (rebinding.is_in_function_with_result and not is_weight) or not (fits or rebinding.is_all_that_happens):
            return
        is_recorded = self.state.mode.grad is not False
        loses_values = old.dtype in ("int", "bool") or (not is_weight and (old.history.grad or value.history.grad))
        facts = Facts(
            operation=REBINDING, can_write_back=fits and not loses_values, is_parameter=is_weight and is_recorded
        )
        is_hint = not fits or rebinding.may_be_meant(is_weight=is_weight)  # a conversion may change nothing
        self.found(point, rebinding.label, facts=facts, help=rebinding.help(facts, is_hint=is_hint), is_hint=is_hint)


class DataOfAView(Rule):
    """Reports `x[a:b].data = v`."""

    kind = KIND

    def on_attribute_assignment(self, owner: Value, name: str, value: Value) -> None:
        statement = self.state.statement
        if name != "data" or not isinstance(statement, ast.Assign) or not isinstance(owner, Tensor):
            return
        view = views.owner_of_data(statement)
        if view is None or not (owner.is_tensor or (isinstance(value, Tensor) and value.is_tensor)):
            return
        point = self.state.point(statement)
        is_indexed = isinstance(view, ast.Subscript) and owner.sliced is not None and owner.sliced[1] is view.slice
        if is_excused(point.linked_node) or owner.storage.copied or not (is_indexed or views.is_temporary_view(view)):
            return
        facts = Facts(operation=DATA_OF_A_VIEW, can_write_back=True, is_parameter=False)
        self.found(
            point, views.LABEL, facts=facts, help=views.help_for(statement, facts), is_hint=is_in_test(statement)
        )


@lru_cache(maxsize=256)
def _names_rebound_last(function: str) -> set[str]:
    """The names that a line of this text assigns to, and that only a new loop mentions after it."""
    names = set()
    for assignment in _ASSIGNMENT.finditer(function):
        name = assignment[1]
        at = _find_word(name, function, assignment.end())
        is_unread = at < 0 or re.fullmatch(r"\s*for [\w, (]*", function[function.rfind("\n", 0, at) : at])
        if is_unread and _find_word(name, function, 0) < assignment.start():
            names.add(name)
    return names


def _find_word(word: str, text: str, start: int) -> int:
    """As `str.find`, for a whole word. To compile a pattern for each name would cost far more."""
    while (at := text.find(word, start)) >= 0:
        if not _WORD_CHARACTER.search(text[at - 1 : at] + text[at + len(word) : at + len(word) + 1]):
            break
        start = at + 1
    return at


def _is_elementwise(value: ast.expr) -> bool:
    if isinstance(value, ast.BinOp):
        return not isinstance(value.op, ast.MatMult)
    row = operator(callee_of(value) or "")
    return row.is_pointwise and row.name != "clone" and row.dtype is None and not row.is_conversion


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


def _reads_of(frame: Frame, name: str, statement: AstNode) -> Iterator[ast.Name]:
    """The reads that may see what this statement assigned. For a parameter, the statement is the caller's."""
    targets = [each for each in uses_of(name, statement) if isinstance(each.ctx, ast.Store)]
    if targets and (frame.function is None or scope_of(statement) is frame.function.node):
        return (read for each in targets for read in find_later_reads(name, each))
    return (each for part in frame.body for each in uses_of(name, part) if isinstance(each.ctx, ast.Load))


def _holds_floats(tensor: Tensor) -> bool:
    return "float" in (tensor.dtype or "")


RULES = [LostWrite, LostRebinding, DataOfAView]
