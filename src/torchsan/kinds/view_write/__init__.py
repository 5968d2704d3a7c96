from torchsan.findings.kind import Kind

KIND = Kind[dict[str, object]](
    "view-write",
    "error",
    summary="a write to a view that autograd cannot follow",
    in_pytorch="raises, sometimes at a later use",
    reported_at="the write",
)
