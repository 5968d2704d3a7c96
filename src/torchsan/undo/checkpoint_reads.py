"""The tensors that a checkpointed function finds by itself: by keyword, in a container, a closure or a module.

Checkpointing saves only positional tensors, and its second run reads the others as they are by then. So the first run
remembers each tensor from outside that a call reads. Under `protect`, the second run's calls get the old values.
Where they cannot, and under `watch`, it follows a change from call to call. That counts only once it reaches a tensor
that is saved: a counter or a moving average changes no gradient.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable

import torch
from torch import Tensor

from torchsan.operators import operator
from torchsan.trace.private import no_torch_function, unobserved
from torchsan.trace.reads import Operand, Reading
from torchsan.trace.sites import TORCH_FOLDER
from torchsan.trace.storage_records import StorageRecord, ViewSpec, existing_record
from torchsan.undo.blocks import ProtectedBlock
from torchsan.undo.conflicts import CHECKPOINT
from torchsan.undo.copies import are_identical
from torchsan.undo.read_tracking import Change, ReadTracker, changed_elements, contained, remember, stand_in_for
from torchsan.undo.save import Save

SHARED = "checkpointing computes its results again from this tensor, which is not one of its positional inputs"

View = tuple[StorageRecord | None, ViewSpec]


class FirstReads(ReadTracker):
    """Tracks the first run of a checkpointed function, and makes a save of each tensor from outside that it reads."""

    def __init__(self, block: ProtectedBlock | None) -> None:
        super().__init__(protects=block is not None)
        self._block = block
        self._made: weakref.WeakSet[StorageRecord] = weakref.WeakSet()
        self.saves: dict[View, list[Save]] = {}
        """For each view from outside, one save for each of its states that was read."""
        self.written: set[StorageRecord] = set()
        """The storages from outside that the function itself writes to."""

    @contained
    def after_call(self, reading: Reading) -> None:
        self._made.update(reading.results)
        written = [*reading.targets, *(each for each in reading.operands if each.record.writes != each.writes)]
        self.written.update(each.record for each in written if each.record not in self._made)
        for tensor, record, writes in reading.reads:
            if record not in self._made:
                saves = self.saves.setdefault((record, ViewSpec.of(tensor)), [])
                if not saves or saves[-1].writes_before != writes:
                    saves.append(remember(tensor, self._block))

    def stop(self) -> None:
        super().stop()
        self._made.clear()


class SecondReads(ReadTracker):
    """Tracks the second run of a checkpointed function, and compares what it reads with what the first run read.

    `saved` are the first run's own saves, which also show what compiled or scripted code has used.
    """

    def __init__(self, first: FirstReads, saved: Iterable[Save], *, protects: bool, is_reentrant: bool = False) -> None:
        super().__init__(protects=protects)
        self._is_reentrant = is_reentrant
        """Then backward uses this run's nodes. Otherwise it uses the first run's, with this run's saved tensors."""
        self._written = first.written
        self._saves: dict[View, list[Save]] = {}
        for save in saved:
            if save.record is not None and not save.is_unmodified and not save.is_bookkeeping:
                self._saves.setdefault((save.record, save.view_spec), []).append(save)
        self._saves |= first.saves
        self._rebound: dict[int, list[Save]] = {}
        """For the objects that `.data =` has moved to other memory."""
        with no_torch_function():
            for save in (save for saves in first.saves.values() for save in saves):
                if (tensor := save.program_tensor()) is not None and existing_record(tensor) is not save.record:
                    self._rebound.setdefault(id(tensor), []).append(save)
        self._records = {record for record, _ in self._saves}
        self._reached: weakref.WeakKeyDictionary[StorageRecord, dict[Save, Change]] = weakref.WeakKeyDictionary()
        """The changes that have gone into each storage of this run."""
        self._numbers: list[tuple[float, dict[Save, Change]]] = []
        """The same for results of `item()`, which a later call gets as the very same object."""
        self.used_changes: list[tuple[weakref.ref[object], dict[Save, Change]]] = []
        """The changes that have reached a save. Judged when the run ends, since the function might catch an error."""

    def ignore(self, inputs: tuple[object, ...]) -> None:
        for tensor in inputs:
            if isinstance(tensor, Tensor) and (record := existing_record(tensor)) is not None:
                self._saves.pop((record, ViewSpec.of(tensor)), None)

    def start(self) -> None:
        if self._written or any(save.may_have_changed() for each in self._saves.values() for save in each):
            super().start()

    def stand_in(self, operand: Operand, reading: Reading) -> Tensor | None:
        """The old values, unless the function writes the tensor itself. On a device they are not compared first."""
        tensor, record, _ = operand
        saves = self._saves_of(tensor, record)
        if len(saves) != 1 or not (saves[0].is_protected and saves[0].may_differ()) or saves[0].record in self._written:
            return None
        with saves[0].old_values() as values:
            is_alike = (values.shape, values.dtype, values.device) == (tensor.shape, tensor.dtype, tensor.device)
            if not is_alike or (tensor.is_cpu and are_identical(values, tensor)):
                return None
            return stand_in_for(tensor, saves, values)

    def stop(self) -> None:
        super().stop()
        with no_torch_function():
            self._conclude_run()

    @contained
    def after_call(self, reading: Reading) -> None:
        if not (reading.reads or reading.targets or reading.results):
            return
        changes = self._changes_in(reading, [each.tensor for each in reading.reads])
        result = reading.call.result
        by_number = self._changes_in_numbers(reading)
        is_factor = self._is_reentrant and operator(reading.call.name).name not in ("add", "sub")
        if by_number and is_factor and isinstance(result, Tensor) and result.requires_grad:
            self._mark_used(by_number)  # autograd keeps a number without any hook
        if changes := changes | by_number:
            # A changed index gives another view, as in `table[step]`.
            for record in (*reading.results, *reading.viewed, *(each.record for each in reading.targets)):
                self._reached[record] = self._reached.get(record, {}) | changes
            if isinstance(result, float):
                self._numbers.append((result, changes))

    @contained
    def on_save(self, tensor: Tensor, save: object, reading: Reading | None) -> None:
        if reading is None:
            self._mark_used(self._changes_in(None, [tensor]), save)
            return
        given, record = [*reading.operands, *reading.targets], existing_record(tensor)
        sources = [each for each in reading.operands if each.record is record] or given  # else it is made of them all
        self._mark_used(self._changes_in(reading, [each.tensor for each in sources]), save)

    @contained
    def on_unhooked_save(self, tensor: Tensor) -> None:
        if self._is_reentrant:
            self._mark_used(self._changes_in(None, [tensor]))

    def _changes_in(self, reading: Reading | None, tensors: list[Tensor]) -> dict[Save, Change]:
        changes: dict[Save, Change] = {}
        for tensor in tensors:
            if (record := existing_record(tensor)) is None:
                continue
            if change := self._change_of(tensor, record, reading):
                changes[change.save] = change
            changes |= self._reached.get(record, {})
        return changes

    def _changes_in_numbers(self, reading: Reading) -> dict[Save, Change]:
        given = (*reading.call.args, *reading.call.kwargs.values())
        used = [changes for number, changes in self._numbers if any(number is each for each in given)]
        return {save: change for changes in used for save, change in changes.items()}

    def _saves_of(self, tensor: Tensor, record: StorageRecord) -> list[Save]:
        saves = [save for save in self._rebound.get(id(tensor), ()) if save.program_tensor() is tensor]
        if not saves and record in self._records:
            saves = self._saves.get((record, ViewSpec.of(tensor)), [])
        return saves

    def _change_of(self, tensor: Tensor, record: StorageRecord, reading: Reading | None) -> Change | None:
        """How the tensor has changed. None if it is in one of the states that the first run read."""
        saves = self._saves_of(tensor, record)
        if not saves or not all(save.may_have_changed() for save in saves):
            return None
        masks = [mask for save in saves if (mask := changed_elements(save, tensor)) is not None]
        if len(masks) < len(saves):
            return None
        with unobserved():
            is_used = torch.stack([(reading.picked(tensor, each) if reading else each).any() for each in masks]).all()
            if tensor.is_cpu and not is_used:
                return None
        return Change(saves[0], is_used, None if saves[0].is_protected else masks[0])

    def _mark_used(self, changes: dict[Save, Change], save: object = None) -> None:
        if changes:
            self.used_changes.append((weakref.ref(self if save is None else save), changes))

    @contained
    def _conclude_run(self) -> None:
        """A graph that has died meanwhile, as that of a logged statistic does, gives no gradient."""
        used, self.used_changes = self.used_changes, []
        changes = {save: change for user, each in used if user() is not None for save, change in each.items()}
        for change in changes.values():
            if change.save.is_protected or not self._is_meant(change):
                change.refuse_or_report(CHECKPOINT, SHARED)

    def _is_meant(self, change: Change) -> bool:
        """Whether it is state that the function writes itself, and that is no bug to read later.

        PyTorch's own layers keep such state, as spectral norm does. So does a cache whose empty places are masked.
        """
        save = change.save
        if save.record not in self._written or change.changed is None or not save.may_differ():
            return False
        cause = save.first_write()
        library = cause.site.library if cause else None
        if library is not None and library.code.co_filename.startswith(TORCH_FOLDER):
            return True
        is_partial = cause is not None and cause.view_spec is not None
        return is_partial and save.held_only_zeros(change.changed)
