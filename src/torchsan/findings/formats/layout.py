"""Lays a finding out in the style of a compiler, as rows of styled text for the terminal and for HTML to paint."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from torchsan.findings.finding import Finding
from torchsan.findings.formats.escape import inert, inert_characters, inert_lines, width
from torchsan.findings.formats.repository import from_root
from torchsan.findings.registry import severity_of
from torchsan.source.files import is_notebook
from torchsan.source.lines import lines_at
from torchsan.source.location import Location
from torchsan.source.paths import shown

Style = Literal["plain", "strong", "frame", "error", "warning", "hint", "related"]
Row = list[tuple[Style, str]]

NEARBY = 2  # at most this many unmarked lines lie between two marks of one snippet
SPAN_HEAD, SPAN_TAIL = 3, 1  # the lines shown of a long range
MAX_LINE = 160  # characters shown of a line of source
MAX_MESSAGE = 600  # and of a line of a message, which may quote source
MAX_MESSAGE_LINES = 20


@dataclass(frozen=True, slots=True)
class _Mark:
    """A range of source that is underlined, with the words that follow the underline."""

    location: Location
    label: str
    style: Style

    @property
    def lines(self) -> Sequence[int]:
        every = range(self.location.line, max(self.location.line, self.location.end_line) + 1)
        return every if len(every) <= SPAN_HEAD + SPAN_TAIL + 1 else [*every[:SPAN_HEAD], *every[-SPAN_TAIL:]]


class Layout:
    """The rows of one finding. A picture goes between `head` and `foot`."""

    def __init__(self, finding: Finding) -> None:
        self._finding = finding
        self._severity = level_of(finding)
        self._marks = [_Mark(finding.location, finding.label, self._severity)]
        self._marks += dict.fromkeys(_Mark(other.location, other.message, "related") for other in finding.related)
        self._margin = " " * max(len(str(mark.lines[-1])) for mark in self._marks)

    def head(self) -> Iterator[Row]:
        """The headline and the marked source."""
        yield self._headline()
        for number, marks in enumerate(_snippets(self._marks)):
            if number:
                yield self.gutter()
            arrow = ":::" if number else "-->"
            yield [("frame", f"{self._margin}{arrow} "), ("plain", place(marks[0].location, function=True))]
            if not number:
                yield self.gutter()
            yield from self._snippet(marks)

    def foot(self) -> Iterator[Row]:
        """The notes and the advice."""
        return self._remark_rows(remarks(self._finding))

    def brief(self) -> Iterator[Row]:
        """How a hint is shown: the headline, the place and the first help, without the source."""
        finding = self._finding
        yield self._headline()
        where = place(finding.location, function=True)
        if seen := sightings(finding):
            where += f" (seen {seen})"
        yield [("frame", f"{self._margin}--> "), ("plain", where)]
        yield from self._remark_rows(("help", advice) for advice in finding.help[:1])

    def _headline(self) -> Row:
        title = f"{self._severity}[{inert(self._finding.kind)}]"
        return [(self._severity, title), ("strong", f": {_as_one_line(self._finding.message)}")]

    def _remark_rows(self, titled: Iterable[tuple[str, str]]) -> Iterator[Row]:
        for title, text in titled:
            first, *rest = _as_lines(text)
            yield [("frame", f"{self._margin} = "), ("strong", f"{title}: "), ("plain", first)]
            for line in rest:
                yield [("plain", f"{self._margin}   {' ' * len(title)}  {line}".rstrip())]

    def gutter(self, *content: tuple[Style, str], line: int | None = None) -> Row:
        bar = f"{line or '':>{len(self._margin)}} |"
        return [("frame", bar), ("plain", " "), *content] if any(text for _, text in content) else [("frame", bar)]

    def _snippet(self, marks: list[_Mark]) -> Iterator[Row]:
        source = lines_at(marks[0].location)
        quotable = [mark for mark in marks if 0 < mark.lines[0] <= mark.lines[-1] <= len(source)]
        numbers = sorted({number for mark in quotable for number in mark.lines})
        for before, number in zip([None, *numbers], numbers, strict=False):
            between = range(number if before is None else before + 1, number)
            if len(between) > NEARBY:
                yield [("frame", "...")]
            else:
                for filler in between:
                    yield from self._line(filler, source[filler - 1], [])
            yield from self._line(number, source[number - 1], [mark for mark in quotable if number in mark.lines])
        for mark in marks:
            if mark not in quotable and mark.label:
                yield self.gutter((mark.style, f"line {mark.location.line}: {_as_one_line(mark.label)}"))

    def _line(self, number: int, text: str, marks: list[_Mark]) -> Iterator[Row]:
        """A line of source, and under it a row for each mark."""
        text = text.rstrip()
        spans = [_part_on_line(mark.location, number, text) for mark in marks]
        left = 0
        if len(text) > MAX_LINE and spans and spans[0][1] > MAX_LINE:
            left = max(0, min(spans[0][0] - MAX_LINE // 4, len(text) - MAX_LINE))
        cells = inert_characters(text[left : left + MAX_LINE])
        if left:
            cells[0] = "..."
        if len(text) > left + MAX_LINE:
            cells[-1] = "..."
        yield self.gutter(("plain", "".join(cells)), line=number)
        # Left to right, and the inner of two nested ranges first, which is the order in which they ran.
        for (start, end), mark in sorted(zip(spans, marks, strict=True), key=lambda pair: (pair[0][1], -pair[0][0])):
            label = _as_one_line(mark.label) if number == mark.lines[-1] else ""
            if not text and not label:
                continue
            start = max(0, min(start - left, len(cells) - 1))
            length = max(1, width("".join(cells[start : max(0, end - left)])))
            rule = ("-" if mark.style == "related" else "^") * length
            yield self.gutter(("plain", " " * width("".join(cells[:start]))), (mark.style, f"{rule} {label}".rstrip()))


def level_of(finding: Finding) -> Literal["error", "warning", "hint"]:
    """The word before its headline."""
    return "hint" if finding.is_hint else severity_of(finding.kind)


def place(location: Location, *, function: bool = False, root: str | None = None) -> str:
    """`model.py:19:9`, `notes.ipynb:cell 3:2:1`, or `Cell In[3]:2:1` in a running IPython."""
    where = shown(location.path) if root is None else from_root(location.path, root)
    if location.cell is not None:
        where = f"{where}:cell {location.cell}" if is_notebook(where) else f"Cell In[{location.cell}]"
    inside = f", in {location.function}" if function and location.function else ""
    return inert(f"{where}:{location.line}:{location.column}{inside}")


def remarks(finding: Finding) -> Iterator[tuple[str, str]]:
    """Each note and each piece of advice, with its title. The text is not yet inert."""
    if finding.module:
        yield "note", f"inside {finding.module}"
    for note in finding.notes:
        yield "note", note
    if seen := sightings(finding):
        yield "note", f"seen {seen}"
    for advice in finding.help:
        yield "help", advice


def sightings(finding: Finding) -> str:
    """`3 times on ranks 0, 1`; empty for one sighting in a lone process."""
    times = f"{finding.count:,} times" if finding.count > 1 else ""
    if not finding.ranks:
        return times
    noun = "ranks" if len(finding.ranks) > 1 else "rank"
    return f"{times} on {noun} {', '.join(map(str, finding.ranks))}".lstrip()


def _snippets(marks: list[_Mark]) -> list[list[_Mark]]:
    """The marks in groups that are near each other. Groups and their members keep the order given."""
    groups: list[list[_Mark]] = []
    for mark in marks:
        near = [group for group in groups if any(_are_near(mark.location, other.location) for other in group)]
        if not near:
            groups.append([mark])
            continue
        near[0][:] = sorted([mark, *(other for group in near for other in group)], key=marks.index)
        groups = [group for group in groups if not any(group is merged for merged in near[1:])]
    return groups


def _are_near(a: Location, b: Location) -> bool:
    return (a.path, a.cell) == (b.path, b.cell) and max(a.line - b.end_line, b.line - a.end_line) <= NEARBY + 1


def _part_on_line(location: Location, number: int, text: str) -> tuple[int, int]:
    start = location.column - 1 if number == location.line else len(text) - len(text.lstrip())
    return start, location.end_column - 1 if number == location.end_line else len(text)


def _as_one_line(text: str) -> str:
    return _clipped(inert(" ".join(line.strip() for line in text.split("\n"))))


def _as_lines(text: str) -> list[str]:
    lines = [_clipped(line) for line in inert_lines(text)]
    return lines if len(lines) <= MAX_MESSAGE_LINES else [*lines[: MAX_MESSAGE_LINES - 1], "..."]


def _clipped(line: str) -> str:
    return line if len(line) <= MAX_MESSAGE else f"{line[: MAX_MESSAGE * 3 // 4]} ... {line[-MAX_MESSAGE // 5 :]}"
