from torchsan.findings.kind import Kind

KIND = Kind[dict[str, object]](
    "detached-copy",
    "warning",
    summary="a copy cut the graph, so its source never gets a gradient",
    in_pytorch="says nothing",
    reported_at="the copy",
    is_allowed_in_reference=True,
)
