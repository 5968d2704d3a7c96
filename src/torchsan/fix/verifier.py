"""Runs the proposed edits for one finding, and keeps one only on evidence."""

import contextlib
import traceback
from collections.abc import Hashable, Iterator

from torchsan.findings.finding import Finding
from torchsan.findings.formats.text import counted
from torchsan.findings.registry import KINDS
from torchsan.fix.comparison import Extent, Trial, difference, difference_in_output, lost_gradient
from torchsan.fix.draft import Draft, line_at
from torchsan.fix.plan import OUR_FAULT, Choice, Cure, FixContext, NoEdit, Plan, Proposal
from torchsan.fix.tracking import FindingTracker
from torchsan.fix.trial.record import RunRecord
from torchsan.fix.trial_runner import TrialRunner
from torchsan.fix.verdicts import Offer, ProvedEdit, Unfixed
from torchsan.runner import TargetError
from torchsan.source.files import SourceError
from torchsan.source.ownership import is_user_code

_MOST_PROPOSALS = 12
_FINDING_IS_GONE = "the finding is gone, and there is no new one in its place"
_Alternative = tuple[Proposal, Trial, str | None]
"""An alternative edit that runs, its trial, and where it first differs from the chosen edit."""


class _Rejected(Exception):
    """One edit has failed a test. The next may pass."""


class _Unverifiable(Exception):
    """The runs cannot be trusted, so no edit of this finding can be proved."""


class Verifier:
    """Decides about one finding of the `base` trial.

    It asks the finding's kind for plans, and takes them in order. For each it runs the reference, if there is one, and
    then the proposals until one is proved. Last, it compares that one with the plan's alternatives.
    """

    def __init__(self, runner: TrialRunner, base: Trial, finding: Finding) -> None:
        self._runner, self._base, self._finding = runner, base, finding
        self._kind = KINDS[finding.kind]
        self._where = base.draft.place(line_at(finding.location))
        self._tried: list[str] = []
        self._had_reference = False
        self._trackers: dict[Hashable, FindingTracker] = {}

    def verdict(self, chosen: str | None) -> ProvedEdit | Unfixed:
        """`chosen` is the cure that the author has named, if any."""
        finding, draft = self._finding, self._base.draft
        try:
            edits = self._kind.load("fix")
            plans = list(edits.propose(FixContext(finding, draft, self._base.run, self._runner))) if edits else []
        except SourceError as error:
            return Unfixed(finding, draft, str(error))
        except Exception:
            return Unfixed(finding, draft, OUR_FAULT + traceback.format_exc())
        for plan in plans:
            if isinstance(plan, Choice):
                return self._put_choice(plan, chosen)
            if plan.is_fallback and self._had_reference:
                continue
            try:
                if plan.proposals and (verdict := self._try_plan(plan)):
                    return verdict
            except _Unverifiable as error:
                return Unfixed(finding, draft, f"no edit can be verified: {error}")
        library = next((each.location for each in finding.related if each.role == "library"), finding.location)
        if not is_user_code(library.path):
            place = draft.place(line_at(library))
            reason = f"it happens in an installed package, at {place}, and those are never edited"
        else:
            reason = "no edit could be proved" if self._tried else "torchsan has no edit for code written this way"
        if self._kind.is_cured_by_protect:
            reason += "; `with torchsan.protect():` around the forward pass gives the right gradient"
        return Unfixed(finding, draft, reason, tried=self._tried)

    def _put_choice(self, choice: Choice, chosen: str | None) -> ProvedEdit | Unfixed:
        """Make the cure that the author has named. If there is none, prove each so that it can be shown."""
        named = [cure for cure in choice.cures if cure.name == chosen]
        offers = [Offer(cure.name, cure.meaning, self._try_cure(cure)) for cure in named or choice.cures]
        if named and isinstance(offers[0].outcome, ProvedEdit):
            return offers[0].outcome
        reason = "the cure that you chose could not be proved" if named else f"only you can say {choice.question}"
        return Unfixed(self._finding, self._base.draft, reason, tried=self._tried, offers=offers)

    def _try_cure(self, cure: Cure) -> ProvedEdit | str:
        """The kind has compared the gradients. This runs the edit as the user would, and tests that it does no harm."""
        try:
            edit = cure.edit()
        except (NoEdit, SourceError) as reason:
            return str(reason)
        except TargetError:
            raise
        except Exception:
            return OUR_FAULT + traceback.format_exc()
        try:
            trial = self._run_edit(edit.proposal, probe_settings=edit.probe_settings)
            if self._still_has_finding(trial):
                raise _Rejected("the finding is still there")
            self._require_no_harm(trial)
            self._require_sound_training(trial)
        except (_Rejected, _Unverifiable) as reason:
            return str(reason)
        if objection := edit.proposal.objection(trial.run):
            return objection
        checked, is_complete = [_FINDING_IS_GONE, *edit.checked], not trial.run.is_explained
        summary = edit.proposal.summary
        return ProvedEdit(self._finding, summary, self._base.draft, trial, checked, is_complete, False, edit.notes)

    def _require_sound_training(self, trial: Trial) -> None:
        """Raise _Rejected if the edit has traded its finding for a kind that spoils training, if only for a hint.

        Those show after some steps, so an original that raises is compared as it runs under `protect`. If it raises
        even then, only one that shows a line of the edit is taken to come from it.
        """
        tracker, before = self._trackers[trial.draft.identity], self._base.run
        for finding in (*trial.run.findings, *trial.run.hints):
            if not KINDS[finding.kind].is_never_caused_by_fix:
                continue
            if self._base.run.error:
                before = self._runner.run(self._base.draft, "the original, under protect", protect=True)
            if any(tracker.is_same_finding(each, finding) for each in (*before.findings, *before.hints)):
                continue
            places = finding.location, *(each.location for each in finding.related)
            if not before.error or any(map(tracker.is_in_new_text, places)):
                raise _Rejected(f"it causes {finding.kind} at {trial.draft.place(line_at(finding.location))}")

    def _try_plan(self, plan: Plan) -> ProvedEdit | Unfixed | None:
        reference = self._run_reference(plan)
        if plan.reference is not None and reference is None:
            return None
        self._had_reference |= reference is not None
        proved = None
        for proposal in plan.proposals[:_MOST_PROPOSALS]:
            try:
                candidate = self._prove(plan, proposal, reference)
            except _Rejected as reason:
                self._tried.append(f"to {proposal.summary}: {reason}")
                continue
            if proved is None or self._is_full_cure(candidate):
                proved, chosen = candidate, proposal
            if self._is_full_cure(candidate):
                break
        if proved is None:
            return None
        if chosen in plan.alternatives and reference is not None:
            return proved
        return self._compare_alternatives(plan, chosen, proved, reference or self._run_to_end(chosen, proved.after))

    def _run_reference(self, plan: Plan) -> Trial | None:
        """Run the plan's reference, if it has one that works, and require that the program repeats its results."""
        if plan.reference is None:
            self._require_repeatable(self._base, protect=False)
            return None
        draft = self._apply(plan.reference)
        if draft is None:
            return None
        reference = Trial(draft, self._runner.run(draft, f"{plan.reference.summary}, under protect", protect=True))
        if plan.reference.changes:
            try:
                self._require_no_harm(reference, is_reference=True, may_fail=plan.extent is not Extent.WHOLE)
            except _Rejected as reason:
                self._tried.append(f"{plan.reference.summary}: {reason}")
                return None
        if objection := plan.reference.objection(reference.run):
            raise _Unverifiable(objection)
        self._require_repeatable(reference, protect=True)
        return reference

    def _run_again(self, trial: Trial, protect: bool) -> RunRecord:
        return self._runner.run(trial.draft, "the same again, to see that it repeats", protect=protect, repeat=1)

    def _require_repeatable(self, trial: Trial, protect: bool) -> None:
        again = self._run_again(trial, protect)
        self._require_no_fault(trial.run)
        if found := difference(trial, Trial(trial.draft, again)):
            raise _Unverifiable(f"two runs of the same program, with the same seeds, differ: {found}")

    def _require_no_fault(self, run: RunRecord) -> None:
        """Raise _Unverifiable if a fault in torchsan has stopped the recording, or the checks of this kind."""
        if run.faults and (not run.is_recorded or self._finding.kind in run.unwatched):
            raise _Unverifiable(OUR_FAULT + run.faults[0])

    def _run_edit(self, proposal: Proposal, *, protect: bool = False, probe_settings: Hashable = None) -> Trial:
        base = self._base.draft
        draft = self._apply(proposal)
        if draft is None or draft.identity == base.identity:
            raise _Rejected("it cannot be applied to this code")
        lines = base.lines_in(draft, line_at(self._finding.location))[0]
        call = (lines[-1], proposal.made_out_of_place) if proposal.made_out_of_place and lines else None
        why = f"{self._where}: {proposal.summary}" + (", under protect" if protect else "")
        edited = base.changed_lines(draft)
        run = self._runner.run(
            draft, why, protect=protect, edited=edited, out_of_place_call=call, probe_settings=probe_settings
        )
        return Trial(draft, run)

    def _run_to_end(self, proposal: Proposal, trial: Trial) -> Trial:
        """The edit's run, made again under `protect` if other overwritten saves stop it or spoil its gradients."""
        needs_protect = any(KINDS[each.kind].overwrites_saved_tensor for each in trial.run.findings)
        return self._run_edit(proposal, protect=True) if needs_protect else trial

    def _prove(self, plan: Plan, proposal: Proposal, reference: Trial | None) -> ProvedEdit:
        """Put one edit to every test, and raise _Rejected at the first that it fails."""
        trial = self._run_edit(proposal)
        if self._still_has_finding(trial):
            raise _Rejected("the finding is still there")
        self._require_no_harm(trial, reference=reference)
        checked = [_FINDING_IS_GONE]
        full = self._run_to_end(proposal, trial)
        self._require_sound_training(full)
        if reference is not None and plan.reference is not None:
            compare = difference if plan.saving else self._disagreement
            if found := compare(reference, full, plan.extent):
                raise _Rejected(found)
            under = " under protect()" if self._kind.is_cured_by_protect else ""
            checked.append(_describe_agreement(full.run, plan.reference.summary + under, plan.extent))
        else:
            self._require_no_harm(full)
        if plan.keeps_earlier_results and self._base.run.error:
            if found := difference(self._base, trial, Extent.UNTIL_FAILURE):
                raise _Rejected(f"it changes what came before the error: {found}")
            checked.append("all that was computed before the error is unchanged")
        if proposal.made_out_of_place:
            if full.run.stale_read_at:
                raise _Rejected(f"the written values would no longer reach {full.draft.place(full.run.stale_read_at)}")
            if not full.run.saw_out_of_place_call:
                raise _Rejected("the run did not show whether other code reads the tensor")
            checked.append("no later line reads the tensor that is no longer written")
        if full.run.has_lossy_conversion:
            raise _Rejected("the conversion changes some values")
        self._check_gradients(plan, proposal, full, reference)
        if full.run.passes and not (reference and plan.extent is Extent.WHOLE):
            checked.append("no gradient is cut")
        if plan.saving:
            checked.append(plan.saving)
        if plan.saving and reference is not None:
            repeats = [self._run_again(reference, protect=True)]
            if found := difference_in_output(reference.run, repeats, full.run):
                checked.append(f"{found}, which is right only if it shows a size or a graph")
        is_complete = not full.run.is_explained
        needs_whole_run = bool(plan.reference or plan.alternatives or proposal.made_out_of_place)
        return ProvedEdit(
            self._finding, proposal.summary, self._base.draft, trial, checked, is_complete, needs_whole_run
        )

    def _check_gradients(self, plan: Plan, proposal: Proposal, full: Trial, reference: Trial | None) -> None:
        others = [self._base, *([reference] if reference else [])]
        if proposal.detaches:  # the original may have failed before it could show what should be trained
            with_graph = (each for each in plan.proposals if not each.detaches)
            others += [each for each in map(self._run_if_working, with_graph) if each and not each.run.copies_a_leaf]
        for other in others:
            if lost := lost_gradient(other, full, proposal.merged_leaves):
                raise _Rejected(f"it cuts the gradient of a {lost.dtype}{list(lost.shape)}")
        if objection := proposal.objection(full.run):
            raise _Rejected(objection)
        if plan.must_change_gradients and not difference(self._base, full, Extent.UNTIL_FAILURE):
            raise _Rejected("it changes no gradient")

    def _run_if_working(self, proposal: Proposal) -> Trial | None:
        """The edit's trial, if it removes the finding and breaks nothing. Its results are not compared."""
        with contextlib.suppress(_Rejected):
            trial = self._run_edit(proposal)
            if not self._still_has_finding(trial):
                self._require_no_harm(trial)
                return self._run_to_end(proposal, trial)
        return None

    def _disagreement(self, reference: Trial, trial: Trial, extent: Extent) -> str | None:
        if (found := difference(reference, trial, extent)) or extent is not Extent.WHOLE:
            return found
        if reference.run.output == trial.run.output:
            return None
        repeats = [self._run_again(reference, protect=True)]
        if difference_in_output(reference.run, repeats, trial.run) is None:
            return None
        # A printed clock may have stood still between two runs. It has moved on for a run after the edit's.
        why = "the same once more, to see whether its output varies"
        repeats.append(self._runner.run(reference.draft, why, protect=True, repeat=self._runner.count))
        return difference_in_output(reference.run, repeats, trial.run)

    def _compare_alternatives(
        self, plan: Plan, chosen: Proposal, proved: ProvedEdit, ours: Trial
    ) -> ProvedEdit | Unfixed:
        """The edit stands if an alternative agrees with it, or if none runs. Otherwise the author must choose."""
        verdict: ProvedEdit | Unfixed = proved
        for other, trial, found in self._run_alternatives(plan, chosen, ours):
            if found is None:
                proved.checked.append(f"the alternative, to {other.summary}, gives the same results")
                return proved
            if verdict is proved:
                options = [(chosen.summary, proved.after.draft), (other.summary, trial.draft)]
                verdict = Unfixed(self._finding, self._base.draft, f"{plan.ambiguity} ({found})", options)
        return verdict

    def _run_alternatives(self, plan: Plan, chosen: Proposal, ours: Trial) -> Iterator[_Alternative]:
        for other in (each for each in plan.alternatives if each is not chosen):
            if plan.reference is not None:
                # Even one that leaves the finding in place shows whether an alias sees the write.
                with contextlib.suppress(_Rejected):
                    trial = self._run_to_end(other, self._run_edit(other))
                    found = self._disagreement(ours, trial, Extent.WHOLE)
                    if trial.run.error == ours.run.error and (found or self._run_if_working(other)):
                        yield other, trial, found
            elif working := self._run_if_working(other):
                is_sound = not working.run.has_lossy_conversion and working.run.error in (None, ours.run.error)
                if is_sound and not (other.detaches and lost_gradient(ours, working)):
                    yield other, working, self._disagreement(ours, working, Extent.WHOLE)

    def _require_no_harm(
        self, trial: Trial, *, reference: Trial | None = None, is_reference: bool = False, may_fail: bool = False
    ) -> None:
        """Raise _Rejected for a new finding or error, unless it shows only because the program now gets further."""
        base, run = self._base, trial.run
        self._require_no_fault(run)
        tracker = self._trackers[trial.draft.identity]
        for finding in run.findings:
            is_known = is_reference and KINDS[finding.kind].is_allowed_in_reference
            is_known |= any(tracker.is_same_finding(each, finding) for each in base.run.findings)
            # Under protect the original computes the same, so a further overwritten save was there before.
            is_known |= self._kind.is_cured_by_protect and KINDS[finding.kind].is_cured_by_protect
            if not is_known and (not base.run.error or tracker.is_in_new_text(finding.location)):
                place = trial.draft.place(line_at(finding.location))
                raise _Rejected(f"it causes a finding, {finding.kind} at {place}")
        expected = (None, base.run.error if not base.run.is_explained else None, reference and reference.run.error)
        if not may_fail and run.error not in expected and not (run.is_explained and base.run.error):
            raise _Rejected(f"the program then fails with {run.error}")

    def _still_has_finding(self, trial: Trial) -> bool:
        """An edit that only turns it into a hint is no cure."""
        tracker, run = self._trackers[trial.draft.identity], trial.run
        return any(tracker.is_same_finding(self._finding, each) for each in (*run.findings, *run.hints))

    def _is_full_cure(self, proved: ProvedEdit) -> bool:
        """Whether no later proposal could do better: the program gets through, or this write and save are cured."""
        if not self._kind.is_cured_by_protect:
            return proved.is_complete
        tracker, findings = self._trackers[proved.after.draft.identity], proved.after.run.findings
        return not any(tracker.shares_write_or_save(self._finding, each) for each in findings)

    def _apply(self, proposal: Proposal) -> Draft | None:
        if draft := self._base.draft.edited(proposal.changes):
            self._trackers[draft.identity] = FindingTracker(self._base.draft, draft, proposal.changes)
        return draft


def _describe_agreement(run: RunRecord, reference: str, extent: Extent) -> str:
    if extent is not Extent.WHOLE:
        return f"all values up to the first loss equal those of {reference}"
    results = counted(sum(map(len, run.values.values())), "result")
    gradients = counted(sum(len(each.gradients) for each in run.passes), "gradient")
    return f"shapes, forward values and every gradient equal those of {reference} ({results}, {gradients})"
