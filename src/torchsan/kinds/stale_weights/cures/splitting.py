"""Takes apart code that computes both losses, so that the stale part can run after the step without the rest.

Running the rest again would draw other noise, and give the new weights to values that the later loss has detached. Runs
with the weights held cannot show that.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import Any

from torchsan.kinds.stale_weights.cures import moving
from torchsan.kinds.stale_weights.cures.dataflow import (
    binds,
    free_name,
    has_repeatable_header,
    jumps_out,
    overlap,
    reads,
    reads_of_block,
    variable_in,
    writes,
)
from torchsan.kinds.stale_weights.cures.stale_pass import Rewrite, StalePass, holds_any, shared_depth
from torchsan.kinds.stale_weights.cures.training_log import Stack
from torchsan.syntax.code import Change, code_of
from torchsan.syntax.nodes import ancestors, callee_of, is_within, parent_of, statement_of
from torchsan.syntax.scopes import variable_of

_RUNS_ALL_ITS_PARTS = ast.Tuple, ast.List, ast.Dict, ast.Call, ast.keyword, ast.BinOp, ast.Attribute


def updates_apart(stale: StalePass) -> Rewrite | None:
    """`return learn(first), learn(second)` with the step and the later backward in statements of their own."""
    depth = shared_depth(stale.last_step, stale.stack)
    if not all(stale.context.at(each[depth]) for each in (stale.last_step, stale.stack)):
        return None
    statement = statement_of(stale.node(stale.stack, depth))
    calls = [each for each in stale.calls_in(stale.stack[:depth])[1] if is_within(each, statement)]
    if len(calls) < 2 or not isinstance(statement, ast.Assign | ast.AugAssign | ast.Expr | ast.Return):
        return None
    around = [outer for each in calls for outer in takewhile(lambda node: node is not statement, ancestors(each))]
    if not all(isinstance(each, _RUNS_ALL_ITS_PARTS) and each not in calls for each in around):
        return None
    code, names = code_of(statement), list[str]()
    for _ in calls:
        names.append(free_name("result", statement, names))
    named = list(zip(names, calls, strict=True))
    changes = code.before(statement, *(f"{name} = {code.text(call)}" for name, call in named))
    return Rewrite(changes + [each for name, call in named for each in code.replace(call, name)], only_prepares=True)


def split(stale: StalePass, depth: int) -> Rewrite | None:
    """The next split in the function at that depth, or in a helper that it calls."""
    callers = stale.stack[:depth]
    forward = stale.calls_in(callers)[0]
    statements = dict.fromkeys(map(statement_of, forward))
    parts = [*forward, *_put_into_containers(statements)]
    holders = dict.fromkeys(map(statement_of, parts))
    if changes := [change for each in holders for change in _split_assignment(each, parts)]:
        return Rewrite(changes, only_prepares=True)
    in_helpers = (stack for each in statements for stack, _ in stale.helpers_in(each, depth))
    for stack in (callers, *in_helpers):
        if changes := _split_block(stale, stack):
            return Rewrite(changes, only_prepares=True)
    for call in (each for each in forward if stale.runs_weights_for_both(each, depth)):
        if isinstance(call, ast.Call) and callee_of(call) != "forward" and _runs_a_module(stale, call, depth):
            code = code_of(call)
            note = f"`{code.quote(call)}` computes both losses, so it is taken apart; hooks on that module do not run"
            return Rewrite(code.append(call.func, ".forward"), only_prepares=True, notes=(note,))
    return None


def _put_into_containers(statements: Iterable[Any]) -> Iterator[Any]:
    """Their results as in `losses = d_loss, g_loss`, if that is read only by fixed keys, so that an item can move."""
    results = (variable_of(name, each) for each in statements for name in sorted(binds(each)) if name.isidentifier())
    for read in (read for each in results for read in each.reads):
        match statement_of(read):
            case ast.Assign([ast.Name(name) as holder], container) if parent_of(read) is container:
                keys = (getattr(parent_of(each), "slice", None) for each in variable_of(name, holder).reads)
                if all(isinstance(each, ast.Constant) for each in keys):
                    yield read


def _runs_a_module(stale: StalePass, call: ast.Call, depth: int) -> bool:
    stacks = stale.stacks_through(call, depth, stale.record.stale_forward)
    functions = (each[depth + 1].function if len(each) > depth + 1 else None for each in stacks)
    return all((each or "").rpartition(".")[2] == "forward" for each in functions)


def _split_assignment(statement: Any, forward: list[Any]) -> list[Change]:
    """`a, b = x, y`, `losses = [x, y]` or `losses = {"a": x}` as several statements, if only a part is stale."""
    code = code_of(statement)
    match statement:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            lines = [f"{code.text(target)} = {code.text(value)}" for target, value in zip(targets, values, strict=True)]
        case ast.Assign([target], ast.Dict(keys, values)) if all(isinstance(each, ast.Constant) for each in keys):
            holder, items = code.text(target), zip(keys, values, strict=True)
            lines = [f"{holder} = {{}}", *(f"{holder}[{code.text(key)}] = {code.text(value)}" for key, value in items)]
        case ast.Assign([ast.Name(holder)], ast.List(values) | ast.Tuple(values)):
            around = [*values, *map(parent_of, variable_of(holder, statement).reads)]
            if any(isinstance(each, ast.Starred) for each in around):
                return []
            lines = [f"{holder} = {[None] * len(values)}"]
            lines += [f"{holder}[{at}] = {code.text(value)}" for at, value in enumerate(values)]
        case _:
            return []
    if all(holds_any(each, forward) for each in values) or overlap(writes(statement), reads(statement)):
        return []
    if "#" in code.source.text_of(statement):  # a comment between the parts would be lost
        return []
    return moving.on_own_lines([statement]) or moving.replace_by(statement, "\n".join(lines).split("\n"))


def _split_block(stale: StalePass, callers: Stack) -> list[Change]:
    """A `for` or an `if` as two, of which the second has the stale statements."""
    forward, fixed = stale.calls_in(callers)
    others = stale.nodes_under(callers, stale.forward_of_others)
    for block in dict.fromkeys(outer for each in forward for outer in moving.compounds_around(each)):
        if not isinstance(block, ast.For | ast.If) or block.orelse or holds_any(block, fixed):
            continue
        first, second = _parts(block.body, forward, others)
        is_mixed = any(holds_any(each, others) and each not in second for each in first)
        can_split = len(first) < len(block.body) and not any(map(jumps_out, block.body))
        if is_mixed and can_split and (lines := _two_blocks(block, first, second)):
            return moving.replace_by(block, lines)
    return []


def _parts(body: list[Any], forward: list[Any], others: list[Any]) -> tuple[list[Any], list[Any]]:
    """What stays, and what is stale or only uses a stale result. A statement that both losses need is in each."""
    second, tainted = [], set[str]()
    for each in body:
        is_shared = holds_any(each, others)
        if holds_any(each, forward) or (overlap(reads(each), tainted) and not is_shared):
            second.append(each)
            tainted |= set() if is_shared else writes(each)
        else:
            tainted -= binds(each)
    first, needed = [], set[str]()
    for each in reversed(body):
        if each not in second or holds_any(each, others) or overlap(writes(each), needed):
            first.append(each)
            needed = (needed - binds(each)) | reads(each)
    return first[::-1], second


def _two_blocks(block: Any, first: list[Any], second: list[Any]) -> list[str]:
    """A list carries what the second loop needs from each round of the first."""
    step, header = code_of(block).step(), moving.header_lines(block)
    one, two = (moving.indented(moving.body_lines(part, {}), step) for part in (first, second))
    if isinstance(block, ast.If):
        is_steady = has_repeatable_header(block) and not overlap(reads(block.test), writes(block))
        is_elif = code_of(block).source.text_of(block).startswith("elif")
        return [*header, *one, *header, *two] if is_steady and not is_elif else []
    used = {variable_in(path) for path in reads_of_block(second)}
    own = {path for each in first for path in writes(each)} - {path for each in second for path in writes(each)}
    if has_repeatable_header(block) and not used & own:
        return [*header, *one, *header, *two]
    carried, name = ", ".join(sorted(used & (own | writes(block.target)))) or "_", free_name("rounds", block)
    item = f"({carried})" if "," in carried else "None" if carried == "_" else carried
    return [f"{name} = []", *header, *one, f"{step}{name}.append({item})", f"for {carried} in {name}:", *two]
