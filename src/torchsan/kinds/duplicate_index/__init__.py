"""An indexed write that picks one element more than once, so that all but one of its values are lost."""

from typing import TypedDict

from torchsan.findings.kind import Kind


class Facts(TypedDict):
    """What a finding of this kind records."""

    is_update: bool
    """Whether the statement adds to the old values, as `t[i] += v` does. If not, it assigns new ones."""


def _headline(facts: Facts) -> str:
    if facts["is_update"]:
        return "where this index repeats, the element is updated only once"
    return "where this index repeats, only one value is kept, and which one is not defined"


KIND = Kind[Facts](
    "duplicate-index",
    "warning",
    summary="an indexed write hit one element twice, and only one write counted",
    in_pytorch="says nothing",
    reported_at="the write",
    headline=_headline,
)
