"""What every process of a run does: hold a session, show findings as they come, and pass them to the main process."""

import atexit
import functools
import multiprocessing
import multiprocessing.util
import os
import pickle
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NoReturn

from torchsan import runner
from torchsan.findings.finding import Finding
from torchsan.findings.formats import render_text
from torchsan.findings.report import Report
from torchsan.findings.sample import Sample
from torchsan.flow.log import FlowLog
from torchsan.flow.model import Flow
from torchsan.run import environment, membership, registry, threads
from torchsan.run.console import Console
from torchsan.run.ending import SigtermHandler
from torchsan.run.imports import after_torch_import
from torchsan.run.job import Job
from torchsan.run.plan import Plan, WorkerSetup
from torchsan.run.ranks import current_rank
from torchsan.run.stopper import Stopper
from torchsan.source import cells, ownership, paths
from torchsan.trace import faults

if TYPE_CHECKING:
    from torchsan.checks.sampling import Sampler
    from torchsan.checks.session import Session

HAS_WATCHED = "some process was watched"  # a claim in the run's folder


class Watcher:
    """Watches one process of a run: it starts a session when torch is imported, shows each finding, and publishes its
    report however the process ends.

    The main process is the one that the user started, and every other is a worker. A fork of the main process is a
    worker with the same object, so the methods ask `in_main`. A subclass for the main process may override
    `checkpoint`, `stop_program`, `refuse` and `finish`. It calls `job.close` when the program has ended, and takes
    the whole report from `gathered`.
    """

    def __init__(self, plan: Plan, console: Console | None = None) -> None:
        self.plan = plan
        self.console = console or Console()
        self.report = Report(plan.settings, on_finding=self._on_finding, on_hint=self._on_finding)
        self.report.sample = None if plan.sample is None else Sample(plan.sample)
        self.stopper = Stopper(self)
        self.job = Job(plan.workers, self.guarded, self._on_workers_finding, self.stopper.main_state)
        self.outer_run: str | None = None
        """The folder of the run that started this one, if one did."""
        self.is_running = True
        self._folder = str(plan.workers.folder)
        self.sigterm = SigtermHandler(self._on_sigterm, self.stopper.expects_sigterm)
        self._session: Session | None = None
        self._sampler: Sampler | None = None
        """Under `--sample` it takes the session's place."""
        self._session_pid = os.getpid()
        self._has_watched = self._forks_own_the_session = False
        self._name = os.urandom(6).hex()
        self._flow_log = FlowLog()
        self._calls_before_fork = 0

    @property
    def in_main(self) -> bool:
        return os.getpid() == self.plan.main_pid

    def start(self) -> None:
        """Watch from the moment that torch is imported, here and in every Python below."""
        if self.in_main:
            self.outer_run = membership.leave() or self.outer_run
            with self.guarded():
                self.job.open(pickle.dumps(self.worker_setup()), can_stop=self.plan.can_stop)
            with self.guarded():
                self._await_stops()
            with self.guarded():
                membership.follow_cloudpickle()
        with self.guarded():
            self._hook_endings()
        with self.guarded():
            threads.adopt_early_threads(always=self.in_main)
        with self.guarded():
            membership.on_leaving.append(after_torch_import(self._on_torch_import))

    def worker_setup(self) -> WorkerSetup:
        return WorkerSetup(self.plan, self.console.stream, paths.START, ownership.claimed(), cells.notebook)

    def gathered(self) -> Report:
        """In the main process: its findings and its workers'."""
        with self.guarded():
            self._record_sample()
            return Report.merged([self.report, self.job.report()], self.plan.settings)
        return self.report

    def explain(self, error: BaseException) -> None:
        """An exception has ended the program. A finding that explains it does not cut its traceback off."""
        was_running, self.is_running = self.is_running, False
        with self.guarded():
            if watching := self._session or self._sampler:
                watching.explain(error)
        self.is_running = was_running

    def has_watched(self) -> bool:
        """Whether any process of the run has had a session."""
        return self._has_watched or self.plan.workers.is_claimed(HAS_WATCHED)

    def stop_session(self) -> None:
        session, self._session, threads.session = self._session, None, None
        sampler, self._sampler = self._sampler, None
        if sampler:
            with self.guarded():
                sampler.stop()
        if session:
            with self.guarded():
                session.stop()
                if self.plan.protect:
                    self.report.protected = list(session.protected())

    def _record_sample(self) -> None:
        if sampler := self._sampler:
            with self.guarded():
                sampler.record()

    def publish(self) -> None:
        self._record_sample()
        if not self.report.is_empty:
            with self.guarded():
                self.plan.workers.publish(self._name, self.report)
        if self.plan.flow and self._flow_log.calls > self._calls_before_fork:
            with self.guarded():
                self.plan.workers.publish_flow(f"{current_rank() or 0:06}-{self._name}", self.own_flow())

    def own_flow(self) -> Flow:
        """Under `torchsan flow`, what this process has recorded."""
        from torchsan.flow.summary import summarize

        return summarize(self._flow_log)

    def checkpoint(self) -> None:
        """In the main process: a finding or a hint is new, here or in a worker. A subclass may save the report."""

    def stop_program(self) -> None:
        """The job ends, since a process has made its steps or found a bug. It is this process's turn to unwind."""
        self.stopper.stop(self.stopper.reason())

    def refuse(self, reason: str) -> None:
        """The program cannot be run as was asked."""
        if self.plan.protect:
            raise SystemExit(f"torchsan: error: {reason}")
        self.report.uncovered.append(f"{sys.executable} ran unwatched: {reason}")

    def finish(self, status: int, remark: str = "", *, stop_session: bool = True, abruptly: bool = False) -> int:
        """This process is about to end. Publish what it has found, and give the status with which it is to end.

        `abruptly` is for `os._exit`, which does not flush the program's output.
        """
        if self.in_main:
            return status
        self.is_running = False
        # A fork does not stop its parent's session: the open questions of its checks are about the parent's tensors.
        if stop_session and self._session_pid == os.getpid():
            self.stop_session()
        self.publish()
        self.stopper.set_state(registry.ENDED)
        if environment.is_fork and self._session_pid != os.getpid():
            registry.forget(self._folder, os.getpid())  # a DataLoader may fork without end
        return status

    def guarded(self) -> AbstractContextManager[None]:
        """A fault of ours must not become the program's."""
        return faults.caught(self._on_fault)

    def _on_fault(self, error: Exception) -> None:
        known = len(self.report.faults)
        self.report.add_fault(error)
        if not self.in_main:  # as a message too, since the fault may keep the report from being published
            for fault in self.report.faults[known:]:
                registry.post(self._folder, registry.FAULT, fault)

    # Watching

    def _await_stops(self) -> None:
        self.sigterm.install()
        self.stopper.start_thread()

    def _on_torch_import(self) -> None:
        with self.guarded():
            if not self.in_main and not membership.is_service():
                # A fork has dropped its parent's.
                self.sigterm = SigtermHandler(self._on_sigterm, self.stopper.expects_sigterm)
                self._await_stops()
            self.sigterm.start_thread()
        self._session_pid = os.getpid()
        self._forks_own_the_session = membership.is_service()  # a fork server has made no tensors of its own
        with self.guarded():
            self._start_session()
        with self.guarded():
            if not self.in_main:
                self.stopper.set_state(registry.WATCHED)
                self.publish()

    def _start_session(self) -> None:
        unsupported = None
        with self.guarded():
            from torchsan.trace.support import UnsupportedTorch

            try:
                threads.session = self._start_sampler(share) if (share := self.plan.sample) else self._start_whole()
            except UnsupportedTorch as error:
                unsupported = str(error)
            else:
                atexit.unregister(self._at_exit)
                atexit.register(self._at_exit)  # after the program's handlers, and before those of torch
                self._has_watched = True
                self.plan.workers.claim(HAS_WATCHED)
                if threads.has_unadopted_threads():
                    self.report.uncovered.append("threads that a child process started before it imported torch")
        if unsupported:
            self.refuse(unsupported)
        elif not self._session and self.plan.protect:
            self.refuse("--protect could not start:\n" + "".join(self.report.faults[-1:]))

    def _start_whole(self) -> "Session":
        session = self._new_session()
        session.start()
        self._session = session
        return session

    def _start_sampler(self, share: float) -> "Sampler":
        from torchsan.checks.sampling import Sampler

        sampler = Sampler(self.report, share, self.stopper.on_backward if self.plan.can_stop else None, self._on_pause)
        sampler.start()
        self._sampler = sampler
        return sampler

    def _on_pause(self) -> None:
        """A process that is killed must not leave a report which says that more was watched."""
        with self.guarded():
            if self.in_main:
                self.checkpoint()
            else:
                self.publish()

    def _new_session(self) -> "Session":
        from torchsan.checks.flow_recording.recorder import Limit
        from torchsan.checks.session import Session

        on_backward = self.stopper.on_backward if self.plan.can_stop else None
        if self.plan.flow:
            limit = Limit(self.plan.flow, self.stopper.on_last_step)
            return Session(self.report, on_backward=on_backward, flow_log=self._flow_log, flow_limit=limit)
        return Session(self.report, protect=self.plan.protect, on_backward=on_backward, brief_notes=True)

    def _on_finding(self, finding: Finding) -> None:
        """Show a finding at once, and pass it on. A hint is only passed on, since the summary shows it."""
        text = ""
        with self.guarded():
            if not finding.ranks and (rank := current_rank()) is not None:
                finding.ranks = [rank]
            if not finding.is_hint and self.plan.shown.claim((finding.kind, finding.location)):
                # The line break first, since a progress bar may have left the line open.
                text = "\n" + render_text(finding, self.console.stream.color)
                text = "" if self.console.write(text) else text
        with self.guarded():
            if self.in_main:
                self.checkpoint()
            else:
                self.publish()
                if not registry.post(self._folder, registry.FINDING, text) and text:
                    self.console.write(text, insist=True)
        if self.plan.settings.strict or not finding.is_hint:
            self.stopper.on_finding()

    def _on_workers_finding(self, text: str) -> None:
        """In the main process. The text is empty for a hint, and if the worker could show it by itself."""
        if text:
            self.console.write(text)
        self.checkpoint()

    # Ending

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
            self._calls_before_fork = self._flow_log.calls
            self._name = os.urandom(6).hex()
            self.stopper.reset()
            self.report.sample = None
            if self._sampler:
                self._sampler.after_fork(owns_window=self._forks_own_the_session)
            if self._forks_own_the_session:
                self._session_pid, self._forks_own_the_session = os.getpid(), False
            self.stopper.set_state(registry.WATCHED if self._session or self._sampler else registry.STARTED)

    def wind_down_stopped(self) -> int:
        """What follows the unwinding of a program that we have stopped. Gives the exit status."""
        # Threads and children may be waiting for a word from the code that was cut off, so none is joined as it is.
        for child in multiprocessing.active_children():
            if not child.daemon:
                child.terminate()
        if not environment.is_fork:  # a fork's exit handlers are its parent's
            runner.wind_down(join_threads=False)
        return self.finish(0, self.stopper.stopped)
