from torchsan.findings.kind import Kind

KIND = Kind[dict[str, object]](
    "overlapping-write",
    "error",
    summary="the target of a write overlaps itself or the source",
    in_pytorch="raises on some",
    reported_at="the write",
)
