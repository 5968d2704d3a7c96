"""The state of one pass through a program: its modes, its branches, and who listens."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Concatenate, Literal, NamedTuple, ParamSpec

from torchsan.findings.finding import Finding
from torchsan.lint.events import Listener
from torchsan.lint.imports import Importer
from torchsan.lint.tracking import join
from torchsan.lint.values import (
    AstNode,
    Branch,
    CallArgs,
    Condition,
    Const,
    Frame,
    Function,
    ProgramPoint,
    Tensor,
    Value,
    is_none,
)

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
    grad_doubt: str = ""  # why autograd may be off after all; it makes a hint of what needs autograd on
    doubt: str = ""  # why what happens now only may happen; it makes each finding a hint


@dataclass
class FileContext:
    """What the passes through one file share."""

    findings: dict[tuple[str, int, int, int, str], Finding]  # by path, cell, line, column and kind
    followed: set[ast.AST]  # the functions that the file's own top level calls
    displayed: set[ast.AST]  # the last statement of each cell
    importer: Importer


class _Merge(NamedTuple):
    """A variable after an `if`: the value that stands for both sides, and what each side had left in it."""

    names: Names
    name: str
    value: Value
    by_outcome: dict[bool, Value]


class _Side(NamedTuple):
    """What one side of a fork did: its variables at the start, where they differ from the fork's, and at the end."""

    exit: Exit
    branch: Branch
    starts: dict[tuple[int, str], Value]
    changes: dict[tuple[int, str], tuple[Names, Value]]


class ProgramState(ABC):
    """Where the interpreter stands in one pass through a file's top level, or through one function alone."""

    def __init__(self, file: FileContext, frame: Frame, grad: bool | None, *, is_whole: bool) -> None:
        self.file, self.frame, self.mode = file, frame, Mode(grad)
        self.is_whole = is_whole  # it starts where the program does
        self.max_depth = PROGRAM_DEPTH if is_whole else LIBRARY_DEPTH
        self.follows_imports = True  # off where it would cost more time than it finds bugs
        self.statement: AstNode = ast.Pass()
        self.branch = Branch(None)
        self.loops = 0
        self.training = True
        self.may_have_frozen = False  # weights that are not identified may have stopped requiring grad
        self.effects = 0  # counts what could matter to a loop's next turn
        self.last_backward: ProgramPoint | None = None
        self.retained = 0  # backward calls that kept their graph
        self.listeners: Sequence[Listener] = ()
        self._handlers: dict[object, list[Callable[..., None]]] = {}
        self._undo_log: list[tuple[Names, str, Value | None]] | None = None
        self._marked: list[Tensor] = []
        self._merges: dict[Hashable, dict[tuple[int, str], _Merge]] = {}  # by the key of the condition

    @abstractmethod
    def invoke(self, function: Function, call: CallArgs) -> Value:
        """Follow a call into a function of the project."""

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

    def resolve(self, value: Value) -> Value:
        """The function or class of the project that an imported name stands for. Anything else stays as it is."""
        return self.file.importer.resolve(value) if self.follows_imports else value

    def point(self, node: AstNode) -> ProgramPoint:
        return ProgramPoint(
            node, self.statement, self.frame.source, self.frame, self.branch, self.loops, self.file.importer.codes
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

    def fork(self, sides: Sequence[Callable[[], Exit]], condition: Condition | None = None) -> Exit:
        """Take each side from the same state, and keep what holds whichever was taken.

        With a condition there are two sides, and it holds on the first. Each side then starts from what the same side
        left the last time that this condition was tested, and never from what the other side left.
        """
        if condition and (outcome := self.branch.outcome(condition)) is not None:
            return sides[0]() if outcome else sides[1]()
        conditions = [condition, condition.negated()] if condition else [None for _ in sides]
        taken = [self._take(side, each) for side, each in zip(sides, conditions, strict=True)]
        changed = {key: names for side in taken for key, (names, _) in side.changes.items()}
        for key, names in changed.items():
            self._merge(names, key, taken, condition)
        going_on = [side.branch for side in taken if side.exit is None]
        if not going_on:
            return next((side.exit for side in taken if side.exit != "raise"), "raise")
        if len(going_on) == 1 and any(side.exit not in (None, "raise") for side in taken):
            self.branch = going_on[0]  # the rest of the block runs only under this condition
        return None

    def _merge(self, names: Names, key: tuple[int, str], taken: Sequence[_Side], condition: Condition | None) -> None:
        before, is_local = names.get(key[1]), names is self.frame.names
        starts = [side.starts.get(key, before) for side in taken]
        ends = [side.changes[key][1] if key in side.changes else before for side in taken]
        if all(end is start for start, end in zip(starts, ends, strict=True)):
            return
        options = [
            (start, end)
            for side, start, end in zip(taken, starts, ends, strict=True)
            if end is not None and side.exit != "raise" and not (side.exit == "return" and is_local)
        ]
        # A None that stays is a placeholder: what matters is the value that replaces it.
        values = [end for start, end in options if not (end is start and is_none(end))] or [end for _, end in options]
        if values:
            value = reduce(join, values)
            self.store(names, key[1], value)
            if condition:
                by_outcome = {condition.holds: ends[0] or Const(None), not condition.holds: ends[1] or Const(None)}
                self._merges.setdefault(condition.key, {})[key] = _Merge(names, key[1], value, by_outcome)

    def _take(self, side: Callable[[], Exit], condition: Condition | None) -> _Side:
        outer, outer_log, marked, mode = self.branch, self._undo_log, len(self._marked), self.mode
        undo_log: list[tuple[Names, str, Value | None]] = []
        branch = self.branch = Branch(outer, condition)
        self._undo_log = undo_log
        starts = {}
        if condition:
            for key, merge in self._merges.get(condition.key, {}).items():
                if merge.names.get(merge.name) is merge.value:
                    starts[key] = merge.by_outcome[condition.holds]
                    self.store(merge.names, merge.name, starts[key])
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
        self.mode = mode if self.mode.grad == mode.grad else mode._replace(grad=None)
        return _Side(exit, branch, starts, changes)
