"""What the rules say of a holder that does not expect a write."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from torchsan.kinds.mutated_input.levels import Level
from torchsan.kinds.mutated_input.origins import root_of
from torchsan.kinds.mutated_input.uses import (
    Readers,
    readers_of,
)


class When(Enum):
    """In which calls of the victim's function a read counts."""

    THIS_CALL = auto()
    ANY_CALL = auto()
    LATER_CALL = auto()


class Victim(NamedTuple):
    """A holder that would get changed values, if the program came to one of its readers."""

    name: str
    depth: int
    """The position of its function, counted from the write outwards."""
    readers: Readers
    aliases: tuple[ast.AST, ...]
    """Where the tensor was passed on without a copy. The likeliest place for a cure is the first."""
    is_hint: bool
    can_copy_alias: bool = False
    """Whether `.clone()` at the first of them gives the write a tensor of its own."""
    can_make_new_tensor: bool = False
    """Whether the write can give way to a new tensor, which then reaches all but this holder."""
    is_argument: bool = False
    """Whether the first alias hands the holder's own tensor to a call."""
    when: When = When.THIS_CALL
    is_weight: bool = False
    """Then any read of the weight itself counts, wherever it is."""


def victim_at(
    level: Level,
    name: str,
    reads: Iterable[ast.AST],
    aliases: Iterable[ast.AST],
    *,
    is_hint: bool,
    can_copy_alias: bool = False,
) -> Victim:
    """A holder in the level's function, other than the variable through which that function writes."""
    can_make_new = new_tensor_reaches(level)
    return Victim(
        name, level.depth, readers_of(reads, level.node), tuple(aliases), is_hint, can_copy_alias, can_make_new
    )


def new_tensor_reaches(level: Level) -> bool:
    """Whether this function would still get the new values if the write made a new tensor, and no one else would."""
    if level.inner is not None:
        return level.passes_result_on and not level.uses_variable_again and new_tensor_reaches(level.inner)
    # `item["x"] = item["x"] - mean` stores them in a container that the owner may hold too.
    is_in_container = level.function.elements(root_of(level.target.source)) is None
    return level.passes_result_on or not is_in_container
