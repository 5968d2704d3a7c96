"""Tells a storage's journal what to do about each thing that can happen to the storage."""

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
from torchsan.undo.copies import are_identical, copy_of, fingerprint_of
from torchsan.undo.journal import MISSED, Journal, charge
from torchsan.undo.log import Entry
from torchsan.undo.save import Cause, Save
from torchsan.undo.saved_regions import SavedRegions
from torchsan.undo.versions import Counter, Counters, missed_a_write

LARGEST_PRECAUTION = 2**20
"""How many bytes are copied, for the length of one operator, in case it resizes its target."""
RESIZED = "an operator resized a target of the wrong shape over it"

P = ParamSpec("P")
_Handler = Callable[Concatenate["ListeningJournal", P], None]


def _guarding(
    method: Callable[Concatenate[ListeningJournal, P], None],
) -> Callable[Concatenate[ListeningJournal, P], None]:
    """If keeping the values fails, the program goes on, and the saves are lost rather than wrong."""

    @wraps(method)
    def guarded(self: ListeningJournal, /, *args: P.args, **kwargs: P.kwargs) -> None:
        with lock, unobserved():
            try:
                self._admit()
                if self.streams is None:
                    method(self, *args, **kwargs)
                else:
                    with self.streams.in_order():
                        method(self, *args, **kwargs)
            except Exception as error:
                faults.report(error)
                for save in list(self.live()):
                    self.lose(save, f"keeping it failed with {type(error).__name__}: {error}")

    return guarded


def _has_left(target: Tensor, region: Region) -> bool:
    """Whether an operator has resized its target over other elements."""
    now = Region.of(target)
    return now != region and not contains(region, now)


class _Pending:
    """What is carried from before a write to after it."""

    region: Region | None = None
    counter: Counter | None = None
    own_save: Save | None = None
    beyond: tuple[ViewSpec, Tensor] | None = None
    cause: Cause | None = None
    entry: Entry | None = None
    copied: Sequence[Save] = ()


class ListeningJournal(Journal, Guard):
    _saved_regions: SavedRegions
    _fresh: weakref.WeakKeyDictionary[Save, None]
    """The saves since the last event, oldest first."""
    _is_set_up = False
    _is_protecting = False
    _newest_at = -1
    """The number of the next autograd node, when the newest save was made."""

    @staticmethod
    def take(record: StorageRecord, save: Save, tensor: Tensor) -> ListeningJournal:
        """Runs for every save, so all that can wait for a write does."""
        with lock:
            guard: ListeningJournal | None = record.guard()
            if guard is None:
                guard = ListeningJournal(record)
                record.guard = weakref.ref(guard)
                if not tensor.is_cpu:
                    guard.streams = Streams.of(tensor.device)
            guard.add(save)
            guard._newest_at = sequence_number()
            if guard._is_set_up:
                guard._fresh[save] = None
            if save.block:
                guard._is_protecting = True
                save.block.guards.add(weakref.ref(guard, save.block.guards.discard))
        return guard

    def _admit(self) -> None:
        """Take in the saves that were made since the last event."""
        if self._is_set_up and self._saved_regions.pieces <= 2 * len(self._saves) + 8:
            saves = [save for save in self._fresh if save.journal is self]
        else:
            saves, self._saved_regions = list(self.live(oldest_first=True)), SavedRegions()
        if not self._is_set_up:
            self._counters, self._fresh, self._is_set_up = Counters(), weakref.WeakKeyDictionary(), True
        self._fresh.clear()
        storage = self.record.storage()
        for save in saves:
            self._counters.enrol(save)
            self._saved_regions.add(save.region, storage.nbytes() if storage is not None else 0)

    def before_write(self, write: Write) -> None:
        write.pending = _Pending()
        if write.is_bookkeeping and not self._is_set_up and len(self._saves) == 1:
            # Every batch norm comes here, having saved its statistics just now, so spare it the set-up.
            save = next(self.live(), None)
            if (
                save
                and write.fills_own_save
                and self._newest_at == sequence_number()
                and save.is_unmodified
                and not save.lent
            ):
                save.is_bookkeeping = True
                write.pending = None
                return
        self._before_write(write)

    @_guarding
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
            self._take_precaution(write)

    def _set_own_save_aside(self, write: Write) -> None:
        """Backward wants these values as the write will leave them, so the save begins afterwards."""
        own = next((save for save in self.live() if save.region == Region.of(write.target)), None)
        if own is not None and own.cursor is self.tail:
            self._saves.pop(weakref.ref(own))
            own.is_bookkeeping = True
            write.pending.own_save = own

    def _take_precaution(self, write: Write) -> None:
        data, first = bytes_of(write.target.untyped_storage()), write.view_spec.region.span[0]
        beyond = Region(first, (len(data) - first,), (1,), 1)
        if 0 < beyond.numel <= LARGEST_PRECAUTION and not contains(write.view_spec.region, beyond):
            write.pending.beyond = ViewSpec(beyond, data.dtype), data[first:].clone()

    def after_write(self, write: Write, version_moves: int) -> None:
        pending: _Pending | None = write.pending
        if pending is None or pending.region is None:
            return
        if pending.counter is not None:
            pending.counter.moved(version_moves)
        if pending.own_save is not None or (not write.only_reshapes and _has_left(write.target, pending.region)):
            self._after_write(write, pending)
        elif pending.copied or pending.entry:
            self._judge(write, pending)

    @_guarding
    def _judge(self, write: Write, pending: _Pending) -> None:
        """A write that left the values as they were is not the one to blame."""
        if write.is_compiled:  # which has yet to run
            self.retire(list(pending.copied), pending.cause)
            return
        data = bytes_of(write.target.untyped_storage())
        if pending.entry is not None:
            pending.entry.cause.is_idle = pending.entry.is_still_there(data)
        then_and_now = ((save, save.snapshot, save.view_spec.on(data)) for save in pending.copied)
        self.retire(
            [save for save, then, now in then_and_now if then is None or not are_identical(then, now)], pending.cause
        )

    @_guarding
    def _after_write(self, write: Write, pending: _Pending) -> None:
        if (own := pending.own_save) is not None:
            self.add(own)
            self._fresh[own] = None
            if own.snapshot is not None:
                own.snapshot = copy_of(write.target)
            if own.lent is not None and (storage := own.lent[0].storage()) is not None:
                own.lent[1].on(bytes_of(storage)).copy_(write.target)
        elif pending.beyond is not None:
            self.log(Entry(*pending.beyond, Cause.of(write)), pending.beyond[1].nbytes)
        else:
            for save in list(self.live()):
                is_kept = save.snapshot is not None or contains(write.view_spec.region, save.region)
                if not is_kept and overlaps(Region.of(write.target), save.region):
                    save.cause = self.cause_for(save) or Cause.of(write)
                    self.lose(save, RESIZED)

    @_guarding
    def version_moved(self, tensor: Tensor, moves: int) -> None:
        """Through a write to another storage."""
        if counter := self._counters.of(tensor):
            counter.moved(moves)

    @_guarding
    def marked_dirty(self, tensor: Tensor) -> None:
        """A custom Function's result will move the version once more. That is no news if we saw its write."""
        if counter := self._counters.of(tensor):
            counter.marked_dirty()

    @_guarding
    def before_export(self) -> None:
        saves = [save for save in self.live() if save.snapshot is None]
        saves = saves if saves and self._may_compare() else [save for save in saves if save.block]
        if saves:
            charge(saves, here(), self.snapshot(saves, may_share=True))

    def _may_compare(self) -> bool:
        """Whether a copy that is made now for a report may be compared later, which on a device means waiting."""
        storage = self.record.storage()
        return storage is not None and journal_syncs.allows(storage.device, here().instruction)

    @_guarding
    def before_rebinding(self, tensor: Tensor, new: Tensor | None) -> None:
        """From now on, writes to other memory move this tensor's version, and plain backward reads that memory."""
        for save in list(self.live()):
            if save.holder() is tensor and (save.block or self._may_compare()):
                save.rebound = fingerprint_of(self.recall(save))  # a copy would undo sharding
                save.cause, save.snapshot = Cause(here(), ".data ="), None
                self.drop(save)
        counter = self._counters.of(tensor)
        saves = [each for each in self.live() if each.tensor is tensor or (each.block and counter is each.counter)]
        if not saves or counter is None:
            return
        cause = Cause(here(), ".data =")
        if not self._may_compare():
            for save in [save for save in saves if not save.block]:
                saves.remove(save)
                self.drop(save)
        for save in saves:
            if (
                not save.block
                and not self.may_have_changed(save)
                and new is not None
                and existing_record(new) is not self.record
            ):
                save.snapshot = self.recall(save)  # an alias will do, to compare the new values with
        charge(saves, cause.site, self.snapshot(saves))
        self.retire(saves, cause)

    @_guarding
    def before_release(self) -> None:
        """Sharded training frees a storage and refills it before backward. What the refill overwrites is garbage."""
        for save in list(self.live()):
            if save.snapshot is not None or self.may_have_changed(save):
                self.retire([save], None)
            elif save.block and missed_a_write(save):
                self.lose(save, MISSED)
            else:
                if save.block and save.tensor is not None:
                    save.fingerprint = fingerprint_of(save.tensor)
                self.drop(save)

    def give_up(self, block: ProtectedBlock, reason: str) -> None:
        with lock:
            for save in [save for save in self.live() if save.block is block and save.snapshot is None]:
                self.lose(save, reason)

    @_guarding
    def end_of(self, block: ProtectedBlock) -> None:
        self.evacuate([save for save in self.live() if save.block is block])
