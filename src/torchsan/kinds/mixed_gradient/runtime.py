"""Looks at which backward calls each of the first steps uses."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Hashable

from torch import Tensor
from torch.optim import LBFGS

from torchsan.checks.base import Check, Reporter
from torchsan.checks.contributions import Contributions
from torchsan.checks.cuts import Cut, Cuts
from torchsan.checks.gradients import BackwardCall, OptimizerRecord
from torchsan.checks.leaf_order import LeafOrder
from torchsan.checks.parameter_names import ParameterNames
from torchsan.kinds.mixed_gradient import KIND
from torchsan.kinds.mixed_gradient.by_hand import UpdatesByHand
from torchsan.kinds.mixed_gradient.other_losses import Intrusion, MixedStep, Pass, intrusion_in
from torchsan.kinds.mixed_gradient.spellings import clearing_at, inputs_here
from torchsan.kinds.mixed_gradient.wording import describe_intrusion, describe_reuse
from torchsan.trace.events import Backward, Step
from torchsan.trace.sites import Instruction, user_stack

_TIMES = 2
"""Once may be the seam between two loops, such as a warm-up and the training."""
_PASSES_OF_A_LINE = 4
"""So many of the batches of one step are looked at."""
_MOST_PASSES = 32
_MOST_OPEN_STEPS = 8


class ReusedGradients(Check):
    """Reports a step on gradients that have been added to, but not cleared, since the same optimizer used them."""

    kind = KIND
    needs = (Contributions, ParameterNames)

    def __init__(self, reporter: Reporter, contributions: Contributions, names: ParameterNames) -> None:
        super().__init__(reporter)
        self._contributions, self._names = contributions, names

    def after_step(self, step: Step) -> None:
        studied = self._contributions.of_step(step)
        if studied is None or not (parameters := studied.reused or self._piled_up_in_closure(step)):
            return
        counts: Counter[Instruction] = studied.optimizer.listener_state.setdefault(self, Counter())
        counts[step.site.instruction] += 1
        if counts[step.site.instruction] == (_TIMES if studied.reused else 1) and not self.counts_repeat(step.site):
            label, facts, also, helps = describe_reuse(step, studied, parameters, self._names)
            self.found(step.site.instruction, label, facts=facts, also=also, help=helps)

    def _piled_up_in_closure(self, step: Step) -> list[Tensor]:
        """LBFGS moves the weights between the calls of its closure, and each of those moves is a step."""
        if not isinstance(step.instance, LBFGS):
            return []
        return [each for each in step.updated if self._contributions.spans_an_update(each)]


class OtherLosses(Check):
    """Reports a step that has a loss of its own, and also uses one that is meant for another optimizer."""

    kind = KIND
    needs = (Contributions, Cuts, ParameterNames)

    def __init__(self, reporter: Reporter, contributions: Contributions, cuts: Cuts, names: ParameterNames) -> None:
        super().__init__(reporter)
        self._contributions, self._cuts, self._names = contributions, cuts, names
        self._passes: dict[BackwardCall, Pass] = {}
        self._since_step: Counter[tuple[Instruction, ...]] = Counter()
        self._known_cuts: dict[Hashable, list[Cut]] = {}
        self._has_inner_passes = False
        self._last_call = 0
        self._open: deque[MixedStep] = deque(maxlen=_MOST_OPEN_STEPS)
        self._seen: defaultdict[Hashable, set[int]] = defaultdict(set)
        """For each step, backward call and verdict, the numbers of the first passes of the steps that showed it."""
        self._suspect_steps: set[Instruction] = set()
        self._owners: dict[Instruction, list[OptimizerRecord]] = {}
        """For each suspect backward call, the optimizers that it is for, until it has run again."""
        self._inputs: dict[Instruction, str | None] = {}

    def after_backward(self, backward: Backward) -> None:
        if not backward.is_outermost:
            self._has_inner_passes |= backward.accumulates
            return
        has_inner_passes, self._has_inner_passes = self._has_inner_passes, False
        call = self._contributions.call_of(backward)
        if call is None:
            self._passes.clear()
            self._open.clear()
        elif call.filled and len(self._contributions.optimizers) > 1:
            self._last_call = call.number
            if owners := self._owners.pop(call.site.instruction, None):
                self._inputs[call.site.instruction] = inputs_here(owners)
            self._since_step[call.stack] += 1
            if self._since_step[call.stack] <= _PASSES_OF_A_LINE:
                order, has_inputs = LeafOrder(backward.roots), bool(backward.inputs)
                self._passes[call] = Pass(call, order, self._cuts_in(call), has_inputs, has_inner_passes)
            if len(self._passes) > _MOST_PASSES:
                del self._passes[next(iter(self._passes))]

    def _cuts_in(self, call: BackwardCall) -> list[Cut]:
        """With accumulation, `Cuts` has finished before the second step. The same loss then has the same cuts."""
        key = call.stack, frozenset(map(id, call.leaves()))
        if loss := self._cuts.loss:
            self._known_cuts[key] = [each for each in loss.cuts if not each.is_only_added]
            if len(self._known_cuts) > _MOST_PASSES:
                del self._known_cuts[next(iter(self._known_cuts))]
        return self._known_cuts.get(key, [])

    def after_step(self, step: Step) -> None:
        studied = self._contributions.of_step(step)
        if studied is None or not self._passes:
            return
        self._since_step.clear()
        for each in self._passes.values():
            each.overtaken_by.setdefault(studied.optimizer, self._last_call)
        used = {self._passes[each]: set(map(id, studied.used[each])) for each in studied.fresh if each in self._passes}
        if len(used) > 1 and not studied.reused:
            self._open.append(MixedStep(studied.optimizer, step.site, tuple(user_stack()), studied.fresh, used))
            if step.site.instruction in self._suspect_steps:
                self._open[-1].clearing = clearing_at(step.site, step.instance)
        for case in filter(None, map(intrusion_in, list(self._open))):
            self._note(case)

    def _note(self, case: Intrusion) -> None:
        step, line = case.step, case.foreign.call.site.instruction
        seen, number = self._seen[step.site.instruction, line, case.doubt], next(iter(step.passes)).call.number
        if number in seen or len(seen) == _TIMES:
            return
        seen.add(number)
        if len(seen) < _TIMES:  # the next time round, the help's names are looked for where they are needed
            self._suspect_steps.add(step.site.instruction)
            self._owners[line] = [each for each in case.foreign.call.stepped_by if each is not step.optimizer]
        else:
            self._suspect_steps.discard(step.site.instruction)
            leaves = [each for each in case.foreign.call.leaves() if id(each) in step.passes[case.foreign]]
            label, facts, also, helps = describe_intrusion(case, leaves[::-1], self._inputs.get(line), self._names)
            self.found(step.site.instruction, label, facts=facts, also=also, help=helps, is_hint=case.doubt is not None)


CHECKS = [ReusedGradients, OtherLosses, UpdatesByHand]
