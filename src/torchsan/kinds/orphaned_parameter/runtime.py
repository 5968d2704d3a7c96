"""Notes each parameter that gets a gradient while no optimizer holds it, and waits a few steps for an update."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from torch import Tensor
from torch.nn import Parameter

from torchsan.checks.base import Check, Reporter
from torchsan.checks.contributions import Contributions
from torchsan.checks.leaf_order import LeafOrder
from torchsan.checks.parameter_histories import OptimizerOrigin, Origin, Origins
from torchsan.checks.parameter_names import ParameterNames
from torchsan.kinds.orphaned_parameter import KIND
from torchsan.kinds.orphaned_parameter.causes import Causes, Orphans, remade
from torchsan.kinds.orphaned_parameter.suspects import Series, Suspect
from torchsan.kinds.orphaned_parameter.wording import Description, describe
from torchsan.trace.events import Backward, Step
from torchsan.trace.sites import Instruction

_STEPS_TO_EXPLAIN = 2
"""By then the program has had its chance to update them by hand."""
_STEPS_TO_REPORT = 5
_STEPS_OF_A_SERIES = 3


class _Pending(NamedTuple):
    """Orphans that are described while the program's variables are at hand, and reported later."""

    orphans: Orphans
    description: Description


class OrphanedParameter(Check):
    """Reports findings after a few steps. Hints wait for the end, since a later phase of training may clear them."""

    kind = KIND
    needs = (Contributions, Origins, ParameterNames)

    def __init__(
        self, reporter: Reporter, contributions: Contributions, origins: Origins, names: ParameterNames
    ) -> None:
        super().__init__(reporter)
        self._contributions, self._origins, self._names = contributions, origins, names
        self._suspects: dict[Origin, Suspect] = {}
        self._filled: dict[Suspect, None] = {}
        """Those that have got a gradient since the last step."""
        self._series: dict[tuple[Instruction, ...], Series] = {}
        self._pending: list[_Pending] = []

    def after_backward(self, backward: Backward) -> None:
        if not self._contributions.is_studying:
            return
        call = self._contributions.call_of(backward)
        if call is None or not self._origins.optimizers:
            return
        leaves, new = call.leaves(), {}
        filled = set(map(id, leaves))
        for optimizer in list(self._origins.optimizers.values()):  # some drop the gradients before their step ends
            self._origins.note_gradients(optimizer, filled.intersection(map(id, optimizer.parameters())))
        for leaf in leaves:
            if (origin := self._origins.of(leaf)) and not origin.is_tended:
                if origin not in self._suspects:
                    new[id(leaf)] = self._suspects[origin] = Suspect(leaf, origin, backward.site)
                self._filled[self._suspects[origin]] = None
        if fresh := {key: each for key, each in new.items() if not each.origin.is_loaded}:
            order = LeafOrder(backward.roots)
            for optimizer in list(self._origins.optimizers.values()):
                for key in order.follows(fresh, self._of_layers(optimizer.parameters())):
                    fresh[key].follows = optimizer

    def _of_layers(self, leaves: Iterable[Tensor]) -> set[int]:
        """Their ids, without the optimized inputs, behind which a network is fixed on purpose."""
        origins = ((leaf, self._origins.of(leaf)) for leaf in leaves if isinstance(leaf, Parameter))
        return {id(leaf) for leaf, origin in origins if origin is None or origin.is_in_constructor}

    def after_step(self, step: Step) -> None:
        if self._contributions.of_step(step) is None:
            return
        optimizer = self._origins.of_optimizer(step.instance)
        self._origins.note_step(optimizer)
        # Only a first gradient counts here. A replaced layer keeps its last one, since the model no longer clears it.
        self._origins.note_gradients(optimizer, set(map(id, step.updated)) - optimizer.last_gradients.keys())
        self._origins.tend((*step.updated, *step.idle))
        filled, self._filled = [each for each in self._filled if each.is_untouched], {}
        for suspect in filled:
            suspect.steps += 1
        self._extend_series([each for each in filled if each.steps == 1], optimizer)
        ripe = ((each, each.origin.leaf.get()) for each in filled if each.steps == _STEPS_TO_EXPLAIN)
        if leaves := {each: leaf for each, leaf in ripe if leaf is not None}:
            for orphans in Causes(self._origins).explain(leaves):
                self._pending.append(_Pending(orphans, describe(orphans, self._names)))
        self._suspects = {origin: each for origin, each in self._suspects.items() if origin.leaf() is not None}
        self._file([each for each in self._pending if _is_due(each.orphans)])

    def _extend_series(self, new: list[Suspect], optimizer: OptimizerOrigin) -> None:
        by_stack: dict[tuple[Instruction, ...], list[Suspect]] = {}
        for suspect in new:
            by_stack.setdefault(suspect.origin.stack, []).append(suspect)
        for stack, suspects in by_stack.items():
            series = self._series.get(stack)
            is_next = series and all(each.steps == 1 and each.is_untouched for each in series.suspects)
            if series is None or series.optimizer is not optimizer or not is_next:
                series = self._series[stack] = Series(optimizer=optimizer)
            series.suspects, series.steps = suspects, series.steps + 1
            if series.steps == _STEPS_OF_A_SERIES and (orphans := remade(series)):
                self._pending.append(_Pending(orphans, describe(orphans, self._names)))
                if not orphans.is_hint:
                    self._file(self._pending[-1:])

    def flush(self, *, is_final: bool) -> None:
        self._file(list(self._pending))

    def flush_at_gap(self) -> None:
        """Those that are pending may yet be trained."""

    def _file(self, due: list[_Pending]) -> None:
        for pending in due:
            self._pending.remove(pending)
            orphans, (place, label, also, helps) = pending
            if orphans.still_hold:
                self.found(place, label, facts=orphans.facts, also=also, help=helps, is_hint=orphans.is_hint)


def _is_due(orphans: Orphans) -> bool:
    return not orphans.is_hint and orphans.suspects[0].steps >= _STEPS_TO_REPORT


CHECKS = [OrphanedParameter]
