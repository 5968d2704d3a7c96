"""Copies and comparisons of saved values, exact to the bit."""

from __future__ import annotations

from math import isqrt

import torch
from torch import Tensor

from torchsan.regions.region import Region
from torchsan.trace.storage_records import ViewSpec, bytes_of, record_of

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def copy_size(region: Region) -> int:
    """The bytes that `copy_of` takes."""
    first, end = region.span
    return min(end - first, region.numel * region.itemsize)


def copy_of(tensor: Tensor) -> Tensor:
    """Keeps the strides unless that would take more room, so an expanded tensor stays small."""
    if record_of(tensor) is not None:
        view_spec = ViewSpec.of(tensor)
        first, end = view_spec.region.span
        if 0 < end - first <= tensor.nbytes:
            moved = view_spec._replace(region=view_spec.region._replace(offset=0))
            return moved.on(bytes_of(tensor.untyped_storage())[first:end].clone())
    return tensor.detach().clone()


def laid_out(values: Tensor, region: Region, *, at_any_price: bool = False) -> Tensor:
    """A copy with the region's strides, on which some backward kernels insist, unless the gaps would be large."""
    first, end = region.span
    if values.nbytes >= end - first or not (at_any_price or end - first <= 2 * values.nbytes):
        return copy_of(values)
    copy = torch.empty_strided(region.shape, region.strides, dtype=values.dtype, device=values.device)
    once = without_repeats(region)
    copy[once] = values[once]
    return copy


def without_repeats(region: Region) -> tuple[slice, ...]:
    """An index that takes the expanded dimensions once."""
    return tuple(slice(None) if stride else slice(1) for stride in region.strides)


def mark_as_restored(tensor: Tensor) -> None:
    if (record := record_of(tensor)) is not None:
        record.is_restored = True


def _bits(tensor: Tensor) -> Tensor:
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.element_size() > 8:
        tensor = torch.view_as_real(tensor)
    return tensor.view(_INTEGERS[tensor.element_size()])


def differences(then: Tensor, now: Tensor) -> Tensor:
    """Where two tensors of one shape and type hold other values. A NaN that stayed is no difference."""
    differ = _bits(then) != _bits(now)
    differ = differ.any(-1) if differ.dim() > then.dim() else differ
    return differ & (then != now) if not differ.is_cpu or differ.any() else differ  # 0.0 equals -0.0


def are_identical(a: Tensor, b: Tensor) -> bool:
    return (a.shape, a.dtype, a.device) == (b.shape, b.dtype, b.device) and torch.equal(_bits(a), _bits(b))


def differ_in_any_bit(a: Tensor, b: Tensor) -> Tensor:
    """For two tensors of one shape and type, as a boolean on their device."""
    return (_bits(a) != _bits(b)).any()


def fingerprint_of(tensor: Tensor) -> Tensor:
    """The row and column sums of its bits, laid out as a square: far smaller than a copy."""
    flat = _bits(tensor).reshape(-1)
    side = isqrt(len(flat))
    square = flat[: side * side].view(side, side)
    return torch.cat([square.sum(0), square.sum(1), flat[side * side :].long()])


def differs_from(fingerprint: Tensor, tensor: Tensor) -> Tensor:
    """Whether the tensor no longer has this fingerprint, as a boolean on its device."""
    now = fingerprint_of(tensor)
    return (now != fingerprint).any() if now.shape == fingerprint.shape else now.new_ones((), dtype=torch.bool)
