"""Watches and records the program, inside the process of a trial."""

import builtins
import contextlib
import multiprocessing
import multiprocessing.spawn
import os
import random
import sys
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from torchsan import runner
from torchsan.findings.settings import Settings
from torchsan.fix.contain.python_guard import deny_python_writes
from torchsan.fix.trial import results
from torchsan.fix.trial.denials import denied_paths, denied_paths_in
from torchsan.fix.trial.record import RunRecord, TrialSpec
from torchsan.fix.trial.renames import rename_across_mounts
from torchsan.fix.trial.sources import serve_sources
from torchsan.run.imports import after_torch_import
from torchsan.run.plan import Plan
from torchsan.run.spool import Spool
from torchsan.run.watcher import Watcher
from torchsan.source import paths
from torchsan.trace.compiler_import import compiler_is_loaded
from torchsan.trace.tracebacks import hide_scaffolding

if TYPE_CHECKING:
    from torchsan.checks.base import Check

SEED = 0
_SECONDS_FOR_A_WORKER = 2
_CALLED_TORCH = "called torch"


class TrialWatcher(Watcher):
    """The watcher of a trial's main process. It fills in `run`, and saves that in place of printing a report."""

    def __init__(self, spec: TrialSpec) -> None:
        # Every kind is looked for, since an edit must not cause even a finding that the settings would hide.
        spool = _spool_of(spec)
        # What any other Python computes is out of sight, so no edit of its code could be proved.
        plan = Plan(Settings(), spec.protect, False, spec.steps, os.getpid(), spool, spool, only_multiprocessing=True)
        super().__init__(plan)
        self._spec, self.run = spec, RunRecord()
        self._checks: list[Check] = []
        self._saving = threading.RLock()
        self._has_begun_saving = False

    def begin(self) -> None:
        paths.START = self._spec.start
        sys.path[:] = [self._spec.moved_folders.get(each, each) for each in sys.path]
        self.run.loaded = _adapt_process(self._spec)
        _seed_python()
        was_imported = "torch" in sys.modules
        self.start()
        if was_imported:
            self._require_same_environment()
        else:
            after_torch_import(lambda: setattr(self.run, "imported_torch", True))

    def run_script(self) -> NoReturn:
        run = self.run
        self.begin()
        try:
            error = runner.execute(self._spec.target)
        except runner.TargetError as wrong:
            run.start_error = str(wrong)
            self.save_and_exit()
        if not self.in_main:  # a bare os.fork, whose child has run to the end of the script
            self.publish()
            os._exit(runner.conclude(error))
        if error is not None and not isinstance(error, SystemExit):
            self.record_error(error)
        run.status = runner.conclude(error)
        if run.status and run.error is None:
            run.error = f"exit status {run.status}"
            self._find_printed_denial()
        runner.wind_down()
        self.save_and_exit()

    def record_error(self, error: BaseException) -> None:
        run = self.run
        self.explain(error)
        hide_scaffolding(error)
        run.traceback = "".join(traceback.format_exception(error))
        run.is_explained = "\ntorchsan: " in run.traceback
        run.denied = None if run.is_explained else denied_paths(error)
        run.error = f"{type(error).__name__}: {next(iter(str(error).splitlines()), '')}"
        if not run.is_explained and run.denied is None and (line := self._find_printed_denial()):
            run.traceback = f"{line}\n{run.traceback}"

    def _find_printed_denial(self) -> str | None:
        """Another program may have been denied a write, or this one may have caught the error."""
        for line in results.last_errors(self._spec)[-3:]:
            if (denied := denied_paths_in(line)) is not None:
                self.run.denied = denied
                return line
        return None

    def stop_session(self) -> None:
        checks, self._checks = self._checks, []
        self.run.unwatched.update(check.kind.name for check in checks if check.kind and not check.is_active)
        super().stop_session()

    def stop_program(self) -> None:
        if self.in_main:
            self.run.was_stopped = True
            self.save_and_exit()
        super().stop_program()

    def finish(self, status: int, remark: str = "", *, stop_session: bool = True, abruptly: bool = False) -> int:
        if self.in_main and abruptly and not self._has_begun_saving:  # the program has called os._exit
            self.run.status = runner.exit_status(status)
            self.run.error = f"exit status {self.run.status}" if self.run.status else None
            self.save_and_exit()
        return super().finish(status, remark, stop_session=stop_session, abruptly=abruptly)

    def _before_exec(self, file: str, arguments: Sequence[Any], variables: Mapping[Any, Any]) -> None:
        if self.in_main:
            self.report.uncovered.append(f"the program replaces itself by {file}, which was not run")
            self.save_and_exit()
        super()._before_exec(file, arguments, variables)

    def refuse(self, reason: str) -> None:
        self.run.start_error = reason
        self.save_and_exit()

    def _start_session(self) -> None:
        import torch

        from torchsan.checks.base import Check
        from torchsan.fix.trial.probes import all_probes
        from torchsan.trace import bus

        # Before the session, whose count of steps may end the run: the last pass must be recorded by then.
        for probe in all_probes():
            if self._spec.edited or not probe.needs_edit:
                probe(self.run, self._spec).start()
        torch.manual_seed(SEED)
        super()._start_session()
        self._checks = [each for each in bus.subscribers if isinstance(each, Check)]
        self.run.is_recorded = bool(self._checks)

    def _require_same_environment(self) -> None:
        """This fork has torch imported already. That will not do if the program sets variables before its import."""
        environment, original = dict(os.environ), builtins.__import__

        def importing(name: str, *args: Any, **kwargs: Any) -> Any:
            if name.partition(".")[0] == "torch" and builtins.__import__ is importing:
                builtins.__import__ = original
                self.run.imported_torch = True
                if dict(os.environ) != environment:
                    self.run.needs_fresh_process = True
                    self.save_and_exit()
            return original(name, *args, **kwargs)

        builtins.__import__ = importing

    def save_and_exit(self) -> NoReturn:
        self._saving.acquire()  # a second thread that comes here waits for the exit
        self._has_begun_saving, self.is_running = True, False
        run = self.run
        self.stop_session()
        workers = multiprocessing.active_children()
        for worker in workers:
            worker.terminate()
        for worker in workers:  # each hands in its findings as it goes
            worker.join(_SECONDS_FOR_A_WORKER)
        with contextlib.suppress(Exception):
            sys.stdout.flush()
        with self.guarded():
            self.job.close(wait=False)
        report = self.gathered()
        run.findings, run.faults = report.findings, run.faults + report.faults
        run.hints, run.uncovered = report.hints, report.uncovered
        run.used_compiler = compiler_is_loaded()
        run.called_torch = self.plan.workers.is_claimed(_CALLED_TORCH)
        tree = self._spec.paths.tree
        run.worth_copying = [each for each in run.denied or () if not tree or paths.is_inside(each, tree)]
        results.save(run, self._spec)
        os._exit(0)


def _spool_of(spec: TrialSpec) -> Spool:
    return Spool(Path(spec.folder, "workers"))


def _adapt_process(spec: TrialSpec) -> dict[str, bytes]:
    """What each Python process of a run does first. Gives the hashes of the user's files, as they are loaded."""

    def note_first_call() -> None:
        from torchsan.fix.trial.recorder import FirstCallListener

        FirstCallListener(lambda: _spool_of(spec).claim(_CALLED_TORCH)).subscribe()

    if spec.python_may_write is not None:
        deny_python_writes(spec.python_may_write)
    rename_across_mounts()
    after_torch_import(note_first_call)
    prepare = multiprocessing.spawn.get_preparation_data
    # A spawned process unpickles this data before it imports the script.
    multiprocessing.spawn.get_preparation_data = lambda name: prepare(name) | {"torchsan": _WorkerBootstrap(spec)}
    return serve_sources(spec)


@dataclass(frozen=True)
class _WorkerBootstrap:
    """Travels to a spawned worker with its preparation data, and adapts that process when it is unpickled."""

    spec: TrialSpec

    def __reduce__(self) -> tuple[Callable[[TrialSpec], object], tuple[TrialSpec]]:
        return _adapt_process, (self.spec,)


def _seed_python() -> None:
    """For a program that sets no seeds. NumPy is seeded when it is imported, by the program or by torch."""

    def seed_numpy() -> None:
        if "numpy" in sys.modules:
            import numpy.random

            numpy.random.seed(SEED)
            entropy: Any = numpy.random.bit_generator  # where `default_rng()` draws its seed
            entropy.randbits = random.Random(SEED).getrandbits

    random.seed(SEED)
    after_torch_import(seed_numpy)
