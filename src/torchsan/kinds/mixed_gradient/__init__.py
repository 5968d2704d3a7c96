"""A step uses a gradient that was not meant for it: one that it has used before, or that of another's loss."""

from typing import Literal, NotRequired, TypedDict

from torchsan.findings.kind import Kind


class Facts(TypedDict):
    """What a finding of this kind tells a program that reads the report."""

    source: Literal["earlier step", "other loss"]
    clear_before: NotRequired[str]
    """The statement that cures it, if it stands before the backward call with the role `needed`."""
    clear_after: NotRequired[str]
    """The same, after the step with the role `read`, or else after the marked one."""
    inputs: NotRequired[str]
    """The `inputs=` that cures it, for the backward call with the role `written`."""
    parameters: NotRequired[int]
    """How many of the step's parameters have such a gradient. Only `run` gives it."""


def _headline(facts: Facts) -> str:
    if facts["source"] == "earlier step":
        return "this step uses gradients again that were never cleared"
    return "this step also uses the gradient of another optimizer's loss"


KIND = Kind[Facts](
    "mixed-gradient",
    "warning",
    summary="a step used an old gradient, or that of another optimizer's loss",
    in_pytorch="says nothing",
    reported_at="the step",
    headline=_headline,
    is_never_caused_by_fix=True,
)

ADDS = "this adds to what is already there"
