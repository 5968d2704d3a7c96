"""What each Python of a run says about itself, in files of the run's folder: its state, and mail for the main process.

Every Python below a run imports this as it starts, so it imports nothing that Python has not loaded by then.
"""

import os
import sys

# The states of a process.
STARTED = "started"  # it has not imported torch
IMPORTING = "importing"
WATCHED = "watched"
TRAINING = "training"  # it is a rank, or has called backward; said only under --steps and --fail-fast
WAITING = "waiting"  # it has asked for the job to stop, or heard that it will
UNWINDING = "unwinding"
ENDED = "ended"
FOREIGN = "foreign"  # it lacks torchsan
NESTED = "nested"  # it is torchsan itself, which answers for what lies below it

# The kinds of mail.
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
    """The state of a process, its depth, and when it last said so."""
    try:
        with open(_state_file(folder, pid), encoding="ascii") as file:
            state, depth = file.read().split()
            return state, int(depth), os.fstat(file.fileno()).st_mtime
    except (OSError, ValueError):
        return None


def forget(folder: str, pid: int) -> None:
    _remove(_state_file(folder, pid))


def registered(folder: str) -> list[int]:
    return [int(name) for name in _names(folder, "processes") if name.isdecimal()]


def post(folder: str, kind: str, text: str) -> bool:
    """Leave text for the main process, and say whether that worked."""
    path = os.path.join(folder, "mail", os.urandom(8).hex())
    try:
        with open(path, "wb") as file:
            file.write(text.encode(errors="backslashreplace"))
        os.rename(path, f"{path}.{kind}")
    except OSError:
        return False
    return True


def post_fault(folder: str) -> None:
    """Tell the main process of the exception that is being handled."""
    import traceback

    post(folder, FAULT, "".join(traceback.format_exception(sys.exception(), chain=False)))


def collect(folder: str) -> list[tuple[str, str]]:
    """Take the mail, oldest first: each kind and text."""
    mail = []
    for name in _names(folder, "mail"):
        path, kind = os.path.join(folder, "mail", name), name.partition(".")[2]
        if kind:
            try:
                with open(path, "rb") as file:
                    mail.append((os.fstat(file.fileno()).st_mtime, kind, file.read().decode(errors="replace")))
            except OSError:
                continue
            _remove(path)
    return [(kind, text) for _, kind, text in sorted(mail)]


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
