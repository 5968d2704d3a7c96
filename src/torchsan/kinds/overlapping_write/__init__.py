"""A write whose target overlaps itself, as after `expand`, or overlaps what the write reads."""

from typing import TypedDict

from torchsan.findings.kind import Kind


class Facts(TypedDict):
    """What a finding of this kind records."""

    is_expanded: bool
    """Whether the target overlaps itself. If not, it overlaps a source or an index."""


def _headline(facts: Facts) -> str:
    if facts["is_expanded"]:
        return "this writes to a tensor whose elements share memory"
    return "this write reads elements that it also changes"


KIND = Kind[Facts](
    "overlapping-write",
    "error",
    summary="the target of a write overlaps itself or the source",
    in_pytorch="raises on some",
    reported_at="the write",
    headline=_headline,
)
