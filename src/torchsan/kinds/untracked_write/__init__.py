"""A saved tensor changes in a way that PyTorch's version check misses, so backward computes with the wrong values."""

from torchsan.findings.kind import Kind
from torchsan.kinds.saved_overwritten import Facts

KIND = Kind[Facts](
    "untracked-write",
    "error",
    summary="a saved tensor changed where PyTorch's check cannot see it",
    in_pytorch="says nothing",
    reported_at="the write, or where NumPy got the memory",
    headline="this silently changes a tensor that backward still needs, so the gradient can be wrong",
    overwrites_saved_tensor=True,
    is_cured_by_protect=True,
    identifying_facts=("saver",),
)
