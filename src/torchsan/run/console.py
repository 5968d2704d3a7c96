"""The standard error that torchsan was started with."""

import contextlib
import os
import sys

from torchsan.findings.formats.text import wants_color
from torchsan.findings.output import unbuffered, write_all


class Console:
    """Writes past whatever the program makes of `sys.stderr`. Unbuffered, so a signal handler may use it."""

    def __init__(self) -> None:
        self.color = wants_color(sys.__stderr__)
        self._encoding = sys.__stderr__.encoding if sys.__stderr__ else "utf-8"
        # A copy, since pytest and others point descriptor 2 elsewhere.
        self._file = unbuffered(os.dup(2)) if sys.__stderr__ else None

    def say(self, text: str) -> None:
        if self._file:
            with contextlib.suppress(OSError):  # a closed pipe must not stop the program
                write_all(self._file, f"{text}\n".encode(self._encoding, "backslashreplace"))
