"""`torch.Tensor((2, 3))` holds the numbers 2 and 3, where a tensor of that shape was meant."""

from typing import TypedDict

from torchsan.findings.kind import Kind


class Facts(TypedDict):
    """A finding of this kind has no facts."""


KIND = Kind[Facts](
    "shape-as-data",
    "warning",
    summary="torch.Tensor took a shape for its data",
    in_pytorch="says nothing",
    reported_at="the call",
    headline="this constructor takes a tuple or list as the tensor's data, not as its shape",
)

OVERWRITTEN = "these numbers are overwritten here, before anything reads them"
NEEDS_SHAPE = "this needs a tensor of that shape"


def label_for(numbers: list[int | None]) -> str:
    """`None` stands for a number that only running would tell."""
    return f"this has shape [{len(numbers)}], and holds {'these very numbers' if None in numbers else numbers}"
