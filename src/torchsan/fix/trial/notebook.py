"""A trial of a notebook. The trial's process only sends the cells; the kernel below it watches and records them."""

import contextlib
import os
import shutil
import tempfile
from typing import NoReturn

from torchsan.fix.trial.record import TrialSpec
from torchsan.fix.trial.watcher import SEED, TrialWatcher
from torchsan.run.kernel import Kernel, Outcome
from torchsan.run.processes import die_of

_IN_KERNEL = f"import {__name__} as trial; trial."


def run_in_kernel(spec: TrialSpec) -> NoReturn:
    """Exits with the kernel's status, which counts only if the kernel has left no record."""
    assert spec.notebook is not None
    spec.save()
    variables = {"PYTHONHASHSEED": str(SEED), **os.environ}
    if spec.paths.tree:
        variables["IPYTHONDIR"] = _copy_of_ipython_settings()
    with Kernel(os.path.realpath(spec.target.name), env=variables, cwd=os.path.dirname(spec.target.name)) as kernel:
        outcome = kernel.run(spec.notebook.cells, startup=f"{_IN_KERNEL}begin({spec.folder!r})")
        kernel.execute(f"{_IN_KERNEL}finish(trial.{outcome!r})")
    status = kernel.process.returncode
    if status < 0:
        die_of(-status)
    os._exit(status)


def _copy_of_ipython_settings() -> str:
    """IPython writes to its folder as it starts, and the real one lies outside the scratch copy."""
    copy = tempfile.mkdtemp(prefix="ipython-")
    with contextlib.suppress(OSError):
        real = os.path.expanduser(os.environ.get("IPYTHONDIR") or "~/.ipython")
        shutil.copytree(real, copy, ignore=shutil.ignore_patterns("history*.sqlite*", "log"), dirs_exist_ok=True)
    return copy


# In the kernel

_watcher: TrialWatcher


def begin(folder: str) -> None:
    from torchsan.run import kernel_setup

    global _watcher
    _watcher = TrialWatcher(TrialSpec.load(folder))
    kernel_setup.on_error.append(_watcher.record_error)
    _watcher.begin()


def finish(outcome: Outcome) -> NoReturn:
    run = _watcher.run
    run.status, run.traceback = outcome.status, outcome.traceback
    run.error = outcome.error or (f"exit status {outcome.status}" if outcome.status else None)
    if outcome.error is None:  # a magic may show an error and go on
        run.is_explained, run.denied = False, None
    _watcher.save_and_exit()
