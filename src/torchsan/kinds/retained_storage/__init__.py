"""A small view saves or keeps a far larger storage."""

from typing import NotRequired, TypedDict

from torchsan.findings.kind import Kind
from torchsan.syntax.containers import Parts


class Facts(TypedDict):
    """What a finding says of the views. The sizes are missing where `check` cannot know them."""

    is_saved: bool
    """Whether `torch.save` writes the storages. If not, they stay in memory."""
    parts: Parts
    """Where the views lie in the saved value. Empty if copies could not stand in for them."""
    view_bytes: NotRequired[int]
    storage_bytes: NotRequired[int]


def is_wasteful_to_save(view_bytes: int, storage_bytes: int) -> bool:
    return storage_bytes >= 2 * view_bytes and storage_bytes - view_bytes >= 2**16


def _headline(facts: Facts) -> str:
    if facts["is_saved"]:
        return "this saves a view, and so writes the whole of a far larger storage"
    return "these small views are kept, and each keeps a far larger storage alive"


KIND = Kind[Facts](
    "retained-storage",
    "warning",
    summary="a small view saves or keeps a far larger storage",
    in_pytorch="says nothing",
    reported_at="the `torch.save`, or the line that takes the view",
    headline=_headline,
)
