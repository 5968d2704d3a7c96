"""Sets this process's state in its run, and lets it leave. Like `registry.py`, this imports nothing slow."""

from __future__ import annotations

import os

from torchsan.run import environment, registry
from torchsan.run.imports import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

on_leaving: list[Callable[[], object]] = []
"""Each cancels a wait for an import."""
service_pid: int | None = None
"""This process's number, if it is a library's server such as a fork server. Its forks are not services."""


def leave() -> str | None:
    """This process is torchsan itself, and no program. Leave the run above it, if there is one; give its folder."""
    folder = environment.folder
    if folder:
        set_state(registry.NESTED)
        while on_leaving:
            on_leaving.pop()()
        environment.join(None)
    return folder


def is_service() -> bool:
    return service_pid == os.getpid()


def set_state(state: str) -> None:
    """Nobody is to wait for a service, so that counts as ended from the start."""
    if environment.folder:
        registry.set_state(environment.folder, registry.ENDED if is_service() else state, environment.depth)


def follow_cloudpickle() -> None:
    on_leaving.append(after_import("cloudpickle", lambda: guarded(_patch_cloudpickle)))


def _patch_cloudpickle() -> None:
    from torchsan.run.pickled_code import patch_cloudpickle

    patch_cloudpickle()


def guarded(step: Callable[..., object], *arguments: object) -> None:
    """A fault in the step goes to the main process, and not to the program."""
    try:
        step(*arguments)
    except Exception:
        if environment.folder:
            registry.post_fault(environment.folder)
