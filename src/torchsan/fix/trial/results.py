"""The files through which a trial hands its Run to `fix`."""

from __future__ import annotations

import contextlib
import os
import pickle
from pathlib import Path

from torchsan.fix.trial.record import RunRecord, TrialSpec
from torchsan.runner import exit_status

STDOUT, STDERR, SETUP_FAILURE = "stdout", "stderr", "setup-failure"
_RESULT = "run.pickle"
_LONGEST_OUTPUT = 2**22


def save(run: RunRecord, job: TrialSpec) -> None:
    """Every text that names the scratch copy, in a location, a message or a traceback, gets the real path."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: object) -> str | None:
            return job.paths.real(value) if type(value) is str and job.paths.tree in value else None

    with open(Path(job.folder, _RESULT), "wb") as file:
        (Pickler if job.paths.tree else pickle.Pickler)(file).dump(run)


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, text: str) -> str:
        return text


def load(job: TrialSpec, status: int | None) -> RunRecord:
    """`status` is that of the trial's process, or None if it had to be ended."""
    try:
        with open(Path(job.folder, _RESULT), "rb") as file:
            run: RunRecord = _Unpickler(file).load()
    except (OSError, EOFError, pickle.UnpicklingError):
        if status is None:
            run = RunRecord(1, "it did not end")
        elif status < 0:
            run = RunRecord(128 - status, f"it ended abruptly, with signal {-status}")
        else:
            shown = f"0x{status:X}" if status >= 2**31 else status  # a crash on Windows, as people look it up
            run = RunRecord(exit_status(status) or 1, f"it ended abruptly, with status {shown}")
    if reason := _text(job, SETUP_FAILURE):
        run.wrong_call = f"the program was not run, since its writes could not be contained: {reason}"
    run.output = _text(job, STDOUT).splitlines()
    if run.error and not run.traceback:
        run.traceback = "\n".join(last_errors(job))
    return run


def last_errors(job: TrialSpec) -> list[str]:
    """The last lines on the trial's standard error."""
    return _text(job, STDERR).splitlines()[-20:]


def _text(job: TrialSpec, name: str) -> str:
    with contextlib.suppress(OSError), open(Path(job.folder, name), "rb") as file:
        file.seek(max(os.fstat(file.fileno()).st_size - _LONGEST_OUTPUT, 0) if name == STDERR else 0)
        return job.paths.real(file.read(_LONGEST_OUTPUT).decode(errors="replace"))
    return ""
