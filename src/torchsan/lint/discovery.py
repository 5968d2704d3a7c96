"""Which files to check."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from torchsan.findings.settings import Settings
from torchsan.source.files import SourceError, read_text, split_lines
from torchsan.source.paths import shown

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

    Ignores = tuple[tuple[str, GitIgnoreSpec], ...]  # each .gitignore with its folder, outermost first

_SKIPPED = frozenset({".git", ".hg", ".ipynb_checkpoints", ".nox", ".tox", "__pycache__", "node_modules"})


def find_files(paths: Sequence[str], settings: Settings, problems: list[str], *, is_deep: bool = True) -> list[str]:
    """Each named file, and the Python files and notebooks in each named folder that Git would not ignore."""
    found: dict[str, str] = {}
    for path in map(os.path.abspath, paths):
        for file in _walk(path, settings, problems, is_deep) if os.path.isdir(path) else [path]:
            if not settings.excludes(file):
                found.setdefault(os.path.realpath(file) if os.path.islink(file) else file, file)
    return list(found.values())


def _walk(root: str, settings: Settings, problems: list[str], is_deep: bool) -> Iterator[str]:
    stack = [(root, _inherited(root))]
    while stack:
        folder, ignores = stack.pop()
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            problems.append(f"{shown(folder)}: cannot be read: {error.strerror}")
            continue
        names = {entry.name for entry in entries}
        if folder != root and ("pyvenv.cfg" in names or "conda-meta" in names):
            continue
        if ".gitignore" in names:
            ignores += _read_ignores(folder)
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                is_skipped = not is_deep or entry.name in _SKIPPED or _is_ignored(entry.path + "/", ignores)
                if not (is_skipped or settings.excludes(entry)):
                    stack.append((entry.path, ignores))
            elif entry.name.endswith((".py", ".ipynb")) and not _is_ignored(entry.path, ignores):
                yield entry.path


def _inherited(folder: str) -> Ignores:
    """The .gitignore files above a folder in its repository, unless they ignore the folder that was asked for."""
    ignores: Ignores = ()
    above = folder
    while not os.path.exists(os.path.join(above, ".git")):
        if above == (above := os.path.dirname(above)):
            return ()
        ignores = _read_ignores(above) + ignores
    return () if _is_ignored(folder + "/", ignores) else ignores


def _read_ignores(folder: str) -> Ignores:
    try:
        lines = split_lines(read_text(os.path.join(folder, ".gitignore")))
    except SourceError:
        return ()
    from pathspec import GitIgnoreSpec

    def is_valid(line: str) -> bool:  # Git passes over a pattern that it cannot read
        try:
            GitIgnoreSpec.from_lines([line])
        except (ValueError, re.error):
            return False
        return True

    return ((os.path.join(folder, ""), GitIgnoreSpec.from_lines(filter(is_valid, lines))),)


def _is_ignored(path: str, ignores: Ignores) -> bool:
    for folder, patterns in reversed(ignores):
        verdict = patterns.check_file(path.removeprefix(folder)).include
        if verdict is not None:
            return verdict
    return False
