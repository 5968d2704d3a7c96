"""Proposes a clone of the expanded tensor, or of what the write reads."""

from collections.abc import Iterator

from torchsan.fix.plan import Choice, FixContext, Plan, Proposal
from torchsan.fix.writes import displacing
from torchsan.kinds.overlapping_write import KIND
from torchsan.kinds.overlapping_write.cures import clone_expansion, clone_inputs, indices_of, sources_of
from torchsan.syntax.operands import possible_tensors, target_of


def propose(context: FixContext) -> Iterator[Plan | Choice]:
    if KIND.facts_of(context.finding)["is_expanded"]:
        created = context.related("created")
        cure = clone_expansion(*created) if created else None
        yield Plan([Proposal(*cure)] if cure and cure.changes else displacing(context))
    elif found := context.at(context.finding.location):
        code, write = found
        if target_of(write) is None:  # a library writes, perhaps to the very argument that we would clone
            return
        inputs = possible_tensors([*sources_of(write).values(), *indices_of(write)])
        choices = [[each] for each in inputs]
        if len(inputs) > 1:
            choices.append(inputs)
        yield Plan([Proposal(*clone_inputs(code, each)) for each in choices])
