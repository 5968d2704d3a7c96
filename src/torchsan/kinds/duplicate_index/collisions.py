"""Which elements an indexed write hits more than once, with values that differ."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchsan.kinds.duplicate_index.cures import Known
from torchsan.kinds.duplicate_index.positions import flat_positions
from torchsan.trace.devices import to_device
from torchsan.trace.events import Call, tensors_in
from torchsan.trace.selection import selection_of
from torchsan.trace.sites import CallSite
from torchsan.trace.storage_records import ViewSpec

_LONGEST_LISTED = 1024


class Collision(NamedTuple):
    """The writes that one call has lost."""

    site: CallSite
    view_spec: ViewSpec
    repeated: Tensor
    """The flat positions where something is lost."""
    lost: int
    is_update: bool
    known: Known


class IndexedWrite(NamedTuple):
    """One call's indices and values. Only `collision` makes the host wait for a device."""

    site: CallSite
    view_spec: ViewSpec
    positions: Tensor
    """Flat positions in the target, in the shape of what is picked."""
    values: Tensor
    """One for each position, flat."""
    old_values: Callable[[], Tensor]
    known: Known

    @staticmethod
    def of(call: Call, target: Tensor) -> IndexedWrite | None:
        """None if all positions get the same value."""
        values = _values(call)
        if not isinstance(values, Tensor) or values.numel() < 2 or not target.dim():
            return None
        selection = selection_of(call.name, call.args, call.kwargs)
        index = None if selection else _subscript_on(call.args[1], target.device)
        pick: Callable[[Tensor], Tensor] = selection.of if selection else lambda view: view[index]
        positions = flat_positions(target, pick, selection or index)
        if call.name == "scatter_":
            values = values[tuple(slice(size) for size in positions.shape)]
        is_flat = values.numel() == positions.numel()
        values = (values.reshape(positions.shape) if is_flat else values.expand(positions.shape)).reshape(-1)
        known = _known_of(index_of(call))
        return IndexedWrite(call.site, ViewSpec.of(target), positions, values, lambda: pick(target).reshape(-1), known)

    def kept(self, *, is_update: bool) -> IndexedWrite:
        """The same, safe from this write and from later ones."""
        values = self.values.clone()
        old = self.old_values() if is_update else values
        return self._replace(values=values, old_values=lambda: old)

    def may_collide(self, *, is_update: bool) -> Tensor:
        """A boolean on the device, which is true wherever `collision` would find one, and seldom otherwise."""
        positions, order = self.positions.reshape(-1).sort()
        values = self.values[order]
        matters = _differ(values[1:], values[:-1])
        if is_update:
            changes = (values != self.old_values()[order]) & (values == values)
            matters |= changes[1:] | changes[:-1]
        return ((positions[1:] == positions[:-1]) & matters).any()

    def collision(self, *, is_update: bool) -> Collision | None:
        positions, values = self.positions.reshape(-1), self.values
        if _are_surely_distinct(positions, self.view_spec.region.numel):
            return None
        unique, group, counts = positions.unique(return_inverse=True, return_counts=True)
        if len(unique) == len(group):
            return None
        matters = _differ(values.new_zeros(len(unique)).index_put_((group,), values)[group], values)
        if is_update:
            matters |= (values != self.old_values()) & (values == values) & (counts[group] > 1)
        elif not values.is_floating_point() and any(map(_is_enumeration, (values, values.view(self.positions.shape)))):
            return None  # any of the positions that hold a value will do
        hit = group[matters].unique()
        lost = int((counts[hit] - 1).sum())
        return Collision(self.site, self.view_spec, unique[hit], lost, is_update, self.known) if lost else None


def index_of(call: Call) -> Any:
    if call.name == "__setitem__":
        return call.args[1]
    if call.name in ("index_copy_", "scatter_"):
        return call.argument(2, "index")
    return call.argument(1, "indices" if call.name == "index_put_" else "index")


def plainly_repeats(call: Call) -> bool | None:
    """A quick test on the CPU, for a short index with nothing negative. None where it cannot tell.

    A write that gives all positions one value counts as not repeating.
    """
    values, index = _values(call), index_of(call)
    if not isinstance(values, Tensor) or values.numel() < 2:
        return False
    if call.name == "scatter_":
        dim = call.argument(1, "dim")
        is_valid = type(index) is Tensor and type(dim) is int and -index.ndim <= dim < index.ndim
        return False if is_valid and index.size(dim) == 1 else None
    columns = []
    for item in index if type(index) is tuple else (index,):
        if type(item) is Tensor:
            if item.dtype is not torch.int64 or item.ndim != 1 or not item.is_cpu or item.numel() > _LONGEST_LISTED:
                return None
            columns.append(item.tolist())
            if len(columns[-1]) != len(columns[0]) or min(columns[-1], default=0) < 0:
                return None
        elif type(item) not in (int, slice):
            return None
    if not columns:
        return None
    return len(set(columns[0] if len(columns) == 1 else zip(*columns, strict=True))) < len(columns[0])


def index_needs_sync(index: Any) -> bool:
    """Whether picking with this index waits for the device: to count a mask, or to read a number or a list."""
    if isinstance(index, Tensor):
        return index.dtype in (torch.bool, torch.uint8) or not (index.dim() or index.is_cpu)
    if isinstance(index, slice):
        return any(isinstance(each, Tensor) and not each.is_cpu for each in (index.start, index.stop, index.step))
    if isinstance(index, tuple):
        return any(map(index_needs_sync, index))
    if isinstance(index, list):
        return not all(type(each) is int for each in index) and not all(each.dim() for each in tensors_in(index))
    return getattr(getattr(index, "dtype", None), "kind", "") == "b"


def _known_of(index: Any) -> Known:
    items = index if isinstance(index, tuple) else (index,)
    picks = [each for each in items if not isinstance(each, slice) and each is not ...]
    return Known(
        index_is_tensor=all(isinstance(each, Tensor) for each in picks),
        index_is_flat=all(getattr(each, "ndim", 1) == 1 for each in picks),
        index_is_tuple=isinstance(index, tuple),
        index_has_slice=len(picks) < len(items),
    )


def _subscript_on(index: Any, device: torch.device) -> Any:
    """An index in brackets, with its lists, arrays and tensors moved without the wait that indexing would cause."""
    if device.type == "cpu":
        return index
    if isinstance(index, tuple):
        return tuple(_subscript_on(each, device) for each in index)
    is_array = hasattr(index, "flat") and index.ndim
    if is_array or (isinstance(index, list) and index and all(type(each) is int for each in index)):
        index = torch.tensor(index.copy(), device="cpu")
    return to_device(index, device) if isinstance(index, Tensor) and index.dim() else index


def _differ(a: Tensor, b: Tensor) -> Tensor:
    if not a.is_floating_point():
        return a != b
    # One number, computed at two places in a batch, may differ in its last bits.
    return ~torch.isclose(a, b, rtol=8 * torch.finfo(a.dtype).eps, atol=0.0, equal_nan=True)


def _are_surely_distinct(positions: Tensor, size: int) -> bool:
    """Marking is linear where sorting is not, but pays only if much of the target is written."""
    if size > 64 * len(positions):
        return False
    marks = torch.zeros(size, dtype=torch.bool, device=positions.device).index_fill_(0, positions, True)
    return int(marks.count_nonzero()) == len(positions)


def _values(call: Call) -> object:
    position, name = {"index_copy_": (3, "source"), "scatter_": (3, "src"), "put_": (2, "source")}.get(
        call.name, (2, "values")
    )
    return call.argument(position, name)


def _is_enumeration(values: Tensor) -> bool:
    """Whether each row counts up, or down."""
    count = torch.arange(values.shape[-1], device=values.device)
    return len(count) > 1 and any(bool((values == each).all()) for each in (count, count.flip(0)))
