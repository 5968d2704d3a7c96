"""The log of the writes to a storage, and how to get back to an earlier moment with it.

A log is a chain of links that point forward in time. A save holds the link that was last when it was made, and nothing
holds the earlier ones, so entries die with the last save that needs them:

    save A       save B          the storage now
      |            |                   |
      0 --entry--> 1 --entry--> 2 --entry--> 3

To give B its values, a copy of the storage is rolled back from 3 to 1. Backward asks for A after B, so
the same copy is then rolled on to 0, unless something still uses it.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from torch import Tensor, UntypedStorage

from torchsan.regions.overlap import contains, overlaps
from torchsan.regions.region import Region
from torchsan.trace import bus
from torchsan.trace.context import HookArgument, hook_argument, running_module
from torchsan.trace.devices import Streams, is_capturing
from torchsan.trace.events import tensors_in
from torchsan.trace.private import backward_id, tensors_on, version_of
from torchsan.trace.selection import Selection
from torchsan.trace.sites import CallSite, frames
from torchsan.trace.storage_records import StorageRecord, ViewSpec, bytes_of, is_exposed, record_of
from torchsan.trace.writes import LARGEST_MASK, Write, written_mask
from torchsan.undo.copies import are_identical, laid_out

_LONGEST_SEARCH = 16

S = TypeVar("S")


@dataclass(slots=True)
class Cause:
    """A summary of one write. Unlike a `Write`, it keeps none of the written memory alive."""

    site: CallSite
    operation: str
    view_spec: ViewSpec | None = None
    selection: Selection | None = None
    module: str | None = None
    is_compiled: bool = False
    moves_version: bool = False
    """Whether it moved the version of the saves that it touched."""
    changed_nothing: bool = False
    """Whether the values that it wrote were there already."""
    is_exact: bool = True
    """False where it was taken to touch a save, since finding out would have meant waiting for a device."""
    backward: int = -1
    """The backward pass that made it, if one did."""
    hook: HookArgument | None = None
    """Where a forward hook that made it got the tensor from."""

    @staticmethod
    def of(write: Write, *, with_elements: bool = True) -> Cause:
        selection = write.selection.kept() if with_elements and write.selection else None
        cause = Cause(write.site, write.operation, write.view_spec, selection, is_compiled=write.is_compiled)
        cause.backward = backward_id()
        if bus.subscribers:
            cause.module = running_module(frames())
            cause.hook = hook_argument(frames(), write.record)
            cause.is_exact = selection is None or write.may_sync
        return cause


class Entry(NamedTuple):
    """The values that one write has overwritten, and the view of the storage that they were in."""

    view_spec: ViewSpec
    old: Tensor
    cause: Cause
    selection: Selection | None = None
    """Which elements of the view `old` holds. None for all, also where to pick some would wait for a device."""

    @staticmethod
    def before(write: Write, cause: Cause) -> Entry:
        view = write.view_spec.on(bytes_of(write.target.untyped_storage()))
        selection = None if cause.selection is None or cause.selection.needs_sync else cause.selection
        return Entry(write.view_spec, selection.of(view) if selection else view.clone(), cause, selection)

    def touches(self, region: Region) -> bool:
        own, selection = self.view_spec.region, self.cause.selection
        size = max(own.span[1], region.span[1]) // own.itemsize
        if not overlaps(own, region):
            return False
        if selection is None or own.itemsize != region.itemsize or contains(region, own) or size > LARGEST_MASK:
            return True
        if not self.cause.is_exact or is_capturing(self.old.device):
            return True
        mask = written_mask(own, selection, size, self.old.device)
        return bool(mask.as_strided(region.shape, region.strides, region.offset).any())

    def is_still_there(self, data: Tensor) -> bool:
        view = self.view_spec.on(data)
        return are_identical(self.old, self.selection.of(view) if self.selection else view)

    def undo(self, data: Tensor) -> None:
        if self.selection:
            self.selection.put(self.view_spec.on(data), self.old)
        else:
            self.view_spec.on(data).copy_(self.old)


class Link:
    """One moment in a log. The last link has no entry; each other has that of the write that followed it."""

    __slots__ = ("entry", "logged", "next", "position")

    def __init__(self, position: int = 0, logged: int = 0) -> None:
        self.position, self.logged = position, logged  # how many entries and bytes came before
        self.entry: Entry | None = None
        self.next: Link | None = None

    def append(self, entry: Entry, nbytes: int) -> Link:
        self.entry, self.next = entry, Link(self.position + 1, self.logged + nbytes)
        return self.next

    def entries(self, until: int | None = None) -> Iterator[Entry]:
        link = self
        while link.entry is not None and link.next is not None and link.position != until:
            yield link.entry
            link = link.next

    def may_overlap(self, region: Region) -> bool:
        """Whether a later write may have touched the region. To roll back is quicker than to search a long log."""
        entries = enumerate(self.entries())
        return any(at == _LONGEST_SEARCH or overlaps(entry.view_spec.region, region) for at, entry in entries)


class RollbackCopy:
    """A copy of a storage as it was at one position of the log."""

    def __init__(self, storage: UntypedStorage, position: int) -> None:
        self.data, self.position = bytes_of(storage).clone(), position
        self._storage = self.data.untyped_storage()
        self._record = record_of(self.data)
        self._stamp = self._current_stamp()

    @property
    def is_intact(self) -> bool:
        """False once a backward has written to the saved tensor that it was given."""
        return self._stamp == self._current_stamp()

    def _current_stamp(self) -> tuple[object, ...]:
        record = self._record
        return version_of(self.data), record and record.writes, record and is_exposed(record, self._storage)

    def rolled_back_to(self, link: Link, streams: Streams | None) -> RollbackCopy:
        if link.position == self.position:
            return self
        copy = RollbackCopy(self._storage, self.position) if tensors_on(self._storage) > 1 else self
        data = bytes_of(copy._storage)  # has a version of its own, so undoing leaves the stamp alone
        for entry in reversed(list(link.entries(until=self.position))):
            if streams:
                streams.record_use(entry.old, *tensors_in(entry.selection and entry.selection.where))
            entry.undo(data)
        copy.position = link.position
        return copy


class StorageHistory(Generic[S]):
    """A storage, and the end of its log of overwritten values. What goes into the log is for `Journal` to decide.

    A save holds its history and one link of the log. `values_at` gets its values from those.
    """

    is_copy = False
    """Whether the storage is our own copy, which only backward can reach."""
    _copied_bytes: Tensor | None = None
    streams: Streams | None = None
    """Set on a device that has streams."""
    _rollback: RollbackCopy | None = None

    def __init__(self, record: StorageRecord) -> None:
        self.record, self.tail = record, Link()
        self.saves: dict[weakref.ref[S], None] = {}
        """The saves that a write may still concern, oldest first."""

    def on_copy(self, data: Tensor, start: Link) -> tuple[StorageHistory[S], list[Link]]:
        """The same history for a copy of the storage's bytes, and its links: for `start`, and for each later one."""
        history: StorageHistory[S] = StorageHistory(StorageRecord(data.untyped_storage()))
        history._copied_bytes, history.is_copy, history.streams = data, True, self.streams
        links = [Link(start.position)]
        for entry in start.entries():
            links.append(links[-1].append(entry, 0))
        history.tail = links[-1]
        return history, links

    def values_at(self, link: Link, view_spec: ViewSpec) -> Tensor:
        """A view of the storage, as it was when this link was the last. The caller is `unobserved`."""
        storage = self.record.storage() if self._copied_bytes is None else self._copied_bytes.untyped_storage()
        if storage is None:
            raise ReferenceError("the saved memory has been freed")
        if not link.may_overlap(view_spec.region):
            values = view_spec.on(bytes_of(storage))
            # Backward may write to what it is given, and other histories may share the copy of the storage.
            return laid_out(values, view_spec.region, at_any_price=True) if self.is_copy else values
        rollback = self._rollback
        if rollback is None or rollback.position < link.position or not rollback.is_intact:
            rollback = self._rollback = None  # free the old one first
            rollback = RollbackCopy(storage, self.tail.position)
        self._rollback = rollback.rolled_back_to(link, self.streams)
        return view_spec.on(self._rollback.data)
