"""The public `protect()`, as a context manager and as a decorator."""

from __future__ import annotations

import functools
import inspect
import threading
import warnings
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

from torchsan.trace.patch_table import patches
from torchsan.trace.private import CALLER, never_compiled
from torchsan.undo.save_hooks import protecting

F = TypeVar("F", bound=Callable[..., Any])


class _OpenContexts(threading.local):
    """The contexts that one `protect` object has open in this thread, innermost last."""

    def __init__(self) -> None:
        self.open: list[AbstractContextManager[None]] = []


class protect:
    """Make in-place writes safe for autograd: backward sees every saved tensor as it was when it was saved.

        with torchsan.protect():
            features = torch.relu(conv(image))
            features[:, 1:2] += hint
        features.sum().backward()

    Only the overwritten values are kept. Backward may run after the block; then the saved tensors that the program can
    still reach, weights among them, are copied when the block ends. It also decorates a function: `@protect()`.
    What cannot be restored raises in backward; it never gives a wrong gradient silently.
    """

    def __init__(self, *mistake: object) -> None:
        if mistake:
            raise TypeError("protect() takes no arguments; to decorate a function, write @torchsan.protect()")
        self._contexts = _OpenContexts()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()  # a copy is not open

    @never_compiled
    def __enter__(self) -> None:
        context = protecting()
        context.__enter__()
        self._contexts.open.append(context)
        if patches.missing:
            self._warn_of_gaps()

    def _warn_of_gaps(self) -> None:
        try:
            for gap in patches.gaps(of_protect=True):
                warnings.warn(f"torchsan.protect() does not cover everything: {gap}", RuntimeWarning, CALLER + 2)
        except BaseException:  # warnings may be errors
            self.__exit__()
            raise

    @never_compiled
    def __exit__(self, *_: object) -> None:
        self._contexts.open.pop().__exit__(None, None, None)

    def __call__(self, function: F) -> F:
        if isinstance(function, type) or inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"protect() decorates functions and generators, not {function!r}; use `with` inside it")

        def protected(*args: Any, **kwargs: Any) -> Any:
            with protect():
                return function(*args, **kwargs)

        def protected_generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            return (yield from _stepwise(function(*args, **kwargs)))

        wrapper = protected_generator if inspect.isgeneratorfunction(function) else protected
        updated = ("__dict__",) if inspect.isfunction(function) else ()
        return cast(F, functools.update_wrapper(wrapper, function, updated=updated))


def _stepwise(generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """Protect a generator's own code, and not what its consumer does between two items."""
    resume: Callable[[Any], Any] = generator.send
    value: Any = None
    while True:
        try:
            with protect():
                item = resume(value)
        except StopIteration as stop:
            return stop.value
        try:
            resume, value = generator.send, (yield item)
        except BaseException as error:
            resume, value = generator.throw, error
