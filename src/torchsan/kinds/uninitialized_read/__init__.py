"""Arithmetic reads elements of `torch.empty(...)`, or the like, that nothing has written."""

from typing import TypedDict

from torchsan.findings.kind import Kind


class Facts(TypedDict):
    """A finding of this kind has no facts."""


KIND = Kind[Facts](
    "uninitialized-read",
    "warning",
    summary="arithmetic read memory that was never written",
    in_pytorch="says nothing",
    reported_at="the allocation",
    headline="this tensor holds whatever was in memory, and is used before it is filled",
)

LABEL = "its elements get no value here"


def read_by(operation: str) -> str:
    operation = "indexing" if operation in ("getitem", "setitem") else operation
    return f"{operation} reads what was never written"
