"""The files through which a trial hands its RunRecord to `fix`."""

import contextlib
import os
import pickle
from pathlib import Path

from torchsan.fix.trial.record import RunRecord, TrialSpec
from torchsan.runner import exit_status

STDOUT, STDERR, SETUP_FAILURE = "stdout", "stderr", "setup-failure"
_RESULT = "run.pickle"
_LONGEST_OUTPUT = 2**22


def save(run: RunRecord, spec: TrialSpec) -> None:
    """Write the record. Each text that names the scratch copy, as a traceback may, gets the real path."""

    class Pickler(pickle.Pickler):
        """Hands each such text over as a persistent id, the only way to replace a string while pickling."""

        def persistent_id(self, value: object) -> str | None:
            return spec.paths.real(value) if type(value) is str and spec.paths.tree in value else None

    with open(Path(spec.folder, _RESULT), "wb") as file:
        (Pickler if spec.paths.tree else pickle.Pickler)(file).dump(run)


class _Unpickler(pickle.Unpickler):
    """Reads the texts that `save` has replaced."""

    def persistent_load(self, text: str) -> str:
        return text


def load(spec: TrialSpec, status: int | None) -> RunRecord:
    """`status` is that of the trial's process, or None if it had to be ended."""
    try:
        with open(Path(spec.folder, _RESULT), "rb") as file:
            run: RunRecord = _Unpickler(file).load()
    except (OSError, EOFError, pickle.UnpicklingError):
        if status is None:
            run = RunRecord(1, "it did not end")
        elif status < 0:
            run = RunRecord(128 - status, f"it ended abruptly, with signal {-status}")
        else:
            shown = f"0x{status:X}" if status >= 2**31 else status  # a crash on Windows, as people look it up
            run = RunRecord(exit_status(status) or 1, f"it ended abruptly, with status {shown}")
    if reason := _text(spec, SETUP_FAILURE):
        run.start_error = f"the program was not run, since its writes could not be contained: {reason}"
    run.output = _text(spec, STDOUT).splitlines()
    if run.error and not run.traceback:
        run.traceback = "\n".join(last_errors(spec))
    return run


def last_errors(spec: TrialSpec) -> list[str]:
    """The last lines on the trial's standard error."""
    return _text(spec, STDERR).splitlines()[-20:]


def _text(spec: TrialSpec, name: str) -> str:
    with contextlib.suppress(OSError), open(Path(spec.folder, name), "rb") as file:
        file.seek(max(os.fstat(file.fileno()).st_size - _LONGEST_OUTPUT, 0) if name == STDERR else 0)
        return spec.paths.real(file.read(_LONGEST_OUTPUT).decode(errors="replace"))
    return ""
