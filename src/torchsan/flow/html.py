"""A flow as HTML: a page that needs no other file, and the same for a notebook. It has no script."""

from collections.abc import Iterator
from html import escape

from torchsan.findings.formats.escape import inert, inert_lines
from torchsan.flow import wording
from torchsan.flow.diagram import COLORS, MARKS, MONOSPACE, arrow, draw
from torchsan.flow.model import BackwardCall, Flow
from torchsan.flow.wording import Tone

_PAGE = """\
<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width,initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>torchsan flow</title>
<style>
:root { color-scheme: light dark }
body { margin: 16px auto; padding: 0 16px; max-width: 960px; background: #fff; color: #1c2024 }
@media (prefers-color-scheme: dark) { body { background: #15171a; color: #e6e8eb } }
</style>
</head>
<body>
%s
</body>
</html>"""

_LEGEND: dict[Tone, str] = {
    "good": "the gradient trains the module",
    "idle": "it arrives, but trains nothing",
    "cut": "the path is cut, perhaps on purpose",
}
_RULE = "1px solid rgba(128,128,128,.35)"
_CELL = f"padding:5px 14px 5px 0;text-align:left;vertical-align:top;border-top:{_RULE};overflow-wrap:break-word"


def render(flow: Flow) -> str:
    """It is all ASCII, so no encoding can spoil it."""
    return (_PAGE % render_fragment(flow)).encode("ascii", "xmlcharrefreplace").decode()


def render_fragment(flow: Flow) -> str:
    headline = wording.headline(flow)
    parts = [
        '<div style="font-size:20px;font-weight:bold">Which loss trains which module</div>',
        f"<div>{_faint(headline[0].upper() + headline[1:] + '.')}</div>",
    ]
    if concerns := wording.concerns(flow):
        lines = "<br>".join(f"{_verdict('lost', '')} {_with_code(each)}" for each in concerns)
        box = f"margin-top:8px;padding:5px 10px;border-left:3px solid {COLORS['lost']};background:rgba(196,125,0,.1)"
        parts.append(f'<div style="{box}">{lines}</div>')
    if flow.backwards:
        parts += [_legend(), *(_backward(flow, number, call) for number, call in enumerate(flow.backwards, 1))]
    if flow.modules:
        parts.append(
            f'<table style="border-collapse:collapse;width:100%;margin-top:14px">{"".join(_rows(flow))}</table>'
        )
    for caveat in wording.caveats(flow):
        lines = "\n".join(map(escape, inert_lines(caveat[0].upper() + caveat[1:])))
        parts.append(f'<div style="margin-top:8px;white-space:pre-wrap;overflow-wrap:anywhere">{lines}</div>')
    style = "font:13px/1.45 system-ui,sans-serif;text-align:left;max-width:960px"
    return "\n".join([f'<div class="torchsan-flow" style="{style}">', *parts, "</div>"])


def _legend() -> str:
    entries = (
        '<span style="margin-right:22px;white-space:nowrap">'
        f'<svg width="44" height="12" aria-hidden="true">{arrow(0, 6, 42, 6, tone)}</svg> {meaning}</span> '
        for tone, meaning in _LEGEND.items()
    )
    return f'<div style="margin-top:8px">{"".join(entries)}</div>'


def _backward(flow: Flow, number: int, call: BackwardCall) -> str:
    title = f'<span style="font-size:15px"><b>Backward {number}</b>&ensp;{_code(call.text)}</span>'
    error = f"<div>{_verdict('cut', 'raised')} {_text(call.error)}</div>" if call.error else ""
    return (
        f'<div style="margin-top:14px;padding-top:8px;border-top:{_RULE}">'
        f"<div>{title}&ensp;{_faint(wording.where_called(flow, call))}</div>{error}"
        f'<div style="overflow-x:auto;margin-top:4px">{draw(flow, call)}</div></div>'
    )


def _rows(flow: Flow) -> Iterator[str]:
    titles = "Module", "Parameters", "Optimizer", "Status"
    yield "<tr>" + "".join(f'<th style="{_CELL}">{title}</th>' for title in titles) + "</tr>"
    for group in flow.modules:
        verdict = wording.verdict_on_module(flow, group)
        cells = (
            f"<b>{_code(group.name)}</b> {_faint(wording.contents_of(group))}",
            wording.size_of(group.elements),
            _text(wording.optimizers_of(flow, group)),
            f"{_verdict(verdict.tone, verdict.word)} {_faint(verdict.reason)}",
        )
        yield "<tr>" + "".join(f'<td style="{_CELL}">{cell}</td>' for cell in cells) + "</tr>"


def _text(text: str) -> str:
    return escape(inert(text))


def _faint(text: str) -> str:
    return f'<span style="opacity:.75">{_text(text)}</span>'


def _code(text: str) -> str:
    return f'<span style="font-family:{MONOSPACE};overflow-wrap:anywhere">{_text(text)}</span>'


def _with_code(text: str) -> str:
    return "".join(_code(piece) if at % 2 else _text(piece) for at, piece in enumerate(text.split("`")))


def _verdict(tone: Tone, word: str) -> str:
    color = "inherit" if tone == "idle" else COLORS[tone]
    return f'<b style="color:{color};white-space:nowrap">{MARKS[tone]} {word}</b>'
