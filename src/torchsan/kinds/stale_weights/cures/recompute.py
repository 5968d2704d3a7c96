"""Runs the stale part of the later loss's forward pass after the step."""

from __future__ import annotations

import ast
from typing import Any

from torchsan.fix.plan import NoEdit
from torchsan.kinds.stale_weights.cures import closures, helpers, moving
from torchsan.kinds.stale_weights.cures.attributes import through_attributes
from torchsan.kinds.stale_weights.cures.dataflow import jumps_out, reads, writes
from torchsan.kinds.stale_weights.cures.replay import Replay, destinations, statements_before
from torchsan.kinds.stale_weights.cures.splitting import split
from torchsan.kinds.stale_weights.cures.stale_pass import CARRIED, Meeting, Rewrite, StalePass, holds_any, shared_depth
from torchsan.kinds.stale_weights.cures.training_log import Stack
from torchsan.kinds.stale_weights.cures.unrolling import unrolled
from torchsan.syntax.code import Change, code_of
from torchsan.syntax.nodes import block_of, is_within, scope_of, start_of, statement_of


def rewrite(stale: StalePass) -> Rewrite:
    meeting = stale.meeting(stale.last_step)
    depth = min(shared_depth(each, stale.stack) for each in stale.record.stale_forward)
    if depth > meeting.depth:
        raise NoEdit(CARRIED)
    forward, fixed = stale.calls_in(stale.stack[:depth])
    if any(scope_of(each) is not scope_of(stale.node(stale.stack, depth)) for each in forward):
        raise NoEdit("the forward pass and the backward call lie in functions that a library calls in turn")
    if found := split(stale, depth):
        return found
    if changes := unrolled(meeting.loop, follows_names=True):
        return Rewrite(changes, only_prepares=True)
    if depth == meeting.depth:
        return _within_function(stale, meeting, forward, fixed)
    if changes := through_attributes(stale, depth, meeting):
        return Rewrite(changes)
    return Rewrite(_into_helper(stale, depth, forward, fixed), only_prepares=True)


def _within_function(stale: StalePass, meeting: Meeting, forward: list[Any], fixed: list[Any]) -> Rewrite:
    last = meeting.loop or statement_of(meeting.backward)
    if not forward or any(start_of(each) >= start_of(last) for each in forward):
        raise NoEdit(CARRIED)
    statements = [each for each in statements_before(last, forward, fixed) if holds_any(each, forward)]
    results = {path for each in statements for path in writes(each)}
    staying = _other_losses(stale, meeting.depth)
    replay, *deeper = [_replay_at(*each, forward, fixed, staying) for each in destinations(meeting, results)]
    for each in deeper:  # inside an `if`, it runs only when it is needed; but what could move should not be repeated
        if len(each.moved) >= len(replay.moved):
            replay = each
    for statement in replay.repeated:
        if found := _instead_of_whole_call(stale, meeting, statement):
            return found
        if holds_any(statement, fixed):
            text = code_of(statement).quote(statement)
            raise NoEdit(f"`{text}` runs both the stale forward pass and a backward or a step")
    if changes := moving.on_own_lines([*replay.moved, replay.destination]):
        return Rewrite(changes, only_prepares=True)
    changes = replay.in_place()
    notes = [
        f"`{code_of(each).quote(each)}` runs again as a whole, so what it detaches sees the new weights too"
        for each in replay.repeated
        if stale.runs_weights_for_both(each, meeting.depth)
    ]
    return Rewrite(changes, notes=tuple(notes))


def _other_losses(stale: StalePass, depth: int) -> set[Any]:
    """The statements of other losses that are not stale. One may take a stale result, detached, as its target."""
    passes, callers = stale.log.passes, stale.stack[:depth]
    others = (each for each, owners in zip(passes, stale.log.owners, strict=True) if owners != stale.owners)
    theirs = stale.nodes_under(callers, (stack for each in others for stack in each.forward))
    spoilt = stale.nodes_under(callers, (stack for each in passes for stack in each.stale_forward))
    return set(map(statement_of, theirs)).difference(map(statement_of, spoilt))


def _replay_at(destination: Any, wanted: set[str], forward: list[Any], fixed: list[Any], staying: set[Any]) -> Replay:
    before = statements_before(destination, forward, fixed)
    first = next((each for each in before if holds_any(each, forward)), None)
    if first is None:
        raise NoEdit("the stale forward pass lies in the header of a block, or in another branch than the backward")
    conditions = (each for each in moving.compounds_around(destination) if not isinstance(each, ast.With))
    may_be_skipped = any(not is_within(first, each) for each in conditions)
    if not may_be_skipped and not any(map(jumps_out, before[before.index(first) :])):
        return Replay(destination, forward, fixed, wanted, staying=staying)
    rest = block_of(destination)[block_of(destination).index(destination) :]
    return Replay(destination, forward, fixed, wanted, lambda read: moving.lifted(read, rest) is not None, staying)


def _instead_of_whole_call(stale: StalePass, meeting: Meeting, statement: Any) -> Rewrite | None:
    """A helper that does more than the stale part does not run a second time. Only that part of it does."""
    for callers, helper in stale.helpers_in(statement, meeting.depth):
        forward, fixed = stale.calls_in(callers)
        if not fixed and not _does_more(stale, callers, helper):
            continue
        if changes := through_attributes(stale, meeting.depth, meeting):
            return Rewrite(changes)
        last, has_the_step = helper.body[-1], stale.last_step[: len(callers)] == callers
        if has_the_step and isinstance(last, ast.Return) and not helper.has_other_callers(stale.context):
            replay = Replay(last, forward, fixed, reads(last))
            if not holds_any(last, forward) and not any(holds_any(each, fixed) for each in replay.repeated):
                return Rewrite(replay.in_place())
        changes = closures.returned(stale.context, helper, forward, fixed)
        try:
            return Rewrite(changes or helpers.inlined(helper), only_prepares=True)
        except NoEdit:
            if fixed or helper.has_effects():
                raise
    return None


def _does_more(stale: StalePass, callers: Stack, helper: helpers.Helper) -> bool:
    forward = stale.calls_in(callers)[0]
    every = stale.nodes_under(callers, (stack for each in stale.log.passes for stack in each.forward))
    parts = [part for each in helper.body for part in getattr(getattr(each, "value", None), "elts", None) or [each]]
    return helper.has_effects() or any(holds_any(each, every) and not holds_any(each, forward) for each in parts)


def _into_helper(stale: StalePass, depth: int, forward: list[Any], fixed: list[Any]) -> list[Change]:
    """The step and the backward call lie in a helper that gets the loss ready-made."""
    if (helper := stale.helper(stale.stack, depth)) is None:
        place = stale.context.place(stale.stack[depth])
        raise NoEdit(f"the loss is computed before the call at {place}, which runs the step and cannot be taken apart")
    statement = statement_of(helper.call)
    if changes := closures.unpacked(helper):
        return changes
    if any(start_of(each) > start_of(statement) and not is_within(each, statement) for each in forward):
        raise NoEdit(CARRIED)
    for callers, source in (pair for each in forward for pair in stale.helpers_in(statement_of(each), depth)):
        if _does_more(stale, callers, source):
            return closures.returned(stale.context, source, *stale.calls_in(callers)) or helpers.inlined(helper)
    return closures.passed(stale.context, helper, forward, fixed) or helpers.inlined(helper)
