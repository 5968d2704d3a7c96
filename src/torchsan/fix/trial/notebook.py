"""A trial of a notebook. The trial's process only sends the cells; the kernel below it watches and records them."""

from __future__ import annotations

import contextlib
import os
import pickle
import shutil
import signal
import tempfile
from pathlib import Path
from typing import NoReturn

from torchsan.fix.trial import child
from torchsan.fix.trial.record import TrialSpec
from torchsan.run.kernel import Kernel, Outcome

_IN_KERNEL = f"import {__name__} as trial; trial."


def run_in_kernel(job: TrialSpec) -> NoReturn:
    """Exits as the kernel did, which counts only if that has left no Run."""
    assert job.notebook is not None
    Path(job.folder, child.JOB).write_bytes(pickle.dumps(job))
    variables = {"PYTHONHASHSEED": str(child.SEED), **os.environ}
    if job.paths.tree:
        variables["IPYTHONDIR"] = _copy_of_ipython_settings()
    with Kernel(os.path.realpath(job.target.name), env=variables, cwd=os.path.dirname(job.target.name)) as kernel:
        outcome = kernel.run(job.notebook.cells, startup=f"{_IN_KERNEL}begin({job.folder!r})")
        kernel.execute(f"{_IN_KERNEL}finish(trial.{outcome!r})")
    status = kernel.process.returncode
    if status < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)


def _copy_of_ipython_settings() -> str:
    """IPython writes to its folder as it starts, and the real one lies outside the scratch copy."""
    copy = tempfile.mkdtemp(prefix="ipython-")
    with contextlib.suppress(OSError):
        real = os.path.expanduser(os.environ.get("IPYTHONDIR") or "~/.ipython")
        shutil.copytree(real, copy, ignore=shutil.ignore_patterns("history*.sqlite*", "log"), dirs_exist_ok=True)
    return copy


# In the kernel

_watcher: child.TrialWatcher


def begin(folder: str) -> None:
    from torchsan.run import kernel_setup

    global _watcher
    _watcher = child.TrialWatcher(pickle.loads(Path(folder, child.JOB).read_bytes()))
    kernel_setup.on_error.append(_watcher.record_error)
    _watcher.begin()


def finish(outcome: Outcome) -> NoReturn:
    run = _watcher.run
    run.status, run.traceback = outcome.status, outcome.traceback
    run.error = outcome.error or (f"exit status {outcome.status}" if outcome.status else None)
    if outcome.error is None:  # a magic may show an error and go on
        run.is_explained, run.denied = False, None
    _watcher.save_and_exit()
