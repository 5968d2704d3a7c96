"""A copy takes a computed tensor's values without its graph, so no gradient reaches what computed them."""

from typing import NotRequired, TypedDict

from torchsan.findings.kind import Kind


class Facts(TypedDict):
    """What a finding of this kind tells a program that reads the report."""

    operation: NotRequired[str]
    """The call that made the copy, such as "Parameter", "copy_" or "data=". Only `run` gives it."""


KIND = Kind[Facts](
    "detached-copy",
    "warning",
    summary="a copy cut the graph, so its source never gets a gradient",
    in_pytorch="says nothing",
    reported_at="the copy",
    headline="this copies a tensor's values without its graph, so no gradient flows back to the original",
    is_allowed_in_reference=True,
)

ORIGINAL = "the original is computed here"
BACKWARD = "this backward reaches only the copy"
