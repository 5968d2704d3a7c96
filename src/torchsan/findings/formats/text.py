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
    sampled = [f"torchsan: {line}" for line in sample_lines(report)]
    return [*map(render_fault, report.faults), *map(render_uncovered, report.uncovered), *sampled]


def sample_lines(report: ReportContents) -> list[str]:
    """How much `--sample` has watched, and why that is far from what was asked for, if it is."""
    sample = report.sample
    if sample is None or not sample.seconds:
        return []
    if sample.is_whole:
        extent = f"all of the {duration(sample.seconds)}"
    else:
        percent = min(100 * sample.watched_seconds / sample.seconds, 99)
        extent = f"{percent:.2g}% of the time ({duration(sample.watched_seconds)} of {duration(sample.seconds)}): "
        extent += f"the start and {counted(sample.windows, 'window')}"
        if sample.backward_passes:
            extent += f", with {sample.watched_backward_passes:,} of {counted(sample.backward_passes, 'step')}"
    return [f"--sample watched {extent}", *([inert(sample.delay)] if sample.delay else [])]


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
    if report.sample is not None and not report.sample.is_whole:
        text += " in what was watched"
    if report.hints and report.settings.strict:
        text += "; under strict, hints count as findings"
    return text


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def duration(seconds: float) -> str:
    if seconds < 600:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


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
