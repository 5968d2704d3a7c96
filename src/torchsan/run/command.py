"""`torchsan run`: the main process, which has the last word however the program ends."""

from __future__ import annotations

import _thread
import contextlib
import multiprocessing
import os
import sys
import threading
from typing import NoReturn

from torchsan import runner
from torchsan.findings.formats.text import counted
from torchsan.findings.output import Output, OutputError
from torchsan.findings.report import Report
from torchsan.findings.settings import Settings
from torchsan.run.ending import Stop, Termination, exit_now
from torchsan.run.ranks import Rank
from torchsan.run.relaunch import Relaunches
from torchsan.run.spool import Spool
from torchsan.run.summary import summarize
from torchsan.run.watcher import STOP_REQUEST, Plan, Watcher

WRONG_CALL = 2
_FAILED_FAST = "stopped at the first, by --fail-fast"
_POLL_SECONDS = 0.05


def run(
    target: runner.Target,
    settings: Settings,
    output: Output | None = None,
    *,
    protect: bool = False,
    fail_fast: bool = False,
    steps: int | None = None,
) -> int:
    """Run the program under watch and give the exit status. This process is good for nothing else afterwards."""
    target.check()
    rank = Rank.from_environment()
    workers = Spool.private()
    plan = Plan(settings, protect, fail_fast, steps, os.getpid(), workers, (rank and rank.spool) or workers)
    return _Main(plan, output, rank).run(target)


class _Main(Watcher):
    def __init__(self, plan: Plan, output: Output | None, rank: Rank | None) -> None:
        super().__init__(plan)
        self._rank = rank
        self._output = output
        self._own_output = output.tagged(f"rank{rank.number}") if output and rank else output
        self._stopped = ""  # why we ended the program, if we did
        self._running = True
        self._status: int | None = None  # set by the last word
        self._closing = threading.RLock()
        self._termination = Termination(self._on_sigterm)

    def run(self, target: runner.Target) -> int:
        if self._own_output and os.path.isfile(self._own_output.path):
            self._checkpoint()  # if this run is killed, an earlier one's report must not pass for its own
        self.start()
        if self.plan.fail_fast:
            with self.guarded():
                _thread.start_new_thread(self._await_stop_request, ())  # `threading` would list it to the program
        copies = Relaunches(target, self.plan)
        error = runner.execute(target)
        self._running = False
        status = 0
        if not self._stopped:
            if error is not None and not isinstance(error, SystemExit):
                self.explain(error)
            status = runner.conclude(error)
        if not self.in_main:  # a bare os.fork, whose child has run to the end of the script
            runner.wind_down()
            self.publish()
            return status
        if self._stopped:
            return self._wind_down_stopped()
        runner.wind_down()
        interrupted = isinstance(error, KeyboardInterrupt)
        if not status:
            copies.wait()
        status = self._close(status, "interrupted" if interrupted else "")
        if interrupted and status == runner.INTERRUPTED:
            # Python dies of the signal, after cleaning up, only if the exception reaches it. It has been shown.
            sys.excepthook = lambda *_: None
            raise KeyboardInterrupt
        return status

    def found(self) -> None:
        if not self.in_main:
            super().found()
            return
        self._checkpoint()
        if self.plan.fail_fast:
            self._stop(_FAILED_FAST)

    def enough(self) -> None:
        if not self.in_main:
            super().enough()
        self._stop(f"stopped after {counted(self.plan.steps or 0, 'step')}")

    def refuse(self, reason: str) -> None:
        if not self.in_main:
            super().refuse(reason)
        self.console.say(f"torchsan: error: {reason}")
        exit_now(WRONG_CALL)

    def _start_session(self) -> None:
        if self.in_main:
            with self.guarded():
                self._termination.start_thread()
        super()._start_session()

    def _on_backward(self) -> None:
        if self._stopped and self.in_main:  # the program has caught our Stop, kept it, and gone on
            self._stop(self._stopped)
        super()._on_backward()

    def _stop(self, why: str) -> None:
        """End the program: by unwinding it if it lets us, and else on the spot."""
        in_main_thread = _reaches_main_thread()
        if self._status is not None or (in_main_thread and not self._running):
            return  # it is ending by itself
        again, self._stopped = bool(self._stopped), self._stopped or why
        if again or not in_main_thread:
            self._abandon()
        raise Stop(self._on_stop_dropped)

    def _on_stop_dropped(self) -> None:
        if self._running and self.in_main:
            self._abandon()

    def _abandon(self) -> NoReturn:
        self._running = False
        exit_now(self._wind_down_stopped())

    def _wind_down_stopped(self) -> int:
        # Threads and children may be waiting for a word from the code that was cut off, so none is joined as it is.
        for child in multiprocessing.active_children():
            if not child.daemon:
                child.terminate()
        runner.wind_down(join_threads=False)
        status = self._close(0, self._stopped)
        if any(not thread.daemon for thread in threading.enumerate() if thread is not threading.main_thread()):
            exit_now(status)
        return status

    def _await_stop_request(self) -> None:
        pause = threading.Event().wait  # not time.sleep, which the program's tests may mock
        while self._status is None:
            if self.plan.workers.is_claimed(STOP_REQUEST):
                self._termination.interrupt(self._on_stop_request)
                return
            pause(_POLL_SECONDS)

    def _on_stop_request(self) -> None:
        if not self._stopped:
            self._stop(_FAILED_FAST)

    def _on_sigterm(self, session_is_idle: bool) -> None:
        self._running = False
        self._close(1, "terminated", stop_session=session_is_idle)

    def _gathered(self) -> Report:
        """This process's findings and its workers'."""
        return Report.merged([self.report, *self.plan.workers.reports().values()])

    def _checkpoint(self) -> None:
        """Keep the file current, since SIGKILL leaves no time."""
        if self._own_output and self._own_output.is_file and self._status is None:
            with contextlib.suppress(OutputError):  # said at the end, if it lasts
                self._own_output.write(self._gathered())

    def _close(self, status: int, remark: str, *, stop_session: bool = True) -> int:
        """Write the report and the summary, once, and give the exit status."""
        with self._closing, self._termination.postponed():
            if self._status is not None:
                return self._status
            self._status = status
            if stop_session:
                self.stop_session()
            with contextlib.suppress(Exception):
                sys.stdout.flush()  # so that the summary comes last in a shared log
            self._status = status or int(bool(self.report.findings))
            with self.guarded():
                self._status = self._last_word(status, remark)
                return self._status
            self.console.say(summarize(self.report, remark=remark))
            return self._status

    def _last_word(self, status: int, remark: str) -> int:
        report = self._gathered()
        self.plan.workers.remove()
        if self.plan.protect and report.protected is None and "torch" not in sys.modules:
            report.protected = []
        if "torch" not in sys.modules and not report.findings and not remark and not status:
            remark = "the program did not import torch"
        rank, trouble = self._rank, self._write(self._own_output, report)
        if rank and rank.spool and rank.spool.publish(f"rank{rank.number}", report):
            report, is_last = self._merge_ranks(rank, rank.spool)
            if not is_last:
                # torchrun kills the other ranks when one fails, perhaps while they save the model.
                # So the last to finish speaks for all, and carries the status.
                return status or trouble or int(self._stopped == _FAILED_FAST)
            if not rank.spool.claim("summary"):
                return status or trouble or int(bool(report.findings))
            rank = None
        if report.findings or report.faults or rank is None or rank.number == 0:
            gap = "\n" if report.findings or status else ""
            self.console.say(gap + summarize(report, remark=remark, rank=rank.number if rank else None))
        return status or trouble or int(bool(report.findings))

    def _merge_ranks(self, rank: Rank, spool: Spool) -> tuple[Report, bool]:
        """The findings of the ranks of this machine that have finished, and whether those are all."""
        output = self._output and (self._output if rank.node is None else self._output.tagged(f"node{rank.node}"))
        reports, written = spool.reports(), -1
        # If a rank finished while we wrote, our older file may have replaced its own.
        while len(reports) > written:
            merged, written = Report.merged(reports.values()), len(reports)
            if output and output.is_file:
                self._write(output, merged)
            reports = spool.reports()
        return merged, written >= rank.on_machine

    def _write(self, output: Output | None, report: Report) -> int:
        try:
            if output:
                output.write(report)
        except OutputError as error:
            self.console.say(f"torchsan: error: {error}")
            return WRONG_CALL
        return 0


def _reaches_main_thread() -> bool:
    """Whether an exception raised here comes out in the main thread, as it does from a device's backward thread."""
    main = threading.main_thread().ident
    if threading.get_ident() == main:
        return True
    threads = sys.modules.get("torchsan.trace.threads")  # which imports torch
    return threads is not None and any(caller.ident == main for caller in threads.callers())
