"""The elements of a storage that one strided view covers."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple


class Region(NamedTuple):
    """Where a view lies in its storage. As in torch, `offset` and `strides` count elements and are never negative."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int

    @staticmethod
    def of(tensor: Any) -> Region:
        return Region(tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.element_size())

    @property
    def numel(self) -> int:
        return prod(self.shape)

    @property
    def span(self) -> tuple[int, int]:
        """The first byte covered and the one after the last; they are equal for an empty region."""
        offset, shape, strides, itemsize = self
        last = offset
        for axis, size in enumerate(shape):
            if not size:
                return offset * itemsize, offset * itemsize
            last += (size - 1) * strides[axis]
        return offset * itemsize, (last + 1) * itemsize

    @property
    def is_dense(self) -> bool:
        """Whether it covers its span exactly once, in any order of axes."""
        expected = 1
        for stride, size in sorted(zip(self.strides, self.shape, strict=True)):
            if size != 1:
                if stride != expected:
                    return 0 in self.shape
                expected *= size
        return True

    def narrowed(self, axis: int, indices: range) -> Region:
        """The part at these indices of one axis."""
        offset, shape, strides, itemsize = self
        return Region(
            offset + indices.start * strides[axis],
            (*shape[:axis], len(indices), *shape[axis + 1 :]),
            (*strides[:axis], strides[axis] * indices.step, *strides[axis + 1 :]),
            itemsize,
        )
