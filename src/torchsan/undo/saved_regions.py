"""All that is saved of a storage, taken together, so that a write need not be tried against each save."""

from __future__ import annotations

import torch
from torch import Tensor

from torchsan.regions.overlap import contains
from torchsan.regions.region import Region
from torchsan.trace.writes import Write

_MOST_RUNS = 8
_LARGEST_MASK = 2**26


class SavedRegions:
    """The union of the regions that were saved of one storage.

    Loops save a growing prefix, the same view again, or one row after another. Each of these stays one region.
    Less orderly saves are marked in a mask, with a flag for each element of the storage.
    """

    def __init__(self) -> None:
        self._runs: list[tuple[Region, int, int]] = []  # a region, repeated so often, so many elements apart
        self._mask: Tensor | None = None
        self._itemsize = 0
        self.pieces = 0
        """How many additions it could not merge with earlier ones."""

    def add(self, region: Region, storage_size: int) -> None:
        for at in reversed(range(len(self._runs))[-_MOST_RUNS:]):
            if self._merge(at, region):
                return
        self.pieces += 1
        if self._mask is None and len(self._runs) >= _MOST_RUNS and storage_size // region.itemsize <= _LARGEST_MASK:
            self._itemsize = region.itemsize
            self._mask = torch.zeros(storage_size // region.itemsize, dtype=torch.bool, device="cpu")
        if (flags := self._flags(region)) is not None:
            flags.fill_(True)
        else:
            self._runs.append((region, 1, 0))

    def _merge(self, at: int, region: Region) -> bool:
        first, count, step = self._runs[at]
        joined, distance = _joined(first, count, step), region.offset - first.offset
        if contains(joined, region):
            return True
        if contains(region, joined):
            self._runs[at] = region, 1, 0
        elif region[1:] == first[1:] and distance > 0 and (count == 1 or distance == count * step):
            self._runs[at] = first, count + 1, distance // count
        elif region[1:] == first[1:] and distance < 0 and (count == 1 or distance == -step):
            self._runs[at] = region, count + 1, -distance
        else:
            return False
        return True

    def _flags(self, region: Region) -> Tensor | None:
        if self._mask is None or region.itemsize != self._itemsize or region.span[1] > len(self._mask) * self._itemsize:
            return None
        return self._mask.as_strided(region.shape, region.strides, region.offset)

    def may_be_touched_by(self, write: Write) -> bool:
        for run in self._runs:
            if write.touches(_joined(*run)):
                return True
        if self._mask is None:
            return False
        flags = self._flags(write.view_spec.region)
        return flags is None or bool(flags.any())


def _joined(first: Region, count: int, step: int) -> Region:
    return first if count == 1 else first._replace(shape=(count, *first.shape), strides=(step, *first.strides))
