"""What a Python below `torchsan run` does as it starts: it says that it is there, and waits for `import torch`.

Nearly all of torchsan is imported only then, so a Python that never imports torch pays next to nothing.
"""

from __future__ import annotations

import atexit
import os
import sys

from torchsan.run import environment, registry
from torchsan.run.imports import after_import, after_torch_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_call_off: list[Callable[[], object]] = []
_service_pid: int | None = None


def start(folder: str, site: str) -> None:
    """Join the run that has this folder. `site` is its entry in PYTHONPATH."""
    global _service_pid
    environment.site = site
    environment.join(folder, environment.inherited_depth() + 1)
    if registry.is_service(" ".join(sys.orig_argv)):
        _service_pid = os.getpid()
    set_state(registry.STARTED)
    atexit.register(_guarded, lambda: set_state(registry.ENDED))  # until its parent waits for it, it may seem alive
    _call_off.append(after_import("threading", lambda: _guarded(_adopt_threads)))
    follow_cloudpickle()
    _call_off.append(after_torch_import(lambda: _guarded(_watch), lambda: _guarded(_begin_import)))


def follow_cloudpickle() -> None:
    _call_off.append(after_import("cloudpickle", lambda: _guarded(_patch_cloudpickle)))


def leave() -> str | None:
    """This process is torchsan itself, and no program. Leave the run above it, if there is one; give its folder."""
    folder = environment.folder
    if folder:
        set_state(registry.NESTED)
        while _call_off:
            _call_off.pop()()
        environment.join(None)
    return folder


def on_leaving(call_off: Callable[[], object]) -> None:
    _call_off.append(call_off)


def is_service() -> bool:
    return _service_pid == os.getpid()


def set_state(state: str) -> None:
    """Nobody is to wait for a service, so that counts as ended from the start."""
    if environment.folder:
        registry.set_state(environment.folder, registry.ENDED if is_service() else state, environment.depth)


def _adopt_threads() -> None:
    from torchsan.run.threads import adopt_early_threads

    adopt_early_threads(always=False)


def _patch_cloudpickle() -> None:
    from torchsan.run.pickled_code import patch_cloudpickle

    patch_cloudpickle()


def _begin_import() -> None:
    set_state(registry.IMPORTING)


def _watch() -> None:
    from torchsan.run.worker import watcher

    watcher()


def _guarded(step: Callable[[], None]) -> None:
    try:
        step()
    except Exception:
        if environment.folder:
            registry.post_fault(environment.folder)
