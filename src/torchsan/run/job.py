"""What the main process does for all other processes of a run."""

import _thread
import contextlib
import os
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from torchsan import __version__
from torchsan.findings.formats.text import counted, shortened
from torchsan.findings.report import Report
from torchsan.run import environment, registry, stopping
from torchsan.run.processes import HAS_PROC, Process, ProcessTree, ancestors, is_alive, without_services
from torchsan.run.spool import Spool
from torchsan.run.stopping import StopRequest, other_processes, pause, wait_until

WORKER_SETUP = "worker_setup.pickle"
PATIENCE_SECONDS = 5  # for processes that end at about the same time as the main one
_SCAN_SECONDS = 0.25  # importing torch takes longer
_LONGEST_COMMAND = 100
_WHY_UNWATCHED = "torchsan could not be loaded into it, as happens under `python -S`, `env -i` or `sudo`"
_MOST_NAMED = 5  # unwatched commands


class Job:
    """The other processes of a run, as the main process manages them: it lets them join, reads their messages, notes
    those that went unwatched, and ends them after a stop.

    One thread does all this. It starts when the first program is launched, or at once if the job may be stopped.
    `on_finding` gets the text of a worker's finding, which is empty if the worker could show it by itself.
    """

    def __init__(
        self,
        spool: Spool,
        guarded: Callable[[], AbstractContextManager[None]],
        on_finding: Callable[[str], object],
        main_state: Callable[[], stopping.MainState],
    ) -> None:
        self._spool, self._folder, self._pid = spool, str(spool.folder), os.getpid()
        self._guarded, self._on_finding, self._main_state = guarded, on_finding, main_state
        self._request = StopRequest(self._folder)
        self.notes = Report()
        """The gaps and faults that no worker's report holds."""
        self._tree: ProcessTree | None = None
        self._unwatched: set[str] = set()
        self._is_released = threading.Event()
        self._is_closed = self._is_serving = self._has_launched = self._has_forked = self._has_pruned = False
        self._has_left_some = False
        self._reading = threading.RLock()

    def open(self, worker_setup: bytes, *, can_stop: bool) -> None:
        """From now on, each Python that starts below this process joins the run, and is given `worker_setup`."""
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_parent=lambda: setattr(self, "_has_forked", True))
        folder = self._spool.folder
        with contextlib.suppress(OSError):  # said at the end, if there were other processes
            folder.mkdir(mode=0o700, exist_ok=True)
            for part in ("messages", "processes"):
                (folder / part).mkdir(exist_ok=True)
            (folder / WORKER_SETUP).write_bytes(worker_setup)
            (folder / "site").write_bytes(os.fsencode(environment.site))
            registry.write_whole(folder / "version", __version__.encode())  # last: it shows that the folder is ready
        environment.join(self._folder)
        environment.on_launch.append(self._on_launch)
        if can_stop:
            self._start_thread(stopping.POLL_SECONDS)

    def _on_launch(self, command: str) -> None:
        self._has_launched = True
        if not self._is_serving and os.getpid() == self._pid:
            self._start_thread(_SCAN_SECONDS)

    def _start_thread(self, interval: float) -> None:
        self._is_serving = True
        if HAS_PROC or interval < _SCAN_SECONDS:  # elsewhere it is slow, and of use only for a stop
            self._tree = ProcessTree(self._folder)
        _thread.start_new_thread(self._serve, (interval,))  # not `threading`, which would list it to the program

    def _stop(self) -> None:
        """Take the job through the phases of `stopping.py`."""
        with self._guarded():
            stopping.await_slower_processes(self._request, self._main_state)
        with self._guarded():
            stopping.hold_and_release(self._request, self._members)
        self._is_released.set()
        # Some do not unwind by themselves, and the main process may be waiting for one of those.
        known = {each.identity for each in self._remaining()}  # not those that the main process starts as it unwinds
        wait_until(lambda: not self._request.is_unwinding(), stopping.UNWIND_SECONDS)
        wait_until(lambda: self._is_closed, stopping.GRACE_SECONDS)
        if not self._is_closed:
            stopping.terminate(lambda: [p for p in self._remaining() if p.identity in known], PATIENCE_SECONDS)

    def close(self, *, wait: bool) -> None:
        """The main program has ended. Give the other processes a moment, and if the job was stopped, leave none."""
        with contextlib.suppress(KeyboardInterrupt):  # Ctrl-C gives up waiting
            if wait and self._has_launched:
                self._await_others()
            if wait and self._request.phase:
                wait_until(self._is_released.is_set, stopping.UNWIND_SECONDS)
                wait_until(lambda: not self._request.is_unwinding(), stopping.UNWIND_SECONDS)
                # A launcher such as torchrun ends quietly once it has seen its ranks end.
                wait_until(lambda: not self._has_watched_members(), stopping.GRACE_SECONDS)
        self._is_closed = True
        if self._request.phase:
            stopping.terminate(self._remaining, PATIENCE_SECONDS)
        elif running := self._running():
            self._has_left_some = True
            self.notes.add_uncovered(f"the rest of {counted(len(running), 'Python program')} still running at the end")
        self.read_messages()
        if (self._has_launched or self._has_forked) and (reason := self._spool.why_incomplete()):
            self.notes.faults.append(f"{reason}, so other processes could not be watched, or could not report")

    def remove_folder(self) -> None:
        """While a Python of the run lives on, the folder stays, empty: no other user may make one of that name."""
        self._spool.remove(keep_empty=self._has_left_some)

    def report(self) -> Report:
        """What the other processes have found, and which went unwatched."""
        return Report.merged([*self._spool.reports().values(), self.notes])

    def has_seen_python(self) -> bool:
        return bool(self._has_pruned or registry.registered(self._folder) or self._unwatched)

    def read_messages(self) -> None:
        with self._reading:
            for kind, text in registry.collect(self._folder):
                if kind == registry.FINDING:
                    self._on_finding(text)
                elif kind == registry.GAP:
                    self.notes.add_uncovered(text)
                elif text not in self.notes.faults:
                    self.notes.faults.append(text)

    def _serve(self, interval: float) -> None:
        next_scan = 0.0
        while not self._is_closed:
            if time.monotonic() >= next_scan:
                began = time.monotonic()
                for task in (self.read_messages, self._look_for_unwatched, self._forget_ended):
                    with self._guarded():
                        task()
                # On a machine with very many processes, looking must not take the program's time.
                next_scan = time.monotonic() + max(_SCAN_SECONDS - interval, 4 * (time.monotonic() - began))
            if self._request.phase:
                with self._guarded():
                    self._stop()
                return
            pause(interval)

    def _look_for_unwatched(self) -> None:
        """Find the Pythons that have loaded torch and have not joined the run. Only Linux shows that."""
        members = {each.pid: each for each in self._members()} if HAS_PROC else {}
        for process in members.values():
            if process.is_fork or process.command in self._unwatched or self._state(process):
                continue
            is_nested = any(self._state(each) == registry.NESTED for each in ancestors(process, members))
            # The state again, since a Python that has only just started may have set it meanwhile.
            if not is_nested and process.has_loaded_torch() and not self._state(process):
                self._unwatched.add(process.command)
                shown = shortened(" ".join(process.command.split()), _LONGEST_COMMAND)
                who = f"`{shown}`" if len(self._unwatched) <= _MOST_NAMED else "at least one more command"
                self.notes.add_uncovered(f"{who} ran unwatched, since {_WHY_UNWATCHED}")

    def _forget_ended(self) -> None:
        """Their numbers will be used again."""
        for pid in registry.registered(self._folder):
            if not is_alive(pid):
                self._has_pruned = True
                registry.forget(self._folder, pid)

    def _state(self, process: Process) -> str | None:
        entry = registry.state_of(self._folder, process.pid)
        return entry[0] if entry else None

    def _has_watched_members(self) -> bool:
        return any(registry.is_watched(self._folder, each.pid) for each in self._remaining())

    def _remaining(self) -> list[Process]:
        return without_services(self._members())

    def _members(self) -> list[Process]:
        return self._tree.members() if self._tree and (self._has_launched or self._has_forked) else []

    def _running(self) -> list[str]:
        """The state of each other Python that may yet find something."""
        states = (state for _, state, _, _ in other_processes(self._folder))
        return [state for state in states if state not in (registry.ENDED, registry.UNWATCHABLE)]

    def _await_others(self) -> None:
        def is_known(process: Process) -> bool:
            return (process.is_fork and self._has_forked) or bool(self._state(process))

        def may_yet_join(process: Process) -> bool:
            return not self._state(process) and process.is_starting()

        if HAS_PROC:  # what `python train.py &` has started may not even have joined the run yet
            wait_until(lambda: self._request.phase or all(map(is_known, self._remaining())), 0.5)
            wait_until(lambda: self._request.phase or not any(map(may_yet_join, self._remaining())), PATIENCE_SECONDS)
        deadline = time.monotonic() + PATIENCE_SECONDS
        latest = deadline + stopping.UNWIND_SECONDS
        while (running := self._running()) and not self._request.phase and time.monotonic() < min(deadline, latest):
            if registry.IMPORTING in running:
                deadline = time.monotonic() + PATIENCE_SECONDS
            pause()
