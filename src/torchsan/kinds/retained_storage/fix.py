"""Clones the views that `torch.save` is given."""

from collections.abc import Iterator

from torchsan.findings.formats.text import byte_size
from torchsan.fix.plan import AS_WRITTEN, FixContext, Plan, Proposal
from torchsan.kinds.retained_storage import KIND
from torchsan.kinds.retained_storage.cures import save_copies


def propose(context: FixContext) -> Iterator[Plan]:
    facts, place = KIND.facts_of(context.finding), context.at(context.finding.location)
    if place and (rewrite := save_copies(*place, facts["parts"])).changes:
        saving = f"the line no longer writes a storage of {byte_size(facts['storage_bytes'])} for a part of it"
        yield Plan([Proposal(*rewrite)], reference=AS_WRITTEN, saving=saving)
