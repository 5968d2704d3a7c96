"""A pool's threads outlive any block, so each task is traced as the code that submitted it is."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial
from typing import Any

from torchsan.trace import faults, threads
from torchsan.trace.private import Function
from torchsan.trace.threads import InheritableScope, this_thread


class _Task:
    """A function for a pool to run, inside the scopes of the code that submitted it."""

    def __init__(self, function: Function, scopes: list[InheritableScope]) -> None:
        self._function, self._scopes = function, scopes

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        entered = ExitStack()
        try:
            with faults.caught(faults.report_or_raise):
                for scope in self._scopes:
                    if scope.is_open and scope not in this_thread.scopes:
                        scope.keep_patches(entered)
                        entered.callback(scope.leave_thread)
                        scope.enter_thread()
            return self._function(*args, **kwargs)
        finally:
            with faults.caught(faults.report):
                entered.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (self._function,)  # a subclass may send its tasks to another interpreter


def submitting(original: Function) -> Function:
    """Wraps a pool's method whose first argument is the function to run."""

    def submit(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        with faults.caught(faults.report_or_raise):
            if scopes := [scope for scope in threads.scopes() if scope.is_open]:
                scopes[0].before_other_thread(may_compute=not threads.is_pytorchs_request())
                if args:
                    args = (_Task(args[0], scopes), *args[1:])
                elif "func" in kwargs:
                    kwargs["func"] = _Task(kwargs["func"], scopes)
        return original(self, *args, **kwargs)

    return submit
