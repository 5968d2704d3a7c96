"""Findings for a terminal or a log."""

import os
from collections.abc import Iterable
from typing import TextIO

from torchsan.findings.contents import ReportContents
from torchsan.findings.finding import Finding
from torchsan.findings.formats.escape import inert, inert_lines
from torchsan.findings.formats.layout import Layout, Row

_COLORS = {
    "strong": "bold",
    "frame": "bold blue",
    "error": "bold red",
    "warning": "bold yellow",
    "hint": "bold green",
    "related": "cyan",
}


def render_text(finding: Finding, color: bool = False) -> str:
    """One finding in the style of a compiler, or a hint in brief, with no line end after it."""
    layout = Layout(finding)
    if finding.is_hint:
        return paint(layout.brief(), color)
    rows = list(layout.head())
    if finding.picture is not None:
        rows += [layout.gutter(("plain", inert(line).rstrip())) for line in ["", *finding.picture.text(), ""]]
    return paint([*rows, *layout.foot()], color)


def render_report(report: ReportContents, color: bool = False) -> str:
    parts = [render_text(finding, color) for finding in report.findings_and_hints]
    return "\n\n".join([*parts, *caveats(report), f"torchsan: {totals(report)}"])


def caveats(report: ReportContents) -> list[str]:
    """A message for each reason why findings may be missing."""
    return [*map(render_fault, report.faults), *map(render_uncovered, report.uncovered)]


def render_fault(fault: str) -> str:
    lines = ["torchsan: a fault in torchsan itself, not in your program; findings may be missing:"]
    return "\n  ".join(lines + inert_lines(fault.rstrip()))


def render_uncovered(gap: str) -> str:
    return f"torchsan: not covered: {inert(gap)}"


def totals(report: ReportContents) -> str:
    """Such as `no findings, 2 hints`."""
    text = counted(len(report.findings), "finding") if report.findings else "no findings"
    if report.hints:
        text += f", {counted(len(report.hints), 'hint')}"
        if report.settings.strict:
            text += "; under strict, hints count as findings"
    return text


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def byte_size(size: float) -> str:
    if size < 1024:
        return counted(int(size), "byte")
    for unit in ("KiB", "MiB", "GiB"):
        size /= 1024
        if size < 1024:
            return f"{size:.1f} {unit}"
    return f"{size / 1024:,.1f} TiB"


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def wants_color(stream: TextIO | None) -> bool:
    """Whether the stream is a terminal whose owner has not asked for plain text."""
    try:
        is_terminal = stream is not None and stream.isatty()
    except (AttributeError, ValueError):  # a home-made or closed stream
        return False
    return is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def paint(rows: Iterable[Row], color: bool) -> str:
    if not color:
        return "\n".join("".join(text for _, text in row) for row in rows)
    from rich.style import Style

    return "\n".join(
        "".join(Style.parse(_COLORS.get(style, "none")).render(text) for style, text in row) for row in rows
    )
