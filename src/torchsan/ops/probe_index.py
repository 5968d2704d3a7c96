"""Indexing, for `probe`: whether an index copies, and which elements it picks."""

from __future__ import annotations

import warnings
from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from math import prod
from typing import Any

import torch

from torchsan.ops.probe_step import Copy, Step, spelled
from torchsan.regions.picture import Picture


def index_step(meta: torch.Tensor, name: str, index: Any) -> Step:
    """What `meta[index]` does. `name` is how the answer spells `meta`."""
    given = _as_tuple(index)
    text = f"{name}[{', '.join(map(spelled, given)) or '()'}]"
    items = tuple(map(_on_cpu, given))
    culprit = next((item for item, plain in zip(given, items, strict=True) if _is_advanced(plain)), None)
    if culprit is None:
        return Step(text, meta[items], "integers, slices, None and ... only move the offset and change the strides")

    advice = f"assign in one step, as `{text} = value` does, or edit `part = {text}` and put it back: `{text} = part`"
    known = not any(isinstance(item, torch.Tensor) and item.is_meta for item in items)
    if not known and any(map(_is_mask, items)):
        return Step(text, None, _why(culprit), Copy(advice))
    result = meta[items]
    if not known:
        return Step(text, result, _why(culprit), Copy(advice))
    picks = _Picks(tuple(meta.shape), items)
    if sliced := _as_slices(given):
        advice = f"assign in one step, as `{text} = value` does, or write through the view `{name}[{sliced}]`"
    return Step(text, result, _why(culprit), Copy(advice, picks.picture if result.numel() else None))


class _Picks:
    """The elements under an advanced index: some points on the advanced axes, times a run on each other axis."""

    def __init__(self, shape: tuple[int, ...], items: tuple[Any, ...]) -> None:
        self.shape = shape
        self.runs = {axis: range(size) for axis, size in enumerate(shape)}
        self.points: dict[int, torch.Tensor] = {}
        # As PyTorch does: apply integers, slices and None first, and then the arrays to the axes that this leaves.
        axes: list[int | None] = list(range(len(shape)))
        arrays: list[tuple[int, torch.Tensor]] = []
        place = uncounted = 0
        for item in items:
            if item is Ellipsis:
                place += len(shape) - sum(map(_axes_taken, items))
            elif isinstance(item, torch.Tensor) and item.dim():
                parts = item.nonzero(as_tuple=True) if _is_mask(item) else (item,)
                arrays += enumerate(parts, place + uncounted)
                counted = 1 if _masks_count_as_one_axis() else len(parts)
                place, uncounted = place + counted, uncounted + len(parts) - counted
            elif not _axes_taken(item):
                axes.insert(place, None)
                place += 1
            else:
                axis = axes[place]
                assert axis is not None
                run = self.runs[axis]
                if isinstance(item, slice):
                    self.runs[axis] = run[item]
                    place += 1
                else:
                    self.runs[axis] = range(run[item], run[item] + 1)
                    del axes[place]
        for place, indices in arrays:
            if (axis := axes[place]) is not None:
                self._add_points(axis, indices.long())

    def _add_points(self, axis: int, indices: torch.Tensor) -> None:
        run = self.runs.pop(axis)
        size = len(run)
        outside = indices[(indices < -size) | (indices >= size)]
        if len(outside):  # a meta tensor checks no bounds
            raise IndexError(f"index {int(outside[0])} is out of bounds for dimension {axis} with size {size}")
        self.points[axis] = run.start + indices % max(size, 1) * run.step

    def picture(self) -> Picture:
        sizes = [self.shape[axis] for axis in self.points]
        flat = torch.zeros((), dtype=torch.long, device="cpu")
        for size, indices in zip(sizes, self.points.values(), strict=True):
            flat = flat * size + indices
        flat = flat.unique()
        points: dict[int, torch.Tensor] = {
            axis: flat // prod(sizes[n + 1 :]) % sizes[n] for n, axis in enumerate(self.points)
        }

        @cache
        def within(axis: int, band: range) -> torch.Tensor:
            return points[axis].ge(band.start) & points[axis].lt(band.stop)

        def count(box: Sequence[range]) -> int:
            inside = torch.ones_like(flat, dtype=torch.bool)
            for axis in points:
                inside &= within(axis, box[axis])
            return int(inside.sum()) * prod(_count_within(run, box[axis]) for axis, run in self.runs.items())

        narrowed = [axis for axis, run in self.runs.items() if len(run) < self.shape[axis]]
        return Picture.of_counts(self.shape, [*points, *narrowed], count)


def _count_within(run: range, band: range) -> int:
    return bisect_left(run, band.stop) - bisect_left(run, band.start)


def _as_tuple(index: Any) -> tuple[Any, ...]:
    if isinstance(index, tuple):
        return index
    if isinstance(index, list) and len(index) < 32 and _lists_pass_for_tuples():
        parts = (slice, type(None), type(Ellipsis))
        if any(isinstance(item, parts) or hasattr(item, "__len__") for item in index):
            return tuple(index)
    return (index,)


@cache
def _lists_pass_for_tuples() -> bool:
    """Whether PyTorch still reads `x[[rows, columns]]` as `x[rows, columns]`, a rule that it has deprecated."""
    with warnings.catch_warnings(action="ignore"):
        return torch.empty(1, 1, device="cpu")[[[0], [0]]].dim() == 1


@cache
def _masks_count_as_one_axis() -> bool:
    """Whether `x[mask, 0]` takes position 0 of axis 1 however many axes the mask has, as older releases do."""
    x = torch.arange(4, device="cpu").view(1, 2, 2)
    return int(x[torch.ones(1, 2, dtype=torch.bool, device="cpu"), 0][1]) == 1


def _on_cpu(item: Any) -> Any:
    """Left as they are, lists and arrays would become meta tensors and lose their values."""
    if isinstance(item, torch.Tensor):
        return item if item.is_meta else item.cpu()
    if isinstance(item, list | tuple | range) or hasattr(item, "ndim"):
        tensor = torch.tensor(item, device="cpu")
        return tensor if _is_mask(tensor) else tensor.long()
    return item


def _is_mask(item: Any) -> bool:
    return isinstance(item, torch.Tensor) and item.dtype in (torch.bool, torch.uint8)


def _is_advanced(item: Any) -> bool:
    return isinstance(item, bool) or _is_mask(item) or (isinstance(item, torch.Tensor) and item.dim() > 0)


def _axes_taken(item: Any) -> int:
    if item is None or item is Ellipsis or isinstance(item, bool):
        return 0
    return int(item.dim()) if _is_mask(item) else 1


def _why(item: Any) -> str:
    plain = _on_cpu(item)
    if isinstance(plain, bool) or (_is_mask(plain) and not plain.dim()):
        return "PyTorch takes a lone True or False for a mask, and a mask gathers elements into new memory"
    if _is_mask(plain):
        return "a mask gathers the elements it picks into new memory"
    kind = "a tensor" if isinstance(item, torch.Tensor) else "an array" if hasattr(item, "ndim") else "a list"
    return f"{kind} of indices gathers the elements it picks into new memory"


def _as_slices(items: tuple[Any, ...]) -> str | None:
    """The same index with a slice for its one list, where that list is evenly spaced."""
    advanced = [position for position, item in enumerate(items) if _is_advanced(_on_cpu(item))]
    listed = items[advanced[0]]
    if len(advanced) > 1 or not isinstance(listed, list | tuple | range) or not listed:
        return None
    if any(type(number) is not int or number < 0 for number in listed):
        return None
    step = listed[1] - listed[0] if len(listed) > 1 else 1
    if step < 1 or list(listed) != list(range(listed[0], listed[-1] + 1, step)):
        return None
    run = slice(listed[0], listed[-1] + 1, step if step > 1 else None)
    return ", ".join(spelled(run if position == advanced[0] else item) for position, item in enumerate(items))
