"""Containment by overlay mounts: a trial sees the real files at their real paths, and all its writes go to scratch."""

import contextlib
import importlib.util
import itertools
import os
import shutil
import stat
import sys
from collections import deque
from collections.abc import Collection, Iterator
from pathlib import Path

from torchsan.fix.contain import mounts
from torchsan.fix.contain.base import Containment, ContainmentError
from torchsan.fix.contain.folders import Folders
from torchsan.fix.contain.overlay_tree import KERNEL_FOLDERS, SHARED_MEMORY, OverlayTree
from torchsan.fix.contain.processes import failure_in_fork
from torchsan.fix.contain.scratch import Scratch, remove
from torchsan.source.paths import is_inside

_MOST_ENTRIES_SEARCHED = 5000


class Overlay(Containment):
    """Gives each trial a mount namespace in which every writable file system lies under an overlay."""

    def __init__(self, scratch: Scratch, folders: Folders) -> None:
        super().__init__(scratch, folders)
        self._layers = os.path.join(scratch.folder, "layers")
        self._is_in_memory = False
        self._sources: dict[str, bytes] = {}
        self._written: set[str] = set()
        self._foreign: list[str] = []

    def probe(self) -> None:
        if sys.platform != "linux":
            raise ContainmentError("overlay mounts need Linux")
        self._foreign = list(_foreign_entries(self.folders.project)) if os.geteuid() else []
        canary = Path(self.scratch.subfolder("probe/folder"), "file")
        canary.write_text("real")
        is_writable = not mounts.is_read_only(self.folders.start)

        def attempt() -> None:
            self.enter()
            if is_writable and mounts.is_read_only(self.folders.start):
                raise ContainmentError("the file system of the working directory takes no overlay")
            shutil.rmtree(canary.parent)
            canary.parent.mkdir()  # which takes extended attributes in scratch
            canary.write_text("scratch")

        # Some file systems cannot hold an overlay's writes: NFS, and the overlay that is a container's root.
        for self._is_in_memory in (False, True):
            self.prepare({})
            failure = failure_in_fork(attempt)
            self.discard()
            if not canary.exists() or canary.read_text() != "real":
                raise ContainmentError("a write got through the overlay")
            if failure is None:
                return
        raise ContainmentError(failure)

    def notice(self) -> list[str]:
        where = "memory" if self._is_in_memory else "a scratch folder"
        return [
            f"Its file writes, and those of the programs that it starts, go to {where}, by overlay mounts.",
            "Not contained: the network, devices, and model caches.",
        ]

    def why_denied(self) -> str:
        return (
            "An overlay cannot take a write to a mount point, to a file system that does not support overlays, or by "
            "native code that renames a folder. TORCHSAN_CONTAINMENT=landlock runs in a copy of the project instead."
        )

    def prepare(self, sources: dict[str, bytes]) -> None:
        self._sources = sources
        os.mkdir(self._layers)

    def discard(self) -> None:
        remove(self._layers)

    def make_writable(self, paths: Collection[str]) -> bool:
        new = set(map(os.path.realpath, paths)) - self._written
        self._written |= new
        return bool(new)

    def enter(self) -> None:
        is_unprivileged = mounts.enter_namespace()
        if self._is_in_memory:
            mounts.mount_memory(self._layers)
        tree = OverlayTree(self._layers, is_unprivileged, self._copied() if is_unprivileged else (), self._written)
        tree.build()
        tree.share(self.exchange)
        for folder in self.folders.caches:
            with contextlib.suppress(OSError):  # then it is contained like any other folder
                tree.share(folder)
        tree.hide(self._layers)
        mounts.switch_root(tree.root)
        os.chdir(self.folders.start)  # the old working directory is the real one
        for path, data in self._sources.items():
            # A write to a cache or below /dev would reach the real file. Imports get the edits anyway.
            is_device = is_inside(path, *KERNEL_FOLDERS) and not is_inside(path, SHARED_MEMORY)
            if not is_device and not is_inside(path, *self.folders.caches):
                _replace_source(path, data)
        if is_unprivileged and os.geteuid():
            mounts.drop_capabilities()

    def _copied(self) -> set[str]:
        """In a user namespace, Linux does not copy a file or folder of another owner or group up to scratch."""
        own = [*self.folders.project, self.scratch.subfolder("probe"), os.path.realpath(os.path.expanduser("~"))]
        paths = map(Path, (*own, *self._foreign, *self._written, *self._sources))
        return {str(each) for path in paths for each in (path, *path.parents)}


def _replace_source(path: str, data: bytes) -> None:
    """For those that read source without importing it, as pytest does, and for other programs."""
    with contextlib.suppress(OSError):
        if Path(path).read_bytes() != data:
            os.chmod(path, os.stat(path).st_mode | stat.S_IWUSR)
            Path(path).write_bytes(data)
            os.unlink(importlib.util.cache_from_source(path))


def _foreign_entries(folders: list[str]) -> Iterator[str]:
    """What the user may write to near the top of the project, and does not own both as user and as group."""

    def entries() -> Iterator[os.DirEntry[str]]:
        waiting = deque(folders)
        while waiting:
            with contextlib.suppress(OSError), os.scandir(waiting.popleft()) as listing:
                for entry in listing:
                    yield entry
                    if entry.is_dir(follow_symlinks=False) and not entry.name.startswith("."):
                        waiting.append(entry.path)

    for entry in itertools.islice(entries(), _MOST_ENTRIES_SEARCHED):
        with contextlib.suppress(OSError):
            status = entry.stat(follow_symlinks=False)
            is_foreign = (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid())
            is_plain = stat.S_ISDIR(status.st_mode) or stat.S_ISREG(status.st_mode)
            if is_foreign and is_plain and os.access(entry.path, os.W_OK):
                yield entry.path
