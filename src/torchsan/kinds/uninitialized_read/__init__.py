from torchsan.findings.kind import Kind

KIND = Kind[dict[str, object]](
    "uninitialized-read",
    "warning",
    summary="arithmetic read memory that was never written",
    in_pytorch="says nothing",
    reported_at="the allocation",
)
