"""One copy for each version of a tensor, however often it is saved and however many blocks end meanwhile.

Nothing counts the writes through `.data` or NumPy between two blocks, so a copy is used again only if a comparison
finds it the same to the bit. The address only says which copy to compare. Nobody may write to a shared copy.
"""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Hashable

import torch
from torch import Tensor

from torchsan.trace.devices import PendingFlag, is_capturing
from torchsan.trace.storage_records import address_of, sparse_parts_of, take_memory_of
from torchsan.undo.copies import are_identical, copy_of, differ_in_any_bit

_newest: weakref.WeakValueDictionary[Hashable, Tensor] = weakref.WeakValueDictionary()
_pending: deque[tuple[PendingFlag, weakref.ref[Tensor], weakref.ref[Tensor]]] = deque()
"""Comparisons that a device has yet to finish, each with the new copy and the older one."""


def shared_copy_of(tensor: Tensor) -> Tensor:
    """As `copy_of`, for a strided or sparse tensor. The caller holds the journal's lock, and is `unobserved`."""
    if is_capturing(tensor.device):  # each replay must make its own
        return copy_of(tensor)
    key = _key_of(tensor)
    older = _newest.get(key)
    if older is not None and not PendingFlag.is_supported(tensor.device):
        if all(map(are_identical, _parts(older), _parts(tensor))):
            return older
        older = None
    _free_duplicates()
    copy = _newest[key] = copy_of(tensor).detach()  # the base of a view would keep a duplicate's memory
    if older is not None:  # not to wait for the device, the new copy is given up later
        differs = torch.stack(list(map(differ_in_any_bit, _parts(older), _parts(copy)))).any()
        _pending.append((PendingFlag(differs), weakref.ref(copy), weakref.ref(older)))
    return copy


def _parts(tensor: Tensor) -> list[Tensor]:
    return sparse_parts_of(tensor) or [tensor]


def _key_of(tensor: Tensor) -> Hashable:
    views = tuple((address_of(each), each.dtype, each.shape, each.stride()) for each in _parts(tensor))
    is_coalesced = tensor.is_sparse and tensor.is_coalesced()
    # Within one stream, the older copy is complete before anything that would have used the new one.
    stream = torch.accelerator.current_stream(tensor.device) if PendingFlag.is_supported(tensor.device) else None
    return views, tensor.shape, tensor.layout, is_coalesced, tensor.is_conj(), tensor.is_neg(), tensor.device, stream


def _free_duplicates() -> None:
    while _pending and _pending[0][0].is_ready():
        differs, copy, older = _pending.popleft()
        if (duplicate := copy()) is not None and (kept := older()) is not None and not differs.wait():
            take_memory_of(duplicate, kept)
