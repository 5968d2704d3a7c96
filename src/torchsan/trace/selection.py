"""The elements that an indexed write picks from its target."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchsan.trace.devices import to_device
from torchsan.trace.events import tensors_in

aten: Any = torch.ops.aten


class Selection(NamedTuple):
    """The elements that an index picks, as functions that work on any tensor of the target's shape.

    `read(view, *where)` gives the picked elements, and `write(view, *where, values)` sets them.
    """

    read: Callable[..., Tensor]
    write: Callable[..., object]
    where: tuple[Any, ...]
    """Its tensors are on the target's device, wherever the program had them."""

    @property
    def device(self) -> torch.device:
        return next(tensors_in(self.where)).device

    @property
    def needs_sync(self) -> bool:
        """Whether using it makes the host wait for a device, as to learn how many elements a mask picks."""
        is_masked = any(each.dtype in (torch.bool, torch.uint8) for each in tensors_in(self.where))
        return self.device.type != "cpu" and (is_masked or self.write is _put)

    def of(self, view: Tensor) -> Tensor:
        return self.read(view, *self.where)

    def put(self, view: Tensor, values: Tensor) -> None:
        self.write(view, *self.where, values)

    def mark(self, mask: Tensor) -> None:
        """Set the picked elements of a boolean tensor of the target's shape."""
        self.put(mask, torch.ones_like(self.of(mask)))

    def kept(self) -> Selection:
        """The same selection, safe from later writes to the index."""
        return self._replace(where=tuple(map(_copied, self.where)))

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in tensors_in(self.where))


def _copied(index: Any) -> Any:
    if isinstance(index, list | tuple):
        return [_copied(each) for each in index]
    return index.detach().clone() if isinstance(index, Tensor) else index


def on_device(index: Any, device: torch.device) -> Any:
    """An index, or a list of them, with its tensors moved from the host."""
    if isinstance(index, list | tuple):
        return [on_device(each, device) for each in index]
    return to_device(index, device) if isinstance(index, Tensor) else index


def _index_copy(view: Tensor, dim: int, index: Tensor, values: Tensor) -> None:
    view.index_copy_(dim, index.long(), values)


def _put(view: Tensor, index: Tensor, values: Tensor) -> None:
    """As `put_`, which deterministic mode refuses."""
    view = view if view.dim() else view[None]
    view.index_put_(torch.unravel_index(index % view.numel(), view.shape), values)


_BY_INDICES = aten.index.Tensor, aten.index_put_.default, ("indices",)
_BY_ROWS = torch.index_select, _index_copy, ("dim", "index")
_BY_SCATTER = torch.gather, Tensor.scatter_, ("dim", "index")
_BY_MASK = torch.masked_select, Tensor.masked_scatter_, ("mask",)

INDEXED_WRITES: dict[str, tuple[Callable[..., Tensor], Callable[..., object], tuple[str, ...]]] = {
    "index_put_": _BY_INDICES,
    "_index_put_impl_": _BY_INDICES,
    "index_add_": _BY_ROWS,
    "index_copy_": _BY_ROWS,
    "index_fill_": _BY_ROWS,
    "index_reduce_": _BY_ROWS,
    "scatter_": _BY_SCATTER,
    "scatter_add_": _BY_SCATTER,
    "scatter_reduce_": _BY_SCATTER,
    "masked_fill_": _BY_MASK,
    "masked_scatter_": _BY_MASK,
    "put_": (torch.take, _put, ("index",)),
}


def selection_of(name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Selection | None:
    """What a call of this in-place operator picks; None if it writes its whole target."""
    if name not in INDEXED_WRITES:
        return None
    read, write, parameters = INDEXED_WRITES[name]
    index = [args[at] if at < len(args) else kwargs[parameter] for at, parameter in enumerate(parameters, 1)]
    if not args[0].is_cpu:
        index = on_device(index, args[0].device)
    if read is torch.index_select:  # which, unlike index_fill_, refuses negative rows
        dim, rows = index
        size = args[0].shape[dim] if args[0].dim() else 1
        index = [dim, torch.where(rows < 0, rows + size, rows)]
    return Selection(read, write, tuple(index))
