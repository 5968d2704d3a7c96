"""Any index, by NumPy's rules, as a box within the tensor and a choice of rows within the box.

For `x[2:, [0, 3], None, ::-1]` on `x` of shape [5, 4, 6]:

    widened   [5, 4, 1, 6]    one new axis for each None
    box       [3, 4, 1, 6]    slices and integers applied, and reversed where the step is negative
    table     [4, 3, 1, 6]    the axes that arrays index, moved to the front and merged into one
    rows      [0, 3]          the arrays, merged likewise
    result    [3, 2, 1, 6]    the chosen rows, with their axis put where NumPy puts it

So every update is an elementwise operation on the box, or a scatter along the first axis of the table.
"""

import math
from typing import Any

import torch
from torch import Tensor

from torchsan.ops.indices import ascending, check_mask, index_tensor, position, positions
from torchsan.trace.introspection import in_func_transform


class Selection:
    """The elements of `x` that `index` names."""

    def __init__(self, x: Tensor, index: Any) -> None:
        self.x = x
        self.sizes: list[int] = []  # of the widened tensor
        self.slices: list[slice] = []
        self.reversed_axes: list[int] = []
        self.integer_axes: list[int] = []
        self.array_axes: list[int] = []
        self.arrays: list[Tensor] = []

        items = [_item(item) for item in _parts(index)]
        self._read(items)
        box = x.reshape(self.sizes)[tuple(self.slices)]
        self.box = box.flip(self.reversed_axes) if self.reversed_axes else box

        kept = [axis for axis in range(box.ndim) if axis not in self.array_axes and axis not in self.integer_axes]
        self.row_shape = [box.shape[axis] for axis in kept]
        # NumPy counts integers among the arrays, and puts their axes first unless they stand side by side.
        places = [place for place, item in enumerate(items) if isinstance(item, (int, Tensor))]
        together = len(self.arrays) > 0 and places[-1] - places[0] == len(places) - 1
        self.place = min(self.array_axes + self.integer_axes) if together else 0

    def _read(self, items: list[Any]) -> None:
        shape = self.x.shape
        ellipses = len([item for item in items if item is ...])
        named = sum([_dims_taken(item) for item in items])
        if ellipses > 1:
            raise IndexError("index has more than one '...'")
        if named > len(shape):
            raise IndexError(f"index names {named} dimensions, but there are {len(shape)}")
        dim = 0
        for item in items if ellipses else [*items, ...]:
            taken = len(shape) - named if item is ... else _dims_taken(item)
            sizes, axis, part = list(shape[dim : dim + taken]), len(self.sizes), slice(None)
            if item is None:
                sizes = [1]
            elif isinstance(item, slice):
                part, reverse = ascending(item, sizes[0])
                if reverse:
                    self.reversed_axes.append(axis)
            elif isinstance(item, int):
                start = position(item, sizes[0], dim)
                part = slice(start, start + 1)
                self.integer_axes.append(axis)
            elif isinstance(item, Tensor):
                if item.dtype == torch.bool:
                    check_mask(item.shape, sizes, dim)
                    sizes = sizes or [1]  # a lone True or False is a mask on a new axis
                    self.arrays.append(item.reshape(sizes).to(self.x.device))
                else:
                    self.arrays.append(positions(item, sizes[0], dim, self.x.device))
                self.array_axes += list(range(axis, axis + len(sizes)))
            self.sizes += sizes
            self.slices += [part] * len(sizes)
            dim += taken

    def lone_mask(self) -> Tensor | None:
        """The only array, if it is a mask, shaped to broadcast against the table."""
        if len(self.arrays) != 1 or self.arrays[0].dtype != torch.bool:
            return None
        return self.arrays[0].reshape([self.arrays[0].numel()] + [1] * len(self.row_shape))

    def coordinates(self) -> list[Tensor]:
        """One tensor of positions for each array axis, all of one shape."""
        found: list[Tensor] = []
        for array in self.arrays:
            found += list(array.nonzero().unbind(1)) if array.dtype == torch.bool else [array]
        try:
            return list(torch.broadcast_tensors(*found))
        except RuntimeError:
            shapes = " and ".join(str(list(array.shape)) for array in found)
            raise IndexError(f"index has arrays of shapes {shapes}, which do not broadcast") from None

    def rows(self) -> Tensor:
        """The chosen rows of the table, in the shape of the arrays."""
        coordinates = self.coordinates()
        rows = coordinates[0]
        for axis, coordinate in zip(self.array_axes[1:], coordinates[1:], strict=True):
            rows = rows * self.sizes[axis] + coordinate
        return rows

    def result_shape(self, chosen: list[int]) -> list[int]:
        return self.row_shape[: self.place] + chosen + self.row_shape[self.place :]

    def gather(self) -> Tensor:
        """A copy of the selected elements."""
        if not self.arrays:
            return self.box.reshape(self.row_shape).clone()
        coordinates = self.coordinates()
        chosen = list(coordinates[0].shape)
        picked = self._arrays_first()[tuple([coordinate.reshape(-1) for coordinate in coordinates])]
        rows = picked.reshape([picked.shape[0], *self.row_shape])
        return rows.movedim(0, self.place).reshape(self.result_shape(chosen))

    def as_rows(self, values: Tensor, chosen: list[int]) -> Tensor:
        """Values in the shape of the result, as one row for each chosen row."""
        return values.reshape(self.result_shape([math.prod(chosen)])).movedim(self.place, 0)

    def table(self) -> Tensor:
        count = math.prod([self.sizes[axis] for axis in self.array_axes])
        return self._arrays_first().reshape([count, *self.row_shape])

    def replaced(self, table: Tensor) -> Tensor:
        """A copy of `x` with `table` in place of the table."""
        front = tuple(range(len(self.array_axes)))
        box = table.reshape(self._arrays_first().shape).movedim(front, tuple(self.array_axes))
        if in_func_transform():  # under vmap, the copy must be batched wherever what is written into it is
            copy = torch.where(box.new_ones((), dtype=torch.bool), self.x, self.x)
        else:
            copy = self.x.clone()
        copy.view(self.sizes)[tuple(self.slices)].copy_(box.flip(self.reversed_axes) if self.reversed_axes else box)
        return copy

    def _arrays_first(self) -> Tensor:
        return self.box.movedim(tuple(self.array_axes), tuple(range(len(self.array_axes))))


def _parts(index: Any) -> Any:
    """PyTorch reads a list as a tuple where it cannot be an array, as in `[slice(None), 0]`."""
    if isinstance(index, list) and any(item is None or item is ... or isinstance(item, slice) for item in index):
        return index
    return index if isinstance(index, tuple) else (index,)


def _item(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice) or (isinstance(item, int) and not isinstance(item, bool)):
        return item
    return index_tensor(item)


def _dims_taken(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return item.ndim if isinstance(item, Tensor) and item.dtype == torch.bool else 1
