"""The old values of a storage, and how to get back to an earlier moment with them.

A log is a chain of links that point forward in time. A save holds the link that was last when it was made, and nothing
holds the earlier ones, so entries die with the last save that needs them:

    save A       save B          the storage now
      |            |                   |
      0 --entry--> 1 --entry--> 2 --entry--> 3

To give B its values, a copy of the storage, the shadow, is rolled back from 3 to 1. Backward asks for A after B, so
the same shadow is then rolled on to 0, unless something still uses it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor, UntypedStorage

from torchsan.regions.overlap import contains, overlaps
from torchsan.regions.region import Region
from torchsan.trace.devices import Streams, is_capturing
from torchsan.trace.events import tensors_in
from torchsan.trace.private import tensors_on, version_of
from torchsan.trace.selection import Selection
from torchsan.trace.storage_records import ViewSpec, bytes_of, is_exposed, record_of
from torchsan.trace.writes import LARGEST_MASK, Write, written_mask
from torchsan.undo.copies import are_identical
from torchsan.undo.save import Cause


class Entry(NamedTuple):
    view_spec: ViewSpec
    old: Tensor
    cause: Cause
    selection: Selection | None = None
    """Which elements `old` holds. All, where picking some would make the host wait for a device."""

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


class RollbackCopy:
    """A copy of a storage as it was at one position of the log."""

    def __init__(self, storage: UntypedStorage, position: int) -> None:
        self.data = bytes_of(storage).clone()
        self.position = position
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
        shadow = RollbackCopy(self._storage, self.position) if tensors_on(self._storage) > 1 else self
        data = bytes_of(shadow._storage)  # has a version of its own, so undoing leaves the stamp alone
        for entry in reversed(list(link.entries(until=self.position))):
            if streams:
                streams.record_use(entry.old, *tensors_in(entry.selection and entry.selection.where))
            entry.undo(data)
        shadow.position = link.position
        return shadow
