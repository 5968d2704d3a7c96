"""A flow as tables for a terminal. Its own characters are all ASCII, and every mark has a word beside it."""

import re
import shutil
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from torchsan.findings.formats.escape import inert, inert_lines, width
from torchsan.findings.formats.layout import Row, Style
from torchsan.findings.formats.text import paint
from torchsan.flow import wording
from torchsan.flow.model import BackwardCall, Flow, LossTerm
from torchsan.flow.wording import Tone, Verdict

Cell = tuple[Style, str]

_STYLES: dict[Tone, Style] = {"good": "hint", "cut": "error", "lost": "warning", "idle": "related"}
_NARROWEST, _WIDEST = 30, 140
_NARROWEST_COLUMN = 14
_GAP = "  "
_BREAKS = re.compile(r".*\S(?= )"), re.compile(r".*(?:[/(,](?=.)|.(?=\.))")


def render(flow: Flow, color: bool = False, columns: int | None = None) -> str:
    """`columns` is the terminal's width."""
    columns = min(max(columns or shutil.get_terminal_size((120, 24)).columns, _NARROWEST), _WIDEST)
    rows: list[Row] = []
    for number, call in enumerate(flow.backwards, 1):
        rows += [*_backward(flow, number, call, columns), []]
    if flow.modules:
        rows += [*_modules(flow, columns), []]
    if concerns := wording.concerns(flow):
        rows += [*(row for each in concerns for row in _paragraph([("warning", "!"), ("plain", each)], columns)), []]
    for message in (*wording.caveats(flow), wording.headline(flow)):
        first, *others = inert_lines(message)
        rows += _paragraph([("plain", f"torchsan: {first}")], columns)
        rows += [[("plain", _GAP + line)] for line in others]
    return paint(rows, color)


def _backward(flow: Flow, number: int, call: BackwardCall, columns: int) -> Iterator[Row]:
    title: list[Cell] = [("frame", f"backward {number}:"), ("strong", call.text)]
    yield from _paragraph([*title, ("plain", f"({wording.where_called(flow, call)})")], columns)
    if call.error:
        yield from _paragraph([("error", "raised:"), ("plain", call.error)], columns, indent=2)
    tables = [list(_paths(flow, call, term)) for term in call.terms]
    widths = _widths([cells for table in tables for cells in table], columns - 4)
    for term, table in zip(call.terms, tables, strict=True):
        yield from _paragraph([("strong", term.text), ("plain", f"({wording.where_made(call, term)})")], columns, 2)
        if not table:
            yield from _paragraph([("warning", "reaches no parameter")], columns, indent=4)
        for cells in table:
            yield from _table_row(cells, widths, columns, indent=4)


def _paths(flow: Flow, call: BackwardCall, term: LossTerm) -> Iterator[list[Cell]]:
    def cells(arrow: str, module: str, verdict: Verdict) -> list[Cell]:
        return [("plain", f"{arrow} {module}"), (_STYLES[verdict.tone], verdict.word), ("plain", verdict.reason)]

    for gradient in call.gradients:
        if gradient.module in term.reaches:
            yield cells("-->", gradient.module, wording.verdict_on(flow, gradient))
    for module in dict.fromkeys(module for cut in term.cuts for module in cut.modules):
        places = wording.listed([wording.where_cut(cut) for cut in term.cuts if module in cut.modules])
        is_reached = module in term.reaches
        yield cells(
            "-x-", module, Verdict("idle", "partly cut", places) if is_reached else Verdict("cut", "cut", places)
        )


def _modules(flow: Flow, columns: int) -> Iterator[Row]:
    table: list[list[Cell]] = [[("frame", title) for title in ("module", "size", "optimizer", "status")]]
    for group in flow.modules:
        verdict, contents = wording.verdict_on_module(flow, group), wording.contents_of(group)
        table.append(
            [
                ("plain", f"{group.name} ({contents})" if contents else group.name),
                ("plain", wording.size_of(group.elements)),
                ("plain", wording.optimizers_of(flow, group)),
                (_STYLES[verdict.tone], f"{verdict.word}{' ' if group.status == 'trained' else ': '}{verdict.reason}"),
            ]
        )
    widths = _widths(table, columns)
    for cells in table:
        yield from _table_row(cells, widths, columns, indent=0)


def _widths(table: Sequence[Sequence[Cell]], columns: int) -> list[int] | None:
    """The widest columns give way first. None if they cannot stand side by side."""
    widths = [max(width(inert(text)) for _, text in column) for column in zip(*table, strict=True)]
    while sum(widths) + len(_GAP) * (len(widths) - 1) > columns:
        if max(widths) <= _NARROWEST_COLUMN:
            return None
        widths[widths.index(max(widths))] -= 1
    return widths


def _table_row(cells: list[Cell], widths: list[int] | None, columns: int, indent: int) -> Iterator[Row]:
    if widths is None:
        yield from _paragraph(cells[:1], columns, indent)
        yield from _paragraph(cells[1:], columns, indent + 4)
        return
    wrapped_cells = [_hanging(inert(text), most) for (_, text), most in zip(cells, widths, strict=True)]
    for lines in zip_longest(*wrapped_cells, fillvalue=""):
        row: Row = []
        padding = " " * indent
        for (style, _), line, most in zip(cells, lines, widths, strict=True):
            if line:
                row += [("plain", padding), (style, line)]
                padding = ""
            padding += " " * (most - width(line)) + _GAP
        yield row


def _hanging(text: str, columns: int) -> list[str]:
    """Later lines are indented, so that they do not pass for a row of their own."""
    first = "".join(wrapped(text, columns)[:1])
    return [first, *(_GAP + line for line in wrapped(text[len(first) :].lstrip(), columns - len(_GAP)))]


def _paragraph(cells: list[Cell], columns: int, indent: int = 0) -> Iterator[Row]:
    """The cells one after another. Later lines are indented further."""
    row: Row = []
    used = 0
    for style, text in cells:
        for line in wrapped(inert(text), columns - indent - 2):
            if row and used + 1 + width(line) > columns:
                yield row
                row, used = [("plain", " " * (indent + 2)), (style, line)], indent + 2 + width(line)
            else:
                space = " " if row else " " * indent
                row, used = [*row, ("plain", space), (style, line)], used + len(space) + width(line)
    yield row


def wrapped(text: str, columns: int) -> list[str]:
    """Lines of at most so many columns. They break at a space, or else at punctuation, or else anywhere."""
    lines = []
    while width(text) > columns:
        end = next(at for at in range(1, len(text) + 1) if width(text[: at + 1]) > columns)
        breaks = (found.end() for pattern in _BREAKS if (found := pattern.match(text, 0, end + 1)))
        end = next((each for each in breaks if each > end // 3 or width(text[each:].lstrip()) <= columns), end)
        lines.append(text[:end])
        text = text[end:].lstrip()
    return [*lines, text] if text else lines
