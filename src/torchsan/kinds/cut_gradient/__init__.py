"""A value reaches the loss without its graph, so no gradient flows back to what it was computed from."""

from typing import Literal, NotRequired, TypedDict

from torchsan.findings.kind import Kind

Effect = Literal["error", "no_gradient", "idle_term", "sampled_term"]


class Facts(TypedDict):
    """What a finding of this kind tells a program that reads the report."""

    effect: Effect
    """Backward raises; some parameters never get a gradient; a term of the loss trains nothing; or a term does not
    train the distribution that it draws from."""
    operation: NotRequired[str]
    """What cuts the graph, such as "detach", "item", "no_grad", "sample" or "argmax". Only `run` gives the rest."""
    parameters: NotRequired[list[str]]
    """The first few of those that the gradient does not reach."""
    optimizer: NotRequired[str]
    has_one_cure: NotRequired[bool]
    """Whether the run shows that undoing this one call lets the gradient through, and serves no other caller."""


_HEADLINES = {
    "error": "this cuts the graph, so backward has no path to follow",
    "no_gradient": "this cuts the graph, so the parameters behind it never get a gradient",
    "idle_term": "this cuts the graph, so a term of the loss trains nothing",
    "sampled_term": "this cuts the graph, so a term of the loss does not train the distribution",
}

KIND = Kind[Facts](
    "cut-gradient",
    "error",
    summary="a `detach()`, `item()`, `no_grad` or the like keeps the loss from training what it should",
    in_pytorch="raises, or says nothing",
    reported_at="the cut",
    headline=lambda facts: _HEADLINES[facts["effect"]],
    is_never_caused_by_fix=True,
    overlaps_with=("detached-copy",),
)

FAILING_BACKWARD = "this backward raises"
