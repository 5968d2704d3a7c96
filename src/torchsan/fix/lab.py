"""Runs drafts of the program, each in a process and a scratch folder of its own.

Importing torch takes seconds, so on Linux it is imported once, here, and each run is a fork. No tensor is made in this
process: a fork could use neither its thread pools nor its CUDA context.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Hashable
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from torchsan.fix.draft import Draft
from torchsan.fix.trial import child
from torchsan.fix.trial.record import Job, Line, Run
from torchsan.runner import Target, TargetError, exit_status
from torchsan.source import paths
from torchsan.trace.compiler_import import load_compiler

_PR_SET_PDEATHSIG = 1
_LONGEST_OUTPUT = 2**22


class Lab:
    def __init__(self, target: Target, steps: int | None, progress: Callable[[str], None]) -> None:
        self._target, self._steps, self._progress = target, steps, progress
        self._folder = os.path.realpath(tempfile.mkdtemp(prefix="torchsan-"))
        self._runs: dict[Hashable, Run] = {}
        self._forks = sys.platform == "linux"
        self._longest: float | None = None
        self._wants_compiler = False
        self.count = 0

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def run(
        self,
        draft: Draft,
        why: str,
        *,
        protect: bool = False,
        again: bool = False,
        edited: frozenset[Line] = frozenset(),
        displaced: tuple[Line, str] | None = None,
    ) -> Run:
        """The same question gets the same answer without a new run, unless `again` asks for a second one."""
        key = draft.identity, protect, again, edited, displaced
        if key not in self._runs:
            self.count += 1
            self._progress(f"run {self.count}: {why}")
            folder, temporary = os.path.join(self._folder, "run"), os.path.join(self._folder, "tmp")
            os.makedirs(temporary, exist_ok=True)
            job = Job(self._target, paths.START, folder, temporary, draft.files(), self._steps)
            job = replace(job, protect=protect, edited=edited, displaced=displaced)
            run = self._carry_out(job)
            if run.needs_fresh_process:
                self._forks = False
                run = self._carry_out(job)
            if run.wrong_call:
                raise TargetError(run.wrong_call)
            self._wants_compiler |= run.used_compiler
            self._runs[key] = run
        return self._runs[key]

    def _carry_out(self, job: Job) -> Run:
        while os.path.exists(job.folder):  # Windows does not remove a file that is open or read-only
            job = replace(job, folder=job.folder + "_")
        os.makedirs(job.folder)
        try:
            wait, process = self._fork(job) if self._forks and self._warm_up() else _spawn(job)
            began = time.monotonic()
            try:
                status = self._await(wait)
            finally:
                _end(process, wait)
            run = _collect(Path(job.folder), status)
            if run.error is None:
                self._longest = max(self._longest or 0, time.monotonic() - began)
            return run
        finally:
            shutil.rmtree(job.folder, ignore_errors=True)
            _sweep(Path(job.temporary))

    def _await(self, wait: Callable[[], int | None]) -> int | None:
        """None if the run goes on for far longer than a whole one took: an edit can make a loop endless."""
        deadline = time.monotonic() + (60 + 20 * self._longest if self._longest is not None else float("inf"))
        while (status := wait()) is None and time.monotonic() < deadline:
            time.sleep(0.01)
        return status

    def _warm_up(self) -> bool:
        try:
            import torch

            for name in ("torchsan.checks.session", "torchsan.fix.trial.clues"):
                importlib.import_module(name)
            importlib.import_module("torchsan.trace.tracer").current()
            if self._wants_compiler and not torch.backends.cuda.is_built():  # every optimizer imports it
                load_compiler()
            self._forks = not torch.cuda.is_initialized()
        except Exception:  # a fresh process will meet this too, and say it as the program's own
            self._forks = False
        return self._forks

    def _fork(self, job: Job) -> tuple[Callable[[], int | None], int]:
        if sys.platform != "linux":
            return _spawn(job)
        sys.stdout.flush()
        sys.stderr.flush()
        with warnings.catch_warnings(action="ignore"):  # of NumPy's idle threads, which are made for this
            process = os.fork()
        if process == 0:
            _become(job)
        status: list[int] = []

        def wait() -> int | None:
            if not status and (ended := os.waitpid(process, os.WNOHANG))[0]:
                status.append(os.waitstatus_to_exitcode(ended[1]))
            return status[0] if status else None

        return wait, process


def _become(job: Job) -> NoReturn:
    try:
        if sys.platform == "linux":
            os.setsid()
            _die_with_parent()
        child.carry_out(job)
    finally:
        os._exit(1)


def _die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _spawn(job: Job) -> tuple[Callable[[], int | None], int]:
    Path(job.folder, child.JOB).write_bytes(pickle.dumps(job))
    # Python chooses the kind and the encoding of its streams as it starts. On Windows, one that was made for a console
    # cannot write to a file, and one made for a file has a code page that lacks most characters.
    defaults = {"PYTHONHASHSEED": str(child.SEED), "PYTHONIOENCODING": "utf-8:surrogateescape"}
    with open(Path(job.folder, child.STDOUT), "ab") as stdout, open(Path(job.folder, child.STDERR), "ab") as stderr:
        process = subprocess.Popen(
            [sys.executable, "-m", child.__name__, job.folder],
            cwd=job.start,
            env={**defaults, **os.environ},
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
            preexec_fn=_die_with_parent if sys.platform == "linux" else None,
        )
    return process.poll, process.pid


def _end(process: int, wait: Callable[[], int | None]) -> None:
    """End the run and the workers that it has left behind."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.killpg(process, signal.SIGKILL)
    if wait() is None:
        with contextlib.suppress(OSError):
            os.kill(process, getattr(signal, "SIGKILL", signal.SIGTERM))
        while wait() is None:
            time.sleep(0.01)


def _sweep(temporary: Path) -> None:
    """Each run starts as the first did. Only compiled kernels are kept."""
    for entry in temporary.iterdir():
        if not entry.is_dir() or entry.is_symlink():
            with contextlib.suppress(OSError):
                entry.unlink()
        elif not entry.name.startswith("torchinductor"):
            shutil.rmtree(entry, ignore_errors=True)


def _collect(folder: Path, status: int | None) -> Run:
    def text(name: str) -> str:
        with contextlib.suppress(OSError), open(folder / name, "rb") as file:
            file.seek(max(os.fstat(file.fileno()).st_size - _LONGEST_OUTPUT, 0) if name == child.STDERR else 0)
            return file.read(_LONGEST_OUTPUT).decode(errors="replace")
        return ""

    try:
        run: Run = pickle.loads((folder / child.RESULT).read_bytes())
    except (OSError, EOFError, pickle.UnpicklingError):
        if status is None:
            run = Run(1, "it did not end")
        elif status < 0:
            run = Run(128 - status, f"it ended abruptly, with signal {-status}")
        else:
            shown = f"0x{status:X}" if status >= 2**31 else status  # a crash on Windows, as people look it up
            run = Run(exit_status(status) or 1, f"it ended abruptly, with status {shown}")
    run.output = text(child.STDOUT).splitlines()
    if run.error and not run.traceback:
        run.traceback = "\n".join(text(child.STDERR).splitlines()[-20:])
    return run
