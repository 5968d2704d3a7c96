"""A set of checks at work on a running program, and `watch()`."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from torchsan.checks.base import Check, Desk, OnError, location_of
from torchsan.checks.compiled import CompiledOverwrite
from torchsan.checks.deepcopy import NonleafDeepcopy
from torchsan.checks.detached import DetachedCopy
from torchsan.checks.duplicates import Duplicates
from torchsan.checks.errors import ErrorCheck
from torchsan.checks.index_type import IndexType
from torchsan.checks.kept_unheard import KeptOptimizerState, RefilledArray
from torchsan.checks.lost import LostWrite
from torchsan.checks.overlapping import Overlapping
from torchsan.checks.overwritten import Overwritten
from torchsan.checks.refused import Refused
from torchsan.checks.shape_as_data import ShapeAsData
from torchsan.checks.snapshots import AliasedSnapshot
from torchsan.checks.stale_graph import StaleGraph
from torchsan.checks.uninitialized import Uninitialized
from torchsan.checks.unused import UnusedResult
from torchsan.findings.report import Report
from torchsan.findings.settings import Settings
from torchsan.source.location import Location
from torchsan.trace.devices import journal_syncs
from torchsan.trace.events import Backward
from torchsan.trace.patch_table import patches
from torchsan.trace.private import never_compiled, no_torch_function
from torchsan.trace.scope import Scope
from torchsan.trace.tracebacks import hide_scaffolding
from torchsan.undo import faults
from torchsan.undo.keepers import keeper_over
from torchsan.undo.ledger import Ledger

C = TypeVar("C", bound=Check)

CHECKS: tuple[type[Check], ...] = (
    Overwritten,
    CompiledOverwrite,
    StaleGraph,
    Refused,
    NonleafDeepcopy,
    IndexType,
    Overlapping,
    LostWrite,
    UnusedResult,
    Duplicates,
    AliasedSnapshot,
    RefilledArray,
    KeptOptimizerState,
    DetachedCopy,
    Uninitialized,
    ShapeAsData,
)


class _StepCounter(Check):
    def __init__(self, desk: Desk, on_backward: Callable[[], object]) -> None:
        super().__init__(desk)
        self._on_backward = on_backward

    def backward_finished(self, backward: Backward) -> None:
        if backward.is_outermost and not backward.creates_graph:
            self._on_backward()


class Session:
    """Watches this thread, and those that it starts, from `start` to `stop`.

    `on_backward` and the report's `on_finding` may end the program by raising something that is no `Exception`.
    With `brief_notes`, an error's note only points at the finding, for callers that show findings themselves.
    `on_error` gets each finding that explains an error, with that error, and takes the place of the note.
    """

    def __init__(
        self,
        report: Report,
        protect: bool = False,
        on_backward: Callable[[], object] | None = None,
        brief_notes: bool = False,
        on_error: OnError | None = None,
    ) -> None:
        self.report = report
        self._desk = desk = Desk(report, brief_notes=brief_notes, on_error=on_error)
        self._ledger = Ledger() if protect else None
        self._scope = Scope(lambda top: keeper_over(top, self._ledger), hears_calls=True)
        self._checks = [check(desk) for check in CHECKS if any(map(report.settings.wants, check.kinds))]
        if on_backward:
            self._checks.append(_StepCounter(desk, on_backward))

    def start(self) -> None:
        self._scope.open()
        self.report.uncovered += [gap for gap in patches.gaps() if gap not in self.report.uncovered]
        journal_syncs.reset()
        if self._ledger:
            self._ledger.enter()
        faults.handlers.append(self._desk.fault)
        self._each(self._checks, lambda check: check.start())

    def enter_thread(self) -> None:
        """Watch the calling thread too, which was running before `start`."""
        self._scope.enter_thread()

    def leave_thread(self) -> None:
        self._scope.leave_thread()

    def explain(self, error: BaseException) -> None:
        """Look at an exception that has left the program. Some are raised before any hook sees the call."""
        explainers = [check for check in self._active() if isinstance(check, ErrorCheck)]
        self._each(explainers, lambda check: check.escaped(error))
        hide_scaffolding(error)

    def settle(self) -> None:
        """File what can be judged by now, as at the end of a notebook's cell."""
        self._each(self._active(), lambda check: check.settle(is_final=False))

    def stop(self) -> None:
        if not self._scope.is_open:
            return
        try:
            self._each(self._active(), lambda check: check.settle(is_final=True))
        finally:
            for check in self._checks:
                check.stop()
            if self._ledger:
                self._ledger.leave()
            faults.handlers.remove(self._desk.fault)
            self._scope.close()

    def protected(self) -> list[tuple[Location, int, int]]:
        """Each line whose writes would have spoilt a save: how many writes, and how many bytes were kept."""
        costs: dict[Location, tuple[int, int]] = {}
        for spot, (writes, nbytes) in self._ledger.costs.items() if self._ledger else ():
            earlier = costs.get(location_of(spot), (0, 0))
            costs[location_of(spot)] = earlier[0] + writes, earlier[1] + nbytes
        return [(location, *cost) for location, cost in costs.items()]

    def _active(self) -> list[Check]:
        return [check for check in self._checks if check.is_active]

    @staticmethod
    def _each(checks: list[C], action: Callable[[C], object]) -> None:
        with no_torch_function():
            for check in checks:
                try:
                    action(check)
                except Exception as error:
                    check.faulted(error)


class watch:
    """Find in-place, view and copy bugs in the code that runs inside, without changing what it does.

        with torchsan.watch() as report:
            train()
        for finding in report.findings:
            print(finding.kind, finding.location.line)

    An error that PyTorch would raise is still raised, with the explanation attached as a note. Some findings need to
    know that nothing more will happen, so the report is complete only when the block has ended. Settings are read from
    the nearest pyproject.toml.
    """

    def __init__(self) -> None:
        self._sessions: list[Session] = []

    @never_compiled
    def __enter__(self) -> Report:
        session = Session(Report(Settings.load(Path.cwd())))
        session.start()
        self._sessions.append(session)
        return session.report

    @never_compiled
    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        session = self._sessions.pop()
        try:
            if error is not None:
                session.explain(error)
        finally:
            session.stop()
        for fault in session.report.faults[:1]:
            warnings.warn(f"torchsan itself failed, so it may have missed findings:\n{fault}", RuntimeWarning, 2)
