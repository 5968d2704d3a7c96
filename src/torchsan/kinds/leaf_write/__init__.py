from torchsan.findings.kind import Kind

KIND = Kind[dict[str, object]](
    "leaf-write",
    "error",
    summary="a write to a leaf that requires grad, or to its view",
    in_pytorch="raises",
    reported_at="the write",
)
