"""What happens when torchsan's own code raises in the middle of the user's program: it is noted, and they go on.

Every function that PyTorch or the program calls must catch such an error and pass it here. This imports no torch.
Faults do not travel on the event bus, since they must be reported even when the fault is in the bus.
"""

from __future__ import annotations

import functools
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
Handler = Callable[[Exception], object]

_IS_INTENDED = "_torchsan_is_intended"
_warned_of: set[str] = set()

handlers: list[Handler] = []
"""One for each open watch."""
missed_write_handlers: list[Callable[..., object]] = []
"""One for each open `protect`, which can no longer count on being told of every write. It may be told why."""


def report(error: Exception) -> None:
    raise_if_the_programs(error)
    for handler in tuple(handlers):
        handler(error)
    if not handlers:
        _warn_once(error)


def report_untraced(error: Exception) -> None:
    """For a fault that may have hidden a write, or a way to write later."""
    report(error)
    for handler in tuple(missed_write_handlers):
        handler()


def report_or_raise(error: Exception) -> None:
    """For a fault after which `protect` could not even refuse. Under it, this is the program's error."""
    report(error)
    if missed_write_handlers:
        raise error


def contained(function: Callable[P, R], handler: Handler = report_untraced) -> Callable[P, R | None]:
    """The function with its faults caught: each goes to `handler`, and the result is then None."""

    @functools.wraps(function)
    def containing(*args: P.args, **kwargs: P.kwargs) -> R | None:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            raise_if_the_programs(error)
            handler(error)
            return None

    return containing


def mark_intended(error: RuntimeError) -> RuntimeError:
    """Mark an error that torchsan raises for the program on purpose, as `frozen` does."""
    vars(error)[_IS_INTENDED] = True
    return error


def is_the_programs(error: Exception) -> bool:
    """Whether it is marked as intended, or from a signal handler, as a timeout's, which raises in any running code."""
    if _IS_INTENDED in vars(error):
        return True
    functions = [signal.getsignal(number) for number in signal.valid_signals()]
    functions = [getattr(each, "func", each) for each in functions if callable(each)]  # it may be a `partial`
    codes = {getattr(each, "__code__", None) or getattr(type(each).__call__, "__code__", None) for each in functions}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


def raise_if_the_programs(error: Exception) -> None:
    if is_the_programs(error):
        raise error


def warn(text: str, stacklevel: int) -> None:
    """Where warnings are errors, print it: that error would end the program, or take the place of its own."""
    try:
        warnings.warn(text, RuntimeWarning, stacklevel + 1)
    except RuntimeWarning:
        print(text, file=sys.stderr)


def _warn_once(error: Exception) -> None:
    """`protect` alone has no report."""
    origin = "".join(traceback.format_tb(error.__traceback__, limit=-1))
    if origin not in _warned_of:
        _warned_of.add(origin)
        warn(f"torchsan itself failed:\n{''.join(traceback.format_exception(error, chain=False))}", 1)


class caught:
    """A context that a fault ends early. The fault goes to `handler`, and the code after the context goes on."""

    __slots__ = ("_handler",)

    def __init__(self, handler: Handler = report_untraced) -> None:
        self._handler = handler

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception) or is_the_programs(error):
            return False
        self._handler(error)
        return True
