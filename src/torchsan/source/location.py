"""A range of source text."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Location:
    """A range of text in a file or a cell.

    Lines and columns count characters from 1; `end_column` is just past the last character. In a notebook, `cell` is
    set and lines count from the top of that cell.
    """

    path: str
    line: int
    column: int
    end_line: int
    end_column: int
    function: str | None = None
    cell: int | None = None


Line = tuple[str, int | None, int]
"""A path, a cell and a line's number."""


def line_of(location: Location) -> Line:
    return location.path, location.cell, location.line
