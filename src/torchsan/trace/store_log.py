"""Stores that a listener will learn of later, all at once. To note one is far cheaper than to trace it."""

from __future__ import annotations

from collections import defaultdict, deque
from contextlib import suppress
from typing import Any

from torch import Tensor

from torchsan.trace.devices import is_capturing

_LONGEST = 1024
_BOUNDS = frozenset({int, type(None)})

_Layout = tuple[tuple[int, ...], tuple[int, ...]]


class StoreLog:
    """Keeps the stores into one storage: the shape, strides and offset of each target, and the index.

    One thread may add to it without the lock while another empties it.
    """

    def __init__(self, listener: object, tensor: Tensor) -> None:
        self.listener = listener
        self._dtype, self._device = tensor.dtype, None if tensor.is_cpu else tensor.device
        self._stores: deque[tuple[tuple[int, ...], tuple[int, ...], int, Any]] = deque()

    def __len__(self) -> int:
        return len(self._stores)

    def add(self, name: str, args: tuple[Any, ...]) -> bool:
        """False if the log is full, or the index is more than numbers and slices: the program may change any other."""
        target, index = args[0], args[1] if name == "__setitem__" else ...
        if len(self._stores) >= _LONGEST or target.dtype is not self._dtype:
            return False
        if (type(index) is not int and not _is_basic(index)) or (self._device and is_capturing(self._device)):
            return False
        self._stores.append((target.shape, target.stride(), target.storage_offset(), index))
        return True

    def clear_flags(self, flags: Tensor) -> None:
        """Clear the stored elements in a tensor that has one flag for each element, and forget the stores."""
        stores: defaultdict[_Layout, list[tuple[int, Any]]] = defaultdict(list)
        for _ in range(len(self._stores)):
            shape, strides, offset, index = self._stores.popleft()
            stores[shape, strides].append((offset, index))
        for (shape, strides), entries in stores.items():
            rows, wholes, length = [], [], shape[0] if shape else 0
            for offset, index in entries:
                if type(index) is int:
                    if -length <= index < length:
                        rows.append(offset + index % length * strides[0])
                elif index is ...:
                    wholes.append(offset)
                else:
                    with suppress(IndexError, ValueError):  # as the store itself has failed
                        flags.as_strided(shape, strides, offset)[index] = False
            _clear_at(flags, rows, shape[1:], strides[1:])
            _clear_at(flags, wholes, shape, strides)


def _is_basic(index: Any) -> bool:
    for item in index if type(index) is tuple else (index,):
        if type(item) is slice:
            if not {type(item.start), type(item.stop), type(item.step)} <= _BOUNDS:
                return False
        elif type(item) not in _BOUNDS and item is not ...:
            return False
    return True


def _clear_at(flags: Tensor, offsets: list[int], shape: tuple[int, ...], strides: tuple[int, ...]) -> None:
    """Clear a view of this shape at each offset. A run of offsets with one step takes a single operation."""
    start = 0
    while start < len(offsets):
        end, step = start + 1, max(offsets[start + 1] - offsets[start], 0) if start + 1 < len(offsets) else 0
        while end < len(offsets) and offsets[end] - offsets[end - 1] == step:
            end += 1
        flags.as_strided((end - start, *shape), (step, *strides), offsets[start]).fill_(False)
        start = end
