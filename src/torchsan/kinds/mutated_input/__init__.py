"""A write that was meant for one name has changed a tensor that its owner reads again."""

from typing import TypedDict

from torchsan.findings.kind import Kind


class Facts(TypedDict):
    """Whose tensor it is, and where a copy would keep it safe."""

    owner: str
    """The source of the variable, attribute or call through which the changed values are read."""
    can_copy_alias: bool
    """Whether `.clone()` at the first `created` place gives the write a tensor of its own."""
    can_make_new_tensor: bool
    """Whether a new tensor in place of the write would reach those that need the new values, and not the owner."""
    is_argument: bool
    """Whether that place hands the tensor to a call. To mend the write itself then cures the other callers too."""


KIND = Kind[Facts](
    "mutated-input",
    "warning",
    summary="a write changed a tensor that its owner reads again",
    in_pytorch="says nothing",
    reported_at="the write",
    headline="this write changes a tensor that its owner reads again",
    overlaps_with=("aliased-snapshot", "shared-storage"),
)
