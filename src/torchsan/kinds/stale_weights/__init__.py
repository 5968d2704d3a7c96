from torchsan.findings.kind import Kind

KIND = Kind[dict[str, object]](
    "stale-weights",
    "error",
    summary="an optimizer step changed weights that backward still needed",
    in_pytorch="raises in backward",
    reported_at="the step",
    overwrites_saved_tensor=True,
)
