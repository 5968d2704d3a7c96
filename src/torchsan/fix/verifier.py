"""Runs the proposed edits for one finding, and keeps one only on evidence."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from torchsan.findings.finding import Finding
from torchsan.findings.formats.text import counted
from torchsan.findings.registry import KINDS
from torchsan.fix.comparison import Extent, Trial, difference, difference_in_output, starved
from torchsan.fix.draft import Draft, line_at
from torchsan.fix.plan import Choice, FixContext, Plan, Proposal
from torchsan.fix.tracking import Move
from torchsan.fix.trial.record import RunRecord
from torchsan.fix.trial_runner import TrialRunner
from torchsan.source.files import SourceError
from torchsan.source.ownership import is_user_code

_MOST_PROPOSALS = 12


@dataclass
class Mended:
    finding: Finding
    summary: str
    before: Draft
    after: Trial
    checked: list[str]
    is_complete: bool
    """Whether the evidence comes from a run that no other finding cut short."""
    has_alternatives: bool
    """Whether the rest of the program could have changed the verdict."""


@dataclass
class Left:
    finding: Finding
    draft: Draft
    reason: str
    options: list[tuple[str, Draft]] = field(default_factory=list)
    """Edits between which the author must choose."""
    tried: list[str] = field(default_factory=list)


class _Rejected(Exception):
    pass


class _Unverifiable(Exception):
    pass


class Verifier:
    def __init__(self, runner: TrialRunner, base: Trial, finding: Finding) -> None:
        self._runner, self._base, self._finding = runner, base, finding
        self._kind = KINDS[finding.kind]
        self._where = base.draft.place(line_at(finding.location))
        self._tried: list[str] = []
        self._had_reference = False
        self._moves: dict[Hashable, Move] = {}

    def verdict(self) -> Mended | Left:
        finding, draft = self._finding, self._base.draft
        try:
            edits = self._kind.load("fix")
            plans = list(edits.propose(FixContext(finding, draft, self._base.run))) if edits else []
        except SourceError as error:
            return Left(finding, draft, str(error))
        except Exception:
            return Left(finding, draft, f"a fault in torchsan itself, not in your program:\n{traceback.format_exc()}")
        for plan in plans:
            if isinstance(plan, Choice):
                return Left(finding, draft, f"only you can say {plan.question}", tried=self._tried)
            if plan.is_fallback and self._had_reference:
                continue
            try:
                if plan.proposals and (verdict := self._follow(plan)):
                    return verdict
            except _Unverifiable as obstacle:
                return Left(finding, draft, f"no edit can be verified: {obstacle}")
        library = next((each.location for each in finding.related if each.role == "library"), finding.location)
        if not is_user_code(library.path):
            place = draft.place(line_at(library))
            reason = f"it happens in an installed package, at {place}, and those are never edited"
        else:
            reason = "no edit could be proved" if self._tried else "torchsan knows no edit for this spelling"
        if self._kind.is_cured_by_protect:
            reason += "; `with torchsan.protect():` around the forward pass gives the right gradient"
        return Left(finding, draft, reason, tried=self._tried)

    def _follow(self, plan: Plan) -> Mended | Left | None:
        reference = self._reference(plan)
        if plan.reference is not None and reference is None:
            return None
        self._had_reference |= reference is not None
        mended = None
        for proposal in plan.proposals[:_MOST_PROPOSALS]:
            try:
                candidate = self._prove(plan, proposal, reference)
            except _Rejected as reason:
                self._tried.append(f"{proposal.summary}: {reason}")
                continue
            if mended is None or self._is_thorough(candidate):
                mended, chosen = candidate, proposal
            if self._is_thorough(candidate):
                break
        if mended is None:
            return None
        if chosen in plan.alternatives and reference is not None:
            return mended
        return self._hear_rivals(plan, chosen, mended, reference)

    def _reference(self, plan: Plan) -> Trial | None:
        """Also makes sure that the program gives the same results twice."""
        if plan.reference is None:
            self._insist_on_repeatable(self._base, protect=False)
            return None
        draft = self._edited(plan.reference)
        if draft is None:
            return None
        reference = Trial(draft, self._runner.run(draft, f"{plan.reference.summary}, under protect", protect=True))
        if plan.reference.changes:
            try:
                self._insist_on_health(reference, is_reference=True, may_fail=plan.extent is not Extent.WHOLE)
            except _Rejected as reason:
                self._tried.append(f"{plan.reference.summary}: {reason}")
                return None
        if objection := plan.reference.objection(reference.run):
            raise _Unverifiable(objection)
        self._insist_on_repeatable(reference, protect=True)
        return reference

    def _again(self, trial: Trial, protect: bool) -> RunRecord:
        return self._runner.run(trial.draft, "the same again, to see that it repeats", protect=protect, again=True)

    def _insist_on_repeatable(self, trial: Trial, protect: bool) -> None:
        again = self._again(trial, protect)
        self._insist_on_witnesses(trial.run)
        if found := difference(trial, Trial(trial.draft, again)):
            raise _Unverifiable(f"two runs of the same program, with the same seeds, differ: {found}")

    def _insist_on_witnesses(self, run: RunRecord) -> None:
        if run.faults and (not run.is_recorded or self._finding.kind in run.unwatched):
            raise _Unverifiable(f"a fault in torchsan itself, not in your program:\n{run.faults[0]}")

    def _try(self, proposal: Proposal, *, protect: bool = False) -> Trial:
        base = self._base.draft
        draft = self._edited(proposal)
        if draft is None or draft.identity == base.identity:
            raise _Rejected("it cannot be written there")
        lines = base.lines_in(draft, line_at(self._finding.location))[0]
        displaced = (lines[-1], proposal.made_out_of_place) if proposal.made_out_of_place and lines else None
        why = f"{self._where}: {proposal.summary}{', under protect' * protect}"
        return Trial(
            draft, self._runner.run(draft, why, protect=protect, edited=base.changed_lines(draft), displaced=displaced)
        )

    def _in_full(self, proposal: Proposal, trial: Trial) -> Trial:
        """The edit's run, under `protect` if other overwritten saves would stop it or spoil its gradients."""
        is_spoilt = any(KINDS[each.kind].overwrites_saved_tensor for each in trial.run.findings)
        return self._try(proposal, protect=True) if is_spoilt else trial

    def _prove(self, plan: Plan, proposal: Proposal, reference: Trial | None) -> Mended:
        """Or raise _Rejected."""
        trial = self._try(proposal)
        if self._persists(trial):
            raise _Rejected("the finding is still there")
        self._insist_on_health(trial, like=reference)
        checked = ["the finding is gone, and there is no new one in its place"]
        full = self._in_full(proposal, trial)
        if reference is not None and plan.reference is not None:
            if found := self._disagreement(reference, full, plan.extent):
                raise _Rejected(found)
            what = (
                "shapes, forward values and every gradient"
                if plan.extent is Extent.WHOLE
                else "all values up to the first loss"
            )
            under = " under protect()" if self._kind.is_cured_by_protect else ""
            checked.append(f"{what} equal those of {plan.reference.summary}{under}{_amount(full.run, plan.extent)}")
        else:
            self._insist_on_health(full)
        if plan.keeps_earlier_results and self._base.run.error:
            if found := difference(self._base, trial, Extent.PAST):
                raise _Rejected(f"it changes what came before the error: {found}")
            checked.append("all that was computed before the error is unchanged")
        if proposal.made_out_of_place:
            if full.run.missed_by:
                raise _Rejected(f"the written values would no longer reach {full.draft.place(full.run.missed_by)}")
            if not full.run.saw_displaced:
                raise _Rejected("it could not be seen who else reads the tensor")
            checked.append("no later line reads the tensor that is no longer written")
        if full.run.is_lossy:
            raise _Rejected("the conversion changes some values")
        checked += self._check_gradients(plan, proposal, full, reference)
        has_alternatives = bool(plan.reference or plan.alternatives or proposal.made_out_of_place)
        return Mended(
            self._finding,
            proposal.summary,
            self._base.draft,
            trial,
            checked,
            not full.run.is_explained,
            has_alternatives,
        )

    def _check_gradients(self, plan: Plan, proposal: Proposal, full: Trial, reference: Trial | None) -> list[str]:
        others = [self._base, *([reference] if reference else [])]
        if proposal.detaches:  # the original may have failed before it could show what should be trained
            keeping = (each for each in plan.proposals if not each.detaches)
            others += [rival for each in keeping if (rival := self._working(each)) and not rival.run.copies_a_leaf]
        for other in others:
            if lost := starved(other, full):
                raise _Rejected(f"it cuts the gradient of a {lost.dtype}{list(lost.shape)}")
        if objection := proposal.objection(full.run):
            raise _Rejected(objection)
        if plan.must_change_gradients and not difference(self._base, full, Extent.PAST):
            raise _Rejected("it changes no gradient")
        return ["no gradient is cut"] * bool(full.run.passes and not (reference and plan.extent is Extent.WHOLE))

    def _working(self, proposal: Proposal) -> Trial | None:
        with contextlib.suppress(_Rejected):
            trial = self._try(proposal)
            if not self._persists(trial):
                self._insist_on_health(trial)
                return self._in_full(proposal, trial)
        return None

    def _disagreement(self, reference: Trial, trial: Trial, extent: Extent) -> str | None:
        found = difference(reference, trial, extent)
        if found is None and extent is Extent.WHOLE:
            return difference_in_output(reference.run, self._again(reference, protect=True), trial.run)
        return found

    def _hear_rivals(self, plan: Plan, chosen: Proposal, mended: Mended, reference: Trial | None) -> Mended | Left:
        dissent = None
        for rival, trial, found in self._rival_runs(plan, chosen, reference or self._in_full(chosen, mended.after)):
            if found is None:
                mended.checked.append(f"the other reading, to {rival.summary}, gives the same results")
                return mended
            dissent = dissent or (rival, trial, found)
        if dissent is None:
            return mended
        rival, trial, found = dissent
        options = [(chosen.summary, mended.after.draft), (rival.summary, trial.draft)]
        return Left(self._finding, self._base.draft, f"{plan.ambiguity} ({found})", options)

    def _rival_runs(self, plan: Plan, chosen: Proposal, ours: Trial) -> Iterator[tuple[Proposal, Trial, str | None]]:
        """Each rival that runs, and where it disagrees."""
        for rival in (each for each in plan.alternatives if each is not chosen):
            if plan.reference is not None:
                # Even one that leaves the finding in place shows whether an alias sees the write.
                with contextlib.suppress(_Rejected):
                    trial = self._in_full(rival, self._try(rival))
                    found = self._disagreement(ours, trial, Extent.WHOLE)
                    if trial.run.error == ours.run.error and (found or self._working(rival)):
                        yield rival, trial, found
            elif other := self._working(rival):
                is_sound = not other.run.is_lossy and other.run.error in (None, ours.run.error)
                if is_sound and not (rival.detaches and starved(ours, other)):
                    yield rival, other, difference(ours, other)

    def _insist_on_health(
        self, trial: Trial, *, like: Trial | None = None, is_reference: bool = False, may_fail: bool = False
    ) -> None:
        """The edit has broken nothing. What shows only because the program now gets further is not its doing."""
        base, run = self._base, trial.run
        self._insist_on_witnesses(run)
        move = self._moves[trial.draft.identity]
        for finding in run.findings:
            is_known = is_reference and KINDS[finding.kind].is_allowed_in_reference
            is_known |= any(move.keeps(each, finding) for each in base.run.findings)
            # Under protect the original computes the same, so a further overwritten save was there before.
            is_known |= self._kind.is_cured_by_protect and KINDS[finding.kind].is_cured_by_protect
            if not is_known and (not base.run.error or move.wrote(finding.location)):
                place = trial.draft.place(line_at(finding.location))
                raise _Rejected(f"it causes a finding, {finding.kind} at {place}")
        expected = (None, base.run.error if not base.run.is_explained else None, like and like.run.error)
        if not may_fail and run.error not in expected and not (run.is_explained and base.run.error):
            raise _Rejected(f"the program then fails with {run.error}")

    def _persists(self, trial: Trial) -> bool:
        move = self._moves[trial.draft.identity]
        return any(move.keeps(self._finding, each) for each in trial.run.findings)

    def _is_thorough(self, mended: Mended) -> bool:
        """Whether no later proposal could do better: the program gets through, or this write and save are done with."""
        if not self._kind.is_cured_by_protect:
            return mended.is_complete
        move, findings = self._moves[mended.after.draft.identity], mended.after.run.findings
        return not any(move.leaves_part_of(self._finding, each) for each in findings)

    def _edited(self, proposal: Proposal) -> Draft | None:
        if draft := self._base.draft.edited(proposal.changes):
            self._moves[draft.identity] = Move(self._base.draft, draft, proposal.changes)
        return draft


def _amount(run: RunRecord, extent: Extent) -> str:
    if extent is not Extent.WHOLE:
        return ""
    gradients = sum(len(each.gradients) for each in run.passes)
    return f" ({counted(sum(map(len, run.values.values())), 'result')}, {counted(gradients, 'gradient')})"
