"""What happens when autograd saves a tensor, and when backward asks for it again."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import Parameter

from torchsan.regions.region import Region
from torchsan.source.sites import locate
from torchsan.trace import faults, hooks, node_names
from torchsan.trace.devices import is_capturing, journal_syncs
from torchsan.trace.locking import lock
from torchsan.trace.private import (
    as_parameter,
    is_custom,
    is_in_forward_mode,
    own_version,
    root_of,
    running_node,
    sequence_number,
    sequence_number_of,
    unobserved,
    version_of,
)
from torchsan.trace.storage_records import StorageRecord, ViewSpec, is_exposed, is_weight, record_of, sparse_parts_of
from torchsan.undo import conflicts
from torchsan.undo.blocks import ProtectedBlock
from torchsan.undo.conflicts import Conflict
from torchsan.undo.copies import copy_of, differences, differs_from, laid_out
from torchsan.undo.journal import MISSED
from torchsan.undo.listening_journal import ListeningJournal
from torchsan.undo.save import Cause, Save
from torchsan.undo.shared_copies import shared_copy_of
from torchsan.undo.verify import raise_if
from torchsan.undo.versions import missed_a_write

LARGEST_WATCHED_SNAPSHOT = 2**26
REFILLED = "its storage was freed, and has not been refilled with the same values"


def save_of(tensor: Tensor, block: ProtectedBlock | None, *, is_kept_by_others: bool = False) -> Save:
    """Start to keep track of a tensor that autograd is saving."""
    # Autograd saves no inference tensor, but a checkpointed function may read one.
    save = Save(version_of(tensor) if is_kept_by_others else own_version(tensor))
    save.block = block
    try:
        _track(save, tensor, is_kept_by_others)
    except Exception as error:
        faults.report(error)
        save.lost = f"keeping it failed with {type(error).__name__}: {error}"
        save.tensor = None if block or is_kept_by_others else tensor
    return save


def _track(save: Save, tensor: Tensor, is_kept_by_others: bool) -> None:
    block = save.block
    record = record_of(tensor)
    if is_kept_by_others:
        if record is not None:
            save.view_spec = ViewSpec.of(tensor)
    elif block:
        save.tensor = tensor.detach()
        # Any other leaf may yet be given a graph that leads back to this save, and neither would ever be freed.
        if root_of(tensor) is tensor and tensor.is_leaf and (tensor.requires_grad or isinstance(tensor, Parameter)):
            save.original = tensor
        if type(tensor) is not Tensor or vars(tensor):
            save.outfit = type(tensor), vars(tensor)
        if is_in_forward_mode():
            save.tangent = _tangent_of(tensor)
        if conflicts.ON_CONFLICT.audience and not hooks.is_input(tensor):
            save.output = tensor.output_nr
    elif hooks.is_input(tensor):
        save.tensor = save.original = tensor if save.operation else hooks.original_of(tensor)
    else:
        save.tensor, save.output = tensor.detach(), tensor.output_nr
        if save.operation is None:
            save.outfit = type(tensor), vars(tensor)
            save.is_newest = sequence_number_of(root_of(tensor).grad_fn) == sequence_number() - 1
    if record is None:
        if block and not is_kept_by_others:  # sparse, nested, wrapped: no region says what a write touches
            save.snapshot, save.tensor, save.original = _whole_copy_of(tensor), None, None
        return
    guard = ListeningJournal.take(record, save, tensor)
    is_at_risk = is_exposed(record, tensor.untyped_storage()) or (block and block.has_given_up)
    if is_at_risk and (block or _is_worth_watching(save, tensor, record)):
        save.view_spec = ViewSpec.of(tensor)
        with lock, unobserved():
            guard.snapshot_new(save, tensor)


def _whole_copy_of(tensor: Tensor) -> Tensor:
    if type(tensor) in (Tensor, Parameter) and not tensor.is_meta:
        with lock, unobserved():
            if sparse_parts_of(tensor):
                return shared_copy_of(tensor.detach())
    return tensor.detach().clone()  # in sight of any mode, since a tracer's tensors have no memory either


def _tangent_of(tensor: Tensor) -> tuple[Tensor, int] | None:
    tangent = forward_ad.unpack_dual(tensor).tangent if is_in_forward_mode() else None
    if tangent is None:
        return None
    return tangent.detach() if tangent.requires_grad else tangent, version_of(tangent)  # its graph leads back here


def lend(tensor: Tensor) -> tuple[Save, Tensor]:
    """A copy for other hooks, since whatever they do with a copy is safe."""
    save, record = Save(version_of(tensor)), record_of(tensor)
    save.tangent = _tangent_of(tensor)
    with unobserved():
        copy = laid_out(tensor, Region.of(tensor)) if record else copy_of(tensor)
        if record is not None and (place := record_of(copy)) is not None:
            save.view_spec, save.lent = ViewSpec.of(tensor), (place, ViewSpec.of(copy))
            ListeningJournal.take(record, save, tensor)
        if type(tensor) is Parameter:  # offloading hooks leave these where they are
            copy = as_parameter(copy, tensor.requires_grad)
    return save, copy


def require_same_tangent(save: Save) -> None:
    """Autograd keeps a saved tensor's forward-mode tangent itself, out of any hook's reach."""
    if save.tangent is not None and is_in_forward_mode() and version_of(save.tangent[0]) != save.tangent[1]:
        raise refusal(save, "its forward-mode tangent was overwritten too, and hooks cannot keep that")


def _is_worth_watching(save: Save, tensor: Tensor, record: StorageRecord) -> bool:
    """Whether to copy a tensor that others may write, only to tell if they did."""
    # Weights from a mapped file look exposed too, as do a CUDA graph's outputs. Copying them would double the model.
    is_known = record.exported_at is not None or record.has_kept_pointer
    if tensor.nbytes > LARGEST_WATCHED_SNAPSHOT or not (is_known or (tensor.is_cpu and not is_weight(tensor))):
        return False
    return journal_syncs.allows(tensor.device, save.site.instruction)


def _in_stream_order(save: Save) -> AbstractContextManager[None]:
    return save.streams.in_order() if save.streams else nullcontext()


def cause_of(save: Save) -> Cause | None:
    with lock, unobserved():
        return save.journal.cause_for(save) if save.journal else save.cause


def saved_values(save: Save) -> Tensor | None:
    return save.journal.recall(save) if save.journal else save.snapshot


def may_differ(save: Save) -> bool:
    """Whether its saved values are kept apart from its memory."""
    with lock:
        is_logged = save.journal is not None and (save.journal.is_private or save.journal.may_have_changed(save))
        return not save.lost and (save.snapshot is not None or is_logged)


def differences_in(save: Save, now: Tensor) -> Tensor | None:
    """Which elements of `now` differ from what was saved; None if they cannot be compared."""
    with lock, unobserved(), _in_stream_order(save):
        then = saved_values(save)
        if then is None or (then.shape, then.dtype, then.device) != (now.shape, now.dtype, now.device):
            return None
        return differences(then, now)


def changes_in(save: Save, now: Tensor) -> Tensor | None:
    """The same, but None also if none does. On a device this waits, unless a graph is being captured."""
    changed = differences_in(save, now) if may_differ(save) and not is_capturing(now.device) else None
    with unobserved():
        return changed if changed is not None and changed.any() else None


def report_changes(save: Save, now: Tensor, *, is_recomputed: bool = False) -> None:
    if conflicts.ON_CONFLICT.audience:
        try:
            changed = changes_in(save, now)
        except Exception as error:
            faults.report(error)
            return
        if changed is not None:
            conflicts.ON_CONFLICT.emit(Conflict(save, cause_of(save), changed=changed, is_recomputed=is_recomputed))


def old_values_are_zero(save: Save, changed: Tensor) -> bool:
    """Whether only a part has changed, and that part held nothing but zeros. On a device this waits."""
    with lock, unobserved(), _in_stream_order(save):
        then = saved_values(save)
        return then is not None and not changed.all() and not (changed & (then != 0)).any()


def refusal(save: Save, reason: str, kept_in: str | None = None) -> RuntimeError:
    place, cause = locate(save.site.code, save.site.lasti), cause_of(save)
    write = locate(cause.site.code, cause.site.lasti) if cause and kept_in else None
    where = f" at {write.path}:{write.line}" if write else ""
    advice = "; ".join(conflicts.cures(kept_in)) if kept_in else "give that line a copy of the tensor, with .clone()"
    error = RuntimeError(
        f"torchsan.protect() cannot restore a tensor that was saved for backward at {place.path}:{place.line} and then "
        f"modified by an inplace operation{where}: {reason}. {advice[0].upper()}{advice[1:]}."
    )
    conflicts.ON_CONFLICT.emit(Conflict(save, cause, error=error, kept_in=kept_in))
    return faults.meant(error)


def value_of(save: Save) -> Tensor:
    """Watching, what plain PyTorch would hand to backward; protecting, what was saved."""
    tensor = save.tensor
    if save.tangent is not None:
        require_same_tangent(save)
    if save.rehooked is not None:
        hooks.hand_over(None)
        return save.rehooked[1](save.rehooked[0])
    if tensor is not None and save.is_unmodified and own_version(tensor) == save.version and not _is_unguarded(save):
        hooks.hand_over(save.outfit if save.original is None else save.original)
        return tensor
    tensor = _restored(save) if save.block else _as_plain(save)
    hooks.hand_over(save.outfit if save.block or save.original is None else save.original)
    return tensor


def _is_unguarded(save: Save) -> bool:
    """After the block, nothing would hear a custom backward write to the tensor that it is given."""
    return save.block is not None and not save.block.is_open and is_custom(running_node())


def _as_plain(save: Save) -> Tensor:
    tensor = save.tensor
    assert tensor is not None
    if version_of(tensor) != save.version:
        error = faults.meant(hooks.version_error(tensor, save.version, save.output, save.operation))
        cause = cause_of(save)
        conflicts.ON_CONFLICT.emit(Conflict(save, cause if cause and cause.moves_version else None, error=error))
        try:
            raise error
        finally:
            del error  # or its traceback would hold this frame, and this frame it
    report_changes(save, tensor)
    return tensor


def _restored(save: Save) -> Tensor:
    if save.lost:
        raise refusal(save, save.lost)
    if save.fingerprint is not None and save.tensor is not None:
        return _refilled(save, save.tensor, save.fingerprint)
    if save.record is None and save.snapshot is not None:
        conflicts.ON_CONFLICT.emit(Conflict(save, None))
        return save.snapshot.clone()  # in sight of any mode, since a tracer's tensors have no memory either
    with lock, unobserved(), _in_stream_order(save):
        if save.lost or (save.snapshot is None and missed_a_write(save)):  # another thread may have lost it just now
            raise refusal(save, save.lost or MISSED)
        if save.snapshot is not None:  # copied again, since backward may write to what it is given
            is_compiled = node_names.is_compiled(running_node())
            values = laid_out(save.snapshot, save.region, at_any_price=is_compiled)
            if save.streams:  # on a device, this spares a checkpoint the comparison of its input
                mark_as_restored(values)
        elif save.tensor is not None and not (save.journal and save.journal.may_have_changed(save)):
            values = (
                laid_out(save.tensor, Region.of(save.tensor), at_any_price=True) if _is_unguarded(save) else save.tensor
            )
        else:
            assert save.journal is not None
            values = save.journal.recall(save)
        if save.streams:
            save.streams.record_use(save.snapshot, values)
    conflicts.ON_CONFLICT.emit(Conflict(save, None))
    return values


def mark_as_restored(tensor: Tensor) -> None:
    if (record := record_of(tensor)) is not None:
        record.is_restored = True


@contextmanager
def old_values(save: Save) -> Iterator[Tensor]:
    """The saved values, for a context that only reads them. The save must be one that `may_differ`."""
    with lock, unobserved(), _in_stream_order(save):
        values = saved_values(save)
        assert values is not None
        if save.streams:
            save.streams.record_use(values)
        yield values


def _refilled(save: Save, tensor: Tensor, fingerprint: Tensor) -> Tensor:
    if save.region.span[1] > tensor.untyped_storage().nbytes():
        raise refusal(save, REFILLED)
    with _in_stream_order(save):
        raise_if(lambda: differs_from(fingerprint, tensor), tensor, lambda: refusal(save, REFILLED))
    return tensor
