"""Fixes one finding after another, since one bug often hides the next."""

from dataclasses import dataclass

from torchsan.findings.finding import Finding
from torchsan.findings.registry import severity_of
from torchsan.findings.settings import Settings
from torchsan.fix.comparison import Trial
from torchsan.fix.draft import Draft, line_at
from torchsan.fix.tracking import saving_calls
from torchsan.fix.trial.record import Line
from torchsan.fix.trial_runner import TrialRunner
from torchsan.fix.verdicts import ProvedEdit, Unfixed
from torchsan.fix.verifier import Verifier
from torchsan.source.paths import shown

Key = tuple[str, Line, str | None]
_MOST_EDITS = 100


@dataclass
class FixResult:
    """The program with all proved edits, those edits, and the findings that remain."""

    final: Trial
    edits: list[ProvedEdit]
    unfixed: list[Unfixed]


class FixLoop:
    """Edits the program until no finding with a provable edit is left.

    An edit that was proved early may turn out unsafe once the rest is known. It is then withdrawn, and the loop starts
    over without it.
    """

    def __init__(self, runner: TrialRunner, settings: Settings, chosen: str | None = None) -> None:
        self._runner, self._settings, self._chosen = runner, settings, chosen
        self._withdrawn: dict[Key, Unfixed] = {}

    def run(self) -> FixResult:
        first = Trial(self._runner.original, self._runner.run(self._runner.original, "the program as it is"))
        while True:
            result = self._fix_all(first)
            # The runner remembers its runs, so starting over without one edit costs little.
            if (withdrawn := self._review(result)) is None:
                return result
            self._withdrawn[_key(withdrawn.finding, withdrawn.draft)] = withdrawn

    def _fix_all(self, trial: Trial) -> FixResult:
        """Give a verdict on each finding in turn, and go on from each edit that is proved."""
        edits: list[ProvedEdit] = []
        left: dict[Key, Unfixed] = dict(self._withdrawn)
        while True:
            hashes = trial.draft.originals.hashes
            hashes |= {path: hashed for path, hashed in trial.run.loaded.items() if path not in hashes}
            pending = [each for each in self._wanted_findings(trial) if _key(each, trial.draft) not in left]
            if not pending or len(edits) >= _MOST_EDITS:
                break
            verdict = self._verify(trial, pending[0])
            if isinstance(verdict, ProvedEdit):
                edits.append(verdict)
                trial = verdict.after
            else:
                left[_key(pending[0], trial.draft)] = verdict
        reason = f"fix stops after {_MOST_EDITS} edits; run it again"
        draft, findings = trial.draft, self._wanted_findings(trial)
        unfixed = [left.get(_key(each, draft)) or Unfixed(each, draft, reason) for each in findings]
        return FixResult(trial, edits, unfixed)

    def _wanted_findings(self, trial: Trial) -> list[Finding]:
        """Those that stop the program come first: until they are gone, no run shows what another edit does."""
        wants = self._settings.wants
        wanted = [each for each in trial.run.findings if wants(each.kind, each.location.path, each.former_kind)]
        return sorted(wanted, key=lambda each: severity_of(each.kind) != "error")

    def _verify(self, trial: Trial, finding: Finding) -> ProvedEdit | Unfixed:
        verdict = Verifier(self._runner, trial, finding).verdict(self._chosen)
        if isinstance(verdict, ProvedEdit):
            for path in verdict.after.draft.texts:
                if self._settings.excludes(path):
                    return Unfixed(finding, trial.draft, f"the line to change is in {shown(path)}, which is excluded")
        return verdict

    def _review(self, result: FixResult) -> Unfixed | None:
        """Find an edit to withdraw. Those whose runs a later bug had cut short are verified again."""
        for edit in result.edits:
            if any(self._are_one_bug(edit, each) for each in result.unfixed):
                reason = "an edit would fix only part of this bug, and no edit for the rest could be proved"
                return Unfixed(edit.finding, edit.before, reason)
        incomplete = [each for each in result.edits if not each.is_complete]
        if incomplete and result.final.run.is_explained:
            rest = self._runner.run(result.final.draft, "all edits, under protect", protect=True)
            if rest.is_explained:
                edit = incomplete[-1]
                reason = "an edit gets the program further, but it cannot be proved while a later bug stops the run"
                return Unfixed(edit.finding, edit.before, reason, [(edit.summary, edit.after.draft)])
        for edit in (each for each in incomplete if each.needs_whole_run):
            if left := self._verify_again(edit, result):
                return left
        return None

    def _verify_again(self, edit: ProvedEdit, result: FixResult) -> Unfixed | None:
        """Verify one edit with all others in place, so that the program runs to its end."""
        draft = result.final.draft.without(edit.before, edit.after.draft)
        if draft is None:
            return Unfixed(edit.finding, edit.before, "its edit shares lines with another, and cannot be proved alone")
        trial = Trial(draft, self._runner.run(draft, "all other edits"))
        key = _key(edit.finding, edit.before)
        finding = next((each for each in trial.run.findings if _key(each, draft) == key), None)
        if finding is None:
            return None
        verdict = self._verify(trial, finding)
        if isinstance(verdict, Unfixed):
            return verdict
        edit.summary, edit.checked, edit.is_complete = verdict.summary, verdict.checked, True
        result.final = verdict.after
        return None

    def _are_one_bug(self, edit: ProvedEdit, left: Unfixed) -> bool:
        """Whether both findings come from one bug: they share the write or the save."""

        def lines(finding: Finding, draft: Draft) -> set[Line]:
            return {draft.original_line(line_at(each)) for each in (finding.location, *saving_calls(finding))}

        is_direct = not edit.finding.module and not left.finding.module  # many modules run from one line
        return is_direct and not lines(edit.finding, edit.before).isdisjoint(lines(left.finding, left.draft))


def _key(finding: Finding, draft: Draft) -> Key:
    """Identifies a finding, also after an edit has moved its line."""
    return finding.kind, draft.original_line(line_at(finding.location)), finding.module
