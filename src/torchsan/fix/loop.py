"""Mends one finding after another, since one bug often hides the next."""

from __future__ import annotations

from dataclasses import dataclass

from torchsan.findings.finding import Finding
from torchsan.findings.registry import severity_of
from torchsan.findings.settings import Settings
from torchsan.fix.comparison import Trial
from torchsan.fix.draft import Draft, line_at
from torchsan.fix.trial.record import Line
from torchsan.fix.trial_runner import TrialRunner
from torchsan.fix.verifier import Left, Mended, Verifier
from torchsan.source.paths import shown

Key = tuple[str, Line, str | None]
_MOST_EDITS = 100


@dataclass
class Outcome:
    final: Trial
    edits: list[Mended]
    left: list[Left]


class FixLoop:
    def __init__(self, runner: TrialRunner, settings: Settings) -> None:
        self._runner, self._settings = runner, settings
        self._original = runner.original
        self._withdrawn: dict[Key, Left] = {}

    def mend(self) -> Outcome:
        first = Trial(self._original, self._runner.run(self._original, "the program as it is"))
        while True:
            outcome = self._advance(first)
            # The lab remembers its runs, so starting over without one edit costs little.
            if (doubt := self._review(outcome)) is None:
                return outcome
            self._withdrawn[self._key(doubt.finding, doubt.draft)] = doubt

    def _advance(self, trial: Trial) -> Outcome:
        edits: list[Mended] = []
        left: dict[Key, Left] = dict(self._withdrawn)
        while True:
            hashes = self._original.originals.hashes
            hashes |= {path: hashed for path, hashed in trial.run.loaded.items() if path not in hashes}
            pending = [each for each in self._findings(trial) if self._key(each, trial.draft) not in left]
            if not pending or len(edits) >= _MOST_EDITS:
                break
            verdict = self._judge(trial, pending[0])
            if isinstance(verdict, Mended):
                edits.append(verdict)
                trial = verdict.after
            else:
                left[self._key(pending[0], trial.draft)] = verdict
        reason = f"fix stops after {_MOST_EDITS} edits; run it again"
        remaining = [
            left.get(self._key(each, trial.draft)) or Left(each, trial.draft, reason) for each in self._findings(trial)
        ]
        return Outcome(trial, edits, remaining)

    def _findings(self, trial: Trial) -> list[Finding]:
        """Those that stop the program come first: until they are gone, no run shows what another edit does."""
        wanted = [each for each in trial.run.findings if self._settings.wants(each.kind, each.location.path)]
        return sorted(wanted, key=lambda each: severity_of(each.kind) != "error")

    def _judge(self, trial: Trial, finding: Finding) -> Mended | Left:
        verdict = Verifier(self._runner, trial, finding).verdict()
        if isinstance(verdict, Mended):
            excluded = [path for path in verdict.after.draft.texts if self._settings.excludes(path)]
            if excluded:
                return Left(finding, trial.draft, f"the line to change is in {shown(excluded[0])}, which is excluded")
        return verdict

    def _key(self, finding: Finding, draft: Draft) -> Key:
        """The same for a finding whose line has moved."""
        return finding.kind, self._original_line(line_at(finding.location), draft), finding.module

    def _original_line(self, line: Line, draft: Draft) -> Line:
        return next(iter(draft.lines_in(self._original, line)[0]), line)

    def _review(self, outcome: Outcome) -> Left | None:
        """An edit to take back, now that the rest is known. Replaces evidence that a later bug had cut short."""
        for edit in outcome.edits:
            if any(self._are_related(edit, each) for each in outcome.left):
                return Left(
                    edit.finding, edit.before, "an edit would mend only a part of it, and the rest has no sure cure"
                )
        doubtful = [each for each in outcome.edits if not each.is_complete]
        if doubtful and outcome.final.run.is_explained:
            rest = self._runner.run(outcome.final.draft, "all edits, under protect", protect=True)
            if rest.is_explained:
                edit = doubtful[-1]
                reason = "an edit gets the program further, but it cannot be proved while a later bug stops the run"
                return Left(edit.finding, edit.before, reason, [(edit.summary, edit.after.draft)])
        for edit in (each for each in doubtful if each.has_alternatives):
            if left := self._judge_again(edit, outcome):
                return left
        return None

    def _judge_again(self, edit: Mended, outcome: Outcome) -> Left | None:
        """With all other edits in place, so that the program runs to its end."""
        draft = outcome.final.draft.without(edit.before, edit.after.draft)
        if draft is None:
            return Left(edit.finding, edit.before, "its edit is entangled with another, and cannot be proved alone")
        trial = Trial(draft, self._runner.run(draft, "all other edits"))
        key = self._key(edit.finding, edit.before)
        finding = next((each for each in trial.run.findings if self._key(each, draft) == key), None)
        if finding is None:
            return None
        verdict = self._judge(trial, finding)
        if isinstance(verdict, Left):
            return verdict
        edit.summary, edit.checked, edit.is_complete = verdict.summary, verdict.checked, True
        outcome.final = verdict.after
        return None

    def _are_related(self, edit: Mended, left: Left) -> bool:
        """Whether both are sides of one bug: they share the write or the save."""

        def lines(finding: Finding, draft: Draft) -> set[Line]:
            places = [finding.location, *(each.location for each in finding.related if each.role == "saved")]
            return {self._original_line(line_at(each), draft) for each in places}

        is_direct = not edit.finding.module and not left.finding.module  # many modules run from one line
        return is_direct and not lines(edit.finding, edit.before).isdisjoint(lines(left.finding, left.draft))
