"""Remembers which tensors were made to be filled."""

from __future__ import annotations

from torch import Tensor

from torchsan.checks.base import Check, Reporter
from torchsan.checks.calls import ALLOCATING, is_uninitialized
from torchsan.trace import situations
from torchsan.trace.events import Call
from torchsan.trace.listeners import EVERY_TIME, Interest, Listener
from torchsan.trace.sites import CallSite
from torchsan.trace.storage_records import StorageRecord, existing_record, record_of

_FILLING = frozenset({"zeros", "zeros_like", "new_zeros", "full", "full_like", "new_full"})
_MOVING = frozenset({"to", "cuda"})


class Buffers(Check):
    """Marks the storages that come from `zeros`, `empty` or `full`: caches, counters and sums. It reports nothing."""

    after_call_names = _FILLING | ALLOCATING | _MOVING

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._new_storages = _NewStorages(self)

    def start(self) -> None:
        super().start()
        if self.reporter.follows_gap:
            self._new_storages.subscribe()

    def stop(self) -> None:
        super().stop()
        self._new_storages.unsubscribe()

    def interest_in(self, name: str, site: CallSite) -> Interest | None:
        return Interest(0, situations.COPY) if name in _MOVING else EVERY_TIME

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
        """After a gap, any that is older than the window may be one."""
        return record is not None and bool(record.listener_state.get(self, self.reporter.follows_gap))


class _NewStorages(Listener):
    """Marks each storage that a window sees being made as no buffer, until `Buffers` says otherwise."""

    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers

    def after_any_call(self, call: Call) -> None:
        record = record_of(call.result) if isinstance(call.result, Tensor) and call.name != "grad" else None
        if record is not None and all(existing_record(each) is not record for each in call.tensors()):
            record.listener_state.setdefault(self._buffers, False)

    def on_fault(self, error: Exception) -> None:
        self._buffers.on_fault(error)
