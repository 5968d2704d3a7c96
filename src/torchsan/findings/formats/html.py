"""Findings for a notebook. Styles are inline, since notebooks strip style sheets from output."""

from collections.abc import Iterable
from html import escape

from torchsan.findings.contents import ReportContents
from torchsan.findings.finding import Finding
from torchsan.findings.formats.layout import Layout, Row, level_of
from torchsan.findings.formats.text import caveats, totals

# Text keeps the page's own colour, and the accents are mid-tones that can be read on white and on black.
_ACCENTS = {"error": "#e5484d", "warning": "#b87400", "hint": "#2b9a66", "related": "#2f81e0"}
_STYLES = {
    "strong": "font-weight:bold",
    "frame": "opacity:.65",
    "error": f"color:{_ACCENTS['error']};font-weight:bold",
    "warning": f"color:{_ACCENTS['warning']};font-weight:bold",
    "hint": f"color:{_ACCENTS['hint']};font-weight:bold",
    "related": f"color:{_ACCENTS['related']}",
}
_PRE = "margin:0;padding:0;border:0;background:none;color:inherit;font-family:monospace;line-height:1.35"


def render_html(finding: Finding) -> str:
    layout = Layout(finding)
    if finding.is_hint:
        parts = [_block(layout.brief(), wrap=True)]
    else:
        headline, *source = layout.head()
        parts = [_block([headline], wrap=True), _block(source, wrap=False)]
        if finding.picture is not None:
            parts.append(f'<div style="margin:.5em 0 .5em 2.5em">{finding.picture.html()}</div>')
        parts.append(_block(layout.foot(), wrap=True))
    accent = _ACCENTS[level_of(finding)]
    box = f"margin:.5em 0;padding:.5em .8em;border-left:3px solid {accent};background:rgba(128,128,128,.08)"
    return f'<div class="torchsan-finding" style="{box};text-align:left">{"".join(parts)}</div>'


def render_report(report: ReportContents) -> str:
    closing = [*caveats(report), f"torchsan: {totals(report)}"]
    parts = [*map(render_html, report.findings_and_hints), _block([[("plain", text)] for text in closing], wrap=True)]
    return f'<div class="torchsan-report">{"".join(parts)}</div>'


def _block(rows: Iterable[Row], *, wrap: bool) -> str:
    def span(style: str, text: str) -> str:
        return f'<span style="{_STYLES[style]}">{escape(text)}</span>' if style in _STYLES else escape(text)

    # Marked source must not wrap, or the marks would leave their columns.
    flow = "white-space:pre-wrap" if wrap else "white-space:pre;overflow-x:auto"
    body = "\n".join("".join(span(*piece) for piece in row) for row in rows)
    return f'<pre style="{_PRE};{flow}">{body}</pre>' if body else ""
