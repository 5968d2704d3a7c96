"""Listens to backward calls and steps, and writes them in the log."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from torchsan.checks.base import Check, Reporter
from torchsan.checks.contributions import Contributions
from torchsan.checks.cuts import Cuts
from torchsan.checks.flow_recording.fates import Arrival, Fates
from torchsan.checks.flow_recording.inventory import Inventory
from torchsan.checks.gradients import BackwardCall
from torchsan.checks.parameter_names import ParameterNames
from torchsan.flow.enough import Enough
from torchsan.flow.log import BackwardRecord, FlowLog, TermRecord, TermSite
from torchsan.flow.model import Fate
from torchsan.trace import events, torch_frames
from torchsan.trace.events import Backward, Call, Step
from torchsan.trace.introspection import UNSCALE_OPERATOR, in_func_transform

_NEW_OPTIMIZER = "Optimizer.add_param_group"
_CALLS_OF_A_STEP = frozenset({"grad", "grad=", "Optimizer.zero_grad", "Module.zero_grad", UNSCALE_OPERATOR})


class Limit(NamedTuple):
    """When `torchsan flow` is to end the program. The callback does so, by raising what is no `Exception`."""

    enough: Enough
    on_enough: Callable[[], object]


class FlowRecorder(Check):
    """Records where gradients go. It reports nothing.

    With a `Limit` it records every backward call, and then ends the program. Without one it records only while
    `Contributions` studies a loop, and after that only counts.
    """

    needs = (Cuts, Contributions)
    after_call_names = frozenset({_NEW_OPTIMIZER})

    def __init__(
        self, reporter: Reporter, cuts: Cuts, contributions: Contributions, log: FlowLog, limit: Limit | None
    ) -> None:
        super().__init__(reporter)
        self._cuts, self._contributions, self._log, self._limit = cuts, contributions, log, limit
        cuts.studies_everything = contributions.studies_everything = limit is not None
        # Names of its own: to look early must not change what a finding calls a parameter.
        self._inventory = Inventory(log, ParameterNames(reporter))
        self._fates = Fates(log, contributions)
        self._is_recording = self._has_ended = False
        self._steps_in_backward: list[tuple[int, dict[int, list[BackwardCall]]]] = []

    def before_backward(self, backward: Backward) -> None:
        if not backward.is_outermost or not (self._is_recording or self._contributions.is_studying):
            return
        self._end_if_enough()
        self._set_recording(self._contributions.is_studying and not self._has_ended)
        if self._is_recording:
            self._fates.settle()

    def after_backward(self, backward: Backward) -> None:
        if backward.is_outermost:
            self._record(backward, None)

    def backward_failed(self, backward: Backward, error: Exception) -> None:
        if backward.is_outermost:
            self._record(backward, error)

    def after_step(self, step: Step) -> None:
        studied = self._contributions.of_step(step)
        if studied is None or self._has_ended or (optimizer := self._inventory.add_optimizer(step.instance)) is None:
            return
        self._log.optimizers[optimizer].steps += 1
        calls: dict[int, list[BackwardCall]] = {self._inventory.number_of(each): [] for each in step.updated}
        for call, leaves in studied.used.items():
            for leaf in leaves:
                calls[self._inventory.number_of(leaf)].append(call)
        if events.backwards:  # a hook steps as soon as a gradient is there, before that call has its entry
            self._steps_in_backward.append((optimizer, calls))
            return
        self._note_step(optimizer, calls)
        if not self._fates.is_any_waiting:
            self._end_if_enough()

    def after_call(self, call: Call) -> None:
        if call.name == _NEW_OPTIMIZER:
            self._inventory.expect(call.receiver)
        elif events.backwards or not self._contributions.is_studying:
            return
        elif call.name == UNSCALE_OPERATOR:
            self._fates.note_unscaled(call.args[0])
        elif call.name not in ("grad", "grad="):
            self._fates.settle(call.site)
        elif isinstance(call.receiver, Tensor) and self._inventory.has(call.receiver):
            number = self._inventory.number_of(call.receiver)
            if call.name == "grad":
                self._fates.note_read(number)
            self._fates.settle(call.site if call.name == "grad=" else None, only=number)

    def flush(self, *, is_final: bool) -> None:
        if self._is_recording and self._contributions.is_studying and not self._has_ended:
            self._fates.settle()

    def _set_recording(self, is_recording: bool) -> None:
        if is_recording != self._is_recording:
            self._is_recording = is_recording
            self.after_call_names = type(self).after_call_names | (_CALLS_OF_A_STEP if is_recording else set())
            self.reconsider_sites()
            self._fates.forget()

    def _end_if_enough(self) -> None:
        if self._limit and self._limit.enough.is_reached(self._log):
            self.flush(is_final=True)
            self._has_ended = self._log.is_cut_short = True
            self._limit.on_enough()

    def _note_step(self, optimizer: int, calls: dict[int, list[BackwardCall]]) -> None:
        for number, used in calls.items():
            self._fates.note_step(number, optimizer, used)

    def _record(self, backward: Backward, error: Exception | None) -> None:
        steps, self._steps_in_backward = self._steps_in_backward, []
        call = self._contributions.call_of(backward)
        if call is None or not self._is_recording:
            self._log.later_calls += not self._has_ended
            return
        if in_func_transform():
            self._log.add_uncovered("the gradients that `torch.func` computes")
            return
        loss = self._cuts.loss
        given = call.leaves() if backward.accumulates else [each for each in backward.inputs if _is_leaf(each)]
        reached = list(loss.leaves) if loss and backward.accumulates else []
        behind_cuts = [leaf for cut in loss.cuts for leaf in cut.leaves] if loss else []
        self._inventory.add_reached([*reached, *given, *behind_cuts])
        arrived = {self._inventory.number_of(each): each for each in given}
        if not backward.accumulates and all(self._log.parameters[each].is_input for each in arrived):
            self._log.calls_for_inputs += not backward.creates_graph  # as a gradient penalty's, or an attack's
            return
        record = BackwardRecord(backward.site, call.stack[1:], self._terms(backward, call, set(arrived)), bool(loss))
        if (entry := self._log.add(record)) is None:
            return
        if error is not None:
            entry.error = f"{type(error).__name__}: {error}".strip().splitlines()[0]
            arrived = {}
        self._note_arrivals(entry, call, arrived, "waiting" if backward.accumulates else "returned")
        for number in {each for term in record.terms.values() for each in term.reaches} - arrived.keys():
            entry.gradient(number).fates["excluded" if error is None else "failed"] += 1
        for step in steps:
            self._note_step(*step)

    def _note_arrivals(self, entry: BackwardRecord, call: BackwardCall, arrived: dict[int, Tensor], fate: Fate) -> None:
        is_from_closure = torch_frames.is_inside_step()
        for number, leaf in arrived.items():
            if number in entry.gradients:
                self._inventory.keep(leaf)
            self._fates.arrive(number, leaf, Arrival(entry.gradient(number), call, fate, is_from_closure))

    def _terms(self, backward: Backward, call: BackwardCall, arrived: set[int]) -> dict[TermSite, TermRecord]:
        terms: dict[TermSite, TermRecord] = {}
        for term in self._cuts.loss.terms if self._cuts.loss else ():
            callers = tuple(each for each in term.stack[1:] if each not in call.stack)
            record = terms.setdefault(TermSite(term.site, callers), TermRecord())
            reached = (self._inventory.number_of(each) for each in term.leaves if self._inventory.has(each))
            record.reaches.update(each for each in reached if backward.accumulates or each in arrived)
            for cut in term.cuts:
                record.cuts.setdefault(cut.place, set()).update(map(self._inventory.number_of, cut.leaves))
        unexplained = arrived.difference(*(each.reaches for each in terms.values()))
        if not terms or (unexplained and backward.accumulates):  # a backward inside the backward has reached those
            only = next(iter(terms)) if len(terms) == 1 else TermSite(backward.site)
            terms.setdefault(only, TermRecord()).reaches |= unexplained
        return terms


def _is_leaf(given: object) -> bool:
    return isinstance(given, Tensor) and given.is_leaf
