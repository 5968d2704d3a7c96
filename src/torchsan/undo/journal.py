"""Keeps the saved values of one storage through writes, in the least room: a log of old values, or copies."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from torch import Tensor

from torchsan.regions.region import Region
from torchsan.trace.private import tensors_on
from torchsan.trace.sites import CallSite
from torchsan.trace.storage_records import ViewSpec, bytes_of
from torchsan.trace.writes import Write
from torchsan.undo.copies import copy_of, copy_size
from torchsan.undo.log import Cause, Entry, StorageHistory
from torchsan.undo.save import DelegatedSave, ProtectedSave, Save
from torchsan.undo.shared_copies import shared_copy_of
from torchsan.undo.versions import VersionCounter

ENTRY_OVERHEAD = 512
"""Roughly the bytes of an entry's Python objects."""
ROLLBACK_RATIO = 8
"""Undoing takes a copy of the whole storage, so saves that are this much smaller are copied instead."""

MISSED = "its version moved through a write that torchsan did not see, from another thread or from foreign code"


class Journal(StorageHistory[Save]):
    """Decides for each write whether to log what it overwrites, or to copy the saves that it touches.

    It lives as long as one of its saves does. Its methods expect to run under the lock, and `unobserved`.
    """

    def live(self, *, oldest_first: bool = False, most: int | None = None) -> Iterator[Save]:
        """The saves that are still in this journal, the newest first."""
        while True:
            try:
                references = list(islice(self.saves if oldest_first else reversed(self.saves), most))
            except RecursionError:
                raise
            except RuntimeError:  # a save has died just now, in another thread or in the garbage collector
                continue
            return (save for reference in references if (save := reference()) is not None)

    def keep(self, write: Write, moving: VersionCounter | None) -> tuple[Cause | None, list[Save]]:
        """Log what the write destroys, or copy the saves that it touches, whichever is smaller.

        `moving` is the version counter that the write moves. Watched saves with that counter need neither, since to
        unpack them is now an error. Returns the cause, if any save is touched, and the watched saves that were copied.
        The caller retires those if the write does change them.
        """
        nbytes = write.count * write.view_spec.region.itemsize + (write.selection.nbytes if write.selection else 0)
        saves = list(self.live(oldest_first=True, most=1))
        logged = self.tail.logged - saves[0].cursor.logged if saves else 0
        limit = max(logged + nbytes + ENTRY_OVERHEAD, write.target.untyped_storage().nbytes() // ROLLBACK_RATIO)
        touched: list[Save] = []
        abandoned: list[Save] = []
        copies: set[tuple[Region, int]] = set()
        size = 0
        for save in self.live():
            if not write.touches(save.region):
                continue
            is_invalidated = moving is not None and save.counter is moving and not save.is_protected
            if is_invalidated or isinstance(save, DelegatedSave):
                abandoned.append(save)
                continue
            if not save.is_protected and not write.may_sync:
                continue  # to compare a copy later would wait for the device
            touched.append(save)
            if save.snapshot is None and (save.region, save.cursor.position) not in copies:
                copies.add((save.region, save.cursor.position))
                size += copy_size(save.region)
            if size > limit:
                break
        if not touched and not abandoned:
            return None, []
        cause = Cause.of(write)
        cause.moves_version = moving is not None
        for save in abandoned:
            save.abandon(cause)
        charge(touched, cause.site, nbytes if size > limit else size)
        if size > limit:
            self.log(Entry.before(write, cause), nbytes)
            return cause, []
        self.snapshot(touched)
        self.retire([save for save in touched if save.is_protected], cause)
        return cause, [save for save in touched if not save.is_protected]

    def log(self, entry: Entry, nbytes: int) -> None:
        self.tail = self.tail.append(entry, nbytes + ENTRY_OVERHEAD)

    def recall(self, save: Save) -> Tensor:
        """The values as they were saved."""
        return self.values_at(save.cursor, save.view_spec) if save.snapshot is None else save.snapshot

    def snapshot_new(self, save: Save, tensor: Tensor) -> None:
        """Copy a new save of memory that untraced code can write. A loop may save the same values, so share it."""
        if self.streams is not None:
            self.streams.add_current()
        save.keep_copy(shared_copy_of(tensor))

    def snapshot(self, saves: Iterable[Save], *, may_share: bool = False) -> int:
        """Copy the values of these saves, and say how many bytes that took.

        `may_share` looks for an older copy first, which is worth it where no write is about to change them.
        """
        copies: dict[tuple[ViewSpec, int], Tensor] = {}
        for save in sorted(saves, key=lambda save: -save.cursor.position):
            if save.snapshot is not None or isinstance(save, DelegatedSave):
                continue
            if save.is_protected and save.has_missed_a_write():
                save.lose(MISSED)
                continue
            moment = save.view_spec, save.cursor.position
            if moment not in copies:
                copies[moment] = (shared_copy_of if may_share else copy_of)(self.recall(save))
            save.keep_copy(copies[moment])
        self._rollback = None
        return sum(copy_size(view_spec.region) for view_spec, _ in copies)

    def retire(self, saves: Sequence[Save], cause: Cause | None) -> None:
        """Copy these saves, after which no write concerns them."""
        self.snapshot(saves)
        for save in saves:
            save.retire(cause)

    def evacuate(self, saves: list[ProtectedSave]) -> None:
        """Put these saves where no write can reach them, at the cost of at most one copy of the storage."""
        is_held, storage = self.record.is_storage_held(), self.record.storage()
        if storage is None or (not is_held and tensors_on(storage) <= sum(save.tensor is not None for save in saves)):
            return  # nothing but the graph has it
        copies = {(save.region, save.cursor.position) for save in saves if save.snapshot is None}
        if sum(copy_size(region) for region, _ in copies) <= storage.nbytes():
            self.snapshot(saves, may_share=True)
            self.retire(saves, None)
            return
        self.retire([save for save in saves if save.snapshot is not None or save.has_missed_a_write()], None)
        if saves := [save for save in saves if save.history is self]:
            start = min((save.cursor for save in saves), key=lambda link: link.position)
            history, links = self.on_copy(shared_copy_of(bytes_of(storage)), start)
            for save in saves:
                save.move_to(history, links[save.cursor.position - start.position])


def charge(saves: list[Save], site: CallSite, nbytes: int) -> None:
    """Count these bytes among the costs of the block that protects the saves, if one does."""
    if block := next((save.block for save in saves if isinstance(save, ProtectedSave)), None):
        block.charge(site, nbytes)
