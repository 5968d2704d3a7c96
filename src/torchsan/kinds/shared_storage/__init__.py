"""Things that are meant to be separate are one memory, so a write to one changes the other."""

from typing import Literal, NotRequired, TypedDict

from torchsan.findings.kind import Kind

Copy = Literal["each item", "each target", "clone", "detached clone", "deepcopy", ""]


class Facts(TypedDict):
    """What the marked source lacks."""

    copy: Copy
    """A tensor for `each item` of a container or for `each target` of an assignment; or a `clone`, `detached clone` or
    `deepcopy` of the marked value. Empty if the place for the copy is not known."""
    former_kind: NotRequired[str]
    """`aliased-snapshot` for `[tensor] * n`."""


FORMER_KIND = "aliased-snapshot"

KIND = Kind[Facts](
    "shared-storage",
    "warning",
    summary="things meant to be separate are one memory",
    in_pytorch="says nothing",
    reported_at="where the sharing was made",
    headline="these are used as separate tensors, but they are one memory",
    overlaps_with=("aliased-snapshot", "broken-tie", "mutated-input"),
    former_kind=FORMER_KIND,
)
