"""The cures besides those of saved-overwritten: to share no memory, or to write later."""

import ast
from collections.abc import Iterator
from typing import Any

from torchsan.kinds.saved_overwritten.aliases import is_used_after
from torchsan.kinds.saved_overwritten.cures import Overwrite, help_for, uses_gradient, with_protect
from torchsan.syntax.code import code_of
from torchsan.syntax.help import help_line
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.nodes import callee_of, is_within, statement_of
from torchsan.syntax.rewrites import Rewrite

SHARED_HERE = "this shares the memory, and makes no copy"


def own_memory(export: Any) -> Iterator[Rewrite]:
    """Copy the result of a call that makes an array of a tensor, or a tensor of an array."""
    function = qualified_name(export.func) if isinstance(export, ast.Call) else None
    if function or callee_of(export) == "numpy":
        copy = ".clone()" if function and function.startswith("torch.") else ".copy()"
        yield Rewrite("give the array and the tensor each their own memory", code_of(export).append(export, copy))


def help_for_array(overwrite: Overwrite, export: Any) -> list[str]:
    """For a write through an array. A tensor made of it can be a copy, unless that is meant to see the write."""
    helps = help_for(overwrite)
    if callee_of(export) != "numpy" and not overwrite.is_weight and not _is_meant_to_see(export, overwrite):
        helps = [help_line(*each, code_of(export), overwrite.marked) for each in own_memory(export)] or helps
    return with_protect(helps)


def _is_meant_to_see(export: Any, overwrite: Overwrite) -> bool:
    """Whether the tensor that `export` makes may be read after the write."""
    statement = statement_of(export)
    if isinstance(statement, ast.Assign) and statement.value is export:
        return any(not isinstance(each, ast.Name) or is_used_after(each, overwrite.write) for each in statement.targets)
    return overwrite.saved_at is None or not is_within(export, overwrite.saved_at)


def is_step(overwrite: Overwrite) -> bool:
    """Whether the write is an optimizer's step, or computes with a gradient as a step by hand does."""
    return overwrite.facts.get("is_step", False) or uses_gradient(overwrite.write)
