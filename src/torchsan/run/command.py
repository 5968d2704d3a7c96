"""`torchsan run`: the main process, which writes the report however the program ends."""

import contextlib
import os
import pickle
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchsan import runner
from torchsan.findings.formats.text import totals
from torchsan.findings.output import Output, OutputError
from torchsan.findings.report import Report
from torchsan.findings.settings import Settings
from torchsan.run import environment
from torchsan.run.ending import exit_now
from torchsan.run.plan import Plan, WorkerSetup
from torchsan.run.ranks import Rank
from torchsan.run.spool import Spool
from torchsan.run.stopper import FAILED_FAST
from torchsan.run.summary import summarize
from torchsan.run.watcher import HAS_WATCHED, Watcher


@dataclass(frozen=True, slots=True)
class Command:
    """Any program with its arguments, which runs as a child process."""

    words: tuple[str, ...]
    file: str | None = None
    """By default it is looked for by the first word."""
    variables: dict[str, str] | None = None


@dataclass(frozen=True, slots=True)
class StateAtExec:
    """What a main process leaves for the one that takes its place when the program calls `exec`."""

    worker_setup: WorkerSetup
    output: Output | None
    rank: Rank | None
    outer_run: str | None
    command: Command


def make_plan(
    settings: Settings, *, protect: bool, fail_fast: bool, steps: int | None, sample: float | None = None
) -> tuple[Plan, Rank | None]:
    rank, workers = Rank.from_environment(), Spool.private()
    shown = (rank and rank.spool) or workers
    return Plan(settings, protect, fail_fast, steps, os.getpid(), workers, shown, sample=sample), rank


class MainWatcher(Watcher):
    """The watcher of the main process, which writes the report and the summary.

    `run` runs a Python program in this very process.
    """

    def __init__(self, plan: Plan, output: Output | None, rank: Rank | None) -> None:
        super().__init__(plan)
        self._rank = rank
        self._output = output
        self._own_output = output.tagged(f"rank{rank.number}") if output and rank else output
        self._status: int | None = None  # set by `finish`
        self._closing = threading.RLock()
        self._first_environment, self._first_path = dict(os.environ), list(sys.path)

    def start(self) -> None:
        if self._own_output and os.path.isfile(self._own_output.path):
            with self.guarded():
                self.checkpoint()  # if this run is killed, an earlier one's report must not pass for its own
        super().start()

    def run(self, target: runner.Target) -> int:
        """Give the exit status. This process is good for nothing else afterwards."""
        self.start()
        try:
            error = runner.execute(target)
        except runner.TargetError:
            self.plan.workers.remove()
            raise
        self.is_running = False
        if isinstance(error, Exception):
            self.stopper.caused_the_error()
        if self.stopper.stopped:
            return self.wind_down_stopped()
        if error is not None and not isinstance(error, SystemExit):
            self.explain(error)
        status = runner.conclude(error)
        runner.wind_down()
        interrupted = isinstance(error, KeyboardInterrupt)
        status = self.finish(status, "interrupted" if interrupted else "")
        if interrupted and status == runner.INTERRUPTED:
            # Python dies of the signal, after cleaning up, only if the exception reaches it. It has been shown.
            sys.excepthook = lambda *_: None
            raise KeyboardInterrupt
        return status

    def refuse(self, reason: str) -> None:
        if not self.in_main:
            super().refuse(reason)
            return
        self.console.write(f"torchsan: error: {reason}")
        self._status = runner.USAGE_ERROR
        self.plan.workers.remove()
        exit_now(runner.USAGE_ERROR)

    def wind_down_stopped(self) -> int:
        status = super().wind_down_stopped()
        others = [thread for thread in threading.enumerate() if thread is not threading.main_thread()]
        # Python would wait for a thread, or abort as it ends a daemon that is inside PyTorch.
        if any(not thread.daemon or self.stopper.trains_in_threads for thread in others):
            exit_now(status)
        return status

    def finish(self, status: int, remark: str = "", *, stop_session: bool = True, abruptly: bool = False) -> int:
        """Write the report and the summary, once, and give the exit status."""
        if not self.in_main:
            return super().finish(status, remark, stop_session=stop_session)
        with self._closing, self.sigterm.postponed():
            if self._status is not None:
                return self._status
            self._status, self.is_running = status, False
            if stop_session:
                self.stop_session()
            if not abruptly:
                with contextlib.suppress(Exception):
                    sys.stdout.flush()  # so that the summary comes last in a shared log
            with self.guarded():
                self.job.close(wait=remark != "terminated")
            report, self._has_watched = self.gathered(), self.has_watched()
            self._status = status or int(bool(report.failures))
            with self.guarded():
                self._status = self._write_results(report, status, remark or self._remark(report))
                return self._status
            self.plan.workers.remove()
            self._summarize(report, remark, None)
            return self._status

    def _before_exec(self, file: str, arguments: Sequence[Any], variables: Mapping[Any, Any]) -> None:
        """The report must still be written. So a supervisor takes our place, and runs the new program as its child."""
        if not self.in_main:
            super()._before_exec(file, arguments, variables)
            return
        self.is_running = False
        self.stop_session()
        self.job.read_messages()
        self.plan.workers.publish(self._name, Report.merged([self.report, self.job.notes]))
        decoded = {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}
        command = Command(tuple(map(os.fsdecode, arguments)), os.path.abspath(file), decoded)
        path = self.plan.workers.folder / "exec.pickle"
        state = StateAtExec(self.worker_setup(), self._output, self._rank, self.outer_run, command)
        path.write_bytes(pickle.dumps(state))
        code = f"import sys; sys.path[:] = {self._first_path!a}; from torchsan.run.supervisor import resume; "
        code += f"sys.exit(resume({str(path)!a}))"
        if sys.platform == "win32":  # where `exec` does not quote
            code = f'"{code}"'
        environment.join(None)
        os.execve(sys.executable, [sys.executable, "-c", code], self._first_environment)

    def checkpoint(self) -> None:
        """Keep the file current, since SIGKILL leaves no time."""
        if self._own_output and self._own_output.is_file and self._closing.acquire(blocking=False):
            try:
                if self._status is None:
                    with contextlib.suppress(OutputError):  # said at the end, if it lasts
                        self._own_output.write(self.gathered())
            finally:
                self._closing.release()

    def _remark(self, report: Report) -> str:
        """What the count of findings alone would not say."""
        if self.stopper.request.is_granted and self.stopper.reason() != FAILED_FAST:
            return self.stopper.reason()
        if self.has_watched() or report.findings_and_hints or report.faults:
            return ""
        return "nothing was watched" if report.uncovered else "the program did not import torch"

    def _write_results(self, report: Report, status: int, remark: str) -> int:
        self.job.remove_folder()
        if self.plan.protect and report.protected is None and "torch" not in sys.modules:
            report.protected = []
        if self.outer_run:
            Spool(Path(self.outer_run)).publish(self._name, report)
            if self._has_watched:
                Spool(Path(self.outer_run)).claim(HAS_WATCHED)
        rank, write_status = self._rank, self._write(self._own_output, report)
        if rank and rank.spool and rank.spool.publish(f"rank{rank.number}", report):
            report, is_last = self._merge_ranks(rank, rank.spool)
            if not is_last:
                # torchrun kills the other ranks when one fails, perhaps while they save the model.
                # So the last to finish reports for all, and carries the status.
                return status or write_status or int(self.stopper.stopped == FAILED_FAST)
            if not rank.spool.claim("summary"):
                return status or write_status or int(bool(report.failures))
            rank = None
        reported = report.findings_and_hints
        if reported or report.faults or report.uncovered or rank is None or rank.number == 0:
            self._summarize(report, remark, rank.number if rank else None, gap=bool(reported or status))
        return status or write_status or int(bool(report.failures))

    def _summarize(self, report: Report, remark: str, rank: int | None, *, gap: bool = False) -> None:
        """With the faults that have come since the report was gathered, and in plain words after one in this."""
        with self.guarded():
            report.faults = Report.merged([report, self.report]).faults
            summary = summarize(report, remark=remark, rank=rank, color=self.console.stream.color)
            self.console.write("\n" + summary if gap else summary)
            return
        faults = dict.fromkeys(report.faults + self.report.faults)
        lines = [f"torchsan: a fault in torchsan itself, not in your program:\n{fault.rstrip()}" for fault in faults]
        self.console.write("\n".join([*lines, f"torchsan: {totals(report)}"]))

    def _merge_ranks(self, rank: Rank, spool: Spool) -> tuple[Report, bool]:
        """The findings of the ranks of this machine that have finished, and whether those are all."""
        output = self._output and (self._output if rank.node is None else self._output.tagged(f"node{rank.node}"))
        reports, written = spool.reports(), -1
        # If a rank finished while we wrote, our older file may have replaced its own.
        while len(reports) > written:
            merged, written = Report.merged(reports.values(), self.plan.settings), len(reports)
            if output and output.is_file:
                self._write(output, merged)
            reports = spool.reports()
        return merged, written >= rank.on_machine

    def _write(self, output: Output | None, report: Report) -> int:
        with self.guarded():
            try:
                if output:
                    output.write(report)
            except OutputError as error:
                self.console.write(f"torchsan: error: {error}")
                return runner.USAGE_ERROR
        return 0
