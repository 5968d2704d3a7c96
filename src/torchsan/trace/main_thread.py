"""Has the main thread call a function between two of its instructions, by CPython's `Py_AddPendingCall`.

Unlike a signal, this takes no handler or timer from the program, and interrupts no blocking call. Unlike a trace or
profile function, it costs nothing until it is asked for, and leaves debuggers and profilers in place.
"""

from __future__ import annotations

import ctypes
import sys
import weakref
from collections.abc import Callable
from functools import partial
from inspect import CO_OPTIMIZED
from types import FrameType

from torchsan.trace.private import CALLER, never_compiled

_UNSPELLABLE = ".torchsan_request"


class _Token:
    """Lies among a frame's variables. Each `MainThreadCall` has a subclass that asks for the call when it is freed."""


class MainThreadCall:
    """Calls the function with the frame that it has interrupted. What it raises is raised there, as from a signal.

    The function may return one of the running frames, to be called again as soon as that has returned.

    A call is never added while one is waiting or running: under a profiler, Python 3.11 would then spin for ever.
    """

    def __init__(self, function: Callable[[FrameType], FrameType | None]) -> None:
        self._function = function
        self._is_idle = True
        self._token: weakref.ref[_Token] | None = None
        api = ctypes.pythonapi
        add = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object)(("Py_AddPendingCall", api))
        # CPython wants a C function that returns 0, or -1 with an exception. One made by ctypes would drop exceptions.
        self._add = partial(add, ctypes.cast(api.PyObject_IsTrue, ctypes.c_void_p), self)
        api.Py_IncRef(ctypes.py_object(self))  # the queue holds no reference, and a call cannot be taken out of it
        # A `__del__` in Python would itself be the frame that is interrupted.
        self._adding_token = type("AddingToken", (_Token,), {"__del__": staticmethod(self._add)})

    def request(self) -> None:
        """From one other thread. The call is made when the main thread next runs Python."""
        reference = self._token
        if reference is not None and (token := reference()) is not None:  # a traceback may keep its frame for long
            token.__class__ = _Token
        elif not self._is_idle:
            return
        self._is_idle, self._token = False, None
        if self._add() != 0:  # the queue is full
            self._is_idle = True

    @never_compiled
    def __bool__(self) -> bool:
        token = None
        try:
            interrupted = sys._getframe(CALLER - 1).f_back
            if interrupted is not None and (awaited := self._function(interrupted)) is not None:
                token = self._attach_token(awaited)
        finally:
            self._token, self._is_idle = token, token is None
        return False

    def _attach_token(self, frame: FrameType) -> weakref.ref[_Token] | None:
        if not frame.f_code.co_flags & CO_OPTIMIZED:  # the variables of a module's top level outlive it
            return None
        token: _Token = frame.f_locals.setdefault(_UNSPELLABLE, _Token())
        if _UNSPELLABLE not in frame.f_locals:  # in a comprehension, Python 3.12 gives a copy
            return None
        token.__class__ = self._adding_token
        return weakref.ref(token)
