"""Runs drafts of the program, each in a contained process of its own.

Importing torch takes seconds, so on Linux it is imported once, here, and each run is a fork. No tensor is made in this
process: a fork could use neither its thread pools nor its CUDA context.
"""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import os
import pickle
import sys
import time
from collections.abc import Callable, Hashable
from dataclasses import replace
from pathlib import Path

from torchsan.fix.contain import inputs
from torchsan.fix.contain.base import ContainmentError
from torchsan.fix.contain.choice import choose
from torchsan.fix.contain.places import Places
from torchsan.fix.contain.processes import Spawned, Supervised, describe
from torchsan.fix.contain.scratch import Scratch, remove
from torchsan.fix.draft import Draft, relocated
from torchsan.fix.trial import child, results
from torchsan.fix.trial.record import Line, RunRecord, TrialSpec
from torchsan.run.kernel import read_cells
from torchsan.runner import Target, TargetError
from torchsan.source import paths
from torchsan.source.files import SourceError, is_notebook
from torchsan.trace.compiler_import import load_compiler

_MOST_RETRIES = 20
# Python chooses the kind and the encoding of its streams as it starts. On Windows, one that was made for a console
# cannot write to a file, and one made for a file has a code page that lacks most characters.
_FRESH_PYTHON = {"PYTHONHASHSEED": str(child.SEED), "PYTHONIOENCODING": "utf-8:surrogateescape"}


class TrialRunner:
    """Close it to remove the scratch folder. Raises TargetError where the program cannot be run, or not contained."""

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
            self._read_notebook(self._notebook)
        with contextlib.ExitStack() as cleanup:
            try:
                self._scratch = cleanup.enter_context(contextlib.closing(Scratch()))
                places = Places.of(target, paths.START)
                cleanup.enter_context(places.existing_caches())
                self.containment = choose(self._scratch, places)
            except (ContainmentError, OSError) as error:
                raise TargetError(f"cannot contain the program's writes: {describe(error)}") from None
            self.inputs = inputs.Inputs(self._scratch.folder)
            self._cleanup = cleanup.pop_all()

    def _read_notebook(self, path: str) -> None:
        read_cells(self._target.name)  # which says if it is damaged, or if ipykernel is missing
        if self._target.args:
            raise TargetError("a notebook takes no arguments; torchsan's flags come before it")
        try:
            self.original.source(path)
        except SourceError as error:
            raise TargetError(str(error)) from None

    def close(self) -> None:
        self._cleanup.close()

    def run(
        self,
        draft: Draft,
        why: str,
        *,
        protect: bool = False,
        again: bool = False,
        edited: frozenset[Line] = frozenset(),
        displaced: tuple[Line, str] | None = None,
    ) -> RunRecord:
        """The same question gets the same answer without a new run, unless `again` asks for a second one."""
        key = draft.identity, protect, again, edited, displaced
        if key not in self._runs:
            self.count += 1
            self._progress(f"run {self.count}: {why}")
            job = replace(self._job(draft), protect=protect, edited=edited, displaced=displaced)
            run = self._carry_out(job)
            if run.needs_fresh_process:
                self._forks = False
                run = self._carry_out(job)
            for _ in range(_MOST_RETRIES):
                if not self.containment.make_writable(run.worth_copying):
                    break
                name = paths.shown(run.worth_copying[0])
                self._progress(f"run {self.count} again, with a copy of {name} to write to")
                run = self._carry_out(job)
            if run.wrong_call:
                raise TargetError(run.wrong_call)
            if job.notebook:
                run.findings = [relocated(each, job.in_joined_notebook) for each in run.findings]
                run.loaded = {job.notebook.path: hashlib.sha256(job.notebook.saved).digest(), **run.loaded}
            self._wants_compiler |= run.used_compiler
            self._runs[key] = run
        return self._runs[key]

    def _job(self, draft: Draft) -> TrialSpec:
        way, target = self.containment, self._target
        notebook = draft.notebook(self._notebook or "")
        if notebook:  # a kernel starts in the notebook's folder
            target = replace(target, name=os.path.join(way.places.start, target.name))
        return TrialSpec(
            target=replace(target, name=way.as_seen(target.name), args=tuple(map(way.as_seen, target.args))),
            start=way.paths.in_trial(way.places.start),
            moved_folders={each: way.as_seen(each) for each in sys.path},
            paths=way.paths,
            folder=os.path.join(way.exchange, "run"),
            bytecode=self._scratch.subfolder(os.path.join(way.exchange, "bytecode")),
            sources=draft.files(),
            python_may_write=way.python_may_write(),
            notebook=notebook,
            steps=self._steps,
        )

    def _carry_out(self, job: TrialSpec) -> RunRecord:
        while os.path.exists(job.folder):  # Windows does not remove a file that is open
            job = replace(job, folder=job.folder + "_")
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(remove, job.folder)
            cleanup.callback(self.containment.discard)
            cleanup.callback(self.inputs.close)
            try:
                os.makedirs(job.folder)
                self.containment.prepare(job.sources)
                process = self._start(job)
            except (ContainmentError, OSError) as error:
                raise TargetError(f"cannot start a contained run: {describe(error)}") from None
            began = time.monotonic()
            try:
                status = self._await(process)
            finally:
                process.end()
            run = results.load(job, status)
            if run.error is None:
                self._longest = max(self._longest or 0, time.monotonic() - began)
            return run

    def _await(self, process: Supervised | Spawned) -> int | None:
        """None if the run goes on for far longer than a whole one took: an edit can make a loop endless."""
        deadline = time.monotonic() + (60 + 20 * self._longest if self._longest is not None else float("inf"))
        while (status := process.poll()) is None and time.monotonic() < deadline:
            self.inputs.feed(0.005)
        return status

    def _warm_up(self) -> bool:
        try:
            import torch

            importlib.import_module("torchsan.checks.session")
            importlib.import_module("torchsan.fix.trial.probes").all_probes()
            importlib.import_module("torchsan.trace.tracer").current()
            if self._wants_compiler and not torch.backends.cuda.is_built():  # every optimizer imports it
                load_compiler()
            self._forks = not torch.cuda.is_initialized()
        except Exception:  # a fresh process will meet this too, and say it as the program's own
            self._forks = False
        return self._forks

    def _start(self, job: TrialSpec) -> Supervised | Spawned:
        is_fork = self._forks and (job.notebook is not None or self._warm_up())
        if not is_fork:
            Path(job.folder, child.JOB).write_bytes(pickle.dumps(job))
        command = self.containment.command([sys.executable, "-m", child.__name__, job.folder])
        variables = self.containment.environment()
        environment = {**_FRESH_PYTHON, **os.environ, **variables}
        descriptors = self.inputs.open()
        with (
            open(Path(job.folder, results.STDOUT), "ab") as stdout,
            open(Path(job.folder, results.STDERR), "ab") as stderr,
        ):
            if sys.platform != "linux":
                with open(os.devnull, "rb") as null:
                    stdin = null if descriptors[0] is None else descriptors[0]
                    return Spawned(command, cwd=job.start, env=environment, stdin=stdin, stdout=stdout, stderr=stderr)

            def set_up() -> None:
                inputs.install(descriptors | {1: stdout.fileno(), 2: stderr.fileno()})
                self.inputs.close()

            def body() -> None:
                self._scratch.keep_alive.close()
                with open(Path(job.folder, results.SETUP_FAILURE), "w", errors="replace") as failure:
                    try:
                        self.containment.enter()
                        os.chdir(job.start)
                    except Exception as error:
                        failure.write(describe(error))
                        return
                if not is_fork:
                    os.execve(command[0], command, environment)
                os.environ.update(variables)
                child.carry_out(job)

            return Supervised(body, set_up)
