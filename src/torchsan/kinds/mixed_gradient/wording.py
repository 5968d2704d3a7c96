"""Chooses the cure for a finding of `run`, and words the report."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch.distributed
from torch import Tensor

from torchsan.checks.base import related
from torchsan.checks.gradients import BackwardCall, StudiedStep
from torchsan.checks.parameter_names import ParameterNames
from torchsan.findings.finding import Related
from torchsan.kinds.mixed_gradient import ADDS, Facts, cures
from torchsan.kinds.mixed_gradient.other_losses import Intrusion
from torchsan.kinds.mixed_gradient.spellings import clearing_at
from torchsan.syntax.help import alternatives
from torchsan.syntax.running import node_of
from torchsan.trace.events import Step
from torchsan.trace.sites import Instruction, first_apart, user_stack


class Description(NamedTuple):
    """All of a report but its place."""

    label: str
    facts: Facts
    also: list[Related]
    help: list[str]


def describe_reuse(
    step: Step, studied: StudiedStep, parameters: Sequence[Tensor], names: ParameterNames
) -> Description:
    optimizer, shown = f"`{names.of_optimizer(step.instance)}`", names.quoted(parameters)
    facts, calls = Facts(source="earlier step", parameters=len(parameters)), studied.fresh
    label = f"the gradients of {shown} still hold what {optimizer} has stepped on before"
    advice = f"call `zero_grad()` of {optimizer} between its steps, before the backward of its own loss"
    if not calls or any(a.stepped_by.keys() != b.stepped_by.keys() for a, b in pairwise(calls)):
        return Description(label, facts, [], [advice])  # one of the calls may be meant for another optimizer alone
    node, stack, clearing = node_of(step.site), user_stack(), clearing_at(step.site, step.instance)
    is_in_closure = len(calls[0].stack) > len(stack) and list(calls[0].stack[-len(stack) :]) == stack
    at = calls[0].site.instruction if is_in_closure else _call_beside(calls[0], stack)
    places, also = cures.Places(node, node_of(at)), related("needed", ADDS, at)
    if is_in_closure:
        label = f"the gradients of {shown} add up from one call of the closure to the next"
        advice = f"call `zero_grad()` of {optimizer} at the start of the closure"
        if node and places.backward and clearing and cures.can_clear_in_closure(places.backward, node, clearing):
            facts["clear_before"] = clearing
    elif studied.previous and studied.previous.instruction != step.site.instruction:
        also += related("read", "this step used them, and left them", studied.previous.instruction)
        places = places._replace(step=node_of(studied.previous))
        if (
            node
            and places.step
            and clearing
            and cures.is_twin(places.step, node)
            and _can_clear_after(places.step, studied)
        ):
            facts["clear_after"] = clearing
    elif node and cures.clears_only_sometimes(node):
        advice = "to accumulate over batches, step only where you clear; else clear for each step"
    elif node and clearing:
        # A library that runs the backward may accumulate in another setting, and only the later place is right then.
        is_plain = _each_runs_once(calls) and calls[0].site.is_direct
        if places.backward and is_plain and cures.can_clear_before(places.backward, node, clearing):
            facts["clear_before"] = clearing
        elif _can_clear_after(node, studied):
            facts["clear_after"] = clearing
    return Description(label, facts, also, [cures.help_for(facts, advice, places, node)])


def describe_intrusion(
    case: Intrusion, parameters: Sequence[Tensor], inputs: str | None, names: ParameterNames
) -> Description:
    """`inputs` spells the parameters that the foreign loss is for, at its backward call."""
    step, foreign = case.step, case.foreign.call
    ours, theirs = (f"`{names.of_optimizer(each.instance())}`" for each in (step.optimizer, case.owner))
    if theirs == ours or case.owner.instance() is None:  # a loop over both has one name for them
        theirs = "another optimizer"
    shown, facts = names.quoted(parameters), Facts(source="other loss", parameters=len(parameters))
    label = f"{ours} updates {shown} with the loss of {theirs} too"
    own = [each for each in step.calls if each.stack != foreign.stack or case.owner not in each.stepped_by]
    own = own or [case.own.call]
    own_at, foreign_at = _call_beside(own[0], step.stack), foreign.site.instruction
    also = related("written", f"this backward is for {theirs}, and also adds to the gradients of {shown}", foreign_at)
    if own_at != foreign_at:
        also += related("needed", f"this backward is for {ours}", own_at)
    else:
        also += related("needed", f"the loss of {ours} comes through the same line", own_at)
    if case.cut:
        also += related("created", f"this keeps that loss from the parameters of {theirs}", case.cut.place.location)
    advice = (
        f"give the backward for {theirs} `inputs=` with only its parameters, "
        f"or switch off `requires_grad` of {shown} for that forward pass"
    )
    if case.doubt:
        intent = f"if {ours} is meant to train {shown} on the loss of {theirs} too, list them in its `inputs=`"
        return Description(f"{label}; {case.doubt}", facts, also, alternatives(intent, advice))
    node, backward, other = node_of(step.site), node_of(own_at), node_of(foreign_at)
    comes_first = all(each.number < own[0].number for each in step.calls if each not in own)
    if comes_first and _each_runs_once(own):
        advice = f"call `zero_grad()` of {ours} just before the backward of its own loss"
        if node and backward and step.clearing and cures.can_clear_before(backward, node, step.clearing):
            facts["clear_before"] = step.clearing
    if "clear_before" not in facts and inputs and _allows_inputs(case, own):
        facts["inputs"] = inputs
    return Description(label, facts, also, [cures.help_for(facts, advice, cures.Places(node, backward, other), node)])


def _can_clear_after(step: ast.AST, studied: StudiedStep) -> bool:
    """Another optimizer that holds some of the parameters may need their gradients after this step."""
    others = {each for call in studied.used for each in call.stepped_by} - {studied.optimizer}
    is_shared = any(each.parameter_ids & studied.optimizer.parameter_ids for each in others)
    return not is_shared and cures.can_clear_after(step)


def _allows_inputs(case: Intrusion, own: Sequence[BackwardCall]) -> bool:
    """DDP waits for each gradient of a module that ran. A leaf of no optimizer may be waiting for its gradient too."""
    call = case.foreign.call
    if case.foreign.has_inner_passes or (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return False
    is_all_stepped = all(any(id(leaf) in each.parameter_ids for each in call.stepped_by) for leaf in call.leaves())
    has_own_line = all(each.site.instruction != call.site.instruction for each in own)
    return is_all_stepped and has_own_line and call.site.is_direct and cures.takes_inputs(node_of(call.site))


def _call_beside(call: BackwardCall, step: Sequence[Instruction]) -> Instruction:
    """The backward, or the call that leads to it from the function that also leads to the step."""
    return first_apart(call.stack, step) or call.site.instruction


def _each_runs_once(calls: Sequence[BackwardCall]) -> bool:
    return len({each.stack for each in calls}) == len(calls)
