from torchsan.findings.kind import Kind

KIND = Kind[dict[str, object]](
    "lost-write",
    "warning",
    summary="a write went to a temporary copy that nothing reads",
    in_pytorch="says nothing",
    reported_at="the write",
)
