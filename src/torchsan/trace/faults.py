"""What happens when torchsan's own code raises in the middle of the user's program: it is noted, and they go on.

Every function that PyTorch or the program calls must catch such an error and pass it here. This imports no torch.
"""

from __future__ import annotations

import functools
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

_IS_MEANT = "_torchsan_is_meant"

handlers: list[Callable[[Exception], object]] = []
"""One for each open block."""
precautions: list[Callable[..., object]] = []
"""One for each open `protect`, which can no longer count on being told of every write. It may be told why."""


def report(error: Exception) -> None:
    raise_if_the_programs(error)
    for handler in tuple(handlers):
        handler(error)


def report_untraced(error: Exception) -> None:
    """For a fault that may have hidden a write, or a way to write later."""
    report(error)
    for precaution in tuple(precautions):
        precaution()


def contained(function: Callable[P, R]) -> Callable[P, R | None]:
    """Decorates a function that traces something. If it raises, the fault is reported and the result is None."""

    @functools.wraps(function)
    def containing(*args: P.args, **kwargs: P.kwargs) -> R | None:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            report_untraced(error)
            return None

    return containing


def meant(error: RuntimeError) -> RuntimeError:
    """Mark an error that torchsan raises for the program on purpose, as `frozen` does."""
    vars(error)[_IS_MEANT] = True
    return error


def raise_if_the_programs(error: Exception) -> None:
    """A signal handler, such as a timeout's, raises in whichever code is running, and that may be ours."""
    if _IS_MEANT in vars(error):
        raise error
    functions = [signal.getsignal(number) for number in signal.valid_signals()]
    functions = [getattr(each, "func", each) for each in functions if callable(each)]  # it may be a `partial`
    codes = {getattr(each, "__code__", None) or getattr(type(each).__call__, "__code__", None) for each in functions}
    if any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__)):
        raise error


def warn(text: str, stacklevel: int) -> None:
    """Where warnings are errors, print it: that error would end the program, or take the place of its own."""
    try:
        warnings.warn(text, RuntimeWarning, stacklevel + 1)
    except RuntimeWarning:
        print(text, file=sys.stderr)


@contextmanager
def passed_to(handler: Callable[[Exception], object]) -> Iterator[None]:
    """A context whose fault goes to this handler alone."""
    try:
        yield
    except Exception as error:
        raise_if_the_programs(error)
        handler(error)
