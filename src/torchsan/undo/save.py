"""One tensor saved for backward, and the write that later disturbed it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from torch import Tensor

from torchsan.regions.region import Region
from torchsan.trace import bus, events
from torchsan.trace.context import running_module
from torchsan.trace.devices import Streams
from torchsan.trace.private import backward_id
from torchsan.trace.selection import Selection
from torchsan.trace.sites import CallSite, frames, here
from torchsan.trace.storage_records import StorageRecord, ViewSpec
from torchsan.trace.training import LiveSaveToken, live_save_token
from torchsan.trace.writes import Write

if TYPE_CHECKING:
    from torchsan.undo.blocks import ProtectedBlock
    from torchsan.undo.journal import Journal
    from torchsan.undo.log import Link
    from torchsan.undo.versions import Counter


@dataclass(slots=True)
class Cause:
    """What a report needs to know of a write. It keeps none of the written memory alive."""

    site: CallSite
    operation: str
    view_spec: ViewSpec | None = None
    selection: Selection | None = None
    module: str | None = None
    is_compiled: bool = False
    moves_version: bool = False
    """Whether it moved the version of the saves that it touched."""
    is_idle: bool = False
    """Whether it turned out to change no value."""
    is_exact: bool = True
    """False where it was taken to touch a save, since finding out would have meant waiting for a device."""
    backward: int = -1
    """The backward pass that made it, if one did."""

    @staticmethod
    def of(write: Write, *, with_elements: bool = True) -> Cause:
        selection = write.selection.kept() if with_elements and write.selection else None
        cause = Cause(write.site, write.operation, write.view_spec, selection, is_compiled=write.is_compiled)
        cause.backward = backward_id()
        if bus.subscribers:
            cause.module = running_module(frames())
            cause.is_exact = selection is None or write.may_sync
        return cause


class Save:
    """Its values as they were saved are in the first of these that it has: `snapshot`, `journal`, `tensor`."""

    tensor: Tensor | None = None
    """What plain PyTorch would hand to backward. None where other hooks keep the tensor."""
    original: Tensor | None = None
    """The very object that was saved, where keeping it is safe."""
    output: int | None = None
    """Which of the saving node's results it is; None for an input."""
    is_newest = False
    """Whether its node was the last one made. Decides between input and result where no call was heard."""
    block: ProtectedBlock | None = None
    """Set under `protect`."""

    record: StorageRecord | None = None
    journal: Journal | None = None
    cursor: Link
    writes_before = 0
    """The storage's count of writes at the save."""
    lent: tuple[StorageRecord, ViewSpec] | None = None
    """Where the copy is that other hooks were given. Such a save needs to know of writes, but not to outlast them."""
    outfit: tuple[type[Tensor], dict[str, Any]] | None = None
    """The class and attributes of an original that is not kept."""
    rehooked: tuple[Any, Callable[[Any], Tensor]] | None = None
    """What hooks that were registered on this one save have packed, and their unpack."""
    home: Journal | None = None
    """Keeps the storage's counters going after the journal has let go of this save."""
    is_bookkeeping = False
    """The saving operator itself writes to it."""
    counter: Counter | None = None
    moves_seen = 0

    snapshot: Tensor | None = None
    streams: Streams | None = None
    """Its journal's, kept after that has let go of it."""
    fingerprint: Tensor | None = None
    tangent: tuple[Tensor, int] | None = None
    """Its forward-mode tangent, and the version of that."""
    holder: Callable[[], Tensor | None] = staticmethod(lambda: None)
    """A weak reference to the program's own object, where backward will read that and not a saved tensor."""
    rebound: Tensor | None = None
    """The fingerprint of the saved values, once that object has been moved to other memory."""
    cause: Cause | None = None
    lost: str | None = None
    """Why the saved values cannot be had."""

    def __init__(self, version: int) -> None:
        call = events.thread.call
        self.version = version
        self.site = call.site if call else here(sys._getframe(2))  # the two below it are ours
        self.operation = call.name if call else None
        self.live_save_token: LiveSaveToken | None = live_save_token()

    @cached_property
    def view_spec(self) -> ViewSpec:
        """First asked for before anything can reshape the tensor."""
        return ViewSpec.of(cast(Tensor, self.tensor))

    @property
    def is_protected(self) -> bool:
        return self.block is not None

    @property
    def region(self) -> Region:
        return self.view_spec.region

    @property
    def is_unmodified(self) -> bool:
        """Whether nothing has happened to it that needs a closer look."""
        if self.journal is None:
            return self.record is None and self.snapshot is None
        return self.cursor.entry is None and self.snapshot is None and not self.journal.is_private
