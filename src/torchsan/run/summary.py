"""The last lines of a run. The findings themselves were shown as they came, and the hints are shown here."""

from collections.abc import Iterator

from torchsan.findings.formats.escape import inert
from torchsan.findings.formats.layout import place, sightings
from torchsan.findings.formats.text import byte_size, caveats, counted, render_text, shortened, totals
from torchsan.findings.report import Report
from torchsan.source.lines import lines_at
from torchsan.source.location import Location

MAX_ROWS = 10
MAX_QUOTE = 60


def summarize(report: Report, *, remark: str = "", rank: int | None = None, color: bool = False) -> str:
    who = "torchsan:" if rank is None else f"torchsan: rank {rank}:"
    lines = [render_text(hint, color) + "\n" for hint in report.hints]
    lines += caveats(report)
    if report.protected is not None:
        lines += _protected(who, report.protected)
    lines.append(f"{who} {totals(report)}" + (f" ({remark})" if remark else ""))
    lines += _table([(place(found.location), inert(found.kind), sightings(found)) for found in report.findings])
    if reported := report.findings_and_hints:
        lines.append(f"`torchsan explain {inert(reported[0].kind)}` gives the cause and the cures")
    return "\n".join(lines)


def _protected(who: str, entries: list[tuple[Location, int, int]]) -> Iterator[str]:
    if not entries:
        yield f"{who} no write needed protecting"
        return
    total = byte_size(sum(size for *_, size in entries))
    yield f"{who} protected {counted(len(entries), 'line')}, copying {total} in all"
    largest = sorted(entries, key=lambda entry: -entry[2])
    yield from _table(
        [(place(at), counted(count, "write"), byte_size(size), _quote(at)) for at, count, size in largest]
    )


def _table(rows: list[tuple[str, ...]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows[:MAX_ROWS], strict=True)]
    for row in rows[:MAX_ROWS]:
        yield "".join(f"  {cell:{width}}" for cell, width in zip(row, widths, strict=True)).rstrip()
    if len(rows) > MAX_ROWS:
        yield f"  and {len(rows) - MAX_ROWS:,} more"


def _quote(location: Location) -> str:
    return shortened(inert("".join(lines_at(location)[location.line - 1 : location.line]).strip()), MAX_QUOTE)
