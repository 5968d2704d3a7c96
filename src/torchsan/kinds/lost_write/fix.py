"""Tries the cures. The copy written back says what is meant, and each neater edit must agree with that."""

import ast
from collections.abc import Iterator

from torchsan.fix.plan import Choice, FixContext, Plan, Proposal
from torchsan.kinds.duplicate_index.fix import accumulations
from torchsan.kinds.lost_write import KIND
from torchsan.kinds.lost_write.cures import Copy, is_repeatable
from torchsan.syntax.nodes import callee_of
from torchsan.syntax.operands import operands_of
from torchsan.syntax.rebinding import can_rebind

_SUMMARY = "write to the original"


def propose(context: FixContext) -> Iterator[Plan | Choice]:
    created, blamed = context.related("created"), context.at(context.finding.location)
    if created is None or blamed is None:
        return
    code, made = created
    copy = Copy(made, blamed[1], KIND.facts_of(context.finding))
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
