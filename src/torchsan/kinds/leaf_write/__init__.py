"""A write to a leaf that requires grad, such as a parameter, while autograd is recording."""

from typing import Literal, TypedDict

from torchsan.findings.kind import Kind

Purpose = Literal["update", "setup", "computation", "unknown"]


class Facts(TypedDict):
    """What a finding says of the write."""

    is_parameter: bool
    is_view: bool
    """Whether the write goes through a view of the leaf."""
    has_graph: bool
    """Whether the written values depend on another tensor that requires grad."""
    purpose: Purpose
    """An update changes a weight for good, a setup gives a new leaf its values, and a computation is differentiated."""


KIND = Kind[Facts](
    "leaf-write",
    "error",
    summary="a write to a leaf that requires grad, or to its view",
    in_pytorch="raises",
    reported_at="the write",
    headline="this writes to a leaf that requires grad, while autograd is recording",
)
