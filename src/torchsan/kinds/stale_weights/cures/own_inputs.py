"""Writes the `inputs=` that keeps a backward call to the weights of its own optimizers."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import Any

from torchsan.fix.plan import FixContext, NoEdit
from torchsan.kinds.stale_weights.cures.training_log import Spelling, TrainingLog, Weights
from torchsan.source.location import Location
from torchsan.syntax.code import Change, code_of
from torchsan.syntax.nodes import keyword_of

_MOST_MODULES = 3


def spilling(log: TrainingLog, passes: Iterable[int]) -> list[int]:
    """Those of the passes that add to the gradients of optimizers other than their own."""
    held = frozenset().union(*log.weights)
    return [at for at in passes if log.owners[at] and (log.passes[at].filled & held) - log.weights_of(log.owners[at])]


def restricted(context: FixContext, passes: Iterable[int]) -> list[Change]:
    log, changes = context.run.evidence(TrainingLog), []
    for location in dict.fromkeys(log.passes[at].stack[-1] for at in passes):
        found = context.at(location)
        if found is None or not isinstance(found[1], ast.Call) or keyword_of(found[1], "inputs"):
            raise NoEdit(f"`inputs=` cannot be added to the backward call at {context.place(location)}")
        if (inputs := _inputs_at(log, location)) is None:
            raise NoEdit(f"nothing at {context.place(location)} names the weights that this loss trains, for `inputs=`")
        changes += _with_keyword(found[1], f"inputs={inputs}")
    return changes


def keeping_graph(context: FixContext, location: Location, *, gets_inputs: bool) -> list[Change]:
    """For a backward call that now comes before another through the same graph."""
    found = context.at(location)
    if found is None or not isinstance(found[1], ast.Call):
        return []
    if given := keyword_of(found[1], "retain_graph"):
        return found[0].replace(given, "True")
    return _with_keyword(found[1], "retain_graph=True", comes_second=gets_inputs)


def _with_keyword(call: ast.Call, text: str, *, comes_second: bool = False) -> list[Change]:
    code, arguments = code_of(call), list[Any]([*call.args, *call.keywords])
    end = code.source.span(call)[1] - 1
    last = max((code.source.span(each)[1] for each in arguments), default=end)
    at = end if code.source.text[last:end].strip().startswith(")") else last  # the last one is in brackets
    return code.splice(at, at, f", {text}" if arguments or comes_second else text)


def _inputs_at(log: TrainingLog, location: Location) -> str | None:
    """An expression that is right for every pass of this call, as in a loop over several optimizers."""
    choices = [
        _expressions(each.spellings[-1], log.weights_of(log.owners[at]), each.filled)
        for at, each in enumerate(log.passes)
        if each.stack[-1] == location and each.spellings and log.owners[at]
    ]
    return next((text for text in (choices[0] if choices else []) if all(text in each for each in choices)), None)


def _expressions(spellings: list[Spelling], own: Weights, filled: Weights) -> list[str]:
    """Neatest first. Each has all of the optimizers' weights, since another branch may use what this pass did not."""
    fitting = [each for each in spellings if each.weights <= own]
    wanted = (own & filled).union(*(each.weights for each in fitting))
    modules = [each for each in fitting if each.holder != "optimizer"]
    optimizers = [each for each in fitting if each.holder == "optimizer"]
    covers = [[each] for each in modules if each.weights == wanted] + [_cover(modules, wanted)]
    covers += [[each] for each in optimizers if each.weights == wanted] + [_cover(optimizers, wanted)]
    return [_as_list(each) for each in covers if each]


def _cover(spellings: list[Spelling], wanted: Weights) -> list[Spelling]:
    cover: list[Spelling] = []
    for each in sorted(spellings, key=lambda each: -len(each.weights)):
        if each.weights <= wanted:
            cover.append(each)
            wanted -= each.weights
    return [] if wanted or len(cover) > _MOST_MODULES else sorted(cover, key=spellings.index)


def _as_list(cover: list[Spelling]) -> str:
    """PyTorch refuses a frozen weight among the `inputs`."""
    condition = " if p.requires_grad" if any(each.has_frozen for each in cover) else ""
    if cover[0].holder == "optimizer":
        groups = " + ".join(f"{each.text}.param_groups" for each in cover)
        return f'[p for group in {groups} for p in group["params"]{condition}]'
    if len(cover) == 1 and cover[0].holder == "module":
        weights = f"{cover[0].text}.parameters()"
        return f"[p for p in {weights}{condition}]" if condition else f"list({weights})"
    items = ", ".join(f"*{each.text}.parameters()" if each.holder == "module" else each.text for each in cover)
    return f"[p for p in ({items}){condition}]" if condition else f"[{items}]"
