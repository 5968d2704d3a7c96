"""A variable keeps the autograd graph of every step, so memory grows."""

from typing import NotRequired, TypedDict

from torchsan.findings.kind import Kind
from torchsan.syntax.containers import Parts

FEWEST_STEPS = 8
"""So many graphs are a finding if they hold saved tensors or form one chain."""
FEWEST_STEPS_OF_BARE_NODES = 16
"""The same for separate graphs of which backward has left only the nodes."""


class Facts(TypedDict):
    """What a finding says of the graphs. Only `run` knows their sizes."""

    holder: str
    """The variable that keeps them, such as `meter.total`."""
    parts: Parts
    """Where the tensors with a graph lie in the value that the line stores. Empty if that is not known."""
    steps: NotRequired[int]
    """How many steps' graphs it was seen to keep."""
    nodes_per_step: NotRequired[int]
    bytes_per_step: NotRequired[int]
    """Those of the tensors that one step's graph keeps, and an estimate for its nodes."""


KIND = Kind[Facts](
    "retained-graph",
    "warning",
    summary="a variable keeps the autograd graph of every step",
    in_pytorch="says nothing, until memory runs out",
    reported_at="the line that stores the tensor",
    headline="this keeps the autograd graph of every step, so memory grows",
)
