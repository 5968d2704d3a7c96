"""Notices the errors that a test expects: those that `pytest.raises` or `assertRaises` accepts.

pytest has no hook for this, and the source cannot tell, since the context is often one of the test's parameters.
"""

import functools
import inspect
import sys
import unittest.case
from collections.abc import Callable, Iterator
from typing import Any

import pytest

_CONTEXTS = (
    (pytest, "RaisesExc"),
    (pytest, "RaisesGroup"),
    (sys.modules.get("_pytest.python_api"), "RaisesContext"),  # what older pytests have in their place
    (unittest.case, "_AssertRaisesContext"),
)


def on_expected_error(callback: Callable[[BaseException], object], patch: pytest.MonkeyPatch) -> None:
    for module, name in _CONTEXTS:
        if context := getattr(module, name, None):
            patch.setattr(context, "__exit__", _reporting(inspect.getattr_static(context, "__exit__"), callback))


def _reporting(original: Callable[..., bool], callback: Callable[[BaseException], object]) -> Callable[..., bool]:
    @functools.wraps(original)
    def leave(self: object, kind: object, error: BaseException | None, traceback: Any) -> bool:
        __tracebackhide__ = True
        is_accepted = original(self, kind, error, traceback)
        if is_accepted and error is not None:
            stripped = error.__traceback__  # unittest takes it off
            try:
                callback(BaseException.with_traceback(error, traceback))
            finally:
                BaseException.with_traceback(error, stripped)
        return is_accepted

    return leave


def with_causes(error: BaseException | None, seen: set[int] | None = None) -> Iterator[BaseException]:
    """The error, and all those that it wraps."""
    seen = set() if seen is None else seen
    if error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        for other in (error.__cause__, error.__context__, *members):
            yield from with_causes(other, seen)
