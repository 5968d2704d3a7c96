from torchsan.findings.kind import Kind

KIND = Kind[dict[str, object]](
    "inference-write",
    "error",
    summary="a write to an inference tensor outside inference mode",
    in_pytorch="raises",
    reported_at="the write",
)
