"""Decides whether anyone needs to know of a write, and emits its events in their order. This runs for every write."""

from __future__ import annotations

import torch
from torch import Tensor

from torchsan.trace import listeners
from torchsan.trace.listeners import BEFORE_ANY_WRITE
from torchsan.trace.private import is_untouched, unobserved, version_of
from torchsan.trace.storage_records import StorageRecord, existing_record, is_strided, parts_of, record_of
from torchsan.trace.writes import Write


def counts_unwatched(tensor: Tensor) -> bool:
    """Whether a write to it surely has no audience, as with an operator's own temporaries. If so, it is counted."""
    if BEFORE_ANY_WRITE.audience:
        return False
    if is_untouched(tensor):
        return True
    record = existing_record(tensor)
    if record is None or record.write_listeners or record.guard() is not None or record.shares_version_with:
        return False
    if is_strided(tensor):
        record.writes += 1
        return True
    return False


def watched_parts(tensor: Tensor) -> list[tuple[Tensor, StorageRecord]]:
    """The plain tensors that a write to this one changes, less those whose writes need only be counted."""
    if counts_unwatched(tensor):
        return []
    record = existing_record(tensor)
    if record is not None and is_strided(tensor):
        return [(tensor, record)]
    if type(tensor) is Tensor and record is None and tensor.layout is torch.strided:
        parts = [tensor] if BEFORE_ANY_WRITE.audience else []
    else:
        with unobserved():
            parts = parts_of(tensor)
    find = record_of if BEFORE_ANY_WRITE.audience else existing_record
    return [(part, record) for part in parts if (record := find(part)) is not None]


def emit_before_write(write: Write) -> None:
    """`frozen` comes first, since it may refuse the write. The guard then keeps old values before any check runs."""
    record = write.record
    if BEFORE_ANY_WRITE.audience:
        BEFORE_ANY_WRITE.emit(write)
    listeners.GUARD_BEFORE_WRITE.emit(record, write)
    if not write.only_reshapes:
        record.writes += 1
        if record.write_listeners:
            listeners.BEFORE_WRITE.emit_to(tuple(record.write_listeners), write)


def emit_after_write(write: Write, version_moves_later: bool) -> None:
    """Tell the guards how far the write has moved its target's version, or is about to."""
    record = write.record
    moves = version_of(write.target) - write.version + version_moves_later
    listeners.GUARD_AFTER_WRITE.emit(record, write, moves)
    if record.shares_version_with:
        for other in list(record.shares_version_with):
            if other is not record:
                listeners.GUARD_VERSION_MOVED.emit(other, write.target, moves + write.moved_version_first)
