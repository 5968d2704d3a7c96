"""Joins each studied loss to the steps that use its gradient, and reports the cuts that keep it from training."""

from __future__ import annotations

from collections.abc import Iterable

from torchsan.checks.base import Check, Reporter
from torchsan.checks.contributions import Contributions
from torchsan.checks.cuts import Cuts
from torchsan.checks.parameter_histories import Origins
from torchsan.checks.parameter_names import ParameterNames
from torchsan.kinds.cut_gradient import KIND
from torchsan.kinds.cut_gradient.blame import Verdict, file
from torchsan.kinds.cut_gradient.errors import MissingGraph
from torchsan.kinds.cut_gradient.idle_terms import IdleTerms
from torchsan.kinds.cut_gradient.missing_gradients import MissingGradients
from torchsan.kinds.cut_gradient.passes import Pass
from torchsan.kinds.cut_gradient.unreached import MOST_STEPS, Unreached
from torchsan.source.location import Location
from torchsan.trace.events import Backward, Call, Step
from torchsan.trace.listeners import EVERY_TIME, Interest
from torchsan.trace.sites import CallSite

_MOST_PASSES = 64


class CutGradient(Check):
    """Reports the cuts behind parameters that get no gradient, and hints at those behind terms that give none."""

    kind = KIND
    needs = (Cuts, Contributions, ParameterNames, Origins)
    after_call_names = frozenset({"grad"})
    flushes_last = True

    def __init__(
        self,
        reporter: Reporter,
        cuts: Cuts,
        contributions: Contributions,
        names: ParameterNames,
        origins: Origins,
    ) -> None:
        super().__init__(reporter)
        self._cuts, self._contributions = cuts, contributions
        self._unreached = Unreached(names, origins, cuts.no_leaves)
        self._idle_terms = IdleTerms(names, cuts.no_leaves)
        self._missing = MissingGradients(names, origins, cuts.no_leaves)
        self._has_stepped = False
        self._passes: list[Pass] = []
        """Those that wait for steps."""
        self._reported: set[Location] = set()

    def after_backward(self, backward: Backward) -> None:
        if not backward.is_outermost:
            return
        call, loss = self._contributions.call_of(backward), self._cuts.loss
        if call is None:
            self._lose_track()
        if self._cuts.partial_loss is not None:
            self._missing.note_loss(self._cuts.partial_loss)
        # The output of `autograd.grad` with a graph is no loss, but a part of one.
        if loss is not None and (backward.accumulates or not backward.creates_graph):
            self._passes = [*self._passes, Pass(loss, call, self._cuts.no_leaves)][-_MOST_PASSES:]
            self._idle_terms.judge(self._passes[-1])

    def interest_in(self, name: str, site: CallSite) -> Interest | None:
        return EVERY_TIME if site.is_direct else None

    def after_call(self, call: Call) -> None:
        if call.result is None and not self._has_stepped and (loss := self._cuts.partial_loss):
            self._missing.note_read(call.receiver, call.site, loss)

    def after_step(self, step: Step) -> None:
        self._has_stepped = True
        if self._passes:
            self._study(step)
        if self._unreached.after_step(step):
            self._file(self._unreached.verdicts())

    def _study(self, step: Step) -> None:
        known = self._contributions.of_step(step)
        if known is None:
            self._lose_track()
        used = []
        for each in self._passes:
            moved = known.used.get(each.call, []) if known and each.call else step.updated
            if stepped := each.loss.leaves.among(moved):
                used.append(each.loss)
            each.stepped |= stepped
            each.steps_left -= 1
            self._idle_terms.note_step(step, each.loss)
            self._idle_terms.judge(each, step if stepped else None)
        self._unreached.study(step, used if step.updated else [each.loss for each in self._passes])
        self._passes = [each for each in self._passes if each.steps_left]

    def _lose_track(self) -> None:
        """`Contributions` has stopped. A pass that still waits for its first step, as in accumulation, waits on."""
        if self._passes and self._passes[-1].call:
            self._passes = [each for each in self._passes if not (each.call and each.stepped)]
            for each in self._passes:
                each.call = None

    def flush(self, *, is_final: bool) -> None:
        self._file(self._unreached.verdicts())
        self._file(self._idle_terms.verdicts(is_final=is_final))
        if not self._has_stepped:
            self._file(self._missing.verdicts())

    def flush_at_gap(self) -> None:
        """A parameter may yet get its first gradient, or have had one before the window."""

    def flush_late(self, backward_passes: int, *, is_final: bool) -> None:
        if is_final or backward_passes >= MOST_STEPS:
            self._unreached.forget_freed()
            self._file(self._unreached.verdicts())
            self._file(self._idle_terms.verdicts(is_final=False))

    def _file(self, verdicts: Iterable[Verdict]) -> None:
        for verdict in verdicts:
            locations = {each.location for each in verdict.places}
            if self._reported.isdisjoint(locations):
                self._reported |= locations
                file(self, self._cuts, verdict)


CHECKS = [MissingGraph, CutGradient]
