"""Reduces a tensor to a few numbers, by which two runs are compared."""

from functools import lru_cache

import torch
from torch import Tensor

from torchsan.fix.trial.record import Digest
from torchsan.trace.private import unobserved
from torchsan.trace.storage_records import record_of

_CHUNK = 2**18
_TOLERANCES = {torch.float64: 1e-10, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1e-2}


def digest_of(tensor: Tensor) -> Digest:
    """Holds only shape and type where the values cannot be read: for meta and nested tensors, and inside `vmap`."""
    if torch.nn.parameter.is_lazy(tensor):  # it has no shape yet
        return Digest((), "lazy")
    shape, dtype = () if tensor.is_nested else tuple(tensor.shape), str(tensor.dtype).removeprefix("torch.")
    with unobserved():
        if tensor.is_sparse:
            tensor = tensor.to_dense()
        if record_of(tensor) is None:
            return Digest(shape, dtype)
        flat = tensor.detach().reshape(-1)
        if flat.is_complex():
            flat = torch.view_as_real(flat.resolve_conj()).reshape(-1)
        device = torch.device("cpu") if flat.is_mps else flat.device  # which has no float64
        square = first = second = 0.0
        not_finite = 0
        for start in range(0, len(flat), _CHUNK):
            part = flat[start : start + _CHUNK].to(device).double()
            if not (size := float(part @ part)) < float("inf"):
                not_finite += int((~part.isfinite()).sum())
                part = part.nan_to_num(0.25, 0.5, -0.75).clamp(-1e150, 1e150)
                size = float(part @ part)
            along = (_directions(device)[:, : len(part)] @ part).tolist()
            square, first, second = square + size, along[0] - first, along[1] + second
    return Digest(shape, dtype, square**0.5, (first, second), not_finite, _TOLERANCES.get(flat.dtype, 1e-12))


@lru_cache(maxsize=8)
def _directions(device: torch.device) -> Tensor:
    """Two fixed random vectors to project on. They are not drawn from the program's random stream."""
    generator = torch.Generator().manual_seed(0)
    return torch.randn(2, _CHUNK, dtype=torch.float64, generator=generator, device="cpu").to(device)
