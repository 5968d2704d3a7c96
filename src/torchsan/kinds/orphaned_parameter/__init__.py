"""A parameter gets gradients, but no optimizer holds it, so it keeps its initial values."""

from typing import Literal, NotRequired, TypedDict

from torchsan.findings.kind import Kind

Cause = Literal["container", "converted", "remade", "late", "left out"]


class Facts(TypedDict):
    """What a finding of this kind tells a program that reads the report."""

    cause: Cause
    """They lie in a plain container; the module has a converted copy; they are made for each step, or after the
    optimizer; or they were just not given to it."""
    attribute: NotRequired[str]
    """The module's attribute that holds the container, or the copy."""
    container: NotRequired[str]
    """The class of torch.nn that can take the container's place, such as "ModuleList"."""


KIND = Kind[Facts](
    "orphaned-parameter",
    "warning",
    summary="a parameter gets gradients, but is in no optimizer",
    in_pytorch="says nothing",
    reported_at="the line that makes the parameter",
    headline="this makes parameters that get gradients, but that no optimizer updates",
    is_never_caused_by_fix=True,
)
