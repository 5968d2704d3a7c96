"""Two parameters that were one have come apart, and are trained separately."""

from typing import TypedDict

from torchsan.findings.kind import Kind


class Facts(TypedDict):
    """How to tie them again after the marked call."""

    ties: str
    """Assignments with `; ` between, such as `{0}.head.weight = {0}.embed.weight`, where `{0}` stands for the call's
    module. Empty if no assignment there would do."""


KIND = Kind[Facts](
    "broken-tie",
    "warning",
    summary="tied weights came apart, and are trained separately",
    in_pytorch="says nothing",
    reported_at="the call that separated them",
    headline="this separates weights that were tied",
)
