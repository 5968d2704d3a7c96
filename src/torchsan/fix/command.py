"""`torchsan fix`. The diff goes to standard output, and all else to standard error."""

from __future__ import annotations

import contextlib
import signal
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from torchsan.findings.formats.escape import inert, inert_lines
from torchsan.findings.formats.text import counted, render_fault, render_uncovered, wants_color
from torchsan.findings.settings import Settings
from torchsan.fix.draft import Draft
from torchsan.fix.lab import Lab
from torchsan.runner import Target, TargetError
from torchsan.source.edits import check_writable, write_source
from torchsan.source.files import SourceError

if TYPE_CHECKING:
    from torchsan.fix.mending import Outcome

WRONG_CALL = 2

_NOTICE = """\
torchsan: {name} will run several times, with fixed seeds and no standard input{steps}.
torchsan: Its file writes go to a scratch folder. These effects are not contained: the network, other programs that it
torchsan: starts, files that native code opens (beyond the usual savers), and PyTorch's and Hugging Face's caches."""


def fix(target: Target, *, write: bool, steps: int | None, settings: Settings) -> int:
    """Gives the exit status: 0 when the files, as they are left, have nothing to report."""
    if target.name == "-":
        raise TargetError("fix needs a file to edit, and cannot take the program from standard input")
    limit = f", for {counted(steps, 'step')} each" if steps else "; --steps N shortens the runs"
    _say(_NOTICE.format(name=inert(target.name), steps=limit))
    with _unwinding_on_sigterm(), contextlib.closing(Lab(target, steps, _progress)) as lab:
        try:
            from torchsan.fix.mending import Mender  # which imports torch
            from torchsan.trace.support import UnsupportedTorch
        except Exception as error:
            raise TargetError(f"cannot use PyTorch: {error}") from None
        try:
            outcome = Mender(lab, settings).mend()
        except (UnsupportedTorch, SourceError) as error:
            raise TargetError(str(error)) from None
    _tell(outcome)
    draft, run = outcome.final
    if write and not _write(draft):
        return WRONG_CALL
    _say(f"torchsan: {_summary(outcome, write)}")
    for gap in run.uncovered:
        _say("", render_uncovered(gap))
    if run.error and not run.is_explained:
        return run.status
    return int(bool(outcome.left or (outcome.edits and not write) or run.error))


def _tell(outcome: Outcome) -> None:
    from torchsan.fix import account

    draft, run = outcome.final
    color = wants_color(sys.stderr)
    for edit in outcome.edits:
        _say("", *account.of_edit(edit))
    if outcome.edits:
        _say("")
        patch = account.diff(Draft(draft.originals), draft)
        # A patch must hold the file's very characters; a terminal must not obey them.
        is_shown = sys.stdout.isatty()
        _print("\n".join([*account.for_terminal(patch, wants_color(sys.stdout)), ""]) if is_shown else patch, draft)
    for left in outcome.left:
        _say("", *account.of_left(left, color))
    for fault in run.faults:
        _say("", render_fault(fault))
    if run.error and not run.is_explained:
        _say("", "torchsan: the program fails for a reason of its own, so what follows that point is not checked:")
        _say(*_indented(inert_lines(run.traceback.rstrip() or run.error)))
    if run.started_programs:
        commands = list(dict.fromkeys(run.started_programs))[:5]
        _say(
            "",
            "torchsan: each run started other programs, whose effects were not contained:",
            *_indented(map(inert, commands)),
        )
    if outcome.edits or outcome.left or run.error:
        _say("")


def _write(draft: Draft) -> bool:
    """All files or none, as far as can be known beforehand."""
    files = [(draft.originals.source(path), text) for path, text in draft.texts.items()]
    try:
        for act in (check_writable, write_source):
            for source, text in files:
                act(source, text)
    except SourceError as error:
        _say(f"torchsan: error: {inert(str(error))}")
        return False
    return True


def _summary(outcome: Outcome, write: bool) -> str:
    parts = []
    if outcome.edits:
        made = f"{counted(len(outcome.edits), 'edit')} in {counted(len(outcome.final.draft.texts), 'file')}"
        parts.append(f"wrote {made}" if write else f"proved {made} (nothing is changed without --write)")
    if outcome.left:
        parts.append(f"{counted(len(outcome.left), 'finding')} left to you")
    return "; ".join(parts) or f"no findings{' up to the failure' * bool(outcome.final.run.error)}"


def _progress(text: str) -> None:
    _say(f"torchsan: {inert(text)}")


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def _say(*lines: str) -> None:
    with contextlib.suppress(OSError):  # a closed pipe must not stop the edit half-way
        print(*lines, sep="\n", file=sys.stderr, flush=True)


def _print(text: str, draft: Draft) -> None:
    encodings = {draft.source(path).encoding.removesuffix("-sig") for path in draft.texts}
    encoding = sys.stdout.encoding if sys.stdout.isatty() or len(encodings) > 1 else encodings.pop()
    with contextlib.suppress(OSError):
        sys.stdout.buffer.write(text.encode(encoding, "backslashreplace"))
        sys.stdout.buffer.flush()


@contextlib.contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """So that the running program is ended and the scratch folder removed."""
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
