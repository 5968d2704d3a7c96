"""A write to a view whose history autograd cannot rewrite, such as one piece from `chunk`."""

from typing import Literal, TypedDict

from torchsan.findings.kind import Kind


class Facts(TypedDict):
    """What a finding says of the view."""

    reason: Literal["split", "no_grad", "hook", "function"]
    """It is one of several from one call, was made under no_grad, or left a backward hook or a custom Function."""
    is_base_written: bool
    """Whether the write went to its base, so that PyTorch objects only at the view's next use."""
    is_evenly_split: bool
    """Whether `chunk` or `split` is known to have got one integer, and to have divided the tensor without a rest."""
    is_weight_update: bool
    """Whether it is known to be a piece of a parameter, written outside any forward pass."""


def _headline(facts: Facts) -> str:
    target = "the base of a view" if facts["is_base_written"] else "a view"
    return f"this writes to {target} whose history autograd cannot rewrite"


KIND = Kind[Facts](
    "view-write",
    "error",
    summary="a write to a view that autograd cannot follow",
    in_pytorch="raises, sometimes at a later use",
    reported_at="the write",
    headline=_headline,
)
