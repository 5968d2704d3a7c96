"""A write went to a copy that people take for a view, and nothing read it."""

from typing import TypedDict

from torchsan.findings.kind import Kind


class Facts(TypedDict):
    """What is known of the copy."""

    operation: str
    """What made it, such as "reshape", or "__getitem__" for an index."""
    can_write_back: bool
    """False if the original is no tensor, or cannot hold the copy's values, as when one of them holds integers."""
    is_parameter: bool
    """Whether the original is a leaf that requires grad, or a view of one, while autograd records."""


KIND = Kind[Facts](
    "lost-write",
    "warning",
    summary="a write went to a temporary copy that nothing reads",
    in_pytorch="says nothing",
    reported_at="the write",
    headline="this writes to a temporary copy, so the original does not change",
)
