"""Says which elements of a tensor a finding is about."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

from torchsan.regions.overlap import shared
from torchsan.regions.picture import Picture
from torchsan.regions.region import Region
from torchsan.regions.slices import as_index
from torchsan.trace.devices import is_capturing
from torchsan.trace.private import unobserved
from torchsan.trace.selection import Selection
from torchsan.trace.storage_records import ViewSpec
from torchsan.trace.writes import LARGEST_MASK, written_mask


class Elements(NamedTuple):
    """Some elements of the tensor `whole`, in the forms that a message can use: a count, a subscript, a picture."""

    whole: ViewSpec
    amount: int | None
    """None where counting would take too long."""
    subscript: str | None = None
    picture: Picture | None = None

    @staticmethod
    def of_region(part: Region, whole: ViewSpec) -> Elements:
        amount = shared(part, whole.region)
        if amount == whole.region.numel:
            return Elements(whole, amount)
        return Elements(whole, amount, as_index(part, whole.region), Picture.of_region(part, whole.region))

    @staticmethod
    def of_mask(mask: Tensor, whole: ViewSpec) -> Elements:
        with unobserved():
            amount = int(mask.sum())
            return Elements(whole, amount, None, Picture.of_mask(mask) if 0 < amount < mask.numel() else None)

    @staticmethod
    def of_write(part: Region, selection: Selection | None, whole: ViewSpec) -> Elements:
        region = whole.region
        size = max(part.span[1], region.span[1]) // region.itemsize
        if selection is None or part.itemsize != region.itemsize or size > LARGEST_MASK:
            return Elements.of_region(part, whole)
        if is_capturing(selection.device):
            return Elements(whole, None)
        with unobserved():
            mask = written_mask(part, selection, size, selection.device)
            return Elements.of_mask(mask.as_strided(region.shape, region.strides, region.offset), whole)

    def __str__(self) -> str:
        total = self.whole.region.numel
        if self.amount == total:
            return f"all of {self.whole}" if total != 1 else str(self.whole)
        where = f"{self.subscript or 'part'} of {self.whole}"
        return where if self.amount is None else f"{where}: {self.amount:,} of {total:,} elements"


def described(tensor: Tensor) -> str:
    """Such as `float32[2, 3]`."""
    return f"{str(tensor.dtype).removeprefix('torch.')}{'' if tensor.is_nested else list(tensor.size())}"
