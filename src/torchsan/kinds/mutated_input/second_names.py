"""Finds another variable, item or attribute that is the written tensor, and is used as a value of its own."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from torchsan.kinds.mutated_input.levels import Form, Level
from torchsan.kinds.mutated_input.origins import (
    LOOKS_LIKE_A_COPY,
    PLAIN,
    Origin,
    Step,
    origins_of,
    root_of,
    step_of_call,
)
from torchsan.kinds.mutated_input.uses import (
    is_in_own_write,
    is_known_alias,
    reads_after,
    refills_from_old_values,
)
from torchsan.kinds.mutated_input.victims import Victim, victim_at
from torchsan.syntax.nodes import parent_of, same, scope_of
from torchsan.syntax.scopes import is_self


def second_names(level: Level) -> Iterator[Victim]:
    """`labels = ids; labels[pad] = -100`, and `ids` is used afterwards."""
    function, name = level.function, level.variable
    if name is None or not isinstance(level.target.source, ast.Name):
        return
    if level.written.is_buffer and level.written.form is Form.REFILL:  # a workspace may go by several names
        return
    elements = function.elements(level.target.source)
    for other in function.holders():
        if other == name or elements is None or function.elements(ast.Name(other)) != elements:
            continue
        reads = level.reads_of(other)
        link = _link_between(level, other, reads) if reads else None
        if link and _only_refills(level, link):  # to take it again for the next refill uses no value
            reads = [each for each in reads if each is not link.source]
        if (
            link
            and link.links
            and not function.is_weight(ast.Name(other))
            and not is_known_alias(name, other, level.node)
        ):
            is_hint = _may_be_meant(level, link)
            yield victim_at(level, other, reads, link.links[::-1], is_hint=is_hint, can_copy_alias=True)


def _only_refills(level: Level, link: Origin) -> bool:
    """False for `x.copy_(x + 1)`, here or in a function that is called to do it."""
    starts = [(level, link.source), *((each, scope_of(each.node)) for each in level.callees())]
    return level.written.form is Form.REFILL and not any(
        isinstance(target := root_of(each.target.source), ast.Name)
        and refills_from_old_values(target, start, each.node)
        for each, start in starts
    )


def _may_be_meant(level: Level, link: Origin) -> bool:
    """People write through a `detach()`, or explicitly to what a function has returned, to change the original."""
    if level.is_flag:
        return False
    unknowing = Step.CONVERSION | Step.CALL if level.is_implicit else Step.CONVERSION
    return not link.has_only(unknowing) or level.may_copy or _selects(level) or _is_picked_by_a_call(link)


def _link_between(level: Level, other: str, reads: list[ast.AST]) -> Origin | None:
    """How one of the two variables came from the other, or both from a third. A view is meant to share."""
    allowed = LOOKS_LIKE_A_COPY | Step.CALL
    ours = [each for each in level.origins if each.has_only(allowed)]
    if link := next((each for each in ours if each.is_variable(other)), None):
        return link
    theirs = [each for each in origins_of(reads[0])[1:] if each.has_only(Step.CONVERSION | Step.CALL)]
    if link := next((each for each in theirs if each.is_variable(level.target.source.id)), None):
        return link
    thirds = {each.source.id for each in theirs if isinstance(each.source, ast.Name) and each.has_only(Step.CONVERSION)}
    renames = (each for each in ours if each.links and each.has_only(Step.CONVERSION))
    return next((each for each in renames if any(map(each.is_variable, thirds))), None)


def _selects(level: Level) -> bool:
    """Whether the variable picks one of several tensors to write to, as `side = left if is_left else right` does."""
    direct = [each.source for each in level.origins if len(each.links) == 1 and each.steps == PLAIN]
    return len({each.id for each in direct if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load)}) > 1


def _is_picked_by_a_call(link: Origin) -> bool:
    """As in `side = smaller(left, right)`. A layer that returns its input has only that one."""
    calls = (each for each in link.links if isinstance(each, ast.Call) and step_of_call(each) is Step.CALL)
    return any(sum(isinstance(argument, ast.Name) for argument in each.args) > 1 for each in calls)


def slots_used_beside(level: Level) -> Iterator[Victim]:
    """After `labels = batch["ids"]`, one call or one container gets both `labels` and `batch["ids"]`."""
    name = level.variable
    if name is None or not isinstance(level.target.source, ast.Name):
        return
    for origin in level.origins:
        slot, root = origin.source, root_of(origin.source)
        if not _is_taken_from_slot(level, origin) or not isinstance(root, ast.Name):
            continue
        if is_known_alias(name, ast.unparse(slot), level.node):
            continue
        uses = [each for each in reads_after(name, level.node) if not is_in_own_write(each)]
        reads = level.reads_of(root.id)
        if not any(_is_stored_beside(each, slot) for each in uses):
            takers = {_argument_list_of(each) for each in uses} - {None}
            reads = [each for each in reads if same(each, slot) and _argument_list_of(each) in takers]
        is_hint = level.may_copy or is_self(root)
        yield victim_at(level, ast.unparse(slot), reads, origin.links[::-1], is_hint=is_hint, can_copy_alias=True)


def _is_taken_from_slot(level: Level, origin: Origin) -> bool:
    """Whether the origin is an item or an attribute that holds the tensor, and was assigned to a variable."""
    slot = origin.source
    if not isinstance(slot, ast.Subscript | ast.Attribute) or not origin.links or not origin.has_only(Step.CONVERSION):
        return False
    return level.function.elements(slot) is not None and not level.function.is_weight(slot)


def _is_stored_beside(use: ast.Name, slot: Any) -> bool:
    """True for `batch["labels"] = labels` and `batch["ids"]`."""
    store = parent_of(use)
    target = store.targets[0] if isinstance(store, ast.Assign) else None
    keys = [getattr(getattr(each, "slice", None), "value", None) for each in (target, slot)]
    return all(isinstance(key, str) for key in keys) and same(getattr(target, "value", use), slot.value)


def _argument_list_of(node: ast.AST) -> ast.AST | None:
    outer = parent_of(parent_of(node)) if isinstance(parent_of(node), ast.keyword) else parent_of(node)
    return outer if isinstance(outer, ast.Call | ast.Tuple | ast.Dict) else None
