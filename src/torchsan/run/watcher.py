"""What every process of a run does: hold a session, show findings as they come, and pass them to the main process."""

from __future__ import annotations

import _thread
import atexit
import functools
import multiprocessing
import multiprocessing.util
import os
import pickle
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

from torchsan import runner
from torchsan.findings.finding import Finding
from torchsan.findings.formats import render_text
from torchsan.findings.formats.text import counted
from torchsan.findings.report import Report
from torchsan.findings.settings import Settings
from torchsan.run import bootstrap, environment, registry, threads
from torchsan.run.console import Console, Stream
from torchsan.run.ending import Stop, Termination, exit_now
from torchsan.run.imports import after_torch_import
from torchsan.run.job import Job
from torchsan.run.ranks import current_rank
from torchsan.run.spool import Spool
from torchsan.run.stopping import GRACE_SECONDS, REQUESTED, MainState, StopRequest, pause, wait_until
from torchsan.source import cells, ownership, paths
from torchsan.trace import faults

if TYPE_CHECKING:
    from torchsan.checks.session import Session

FAILED_FAST = "stopped at the first, by --fail-fast"
# Claims in the workers' spool.
HAS_WATCHED, _HAS_FOUND = "some process was watched", "some process has a finding"


@dataclass(frozen=True, slots=True)
class Plan:
    """What all processes of a run have in common."""

    settings: Settings
    protect: bool
    fail_fast: bool
    steps: int | None
    main_pid: int
    workers: Spool
    """The run's folder, where workers leave their reports."""
    shown: Spool
    """Where the first process to meet a finding claims it."""
    only_multiprocessing: bool = False
    """Whether to leave unwatched the Pythons that are started in any other way."""

    @property
    def can_stop(self) -> bool:
        return self.fail_fast or self.steps is not None


@dataclass(frozen=True, slots=True)
class Handover:
    """What the main process leaves in the run's folder for each new Python."""

    plan: Plan
    stderr: Stream
    start: str
    claimed: list[str]
    notebook: str | None

    def apply(self) -> None:
        """Name files and tell the user's code as the main process does."""
        paths.START, cells.notebook = self.start, cells.notebook or self.notebook
        for path in self.claimed:
            ownership.claim(path)


class Watcher:
    """The part of any process. A fork of the main process is a worker, with the same object.

    A subclass for the main process may override `found`, `enough`, `refuse` and `finish`. It has `job`, calls
    `job.close` when the program has ended, and takes the whole report from `gathered`.
    """

    def __init__(self, plan: Plan, console: Console | None = None) -> None:
        self.plan = plan
        self.console = console or Console()
        self.report = Report(plan.settings, self._on_finding)
        self.job = Job(plan.workers, self.guarded, self.on_workers_finding, self._main_state)
        self.outer_run: str | None = None
        """The folder of the run that started this one, if one did."""
        self.stopped = ""
        """Why we ended the program, if we did."""
        self.is_running = True
        self._request = StopRequest(str(plan.workers.folder))
        self._termination = Termination(self._on_sigterm)
        self._session: Session | None = None
        self._session_pid = os.getpid()
        self._has_watched = self._forks_own_the_session = False
        self._steps = 0
        self._state = registry.ENDED, 0.0
        self._name = os.urandom(6).hex()

    @property
    def in_main(self) -> bool:
        return os.getpid() == self.plan.main_pid

    def start(self) -> None:
        """Watch from the moment that torch is imported, here and in every Python below."""
        if self.in_main:
            self.outer_run = bootstrap.leave() or self.outer_run
            with self.guarded():
                self.job.open(pickle.dumps(self.handover()), can_stop=self.plan.can_stop)
            with self.guarded():
                self._listen()
            with self.guarded():
                bootstrap.follow_cloudpickle()
        with self.guarded():
            self._hook_endings()
        with self.guarded():
            threads.adopt_early_threads(always=self.in_main)
        with self.guarded():
            bootstrap.on_leaving(after_torch_import(self._on_torch_import))

    def handover(self) -> Handover:
        return Handover(self.plan, self.console.stream, paths.START, ownership.claimed(), cells.notebook)

    def gathered(self) -> Report:
        """In the main process: its findings and its workers'."""
        with self.guarded():
            return Report.merged([self.report, self.job.report()])
        return self.report

    def explain(self, error: BaseException) -> None:
        """An exception has ended the program. A finding that explains it does not cut its traceback off."""
        was_running, self.is_running = self.is_running, False
        with self.guarded():
            if self._session:
                self._session.explain(error)
        self.is_running = was_running

    def has_watched(self) -> bool:
        """Whether any process of the run has had a session."""
        return self._has_watched or self.plan.workers.is_claimed(HAS_WATCHED)

    def stop_session(self) -> None:
        session, self._session, threads.session = self._session, None, None
        if session:
            with self.guarded():
                session.stop()
                if self.plan.protect:
                    self.report.protected = list(session.protected())

    def publish(self) -> None:
        report = self.report
        if report.findings or report.faults or report.protected or report.uncovered:
            try:
                self.plan.workers.publish(self._name, report)
            except Exception:
                registry.post_fault(self._request.folder)

    def found(self) -> None:
        """A finding is new to this process, and has been shown."""
        self.publish()

    def enough(self) -> None:
        """The job ends, since a process has made its steps or found a bug. It is this process's turn to unwind."""
        self._stop(self.reason_to_stop())

    def refuse(self, reason: str) -> None:
        """The program cannot be run as was asked."""
        if self.plan.protect:
            raise SystemExit(f"torchsan: error: {reason}")
        self.report.uncovered.append(f"{sys.executable} ran unwatched: {reason}")

    def finish(self, status: int, remark: str = "", *, stop_session: bool = True, abruptly: bool = False) -> int:
        """This process is about to end. Hand in what it has found, and give the status with which it is to end.

        `abruptly` is for `os._exit`, which does not flush the program's output.
        """
        if self.in_main:
            return status
        self.is_running = False
        # A fork does not stop its parent's session: the judgements left open are about the parent's tensors.
        if stop_session and self._session_pid == os.getpid():
            self.stop_session()
        self.publish()
        self._set_state(registry.ENDED)
        if environment.is_fork and self._session_pid != os.getpid():
            registry.forget(self._request.folder, os.getpid())  # a DataLoader may fork without end
        return status

    def reason_to_stop(self) -> str:
        if self.plan.steps is None or self.plan.workers.is_claimed(_HAS_FOUND) or self._has_failed_fast():
            return FAILED_FAST
        return f"stopped after {counted(self.plan.steps, 'step')}"

    def guarded(self) -> AbstractContextManager[None]:
        """A fault of ours must not become the program's."""
        return faults.passed_to(self._on_fault)

    def _on_fault(self, error: Exception) -> None:
        known = len(self.report.faults)
        self.report.add_fault(error)
        if not self.in_main:  # by mail too, since the fault may keep the report from being handed in
            for fault in self.report.faults[known:]:
                registry.post(self._request.folder, registry.FAULT, fault)

    # Watching

    def _on_torch_import(self) -> None:
        with self.guarded():
            if not self.in_main and not bootstrap.is_service():
                self._termination = Termination(self._on_sigterm)  # a fork has dropped its parent's
                self._listen()
            self._termination.start_thread()
        self._session_pid = os.getpid()
        self._forks_own_the_session = bootstrap.is_service()  # a fork server has made no tensors of its own
        with self.guarded():
            self._start_session()
        with self.guarded():
            if not self.in_main:
                self._set_state(registry.WATCHED)
                self.publish()

    def _start_session(self) -> None:
        unsupported = None
        with self.guarded():
            from torchsan.trace.support import UnsupportedTorch

            try:
                from torchsan.checks.session import Session

                on_backward = self._on_backward if self.plan.can_stop else None
                session = Session(self.report, protect=self.plan.protect, on_backward=on_backward, brief_notes=True)
                session.start()
            except UnsupportedTorch as error:
                unsupported = str(error)
            else:
                self._session = threads.session = session
                atexit.unregister(self._at_exit)
                atexit.register(self._at_exit)  # after the program's handlers, and before those of torch
                self._has_watched = True
                self.plan.workers.claim(HAS_WATCHED)
                if threads.has_unadopted_threads():
                    self.report.uncovered.append("in a child process, threads that are older than its `import torch`")
        if unsupported:
            self.refuse(unsupported)
        elif not self._session and self.plan.protect:
            self.refuse("--protect could not start:\n" + "".join(self.report.faults[-1:]))

    def _on_finding(self, finding: Finding) -> None:
        text = ""
        with self.guarded():
            if not finding.ranks and (rank := current_rank()) is not None:
                finding.ranks = [rank]
            if self.plan.shown.claim((finding.kind, finding.location)):
                # The line break first, since a progress bar may have left the line open.
                text = "\n" + render_text(finding, self.console.stream.color)
                text = "" if self.console.say(text) else text
        with self.guarded():
            self.found()
            if not self.in_main and not registry.post(self._request.folder, registry.FINDING, text) and text:
                self.console.say(text, insist=True)
        if self.plan.fail_fast:
            self.plan.workers.claim(_HAS_FOUND)
            self._ask_to_stop()

    def on_workers_finding(self, text: str) -> None:
        """In the main process. The text is empty if the worker could show it by itself."""
        if text:
            self.console.say(text)

    def _on_backward(self) -> None:
        self._steps += 1
        if self.stopped:  # the program has caught our Stop, kept it, and gone on
            self._stop(self.stopped)
        elif (self.plan.steps and self._steps >= self.plan.steps) or self._request.is_granted:
            self._ask_to_stop()
        elif self.plan.steps or self._steps == 1:
            self._set_state(registry.TRAINING)
            if self.plan.steps and environment.is_fork:  # a fork may be terminated without a last word
                self.publish()

    def _has_failed_fast(self) -> bool:
        return self.plan.fail_fast and bool(self.report.findings)

    def _set_state(self, state: str) -> None:
        self._state = state, time.time()
        if not self.in_main:
            bootstrap.set_state(state)

    # Ending by itself

    def _hook_endings(self) -> None:
        """See to it that `finish` is called however the process ends, short of SIGKILL and a crash."""
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)
        environment.on_exec = self._before_exec
        if not self.in_main:
            atexit.register(self._at_exit)
        original = os._exit

        @functools.wraps(original)
        def exit_with_report(status: int) -> NoReturn:
            if isinstance(status, int):
                with self.guarded():
                    status = self.finish(status, abruptly=True)
            original(status)

        exit_with_report.__module__ = "os"  # where pickle will find it
        os._exit = exit_with_report

    def _at_exit(self) -> None:
        with self.guarded():
            if self.in_main:
                self.stop_session()
                return
            if error := getattr(sys, "last_value", None):  # the program has replaced our excepthook
                self.explain(error)
            self.finish(0)

    def _before_exec(self, file: str, arguments: Sequence[Any], variables: Mapping[Any, Any]) -> None:
        if not self.in_main:
            self.finish(0)

    def _on_sigterm(self, session_is_idle: bool) -> None:
        self.is_running = False
        with self.guarded():
            self.finish(1, "terminated", stop_session=session_is_idle)

    def _after_fork(self) -> None:
        """What the parent has found is the parent's to count."""
        if environment.is_about_to_exec():
            return
        with self.guarded():
            self.report.clear()
            self._name, self._steps, self.stopped = os.urandom(6).hex(), 0, ""
            if self._forks_own_the_session:
                self._session_pid, self._forks_own_the_session = os.getpid(), False
            self._set_state(registry.WATCHED if self._session else registry.STARTED)

    # Ending at our wish: see stopping.py

    def _listen(self) -> None:
        self._termination.install()
        if self.plan.can_stop:
            _thread.start_new_thread(self._await_job_end, ())  # `threading` would list it to the program

    def _main_state(self) -> MainState:
        state, said = self._state if self.is_running else (registry.ENDED, 0.0)
        is_alone = state == registry.WAITING and current_rank() is None
        return MainState(state, said, expects_peers=not is_alone, is_urgent=self.reason_to_stop() == FAILED_FAST)

    def _ask_to_stop(self) -> None:
        is_ending = not self.is_running and _reaches_main_thread()
        if self.in_main and is_ending:
            return
        if not self.stopped:
            with self.guarded():
                self._set_state(registry.WAITING)
                if not self.in_main:
                    self.publish()
                self._request.make()
                self._request.await_turn()
        if not is_ending:
            self.enough()

    def _await_job_end(self) -> None:
        with self.guarded():
            while (phase := self._request.phase) in (None, REQUESTED):
                if not self.plan.workers.folder.exists():
                    return
                if phase and self._state[0] == registry.WATCHED and self._is_rank():
                    self._set_state(registry.TRAINING)
                pause()
            self._interrupt_program()

    def _is_rank(self) -> bool:
        # A DataLoader's workers inherit the variables of their rank.
        return current_rank() is not None and not multiprocessing.current_process().daemon

    def _interrupt_program(self) -> None:
        """From a thread of ours: the job ends, so have the main thread take its turn."""
        if self._state[0] in (registry.WAITING, registry.UNWINDING) or not self.is_running:
            return
        has_handler = self._termination.has_other_handler()
        if not self.in_main and (has_handler or multiprocessing.current_process().daemon):
            return  # it may be a launcher, which ends quietly once its workers have; or it is its parent's to end
        if has_handler:
            self._request.await_turn()
            if self.reason_to_stop() != FAILED_FAST:
                wait_until(lambda: not self.is_running, GRACE_SECONDS)
        else:
            self._set_state(registry.WAITING)
        if self.is_running:
            self._termination.interrupt(self._on_interrupt)

    def _on_interrupt(self) -> None:
        """It may be called twice: on the main thread, and on ours if the main thread was stuck."""
        with self.guarded():
            if 0 < self._steps < (self.plan.steps or 0) and self.reason_to_stop() != FAILED_FAST:
                rank = current_rank()
                who = "a process" if rank is None else f"rank {rank}"
                gap = f"the last steps of {who}, which had made {self._steps} when the job ended"
                self.report.uncovered += [] if gap in self.report.uncovered else [gap]
            self._request.await_turn()
        if not self.stopped and self.is_running:
            self.enough()

    def _stop(self, why: str) -> None:
        """End the program: by unwinding it if it lets us, and else on the spot."""
        in_main_thread = _reaches_main_thread()
        if in_main_thread and not self.is_running:
            return  # it is ending by itself
        again, self.stopped = bool(self.stopped), self.stopped or why
        if again or not in_main_thread:
            self._abandon()
        self._set_state(registry.UNWINDING)
        if multiprocessing.parent_process():
            # After the target function, multiprocessing waits for its queues, and so perhaps for the held parent.
            multiprocessing.util.Finalize(None, self._on_unwound, exitpriority=sys.maxsize)
        raise Stop(self._on_stop_dropped, self._on_unwound)

    def _on_unwound(self) -> None:
        with self.guarded():
            if not self.in_main:
                for stream in (sys.stdout, sys.stderr):  # the parent may now terminate this process
                    with suppress(Exception):
                        stream.flush()
                self.finish(0)

    def _on_stop_dropped(self) -> None:
        if self.is_running and self.stopped:
            self._abandon()

    def _abandon(self) -> NoReturn:
        self.is_running = False
        status = 0
        try:
            status = self.wind_down_stopped()
        finally:
            exit_now(status)

    def wind_down_stopped(self) -> int:
        # Threads and children may be waiting for a word from the code that was cut off, so none is joined as it is.
        for child in multiprocessing.active_children():
            if not child.daemon:
                child.terminate()
        if not environment.is_fork:  # a fork's exit handlers are its parent's
            runner.wind_down(join_threads=False)
        return self.finish(0, self.stopped)


def _reaches_main_thread() -> bool:
    """Whether an exception raised here comes out in the main thread, as it does from a device's backward thread."""
    main = threading.main_thread().ident
    if threading.get_ident() == main:
        return True
    threads = sys.modules.get("torchsan.trace.threads")  # which imports torch
    return threads is not None and any(caller.ident == main for caller in threads.callers())
