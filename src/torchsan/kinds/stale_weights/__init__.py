"""A training step changes weights that a graph from before the step has saved, and PyTorch raises in its backward."""

from torchsan.findings.kind import Kind
from torchsan.kinds import saved_overwritten


class Facts(saved_overwritten.Facts, total=False):
    """Those of any changed save, and the program's names, which only `run` knows."""

    weights: list[str]
    """The first few of the weights that the graph saved and the step changed, such as `critic.head.weight`."""
    optimizer: str
    """It is missing for a step written by hand."""


KIND = Kind[Facts](
    "stale-weights",
    "error",
    summary="an optimizer step changed weights that backward still needed",
    in_pytorch="raises in backward",
    reported_at="the step",
    headline="this step changes weights that a later backward still needs",
    overwrites_saved_tensor=True,
    choices=("recompute", "simultaneous"),
)
