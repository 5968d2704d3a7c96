"""A backward pass enters a graph that an earlier one has freed."""

from typing import TypedDict

from torchsan.findings.kind import Kind

Nesting = list[str]
"""The containers around a tensor, outermost first: none for a tensor, ["list", "tuple"] for a list of LSTM states."""


class Facts(TypedDict):
    """What a finding says of the old graph."""

    is_carried: bool
    """Whether it was computed with after it was freed. If not, both losses were there before the first backward."""
    states: dict[str, Nesting]
    """The variables that are known to carry a graph from one round of the loop around backward to the next."""


KIND = Kind[Facts](
    "stale-graph",
    "error",
    summary="backward entered a graph that an earlier backward had freed",
    in_pytorch="raises in backward",
    reported_at="the line that carries the old graph over, or computes it once for a whole loop",
    headline="backward needs a graph that an earlier backward has freed",
)
