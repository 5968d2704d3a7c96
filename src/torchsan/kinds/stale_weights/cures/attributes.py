"""Repeats the stale statements of a method that keeps its results in attributes, such as `self.verdict`."""

from __future__ import annotations

import ast
from typing import Any

from torchsan.kinds.stale_weights.cures import moving
from torchsan.kinds.stale_weights.cures.dataflow import free_name, overlap, path_of, reads, variable_in, writes
from torchsan.kinds.stale_weights.cures.helpers import Helper, outer_names_agree
from torchsan.kinds.stale_weights.cures.replay import AGAIN, destinations, statements_before, under_their_withs
from torchsan.kinds.stale_weights.cures.stale_pass import Meeting, StalePass, holds_any
from torchsan.syntax.code import Change
from torchsan.syntax.nodes import class_of, scope_of, statement_of
from torchsan.syntax.scopes import is_self


def repeated_through_attributes(stale: StalePass, depth: int, meeting: Meeting) -> list[Change]:
    """The function at that depth calls the method. Empty if the statements need any of the method's other variables."""
    calls = stale.calls_in(stale.stack[:depth])[0]
    found = stale.helpers_in(statement_of(calls[0]), depth) if len(calls) == 1 else []
    if len(found) != 1 or not isinstance(statement_of(calls[0]), ast.Expr):
        return []
    callers, method = found[0]
    if (receiver := _receiver_at(stale, depth, meeting, method)) is None:
        return []
    forward, fixed = stale.calls_in(callers)
    body = [*statements_before(method.body[-1], forward, fixed), method.body[-1]]
    statements = [each for each in body if holds_any(each, forward)]
    results = {path for each in statements for path in writes(each)}
    destination = next(destinations(meeting, results))[0]
    renaming = {method.variable(method.parameters[0].arg): receiver}
    for each in statements:
        variables = (method.variable(variable_in(path)) for path in reads(each))
        if any(variable.scope is method.function and variable not in renaming for variable in variables):
            return []
        if holds_any(each, fixed) or overlap(reads(each), writes(each)):
            return []
        for name in filter(str.isidentifier, sorted(writes(each))):
            renaming.setdefault(method.variable(name), free_name(name, destination, renaming.values()))
    if not outer_names_agree(statements, destination) or moving.on_own_lines([destination]):
        return []
    lines = moving.rendered(under_their_withs(statements, destination), (), renaming)
    return moving.paste_before(destination, [AGAIN, *lines])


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
