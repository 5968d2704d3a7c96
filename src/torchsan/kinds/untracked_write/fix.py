"""Tries the cures of saved-overwritten, but first a copy where the memory came to be shared."""

from collections.abc import Iterator
from dataclasses import replace

from torchsan.fix.plan import Choice, FixContext, Plan, Proposal
from torchsan.kinds.saved_overwritten.fix import copy_at_definition, overwrite_in, plan_for
from torchsan.kinds.stale_weights.fix import STEP_ORDER
from torchsan.kinds.untracked_write import cures


def propose(context: FixContext) -> Iterator[Plan | Choice]:
    overwrite = overwrite_in(context)._replace(is_array="operation" not in context.finding.facts)
    if cures.is_step(overwrite):
        yield STEP_ORDER
    elif overwrite.is_array and overwrite.holder is None:  # the finding is where the memory is shared
        unshared = [Proposal(*each) for each in cures.own_memory(overwrite.marked)]
        yield replace(plan_for(context, overwrite._replace(write=None), unshared), alternatives=unshared)
    else:
        export = context.related("created")
        unshared = [Proposal(*each) for each in cures.own_memory(export[1])] if export else []
        yield plan_for(context, overwrite, unshared or copy_at_definition(overwrite))
