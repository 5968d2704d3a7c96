"""Proposes forms of an update in which the repeats add up."""

import ast
from collections.abc import Iterator

from torchsan.fix.plan import Choice, FixContext, Plan, Proposal
from torchsan.kinds.duplicate_index import KIND
from torchsan.kinds.duplicate_index.cures import Known, accumulate
from torchsan.syntax.code import Code


def propose(context: FixContext) -> Iterator[Plan | Choice]:
    if not KIND.facts_of(context.finding)["is_update"]:
        yield Choice("which of the values for one element should be kept")
    elif found := context.at(context.finding.location):
        code, update = found
        yield Plan(accumulations(code, update, update))


def accumulations(code: Code, statement: ast.stmt, update: ast.stmt) -> list[Proposal]:
    """The shortest form comes first. One that assumes too much about the operands fails when it is run."""
    guesses = [
        Known(index_is_tensor=index, index_is_flat=True, index_is_tuple=is_tuple, amount_is_tensor=amount)
        for index, is_tuple in [(True, False), (False, False), (True, True)]
        for amount in (True, False)
    ]
    cures = [accumulate(code, statement, update, each) for each in guesses]
    return [Proposal(*cure) for at, cure in enumerate(cures) if cure.changes and cure not in cures[:at]]
