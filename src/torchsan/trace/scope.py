"""Turns tracing on for a stretch of a program, in this thread and in the threads that it starts meanwhile."""

from __future__ import annotations

import threading
from contextlib import ExitStack

from torchsan.trace import calls, events, hooks, nodes, threads, tracer
from torchsan.trace.events import thread
from torchsan.trace.hooks import MakeHooks
from torchsan.trace.patch_table import patches


class Scope:
    """Writes are always heard; saves given a `make_hooks`, which gets the hooks now on top; calls if asked."""

    def __init__(self, make_hooks: MakeHooks | None = None, *, traces_calls: bool = False) -> None:
        self._make_hooks, self.traces_calls = make_hooks, traces_calls
        self._threads: dict[int, ExitStack] = {}
        self.is_open = False

    def open(self) -> None:
        tracer.current().register_new()
        patches.acquire()
        if self.traces_calls and not events.listeners:
            nodes.make_home()
        self.is_open = True
        try:
            self.enter_thread()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self.leave_thread()
            patches.release()

    def enter_thread(self) -> None:
        if self in thread.scopes:
            return
        undo = self._threads[threading.get_ident()] = ExitStack()
        if not thread.scopes:
            thread.was_on = tracer.current().is_on()
            if not thread.was_on:
                tracer.current().start()
        thread.scopes += (self,)
        undo.callback(self._detach)
        if self._make_hooks:
            hooks.add(self._make_hooks)
            undo.callback(hooks.remove, self._make_hooks)
        if self.traces_calls:
            thread.observer = calls.start() or thread.observer
        elif self._make_hooks and thread.observer is None and threads.others_may_compute():
            _expect_racing_saves()

    def before_other_thread(self, *, may_compute: bool) -> None:
        """This thread is starting another, or giving it work."""
        nodes.publish_position()
        if may_compute and thread.observer is None and any(scope._make_hooks for scope in thread.scopes):
            _expect_racing_saves()

    def keep_patches(self, until: ExitStack) -> None:
        """For a thread that may outlast the scope, since nobody else can take our hooks off it."""
        patches.acquire()
        until.callback(patches.release)

    def leave_thread(self) -> None:
        self._threads.pop(threading.get_ident(), ExitStack()).close()

    def _detach(self) -> None:
        thread.scopes = tuple(scope for scope in thread.scopes if scope is not self)
        if thread.observer and not _needs_calls():
            calls.stop(thread.observer)
            thread.observer = None
        if not thread.scopes and not thread.was_on:
            tracer.current().stop()


def _needs_calls() -> bool:
    if any(scope.traces_calls for scope in thread.scopes):
        return True
    return any(scope._make_hooks for scope in thread.scopes) and threads.others_may_compute()


def _expect_racing_saves() -> None:
    """Only the function mode can repeat a call that another thread's write has made fail; see `racing_saves.py`."""
    thread.observer = calls.start(below_others=True)
