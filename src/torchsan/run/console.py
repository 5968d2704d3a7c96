"""The standard error that torchsan was started with."""

import contextlib
import os
import sys
from dataclasses import dataclass

from torchsan.findings.formats.text import wants_color
from torchsan.findings.output import unbuffered, write_all


@dataclass(frozen=True, slots=True)
class Stream:
    """Identifies the main process's standard error, so that a worker can tell whether its own is the same file."""

    identity: tuple[int, int] | None
    color: bool


class Console:
    """Writes to the original standard error, even if the program has replaced `sys.stderr`.

    It is unbuffered, so a signal handler may use it. A worker's console is given the main process's stream as
    `only_to`. It writes nothing if the worker's standard error leads elsewhere, since its parent may be reading that as
    data.
    """

    def __init__(self, only_to: Stream | None = None) -> None:
        self._only_to = only_to
        self.stream = only_to or Stream(_identity(), wants_color(sys.__stderr__))
        self._encoding = sys.__stderr__.encoding if sys.__stderr__ else "utf-8"
        self._file = None
        with contextlib.suppress(OSError):
            # A copy, since pytest and others point descriptor 2 elsewhere.
            self._file = unbuffered(2 if only_to else os.dup(2)) if sys.__stderr__ else None

    def write(self, text: str, *, insist: bool = False) -> bool:
        """False if the text is for the main process to show. With `insist`, it goes to any standard error."""
        if self._only_to and not insist and (self._only_to.identity is None or self._only_to.identity != _identity()):
            return False
        if self._file:
            with contextlib.suppress(OSError):  # a closed pipe must not stop the program
                write_all(self._file, f"{text}\n".encode(self._encoding, "backslashreplace"))
        return True


def _identity() -> tuple[int, int] | None:
    try:
        status = os.fstat(2)
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if status.st_ino else None  # Windows numbers no pipe and no console
