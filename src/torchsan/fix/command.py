"""`torchsan fix`. The diff goes to standard output, and all else to standard error."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from torchsan.findings.formats.escape import inert, inert_lines
from torchsan.findings.formats.text import counted, render_fault, render_uncovered, wants_color
from torchsan.findings.settings import Settings
from torchsan.fix.draft import Draft
from torchsan.fix.trial_runner import TrialRunner
from torchsan.runner import Target, TargetError
from torchsan.source.edits import check_writable, uninterrupted, write_source
from torchsan.source.files import SourceError
from torchsan.source.paths import shown

if TYPE_CHECKING:
    from torchsan.fix.loop import Outcome

WRONG_CALL = 2


def fix(target: Target, *, write: bool, steps: int | None, settings: Settings) -> int:
    """Gives the exit status: 0 when the files, as they are left, have nothing to report."""
    if target.name == "-":
        raise TargetError("fix needs a file to edit, and cannot take the program from standard input")
    with _unwinding_on_sigterm(), contextlib.closing(TrialRunner(target, steps, _progress)) as runner:
        given = "the same standard input" if runner.inputs.has_standard_input else "no standard input"
        limit = f", for {counted(steps, 'step')} each" if steps else "; --steps N shortens the runs"
        _progress(f"{target.name} will run several times, with fixed seeds and {given}{limit}.")
        for sentence in runner.containment.notice():
            _progress(sentence)
        try:
            from torchsan.fix.loop import FixLoop  # which imports torch
            from torchsan.trace.support import UnsupportedTorch
        except Exception as error:
            raise TargetError(f"cannot use PyTorch: {error}") from None
        try:
            outcome = FixLoop(runner, settings).mend()
        except (UnsupportedTorch, SourceError) as error:
            raise TargetError(str(error)) from None
    _tell(outcome, runner.containment.why_denied())
    draft, run = outcome.final
    if write and not _write(draft):
        return WRONG_CALL
    gaps = [*run.uncovered, *runner.inputs.gaps()]
    _say(f"torchsan: {_summary(outcome, write, has_gaps=bool(gaps))}")
    for gap in gaps:
        _say("", render_uncovered(gap))
    if run.error and not run.is_explained:
        return run.status
    is_unchecked = not run.called_torch and (run.imported_torch or bool(run.uncovered))
    return int(bool(outcome.left or (outcome.edits and not write) or run.error or is_unchecked))


def _tell(outcome: Outcome, why_denied: str) -> None:
    from torchsan.fix import account

    draft, run = outcome.final
    color = wants_color(sys.stderr)
    for edit in outcome.edits:
        _say("", *account.of_edit(edit))
    if outcome.edits:
        _say("")
        # A patch must hold the file's very bytes; a terminal must not obey them.
        if sys.stdout.isatty():
            lines = account.for_terminal(account.diff(Draft(draft.originals), draft), wants_color(sys.stdout))
            _print("\n".join([*lines, ""]).encode(sys.stdout.encoding, "backslashreplace"))
        else:
            if any(map(draft.notebook, draft.texts)):  # whose patch is of its JSON
                _say(*account.for_terminal(account.diff(Draft(draft.originals), draft), color), "")
            _print(account.patch(draft))
    for left in outcome.left:
        _say("", *account.of_left(left, color))
    for fault in run.faults:
        _say("", render_fault(fault))
    if run.error and not run.is_explained:
        is_denied = run.denied is not None and (not run.denied or any(map(_is_writable, run.denied)))
        cause = "at a write that `fix` seems to have denied" if is_denied else "for a reason of its own"
        _say("", f"torchsan: the program fails {cause}, so what follows that point is not checked:")
        _say(*_indented(inert_lines(run.traceback.rstrip() or run.error)))
        if is_denied:
            _say(f"torchsan: {why_denied}")
    if outcome.edits or outcome.left or run.error:
        _say("")


def _is_writable(path: str) -> bool:
    """Whether the program, uncontained, could write there."""
    return next((os.access(each, os.W_OK) for each in (Path(path), *Path(path).parents) if os.path.exists(each)), False)


def _write(draft: Draft) -> bool:
    """All files or none, as far as can be known beforehand."""
    files = [(draft.originals.source(path), text) for path, text in draft.texts.items()]
    written = []
    try:
        for source, text in files:
            check_writable(source, text)
        with uninterrupted():
            for source, text in files:
                write_source(source, text)
                written.append(shown(source.path))
    except SourceError as error:
        _say(f"torchsan: error: {inert(str(error))}")
        if written:
            _progress(f"written before that: {', '.join(written)}")
        return False
    return True


def _summary(outcome: Outcome, write: bool, *, has_gaps: bool) -> str:
    parts = []
    if outcome.edits:
        made = f"{counted(len(outcome.edits), 'edit')} in {counted(len(outcome.final.draft.texts), 'file')}"
        parts.append(f"wrote {made}" if write else f"proved {made} (nothing is changed without --write)")
    if outcome.left:
        parts.append(f"{counted(len(outcome.left), 'finding')} left to you")
    if parts:
        return "; ".join(parts)
    run = outcome.final.run
    if run.error:
        return "no findings up to the failure"
    if run.called_torch:
        return "no findings in what was watched" if has_gaps else "no findings"
    if run.uncovered:
        return "nothing was checked, since no watched process made a call into PyTorch"
    if run.imported_torch:
        return "nothing was checked, since the program made no call into PyTorch. Did it get its input?"
    return "nothing was checked, since the program did not import torch"


def _progress(text: str) -> None:
    _say(f"torchsan: {inert(text)}")


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def _say(*lines: str) -> None:
    with contextlib.suppress(OSError):  # a closed pipe must not stop the edit half-way
        print(*lines, sep="\n", file=sys.stderr, flush=True)


def _print(data: bytes) -> None:
    with contextlib.suppress(OSError):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


@contextlib.contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """So that the running program is ended and the scratch folder removed."""
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
