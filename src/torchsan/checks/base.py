"""What all checks share: how a finding is filed, and what happens when a check itself fails."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

from torchsan.findings.finding import Finding, Related, Role
from torchsan.findings.formats import render_text
from torchsan.findings.formats.escape import inert
from torchsan.findings.kind import Kind
from torchsan.findings.registry import KINDS
from torchsan.findings.report import Report
from torchsan.source.files import is_notebook
from torchsan.source.location import Location
from torchsan.source.paths import shown
from torchsan.source.sites import locate
from torchsan.trace import faults
from torchsan.trace.listeners import Listener
from torchsan.trace.sites import CallSite, Instruction

Locatable = CallSite | Instruction | Location
OnError = Callable[[Finding, BaseException], object]


def location_of(place: Locatable) -> Location:
    return place if isinstance(place, Location) else locate(place.code, place.lasti)


def related(role: Role, message: str, place: Locatable | None) -> list[Related]:
    return [Related(role, message, location_of(place))] if place is not None else []


class Reporter:
    """Where one session's checks file their findings."""

    follows_gap = False
    """Whether the session is a later window of a sampled run, and so has not seen how most tensors were made."""

    def __init__(self, report: Report, *, brief_notes: bool = False, on_error: OnError | None = None) -> None:
        self.report, self._brief_notes, self._on_error = report, brief_notes, on_error or self._add_note
        self._repeats: dict[tuple[str, int, bool], tuple[Finding, Locatable]] = {}  # the place keeps its address

    def counts_repeat(self, kind: str, place: Locatable, *, is_hint: bool = False) -> bool:
        """If this was filed before, count it, and spare the caller the work of describing it again."""
        if isinstance(place, Location):
            return self.report.counts_repeat(Finding(kind, "", place, is_hint=is_hint))
        key = kind, id(place.code) + place.lasti, is_hint  # a line may repeat its finding millions of times
        if key not in self._repeats:
            self._repeats[key] = Finding(kind, "", location_of(place), is_hint=is_hint), place
        return self.report.counts_repeat(self._repeats[key][0])

    def file(self, finding: Finding, error: BaseException | None = None) -> None:
        if error is not None and not finding.is_hint:  # a hint is too unsure to be called an error's cause
            self._explained(error).add(self)
            if self.report.wants(finding.kind, finding.location):
                self._on_error(finding, error)
        if not any(_shows_the_bug_of(each, finding) for each in self.report.sharing_a_line_with(finding)):
            self.report.add(finding)

    def has_explained(self, error: BaseException) -> bool:
        return self in self._explained(error)

    def dismiss(self, error: BaseException) -> None:
        """This error is no bug: the program expects it."""
        self._explained(error).add(self)

    @staticmethod
    def _explained(error: BaseException) -> _Reporters:
        reporters: _Reporters = vars(error).setdefault("_torchsan", _Reporters())
        return reporters

    def _add_note(self, finding: Finding, error: BaseException) -> None:
        at = finding.location
        place = f"{shown(at.path)}:cell {at.cell}:{at.line}" if is_notebook(at.path) else f"{shown(at.path)}:{at.line}"
        brief = inert(f"torchsan: the cause is at {place}; see the report on {finding.kind} above.")
        note = brief if self._brief_notes else "\n" + render_text(finding)
        if note not in getattr(error, "__notes__", ()):
            error.add_note(note)


def was_examined(error: BaseException) -> bool:
    """Whether any session has explained this error, or dismissed it."""
    return bool(vars(error).get("_torchsan"))


def _shows_the_bug_of(earlier: Finding, later: Finding) -> bool:
    """For two that share a line: whether their kinds overlap. No hint hides a finding."""
    pairs = (earlier, later), (later, earlier)
    overlap = any(one.kind in KINDS and other.kind in KINDS[one.kind].overlaps_with for one, other in pairs)
    return overlap and (later.is_hint or not earlier.is_hint)


class _Reporters(set[Reporter]):
    """The reporters that have dealt with an error. The set is kept on the error, and is emptied when pickled."""

    def __reduce__(self) -> tuple[Any, ...]:
        return set, ()  # an exception may be sent to another process


class Check(Listener):
    """Listens to a running program, and files the findings of one kind. If it raises, it is switched off."""

    kind: ClassVar[Kind[Any] | None] = None
    """None for one that only keeps records for other checks."""
    needs: ClassVar[tuple[type[Check], ...]] = ()
    """Such record keepers. A session makes one of each, and passes them to `__init__` after the reporter."""
    flushes_last: ClassVar[bool] = False
    """Whether it waits for the others, so that their report of the same bug is the one that is kept."""

    def __init__(self, reporter: Reporter) -> None:
        self.reporter = reporter
        self.is_active = False
        self.needed_by: list[Check] = []

    def start(self) -> None:
        self.is_active = True
        self.subscribe()

    def stop(self) -> None:
        self.is_active = False
        self.unsubscribe()

    def flush(self, *, is_final: bool) -> None:
        """File what was waiting for more evidence."""

    def wants_more_steps(self) -> bool:
        """Whether a few more steps would settle a suspicion. A sampled run then keeps its window open for them."""
        return False

    def flush_at_gap(self) -> None:
        """The program will run on unwatched. File nothing that rests on something not happening later."""
        self.flush(is_final=False)

    def flush_late(self, backward_passes: int, *, is_final: bool) -> None:
        """It watched only the start, and the program has now come so far. File what the tensors' state still proves."""

    def on_fault(self, error: Exception) -> None:
        """The program goes on, without this check."""
        faults.raise_if_the_programs(error)
        report = self.reporter.report
        report.add_fault(error)
        for check in self, *self.needed_by:
            if check.is_active and check.kind:
                report.add_uncovered(f"a check for {check.kind.name} was switched off by a fault")
            check.stop()

    def counts_repeat(self, place: Locatable, *, is_hint: bool = False) -> bool:
        """If this place was reported before, count it, and spare the caller the work of describing it again."""
        assert self.kind
        self.keep_listening()
        return self.reporter.counts_repeat(self.kind.name, place, is_hint=is_hint)

    def found(
        self,
        place: Locatable,
        label: str = "",
        *,
        facts: Mapping[str, Any] | None = None,
        also: Iterable[Related] = (),
        error: BaseException | None = None,
        is_hint: bool = False,
        **details: Any,
    ) -> None:
        """File a finding of this check's kind. `also` are related places, and `error` is the one that it explains.

        With `is_hint` it is a hint, which is attached to no error, and which a finding at the same place supersedes.
        """
        if not self.is_active:  # a long-lived storage keeps its write listeners after a session
            return
        assert self.kind
        self.keep_listening()
        places = list(also)
        if isinstance(place, CallSite) and place.library:
            places += related("library", "it happens in this line of a library", place.library)
        facts = dict(facts or {})
        headline = self.kind.headline_for(facts)
        finding = Finding(
            self.kind.name, headline, location_of(place), label, places, facts=facts, is_hint=is_hint, **details
        )
        self.reporter.file(finding, error)
