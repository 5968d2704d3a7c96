"""Files in the run's folder that hold the state of each Python, and its messages for the main process.

Every Python below a run imports this as it starts, so it imports nothing that Python has not loaded by then.
"""

import os
import sys

# The states of a process.
STARTED = "started"  # it has not imported torch
IMPORTING = "importing"
WATCHED = "watched"
TRAINING = "training"  # it is a rank, or has called backward; set only under --steps and --fail-fast
WAITING = "waiting"  # it has asked for the job to stop, or learnt that it will
UNWINDING = "unwinding"
ENDED = "ended"
UNWATCHABLE = "unwatchable"  # it cannot be watched, as when it lacks torchsan
NESTED = "nested"  # it is torchsan itself, which reports on the processes below it

# The kinds of message.
FINDING, GAP, FAULT = "finding", "gap", "fault"

_SERVICES = ("resource_tracker import main", "multiprocessing.forkserver import main", "torch_shm_manager")


def is_service(command: str) -> bool:
    """Whether this command line is that of a library's server, which ends by itself when its clients have gone."""
    return any(mark in command for mark in _SERVICES)


def set_state(folder: str, state: str, depth: int) -> None:
    """`depth` is the number of Pythons between the main process and this one, counting this one."""
    try:
        # One write of a fixed size, so that a reader never meets half a state.
        descriptor = os.open(_state_file(folder, os.getpid()), os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, f"{state} {depth}".ljust(24).encode())
        finally:
            os.close(descriptor)
    except OSError:  # the run is over, or its folder is full; the main process can tell
        pass


def state_of(folder: str, pid: int) -> tuple[str, int, float] | None:
    """The state of a process, its depth, and when it last set them."""
    try:
        with open(_state_file(folder, pid), encoding="ascii") as file:
            state, depth = file.read().split()
            return state, int(depth), os.fstat(file.fileno()).st_mtime
    except (OSError, ValueError):
        return None


def is_watched(folder: str, pid: int) -> bool:
    entry = state_of(folder, pid)
    return entry is not None and entry[0] not in (STARTED, UNWATCHABLE)


def forget(folder: str, pid: int) -> None:
    _remove(_state_file(folder, pid))


def registered(folder: str) -> list[int]:
    return [int(name) for name in _names(folder, "processes") if name.isdecimal()]


def write_whole(path: str | os.PathLike[str], data: bytes) -> None:
    """Write a file of the run's folder, so that a reader finds all of it or none. Raises OSError."""
    partial = os.path.join(os.path.dirname(path), os.urandom(8).hex())
    with open(partial, "wb") as file:
        file.write(data)
    os.replace(partial, path)


def post(folder: str, kind: str, text: str) -> bool:
    """Leave a message for the main process, and say whether that worked."""
    path = os.path.join(folder, "messages", f"{os.urandom(8).hex()}.{kind}")
    try:
        write_whole(path, text.encode(errors="backslashreplace"))
    except OSError:
        return False
    return True


def post_fault(folder: str) -> None:
    """Send the main process the exception that is being handled."""
    import traceback

    post(folder, FAULT, "".join(traceback.format_exception(sys.exception(), chain=False)))


def collect(folder: str) -> list[tuple[str, str]]:
    """Take the messages, oldest first: each kind and text."""
    messages = []
    for name in _names(folder, "messages"):
        path, kind = os.path.join(folder, "messages", name), name.partition(".")[2]
        if kind:
            try:
                with open(path, "rb") as file:
                    messages.append((os.fstat(file.fileno()).st_mtime, kind, file.read().decode(errors="replace")))
            except OSError:
                continue
            _remove(path)
    return [(kind, text) for _, kind, text in sorted(messages)]


def _state_file(folder: str, pid: int) -> str:
    return os.path.join(folder, "processes", str(pid))


def _names(folder: str, part: str) -> list[str]:
    try:
        return os.listdir(os.path.join(folder, part))
    except OSError:
        return []


def _remove(path: str) -> None:
    try:  # noqa: SIM105
        os.remove(path)
    except OSError:
        pass
