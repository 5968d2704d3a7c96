"""Replaces Python's file functions, so that a program writes to a mirror and reads its writes back from there."""

from __future__ import annotations

import contextlib
import errno
import functools
import gc
import genericpath
import io
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from torchsan.fix.trial.mirror import Mirror, os_error

Function = Callable[..., Any]

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_READERS = ("stat", "access", "chdir", "listxattr", "getxattr")
_UPDATERS = ("chmod", "chown", "chflags", "utime", "truncate", "setxattr", "removexattr")
_DESTROYING = {"os.remove": 1, "os.rename": 2, "os.rmdir": 1, "os.truncate": 1}


class Scratch:
    def __init__(self, folder: str, shared: list[str]) -> None:
        self._mirror = Mirror(folder, shared)
        self._thread = threading.local()

    def install(self) -> None:
        """For the rest of this process."""
        _replace_everywhere(io.open, self._replacing(io.open, self._open))
        io.open_code = self._replacing(io.open_code, self._read)
        handlers: dict[str, Function] = dict.fromkeys(_READERS, self._read) | dict.fromkeys(_UPDATERS, self._update)
        handlers |= {"lstat": self._read_link, "readlink": self._read_link, "open": self._os_open}
        handlers |= {"listdir": self._listdir, "scandir": self._scandir, "mkdir": self._mkdir}
        handlers |= {"remove": self._remove, "unlink": self._remove, "rmdir": self._rmdir}
        handlers |= {"rename": self._rename, "replace": self._rename, "link": self._link, "symlink": self._symlink}
        for name, handler in handlers.items():
            if hasattr(os, name):
                setattr(os, name, self._replacing(getattr(os, name), handler))
        # On Windows these are native, and would not call the replaced os.stat.
        for name in ("exists", "lexists", "isdir", "isfile", "islink"):
            if hasattr(genericpath, name):
                setattr(os.path, name, getattr(genericpath, name))
        shutil.rmtree = self._replacing(shutil.rmtree, self._rmtree)  # type: ignore[assignment]
        getcwd = os.getcwd
        os.getcwd = lambda: self._mirror.outside(getcwd())
        sys.addaudithook(self._refuse_strays)

    def for_reading(self, path: Any) -> Any:
        with self._own_work():
            return self._mirror.found(path)

    def for_writing(self, path: Any, *, keep: bool = False) -> Any:
        """With `keep`, the file's present contents are there."""
        with self._own_work():
            return self._mirror.prepared(path, keep=keep)

    # The replacements. Each gets the original function first.

    @contextlib.contextmanager
    def _own_work(self) -> Iterator[None]:
        was_busy, self._thread.is_busy = getattr(self._thread, "is_busy", False), True
        try:
            yield
        finally:
            self._thread.is_busy = was_busy

    def _replacing(self, original: Function, handler: Function) -> Function:
        @functools.wraps(original)
        def replacement(*args: Any, **kwargs: Any) -> Any:
            if getattr(self._thread, "is_busy", False):
                return original(*args, **kwargs)
            with self._own_work():
                return handler(original, *args, **kwargs)

        return replacement

    def _open(self, original: Function, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("opener") is not None:  # it may ignore the path, and will come back through os.open
            self._thread.is_busy, self._thread.has_opener = False, True
            try:
                return original(file, mode, *args, **kwargs)
            finally:
                self._thread.has_opener = False
        is_writing = any(letter in mode for letter in "wax+")
        path = self._mirror.prepared(file, keep="w" not in mode) if is_writing else self._mirror.found(file)
        return original(path, mode, *args, **kwargs)

    def _os_open(self, original: Function, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        if flags & _WRITING:
            keep = not flags & os.O_TRUNC or bool(flags & os.O_EXCL)
            return original(self._mirror.prepared(path, kwargs.get("dir_fd"), keep=keep), flags, *args, **kwargs)
        return original(self._mirror.found(path, kwargs.get("dir_fd")), flags, *args, **kwargs)

    def _read(self, original: Function, path: Any, *args: Any, **kwargs: Any) -> Any:
        follow = kwargs.get("follow_symlinks", True)
        return original(self._mirror.found(path, kwargs.get("dir_fd"), follow=follow), *args, **kwargs)

    def _read_link(self, original: Function, path: Any, **kwargs: Any) -> Any:
        return original(self._mirror.found(path, kwargs.get("dir_fd"), follow=False), **kwargs)

    def _update(self, original: Function, path: Any, *args: Any, **kwargs: Any) -> Any:
        return original(self._mirror.prepared(path, kwargs.get("dir_fd"), keep=True), *args, **kwargs)

    def _listdir(self, original: Function, path: Any = None) -> Any:
        entries = self._mirror.entries(path)
        return original(path) if entries is None else [each.name for each in entries]

    def _scandir(self, original: Function, path: Any = None) -> Any:
        entries = self._mirror.entries(path)
        return original(path) if entries is None else _Listing(_Entry(each, path or ".") for each in entries)

    def _fresh(self, path: Any, dir_fd: int | None) -> Any:
        if self._mirror.named(path, dir_fd) and os.path.lexists(self._mirror.found(path, dir_fd, follow=False)):
            raise os_error(errno.EEXIST, path)
        return self._mirror.prepared(path, dir_fd, follow=False)

    def _mkdir(self, original: Function, path: Any, *args: Any, **kwargs: Any) -> None:
        original(self._fresh(path, kwargs.get("dir_fd")), *args, **kwargs)

    def _symlink(self, original: Function, src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
        original(src, self._fresh(dst, kwargs.get("dir_fd")), *args, **kwargs)

    def _link(self, original: Function, src: Any, dst: Any, **kwargs: Any) -> None:
        if self._mirror.named(src) is None and self._mirror.named(dst) is None:
            original(src, dst, **kwargs)
        else:  # a write through a true link would reach the real file
            shutil.copy2(self._mirror.found(src), self._fresh(dst, None))

    def _remove(self, original: Function, path: Any, **kwargs: Any) -> None:
        if (name := self._mirror.named(path, kwargs.get("dir_fd"))) is None:
            return original(path, **kwargs)  # type: ignore[no-any-return]
        present = self._mirror.found(name, follow=False)
        if not os.path.lexists(present):
            raise os_error(errno.ENOENT, path)
        if os.path.isdir(present) and not os.path.islink(present):
            raise os_error(errno.EISDIR, path)
        return self._mirror.forget(name)

    def _rmdir(self, original: Function, path: Any, **kwargs: Any) -> None:
        if (name := self._mirror.named(path, kwargs.get("dir_fd"))) is None:
            original(path, **kwargs)
        elif self._listdir(os.listdir, name):
            raise os_error(errno.ENOTEMPTY, path)
        else:
            self._mirror.forget(name)

    def _rmtree(self, original: Function, path: Any, *args: Any, **kwargs: Any) -> None:
        name = self._mirror.named(path, kwargs.get("dir_fd"))
        if name is not None and os.path.isdir(self._mirror.found(name)):
            self._mirror.forget(name)
        else:  # left alone, or an error for the caller's handler
            original(path if name is None else self._mirror.inside(name), *args, **kwargs)

    def _rename(self, original: Function, src: Any, dst: Any, **kwargs: Any) -> None:
        old, new = self._mirror.named(src, kwargs.get("src_dir_fd")), self._mirror.named(dst, kwargs.get("dst_dir_fd"))
        if old is None and new is None:
            original(src, dst, **kwargs)
        elif not os.path.lexists(self._mirror.found(old or src, follow=False)):
            raise os_error(errno.ENOENT, src)
        elif old != new:
            if new is not None:
                self._mirror.forget(new)
            target = self._mirror.prepared(new or dst, follow=False)
            if old is None:
                shutil.move(src, target)
            else:
                self._mirror.copy(old, os.fspath(target))
                self._mirror.forget(old)

    def _refuse_strays(self, event: str, facts: tuple[Any, ...]) -> None:
        """A write that got past the replacements, as by `io.FileIO`, fails before it does harm."""
        if event == "open":
            paths = facts[:1] if facts[2] & _WRITING and not getattr(self._thread, "has_opener", False) else ()
        else:
            paths = facts[: _DESTROYING.get(event, 0)]
        if not paths or getattr(self._thread, "is_busy", False):
            return
        with self._own_work():
            for path in paths:
                if self._mirror.named(path) is not None and not self._mirror.is_shared(
                    os.path.abspath(os.fsdecode(path))
                ):
                    raise PermissionError(errno.EACCES, "torchsan fix cannot send this write to a scratch folder", path)


def _replace_everywhere(original: Function, replacement: Function) -> None:
    """Modules such as tarfile and NumPy took their own reference to `open` when they were imported."""
    for holder in gc.get_referrers(original):
        # A class would bind the replacement as a method.
        if type(holder) is dict and "__module__" not in holder and holder.get("__name__") != "_io":
            for key in [key for key, value in holder.items() if value is original and key != "__wrapped__"]:
                holder[key] = replacement


class _Entry:
    """A folder's entry, under the path by which the program knows it."""

    def __init__(self, entry: os.DirEntry[str], folder: Any) -> None:
        self._entry, self.path = entry, os.path.join(folder, entry.name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._entry, name)

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return follow_symlinks and os.path.isdir(self.path) if self._entry.is_symlink() else self._entry.is_dir()

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return follow_symlinks and os.path.isfile(self.path) if self._entry.is_symlink() else self._entry.is_file()

    def __fspath__(self) -> str:
        return str(self.path)


class _Listing(contextlib.AbstractContextManager["_Listing"], Iterator[_Entry]):
    """What `os.scandir` gives."""

    def __init__(self, entries: Iterator[_Entry]) -> None:
        self._entries = entries

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())
