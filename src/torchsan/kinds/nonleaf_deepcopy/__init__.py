"""`copy.deepcopy` met a tensor that has a graph."""

from typing import TypedDict

from torchsan.findings.kind import Kind


class Facts(TypedDict):
    """Which tensor could not be copied."""

    path: str
    """The way to it from what was copied, such as `model.attention.last_weights`."""
    is_whole: bool
    """Whether the tensor itself was given to deepcopy, and not something that holds it."""


KIND = Kind[Facts](
    "nonleaf-deepcopy",
    "error",
    summary="deepcopy met a tensor that has a graph",
    in_pytorch="raises, and names no tensor",
    reported_at="the deepcopy",
    headline="deepcopy cannot copy a tensor that is part of a graph",
)
