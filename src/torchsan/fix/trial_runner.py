"""Runs drafts of the program, each in a contained process of its own.

Importing torch takes seconds, so on Linux it is imported once, here, and each run is a fork. No tensor is made in this
process: a fork could use neither its thread pools nor its CUDA context.
"""

import contextlib
import hashlib
import importlib
import os
import subprocess
import sys
import time
from collections.abc import Callable, Hashable
from dataclasses import replace
from pathlib import Path

from torchsan.fix.contain import inputs
from torchsan.fix.contain.base import ContainmentError
from torchsan.fix.contain.choice import choose
from torchsan.fix.contain.folders import Folders, existing_cache
from torchsan.fix.contain.processes import SpawnedProcess, SupervisedProcess, describe
from torchsan.fix.contain.scratch import Scratch, remove
from torchsan.fix.draft import Draft, relocated
from torchsan.fix.trial import main, results
from torchsan.fix.trial.record import Line, RunRecord, TrialSpec
from torchsan.fix.trial.watcher import SEED
from torchsan.run.kernel import check_runnable
from torchsan.runner import Target, TargetError
from torchsan.source import paths
from torchsan.source.files import SourceError, is_notebook
from torchsan.trace.compiler_import import load_compiler

_MOST_RETRIES = 20
# Python chooses the kind and the encoding of its streams as it starts. On Windows, one that was made for a console
# cannot write to a file, and one made for a file has a code page that lacks most characters.
_FRESH_PYTHON = {"PYTHONHASHSEED": str(SEED), "PYTHONIOENCODING": "utf-8:surrogateescape"}


class TrialRunner:
    """Runs one draft at a time under containment, and remembers the record of each run.

    Close it to remove the scratch folder. It raises TargetError where the program cannot be run, or not be contained.
    """

    def __init__(self, target: Target, steps: int | None, progress: Callable[[str], None]) -> None:
        self._target, self._steps, self._progress = target, steps, progress
        self._runs: dict[Hashable, RunRecord] = {}
        self._forks = sys.platform == "linux"
        self._longest: float | None = None
        self._wants_compiler = False
        self.count = 0
        self.original = Draft()
        self._notebook = None
        if is_notebook(target.name) and not target.is_module:
            self._notebook = os.path.realpath(target.name)
            try:
                self.original.source(self._notebook)
            except SourceError as error:
                raise TargetError(str(error)) from None
            check_runnable(target)
        with contextlib.ExitStack() as cleanup:
            try:
                self._scratch = cleanup.enter_context(contextlib.closing(Scratch()))
                folders = Folders.of(target, paths.START)
                for cache in folders.caches:
                    cleanup.enter_context(existing_cache(cache))
                self.containment = choose(self._scratch, folders)
            except (ContainmentError, OSError) as error:
                raise TargetError(f"cannot contain the program's writes: {describe(error)}") from None
            self.inputs = inputs.Inputs(self._scratch.folder)
            self._cleanup = cleanup.pop_all()

    def close(self) -> None:
        self._cleanup.close()

    def run(
        self,
        draft: Draft,
        why: str,
        *,
        protect: bool = False,
        repeat: int = 0,
        edited: frozenset[Line] = frozenset(),
        out_of_place_call: tuple[Line, str] | None = None,
        probe_settings: Hashable = None,
        most_steps: int | None = None,
    ) -> RunRecord:
        """Run the draft, unless it has run with these options before. Each value of `repeat` gets a separate run."""
        key = draft.identity, protect, repeat, edited, out_of_place_call, probe_settings, most_steps
        if key not in self._runs:
            self.count += 1
            self._progress(f"run {self.count}: {why}")
            spec = replace(self._spec_for(draft), protect=protect, edited=edited, out_of_place_call=out_of_place_call)
            steps = min(filter(None, (self._steps, most_steps)), default=None)
            spec = replace(spec, probe_settings=probe_settings, steps=steps)
            run = self._execute(spec)
            if run.needs_fresh_process:
                self._forks = False
                run = self._execute(spec)
            for _ in range(_MOST_RETRIES):
                if not self.containment.make_writable(run.worth_copying):
                    break
                name = paths.shown(run.worth_copying[0])
                self._progress(f"run {self.count} again, with a copy of {name} to write to")
                run = self._execute(spec)
            if run.start_error:
                raise TargetError(run.start_error)
            if spec.notebook:
                run.findings = [relocated(each, spec.in_joined_notebook) for each in run.findings]
                run.loaded = {spec.notebook.path: hashlib.sha256(spec.notebook.saved).digest(), **run.loaded}
            self._wants_compiler |= run.used_compiler
            self._runs[key] = run
        return self._runs[key]

    def _spec_for(self, draft: Draft) -> TrialSpec:
        containment, target = self.containment, self._target
        notebook = draft.notebook(self._notebook or "")
        # A kernel starts in the notebook's folder, so it needs an absolute path.
        name = os.path.join(containment.folders.start, target.name) if notebook else target.name
        return TrialSpec(
            target=replace(target, name=containment.as_seen(name), args=tuple(map(containment.as_seen, target.args))),
            start=containment.paths.in_trial(containment.folders.start),
            moved_folders={each: containment.as_seen(each) for each in sys.path},
            paths=containment.paths,
            folder=os.path.join(containment.exchange, "run"),
            bytecode=self._scratch.subfolder(os.path.join(containment.exchange, "bytecode")),
            sources=draft.files(),
            python_may_write=containment.python_may_write(),
            notebook=notebook,
        )

    def _execute(self, spec: TrialSpec) -> RunRecord:
        while os.path.exists(spec.folder):  # Windows does not remove a file that is open
            spec = replace(spec, folder=spec.folder + "_")
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(remove, spec.folder)
            cleanup.callback(self.containment.discard)
            cleanup.callback(self.inputs.close)
            try:
                os.makedirs(spec.folder)
                self.containment.prepare(spec.sources)
                process = self._start(spec)
            except (ContainmentError, OSError) as error:
                raise TargetError(f"cannot start a contained run: {describe(error)}") from None
            began = time.monotonic()
            try:
                status = self._await(process)
            finally:
                process.end()
            run = results.load(spec, status)
            if run.error is None and spec.steps == self._steps:
                self._longest = max(self._longest or 0, time.monotonic() - began)
            return run

    def _await(self, process: SupervisedProcess | SpawnedProcess) -> int | None:
        """The exit status. None if it takes far longer than a whole run did, as an edit can make a loop endless."""
        deadline = time.monotonic() + (60 + 20 * self._longest if self._longest is not None else float("inf"))
        while (status := process.poll()) is None and time.monotonic() < deadline:
            self.inputs.feed(0.005)
        return status

    def _import_before_fork(self) -> bool:
        """Import what every trial needs, and say whether a fork is safe afterwards."""
        try:
            import torch

            importlib.import_module("torchsan.checks.session")
            importlib.import_module("torchsan.fix.trial.probes").all_probes()
            importlib.import_module("torchsan.trace.tracer").current()
            if self._wants_compiler and not torch.backends.cuda.is_built():  # every optimizer imports it
                load_compiler()
            self._forks = not torch.cuda.is_initialized()
        except Exception:  # a fresh process will meet this error too, and report it as the program's own
            self._forks = False
        return self._forks

    def _start(self, spec: TrialSpec) -> SupervisedProcess | SpawnedProcess:
        is_fork = self._forks and (spec.notebook is not None or self._import_before_fork())
        if not is_fork:
            spec.save()
        command = self.containment.command([sys.executable, "-m", main.__name__, spec.folder])
        variables = self.containment.environment()
        environment = {**_FRESH_PYTHON, **os.environ, **variables}
        descriptors = self.inputs.open()
        folder = Path(spec.folder)
        with open(folder / results.STDOUT, "ab") as stdout, open(folder / results.STDERR, "ab") as stderr:
            if sys.platform != "linux":
                fd = subprocess.DEVNULL if descriptors[0] is None else descriptors[0]
                return SpawnedProcess(command, cwd=spec.start, env=environment, stdin=fd, stdout=stdout, stderr=stderr)

            def set_up() -> None:
                inputs.install(descriptors | {1: stdout.fileno(), 2: stderr.fileno()})
                self.inputs.close()

            def body() -> None:
                self._scratch.keep_alive.close()
                with open(folder / results.SETUP_FAILURE, "w", errors="replace") as failure:
                    try:
                        self.containment.enter()
                        os.chdir(spec.start)
                    except Exception as error:
                        failure.write(describe(error))
                        return
                if not is_fork:
                    os.execve(command[0], command, environment)
                os.environ.update(variables)
                main.run_trial(spec)

            return SupervisedProcess(body, set_up)
