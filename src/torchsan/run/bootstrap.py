"""What a Python below `torchsan run` does as it starts: it joins the run, and waits for `import torch`.

Nearly all of torchsan is imported only then, so a Python that never imports torch pays next to nothing.
"""

import atexit
import os
import sys

from torchsan.run import environment, membership, registry
from torchsan.run.imports import after_import, after_torch_import
from torchsan.run.membership import guarded, on_leaving, set_state


def start(folder: str, site: str) -> None:
    """Join the run that has this folder. `site` is its entry in PYTHONPATH."""
    environment.site = site
    environment.join(folder, (environment.number_in(environment.DEPTH) or 0) + 1)
    if registry.is_service(" ".join(sys.orig_argv)):
        membership.service_pid = os.getpid()
    set_state(registry.STARTED)
    atexit.register(guarded, set_state, registry.ENDED)  # until its parent waits for it, it may seem alive
    on_leaving.append(after_import("threading", lambda: guarded(_adopt_threads)))
    membership.follow_cloudpickle()
    on_leaving.append(after_torch_import(lambda: guarded(_watch), lambda: guarded(set_state, registry.IMPORTING)))


def _adopt_threads() -> None:
    from torchsan.run.threads import adopt_early_threads

    adopt_early_threads(always=False)


def _watch() -> None:
    from torchsan.run.worker import watcher

    watcher()
