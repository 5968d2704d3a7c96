"""The operating system's view of a run: which processes belong to it, and whether one is alive."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from torchsan.run import environment, registry

HAS_PROC = sys.platform == "linux" and os.path.exists("/proc/self/stat")
KILL = getattr(signal, "SIGKILL", signal.SIGTERM)

_FORKED_WITHOUT_EXEC = 0x40  # among the flags in /proc/PID/stat
_KERNEL_THREAD = 0x200000  # among those too
_BUSY = (b"R", b"D")  # the first field there: running or about to, or waiting for a disk
_START_CPU_SECONDS = 2  # more than any Python needs to reach its `sitecustomize`
_ENDED: tuple[list[bytes], ...] = ([], [b"Z"], [b"X"])  # the first field there: none, zombie or dead
_EXEC_TRIES = 40
_PR_SET_PDEATHSIG = 1
_STILL_ACTIVE, _QUERY_LIMITED_INFORMATION = 259, 0x1000
_PS = ["ps", "-A", "-ww", "-o", "pid=", "-o", "ppid=", "-o", "lstart=", "-o", "command="]
_WINDOWS_PS = "Get-CimInstance Win32_Process | ForEach-Object { '{0} {1} {2:yyyy MM dd HH mmssffff} {3}' -f "
_WINDOWS_PS += "$_.ProcessId, $_.ParentProcessId, $_.CreationDate, $_.CommandLine }"


@dataclass(frozen=True, slots=True)
class Process:
    """One process, as the operating system lists it."""

    pid: int
    parent: int
    start_time: str
    """When it started, which tells it from a later process with the same number."""
    command: str
    is_fork: bool = False

    @property
    def identity(self) -> tuple[int, str]:
        return self.pid, self.start_time

    def has_loaded_torch(self) -> bool:
        return b"/libtorch_python." in _read(self.pid, "maps")

    def is_starting(self) -> bool:
        """Whether it is busy and has had little CPU time, however long a loaded machine has kept it waiting."""
        fields = _stat(self.pid)
        if not fields or fields[0] not in _BUSY:
            return False
        return int(fields[11]) + int(fields[12]) < _START_CPU_SECONDS * os.sysconf("SC_CLK_TCK")

    def send_signal(self, number: int) -> None:
        with contextlib.suppress(OSError):
            os.kill(self.pid, number)


class ProcessTree:
    """The processes that this one starts from now on, at any depth. One stays a member when its parent has gone."""

    def __init__(self, folder: str) -> None:
        self._variable = os.fsencode(f"{environment.RUN}={folder}")
        self._members: dict[int, str] = {}
        self._outsiders = set(_pids() if HAS_PROC else _listed())  # such as the `tee` of `torchsan run 2> >(tee log)`
        self._lock = threading.Lock()

    def members(self) -> list[Process]:
        """Those that are alive, parents before their children."""
        with self._lock:
            listed = {} if HAS_PROC else _listed()
            pids = set(_pids() if HAS_PROC else listed)
            self._outsiders &= pids
            others = [found for pid in pids - self._outsiders if (found := listed.get(pid) or _described(pid))]
            members = {each.pid: each for each in others if self._members.get(each.pid) == each.start_time}
            members |= {each.pid: each for each in others if self._variable in _read(each.pid, "environ").split(b"\0")}
            while new := [each for each in others if each.pid not in members and _is_child(each, members)]:
                members |= {each.pid: each for each in new}
            self._members = {pid: each.start_time for pid, each in members.items()}
            self._outsiders |= {each.pid for each in others} - set(members)
        return sorted(members.values(), key=lambda each: len(ancestors(each, members)))


def ancestors(process: Process, among: dict[int, Process]) -> list[Process]:
    found: list[Process] = []
    while (parent := among.get(process.parent)) and parent not in found:
        found.append(process := parent)
    return found


def without_services(members: list[Process]) -> list[Process]:
    """A fork server's children have its command line, but are workers."""
    servers = {each.pid: each.command for each in members if registry.is_service(each.command)}
    return [each for each in members if each.pid not in servers or servers.get(each.parent) == each.command]


def is_alive(pid: int) -> bool:
    if HAS_PROC:
        return _stat(pid)[:1] not in _ENDED
    if sys.platform == "win32":  # where `os.kill` would end it
        import ctypes

        kernel, code = ctypes.WinDLL("kernel32"), ctypes.c_ulong()
        if handle := kernel.OpenProcess(_QUERY_LIMITED_INFORMATION, False, pid):
            kernel.GetExitCodeProcess(handle, ctypes.byref(code))
            kernel.CloseHandle(handle)
        return code.value == _STILL_ACTIVE
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def children() -> list[tuple[int, bytes]]:
    """The number and the command line of each child of this process, ended or not. Only Linux shows them."""
    return [(pid, _read(pid, "cmdline")) for pid in _pids() if _stat(pid)[1:2] == [b"%d" % os.getpid()]]


def parent_death_signal(number: int) -> Callable[[], object] | None:
    """A function that a child calls to get this signal when its parent ends. None where the system has no such thing.

    It imports nothing, so it is safe as a `preexec_fn`.
    """
    if sys.platform == "linux":
        with contextlib.suppress(ImportError, OSError, AttributeError):
            import ctypes

            prctl = ctypes.CDLL(None).prctl
            return lambda: prctl(_PR_SET_PDEATHSIG, int(number))
    return None


def die_of(number: int) -> None:
    """End this process by the signal that has ended its child, so that its own parent sees the same status."""
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core file would replace the child's
        with contextlib.suppress(OSError):  # SIGKILL has no handler
            signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)


def _is_child(process: Process, members: dict[int, Process]) -> bool:
    if parent := members.get(process.parent):
        # Windows keeps the number of a dead parent.
        return sys.platform != "win32" or parent.start_time <= process.start_time
    return process.parent == os.getpid()


def _pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]


def _read(pid: int, name: str) -> bytes:
    try:
        return Path("/proc", str(pid), name).read_bytes() if HAS_PROC else b""
    except OSError:
        return b""


def _stat(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat that follow the name."""
    return _read(pid, "stat").rpartition(b")")[2].split()


def _described(pid: int) -> Process | None:
    for _ in range(_EXEC_TRIES):
        if (fields := _stat(pid))[:1] in _ENDED:
            return None
        command = os.fsdecode(_read(pid, "cmdline").replace(b"\0", b" ").strip())
        if command or int(fields[6]) & _KERNEL_THREAD or fields[0] not in _BUSY:
            break
        time.sleep(0.005)  # in the middle of `exec`, a process shows neither a command nor its variables
    return Process(pid, int(fields[1]), fields[19].decode(), command, bool(int(fields[6]) & _FORKED_WITHOUT_EXEC))


def _listed() -> dict[int, Process]:
    """All processes, where there is no /proc. Either command gives the start time in five words."""
    command = ["powershell", "-NoProfile", "-Command", _WINDOWS_PS] if sys.platform == "win32" else _PS
    try:
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, env=os.environ | {"LC_ALL": "C"}, **pipes) as lister:  # type: ignore[call-overload]
            rows = [line.split(None, 7) for line in os.fsdecode(lister.communicate()[0]).splitlines()]
    except OSError:
        return {}
    rows = [row for row in rows if len(row) == 8 and (row[0] + row[1]).isdecimal() and "<defunct>" not in row[7]]
    listed = {int(row[0]): Process(int(row[0]), int(row[1]), " ".join(row[2:7]), row[7]) for row in rows}
    return {pid: each for pid, each in listed.items() if lister.pid not in (pid, each.parent)}
