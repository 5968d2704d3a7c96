"""Finds expressions for an optimizer and for its parameters that are valid at the user's running line."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from torch.nn import Module
from torch.optim import Optimizer

from torchsan.checks.gradients import OptimizerRecord
from torchsan.checks.holders import Held, objects_in_sight, user_frames
from torchsan.checks.parameter_names import parameters_in
from torchsan.syntax.help import quote
from torchsan.syntax.running import node_of
from torchsan.trace.sites import CallSite


def clearing_at(step: CallSite, optimizer: object) -> str | None:
    """`opt.zero_grad()` for `opt.step()` and for `scaler.step(opt)`. None if a library takes the step for the line."""
    node = node_of(step)
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute):
        return None
    held = _held_here((Optimizer,))
    inner = [each for each in held if each.value is optimizer]
    wrappers = {id(outer.value) for each in inner for outer in each.path() if issubclass(type(outer.value), Optimizer)}
    spellings = {each.spelling() for each in held if id(each.value) in wrappers}
    candidates = (each for each in (node.func.value, *node.args) if ast.unparse(each) in spellings)
    return next((f"{quote(each)}.zero_grad()" for each in candidates), None)


def inputs_here(optimizers: Sequence[OptimizerRecord]) -> str | None:
    """An expression for all the parameters of these optimizers."""
    held = [each for each in _held_here((Module, Optimizer)) if _is_expression(each)]
    wanted = frozenset[int]().union(*(each.parameter_ids for each in optimizers))
    modules, has_frozen = [], False
    for each in held:  # an outer module comes before those in it
        members = parameters_in(each.value) if issubclass(type(each.value), Module) else []
        if members and wanted >= set(map(id, members)):
            wanted -= set(map(id, members))
            modules.append(f"{each.spelling()}.parameters()")
            has_frozen |= not all(member.requires_grad for member in members)
    if modules and not wanted:
        every = f"list({modules[0]})" if len(modules) == 1 else f"[{', '.join(f'*{each}' for each in modules)}]"
        return f"[p for p in {every} if p.requires_grad]" if has_frozen else every
    groups = [next((each for each in held if each.value is record.instance()), None) for record in optimizers]
    if None in groups:
        return None
    every = " + ".join(f"{each.spelling()}.param_groups" for each in groups if each)
    return f'[p for group in {every} for p in group["params"] if p.requires_grad]'


def _held_here(kinds: tuple[type, ...]) -> list[Held]:
    return [held for frame in user_frames()[:1] for held in objects_in_sight(frame, kinds)]


def _is_expression(held: Held) -> bool:
    """Not `model.0`, nor an item under a key that has no spelling."""
    return all(each.key.isidentifier() if each.how != "item" else type(each.key) in (int, str) for each in held.path())
