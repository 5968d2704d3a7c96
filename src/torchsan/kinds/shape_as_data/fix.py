"""Makes a tensor of that shape. If nothing fills it, only the author knows its values."""

from __future__ import annotations

from collections.abc import Iterator

from torchsan.fix.plan import Choice, FixContext, Plan, Proposal
from torchsan.kinds.shape_as_data.cures import as_shape


def propose(context: FixContext) -> Iterator[Plan | Choice]:
    made = context.at(context.finding.location)
    use = context.related("read")
    if made is not None and (rewrite := as_shape(*made, use[1] if use else None)).changes:
        yield Plan([Proposal(*rewrite)])
        yield Choice("which values the tensor should start with")
