from torchsan.findings.kind import Kind

KIND = Kind[dict[str, object]](
    "aliased-snapshot",
    "warning",
    summary="what was kept as a snapshot is an alias, and went on changing",
    in_pytorch="says nothing",
    reported_at="where it was kept",
)
