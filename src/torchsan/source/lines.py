"""The lines of text that a Location points into."""

import linecache
import os
from collections.abc import Sequence
from functools import lru_cache

from torchsan.source.files import SourceError, is_notebook, read_notebook, split_lines
from torchsan.source.location import Location
from torchsan.source.paths import absolute

_MOST_FILES = 16

_remembered_cells: dict[tuple[str, int | None], Sequence[str]] = {}
_stripped: dict[str, tuple[list[str], list[str]]] = {}


def lines_at(location: Location) -> Sequence[str]:
    """All lines of the location's file or cell, without their ends; none if the source is not to be had.

    While the text stays the same, this is nearly always the same object. Do not change it.
    """
    path = absolute(location.path)
    if (path, location.cell) in _remembered_cells:
        return _remembered_cells[path, location.cell]
    try:
        if is_notebook(path):
            status = os.stat(path)
            return _cells(path, status.st_mtime_ns, status.st_size).get(location.cell, ())
        linecache.checkcache(path)
        return _without_ends(path, linecache.getlines(path))
    except (OSError, SourceError, ValueError):
        return ()


def _without_ends(path: str, lines: list[str]) -> Sequence[str]:
    """linecache gives the same list for as long as the file is the same."""
    known, stripped = _stripped.get(path, (None, []))
    if known is not lines:
        stripped = [line.rstrip("\r\n") for line in lines]
        if len(_stripped) >= _MOST_FILES:
            _stripped.clear()
        _stripped[path] = lines, stripped
    return stripped


def remember(path: str, text: str) -> None:
    """Use this text for the path from now on, whatever the disk holds. Tracebacks use it too."""
    # An entry without a time stamp is never checked against the disk.
    linecache.cache[path] = (len(text), None, [line + "\n" for line in split_lines(text)], path)


def remember_cell(path: str, cell: int, text: str) -> None:
    """Use this text for a cell of the notebook from now on, whatever the disk holds."""
    _remembered_cells[absolute(path), cell] = split_lines(text)


@lru_cache(maxsize=16)
def _cells(path: str, *stamp: int) -> dict[int | None, Sequence[str]]:
    return {cell.cell: cell.lines for cell in read_notebook(path)}
