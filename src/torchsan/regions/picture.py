"""A small map of which elements of a tensor are concerned."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from torchsan.regions.overlap import overlaps, shared
from torchsan.regions.region import Region
from torchsan.regions.slices import as_box, touched

NONE, SOME, ALL = ".", "+", "#"  # ASCII, so that any terminal or log can show them
_MOST_ROWS, _MOST_COLUMNS, _WIDTH = 6, 24, 64

# Translucent grey and the page's own text colour suit light and dark themes alike, and inline styles survive
# the sanitisers that notebooks apply.
_FILLS = {NONE: "rgba(128,128,128,.2)", SOME: "rgba(232,110,30,.45)", ALL: "rgb(232,110,30)"}


@dataclass(frozen=True)
class Picture:
    """A grid over at most two axes of a tensor. A cell stands for a block of elements, and spans the other axes."""

    shape: tuple[int, ...]
    axes: tuple[int, ...]  # those drawn: (down, across), or (across,), or () for a scalar
    rows: tuple[str, ...]  # one character a cell: NONE, SOME or ALL

    @classmethod
    def of_region(cls, part: Region, whole: Region) -> Picture | None:
        """The elements of `whole` that `part` covers. None if `whole` is empty, or they are too costly to count."""
        if not whole.numel or shared(part, whole) is None:
            return None

        def count(box: Sequence[range]) -> int | None:
            block = whole
            for axis, indices in enumerate(box):
                block = block.narrowed(axis, indices)
            return shared(part, block)

        shape = tuple(whole.shape)
        return cls.of_counts(shape, _varying_axes(part, whole) if len(shape) > 2 else (), count)

    @classmethod
    def of_counts(
        cls, shape: tuple[int, ...], varying: Iterable[int], count: Callable[[Sequence[range]], int | None]
    ) -> Picture:
        """`count` says how many elements of a block are concerned, and `varying` along which axes that changes."""
        axes = _drawn_axes(shape, lambda: varying)

        def cell(bands: tuple[range, ...]) -> str:
            drawn = dict(zip(axes, bands, strict=True))
            box = [drawn.get(axis, range(size)) for axis, size in enumerate(shape)]
            covered = count(box)
            return NONE if covered == 0 else ALL if covered == prod(map(len, box)) else SOME

        return cls(shape, axes, _grid(shape, axes, cell))

    @classmethod
    def of_mask(cls, mask: Any) -> Picture:
        """The true elements of a bool tensor or array."""
        shape = tuple(mask.shape)
        if 0 in shape:
            return cls(shape, (), ())
        every_axis = range(len(shape))
        axes = _drawn_axes(shape, lambda: [axis for axis in every_axis if (mask.any(axis) != mask.all(axis)).any()])
        some = every = mask
        for axis in reversed(every_axis):
            if axis not in axes:
                some, every = some.any(axis), every.all(axis)

        def cell(bands: tuple[range, ...]) -> str:
            block = tuple(slice(band.start, band.stop) for band in bands)
            return NONE if not some[block].any() else ALL if every[block].all() else SOME

        return cls(shape, axes, _grid(shape, axes, cell))

    @property
    def block(self) -> tuple[int, ...]:
        """The shape that one cell stands for. Cells at the far edges may stand for less."""
        sizes = dict(zip(self.axes, _band_sizes(self.shape, self.axes), strict=True))
        return tuple(sizes.get(axis, size) for axis, size in enumerate(self.shape))

    def text(self) -> list[str]:
        if not self.rows:
            return ["no elements"]
        labels = self._row_labels()
        margin = max(map(len, labels))
        lines = [" " * margin + " " + self._ruler()] if self.axes else []
        lines += [f"{label:>{margin}} {' '.join(row)}" for label, row in zip(labels, self.rows, strict=True)]
        notes = self._notes()
        if any(SOME in row for row in self.rows):
            notes.append(f"{ALL} all, {SOME} some")
        return [line if margin else line[1:] for line in lines] + _packed(notes)

    def html(self) -> str:
        if not self.rows:
            return "<div>no elements</div>"
        columns = len(self.rows[0])
        ticks = self._ticks()
        cells = ["<span></span>"]
        cells += [f'<span style="white-space:nowrap">{ticks.get(column, "")}</span>' for column in range(columns)]
        for label, row in zip(self._row_labels(), self.rows, strict=True):
            cells.append(f'<span style="text-align:right;padding-right:4px">{label}</span>')
            cells += [f'<span style="border-radius:2px;background:{_FILLS[cell]}"></span>' for cell in row]
        notes = self._notes()
        if any(SOME in row for row in self.rows):
            notes.append(f"{_swatch(ALL)} all, {_swatch(SOME)} some")
        return (
            '<div style="font:11px/16px monospace;margin:6px 0">'
            f'<div role="img" aria-label="map of a tensor of shape {list(self.shape)}" style="display:inline-grid;'
            f'gap:2px;grid-auto-rows:16px;grid-template-columns:auto repeat({columns},16px)">{"".join(cells)}</div>'
            f'<div style="opacity:.8;margin-top:2px">{"; ".join(notes)}</div></div>'
        )

    def to_json(self) -> dict[str, Any]:
        return {"shape": list(self.shape), "axes": list(self.axes), "rows": list(self.rows)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Picture:
        return cls(tuple(map(int, data["shape"])), tuple(map(int, data["axes"])), tuple(data["rows"]))

    def _row_labels(self) -> list[str]:
        if len(self.axes) < 2:
            return [""]
        return [str(row * self.block[self.axes[0]]) for row in range(len(self.rows))]

    def _ticks(self) -> dict[int, int]:
        """The first index of as many columns as there is room to label."""
        if not self.axes:
            return {}
        size, columns = self.block[self.axes[-1]], len(self.rows[0])
        digits = len(str((columns - 1) * size))
        spacing = 1 if digits == 1 else next(gap for gap in (2, 4, 8, _MOST_COLUMNS) if 2 * gap > digits + 1)
        return {column: column * size for column in range(0, columns, spacing)}

    def _ruler(self) -> str:
        ruler = ""
        for column, index in self._ticks().items():
            ruler = ruler.ljust(2 * column) + str(index)
        return ruler

    def _notes(self) -> list[str]:
        notes = []
        if len(self.axes) == 2:
            notes.append(f"axis {self.axes[0]} down, axis {self.axes[1]} across")
        if any(size > 1 for size in self.block):
            notes.append(f"a cell is {'x'.join(map(str, self.block))} elements")
        return notes


def _drawn_axes(shape: tuple[int, ...], varying: Callable[[], Iterable[int]]) -> tuple[int, ...]:
    """Prefer the axes along which the answer changes, then the leading ones that are longer than 1."""
    if len(shape) <= 2:
        return tuple(range(len(shape)))
    ranked = dict.fromkeys([*varying(), *sorted(range(len(shape)), key=lambda axis: shape[axis] == 1)])
    return tuple(sorted(list(ranked)[:2]))


def _varying_axes(part: Region, whole: Region) -> list[int]:
    if not overlaps(part, whole):
        return []
    axes = [axis for axis, size in enumerate(whole.shape) if len(touched(part, whole, axis)) < size]
    if as_box(part, whole) is None:  # a diagonal or a flat run, which most likely shows on the last axes
        axes += [axis for axis in reversed(range(len(whole.shape))) if whole.shape[axis] > 1]
    return axes


def _band_sizes(shape: tuple[int, ...], axes: tuple[int, ...]) -> list[int]:
    limits = (_MOST_ROWS, _MOST_COLUMNS)[2 - len(axes) :]
    return [-(-shape[axis] // limit) for axis, limit in zip(axes, limits, strict=True)]


def _grid(shape: tuple[int, ...], axes: tuple[int, ...], cell: Callable[[tuple[range, ...]], str]) -> tuple[str, ...]:
    bands = [
        [range(start, min(start + size, shape[axis])) for start in range(0, shape[axis], size)]
        for axis, size in zip(axes, _band_sizes(shape, axes), strict=True)
    ]
    if not bands:
        return (cell(()),)
    downs: list[tuple[range, ...]] = [(band,) for band in bands[0]] if len(bands) == 2 else [()]
    return tuple("".join(cell((*down, across)) for across in bands[-1]) for down in downs)


def _packed(notes: list[str]) -> list[str]:
    lines: list[str] = []
    for note in notes:
        if lines and len(lines[-1]) + len(note) + 2 <= _WIDTH:
            lines[-1] += f"; {note}"
        else:
            lines.append(note)
    return lines


def _swatch(cell: str) -> str:
    return f'<span style="display:inline-block;width:9px;height:9px;background:{_FILLS[cell]}"></span>'
