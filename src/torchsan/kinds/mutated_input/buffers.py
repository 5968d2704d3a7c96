"""Remembers which tensors were made to be filled."""

from __future__ import annotations

from torch import Tensor

from torchsan.checks.base import Check
from torchsan.checks.calls import ALLOCATING, is_uninitialized
from torchsan.trace.events import Call
from torchsan.trace.storage_records import StorageRecord, existing_record, record_of

_FILLING = frozenset({"zeros", "zeros_like", "new_zeros", "full", "full_like", "new_full"})
_MOVING = frozenset({"to", "cuda"})


class Buffers(Check):
    """Marks the storages that come from `zeros`, `empty` or `full`: caches, counters and sums. It reports nothing."""

    after_call_names = _FILLING | ALLOCATING | _MOVING

    def after_call(self, call: Call) -> None:
        if not isinstance(call.result, Tensor):
            return
        if call.name in _MOVING:
            is_buffer = call.result is not call.receiver and self.has(existing_record(call.receiver))
        else:
            is_buffer = call.name in _FILLING or is_uninitialized(call)
        if is_buffer and (record := record_of(call.result)) is not None:
            record.listener_state[self] = True

    def has(self, record: StorageRecord | None) -> bool:
        return record is not None and self in record.listener_state
