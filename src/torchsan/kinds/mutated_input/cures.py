"""The rewrites that keep a write away from the tensor's owner, and the words of a report."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from torchsan.findings.finding import Finding, Related
from torchsan.kinds.mutated_input import Facts
from torchsan.kinds.mutated_input.victims import Victim, When
from torchsan.source.location import Line, Location, line_of
from torchsan.syntax.code import code_of
from torchsan.syntax.help import alternatives, help_line, new_tensor_help
from torchsan.syntax.operands import target_of
from torchsan.syntax.rewrites import Rewrite, instead_of_writing

_MOST_ALIASES = 3


def facts_of(victim: Victim) -> Facts:
    return Facts(
        owner=victim.name,
        can_copy_alias=victim.can_copy_alias,
        can_make_new_tensor=victim.can_make_new_tensor,
        is_argument=victim.is_argument,
    )


def copies(alias: Any, facts: Facts) -> Iterator[Rewrite]:
    """A real copy where the tensor was passed on."""
    if alias is None or not facts["can_copy_alias"]:
        return
    code = code_of(alias)
    if isinstance(getattr(alias, "ctx", None), ast.Store):  # one target of `a = b = ...` or `a, b = ...`
        yield Rewrite(
            f"give `{code.quote(alias)}` its own copy",
            code.after(alias, f"{code.text(alias)} = {code.text(alias)}.clone()"),
        )
    else:
        yield Rewrite(
            "hand over a copy" if facts["is_argument"] else "make a real copy", code.append(alias, ".clone()")
        )


def new_tensors(write: ast.AST | None, facts: Facts) -> Iterator[Rewrite]:
    """The neatest way to compute the same values without the write."""
    if write is not None and target_of(write) is not None and facts["can_make_new_tensor"]:
        yield from islice(instead_of_writing(code_of(write), write), 1)


def help_for(victim: Victim, write: ast.AST | None, module: str | None, *, is_direct: bool) -> list[str]:
    """`write` is the user's own statement or call, and `is_direct` says that it writes by itself."""
    alias, facts = next(iter(victim.aliases), None), facts_of(victim)
    copy = [help_line(*each, code_of(alias), write) for each in copies(alias, facts) if alias]
    new = [help_line(*each, code_of(write), write) for each in new_tensors(write, facts) if write and is_direct]
    if module and "inplace=True" in module:
        new = [new_tensor_help(write, module)]
    cures = alternatives(*(new + copy if victim.is_argument else copy + new)) or [
        f"take a `.clone()` that `{victim.name}` does not hold, and go on with that"
    ]
    if not victim.is_hint:
        return cures
    if victim.depth:
        intent = "end the function's name with an underscore, as PyTorch does"
    else:
        intent = f"write to `{victim.name}` itself, in a statement of its own"
    return [f"if `{victim.name}` is meant to change, {intent}", f"if not, {cures[0]}"]


def label_of(victim: Victim) -> str:
    return f"this also changes `{victim.name}`"


def aliases_of(victim: Victim) -> list[Related]:
    places = [Related("created", "this makes no copy", code_of(each).location(each)) for each in victim.aliases]
    if victim.is_argument:
        places[0] = replace(places[0], message="the tensor itself is handed over, not a copy")
    return places[:_MOST_ALIASES]


def is_explained_by(findings: list[Finding], write: Location, victim: Victim) -> bool:
    """Whether one of these, of other kinds, is about the same write or the same alias."""
    return not lines_explained_by(findings).isdisjoint(lines_of(write, victim))


def lines_of(write: Location, victim: Victim) -> set[Line]:
    return {line_of(write), *(line_of(each.location) for each in aliases_of(victim)[:1])}


def lines_explained_by(findings: Iterable[Finding]) -> set[Line]:
    lines = set()
    for finding in findings:
        lines.add(line_of(finding.location))
        lines.update(line_of(each.location) for each in finding.related if each.role in ("written", "read"))
    return lines


def read_label(victim: Victim, *, is_returned: bool = False) -> str:
    if is_returned:
        return f"`{victim.name}` is returned here, with the changed values"
    when = "in a later call, " if victim.when is When.LATER_CALL else ""
    return f"{when}this reads the changed values of `{victim.name}`"
