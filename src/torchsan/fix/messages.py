"""The text in which `fix` presents its edits, and the findings that it leaves."""

import re
from collections.abc import Hashable, Iterator, Sequence

from torchsan.findings.formats.escape import inert, inert_lines
from torchsan.findings.formats.text import counted, render_text
from torchsan.fix.draft import Draft, line_at, relocated
from torchsan.fix.verdicts import ProvedEdit, Unfixed
from torchsan.source.edits import git_patch, unified_diff
from torchsan.source.lines import remember, remember_cell

_MOST_TRIED = 6
_DIFF_COLORS = {"+": "green", "-": "red", "@": "cyan"}


def patch(draft: Draft) -> bytes:
    """All of a draft's edits, as `git apply` takes them."""
    return b"".join(git_patch(draft.originals.source(path), draft.texts[path]) for path in sorted(draft.texts))


def diff(before: Draft, after: Draft) -> str:
    """The diff for people to read. It shows a notebook cell by cell."""
    paths = sorted(before.texts.keys() | after.texts.keys())
    return "".join(unified_diff(before.source(path), after.source(path).text) for path in paths)


def for_terminal(patch: str, color: bool) -> list[str]:
    lines = inert_lines(patch.rstrip("\r\n"))
    if not color:
        return lines
    from rich.style import Style

    return [Style.parse(_DIFF_COLORS.get(line[:1], "none")).render(line) for line in lines]


def describe_edit(edit: ProvedEdit) -> Iterator[str]:
    place = Draft(edit.before.originals).place(edit.before.original_line(line_at(edit.finding.location)))
    yield inert(f"edit[{edit.finding.kind}]: {place}: {edit.summary}")
    yield from _evidence(edit)


def _evidence(edit: ProvedEdit) -> Iterator[str]:
    yield from (inert(f"  checked: {each}") for each in edit.checked)
    yield from (inert(f"  note: {each}") for each in edit.notes)


def describe_unfixed(unfixed: Unfixed, color: bool, shown_before: Sequence[Unfixed] = ()) -> Iterator[str]:
    finding = unfixed.finding
    for path in unfixed.draft.originals.sources:  # the finding's lines count in the text that ran
        remember(path, unfixed.draft.source(path).text)
        if notebook := unfixed.draft.notebook(path):
            finding = relocated(finding, notebook.in_cell)
            for cell in notebook.cells:
                remember_cell(path, cell.cell or 0, cell.text)
    for location in (unfixed.finding.location, *(each.location for each in unfixed.finding.related)):
        if (path := line_at(location).path) in unfixed.draft.originals.sources:
            remember(location.path, unfixed.draft.source(path).text)
    yield render_text(finding, color)
    yield from inert_lines(f"not edited: {unfixed.reason}")
    tried = list(dict.fromkeys(unfixed.tried))
    yield from (inert(f"  tried {each}") for each in tried[:_MOST_TRIED])
    if len(tried) > _MOST_TRIED:
        yield f"  and {counted(len(tried) - _MOST_TRIED, 'other edit')}"
    opening = "either" if len(unfixed.options) > 1 else "that edit is to"
    for number, (summary, draft) in enumerate(unfixed.options):
        yield inert(f"  {'or' if number else opening} {summary}:")
        changed = re.sub(r"(?m)^(?: |\+\+\+ b/|\\ ).*\n", "", diff(unfixed.draft, draft))
        yield from (f"    {line}" for line in for_terminal(changed, color))
    if _offered_edits(unfixed) and _offered_edits(unfixed) in map(_offered_edits, shown_before):
        yield "  the edits shown above cure this too"
    else:
        yield from _describe_offers(unfixed, color)


def _offered_edits(unfixed: Unfixed) -> list[Hashable]:
    return [each.outcome.after.draft.identity for each in unfixed.offers if isinstance(each.outcome, ProvedEdit)]


def _describe_offers(unfixed: Unfixed, color: bool) -> Iterator[str]:
    reasons = {each.outcome if isinstance(each.outcome, str) else None for each in unfixed.offers}
    if len(reasons) == 1 and None not in reasons:
        yield from inert_lines(f"  no edit for {' or '.join(each.name for each in unfixed.offers)}: {reasons.pop()}")
        return
    for name, meaning, outcome in unfixed.offers:
        yield from ("", f"--choose {name}: {meaning}")
        if isinstance(outcome, str):
            yield from inert_lines(f"  no edit: {outcome}")
        else:
            yield from _evidence(outcome)
            yield from (f"    {line}" for line in for_terminal(diff(unfixed.draft, outcome.after.draft), color))
