from torchsan.findings.kind import Kind

KIND = Kind[dict[str, object]](
    "stale-graph",
    "error",
    summary="backward entered a graph that an earlier backward had freed",
    in_pytorch="raises in backward",
    reported_at="the line that carries the old graph over",
)
