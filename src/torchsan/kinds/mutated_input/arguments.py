"""Finds a caller that hands a tensor over, keeps the result as another value, and uses the tensor again."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsan.kinds.mutated_input.levels import PATHS, Form, Level
from torchsan.kinds.mutated_input.origins import (
    PLAIN,
    Origin,
    Step,
    makes_a_buffer,
    origins_of,
    root_of,
)
from torchsan.kinds.mutated_input.uses import (
    bound_names,
    is_known_alias,
    reads_after,
)
from torchsan.kinds.mutated_input.victims import Victim, When, new_tensor_reaches, victim_at
from torchsan.syntax.liveness import later_reads
from torchsan.syntax.nodes import callee_of, is_within, parent_of, same, statement_of
from torchsan.syntax.operands import is_method_call
from torchsan.syntax.scopes import is_self


def givers(level: Level) -> Iterator[Victim]:
    """The target itself, and what it was taken from."""
    if not level.passes_result_on or not _may_be_mistaken(level):
        return
    stored_into = [each for target in getattr(statement_of(level.node), "targets", ()) for each in _paths_in(target)]
    seen = set()
    for path in (each.source for each in level.origins if _is_target_or_its_base(level, each)):
        if any(same(each, path) for each in stored_into) or _is_put_back(level, path):
            return
        root = root_of(path)
        if isinstance(root, ast.Name) and root.id not in seen:
            seen.add(root.id)
            yield _with_way_in(_giver(level, path, root), level)


def _is_target_or_its_base(level: Level, origin: Origin) -> bool:
    """A variable that was merely renamed is left to `second_names`."""
    path = origin.source
    is_renamed = isinstance(path, ast.Name) and origin.links and not origin.steps & (Step.VIEW | Step.ITEM)
    return isinstance(path, PATHS) and not is_renamed and Step.COPY not in origin.steps and level.holds(path)


def _paths_in(target: ast.AST) -> list[ast.AST]:
    """What an assignment stores into. A variable that is bound anew loses its old tensor, and is none of them."""
    parts = (each for each in getattr(target, "elts", [target]) if not isinstance(each, ast.Name))
    return [origin.source for each in parts for origin in origins_of(each, follows_variables=False)[:2]]


def _is_put_back(level: Level, path: ast.AST) -> bool:
    results = bound_names(statement_of(level.node))
    return any(is_known_alias(each.id, ast.unparse(path), level.node) for each in results if not same(each, path))


def _giver(level: Level, path: ast.AST, root: ast.Name) -> Victim:
    reads, is_attribute = level.reads_of(root.id), is_self(root) and level.inner is not None
    is_hint = not _is_surely_mistaken(level, reads, is_attribute=is_attribute)
    if is_attribute:  # the next call hands it over again
        return victim_at(level, ast.unparse(path), [*reads, path], (), is_hint=is_hint)._replace(when=When.ANY_CALL)
    return victim_at(level, ast.unparse(path), reads, (), is_hint=is_hint)


def _may_be_mistaken(level: Level) -> bool:
    written = level.written
    if level.is_flag:
        return True
    if level.inner is None:  # as in `noise = actions.normal_()`
        is_assigned = isinstance(statement_of(level.node), ast.Assign) and is_method_call(level.node)
        is_update = written.accumulates or written.is_buffer or callee_of(level.node) in ("copy_", "zero_")
        return is_assigned and not is_update and not level.function.is_weight(level.target.source)
    if written.form is Form.REFILL or _asks_for_the_write(level.node, level.inner):
        return False
    if written.is_buffer:
        return _is_renamed(level.inner) and _gets_it_back(level) and not _may_allocate(level.inner)
    return True


def _asks_for_the_write(call: ast.AST, callee: Level) -> bool:
    """Whether `f(x, inplace=True)` selects a branch `if inplace:`, beside which there is another way to the result."""
    branch = parent_of(statement_of(callee.node))
    if not isinstance(branch, ast.If) or not isinstance(branch.test, ast.Name):
        return False
    has_other_way = bool(branch.orelse) or isinstance(branch.body[-1], ast.Return)
    keywords = {each.arg: each.value for each in getattr(call, "keywords", ())}
    is_switched_on = getattr(keywords.get(branch.test.id), "value", None) is True
    return has_other_way and is_switched_on and statement_of(callee.node) in branch.body


def _may_allocate(callee: Level) -> bool:
    """Whether the argument is an optional output, as in `result = torch.empty(n) if out is None else out`."""
    return any(each.steps == PLAIN and makes_a_buffer(callee_of(each.source) or "") for each in callee.origins)


def _is_surely_mistaken(level: Level, reads: list[ast.AST], *, is_attribute: bool) -> bool:
    """Anything else may be a function that updates a state, and also returns something."""
    callee = level.inner
    if level.is_flag or callee is None:
        return level.is_flag
    if not _gets_it_back(level):
        return level.is_operator_in_a_module
    if _is_renamed(callee):
        return True
    if is_attribute:  # `mean = update(self.mean, x)`
        return False
    is_handed_over_again = any(is_within(each, level.node) for each in reads)
    return level.is_operator_in_a_module or (callee.is_implicit and not is_handed_over_again)


def _is_renamed(callee: Level) -> bool:
    """Whether it gives its argument a second name to write through, as in `out = image`."""
    return callee.argument is not None and bool(callee.argument.links) and callee.argument.has_only(Step.CONVERSION)


def _gets_it_back(level: Level) -> bool:
    """Whether the callee returns the written variable itself, and the caller uses that under another name."""
    callee = level.inner
    if callee is None or callee.variable is None:
        return False
    is_returned = any(isinstance(parent_of(each), ast.Return) for each in reads_after(callee.variable, callee.node))
    results = [each for each in bound_names(statement_of(level.node)) if each.id != level.variable]
    return is_returned and any(later_reads(each.id, each) for each in results)


def _with_way_in(victim: Victim, level: Level) -> Victim:
    """Add the places by which the tensor came from the victim to the write. A callee's second name comes first."""
    renames: list[ast.AST] = []
    can_copy_rename, are_results_kept = False, True
    for callee in level.callees():
        argument = callee.argument
        if argument and argument.links and callee.function.is_users and Step.CALL not in argument.steps:
            renames.insert(0, argument.links[-1])
            can_copy_rename = are_results_kept and _is_renamed(callee)
        are_results_kept &= callee.passes_result_on
    handed = level.target.source
    victim = victim._replace(can_make_new_tensor=level.inner is None or new_tensor_reaches(level.inner))
    if can_copy_rename:
        return victim._replace(aliases=(*renames[:2], handed), can_copy_alias=True)
    is_tensor = level.function.elements(handed) is not None
    return victim._replace(aliases=(handed, *renames), can_copy_alias=is_tensor, is_argument=True)
