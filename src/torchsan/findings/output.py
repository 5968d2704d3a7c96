"""Where a finished report goes: `--format` and `--output`."""

from __future__ import annotations

import errno
import io
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TextIO

from torchsan.findings.formats import render
from torchsan.findings.formats.text import render_report, wants_color
from torchsan.findings.report import Report
from torchsan.source.paths import shown

_STREAMS = {"-": "stdout", "/dev/stdout": "stdout", "/dev/stderr": "stderr"}


class OutputError(Exception):
    """The report cannot be written. The message is one line."""


@dataclass(frozen=True, slots=True)
class Output:
    """A file or a stream to which a report is written, and the format in which."""

    format: str
    path: str
    """Absolute, or the name of a stream."""

    @classmethod
    def prepare(cls, format: str, path: str) -> Output:
        """Fails now, not after hours of training, if the file cannot be written. Makes its folder."""
        if path in _STREAMS:
            return cls(format, path)
        if not os.path.basename(path) or os.path.isdir(path):
            raise OutputError(f"--output needs a file, and {path!r} is a folder")
        output = cls(format, os.path.abspath(path))
        target = os.path.realpath(path)
        # `--output train.py other.py` is a forgotten argument, and would cost the user a source file.
        if os.path.exists(target) and target.lower().endswith((".py", ".pyi", ".ipynb", "pyproject.toml")):
            raise OutputError(f"--output would overwrite the source file {path!r}")
        try:
            if not os.path.exists(path):  # Windows' NUL is in no folder
                os.makedirs(os.path.dirname(output.path), exist_ok=True)
        except OSError as error:
            raise OutputError(f"cannot make the folder of {path!r}: {error.strerror}") from None
        if output.is_file and not os.access(os.path.dirname(target), os.W_OK):
            raise OutputError(f"cannot write {path!r}: its folder is missing or read-only")
        return output

    @property
    def is_file(self) -> bool:
        """Whether writing again replaces the last report, as it does not in a stream, a pipe or a device."""
        return self.path not in _STREAMS and (os.path.isfile(self.path) or not os.path.exists(self.path))

    @property
    def is_stdout(self) -> bool:
        return _STREAMS.get(self.path) == "stdout"

    def tagged(self, tag: str) -> Output:
        """`report.json` as `report.rank1.json`."""
        stem, extension = os.path.splitext(self.path)
        return replace(self, path=f"{stem}.{tag}{extension}") if self.is_file else self

    def write(self, report: Report) -> None:
        self.write_text(lambda color: self._text(report, color))

    def write_text(self, text: Callable[[bool], str]) -> None:
        """`text` is told whether to use colour."""
        try:
            if self.path not in _STREAMS:
                from torchsan.source.edits import write_atomically

                write_atomically(self.path, text(False).encode(errors="backslashreplace"))
            elif stream := getattr(sys, f"__{_STREAMS[self.path]}__"):
                emit(text(wants_color(stream)), stream)
        except BrokenPipeError:  # the reader has seen enough
            pass
        except (OSError, ValueError) as error:
            raise OutputError(f"cannot write {shown(self.path)!r}: {getattr(error, 'strerror', error)}") from None

    def _text(self, report: Report, color: bool) -> str:
        text = render_report(report, color) if self.format == "text" else render(report, self.format)
        return text and text + "\n"


def emit(text: str, stream: TextIO) -> None:
    """Write text whatever the stream's encoding, and leave nothing in its buffer to fail at exit."""
    stream.flush()
    with unbuffered(stream.fileno()) as file:
        write_all(file, text.encode(stream.encoding, "backslashreplace"))


def unbuffered(descriptor: int) -> io.RawIOBase:
    """A file over the descriptor, which it leaves open. Unlike `os.write`, it can send UTF-8 to a Windows console."""
    return open(descriptor, "wb", buffering=0, closefd=False)


def write_all(file: io.RawIOBase, data: bytes) -> None:
    """Raises BrokenPipeError on every platform if the reader has gone."""
    try:
        while data:
            if (written := file.write(data)) is None:
                raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN))
            data = data[written:]
    except OSError as error:
        if sys.platform == "win32" and error.errno == errno.EINVAL:
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from None
        raise
