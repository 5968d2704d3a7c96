"""A scratch copy of the project, which is put back as it was before each trial.

It lies at `tree/<real path>`. The folders above the project hold links to their real entries, so `../data` is found.
"""

import contextlib
import itertools
import os
import shutil
import stat
from collections import deque
from collections.abc import Callable, Collection
from enum import Enum, auto
from pathlib import Path

from torchsan.fix.contain.base import ContainmentError, PathMap
from torchsan.fix.contain.folders import Folders, any_inside
from torchsan.fix.contain.scratch import remove
from torchsan.source.paths import is_inside

_MOST_ENTRIES = 20_000
_MOST_ENTRIES_IN_A_FOLDER = 5_000
_LARGE_FILE, _MOST_BYTES = 2**20, 2**27
"""Where a link is safe, a file is copied only if it is no larger, and while the copies come to no more."""
_MOST_BYTES_WITHOUT_LINKS = 2**30
_NEVER_COPIED = frozenset({"__pycache__", ".mypy_cache", ".ruff_cache"})


class _Entry(Enum):
    """What stands in the copy for one real path."""

    FOLDER = auto()
    COPY = auto()
    LINK = auto()
    """To the real file or folder."""


class ProjectCopy:
    """Plans once what to copy and what to link, and brings the copy back to that plan before each trial."""

    def __init__(self, paths: PathMap, folders: Folders, is_protected: Callable[[str], bool]) -> None:
        """`is_protected` says whether the system denies writes to a real path. Only those are linked."""
        self._paths, self._folders, self._is_protected = paths, folders, is_protected
        self._scratch = os.path.dirname(paths.tree)
        self._plan: dict[str, _Entry] = {}
        """By real path. A folder comes before its entries."""
        self._made: dict[str, tuple[int, ...]] = {}
        """What each entry of the copy looked like when it was made."""
        self.left_out: list[str] = []
        """Too large to copy, and not safe to link."""
        self._absent: list[str] = []
        """Those, and the environments that are not worth a mention."""
        self._plan_project()

    def holds(self, path: str) -> bool:
        """Whether the copy stands in for this real path, which need not exist."""
        return is_inside(path, *self._folders.project) and not is_inside(path, *self._absent)

    def copy_too(self, paths: Collection[str]) -> bool:
        """Put copies in place of the links that lead to these files. Says whether there were any."""
        has_changed = False
        for path in paths:
            for each in map(str, (*reversed(Path(path).parents), Path(path))):
                if self._plan.get(each) is not _Entry.LINK:
                    continue
                if os.path.isdir(each):  # also the user's own link to a folder, such as `outputs -> /mnt/outputs`
                    self._plan_links_in(each)
                elif os.path.isfile(each):
                    self._plan[each] = _Entry.COPY
                else:
                    continue
                self._made.pop(each, None)
                has_changed = True
        return has_changed

    def restore(self, sources: dict[str, bytes]) -> None:
        """Undo what the last trial did, copying only what it changed. Then give these files these contents."""
        self.copy_too(sources)
        os.makedirs(self._paths.tree, exist_ok=True)
        intact: set[str] = set()
        self._prune(self._paths.tree, intact)
        for path, entry in self._plan.items():
            if path not in intact:
                self._make(path, entry)
        for path, data in sources.items():
            if self._plan.get(path) is _Entry.COPY:
                copy = self._paths.in_trial(path)
                remove(copy)
                Path(copy).write_bytes(data)
                with contextlib.suppress(OSError):
                    shutil.copymode(path, copy)
                self._made.pop(path, None)

    def _prune(self, folder: str, intact: set[str]) -> None:
        for entry in list(os.scandir(folder)):
            path = self._paths.real(entry.path)
            path = path if os.path.splitdrive(path)[1] else path + os.sep
            if self._made.get(path) != _signature(entry.path):
                remove(entry.path)
                if os.path.lexists(entry.path):  # it could be a link, through which the next copy would write
                    raise ContainmentError(f"cannot remove {entry.path}, which the last run has left")
                continue
            intact.add(path)
            if self._plan[path] is _Entry.FOLDER:
                self._prune(entry.path, intact)

    def _make(self, path: str, entry: _Entry) -> None:
        copy = self._paths.in_trial(path)
        try:
            if entry is _Entry.FOLDER:
                os.makedirs(copy, exist_ok=True)
            elif entry is _Entry.COPY:
                shutil.copy2(path, copy)
            else:
                os.symlink(self._link_target(path), copy, os.path.isdir(path))
            self._made[path] = _signature(copy)
        except OSError as error:
            # Windows grants few users the right to make links. A file may be gone by now, or not be the user's to read.
            is_expected = entry is _Entry.LINK or (entry is _Entry.COPY and not os.access(path, os.R_OK))
            if not is_expected:
                raise ContainmentError(f"cannot copy {path} to scratch: {error.strerror}") from None

    def _link_target(self, path: str) -> str:
        """The user's own links into the project lead into the copy."""
        target = os.path.realpath(path)
        return self._paths.in_trial(target) if target != path and is_inside(target, *self._folders.project) else path

    def _plan_project(self) -> None:
        roots = self._folders.project
        for root in roots:
            for folder in map(str, reversed(Path(root).parents)):
                if self._plan.get(folder) is not _Entry.FOLDER:
                    self._plan_links_in(folder)
            self._plan[root] = _Entry.FOLDER
        files: list[tuple[int, str]] = []
        waiting, seen, count = deque(roots), set(roots), 0
        while waiting:
            folder = waiting.popleft()
            is_needed = any_inside(roots, folder)
            room = max(_MOST_ENTRIES - count, 0)
            room = min(room, _MOST_ENTRIES_IN_A_FOLDER) if self._is_protected(folder) else room
            entries = _listing(folder, None if is_needed else room + 1)
            if not is_needed and len(entries) > room:
                self._link_or_leave_out(folder)
                continue
            count += len(entries)
            self._plan[folder] = _Entry.FOLDER
            for entry in entries:
                if entry.path in seen or entry.name in _NEVER_COPIED or entry.path == self._scratch:
                    continue
                seen.add(entry.path)
                with contextlib.suppress(OSError):
                    if entry.is_file(follow_symlinks=False):
                        files.append((entry.stat().st_size, entry.path))
                    elif not entry.is_dir(follow_symlinks=False) or entry.path in self._folders.caches:
                        self._plan[entry.path] = _Entry.LINK
                    elif _is_tooling(entry.path) and not any_inside(roots, entry.path):
                        self._link_or_leave_out(entry.path, quietly=True)
                    else:
                        waiting.append(entry.path)
        self._plan_files(files)

    def _plan_files(self, files: list[tuple[int, str]]) -> None:
        """Source first, and then the smallest."""
        total = 0
        for size, path in sorted(files, key=lambda file: (not file[1].endswith((".py", ".ipynb")), file)):
            if self._is_protected(path):
                fits = size <= _LARGE_FILE and total + size <= _MOST_BYTES
            else:
                fits = total + size <= _MOST_BYTES_WITHOUT_LINKS
            if fits:
                self._plan[path] = _Entry.COPY
                total += size
            else:
                self._link_or_leave_out(path)

    def _link_or_leave_out(self, path: str, *, quietly: bool = False) -> None:
        if self._is_protected(path):
            self._plan[path] = _Entry.LINK
            return
        self._plan.pop(path, None)
        self._absent.append(path)
        if not quietly:
            self.left_out.append(path)

    def _plan_links_in(self, folder: str) -> None:
        self._plan[folder] = _Entry.FOLDER
        for entry in _listing(folder, None):
            if entry.path != self._scratch:
                self._plan.setdefault(entry.path, _Entry.LINK)


def _listing(folder: str, most: int | None) -> list[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return list(itertools.islice(entries, most))
    return []


def _is_tooling(folder: str) -> bool:
    """An environment, a repository's history, or one of the kernel's folders."""
    if os.path.basename(folder) in (".git", ".hg", "node_modules") or folder in ("/proc", "/sys", "/dev"):
        return True
    return any(os.path.exists(os.path.join(folder, name)) for name in ("pyvenv.cfg", "conda-meta"))


def _signature(path: str) -> tuple[int, ...]:
    status = os.lstat(path)
    if stat.S_ISDIR(status.st_mode):  # its entries are compared one by one
        return (status.st_mode,)
    return status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
