"""One process's part in `--steps` and `--fail-fast`: it counts, asks for the job to end, and unwinds in its turn.

`stopping.py` explains the phases.
"""

import _thread
import multiprocessing
import multiprocessing.util
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import NoReturn, Protocol

from torchsan.findings.formats.text import counted
from torchsan.findings.report import Report
from torchsan.run import environment, membership, registry
from torchsan.run.ending import SigtermHandler, Stop, exit_now
from torchsan.run.plan import Plan
from torchsan.run.ranks import current_rank
from torchsan.run.stopping import GRACE_SECONDS, REQUESTED, UNWIND_SECONDS, MainState, StopRequest, pause, wait_until
from torchsan.trace.locking import lock

FAILED_FAST = "stopped at the first, by --fail-fast"
_HAS_FOUND = "some process has a finding"  # a claim in the run's folder


class Stoppable(Protocol):
    """What a `Stopper` needs of the `Watcher` that owns it."""

    plan: Plan
    report: Report
    sigterm: SigtermHandler
    is_running: bool

    @property
    def in_main(self) -> bool: ...
    def guarded(self) -> AbstractContextManager[None]: ...
    def publish(self) -> None: ...
    def stop_program(self) -> None: ...
    def finish(self, status: int) -> int: ...
    def wind_down_stopped(self) -> int: ...


class Stopper:
    """Ends this process's program when `--steps` or `--fail-fast` ends the job.

    The program's threads call `on_backward` and `on_finding`, which may ask for the stop. A thread of its own waits for
    a stop that another process has asked for. Either way the program is unwound by a `Stop` exception if it can be.
    """

    def __init__(self, watcher: Stoppable) -> None:
        self._watcher, self._plan = watcher, watcher.plan
        self.request = StopRequest(str(self._plan.workers.folder))
        self.stopped = ""
        """Why we ended the program, if we did."""
        self.trains_in_threads = False
        """Whether another thread than the main one has called backward."""
        self._steps = 0
        self._state = registry.ENDED, 0.0
        self._deadline = 0.0  # for the thread that is ending the program

    def reset(self) -> None:
        """In a fork, which counts for itself."""
        self._steps, self.stopped, self._deadline = 0, "", 0.0

    def start_thread(self) -> None:
        """Start the thread that stops this process when another one ends the job."""
        if self._plan.can_stop:
            _thread.start_new_thread(self._await_job_end, ())  # `threading` would list it to the program

    def set_state(self, state: str) -> None:
        self._state = state, time.time()
        if not self._watcher.in_main:
            membership.set_state(state)

    def reason(self) -> str:
        """Why the job ends, if it does."""
        has_found = self._watcher.report.failures or self._plan.workers.is_claimed(_HAS_FOUND)
        if self._plan.steps is None or (self._plan.fail_fast and has_found):
            return FAILED_FAST
        return f"stopped after {counted(self._plan.steps, 'step')}"

    def caused_the_error(self) -> bool:
        """Whether the error that ends the program comes from our stop, as when a stopped rank has left a collective."""
        with self._watcher.guarded():
            if self._plan.can_stop and self.request.is_granted:
                self.stopped = self.stopped or self.reason()
        return bool(self.stopped)

    def expects_sigterm(self) -> bool:
        """A parent such as `timeout` or `uv run` passes on the one that it has had from us. We unwind all the same."""
        has_its_turn = self._state[0] in (registry.WAITING, registry.UNWINDING)
        return has_its_turn and not self._watcher.in_main and self.request.is_just_granted

    def on_finding(self) -> None:
        if self._plan.fail_fast:
            self._plan.workers.claim(_HAS_FOUND)
            self._ask_to_stop()

    def on_backward(self) -> None:
        self._steps += 1
        self.trains_in_threads |= not _reaches_main_thread()
        if self._is_left_to_another_thread():
            return
        if self.stopped:  # the program has caught our Stop, kept it, and gone on
            self.stop(self.stopped)
        elif (self._plan.steps and self._steps >= self._plan.steps) or self.request.is_granted:
            self._ask_to_stop()
        elif self._plan.steps or self._steps == 1:
            self.set_state(registry.TRAINING)
            if self._plan.steps and environment.is_fork:  # a fork may be terminated before it can publish
                self._watcher.publish()

    def on_last_step(self) -> None:
        """This process needs no more steps, though the plan allows some."""
        self._steps = max(self._steps, self._plan.steps or 0)
        self.on_backward()

    def main_state(self) -> MainState:
        state, since = self._state if self._watcher.is_running else (registry.ENDED, 0.0)
        is_alone = state == registry.WAITING and current_rank() is None
        return MainState(state, since, expects_peers=not is_alone, is_urgent=self.reason() == FAILED_FAST)

    def _ask_to_stop(self) -> None:
        is_ending = not self._watcher.is_running and _reaches_main_thread()
        if self._watcher.in_main and is_ending:
            return
        if not self.stopped:
            with self._watcher.guarded():
                self.set_state(registry.WAITING)
                if not self._watcher.in_main:
                    self._watcher.publish()
                self.request.make()
                self._await_turn()
        if not is_ending:
            self._watcher.stop_program()

    def _await_turn(self) -> None:
        if _reaches_main_thread():
            self._deadline = time.monotonic() + UNWIND_SECONDS
        with _unlocked():
            self.request.await_turn()

    def _is_left_to_another_thread(self) -> bool:
        """While one thread ends the program, the others run on. To end it again would cut its cleanup short."""
        return time.monotonic() < self._deadline and not _reaches_main_thread()

    def _await_job_end(self) -> None:
        with self._watcher.guarded():
            while (phase := self.request.phase) in (None, REQUESTED):
                if not (self._plan.workers.folder / "version").exists():
                    return
                if phase and self._state[0] == registry.WATCHED and self._is_rank():
                    self.set_state(registry.TRAINING)
                pause()
            self._interrupt_program()

    def _is_rank(self) -> bool:
        # A DataLoader's workers inherit the variables of their rank.
        return current_rank() is not None and not multiprocessing.current_process().daemon

    def _interrupt_program(self) -> None:
        """From a thread of ours: the job ends, so have the main thread take its turn."""
        if self._state[0] in (registry.WAITING, registry.UNWINDING) or not self._watcher.is_running:
            return
        has_handler = self._watcher.sigterm.has_other_handler()
        if not self._watcher.in_main and (has_handler or multiprocessing.current_process().daemon):
            return  # it may be a launcher, which ends quietly once its workers have; or it is its parent's to end
        if has_handler:
            self.request.await_turn()
            if self.reason() != FAILED_FAST:
                wait_until(lambda: not self._watcher.is_running, GRACE_SECONDS)
        else:
            self.set_state(registry.WAITING)
        if self._watcher.is_running:
            self._watcher.sigterm.interrupt(self._on_interrupt)

    def _on_interrupt(self) -> None:
        """It may be called twice: on the main thread, and on ours if the main thread was stuck."""
        with self._watcher.guarded():
            if 0 < self._steps < (self._plan.steps or 0) and self.reason() != FAILED_FAST:
                rank = current_rank()
                who = "a process" if rank is None else f"rank {rank}"
                gap = f"the last steps of {who}, which had made {counted(self._steps, 'step')} when the job ended"
                self._watcher.report.add_uncovered(gap)
            self._await_turn()
        if not self.stopped and self._watcher.is_running:
            self._watcher.stop_program()

    def stop(self, why: str) -> None:
        """End the program: by unwinding it if it lets us, and else on the spot."""
        in_main_thread = _reaches_main_thread()
        if in_main_thread and not self._watcher.is_running:
            return  # it is ending by itself
        if self._is_left_to_another_thread():
            return
        again, self.stopped = bool(self.stopped), self.stopped or why
        threading.excepthook = lambda _: None  # a pool's own thread may fail when it sees its workers end
        if again or not in_main_thread:
            self._abandon()
        self._deadline = time.monotonic() + UNWIND_SECONDS
        self.set_state(registry.UNWINDING)
        if multiprocessing.parent_process():
            # After the target function, multiprocessing waits for its queues, and so perhaps for the held parent.
            multiprocessing.util.Finalize(None, self._on_unwound, exitpriority=sys.maxsize)
        raise Stop(self._on_stop_dropped, self._on_unwound)

    def _on_unwound(self) -> None:
        with self._watcher.guarded():
            if not self._watcher.in_main:
                for stream in (sys.stdout, sys.stderr):  # the parent may now terminate this process
                    with suppress(Exception):
                        stream.flush()
                self._watcher.finish(0)

    def _on_stop_dropped(self) -> None:
        if self._watcher.is_running and self.stopped:
            self._abandon()

    def _abandon(self) -> NoReturn:
        self._watcher.is_running, self._deadline = False, time.monotonic() + UNWIND_SECONDS
        status = 0
        with _unlocked():
            try:
                status = self._watcher.wind_down_stopped()
            finally:
                exit_now(status)


@contextmanager
def _unlocked() -> Iterator[None]:
    """Steps and findings are reported under the checks' lock, which a thread that we wait for may need."""
    held = 0
    with suppress(RuntimeError):  # this thread holds it no more
        while True:
            lock.release()
            held += 1
    try:
        yield
    finally:
        for _ in range(held):
            lock.acquire()


def _reaches_main_thread() -> bool:
    """Whether an exception raised here comes out in the main thread, as it does from a device's backward thread."""
    main = threading.main_thread().ident
    if threading.get_ident() == main:
        return True
    threads = sys.modules.get("torchsan.trace.threads")  # which imports torch
    return threads is not None and any(caller.ident == main for caller in threads.callers())
