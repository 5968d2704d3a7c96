"""What every process of a run does: hold a session, show findings as they come, and pass them to the main process."""

from __future__ import annotations

import atexit
import contextlib
import multiprocessing
import multiprocessing.util
import os
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torchsan.findings.finding import Finding
from torchsan.findings.formats import render_text
from torchsan.findings.report import Report
from torchsan.findings.settings import Settings
from torchsan.run.console import Console
from torchsan.run.imports import after_torch_import
from torchsan.run.ranks import current_rank
from torchsan.run.spool import Spool
from torchsan.run.threads import adopt_early_threads
from torchsan.source import ownership, paths

if TYPE_CHECKING:
    from torchsan.checks.session import Session

STOP_REQUEST = "fail-fast"


@dataclass(frozen=True, slots=True)
class Plan:
    """What all processes of a run have in common."""

    settings: Settings
    protect: bool
    fail_fast: bool
    steps: int | None
    main_pid: int
    workers: Spool
    """Where workers leave their reports."""
    shown: Spool
    """Where the first process to meet a finding claims it."""


class Watcher:
    """A worker's part. The main process overrides `found`, `enough` and `refuse`; a fork of it is a worker again."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.console = Console()
        self.report = Report(plan.settings, self._on_finding)
        self._session: Session | None = None
        self._steps = 0
        self._name = os.urandom(6).hex()

    @property
    def in_main(self) -> bool:
        return os.getpid() == self.plan.main_pid

    def start(self) -> None:
        """Watch from the moment that torch is imported, here and in every process that multiprocessing starts."""
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)
        multiprocessing.util.register_after_fork(self, Watcher._publish_at_exit)
        # Every new Process copies this dictionary, and a spawned one unpickles it before it runs its target.
        process: Any = multiprocessing.current_process()
        process._config["torchsan"] = Heirloom(self.plan)
        adopt_early_threads(lambda: self._session)
        after_torch_import(self._start_session)

    def explain(self, error: BaseException) -> None:
        if self._session:
            with self.guarded():
                self._session.explain(error)

    def stop_session(self) -> None:
        session, self._session = self._session, None
        if session:
            with self.guarded():
                session.stop()
                if self.plan.protect:
                    self.report.protected = list(session.protected())

    def publish(self) -> None:
        report = self.report
        if report.findings or report.faults or report.protected or report.uncovered:
            self.plan.workers.publish(self._name, report)

    def found(self) -> None:
        """A finding is new to this process, and has been shown."""
        self.publish()
        if self.plan.fail_fast:
            # The main process looks for this. A signal would kill it outright on Windows.
            self.plan.workers.claim(STOP_REQUEST)

    def enough(self) -> None:
        """This process has made as many backward passes as were asked for."""
        raise SystemExit(0)

    def refuse(self, reason: str) -> None:
        """The program cannot be run as was asked."""
        raise SystemExit(f"torchsan: error: {reason}")

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """A fault of ours must not become the program's."""
        try:
            yield
        except Exception:
            if (fault := traceback.format_exc()) not in self.report.faults:
                self.report.faults.append(fault)

    def _start_session(self) -> None:
        unsupported = None
        with self.guarded():
            from torchsan.trace.support import UnsupportedTorch

            try:
                from torchsan.checks.session import Session

                on_backward = self._on_backward if self.plan.steps or self.plan.fail_fast else None
                session = Session(self.report, protect=self.plan.protect, on_backward=on_backward, brief_notes=True)
                session.start()
            except UnsupportedTorch as error:
                unsupported = str(error)
            else:
                self._session = session
                atexit.register(self._stop_in_main)  # after the program's handlers, and before those of torch
        if unsupported:
            self.refuse(unsupported)
        elif not self._session and self.plan.protect:
            self.refuse(f"--protect could not start:\n{self.report.faults.pop()}")

    def _stop_in_main(self) -> None:
        if self.in_main:
            self.stop_session()

    def _on_finding(self, finding: Finding) -> None:
        with self.guarded():
            if not finding.ranks and (rank := current_rank()) is not None:
                finding.ranks = [rank]
            if self.plan.shown.claim((finding.kind, finding.location)):
                # The line break first, since a progress bar may have left the line open.
                self.console.say("\n" + render_text(finding, self.console.color))
        with self.guarded():
            self.found()

    def _on_backward(self) -> None:
        self._steps += 1
        if self.plan.steps and self._steps >= self.plan.steps:
            self.enough()

    def _after_fork(self) -> None:
        """What the parent has found is the parent's to count."""
        self.report.clear()
        self._name = os.urandom(6).hex()

    def _publish_at_exit(self) -> None:
        # A fork does not stop the session: the judgements that it has left open are about the parent's tensors.
        multiprocessing.util.Finalize(None, self.publish, exitpriority=-2)


@dataclass(frozen=True, slots=True)
class Heirloom:
    """Starts a watcher in the process that unpickles it."""

    plan: Plan

    def __reduce__(self) -> tuple[Callable[..., Heirloom], tuple[object, ...]]:
        return _inherit, (self.plan, paths.START, ownership.claimed())


_spawned: Watcher | None = None


def spawned() -> Watcher | None:
    """The watcher that an heirloom has started in this process."""
    return _spawned


def _inherit(plan: Plan, start: str, claimed: list[str]) -> Heirloom:
    global _spawned
    if _spawned is None and os.getpid() != plan.main_pid:
        paths.START = start
        for path in claimed:
            ownership.claim(path)
        watcher = _spawned = Watcher(plan)
        home = os.getpid()

        def at_exit(watcher: Watcher) -> None:
            if os.getpid() == home:
                multiprocessing.util.Finalize(None, watcher.stop_session, exitpriority=-1)

        # Some start methods clear the finalizers before they run the target, and then call those "after fork".
        at_exit(watcher)
        watcher._publish_at_exit()
        multiprocessing.util.register_after_fork(watcher, at_exit)
        watcher.start()
    return Heirloom(plan)
