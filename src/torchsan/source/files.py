"""Reads Python files and notebooks as people save them."""

import ast
import codecs
import contextlib
import io
import os
import re
import stat
import tokenize
import warnings
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torchsan.source.location import Location
from torchsan.source.paths import shown

MAX_SOURCE_BYTES = 10 * 2**20
MAX_NOTEBOOK_BYTES = 200 * 2**20  # most of a large notebook is pictures

# Not str.splitlines: Python does not end a line at a form feed or at U+2028.
_LINE_END = re.compile(r"\r\n|\r|\n")

StrPath = str | os.PathLike[str]


class SourceError(Exception):
    """A file cannot be read, parsed or written. The message is one line, and starts with the path."""

    def __init__(self, path: str, reason: str, *, cell: int | None = None, line: int | None = None) -> None:
        super().__init__(path, reason)
        self.path, self.reason, self.cell, self.line = path, reason, cell, line

    def __str__(self) -> str:
        cell = f":cell {self.cell}" if self.cell else ""
        line = f":{self.line}" if self.line else ""
        return f"{shown(self.path)}{cell}{line}: {self.reason}"


@dataclass(frozen=True)
class Source:
    """A Python file, or one code cell of a notebook. `text` has the line ends that were saved, and no BOM."""

    path: str
    text: str
    encoding: str = "utf-8"
    """`utf-8-sig` for a file with a BOM, so that `text.encode(encoding)` gives the file again."""
    cell: int | None = None
    """The cell's place among all cells of the notebook, from 1."""

    @cached_property
    def lines(self) -> list[str]:
        """The lines, without their ends."""
        return split_lines(self.text)

    @cached_property
    def newline(self) -> str:
        first = _LINE_END.search(self.text)
        return first[0] if first else "\n"

    def parse(self) -> ast.Module:
        """The syntax tree, or SourceError. In a cell, IPython's magics parse as harmless statements."""
        try:
            with quiet_compiler():
                if self.cell is not None:
                    from torchsan.source.magics import parse_cell

                    return parse_cell(self.lines)
                return ast.parse(_LINE_END.sub("\n", self.text) if "\r" in self.text else self.text)
        except SyntaxError as error:
            raise SourceError(self.path, f"syntax error: {error.msg}", cell=self.cell, line=error.lineno) from None
        except (RecursionError, MemoryError):
            raise SourceError(self.path, "nested too deeply for Python's parser", cell=self.cell) from None
        except ValueError as error:
            raise SourceError(self.path, f"not Python source: {error}", cell=self.cell) from None

    def location(self, node: ast.expr | ast.stmt | ast.keyword, function: str | None = None) -> Location:
        end_line = node.end_lineno or node.lineno
        start = character_column(self.lines[node.lineno - 1], node.col_offset)
        end = character_column(self.lines[end_line - 1], node.end_col_offset or 0)
        return Location(self.path, node.lineno, start, end_line, end, function, self.cell)

    def offset(self, line: int, column: int) -> int:
        """The index into `text` of a line and a character column, both from 1."""
        return self._line_starts[line - 1] + column - 1

    def line_at(self, offset: int) -> int:
        """The number of the line that holds this index into `text`."""
        return bisect_right(self._line_starts, offset)

    def span(self, where: ast.expr | ast.stmt | ast.keyword | Location) -> tuple[int, int]:
        """The slice of `text` that a node or a location covers."""
        place = where if isinstance(where, Location) else self.location(where)
        return self.offset(place.line, place.column), self.offset(place.end_line, place.end_column)

    def text_of(self, where: ast.expr | ast.stmt | ast.keyword | Location) -> str:
        start, end = self.span(where)
        return self.text[start:end]

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(end.end() for end in _LINE_END.finditer(self.text))]


def read(path: StrPath) -> list[Source]:
    """The file, or each Python cell if it is a notebook."""
    return read_notebook(path) if is_notebook(path) else [read_source(path)]


def read_source(path: StrPath) -> Source:
    """A Python file, decoded as Python would: by its BOM or coding line, else as UTF-8."""
    path = os.path.abspath(path)
    data = _read_bytes(path, MAX_SOURCE_BYTES)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise SourceError(path, "saved as UTF-16, which Python cannot run; save it as UTF-8")
    if b"\0" in data:
        raise SourceError(path, "a binary file, not Python source")
    # Only the ASCII of the first lines can name an encoding; what else they hold is judged below.
    head = re.sub(rb"\r\n?", b"\n", data[:4096])
    bom = codecs.BOM_UTF8 if head.startswith(codecs.BOM_UTF8) else b""
    head = bom + head.removeprefix(bom).decode("ascii", "ignore").encode()
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(head).readline)
        return Source(path, data.decode(encoding), encoding)
    except UnicodeDecodeError as error:
        raise _undecodable(path, error, "save it as UTF-8, or name its encoding in a `# coding:` line") from None
    except (SyntaxError, LookupError, UnicodeError) as error:
        raise SourceError(path, f"its coding line is wrong: {error}") from None


def read_notebook(path: StrPath, *, must_be_python: bool = False) -> list[Source]:
    """The code cells of a notebook. If its language is not Python: none, or with `must_be_python` an error."""
    import json

    path = os.path.abspath(path)
    text = read_text(path, MAX_NOTEBOOK_BYTES)
    try:
        notebook = json.loads(text)
    except json.JSONDecodeError as error:
        reason = f"not valid JSON: {error.msg}" if text.strip() else "the file is empty"
        raise SourceError(path, f"not a notebook: {reason}", line=error.lineno) from None
    except (RecursionError, ValueError):
        raise SourceError(path, "not a notebook: its JSON is nested too deeply or has a number too long") from None
    try:
        metadata = notebook.get("metadata") or {}
        language = (metadata.get("language_info") or {}).get("name")
        language = language or (metadata.get("kernelspec") or {}).get("language") or "python"
        cells = [
            Source(path, "".join(cell["source"]), cell=number)
            for number, cell in enumerate(notebook["cells"], 1)
            if cell["cell_type"] == "code"
        ]
        if "python" in language.lower():
            return cells
        if must_be_python:
            raise SourceError(path, f"a notebook in {language}, not in Python")
        return []
    except (AttributeError, KeyError, TypeError):
        raise SourceError(path, "not a notebook of format 4: it needs cells, each with cell_type and source") from None


def read_text(path: str, limit: int = MAX_SOURCE_BYTES) -> str:
    """A JSON or TOML file: UTF-8, or whichever Unicode encoding its BOM names."""
    data = _read_bytes(path, limit)
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise _undecodable(path, error, "save it as UTF-8") from None


def is_notebook(path: StrPath) -> bool:
    return os.fspath(path).lower().endswith(".ipynb")


def split_lines(text: str) -> list[str]:
    lines = _LINE_END.split(text)
    return lines if lines[-1] else lines[:-1]


def character_column(line: str, byte_offset: int) -> int:
    """The character column, from 1, of an `ast` offset, which counts UTF-8 bytes from 0."""
    if line.isascii():
        return byte_offset + 1
    return len(line.encode(errors="replace")[:byte_offset].decode(errors="ignore")) + 1


@contextlib.contextmanager
def quiet_compiler() -> Iterator[None]:
    """Drop the warnings of parsing, such as those about invalid escapes.

    Not `catch_warnings`: that makes Python forget what it has warned of, so a watched program would warn again.
    """
    filters: Any = warnings.filters
    ours = [("ignore", None, category, None, 0) for category in (SyntaxWarning, DeprecationWarning)]
    filters[:0] = ours
    try:
        yield
    finally:
        for entry in ours:
            with contextlib.suppress(ValueError):  # another thread has reset them
                filters.remove(entry)


def _read_bytes(path: str, limit: int) -> bytes:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # reading a pipe or a device might never end
            raise SourceError(path, "a folder, not a file" if stat.S_ISDIR(status.st_mode) else "not a regular file")
        if status.st_size > limit:
            raise SourceError(path, f"larger than the limit of {limit // 2**20} MiB")
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise SourceError(path, f"cannot be read: {error.strerror}") from None


def _undecodable(path: str, error: UnicodeDecodeError, advice: str) -> SourceError:
    line = error.object.count(b"\n", 0, error.start) + 1
    return SourceError(path, f"byte 0x{error.object[error.start]:02x} is not {error.encoding}; {advice}", line=line)
