"""Changes ranges of a source file, and nothing else about it."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from torchsan.source.files import Source, SourceError, StrPath
from torchsan.source.paths import shown

_T = TypeVar("_T")
_RETRY_SECONDS = (0.01, 0.02, 0.05, 0.1, 0.3)


@dataclass(frozen=True, slots=True, order=True)
class Edit:
    """Puts `text` in place of `source.text[start:end]`: `Edit(*source.span(node), "x = x + y")`."""

    start: int
    end: int
    text: str


def apply_edits(source: Source, edits: Iterable[Edit]) -> str:
    """The source's text with the edits made. A bare `\\n` in an edit becomes the file's own line end.

    Equal edits count once, insertions at one place keep their order, and overlapping edits raise ValueError.
    """
    pieces, done = [], 0
    for edit in sorted(dict.fromkeys(edits), key=lambda edit: (edit.start, edit.end)):
        if not 0 <= edit.start <= edit.end <= len(source.text):
            raise ValueError(f"{edit} lies outside {shown(source.path)}")
        if edit.start < done:
            raise ValueError(f"{edit} overlaps another edit of {shown(source.path)}")
        pieces += [source.text[done : edit.start], re.sub(r"(?<!\r)\n", source.newline, edit.text)]
        done = edit.end
    return "".join([*pieces, source.text[done:]])


def unified_diff(source: Source, text: str) -> str:
    """The change from the source to `text`, as `git apply` takes it. It holds the user's text unescaped."""
    import difflib

    def lines(of: str) -> list[str]:
        return re.findall(r"[^\n]*\n|[^\n]+", ("\ufeff" if source.encoding == "utf-8-sig" else "") + of)

    name = shown(source.path).replace(os.sep, "/").lstrip("/")
    diff = difflib.unified_diff(lines(source.text), lines(text), f"a/{name}", f"b/{name}")
    return "".join(line if line.endswith("\n") else line + "\n\\ No newline at end of file\n" for line in diff)


def write_source(source: Source, text: str) -> None:
    """Replace the file by `text`, in the file's encoding. Raises SourceError, and changes nothing, if it cannot."""
    data = check_writable(source, text)
    try:
        write_atomically(source.path, data, last_check=lambda: check_writable(source, text))
    except OSError as error:
        raise SourceError(source.path, f"cannot be written: {error.strerror}") from None


def check_writable(source: Source, text: str) -> bytes:
    """The bytes that `write_source` would write, or its SourceError: ask for every file before writing any."""
    if source.cell is not None:
        raise SourceError(source.path, "notebooks are not edited")
    try:
        data = text.encode(source.encoding)
        with open(source.path, "rb") as file:
            present, mode = file.read(), os.fstat(file.fileno()).st_mode
    except UnicodeEncodeError as error:
        raise SourceError(source.path, f"{source.encoding} cannot hold {error.object[error.start]!r}") from None
    except OSError as error:
        raise SourceError(source.path, f"cannot be read again: {error.strerror}") from None
    if present != source.text.encode(source.encoding):
        # A few encodings have two spellings for one character.
        same = present.decode(source.encoding, "replace") == source.text
        reason = f"{source.encoding} would not keep its bytes" if same else "changed since it was read"
        raise SourceError(source.path, f"{reason}, so it was left alone")
    if not mode & 0o222 or not os.access(source.path, os.W_OK):
        raise SourceError(source.path, "is read-only, so it was left alone")
    return data


def write_atomically(path: StrPath, data: bytes, *, last_check: Callable[[], object] = lambda: None) -> None:
    """Leave the file with its old contents or with `data`, even if killed. Keeps mode, owner and symlinks."""
    try:
        old = os.stat(path)
    except FileNotFoundError:
        old = None
    if old and not stat.S_ISREG(old.st_mode):  # /dev/null or a pipe: there is nothing to replace
        with open(path, "wb") as file:
            file.write(data)
        return
    target = os.path.realpath(path)
    scratch = os.path.join(os.path.dirname(target), f".torchsan-{os.urandom(6).hex()}.tmp")

    def replace() -> None:
        last_check()
        os.replace(scratch, target)

    try:
        with open(scratch, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if old else 0o666)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if old:
            if hasattr(os, "chown"):
                with contextlib.suppress(OSError):  # only root may give a file away
                    os.chown(scratch, old.st_uid, old.st_gid)
            os.chmod(scratch, stat.S_IMODE(old.st_mode))
        retry_if_in_use(replace)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(scratch)
        raise


def retry_if_in_use(action: Callable[[], _T]) -> _T:
    """Windows refuses to replace a file while a reader or a virus scanner has it open, and to open one meanwhile."""
    for seconds in _RETRY_SECONDS:
        with contextlib.suppress(PermissionError):
            return action()
        time.sleep(seconds)
    return action()
