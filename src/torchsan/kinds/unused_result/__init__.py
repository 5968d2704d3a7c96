from torchsan.findings.kind import Kind

KIND = Kind[dict[str, object]](
    "unused-result",
    "warning",
    summary="the result of an out-of-place call was dropped",
    in_pytorch="says nothing",
    reported_at="the call",
)
