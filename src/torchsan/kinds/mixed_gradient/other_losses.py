"""Decides whether a backward call that two optimizers step on was meant for only one of them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from torchsan.checks.cuts import Cut
from torchsan.checks.gradients import BackwardCall, OptimizerRecord
from torchsan.checks.leaf_order import LeafOrder
from torchsan.trace.sites import CallSite, Instruction


@dataclass(eq=False)
class Pass:
    """What is known of one backward call, for a program with several optimizers."""

    call: BackwardCall
    order: LeafOrder
    cuts: list[Cut]
    has_inputs: bool
    has_inner_passes: bool
    """Whether a reentrant checkpoint ran in it, which refuses `inputs=`."""
    overtaken_by: dict[OptimizerRecord, int] = field(default_factory=dict)
    """For each optimizer that has stepped since, the number of the last backward call before its first such step."""


@dataclass(eq=False)
class MixedStep:
    """A step on several backward calls. Another optimizer's step may yet show that one of them was not its own."""

    optimizer: OptimizerRecord
    site: CallSite
    stack: tuple[Instruction, ...]
    calls: list[BackwardCall]
    passes: dict[Pass, set[int]]
    """Those of the calls that were looked at, oldest first, each with the ids of the parameters that it reached."""
    clearing: str | None = None
    """The statement that would clear the optimizer's gradients there. It is looked for only once a step is suspect."""


class Intrusion(NamedTuple):
    """The step had a loss of its own, and also used the `foreign` one, which `owner` steps on."""

    step: MixedStep
    foreign: Pass
    own: Pass
    owner: OptimizerRecord
    cut: Cut | None = None
    """What keeps the own loss from the owner. Without one, its gradient was cleared there, or left out by `inputs=`."""
    doubt: str | None = None
    """For a hint, the only sign that there is."""


def intrusion_in(step: MixedStep) -> Intrusion | None:
    """The surest one, as far as the steps so far tell."""
    return min(_intrusions(step), key=lambda each: (each.doubt is not None, each.cut is None), default=None)


def _intrusions(step: MixedStep) -> Iterator[Intrusion]:
    ours = step.optimizer.parameter_ids
    for foreign, mixed in step.passes.items():
        if foreign.has_inputs:  # the program has said whom it is for
            continue
        for owner in foreign.call.stepped_by:
            theirs = owner.parameter_ids
            follows = bool(foreign.order.follows(ours, theirs))
            # A trunk rightly collects the losses of all the heads that lie behind it.
            if ours.isdisjoint(theirs) and (follows or not foreign.order.follows(theirs, ours)):
                for own, filled in step.passes.items():
                    if own is not foreign and not filled.isdisjoint(mixed):
                        yield from _judged(Intrusion(step, foreign, own, owner), follows)


def _judged(case: Intrusion, follows: bool) -> Iterator[Intrusion]:
    step, foreign, own, owner = case[:4]
    ours, theirs = step.optimizer.parameter_ids, owner.parameter_ids
    is_reached = own.order.reaches(theirs)
    if owner not in own.call.stepped_by:
        if not is_reached:
            if cut := _cut_from_owner(case):
                yield case._replace(cut=cut)
        elif owner in own.overtaken_by and own.call.stepped_by.keys() == {step.optimizer} and _is_a_critic(case):
            yield case
    if not follows or _is_one_loss(foreign, own, ours, theirs):
        return
    if foreign.overtaken_by.get(owner, own.call.number) < own.call.number:
        yield case._replace(doubt="it was left over from that optimizer's step")
    elif (
        owner in own.call.stepped_by
        and _judges_data_too(step, own, theirs)
        and not _judges_data_too_in(foreign, ours, theirs)
    ):
        yield case._replace(doubt="the other loss also applies them to data, as a discriminator's does")


def _cut_from_owner(case: Intrusion) -> Cut | None:
    """Not a recurrent state, which one line carries from chunk to chunk in truncated backpropagation."""
    is_one_line = case.own.call.stack == case.foreign.call.stack
    for cut in case.own.cuts:
        behind = set(map(id, cut.leaves))
        if behind & case.owner.parameter_ids and not (is_one_line and behind & case.step.optimizer.parameter_ids):
            return cut
    return None


def _is_a_critic(case: Intrusion) -> bool:
    """Whether the step's parameters judge the owner's output in the foreign loss, and data in their own.

    A head only ever gets the features of its backbone. It may well learn from a shared loss and from one of its own.
    """
    ours, theirs = case.step.optimizer.parameter_ids, case.owner.parameter_ids
    judging = case.foreign.order.follows(ours, theirs)
    only_on_data = case.own.order.reaches(judging - case.own.order.follows(ours, theirs))
    return bool(judging) and (only_on_data or _judges_data_too(case.step, case.own, theirs))


def _is_one_loss(a: Pass, b: Pass, ours: frozenset[int], theirs: frozenset[int]) -> bool:
    """As for two batches that are accumulated. A loop over the players of a game has one line for different losses."""
    if a.call.stack != b.call.stack:
        return False
    first, second = ((each.order.reaches(theirs), _judges_data_too_in(each, ours, theirs)) for each in (a, b))
    return first == second


def _judges_data_too(step: MixedStep, own: Pass, theirs: frozenset[int]) -> bool:
    if _judges_data_too_in(own, step.optimizer.parameter_ids, theirs):
        return True
    # The loss on real data may have a backward call of its own, just before.
    passes = list(step.passes)
    before = passes[: passes.index(own)][-1:]
    return any(not each.order.reaches(theirs) and step.passes[each] == step.passes[own] for each in before)


def _judges_data_too_in(loss: Pass, ours: frozenset[int], theirs: frozenset[int]) -> bool:
    return bool(loss.order.also_runs_without(ours, theirs))
