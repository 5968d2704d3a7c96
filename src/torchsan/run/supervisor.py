"""The main process of `torchsan run -- COMMAND` and `torchsan run NOTEBOOK`. The program runs in other processes."""

import contextlib
import errno
import os
import pickle
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchsan import runner
from torchsan.findings.report import Report
from torchsan.run.command import Command, MainWatcher, StateAtExec
from torchsan.run.kernel import Kernel, Outcome, read_cells
from torchsan.run.processes import KILL, die_of, parent_death_signal
from torchsan.source import cells
from torchsan.source.edits import handling_signals

_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_DETECTOR_SECONDS = 0.2
_NO_PYTHON = "the command started no Python process that torchsan could watch"
_KERNEL_STARTUP = "from torchsan.run import kernel_setup, worker; kernel_setup.on_error.append(worker.explain)"


class Supervisor(MainWatcher):
    """The watcher of a main process that runs no program itself, but starts a command or a kernel and waits for it.

    Each `run_` method gives the exit status, or dies of the signal that the program has died of.
    """

    _expects_python = False

    def run_command(self, command: Command) -> int:
        self._expects_python = command.file is None  # else a Python has called `exec`
        file = command.file or _find(command.words[0])
        self.start()
        try:
            status = _run_child(file, command)
        except OSError as error:
            self.plan.workers.remove()
            raise runner.TargetError(f"cannot run {command.words[0]!r}: {error.strerror}") from None
        return self._conclude(status)

    def run_notebook(self, target: runner.Target) -> int:
        notebook = read_cells(target)
        cells.notebook = os.path.abspath(target.name)
        self.start()
        outcome = Outcome(runner.USAGE_ERROR, "torchsan could not run it")
        try:
            # It has a session of its own, which no signal for our group reaches. It handles Ctrl-C by itself.
            with self.guarded(), Kernel(target.name) as kernel, handling_signals(_PASSED_ON[1:], kernel.send_signal):
                outcome = kernel.run(notebook, startup=_KERNEL_STARTUP, stop=lambda: self.stopper.request.is_granted)
        except KeyboardInterrupt:
            outcome = Outcome(runner.INTERRUPTED)
        if outcome.error and not outcome.traceback and not self.stopper.request.is_granted:
            where = f" in cell {outcome.cell}" if outcome.cell else ""
            cause = f" ({signal.strsignal(-outcome.status)})" if outcome.status < 0 else ""
            self.console.write(f"torchsan: the notebook ended{where}: {outcome.error}{cause}")
        is_interrupted = outcome.status == runner.INTERRUPTED and sys.platform != "win32"
        return self._conclude(-signal.SIGINT if is_interrupted else outcome.status)

    def _await_stops(self) -> None:
        """No program runs here that a signal or a stop would have to unwind."""

    def _remark(self, report: Report) -> str:
        if self._expects_python and not self.job.has_seen_python() and not report.faults:
            report.uncovered.append(_NO_PYTHON)
        return super()._remark(report)

    def _conclude(self, status: int) -> int:
        if self.stopper.request.is_granted:  # the status is then caused by our stop
            self.stopper.stopped = self.stopper.reason()
            return self.finish(0, self.stopper.stopped)
        if status >= 0 or sys.platform == "win32":
            return self.finish(runner.exit_status(status))
        remarks = {signal.SIGINT.value: "interrupted", signal.SIGTERM.value: "terminated"}
        self.finish(128 - status, remarks.get(-status, f"killed by signal {-status}"))
        die_of(-status)
        return 128 - status  # process 1 of a container is immune to its own signal


def resume(path: str) -> int:
    """Take the place of a main process whose program has called `exec`."""
    state: StateAtExec = pickle.loads(Path(path).read_bytes())
    state.worker_setup.apply()
    supervisor = Supervisor(replace(state.worker_setup.plan, main_pid=os.getpid()), state.output, state.rank)
    supervisor.outer_run = state.outer_run
    try:
        return supervisor.run_command(state.command)
    except runner.TargetError as error:
        supervisor.console.write(f"torchsan: error: {error}")
        return runner.USAGE_ERROR


def _find(name: str) -> str:
    if file := shutil.which(name):
        return file
    if os.path.isfile(name):
        raise runner.TargetError(f"cannot run {name!r}: it is not an executable on PATH; try `-- sh {name}`")
    raise runner.TargetError(f"cannot run {name!r}: no such command or file")


def _run_child(file: str, command: Command) -> int:
    """Run it with our terminal, streams and process group, as a shell's `exec` would. Signals are passed on to it."""
    started: list[subprocess.Popen[bytes]] = []
    early: list[int] = []

    def pass_on(number: int) -> None:
        if not started:
            early.append(number)
        elif not detector.was_signalled_too() or _has_left_our_group(started[0].pid):
            started[0].send_signal(number)

    with contextlib.closing(_GroupSignalDetector()) as detector, handling_signals(_PASSED_ON, pass_on):
        die_with_us = parent_death_signal(KILL)  # which cannot be passed on
        options: dict[str, Any] = {"env": command.variables, "close_fds": False, "preexec_fn": die_with_us}
        try:
            started.append(subprocess.Popen(command.words, executable=file, **options))
        except OSError as error:
            if error.errno != errno.ENOEXEC or sys.platform == "win32":
                raise
            words = ["/bin/sh", file, *command.words[1:]]  # a script without `#!`, as a shell would run it
            started.append(subprocess.Popen(words, **options))
        for number in early:
            started[0].send_signal(number)
        return started[0].wait()


def _has_left_our_group(pid: int) -> bool:
    """As `timeout` does. The terminal's Ctrl-C then misses it."""
    with contextlib.suppress(OSError):
        return sys.platform != "win32" and os.getpgid(pid) != os.getpgrp()
    return False


class _GroupSignalDetector:
    """An idle process in our group, which tells a signal for the whole group from one for us alone.

    Ctrl-C and job schedulers signal the command too, and a second signal might cut off the saving of a checkpoint.
    """

    def __init__(self) -> None:
        self._process = self._start()

    def was_signalled_too(self) -> bool:
        if self._process is None:
            return sys.platform == "win32"  # where only the console sends signals, to all its processes
        try:
            status = self._process.wait(_DETECTOR_SECONDS)
        except subprocess.TimeoutExpired:
            return False
        self.close()
        self._process = self._start()
        return status < 0  # else it could not run, as with a PATH that has no `cat`

    def close(self) -> None:
        if self._process:
            self._process.communicate()

    @staticmethod
    def _start() -> subprocess.Popen[bytes] | None:
        with contextlib.suppress(OSError):
            quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            return subprocess.Popen(["/bin/sh", "-c", "ulimit -c 0; exec cat"], stdin=subprocess.PIPE, **quiet)
        return None
