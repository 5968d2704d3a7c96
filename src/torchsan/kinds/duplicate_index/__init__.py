from torchsan.findings.kind import Kind

KIND = Kind[dict[str, object]](
    "duplicate-index",
    "warning",
    summary="an indexed write hit one element twice, and only one write counted",
    in_pytorch="says nothing",
    reported_at="the write",
)
