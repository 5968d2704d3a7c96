from torchsan.findings.kind import Kind

KIND = Kind[dict[str, object]](
    "index-type",
    "error",
    summary="an index of a type that the operation refuses",
    in_pytorch="raises",
    reported_at="the call",
)
