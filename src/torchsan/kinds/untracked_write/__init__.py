from torchsan.findings.kind import Kind

KIND = Kind[dict[str, object]](
    "untracked-write",
    "error",
    summary="a saved tensor changed where PyTorch's check cannot see it",
    in_pytorch="says nothing",
    reported_at="the write, or where NumPy got the memory",
    overwrites_saved_tensor=True,
    is_cured_by_protect=True,
    identifying_facts=("saver",),
)
