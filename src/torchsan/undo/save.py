"""One tensor that was saved for backward, and where its saved values are now.

Watching makes a `WatchedSave`, which gives backward what plain PyTorch would, and keeps old values only to report a
change. `protect` makes a `ProtectedSave`, which gives backward the old values or raises. Around the program's own
saved-tensor hooks it makes a `DelegatedSave`, and gives those hooks a copy.

A new save joins the journal of its storage, which moves it from state to state before each event on that storage:

    state          entered by         when
    UNMODIFIED     join_journal       autograd saves the tensor
    JOURNALED      (the log grows)    a write overlaps it, and to log the overwritten elements is cheaper than a copy
                   move_to            its block ends, and to copy the storage is cheaper than to copy each save
    COPIED         keep_copy          a copy is cheaper, or code that is not traced can reach the memory
    FINGERPRINTED  keep_fingerprint   its storage is freed, or `.data =` moves the object that backward will read
    UNTRACKED      abandon            a write makes it an error to unpack it, or other hooks hold a copy anyway
    HANDED_OVER    hand_over          the program registers hooks on this one save
    LOST           lose, mark_lost    a write was missed, or torchsan failed; `protect` then raises in backward

No save returns to UNMODIFIED. One that no later write concerns leaves the journal, by `retire` if it has a copy.
Other code only reads a save's fields. Once the save is in a journal, that journal changes it under the global lock.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple, cast

from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import Parameter

from torchsan.regions.region import Region
from torchsan.trace import bus, events, hooks, private
from torchsan.trace.devices import Streams
from torchsan.trace.locking import lock
from torchsan.trace.private import is_in_forward_mode, root_of, unobserved, version_of
from torchsan.trace.sites import here
from torchsan.trace.storage_records import StorageRecord, ViewSpec, bytes_of
from torchsan.trace.tensor_refs import TensorRef
from torchsan.trace.training import LiveSaveToken, live_save_token
from torchsan.undo.blocks import ProtectedBlock
from torchsan.undo.copies import copy_of, differences
from torchsan.undo.log import Cause, Link, StorageHistory
from torchsan.undo.versions import VersionCounter, VersionCounters


class State(Enum):
    """Says where the values of a save are, as they were when it was made."""

    UNMODIFIED = auto()
    """They are still in the tensor, as far as the traced writes show."""
    JOURNALED = auto()
    """They can be recovered from `history`."""
    COPIED = auto()
    """They are in `snapshot`."""
    FINGERPRINTED = auto()
    """They were not kept, but `fingerprint` tells whether a tensor holds them."""
    UNTRACKED = auto()
    """They were not kept, since nothing will ask for them."""
    HANDED_OVER = auto()
    """The program's hooks have them, in `packed_by_hooks`."""
    LOST = auto()
    """They cannot be had, and `why_lost` has the reason."""


class PackedByHooks(NamedTuple):
    """The result of a pack hook of the program's, with the hook that unpacks it."""

    packed: Any
    unpack: Callable[[Any], Tensor]


class Tangent(NamedTuple):
    """The forward-mode tangent of a saved tensor, and its version at the save."""

    tensor: Tensor
    version: int

    @staticmethod
    def of(primal: Tensor) -> Tangent | None:
        if not is_in_forward_mode() or (tangent := forward_ad.unpack_dual(primal).tangent) is None:
            return None
        return Tangent(tangent.detach() if tangent.requires_grad else tangent, version_of(tangent))  # avoids a cycle


class Save:
    """The base of the three types of save. One is made for each saved tensor, so most fields are class defaults."""

    is_protected = False

    tensor: Tensor | None = None
    """What plain PyTorch would hand to backward. None where other code keeps the tensor, or we no longer need it."""
    original: Tensor | None = None
    """The very object that was saved, where keeping it makes no reference cycle."""
    type_and_attributes: hooks.TensorTypeAndAttributes | None = None
    """What makes an unpacked tensor look like an original that is not kept."""
    program_tensor: Callable[[], Tensor | None] = staticmethod(lambda: None)
    """A weak reference to the program's own object, where backward will read that and not a saved tensor."""
    output: int | None = None
    """Which of the saving node's results it is; None for an input."""
    is_bookkeeping = False
    """Whether the saving operator itself writes to it, as batch norm does to its statistics."""

    record: StorageRecord | None = None
    """None for a sparse, nested or wrapped tensor, which joins no journal."""
    history: StorageHistory[Save] | None = None
    """Its journal, until it leaves that. The saves are all that keeps a journal alive."""
    cursor = Link()
    """The link that was last in the log when it joined. Outside a journal, a link that never gets an entry."""
    writes_before = 0
    """The storage's count of writes when it joined."""
    streams: Streams | None = None
    """The device streams that its journal's copies are ordered with."""
    counter: VersionCounter | None = None
    _moves_before = 0

    snapshot: Tensor | None = None
    fingerprint: Tensor | None = None
    packed_by_hooks: PackedByHooks | None = None
    why_lost: str | None = None
    cause: Cause | None = None
    """The write that changed it, once it has left the journal. `first_write` has it at any time."""

    def __init__(self, version: int) -> None:
        call = events.thread.call
        self.version = version
        self.site = call.site if call else here(sys._getframe(2))  # the two below it are ours
        self.operation = call.name if call else None
        self._live_save_token: LiveSaveToken | None = live_save_token()

    @cached_property
    def view_spec(self) -> ViewSpec:
        """The journal asks for this before any write, so before anything can reshape the tensor."""
        return ViewSpec.of(cast(Tensor, self.tensor))

    @property
    def region(self) -> Region:
        return self.view_spec.region

    @property
    def state(self) -> State:
        """It is derived, since one new entry in a log changes it for any number of saves."""
        if self.packed_by_hooks is not None:
            return State.HANDED_OVER
        if self.why_lost:
            return State.LOST
        if self.snapshot is not None:
            return State.COPIED
        if self.history is None:
            return State.UNTRACKED if self.fingerprint is None else State.FINGERPRINTED
        return State.JOURNALED if self.history.is_copy or self.may_be_overwritten() else State.UNMODIFIED

    @property
    def is_unmodified(self) -> bool:
        """The quick test for each unpack: it has no copy, and nothing at all was logged since the save."""
        if self.history is None:
            return self.record is None and self.snapshot is None
        return self.cursor.entry is None and self.snapshot is None and not self.history.is_copy

    def may_be_overwritten(self) -> bool:
        """Whether a write that was logged after the save may overlap it."""
        return self.cursor.entry is not None and self.cursor.may_overlap(self.region)

    def has_missed_a_write(self) -> bool:
        """Whether its version has moved further than the traced writes explain."""
        traced = self.counter.traced_moves - self._moves_before if self.counter else 0
        return self.tensor is not None and version_of(self.tensor) - self.version > traced

    def logged_cause(self) -> Cause | None:
        """The first write in the log that changed it."""
        entries = (entry for entry in self.cursor.entries() if not entry.cause.changed_nothing)
        return next((entry.cause for entry in entries if entry.touches(self.region)), None)

    def first_write(self) -> Cause | None:
        """The first traced write that changed it."""
        with lock, unobserved():
            return self.logged_cause() if self.history else self.cause

    def may_differ(self) -> bool:
        """Whether its saved values are kept apart from its memory."""
        with lock:
            return self.state in (State.COPIED, State.JOURNALED)

    def may_have_changed(self) -> bool:
        """As `may_differ`, or else only a fingerprint is left, or `protect` has lost it."""
        return self.may_differ() or self.fingerprint is not None or (self.is_protected and self.state is State.LOST)

    def in_stream_order(self) -> AbstractContextManager[None]:
        return self.streams.in_order() if self.streams else nullcontext()

    def kept_values(self) -> Tensor | None:
        """The values as they were saved, from its copy or its history. The caller holds the lock."""
        if self.snapshot is None and self.history is not None:
            return self.history.values_at(self.cursor, self.view_spec)
        return self.snapshot

    @contextmanager
    def old_values(self) -> Iterator[Tensor]:
        """The same, for a context that only reads them. The save must be one that `may_differ`."""
        with lock, unobserved(), self.in_stream_order():
            values = self.kept_values()
            assert values is not None
            if self.streams:
                self.streams.record_use(values)
            yield values

    def differences_in(self, now: Tensor) -> Tensor | None:
        """Which elements of `now` differ from what was saved; None if they cannot be compared."""
        with lock, unobserved(), self.in_stream_order():
            then = self.kept_values()
            if then is None or (then.shape, then.dtype, then.device) != (now.shape, now.dtype, now.device):
                return None
            return differences(then, now)

    def held_only_zeros(self, changed: Tensor) -> bool:
        """Whether only a part has changed, and that part held nothing but zeros. On a device this waits."""
        with lock, unobserved(), self.in_stream_order():
            then = self.kept_values()
            return then is not None and not changed.all() and not (changed & (then != 0)).any()

    def record_view_spec(self, tensor: Tensor) -> None:
        """Take `view_spec` now, where the tensor is not held or can change without a traced write."""
        self.view_spec = ViewSpec.of(tensor)

    def follow_object(self, tensor: Tensor) -> None:
        """Note that backward will read this very object, wherever `.data =` has moved it by then."""
        self.program_tensor = TensorRef(tensor)

    def assign_to_function(self, name: str, dirty_marks: int) -> None:
        """Name the custom Function that keeps it. Each `mark_dirty` of that one has yet to move the version."""
        self.operation, self.version = name, self.version + dirty_marks

    def mark_as_bookkeeping(self) -> None:
        self.is_bookkeeping = True

    def join_journal(self, history: StorageHistory[Save]) -> None:
        self.history, self.cursor, self.record = history, history.tail, history.record
        self.writes_before = history.record.writes
        if history.streams is not None:
            self.streams = history.streams
            if self.is_protected:
                history.streams.add_current()
        history.saves[weakref.ref(self, history.saves.pop)] = None

    def follow_counter(self, counters: VersionCounters) -> None:
        """From now on, count the traced moves of its version, which `has_missed_a_write` needs."""
        if self.tensor is not None and self.counter is None:
            self.counter = counters.of(self.tensor) or VersionCounter(self.tensor)
            self._moves_before = self.counter.traced_moves
            counters.add(self.counter)

    def leave_journal(self) -> None:
        if self.history is not None:
            self.history.saves.pop(weakref.ref(self), None)
            self.history.record.has_former_saves = True
            self.history = self._live_save_token = None
            self.cursor = Save.cursor

    def keep_copy(self, values: Tensor) -> None:
        self.snapshot = values

    def refresh_copy(self, tensor: Tensor) -> None:
        """Copy it again, since the saving operator has only now filled it."""
        if self.snapshot is not None:
            self.snapshot = copy_of(tensor)

    def keep_fingerprint(self, fingerprint: Tensor) -> None:
        self.fingerprint = fingerprint

    def retire(self, cause: Cause | None) -> None:
        """Leave the journal with a copy. An earlier write in the log takes the blame from `cause`."""
        if self.history is not None:
            self.cause = (self.logged_cause() if bus.subscribers else None) or cause
            self.leave_journal()

    def abandon(self, cause: Cause) -> None:
        """Leave the journal without a copy."""
        self.cause, self.snapshot = cause, None
        self.leave_journal()

    def hand_over(self, packed: PackedByHooks) -> None:
        self.packed_by_hooks, self.tensor, self.original = packed, None, None
        self.leave_journal()

    def mark_lost(self, reason: str) -> None:
        self.why_lost = reason

    def lose(self, reason: str, cause: Cause | None = None) -> None:
        """As `mark_lost`, and leave the journal too."""
        self.why_lost, self.cause = reason, cause or self.cause
        self.leave_journal()

    def fall_back(self, error: Exception, tensor: Tensor | None) -> None:
        """Making this save has failed. Backward is to get `tensor`, as in plain PyTorch."""
        self.why_lost, self.tensor = f"keeping it failed with {type(error).__name__}: {error}", tensor


class WatchedSave(Save):
    """Gives backward what plain PyTorch would: the tensor as it is by then, or the error of the version check."""

    is_newest = False
    """Whether its node was the last one made. This tells a result from an input where no call was traced."""
    _former_journal: StorageHistory[Save] | None = None
    """Kept alive so that `counter` still learns of writes. A report names the last that moved the version."""

    def hold(self, tensor: Tensor) -> None:
        if hooks.is_input(tensor):
            self.tensor = self.original = tensor if self.operation else hooks.original_of(tensor)
        else:
            self.tensor, self.output = tensor.detach(), tensor.output_nr
            if self.operation is None:
                self.type_and_attributes = type(tensor), vars(tensor)
                self.is_newest = private.sequence_number_of(root_of(tensor).grad_fn) == private.sequence_number() - 1

    def leave_journal(self) -> None:
        if self.history is not None and self.counter is not None:
            self._former_journal = self.history
        super().leave_journal()


class ProtectedSave(Save):
    """Gives backward the values as they were saved, or raises."""

    is_protected = True
    tangent: Tangent | None = None

    def __init__(self, version: int, block: ProtectedBlock) -> None:
        Save.__init__(self, version)
        self.block = block

    def hold(self, tensor: Tensor, is_reported: bool) -> None:
        self.tensor = tensor.detach()
        # Any other leaf may yet be given a graph that leads back to this save, and neither would ever be freed.
        if root_of(tensor) is tensor and tensor.is_leaf and (tensor.requires_grad or isinstance(tensor, Parameter)):
            self.original = tensor
        if type(tensor) is not Tensor or vars(tensor):
            self.type_and_attributes = type(tensor), vars(tensor)
        if is_in_forward_mode():
            self.tangent = Tangent.of(tensor)
        if is_reported and not hooks.is_input(tensor):
            self.output = tensor.output_nr

    def release_tensor(self) -> None:
        """Let go of the program's memory, since the values are elsewhere now."""
        self.tensor = self.original = self.counter = None

    def retire(self, cause: Cause | None) -> None:
        super().retire(cause)
        self.release_tensor()

    def move_to(self, history: StorageHistory[Save], cursor: Link) -> None:
        """Leave the journal for the history of a copy of the storage."""
        self.leave_journal()
        self.history, self.cursor = history, cursor
        self.release_tensor()


class DelegatedSave(Save):
    """Stands for a tensor of which the program's own hooks were given a copy, under `protect`.

    Those hooks keep the values, so this is not protected itself. It is in the journal only to learn of writes.
    """

    def __init__(self, tensor: Tensor) -> None:
        super().__init__(version_of(tensor))
        self.tangent = Tangent.of(tensor)

    def locate_copy(self, record: StorageRecord, view_spec: ViewSpec) -> None:
        self._copy_record, self._copy_view_spec = record, view_spec

    def refresh_copy(self, tensor: Tensor) -> None:
        if (storage := self._copy_record.storage()) is not None:
            self._copy_view_spec.on(bytes_of(storage)).copy_(tensor)
