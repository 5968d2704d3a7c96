"""`torchsan fix`. The diff goes to standard output, and all else to standard error."""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from torchsan.findings.formats.escape import inert, inert_lines
from torchsan.findings.formats.text import counted, render_fault, render_uncovered, wants_color
from torchsan.findings.settings import Settings
from torchsan.fix.draft import Draft
from torchsan.fix.trial_runner import TrialRunner
from torchsan.runner import USAGE_ERROR, Target, TargetError
from torchsan.source.edits import check_writable, handling_signals, uninterrupted, write_source
from torchsan.source.files import SourceError
from torchsan.source.paths import shown

if TYPE_CHECKING:
    from torchsan.fix.loop import FixResult


def fix(target: Target, *, write: bool, steps: int | None, settings: Settings, chosen: str | None = None) -> int:
    """Gives the exit status: 0 when the files, as they are left, have nothing to report. `chosen` names a cure."""
    if target.name == "-":
        raise TargetError("fix needs a file to edit, and cannot take the program from standard input")
    # SIGTERM becomes SystemExit, so that the running program is ended and the scratch folder removed.
    exit_on_sigterm = handling_signals(["SIGTERM"], lambda number: sys.exit(128 + number))
    with exit_on_sigterm, contextlib.closing(TrialRunner(target, steps, _progress)) as runner:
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
            result = FixLoop(runner, settings, chosen).run()
        except (UnsupportedTorch, SourceError) as error:
            raise TargetError(str(error)) from None
    _show_result(result, runner.containment.why_denied())
    draft, run = result.final
    if write and not _write(draft):
        return USAGE_ERROR
    gaps = [*run.uncovered, *runner.inputs.gaps()]
    _to_stderr(f"torchsan: {_summary(result, write, has_gaps=bool(gaps))}")
    for gap in gaps:
        _to_stderr("", render_uncovered(gap))
    if run.error and not run.is_explained:
        return run.status
    is_unchecked = not run.called_torch and (run.imported_torch or bool(run.uncovered))
    return int(bool(result.unfixed or (result.edits and not write) or run.error or is_unchecked))


def _show_result(result: FixResult, why_denied: str) -> None:
    from torchsan.fix import messages

    draft, run = result.final
    color = wants_color(sys.stderr)
    for edit in result.edits:
        _to_stderr("", *messages.describe_edit(edit))
    if result.edits:
        _to_stderr("")
        diff = messages.diff(Draft(draft.originals), draft)
        if sys.stdout.isatty():  # it must not obey control characters, whereas a patch must hold the exact bytes
            lines = messages.for_terminal(diff, wants_color(sys.stdout))
            _to_stdout("\n".join([*lines, ""]).encode(sys.stdout.encoding, "backslashreplace"))
        else:
            if any(map(draft.notebook, draft.texts)):  # the patch of a notebook's JSON is hard to read
                _to_stderr(*messages.for_terminal(diff, color), "")
            _to_stdout(messages.patch(draft))
    for at, unfixed in enumerate(result.unfixed):
        _to_stderr("", *messages.describe_unfixed(unfixed, color, result.unfixed[:at]))
    for fault in run.faults:
        _to_stderr("", render_fault(fault))
    if run.error and not run.is_explained:
        is_denied = run.denied is not None and (not run.denied or any(map(_is_writable, run.denied)))
        cause = "at a write that `fix` seems to have denied" if is_denied else "for a reason of its own"
        _to_stderr("", f"torchsan: the program fails {cause}, so what follows that point is not checked:")
        _to_stderr(*(f"  {line}" for line in inert_lines(run.traceback.rstrip() or run.error)))
        if is_denied:
            _to_stderr(f"torchsan: {why_denied}")
    if result.edits or result.unfixed or run.error:
        _to_stderr("")


def _is_writable(path: str) -> bool:
    """Whether the program, uncontained, could write there."""
    return next((os.access(each, os.W_OK) for each in (Path(path), *Path(path).parents) if os.path.exists(each)), False)


def _write(draft: Draft) -> bool:
    """Write the edited files. All are checked first, so that a foreseeable failure leaves all unchanged."""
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
        _to_stderr(f"torchsan: error: {inert(str(error))}")
        if written:
            _progress(f"written before that: {', '.join(written)}")
        return False
    return True


def _summary(result: FixResult, write: bool, *, has_gaps: bool) -> str:
    parts = []
    if result.edits:
        made = f"{counted(len(result.edits), 'edit')} in {counted(len(result.final.draft.texts), 'file')}"
        parts.append(f"wrote {made}" if write else f"proved {made} (nothing is changed without --write)")
    if result.unfixed:
        parts.append(f"{counted(len(result.unfixed), 'finding')} left to you")
    if parts:
        return "; ".join(parts)
    run = result.final.run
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
    _to_stderr(f"torchsan: {inert(text)}")


def _to_stderr(*lines: str) -> None:
    with contextlib.suppress(OSError):  # a closed pipe must not stop the edit half-way
        print(*lines, sep="\n", file=sys.stderr, flush=True)


def _to_stdout(data: bytes) -> None:
    with contextlib.suppress(OSError):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
