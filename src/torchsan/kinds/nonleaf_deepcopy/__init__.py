from torchsan.findings.kind import Kind

KIND = Kind[dict[str, object]](
    "nonleaf-deepcopy",
    "error",
    summary="deepcopy met a tensor that has a graph",
    in_pytorch="raises, and names no tensor",
    reported_at="the deepcopy",
)
