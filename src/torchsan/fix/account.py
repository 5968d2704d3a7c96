"""What `fix` tells the user."""

from __future__ import annotations

import re
from collections.abc import Iterator

from torchsan.findings.formats.escape import inert, inert_lines
from torchsan.findings.formats.text import counted, render_text
from torchsan.fix.draft import Draft, line_at, relocated
from torchsan.fix.verifier import Left, Mended
from torchsan.source.edits import git_patch, unified_diff
from torchsan.source.lines import remember, remember_cell

_MOST_TRIED = 6
_DIFF_COLORS = {"+": "green", "-": "red", "@": "cyan"}


def patch(draft: Draft) -> bytes:
    """All of a draft's edits, as `git apply` takes them."""
    return b"".join(git_patch(draft.originals.source(path), draft.texts[path]) for path in sorted(draft.texts))


def diff(before: Draft, after: Draft) -> str:
    """To be read."""
    paths = sorted(before.texts.keys() | after.texts.keys())
    return "".join(unified_diff(before.source(path), after.source(path).text) for path in paths)


def for_terminal(patch: str, color: bool) -> list[str]:
    lines = inert_lines(patch.rstrip("\r\n"))
    if not color:
        return lines
    from rich.style import Style

    return [Style.parse(_DIFF_COLORS.get(line[:1], "none")).render(line) for line in lines]


def of_edit(edit: Mended) -> Iterator[str]:
    original, line = Draft(edit.before.originals), line_at(edit.finding.location)
    line = next(iter(edit.before.lines_in(original, line)[0]), line)
    yield inert(f"edit[{edit.finding.kind}]: {original.place(line)}: {edit.summary}")
    yield from (inert(f"  checked: {each}") for each in edit.checked)


def of_left(left: Left, color: bool) -> Iterator[str]:
    finding = left.finding
    for path in left.draft.originals.sources:  # the finding's lines count in the text that ran
        remember(path, left.draft.source(path).text)
        if notebook := left.draft.notebook(path):
            finding = relocated(finding, notebook.in_cell)
            for cell in notebook.cells:
                remember_cell(path, cell.cell or 0, cell.text)
    for location in (left.finding.location, *(each.location for each in left.finding.related)):
        if (path := line_at(location).path) in left.draft.originals.sources:
            remember(location.path, left.draft.source(path).text)
    yield render_text(finding, color)
    yield from inert_lines(f"not edited: {left.reason}")
    tried = list(dict.fromkeys(left.tried))
    yield from (
        inert(f"  tried to {each}" if not each.startswith("the ") else f"  tried {each}")
        for each in tried[:_MOST_TRIED]
    )
    if len(tried) > _MOST_TRIED:
        yield f"  and {counted(len(tried) - _MOST_TRIED, 'other edit')}"
    for number, (summary, draft) in enumerate(left.options):
        yield inert(f"  {'or' if number else 'either' if len(left.options) > 1 else 'it is to'} {summary}:")
        changed = re.sub(r"(?m)^(?: |\+\+\+ b/|\\ ).*\n", "", diff(left.draft, draft))
        yield from (f"    {line}" for line in for_terminal(changed, color))
