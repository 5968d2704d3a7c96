"""The state of one pass through a program: its modes, its branches, and who listens."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Concatenate, Literal, NamedTuple, ParamSpec

from torchsan.findings.finding import Finding
from torchsan.lint.events import Listener
from torchsan.lint.tracking import join
from torchsan.lint.values import AstNode, Branch, CallArgs, Frame, Function, ProgramPoint, Tensor, Value, is_none
from torchsan.syntax.code import LazyCodes

Exit = Literal["return", "raise", "break", "continue"] | None
P = ParamSpec("P")
Names = dict[str, Value]
LIBRARY_DEPTH, PROGRAM_DEPTH = 2, 8  # how many calls deep to follow; a training loop counts as a program


class Mode(NamedTuple):
    """What the enclosing `with` blocks, decorators and `try` statements have switched on."""

    grad: bool | None  # None where it is up to a caller that is not in sight
    inference: bool = False
    protected: bool = False  # saved tensors may be overwritten, as under torchsan.protect()
    autocast: bool = False
    expects_error: bool = False  # as under pytest.raises
    probing: bool = False  # a call may be made only to see whether it raises
    doubt: str = ""  # why what happens now only may happen; it makes each finding a hint


@dataclass
class FileContext:
    """What the passes through one file share."""

    findings: dict[tuple[int, int, int, str], Finding]  # by cell, line, column and kind
    followed: set[ast.AST]  # the functions that the file's own top level calls
    displayed: set[ast.AST]  # the last statement of each cell
    one_precision: bool  # nothing in it speaks of other floats than float32
    one_device: bool
    sets_inplace: bool  # it changes `inplace` on layers after they are made
    codes: LazyCodes


class ProgramState(ABC):
    """Where the interpreter stands in one pass through a file's top level, or through one function alone."""

    def __init__(self, file: FileContext, frame: Frame, grad: bool | None, *, is_whole: bool) -> None:
        self.file, self.frame, self.mode = file, frame, Mode(grad)
        self.is_whole = is_whole  # it starts where the program does
        self.max_depth = PROGRAM_DEPTH if is_whole else LIBRARY_DEPTH
        self.statement: AstNode = ast.Pass()
        self.branch = Branch(None)
        self.loops = 0
        self.training = True
        self.effects = 0  # counts what could matter to a loop's next turn
        self.last_backward: ProgramPoint | None = None
        self.retained = 0  # backward calls that kept their graph
        self.listeners: Sequence[Listener] = ()
        self._handlers: dict[object, list[Callable[..., None]]] = {}
        self._undo_log: list[tuple[Names, str, Value | None]] | None = None
        self._marked: list[Tensor] = []

    @abstractmethod
    def invoke(self, function: Function, call: CallArgs) -> Value:
        """Follow a call into a function of this file."""

    def emit(self, event: Callable[Concatenate[Listener, P], None], *args: P.args, **kwargs: P.kwargs) -> None:
        """Call that method of each listener that overrides it."""
        if event not in self._handlers:
            methods = [getattr(listener, event.__name__) for listener in self.listeners]
            self._handlers[event] = [method for method in methods if method.__func__ is not event]
        for handler in self._handlers[event]:
            handler(*args, **kwargs)

    @contextmanager
    def maybe(self, doubt: str) -> Iterator[None]:
        """Whatever a rule finds inside this block is a hint, with the doubt as its note. An empty doubt is none."""
        before = self.mode.doubt
        self.mode = self.mode._replace(doubt=doubt or before)
        yield
        self.mode = self.mode._replace(doubt=before)

    def point(self, node: AstNode) -> ProgramPoint:
        return ProgramPoint(
            node, self.statement, self.frame.source, self.frame, self.branch, self.loops, self.file.codes
        )

    def reaches(self, point: ProgramPoint) -> bool:
        """Whether some run surely comes here by way of that point."""
        return self.branch.goes_with(point.branch)

    def store(self, names: Names, name: str, value: Value) -> None:
        if self._undo_log is not None:
            self._undo_log.append((names, name, names.get(name)))
        names[name] = value

    def mark_tensor(self, value: Tensor) -> None:
        """Its use shows it to be a tensor, at least in this branch."""
        if not value.is_tensor and not value.is_array:
            value.is_tensor = True
            self._marked.append(value)

    def fork(self, sides: Sequence[Callable[[], Exit]]) -> Exit:
        """Take each side from the same state, and keep what holds whichever was taken."""
        taken = [self._take(side) for side in sides]
        changed = {key: names for _, _, changes in taken for key, (names, _) in changes.items()}
        for key, names in changed.items():
            before = names.get(key[1])
            is_local = names is self.frame.names
            options = [
                changes[key][1] if key in changes else before
                for exit, _, changes in taken
                if exit != "raise" and not (exit == "return" and is_local)
            ]
            values = [value for value in options if value is not None]
            if is_none(before):  # a placeholder: what matters is the value that replaces it
                values = [value for value in values if value is not before] or values
            if values:
                value = values[0]
                for other in values[1:]:
                    value = join(value, other)
                self.store(names, key[1], value)
        going_on = [branch for exit, branch, _ in taken if exit is None]
        if not going_on:
            return next((exit for exit, _, _ in taken if exit != "raise"), "raise")
        if len(going_on) == 1 and any(exit not in (None, "raise") for exit, _, _ in taken):
            self.branch = going_on[0]  # the rest of the block runs only under this condition
        return None

    def _take(self, side: Callable[[], Exit]) -> tuple[Exit, Branch, dict[tuple[int, str], tuple[Names, Value]]]:
        outer, outer_log, marked, mode = self.branch, self._undo_log, len(self._marked), self.mode
        undo_log: list[tuple[Names, str, Value | None]] = []
        branch = self.branch = Branch(outer)
        self._undo_log = undo_log
        exit = side()
        branch.left = exit is not None
        changes = {(id(names), name): (names, names[name]) for names, name, _ in undo_log if name in names}
        for names, name, before in reversed(undo_log):
            if before is None:
                names.pop(name, None)
            else:
                names[name] = before
        while len(self._marked) > marked:
            self._marked.pop().is_tensor = False
        self.branch, self._undo_log = outer, outer_log
        self.mode = mode if self.mode == mode else mode._replace(grad=None)
        return exit, branch, changes
