"""A training step changes weights that a graph from before the step has saved, and PyTorch raises in its backward."""

from torchsan.findings.kind import Kind
from torchsan.kinds.saved_overwritten import Facts

KIND = Kind[Facts](
    "stale-weights",
    "error",
    summary="an optimizer step changed weights that backward still needed",
    in_pytorch="raises in backward",
    reported_at="the step",
    headline="this step changes weights that a later backward still needs",
    overwrites_saved_tensor=True,
)

FORWARD = "this forward pass ran before the step"
REORDER = [
    "run the forward pass for the later loss after the step, so that it uses the new weights",
    "or call every backward before any step, each with `inputs=` set to its own optimizer's parameters; "
    "without `inputs`, each loss adds to the other's gradients",
    "or, if the graph comes from an earlier iteration, as through a hidden state, `.detach()` what carries it over",
]
"""Each is another algorithm, so none gives code."""
