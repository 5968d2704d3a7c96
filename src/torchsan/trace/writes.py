"""A write that is about to happen, and the elements that it will change."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from torchsan.regions.overlap import contains, overlaps, overlaps_itself
from torchsan.regions.region import Region
from torchsan.trace import bus
from torchsan.trace.devices import journal_syncs
from torchsan.trace.private import unobserved, version_of
from torchsan.trace.selection import INDEXED_WRITES, Selection, selection_of
from torchsan.trace.sites import CallSite, here
from torchsan.trace.storage_records import StorageRecord, ViewSpec, existing_record, is_strided

LARGEST_MASK = 2**28
FLATTENING = "_cudnn_rnn_flatten_weight"
"""The operator of `flatten_parameters`, which moves an RNN's weights into one buffer."""


class Write:
    """One operator's write to one plain tensor. Listeners get it while the tensor still holds its old values."""

    is_out = False
    """The target is an `out=` argument, which the operator resizes if its shape is wrong."""
    only_reshapes = False
    """No value changes, as in `squeeze_`."""
    is_bookkeeping = False
    """The operator keeps state of its own here, such as batch norm's running statistics."""
    fills_own_save = False
    """The operator has just saved its target, and backward expects what it is about to put there."""
    is_compiled = False
    """Compiled code has declared the write, and will make it later, untraced."""
    moves_version = False
    """PyTorch counts the write in the target's version, so backward will refuse a save from before it."""
    moved_version_first = False
    """The version has moved already, before the write was emitted."""
    pending: Any = None
    """The guard's own state, from before the write to after it."""

    def __init__(
        self,
        operation: str,
        target: Tensor,
        record: StorageRecord,
        args: tuple[Any, ...] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self.operation, self.target, self.record = operation, target, record
        self.args, self.kwargs = args, kwargs or {}
        self.version = version_of(target)

    @property
    def site(self) -> CallSite:
        return here()

    @cached_property
    def view_spec(self) -> ViewSpec:
        """The view that holds every element written."""
        region = Region.of(self.target)
        if self.is_out and not region.numel:  # it will grow from here, by an amount not yet known
            room = self.target.untyped_storage().nbytes() // region.itemsize - region.offset
            region = Region(region.offset, (max(room, 0),), (1,), region.itemsize)
        elif 0 in region.strides:
            shape = tuple(size if stride else min(size, 1) for size, stride in zip(*region[1:3], strict=True))
            region = region._replace(shape=shape)
        return ViewSpec(region, self.target.dtype)

    @cached_property
    def selection(self) -> Selection | None:
        """Which elements of the target an indexed write picks. None for all, or where that cannot be said."""
        if self.operation not in INDEXED_WRITES or self.is_out or self.args[0] is not self.target:
            return None
        if overlaps_itself(Region.of(self.target)):
            return None
        try:
            with unobserved():
                selection = selection_of(self.operation, self.args, self.kwargs)
                is_counted = selection and not selection.needs_sync
                self.picked = selection.of(self.target).numel() if selection and is_counted else self.target.numel()
        except (RuntimeError, IndexError):  # a bad index, which the operator itself will report
            return None
        return selection

    @property
    def count(self) -> int:
        """How many elements are written, at most."""
        if self.only_reshapes:
            return 0
        return self.picked if self.selection else self.view_spec.region.numel

    @property
    def copies_itself(self) -> bool:
        """As does the second half of `x[i] += v`."""
        source = self.args[1] if self.operation == "copy_" and len(self.args) > 1 else None
        if not isinstance(source, Tensor) or existing_record(source) is not self.record or not is_strided(source):
            return False
        return ViewSpec.of(source) == ViewSpec.of(self.target)

    @property
    def may_resize(self) -> bool:
        return self.is_out or self.operation == "addbmm_"

    @cached_property
    def may_sync(self) -> bool:
        """Whether a report may wait for the device to learn more of this write. `protect` alone never needs to."""
        target = self.target
        return target.is_cpu or (bool(bus.subscribers) and journal_syncs.allows(target.device, self.site.instruction))

    def touches(self, region: Region, *, at_any_price: bool = False) -> bool:
        """Whether an element of `region`, in the same storage, is written. When in doubt, it is."""
        own = self.view_spec.region
        if self.only_reshapes or not overlaps(own, region) or not self.count:
            return False
        if not self.selection or region.itemsize != own.itemsize or contains(region, own):
            return True
        if not (at_any_price or self.may_sync) or self._mask is None:
            return True
        with unobserved():
            return bool(self._mask.as_strided(region.shape, region.strides, region.offset).any())

    @cached_property
    def _mask(self) -> Tensor | None:
        size = self.target.untyped_storage().nbytes() // self.view_spec.region.itemsize
        if size > LARGEST_MASK:
            return None
        with unobserved():
            return written_mask(self.view_spec.region, self.selection, size, self.target.device)


def written_mask(region: Region, selection: Selection | None, size: int, device: torch.device) -> Tensor:
    """One flag for each of a storage's first `size` elements."""
    mask = torch.zeros(size, dtype=torch.bool, device=device)
    mark(mask, region, selection)
    return mask


def mark(mask: Tensor, region: Region, selection: Selection | None) -> None:
    view = mask.as_strided(region.shape, region.strides, region.offset)
    if selection:
        selection.mark(view)
    else:
        view.fill_(True)
