"""Builds the file tree that a trial sees: the real one, with an overlay on every writable mount.

The tree starts empty and is filled from the top, so a folder that cannot get an overlay is read-only, never writable.

Linux refuses an ordinary user an overlay on a folder that has mounts below it. Such a folder, `/` for one, is rebuilt
in scratch, entry by entry:

    /            rebuilt
    /usr         overlay
    /proc        the real one
    /home        rebuilt, because of /home/me/data
    /home/me     rebuilt; its small files are copied, and its large ones bound read-only
    /home/me/a   overlay
    /home/me/data    overlay
"""

import contextlib
import itertools
import os
import shutil
import stat
from collections.abc import Collection
from pathlib import Path

from torchsan.fix.contain import mounts
from torchsan.source.paths import is_inside

KERNEL_FOLDERS = ("/proc", "/sys", "/dev")
SHARED_MEMORY = "/dev/shm"
_SMALL_FILE = 2**20
_LARGEST_FOLDER_TO_COPY = 2**30

# `volatile`, since an overlay otherwise syncs the whole disk when it goes. Only root gets the first two options, which
# rename a folder and change a mode without copying.
_PRIVILEGED_OPTIONS = ("redirect_dir=on,metacopy=on,volatile", "redirect_dir=on", "userxattr,volatile")
_UNPRIVILEGED_OPTIONS = ("userxattr,volatile",)


class OverlayTree:
    """The mounts of one trial, below `root`. Build it only in a process that has a mount namespace of its own."""

    def __init__(self, layers: str, is_unprivileged: bool, copied: Collection[str], written: Collection[str]) -> None:
        """`copied` are put into scratch beforehand, a folder without its contents. `written` were denied before."""
        self.root = os.path.join(layers, "root")
        self._layers, self._copied, self._written = layers, sorted(copied), written
        self._options = _UNPRIVILEGED_OPTIONS if is_unprivileged else _PRIVILEGED_OPTIONS
        self._mount_points = mounts.mount_points()
        self._numbers = itertools.count()

    def build(self) -> None:
        os.mkdir(self.root)
        mounts.bind(self.root, self.root)
        self._cover("/")
        if os.path.isdir(SHARED_MEMORY) and not os.path.islink(SHARED_MEMORY):
            mounts.mount_memory(self._target(SHARED_MEMORY))  # older C libraries insist on a tmpfs here
            self._rebuild(SHARED_MEMORY)
        for path in map(os.path.realpath, mounts.socket_files()):  # an overlay shows them, but does not connect
            with contextlib.suppress(OSError):
                if stat.S_ISSOCK(os.stat(path).st_mode):
                    mounts.bind(path, self._target(path))

    def share(self, folder: str) -> None:
        """Let writes to this folder reach the real one."""
        mounts.bind(folder, self._target(folder), recursive=True)

    def hide(self, folder: str) -> None:
        mounts.mount_memory(self._target(folder), read_only=True)

    def _target(self, path: str) -> str:
        return self.root + path.rstrip("/")

    def _new_layer(self) -> str:
        return os.path.join(self._layers, str(next(self._numbers)))

    def _mounts_below(self, folder: str) -> list[str]:
        """The nearest ones only."""
        nearest: list[str] = []
        for path in self._mount_points:
            if path != folder and is_inside(path, folder) and not is_inside(path, *nearest):
                nearest.append(path)
        return nearest

    def _cover(self, path: str) -> None:
        """Show the real file or folder at its target, which exists, in such a way that no write reaches it."""
        target = self._target(path)
        try:
            mode = os.lstat(path).st_mode
        except OSError:  # out of the program's reach too
            return
        if stat.S_ISLNK(mode) or os.path.realpath(path) != path:  # a mount that a later one hides
            return
        if path in KERNEL_FOLDERS or not (stat.S_ISDIR(mode) or stat.S_ISREG(mode)):
            mounts.bind(path, target, recursive=True)
        elif stat.S_ISREG(mode):
            copy = self._new_layer()
            if self._copy_file(path, copy):
                mounts.bind(copy, target)
            else:
                self._bind_read_only(path)
        else:
            self._cover_folder(path)

    def _cover_folder(self, path: str) -> None:
        below = self._mounts_below(path)
        if not os.access(path, os.X_OK):
            self.hide(path)
        elif mounts.is_read_only(path) or self._overlay(path):
            if mounts.is_read_only(path):
                mounts.bind(path, self._target(path), recursive=True)
            for each in below:
                self._cover(each)
        elif below:
            os.mkdir(layer := self._new_layer())
            mounts.bind(layer, self._target(path))
            self._rebuild(path)
        else:
            self._bind_read_only(path)

    def _bind_read_only(self, path: str) -> None:
        try:
            mounts.bind(path, self._target(path))
        except OSError:
            if os.path.isdir(path):
                self.hide(path)
            elif os.path.lexists(path):
                mounts.bind(os.devnull, self._target(path))
        else:
            mounts.make_read_only(self._target(path))

    def _overlay(self, path: str) -> bool:
        layer = self._new_layer()
        os.makedirs(upper := os.path.join(layer, "upper"))
        below = self._mounts_below(path)
        for each in self._copied:
            if each != path and is_inside(each, path) and not is_inside(each, *below):
                copy = os.path.join(upper, os.path.relpath(each, path))
                if os.path.isdir(each):
                    os.makedirs(copy, exist_ok=True)
                    _copy_attributes(each, copy)
                elif os.path.isdir(os.path.dirname(copy)):
                    self._copy_file(each, copy)
        _copy_attributes(path, upper)
        for number, options in enumerate(self._options):
            os.mkdir(work := os.path.join(layer, f"work{number}"))
            with contextlib.suppress(OSError):
                mounts.mount_overlay(path, upper, work, self._target(path), options)
                return True
        return False

    def _rebuild(self, folder: str) -> None:
        try:
            names = set(os.listdir(folder))
        except OSError:  # it may be entered but not listed, as /home often is
            known = (each for each in (*self._mount_points, *self._copied) if each != folder)
            names = {Path(each).relative_to(folder).parts[0] for each in known if is_inside(each, folder)}
        for path in (os.path.join(folder, name) for name in sorted(names)):
            target = self._target(path)
            try:
                mode = os.lstat(path).st_mode
                link = os.readlink(path) if stat.S_ISLNK(mode) else None
            except OSError:
                continue
            if link is not None:
                os.symlink(link, target)
            elif stat.S_ISDIR(mode):
                if not self._copy_folder(path, target):
                    os.makedirs(target, exist_ok=True)
                    self._cover_unless_gone(path)
            elif not (stat.S_ISREG(mode) and self._copy_file(path, target)):
                Path(target).touch()
                self._cover_unless_gone(path)
        _copy_attributes(folder, self._target(folder))

    def _cover_unless_gone(self, path: str) -> None:
        try:
            self._cover(path)
        except FileNotFoundError:  # in /tmp, other programs remove things at any moment
            if os.path.lexists(path):
                raise

    def _copy_file(self, path: str, copy: str) -> bool:
        with contextlib.suppress(OSError):
            if path in self._written or (os.path.getsize(path) <= _SMALL_FILE and not mounts.is_read_only(path)):
                shutil.copy2(path, copy)
                return True
        return False

    def _copy_folder(self, path: str, copy: str) -> bool:
        """For one that the program removes or renames, which it could not do to a mount point."""
        if path not in self._written or any(is_inside(each, path) for each in (*self._mount_points, self._layers)):
            return False
        with contextlib.suppress(OSError):
            sizes = itertools.accumulate(each.lstat().st_size for each in Path(path).rglob("*"))
            if all(size <= _LARGEST_FOLDER_TO_COPY for size in sizes):
                shutil.copytree(path, copy, symlinks=True)
                return True
        return False


def _copy_attributes(folder: str, copy: str) -> None:
    with contextlib.suppress(OSError):
        status = os.stat(folder)
        os.chmod(copy, stat.S_IMODE(status.st_mode) | stat.S_IRWXU)
        os.chown(copy, status.st_uid, status.st_gid)
