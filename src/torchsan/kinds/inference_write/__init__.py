"""A write to a tensor that was made under `torch.inference_mode()`, after that mode has ended."""

from typing import TypedDict

from torchsan.findings.kind import Kind


class Facts(TypedDict):
    """Its findings have none."""


KIND = Kind[Facts](
    "inference-write",
    "error",
    summary="a write to an inference tensor outside inference mode",
    in_pytorch="raises",
    reported_at="the write",
    headline="this writes to a tensor from inference mode, outside that mode",
)
