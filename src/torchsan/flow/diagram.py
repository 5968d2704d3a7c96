"""One backward call as SVG: its terms, the modules that they lead to, and what becomes of each gradient.

    term ----------> module ----------> trains: stepped by opt
    term - - x - -   module

Styles are attributes, since notebooks strip style sheets. Text has the page's own colour, and the accents are
mid-tones that can be read on white and on black. Each colour has a mark and a word beside it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Literal

from torchsan.findings.formats.escape import inert
from torchsan.flow import wording
from torchsan.flow.model import BackwardCall, Flow, LossTerm
from torchsan.flow.text import wrapped
from torchsan.flow.wording import Tone, Verdict

COLORS: dict[Tone, str] = {"good": "#2b9a66", "cut": "#e5484d", "lost": "#c47d00", "idle": "#858b94"}
MARKS: dict[Tone, str] = {"good": "✓", "cut": "✕", "lost": "!", "idle": "○"}
MONOSPACE = "ui-monospace,Menlo,Consolas,monospace"

Font = Literal["code", "name", "verdict", "note"]

# Each font's attributes, and the most that one of its characters is taken to measure.
_FONTS: dict[Font, tuple[str, float]] = {
    "code": (f'font-family="{MONOSPACE}" font-size="13"', 7.9),
    "name": (f'font-family="{MONOSPACE}" font-size="13" font-weight="bold"', 7.9),
    "verdict": ('font-size="13" font-weight="bold"', 8.4),
    "note": ('font-size="12"', 6.7),
}
_WIDTH = 960
_TERMS, _MODULES, _FATES = (1, 335), (425, 275), (744, 215)  # each column's left edge and width
_LINE, _PADDING, _SPACE, _HEADINGS = 17, 7, 10, 22
_MOST_LINES = 4  # of one text; the whole is in its tooltip


@dataclass(eq=False)
class _Box:
    """A rounded rectangle with lines of text."""

    left: int
    width: int
    tone: Tone | None = None
    is_dashed: bool = False
    top: float = 0
    lines: list[str] = field(default_factory=list)
    """The attributes and the content of each."""

    @property
    def height(self) -> int:
        return len(self.lines) * _LINE + 2 * _PADDING

    @property
    def middle(self) -> float:
        return self.top + self.height / 2

    def write(self, text: str, font: Font, tone: Tone | None = None) -> float:
        """Gives how far below the top the text's first line is."""
        offset = _PADDING + (len(self.lines) + 0.5) * _LINE
        attributes, character = _FONTS[font]
        attributes += f' fill="{COLORS[tone]}"' if tone else ' opacity=".75"' if font == "note" else ""
        lines = wrapped(inert(text), int((self.width - 20) / character))
        tooltip = f"<title>{escape(inert(text))}</title>" if len(lines) > _MOST_LINES else ""
        if tooltip:
            lines[_MOST_LINES - 1 :] = [lines[_MOST_LINES - 1][:-1] + "…"]
        self.lines += [f"{attributes}>{escape(line)}{tooltip}" for line in lines]
        return offset

    def svg(self) -> Iterator[str]:
        color, dashes = COLORS[self.tone or "idle"], ' stroke-dasharray="5 4"' if self.is_dashed else ""
        yield (
            f'<rect x="{self.left}" y="{self.top:g}" width="{self.width}" height="{self.height}" rx="6" '
            f'fill="{color}" fill-opacity="{0 if self.is_dashed else 0.1}" stroke="{color}"{dashes}/>'
        )
        for number, line in enumerate(self.lines):
            yield f'<text x="{self.left + 10}" y="{self.top + _PADDING + number * _LINE + 13:g}" {line}</text>'


@dataclass(frozen=True, slots=True)
class _Edge:
    """A line from the right side of one box, at so far below its top, to the left side of another."""

    start: _Box
    offset: float
    end: _Box
    tone: Tone


def draw(flow: Flow, call: BackwardCall) -> str:
    verdicts = {each.module: wording.verdict_on(flow, each) for each in call.gradients}
    modules = _module_boxes(flow, call, verdicts)
    fates: dict[Verdict, _Box] = {}
    edges: list[_Edge] = []
    terms = [_term_box(call, term, modules, verdicts, edges) for term in call.terms]
    for name, box in modules.items():
        if verdict := verdicts.get(name):
            edges.append(_Edge(box, box.height / 2, fates.setdefault(verdict, _fate_box(verdict)), verdict.tone))
    _stack(terms, [0] * len(terms))
    middle = list(dict.fromkeys(modules.values()))
    for column in (middle, list(fates.values())):
        _stack(column, [_mean(_starts(edges, box)) - box.height / 2 for box in column])
    boxes = [*terms, *middle, *fates.values()]
    height = max((box.top + box.height for box in boxes), default=0) + 2
    headings = (_TERMS, "TERM OF THE LOSS"), (_MODULES, "MODULE"), (_FATES, "WHAT BECOMES OF THE GRADIENT")
    parts = [f'<text x="{left}" y="13" font-size="10.5" opacity=".7">{title}</text>' for (left, _), title in headings]
    for edge in sorted(edges, key=lambda each: each.tone == "good"):  # those are on top
        siblings = sorted((each for each in edges if each.end is edge.end), key=_start_of)
        share = (siblings.index(edge) + 1) / (len(siblings) + 1)
        start = edge.start.left + edge.start.width, _start_of(edge)
        parts.append(arrow(*start, edge.end.left, edge.end.top + edge.end.height * share, edge.tone))
    parts += [part for box in boxes for part in box.svg()]
    return (
        f'<svg viewBox="0 0 {_WIDTH} {height:g}" width="{_WIDTH}" fill="currentColor" '
        f'style="display:block;width:100%;max-width:{_WIDTH}px;min-width:720px;height:auto">{"".join(parts)}</svg>'
    )


def arrow(left: float, start: float, right: float, end: float, tone: Tone) -> str:
    """A cut path is dashed and ends in a cross. A gradient that trains is thicker than one that does not."""
    color, tip, middle = COLORS[tone], right - 12, (left + right) / 2 - 6
    stroke = f'fill="none" stroke="{color}" stroke-width="{2.6 if tone == "good" else 1.4}"'
    curve = f"M{left:g} {start:.1f}C{middle:g} {start:.1f} {middle:g} {end:.1f} {tip:g} {end:.1f}"
    if tone == "cut":
        cross = f'<path d="M{tip - 2:g} {end - 5:.1f}l10 10m0 -10l-10 10" stroke="{color}" stroke-width="2.4"/>'
        return f'<path d="{curve}" {stroke} stroke-dasharray="5 4"/>{cross}'
    fill = color if tone == "good" else "none"
    head = f'<path d="M{tip:g} {end - 4.5:.1f}l10 4.5l-10 4.5z" fill="{fill}" stroke="{color}" stroke-width="1.2"/>'
    return f'<path d="{curve}" {stroke}/>{head}'


def _modules_in_order(call: BackwardCall) -> list[str]:
    """Each lies level with the terms that lead to it, so that few lines cross."""
    levels: dict[str, list[float]] = {}
    for level, term in enumerate(call.terms):
        for name in term.reaches:
            levels.setdefault(name, []).append(level)
        for name in (name for cut in term.cuts for name in cut.modules if name not in term.reaches):
            levels.setdefault(name, []).append(level + 0.5)
    fates = {each.module: each.fate for each in call.gradients}
    return sorted(levels, key=lambda name: (name not in fates, _mean(levels[name]), fates.get(name) != "stepped"))


def _term_box(
    call: BackwardCall, term: LossTerm, modules: dict[str, _Box], verdicts: dict[str, Verdict], edges: list[_Edge]
) -> _Box:
    """It adds the term's edges to `edges`."""
    box = _Box(*_TERMS)
    box.write(term.text, "code")
    box.write(wording.where_made(call, term), "note")
    middle = box.height / 2
    for name in term.reaches:
        tone = verdicts[name].tone if name in verdicts else "idle"
        edges.append(_Edge(box, middle, modules[name], tone))
    offsets: dict[_Box, float] = {}
    for cut in term.cuts:
        lost = [name for name in cut.modules if name not in term.reaches]
        offset = middle + _SPACE if term.reaches else middle
        if not verdicts.keys().isdisjoint(lost):  # the box of a module that gets no gradient at all says where
            offset = box.write(f"{MARKS['cut']} cut {wording.where_cut(cut)}", "note", "cut")
        offsets |= {modules[name]: offset for name in lost}
    for name in term.reaches:
        if places := [wording.where_cut(cut) for cut in term.cuts if name in cut.modules]:
            box.write(f"{name} is partly cut {wording.listed(places)}", "note")
    edges += [_Edge(box, offset, end, "cut") for end, offset in offsets.items()]
    if wording.trains_nothing(call, term):
        box.tone = "lost"
        box.write(f"{MARKS['lost']} this term trains nothing", "verdict", "lost")
    return box


def _module_boxes(flow: Flow, call: BackwardCall, verdicts: dict[str, Verdict]) -> dict[str, _Box]:
    """Each module's box, from the top down. Those that get no gradient share one, if the same cuts keep it away."""
    boxes: dict[str, _Box] = {}
    cut_off: dict[tuple[tuple[int, str], ...], list[str]] = {}
    for name in _modules_in_order(call):
        if name in verdicts:
            box = boxes[name] = _Box(*_MODULES, tone="good" if verdicts[name].tone == "good" else None)
            box.write(name, "name")
            box.write(wording.contents_of(flow.module(name)), "note")
        else:
            cuts = ((at, cut) for at, term in enumerate(call.terms) for cut in term.cuts if name in cut.modules)
            cut_off.setdefault(tuple((at, wording.where_cut(cut)) for at, cut in cuts), []).append(name)
    for places, names in cut_off.items():
        box = _Box(*_MODULES, is_dashed=True)
        for name in names:
            boxes[name] = box
            box.write(name, "name")
        for place in dict.fromkeys(place for _, place in places):
            box.write(f"{MARKS['cut']} cut {place}", "note", "cut")
    return boxes


def _fate_box(verdict: Verdict) -> _Box:
    box = _Box(*_FATES, tone=verdict.tone)
    box.write(f"{MARKS[verdict.tone]} {verdict.word}", "verdict", None if verdict.tone == "idle" else verdict.tone)
    box.write(verdict.reason, "note")
    return box


def _start_of(edge: _Edge) -> float:
    return edge.start.top + edge.offset


def _starts(edges: Sequence[_Edge], end: _Box) -> list[float]:
    return [_start_of(edge) for edge in edges if edge.end is end]


def _stack(column: Sequence[_Box], wanted_tops: Sequence[float]) -> None:
    """Put each box where it is wanted, or else just below the one before it."""
    free: float = _HEADINGS
    for box, top in zip(column, wanted_tops, strict=True):
        box.top = round(max(top, free))
        free = box.top + box.height + _SPACE
    if column:  # share the displacement out among them all
        pushed = _mean([box.top - top for box, top in zip(column, wanted_tops, strict=True)])
        lift = round(min(pushed, column[0].top - _HEADINGS))
        for box in column:
            box.top -= lift


def _mean(values: Sequence[float]) -> float:
    return sum(values) / len(values)  # not `statistics`, which a file of the program's may hide by now
