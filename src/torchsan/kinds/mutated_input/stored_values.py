"""Finds a tensor that is kept for later calls, and is written as if it were a temporary."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsan.kinds.mutated_input.levels import Form, Level
from torchsan.kinds.mutated_input.origins import LOOKS_LIKE_A_COPY, Origin, Step
from torchsan.kinds.mutated_input.uses import (
    Readers,
    bound_names,
    is_in_own_write,
    is_known_alias,
    keeps_result,
)
from torchsan.kinds.mutated_input.victims import Victim, When, victim_at
from torchsan.syntax.nodes import callee_of, keyword_of, statement_of
from torchsan.syntax.operands import whole_chain
from torchsan.syntax.scopes import variable_of

_RENAMING = Step.CONVERSION | Step.DETACH | Step.SHALLOW_COPY


def stored_values(level: Level) -> Iterator[Victim]:
    if level.written.form is Form.REFILL or level.may_copy:
        return
    may_be_workspace = level.written.is_buffer and not level.is_implicit
    for origin in level.origins:
        if level.function.keeps_for_later_calls(origin.source) and not may_be_workspace:
            yield _default_or_cached(level, origin)
        elif origin.links and origin.has_only(LOOKS_LIKE_A_COPY | Step.VIEW):
            yield from _converted(level, origin)
    for origin in level.origins:
        yield from _optimizer_state(level, origin)


def _default_or_cached(level: Level, origin: Origin) -> Victim:
    source, is_hint = origin.source, level.written.is_buffer  # zeros may be kept there to count in
    if isinstance(source, ast.arg):
        victim = victim_at(level, source.arg, variable_of(source.arg, level.node).reads, (), is_hint=is_hint)
    else:
        is_tensor = level.function.elements(level.target.source) is not None
        can_copy = bool(origin.links) and is_tensor and origin.has_only(LOOKS_LIKE_A_COPY)
        victim = victim_at(
            level, ast.unparse(source), [source], origin.links[-1:], is_hint=is_hint, can_copy_alias=can_copy
        )
    return _in_a_later_call(victim)


def _in_a_later_call(victim: Victim) -> Victim:
    """What this call returns is the writer's own value, and no read by the holder."""
    return victim._replace(readers=Readers(victim.readers.nodes), when=When.LATER_CALL)


def _converted(level: Level, origin: Origin) -> Iterator[Victim]:
    """A weight or an attribute is written through a call that passes for a copy, and is one for other types."""
    source, is_converted = origin.source, Step.CONVERSION in origin.steps
    if level.function.elements(source) is None or is_known_alias(level.variable or "", ast.unparse(source), level.node):
        return
    victim = victim_at(level, ast.unparse(source), [source], origin.links[-1:], is_hint=True, can_copy_alias=True)
    if level.function.is_weight(source):
        is_edited = Step.DETACH in origin.steps and level.is_implicit
        if (is_converted or is_edited) and not level.written.accumulates:
            yield victim._replace(readers=Readers(), is_weight=True)
    elif is_converted and isinstance(source, ast.Attribute) and not level.written.is_buffer:
        yield _in_a_later_call(victim)


def _optimizer_state(level: Level, origin: Origin) -> Iterator[Victim]:
    """State that is updated under its own name is also written to get another value."""
    state = origin.source
    is_item = Step.SHALLOW_COPY in origin.steps and origin.has_only(_RENAMING | Step.ITEM)
    if not isinstance(state, ast.Name) or not level.holds(state) or not (origin.has_only(_RENAMING) or is_item):
        return
    is_result = not origin.links and level.inner is None and keeps_result(level.node)
    if is_result:  # `scale = squares.sqrt_()`
        is_temporary = not level.written.accumulates and keyword_of(level.node, "out") is None
    else:  # `update = exp_avg; update.mul_(lr)`
        is_temporary = state.id != level.variable and not is_known_alias(level.variable or "", state.id, level.node)
    if not is_temporary or not level.function.is_optimizer_state():
        return
    reads, statement = variable_of(state.id, level.node).reads, statement_of(level.node)
    updates = [each for each in reads if is_in_own_write(each) and statement_of(each) is not statement]
    if updates:
        is_hint = is_result and _may_be_an_update(level)
        can_copy = bool(origin.links) and level.function.elements(state) is not None
        victim = victim_at(level, state.id, updates, origin.links[-1:], is_hint=is_hint, can_copy_alias=can_copy)
        yield victim._replace(when=When.ANY_CALL)


def _may_be_an_update(level: Level) -> bool:
    """As in `m = m.mul_(beta)`, `update = m.mul_(beta).add_(grad)`, and AdaBelief's `variance.add_(eps).sqrt()`."""
    last = callee_of(whole_chain(level.node))
    if callee_of(level.node) != "mul_":
        return callee_of(level.node) == last == "add_"
    keeps_its_name = any(each.id == level.variable for each in bound_names(statement_of(level.node)))
    return keeps_its_name or last in ("add_", "addcmul_")
