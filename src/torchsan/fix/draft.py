"""The user's files with some edits made, in memory."""

from __future__ import annotations

import difflib
import hashlib
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from torchsan.findings.finding import Finding
from torchsan.fix.trial.record import Line
from torchsan.source.edits import Edit, apply_edits, file_contents
from torchsan.source.files import Source, SourceError, is_notebook, read_source
from torchsan.source.joined_notebook import JoinedNotebook
from torchsan.source.location import Location
from torchsan.source.paths import shown
from torchsan.syntax.code import Change


class Originals:
    """The user's files as `fix` first read them. From then on the runs get that text, whatever happens on disk."""

    def __init__(self) -> None:
        self.sources: dict[str, Source] = {}
        self.hashes: dict[str, bytes] = {}
        """The hash of each of the user's files, as it first ran."""

    def source(self, path: str) -> Source:
        if path not in self.sources:
            source = JoinedNotebook.read(path) if is_notebook(path) else read_source(path)
            if self.hashes.get(path) not in (None, hashlib.sha256(file_contents(source, source.text)).digest()):
                raise SourceError(path, "changed since it was read, so it was left alone")
            self.sources[path] = source
        return self.sources[path]


@dataclass(frozen=True)
class Draft:
    """One version of the program: the user's files with some edits made, in memory. It never changes."""

    originals: Originals = field(default_factory=Originals)
    texts: dict[str, str] = field(default_factory=dict)
    """The text of each edited file, by its real path."""

    @property
    def identity(self) -> frozenset[tuple[str, str]]:
        return frozenset(self.texts.items())

    def source(self, path: str) -> Source:
        original = self.originals.source(path)
        return replace(original, text=self.texts[path]) if path in self.texts else original

    def files(self) -> dict[str, bytes]:
        return {path: file_contents(source := self.source(path), source.text) for path in self.originals.sources}

    def notebook(self, path: str) -> JoinedNotebook | None:
        source = self.source(path) if path in self.originals.sources else None
        return source if isinstance(source, JoinedNotebook) else None

    def place(self, line: Line) -> str:
        """`train.py:7`, or `train.ipynb:cell 3:2`."""
        if notebook := self.notebook(line.path):
            cell, number = notebook.cell_line(line.number)
            return f"{shown(line.path)}:cell {cell}:{number}"
        return f"{shown(line.path)}:{line.number}"

    def edited(self, changes: Iterable[Change]) -> Draft | None:
        """None if the changes collide, or do not give Python that the file's encoding can hold."""
        changes, texts = list(changes), dict(self.texts)
        try:
            for path in {change.path for change in changes}:
                source = self.source(path)
                texts[path] = apply_edits(source, [change.edit for change in changes if change.path == path])
                texts[path].encode(source.encoding)
                replace(source, text=texts[path]).parse()
        except (ValueError, SourceError):
            return None
        originals = self.originals
        return Draft(originals, {path: text for path, text in texts.items() if text != originals.source(path).text})

    def blocks(self, other: Draft, path: str) -> list[ChangedLines]:
        """Where the other draft's lines differ from these."""
        if self.texts.get(path) == other.texts.get(path):
            return []
        return _blocks(tuple(self.source(path).lines), tuple(other.source(path).lines))

    def changes_to(self, other: Draft) -> list[Change]:
        """The changes, of whole lines, that make the other draft of this one."""
        changes = []
        for path in sorted(self.texts.keys() | other.texts.keys()):
            old, new = self.source(path), other.source(path)
            if old.text != new.text:
                for block in self.blocks(other, path):
                    start, end = _offsets(old, block.old)
                    changes.append(Change(path, Edit(start, end, new.text[slice(*_offsets(new, block.new))])))
        return changes

    def changed_lines(self, other: Draft) -> frozenset[Line]:
        """The other draft's lines that this one does not have."""
        paths = self.texts.keys() | other.texts.keys()
        return frozenset(Line(path, at) for path in paths for block in self.blocks(other, path) for at in block.new)

    def lines_in(self, other: Draft, line: Line) -> tuple[list[Line], bool]:
        """What has become of a line in the other draft, and whether it is unchanged."""
        shift = 0
        for block in self.blocks(other, line.path):
            if line.number in block.old:
                return [Line(line.path, at) for at in block.new], False
            if line.number >= block.old.stop:
                shift = block.new.stop - block.old.stop
        return [Line(line.path, line.number + shift)], True

    def original_line(self, line: Line) -> Line:
        """Where a line of this draft stands in the unedited file."""
        return next(iter(self.lines_in(Draft(self.originals), line)[0]), line)

    def without(self, before: Draft, after: Draft) -> Draft | None:
        """This draft with an earlier step taken back. None if later steps changed the same lines."""
        changes = []
        for path in before.texts.keys() | after.texts.keys():
            old, now = before.source(path), self.source(path)
            for block in before.blocks(after, path):
                places = [after.lines_in(self, Line(path, at)) for at in block.new or [block.new.start]]
                numbers = [lines[0].number for lines, is_same in places if is_same]
                if len(numbers) < len(places) or numbers[-1] - numbers[0] >= len(numbers):
                    return None
                start, end = _offsets(now, range(numbers[0], numbers[0] + len(block.new)))
                changes.append(Change(path, Edit(start, end, old.text[slice(*_offsets(old, block.old))])))
        return self.edited(changes)


class ChangedLines(NamedTuple):
    """A run of lines that differs between two drafts, by its line numbers in each."""

    old: range
    new: range


def relocated(finding: Finding, convert: Callable[[Location], Location]) -> Finding:
    related = [replace(each, location=convert(each.location)) for each in finding.related]
    return replace(finding, location=convert(finding.location), related=related)


def line_at(location: Location) -> Line:
    return Line(os.path.realpath(location.path), location.line)


def _offsets(source: Source, lines: range) -> tuple[int, ...]:
    return tuple(
        source.offset(at, 1) if at <= len(source.lines) else len(source.text) for at in (lines.start, lines.stop)
    )


@lru_cache(maxsize=256)
def _blocks(old: tuple[str, ...], new: tuple[str, ...]) -> list[ChangedLines]:
    steps = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    return [ChangedLines(range(a + 1, b + 1), range(c + 1, d + 1)) for tag, a, b, c, d in steps if tag != "equal"]
