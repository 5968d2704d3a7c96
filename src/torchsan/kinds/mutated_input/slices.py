"""Finds a slice that is used as if it were a copy. Most slices are meant to share, so these are hints."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsan.kinds.mutated_input.levels import Level
from torchsan.kinds.mutated_input.origins import LOOKS_LIKE_A_COPY, Origin, origins_of
from torchsan.kinds.mutated_input.uses import (
    reads_after,
)
from torchsan.kinds.mutated_input.victims import Victim, victim_at
from torchsan.syntax.nodes import parent_of, start_of, statement_of


def overwritten_slices(level: Level) -> Iterator[Victim]:
    """`first = x[0]; x[0] = x[1]; x[1] = first`. Whoever wanted `first` to change would have written to it."""
    store = level.node.targets[0] if isinstance(level.node, ast.Assign) else None
    if level.inner is not None or not isinstance(store, ast.Subscript):
        return
    for other in level.function.holders():
        if other == level.variable or level.function.elements(ast.Name(other)) is None:
            continue
        reads = level.reads_of(other)
        for origin in origins_of(reads[0]) if reads else ():
            is_earlier = bool(origin.links) and start_of(origin.links[0]) < start_of(store)
            if is_earlier and origin.has_only(LOOKS_LIKE_A_COPY) and _is_same_slice(origin.source, store):
                victim = victim_at(level, other, reads, origin.links[-1:], is_hint=True, can_copy_alias=True)
                yield victim._replace(can_make_new_tensor=False)


def _is_same_slice(source: ast.AST, store: ast.Subscript) -> bool:
    return isinstance(source, ast.Subscript) and ast.unparse(source) == ast.unparse(store)


def returned_beside_a_slice(level: Level) -> Iterator[Victim]:
    """`labels = ids[:, 1:]; labels[pad] = -100; return ids[:, :-1], labels`."""
    name = level.variable
    if name is None or level.inner is not None or level.written.is_buffer:
        return
    slices = [each for each in level.origins if each.links and _is_slice_of_a_tensor(level, each)]
    exits = {
        statement_of(each) for each in (reads_after(name, level.node) if slices else ()) if _is_returned_itself(each)
    }
    for other in level.function.holders() if exits else ():
        reads = [each for each in level.reads_of(other) if statement_of(each) in exits]
        if other != name and reads and not level.function.is_weight(ast.Name(other)):
            yield victim_at(level, other, reads, slices[0].links[-1:], is_hint=True, can_copy_alias=True)


def _is_slice_of_a_tensor(level: Level, origin: Origin) -> bool:
    if not isinstance(origin.source, ast.Subscript) or not origin.has_only(LOOKS_LIKE_A_COPY):
        return False
    return level.function.elements(origin.source.value) is not None


def _is_returned_itself(read: ast.AST) -> bool:
    outer = parent_of(read)
    return isinstance(outer, ast.Tuple | ast.Dict) and isinstance(parent_of(outer), ast.Return)
