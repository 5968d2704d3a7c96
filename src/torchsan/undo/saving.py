"""Makes a `Save` of a tensor that autograd is saving."""

from __future__ import annotations

from torch import Tensor
from torch.nn import Parameter

from torchsan.regions.region import Region
from torchsan.trace import faults
from torchsan.trace.devices import journal_syncs
from torchsan.trace.introspection import version_counter
from torchsan.trace.locking import lock
from torchsan.trace.private import as_parameter, unobserved, version_of
from torchsan.trace.storage_records import StorageRecord, ViewSpec, is_exposed, is_weight, record_of, sparse_parts_of
from torchsan.undo.blocks import ProtectedBlock
from torchsan.undo.conflicts import ON_CONFLICT
from torchsan.undo.copies import copy_of, laid_out
from torchsan.undo.listening_journal import ListeningJournal
from torchsan.undo.save import DelegatedSave, ProtectedSave, Save, WatchedSave
from torchsan.undo.shared_copies import shared_copy_of

LARGEST_WATCHED_SNAPSHOT = 2**26


def save_of(tensor: Tensor, block: ProtectedBlock | None, *, is_kept_by_others: bool = False) -> Save:
    """Start to track a tensor. With `is_kept_by_others`, backward will get it from elsewhere, so it is not held."""
    # Autograd saves no inference tensor, but a checkpointed function may read one.
    version = version_of(tensor) if is_kept_by_others else version_counter(tensor)
    save = ProtectedSave(version, block) if block else WatchedSave(version)
    try:
        record = record_of(tensor)
        if is_kept_by_others:
            if record is not None:
                save.record_view_spec(tensor)
        elif isinstance(save, WatchedSave):
            save.hold(tensor)
        else:
            save.hold(tensor, bool(ON_CONFLICT.audience))
            if record is None:  # sparse, nested, wrapped: no region says what a write touches
                save.keep_copy(_whole_copy_of(tensor))
                save.release_tensor()
        if record is not None:
            journal = ListeningJournal.track(record, save, tensor)
            is_at_risk = is_exposed(record, tensor.untyped_storage()) or (block and block.has_given_up)
            if is_at_risk and (block or _is_worth_watching(save, tensor, record)):
                save.record_view_spec(tensor)
                with lock, unobserved():
                    journal.snapshot_new(save, tensor)
    except Exception as error:
        faults.report(error)
        save.fall_back(error, None if block or is_kept_by_others else tensor)
    return save


def _whole_copy_of(tensor: Tensor) -> Tensor:
    if type(tensor) in (Tensor, Parameter) and not tensor.is_meta:
        with lock, unobserved():
            if sparse_parts_of(tensor):
                return shared_copy_of(tensor.detach())
    return tensor.detach().clone()  # in sight of any mode, since a tracer's tensors have no memory either


def delegate(tensor: Tensor) -> tuple[Save, Tensor]:
    """A save, and a copy to give to the program's own hooks. Whatever they do with a copy is safe."""
    save, record = DelegatedSave(tensor), record_of(tensor)
    with unobserved():
        copy = laid_out(tensor, Region.of(tensor)) if record else copy_of(tensor)
        if record is not None and (copy_record := record_of(copy)) is not None:
            save.record_view_spec(tensor)
            save.locate_copy(copy_record, ViewSpec.of(copy))
            ListeningJournal.track(record, save, tensor)
        if type(tensor) is Parameter:  # offloading hooks leave these where they are
            copy = as_parameter(copy, tensor.requires_grad)
    return save, copy


def _is_worth_watching(save: Save, tensor: Tensor, record: StorageRecord) -> bool:
    """Whether to copy a tensor that others may write, only to tell if they did."""
    # Weights from a mapped file look exposed too, as do a CUDA graph's outputs. Copying them would double the model.
    is_known = record.exported_at is not None or record.has_kept_pointer
    if tensor.nbytes > LARGEST_WATCHED_SNAPSHOT or not (is_known or (tensor.is_cpu and not is_weight(tensor))):
        return False
    return journal_syncs.allows(tensor.device, save.site.instruction)
