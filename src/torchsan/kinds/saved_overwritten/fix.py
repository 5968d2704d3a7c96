"""Tries the cures in turn. The original under `protect` says what is meant."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import replace

from torchsan.findings.finding import Role
from torchsan.fix.plan import AS_WRITTEN, FixContext, Plan, Proposal
from torchsan.fix.trial.record import RunRecord
from torchsan.fix.writes import copies_first, twins
from torchsan.kinds.saved_overwritten import KIND, aliases, cures
from torchsan.syntax.code import code_of
from torchsan.syntax.operands import target_of

_AMBIGUITY = "the write also reaches an alias, perhaps by mistake: these edits both run, and give different results"


def propose(context: FixContext) -> Iterator[Plan]:
    yield plan_for(context, overwrite_in(context))


def overwrite_in(context: FixContext) -> cures.Overwrite:
    def node_for(role: Role | None) -> ast.AST | None:
        found = context.related(role) if role else context.at(context.finding.location)
        return found[1] if found else None

    facts, write = KIND.facts_of(context.finding), node_for(None)
    return cures.Overwrite(facts, write, write, node_for("saved"), hook=node_for("written") or write)


def plan_for(context: FixContext, overwrite: cures.Overwrite, preferred: Iterable[Proposal] = ()) -> Plan:
    """`preferred` are tried before any copy for the saver."""
    write = overwrite.write
    in_hook = [Proposal(*each) for each in cures.copy_in_the_hook(overwrite)]
    out_of_place = list(twins(context, code_of(write), write)) if write else []
    to_a_copy = copies_first(code_of(write), write, overwrite.copy_call) if write else []
    copies = list(preferred)
    if overwrite.facts.get("kept_in") != "checkpoint":  # a copy inside that function would be made again
        copies += [Proposal(*each) for each in cures.copies_for_the_saver(overwrite)]
        if isinstance(overwrite.saved_at, ast.AugAssign):  # `x *= y` saves the old x
            copies += twins(context, code_of(overwrite.saved_at), overwrite.saved_at)
    copies += [each for each in copy_at_definition(overwrite) if each not in copies]
    # State that others hold, such as a buffer, is better left in place.
    is_state = isinstance(overwrite.holder, ast.Attribute) or isinstance(target_of(write), ast.Subscript)
    proposals = copies + out_of_place if is_state else out_of_place + copies
    is_unshared = aliases.is_new_tensor(overwrite.holder) and not aliases.other_user(overwrite.holder, overwrite.write)
    # Then a new tensor gives other results only because it has no graph, and nobody means that.
    is_unambiguous = is_unshared and cures.would_lose_its_graph(overwrite)
    return Plan(
        in_hook + proposals + to_a_copy,
        replace(AS_WRITTEN, objection=_why_protect_shows_nothing),
        alternatives=[] if is_unambiguous else in_hook or out_of_place + to_a_copy,
        ambiguity=_AMBIGUITY,
    )


def copy_at_definition(overwrite: cures.Overwrite) -> Iterator[Proposal]:
    for value in aliases.last_value_of(overwrite.holder):
        summary = f"give `{overwrite.holder.id}` memory of its own"
        yield Proposal(summary, code_of(value).append(value, overwrite.copy_call))


def _why_protect_shows_nothing(run: RunRecord) -> str | None:
    if any(each.kind == KIND.name for each in run.findings):
        return "protect() cannot restore the saved tensor either"
    if not run.passes:
        ending = f"it fails with {run.error}" if run.error else "its main process runs none"
        return f"under protect(), no backward pass ends, as {ending}"
    return None
