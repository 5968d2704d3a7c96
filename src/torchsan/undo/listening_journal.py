"""Turns each thing that can happen to a storage into what its journal must do beforehand."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Concatenate, ParamSpec

from torch import Tensor

from torchsan.regions.overlap import contains, overlaps
from torchsan.regions.region import Region
from torchsan.trace import bus, faults
from torchsan.trace.devices import Streams, journal_syncs
from torchsan.trace.listeners import Guard
from torchsan.trace.locking import lock
from torchsan.trace.private import sequence_number, unobserved
from torchsan.trace.sites import here
from torchsan.trace.storage_records import StorageRecord, ViewSpec, bytes_of, existing_record
from torchsan.trace.writes import Write
from torchsan.undo.blocks import ProtectedBlock
from torchsan.undo.copies import are_identical, fingerprint_of
from torchsan.undo.journal import MISSED, Journal, charge
from torchsan.undo.log import Cause, Entry
from torchsan.undo.save import DelegatedSave, ProtectedSave, Save
from torchsan.undo.saved_regions import SavedRegions
from torchsan.undo.versions import VersionCounter, VersionCounters

LARGEST_COPY_FOR_RESIZE = 2**20
"""How many bytes are copied, for the length of one operator, in case it resizes its target."""
RESIZED = "an operator resized a target of the wrong shape over it"

P = ParamSpec("P")
_Handler = Callable[Concatenate["ListeningJournal", P], None]


def _handler(method: _Handler[P]) -> _Handler[P]:
    """Runs a method under the lock, untraced. If it fails, the program goes on, and the saves are lost, not wrong."""

    @wraps(method)
    def handle(self: ListeningJournal, /, *args: P.args, **kwargs: P.kwargs) -> None:
        with lock, unobserved():
            try:
                self._index_new_saves()
                if self.streams is None:
                    method(self, *args, **kwargs)
                else:
                    with self.streams.in_order():
                        method(self, *args, **kwargs)
            except Exception as error:
                faults.report(error)
                for save in list(self.live()):
                    save.lose(f"keeping it failed with {type(error).__name__}: {error}")

    return handle


def _was_resized(target: Tensor, region: Region) -> bool:
    """Whether an operator has resized its target over other elements."""
    now = Region.of(target)
    return now != region and not contains(region, now)


class _PendingWrite:
    """What the journal carries from before a write to after it."""

    region: Region | None = None
    """The target's region before the write."""
    counter: VersionCounter | None = None
    own_save: Save | None = None
    """The save that the writing operator has just made of its target."""
    beyond: tuple[ViewSpec, Tensor] | None = None
    """The bytes from the target's start to the storage's end, in case the operator resizes its target."""
    cause: Cause | None = None
    entry: Entry | None = None
    """The entry that was logged for the write, while only watching."""
    copied: Sequence[Save] = ()
    """The watched saves that were copied for it."""


class ListeningJournal(Journal, Guard):
    """The journal of a storage that the program can reach. The tracer calls it for each write, export or release.

    Most storages are never written, so what finds the saves that a write touches is set up only at the first event.
    """

    _saved_regions: SavedRegions
    _new_saves: dict[weakref.ref[Save], None]
    """The saves since the last event, oldest first."""
    _is_set_up = False
    _is_protecting = False
    _newest_at = -1
    """The number of the next autograd node, when the newest save was made."""

    @staticmethod
    def track(record: StorageRecord, save: Save, tensor: Tensor) -> ListeningJournal:
        """Add a save to the journal of its storage. This runs for every save, so it does as little as it can."""
        with lock:
            journal: ListeningJournal | None = record.guard()
            if journal is None:
                journal = ListeningJournal(record)
                record.guard = weakref.ref(journal)
                if not tensor.is_cpu:
                    journal.streams = Streams.of(tensor.device)
            save.join_journal(journal)
            journal._newest_at = sequence_number()
            if journal._is_set_up:
                journal._note_new(save)
            if isinstance(save, ProtectedSave):
                journal._is_protecting = True
                save.block.journals.add(weakref.ref(journal, save.block.journals.discard))
        return journal

    def _note_new(self, save: Save) -> None:
        self._new_saves[weakref.ref(save, self._new_saves.pop)] = None

    def _index_new_saves(self) -> None:
        """Add the saves since the last event to the regions and counters. Start anew if most regions are stale."""
        if self._is_set_up and self._saved_regions.pieces <= 2 * len(self.saves) + 8:
            saves = [save for each in list(self._new_saves) if (save := each()) is not None and save.history is self]
        else:
            saves, self._saved_regions = list(self.live(oldest_first=True)), SavedRegions()
        if not self._is_set_up:
            self._counters, self._new_saves, self._is_set_up = VersionCounters(), {}, True
        self._new_saves.clear()
        storage = self.record.storage()
        for save in saves:
            save.follow_counter(self._counters)
            self._saved_regions.add(save.region, storage.nbytes() if storage is not None else 0)

    def before_write(self, write: Write) -> None:
        write.pending = _PendingWrite()
        if write.is_bookkeeping and not self._is_set_up and len(self.saves) == 1:
            # Every batch norm comes here, having saved its statistics just now, so spare it the set-up.
            save = next(self.live(), None)
            is_own = write.fills_own_save and self._newest_at == sequence_number()
            if save and is_own and save.is_unmodified and not isinstance(save, DelegatedSave):
                save.mark_as_bookkeeping()
                write.pending = None
                return
        self._before_write(write)

    @_handler
    def _before_write(self, write: Write) -> None:
        write.pending.region = write.view_spec.region
        if write.fills_own_save and self._newest_at == sequence_number():
            self._set_own_save_aside(write)
        if write.is_bookkeeping and not self._is_protecting:
            return
        counter = write.pending.counter = self._counters.of(write.target)
        if counter and write.moved_version_first:
            counter.moved(1)
        cause, tail = None, self.tail
        if not write.copies_itself and self._saved_regions.may_be_touched_by(write):
            cause, write.pending.copied = self.keep(write, counter if write.moves_version else None)
            write.pending.cause, write.pending.entry = cause, None if self._is_protecting else tail.entry
        if counter and bus.subscribers and write.moves_version:
            counter.last_cause = cause or Cause.of(write, with_elements=False)
        if write.may_resize and self._is_protecting:
            self._copy_in_case_of_resize(write)

    def _set_own_save_aside(self, write: Write) -> None:
        """Backward wants these values as the write will leave them, so the save begins afterwards."""
        own = next((save for save in self.live() if save.region == Region.of(write.target)), None)
        if own is not None and own.cursor is self.tail:
            self.saves.pop(weakref.ref(own))
            own.mark_as_bookkeeping()
            write.pending.own_save = own

    def _copy_in_case_of_resize(self, write: Write) -> None:
        data, first = bytes_of(write.target.untyped_storage()), write.view_spec.region.span[0]
        beyond = Region(first, (len(data) - first,), (1,), 1)
        if 0 < beyond.numel <= LARGEST_COPY_FOR_RESIZE and not contains(write.view_spec.region, beyond):
            write.pending.beyond = ViewSpec(beyond, data.dtype), data[first:].clone()

    def after_write(self, write: Write, version_moves: int) -> None:
        pending: _PendingWrite | None = write.pending
        if pending is None or pending.region is None:
            return
        if pending.counter is not None:
            pending.counter.moved(version_moves)
        if pending.own_save is not None or (not write.only_reshapes and _was_resized(write.target, pending.region)):
            self._after_write(write, pending)
        elif pending.copied or pending.entry:
            self._retire_if_changed(write, pending)

    @_handler
    def _retire_if_changed(self, write: Write, pending: _PendingWrite) -> None:
        """A write that left the values as they were is not to blame, so its saves stay for the next one."""
        if write.is_compiled:  # which has yet to run
            self.retire(pending.copied, pending.cause)
            return
        data = bytes_of(write.target.untyped_storage())
        if pending.entry is not None:
            pending.entry.cause.changed_nothing = pending.entry.is_still_there(data)
        pairs = ((save, save.view_spec.on(data)) for save in pending.copied)
        changed = [save for save, now in pairs if save.snapshot is None or not are_identical(save.snapshot, now)]
        self.retire(changed, pending.cause)

    @_handler
    def _after_write(self, write: Write, pending: _PendingWrite) -> None:
        """The operator has filled its own save, or else it has resized its target."""
        if (own := pending.own_save) is not None:
            own.join_journal(self)
            self._note_new(own)
            own.refresh_copy(write.target)
        elif pending.beyond is not None:
            self.log(Entry(*pending.beyond, Cause.of(write)), pending.beyond[1].nbytes)
        else:
            for save in list(self.live()):
                is_kept = save.snapshot is not None or contains(write.view_spec.region, save.region)
                if not is_kept and overlaps(Region.of(write.target), save.region):
                    save.lose(RESIZED, save.logged_cause() or Cause.of(write))

    @_handler
    def version_moved(self, tensor: Tensor, moves: int) -> None:
        """A write to another storage has moved the version, since the tensor took its counter along."""
        if counter := self._counters.of(tensor):
            counter.moved(moves)

    @_handler
    def marked_dirty(self, tensor: Tensor) -> None:
        """A custom Function's result will move the version once more. A traced write in it explains that move."""
        if counter := self._counters.of(tensor):
            counter.marked_dirty()

    @_handler
    def before_export(self) -> None:
        """Untraced code is about to get the memory, so copy the saves."""
        saves = [save for save in self.live() if save.snapshot is None]
        saves = saves if saves and self._may_compare() else [save for save in saves if save.is_protected]
        if saves:
            charge(saves, here(), self.snapshot(saves, may_share=True))

    def _may_compare(self) -> bool:
        """Whether a copy that is made now for a report may be compared later, which on a device means waiting."""
        storage = self.record.storage()
        return storage is not None and journal_syncs.allows(storage.device, here().instruction)

    @_handler
    def before_rebinding(self, tensor: Tensor, new: Tensor | None) -> None:
        """From now on, writes to other memory move this tensor's version, and plain backward reads that memory."""
        for save in list(self.live()):
            if save.program_tensor() is tensor and (save.is_protected or self._may_compare()):
                save.keep_fingerprint(fingerprint_of(self.recall(save)))  # a copy would undo sharding
                save.abandon(Cause(here(), ".data ="))
        counter = self._counters.of(tensor)
        saves = [it for it in self.live() if it.tensor is tensor or (it.is_protected and it.counter is counter)]
        if not saves or counter is None:
            return
        cause = Cause(here(), ".data =")
        if not self._may_compare():
            for save in [save for save in saves if not save.is_protected]:
                saves.remove(save)
                save.leave_journal()
        is_moving_away = new is not None and existing_record(new) is not self.record
        for save in saves:
            if is_moving_away and not save.is_protected and not save.may_be_overwritten():
                save.keep_copy(self.recall(save))  # an alias will do, to compare the new values with
        charge(saves, cause.site, self.snapshot(saves))
        self.retire(saves, cause)

    @_handler
    def before_release(self) -> None:
        """Sharded training frees a storage and refills it before backward. What the refill overwrites is garbage."""
        for save in list(self.live()):
            if save.snapshot is not None or save.may_be_overwritten():
                self.retire([save], None)
            elif save.is_protected and save.has_missed_a_write():
                save.lose(MISSED)
            else:
                if save.is_protected and save.tensor is not None:
                    save.keep_fingerprint(fingerprint_of(save.tensor))
                save.leave_journal()

    def give_up(self, block: ProtectedBlock, reason: str) -> None:
        with lock:
            for save in [save for save in self._saves_of(block) if save.snapshot is None]:
                save.lose(reason)

    @_handler
    def block_ended(self, block: ProtectedBlock) -> None:
        self.evacuate(self._saves_of(block))

    def _saves_of(self, block: ProtectedBlock) -> list[ProtectedSave]:
        return [save for save in self.live() if isinstance(save, ProtectedSave) and save.block is block]
