"""Tells whether a write has changed anything that a later call reads."""

from __future__ import annotations

import torch
from torch import Tensor

from torchsan.regions.overlap import overlaps
from torchsan.regions.region import Region
from torchsan.trace.private import unobserved
from torchsan.trace.storage_records import ViewSpec, bytes_of

_LARGEST_COPY = 2**20
"""In elements. Of a larger tensor, only an evenly spread sample of this size is kept."""


class OldValues:
    """A tensor's values from just before a write. It does not keep the tensor alive."""

    def __init__(self, tensor: Tensor) -> None:
        self.view_spec = ViewSpec.of(tensor)
        self._sample = self.view_spec._replace(region=_thinned(self.view_spec.region))
        with unobserved():
            self._values = self._now(tensor).clone()

    def _now(self, on_storage: Tensor) -> Tensor:
        return self._sample.on(bytes_of(on_storage.untyped_storage()))

    def differ_in(self, read: Tensor, index: object = ...) -> bool:
        """Whether `read[index]`, which is on the same storage, has a changed element. This waits for the device."""
        own, other = self.view_spec.region, Region.of(read)
        nbytes = read.untyped_storage().nbytes()
        if own.span[1] > nbytes or not overlaps(own, other):
            return False
        with unobserved():
            old, now = self._values, self._now(read)
            changed = _differences(old, now)
            size = nbytes // own.itemsize
            if size > _LARGEST_COPY or own.itemsize != other.itemsize or 0 in own.strides:
                return bool(changed.any())
            mask = torch.zeros(size, dtype=torch.bool, device=read.device)
            mask.as_strided(own.shape, own.strides, own.offset).copy_(changed)
            return bool(mask.as_strided(other.shape, other.strides, other.offset)[index].any())  # type: ignore[index]


def _differences(old: Tensor, new: Tensor) -> Tensor:
    try:
        return (old != new) & ((old == old) | (new == new))  # NaN has stayed NaN
    except RuntimeError:  # PyTorch cannot compare packed types, such as bits8
        bits = torch.uint8 if old.itemsize == 1 else torch.int16
        return old.view(bits) != new.view(bits)


def _thinned(region: Region) -> Region:
    while region.numel > _LARGEST_COPY:
        axis = max(range(len(region.shape)), key=region.shape.__getitem__)
        region = region.narrowed(axis, range(0, region.shape[axis], 3))  # an odd step meets every channel
    return region
