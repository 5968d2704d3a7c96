"""Opens and closes the windows of a sampled run."""

from __future__ import annotations

import threading
import weakref
from _thread import allocate_lock, start_new_thread
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType

from torchsan.checks.base import was_examined
from torchsan.checks.sampling.progress import Progress
from torchsan.checks.sampling.schedule import Schedule
from torchsan.checks.session import Session
from torchsan.findings.formats.text import counted
from torchsan.findings.report import Report
from torchsan.trace import between_windows, error_texts, faults, hooks, storage_records, threads
from torchsan.trace.main_thread import MainThreadCall
from torchsan.trace.mode_stack import below_the_programs_modes
from torchsan.trace.patch_table import patches, sampling_patches
from torchsan.trace.safe_points import LeftoverThreads, Obstacle, obstacle_at
from torchsan.trace.tracebacks import hide_scaffolding
from torchsan.undo.gaps import stop_journaling_older_saves

_POLL_SECONDS, _SLOWEST_POLL_SECONDS = 0.005, 0.1
"""The second is for an edge that is long overdue."""
_LONGEST_SLEEP = 3600.0
_OTHER_THREADS = "other threads than the main one, after the start, unless a window started them or gave them a task"
_FIRST_STEPS = (
    "the first training steps, since the start of --sample had ended by then. Some bugs show only there: "
    "run once with --steps in place of --sample"
)


class Sampler:
    """Stands in for a `Session`, and has a new one for the start and for each window.

    So no check knows of anything from before its window, nor takes a gap for something that did not happen. A thread of
    its own keeps the time, and has the main thread make each edge at a safe point. `on_pause` follows each window.
    """

    def __init__(
        self, report: Report, share: float, on_backward: Callable[[], object] | None, on_pause: Callable[[], object]
    ) -> None:
        self._report, self._on_backward, self._on_pause = report, on_backward, on_pause
        self._schedule = Schedule(share)
        self._call = MainThreadCall(self.visit)
        self._leftover_threads = LeftoverThreads()
        self._window: Session | None = None
        self._start: Session | None = None
        """The first session, which may have verdicts that need many more steps."""
        self._inherited: Session | None = None
        """In a fork, its parent's window, whose open questions are the parent's to answer."""
        self._progress: Progress
        self._passes_at_pause = 0
        self._training_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        self._is_running = self._has_timer = self._has_trained = False
        self._has_figures = True
        self._on_stop = ExitStack()

    def start(self) -> None:
        """If this raises, nothing is left on."""
        with ExitStack() as on_stop:
            sampling_patches.acquire()
            on_stop.callback(sampling_patches.release)
            on_stop.enter_context(patches.keeping_some_between_windows())
            on_stop.enter_context(storage_records.listing_records())
            faults.handlers.append(self._report.add_fault)
            on_stop.callback(faults.handlers.remove, self._report.add_fault)
            between_windows.on_backward.append(self._after_any_backward)
            on_stop.callback(between_windows.on_backward.remove, self._after_any_backward)
            on_stop.callback(between_windows.optimizers.clear)
            on_stop.callback(setattr, between_windows, "is_paused", False)
            on_stop.callback(self._leftover_threads.unsubscribe)
            self._start = self._start_session(expects_training=True)
            self._is_running, self._on_stop = True, on_stop.pop_all()

    def stop(self) -> None:
        self._is_running = False
        with self._on_stop:
            self.record()
            if self._window is not None:
                self._stop_session(self._window, is_whole=self._schedule.is_start)
            if self._start is not None and not self._schedule.is_start:
                self._start.flush_late(self._schedule.backward_passes, is_final=True)

    def record(self) -> None:
        """Bring the report's figures up to date."""
        if self._has_figures or self._schedule.backward_passes:
            self._report.sample = self._schedule.figures()

    def enter_thread(self) -> None:
        if window := self._window:
            window.enter_thread()

    def leave_thread(self) -> None:
        for scope in threads.this_thread.scopes:
            if scope.is_window:
                scope.leave_thread()

    def explain(self, error: BaseException) -> None:
        """As `Session.explain`. Some errors need no history, so between windows one opens for them."""
        is_ours_to_explain = not self._schedule.is_start and error_texts.is_about_writes_or_graphs(error)
        was_watched = was_examined(error) or self._window is not None
        if self._window is None and isinstance(error, Exception):
            self._open()
        if self._window is not None:
            self._window.explain(error)
        hide_scaffolding(error)
        if is_ours_to_explain:
            error.add_note(_how_to_find_the_cause(was_watched, self._schedule.backward_passes))

    def after_fork(self, *, owns_window: bool) -> None:
        """A fork goes on with its parent's schedule.

        It reports figures of its own only if it trains, or if its parent's may say "all of it". Else each worker of
        each epoch would leave a report.
        """
        self._has_figures = False
        self._schedule.reset_figures()
        self._passes_at_pause = 0
        self._training_threads.clear()
        if not owns_window:
            self._start, self._inherited = None, self._window
        if self._has_timer:
            start_new_thread(self._keep_time, ())

    # Edges

    def visit(self, frame: FrameType) -> FrameType | None:
        """On the main thread, which is at this frame: make the edge that is due, or give a frame to wait for."""
        with faults.caught(self._give_up):
            if not self._is_running or self._schedule.seconds_left() > 0:
                return None
            if obstacle := self._training_elsewhere() or obstacle_at(frame):
                self._schedule.obstacle = obstacle.reason
                return obstacle.frame  # a timer alone would nearly always hit the inside of an operator
            if self._window is None:
                self._open()
            else:
                self._close(self._window)
        return None

    def _open(self) -> None:
        self._schedule.opening()
        self._leftover_threads.unsubscribe()
        try:
            storage_records.drop_former_listeners()
            stop_journaling_older_saves()
            if threads.others_may_compute():
                self._report.add_uncovered(_OTHER_THREADS)
            with below_the_programs_modes():
                self._start_session(expects_training=self._schedule.backward_passes > self._passes_at_pause)
            self._schedule.wait_for_first_call()
        finally:
            if self._window is None:
                self._leftover_threads.subscribe()
                self._schedule.closed()

    def _close(self, window: Session) -> None:
        self._has_figures |= self._schedule.is_start
        self._passes_at_pause = self._schedule.backward_passes
        try:
            self._stop_session(window, is_whole=False)
            hooks.unwrap()
            self._leftover_threads.subscribe()
            if self._start is not None:
                self._start.flush_late(self._schedule.backward_passes, is_final=False)
        finally:
            self._schedule.closed(was_cut_short=self._progress.is_cut_short)
        self.record()
        self._on_pause()
        self._schedule.charge_time_since_closing()

    def _start_session(self, *, expects_training: bool) -> Session:
        session = Session(
            self._report,
            on_backward=self._after_watched_backward,
            brief_notes=True,
            is_window=True,
            follows_gap=not self._schedule.is_start,
        )
        allowance = None if self._schedule.is_start else self._schedule.allowance
        self._progress = Progress(
            session,
            self._schedule.stop_waiting,
            self._has_seen_enough,
            allowance=allowance,
            expects_training=expects_training,
        )
        session.start()
        self._window, between_windows.is_paused = session, False
        self._progress.subscribe()
        return session

    def _stop_session(self, session: Session, *, is_whole: bool) -> None:
        self._window, between_windows.is_paused = None, True
        self._progress.unsubscribe()
        if session is self._inherited:
            session.abandon()
        elif is_whole:
            session.stop()
        else:
            session.stop_at_gap()

    def _training_elsewhere(self) -> Obstacle | None:
        """No later window could get into such a thread again."""
        is_training = any(each.is_alive() for each in list(self._training_threads))
        return Obstacle("training in another thread") if is_training else None

    def _give_up(self, error: Exception) -> None:
        if not isinstance(error, RecursionError):  # the program is near its limit, so this is no safe point
            self._is_running = False
            self._report.add_fault(error)
            if self._window is None:
                self._report.add_uncovered("no more windows were opened, because of a fault")

    # Counting and timing

    def _after_any_backward(self) -> None:
        if not (self._window and self._window.watches_this_thread()):
            if threading.current_thread() is not threading.main_thread():
                self._report.add_uncovered(_OTHER_THREADS)
            self._count_backward()

    def _after_watched_backward(self) -> None:
        if self._window and self._window.watches_this_thread():
            if threading.current_thread() is not threading.main_thread():
                self._training_threads.add(threading.current_thread())
            self._schedule.count_watched_backward()
            self._progress.count_backward()
            self._count_backward()

    def _count_backward(self) -> None:
        if not (self._has_trained or self._schedule.is_start):
            self._report.add_uncovered(_FIRST_STEPS)
        self._has_trained = True
        self._schedule.backward_passes += 1
        if self._on_backward:
            self._on_backward()

    def _has_seen_enough(self) -> None:
        if self._schedule.share == 1:
            return
        self._schedule.has_seen_enough(is_cut_short=self._progress.is_cut_short)
        if not self._has_timer:
            self._has_timer = True
            start_new_thread(self._keep_time, ())  # not `threading`, which would list it to the program

    def _keep_time(self) -> None:
        sleeper = allocate_lock()  # not time.sleep, which the program's tests may mock
        sleeper.acquire()
        with faults.caught(self._report.add_fault):
            while self._is_running:
                if (left := self._schedule.seconds_left()) <= 0:
                    self._call.request()
                    seconds = min(-left / 10, _SLOWEST_POLL_SECONDS)
                else:
                    seconds = 0 if self._schedule.is_open else min(left, _LONGEST_SLEEP)
                sleeper.acquire(timeout=max(seconds, _POLL_SECONDS))


def _how_to_find_the_cause(was_watched: bool, backward_passes: int) -> str:
    what = "what led to this error may have come" if was_watched else "this error came"
    when = f", after {counted(backward_passes, 'step')}" if backward_passes else ""
    return (
        f"torchsan: {what} outside the windows of --sample{when}. To find its cause, run again without --sample, "
        "from a recent checkpoint if you have one."
    )
