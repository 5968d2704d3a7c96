"""Changes ranges of a source file, and nothing else about it."""

import contextlib
import os
import re
import signal
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

from torchsan.source.files import Source, SourceError, StrPath
from torchsan.source.joined_notebook import JoinedNotebook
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
    """The change from the source to `text`, for people to read. It holds the user's text unescaped."""
    name = _name_in_diff(source.path)
    if not isinstance(source, JoinedNotebook):
        return _diff(source.text, text, f"a/{name}", f"b/{name}")
    pairs = zip(source.cells, replace(source, text=text).cells, strict=True)
    return "".join(
        _diff(old.text + "\n", new.text + "\n", f"a/{name}:cell {old.cell}", f"b/{name}:cell {old.cell}")
        for old, new in pairs
    )


def file_contents(source: Source, text: str) -> bytes:
    """What the source's file holds if it has this text."""
    if isinstance(source, JoinedNotebook):
        return replace(source, text=text).as_saved()
    return text.encode(source.encoding)


def git_patch(source: Source, text: str) -> bytes:
    """The change from the source to `text`, as `git apply` takes it: in the file's own bytes, whatever they encode."""
    name = os.fsencode(_name_in_diff(source.path)).decode("latin-1")
    old, new = (file_contents(source, each).decode("latin-1") for each in (source.text, text))
    return _diff(old, new, _quoted(f"a/{name}"), _quoted(f"b/{name}")).encode("latin-1")


def _name_in_diff(path: str) -> str:
    return shown(path).replace(os.sep, "/").lstrip("/")


def _quoted(name: str) -> str:
    """As git writes a name that has a quote, a backslash or a control character."""
    escaped = re.sub(r'["\\\x00-\x1f]', lambda match: f"\\{ord(match[0]):03o}", name)
    return name if escaped == name else f'"{escaped}"'


def _diff(old: str, new: str, old_name: str, new_name: str) -> str:
    import difflib

    old_lines, new_lines = (re.findall(r"[^\n]*\n|[^\n]+", each) for each in (old, new))
    diff = difflib.unified_diff(old_lines, new_lines, old_name, new_name)
    return "".join(line if line.endswith("\n") else line + "\n\\ No newline at end of file\n" for line in diff)


def write_source(source: Source, text: str) -> None:
    """Put `text` in the file, in the file's encoding. Raises SourceError, and changes nothing, if it cannot."""
    data = check_writable(source, text)
    write = write_atomically if _can_be_replaced(os.path.realpath(source.path)) else write_in_place
    try:
        write(source.path, data, last_check=lambda: check_writable(source, text))
    except OSError as error:
        raise SourceError(source.path, f"cannot be written: {error.strerror}") from None


def _can_be_replaced(path: str) -> bool:
    """Whether a new file could stand in for this one: not if it has other names, is a mount, or is another user's."""
    try:
        file, folder = os.stat(path), os.stat(os.path.dirname(path))
    except OSError:
        return True  # the write will say what is wrong
    is_own = not hasattr(os, "geteuid") or os.geteuid() in (0, file.st_uid)
    return file.st_nlink <= 1 and is_own and file.st_dev == folder.st_dev


def check_writable(source: Source, text: str) -> bytes:
    """The bytes that `write_source` would write, or its SourceError: ask for every file before writing any."""
    if source.cell is not None:
        raise SourceError(source.path, "a single cell cannot be written; edit the JoinedNotebook")
    try:
        data = file_contents(source, text)
        with open(source.path, "rb") as file:
            present, mode = file.read(), os.fstat(file.fileno()).st_mode
    except UnicodeEncodeError as error:
        raise SourceError(source.path, f"{source.encoding} cannot hold {error.object[error.start]!r}") from None
    except OSError as error:
        raise SourceError(source.path, f"cannot be read again: {error.strerror}") from None
    if present != file_contents(source, source.text):
        # A few encodings have two spellings for one character.
        same = present.decode(source.encoding, "replace") == source.text
        reason = f"{source.encoding} would not keep its bytes" if same else "changed since it was read"
        raise SourceError(source.path, f"{reason}, so it was left alone")
    if not mode & 0o222 or not os.access(source.path, os.W_OK):
        raise SourceError(source.path, "is read-only, so it was left alone")
    if not os.access(os.path.dirname(os.path.realpath(source.path)), os.W_OK):  # for the new file, or the backup
        raise SourceError(source.path, "is in a read-only folder, so it was left alone")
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

    def put_in_place() -> None:
        last_check()
        os.replace(scratch, target)

    try:
        _write_new_file(scratch, data, 0o600 if old else 0o666)
        if old:
            if hasattr(os, "chown"):
                with contextlib.suppress(OSError):  # only root may give a file away
                    os.chown(scratch, old.st_uid, old.st_gid)
            _copy_extended_attributes(target, scratch)
            os.chmod(scratch, stat.S_IMODE(old.st_mode))
        retry_if_in_use(put_in_place)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(scratch)
        raise


def _write_new_file(path: str, data: bytes, mode: int) -> None:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _copy_extended_attributes(old: str, new: str) -> None:
    """Access control lists are among them."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            for name in os.listxattr(old):
                with contextlib.suppress(OSError):
                    os.setxattr(new, name, os.getxattr(old, name))


def write_in_place(path: StrPath, data: bytes, *, last_check: Callable[[], object] = lambda: None) -> None:
    """Overwrite the file itself, so that its hard links see the change.

    That is not atomic. So the old contents are first saved beside it, and stay there if this is killed half-way.
    """
    backup = f"{os.path.realpath(path)}.torchsan-{os.urandom(3).hex()}.orig"
    with uninterrupted(), open(path, "r+b", buffering=0) as file:

        def put(contents: bytes) -> None:
            file.seek(0)
            rest = memoryview(contents)
            while rest:
                rest = rest[file.write(rest) :]
            file.truncate()
            os.fsync(file.fileno())

        old = file.read()
        is_whole = True
        try:
            _write_new_file(backup, old, 0o600)
            last_check()
            is_whole = False
            try:
                put(data)
            except OSError:  # the disk is full, but the old contents still have their room
                put(old)
                is_whole = True
                raise
            is_whole = True
        finally:
            if is_whole:
                with contextlib.suppress(OSError):
                    os.unlink(backup)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C and requests to terminate take effect when the block has ended. Only for the main thread."""
    received: list[int] = []
    try:
        with handling_signals(("SIGINT", "SIGTERM", "SIGHUP"), received.append):
            yield
    finally:
        for number in received:
            signal.raise_signal(number)


@contextlib.contextmanager
def handling_signals(names: Iterable[str], handler: Callable[[int], object]) -> Iterator[None]:
    """Call `handler` with the number of each such signal. One that is ignored, as under `nohup`, stays ignored."""
    with contextlib.ExitStack() as restore:
        for number in [getattr(signal, name) for name in names if hasattr(signal, name)]:
            if signal.getsignal(number) != signal.SIG_IGN:
                restore.callback(signal.signal, number, signal.signal(number, lambda number, _: handler(number)))
        yield


def retry_if_in_use(action: Callable[[], _T]) -> _T:
    """Windows refuses to replace a file while a reader or a virus scanner has it open, and to open one meanwhile."""
    for seconds in _RETRY_SECONDS:
        with contextlib.suppress(PermissionError):
            return action()
        time.sleep(seconds)
    return action()
