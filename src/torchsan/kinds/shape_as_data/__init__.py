from torchsan.findings.kind import Kind

KIND = Kind[dict[str, object]](
    "shape-as-data",
    "warning",
    summary="torch.Tensor took a shape for its data",
    in_pytorch="says nothing",
    reported_at="the call",
)
