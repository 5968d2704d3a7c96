"""The watcher of a Python that has started below `torchsan run`, from its `import torch` on."""

import functools
import importlib.util
import itertools
import os
import pickle
import re
import sys
import sysconfig
from pathlib import Path
from types import TracebackType

from torchsan import runner
from torchsan.run import environment, registry
from torchsan.run.console import Console
from torchsan.run.job import WORKER_SETUP
from torchsan.run.plan import Plan, WorkerSetup
from torchsan.run.watcher import Watcher
from torchsan.source import ownership


@functools.cache
def watcher() -> Watcher | None:
    """Started at the first call. None if the run is over, or cannot be joined."""
    folder = environment.folder or ""
    try:
        worker_setup: WorkerSetup = pickle.loads(Path(folder, WORKER_SETUP).read_bytes())
    except FileNotFoundError:
        return None
    if gap := _why_unwatched(worker_setup.plan):
        registry.set_state(folder, registry.UNWATCHABLE, environment.depth)
        registry.post(folder, registry.GAP, gap)
        return None
    worker_setup.apply()
    started = Watcher(worker_setup.plan, Console(only_to=worker_setup.stderr))
    with started.guarded():
        _claim_program()
        _explain_errors(started)
    started.start()
    return started


def explain(error: BaseException) -> None:
    """For a host that catches the program's errors, as a notebook's kernel does."""
    if "torch" in sys.modules and (started := watcher()):
        started.explain(error)


def _why_unwatched(plan: Plan) -> str | None:
    if plan.only_multiprocessing and "from multiprocessing." not in " ".join(sys.orig_argv):
        return f"{_short_command()} uses torch in another Python, which was not watched"
    if not importlib.util.find_spec("executing"):  # torchsan is on its PYTHONPATH, but not installed
        return f"{sys.executable} ran unwatched: it lacks torchsan's dependencies"
    return None


def _short_command() -> str:
    """The script or module, without arguments, so that the processes of a sweep are named once."""
    for flag, word in itertools.pairwise(sys.orig_argv):
        if word == "-c":
            return "`python -c`"
        if not word.startswith("-") and flag not in ("-X", "-W"):
            return f"`python -m {word}`" if flag == "-m" else f"`python {word}`"
    return "`python`"


def _claim_program() -> None:
    """As under `torchsan run -m`, an installed package is the user's own code if it is the program."""
    program = sys.argv[0] if sys.argv else ""
    if program == "-m":  # its package is still being imported
        module = sys.orig_argv[len(sys.orig_argv) - len(sys.argv)]
        runner.claim_package(module.removeprefix("-m"))
    elif os.path.dirname(os.path.abspath(program)) == sysconfig.get_path("scripts") and os.path.isfile(program):
        if entry_point := re.search(rb"^from (\w+)[\w.]* import \w+\r?\n", Path(program).read_bytes(), re.MULTILINE):
            runner.claim_package(entry_point[1].decode())
    elif installed := re.search(r"(?:site|dist)-packages[\\/](\w+)[\\/]", program):
        runner.claim_package(installed[1])
    elif os.path.isfile(program) and "ipykernel" not in sys.modules:
        ownership.claim(os.path.abspath(program))


def _explain_errors(watcher: Watcher) -> None:
    show = sys.excepthook

    def explain_and_show(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if watcher.stopper.caused_the_error():
            raise SystemExit(0)
        watcher.explain(error)
        show(kind, error, error.__traceback__)

    sys.excepthook = explain_and_show
