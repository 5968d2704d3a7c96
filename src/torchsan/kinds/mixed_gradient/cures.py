"""Rewrites that keep a step to its own gradient."""

from __future__ import annotations

import ast
from typing import Any, NamedTuple

from torchsan.kinds.mixed_gradient import Facts
from torchsan.syntax.code import code_of
from torchsan.syntax.help import help_line
from torchsan.syntax.nodes import (
    COMPREHENSIONS,
    ancestors,
    block_of,
    callee_of,
    is_within,
    keyword_of,
    loops_around,
    names_in,
    own_nodes,
    same,
    scope_of,
    start_of,
    statement_of,
)
from torchsan.syntax.rewrites import Rewrite


class Places(NamedTuple):
    """The calls that a cure may change, where their source is known."""

    step: Any
    """The one after which nothing is cleared."""
    backward: Any = None
    """The first that is meant for that step."""
    foreign: Any = None
    """The backward that is meant for another optimizer."""


def help_for(facts: Facts, advice: str, places: Places, marked: ast.AST | None) -> str:
    rewrite = rewrite_for(facts, places)
    changed = places.foreign if "inputs" in facts else places.backward if "clear_before" in facts else places.step
    return help_line(*rewrite, code_of(changed), marked) if rewrite else advice


def rewrite_for(facts: Facts, places: Places) -> Rewrite | None:
    """The one that the facts name."""
    step, backward, foreign = places
    if "clear_before" in facts and backward:
        advice = "clear them before each backward"
        return Rewrite(advice, code_of(backward).before(backward, facts["clear_before"]))
    if "clear_after" in facts and step:
        return Rewrite("clear them after each step", code_of(step).after(step, facts["clear_after"]))
    if "inputs" in facts and foreign:
        code = code_of(foreign)
        arguments = [code.arguments(foreign), f"inputs={facts['inputs']}"]
        call = f"{code.text(foreign.func)}({', '.join(filter(None, arguments))})"
        return Rewrite("keep that loss to its own parameters", code.replace(foreign, call))
    return None


def can_clear_before(backward: ast.AST, step: ast.AST, clearing: str) -> bool:
    """Whether a statement before that backward would run just once for each step, and mean the same optimizer."""
    first, last = statement_of(backward), statement_of(step)
    if not _runs_with_its_statement(backward) or last not in block_of(first) or start_of(first) >= start_of(last):
        return False
    block = block_of(first)
    between = [node for each in block[block.index(first) : block.index(last)] for node in ast.walk(each)]
    stored = {each.id for each in between if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
    skips = any(isinstance(each, ast.Continue | ast.Return | ast.Break) for each in between)
    return not skips and stored.isdisjoint(names_in(ast.parse(clearing)))


def can_clear_in_closure(backward: ast.AST, step: ast.AST, clearing: str) -> bool:
    """The same, for a backward in a function that is defined beside the step."""
    closure = scope_of(backward)
    if not isinstance(closure, ast.FunctionDef) or scope_of(closure) is not scope_of(step):
        return False
    own = {getattr(each, "arg", None) for each in ast.walk(closure)}
    own |= {each.id for each in ast.walk(closure) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
    is_only = sum(callee_of(each) == "backward" for each in own_nodes(closure)) == 1
    return is_only and statement_of(backward) in closure.body and own.isdisjoint(names_in(ast.parse(clearing)))


def can_clear_after(step: ast.AST) -> bool:
    """Not if a later line may look at the gradients."""
    later = (each for each in own_nodes(scope_of(step)) if start_of(each) > start_of(statement_of(step)))
    reads = (each for each in later if getattr(each, "attr", None) == "grad" and loops_around(each))
    return _runs_with_its_statement(step) and all(statement_of(each) is statement_of(step) for each in reads)


def clears_only_sometimes(step: ast.AST) -> bool:
    """As in `if i % 4 == 0: opt.zero_grad()`, where the step may be what belongs under the condition."""
    around = {step, *ancestors(step)}
    calls = (each for each in own_nodes(scope_of(step)) if callee_of(each) == "zero_grad")
    in_loop = (each for each in calls if loops_around(each)[:1] == loops_around(step)[:1])
    return any(isinstance(outer, ast.If) and outer not in around for each in in_loop for outer in ancestors(each))


def is_twin(step: ast.AST, other: ast.AST) -> bool:
    """Whether what names the optimizer at one does so at the other."""
    return same(step, other) and scope_of(step) is scope_of(other)


def takes_inputs(backward: ast.AST | None) -> bool:
    if not isinstance(backward, ast.Call) or not isinstance(backward.func, ast.Attribute):
        return False
    is_plain = all(each.arg for each in backward.keywords) and keyword_of(backward, "inputs") is None
    return backward.func.attr == "backward" and is_plain


def _runs_with_its_statement(node: ast.AST) -> bool:
    """Once each time, so not in a lambda, in a comprehension or under a condition."""
    statement = statement_of(node)
    inside = (each for each in ancestors(node) if is_within(each, statement))
    is_simple = isinstance(statement, ast.Expr | ast.Assign | ast.AugAssign)
    return is_simple and not any(
        isinstance(each, (ast.Lambda, ast.IfExp, ast.BoolOp, *COMPREHENSIONS)) for each in inside
    )
