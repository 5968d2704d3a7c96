"""A notebook's code cells as one source text, so that an edit can see the imports and names of all of them."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from torchsan.source.files import MAX_NOTEBOOK_BYTES, Source, SourceError, read_notebook, split_lines
from torchsan.source.location import Location
from torchsan.source.notebook_json import with_sources

_BORDER = "# %% the next cell, for torchsan\n"
_BORDER_LINE = re.compile(f"^{_BORDER}", re.MULTILINE)


@dataclass(frozen=True)
class JoinedNotebook(Source):
    """All code cells of a notebook as one `Source`, which can be edited and then saved as a notebook again.

    `text` has a comment line between each two cells. Lines count from its top, unless a cell is named.
    """

    saved: bytes = field(default=b"", repr=False)
    """The file as it was read."""
    saved_cells: tuple[Source, ...] = field(default=(), repr=False)

    @classmethod
    def read(cls, path: str) -> JoinedNotebook:
        try:
            with open(path, "rb") as file:
                saved = file.read(MAX_NOTEBOOK_BYTES + 1)
            cells = read_notebook(path, must_be_python=True)
            if Path(path).read_bytes() != saved:
                raise SourceError(path, "changed while it was read")
        except OSError as error:
            raise SourceError(path, f"cannot be read: {error.strerror}") from None
        text = _BORDER.join(cell.text + "\n" for cell in cells)
        return cls(path, text, saved=saved, saved_cells=tuple(cells))

    @cached_property
    def cells(self) -> list[Source]:
        """As `text` has them now. Raises SourceError if an edit has reached across cells."""
        pieces = _BORDER_LINE.split(self.text) if self.saved_cells else []
        if len(pieces) != len(self.saved_cells):
            raise SourceError(self.path, "an edit would join or split cells")
        cells = []
        for piece, saved in zip(pieces, self.saved_cells, strict=True):
            is_unchanged = piece == saved.text + "\n"
            cells.append(saved if is_unchanged else replace(saved, text=re.sub(r"\r?\n\Z", "", piece)))
        return cells

    @cached_property
    def lines_before(self) -> dict[int, int]:
        """For each cell's number, how many lines of `text` come before the cell."""
        before, count = {}, 0
        for cell, piece in zip(self.cells, _BORDER_LINE.split(self.text), strict=False):
            before[cell.cell or 0] = count
            count += len(split_lines(piece)) + 1
        return before

    def parse(self) -> ast.Module:
        """A `pass` stands for each border, so that no statement takes one in another cell for its neighbour."""
        body: list[ast.stmt] = []
        for cell, saved in zip(self.cells, self.saved_cells, strict=True):
            if before := self.lines_before[cell.cell or 0]:
                body.append(ast.Pass(lineno=before, col_offset=0, end_lineno=before, end_col_offset=0))
            try:
                body += ast.increment_lineno(cell.parse(), before).body
            except SourceError:
                if cell != saved:  # else it is no reason to leave the other cells unedited
                    raise
        return ast.Module(body, [])

    def as_saved(self) -> bytes:
        """The notebook's file, with these cells."""
        pairs = zip(self.cells, self.saved_cells, strict=True)
        changed = {cell.cell or 0: cell.text for cell, saved in pairs if cell != saved}
        return with_sources(self.saved, changed) if changed else self.saved

    def cell_line(self, line: int) -> tuple[int, int]:
        """The cell that holds a line of `text`, and the line's number there."""
        cell = max(number for number, before in self.lines_before.items() if before < max(line, 1))
        return cell, line - self.lines_before[cell]

    def in_text(self, location: Location) -> Location:
        """A location in a cell, as one in `text`. Any other is given back."""
        if location.path != self.path or location.cell is None or location.cell not in self.lines_before:
            return location
        shift = self.lines_before[location.cell]
        return replace(location, line=location.line + shift, end_line=location.end_line + shift, cell=None)

    def in_cell(self, location: Location) -> Location:
        """The reverse of `in_text`."""
        if location.path != self.path or location.cell is not None:
            return location
        cell, line = self.cell_line(location.line)
        return replace(location, line=line, end_line=location.end_line - location.line + line, cell=cell)
