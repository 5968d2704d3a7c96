"""Puts a step off until the later loss has had its backward pass."""

from __future__ import annotations

import ast
from typing import Any

from torchsan.fix.plan import NoEdit
from torchsan.kinds.stale_weights.cures import dataflow, moving
from torchsan.kinds.stale_weights.cures.helpers import inlined, tail_moved_out
from torchsan.kinds.stale_weights.cures.own_inputs import keeping_graph, restricted, spilling
from torchsan.kinds.stale_weights.cures.stale_pass import CARRIED, Meeting, Rewrite, StalePass, holds_any
from torchsan.kinds.stale_weights.cures.training_log import Stack
from torchsan.kinds.stale_weights.cures.unrolling import unrolled
from torchsan.syntax.code import Change, code_of
from torchsan.syntax.nodes import block_of, callee_of, end_of, is_within, parent_of, same, start_of, statement_of

_NEED_THE_STEP = frozenset({"step", "update", "state_dict"})
"""The methods of schedulers and scalers, and the one that gives an optimizer's state."""


def rewrite(stale: StalePass) -> Rewrite:
    log = stale.log
    step = log.steps[stale.record.stale_steps[0]]
    if log.weights_of(log.steppers(stale.record)) & log.weights_of(stale.owners):
        raise NoEdit("both steps update some of the same weights, and one `.grad` cannot hold a gradient for each")
    meeting = stale.meeting(step.stack)
    if changes := _out_of_helpers(stale, meeting, step.stack):
        return Rewrite(changes, only_prepares=True)
    statements = _statements_from_step(stale, meeting)
    delayed, early = _delayed(stale, meeting, statements)
    backward = statement_of(meeting.backward)
    if changes := moving.on_own_lines([*delayed, backward]):
        return Rewrite(changes, only_prepares=True)
    repeated = [] if meeting.loop else _repeated_scaler_updates(delayed, backward)
    kept = [each for each in delayed if each not in repeated]
    passes = range(min(step.sources, default=stale.position), stale.position + 1)
    stay = [at for at in passes if not _is_among(stale, meeting, at, delayed)]
    changes = restricted(stale.context, spilling(log, stay)) + _paste(kept, meeting) + moving.cut(delayed)
    if any(log.passes[at].forward & stale.record.forward for at in passes if at not in stay):
        changes += keeping_graph(stale.context, stale.stack[-1], gets_inputs=stale.position in spilling(log, stay))
    notes = [f"`{code_of(each).quote(each)}` runs once for both steps, as a GradScaler needs" for each in repeated]
    notes += [f"`{code_of(each).quote(each)}` now runs before the step, and reads the old weights" for each in early]
    return Rewrite(changes, notes=tuple(notes))


def _is_among(stale: StalePass, meeting: Meeting, position: int, statements: list[Any]) -> bool:
    """Whether one of the statements runs the pass at that position."""
    calls = stale.nodes_under(stale.stack[: meeting.depth], [stale.log.passes[position].stack])
    return any(holds_any(each, calls) for each in statements)


def _out_of_helpers(stale: StalePass, meeting: Meeting, step: Stack) -> list[Change]:
    """The step has to part from a backward call that shares a helper with it, and so has the later backward."""
    changes: list[Change] = []
    depth, log = meeting.depth, stale.log
    if meeting.loop and (changes := unrolled(meeting.loop)):
        return changes
    for stack in dict.fromkeys([step[: depth + 1], stale.stack[: depth + 1]]):
        steps = [each.stack for each in log.steps if each.stack[: depth + 1] == stack]
        backwards = stale.nodes_under(stack, (each.stack for each in log.passes))
        if not steps or not backwards:
            continue
        if (helper := stale.helper(steps[0], depth)) is None:
            place = stale.context.place(stack[-1])
            raise NoEdit(f"the call at {place} runs both a backward pass and a step, and cannot be taken apart")
        first = stale.nodes_under(stack, steps)[0]
        is_last = all(end_of(moving.lifted(each, helper.body)) < start_of(first) for each in backwards)
        moved = tail_moved_out(stale.context, helper, first) if is_last else []
        changes += moved or moving.on_own_lines([statement_of(helper.call)]) or inlined(helper)
    return changes


def _statements_from_step(stale: StalePass, meeting: Meeting) -> list[Any]:
    """The step's statement and those that run from there to the backward call, or to the end of the loop's round."""
    events = stale.nodes_under(stale.stack[: meeting.depth], (each.stack for each in stale.log.passes))

    def flattened(block: list[Any]) -> list[Any]:
        found = []
        for each in block:
            may_move_whole = not is_within(meeting.backward, each) and not _can_be_split(each)
            if hasattr(each, "body") and holds_any(each, events) and not may_move_whole:
                found += flattened([*each.body, *getattr(each, "orelse", [])])
            else:
                found.append(each)
        return found

    statements = flattened(meeting.loop.body if meeting.loop else moving.common_block([meeting.step, meeting.backward]))
    first, last = moving.lifted(meeting.step, statements), moving.lifted(meeting.backward, statements)
    if first is None or last is None:
        raise NoEdit("the step lies in a kind of block that cannot be taken apart")
    return statements[statements.index(first) : None if meeting.loop else statements.index(last)]


def _can_be_split(compound: Any) -> bool:
    is_repeatable = dataflow.has_repeatable_header(compound)
    return isinstance(compound, ast.With) or (isinstance(compound, ast.If) and is_repeatable and not compound.orelse)


def _delayed(stale: StalePass, meeting: Meeting, statements: list[Any]) -> tuple[list[Any], list[Any]]:
    """The step, and what must stay behind it: other steps, uses of its weights, and the clearing of its gradients.

    Also the statements that use its weights, but cannot stay behind it since the later loss needs them.
    """
    log, callers = stale.log, stale.stack[: meeting.depth]
    between = [each for each in log.steps[stale.record.stale_steps[0] :] if each.passes_before <= stale.position]
    optimizers = frozenset(each.optimizer for each in between)
    stacks = [*(each.stack for each in log.steps), *log.writers]
    stacks += [each.stack for at, each in enumerate(log.passes) if log.owners[at] & optimizers]
    events, weights = stale.nodes_under(callers, stacks), log.weights_of(optimizers)
    spellings = stale.record.spellings[meeting.depth] if stale.record.spellings else []
    stepped = {each.text for each in spellings if each.weights <= weights}
    readers = stale.nodes_under(callers, (stack for stack, read in log.readers.items() if read & weights))
    early = [each for each in _needed_by_later_loss(stale, meeting, statements) if holds_any(each, readers)]
    delayed: list[Any] = []
    for statement in statements:
        calls = [each for each in ast.walk(statement) if isinstance(each, ast.Call)]
        cleared = {ast.unparse(each.func).removesuffix(".zero_grad") for each in calls}
        follows = holds_any(statement, events) or any(callee_of(each) in _NEED_THE_STEP for each in calls)
        follows |= any(callee_of(each) == "zero_grad" for each in calls) and bool(meeting.loop or cleared & stepped)
        follows |= holds_any(statement, readers) and statement not in early
        written = {path for each in delayed for path in dataflow.writes(each)}
        if follows or dataflow.overlap(dataflow.reads(statement), written - _loop_variables(delayed)):
            delayed.append(statement)
        if dataflow.jumps_out(statement):
            place = stale.context.place(code_of(statement).location(statement))
            raise NoEdit(f"the statement at {place} may skip the later backward call, and would then skip the step too")
    return delayed, [each for each in early if each not in delayed]


def _needed_by_later_loss(stale: StalePass, meeting: Meeting, statements: list[Any]) -> list[Any]:
    forward = stale.nodes_under(stale.stack[: meeting.depth], stale.record.forward)
    found, wanted = [], dataflow.reads(statement_of(meeting.backward))
    for each in reversed(statements):
        if holds_any(each, forward) or dataflow.overlap(dataflow.binds(each), wanted):
            found.append(each)
            wanted = (wanted - dataflow.binds(each)) | dataflow.reads(each)
    return found[::-1]


def _loop_variables(statements: list[Any]) -> set[str]:
    loops = (each for statement in statements for each in ast.walk(statement) if isinstance(each, ast.For))
    return {path for each in loops for path in dataflow.writes(each.target)}


def _repeated_scaler_updates(delayed: list[Any], backward: Any) -> list[Any]:
    """An update between the two steps could change the scale after the later loss was scaled by it."""
    calls = [each for statement in delayed for each in ast.walk(statement) if isinstance(each, ast.Call)]
    scalers = {ast.unparse(each.func).removesuffix("step") for each in calls if callee_of(each) == "step" and each.args}
    updates = [each for each in calls if ast.unparse(each) in {f"{scaler}update()" for scaler in scalers}]
    rest = block_of(backward)[block_of(backward).index(backward) + 1 :]
    repeated = [statement_of(call) for call in updates if any(same(statement_of(call), each) for each in rest)]
    if any(each not in delayed or not is_within(backward, parent_of(each)) for each in repeated):
        raise NoEdit("one GradScaler is updated after each step, and the steps do not always come together")
    return repeated


def _paste(delayed: list[Any], meeting: Meeting) -> list[Change]:
    """Behind the backward call. A block around that call alone is ended there, and begun again after the steps."""
    if meeting.loop and not isinstance(meeting.loop, ast.For):
        raise NoEdit(CARRIED)
    block = block_of(meeting.loop) if meeting.loop else moving.common_block([meeting.step, meeting.backward])
    outer = len(moving.compounds_around(block[0]))
    pieces = [(each, moving.compounds_around(each)[outer:]) for each in delayed]
    anchor = meeting.loop or statement_of(meeting.backward)
    while anchor not in block and block_of(anchor)[-1] is anchor:
        anchor = moving.compounds_around(anchor)[-1]
    reopened = moving.compounds_around(anchor)[outer:]
    for statement, compounds in [*pieces, (anchor, reopened)]:
        for compound in compounds:
            _require_repeatable(compound, statement, anchor, may_be_loop=compound is meeting.loop)
    lines = moving.indented(moving.rendered(pieces, delayed), moving.indentation_of(block[0]))
    for compound in reopened:
        lines += moving.indented(moving.header_lines(compound), moving.indentation_of(compound))
    return moving.paste_after(anchor, lines)


def _require_repeatable(compound: Any, inside: Any, anchor: Any, *, may_be_loop: bool) -> None:
    """Its header is written a second time, and must do the same there."""
    header, code = dataflow.header_of(compound), code_of(compound)
    block = moving.common_block([compound, anchor])
    between = [each for each in block if start_of(compound) <= start_of(each) <= start_of(anchor)]
    changed = {path for each in between for path in dataflow.writes(each)} - _loop_variables([compound])
    is_steady = not dataflow.overlap({path for part in header for path in dataflow.reads(part)}, changed)
    is_branch = isinstance(compound, ast.If) and (not compound.orelse or not is_within(anchor, compound))
    is_plain = (may_be_loop or is_branch) and moving.lifted(inside, compound.body) is not None
    if not isinstance(compound, ast.With) and not (is_plain and is_steady and dataflow.has_repeatable_header(compound)):
        raise NoEdit(f"`{code.quote(compound)}` would have to be split in two, and may not do the same twice")
