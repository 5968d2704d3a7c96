from torchsan.findings.kind import Kind

KIND = Kind[dict[str, object]](
    "saved-overwritten",
    "error",
    summary="a write changed a tensor that backward still needed",
    in_pytorch="raises in backward",
    reported_at="the write",
    overwrites_saved_tensor=True,
    is_cured_by_protect=True,
    identifying_facts=("saver",),
)
