"""What was kept as a record of a tensor's values shares its memory, and has changed with it."""

from typing import NotRequired, TypedDict

from torchsan.findings.kind import Kind


class Facts(TypedDict):
    """What was kept, and so how to copy it."""

    operation: str
    """The call that made the alias, such as `state_dict`, `detach` or `numpy`. Empty if the tensor itself was kept."""
    kept: str
    """The source of each marked expression that needs a copy, with commas between. Empty if that is not known."""
    is_weight: bool
    """Whether a parameter itself was kept, so that its copy must also be detached."""
    also_kept: NotRequired[list[str]]
    """The source of other assignments in the same class, whose values need a copy as well."""


KIND = Kind[Facts](
    "aliased-snapshot",
    "warning",
    summary="what was kept as a snapshot is an alias, and went on changing",
    in_pytorch="says nothing",
    reported_at="where it was kept",
    headline="this is kept like a copy, but it shares memory with values that go on changing",
)
