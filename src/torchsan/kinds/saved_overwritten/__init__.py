"""An in-place write changes a tensor that an operation saved for backward, and PyTorch raises in backward.

stale-weights and untracked-write are about changed saves too. They share this folder's facts, labels and cures.
"""

from typing import Literal, TypedDict

from torchsan.findings.kind import Kind


class Facts(TypedDict, total=False):
    """What is known of a changed save. A key is missing where it is not known or does not apply."""

    saver: str
    """The operation that saved the tensor, such as `relu`."""
    saved_result: bool
    """Whether it saved its result, and not an input."""
    kept_in: str
    """Where backward finds a tensor that autograd never saved: `checkpoint`, or an expression such as `ctx.x`."""
    operation: str
    """The operator that wrote. It is missing for a write from outside PyTorch."""
    is_step: bool
    """Whether the write was a training step."""
    touched: bool
    """False if the write moved the tensor's version, but changed none of the saved elements."""
    hook_parameter: str
    """For a write in a forward hook: the hook's parameter that holds the tensor, and that it may return anew."""
    hook_item: int
    """The tensor's position, if that parameter is a tuple."""
    unseen_write: Literal["compiled", "untraced"]
    """Why the finding cannot point at the write itself."""


def _headline(facts: Facts) -> str:
    if "unseen_write" not in facts:
        return "this write changes a tensor that backward still needs"
    if facts["unseen_write"] == "compiled":
        return "this compiled code changes a tensor that backward still needs"
    return "a tensor that backward still needs has changed, through a write that torchsan did not see"


KIND = Kind[Facts](
    "saved-overwritten",
    "error",
    summary="a write changed a tensor that backward still needed",
    in_pytorch="raises in backward",
    reported_at="the write",
    headline=_headline,
    overwrites_saved_tensor=True,
    is_cured_by_protect=True,
    identifying_facts=("saver",),
)

NEEDED = "needed here"


def saved_here(saver: str, what: str) -> str:
    return f"{saver} saved its {what} here"
