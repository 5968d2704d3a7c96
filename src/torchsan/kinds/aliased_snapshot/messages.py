"""The words of a report, for `run` and `check` alike."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from torchsan.kinds.aliased_snapshot import Facts
from torchsan.kinds.aliased_snapshot.cures import real_copy
from torchsan.syntax.code import code_of
from torchsan.syntax.help import help_line

NO_COPY = "this copies no values, so it changes with the original"
SECOND_NAME = "this makes no copy, only a second name for the same memory"
SAME_EACH_TIME = "this keeps the same memory each time, so every entry shows the latest values"
WRITTEN = "the original is written in place here"
RETURNED = "this returns the tensor itself, not a copy"
READ = "so this reads the latest values, not the kept ones"
SAVED = "so this saves the latest values, not the kept ones"
LOADED = "so this loads the latest values, not the kept ones"
LOADED_ONTO_ITSELF = "so this loads the values onto themselves, and restores nothing"
COMPARED = "so this compares the values with themselves"
RESET = "so this resets to the latest values, not the first ones"
KEEP_IN_GRAPH = "make that write out of place, as with `inplace=False`; a copy of the output would get no gradient"
BLENDED = "so this averages the values with themselves"


def facts_for(kept: Iterable[ast.AST | None], operation: str = "", *, is_weight: bool = False) -> Facts:
    sources = [ast.unparse(each) for each in kept if isinstance(each, ast.expr)]
    return Facts(operation=operation, kept=", ".join(sources), is_weight=is_weight)


def help_for(marked: ast.AST | None, facts: Facts, *, is_hint: bool = False) -> list[str]:
    advice = "to keep the values of that moment, copy them" if is_hint else "keep a real copy"
    if marked is not None and (rewrite := next(real_copy(code_of(marked), marked, facts), None)):
        first = help_line(advice if is_hint else rewrite.summary, rewrite.changes, code_of(marked), marked)
    elif facts["operation"] == "state_dict":
        first = f"{advice}, with `copy.deepcopy`"
    else:
        first = f"{advice}, with `.clone()` on each tensor, or `.detach().clone()` on a parameter"
    if is_hint:
        return [first, "if it is meant to follow the original, say so with `# torchsan: ignore[aliased-snapshot]`"]
    return [first]
