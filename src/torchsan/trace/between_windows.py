"""The few wrappers that a sampled run needs also while it does not watch. `patch_table.py` says where each goes."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from torch.compiler import is_dynamo_compiling

from torchsan.trace import faults, tracer
from torchsan.trace.private import Function, is_in_backward, never_compiled
from torchsan.trace.threads import this_thread

on_backward: list[Callable[[], object]] = []
"""Each is called after a backward pass that counts as a training step, on the thread that asked for it."""
optimizers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
"""The live ones of a sampled run, by their ids. A window may see many backward passes before any of them steps."""
is_paused = False


@never_compiled
def is_idle() -> bool:
    """Whether a wrapper that stays between windows has nothing to do. The program may have a block of its own open."""
    return is_paused and not this_thread.scopes


def noting_optimizer(original: Function) -> Function:
    def set_up(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_dynamo_compiling():
            optimizers[id(self)] = self
        return original(self, *args, **kwargs)

    return set_up


def counting_backward(original: Function) -> Function:
    def run_backward(roots: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(roots, *args, **kwargs)
        creates_graph = len(args) > 2 and args[2]
        if not is_dynamo_compiling() and not creates_graph:
            _count()
        return result

    return run_backward


@never_compiled
def _count() -> None:
    try:
        if not is_in_backward():
            for callback in on_backward:
                callback()
    except Exception as error:
        faults.report(error)


def leaving_inference_mode(original: Function) -> Function:
    """It restores the dispatch keys that it found, so it would undo the opening or closing of a window inside it."""
    writes = tracer.current()

    def __exit__(*args: Any) -> Any:
        if is_dynamo_compiling():
            return original(*args)
        was_on = writes.is_on()
        result = original(*args)
        if writes.is_on() != was_on:
            (writes.start if was_on else writes.stop)()
        return result

    return __exit__
