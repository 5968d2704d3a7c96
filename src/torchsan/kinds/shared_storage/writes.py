"""Which writes can show that two holders of one tensor were meant to be separate."""

import ast

from torchsan.operators.spellings import FOREACH
from torchsan.syntax.bindings import iterable_of
from torchsan.syntax.operands import operands_of

_HARMLESS_TWICE = frozenset(
    {"abs_", "clamp_", "clamp_max_", "clamp_min_", "clip_", "fill_", "nan_to_num_", "relu_", "zero_"}
    | {"detach_", "requires_grad_", "resize_", "resize_as_", "share_memory_"}
)
_OVERWRITING = frozenset({"__setitem__", "copy_"})


def is_harmless_twice(name: str, call: ast.AST | None) -> bool:
    """Whether a loop that makes this call on each holder does the same to one tensor as to several."""
    if name == "fill_" and any(iterable_of(part) for each in operands_of(call)[1:] for part in ast.walk(each)):
        return False  # each gets another value
    return name.removeprefix(FOREACH).removesuffix("_") + "_" in _HARMLESS_TWICE


def ignores_old_values(name: str) -> bool:
    """Whether the call may only be filling scratch space, which several users can share."""
    return name.removeprefix(FOREACH) in _OVERWRITING or not name.endswith("_")
