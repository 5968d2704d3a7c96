"""A call that looks as if it changed its tensor made a new one, which was dropped."""

from typing import NotRequired, TypedDict

from torchsan.findings.kind import Kind


class Facts(TypedDict):
    """What is known of a dropped call."""

    operation: str
    """Its name, such as "clamp"."""
    is_method: bool
    """Whether the tensor stands before the dot, and not among the arguments."""
    is_parameter: bool
    """Whether the tensor is a leaf that requires grad, or a view of one, while autograd records."""
    is_leaf: NotRequired[bool]
    """The same, whether autograd records or not."""
    is_reflected: NotRequired[bool]
    """Whether the tensor is the right operand, and the left one is a number: `scale * x`."""
    is_in_forward: NotRequired[bool]
    """Whether a module's forward pass made the call. Only `run` knows."""


KIND = Kind[Facts](
    "unused-result",
    "warning",
    summary="the result of an out-of-place call was dropped",
    in_pytorch="says nothing",
    reported_at="the call",
    headline=lambda facts: f"`{facts['operation']}` returns a new tensor, and this line drops it",
)
