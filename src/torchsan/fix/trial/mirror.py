"""A scratch folder that stands in front of the file system.

A write to `/a/b` goes to `mirror/a/b`, and a read finds the mirror's file first. Removing a real file leaves a marker.
All state is on disk, so worker processes share it.
"""

from __future__ import annotations

import errno
import hashlib
import os
import shutil
import sys
from pathlib import PurePath
from typing import Any
from urllib.parse import quote, unquote

_MOST_LINKS = 40
_MAXPATHLEN = 1024  # of macOS
_getcwd = os.getcwd  # the true one, which may lie in the mirror


class Mirror:
    def __init__(self, folder: str, shared: list[str]) -> None:
        """Paths under `shared` are left as they are."""
        self._mirror, self._removed = os.path.join(folder, "mirror"), os.path.join(folder, "removed")
        places = [folder, "/dev", "/proc", "/sys", *shared, *map(os.path.realpath, shared)]
        self._shared = tuple(os.path.join(each, "") for each in places)
        for each in (self._mirror, self._removed):
            os.makedirs(each, exist_ok=True)

    def outside(self, path: str) -> str:
        if not path.startswith(self._mirror + os.sep):
            return path
        rest = path.removeprefix(self._mirror)
        if os.sep == "/":
            return rest
        drive, _, rest = rest[1:].partition(os.sep)
        return unquote(drive) + os.sep + rest

    def named(self, path: Any, dir_fd: int | None = None, *, follow: bool = False) -> str | None:
        """The one absolute name of a path, with the links in its folder resolved. None for one that is left alone."""
        if not isinstance(path, str | bytes | os.PathLike) or not (name := os.fsdecode(path)) or name == os.devnull:
            return None
        if not os.path.isabs(name):
            name = os.path.join(os.getcwd() if dir_fd is None else _folder_of(dir_fd), name)
        name = self.outside(name)
        if self.is_shared(os.path.normpath(name)) or self.is_shared(name := self._resolved(name, follow)):
            return None
        return name

    def is_shared(self, name: str) -> bool:
        return os.path.join(name, "").startswith(self._shared)

    def _resolved(self, name: str, follow: bool) -> str:
        """Like realpath, where a link and its target may each be real or mirrored."""
        done, *parts = PurePath(name).parts
        links = 0
        while parts:
            step = os.path.normpath(os.path.join(done, parts.pop(0)))
            if (parts or follow) and os.path.islink(present := self._present(step)):
                if (links := links + 1) > _MOST_LINKS:
                    raise os_error(errno.ELOOP, name)
                done, *parts = PurePath(done, self.outside(os.readlink(present)), *parts).parts
            else:
                done = step
        return done

    def inside(self, name: str) -> str:
        drive, rest = os.path.splitdrive(name)
        return os.path.join(self._mirror, quote(drive, safe=""), rest.lstrip(os.sep))

    def _marker(self, name: str) -> str:
        return os.path.join(self._removed, hashlib.sha256(os.fsencode(name)).hexdigest())

    def _is_removed(self, name: str) -> bool:
        """Whether the real file no longer counts."""
        if not (markers := os.listdir(self._removed)):
            return False
        while os.path.basename(self._marker(name)) not in markers:
            if name == (name := os.path.dirname(name)):
                return False
        return True

    def _present(self, name: str) -> str:
        """What holds the contents now. A folder that both have is the real one."""
        inside = self.inside(name)
        is_own = self._is_removed(name) or (os.path.lexists(inside) and not os.path.isdir(name))
        return inside if is_own else name

    def found(self, path: Any, dir_fd: int | None = None, *, follow: bool = True) -> Any:
        if (name := self.named(path, dir_fd, follow=follow)) is None:
            return path
        present = self._present(name)
        # An open file tells the name that it was given.
        is_plain = dir_fd is None and present == os.path.normpath(os.path.join(_getcwd(), os.fsdecode(path)))
        return path if is_plain else present

    def prepared(self, path: Any, dir_fd: int | None = None, *, keep: bool = False, follow: bool = True) -> Any:
        if (name := self.named(path, dir_fd, follow=follow)) is None:
            return path
        inside, present = self.inside(name), self._present(name)
        if not os.path.isdir(self._present(os.path.dirname(name))):
            raise os_error(errno.ENOENT, path)
        os.makedirs(os.path.dirname(inside), exist_ok=True)
        if present != inside and os.path.exists(present):
            if os.path.isdir(present):
                os.makedirs(inside, exist_ok=True)
            elif not os.path.isfile(present):  # a pipe or a device holds nothing to lose
                return path
            elif keep:
                shutil.copy2(present, inside)
        return inside

    def entries(self, path: Any) -> list[os.DirEntry[str]] | None:
        """The real folder and its mirror as one. None for a folder that is left alone."""
        name = self.named("." if path is None else path, follow=True)
        if name is None or isinstance(path, bytes):
            return None
        inside = self.inside(name)
        entries = {}
        if not self._is_removed(name) and (os.path.isdir(name) or not os.path.isdir(inside)):
            real = os.scandir(name)
            entries = {each.name: each for each in real if not os.path.exists(self._marker(each.path))}
        elif not os.path.isdir(inside):
            raise os_error(errno.ENOENT, path)
        entries |= {each.name: each for each in os.scandir(inside)} if os.path.isdir(inside) else {}
        return list(entries.values())

    def forget(self, name: str) -> None:
        inside = self.inside(name)
        if os.path.isdir(inside) and not os.path.islink(inside):
            shutil.rmtree(inside)
        elif os.path.lexists(inside):
            os.remove(inside)
        if os.path.lexists(name):
            os.close(os.open(self._marker(name), os.O_CREAT))

    def copy(self, name: str, target: str) -> None:
        present = self.found(name, follow=False)
        if os.path.isdir(present) and not os.path.islink(present):
            os.makedirs(target, exist_ok=True)
            for each in [entry.name for entry in self.entries(name) or ()]:
                self.copy(os.path.join(name, each), os.path.join(target, each))
        else:
            shutil.copy2(present, target, follow_symlinks=False)


def _folder_of(descriptor: int) -> str:
    if sys.platform == "win32":
        raise NotImplementedError("dir_fd unavailable on this platform")  # as the function itself would
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(_MAXPATHLEN)).partition(b"\0")[0])
    return os.readlink(f"/proc/self/fd/{descriptor}")


def os_error(number: int, path: Any) -> OSError:
    return OSError(number, os.strerror(number), os.fspath(path))
