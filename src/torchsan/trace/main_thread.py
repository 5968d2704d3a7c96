"""Has the main thread call a function between two of its instructions, by CPython's `Py_AddPendingCall`.

Unlike a signal, this takes no handler or timer from the program, and interrupts no blocking call. Unlike a trace or
profile function, it costs nothing until it is asked for, and leaves debuggers and profilers in place.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from functools import partial
from inspect import CO_OPTIMIZED
from types import FrameType

from torchsan.trace.private import CALLER, never_compiled

_UNSPELLABLE = ".torchsan_request"
"""The name of an object among a frame's variables, which so dies with the frame."""


class MainThreadCall:
    """Calls the function with the frame that it has interrupted. What it raises is raised there, as from a signal."""

    def __init__(self, function: Callable[[FrameType], object]) -> None:
        self._function = function
        self._is_requested = False
        api = ctypes.pythonapi
        add = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object)(("Py_AddPendingCall", api))
        # CPython wants a C function that returns 0, or -1 with an exception. One made by ctypes would drop exceptions.
        self._add = partial(add, ctypes.cast(api.PyObject_IsTrue, ctypes.c_void_p), self)
        api.Py_IncRef(ctypes.py_object(self))  # the queue holds no reference, and a call cannot be taken out of it
        # A `__del__` in Python would itself be the frame that is interrupted.
        self._adding_when_freed = type("AddingWhenFreed", (), {"__del__": staticmethod(self._add)})

    def request(self) -> None:
        """From any thread. The call is made when the main thread next runs Python."""
        if not self._is_requested:
            self._is_requested = True
            if self._add() != 0:  # the queue is full
                self._is_requested = False

    def request_after(self, frame: FrameType) -> None:
        """Once this frame of the main thread has returned. It does nothing for the top level of a module."""
        if frame.f_code.co_flags & CO_OPTIMIZED and _UNSPELLABLE not in frame.f_locals:
            frame.f_locals[_UNSPELLABLE] = None
            if _UNSPELLABLE in frame.f_locals:  # in a comprehension, Python 3.12 gives a copy
                frame.f_locals[_UNSPELLABLE] = self._adding_when_freed()

    def forget_request(self) -> None:
        """In a fork, where the thread that was making one no longer exists."""
        self._is_requested = False

    @never_compiled
    def __bool__(self) -> bool:
        self._is_requested = False
        if (frame := sys._getframe(CALLER - 1).f_back) is not None:
            self._function(frame)
        return False
