"""Finds a list, tuple or dict that has the written tensor in it, and is meant to keep the old values."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import groupby, islice
from operator import attrgetter

from torchsan.kinds.mutated_input.levels import Level
from torchsan.kinds.mutated_input.origins import LOOKS_LIKE_A_COPY, PLAIN, Origin, Step, origins_of
from torchsan.kinds.mutated_input.uses import (
    bound_names,
    is_used_after,
)
from torchsan.kinds.mutated_input.victims import Victim, victim_at
from torchsan.syntax.caching import cached
from torchsan.syntax.index import Nodes
from torchsan.syntax.liveness import reaching_bindings
from torchsan.syntax.nodes import is_within, loops_around, parent_of, start_of, statement_of
from torchsan.syntax.scopes import Variable, variable_of


def earlier_keepers(level: Level) -> Iterator[Victim]:
    """`states.append(h); h += f(h)`. A list of weights or buffers is meant to follow their updates."""
    is_operator = level.is_implicit or level.is_operator_in_a_module
    is_state = level.written.is_buffer or level.function.is_weight(level.target.source)
    if not level.is_flag and (not is_operator or is_state):
        return
    names = {each.source.id for each in level.origins if isinstance(each.source, ast.Name) and each.steps == PLAIN}
    for other, taken in _containers(level):
        if taken is None and (put := _put_into(other, names, level.node)):
            kept, is_added = put
            is_hint = not level.is_flag and not (is_added and _is_of_an_earlier_turn(kept, level))
            yield victim_at(level, other, level.reads_of(other), [kept], is_hint=is_hint, can_copy_alias=True)


def _is_of_an_earlier_turn(kept: ast.AST, level: Level) -> bool:
    """Whether a loop carries the tensor on. Otherwise `out["h"] = h; h += bias` may just finish what it has stored."""
    loop = next((each for each in loops_around(level.node) if is_within(kept, each)), None)
    target = level.target.source
    if loop is None or not isinstance(target, ast.Name):
        return False
    return any(
        not is_within(each, loop) or start_of(each) >= start_of(statement_of(level.node))
        for each in reaching_bindings(target)
    )


def shallow_originals(level: Level) -> Iterator[Victim]:
    """`projected = list(grads); projected[0] -= y`, and both lists are used afterwards."""
    for other, taken in _containers(level):
        if taken and Step.SHALLOW_COPY in taken.steps and taken.links and _is_of_two_lists(level, taken):
            yield victim_at(level, other, level.reads_of(other), taken.links[-1:], is_hint=True)


def _containers(level: Level) -> Iterator[tuple[str, Origin | None]]:
    """The other variables that have the tensor in them, each with the way in which the target was taken from it."""
    for other in level.function.holders():
        if other != level.variable and level.function.contains(ast.Name(other)):
            yield other, next((each for each in level.origins if each.is_variable(other)), None)


def _is_of_two_lists(level: Level, taken: Origin) -> bool:
    """Whether the shallow copy has a name that is used afterwards, and was not only made to be looped over."""
    copies = bound_names(statement_of(taken.links[-1]))
    is_used = any(is_used_after(each.id, level.node) for each in copies)
    return is_used and not level.written.is_buffer and not level.function.is_weight(level.target.source)


def _put_into(container: str, names: set[str], near: ast.AST) -> tuple[ast.AST, bool] | None:
    """An expression that puts one of the variables into it, and whether that adds to it or builds it whole.

    It is the nearest one above `near`, or else the last.
    """
    is_added, by_name = _puts_into(variable_of(container, near))
    line, column = start_of(near)
    groups = [by_name[name] for name in names if name in by_name]
    above = [each for group in groups for each in islice(group.before((line, column + 1)), 1)]
    put = max(above or [group.in_source_order[-1] for group in groups], key=start_of, default=None)
    return (put, is_added[put]) if put else None


@cached
def _puts_into(variable: Variable) -> tuple[dict[ast.Name, bool], dict[str, Nodes]]:
    """For each read that goes into the container, whether it is added. And the same reads by their name."""
    found: dict[ast.Name, bool] = {}
    for use in (*variable.reads, *variable.bindings):
        outer, statement = parent_of(use), statement_of(use)
        if isinstance(outer, ast.Attribute) and outer.attr in ("append", "extend", "insert", "update"):
            values, is_added = getattr(parent_of(outer), "args", []), True
        elif isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign) and statement.value is not None:
            if is_within(use, statement.value):
                continue
            is_sum = isinstance(statement.value, ast.BinOp)
            values = [statement.value.right] if isinstance(statement.value, ast.BinOp) else [statement.value]
            is_added = is_sum or isinstance(outer, ast.Subscript | ast.AugAssign)
        else:
            continue
        for origin in (each for value in values for each in origins_of(value, follows_variables=False)):
            if isinstance(origin.source, ast.Name) and origin.has_only(LOOKS_LIKE_A_COPY | Step.VIEW | Step.ITEM):
                found.setdefault(origin.source, is_added)
    name_of = attrgetter("id")
    return found, {name: Nodes(reads) for name, reads in groupby(sorted(found, key=name_of), name_of)}
