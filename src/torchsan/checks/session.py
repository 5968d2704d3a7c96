"""A set of checks at work on a running program, and `watch()`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from torchsan.checks.base import Check, OnError, Reporter, location_of
from torchsan.checks.errors import ErrorCheck
from torchsan.checks.flow_recording.recorder import FlowRecorder, Limit
from torchsan.findings.registry import KINDS
from torchsan.findings.report import Report
from torchsan.findings.settings import Settings, SettingsError
from torchsan.flow.log import FlowLog
from torchsan.flow.report import ReportWithFlow
from torchsan.source.location import Location
from torchsan.trace import faults, threads
from torchsan.trace.devices import journal_syncs
from torchsan.trace.events import Backward
from torchsan.trace.locking import lock
from torchsan.trace.patch_table import patches
from torchsan.trace.private import CALLER, never_compiled, no_torch_function
from torchsan.trace.scope import Scope
from torchsan.trace.support import UnsupportedTorch
from torchsan.trace.tracebacks import hide_scaffolding
from torchsan.undo.blocks import ProtectedBlock
from torchsan.undo.save_hooks import hooks_over

C = TypeVar("C", bound=Check)

# Loaded now: an import in the middle of the program would be traced, and may meet its changes to `sys.path`.
CHECKS: list[type[Check]] = [each for kind in KINDS.values() if (part := kind.load("runtime")) for each in part.CHECKS]


def _make_checks(reporter: Reporter, flow_log: FlowLog | None, flow_limit: Limit | None) -> list[Check]:
    """Those of the selected kinds, and the recorder if there is a log, each after the record keepers that it needs."""
    made: dict[type[Check], Check] = {}

    def make(check: type[Check], *arguments: object) -> None:
        for needed in check.needs:
            if needed not in made:
                make(needed)
        made[check] = check(reporter, *(made[needed] for needed in check.needs), *arguments)
        for needed in check.needs:
            made[needed].needed_by.append(made[check])

    wants = reporter.report.settings.wants
    for each in CHECKS:
        if each.kind and (wants(each.kind.name) or wants(each.kind.name, former_kind=each.kind.former_kind)):
            make(each)
    if flow_log is not None:
        make(FlowRecorder, flow_log, flow_limit)
    return list(made.values())


class _StepCounter(Check):
    """Calls back after each backward pass that counts as a training step. It reports nothing."""

    def __init__(self, reporter: Reporter, on_backward: Callable[[], object]) -> None:
        super().__init__(reporter)
        self._on_backward = on_backward

    def after_backward(self, backward: Backward) -> None:
        if backward.is_outermost and not backward.creates_graph:
            self._on_backward()


class Session:
    """Watches this thread, and those that it starts, from `start` to `stop`.

    `on_backward` and the report's `on_finding` may end the program by raising something that is no `Exception`.
    With `brief_notes`, an error's note only points at the finding, for callers that show findings themselves.
    `on_error` gets each finding that explains an error, with that error, and takes the place of the note.
    With a `flow_log`, it records where gradients go; `flow_limit` may end the program too.
    `is_window` is for the sessions of a `Sampler`, and `follows_gap` for those after its first.
    """

    def __init__(
        self,
        report: Report,
        protect: bool = False,
        on_backward: Callable[[], object] | None = None,
        brief_notes: bool = False,
        on_error: OnError | None = None,
        flow_log: FlowLog | None = None,
        flow_limit: Limit | None = None,
        is_window: bool = False,
        follows_gap: bool = False,
    ) -> None:
        self.report = report
        self._reporter = reporter = Reporter(report, brief_notes=brief_notes, on_error=on_error)
        reporter.follows_gap = follows_gap
        self._block = ProtectedBlock() if protect else None
        self._scope = Scope(lambda top: hooks_over(top, self._block), traces_calls=True, is_window=is_window)
        self._checks = _make_checks(reporter, flow_log, flow_limit)
        self._stopped_at_gap: list[Check] = []
        self._on_stop = ExitStack()
        if on_backward:
            self._checks.append(_StepCounter(reporter, on_backward))

    def start(self) -> None:
        """If this raises, nothing is left on."""
        with ExitStack() as on_stop:
            faults.handlers.append(self.report.add_fault)
            on_stop.callback(faults.handlers.remove, self.report.add_fault)
            self._scope.open()
            on_stop.callback(faults.contained(self._scope.close, self.report.add_fault))
            self.report.uncovered += [gap for gap in patches.gaps() if gap not in self.report.uncovered]
            journal_syncs.reset()
            if self._block:
                self._block.enter()
                on_stop.callback(self._block.leave)
            for check in self._checks:
                on_stop.callback(faults.contained(check.stop, self.report.add_fault))
            self._each(self._checks, lambda check: check.start())
            self._on_stop = on_stop.pop_all()

    def enter_thread(self) -> None:
        """Watch the calling thread too, which was running before `start`."""
        self._scope.enter_thread()

    def leave_thread(self) -> None:
        self._scope.leave_thread()

    def watches_this_thread(self) -> bool:
        return self._scope in threads.this_thread.scopes

    def explain(self, error: BaseException) -> None:
        """Look at an exception that has left the program. Some are raised before any hook sees the call."""
        explainers = [check for check in self._active() if isinstance(check, ErrorCheck)]
        self._each(explainers, lambda check: check.escaped(error))
        with faults.caught(self.report.add_fault):
            hide_scaffolding(error)

    def flush(self) -> None:
        """File what can be judged by now, as at the end of a notebook's cell."""
        self._each(self._active(), lambda check: check.flush(is_final=False))

    def stop(self) -> None:
        with self._on_stop, faults.caught(self.report.add_fault):
            self._each(self._active(), lambda check: check.flush(is_final=True))

    def wants_more_steps(self) -> bool:
        return any(check.wants_more_steps() for check in self._active())

    def stop_at_gap(self) -> None:
        """Stop, where some of the program is not watched. So the checks may not conclude what they could at its end."""
        with self._on_stop, faults.caught(self.report.add_fault):
            self._stopped_at_gap = self._active()
            self._each(self._stopped_at_gap, lambda check: check.flush_at_gap())

    def flush_late(self, backward_passes: int, *, is_final: bool) -> None:
        """After `stop_at_gap`, for a session that has watched the program's start."""

        def flush(check: Check) -> None:
            check.is_active = True  # to file findings; it gets no events
            try:
                check.flush_late(backward_passes, is_final=is_final)
            finally:
                check.is_active = False

        self._each(self._stopped_at_gap, flush)

    def abandon(self) -> None:
        """Stop, and file nothing more."""
        self._on_stop.close()

    def protected(self) -> list[tuple[Location, int, int]]:
        """Each line whose writes would have overwritten a save: how many writes, and how many bytes were kept."""
        costs: dict[Location, tuple[int, int]] = {}
        for instruction, (writes, nbytes) in self._block.costs.items() if self._block else ():
            location = location_of(instruction)
            earlier = costs.get(location, (0, 0))
            costs[location] = earlier[0] + writes, earlier[1] + nbytes
        return [(location, *cost) for location, cost in costs.items()]

    def _active(self) -> list[Check]:
        return sorted((check for check in self._checks if check.is_active), key=lambda check: check.flushes_last)

    @staticmethod
    def _each(checks: list[C], action: Callable[[C], object]) -> None:
        with lock, no_torch_function():
            for check in checks:
                try:
                    action(check)
                except Exception as error:
                    check.on_fault(error)


def start_session(report: Report, on_error: OnError | None = None, flow_log: FlowLog | None = None) -> Session | None:
    """A session that has started, or None after a fault. It raises if this PyTorch cannot be watched at all."""
    try:
        session = Session(report, on_error=on_error, flow_log=flow_log)
        session.start()
    except UnsupportedTorch:
        raise
    except Exception as error:
        faults.raise_if_the_programs(error)
        report.add_fault(error)
        report.uncovered.append("watching could not start, because of a fault")
        return None
    return session


class watch:
    """Find in-place, view and copy bugs in the code that runs inside, without changing what it does.

        with torchsan.watch() as report:
            train()
        for finding in report.findings:
            print(finding.kind, finding.location.line)

    An error that PyTorch would raise is still raised, with the explanation attached as a note. Some findings need to
    know that nothing more will happen, so the report is complete only when the block has ended. Settings are read from
    the nearest pyproject.toml. `report.flow` shows which loss trains which module.
    """

    def __init__(self) -> None:
        self._blocks: list[tuple[Report, Session | None]] = []

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), ()  # a copy is not open

    @never_compiled
    def __enter__(self) -> ReportWithFlow:
        flow_log = FlowLog()
        report = ReportWithFlow(flow_log)
        try:
            report.settings = Settings.load(Path.cwd())
        except SettingsError:
            raise
        except Exception as error:
            report.add_fault(error)
        self._blocks.append((report, start_session(report, flow_log=flow_log)))
        return report

    @never_compiled
    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        report, session = self._blocks.pop()
        if session is not None:
            try:
                if error is not None:
                    session.explain(error)
            finally:
                session.stop()
        for fault in report.faults[:1]:
            faults.warn(f"torchsan itself failed, so it may have missed findings:\n{fault}", CALLER + 1)
