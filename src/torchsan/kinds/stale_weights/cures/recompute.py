"""Runs the stale part of the later loss's forward pass after the step."""

from __future__ import annotations

import ast
from typing import Any

from torchsan.fix.plan import NoEdit
from torchsan.kinds.stale_weights.cures import closures, helpers, moving
from torchsan.kinds.stale_weights.cures.dataflow import binds, jumps_out, overlap, path_of, reads, writes
from torchsan.kinds.stale_weights.cures.replay import Replay, statements_before
from torchsan.kinds.stale_weights.cures.stale_pass import CARRIED, Meeting, Rewrite, StalePass, holds_any, shared_depth
from torchsan.kinds.stale_weights.cures.training_log import Stack
from torchsan.syntax.code import Change, code_of
from torchsan.syntax.nodes import block_of, callee_of, class_of, is_within, scope_of, start_of, statement_of
from torchsan.syntax.scopes import is_self

_AGAIN = "# Again, since the step has changed the weights."


def rewrite(stale: StalePass) -> Rewrite:
    meeting = stale.meeting(stale.log.steps[stale.record.stale_steps[-1]].stack)
    depth = min(shared_depth(each, stale.stack) for each in stale.record.stale_forward)
    if depth > meeting.depth:
        raise NoEdit(CARRIED)
    if changes := helpers.unrolled(meeting.loop):
        return Rewrite(changes, only_prepares=True)
    forward, fixed = _calls_in(stale, stale.stack[:depth])
    backward = stale.node(stale.stack, depth)
    if any(scope_of(each) is not scope_of(backward) for each in forward):
        raise NoEdit("the forward pass and the backward call lie in functions that a library calls in turn")
    if changes := [change for each in forward for change in _split_assignment(statement_of(each), forward)]:
        return Rewrite(changes, only_prepares=True)
    if depth == meeting.depth:
        return _within_function(stale, meeting)
    if changes := _through_attributes(stale, depth, meeting):
        return Rewrite(changes)
    return Rewrite(_into_helper(stale, depth, forward, fixed), only_prepares=True)


def _calls_in(stale: StalePass, callers: Stack) -> tuple[list[Any], list[Any]]:
    """The stale forward calls of one function, and its calls that lead to a backward or a step."""
    forward = stale.nodes_under(callers, stale.record.stale_forward)
    fixed = stale.nodes_under(callers, stale.backwards_and_steps())
    if callers == stale.stack[: len(callers)]:  # the call that leads to the backward comes later
        forward = [each for each in forward if each is not stale.node(stale.stack, len(callers))]
    return forward, fixed


def _split_assignment(statement: Any, forward: list[Any]) -> list[Change]:
    """`a, b = x, y` as two statements, if only one side is stale."""
    targets, values = (
        getattr(each, "elts", [])
        for each in (*getattr(statement, "targets", [None])[:1], getattr(statement, "value", None))
    )
    if len(targets) != len(values) or all(holds_any(each, forward) for each in values) or len(statement.targets) > 1:
        return []
    if overlap(writes(statement), reads(statement)) or any(
        isinstance(each, ast.Starred) for each in (*targets, *values)
    ):
        return []
    code = code_of(statement)
    lines = [f"{code.text(target)} = {code.text(value)}" for target, value in zip(targets, values, strict=True)]
    return moving.on_own_lines([statement]) or moving.replace_by(statement, lines)


def _destination(meeting: Meeting, results: set[str]) -> tuple[Any, set[str]]:
    """The first statement after the step that uses a stale result, and all that is read from there to the backward."""
    if meeting.loop:
        block = following = meeting.loop.body
    else:
        block = moving.common_block([meeting.step, meeting.backward])
        following = block[block.index(moving.lifted(meeting.step, block)) + 1 :]
    last = moving.lifted(meeting.backward, block)
    if last is None:
        raise NoEdit(CARRIED)
    following = following[: following.index(last) + 1]
    at = next((at for at, each in enumerate(following) if overlap(reads(each), results)), len(following) - 1)
    wanted = {path for each in following[at:] for path in reads(each)}
    if at and following[at] is last and callee_of(getattr(following[at - 1], "value", None)) == "zero_grad":
        at -= 1  # that belongs with the backward call
    return following[at], wanted


def _within_function(stale: StalePass, meeting: Meeting) -> Rewrite:
    callers = stale.stack[: meeting.depth]
    forward, fixed = _calls_in(stale, callers)
    last = meeting.loop or statement_of(meeting.backward)
    if not forward or any(start_of(each) >= start_of(last) for each in forward):
        raise NoEdit(CARRIED)
    earlier = statements_before(last, forward, fixed)
    results = {path for each in earlier if holds_any(each, forward) for path in writes(each)}
    destination, wanted = _destination(meeting, results)
    replay = Replay(destination, forward, fixed, wanted)
    replay.decide(_later_in_block(destination) if _may_be_skipped(replay) else None)
    for statement in (each for each in replay.repeated if each in replay.stale):
        if found := _instead_of_whole_call(stale, meeting, statement):
            return found
    if changes := moving.on_own_lines([*replay.moved, destination]):
        return Rewrite(changes, only_prepares=True)
    lines = [_AGAIN, *replay.lines()] if any(each in replay.stale for each in replay.repeated) else replay.lines()
    return Rewrite(moving.cut(replay.moved) + moving.paste_before(destination, lines))


def _may_be_skipped(replay: Replay) -> bool:
    """Whether a stale statement may run in a round in which the destination does not."""
    if not replay.stale:
        raise NoEdit(
            "the stale forward pass lies in the header of a block, or in another branch than the backward call"
        )
    first = replay.stale[0]
    is_deeper = any(
        not isinstance(each, ast.With) and not is_within(first, each)
        for each in moving.compounds_around(replay.destination)
    )
    return is_deeper or any(map(jumps_out, replay.before[replay.before.index(first) :]))


def _later_in_block(destination: Any) -> Any:
    rest = block_of(destination)[block_of(destination).index(destination) :]
    return lambda read: moving.lifted(read, rest) is not None


def _helpers_at(stale: StalePass, depth: int, statement: Any) -> list[tuple[Stack, helpers.Helper | None]]:
    """The statement's stale calls that run functions of the user's, each with the stack that leads into that."""
    stacks = [
        each for each in stale.record.stale_forward if each[:depth] == stale.stack[:depth] and len(each) > depth + 1
    ]
    inside = {each[: depth + 1]: each for each in stacks if is_within(stale.node(each, depth), statement)}
    return sorted(
        ((callers, stale.helper(each, depth)) for callers, each in inside.items()),
        key=lambda pair: (pair[0][-1].line, pair[0][-1].column),
    )


def _instead_of_whole_call(stale: StalePass, meeting: Meeting, statement: Any) -> Rewrite | None:
    """A helper that does more than the stale part does not run a second time. Only that part of it does."""
    for callers, helper in _helpers_at(stale, meeting.depth, statement):
        forward, fixed = _calls_in(stale, callers)
        if helper is None or not (fixed or _does_more(stale, callers, helper, forward)):
            continue
        if changes := _through_attributes(stale, meeting.depth, meeting):
            return Rewrite(changes)
        changes = closures.returned(stale.context, helper, forward, fixed)
        try:
            return Rewrite(changes or helpers.inlined(helper), only_prepares=True)
        except NoEdit:
            if fixed or _has_effects(helper):
                raise
    if holds_any(statement, _calls_in(stale, stale.stack[: meeting.depth])[1]):
        raise NoEdit(
            f"`{code_of(statement).quote(statement)}` runs both the stale forward pass and a backward or a step"
        )
    return None


def _does_more(stale: StalePass, callers: Stack, helper: helpers.Helper, forward: list[Any]) -> bool:
    every = stale.nodes_under(callers, (stack for each in stale.log.passes for stack in each.forward))
    parts = [part for each in helper.body for part in getattr(getattr(each, "value", None), "elts", None) or [each]]
    return _has_effects(helper) or any(holds_any(each, every) and not holds_any(each, forward) for each in parts)


def _has_effects(helper: helpers.Helper) -> bool:
    """Whether a second call might count, log or clear something twice."""
    for each in (each for statement in helper.body for each in ast.walk(statement)):
        if isinstance(each, ast.Expr | ast.AugAssign):
            variables = [helper.variable(path.partition(".")[0]) for path in writes(each)]
            if not variables or any(own.scope is not helper.function or own.is_argument for own in variables):
                return True
    return False


def _through_attributes(stale: StalePass, depth: int, meeting: Meeting) -> list[Change]:
    """Repeat a method's stale statements where the step is, if they need nothing but the object's attributes."""
    forward = _calls_in(stale, stale.stack[:depth])[0]
    found = _helpers_at(stale, depth, statement_of(forward[0])) if len(forward) == 1 else []
    if len(found) != 1 or (helper := found[0][1]) is None or not isinstance(statement_of(helper.call), ast.Expr):
        return []
    forward, fixed = _calls_in(stale, found[0][0])
    replay = Replay(helper.body[-1], forward, fixed, set())
    replay.before = statements_before(helper.body[-1], forward, fixed) + helper.body[-1:]
    replay.stale = [each for each in replay.before if holds_any(each, forward)]
    replay.decide(lambda read: False)
    replay.moved, replay.repeated = [], replay.statements
    receiver = helper.call.func.value if isinstance(helper.call.func, ast.Attribute) else None
    destination = _destination(meeting, {path for each in replay.stale for path in writes(each)})[0]
    if receiver is None or (spelt := _receiver_at(stale, depth, meeting, receiver, helper)) is None:
        return []
    renaming = {helper.variable(helper.parameters[0].arg): spelt}
    bound: set[str] = set()
    for each in replay.statements:
        own = {name for path in reads(each) if helper.variable(name := path.partition(".")[0]).scope is helper.function}
        if own - bound - {helper.parameters[0].arg} or holds_any(each, fixed):
            return []
        for name in filter(str.isidentifier, binds(each) or writes(each)):
            renaming.setdefault(helper.variable(name), closures.free_name(name, destination, renaming.values()))
            bound.add(name)
    if not helpers.outer_names_agree(replay.statements, destination) or moving.on_own_lines([destination]):
        return []
    return moving.paste_before(destination, [_AGAIN, *replay.lines(renaming)])


def _receiver_at(stale: StalePass, depth: int, meeting: Meeting, receiver: Any, helper: helpers.Helper) -> str | None:
    """How the function of the step spells the object whose method ran the forward pass."""
    if depth == meeting.depth:
        return path_of(receiver)
    call = stale.node(stale.stack, depth)
    function = scope_of(meeting.backward)
    is_same = isinstance(getattr(call, "func", None), ast.Attribute) and path_of(call.func.value) == path_of(receiver)
    names = (each.id for each in ast.walk(function) if isinstance(each, ast.Name) and is_self(each))
    return next(names, None) if is_same and class_of(function) is class_of(helper.function) else None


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
    for callers, source in (pair for each in forward for pair in _helpers_at(stale, depth, statement_of(each))):
        inner, inner_fixed = _calls_in(stale, callers)
        if source is not None and _does_more(stale, callers, source, inner):
            return closures.returned(stale.context, source, inner, inner_fixed) or helpers.inlined(helper)
    return closures.passed(stale.context, helper, forward, fixed) or helpers.inlined(helper)
