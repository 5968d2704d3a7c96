"""Paths from the repository's root, which is where GitHub and other services look for a file."""

import os
from collections.abc import Iterable
from pathlib import Path

from torchsan.source import paths


def repository_root(files: Iterable[str]) -> str:
    """The checkout in which torchsan started; else that of the first file that is in one; else where it started."""
    starts = [Path(paths.START), *(Path(file).parent for file in files if os.path.isabs(file))]
    folders = (folder for start in dict.fromkeys(starts) for folder in (start, *start.parents))
    # In a worktree or a submodule, `.git` is a file.
    return next((str(folder) for folder in folders if os.path.exists(folder / ".git")), paths.START)


def from_root(path: str, root: str) -> str:
    """With forward slashes. A path outside the root stays as it is."""
    if os.path.isabs(path) and Path(root).parent != Path(root):
        for file, folder in (path, root), (os.path.realpath(path), os.path.realpath(root)):
            if Path(file).is_relative_to(folder):
                return Path(file).relative_to(folder).as_posix()
    return path
