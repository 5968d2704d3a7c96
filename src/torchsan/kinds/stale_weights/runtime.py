"""Finds the steps that changed weights between a forward pass and its backward."""

from __future__ import annotations

import weakref
from typing import NamedTuple, cast

from torch import Tensor

from torchsan.checks.base import Reporter, related
from torchsan.checks.conflicts import ConflictCheck, is_unchecked
from torchsan.checks.graphs import leaf_of
from torchsan.checks.parameter_names import ParameterNames
from torchsan.checks.steps import Steps, TakenStep
from torchsan.kinds.saved_overwritten.conflicts import facts_of, places_of
from torchsan.kinds.stale_weights import KIND, Facts
from torchsan.kinds.stale_weights.forward_calls import ForwardCalls
from torchsan.kinds.stale_weights.wording import CALLS_THE_STEP, FORWARD, WrongOrder, first_call_apart
from torchsan.syntax.help import quote
from torchsan.syntax.running import node_of
from torchsan.trace import events
from torchsan.trace.events import Backward
from torchsan.trace.nodes import Node, node_number, nodes_of, walk
from torchsan.trace.private import packed_saves, running_node, version_of, will_run
from torchsan.trace.sites import Instruction, user_stack
from torchsan.trace.storage_records import existing_record
from torchsan.undo.conflicts import Conflict
from torchsan.undo.save import Save

_PROTECTED = "protect() gave backward the old weights; a gradient at those is rarely what was meant"
_MOST_NAMES = 20


class _StaleSave(NamedTuple):
    """Weights that a node has saved, and that a step has changed since."""

    node: Node | None
    save: Save

    def weight(self) -> Tensor | None:
        leaves = (leaf for leaf in map(leaf_of, walk([self.node] if self.node else [])) if leaf is not None)
        return next((leaf for leaf in leaves if existing_record(leaf) is self.save.record), None)


class StaleWeights(ConflictCheck):
    """Takes the conflicts whose write was an optimizer's step, or one written by hand."""

    kind = KIND
    needs = (Steps, ForwardCalls, ParameterNames)

    def __init__(self, reporter: Reporter, steps: Steps, forward_calls: ForwardCalls, names: ParameterNames) -> None:
        super().__init__(reporter, steps)
        self._forward_calls, self._names = forward_calls, names
        self._counted: weakref.WeakSet[TakenStep] = weakref.WeakSet()
        self._last_keeping_graph: list[Instruction] = []
        """The stack of the last backward, if it retained its graph."""

    def after_backward(self, backward: Backward) -> None:
        if backward.is_outermost and not backward.creates_graph:
            self._last_keeping_graph = user_stack() if backward.keeps_graph else []

    def explain(self, conflict: Conflict, step: TakenStep | None) -> None:
        if step is None or is_unchecked(conflict):
            return
        if conflict.error is None and (step in self._counted or self._counts_repeat_of(step)):
            return
        graph = list(walk(nodes_of(events.backwards[-1].roots))) if events.backwards else []
        stale = {step: [_StaleSave(running_node(), conflict.save)]}
        for node in graph:
            for save in packed_saves(node):
                if isinstance(save, Save) and (its_step := self._step_that_spoilt(save, node)):
                    stale.setdefault(its_step, []).append(_StaleSave(node, save))
        self._report(conflict, step, stale.pop(step), graph)
        if conflict.error is not None:  # backward will not get as far as the others
            for other, saves in stale.items():
                if other not in self._counted and not self._counts_repeat_of(other):
                    self._report(Conflict(saves[0].save, None), other, saves, graph)

    def _counts_repeat_of(self, step: TakenStep) -> bool:
        self._counted.add(step)
        return self.counts_repeat(step.site)

    def _step_that_spoilt(self, save: Save, node: Node) -> TakenStep | None:
        step = self._steps.since(save, node)
        is_counted = save.is_protected or (save.tensor is not None and version_of(save.tensor) != save.version)
        return step if step and is_counted and will_run(node) else None

    def _report(self, conflict: Conflict, step: TakenStep, saves: list[_StaleSave], graph: list[Node]) -> None:
        self._counted.add(step)
        node, save = saves[0]
        one_for_each = {each.save.record: each for each in saves}.values()
        weights = self._names.of(weight for each in one_for_each if (weight := each.weight()) is not None)
        facts = cast(Facts, facts_of(conflict, conflict.cause, step))
        facts["weights"] = weights[:_MOST_NAMES]
        if (optimizer := step.instance()) is not None or step.optimizer:
            facts["optimizer"] = self._names.of_optimizer(optimizer) if optimizer else str(step.optimizer)

        forward = self._forward_calls.behind(node, save.site) if node else None
        caller = first_call_apart(step.stack, user_stack()) or step.site.instruction
        order = self._order(step, caller, forward or save.site.instruction, node, graph)
        also = places_of(conflict, None, "weight") + related("forward", FORWARD, forward)
        self.found(
            step.site,
            f"{facts.get('optimizer', 'this step')} updates {weights[0] if weights else save.view_spec} in place",
            facts=facts,
            also=also + related("written", CALLS_THE_STEP, caller if caller != step.site.instruction else None),
            notes=[*order.notes(), _PROTECTED] if save.is_protected else order.notes(),
            help=order.help(),
            error=conflict.error,
        )

    def _order(
        self, step: TakenStep, caller: Instruction, forward: Instruction, node: Node | None, graph: list[Node]
    ) -> WrongOrder:
        stack, leaves = user_stack(), [leaf for leaf in map(leaf_of, graph) if leaf is not None]
        held = {id(each) for group in getattr(step.instance(), "param_groups", ()) for each in group["params"]}
        stepped = [leaf for leaf in leaves if id(leaf) in held]
        has_grown = node is not None and any(node_number(each) >= step.next_node for each in graph[:1])
        return WrongOrder(
            quote(node_of(forward)),
            quote(node_of(caller)) if step.optimizer else "",
            quote(node_of(stack[0])) if stack else "",
            stepped=self._names.summary(stepped),
            has_one_optimizer=0 < len(stepped) == len(leaves),
            is_carried=has_grown and stack == self._last_keeping_graph,
        )


CHECKS = [StaleWeights]
