"""A write went to a copy that people take for a view, or an assignment moved only a name. Nothing read it."""

from typing import TypedDict

from torchsan.findings.kind import Kind

REBINDING = "="
DATA_OF_A_VIEW = "data="
_HEADLINES = {
    REBINDING: "this assignment only rebinds a name, so the tensor does not change",
    DATA_OF_A_VIEW: "this moves only a temporary view, so the original does not change",
}
_OF_A_COPY = "this writes to a temporary copy, so the original does not change"


class Facts(TypedDict):
    """What is known of the copy, or of the assignment."""

    operation: str
    """What made it, such as "reshape", or "__getitem__" for an index. Or else REBINDING or DATA_OF_A_VIEW."""
    can_write_back: bool
    """False if the original is no tensor, or cannot hold the copy's values, as when one of them holds integers."""
    is_parameter: bool
    """Whether the original is a leaf that requires grad, or a view of one, while autograd records."""


KIND = Kind[Facts](
    "lost-write",
    "warning",
    summary="a write went to a temporary copy, or to a name, that nothing reads",
    in_pytorch="says nothing",
    reported_at="the write",
    headline=lambda facts: _HEADLINES.get(facts.get("operation", ""), _OF_A_COPY),
)
