"""The flat positions that an indexed write picks, at a cost that follows the index and not the target."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torchsan.trace.selection import Selection

Pick = Callable[[Tensor], Tensor]
_SHORT_AXIS = 4096


def flat_positions(target: Tensor, pick: Pick, index: Selection | Any) -> Tensor:
    """In the shape of `pick(target)`. `index` is what `pick` uses: a selection, or else a subscript."""
    shape, device = target.shape, target.device
    if max(shape) > _SHORT_AXIS and (shortened := _shortened(index, shape, device)):
        pick(torch.zeros((), dtype=torch.bool, device=device).expand(shape))  # raises for a bad index
        pick, coordinates = shortened
    else:
        coordinates = [torch.arange(size, device=device) for size in shape]
    sizes = [len(each) for each in coordinates]
    positions, step = torch.zeros((), dtype=torch.int64, device=device), 1
    for axis in reversed(range(len(sizes))):
        along = coordinates[axis].view(-1, *[1] * (len(sizes) - axis - 1)).expand(sizes)
        positions = positions + pick(along) * step
        step *= shape[axis]
    return positions


def _shortened(index: Selection | Any, shape: Sequence[int], device: torch.device) -> tuple[Pick, list[Tensor]] | None:
    """The same pick on a smaller tensor, and the coordinates in the target that each of its axes stands for.

    `x[[7, 7, 2], 5:8]` becomes `small[[0, 1, 2], :]`, with the coordinates [7, 7, 2] and [5, 6, 7].
    """
    if not isinstance(index, Selection):
        return _shortened_subscript(index if isinstance(index, tuple) else (index,), shape, device)
    if index.read is torch.take:
        flat = index.where[0].long() % torch.Size(shape).numel()
        return _shortened_subscript(torch.unravel_index(flat, shape), shape, device)
    if index.read not in (torch.gather, torch.index_select):
        # A subscript takes a tensor of no dimensions for a number, and that may order the result's axes otherwise.
        items = [slice(None) if each is None else each for each in index.where[0]]
        if any(isinstance(each, Tensor) and each.dim() for each in items):
            items = [torch.atleast_1d(each) if isinstance(each, Tensor) else each for each in items]
        return _shortened_subscript(items, shape, device)
    dim, rows = index.where[0] % len(shape), index.where[1]
    if index.read is torch.index_select:
        return _shortened_subscript([*[slice(None)] * dim, rows.reshape(-1)], shape, device)
    grid = torch.meshgrid([torch.arange(size, device=device) for size in rows.shape], indexing="ij")
    return _shortened_subscript([*grid[:dim], rows, *grid[dim + 1 :]], shape, device) if rows.dim() else None


def _shortened_subscript(
    subscript: Sequence[Any], shape: Sequence[int], device: torch.device
) -> tuple[Pick, list[Tensor]] | None:
    """None for a mask, which is as large as its axes anyway, and for what only PyTorch can interpret."""
    items: list[Any] = []
    coordinates: list[Tensor] = []
    skipped = len(shape) - sum(each is not None and each is not ... for each in subscript)
    if skipped < 0 or sum(each is ... for each in subscript) > 1:
        return None
    for item in subscript:
        if item is None or item is ...:
            coordinates += [torch.arange(size, device=device) for size in shape[len(coordinates) :][:skipped] if item]
            items.append(item)
            continue
        size = shape[len(coordinates)]
        if type(item) is int:
            items.append(0)
            coordinates.append(torch.full((1,), item % max(size, 1), device=device))
        elif isinstance(item, slice) and not any(isinstance(end, Tensor) for end in (item.start, item.stop, item.step)):
            kept = range(size)[item]
            items.append(slice(None))
            coordinates.append(torch.arange(len(kept), device=device) * kept.step + kept.start)
        elif (picked := _integers(item, device)) is None:
            return None
        elif picked.numel() >= size:  # no axis may grow, or the count of elements could overflow
            items.append(picked)
            coordinates.append(torch.arange(size, device=device))
        else:
            items.append(torch.arange(picked.numel(), device=device).view(picked.shape) if picked.dim() else 0)
            coordinates.append(picked.reshape(-1).long() % size)
    coordinates += [torch.arange(size, device=device) for size in shape[len(coordinates) :]]
    return lambda view: view[tuple(items)], coordinates


def _integers(item: Any, device: torch.device) -> Tensor | None:
    is_flat_list = isinstance(item, list) and item and all(type(each) is int for each in item)
    if device.type == "cpu" and (is_flat_list or getattr(getattr(item, "dtype", None), "kind", "") == "i"):
        item = torch.tensor(item.copy(), device=device)
    is_usable = isinstance(item, Tensor) and item.dtype in (torch.int32, torch.int64) and item.device == device
    return item if is_usable else None
