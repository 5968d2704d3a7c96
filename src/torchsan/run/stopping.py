"""How `--steps` and `--fail-fast` end a job of many processes.

A process that just left would be taken for finished or for crashed: a shell would go on to its next command, and the
other ranks would fail in a collective. So the job ends in phases, which are the names of one file in the run's folder:

    requested   A process has made its steps, or found a bug, and waits. Others that train get time to catch up.
    holding     Every watched process holds its main thread. Shells and other unwatched parents are terminated.
    released    The processes unwind, the deepest first, so that no parent kills a child that is saving its work.

Whatever is left after that gets SIGTERM, and in the end SIGKILL. `StopRequest` is what all processes share. The
functions after it are the main process's part, and `stopper.py` is that of each process.
"""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from torchsan.run import environment, registry
from torchsan.run.processes import KILL, Process, is_alive, without_services
from torchsan.source.edits import retry_if_in_use

REQUESTED, HOLDING, RELEASED = "requested", "holding", "released"

POLL_SECONDS = 0.05
GRACE_SECONDS = 2  # for a process to show that it trains, or to end by itself
STEP_SECONDS = 10  # for a process that trains to finish its next step
UNWIND_SECONDS = 60  # for `finally` blocks and exit handlers
_PASS_ON_SECONDS = 5  # for a parent to pass our SIGTERM on
_HOLD_SECONDS = 0.25  # for every process to see that it is to hold


def pause(seconds: float = POLL_SECONDS) -> None:
    threading.Event().wait(seconds)  # not time.sleep, which the program's tests may mock


def wait_until(is_done: Callable[[], object], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not is_done() and time.monotonic() < deadline:
        pause()


def other_processes(folder: str) -> Iterator[tuple[int, str, int, float]]:
    """Each other Python of the run that is alive: its number, state and depth, and when it last set them."""
    for pid in registry.registered(folder):
        if pid != os.getpid() and (entry := registry.state_of(folder, pid)) and is_alive(pid):
            yield pid, *entry


class StopRequest:
    """The request to stop the job, and its phase. All processes see it, since it is a file in the run's folder."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    @property
    def phase(self) -> str | None:
        """None if nobody has asked for a stop."""
        # In the order of the renamings, so that none is missed. A late request may lie beside a later phase.
        present = [phase for phase in (REQUESTED, HOLDING, RELEASED) if os.access(self._file(phase), os.F_OK)]
        return present[-1] if present else None

    @property
    def is_granted(self) -> bool:
        return self.phase in (HOLDING, RELEASED)

    @property
    def is_just_granted(self) -> bool:
        return (phase := self.phase) in (HOLDING, RELEASED) and self._age(phase) < _PASS_ON_SECONDS

    def make(self) -> None:
        if self.phase is None:
            with contextlib.suppress(OSError), open(self._file(REQUESTED), "ab"):
                pass

    def await_turn(self) -> None:
        """Wait until this process may unwind. That is at once if the main process or the run's folder has gone."""
        while (phase := self.phase) in (REQUESTED, HOLDING) and self._age(phase) < UNWIND_SECONDS:
            pause()
        wait_until(lambda: not self.is_unwinding(deeper_than=environment.depth), UNWIND_SECONDS)

    def is_unwinding(self, deeper_than: int = 0) -> bool:
        busy = (registry.WAITING, registry.UNWINDING)
        return any(state in busy and depth > deeper_than for _, state, depth, _ in other_processes(self.folder))

    def renew(self) -> None:
        """Show that the main process is at work on the request."""
        with contextlib.suppress(OSError):
            os.utime(self._file(REQUESTED))

    def advance(self, phase: str) -> None:
        """By renaming, which works on a full disk too."""
        with contextlib.suppress(OSError):
            retry_if_in_use(lambda: os.replace(self._file(self.phase or REQUESTED), self._file(phase)))
            os.utime(self._file(phase))

    def _file(self, phase: str) -> str:
        return os.path.join(self.folder, f"stop.{phase}")

    def _age(self, phase: str) -> float:
        try:
            return time.time() - os.path.getmtime(self._file(phase))
        except OSError:  # it has just been renamed
            return 0


class MainState(NamedTuple):
    """The main process's state and when it was set, which other processes have in the registry, and how to wait."""

    state: str
    since: float
    expects_peers: bool
    """Whether a rank or a worker has asked, so that others may run the same code a little later."""
    is_urgent: bool


def await_slower_processes(request: StopRequest, main_state: Callable[[], MainState]) -> None:
    """Wait for the processes that may yet make their steps. An evaluator, or a rank in a collective, never will."""
    began = time.time()
    while True:
        main = main_state()
        patience = {registry.TRAINING: STEP_SECONDS}
        if main.expects_peers:
            patience[registry.IMPORTING] = UNWIND_SECONDS
            patience[registry.STARTED] = patience[registry.WATCHED] = GRACE_SECONDS
        states = [(main.state, main.since), *((state, since) for _, state, _, since in other_processes(request.folder))]
        awaited = {state for state, since in states if time.time() < max(began, since) + patience.get(state, 0)}
        waited = time.time() - began
        if main.is_urgent and (waited > GRACE_SECONDS or registry.TRAINING not in awaited):
            return
        if not awaited or (waited > UNWIND_SECONDS and registry.TRAINING not in awaited):  # new ones may keep coming
            return
        request.renew()
        pause()


def hold_and_release(request: StopRequest, list_members: Callable[[], list[Process]]) -> None:
    request.advance(HOLDING)
    try:
        if list_members():
            pause(_HOLD_SECONDS)
        members = list_members()
        parents = {process.parent for process in members}
        for process in without_services(members):
            # One without children is left for now: it may be the `tee` to which a rank writes its last lines.
            if process.pid in parents and not registry.is_watched(request.folder, process.pid):
                process.send_signal(signal.SIGTERM)
    finally:
        request.advance(RELEASED)


def terminate(remaining: Callable[[], list[Process]], patience: float) -> None:
    """End the processes that have not ended by themselves."""
    for number, seconds in ((signal.SIGTERM, patience), (KILL, GRACE_SECONDS)):
        for process in remaining():
            process.send_signal(number)
        wait_until(lambda: not remaining(), seconds)
