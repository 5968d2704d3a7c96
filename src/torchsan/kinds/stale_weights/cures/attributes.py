"""Runs after the step the stale statements of a method that keeps its results in attributes, as in `self.verdict`."""

from __future__ import annotations

import ast
from typing import Any

from torchsan.kinds.stale_weights.cures import moving
from torchsan.kinds.stale_weights.cures.dataflow import (
    free_name,
    jumps_out,
    overlap,
    path_of,
    reads,
    variable_in,
    writes,
)
from torchsan.kinds.stale_weights.cures.helpers import Helper, outer_names_agree
from torchsan.kinds.stale_weights.cures.replay import AGAIN, destinations, statements_before, under_their_withs
from torchsan.kinds.stale_weights.cures.stale_pass import Meeting, StalePass, holds_any
from torchsan.syntax.code import Change
from torchsan.syntax.nodes import class_of, scope_of, start_of, statement_of
from torchsan.syntax.scopes import is_self


def through_attributes(stale: StalePass, depth: int, meeting: Meeting) -> list[Change]:
    """The function at that depth calls the method. A variable that the statements need becomes an attribute too."""
    calls = stale.calls_in(stale.stack[:depth])[0]
    found = stale.helpers_in(statement_of(calls[0]), depth) if len(calls) == 1 else []
    if len(found) != 1 or not isinstance(statement_of(calls[0]), ast.Expr):
        return []
    callers, method = found[0]
    if (receiver := _receiver_at(stale, depth, meeting, method)) is None or any(map(jumps_out, method.body)):
        return []
    forward, fixed = stale.calls_in(callers)
    body = [*statements_before(method.body[-1], forward, fixed), method.body[-1]]
    statements = [each for each in body if holds_any(each, forward)]
    results = {path for each in statements for path in writes(each)}
    destination, own = next(destinations(meeting, results))[0], method.parameters[0].arg
    inputs = _inputs(method, statements)
    changed = {path for each in body[body.index(statements[0]) :] for path in writes(each)}
    attributes = [
        each for code in stale.context.codes() for each in ast.walk(code.tree) if isinstance(each, ast.Attribute)
    ]
    if overlap(inputs, changed) or any(holds_any(each, fixed) for each in statements):
        return []
    kept = [name for name in dict.fromkeys(map(variable_in, inputs)) if name != own]
    if {each.attr for each in attributes} & set(kept) or not outer_names_agree(statements, destination):
        return []
    if moving.on_own_lines([destination, *statements, method.body[-1]]):
        return []
    renaming = {method.variable(own): receiver} | {method.variable(name): f"{receiver}.{name}" for name in kept}
    for name in filter(str.isidentifier, sorted(results)):
        renaming[method.variable(name)] = free_name(name, destination, renaming.values())
    is_needed = method.has_other_callers(stale.context) or statements == body
    is_needed |= any(overlap(reads(each), results) for each in body if each not in statements)
    stored = {path.split(".")[1].partition("[")[0] for path in results if variable_in(path) == own}
    uses = (each for each in attributes if each.attr in stored and isinstance(each.ctx, ast.Load))
    is_needed |= not all(
        moving.lifted(each, statements) or _comes_after(each, stale, meeting, destination) for each in uses
    )
    moved = [] if is_needed else statements
    lines = moving.rendered(under_their_withs(statements, destination), moved, renaming)
    indentation = moving.indentation_of(method.body[-1])
    changes = moving.paste_after(method.body[-1], [f"{indentation}{own}.{name} = {name}" for name in kept])
    return changes + moving.cut(moved) + moving.paste_before(destination, lines if moved else [AGAIN, *lines])


def _inputs(method: Helper, statements: list[Any]) -> list[str]:
    """The paths that the statements take from the method's variables."""
    found, written = list[str](), set[str]()
    for each in statements:
        found += sorted(reads(each) - overlap(reads(each), written))
        written |= writes(each)
    return [path for path in found if method.variable(variable_in(path)).scope is method.function]


def _comes_after(use: Any, stale: StalePass, meeting: Meeting, destination: Any) -> bool:
    """Whether it lies on the way to the later backward call, or behind that."""
    for depth in range(len(stale.stack)):
        place = stale.context.at(stale.stack[depth])
        if place and scope_of(place[1]) is scope_of(use):
            return depth > meeting.depth or start_of(use) >= start_of(
                destination if depth == meeting.depth else place[1]
            )
    return False


def _receiver_at(stale: StalePass, depth: int, meeting: Meeting, method: Helper) -> str | None:
    """How the function of the step spells the object whose method ran the forward pass."""
    receiver = _receiver_of(method.call)
    if receiver is None or class_of(method.function) is None or method.function.decorator_list:
        return None
    if depth == meeting.depth:
        return receiver
    function = scope_of(meeting.backward)
    if _receiver_of(stale.node(stale.stack, depth)) != receiver or class_of(function) is not class_of(method.function):
        return None
    return next((each.id for each in ast.walk(function) if isinstance(each, ast.Name) and is_self(each)), None)


def _receiver_of(call: Any) -> str | None:
    return path_of(call.func.value) if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) else None
