"""Ending a program before its time: at torchsan's wish, or by SIGTERM."""

import _thread
import contextlib
import gc
import io
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import NoReturn

GRACE_SECONDS = 2  # for the main thread to notice SIGTERM

_exit = os._exit  # before a watcher has wrapped it


class Stop(SystemExit):
    """Unwinds the program, so that its `finally` blocks run. If the program drops it instead, `dropped` is called.

    `pickled` is called if a pool's worker catches it, to send it to its parent.
    """

    def __init__(self, dropped: Callable[[], object], pickled: Callable[[], object]) -> None:
        super().__init__(0)
        self._dropped, self._pickled = dropped, pickled

    def __reduce__(self) -> tuple[type[SystemExit], tuple[int]]:
        self._pickled()
        return SystemExit, (0,)

    def __del__(self) -> None:
        self._dropped()


def exit_now(status: int) -> NoReturn:
    """Leave from any thread and any depth, without losing what the program has written to its open files."""
    for thing in [*gc.get_objects(), sys.stdout, sys.stderr]:
        if issubclass(type(thing), io.TextIOWrapper | io.BufferedWriter | io.BufferedRandom):
            with contextlib.suppress(Exception):
                thing.flush()
    _exit(status)


class SigtermHandler:
    """Calls `before_death` on SIGTERM, and then dies of it as python does. The program's own handler wins.

    Python runs handlers only in the main thread, between instructions, so a program that hangs in a collective would
    outlive the signal; a thread covers that case. The argument of `before_death` says whether it may call into the
    session, which it may not from that thread, nor when the signal has interrupted the session's own code. A signal
    that comes while `is_expected` holds is ignored.
    """

    def __init__(self, before_death: Callable[[bool], None], is_expected: Callable[[], bool]) -> None:
        self._before_death, self._is_expected = before_death, is_expected
        self._handler = self._handle  # one object, to be known again
        self._noticed = 0
        self._postponing = False
        self._action: Callable[[], None] | None = None  # what the next signal means, if `interrupt` sent it
        self._has_interrupted = False
        self._reader = self._writer = -1
        self._forking = threading.local()

    def install(self) -> None:
        is_main_thread = threading.current_thread() is threading.main_thread()
        if not is_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
            return
        signal.signal(signal.SIGTERM, self._handler)
        if sys.platform != "win32":  # where no other process can send the signal, and nothing forks
            self._reader, self._writer = os.pipe()
            os.set_blocking(self._writer, False)
            if (theirs := signal.set_wakeup_fd(self._writer, warn_on_full_buffer=False)) != -1:
                signal.set_wakeup_fd(theirs)  # an event loop's
            os.register_at_fork(before=self._block, after_in_parent=self._unblock, after_in_child=self._leave_in_fork)

    def start_thread(self) -> None:
        """Not at once, since Python warns of a fork in a process with threads. One that uses torch has them anyway."""
        if self._reader >= 0:
            _thread.start_new_thread(self._handle_if_stuck, ())  # not `threading`, which would list it to the program

    def interrupt(self, action: Callable[[], None]) -> None:
        """From another thread, have the main thread call `action`. If it is stuck, call it here; so it may run twice.

        A program with its own handler of SIGTERM gets a call of that instead, and ends as it sees fit.
        """
        if self._is_ours():
            self._action, self._has_interrupted = action, True
            _signal_main_thread()
            threading.Event().wait(GRACE_SECONDS)
            if self._action is not None:
                action()
        elif self.has_other_handler():
            _signal_main_thread()
        else:
            action()

    @contextlib.contextmanager
    def postponed(self) -> Iterator[None]:
        """Let the block finish before a first SIGTERM takes effect. A second one does not wait."""
        before, self._postponing = self._noticed, True
        try:
            yield
        finally:
            self._postponing = False
            if self._noticed > before:
                signal.raise_signal(signal.SIGTERM)

    def has_other_handler(self) -> bool:
        return callable(signal.getsignal(signal.SIGTERM)) and not self._is_ours()

    def _is_ours(self) -> bool:
        return signal.getsignal(signal.SIGTERM) is self._handler

    def _handle(self, number: int, frame: FrameType | None) -> None:
        # Lightning and others call the handler that they replaced. Under plain python there was none.
        if not self._is_ours():
            return
        if action := self._action:
            self._action = None
            action()
            return
        if self._is_expected():
            return
        self._noticed += 1
        if self._postponing and self._noticed == 1:
            return
        self._before_death(not _is_inside_session(frame))
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
        _exit(128 + signal.SIGTERM)  # process 1 of a container is immune to its own signal

    def _handle_if_stuck(self) -> None:
        with contextlib.suppress(OSError):
            while numbers := os.read(self._reader, 64):
                received = numbers.count(signal.SIGTERM)
                if received and self._has_interrupted:  # that one was our own
                    received, self._has_interrupted = received - 1, False
                if received and self._is_ours() and not self._is_expected():
                    time.sleep(GRACE_SECONDS)
                    if not self._noticed and self._is_ours():
                        self._before_death(False)
                        _exit(128 + signal.SIGTERM)

    def _block(self) -> None:
        """A fork begins with our handler and our pipe, so a signal for it would seem to be one for this process."""
        self._forking.was_blocked = signal.SIGTERM in signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})

    def _unblock(self) -> None:
        if not getattr(self._forking, "was_blocked", True):
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})

    def _leave_in_fork(self) -> None:
        self._reader = -1
        if self._is_ours():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if (theirs := signal.set_wakeup_fd(-1)) != self._writer:
            signal.set_wakeup_fd(theirs)
        self._unblock()


def _signal_main_thread() -> None:
    if hasattr(signal, "pthread_kill"):  # a real signal also ends a sleep or a wait
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
    else:
        _thread.interrupt_main(signal.SIGTERM)


def _is_inside_session(frame: FrameType | None) -> bool:
    modules = (str(outer.f_globals.get("__name__")) for outer, _ in traceback.walk_stack(frame))
    return any(name.startswith(("torchsan.trace.", "torchsan.checks.", "torchsan.undo.")) for name in modules)
