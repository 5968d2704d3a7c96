"""The process in which the program runs once. `python -m torchsan.fix.trial.child FOLDER` starts a fresh one."""

from __future__ import annotations

import atexit
import builtins
import contextlib
import multiprocessing
import os
import pickle
import random
import signal
import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from torchsan import runner
from torchsan.findings.report import Report
from torchsan.findings.settings import Settings
from torchsan.fix.trial.containment import contain
from torchsan.fix.trial.record import Job, Run
from torchsan.run.spool import Spool
from torchsan.run.watcher import Plan, Watcher
from torchsan.source import paths
from torchsan.trace.compiler_import import compiler_is_loaded
from torchsan.trace.tracebacks import hide_scaffolding

if TYPE_CHECKING:
    from torchsan.checks.base import Check

JOB, RESULT, STDOUT, STDERR = "job.pickle", "run.pickle", "stdout", "stderr"
SEED = 0


def carry_out(job: Job) -> NoReturn:
    """Run the program in this process, leave a Run in the job's folder, and exit."""
    try:
        flags = os.O_RDWR | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)  # or Windows ends lines twice
        for number, path in enumerate((os.devnull, os.path.join(job.folder, STDOUT), os.path.join(job.folder, STDERR))):
            os.dup2(os.open(path, flags), number)
        atexit._clear()  # they are the parent's
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.chdir(job.start)
        paths.START = job.start
        _Trial(job).go()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


class _Trial(Watcher):
    def __init__(self, job: Job) -> None:
        # Every kind is looked for, since an edit must not cause even a finding that the settings would hide.
        spool = Spool(Path(job.folder, "workers"))
        super().__init__(Plan(Settings(), job.protect, False, job.steps, os.getpid(), spool, spool))
        self._job, self._run = job, Run()
        self._checks: list[Check] = []

    def go(self) -> NoReturn:
        run = self._run
        run.loaded = contain(self._job)
        sys.addaudithook(self._note_programs)
        _seed_python()
        was_imported = "torch" in sys.modules
        self.start()
        if was_imported:
            self._insist_on_same_environment()
        try:
            error = runner.execute(self._job.target)
        except runner.TargetError as wrong:
            run.wrong_call = str(wrong)
            self._finish()
        if not self.in_main:  # a bare os.fork, whose child has run to the end of the script
            self.publish()
            os._exit(runner.conclude(error))
        if error is not None and not isinstance(error, SystemExit):
            self.explain(error)
            hide_scaffolding(error)
            run.traceback = "".join(traceback.format_exception(error))
            run.is_explained = "\ntorchsan: " in run.traceback
            run.error = f"{type(error).__name__}: {next(iter(str(error).splitlines()), '')}"
        run.status = runner.conclude(error)
        if run.status and run.error is None:
            run.error = f"exit status {run.status}"
        runner.wind_down()
        self._finish()

    def found(self) -> None:
        if not self.in_main:
            super().found()

    def stop_session(self) -> None:
        checks, self._checks = self._checks, []
        self._run.unwatched.update(kind for check in checks if not check.is_active for kind in check.kinds)
        super().stop_session()

    def enough(self) -> None:
        if self.in_main:
            self._finish()
        super().enough()

    def refuse(self, reason: str) -> None:
        self._run.wrong_call = reason
        self._finish()

    def _start_session(self) -> None:
        import torch

        from torchsan.checks.base import Check
        from torchsan.fix.trial.clues import Effects, Origins
        from torchsan.fix.trial.recorder import Recorder
        from torchsan.trace import events

        # Before the session, whose count of steps may end the run: the last pass must be recorded by then.
        for probe in (
            Recorder(self._run),
            Origins(self._run),
            *[Effects(self._run, self._job)] * bool(self._job.edited),
        ):
            probe.start()
        torch.manual_seed(SEED)
        super()._start_session()
        self._checks = [each for each in events.listeners if isinstance(each, Check)]
        self._run.is_recorded = bool(self._checks)

    def _insist_on_same_environment(self) -> None:
        """This process got torch ready-made. That is wrong if the program sets variables before it imports torch."""
        environment, original = dict(os.environ), builtins.__import__

        def importing(name: str, *args: Any, **kwargs: Any) -> Any:
            if name.partition(".")[0] == "torch" and builtins.__import__ is importing:
                builtins.__import__ = original
                if dict(os.environ) != environment:
                    self._run.needs_fresh_process = True
                    self._finish()
            return original(name, *args, **kwargs)

        builtins.__import__ = importing

    def _note_programs(self, event: str, facts: tuple[Any, ...]) -> None:
        if event in ("os.system", "subprocess.Popen"):
            from torchsan.source.ownership import is_user_code

            callers = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(1)))
            if is_user_code(next((each for each in callers if not each.endswith("subprocess.py")), __file__)):
                command = facts[0] if event == "os.system" else facts[1]
                words = command if isinstance(command, list | tuple) else [command]
                self._run.started_programs.append(" ".join(map(os.fsdecode, words)))

    def _finish(self) -> NoReturn:
        run = self._run
        self.stop_session()
        for child in multiprocessing.active_children():
            child.terminate()
        with contextlib.suppress(Exception):
            sys.stdout.flush()
        report = Report.merged([self.report, *self.plan.workers.reports().values()])
        run.findings, run.faults = report.findings, run.faults + report.faults
        run.uncovered = report.uncovered
        run.used_compiler = compiler_is_loaded()
        Path(self._job.folder, RESULT).write_bytes(pickle.dumps(run))
        os._exit(0)


def _seed_python() -> None:
    """For a program that sets no seeds. NumPy is seeded when it is imported, by the program or by torch."""
    from torchsan.run.imports import after_torch_import

    def seed_numpy() -> None:
        if "numpy" in sys.modules:
            import numpy.random

            numpy.random.seed(SEED)
            entropy: Any = numpy.random.bit_generator  # where `default_rng()` draws its seed
            entropy.randbits = random.Random(SEED).getrandbits

    random.seed(SEED)
    after_torch_import(seed_numpy)


if __name__ == "__main__":
    carry_out(pickle.loads(Path(sys.argv[1], JOB).read_bytes()))
