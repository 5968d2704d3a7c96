"""Keeps the saved values of one storage through writes, in the least room: a log of old values, or copies."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator
from itertools import islice

from torch import Tensor

from torchsan.regions.overlap import overlaps
from torchsan.regions.region import Region
from torchsan.trace import bus
from torchsan.trace.devices import Streams
from torchsan.trace.private import tensors_on
from torchsan.trace.sites import CallSite
from torchsan.trace.storage_records import StorageRecord, ViewSpec, bytes_of
from torchsan.trace.writes import Write
from torchsan.undo.copies import copy_of, copy_size, laid_out
from torchsan.undo.log import Entry, Link, RollbackCopy
from torchsan.undo.save import Cause, Save
from torchsan.undo.shared_copies import shared_copy_of
from torchsan.undo.versions import Counter, missed_a_write

ENTRY_OVERHEAD = 512
"""Roughly the bytes of an entry's Python objects."""
ROLLBACK_RATIO = 8
"""Undoing takes a copy of the whole storage, so saves that are this much smaller are copied instead."""

MISSED = "its version moved through a write that torchsan did not see, from another thread or from foreign code"

_LONGEST_SEARCH = 16
_NOWHERE = Link()


class Journal:
    """Lives as long as one of its saves does. Its methods expect to run `unobserved`."""

    is_private = False
    """Its storage is our own copy, which only backward can reach."""
    streams: Streams | None = None
    """Set on a device that has streams."""
    _shadow: RollbackCopy | None = None
    _private_bytes: Tensor | None = None

    def __init__(self, record: StorageRecord) -> None:
        self.record = record
        self.tail = Link()
        self._saves: dict[weakref.ref[Save], None] = {}

    def add(self, save: Save) -> None:
        save.journal, save.cursor, save.record = self, self.tail, self.record
        save.writes_before = self.record.writes
        if self.streams is not None:
            save.streams = self.streams
            if save.block:
                self.streams.add_current()
        self._saves[weakref.ref(save, self._saves.pop)] = None

    def live(self, *, oldest_first: bool = False, most: int | None = None) -> Iterator[Save]:
        while True:
            try:
                references = list(islice(self._saves if oldest_first else reversed(self._saves), most))
            except RecursionError:
                raise
            except RuntimeError:  # a save has died just now, in another thread or in the garbage collector
                continue
            return (save for reference in references if (save := reference()) is not None)

    def keep(self, write: Write, moving: Counter | None) -> tuple[Cause | None, list[Save]]:
        """Log what the write destroys, or copy the saves that it touches, whichever is smaller.

        Unprotected saves whose version is `moving` need neither: to unpack them is now an error. Those that were
        copied are returned, to be retired if the write does change them.
        """
        nbytes = write.count * write.view_spec.region.itemsize + (write.selection.nbytes if write.selection else 0)
        saves = list(self.live(oldest_first=True, most=1))
        logged = self.tail.logged - saves[0].cursor.logged if saves else 0
        limit = max(logged + nbytes + ENTRY_OVERHEAD, write.target.untyped_storage().nbytes() // ROLLBACK_RATIO)
        touched: list[Save] = []
        doomed: list[Save] = []
        copies: set[tuple[Region, int]] = set()
        size = 0
        for save in self.live():
            if not write.touches(save.region):
                continue
            if save.lent or (moving is not None and save.counter is moving and not save.block):
                doomed.append(save)
                continue
            if not save.block and not write.may_sync:
                continue  # nobody may look at a copy
            touched.append(save)
            if save.snapshot is None and (save.region, save.cursor.position) not in copies:
                copies.add((save.region, save.cursor.position))
                size += copy_size(save.region)
            if size > limit:
                break
        if not touched and not doomed:
            return None, []
        cause = Cause.of(write)
        cause.moves_version = moving is not None
        for save in doomed:
            save.cause, save.snapshot = cause, None
            self.drop(save)
        charge(touched, cause.site, nbytes if size > limit else size)
        if size > limit:
            self.log(Entry.before(write, cause), nbytes)
            return cause, []
        self.snapshot(touched)
        self.retire([save for save in touched if save.block], cause)
        return cause, [save for save in touched if not save.block]

    def log(self, entry: Entry, nbytes: int) -> None:
        self.tail = self.tail.append(entry, nbytes + ENTRY_OVERHEAD)

    def cause_for(self, save: Save) -> Cause | None:
        """The first logged write that changed it."""
        entries = (entry for entry in save.cursor.entries() if not entry.cause.is_idle)
        return next((entry.cause for entry in entries if entry.touches(save.region)), None)

    def may_have_changed(self, save: Save) -> bool:
        """Rolling back does no harm, and is quicker than searching a long log."""
        entries = enumerate(save.cursor.entries())
        return any(at == _LONGEST_SEARCH or overlaps(entry.view_spec.region, save.region) for at, entry in entries)

    def recall(self, save: Save) -> Tensor:
        """The values as they were saved."""
        if save.snapshot is not None:
            return save.snapshot
        storage = self.record.storage() if self._private_bytes is None else self._private_bytes.untyped_storage()
        if storage is None:
            raise ReferenceError("the saved memory has been freed")
        if not self.may_have_changed(save):
            values = save.view_spec.on(bytes_of(storage))
            # Backward may write to what it is given, and other journals may share the private copy.
            return laid_out(values, save.region, at_any_price=True) if self.is_private else values
        shadow = self._shadow
        if shadow is None or shadow.position < save.cursor.position or not shadow.is_intact:
            shadow = self._shadow = None  # free the old one first
            shadow = RollbackCopy(storage, self.tail.position)
        self._shadow = shadow.rolled_back_to(save.cursor, save.streams)
        return save.view_spec.on(self._shadow.data)

    def snapshot_new(self, save: Save, tensor: Tensor) -> None:
        """For a new save of memory that others can write unseen. A loop saves the same values again and again."""
        if self.streams is not None:
            self.streams.add_current()
        save.snapshot = shared_copy_of(tensor)

    def snapshot(self, saves: Iterable[Save], *, may_share: bool = False) -> int:
        """Copy the values of these saves, and say how many bytes that took.

        `may_share` looks for an older copy first, which is worth it where no write is about to change them.
        """
        copies: dict[tuple[ViewSpec, int], Tensor] = {}
        for save in sorted(saves, key=lambda save: -save.cursor.position):
            if save.snapshot is not None or save.lent:
                continue
            if save.block and missed_a_write(save):
                self.lose(save, MISSED)
                continue
            moment = save.view_spec, save.cursor.position
            if moment not in copies:
                copies[moment] = (shared_copy_of if may_share else copy_of)(self.recall(save))
            save.snapshot = copies[moment]
        self._shadow = None
        return sum(copy_size(view_spec.region) for view_spec, _ in copies)

    def retire(self, saves: list[Save], cause: Cause | None) -> None:
        """Copy these saves, after which no write concerns them."""
        self.snapshot(saves)
        for save in saves:
            if save.journal is self:
                save.cause = (self.cause_for(save) if bus.subscribers else None) or cause
                self.drop(save)
            if save.block:
                save.tensor = save.original = save.counter = None

    def evacuate(self, saves: list[Save]) -> None:
        """Put these saves where no write can reach them, at the cost of at most one copy of the storage."""
        is_held, storage = self.record.is_storage_held(), self.record.storage()
        if storage is None or (not is_held and tensors_on(storage) <= sum(save.tensor is not None for save in saves)):
            return  # nothing but the graph has it
        copies = {(save.region, save.cursor.position) for save in saves if save.snapshot is None}
        if sum(copy_size(region) for region, _ in copies) <= storage.nbytes():
            self.snapshot(saves, may_share=True)
            self.retire(saves, None)
            return
        self.retire([save for save in saves if save.snapshot is not None or missed_a_write(save)], None)
        saves = [save for save in saves if save.journal is self]
        if saves:
            self._move(saves, shared_copy_of(bytes_of(storage)))

    def _move(self, saves: list[Save], private: Tensor) -> None:
        journal = Journal(StorageRecord(private.untyped_storage()))
        journal._private_bytes, journal.is_private = private, True
        start = min((save.cursor for save in saves), key=lambda link: link.position)
        journal.tail = Link(start.position)
        links = [journal.tail]
        for entry in start.entries():
            journal.log(entry, 0)
            links.append(journal.tail)
        for save in saves:
            cursor = links[save.cursor.position - start.position]
            self.drop(save)
            save.journal, save.cursor, save.tensor, save.original, save.counter = journal, cursor, None, None, None

    def lose(self, save: Save, reason: str) -> None:
        save.lost = reason
        self.drop(save)

    def drop(self, save: Save) -> None:
        self._saves.pop(weakref.ref(save), None)
        save.journal = save.live_save_token = None
        save.home = None if save.block or save.counter is None else self
        save.cursor = _NOWHERE


def charge(saves: list[Save], site: CallSite, nbytes: int) -> None:
    if block := next((save.block for save in saves if save.block), None):
        block.charge(site, nbytes)
