"""Starts the process of a trial, and ends it together with all that it has started."""

import contextlib
import os
import signal
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

from torchsan.fix.contain.linux import prctl
from torchsan.run.processes import children

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_CLEANERS = (b"resource_tracker", b"torch_shm_manager")
"""They free the shared memory of the other processes once those are gone, and then end."""
_SECONDS_FOR_CLEANERS = 2


class SupervisedProcess:
    """The process of a trial on Linux: a fork that runs below a supervisor.

    The supervisor inherits every orphan, also one that has left its session, and kills them all when the trial ends,
    when it is told to, or when `fix` itself dies.
    """

    def __init__(self, body: Callable[[], object], set_up: Callable[[], object]) -> None:
        """`set_up` runs in the supervisor, and then `body` in the trial."""
        self._reader, writer = os.pipe()
        self._status: int | None = None
        parent = os.getpid()
        # Blocked from before the fork, so that the supervisor misses neither.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGCHLD})
        try:
            self._supervisor = _fork()
            if self._supervisor == 0:
                try:
                    os.close(self._reader)
                    set_up()
                    _supervise(body, parent, writer, mask)
                finally:
                    os._exit(1)
        finally:
            os.close(writer)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def poll(self) -> int | None:
        """The trial's exit status, or minus its signal, once it and all its processes have ended."""
        return self._wait(os.WNOHANG)

    def end(self) -> None:
        if self.poll() is None:
            os.kill(self._supervisor, signal.SIGTERM)
            self._wait(0)

    def _wait(self, options: int) -> int | None:
        if self._status is None and os.waitpid(self._supervisor, options)[0]:
            self._status = 1
            with open(self._reader, "rb") as reader:
                self._status = int(reader.read() or 1)
        return self._status


def _supervise(body: Callable[[], object], parent: int, writer: int, mask: set[Any]) -> NoReturn:
    os.setsid()
    prctl(_PR_SET_CHILD_SUBREAPER, 1)
    prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
    if os.getppid() != parent:
        os._exit(1)
    if (trial := _fork()) == 0:
        os.close(writer)
        os.setsid()  # a program may signal its whole group
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        body()
        os._exit(1)
    ended: dict[int, int] = {}
    while trial not in ended and signal.sigwait({signal.SIGTERM, signal.SIGCHLD}) == signal.SIGCHLD:
        _reap(ended)
    _kill_descendants(ended)
    os.write(writer, str(ended.get(trial, 1)).encode())
    os._exit(0)


def _reap(ended: dict[int, int]) -> bool:
    """Collect the children that have ended, and say whether any is left."""
    try:
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = os.waitstatus_to_exitcode(child[1])
    except ChildProcessError:
        return False
    return True


def _kill_descendants(ended: dict[int, int]) -> None:
    """The children of a killed process become ours, so this goes on until there is none."""
    deadline = time.monotonic() + _SECONDS_FOR_CLEANERS
    while _reap(ended):
        can_wait = False
        for child, command in children():
            with contextlib.suppress(PermissionError):  # it runs as another user, as under sudo
                if time.monotonic() > deadline or not any(name in command for name in _CLEANERS):
                    os.kill(child, signal.SIGKILL)
                can_wait = True
        if not can_wait and time.monotonic() > deadline:
            return
        time.sleep(0.005)


class SpawnedProcess:
    """The process of a trial on other systems: a new process that leads a process group."""

    def __init__(self, command: list[str], **options: Any) -> None:
        self._process = subprocess.Popen(command, start_new_session=True, **options)

    def poll(self) -> int | None:
        return self._process.poll()

    def end(self) -> None:
        with contextlib.suppress(OSError):
            if sys.platform != "win32":
                os.killpg(self._process.pid, signal.SIGKILL)
            elif self.poll() is None:
                subprocess.run(["taskkill", "/F", "/T", "/PID", str(self._process.pid)], capture_output=True)
        self._process.kill()
        self._process.wait()


def failure_in_fork(action: Callable[[], object]) -> str | None:
    """Do something that cannot be undone in a process of its own. Gives why it failed, if it did."""
    reader, writer = os.pipe()
    if (process := _fork()) == 0:
        try:
            action()
            os._exit(0)
        except Exception as error:
            os.write(writer, describe(error).encode(errors="replace"))
        finally:
            os._exit(1)
    os.close(writer)
    with open(reader, "rb") as pipe:
        reason = pipe.read().decode(errors="replace")
    status = os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])
    return (reason or f"the attempt ended with status {status}") if status else None


def describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror + (f": {error.filename}" if error.filename else "")
    return str(error) or type(error).__name__


def _fork() -> int:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    with warnings.catch_warnings(action="ignore"):  # Python warns of NumPy's idle threads, which survive a fork
        return os.fork()
