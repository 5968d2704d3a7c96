"""A graph goes on where it should be cut."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any

from torchsan.fix.plan import Choice, FixContext, Plan, Proposal
from torchsan.kinds.stale_graph.probes import may_be_meant_to_train
from torchsan.syntax.code import Code
from torchsan.syntax.nodes import (
    FUNCTIONS,
    block_of,
    callee_of,
    end_of,
    is_within,
    loops_around,
    own_nodes,
    parent_of,
    same,
    scope_of,
    start_of,
    statement_of,
)
from torchsan.syntax.operands import holders_of, operands_of, possible_tensors


def propose(context: FixContext) -> Iterator[Plan | Choice]:
    """Only state that one round leaves to the next is detached, and only once its graph is freed: that cuts nothing."""
    needed = [each.location for each in context.finding.related if each.role == "needed"]
    backward, joined, made = (
        context.at(needed[0] if needed else None),
        context.at(context.finding.location),
        context.related("created"),
    )
    if not context.finding.facts["is_carried"] or len(needed) != 1:
        if context.finding.facts["is_carried"] and joined:  # as when a generator's output goes on to train its critic
            code, node = joined
            inputs = possible_tensors(node.args if isinstance(node, ast.Call) else []) + possible_tensors(
                operands_of(node)
            )
            summary = "detach it from the graph that the earlier backward freed"
            cuts = [
                Proposal(summary, code.append(each, ".detach()"), objection=may_be_meant_to_train)
                for each in dict.fromkeys(inputs)
            ]
            yield Plan(cuts, keeps_earlier_results=True)
        yield Choice("which of the losses should train the part that they share")
        return
    proposals = [
        *(each for place in (joined, made) if place for each in _cuts_in_method(*place)),
        *(_cuts_in_loop(*backward) if backward else ()),
    ]
    # Never to have a graph is another cure, for state such as a running mean.
    alternatives = []
    if made and isinstance(store := statement_of(made[1]), ast.Assign | ast.AugAssign):
        alternatives = [Proposal("keep no graph in it at all", made[0].append(store.value, ".detach()"), detaches=True)]
    kept = [each for place in (joined, made, backward) if place for each in _cuts_at_append(*place)]
    ambiguity = "should this round's part of the state be trained? These edits both run, and give different results"
    yield Plan(proposals, alternatives=alternatives, ambiguity=ambiguity, keeps_earlier_results=True)
    yield Plan(
        kept + list(_cuts_of_constants(*backward, made[1]) if backward and made else ()), keeps_earlier_results=True
    )
    yield Choice("whether to detach the old tensor, or to compute it again for each backward pass")


def _stored(scope: ast.AST) -> list[ast.expr]:
    """The variables that are assigned or written in here, in order."""
    stores = (each for each in ast.walk(scope) if isinstance(getattr(each, "ctx", None), ast.Store))
    holders = [holders_of(each)[0] for each in sorted(stores, key=start_of) if holders_of(each)]
    return list({ast.unparse(each): each for each in holders}.values())


def _cuts(code: Code, near: ast.AST, name: str) -> Iterator[list[str]]:
    item = code.fresh_name(near, "t")
    for value in (
        f"{name}.detach()",
        f"tuple({item}.detach() for {item} in {name})",
        f"[{item}.detach() for {item} in {name}]",
    ):
        yield [f"{name} = {value}"]


def _cuts_in_method(code: Code, node: Any) -> Iterator[Proposal]:
    scope = scope_of(node)
    if not isinstance(scope, FUNCTIONS) or isinstance(scope, ast.Lambda):
        return
    for holder in (each for each in _stored(scope) if isinstance(each, ast.Attribute)):
        name = code.text(holder)
        first = next(each for each in scope.body if any(same(part, holder) for part in ast.walk(each)))
        summary = f"cut `{name}` from the graph that the last backward freed"
        for lines in _cuts(code, node, name):
            yield Proposal(summary, code.before(first, *lines))
            yield Proposal(summary, code.before(first, f"if {name} is not None:", code.step() + lines[0]))


def _cuts_in_loop(code: Code, backward: Any) -> Iterator[Proposal]:
    loop = next(iter(loops_around(backward)), None)
    if loop is None:
        return
    statement = statement_of(backward)
    loss = ast.unparse(next(iter(operands_of(backward)), backward))
    nodes = [each for part in loop.body for each in ast.walk(part) if isinstance(each, ast.Name | ast.Attribute)]
    for holder in _stored(ast.Module(loop.body, [])):
        name = code.text(holder)
        first = min((each for each in nodes if same(each, holder)), key=_moment)
        # A sum of losses that is never reset is another bug.
        is_loss = name == loss or re.search(r"loss|total|sum|cost", name, re.IGNORECASE)
        if not is_loss and (isinstance(first.ctx, ast.Load) or isinstance(parent_of(first), ast.AugAssign)):
            last = block_of(statement)[-1]
            place = last if isinstance(last, ast.Expr | ast.Assign | ast.AugAssign) else statement
            for lines in _cuts(code, backward, name):
                yield Proposal(f"cut `{name}` from the graph that backward has freed", code.after(place, *lines))


def _cuts_of_constants(code: Code, backward: Any, made: Any) -> Iterator[Proposal]:
    """A tensor that is computed once, before the loop, from weights that are not being trained."""
    loop, statement = next(iter(loops_around(backward)), None), statement_of(backward)
    if loop is None:
        return
    assigned = {ast.unparse(each) for each in _stored(loop)}
    read = {each.id for each in ast.walk(loop) if isinstance(each, ast.Name)}
    earlier = [
        each for each in own_nodes(scope_of(loop)) if isinstance(each, ast.Assign) and end_of(each) < start_of(loop)
    ]
    earlier.sort(key=lambda each: (not is_within(made, each), -each.lineno))
    names = dict.fromkeys(ast.unparse(holder) for each in earlier for holder in _stored(each))
    for name in [name for name in names if name in read - assigned][:2]:
        for lines in _cuts(code, backward, name):
            summary = f"cut `{name}` from the graph that backward has freed"
            yield Proposal(summary, code.after(statement, *lines), objection=may_be_meant_to_train)


def _moment(node: Any) -> tuple[tuple[int, int], bool]:
    """Sorts uses as they happen: a statement reads before it assigns."""
    return start_of(statement_of(node)), isinstance(node.ctx, ast.Store)


def _cuts_at_append(code: Code, node: Any) -> Iterator[Proposal]:
    """A list that only later rounds read."""
    for call in own_nodes(scope_of(node)):
        if callee_of(call) == "append" and len(call.args) == 1 and isinstance(call.args[0], ast.Name):
            yield Proposal("keep it without its graph", code.append(call.args[0], ".detach()"))
