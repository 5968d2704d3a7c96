"""Detaches a tensor from the graph that an earlier backward has freed."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from torchsan.fix.plan import Choice, FixContext, Plan, Proposal
from torchsan.kinds.stale_graph import KIND, Nesting, cures
from torchsan.kinds.stale_graph.probes import may_be_meant_to_train
from torchsan.syntax.code import Code
from torchsan.syntax.nodes import (
    callee_of,
    end_of,
    is_within,
    loops_around,
    names_in,
    own_nodes,
    scope_of,
    start_of,
    statement_of,
)
from torchsan.syntax.operands import operands_of, possible_tensors

_USUAL_NESTINGS: list[Nesting] = [[], ["tuple"], ["list"]]


def propose(context: FixContext) -> Iterator[Plan | Choice]:
    """Only state that one round leaves to the next is detached, and only once its graph is freed: that cuts nothing."""
    facts, blamed = KIND.facts_of(context.finding), context.at(context.finding.location)
    needed = [each.location for each in context.finding.related if each.role == "needed"]
    if any(each.role == "read" for each in context.finding.related):
        made, used = blamed, context.related("read")
    else:
        made, used = context.related("created"), blamed
    if not facts["is_carried"] or len(needed) != 1:
        if facts["is_carried"] and used:  # as when a generator's output goes on to train its critic
            yield Plan(list(_cuts_of_inputs(*used)), keeps_earlier_results=True)
        yield Choice("which of the losses should train the part that they share")
        return
    backward = context.at(needed[0])
    if backward and cures.summed_losses(backward[1]):
        yield Choice("whether the sum of losses should start anew in each round, or have one backward after the loop")
        return
    if backward and cures.replaced_weights(backward[1]):
        yield Choice("whether the weight itself should change, or the result should get another name")
        return
    proposals = [each for place in (used, made) if place for each in _cuts_in_method(*place)]
    if backward:
        proposals += [Proposal(*each) for each in cures.detach_after(*backward, facts["states"])]
    # Never to have a graph is another cure, for state such as a running mean.
    alternatives = []
    if made and isinstance(store := statement_of(made[1]), ast.Assign | ast.AugAssign):
        alternatives = [Proposal("keep no graph in it at all", made[0].append(store.value, ".detach()"), detaches=True)]
    ambiguity = "should this round's part of the state be trained? These edits both run, and give different results"
    yield Plan(proposals, alternatives=alternatives, ambiguity=ambiguity, keeps_earlier_results=True)
    proposals = [each for place in (used, made, backward) if place for each in _cuts_at_append(*place)]
    if backward and made:
        proposals += _cuts_of_constants(*backward, made[1])
    yield Plan(proposals, keeps_earlier_results=True)
    yield Choice("whether to detach the old tensor, or to compute it again for each backward pass")


def _cuts_of_inputs(code: Code, used: Any) -> Iterator[Proposal]:
    inputs = [*used.args, *operands_of(used)] if isinstance(used, ast.Call) else operands_of(used)
    for each in dict.fromkeys(possible_tensors(inputs)):
        summary = "detach it from the graph that the earlier backward freed"
        yield Proposal(summary, code.append(each, ".detach()"), objection=may_be_meant_to_train)


def _cuts_in_method(code: Code, node: Any) -> Iterator[Proposal]:
    for holder in cures.attributes_carried_by(node):
        for nesting in _USUAL_NESTINGS:
            for is_guarded in False, True:
                yield Proposal(*cures.detach_on_entry(code, holder, nesting, is_guarded=is_guarded))


def _cuts_of_constants(code: Code, backward: Any, made: Any) -> Iterator[Proposal]:
    """A tensor that is computed once, before the loop, from weights that are not being trained."""
    for loop in loops_around(backward)[:1]:
        constants = names_in(loop) - set(map(ast.unparse, cures.stored_in([loop])))
        assignments = (each for each in own_nodes(scope_of(loop)) if isinstance(each, ast.Assign))
        earlier = [each for each in assignments if end_of(each) < start_of(loop)]
        earlier.sort(key=lambda each: (not is_within(made, each), -each.lineno))
        names = dict.fromkeys(ast.unparse(holder) for each in earlier for holder in cures.stored_in([each]))
        for name in [name for name in names if name in constants][:2]:
            for nesting in _USUAL_NESTINGS:
                for cut in cures.detach_after(code, backward, {name: nesting}):
                    yield Proposal(*cut, objection=may_be_meant_to_train)


def _cuts_at_append(code: Code, node: Any) -> Iterator[Proposal]:
    """A list that only later rounds read."""
    for call in own_nodes(scope_of(node)):
        if callee_of(call) == "append" and len(call.args) == 1 and isinstance(call.args[0], ast.Name):
            yield Proposal("keep it without its graph", code.append(call.args[0], ".detach()"))
