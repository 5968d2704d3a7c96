"""Tries the cures. The copy written back says what is meant, and each neater edit must agree with that."""

import ast
from collections.abc import Iterator

from torchsan.fix.plan import Choice, FixContext, Plan, Proposal
from torchsan.kinds.duplicate_index.fix import accumulations
from torchsan.kinds.lost_write import DATA_OF_A_VIEW, KIND, REBINDING, views
from torchsan.kinds.lost_write.cures import Copy, is_repeatable
from torchsan.kinds.lost_write.rebindings import rebinding_by
from torchsan.syntax.nodes import callee_of
from torchsan.syntax.operands import operands_of
from torchsan.syntax.rebinding import can_rebind
from torchsan.syntax.rewrites import Rewrite

_SUMMARY = "write to the original"


def propose(context: FixContext) -> Iterator[Plan | Choice]:
    created, blamed = context.related("created"), context.at(context.finding.location)
    facts = KIND.facts_of(context.finding)
    if blamed is None:
        return
    if facts["operation"] == DATA_OF_A_VIEW:
        yield _plan_of(views.cure(blamed[1], facts))
    elif facts["operation"] == REBINDING and (rebinding := rebinding_by(blamed[1])):
        yield _plan_of(rebinding.cure(facts))
    elif created is not None:
        yield from _plans_for(Copy(created[1], blamed[1], facts))


def _plan_of(cure: Rewrite) -> Plan:
    """For a cure that is itself the plainest way to say what is meant."""
    reference = Proposal("the original, with the values written into the tensor", cure.changes)
    return Plan([Proposal(*cure)] if cure.changes else [], reference)


def _plans_for(copy: Copy) -> Iterator[Plan]:
    code, made = copy.code, copy.made
    if not (written_back := copy.written_back()):
        return
    reference = Proposal("the original, with the copy written back", written_back)
    neat = [*copy.guesses(), *copy.direct_writes()]
    if update := _as_update(copy):
        # Repeats in the index then show as a finding, where the other forms would lose them silently.
        yield Plan([Proposal(_SUMMARY, changes) for changes in neat], reference)
        yield Plan(accumulations(code, copy.statement, update) if is_repeatable(made) else [])
    else:
        yield Plan([Proposal(_SUMMARY, changes) for changes in (*neat, written_back)], reference)
    if isinstance(copy.original, ast.Name) and can_rebind(copy.original, made, is_verified=True):
        # Backward may need the tensor as it is now.
        cloned = code.before(made, f"{copy.original.id} = {copy.original.id}.clone()")
        yield Plan([Proposal("write to the tensor itself, after a copy", cloned + each) for each in neat], reference)


def _as_update(copy: Copy) -> ast.AugAssign | None:
    """`t[i] += v` for `t[i].add_(v)`."""
    call = copy.statement.value if isinstance(copy.statement, ast.Expr) else None
    sign = {"add_": ast.Add(), "sub_": ast.Sub()}.get(callee_of(call) or "")
    if not copy.is_indexed or not isinstance(call, ast.Call) or sign is None or call.keywords:
        return None
    is_plain = len(call.args) == 1 and operands_of(call)[0] is copy.made
    return ast.AugAssign(copy.made, sign, call.args[0]) if is_plain else None
