"""Turns tracing on for a stretch of a program, in this thread and in the threads that it starts meanwhile."""

from __future__ import annotations

import threading
from contextlib import ExitStack

from torchsan.trace import bus, call_plans, hooks, mode_stack, nodes, threads, tracer
from torchsan.trace.hooks import MakeHooks
from torchsan.trace.patch_table import patches
from torchsan.trace.threads import this_thread


class Scope:
    """Traces writes from `open` to `close`. It also traces saves if it has `make_hooks`, and calls if asked to."""

    def __init__(
        self, make_hooks: MakeHooks | None = None, *, traces_calls: bool = False, is_window: bool = False
    ) -> None:
        self.is_window = is_window
        """Whether it is one of a sampled run's, and no block of the program."""
        self._make_hooks, self.traces_calls = make_hooks, traces_calls
        self.traces_saves = make_hooks is not None
        self._threads: dict[int, ExitStack] = {}
        self.is_open = False

    def open(self) -> None:
        tracer.current().register_new()
        patches.acquire()
        if self.traces_calls and not bus.subscribers:
            nodes.make_home()
        if self.traces_calls:
            call_plans.forget()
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
            if self.traces_calls:
                call_plans.forget()

    def enter_thread(self) -> None:
        if self in this_thread.scopes:
            return
        undo = self._threads[threading.get_ident()] = ExitStack()
        if not this_thread.scopes:
            this_thread.was_traced = tracer.current().is_on()
            if not this_thread.was_traced:
                tracer.current().start()
        this_thread.scopes += (self,)
        undo.callback(self._detach)
        if self._make_hooks:
            hooks.add(self._make_hooks)
            undo.callback(hooks.remove, self._make_hooks)
        if self.traces_calls:
            this_thread.call_mode = mode_stack.start() or this_thread.call_mode
        elif self._make_hooks and this_thread.call_mode is None and threads.others_may_compute():
            _expect_racing_saves()

    def before_other_thread(self, *, may_compute: bool) -> None:
        """This thread is starting another, or giving it work."""
        nodes.publish_position()
        if may_compute and this_thread.call_mode is None and any(scope.traces_saves for scope in this_thread.scopes):
            _expect_racing_saves()

    def keep_patches(self, until: ExitStack) -> None:
        """For a thread that may outlast the scope, since nobody else can take our hooks off it."""
        if not self.is_window:  # after which those that such a thread needs stay anyway
            patches.acquire()
            until.callback(patches.release)

    def leave_thread(self) -> None:
        self._threads.pop(threading.get_ident(), ExitStack()).close()

    def _detach(self) -> None:
        this_thread.scopes = tuple(scope for scope in this_thread.scopes if scope is not self)
        if this_thread.call_mode and not _needs_calls():
            mode_stack.stop(this_thread.call_mode)
            this_thread.call_mode = None
        if not this_thread.scopes and not this_thread.was_traced:
            tracer.current().stop()


def _needs_calls() -> bool:
    if any(scope.traces_calls for scope in this_thread.scopes):
        return True
    return any(scope.traces_saves for scope in this_thread.scopes) and threads.others_may_compute()


def _expect_racing_saves() -> None:
    """Only the function mode can repeat a call that another thread's write has made fail; see `racing_saves.py`."""
    this_thread.call_mode = mode_stack.start(below_others=True)
