"""Checkpointing drops what forward saves and computes it again in backward. Makes sure that it comes out the same."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torchsan.trace import reads
from torchsan.trace.private import root_of, unobserved, version_of
from torchsan.trace.storage_records import StorageRecord, ViewSpec, existing_record, may_be_written_unseen, record_of
from torchsan.undo.blocks import ProtectedBlock
from torchsan.undo.checkpoint_reads import FirstReads, SecondReads
from torchsan.undo.conflicts import CHECKPOINT
from torchsan.undo.copies import differs_from, fingerprint_of
from torchsan.undo.refusals import raise_if, refusal
from torchsan.undo.save import ProtectedSave, Save
from torchsan.undo.saving import save_of

DIFFERENT = (
    "checkpointing computed it again and got other values, so a tensor that the function uses has changed since, "
    "other than its positional inputs, or the function is not repeatable"
)
CHANGED_INPUT = (
    "torchsan.protect() cannot compute this checkpointed function again: one of its inputs is modified "
    "by an inplace operation inside it. Clone the input there, or pass use_reentrant=False."
)


class FirstRun:
    """The saves of a function under non-reentrant checkpointing. The second run makes the same, in the same order."""

    def __init__(self, block: ProtectedBlock | None, *, is_whole: bool) -> None:
        self.reads = FirstReads(block)
        self.is_whole = is_whole
        """False if our block began in the middle of the function."""
        self.saves: list[weakref.ref[Save]] = []
        self.second_saves: dict[int, Save] = {}
        """While watching, the second run's saves that backward has yet to ask for."""
        self.fingerprints: weakref.WeakKeyDictionary[Save, Tensor] = weakref.WeakKeyDictionary()
        """Under `protect`, those of the saves that the second run must repeat to the bit."""

    def add(self, tensor: Tensor, block: ProtectedBlock | None) -> Save:
        save = save_of(tensor, block, is_kept_by_others=True)
        self.saves.append(weakref.ref(save))
        if block and self.is_whole and _is_repeatable(tensor):
            with unobserved():
                self.fingerprints[save] = fingerprint_of(tensor)
        return save


def _is_repeatable(tensor: Tensor) -> bool:
    """Whether it must come out the same to the bit. Workspaces, which need no gradient, hold garbage."""
    is_exact = tensor.is_cpu or torch.are_deterministic_algorithms_enabled() or root_of(tensor).grad_fn is None
    return is_exact and tensor.requires_grad and record_of(tensor) is not None


class SecondRun:
    """Pairs each save of a non-reentrant checkpoint's second run with that of the first, and compares the two."""

    def __init__(self, first: FirstRun, *, protects: bool) -> None:
        self._first, self._count = first, 0
        self.reads = SecondReads(first.reads, filter(None, (each() for each in first.saves)), protects=protects)

    def add(self, tensor: Tensor, *, is_protected: bool) -> None:
        index, self._count = self._count, self._count + 1
        earlier = self._first.saves[index]() if index < len(self._first.saves) else None
        if earlier is None:
            return
        reads.report_save(tensor, earlier)
        if not is_protected:
            self._first.second_saves[index] = save_of(tensor, None, is_kept_by_others=True)
        elif earlier in self._first.fingerprints and earlier.region.shape == tensor.shape:
            has_changed = partial(differs_from, self._first.fingerprints[earlier], tensor)
            if not (self.reads.used_changes if tensor.is_cpu else _is_surely_unchanged(earlier, tensor)):
                raise_if(has_changed, tensor, partial(refusal, earlier, DIFFERENT, CHECKPOINT))


def _is_surely_unchanged(save: Save, tensor: Tensor) -> bool:
    """Whether this is the very memory that was saved, and every write since was traced and left it alone.

    Or else it is a copy of the old values that we have made ourselves.
    """
    record = existing_record(tensor)
    if record is not None and record.is_restored and not record.writes:
        return True
    is_traced = save.history is not None and isinstance(save, ProtectedSave) and save.block.is_open
    is_same = save.record is record and save.view_spec == ViewSpec.of(tensor)
    return is_traced and is_same and save.is_unmodified and save.version == version_of(tensor)


def refusing_changed_inputs(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a reentrant checkpoint's function, to raise if it changes an input.

    The inputs are saved after the first run, so the second would start from what the first left.
    """

    def checked(*args: Any, **kwargs: Any) -> Any:
        with unobserved():
            inputs = [each for each in args if isinstance(each, Tensor) and not each.requires_grad and record_of(each)]
            before = [(fingerprint_of(each), _write_count(each)) for each in inputs]
        result = function(*args, **kwargs)
        for each, (fingerprint, writes) in zip(inputs, before, strict=True):
            with unobserved():
                is_suspect = each.is_cpu or writes is None or writes != _write_count(each)
            if is_suspect:
                raise_if(partial(differs_from, fingerprint, each), each, partial(RuntimeError, CHANGED_INPUT))
        return result

    return checked


def _write_count(tensor: Tensor) -> tuple[StorageRecord, int, int] | None:
    """Changes with every write to the tensor. None where others can write to it."""
    record = record_of(tensor)
    if record is None or may_be_written_unseen(record, tensor.untyped_storage()):
        return None
    return record, record.writes, version_of(tensor)
