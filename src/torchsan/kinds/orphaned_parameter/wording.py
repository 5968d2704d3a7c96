"""Finds the places that a report of `run` shows, and words it."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import NamedTuple

from torchsan.checks.base import Locatable, related
from torchsan.checks.parameter_names import ParameterNames
from torchsan.findings.finding import Related
from torchsan.kinds.orphaned_parameter import cures, messages
from torchsan.kinds.orphaned_parameter.causes import Orphans
from torchsan.syntax.code import code_of
from torchsan.syntax.help import alternatives, help_line, quote
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.nodes import ancestors, callee_of, is_within
from torchsan.syntax.running import node_of
from torchsan.trace.sites import Instruction, first_apart


class Description(NamedTuple):
    """The text and the places of one report."""

    place: Locatable
    label: str
    also: list[Related]
    help: list[str]


def describe(orphans: Orphans, names: ParameterNames) -> Description:
    suspects = sorted(orphans.suspects, key=lambda each: each.origin.order)
    facts, first = orphans.facts, suspects[0]
    cause, made = facts["cause"], orphans.optimizer.stack
    place, node = _place_of(orphans)
    optimizer = f"`{names.of_optimizer(orphans.optimizer.instance())}`"
    also = related("created", f"{optimizer} got its parameters here", made[0] if made else None)
    if cause == "remade":
        label = messages.remade(quote(node.func) if isinstance(node, ast.Call) else "", optimizer)
        return Description(place, label, also, _helps(orphans, node, "these weights", optimizer, messages.MAKE_ONCE))
    also += related("needed", "this backward gives them gradients", first.backward)
    if cause == "converted":
        label = messages.not_a_parameter(facts["attribute"], optimizer)
        return Description(
            place,
            label,
            also,
            _helps(orphans, node, f"`self.{facts['attribute']}`", optimizer, cures.help_for(node, facts)),
        )
    shown = names.quoted(leaf for each in suspects if (leaf := each.origin.leaf.get()) is not None)
    if cause == "container":
        label = messages.in_container(facts["attribute"], f"{optimizer} never updates {shown}")
        return Description(place, label, also, _helps(orphans, node, shown, optimizer, cures.help_for(node, facts)))
    if cause == "left out":
        other = ", and holds parameters of the same shapes that get no gradient" if orphans.replaced else ""
        label = f"{optimizer} was not given {shown}{other}"
        return Description(place, label, also, _helps(orphans, node, shown, optimizer, f"give {shown} to {optimizer}"))
    label = f"{optimizer} is older than {shown}" + (", and holds what was there before" if orphans.replaced else "")
    built, call = first_apart(made, first.origin.stack), first_apart(first.origin.stack, made)
    advice = f"build {optimizer} after this"
    if first.origin.is_in_forward:
        advice = f"make it in `__init__`, or run one forward pass before you build {optimizer}"
    elif built and call and (old := node_of(built)) and (new := node_of(call)):
        if node is None or not is_within(new, node):
            also += related("written", "this later call makes them", call)
        advice = help_line(advice, cures.build_later(code_of(old), old, new).changes, code_of(old), node)
    return Description(place, label, also, _helps(orphans, node, shown, optimizer, advice))


def _helps(orphans: Orphans, node: ast.AST | None, shown: str, optimizer: str, cure: str) -> list[str]:
    """The first help of a hint states the intent."""
    if not orphans.is_hint:
        return [cure]
    meant = f"if {optimizer} is not meant to train {shown}"
    intent = f"{meant}, say so with `requires_grad_(False)`"
    is_layer = (qualified_name(getattr(node, "func", None)) or "").startswith("torch.nn.")
    if node and (is_layer or (orphans.whole_class and callee_of(node) == orphans.whole_class)):
        changes = code_of(node).append(node, ".requires_grad_(False)")
        intent = help_line(f"{meant}, say so", changes, code_of(node), node)
    return alternatives(intent, cure)


def _place_of(orphans: Orphans) -> tuple[Locatable, ast.AST | None]:
    """The innermost call that made them all, such as a layer's constructor, a `Sequential` or a whole model's."""
    origins = sorted((each.origin for each in orphans.suspects), key=lambda each: each.order)
    place: Locatable = orphans.made_at or origins[0].site.instruction
    levels = zip(*(reversed(each.stack) for each in origins), strict=False)
    for level in () if orphans.made_at else levels:
        calls = list(dict.fromkeys(level))
        if len(calls) > 1:
            if outer := _call_around(calls):
                return code_of(outer).location(outer), outer
            break
        place = calls[0]
    return place, node_of(place)


def _call_around(calls: Sequence[Instruction]) -> ast.Call | None:
    first, *others = map(node_of, calls)
    for outer in (first, *ancestors(first)) if first else ():
        if isinstance(outer, ast.Call) and all(each and is_within(each, outer) for each in others):
            return outer
    return None
